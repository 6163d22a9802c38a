"""Selection of a unified-planning engine, and calls to it with a timeout."""

import platform
import sys
from collections.abc import Collection
from functools import partial
from typing import Any

from unified_planning.engines.factory import DEFAULT_ENGINES
from unified_planning.environment import get_environment

from sips_up.baselines.prp import problems
from sips_up.baselines.prp.decomposition import Subproblem
from sips_up.baselines.prp.problems import EngineConfig, PlannerResult
from sips_up.baselines.prp.strips import Literals
from sips_up.baselines.prp.worker import Worker
from sips_up.errors import (
    InputError,
    MissingExtraError,
    SipsError,
    UnsupportedError,
    format_install_hint,
    format_suggestion,
)

_FAST_DOWNWARD, _PYPERPLAN = "fast-downward", "pyperplan"
_HAS_FAST_DOWNWARD_WHEEL = sys.platform != "linux" or platform.machine() == "x86_64"  # as in pyproject.toml
_INSTALL_HINT = (
    format_install_hint(_FAST_DOWNWARD)
    if _HAS_FAST_DOWNWARD_WHEEL
    else f"its unified-planning engine has no wheel for Linux on {platform.machine()}, so build it from source"
)
# For a planner without action costs, an action of cost n becomes n steps. This is the largest n.
_MAX_UNIT_STEPS = 100
# The timeout of blind search is _BLIND_SECONDS, plus as much again for every _BLIND_OPERATORS operators, since building
# the problem also takes time.
_BLIND_SECONDS, _BLIND_OPERATORS = 0.3, 150

# Fast Downward's translator spends seconds looking for invariants in a ground task. The engine
# `fast-downward-opt` cannot turn that off, so `fast-downward` is given an optimal search instead.
_GROUND_TASK_PARAMS = {"fast_downward_translate_options": ["--invariant-generation-max-candidates", "0"]}
_OPTIMAL_PARAMS: dict[str, dict[str, Any]] = {
    _FAST_DOWNWARD: {**_GROUND_TASK_PARAMS, "fast_downward_search_config": "astar(lmcut())"},
    _PYPERPLAN: {"search": "astar", "heuristic": "lmcut"},
}
_SATISFICING_PARAMS: dict[str, dict[str, Any]] = {
    _FAST_DOWNWARD: {**_GROUND_TASK_PARAMS, "fast_downward_alias": "lama-first"},
    _PYPERPLAN: {"search": "gbf", "heuristic": "hff"},
}
# pyperplan's LM-cut is slow, so breadth-first search is tried first, until its first timeout.
_BLIND_SEARCH = EngineConfig(_PYPERPLAN, {"search": "bfs"}, is_optimal=True, is_complete=True)


