"""Random ground tasks, and slow reference implementations of what the kernels compute on them."""

import heapq
import math
import random
from dataclasses import replace
from itertools import count

from hypothesis import strategies as st

from sips_up.planning.tasks.task import (
    Action,
    Comparison,
    Condition,
    ConditionalCost,
    Effect,
    Linear,
    Product,
    Rule,
    Task,
    Update,
)
from tests import reference
from tests.reference import apply_action, build_initial_state, find_applicable_actions, is_satisfied


def create_random_task(seed, fact_count=6, action_count=10, goal_count=3, derived_count=2, costs=(1, 2, 3), offset=0):
    """Return a random task with negation, rules and conditional effects. Its first `offset` facts are unused."""
    rng = random.Random(seed)
    basic_facts = range(offset, offset + fact_count)

    def sample_condition(max_size, fact_limit=basic_facts.stop + derived_count, min_size=0):
        facts = rng.sample(range(offset, fact_limit), rng.randint(min_size, max_size))
        negative = tuple(fact for fact in facts if fact in basic_facts and rng.random() < 0.3)
        return Condition(tuple(fact for fact in facts if fact not in negative), negative)

    def sample_effect(guard):
        return Effect(guard, *(tuple(rng.sample(basic_facts, rng.randint(min_size, 2))) for min_size in (1, 0)))

    def sample_action(index):
        guards = [Condition()] + [sample_condition(2) for _ in range(rng.choice([0, 0, 1, 2]))]
        return Action(f"(a{index})", sample_condition(2), tuple(map(sample_effect, guards)), rng.choice(costs))

    heads = range(basic_facts.stop, basic_facts.stop + derived_count)
    return Task(
        atoms=tuple((f"f{fact}",) for fact in range(basic_facts.stop)),
        derived_count=derived_count,
        rules=tuple(Rule(head, sample_condition(2, head, 1)) for head in heads for _ in range(rng.randint(0, 2))),
        actions=tuple(map(sample_action, range(action_count))),
        initial=frozenset(rng.sample(basic_facts, 2)),
        static_atoms=frozenset(),
        goals=tuple(sample_condition(4, min_size=1) for _ in range(goal_count)),
        goal_names=tuple(f"(g{goal})" for goal in range(goal_count)),
        goal_ids=tuple(range(goal_count)),
        language=None,
    )


def create_numeric_task(seed):
    """Return a random task with three facts, two fluents bounded by preconditions, a product and recursive strata."""
    rng = random.Random(seed)
    basic_facts = range(3)
    bound_facts = range(3, 7)
    comparison_facts = range(7, 12)
    strata = ((12, 15), (15, 18))

    def sample_linear(variable_count=2, min_size=1):
        variables = sorted(rng.sample(range(variable_count), rng.randint(min_size, 2)))
        return Linear(tuple((i, rng.choice([-1.0, 1.0, 2.0])) for i in variables), rng.randint(-3, 3))

    def sample_condition(max_size, positive_limit=18, negative_limit=18, min_size=0):
        facts = rng.sample([*basic_facts, *range(7, positive_limit)], rng.randint(min_size, max_size))
        negated = [
            fact for fact in facts if fact not in comparison_facts and fact < negative_limit and rng.random() < 0.4
        ]
        return Condition(tuple(fact for fact in facts if fact not in negated), tuple(negated))

    def sample_effect(guard, fluent):
        amount = sample_linear(min_size=0) if rng.random() < 0.4 else Linear((), rng.choice([-1, 1, 2]))
        updates = (Update(fluent, amount, rng.random() < 0.3),) * (rng.random() < 0.8)
        return Effect(guard, *(tuple(rng.sample(basic_facts, rng.randint(0, 1))) for _ in "ad"), updates)

    def sample_action(index):
        precondition, first_fluent = sample_condition(1), rng.randrange(2)
        effects = [
            sample_effect(Condition(), first_fluent),
            sample_effect(sample_condition(1), rng.choice([first_fluent, 1 - first_fluent])),
        ]
        conditional_costs = (
            ConditionalCost(Condition(), sample_linear()),
            ConditionalCost(sample_condition(1), Linear((), 2.0)),
        )
        return Action(
            f"(a{index})",
            precondition._replace(positive=(*precondition.positive, *bound_facts)),
            tuple(effects[: rng.randint(1, 2)]),
            rng.choice([1, 2]),
            conditional_costs=conditional_costs * (rng.random() < 0.3),
        )

    bounds = [Linear(((fluent, sign),), 4.0) for fluent in (0, 1) for sign in (1.0, -1.0)]
    return replace(
        create_random_task(0, goal_count=2),
        atoms=(("p",), ("q",), ("r",)),
        derived_count=15,
        rules=tuple(
            Rule(head, sample_condition(2, end, start, 1))
            for start, end in strata
            for head in range(start, end)
            for _ in range(rng.randint(1, 3))
        ),
        actions=tuple(map(sample_action, range(7))),
        initial=frozenset({0}),
        goals=(sample_condition(2, min_size=1), Condition(tuple(rng.sample(comparison_facts, 2)))),
        recursive_strata=strata,
        fluents=(("x",), ("y",)),
        initial_values=(0.0, 1.0),
        products=(Product(sample_linear(), sample_linear(), rng.random() < 0.5),),
        comparisons=(
            *(Comparison(head, bound, ">=") for head, bound in zip(bound_facts, bounds, strict=True)),
            *(
                Comparison(head, sample_linear(2 + (head == 7)), rng.choice([">=", ">", "="]))
                for head in comparison_facts
            ),
        ),
    )


