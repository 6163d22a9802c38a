"""The state of a `sips` observer, and the filters that update it for one list of goals.

settings, observer_state   the observer's settings, and its immutable state
tracker, active_set        the state's update, with all goals in the filter or only the active ones
utterances, open_set       the evidence in utterances; unlisted goals, next actions and remaining plans
queries, diagnostics       probabilities of formulas; each step's diagnostics and warnings
regrounding                translating the state to an extended task or to other active goals
warm_up                    preloading kernels
"""
