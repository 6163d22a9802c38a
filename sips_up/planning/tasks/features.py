"""The features beyond classical planning that a task uses, so that a method can reject them by name."""

from collections.abc import Callable

from sips_up.errors import UnsupportedError
from sips_up.planning.tasks.task import Task

FEATURES: frozendict[str, Callable[[Task], bool]] = frozendict(
    {
        "numeric fluents": lambda task: bool(task.fluents),
        "state-dependent costs": lambda task: any(action.conditional_costs for action in task.actions),
        "recursive derived predicates": lambda task: bool(task.recursive_strata),
        "stochastic outcomes": lambda task: any(action.group >= 0 for action in task.actions),
        "temporal goals": lambda task: bool(task.monitors),
    }
)


def reject_unsupported_features(task: Task, method: str, *features: str) -> None:
    """Raise `UnsupportedError`, naming `method`, if `task` uses any of `features`, by default all of `FEATURES`."""
    if used_features := [name for name in features or FEATURES if FEATURES[name](task)]:
        raise UnsupportedError(f"{method} cannot take {' or '.join(used_features)}, which this task has")
