"""Enumerating the initial states that a task's constraints allow, or sampling them if they are too many.

Unknowns that share no constraint are independent, so each connected *component* is solved separately. clingo enumerates
a component's solutions, or samples them by random decisions if there are too many.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product

import clingo
import numpy as np

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.planning.tasks.uncertainty import Constraint, InitialState

_MAX_ENUMERATED_SOLUTIONS = 4096  # solutions of a component with several constraints
type PartialAssignment = Mapping[int, bool]  # the values that some unknowns must have


class ConstraintComponent:
    """Constraints that are connected by shared unknowns. A solution is the set of the unknowns that are true."""

    def __init__(self, constraints: Sequence[Constraint]) -> None:
        """Enumerate the solutions of the connected `constraints`, leaving `solutions` None if there are too many."""
        self.constraints = constraints
        self.unknowns = frozenset[int]().union(*(constraint.unknowns for constraint in constraints))
        self.solutions: list[InitialState] | None  # None if there are too many
        if len(constraints) == 1 and constraints[0].exclusive:
            solutions = {frozenset(literal for literal in option if literal >= 0) for option in constraints[0].options}
            self.solutions = sorted(solutions, key=sorted)
        else:
            solutions = set(
                islice(self._iterate_solutions(self._create_solver("0"), {}), _MAX_ENUMERATED_SOLUTIONS + 1)
            )
            self.solutions = sorted(solutions, key=sorted) if len(solutions) <= _MAX_ENUMERATED_SOLUTIONS else None

    def sample_solutions(self, sample_count: int, rng: np.random.Generator) -> list[InitialState]:
        """Return `sample_count` random solutions, each the set of the unknown atoms' indices that are true.

        If the solutions were enumerated, their counts in the sample differ by at most 1, which keeps marginals
        accurate.
        """
        if self.solutions is None:
            return [solution or frozenset() for solution in self.sample_consistent_solutions([{}] * sample_count, rng)]
        indices = np.resize(rng.permutation(len(self.solutions)), sample_count)
        return [self.solutions[index] for index in rng.permutation(indices).tolist()]

    def sample_consistent_solutions(
        self, assignments: Iterable[PartialAssignment], rng: np.random.Generator
    ) -> Iterator[InitialState | None]:
        """Yield for each of `assignments` a random solution that agrees with it, or None if there is none."""
        if self.solutions is None:
            seed_option = f"--seed={rng.integers(2**31)}"
            solver = self._create_solver("1", seed_option, "--sign-def=rnd", "--rand-freq=1", "--save-progress=0")
            yield from (next(self._iterate_solutions(solver, assignment), None) for assignment in assignments)
            return
        solution_cache: dict[tuple[InitialState, InitialState], list[InitialState]] = {}
        for assignment in assignments:
            key = true_unknowns, false_unknowns = tuple(
                frozenset(unknown for unknown in assignment if assignment[unknown] == value) for value in (1, 0)
            )
            if key not in solution_cache:
                solution_cache[true_unknowns, false_unknowns] = [
                    solution
                    for solution in self.solutions
                    if true_unknowns <= solution and false_unknowns.isdisjoint(solution)
                ]
            candidates = solution_cache[true_unknowns, false_unknowns]
            yield candidates[rng.integers(len(candidates))] if candidates else None

    def _create_solver(self, *options: str) -> clingo.Control:
        """Return a clingo solver with these constraints ground, configured by the command-line `options`."""
        limit_option = f"--solve-limit={limits.WORLD_CONFLICTS}"
        solver = clingo.Control([*options, limit_option, "--warn=none"])
        rules = [f"{{ u({unknown}) }}." for unknown in sorted(self.unknowns)]
        for index, constraint in enumerate(self.constraints):
            rules += _encode_constraint(index, constraint)
        solver.add("\n".join([*rules, "#show u/1."]))
        solver.ground()
        return solver

    def _iterate_solutions(self, solver: clingo.Control, assignment: PartialAssignment) -> Iterator[InitialState]:
        """Yield the solutions of `solver` that agree with `assignment`. Raise `LimitError` at the conflict limit."""
        assumptions = [(clingo.Function("u", [clingo.Number(unknown)]), value) for unknown, value in assignment.items()]
        with solver.solve(assumptions, yield_=True) as handle:
            for model in handle:
                yield frozenset(symbol.arguments[0].number for symbol in model.symbols(shown=True))
            result = handle.get()
        if not result.exhausted and result.unknown:
            raise LimitError("the constraints on the initial state are too hard to solve")


def _encode_constraint(index: int, constraint: Constraint) -> Iterator[str]:
    """Yield the clingo rules for `constraint`. `index` is its unique number, which tags its auxiliary atoms."""
    options = constraint.options
    if not constraint.exclusive:
        for option in options:
            body = (f"u({literal})" if literal >= 0 else f"not u({~literal})" for literal in option)
            yield f"met({index}) :- {', '.join(body) or '#true'}."
        yield f":- not met({index})."
        return
    distinct_options = sorted({tuple(sorted({literal for literal in option if literal >= 0})) for option in options})
    yield f"1 {{ chosen({index}, 1..{len(distinct_options)}) }} 1."
    for choice, option in enumerate(distinct_options, 1):
        yield from (f"set({index}, {unknown}) :- chosen({index}, {choice})." for unknown in option)
    for unknown in sorted(constraint.unknowns):
        yield f":- u({unknown}), not set({index}, {unknown}). :- set({index}, {unknown}), not u({unknown})."


class InitialStateSampler:
    """Enumerates or samples the initial states that satisfy `constraints`, each as a set of true unknowns."""

    def __init__(self, constraints: Sequence[Constraint]) -> None:
        """Split `constraints` into independent components, and enumerate the solutions of each where feasible."""
        self.components = [ConstraintComponent(group) for group in _group_connected_constraints(constraints)]
        self.component_by_unknown = {
            unknown: component for component in self.components for unknown in component.unknowns
        }

    def has_more_states_than(self, max_count: int) -> bool:
        """Return whether there are over `max_count` initial states; also True if there were too many to count."""
        sizes = (
            math.inf if component.solutions is None else float(len(component.solutions))
            for component in self.components
        )
        return math.prod(sizes) > max_count

    def enumerate_or_sample_states(self, max_count: int, rng: np.random.Generator) -> dict[InitialState, float]:
        """Return all initial states with equal probabilities, or if there are over `max_count`, a sample.

        The sample has `max_count` draws, and each distinct state in it gets its relative frequency.
        """
        combinations: Iterable[Sequence[InitialState]]
        if self.has_more_states_than(max_count):
            combinations = zip(
                *(component.sample_solutions(max_count, rng) for component in self.components), strict=True
            )
        else:
            combinations = product(*(component.solutions or () for component in self.components))
        counts = Counter(frozenset[int]().union(*solutions) for solutions in combinations)
        total = counts.total()
        return {state: count / total for state, count in counts.items()}

    def sample_state(self, rng: np.random.Generator) -> InitialState:
        """Return one initial state drawn with `rng`."""
        return frozenset[int]().union(*(component.sample_solutions(1, rng)[0] for component in self.components))


def _group_connected_constraints(constraints: Sequence[Constraint]) -> Iterator[list[Constraint]]:
    """Yield the connected components of `constraints`, where two are adjacent if they share a Boolean variable."""
    indices_by_unknown: dict[int, list[int]] = {}
    for index, constraint in enumerate(constraints):
        for unknown in constraint.unknowns:
            indices_by_unknown.setdefault(unknown, []).append(index)
    unvisited = set(range(len(constraints)))
    for start in range(len(constraints)):
        if start in unvisited:
            unvisited.remove(start)
            for index in (group := [start]):
                neighbours = {
                    neighbour
                    for unknown in constraints[index].unknowns
                    for neighbour in indices_by_unknown.pop(unknown, ())
                } & unvisited
                unvisited -= neighbours
                group += neighbours
            yield [constraints[index] for index in sorted(group)]
