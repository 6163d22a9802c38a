"""Reading `oneof`, `or` and `unknown` in `:init`, and the `:init` that the agent believes.

Atoms that are hidden, or about which the agent is wrong, become part of the state even if no action changes them, so
that one grounding serves every initial state.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sips_up.errors import LimitError
from sips_up.loading.compilers.additions import DUMMY_ACTION_NAME
from sips_up.loading.compilers.initial_states import InitialStateSampler
from sips_up.loading.parsing.formulas import TRUE, Change, LiftedOutcome, Literal, Phase, Schema, SourceLocation
from sips_up.loading.parsing.initial_state import InitialState
from sips_up.loading.parsing.s_expressions import Node, quote_text
from sips_up.loading.parsing.symbols import SymbolTable
from sips_up.planning.tasks.task import Atom, format_atom
from sips_up.planning.tasks.uncertainty import BelievedState, Constraint, Uncertainty

Option = dict[Atom, bool]


class InitialConstraints(NamedTuple):
    """The constraints that one `:init` puts on its unknown atoms."""

    atoms: list[Atom]  # sorted; an atom's index identifies it in `constraints`
    constraints: list[Constraint]
    example_state: set[Atom]  # the true atoms of one initial state that satisfies the constraints


def read_initial_constraints(
    initial_state: InitialState, symbols: SymbolTable, derived_predicates: Collection[str]
) -> InitialConstraints:
    """Return the `oneof`, `or` and `unknown` clauses of `initial_state` as constraints. Raise if unsatisfiable."""
    clauses = [(node, *_parse_options(node, symbols, derived_predicates)) for node in initial_state.uncertain_nodes]
    atoms = sorted({atom for _, options, _ in clauses for option in options for atom in option})
    atom_indices = {atom: index for index, atom in enumerate(atoms)}
    known_values = dict.fromkeys(initial_state.negated_atoms, False) | dict.fromkeys(initial_state.atoms, True)
    for node, options, _ in clauses:
        if node.head == "unknown" and (atom := next(iter(options[0]))) in known_values:
            raise node.create_error(f"{format_atom(atom)} is listed as both known and unknown")
        clauses += [
            (node, [{atom: known_values.pop(atom)}], False)
            for option in options
            for atom in option
            if atom in known_values
        ]
    node_by_constraint = {
        Constraint(tuple(_encode_option(option, atom_indices) for option in options), exclusive): node
        for node, options, exclusive in clauses
    }
    example_state = set(initial_state.atoms)
    try:
        components = InitialStateSampler(list(node_by_constraint)).components
    except LimitError as error:
        raise initial_state.uncertain_nodes[0].create_error(error.cause, error_type=LimitError) from None
    for component in components:
        if (solution := next(component.sample_consistent_solutions([{}], np.random.default_rng(0)))) is None:
            node = node_by_constraint[component.constraints[0]]
            raise node.create_error(f"no initial state meets {quote_text(node)} and all else in :init")
        example_state.update(atoms[index] for index in (component.solutions or [solution])[0])
    return InitialConstraints(atoms, list(node_by_constraint), example_state)


def _encode_option(option: Option, atom_indices: Mapping[Atom, int]) -> tuple[int, ...]:
    """Return the conjunction `option` as literals: `i` for a true atom and `~i` for a false one, by `atom_indices`."""
    return tuple(atom_indices[atom] if is_true else ~atom_indices[atom] for atom, is_true in option.items())


def _parse_options(node: Node, symbols: SymbolTable, derived_predicates: Collection[str]) -> tuple[list[Option], bool]:
    """Return the alternatives of `node`, a `oneof`, `or` or `unknown`, and whether they are mutually exclusive.

    Each alternative maps atoms to their truth values.
    """
    if node.head == "unknown":
        atom = _parse_atom(node.expect_list(*node.expect_arguments(1)), symbols, derived_predicates)
        return [{atom: False}, {atom: True}], True
    if len(node) < 2:
        raise node.create_error(f"{quote_text(node.head)} lists no alternative")
    options: list[Option] = []
    for part in _iterate_alternatives(node):
        options.append(option := Option())
        for literal in part.create_node("and", part).iterate_conjuncts():
            atom = _parse_atom(literal.strip_negation(), symbols, derived_predicates)
            is_true = literal.head != "not"
            if option.setdefault(atom, is_true) != is_true:
                raise part.create_error(f"{format_atom(atom)} is listed as both true and false")
    if node.head == "or":
        return options, False
    # Exactly one alternative holds, so where (not p) is one, p is true in the others.
    default_values = {atom: True for option in options if len(option) == 1 for atom in option if not option[atom]}
    return [default_values | option for option in options], True


def _iterate_alternatives(node: Node) -> Iterator[Node]:
    """Yield the operands of `node`, flattening an `or` within an `or`."""
    for part in node.iterate_lists():
        yield from _iterate_alternatives(part) if part.head == node.head == "or" else [part]


def _parse_atom(node: Node, symbols: SymbolTable, derived_predicates: Collection[str]) -> Atom:
    """Return the ground atom for `node`, an atom or an `(= FLUENT OBJECT)`. Raise if it is of `derived_predicates`."""
    if node.head in ("oneof", "unknown", "or") and node.head not in symbols.predicates:
        raise node.create_error(f"an alternative is an atom or a conjunction, not {quote_text(node)}")
    if node.head == "=":
        target, value = node.expect_arguments(2)
        term = symbols.parse_ground_function(node, target)
        if (type_ := symbols.object_fluents.get(term[0])) is None:
            raise node.create_unsupported_error("unknown numbers in :init")
        return *term, symbols.resolve_object(node, value, type_)
    atom = symbols.parse_ground_atom(node)
    if atom[0] in derived_predicates:
        raise node.create_error(f"{quote_text(atom[0])} is derived, so it cannot be set")
    return atom


class InitialUncertainty:
    """The lifted uncertainty about the initial state: hidden atoms, and the agent's `believed_state` if any."""

    def __init__(
        self,
        initial_state: InitialState,
        believed_state: InitialState | None,
        symbols: SymbolTable,
        derived_predicates: Collection[str],
    ) -> None:
        """Read the uncertain clauses of the true `initial_state` and of the agent's `believed_state`.

        `believed_state` is None if the agent knows the true state.
        """
        self._believed_state = believed_state
        self._constraints = read_initial_constraints(initial_state, symbols, derived_predicates)
        self.example_state = self._constraints.example_state
        self.atoms = set(self._constraints.atoms)  # the atoms that must be in the state
        self.terms: list[Atom] = []  # the numeric terms that must be in the state
        if believed_state:
            self._belief_constraints = read_initial_constraints(believed_state, symbols, derived_predicates)
            self.atoms.update(self._belief_constraints.atoms, initial_state.atoms ^ believed_state.atoms)
            differing_terms = (
                term for term, value in believed_state.values.items() if value != initial_state.values.get(term)
            )
            self.terms = [term for term in differing_terms if term != ("total-cost",)]

    def build_dummy_schema(self, location: SourceLocation) -> Schema:
        """Return an action at `location` that adds and deletes each uncertain atom, so that none is static."""
        literals = [Literal(atom, is_true) for atom in sorted(self.atoms) for is_true in (True, False)]
        outcome = LiftedOutcome(1.0, [Change({}, TRUE, literals, [])])
        return Schema(DUMMY_ACTION_NAME, (), {}, [Phase(TRUE, [outcome])], location)

    def ground_uncertainty(
        self, facts: Mapping[Atom, int], initial_facts: frozenset[int], fluents: Sequence[Atom], values: Sequence[float]
    ) -> Uncertainty:
        """Return the uncertainty about the initial state, with each atom replaced by its index in `facts`.

        `initial_facts` are the true facts of one possible initial state, and `values` the initial values of `fluents`.
        """
        atoms, constraints, _ = self._constraints
        uncertainty = Uncertainty(tuple(facts[atom] for atom in atoms), tuple(constraints))
        if (believed_state := self._believed_state) is None:
            return uncertainty
        uncertain_facts = tuple(facts[atom] for atom in self._belief_constraints.atoms)
        known_facts = initial_facts - {facts[atom] for atom in self.atoms}
        known_facts |= {facts[atom] for atom in self.atoms & believed_state.atoms}
        believed_values = tuple(
            believed_state.values.get(fluent, value) for fluent, value in zip(fluents, values, strict=True)
        )
        belief_constraints = (
            _offset_constraint(constraint, len(atoms)) for constraint in self._belief_constraints.constraints
        )
        return Uncertainty(
            uncertainty.facts,
            (*constraints, *belief_constraints),
            BelievedState(tuple(sorted(known_facts.difference(uncertain_facts))), uncertain_facts, believed_values),
        )


def _offset_constraint(constraint: Constraint, offset: int) -> Constraint:
    """Return `constraint` with `offset` added to the index of each of its Boolean variables (unknowns)."""
    options = (
        tuple(literal + offset if literal >= 0 else literal - offset for literal in option)
        for option in constraint.options
    )
    return constraint._replace(options=tuple(options))
