"""The unified-planning problem features (`ProblemKind`) that can be grounded."""

import warnings
from collections.abc import Iterable

from unified_planning.engines import Engine
from unified_planning.exceptions import UPUsageError
from unified_planning.model import AbstractProblem, ProblemKind
from unified_planning.model.problem_kind_versioning import LATEST_PROBLEM_KIND_VERSION

from sips_up.errors import UnsupportedError

_SEQUENTIAL_FEATURES = {
    "ACTION_BASED",
    "FLAT_TYPING",
    "HIERARCHICAL_TYPING",
    "NEGATIVE_CONDITIONS",
    "DISJUNCTIVE_CONDITIONS",
    "EQUALITIES",
    "EXISTENTIAL_CONDITIONS",
    "UNIVERSAL_CONDITIONS",
    "CONDITIONAL_EFFECTS",
    "FORALL_EFFECTS",
    "STATIC_FLUENTS_IN_BOOLEAN_ASSIGNMENTS",
    "FLUENTS_IN_BOOLEAN_ASSIGNMENTS",
    "PLAN_LENGTH",
    "MAKESPAN",
    "ACTIONS_COST",
    "STATIC_FLUENTS_IN_ACTIONS_COST",
    "INT_NUMBERS_IN_ACTIONS_COST",
    "REAL_NUMBERS_IN_ACTIONS_COST",
    "UNDEFINED_INITIAL_NUMERIC",
    "UNDEFINED_INITIAL_SYMBOLIC",
    "SIMPLE_NUMERIC_PLANNING",
    "GENERAL_NUMERIC_PLANNING",
    "INT_FLUENTS",
    "REAL_FLUENTS",
    "OBJECT_FLUENTS",
    "BOUNDED_TYPES",
    "BOUNDED_INT_ACTION_PARAMETERS",
    "BOUNDED_INT_FLUENT_PARAMETERS",
    "INCREASE_EFFECTS",
    "DECREASE_EFFECTS",
    "STATIC_FLUENTS_IN_NUMERIC_ASSIGNMENTS",
    "FLUENTS_IN_NUMERIC_ASSIGNMENTS",
    "STATIC_FLUENTS_IN_OBJECT_ASSIGNMENTS",
    "FLUENTS_IN_OBJECT_ASSIGNMENTS",
    "FLUENTS_IN_ACTIONS_COST",
    "FINAL_VALUE",
    "STATE_INVARIANTS",
}
_TEMPORAL_FEATURES = {
    "CONTINUOUS_TIME",
    "DISCRETE_TIME",
    "SELF_OVERLAPPING",
    "TIMED_EFFECTS",
    "DURATION_INEQUALITIES",
    "STATIC_FLUENTS_IN_DURATIONS",
    "FLUENTS_IN_DURATIONS",
    "INT_TYPE_DURATIONS",
    "REAL_TYPE_DURATIONS",
}
_NUMERIC_FEATURES = {"SIMPLE_NUMERIC_PLANNING", "GENERAL_NUMERIC_PLANNING"}


class ProblemKindError(UnsupportedError, UPUsageError):
    """A problem has an unsupported feature. It is also the `UPUsageError` that unified-planning's engines raise."""


def supported_kind(numbers: bool = True, hidden_worlds: bool = True) -> ProblemKind:
    """Return the unified-planning problem features that can be grounded.

    Numeric planning is included if `numbers`, and contingent problems (uncertain initial states) if `hidden_worlds`.
    """
    features = _SEQUENTIAL_FEATURES | _TEMPORAL_FEATURES | ({"CONTINGENT"} if hidden_worlds else set())
    features -= set() if numbers else _NUMERIC_FEATURES
    return ProblemKind(features, version=LATEST_PROBLEM_KIND_VERSION)


def create_sequential_kind() -> ProblemKind:
    """Return the unified-planning problem features that can be grounded, except temporal and contingent ones."""
    return ProblemKind(set(_SEQUENTIAL_FEATURES), version=LATEST_PROBLEM_KIND_VERSION)


def check_problem(engine: Engine, problem: AbstractProblem) -> None:
    """Raise `ProblemKindError` if `problem` has a feature that `engine` does not support.

    Only warn if `engine.error_on_failed_checks` is false, and do nothing if `engine.skip_checks` is true. Numeric
    planning is not checked here, but after grounding.
    """
    if engine.skip_checks:
        return
    # A `ProblemKind` does not distinguish numeric planning from a counter that no condition reads. The ground task
    # does, so a method without numeric support rejects the task after grounding.
    unsupported_features = problem.kind.features - engine.supported_kind().features - _NUMERIC_FEATURES
    if unsupported_features and engine.error_on_failed_checks:
        raise create_unsupported_error(engine.name, unsupported_features)
    if unsupported_features:
        warnings.warn(str(create_unsupported_error(engine.name, unsupported_features)), stacklevel=4)


def create_unsupported_error(engine_name: str, features: Iterable[str]) -> ProblemKindError:
    """Return an error which says that the engine `engine_name` does not support `features`."""
    return ProblemKindError(f"{engine_name} does not support {', '.join(sorted(features))}")
