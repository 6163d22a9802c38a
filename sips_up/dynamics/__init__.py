"""Learning an agent's dynamics from its observed transitions and its choices of action.

A `TransitionFamily` says what is unknown in an MDP. Pairs in one *group* share one distribution
over outcomes, with a Dirichlet prior whose concentrations are at least 1. `fit_dynamics` uses
both the observed transitions and the choices, and `count_dynamics` the transitions alone. A step is a
row of (state, action, next state); one that no model of the family allows is an `InputError`.

In a PDDL task, tying by action schema gives one success probability for each schema. `task_mdp.steps`
follows a plan in which every action succeeds; a failure is a row whose next state is its own state.

    ```python
    from sips_up.dynamics import TransitionFamily, fit_dynamics
    from sips_up.loading import load_task
    from sips_up.mdp.from_task import from_task
    from sips_up.pddl import problem_files

    task_mdp = from_task(load_task(*problem_files("doors-keys-gems", "two-doors")), goal=1)
    family = TransitionFamily.from_failures(task_mdp.mdp, groups=task_mdp.schemas)
    steps = task_mdp.steps(["(move c5-1 c6-1)", "(move c6-1 c7-1)", "(pickup key2 c7-1)"])
    print(dict(zip(task_mdp.schema_names, fit_dynamics(family, steps).table[:, 0].round(2).tolist())))
    ```

`family` defines the models and `fitting` estimates them. In `meeting`, two robots learn each other's dynamics in this
way. Each assumes that the other already knows its dynamics, which is false in early episodes and can bias its estimate.

    ```python
    import numpy as np

    from sips_up.dynamics.meeting import Meeting

    meeting = Meeting(["....o", "oo#o.", "o..oB", "Ao..."])
    learning = meeting.learn(inverse=True, rng=np.random.default_rng(0))
    before, after = next(learning), next(learning)
    print(before.turns, after.turns, meeting.true_turns)
    ```
"""

from sips_up.dynamics.family import TransitionFamily
from sips_up.dynamics.fitting import Fit, LogPosterior, count_dynamics, fit_dynamics

__all__ = ["Fit", "LogPosterior", "TransitionFamily", "count_dynamics", "fit_dynamics"]
