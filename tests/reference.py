"""A reference interpreter of ground tasks, against which the compiled code is tested.

A state is a set of basic facts, with a pair (fluent, value) for each fluent that has a value.
"""

import math
from itertools import groupby

from sips_up.loading import Source, load_task
from sips_up.planning.tasks.task import TOLERANCE


def load_task_from_text(domain, problem, goals):
    """Return the task for the PDDL texts `domain` and `problem`. `goals` is a list, or the text of a goals file."""
    goals = Source(goals, "goals.txt") if isinstance(goals, str) else goals
    return load_task(Source(domain, "domain.pddl"), Source(problem, "problem.pddl"), goals)


def build_initial_state(task):
    return build_numeric_state(task.initial, task.initial_values)


def build_numeric_state(facts, values):
    fluent_pairs = {(fluent, round(value, 9)) for fluent, value in enumerate(values) if not math.isnan(value)}
    return frozenset(facts) | fluent_pairs


def get_basic_facts(state):
    return frozenset(item for item in state if not isinstance(item, tuple))


def get_fluent_values(task, state):
    defined_values = dict(item for item in state if isinstance(item, tuple))
    return [defined_values.get(fluent, math.nan) for fluent in range(len(task.fluents))]


def is_satisfied(task, state, condition):
    return _matches_condition(_derive_facts(task, state), condition)


def find_applicable_actions(task, state):
    """Return the indices of the actions that are applicable in `state`."""
    facts = _derive_facts(task, state)
    return [i for i, action in enumerate(task.actions) if _matches_condition(facts, action.precondition)]


def apply_action(task, state, action):
    """Return the result in `state` of `action`, which is an `Action` or its index."""
    effects = (action if isinstance(action, tuple) else task.actions[action]).effects
    facts = _derive_facts(task, state)
    triggered_effects = [effect for effect in effects if _matches_condition(facts, effect.condition)]
    deleted = {fact for effect in triggered_effects for fact in effect.delete}
    added = {fact for effect in triggered_effects for fact in effect.add}
    old_values, new_values = _evaluate_products(task, state), get_fluent_values(task, state)
    updates = [update for effect in triggered_effects for update in effect.updates]
    for fluent, amount, assigns in sorted(updates, key=lambda update: not update.assigns):
        new_values[fluent] = _evaluate_expression(amount, old_values) + (0 if assigns else new_values[fluent])
    return build_numeric_state((get_basic_facts(state) - deleted) | added, new_values)


def compute_action_cost(task, state, action):
    """Return the cost in `state` of the action with index `action`, in the task's units."""
    if not task.actions[action].conditional_costs:
        return task.actions[action].cost
    facts, values = _derive_facts(task, state), _evaluate_products(task, state)
    conditional_costs = task.actions[action].conditional_costs
    return max(
        0,
        sum(
            _evaluate_expression(term.amount, values)
            for term in conditional_costs
            if _matches_condition(facts, term.condition)
        ),
    )


def _evaluate_expression(expression, values):
    return expression.constant + sum(weight * values[i] for i, weight in expression.terms)


def _evaluate_products(task, state):
    values = get_fluent_values(task, state)
    for left, right, divides in task.products:
        left_value = _evaluate_expression(left, values)
        right_value = _evaluate_expression(right, values)
        values.append((left_value / right_value if right_value else math.nan) if divides else left_value * right_value)
    return values


def _derive_facts(task, state):
    facts, values = set(state), _evaluate_products(task, state)
    for head, expression, relation in task.comparisons:
        value = _evaluate_expression(expression, values)
        if {">=": value >= -TOLERANCE, ">": value > TOLERANCE, "=": abs(value) <= TOLERANCE}[relation]:
            facts.add(head)
    strata = {fact: start for start, end in task.recursive_strata for fact in range(start, end)}
    for _, group in groupby(task.rules, lambda rule: strata.get(rule.head, rule.head)):
        rules = list(group)
        while new_facts := {rule.head for rule in rules if _matches_condition(facts, rule.body)} - facts:
            facts |= new_facts
    return facts


def _matches_condition(facts, condition):
    return facts.issuperset(condition.positive) and facts.isdisjoint(condition.negative)
