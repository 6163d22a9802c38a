"""Relevance analysis of a STRIPS problem, and its decomposition into independent components.

In positive STRIPS, an operator that adds no relevant literal never helps. Components share no literal, so their optimal
costs add up, and their plans may be interleaved in any order.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sips_up.baselines.prp.strips import Literals, Operator


class Subproblem(NamedTuple):
    """A component with its literals numbered from 0, so that components that differ only in names are often equal."""

    literal_count: int
    operators: tuple[Operator, ...]
    goal: Literals


class Component(NamedTuple):
    """An independent part of a STRIPS problem, with the mapping from `subproblem` back to that problem."""

    subproblem: Subproblem
    literals: list[int]  # the original of each literal of `subproblem`; `operators` likewise
    operators: list[Operator]

    def project_state(self, state: Literals) -> Literals:
        """Return the literals of `state` that belong to this component, numbered as in `subproblem`."""
        return frozenset(index for index, literal in enumerate(self.literals) if literal in state)


class DisjointSets:
    """A union-find structure. An item that has never been merged is in a singleton set."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find_root(self, item: Hashable) -> Hashable:
        """Return the representative of the set that contains `item`."""
        parents = self._parents
        while (parent := parents.get(item, item)) != item:
            parents[item] = parents.get(parent, parent)
            item = parent
        return item

    def merge_sets(self, items: Iterable[Hashable]) -> None:
        """Merge the sets of all `items`, of which there must be at least one."""
        root, *other_roots = map(self.find_root, items)
        for other_root in other_roots:
            self._parents[other_root] = root


def split_into_components(operators: Sequence[Operator], goal: Literals) -> Iterator[Component]:
    """Yield the independent components of the `operators` and literals that are relevant to `goal`."""
    relevant_literals, relevant_operators = _analyse_relevance(operators, goal)
    components = DisjointSets()
    for operator in relevant_operators:
        components.merge_sets((operator.preconditions | operator.adds | operator.deletes) & relevant_literals)
    literals_by_root, operators_by_root = defaultdict(list), defaultdict(list)
    for literal in sorted(relevant_literals):
        literals_by_root[components.find_root(literal)].append(literal)
    for operator in relevant_operators:
        operators_by_root[components.find_root(min(operator.adds & relevant_literals))].append(operator)
    for root, literals in literals_by_root.items():
        new_indices = {literal: index for index, literal in enumerate(literals)}
        renumbered_operators = tuple(
            Operator(
                _renumber_literals(operator.preconditions, new_indices),
                _renumber_literals(operator.adds, new_indices),
                _renumber_literals(operator.deletes, new_indices),
                operator.cost,
            )
            for operator in operators_by_root[root]
        )
        subproblem = Subproblem(len(literals), renumbered_operators, _renumber_literals(goal, new_indices))
        yield Component(subproblem, literals, operators_by_root[root])


def _analyse_relevance(operators: Sequence[Operator], goal: Literals) -> tuple[set[int], list[Operator]]:
    """Return the literals and the `operators` that are relevant to `goal`, by backward chaining."""
    achievers = defaultdict(list)
    for index, operator in enumerate(operators):
        for literal in operator.adds:
            achievers[literal].append(index)
    relevant_literals, stack, operator_indices = set(goal), list(goal), set()
    while stack:
        for index in achievers[stack.pop()]:
            operator_indices.add(index)
            stack += operators[index].preconditions - relevant_literals
            relevant_literals |= operators[index].preconditions
    return relevant_literals, [operators[index] for index in sorted(operator_indices)]


def _renumber_literals(literals: Literals, new_indices: dict[int, int]) -> Literals:
    """Return `literals` mapped through `new_indices`, omitting those that it lacks."""
    return frozenset(new_indices[literal] for literal in literals if literal in new_indices)
