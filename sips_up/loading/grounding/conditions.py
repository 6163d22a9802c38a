"""Grounding lifted conditions into conjunctions of literals."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from itertools import chain
from typing import cast

from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.grounding.automata import Automaton
from sips_up.loading.grounding.axioms import ALWAYS, DerivedFacts, GroundCondition
from sips_up.loading.grounding.numeric import NumericGrounder
from sips_up.loading.parsing.formulas import (
    Binding,
    Call,
    Formula,
    Junction,
    Literal,
    Quantified,
    Relation,
    Temporal,
    Variables,
    bind_atom,
    collect_terms,
    negate_formula,
    split_formula,
)
from sips_up.planning.tasks.task import Atom


class ConditionGrounder:
    """Grounds formulas over `facts` and `fluents`. A basic atom outside `facts` and `static_atoms` is false."""

    def __init__(
        self,
        lifted_task: LiftedTask,
        facts: Mapping[Atom, int],
        static_atoms: Set[Atom],
        fluents: Mapping[Atom, int],
        values: Mapping[Atom, float],
    ) -> None:
        """`facts` and `fluents` give the index of each atom and numeric term that is part of the state.

        Other atoms are true only if in `static_atoms`. Other terms have their `values`, or are undefined.
        """
        self.lifted_task, self.facts, self.static_atoms = lifted_task, facts, static_atoms
        self.derived_facts = DerivedFacts(len(facts), len(fluents), lifted_task.problem_name)
        self.numeric_grounder = NumericGrounder(fluents, values, self.derived_facts)
        self._derived_atom_cache: dict[tuple[Atom, bool], GroundCondition] = {}
        self._placeholders: dict[Atom, int] = {}
        self._agendas: dict[str, list[Atom]] = {}  # the atoms to ground, for each dependency cycle in progress
        self._quantifier_cache: dict[int, tuple[Quantified, Atom, dict[Atom, GroundCondition]]] = {}
        self._atoms_by_predicate: dict[str, list[Atom]] = {}
        self._indexes: dict[tuple[str, int, tuple[int, ...]], dict[Atom, list[str]]] = {}

    def copy_for_extension(self) -> ConditionGrounder:
        """Return a copy that can add derived facts without changing this grounder."""
        fluents, values = self.numeric_grounder.fluents, self.numeric_grounder.values
        clone = ConditionGrounder(self.lifted_task, self.facts, self.static_atoms, fluents, values)
        clone.derived_facts, clone._placeholders = (self.derived_facts.copy_for_extension(), dict(self._placeholders))
        clone.numeric_grounder = NumericGrounder(fluents, values, clone.derived_facts)
        return clone

    def ground_formula(self, formula: Formula, binding: Binding) -> GroundCondition:
        """Return the literals equivalent to `formula` under `binding`: empty if it is true, None if it is false."""
        self.derived_facts.count_steps(1)
        if isinstance(formula, Literal):
            return self._ground_literal(bind_atom(formula.atom, binding), formula.positive)
        if isinstance(formula, Junction):
            parts = (self.ground_formula(part, binding) for part in formula.parts)
            return self._join_conditions(formula.conjunctive, parts)
        if isinstance(formula, Relation):
            difference = self.numeric_grounder.ground_expression(Call("-", formula[1:]), binding)
            return self.derived_facts.build_comparison(difference, formula.operator)
        return self._ground_quantifier(formula, binding)

    def _ground_closed_formula(self, formula: Formula) -> GroundCondition:
        """Return the ground condition for `formula`, which has no free variables, after `compile_formula`."""
        return self.ground_formula(self.lifted_task.compile_formula(formula), {})

    def _join_conditions(self, conjunctive: bool, parts: Iterable[GroundCondition]) -> GroundCondition:
        """Return the conjunction of `parts` if `conjunctive`, otherwise their disjunction."""
        return (
            self.derived_facts.build_conjunction(parts) if conjunctive else self.derived_facts.build_disjunction(parts)
        )

    def _ground_literal(self, atom: Atom, is_positive: bool) -> GroundCondition:
        """Return the condition under which the ground `atom` has the truth value `is_positive`."""
        if (fact := self.facts.get(atom)) is not None:
            return frozenset((fact if is_positive else ~fact,))
        if atom[0] in self.lifted_task.recursive_predicates:
            condition = self._ground_recursive_atom(atom)
            return condition if is_positive else self.derived_facts.build_negation(condition)
        if atom[0] in self.lifted_task.derived_predicates:
            if (atom, is_positive) not in self._derived_atom_cache:
                self._derived_atom_cache[atom, is_positive] = self._ground_derived_atom(atom, is_positive)
            return self._derived_atom_cache[atom, is_positive]
        if isinstance(operator := cast(object, atom[0]), Temporal):
            return Automaton(
                operator, is_positive, self._ground_closed_formula, self.derived_facts
            ).build_accepting_condition()
        is_true = atom[1] == atom[2] if atom[0] == "=" else atom in self.static_atoms
        return ALWAYS if is_true == is_positive else None

    def _ground_derived_atom(self, atom: Atom, is_positive: bool) -> GroundCondition:
        """Return the condition under which the derived `atom` has the value `is_positive`, by expanding its rules."""
        get_objects = self.lifted_task.symbols.get_objects_of_type
        parts = []
        for parameters, body in self.lifted_task.derived_predicates[atom[0]]:
            binding = dict(zip(parameters, atom[1:], strict=True))
            if all(binding[name] in get_objects(type_) for name, type_ in parameters.items()):
                parts.append(self.ground_formula(body if is_positive else negate_formula(body), binding))
        return self._join_conditions(not is_positive, parts)

    def _ground_recursive_atom(self, atom: Atom) -> GroundCondition:
        """Return the condition under which the recursive derived `atom` holds, or None if it never does.

        While its dependency cycle is still being ground, the condition is a temporary fact that is resolved later.
        """
        cycle = self.lifted_task.recursive_predicates[atom[0]]
        if atom not in self._placeholders:
            self._placeholders[atom] = self.derived_facts.create_placeholder()
            if cycle in self._agendas:
                self._agendas[cycle].append(atom)
            else:
                self._agendas[cycle] = agenda = [atom]
                for pending_atom in agenda:
                    self.derived_facts.define_placeholder(
                        self._placeholders[pending_atom], self._ground_derived_atom(pending_atom, True)
                    )
                del self._agendas[cycle]
        fact = self._placeholders[atom]
        return frozenset((fact,)) if cycle in self._agendas else self.derived_facts.resolve_placeholder(fact)

    def _ground_quantifier(self, formula: Quantified, binding: Binding) -> GroundCondition:
        """Return the condition for `formula` under `binding`, cached by the values of its free variables."""
        # Many actions share one instance: it depends only on the variables that it mentions.
        if id(formula) not in self._quantifier_cache:
            terms = set(collect_terms(formula))
            self._quantifier_cache[id(formula)] = (formula, tuple(name for name in binding if name in terms), {})
        _, free_variables, instances = self._quantifier_cache[id(formula)]
        values = bind_atom(free_variables, binding)
        if values not in instances:
            # Only witnesses matter to an existential, and only counterexamples to a universal.
            filter_formula = negate_formula(formula.body) if formula.universal else formula.body
            bindings = self.extend_binding(binding, formula.variables, filter_formula)
            parts = (self.ground_formula(formula.body, inner_binding) for inner_binding in bindings)
            instances[values] = self._join_conditions(formula.universal, parts)
        return instances[values]

    def extend_binding(self, binding: Binding, variables: Variables, filter_formula: Formula) -> Iterator[Binding]:
        """Yield the extensions of `binding` to `variables`, including all under which `filter_formula` can hold.

        Others are pruned only by the atoms that `filter_formula` requires, so some of them are yielded too.
        """
        required_atoms = list(self._iterate_required_atoms(filter_formula)) if variables else []
        stack = [binding]
        while stack:
            binding = stack.pop()
            name = next((name for name in variables if name not in binding), None)
            if name is None:
                yield binding
                continue
            objects = self.lifted_task.symbols.get_objects_of_type(variables[name])
            candidate_sets = [
                self._find_matching_values(atom, name, binding) for atom in required_atoms if name in atom
            ]
            values = min([objects, *candidate_sets], key=len)
            self.derived_facts.count_steps(len(values))
            stack += reversed([{**binding, name: value} for value in values if value in objects])

    def _iterate_required_atoms(self, formula: Formula) -> Iterator[Atom]:
        """Yield the lifted basic atoms that `formula` requires: its positive conjuncts, also within `exists`."""
        for part in split_formula(True, formula):
            if isinstance(part, Quantified) and not part.universal:
                yield from self._iterate_required_atoms(part.body)
            elif isinstance(part, Literal) and part.positive and part.atom[0] != "=":
                yield from [part.atom] * (part.atom[0] not in self.lifted_task.derived_predicates)

    def _find_matching_values(self, pattern: Atom, variable: str, binding: Binding) -> Collection[str]:
        """Return the values of `variable` for which the atom `pattern` under `binding` can be true."""
        pattern = bind_atom(pattern, binding)
        variable_index = pattern.index(variable)
        bound_indices = tuple(i for i, term in enumerate(pattern) if term[0] != "?")
        key = pattern[0], variable_index, bound_indices
        if key not in self._indexes:
            if not self._atoms_by_predicate:
                for atom in chain(self.facts, self.static_atoms):
                    self._atoms_by_predicate.setdefault(atom[0], []).append(atom)
            index: dict[Atom, set[str]] = {}
            for atom in self._atoms_by_predicate.get(pattern[0], ()):
                index.setdefault(tuple(atom[i] for i in bound_indices), set()).add(atom[variable_index])
            self._indexes[key] = {terms: sorted(values) for terms, values in index.items()}
        return self._indexes[key].get(tuple(pattern[i] for i in bound_indices), ())
