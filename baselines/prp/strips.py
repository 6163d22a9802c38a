"""Compilation of a task to positive STRIPS with integer costs, which every planner supports.

A literal is `2 * fact`, or `2 * fact + 1` for its complement, and a state holds one of each pair. An action becomes one
operator for each case: a disjunct of its precondition, with a truth value for each effect condition.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from sips_up.errors import LimitError, UnsupportedError
from sips_up.planning.tasks.features import reject_unsupported_features
from sips_up.planning.tasks.task import Action, Condition, Task

AUXILIARY_ACTION = -1  # `Operator.action` of an operator that corresponds to no action of the task
MAX_CASES = 1024  # per condition or action
MAX_OPERATORS = 100_000
_MAX_COST = 10**6  # so that a plan's cost fits in a planner's 32-bit integers

type Literals = frozenset[int]
NO_LITERALS: Literals = frozenset()


class Operator(NamedTuple):
    """A positive STRIPS operator. `action` is the index of the task's action that it was compiled from."""

    preconditions: Literals
    adds: Literals
    deletes: Literals
    cost: int
    action: int = AUXILIARY_ACTION

    def apply_effects(self, state: Literals) -> Literals:
        """Return the successor of `state`, without checking the preconditions."""
        return state - self.deletes | self.adds


class StripsTask:
    """The operators and goals of `task` in positive STRIPS. An integer cost times `cost_unit` is the domain's cost.

    A disjunctive goal becomes a new literal, added by one auxiliary operator for each disjunct. Not every planner
    supports zero costs, so these cost `auxiliary_cost`, which `goal_cost_offsets` records for callers to subtract.
    """

    def __init__(self, task: Task) -> None:
        """Compile `task` to STRIPS with integer costs. Raise `InputError` if it is unsupported or too large."""
        reject_unsupported_features(task, "prp")
        self._fact_count = len(task.facts)
        self._derived_disjuncts: dict[int, list[Literals]] = {}
        for head, body in task.rules:
            disjuncts = [*self._derived_disjuncts.get(head, ()), *self._expand_disjuncts(body, "a condition")]
            self._derived_disjuncts[head] = list(dict.fromkeys(disjuncts))
        self.action_costs, self.cost_unit = _scale_costs_to_integers([action.cost for action in task.actions])
        self.auxiliary_cost = min((cost for cost in self.action_costs if cost), default=1)
        self.operators: list[Operator] = []
        for index, action in enumerate(task.actions):
            self.operators += self._compile_action(action, index)
            if len(self.operators) > MAX_OPERATORS:
                raise LimitError(f"prp takes up to {MAX_OPERATORS:,} STRIPS operators")
        self.literal_count = 2 * self._fact_count  # also the index of the first unused literal
        self.goals: list[Literals] = []
        self.goal_cost_offsets: list[int] = []
        for goal in task.goals:
            self._add_goal(self._expand_disjuncts(goal, "a goal"))

    def encode_state(self, facts: frozenset[int]) -> Literals:
        """Return the literals of the state in which exactly `facts` are true."""
        return frozenset(2 * fact + (fact not in facts) for fact in range(self._fact_count))

    def _add_goal(self, disjuncts: list[Literals]) -> None:
        """Append the goal that holds if any of `disjuncts` does. Unless there is just one, add auxiliary operators."""
        self.goal_cost_offsets.append(0 if len(disjuncts) == 1 else self.auxiliary_cost)
        if len(disjuncts) == 1:
            self.goals.append(disjuncts[0])
            return
        goal_marker, goal_literals = frozenset([self.literal_count]), NO_LITERALS.union(*disjuncts)
        self.literal_count += 2
        self.goals.append(goal_marker)
        self.operators = [
            operator._replace(deletes=operator.deletes | goal_marker) if operator.deletes & goal_literals else operator
            for operator in self.operators
        ]
        self.operators += [Operator(disjunct, goal_marker, NO_LITERALS, self.auxiliary_cost) for disjunct in disjuncts]

    def _expand_disjuncts(self, condition: Condition, description: str) -> list[Literals]:
        """Return `condition` in disjunctive normal form over basic facts. `description` names it in errors."""
        basic_facts = [fact for fact in condition.positive if fact < self._fact_count]
        disjuncts = [encode_literals(basic_facts, condition.negative)]
        for fact in condition.positive:
            if fact >= self._fact_count:
                disjuncts = [
                    disjunct | extension
                    for disjunct in disjuncts
                    for extension in self._derived_disjuncts.get(fact, ())
                ]
                disjuncts = list(
                    dict.fromkeys(disjunct for disjunct in disjuncts if not _has_conflict(disjunct, disjunct))
                )
                if len(disjuncts) > MAX_CASES:
                    raise _create_case_limit_error(f"the disjunctions of {description}")
        return disjuncts

    def _compile_action(self, action: Action, action_index: int) -> Iterator[Operator]:
        """Yield an operator for each precondition disjunct of `action` and truth value of its effect conditions."""
        effects = [
            (disjunct, effect)
            for effect in action.effects
            for disjunct in self._expand_disjuncts(effect.condition, action.name)
        ]
        stack, case_count = self._expand_disjuncts(action.precondition, action.name), 0
        while stack:
            preconditions = stack.pop()
            active_effects = [
                (disjunct, effect) for disjunct, effect in effects if not _has_conflict(preconditions, disjunct)
            ]
            if undecided_literals := next(
                (disjunct - preconditions for disjunct, _ in active_effects if disjunct - preconditions), None
            ):
                stack += [preconditions | {min(undecided_literals)}, preconditions | {min(undecided_literals) ^ 1}]
                continue
            if (case_count := case_count + 1) > MAX_CASES:
                raise _create_case_limit_error(f"the conditional effects of {action.name}")
            added = {fact for _, effect in active_effects for fact in effect.add}
            deleted = {fact for _, effect in active_effects for fact in effect.delete} - added
            adds, deletes = encode_literals(added, deleted), encode_literals(deleted, added)
            yield Operator(preconditions, adds - preconditions, deletes, self.action_costs[action_index], action_index)


