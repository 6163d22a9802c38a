"""Uncertainty about a task's initial state: hidden facts, and the agent's beliefs.

An *unknown* is the initial truth value of one atom, in the true state or in the agent's believed state. An
`InitialState` is a set of true unknowns that meets the constraints. All are equally probable.
"""

from typing import NamedTuple

InitialState = frozenset[int]


class Constraint(NamedTuple):
    """A disjunction of `options`, each a conjunction of unknowns in which `~u` negates unknown `u`.

    If it is `exclusive`, the unknowns that only other options assert are false.
    """

    options: tuple[tuple[int, ...], ...]
    exclusive: bool = False

    @property
    def unknowns(self) -> set[int]:
        """The indices of the unknown truth values that occur in `options`, negated or not."""
        return {max(literal, ~literal) for option in self.options for literal in option}


class BelievedState(NamedTuple):
    """The initial state that the agent believes it is in."""

    certain_facts: tuple[int, ...]  # the facts that hold in it whatever the unknowns' values
    facts: tuple[int, ...]  # the fact of each of its unknowns, which are numbered after those of the true state
    values: tuple[float, ...]  # of each numeric fluent


class Uncertainty(NamedTuple):
    """The unknowns of a task's initial state, and the constraints on them."""

    facts: tuple[int, ...]  # the fact of each unknown of the true state
    constraints: tuple[Constraint, ...]
    believed: BelievedState | None = None  # None if the agent knows the true state

    def get_true_facts(self, initial_facts: frozenset[int], initial_state: InitialState) -> frozenset[int]:
        """Return the basic facts that hold initially if exactly the unknowns in `initial_state` are true.

        `initial_facts` are those of any possible initial state, and supply the facts that are not hidden.
        """
        hidden_facts = (self.facts[unknown] for unknown in initial_state if unknown < len(self.facts))
        return initial_facts.difference(self.facts).union(hidden_facts)

    def get_believed_facts(self, initial_state: InitialState) -> frozenset[int]:
        """Return the basic facts that the agent initially believes, if `initial_state` lists the true unknowns."""
        assert self.believed
        first_unknown, (certain_facts, facts, _) = len(self.facts), self.believed
        return frozenset(certain_facts).union(
            facts[unknown - first_unknown] for unknown in initial_state if unknown >= first_unknown
        )
