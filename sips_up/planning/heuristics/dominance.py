"""Actions that a satisficing planner can skip, because another achieves as much at no greater cost."""

from collections import defaultdict
from typing import NamedTuple

from sips_up.planning.tasks.task import Effect, Task

_MAX_COMPARISONS = 8  # alternatives that each action is compared with


class _StripsAction(NamedTuple):
    """A deterministic action with a constant cost and no conditional or numeric effect."""

    cost: float
    positive: frozenset[int]
    negative: frozenset[int]
    add: frozenset[int]
    delete: frozenset[int]


def find_dominated_actions(task: Task, action_indices: list[int]) -> set[int]:
    """Return those of `action_indices` that another of them replaces, with no more cost, preconditions or deletes.

    The dominated action may add further facts, if they only serve to restore what it deletes: stacking a plate on
    another is no better than setting it down. That is a heuristic, so do not use this in optimal searches.
    """
    conditions = [*task.goals, *(rule.body for rule in task.rules)]
    conditions += [action.precondition for action in task.actions]
    required_facts = {fact for condition in conditions for fact in condition.positive}
    negated_facts = {fact for condition in conditions for fact in condition.negative}
    effects_by_condition: dict[int, set[Effect]] = defaultdict(set)
    for action in task.actions:
        for effect in action.effects:
            negated_facts.update(effect.condition.negative)
            for fact in effect.condition.positive:
                effects_by_condition[fact].add(effect)

    def is_dominating(better: _StripsAction, worse: _StripsAction) -> bool:
        """Return whether `better` has no more cost, preconditions, deletes or adds than `worse`, and can replace it.

        No condition may negate a fact that only `worse` deletes. An effect conditional on a fact that only `worse` adds
        may do no more than delete that fact and restore facts that `worse` deletes.
        """
        return (
            better.cost <= worse.cost
            and better.positive <= worse.positive
            and better.negative <= worse.negative
            and better.delete <= worse.delete
            and better.add <= worse.add
            and negated_facts.isdisjoint(worse.delete - better.delete)
            and all(
                worse.delete.issuperset(effect.add) and set(effect.delete) <= {fact} and not effect.updates
                for fact in worse.add - better.add
                for effect in effects_by_condition[fact]
            )
        )

    alternatives_by_adds: dict[frozenset[int], list[_StripsAction]] = defaultdict(list)  # by required facts added
    dominated = set()
    for index in sorted(action_indices, key=lambda i: len(task.actions[i].precondition.positive)):
        action = task.actions[index]
        has_complex_effects = any(any(effect.condition) or effect.updates for effect in action.effects)
        if has_complex_effects or action.conditional_costs or action.group >= 0:
            continue
        add = frozenset(fact for effect in action.effects for fact in effect.add)
        delete = frozenset(fact for effect in action.effects for fact in effect.delete) - add
        positive, negative = map(frozenset, action.precondition)
        strips_action = _StripsAction(action.cost, positive, negative, add, delete)
        alternatives = alternatives_by_adds[add & required_facts]
        if any(is_dominating(alternative, strips_action) for alternative in alternatives):
            dominated.add(index)
        elif len(alternatives) < _MAX_COMPARISONS:
            alternatives.append(strips_action)
    return dominated
