"""Tabular Markov decision processes: the model, its Bellman solutions and its policies.

An `MDP` is stored by state-action *pairs*, so each state may have its own actions. Rewards,
Q-values and policies are vectors over pairs, and `mdp.table` reshapes one to `[state, action]`.
With a `horizon`, results have a leading time axis.

    ```python
    import numpy as np

    from sips_up.mdp import MDP, boltzmann_policy, occupancy, value_iteration

    # From state 0, wading to state 1 costs 1 and works half the time; the bridge costs 3.
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]
    river = MDP.from_arrays(transitions, rewards=[[-1, -3], [0, 0]], terminal=[1])
    values, q = value_iteration(river)
    assert np.allclose(river.table(q)[0], [-2, -3])

    policy = boltzmann_policy(river, q, rationality=2)
    print(river.table(occupancy(river, policy, start=0))[0])  # expected wades and bridge crossings
    ```

With neither discount nor horizon the agent must terminate: a state from which it cannot do so with
probability 1 has the value minus infinity, and a cycle with positive reward is an error.

`from_task` enumerates the states of a small PDDL task. More than `limit` states, or a goal that
never holds, is an error. An action with stochastic outcomes is one pair with several next states.

    ```python
    from sips_up.loading import load_task
    from sips_up.mdp import greedy_actions
    from sips_up.mdp.from_task import from_task
    from sips_up.pddl import problem_files

    task_mdp = from_task(load_task(*problem_files("doors-keys-gems", "two-doors")), goal=0)
    values, q = value_iteration(task_mdp.mdp)
    assert values[0] == -11
    assert task_mdp.action_name(greedy_actions(task_mdp.mdp, q)[0]) == "(move c5-1 c5-2)"
    ```

`model` has `MDP`, `bellman` the value iterations, `policies` the policies and their evaluation, `linear` the linear
solver, and `grid` the moves of a gridworld.
"""

from sips_up.mdp.bellman import Solution, boltzmann_value_iteration, soft_value_iteration, value_iteration
from sips_up.mdp.model import MDP
from sips_up.mdp.policies import (
    boltzmann_policy,
    greedy_actions,
    greedy_policy,
    log_boltzmann_policy,
    occupancy,
    policy_values,
)

__all__ = [
    "MDP",
    "Solution",
    "boltzmann_policy",
    "boltzmann_value_iteration",
    "greedy_actions",
    "greedy_policy",
    "log_boltzmann_policy",
    "occupancy",
    "policy_values",
    "soft_value_iteration",
    "value_iteration",
]
