"""Parsing state observations, `(:state ...)` and `(:seen ...)`, of atoms, numbers and positions."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

from sips_up.errors import InputError
from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.compilers.numeric_arguments import PositionCompiler
from sips_up.loading.grounding.conditions import ConditionGrounder
from sips_up.loading.grounding.timed_literals import TIME_PASSED
from sips_up.loading.parsing.formulas import Call
from sips_up.loading.parsing.initial_state import evaluate_constant
from sips_up.loading.parsing.s_expressions import Node
from sips_up.planning.observations import StateSeen
from sips_up.planning.tasks.task import Atom, format_atom


def parse_stated_values(node: Node, grounder: ConditionGrounder) -> tuple[dict[Atom, bool], dict[Atom, Any]]:
    """Return the truth value of each atom that `node` lists, and the measured value of each numeric term."""
    lifted_task, fluents = grounder.lifted_task, grounder.numeric_grounder.fluents
    atoms: dict[Atom, bool] = {}
    measurements: dict[Atom, Any] = {}
    for part in node.iterate_conjuncts():
        is_positive, atom_node = part.head != "not", part.strip_negation()
        if atom_node.head == "=" and not _is_equality(atom_node, grounder):
            target, expression = atom_node.expect_arguments(2)
            term = lifted_task.symbols.parse_ground_function(atom_node, target)
            if type_ := lifted_task.symbols.object_fluents.get(term[0]):
                _record_truth_value(
                    atoms, (*term, lifted_task.symbols.resolve_object(atom_node, expression, type_)), is_positive
                )
                continue
            value = evaluate_constant(atom_node, expression, lifted_task.symbols, {})
            if not is_positive:
                raise InputError(f"a measurement of {format_atom(term)} cannot be negated")
            if measurements.setdefault(term, value) != value:
                raise InputError(f"{format_atom(term)} is given two values")
            if term in fluents and isinstance(value, tuple):
                raise InputError(f"{format_atom(term)} is a number, not an array")
        elif atom_node.head in ("<", "<=", ">", ">=") and atom_node.head not in lifted_task.symbols.predicates:
            raise InputError("a state observation gives a number as (= FUNCTION VALUE), not as a comparison")
        else:
            _record_truth_value(atoms, _parse_atom(atom_node, grounder), is_positive)
    return atoms, measurements


def read_state_observation(node: Node, grounder: ConditionGrounder) -> StateSeen:
    """Return the observation for `node`: a complete `(:state ...)`, or a partial `(:seen ...)` or `(:event ...)`.

    In a `:state`, unlisted atoms that actions change are false. Atoms and numbers that are not part of the state are
    checked and then ignored.
    """
    lifted_task = grounder.lifted_task
    facts = grounder.facts
    fluents = grounder.numeric_grounder.fluents
    atoms, measurements = parse_stated_values(node, grounder)
    if lifted_task.position_compiler:
        atoms = _infer_position_atoms(measurements, lifted_task.position_compiler) | atoms
    fact_values = {facts[atom]: value for atom, value in atoms.items() if atom in facts}
    if node.head == ":state":
        # Unlisted `time-passed` facts and the facts of unlisted positions stay unobserved.
        predicates = lifted_task.symbols.predicates
        listed_terms = {atom[:-1] for atom, value in atoms.items() if value and atom[0] != TIME_PASSED}
        default_false_facts = (
            fact for atom, fact in facts.items() if atom[0] in predicates or atom[:-1] in listed_terms
        )
        exempt_facts = {facts.get(atom) for atom in lifted_task.additions.forced_fluents}  # as do forced fluents
        exempt_facts |= {facts[atom] for atom in _iterate_hidden_static_atoms(lifted_task, listed_terms)}
        fact_values = {fact: False for fact in default_false_facts if fact not in exempt_facts} | fact_values
    true_facts, false_facts = (
        tuple(sorted(fact for fact in fact_values if fact_values[fact] == value)) for value in (True, False)
    )
    fluent_values = sorted((fluents[term], value) for term, value in measurements.items() if term in fluents)
    return StateSeen(str(node), true_facts, false_facts, numbers=tuple(fluent_values), partial=node.head == ":seen")


def _iterate_hidden_static_atoms(lifted_task: LiftedTask, listed_terms: Set[Atom]) -> Iterator[Atom]:
    """Yield the atoms of `lifted_task` that are uncertain initially and that no action changes.

    A `(:state ...)` that omits them leaves them unobserved. Atoms of the object fluent terms in `listed_terms`, whose
    value the observation gives, are excluded, since that value rules out the rest.
    """
    if lifted_task.uncertainty is None:
        return
    changes = [change for schema in lifted_task.source_schemas for change in schema.iterate_changes()]
    changed_symbols = {literal.atom[0] for change in changes for literal in change.literals}
    changed_symbols |= {assignment.target.head for change in changes for assignment in change.assignments}
    for atom in lifted_task.uncertainty.atoms:
        has_value = atom[0] in lifted_task.symbols.object_fluents and atom[:-1] in listed_terms
        if not (atom[0] in changed_symbols or has_value):
            yield atom


def _is_equality(node: Node, grounder: ConditionGrounder) -> bool:
    """Return whether all arguments of `node`, an `=`, are objects, so that it gives no function's value."""
    return all(isinstance(item, str) and item in grounder.lifted_task.symbols.objects for item in node[1:])


def _parse_atom(node: Node, grounder: ConditionGrounder) -> Atom:
    """Return the ground atom for `node`. Generated atoms such as `(time-passed 66)` are accepted too."""
    words = tuple(item for item in node if isinstance(item, str))
    if len(words) == len(node) and (words in grounder.facts or words in grounder.static_atoms):
        return words
    return grounder.lifted_task.symbols.parse_ground_atom(node)


def _record_truth_value(atoms: dict[Atom, bool], atom: Atom, is_true: bool) -> None:
    """Set `atoms[atom]` to `is_true`, or raise `InputError` if it has the opposite value."""
    if atoms.setdefault(atom, is_true) != is_true:
        raise InputError(f"{format_atom(atom)} is listed as both true and false")


def _infer_position_atoms(measurements: Mapping[Atom, Any], compiler: PositionCompiler) -> dict[Atom, bool]:
    """Return truth values for atoms such as `(xloc/yloc robot 3/4)`, given `measurements` of their numeric terms.

    Values other than the nearest in L1 distance are false. The nearest is true if it is unique, and otherwise omitted.
    """
    atoms: dict[Atom, bool] = {}
    measured_positions = (compiler.find_position(Call(term[0], term[1:])) for term in measurements)
    for position in dict.fromkeys(filter(None, measured_positions)):
        components = [(i, measurements[term]) for i, term in enumerate(position.list_terms()) if term in measurements]
        distances = {
            value: sum(_compute_distance(value[i], measurement) for i, measurement in components)
            for value in compiler.values[position]
        }
        min_distance = min(distances.values())
        nearest_values = [value for value, distance in distances.items() if distance == min_distance]
        atoms |= {
            position.create_atom(value): False for value, distance in distances.items() if distance > min_distance
        }
        if len(nearest_values) == 1:
            atoms[position.create_atom(nearest_values[0])] = True
    return atoms


def _compute_distance(value: Any, measurement: Any) -> float:
    """Return the absolute difference of `value` and `measurement`; for non-numbers, 0 if equal, else infinity."""
    if isinstance(value, float) and isinstance(measurement, float):
        return abs(value - measurement)
    return 0.0 if value == measurement else float("inf")