def encode_literals(true_facts: Iterable[int], false_facts: Iterable[int]) -> Literals:
    """Return the literals `2 * fact` for `true_facts` and `2 * fact + 1` for `false_facts`."""
    return frozenset([2 * fact for fact in true_facts] + [2 * fact + 1 for fact in false_facts])


def _has_conflict(literals: Literals, other_literals: Literals) -> bool:
    """Return whether `literals` contains the complement of any of `other_literals`."""
    return any(literal ^ 1 in literals for literal in other_literals)


def _create_case_limit_error(description: str) -> UnsupportedError:
    """Return the error for a condition or action, named by `description`, that has over `MAX_CASES` cases."""
    return UnsupportedError(f"prp compiles the task to STRIPS, and {description} make over {MAX_CASES} cases")


def _scale_costs_to_integers(costs: Sequence[float]) -> tuple[list[int], float]:
    """Return `costs` as integer multiples of a unit, and that unit. Rounding may change a cost by up to 0.1%."""
    max_cost = max(costs, default=0.0) or 1.0
    ratios = {cost: Fraction(cost / max_cost).limit_denominator(_MAX_COST) for cost in set(costs)}
    scale = min(math.lcm(*(ratio.denominator for ratio in ratios.values())), _MAX_COST)
    integer_costs = {cost: round(cost / max_cost * scale) for cost in ratios}
    if not all(math.isclose(integer_costs[cost] * max_cost / scale, cost, rel_tol=1e-3) for cost in integer_costs):
        raise UnsupportedError(
            f"planners need whole-number action costs up to {_MAX_COST:,}, and costs from "
            f"{min(cost for cost in costs if cost):g} to {max_cost:g} cannot be scaled to those"
        )
    return [integer_costs[cost] for cost in costs], max_cost / scale
