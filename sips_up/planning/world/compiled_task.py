"""A task as flat arrays, and its semantics: what holds in a state, and what an action does."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine
from sips_up.planning.arrays import SPAN, IndexBuffer, Ints, Records, create_record_dtype
from sips_up.planning.tasks.task import Action, Task
from sips_up.planning.world.numeric import (
    DIVIDE,
    INCREASE,
    MULTIPLY,
    FormulaBuffer,
    compare_with_zero,
    evaluate_expression,
)
from sips_up.planning.world.state import (
    States,
    add_fact,
    are_literals_true,
    clear_state,
    copy_state,
    delete_fact,
    encode_literals,
    get_fact_count,
    get_literal_fact,
    get_number,
    has_fact,
    set_number,
    set_product,
)
from sips_up.planning.world.state import unpack as unpack
from sips_up.probability.weights import Floats

MIN_COST = 1e-3  # every action has a positive cost, so a heuristic is zero only where the goal holds

_ACTION = create_record_dtype(
    start="i4",  # its precondition is the literals index_buffer[start:end]
    end="i4",
    first_effect="i4",
    last_effect="i4",
    cost="f4",
    updates="i4",  # its numeric effects are formulas[updates:first_cost]
    first_cost="i4",  # its conditional costs are formulas[first_cost:last_cost]
    last_cost="i4",
    group="i4",  # this field and the next are those of `task.Action`
    probability="f8",
)
_EFFECT = create_record_dtype(
    start="i4",  # its condition is the literals index_buffer[start:deletes]
    deletes="i4",  # it deletes the facts index_buffer[deletes:adds]
    adds="i4",  # it adds the facts index_buffer[adds:end]
    end="i4",
)
_RULE = create_record_dtype(
    start="i4",  # its body is the literals index_buffer[start:end]
    end="i4",
    head="i4",
    consumers="i4",  # the rules of its recursive stratum that use its head are index_buffer[consumers:consumers_end]
    consumers_end="i4",
    next_in_stack="i4",  # scratch: the next rule in a stack
    rule_type="i4",  # one of the three below
    reset="i4",  # that of a `task.Monitor`
)
_ORDINARY, _MONITOR, _FROZEN = range(3)  # a frozen monitor keeps its value; see `freeze_unrelated_monitors`


class CompiledTask(NamedTuple):
    """A `Task` in the form that kernels read, for use by one thread."""

    index_buffer: Ints
    actions: Records
    effects: Records
    rules: Records
    goals: Records
    # Each action is listed under one fact of its precondition, and is tried only when that holds.
    # The last entry lists the actions that need no fact.
    triggers: Records
    terms: Records
    formulas: Records
    derived_formula_count: int  # the number of products and comparisons, which come first in `formulas`
    cost_scale: float  # converts the task's cost units to normalised costs; 0 to ignore conditional costs


def compute_cost_unit(actions: Sequence[Action]) -> float:
    """Return the median of the positive costs of `actions`, or 1 if there are none."""
    return median([action.cost for action in actions if action.cost > 0] or [1.0])


def compute_normalised_costs(actions: Sequence[Action], respect_costs: bool) -> list[float]:
    """Return each action's cost divided by the median positive cost, and at least `MIN_COST`.

    All are 1 without `respect_costs`, or if none is positive. With these units, search noise means the same in every
    domain.
    """
    if not (respect_costs and any(action.cost > 0 for action in actions)):
        return [1.0] * len(actions)
    unit = compute_cost_unit(actions)
    return [max(action.cost / unit, MIN_COST) for action in actions]


def compile_task(task: Task, respect_costs: bool = True) -> CompiledTask:
    """Return `task` as flat arrays with normalised costs. Without `respect_costs`, every action costs 1."""
    index_buffer = IndexBuffer()
    formulas = FormulaBuffer(index_buffer)
    formulas.add_derived_formulas(task)
    derived_formula_count, actions = len(formulas), []
    effects: list[tuple[int, int, int, int]] = []
    for action, cost in zip(task.actions, compute_normalised_costs(task.actions, respect_costs), strict=True):
        first_effect, first_update = len(effects), len(formulas)
        for effect in action.effects:
            start, first_delete = index_buffer.append_span(encode_literals(effect.condition))
            index_buffer.extend(effect.delete)
            effects.append((start, first_delete, *index_buffer.append_span(effect.add)))
        if task.fluents:
            formulas.add_updates(action)
        first_cost = len(formulas)
        formulas.add_conditional_costs(action)
        spans = (*index_buffer.append_span(encode_literals(action.precondition)), first_effect, len(effects))
        outcome_fields = action.group, action.probability
        actions.append((*spans, cost, first_update, first_cost, len(formulas), *outcome_fields))
    rules = _build_rule_records(task, index_buffer)
    goals = [index_buffer.append_span(encode_literals(goal)) for goal in task.goals]
    triggers = [index_buffer.append_span(action_indices) for action_indices in _group_actions_by_trigger(task)]
    return CompiledTask(
        np.array(index_buffer, np.int32),
        np.array(actions, _ACTION),
        np.array(effects, _EFFECT),
        rules,
        np.array(goals, SPAN),
        np.array(triggers, SPAN),
        formulas.terms.build_array(),
        formulas.build_array(),
        derived_formula_count,
        1 / compute_cost_unit(task.actions) if respect_costs else 0.0,
    )


def _build_rule_records(task: Task, index_buffer: IndexBuffer) -> Records:
    """Return a `_RULE` record for each rule of `task`, appending bodies and consumers to `index_buffer`."""
    monitor_fields = {monitor.fact: (_MONITOR, monitor.reset) for monitor in task.monitors}
    rows = [
        (*index_buffer.append_span(encode_literals(body)), head, 0, 0, 0, *monitor_fields.get(head, (_ORDINARY, -1)))
        for head, body in task.rules
    ]
    rules, heads = np.array(rows, _RULE), [rule.head for rule in task.rules]
    for start, end in task.recursive_strata:
        first_rule, last_rule = bisect_left(heads, start), bisect_left(heads, end)
        consumers: dict[int, list[int]] = {fact: [] for fact in range(start, end)}
        for index in range(first_rule, last_rule):
            for fact in task.rules[index].body.positive:
                if fact in consumers:
                    consumers[fact].append(index)
        spans = {fact: index_buffer.append_span(rule_indices) for fact, rule_indices in consumers.items()}
        rules[["consumers", "consumers_end"]][first_rule:last_rule] = [
            spans[head] for head in heads[first_rule:last_rule]
        ]
    return rules


def _group_actions_by_trigger(task: Task) -> list[list[int]]:
    """Return by fact the indices of the actions to test when it holds, and last those with no positive precondition.

    Each action of `task` is listed under one precondition, its trigger: preferably one that is initially false and that
    few actions share, to minimise failed tests.
    """
    total_fact_count = get_fact_count(task)
    use_counts = Counter(fact for action in task.actions for fact in action.precondition.positive)
    sort_keys = [(fact in task.initial, use_counts[fact]) for fact in range(total_fact_count)]
    groups: list[list[int]] = [[] for _ in range(total_fact_count + 1)]
    for index, action in enumerate(task.actions):
        groups[min(action.precondition.positive, key=sort_keys.__getitem__, default=total_fact_count)].append(index)
    return groups


@compile_inline
def count_facts(compiled_task: CompiledTask) -> int:
    """Return the number of basic and derived facts of `compiled_task`."""
    return len(compiled_task.triggers) - 1


@compile_inline
def is_applicable(compiled_task: CompiledTask, states: States, row: int, action: int) -> bool:
    """Return whether the precondition of `action` holds in `states[row]`."""
    entry = compiled_task.actions[action]
    return are_literals_true(states, row, compiled_task.index_buffer, entry["start"], entry["end"])


@compile_inline
def is_goal_satisfied(compiled_task: CompiledTask, states: States, row: int, goal: int) -> bool:
    """Return whether the goal with index `goal` holds in `states[row]`."""
    span = compiled_task.goals[goal]
    return are_literals_true(states, row, compiled_task.index_buffer, span["start"], span["end"])


@compile_inline
def update_derived_facts(compiled_task: CompiledTask, states: States, row: int) -> None:
    """Recompute in place the non-linear terms, derived facts and temporal-goal monitors of `states[row]`."""
    if compiled_task.derived_formula_count:
        _derive_from_numbers(
            compiled_task.terms, compiled_task.formulas, compiled_task.derived_formula_count, states, row
        )
    if len(compiled_task.rules):
        _derive_from_rules(compiled_task.index_buffer, compiled_task.rules, states, row)


@compile_routine
def _derive_from_numbers(terms: Records, formulas: Records, formula_count: int, states: States, row: int) -> None:
    """Recompute in `states[row]` the non-linear terms and comparison facts, which are `formulas[:formula_count]`."""
    for index in range(formula_count):
        formula = formulas[index]
        operation, target = formula["operation"], formula["target"]
        value = evaluate_expression(terms, formula["start"], formula["end"], states, row)
        if operation <= DIVIDE:
            right_value = evaluate_expression(terms, formula["end"], formula["second_end"], states, row)
            if operation == MULTIPLY:
                set_product(states, row, target, value * right_value)
            else:
                set_product(states, row, target, value / right_value if right_value != 0 else np.nan)
        elif compare_with_zero(operation, value):
            add_fact(states, row, target)
        else:
            delete_fact(states, row, target)


@compile_routine
def _derive_from_rules(index_buffer: Ints, rules: Records, states: States, row: int) -> None:
    """Recompute the heads of `rules` in `states[row]`. A true temporal-goal monitor stays true unless it is reset."""
    for index in range(len(rules)):
        if rules[index]["rule_type"] == _ORDINARY:
            delete_fact(states, row, rules[index]["head"])
    for index in range(len(rules)):
        rule = rules[index]
        if rule["rule_type"] == _FROZEN:
            continue
        if rule["reset"] >= 0 and has_fact(states, row, rule["reset"]):
            delete_fact(states, row, rule["head"])
        elif _try_rule(index_buffer, rules, index, states, row):
            _propagate_in_stratum(index_buffer, rules, index, states, row)


@compile_routine
def freeze_unrelated_monitors(compiled_task: CompiledTask, goal: int, scratch: States) -> None:
    """Stop updating the temporal-goal monitor facts that goal index `goal` does not use, until `unfreeze_monitors`.

    Otherwise a search for it would distinguish states that differ only in other goals' progress. It overwrites
    `scratch[0]`.
    """
    clear_state(scratch, 0)
    for offset in range(compiled_task.goals[goal]["start"], compiled_task.goals[goal]["end"]):
        add_fact(scratch, 0, get_literal_fact(compiled_task.index_buffer[offset]))
    for index in range(len(compiled_task.rules) - 1, -1, -1):
        rule = compiled_task.rules[index]
        if has_fact(scratch, 0, rule["head"]):
            for offset in range(rule["start"], rule["end"]):
                add_fact(scratch, 0, get_literal_fact(compiled_task.index_buffer[offset]))
        elif rule["rule_type"] == _MONITOR:
            rule["rule_type"] = _FROZEN


@compile_routine
def unfreeze_monitors(compiled_task: CompiledTask) -> None:
    """Resume updating the monitor facts of `compiled_task` that `freeze_unrelated_monitors` stopped."""
    for index in range(len(compiled_task.rules)):
        compiled_task.rules[index]["rule_type"] = min(compiled_task.rules[index]["rule_type"], _MONITOR)


@compile_inline
def _try_rule(index_buffer: Ints, rules: Records, index: int, states: States, row: int) -> bool:
    """Add the head of `rules[index]` to `states[row]` if it is false and the body holds. Return whether it did."""
    rule = rules[index]
    if has_fact(states, row, rule["head"]) or not are_literals_true(
        states, row, index_buffer, rule["start"], rule["end"]
    ):
        return False
    add_fact(states, row, rule["head"])
    return True


@compile_inline
def _propagate_in_stratum(index_buffer: Ints, rules: Records, fired_rule: int, states: States, row: int) -> None:
    """Retry in `states[row]` the earlier rules of a recursive stratum that `fired_rule` may enable, transitively."""
    stack_top, rules[fired_rule]["next_in_stack"] = fired_rule, -1
    while stack_top >= 0:
        rule = rules[stack_top]
        stack_top = rule["next_in_stack"]
        for offset in range(rule["consumers"], rule["consumers_end"]):
            consumer = index_buffer[offset]
            if consumer > fired_rule:  # consumers are sorted, and the main pass evaluates the rest
                break
            if _try_rule(index_buffer, rules, consumer, states, row):
                rules[consumer]["next_in_stack"], stack_top = stack_top, consumer


@compile_routine
def _apply_numeric_effects(compiled_task: CompiledTask, states: States, row: int, action: int, new_row: int) -> None:
    """Apply the numeric effects of `action`, evaluated in `states[row]`, to `states[new_row]`."""
    for index in range(compiled_task.actions[action]["updates"], compiled_task.actions[action]["first_cost"]):
        formula = compiled_task.formulas[index]
        if are_literals_true(states, row, compiled_task.index_buffer, formula["condition"], formula["condition_end"]):
            value = evaluate_expression(compiled_task.terms, formula["start"], formula["end"], states, row)
            if formula["operation"] == INCREASE:
                value += get_number(states, new_row, formula["target"])
            set_number(states, new_row, formula["target"], value)


@compile_inline
def apply_action(compiled_task: CompiledTask, states: States, row: int, action: int, new_row: int) -> None:
    """Write to `states[new_row]` the result of `action` in `states[row]`, with its derived facts.

    The precondition is not checked.
    """
    index_buffer, entry = compiled_task.index_buffer, compiled_task.actions[action]
    copy_state(states, row, states, new_row)
    # Deletes go first, so a fact both added and deleted stays true.
    for index in range(entry["first_effect"], entry["last_effect"]):
        effect = compiled_task.effects[index]
        if are_literals_true(states, row, index_buffer, effect["start"], effect["deletes"]):
            for offset in range(effect["deletes"], effect["adds"]):
                delete_fact(states, new_row, index_buffer[offset])
    for index in range(entry["first_effect"], entry["last_effect"]):
        effect = compiled_task.effects[index]
        if are_literals_true(states, row, index_buffer, effect["start"], effect["deletes"]):
            for offset in range(effect["adds"], effect["end"]):
                add_fact(states, new_row, index_buffer[offset])
    if entry["updates"] < entry["first_cost"]:
        _apply_numeric_effects(compiled_task, states, row, action, new_row)
    update_derived_facts(compiled_task, states, new_row)


@compile_routine
def try_action(compiled_task: CompiledTask, states: States, row: int, action: int, new_row: int) -> bool:
    """Return whether `action` is applicable in `states[row]`, and if so write its result to `states[new_row]`."""
    if not is_applicable(compiled_task, states, row, action):
        return False
    apply_action(compiled_task, states, row, action, new_row)
    return True


@compile_routine
def _sum_conditional_costs(compiled_task: CompiledTask, states: States, row: int, action: int) -> float:
    """Return the sum of the conditional costs of `action` in `states[row]`, in the task's units and at least 0."""
    total = 0.0
    for index in range(compiled_task.actions[action]["first_cost"], compiled_task.actions[action]["last_cost"]):
        formula = compiled_task.formulas[index]
        if are_literals_true(states, row, compiled_task.index_buffer, formula["condition"], formula["condition_end"]):
            total += evaluate_expression(compiled_task.terms, formula["start"], formula["end"], states, row)
    return total if total > 0 else 0.0


@compile_inline
def compute_action_cost(compiled_task: CompiledTask, states: States, row: int, action: int) -> float:
    """Return the cost of `action` in `states[row]`, in units of the median action's cost and at least `MIN_COST`."""
    entry = compiled_task.actions[action]
    if entry["first_cost"] < entry["last_cost"] and compiled_task.cost_scale > 0:
        cost = _sum_conditional_costs(compiled_task, states, row, action) * compiled_task.cost_scale
        return np.float32(max(cost, MIN_COST))  # type: ignore[return-value]
    return entry["cost"]


@compile_kernel
def apply_conditional_costs(
    compiled_task: CompiledTask, states: States, rows: Ints, actions: Ints, costs: Floats
) -> None:
    """Where `actions[i]` has conditional costs, set `costs[i]` to their sum in `states[rows[i]]`, in task units."""
    for index in range(len(actions)):
        entry = compiled_task.actions[actions[index]]
        if entry["first_cost"] < entry["last_cost"]:
            costs[index] = _sum_conditional_costs(compiled_task, states, rows[index], actions[index])
