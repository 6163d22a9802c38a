"""Operators that a relaxed exploration can skip without changing any goal's cost.

Both classes are from Imai and Fukunaga (JAIR 2015):

- An *inverse* operator adds only facts that every achiever of one of its preconditions requires or adds, as unstacking
  does after stacking. It is useful only if that precondition, its *gate*, holds in the evaluated state.
- A *dominated* operator has an alternative with fewer preconditions and no greater cost that adds all its relevant
  facts.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from sips_up.planning.heuristics.relaxed_task import Operator

NO_GATE = -1
_MAX_COMPARISONS = 4  # alternatives that each operator is compared with


def find_operator_gates(operators: Sequence[Operator]) -> list[int]:
    """Return for each of `operators` its gate, or `NO_GATE`: a precondition that must hold initially for it to help.

    Every achiever of a gate already requires or adds all that the operator adds, as stacking does for unstacking.
    """
    implied_by_fact: dict[int, set[int]] = {}  # by fact, the facts that all its achievers require or add
    for operator in operators:
        for fact in operator.adds:
            if (implied_facts := implied_by_fact.get(fact)) is None:
                implied_by_fact[fact] = {*operator.preconditions, *operator.adds} - {fact}
            elif implied_facts:
                implied_facts.intersection_update((*operator.preconditions, *operator.adds))
        for fact, _ in operator.gains:
            implied_by_fact[fact] = set()
    gates = [NO_GATE] * len(operators)
    for index, operator in enumerate(operators):
        for fact in () if operator.gains else operator.preconditions:
            if (implied_facts := implied_by_fact.get(fact)) and implied_facts.issuperset(operator.adds):
                gates[index] = fact
    return gates


def add_unachievable_gates(operators: Sequence[Operator], gates: list[int], initially_false: Set[int]) -> list[int]:
    """Return `gates`, with each operator's gate replaced by its first precondition that no operator adds, if any.

    `gates[i]` is a fact that must hold in the evaluated state for `operators[i]` to be useful. Only facts in
    `initially_false` are used, since such a gate seldom holds.
    """
    unachievable_facts = set(initially_false).difference(*(operator.adds for operator in operators))
    pairs = zip(operators, gates, strict=True)
    return (
        [next(filter(unachievable_facts.__contains__, operator.preconditions), gate) for operator, gate in pairs]
        if unachievable_facts
        else gates
    )


def find_dominated_operators(
    operators: Sequence[Operator], gates: Sequence[int], goals: Iterable[Sequence[int]]
) -> set[int]:
    """Return the indices of `operators` for which another costs no more, needs less, and adds the relevant facts.

    `gates[i]` is the precondition that must hold in the evaluated state for `operators[i]` to be useful. A fact is
    irrelevant if it is in none of `goals` and is required only as a gate. Only operators that add such a fact are
    tested.
    """
    gate_only_facts = set(gates).difference([NO_GATE], *goals)
    for operator, gate in zip(operators, gates, strict=True) if gate_only_facts else ():
        gate_only_facts.difference_update(fact for fact in operator.preconditions if fact != gate)
    if not gate_only_facts:
        return set()
    achievers: dict[int, list[Operator]] = defaultdict(list)
    ungated_operators = [operator for operator, gate in zip(operators, gates, strict=True) if gate == NO_GATE]
    for operator in sorted(ungated_operators, key=lambda operator: len(operator.preconditions)):
        for fact in operator.adds:
            achievers[fact].append(operator)
    dominated = set()
    for index, operator in enumerate(operators):
        relevant_adds = set(operator.adds) - gate_only_facts
        preconditions = set(operator.preconditions)
        if operator.gains or not 0 < len(relevant_adds) < len(operator.adds):
            continue
        for alternative in min((achievers[fact] for fact in relevant_adds), key=len)[:_MAX_COMPARISONS]:
            if (
                alternative.cost <= operator.cost
                and preconditions > set(alternative.preconditions)
                and relevant_adds <= {*alternative.adds}
            ):
                dominated.add(index)
    return dominated
