"""Tasks in which some actions belong to other agents."""

from collections.abc import Iterable, Set
from dataclasses import replace

import numpy as np

from sips_up.errors import InputError, format_suggestion
from sips_up.planning.heuristics.dominance import find_dominated_actions
from sips_up.planning.heuristics.relaxation import build_relaxation
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import TOLERANCE, Action, Condition, Linear, Task, Update

# The cost of another agent's action in the agent's relaxed plans. It exceeds that of any plan without one.
OTHER_AGENT_COST = 1000.0
_UNSATISFIABLE = Condition((0,), (0,))


def normalise_other_agent_names(setting: str | Iterable[str]) -> tuple[str, ...]:
    """Return `setting`, one or more action or object names, stripped, in lower case, sorted and without duplicates."""
    names = list(setting) if isinstance(setting, Iterable) and not isinstance(setting, str) else [setting]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"others must be names of actions or objects, not {setting!r}")
    return tuple(sorted({name.strip().lower() for name in names}))


def find_other_agent_actions(task: Task, names: str | Iterable[str]) -> frozenset[int]:
    """Return the indices of the actions of `task` whose schema or first argument is in `names`.

    Raise `InputError` if a name is unknown, or if `names` selects every action.
    """
    if not (requested_names := set(normalise_other_agent_names(names))):
        return frozenset()
    valid_names = {
        *task.language.action_names,
        *(argument for action in task.actions for argument in action.arguments[:1]),
    }
    for name in sorted(requested_names - valid_names):
        message = f"others names '{name}', which is neither an action nor the first argument of one"
        raise InputError(message + format_suggestion(name, valid_names))
    is_selected = [not requested_names.isdisjoint((action.schema, *action.arguments[:1])) for action in task.actions]
    if is_selected and all(is_selected):
        raise InputError("others names every action, which leaves the agent none")
    return frozenset(np.flatnonzero(is_selected).tolist())


def is_action_disabled(action: Action) -> bool:
    """Return whether `action` is another agent's action that `build_single_agent_task` has disabled."""
    return action.precondition is _UNSATISFIABLE


def build_single_agent_task(task: Task, other_actions: Set[int]) -> Task:
    """Return `task` with `other_actions` disabled. Action indices and the state layout are unchanged.

    Where agents take turns, the turn preconditions are removed, so the agent plans as if it were always its turn.
    """
    if not (other_actions and (task.atoms or task.derived_count)):
        return task
    consumed_facts, marker_facts = find_turn_facts(task, other_actions)
    counters = find_turn_counters(task, other_actions)
    consumed_facts |= counters.keys()
    actions = []
    for index, action in enumerate(task.actions):
        if index in other_actions:
            action = action._replace(precondition=_UNSATISFIABLE, effects=(), cost=0.0, conditional_costs=())
        elif consumed_facts or marker_facts:
            positive = tuple(fact for fact in action.precondition.positive if fact not in consumed_facts)
            negative = tuple(fact for fact in action.precondition.negative if fact not in marker_facts)
            action = action._replace(precondition=Condition(positive, negative))
            for fluent, value in counters.values():  # assign the next value, even when acting out of turn
                turn_update = Update(fluent, Linear((), _compute_next_value(action, fluent, value)), True)
                effects = [
                    effect._replace(
                        updates=tuple(turn_update if update.fluent == fluent else update for update in effect.updates)
                    )
                    for effect in action.effects
                ]
                action = action._replace(effects=tuple(effects))
        actions.append(action)
    return replace(task, actions=tuple(actions))


def find_turn_facts(task: Task, other_actions: Set[int]) -> tuple[set[int], set[int]]:
    """Return two sets of facts that encode turn-taking, each reversed by some action in `other_actions`.

    Every action of the agent requires and deletes those in the first, and requires false and adds those in the second.
    """
    consumed_facts, marker_facts = set(range(len(task.atoms))), set(range(len(task.atoms)))
    added_facts, deleted_facts = set[int](), set[int]()
    for index, action in enumerate(task.actions):
        if index in other_actions:
            added_facts.update(*(effect.add for effect in action.effects))
            deleted_facts.update(*(effect.delete for effect in action.effects))
        elif consumed_facts or marker_facts:
            unconditional_effects = [effect for effect in action.effects if effect.condition == Condition()]
            consumed_facts &= {
                fact
                for effect in unconditional_effects
                for fact in effect.delete
                if fact in action.precondition.positive
            }
            marker_facts &= {
                fact for effect in unconditional_effects for fact in effect.add if fact in action.precondition.negative
            }
    return consumed_facts & added_facts, marker_facts & deleted_facts


def find_turn_counters(task: Task, other_actions: Set[int]) -> dict[int, tuple[int, float]]:
    """Return the comparisons that encode turn-taking, like `(= (turn) 0)`, as {fact: (fluent, required value)}.

    Every action of the agent requires that value and changes it, and some action in `other_actions` changes it too.
    """
    agent_actions = [action for index, action in enumerate(task.actions) if index not in other_actions]
    counters = {}
    for fact, (terms, constant), relation in task.comparisons:
        if relation != "=" or len(terms) != 1:
            continue
        fluent, value = terms[0][0], -constant / terms[0][1]
        passes_turn = (
            fact in action.precondition.positive and abs(_compute_next_value(action, fluent, value) - value) > TOLERANCE
            for action in agent_actions
        )
        other_updates = (
            update for index in other_actions for effect in task.actions[index].effects for update in effect.updates
        )
        if agent_actions and all(passes_turn) and any(update.fluent == fluent for update in other_updates):
            counters[fact] = fluent, value
    return counters


def _compute_next_value(action: Action, fluent: int, value: float) -> float:
    """Return the value of `fluent` after `action`, given its `value` before.

    It returns `value` unless the fluent has exactly one update, which is unconditional and reads no other fluent.
    """
    updates = [
        (effect.condition, update) for effect in action.effects for update in effect.updates if update.fluent == fluent
    ]
    if len(updates) != 1:
        return value
    condition, (_, (terms, constant), assigns) = updates[0]
    if any(condition) or any(term_fluent != fluent for term_fluent, _ in terms):
        return value
    return constant + value * (sum(weight for _, weight in terms) + (not assigns))


def add_other_agents_to_relaxation(space: Space, task: Task, other_actions: Set[int]) -> None:
    """Rebuild the relaxation of the single-agent `space` to allow the `other_actions` of the joint `task`.

    `other_actions` are the indices of the other agents' actions. These cost `OTHER_AGENT_COST`, so relaxed plans use
    them only if necessary. Their operators get the action index -1, which marks a step that the agent does not take.
    """
    undominated_actions = other_actions - find_dominated_actions(task, sorted(other_actions))
    pairs = enumerate(zip(space.task.actions, task.actions, strict=True))
    actions = tuple(
        joint_action if index in undominated_actions else agent_action for index, (agent_action, joint_action) in pairs
    )
    costs = [OTHER_AGENT_COST if index in other_actions else cost for index, cost in enumerate(space.costs)]
    space.relaxation = build_relaxation(replace(space.task, actions=actions), costs)
    operator_actions = space.relaxation.operators["action"]
    operator_actions[np.isin(operator_actions, list(other_actions))] = -1
