"""Goal recognition as a unified-planning engine.

Without a `name`, `GoalRecognizer` picks the first recogniser in the factory's `preference_list`
that supports `problem_kind`. An unsupported feature raises an error that is both a `UPUsageError`
and an `UnsupportedError`; `skip_checks` and `error_on_failed_checks` work as for any engine.
Conditions and effects must lie at an action's start or end, or conditions between the two. A
Boolean fluent with no initial value is false, and the problem is left unchanged.

`engine` defines the operation mode, `factory` registers its engines, and `planner` is the agent as a planner. `kinds`
lists the supported features. `conversion` converts problems, actions and states, using the PDDL trees of `writer`.

To register an engine through unified-planning's own configuration, put this in an `up.ini`:

    [engine sips]
    module_name = sips_up.plugin.factory
    class_name = recognizer_sips

The planner `sips-agent` supports the same problems, except temporal and contingent ones. Like unified-planning's
validator, it takes no action that reads a fluent with no value. Its status is one of these:

    SOLVED_SATISFICING        it reached the goal
    UNSOLVABLE_PROVEN         its first search showed that there is no plan
    UNSOLVABLE_INCOMPLETELY   it found no plan from a later state, or took `max_steps` steps
    TIMEOUT                   `timeout`, which is checked between steps, expired
    UNSUPPORTED_PROBLEM       the problem cannot be grounded
"""

from sips_up.plugin.conversion import Conversion
from sips_up.plugin.engine import GoalRecognizerEngine, GoalRecognizerMixin, OnlineRecognizer
from sips_up.plugin.factory import GoalRecognizer, register
from sips_up.plugin.kinds import check_problem, supported_kind

__all__ = [
    "Conversion",
    "GoalRecognizer",
    "GoalRecognizerEngine",
    "GoalRecognizerMixin",
    "OnlineRecognizer",
    "check_problem",
    "register",
    "supported_kind",
]
