"""Construction and solution of a unified-planning problem for one subproblem, in the worker process."""

import io
import logging
import re
import warnings
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from unified_planning.engines import PlanGenerationResultStatus as Status
from unified_planning.environment import get_environment
from unified_planning.model import (
    Fluent,
    FNode,
    InstantaneousAction,
    MinimizeActionCosts,
    MinimizeSequentialPlanLength,
    Problem,
    ProblemKind,
)
from unified_planning.plans import PlanKind
from unified_planning.shortcuts import OneshotPlanner

from sips_up.baselines.prp.decomposition import Subproblem
from sips_up.baselines.prp.strips import Literals, Operator
from sips_up.errors import SipsError

# Matches the logs of Fast Downward and pyperplan. unified-planning's result has no field for the node count.
_EXPANDED_NODES_PATTERN = re.compile(r"Expanded (\d+) state|(\d+) Nodes expanded")
_ERROR_STATUSES = (Status.INTERNAL_ERROR, Status.UNSUPPORTED_PROBLEM)


class EngineConfig(NamedTuple):
    """An engine and its parameters, with the guarantees of its search that its result statuses do not report."""

    engine: str
    params: dict[str, Any]
    is_optimal: bool = False
    is_complete: bool = False


class PlannerResult(NamedTuple):
    """The outcome of one planner call. The defaults represent a timeout."""

    plan: tuple[int, ...] | None = None  # indices into the subproblem's operators
    is_proven: bool = False  # the plan is optimal or, if it is None, no plan exists
    node_count: int = 0


class _CachedKindProblem(Problem):
    """A problem that caches its `kind`, since only its initial values change between calls."""

    @cached_property
    def kind(self) -> ProblemKind:  # engines read it several times per call, and computing it visits every action
        return super().kind


def supports_metric(engine: str, metric: str) -> bool:
    """Return whether the engine named `engine` supports the `ProblemKind` feature `metric`, such as "ACTIONS_COST"."""
    return metric in get_environment().factory.engine(engine).supported_kind().features


def solve_subproblem(config: EngineConfig, subproblem: Subproblem, state: Literals) -> PlannerResult:
    """Run the engine in `config` on `subproblem` from `state`. Raise `SipsError` if the engine reports an error."""
    problem, fluents = _build_problem(config.engine, subproblem)
    for literal, fluent in fluents.items():
        problem.set_initial_value(fluent, literal in state or literal == subproblem.literal_count)
    log = io.StringIO()
    logging.basicConfig(stream=log, level=logging.INFO, force=True)
    warnings.simplefilter("ignore")
    get_environment().credits_stream = None
    with OneshotPlanner(name=config.engine, params=config.params) as planner:
        planner.error_on_failed_checks = True  # or an engine may ignore what it does not support
        result = planner.solve(problem)
    log_text = "".join([log.getvalue(), *(entry.message for entry in result.log_messages or ())])
    node_count = int("".join(counts[-1])) if (counts := _EXPANDED_NODES_PATTERN.findall(log_text)) else 0

    if result.plan is not None:
        steps = result.plan.convert_to(PlanKind.SEQUENTIAL_PLAN, problem).actions
        action_indices = [int(step.action.name[1:]) for step in steps]
        plan = tuple(index for index in action_indices if index < len(subproblem.operators))
        is_optimal = config.is_optimal and result.status == Status.SOLVED_SATISFICING
        return PlannerResult(plan, is_optimal or result.status == Status.SOLVED_OPTIMALLY, node_count)
    if result.status in _ERROR_STATUSES:
        raise SipsError(" ".join([result.status.name, *log_text.strip().splitlines()[-1:]]))
    is_exhausted = config.is_complete and result.status == Status.UNSOLVABLE_INCOMPLETELY
    return PlannerResult(None, is_exhausted or result.status == Status.UNSOLVABLE_PROVEN, node_count)


@lru_cache(32)
def _build_problem(engine: str, subproblem: Subproblem) -> tuple[Problem, dict[int, FNode]]:
    """Return `subproblem` as a problem for `engine`, and the fluent of each literal in a precondition or the goal.

    For an engine without action costs, unequal costs are compiled by `_compile_to_unit_costs`, whose `idle_literal` is
    `subproblem.literal_count`. The caller sets the initial state.
    """
    _, operators, goal = subproblem
    has_costs = len({operator.cost for operator in operators}) > 1
    if has_costs and not supports_metric(engine, "ACTIONS_COST"):
        has_costs, idle_literal = False, subproblem.literal_count
        operators, goal = _compile_to_unit_costs(operators, idle_literal), goal | {idle_literal}
    problem = _CachedKindProblem("part")
    fluents = {}
    for literal in sorted(goal.union(*(operator.preconditions for operator in operators))):
        fluents[literal] = problem.add_fluent(Fluent(f"f{literal}"))()
    for literal in sorted(goal):
        problem.add_goal(fluents[literal])
    costs = {}
    for index, operator in enumerate(operators):
        action = InstantaneousAction(f"a{index}")
        for literal in sorted(operator.preconditions):
            action.add_precondition(fluents[literal])
        for literal in sorted(operator.adds | operator.deletes):
            if literal in fluents:
                action.add_effect(fluents[literal], literal in operator.adds)
        if action.effects:
            problem.add_action(action)
            costs[action] = operator.cost
    if has_costs:
        problem.add_quality_metric(MinimizeActionCosts(costs))
    elif supports_metric(engine, "PLAN_LENGTH"):
        problem.add_quality_metric(MinimizeSequentialPlanLength())
    return problem, fluents


def _compile_to_unit_costs(operators: tuple[Operator, ...], idle_literal: int) -> tuple[Operator, ...]:
    """Return `operators` with unit costs: one of cost c is followed by c - 1 forced countdown operators.

    `idle_literal` holds when no countdown is running, and the literals above it are the countdown's values.
    """
    max_cost = max(operator.cost for operator in operators)
    unit_operators = [
        Operator(preconditions | {idle_literal}, adds | {idle_literal + cost - 1}, deletes | {idle_literal}, 1)
        for preconditions, adds, deletes, cost, _ in operators
    ]
    for counter in range(idle_literal + 1, idle_literal + max_cost):
        unit_operators.append(Operator(frozenset([counter]), frozenset([counter - 1]), frozenset([counter]), 1))
    return tuple(unit_operators)
