"""Relaxing a domain to STRIPS operators that over-approximate what it can reach.

As in Helmert (2009), a conditional effect, a disjunction, an existential and a derived predicate each become an
operator of their own. Universals, numeric comparisons and negations of changing atoms count as true.
"""

import math
from collections import Counter
from typing import NamedTuple

from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.parsing.formulas import (
    Call,
    Formula,
    Junction,
    Literal,
    Quantified,
    Relation,
    Schema,
    Term,
    Variables,
    collect_calls,
    collect_terms,
    get_leaf_terms,
    split_formula,
)

_HAS_VALUE_PREFIX = "(has value) "  # no predicate's name starts like this


class Operator(NamedTuple):
    """A lifted STRIPS operator. Its negative preconditions are all static."""

    parameters: Variables
    precondition: list[Literal]
    effect: list[Literal]

    @property
    def size(self) -> int:
        """The number of precondition and effect literals, plus 1."""
        return 1 + len(self.precondition) + len(self.effect)


class RelaxedDomain:
    """The relaxed operators and initial atoms of a lifted task, as input to the reachability analysis."""

    def __init__(self, lifted_task: LiftedTask) -> None:
        """Build STRIPS operators that over-approximate the schemas and derived predicates of `lifted_task`."""
        self._lifted_task = lifted_task
        self._auxiliary_atom_count = 0
        self.auxiliary_operators: list[Operator] = []
        self.actions: list[Operator] = []  # one for each schema, in order
        # Each function also has a predicate, which says that a term has an initial value.
        self.initial_atoms = lifted_task.initial_atoms | {
            (f"{_HAS_VALUE_PREFIX}{term[0]}", *term[1:]) for term in lifted_task.initial_values
        }
        self._atom_counts = Counter(atom[0] for atom in self.initial_atoms)
        for schema in lifted_task.schemas:
            self._add_schema(schema)
        for name, definitions in lifted_task.derived_predicates.items():
            for parameters, formula in definitions:
                self._add_auxiliary_operator(parameters, formula, [], [Literal((name, *parameters))])

    def _add_schema(self, schema: Schema) -> None:
        """Add the operator for `schema` to `actions`, and auxiliary ones for its start and conditional effects."""
        parameters = schema.parameters
        body = [
            Literal((f"{_HAS_VALUE_PREFIX}{call.head}", *call.arguments))
            for call in find_required_constants(schema, self._lifted_task)
        ]
        for phase in schema.phases[1:]:  # a static end condition is also required at the start
            parts = split_formula(True, phase.condition)
            body += [part for part in parts if isinstance(part, Literal) and self._is_static(part.atom[0])]
        for phase in schema.phases:
            body = self._relax_condition(phase.condition, parameters, body)
            effect = [literal for outcome in phase.outcomes for literal in outcome.changes[0].literals]
            operators = self.actions if phase is schema.phases[-1] else self.auxiliary_operators
            operators.append(Operator(parameters, body, effect))
            for change in (change for outcome in phase.outcomes for change in outcome.changes[1:]):
                if change.literals:
                    variables = {**parameters, **change.variables}
                    self._add_auxiliary_operator(variables, change.condition, body, change.literals)

    def _add_auxiliary_operator(
        self, variables: Variables, formula: Formula, context: list[Literal], effect: list[Literal]
    ) -> None:
        """Add an operator over `variables` that has `effect`, and requires `context` and the relaxed `formula`."""
        self.auxiliary_operators.append(Operator(variables, self._relax_condition(formula, variables, context), effect))

    def _relax_condition(self, formula: Formula, scope: Variables, context: list[Literal]) -> list[Literal]:
        """Return the preconditions `context`, followed by literals that over-approximate `formula`.

        Universals, comparisons and negated changing atoms are dropped, and each disjunction or existential becomes an
        auxiliary atom. `scope` holds the types of the free variables.
        """
        parts = split_formula(True, formula)
        body = context + [
            part for part in parts if isinstance(part, Literal) and (part.positive or self._is_static(part.atom[0]))
        ]
        for part in parts:
            if isinstance(part, Junction) or (isinstance(part, Quantified) and not part.universal):
                body.append(self._create_auxiliary_atom(part, scope, body))
        return body

    def _create_auxiliary_atom(self, formula: Junction | Quantified, scope: Variables, body: list[Literal]) -> Literal:
        """Return a new atom that is reachable when `formula`, a disjunction or an existential, is.

        `body` holds the other preconditions of the enclosing operator.
        """
        terms = set(collect_terms(formula))
        free_variables = {name: type_ for name, type_ in scope.items() if name in terms}
        # The enclosing operator's conditions on these variables restrict the bindings to be tried.
        context = [
            literal for literal in body if all(term in free_variables for term in literal.atom[1:] if term[0] == "?")
        ]
        self._auxiliary_atom_count += 1
        auxiliary_atom = Literal((f"(test {self._auxiliary_atom_count})", *free_variables))
        if isinstance(formula, Quantified):
            self._add_auxiliary_operator(
                {**free_variables, **formula.variables}, formula.body, context, [auxiliary_atom]
            )
        else:
            for part in formula.parts:
                self._add_auxiliary_operator(free_variables, part, context, [auxiliary_atom])
        return auxiliary_atom

    def _is_static(self, predicate: str) -> bool:
        """Return whether `predicate` is declared, is not derived, and is changed by no effect."""
        lifted_task = self._lifted_task
        is_declared = predicate in lifted_task.symbols.predicates or predicate.startswith(_HAS_VALUE_PREFIX)
        return (
            is_declared
            and predicate not in lifted_task.changed_predicates
            and predicate not in lifted_task.derived_predicates
        )

    def compute_size_bounds(self, operator: Operator) -> tuple[int, int]:
        """Return two upper bounds for grounding `operator`: (literals in all its instances, bindings to be tried)."""
        get_objects = self._lifted_task.symbols.get_objects_of_type
        domain_sizes = {name: len(get_objects(type_)) for name, type_ in operator.parameters.items()}
        relations = [
            atom for atom, positive in operator.precondition if positive and atom[0] != "=" and self._is_static(atom[0])
        ]
        for predicate, *terms in relations:
            if len(terms) == 1 and terms[0] in domain_sizes:  # a static unary predicate acts as a type
                domain_sizes[terms[0]] = min(domain_sizes[terms[0]], self._atom_counts[predicate])
        candidate_count = math.prod(max(size, 1) for size in domain_sizes.values())
        binding_count = 1
        # A static relation allows its variables no more combinations than it has atoms.
        for atom in sorted(relations, key=len, reverse=True):
            combination_count = math.prod(domain_sizes.pop(term, 1) for term in atom[1:])
            binding_count *= min(combination_count, self._atom_counts[atom[0]])
        return binding_count * math.prod(domain_sizes.values()) * operator.size, candidate_count


def find_required_constants(schema: Schema, lifted_task: LiftedTask) -> list[Call]:
    """Return the calls of static numeric functions that must be defined for `schema` to be applicable."""
    terms: list[Term] = []
    for phase in schema.phases if lifted_task.symbols.functions.keys() - lifted_task.assigned_functions else ():
        relations = [part for part in split_formula(True, phase.condition) if isinstance(part, Relation)]
        terms += [term for relation in relations for term in get_leaf_terms(relation)]
        terms += [assignment.value for outcome in phase.outcomes for assignment in outcome.changes[0].assignments]
    symbols = lifted_task.symbols
    return [
        call
        for call in dict.fromkeys(collect_calls(terms))
        if call.head in symbols.functions and call.head not in symbols.object_fluents
        if call.head not in lifted_task.assigned_functions and not collect_calls(call.arguments)
        if not (lifted_task.position_compiler and lifted_task.position_compiler.is_position_function(call.head))
    ]
