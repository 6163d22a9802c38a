"""Parsing `(:failed ACTION)`: a failed attempt, possibly at an action that grounding found unreachable."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from sips_up.errors import InputError
from sips_up.loading.grounding.conditions import ConditionGrounder
from sips_up.loading.observations.perception import is_wildcard
from sips_up.loading.parsing.formulas import (
    TRUE,
    Binding,
    Formula,
    Junction,
    Literal,
    Quantified,
    Schema,
    bind_atom,
    negate_formula,
)
from sips_up.loading.parsing.s_expressions import Node, quote_text
from sips_up.planning.observations import ActionSeen, AnySeen, FailedSeen, Observation
from sips_up.planning.tasks.task import Atom

_MAX_WITNESSES = 64  # tried for an existential condition


def read_failed_attempt(
    node: Node,
    read_action: Callable[[Node], Observation],
    find_schemas: Callable[[str, Sequence[str]], list[Schema]],
    grounder: ConditionGrounder,
) -> FailedSeen:
    """Return the observation for `node`, a `(:failed ACTION)` whose action `read_action` parses.

    If grounding dropped the action, the result's `unground` field lists static atoms that block it. `find_schemas`
    returns the schemas that match an action's name and arguments.
    """
    if len(node) != 2 or isinstance(action_node := node[1], str):
        raise InputError("':failed' takes one action in brackets: (:failed (open door))")
    observation = None if action_node.head.startswith(":") else read_action(action_node)
    if not isinstance(observation, ActionSeen | AnySeen):
        raise InputError(f"':failed' takes an action, not {quote_text(action_node)}")
    name, *arguments = map(action_node.expect_word, action_node)
    if observation.actions or any(map(is_wildcard, arguments)):
        return FailedSeen(str(node), observation.actions)
    lifted_task, blocking_sets = grounder.lifted_task, []
    for schema in find_schemas(name, arguments):
        binding = dict(zip(schema.arguments, arguments, strict=True))
        hidden_parameters = {
            parameter: type_ for parameter, type_ in schema.parameters.items() if parameter not in binding
        }
        precondition = Quantified(False, hidden_parameters, lifted_task.compile_formula(schema.phases[0].condition))
        blocking_sets.append(_find_blocking_atoms(precondition, binding, grounder.copy_for_extension()))
    atoms = _select_shortest(iter(blocking_sets)) or ()
    return FailedSeen(str(node), (), unground=tuple(sorted(set(atoms) - {*lifted_task.additions.forced_fluents})))


def _find_blocking_atoms(formula: Formula, binding: Binding, grounder: ConditionGrounder) -> list[Atom] | None:
    """Return static atoms that must change for `formula` to hold under `binding`; empty if it can hold already.

    Of several alternatives, the shortest is returned. None means that no such change was found.
    """
    lifted_task = grounder.lifted_task
    if grounder.ground_formula(formula, binding) is not None:
        return []
    if isinstance(formula, Literal):
        atom = bind_atom(formula.atom, binding)
        if (
            atom[0] in lifted_task.derived_predicates
            and atom[0] not in lifted_task.recursive_predicates
            and formula.positive
        ):
            return _select_shortest(
                _find_blocking_atoms(body, dict(zip(parameters, atom[1:], strict=True)), grounder)
                for parameters, body in lifted_task.derived_predicates[atom[0]]
            )
        is_settable = atom[0] in lifted_task.symbols.predicates.keys() - {"=", *lifted_task.derived_predicates}
        return [atom] if is_settable else None
    if isinstance(formula, Junction):
        parts = (_find_blocking_atoms(part, binding, grounder) for part in formula.parts)
        return _concatenate_atoms(parts) if formula.conjunctive else _select_shortest(parts)
    if not isinstance(formula, Quantified):
        return None
    filter_formula = negate_formula(formula.body) if formula.universal else TRUE
    bindings = grounder.extend_binding(binding, formula.variables, filter_formula)
    parts = (_find_blocking_atoms(formula.body, inner_binding, grounder) for inner_binding in bindings)
    return _concatenate_atoms(parts) if formula.universal else _select_shortest(islice(parts, _MAX_WITNESSES))


def _concatenate_atoms(parts: Iterator[list[Atom] | None]) -> list[Atom] | None:
    """Return the concatenation of `parts`, or None if any is None."""
    atom_lists = list(parts)
    return None if None in atom_lists else [atom for atoms in atom_lists for atom in atoms or ()]


def _select_shortest(parts: Iterator[list[Atom] | None]) -> list[Atom] | None:
    """Return the shortest list in `parts`, or None if there is no list."""
    return min((part for part in parts if part is not None), key=len, default=None)
