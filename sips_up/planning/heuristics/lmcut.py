"""LM-cut (Helmert and Domshlak, 2009): a lower bound on the cost to one goal.

Each iteration finds a landmark, a set of operators of which every relaxed plan needs one. It adds their minimum cost to
the bound, and subtracts it from each. The *goal zone* is the facts from which the goal follows at no remaining cost.
Here a landmark is every operator that enters the zone, which saves the published algorithm's forward pass. The costs of
all operators of one action are reduced together, which keeps conditional effects admissible. A numeric condition counts
as one step of an achiever.

It computes h_max without `relaxation.propagate_costs`: between iterations only a few costs change, and ties must be
exact, which float32 lanes cannot guarantee.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine
from sips_up.planning.arrays import SPAN, IndexBuffer, Ints, Records, create_record_dtype
from sips_up.planning.heuristics.relaxed_task import RelaxedTask
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import States, has_fact
from sips_up.probability.weights import Floats

_ALWAYS_TRUE = -1  # a `task_fact` value: the fact is assumed to hold

_OPERATOR = create_record_dtype(
    start="i4",  # its preconditions are index_buffer[start:adds], and it achieves index_buffer[adds:end]
    adds="i4",
    end="i4",
    action="i4",  # -1 for a rule, and for the last operator, whose precondition is the goal
    full_cost="f8",
    cost="f8",  # the remaining cost, after the reductions so far
    pending="i4",  # the number of preconditions not yet reached
    support="i4",  # its precondition of greatest h_max; -1 if it has none
    round="i4",  # the last iteration that reduced its cost
)
_FACT = create_record_dtype(
    start="i4",  # the operators that require it are index_buffer[start:end]
    end="i4",
    task_fact="i4",  # it holds in a state where this fact of the task has the value `polarity`
    polarity="i4",
    queued="i4",
    reached="i4",
    round="i4",  # the last iteration in which it was in the goal zone
    cost="f8",  # h_max
)


class LmCutState(NamedTuple):
    """The relaxed task for one goal as flat arrays, with the scratch space of LM-cut."""

    index_buffer: Ints
    operators: Records
    facts: Records  # the last represents the goal
    achievers: Records  # by fact
    queue: Ints  # of facts
    cut: Ints  # the operators of the current landmark


def create_lm_cut_state(task: Task, goal: int, costs: Floats) -> LmCutState:
    """Return the LM-cut arrays for `task.goals[goal]`, where `costs` gives the cost of each action."""
    relaxed_task = RelaxedTask(replace(task, goals=(task.goals[goal],)), costs.tolist())
    goal_fact = relaxed_task.fact_count
    operator_specs = [
        (preconditions, [*adds, *(fact for fact, _ in gains)], action)
        for preconditions, adds, action, _, gains in relaxed_task.operators
    ]
    operator_specs.append((relaxed_task.goals[0], [goal_fact], -1))
    consumers: list[list[int]] = [[] for _ in range(goal_fact + 1)]
    achievers: list[list[int]] = [[] for _ in range(goal_fact + 1)]
    index_buffer, operators = IndexBuffer(), []
    for index, (preconditions, adds, action) in enumerate(operator_specs):
        for fact in preconditions:
            consumers[fact].append(index)
        for fact in set(adds):
            achievers[fact].append(index)
        cost = costs[action] if action >= 0 else 0.0
        operators.append(
            (*index_buffer.append_span(preconditions), index_buffer.append_span(adds)[1], action, cost, 0, 0, 0, 0)
        )
    task_literals = [(fact, True) for fact in range(relaxed_task.task_fact_count)]
    task_literals += [(fact, False) for fact, _ in relaxed_task.complements]
    task_literals += [(_ALWAYS_TRUE, True)] * (goal_fact + 1 - len(task_literals))  # states do not store enabling facts
    facts = [
        (*index_buffer.append_span(fact_consumers), *task_literals[fact], 0, 0, 0, 0)
        for fact, fact_consumers in enumerate(consumers)
    ]
    achiever_spans = np.array([index_buffer.append_span(fact_achievers) for fact_achievers in achievers], SPAN)
    return LmCutState(
        np.array(index_buffer, np.int32),
        np.array(operators, _OPERATOR),
        np.array(facts, _FACT),
        achiever_spans,
        np.empty(2 << goal_fact.bit_length(), np.int32),
        np.empty(len(index_buffer), np.int32),
    )


@compile_inline
def _apply_operator(lm_cut: LmCutState, index: int, tail: int) -> int:
    """Lower the h_max costs of the facts that operator `index` adds, and record its costliest precondition.

    The facts that become cheaper are appended to `lm_cut.queue` at `tail`. Return the new `tail`.
    """
    operator, facts, max_cost = lm_cut.operators[index], lm_cut.facts, 0.0
    for offset in range(operator["start"], operator["adds"]):
        if facts[lm_cut.index_buffer[offset]]["cost"] >= max_cost:
            operator["support"], max_cost = (lm_cut.index_buffer[offset], facts[lm_cut.index_buffer[offset]]["cost"])
    for offset in range(operator["adds"], operator["end"]):
        fact = facts[lm_cut.index_buffer[offset]]
        if max_cost + operator["cost"] < fact["cost"]:
            fact["cost"] = max_cost + operator["cost"]
            if not fact["queued"]:
                fact["queued"], lm_cut.queue[tail & (len(lm_cut.queue) - 1)] = (1, lm_cut.index_buffer[offset])
                tail += 1
    return tail


@compile_routine
def _propagate_costs(lm_cut: LmCutState, tail: int) -> None:
    """Update the h_max costs after the facts in `lm_cut.queue[:tail]` became cheaper."""
    head = 0
    while head < tail:
        fact_index = lm_cut.queue[head & (len(lm_cut.queue) - 1)]
        fact = lm_cut.facts[fact_index]
        head += 1
        is_newly_reached = 1 - fact["reached"]
        fact["queued"], fact["reached"] = 0, 1
        for offset in range(fact["start"], fact["end"]):
            operator = lm_cut.operators[lm_cut.index_buffer[offset]]
            operator["pending"] -= is_newly_reached
            if operator["pending"] == 0 and (is_newly_reached or operator["support"] == fact_index):
                tail = _apply_operator(lm_cut, lm_cut.index_buffer[offset], tail)


@compile_inline
def _load_state(lm_cut: LmCutState, states: States, row: int) -> int:
    """Reset `lm_cut` for `states[row]`, queue the true facts that have consumers, and return the queue's tail."""
    tail = 0
    for index in range(len(lm_cut.facts)):
        fact = lm_cut.facts[index]
        is_true = fact["start"] < fact["end"] and (
            fact["task_fact"] == _ALWAYS_TRUE or has_fact(states, row, fact["task_fact"]) == fact["polarity"]
        )
        fact["queued"], fact["reached"], fact["round"] = is_true, 0, 0
        fact["cost"] = 0.0 if is_true else np.inf
        lm_cut.queue[tail] = index
        tail += is_true
    for index in range(len(lm_cut.operators)):
        operator = lm_cut.operators[index]
        operator["cost"], operator["support"], operator["round"] = operator["full_cost"], -1, 0
        operator["pending"] = operator["adds"] - operator["start"]
        if operator["pending"] == 0:
            tail = _apply_operator(lm_cut, index, tail)
    return tail


