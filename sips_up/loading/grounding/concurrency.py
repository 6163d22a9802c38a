"""Detecting required concurrency: literals that durative actions can reach only by overlapping.

Relaxed reachability is computed twice: with each action as one step, and with its start's effects available before its
end. What only the second computation reaches requires concurrency.

If only some conjuncts require it and all goals share them, they count as unreachable, with a warning. Concurrency that
only deletes or numbers force is not detected, and appears as an inapplicable action.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import count
from typing import NamedTuple

from sips_up.errors import UnsupportedError
from sips_up.loading.grounding.axioms import DerivedFacts, LiteralSet, compute_closure
from sips_up.loading.grounding.regression import GroundStep
from sips_up.loading.parsing.formulas import Goal
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.planning.tasks.task import Comparison

CONCURRENCY_UNSUPPORTED = "required concurrency is not supported"
type _Rules = list[tuple[int, Set[int]]]  # a literal, and the literals that together reach it


class Overlap(NamedTuple):
    """The basic literals that are reachable by sequential actions, and those reachable if actions may overlap."""

    sequential_literals: frozenset[int]
    concurrent_literals: frozenset[int]

    def compute_closures(self, derived_facts: DerivedFacts) -> list[set[int]]:
        """Return two sets: the literals reachable without overlapping durative actions, and those reachable with.

        Each includes the `derived_facts` that its literals imply. Reachability is in the delete relaxation.
        """
        rule_sets = ([(literal, frozenset[int]()) for literal in literals] for literals in self)
        return [compute_closure([*rules, *_iterate_derivation_rules(derived_facts)]) for rules in rule_sets]


def find_overlap(
    initial_facts: Set[int],
    action_steps: Iterable[GroundStep],
    phase_steps: Iterable[GroundStep],
    derived_facts: DerivedFacts,
) -> Overlap | None:
    """Return the literals reachable without and with overlapping durative actions, or None if they are the same.

    `action_steps` are the outcomes of whole actions, and `phase_steps` those of their starts and ends separately.
    Reachability is from `initial_facts`, in the delete relaxation with negative literals as facts.
    """
    initial_literals = [fact if fact in initial_facts else ~fact for fact in range(derived_facts.basic_count)]
    effect_ids = count(derived_facts.basic_count + len(derived_facts.definitions))

    def iterate_effect_rules(steps: Iterable[GroundStep]) -> Iterator[tuple[int, Set[int]]]:
        """Yield (head, body) rules that reach each effect literal of `steps` from its precondition and guard."""
        for step in steps:
            for guard, (added, deleted) in step.changes.items():
                yield (effect := next(effect_ids)), guard | step.precondition
                body = {effect}
                yield from ((fact, body) for fact in added)
                yield from ((~fact, body) for fact in deleted - added)

    rules: _Rules = [(literal, frozenset()) for literal in initial_literals]
    rules += [*_iterate_derivation_rules(derived_facts), *iterate_effect_rules(action_steps)]
    basic_literals = frozenset(range(-derived_facts.basic_count, derived_facts.basic_count))
    overlap = Overlap(
        basic_literals & compute_closure(rules),
        basic_literals & compute_closure([*rules, *iterate_effect_rules(phase_steps)]),
    )
    return None if overlap.sequential_literals == overlap.concurrent_literals else overlap


def check_goal_concurrency(
    overlap: Overlap, goals: Sequence[tuple[Goal, LiteralSet]], derived_facts: DerivedFacts
) -> None:
    """Raise `UnsupportedError` if one of `goals`, each given with its ground conjuncts, requires concurrency.

    Only warn if that affects some of its conjuncts and all goals share those, since they then favour no goal.
    """
    sequential_literals, concurrent_literals = overlap.compute_closures(derived_facts)
    shared_conjuncts = frozenset.intersection(*(conjuncts for _, conjuncts in goals))
    errors = []
    for goal, conjuncts in goals:
        if (unreached_conjuncts := conjuncts - sequential_literals) and conjuncts <= concurrent_literals:
            message = f"{quote_text(goal.name)} can be reached only by actions that overlap"
            errors.append(UnsupportedError(f"{message}; {CONCURRENCY_UNSUPPORTED}", goal.source, goal.line))
            if unreached_conjuncts == conjuncts or not unreached_conjuncts <= shared_conjuncts:
                raise errors[-1]
    if errors:
        log_format = "%s, so the part that needs it, which all goals share, counts as unreachable"
        logging.getLogger("sips_up").warning(log_format, errors[0])


def _iterate_derivation_rules(derived_facts: DerivedFacts) -> Iterator[tuple[int, Set[int]]]:
    """Yield the rules of `derived_facts` as (head literal, body literals), for relaxed reachability.

    Comparisons, and the negations of recursive and persistent (monitor) facts, get empty bodies and so count as true.
    """
    yield from ((~fact, frozenset()) for fact in (*derived_facts.recursive_facts, *derived_facts.monitors))
    for head, bodies in enumerate(derived_facts.definitions, derived_facts.basic_count):
        for body in [frozenset[int]()] if isinstance(bodies, Comparison) else bodies:
            yield head, body
