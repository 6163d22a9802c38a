"""Policy summaries: a few state-action pairs from which a person could reconstruct a policy.

An *extractor* selects k distinct states: `machine_teaching`, `active_learning`, `robust_summary` or
`random_summary`. A *reconstructor* models the person: `MaxEntIRL`, `RandomField` (up to 10,000
distinct states), or any function from a `Summary` to a policy over pairs. `accuracy` is the fraction
of the held-out states in which the reconstruction acts like the agent; a tie counts by its expected value.

`agent` has the shared types. `teaching` and `irl` model a person who infers a reward, `imitation` one who copies the
actions of similar states, and `robust` combines them.

`worlds` and `hiv` have the three domains of Lage et al. (2019). Their code covers only the
gridworld, so the features and agents of the other two are our own interpretation. The HIV constants are
those of RLPy's simulator.

An `Agent` needs the features that a reward may depend on, and those that define the similarity of states. In
a PDDL task, action schemas and facts suffice:

    ```python
    import numpy as np

    from sips_up.loading import load_task
    from sips_up.mdp import greedy_policy, value_iteration
    from sips_up.mdp.from_task import from_task
    from sips_up.pddl import problem_files
    from sips_up.summaries import Agent, MaxEntIRL, accuracy, machine_teaching

    task_mdp = from_task(load_task(*problem_files("doors-keys-gems", "two-doors")), discount=0.95)
    policy = greedy_policy(task_mdp.mdp, value_iteration(task_mdp.mdp).q)
    agent = Agent(task_mdp.mdp, policy, np.eye(len(task_mdp.schema_names))[task_mdp.schemas], task_mdp.facts)

    summary = machine_teaching(agent, k=6)
    for state, action in zip(summary.states, summary.actions):
        print(task_mdp.true_facts(state), "->", task_mdp.action_name(action))
    assert accuracy(agent, summary, MaxEntIRL(agent)) > 0.95
    ```

A robust summary is optimised for the given reconstructors, and need not suit any other. Part of its
gain comes from including the hardest states, which are then not scored.
"""

from sips_up.summaries.agent import Agent, Reconstructor, Summary, accuracy, random_summary
from sips_up.summaries.imitation import RandomField, active_learning
from sips_up.summaries.irl import MaxEntIRL
from sips_up.summaries.robust import robust_summary
from sips_up.summaries.teaching import machine_teaching

__all__ = [
    "Agent",
    "MaxEntIRL",
    "RandomField",
    "Reconstructor",
    "Summary",
    "accuracy",
    "active_learning",
    "machine_teaching",
    "random_summary",
    "robust_summary",
]
