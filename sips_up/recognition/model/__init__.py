"""The filter's hidden Markov model: its belief, and the update for one step of the agent.

    belief, hypotheses       the posterior; the effective goals that it ranges over
    initial_states           the prior over initial states, where facts are hidden
    sensor, noise_rates      observation likelihoods; the rates of missed and spurious actions
    prediction               the prediction step: changes of policy and goal between actions
    action_update            the update for one action, which calls `weight_update` and `features`
    weight_update, features  Bayes' rule for one successor; the stacked evidence that replaces its likelihood
    fused_update             the commonest update, in one kernel call
    initial_state_update     the update where there are several initial states
    path_search              the search for the unobserved steps of a short gap
    planning_caches          construction and sharing of planning caches

On the axes of arrays, "goal" means an effective goal, and "rate index" a grid point of the `NoiseRateModel`.
"""
