import heapq
import math
from itertools import count
from random import Random

from sips_up.baselines.prp.decomposition import Subproblem, split_into_components
from sips_up.baselines.prp.h2 import H2Heuristic
from sips_up.baselines.prp.strips import Operator, StripsTask
from tests.baselines.references import build_blocks_task

HELD, PARKED, SET_ASIDE, HAND_FREE, SLOT_FREE, DONE, UNUSED_FACT = range(7)
# (preconditions, adds, deletes): two put-down and pick-up pairs, and an operator that needs a free hand.
PARKING_OPERATORS = [
    ({HELD, SLOT_FREE}, {PARKED, HAND_FREE}, {HELD, SLOT_FREE}),
    ({PARKED, HAND_FREE}, {HELD, SLOT_FREE}, {PARKED, HAND_FREE}),
    ({HELD}, {SET_ASIDE, HAND_FREE}, {HELD}),
    ({SET_ASIDE, HAND_FREE}, {HELD}, {SET_ASIDE, HAND_FREE}),
    ({HAND_FREE}, {DONE}, set()),
]


def compute_optimal_cost(operators, state, goal):
    tie_breaker, closed = count(), set()
    queue = [(0, next(tie_breaker), state)]
    while queue:
        cost, _, state = heapq.heappop(queue)
        if goal <= state:
            return cost
        if state not in closed:
            closed.add(state)
            for operator in operators:
                if operator.preconditions <= state:
                    heapq.heappush(queue, (cost + operator.cost, next(tie_breaker), operator.apply_effects(state)))
    return math.inf


def test_the_bound_is_admissible_and_pruning_is_safe_under_random_mutations():
    """Each mutation may violate one of the conditions under which operator 0 is dominated."""
    rng, pruned_count = Random(0), 0
    for _ in range(6000):
        operator_specs = [[*map(set, spec), 1] for spec in PARKING_OPERATORS]
        state, goal = {HELD, SLOT_FREE}, {HELD, DONE}
        for _ in range(rng.randint(1, 4)):
            spec, field_index = rng.choice(operator_specs), rng.randrange(4)
            spec[field_index] = 3 if field_index == 3 else spec[field_index] ^ {rng.randrange(7)}
        for literals in (state, goal):
            literals.update(rng.sample(range(7), rng.randint(0, 1)))
        operators = tuple(
            Operator(*map(frozenset, (preconditions, adds - preconditions, deletes - adds)), cost)
            for preconditions, adds, deletes, cost in operator_specs
        )
        state, goal = frozenset(state), frozenset(goal)
        bound, operator_indices = H2Heuristic(Subproblem(7, operators, goal))(state, math.inf)
        cost = compute_optimal_cost(operators, state, goal)
        assert bound <= cost == compute_optimal_cost([operators[index] for index in operator_indices], state, goal)
        pruned_count += cost < math.inf and 0 not in operator_indices
    assert pruned_count > 500


def test_pruning_keeps_only_stack_operators_that_the_goal_requires():
    task = build_blocks_task("abcde")
    strips = StripsTask(task)
    (component,) = split_into_components(strips.operators, strips.goals[1])
    _, operator_indices = H2Heuristic(component.subproblem)(
        component.project_state(strips.encode_state(task.initial)), math.inf
    )
    added_facts = {fact // 2 for index in operator_indices for fact in component.operators[index].adds if fact % 2 == 0}
    on_facts = {fact for fact in added_facts if task.facts[fact].startswith("(on ")}
    assert on_facts and on_facts <= set(task.goals[1].positive)