class Planner:
    """Runs the engine `name` in a worker process, and counts its calls and expanded nodes.

    `costs` are the task's integer action costs, and `call_timeout` is in CPU seconds. Fast Downward and pyperplan have
    an optimal and a satisficing configuration. Other engines run with their defaults.
    """

    def __init__(self, name: str | None, costs: Collection[int], call_timeout: float) -> None:
        """Select the unified-planning engine `name`; None means Fast Downward if installed, and otherwise pyperplan.

        The engine must support the task's integer action `costs`. `call_timeout` is in CPU seconds per search.
        """
        self.name = _resolve_engine_name(name)
        _check_costs(self.name, set(costs))
        self.has_satisficing_search = self.name in _SATISFICING_PARAMS
        self.call_count = self.node_count = 0
        engine = get_environment().factory.engine(self.name)
        self.worker = Worker(problems.solve_subproblem, partial(register_engine, self.name, engine))
        self._call_timeout = call_timeout
        self._should_try_blind_search = self.name == _PYPERPLAN

    def find_plan(self, subproblem: Subproblem, state: Literals, optimal: bool) -> tuple[tuple[int, ...] | None, bool]:
        """Search `subproblem` from `state`, with the optimal configuration if `optimal`, and return (plan, is_proven).

        The plan is a tuple of operator indices, or None. It is proven if it is optimal, or if None, if no plan exists.
        """
        if optimal and self._should_try_blind_search:
            timeout = _BLIND_SECONDS * (1 + len(subproblem.operators) / _BLIND_OPERATORS)
            result = self._run_search(_BLIND_SEARCH, subproblem, state, min(timeout, self._call_timeout))
            if result.is_proven:
                return result.plan, True
            self._should_try_blind_search = False
        if self.has_satisficing_search:
            params = (_OPTIMAL_PARAMS if optimal else _SATISFICING_PARAMS)[self.name]
            config = EngineConfig(self.name, params, optimal, is_complete=True)
        else:
            config = EngineConfig(self.name, {})
        result = self._run_search(config, subproblem, state, self._call_timeout)
        return result.plan, result.is_proven

    def _run_search(
        self, config: EngineConfig, subproblem: Subproblem, state: Literals, timeout: float
    ) -> PlannerResult:
        """Call the engine in `config` and return its result, which is empty if it exceeds `timeout` CPU seconds."""
        try:
            result = self.worker.call_function((config, subproblem, state), timeout) or PlannerResult()
        except SipsError as error:
            raise SipsError(f"the planner {self.name} failed: {error}") from None
        self.call_count += 1
        self.node_count += result.node_count
        return result


def register_engine(name: str, engine: type) -> None:
    """Add `engine` to a worker's factory as `name`. A new process lacks the user's engines."""
    factory = get_environment().factory
    if name not in factory.engines or factory.engine(name) is not engine:
        globals()["_UserEngine"] = engine  # the factory finds a class only by its module and name
        factory.add_engine(name, __name__, "_UserEngine")


def _resolve_engine_name(name: str | None) -> str:
    """Return the engine to run for `name`, or for None, Fast Downward if it is installed and otherwise pyperplan."""
    if name is None:
        name = _FAST_DOWNWARD if _FAST_DOWNWARD in get_environment().factory.engines else _PYPERPLAN
    check_planner(name)
    return base_name if (base_name := name.removesuffix("-opt")) in _OPTIMAL_PARAMS else name


def check_planner(name: str) -> None:
    """Raise `InputError` or `MissingExtraError` unless `name` is an installed one-shot planner."""
    factory = get_environment().factory
    planners = [engine_name for engine_name in factory.engines if factory.engine(engine_name).is_oneshot_planner()]
    if not isinstance(name, str):
        raise InputError(f"planner must be the name of an engine, not {name!r}")
    if name in planners:
        return
    module = DEFAULT_ENGINES.get(name, ("",))[0].partition(".")[0]
    if module.startswith("up_") and name not in factory.engines:
        hint = f"unified-planning's documentation says how to install its module {module}"
        if module == "up_fast_downward":
            hint = _INSTALL_HINT
        raise MissingExtraError(f"the planner {name} is not installed; {hint}")
    base_planners = [engine_name for engine_name in planners if "[" not in engine_name]  # not wrapped in a meta-engine
    raise InputError(
        f"'{name}' is not a one-shot planner of unified-planning (installed: {', '.join(base_planners)})"
        + format_suggestion(name, base_planners)
    )


def _check_costs(engine: str, costs: set[int]) -> None:
    """Raise `UnsupportedError` if `engine` has no action costs and `costs` cannot be compiled to unit costs."""
    if len(costs) < 2 or problems.supports_metric(engine, "ACTIONS_COST"):
        return
    if min(costs) == 0:
        feature = "actions that cost nothing"
    elif max(costs) > _MAX_UNIT_STEPS:
        feature = f"action costs that, as whole numbers, go over {_MAX_UNIT_STEPS}"
    else:
        return
    raise UnsupportedError(
        f"the planner {engine} supports only unit costs, and cannot take {feature}; "
        f"use --planner {_FAST_DOWNWARD} ({_INSTALL_HINT})"
    )