@compile_inline
def _find_cut(lm_cut: LmCutState, iteration: int) -> tuple[int, float]:
    """Write the operators of the next landmark to `lm_cut.cut`, and return their count and minimum cost.

    They lead into the facts from which the goal costs nothing more. `iteration`, from 1, marks those facts as visited.
    """
    facts, operators, stack = lm_cut.facts, lm_cut.operators, lm_cut.queue
    stack[0], depth, candidate_count = len(facts) - 1, 1, 0
    while depth > 0:
        depth -= 1
        span = lm_cut.achievers[stack[depth]]
        for offset in range(span["start"], span["end"]):
            operator = operators[lm_cut.index_buffer[offset]]
            if operator["pending"] > 0:
                continue
            if operator["cost"] > 0:
                lm_cut.cut[candidate_count] = lm_cut.index_buffer[offset]
                candidate_count += 1
            elif facts[operator["support"]]["round"] != iteration:
                facts[operator["support"]]["round"], stack[depth] = iteration, operator["support"]
                depth += 1
    cut_size, min_cost = 0, np.inf
    for offset in range(candidate_count):
        operator = operators[lm_cut.cut[offset]]
        if operator["support"] < 0 or facts[operator["support"]]["round"] != iteration:
            lm_cut.cut[cut_size], min_cost = lm_cut.cut[offset], min(min_cost, operator["cost"])
            cut_size += 1
    return cut_size, min_cost


@compile_inline
def _reduce_action_cost(lm_cut: LmCutState, index: int, amount: float, iteration: int, tail: int) -> int:
    """Subtract `amount`, once per `iteration`, from all operators with the same action as operator `index`.

    Queue the facts that become cheaper, and return the queue's new `tail`.
    """
    operators, action = lm_cut.operators, lm_cut.operators[index]["action"]
    while index > 0 and operators[index - 1]["action"] == action:
        index -= 1
    while operators[index]["action"] == action and operators[index]["round"] != iteration:
        operators[index]["round"] = iteration
        operators[index]["cost"] -= amount
        if operators[index]["pending"] == 0:
            tail = _apply_operator(lm_cut, index, tail)
        index += 1
    return tail


@compile_kernel
def compute_lm_cut(lm_cut: LmCutState, states: States, bounds: Floats) -> None:
    """Replace each NaN in `bounds` with the LM-cut value of that row of `states`, which is inf at a dead end.

    The states' derived facts must be up to date.
    """
    goal = lm_cut.facts[len(lm_cut.facts) - 1]
    for row in range(len(states)):
        if not np.isnan(bounds[row]):
            continue
        _propagate_costs(lm_cut, _load_state(lm_cut, states, row))
        bounds[row], iteration = 0.0 if goal["cost"] < np.inf else np.inf, 0
        while 0 < goal["cost"] < np.inf:
            iteration += 1
            cut_size, min_cost = _find_cut(lm_cut, iteration)
            bounds[row] += min_cost
            tail = 0
            for offset in range(cut_size):
                tail = _reduce_action_cost(lm_cut, lm_cut.cut[offset], min_cost, iteration, tail)
            _propagate_costs(lm_cut, tail)
