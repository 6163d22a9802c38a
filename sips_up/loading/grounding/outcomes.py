"""Converting ground actions to the form that a task stores: one `Action` for each outcome."""

import math
from collections.abc import Iterable, Sequence, Set

from sips_up.loading.grounding.axioms import (
    ALWAYS,
    DerivedFacts,
    LiteralSet,
    build_condition,
    compute_weighted_sum,
    is_contradictory,
)
from sips_up.loading.grounding.regression import GroundAction, GroundStep
from sips_up.planning.tasks.task import Action, Condition, ConditionalCost, Effect, Linear, Update, format_atom

_UNCONDITIONAL = Condition()


def append_outcomes(
    actions: list[Action], ground_action: GroundAction, derived_facts: DerivedFacts, values: Sequence[float]
) -> None:
    """Append one `Action` to `actions` for each distinct outcome of `ground_action`, unless it can never apply.

    `values` holds the initial value of each fluent, from which state-dependent costs are estimated.
    """
    schema, arguments, outcomes, _ = ground_action
    literals = outcomes[0][1].precondition
    if len(outcomes) > 1:
        literals = set().union(*(step.precondition for _, step in outcomes))
        if is_contradictory(literals):
            return
    name, precondition = format_atom((schema, *arguments)), build_condition(literals)
    outcome_actions = []
    for _, step in outcomes:
        cost, conditional_costs = _compute_cost(step.costs, literals, derived_facts, values)
        effects = _build_effects(step, literals)
        outcome_actions.append(Action(name, precondition, effects, cost, schema, arguments, conditional_costs))
    if len(outcome_actions) > 1:
        probabilities = dict.fromkeys(outcome_actions, 0.0)
        for action, (probability, _) in zip(outcome_actions, outcomes, strict=True):
            probabilities[action] += probability
        outcome_actions = [
            action._replace(probability=probability, group=len(actions))
            for action, probability in probabilities.items()
        ]
        outcome_actions = outcome_actions if len(outcome_actions) > 1 else list(probabilities)
    actions += outcome_actions


def _simplify_guard(guard: LiteralSet, precondition: Set[int]) -> LiteralSet | None:
    """Return the literals of `guard` that are not in `precondition`, or None if the two contradict each other."""
    return None if any(~literal in precondition for literal in guard) else guard - precondition


def _build_effects(step: GroundStep, precondition: Set[int]) -> tuple[Effect, ...]:
    """Return the non-empty effects of `step`, one for each distinct guard once `precondition` is assumed to hold."""
    changes = step.changes
    updates: dict[LiteralSet, list[Update]] = {}
    if len(changes) > 1 or step.updates:
        changes = {}
        for original_guard, facts in step.changes.items():
            if (guard := _simplify_guard(original_guard, precondition)) is not None:
                for merged_facts, new_facts in zip(changes.setdefault(guard, (set(), set())), facts, strict=True):
                    merged_facts |= new_facts
        for original_guard, update in step.updates:
            has_effect = update.assigns or update.amount != Linear()
            if has_effect and (guard := _simplify_guard(original_guard, precondition)) is not None:
                changes.setdefault(guard, (set(), set()))
                updates.setdefault(guard, []).append(update)
    effects = []
    for guard, (added, deleted) in changes.items():
        add, delete = tuple(sorted(added)), tuple(sorted(deleted - added))
        if add or delete or guard in updates:
            effect_condition = build_condition(guard) if guard else _UNCONDITIONAL
            effects.append(
                Effect(effect_condition, add, delete, _merge_updates(updates[guard]) if guard in updates else ())
            )
    return tuple(effects)


def _merge_updates(updates: Iterable[Update]) -> tuple[Update, ...]:
    """Return `updates` merged into one for each fluent: its last assignment, if any, plus all its increments."""
    update_by_fluent: dict[int, Update] = {}
    for update in sorted(updates, key=lambda update: not update.assigns):
        if (previous_update := update_by_fluent.get(update.fluent)) and not update.assigns:
            update = previous_update._replace(
                amount=compute_weighted_sum([(previous_update.amount, 1), (update.amount, 1)])
            )
        update_by_fluent[update.fluent] = update
    return tuple(
        update for _, update in sorted(update_by_fluent.items()) if update.assigns or update.amount != Linear()
    )


def _compute_cost(
    cost_terms: Sequence[tuple[LiteralSet, Linear]],
    precondition: Set[int],
    derived_facts: DerivedFacts,
    values: Sequence[float],
) -> tuple[float, tuple[ConditionalCost, ...]]:
    """Return an action's scalar cost and its state-dependent costs, from the (guard, amount) pairs `cost_terms`.

    Guards are simplified under the literals `precondition`. If no cost depends on the state, the scalar is exact and
    may be negative. Otherwise it is a positive estimate from the initial fluent `values`, with each guard at
    probability 1/2.
    """
    constant = 0.0
    amounts: dict[LiteralSet, Linear] = {}
    for original_guard, amount in cost_terms:
        if not (original_guard or amount.terms):
            constant += amount.constant
        elif (guard := _simplify_guard(original_guard, precondition)) is not None:
            amounts[guard] = compute_weighted_sum([(amounts.get(guard, Linear()), 1), (amount, 1)])
    if not amounts:
        return constant, ()
    unconditional_cost = amounts[ALWAYS] = compute_weighted_sum(
        [(amounts.get(ALWAYS, Linear()), 1), (Linear((), constant), 1)]
    )
    amounts = {guard: amount for guard, amount in amounts.items() if amount != Linear()}
    if not (unconditional_cost.terms or any(amounts)):
        return unconditional_cost.constant, ()
    # The estimate is the cost in the initial state, with probability 1/2 for each guard.
    estimate = sum(
        _evaluate_expression(amount, derived_facts, values) / (2 if guard else 1) for guard, amount in amounts.items()
    )
    if not 0 < estimate < math.inf:
        estimate = max(abs(weight) for amount in amounts.values() for _, weight in amount.terms or [amount])
    return estimate, tuple(ConditionalCost(build_condition(guard), amount) for guard, amount in amounts.items())


def _evaluate_expression(expression: Linear, derived_facts: DerivedFacts, values: Sequence[float]) -> float:
    """Return the value of `expression` for the fluent `values`, or NaN if it is undefined."""
    total = expression.constant
    for index, weight in expression.terms:
        if index < len(values):
            total += weight * values[index]
        else:
            *sides, divides = derived_facts.products[index - len(values)]
            left, right = (_evaluate_expression(side, derived_facts, values) for side in sides)
            total += weight * (left / (right or math.nan) if divides else left * right)
    return total
