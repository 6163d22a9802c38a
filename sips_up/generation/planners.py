"""Plans from any one-shot planner of unified-planning, which takes seconds to import."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from unified_planning.environment import get_environment
from unified_planning.io import PDDLReader
from unified_planning.plans import TimeTriggeredPlan

from sips_up.baselines.prp.planners import check_planner, register_engine
from sips_up.baselines.prp.worker import Worker
from sips_up.errors import SipsError
from sips_up.loading import Source
from sips_up.loading.parsing.s_expressions import parse_source


def find_planner_engine(planner: str) -> tuple[str, type]:
    """Return (name, engine class) for `planner`. Raise `InputError` or `MissingExtraError` unless it is installed."""
    check_planner(planner)
    return planner, get_environment().factory.engine(planner)


def run_external_planner(
    engine: tuple[str, type], params: Mapping[str, Any], domain: Source, problem: Source, timeout_seconds: float
) -> list[str]:
    """Return the actions of a plan for `problem` from the unified-planning `engine`, a (name, class) pair.

    `params` are the engine's options. It runs in a child process limited to `timeout_seconds` of CPU time, because some
    ignore their own limit. Raise `SipsError` if it finds no plan.
    """
    name, _ = engine
    # Normalise the text with our parser: unified-planning is stricter about spaces and byte-order marks.
    pddl_texts = ["\n".join(map(str, parse_source(source))) for source in (domain, problem)]
    worker = Worker(_solve_problem, partial(register_engine, *engine))
    with closing(worker):
        try:
            actions = worker.call_function((name, params, *pddl_texts), timeout_seconds)
        except SipsError as error:
            raise SipsError(f"the planner {name} failed: {error}") from None
    if actions is None:
        raise SipsError(f"the planner {name} ran out of memory, or of its {timeout_seconds:g} CPU seconds")
    return actions


def _solve_problem(name: str, params: dict[str, Any], domain: str, problem: str) -> list[str]:
    """Run the unified-planning engine `name`, with the options `params`, and return its plan's actions in order.

    `domain` and `problem` are PDDL texts. Raise `SipsError` if it does not support the problem or finds no plan.
    """
    parsed_problem = PDDLReader().parse_problem_string(domain, problem)
    with get_environment().factory.OneshotPlanner(name=name, params=params) as planner:
        # A planner that is selected by name only warns of an unsupported feature, and may then ignore it.
        if not planner.supports(parsed_problem.kind):
            unsupported_features = sorted(parsed_problem.kind.features - planner.supported_kind().features)
            raise SipsError(f"it does not support {', '.join(unsupported_features).lower() or 'this problem'}")
        result = planner.solve(parsed_problem)
    if result.plan is None:
        raise SipsError(f"it found no plan ({result.status.name.lower()})")
    if isinstance(result.plan, TimeTriggeredPlan):
        steps = [step for _, step, _ in sorted(result.plan.timed_actions, key=lambda step: step[0])]
    else:
        steps = result.plan.actions
    return [f"({' '.join([step.action.name, *map(str, step.actual_parameters)])})" for step in steps]