def generate_tasks(**options):
    """Return a strategy for `create_random_task(**options)`. In some tasks the facts span a 64-bit word boundary."""
    seeds, offsets = st.integers(0, 10**6), st.sampled_from([0, 60, 125])
    return st.builds(lambda seed, offset: create_random_task(seed, offset=offset, **options), seeds, offsets)


def list_reachable_states(task, max_states=math.inf):
    states = [build_initial_state(task)]
    for state in states:
        if len(states) > max_states:
            break
        for action in find_applicable_actions(task, state):
            if (next_state := apply_action(task, state, action)) not in states:
                states.append(next_state)
    return states


def compute_cost_to_go(task, state, goal, costs=None):
    """Return the optimal cost from `state` to `goal` by Dijkstra's algorithm, with `costs` by action if given."""
    tie_breaker, closed = count(), set()
    heap = [(0, next(tie_breaker), state)]
    while heap:
        cost, _, state = heapq.heappop(heap)
        if is_satisfied(task, state, task.goals[goal]):
            return cost
        if state not in closed:
            closed.add(state)
            for action in find_applicable_actions(task, state):
                next_state = apply_action(task, state, action)
                step_cost = reference.compute_action_cost(task, state, action) if costs is None else costs[action]
                heapq.heappush(heap, (cost + step_cost, next(tie_breaker), next_state))
    return math.inf


def _collect_literals(condition, include_negative=True):
    negative = condition.negative if include_negative else ()
    return {(fact, True) for fact in condition.positive} | {(fact, False) for fact in negative}


def _build_relaxed_operators(task, costs, include_negative):
    operators = [(_collect_literals(rule.body), {(rule.head, True)}, 0) for rule in task.rules]
    for action, cost in zip(task.actions, costs, strict=True):
        for effect in action.effects:
            preconditions = _collect_literals(action.precondition, include_negative) | _collect_literals(
                effect.condition, include_negative
            )
            operators.append((preconditions, _collect_literals(Condition(effect.add, effect.delete)), cost))
    return operators


def _compute_literal_costs(task, state, operators, aggregate):
    literal_costs = {(fact, fact in state): 0 for fact in range(len(task.facts))}
    while True:
        previous_costs = dict(literal_costs)
        for preconditions, effects, cost in operators:
            total = cost + aggregate([0, *(literal_costs.get(literal, math.inf) for literal in preconditions)])
            literal_costs.update(
                {literal: total for literal in effects if total < literal_costs.get(literal, math.inf)}
            )
        if literal_costs == previous_costs:
            return literal_costs


def compute_heuristic(task, state, goal, name, costs):
    """Return the value for `goal` in `state` of the heuristic `name`, which must not be FF."""
    if name == "goal-count":
        positive, negative = task.goals[goal]
        subgoals = [Condition((fact,)) for fact in positive] + [Condition((), (fact,)) for fact in negative]
        return sum(not is_satisfied(task, state, subgoal) for subgoal in subgoals)
    aggregate = max if name.endswith("max") else sum
    literal_costs = _compute_literal_costs(
        task, state, _build_relaxed_operators(task, costs, "wary" in name), aggregate
    )
    return aggregate([0, *(literal_costs.get(literal, math.inf) for literal in _collect_literals(task.goals[goal]))])


def compute_relaxed_plan_costs(task, state, goal, name, costs):
    """Return the set of FF values for `goal` in `state`, over all tie-breaks between best supporters."""
    operators = _build_relaxed_operators(task, costs, "wary" in name)
    literal_costs = _compute_literal_costs(task, state, operators, sum)

    def iterate_plan_costs(subgoals, supporters):
        subgoals = [literal for literal in subgoals if literal_costs[literal] > 0 and literal not in supporters]
        if not subgoals:
            yield sum(operators[index][2] for index in set(supporters.values()))
            return
        for index, (preconditions, effects, cost) in enumerate(operators):
            total = cost + sum(literal_costs.get(literal, math.inf) for literal in preconditions)
            if subgoals[0] in effects and math.isclose(total, literal_costs[subgoals[0]], rel_tol=1e-5):
                yield from iterate_plan_costs([*subgoals, *preconditions], {**supporters, subgoals[0]: index})

    subgoals = _collect_literals(task.goals[goal])
    return set(iterate_plan_costs(subgoals, {})) if subgoals <= literal_costs.keys() else {math.inf}
