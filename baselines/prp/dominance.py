"""Dominance pruning: removal of operators that an optimal plan never needs.

Suppose that a *producer* adds a *temporary literal*: a non-goal literal that only one *consumer* requires. If another
producer and consumer have the same effect through a *substitute literal* at no greater cost, and nothing that they rely
on can be deleted while the temporary literal holds, then every plan can be rewritten to use them. For example, a block
is put on the table rather than on a block where the goal does not need it, so a blind search visits far fewer states.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from sips_up.baselines.prp.decomposition import Subproblem
from sips_up.baselines.prp.strips import Literals, Operator

# whether the literal never holds together with all of the literals in the set
type MutexTest = Callable[[int, Literals], bool]


def prune_dominated_operators(
    subproblem: Subproblem, operator_indices: Sequence[int], is_mutex: MutexTest
) -> list[int]:
    """Return, sorted, the `operator_indices` of `subproblem` without those that an optimal plan never needs.

    `is_mutex(literal, literals)` is whether `literal` never holds together with all of `literals`.
    """
    operators, retained_indices = subproblem.operators, set(operator_indices)
    consumers, achievers, deleters = (defaultdict[int, list[int]](list) for _ in range(3))
    for operator_index in operator_indices:
        for lookup, literals in zip((consumers, achievers, deleters), operators[operator_index][:3], strict=True):
            for literal in literals:
                lookup[literal].append(operator_index)

    def iterate_retained_operators(candidates: list[int], *excluded: int) -> Iterator[Operator]:
        """Yield the operators at the indices `candidates` that are neither pruned nor in `excluded`."""
        return (operators[index] for index in candidates if index in retained_indices and index not in excluded)

    def is_replaceable(producer: int, temporary_literal: int, consumer: int) -> bool:
        """Return whether another pair of operators can replace those at the indices `producer` and `consumer`.

        `producer` adds `temporary_literal`, and `consumer` is the only operator that requires it.
        """
        remaining_adds = operators[producer].adds - {temporary_literal}
        for other_producer in iterate_retained_operators(
            min((achievers[literal] for literal in remaining_adds), key=len, default=[]), producer
        ):
            if not _can_replace_producer(other_producer, operators[producer], remaining_adds):
                continue
            for substitute_literal in other_producer.adds - operators[producer].adds:
                for other_consumer in iterate_retained_operators(consumers[substitute_literal], producer, consumer):
                    missing_adds = operators[consumer].adds - other_consumer.adds
                    if (
                        missing_adds
                        <= operators[producer].preconditions - other_producer.deletes - other_consumer.deletes
                        and _can_replace_consumer(
                            other_consumer, operators[consumer], temporary_literal, substitute_literal
                        )
                        and is_mutex(temporary_literal, frozenset([substitute_literal]))
                        and all(
                            is_mutex(temporary_literal, deleter.preconditions)
                            for literal in missing_adds | {substitute_literal}
                            for deleter in iterate_retained_operators(deleters[literal], producer, consumer)
                        )
                    ):
                        return True
        return False

    for temporary_literal in sorted(consumers.keys() - subproblem.goal):
        consumer, *extra_consumers = consumers[temporary_literal]
        if not extra_consumers and temporary_literal in operators[consumer].deletes:
            for producer in achievers[temporary_literal]:
                if producer in retained_indices and is_replaceable(producer, temporary_literal, consumer):
                    retained_indices.remove(producer)
    return sorted(retained_indices)


def _can_replace_producer(replacement: Operator, producer: Operator, remaining_adds: Literals) -> bool:
    """Return whether `replacement` adds `remaining_adds`, and costs, requires and deletes no more than `producer`."""
    return (
        replacement.cost <= producer.cost
        and replacement.preconditions <= producer.preconditions
        and replacement.deletes <= producer.deletes
        and replacement.adds >= remaining_adds
    )


def _can_replace_consumer(
    replacement: Operator, consumer: Operator, temporary_literal: int, substitute_literal: int
) -> bool:
    """Return whether `replacement` costs, requires and deletes no more than `consumer`.

    `replacement` may require and delete `substitute_literal`, but may not require `temporary_literal`.
    """
    return (
        replacement.cost <= consumer.cost
        and replacement.preconditions - {substitute_literal} <= consumer.preconditions - {temporary_literal}
        and replacement.deletes - {substitute_literal} <= consumer.deletes
    )
