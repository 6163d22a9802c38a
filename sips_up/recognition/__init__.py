"""Goal recognition. docs/architecture.md follows one observation through these modules.

    observer           the interface that every method implements
    registry           looking up a method, and starting or restoring its observer
    result             running a method over a trajectory, and its result record
    plausible          the set of plausible goals for a posterior
    goal_set_history   marginals and most probable goals, when goals are sets of formulas
    traits             inference of an agent's search budget, search noise and slip rate
    sips               the observer of the default method
    paper              the particle filter as published

The default method's subpackages, each of which imports only from later ones:

    checkpoints        saving and restoring an observer
    tracking           the observer's state, and the filters that update it for one list of goals
    filtering          the forward filter
    goal_selection     the goal scorer, for more goals than the filter can track
    likelihoods        the observation models
    gaps               inference across unobserved steps
    model              the belief, and its update for one step of the agent
    plans              sampling and repair of whole plans
"""
