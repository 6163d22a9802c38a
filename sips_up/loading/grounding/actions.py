"""Instantiating action schemas for the bindings that the reachability analysis found."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product, repeat
from operator import itemgetter

from sips_up.loading.compilers.lifted_task import TOTAL_TIME
from sips_up.loading.grounding.axioms import ALWAYS, GroundCondition, LiteralSet, compute_weighted_sum, is_contradictory
from sips_up.loading.grounding.conditions import ConditionGrounder
from sips_up.loading.grounding.regression import GroundAction, GroundStep, compose_steps
from sips_up.loading.parsing.formulas import (
    Assignment,
    Binding,
    Change,
    Formula,
    Literal,
    Schema,
    bind_atom,
    join_formulas,
    split_formula,
)
from sips_up.planning.tasks.task import Atom, Linear, Update

Row = tuple[str, ...]  # a value for each parameter
type Phases = list[list[tuple[float, GroundStep]]]  # the outcomes of each phase, with their probabilities
_NO_FACT = -1  # stands for all the atoms that never change


class Instantiator:
    """Grounds action schemas. `metric_weights` is the cost of adding 1 to each term, or None without a metric."""

    def __init__(self, grounder: ConditionGrounder, metric_weights: Mapping[Atom, float] | None) -> None:
        """`metric_weights` has the cost of adding 1 to each numeric term, or is None if the problem has no metric.

        Without a metric, an action costs its duration, or 1 if it is instantaneous.
        """
        self._grounder, self._derived_facts = grounder, grounder.derived_facts
        self._lifted_task, self._numeric_grounder = grounder.lifted_task, grounder.numeric_grounder
        self._metric_weights = metric_weights or {}
        self._time_weight = 1.0 if metric_weights is None else metric_weights.get((TOTAL_TIME,), 0.0)
        # Without durative actions, time is the number of steps; with them, instantaneous actions take no time.
        has_step_cost = metric_weights is None or all(schema.duration is None for schema in self._lifted_task.schemas)
        self._step_cost = [(ALWAYS, Linear((), self._time_weight))] * has_step_cost
        fluents, values = self._numeric_grounder.fluents, self._numeric_grounder.values
        self._unset_fluents = {index for term, index in fluents.items() if term not in values}
        self._state_functions = {term[0] for term in fluents}

    def ground_phases(self, schema: Schema, rows: Sequence[Row]) -> Iterator[tuple[Row, Phases]]:
        """Yield (observable arguments, phases) of `schema` for each of the parameter values `rows` that may apply.

        The phases are an instantaneous action's only one, or a durative action's start and end. Each is a list of
        (probability, ground outcome).
        """
        columns = [
            self._ground_steps(schema, rows, phase.condition, outcome.changes, phase is schema.phases[0])
            for phase in schema.phases
            for outcome in phase.outcomes
        ]
        probabilities_by_phase = [[outcome.probability for outcome in phase.outcomes] for phase in schema.phases]
        has_only_visible_parameters = schema.arguments == tuple(schema.parameters)
        argument_rows = (
            rows if has_only_visible_parameters else _bind_atom_for_rows(("", *schema.arguments), schema, rows)
        )
        for arguments, *steps in zip(argument_rows, *columns, strict=True):
            if None not in steps:
                step_iterator = iter(steps)
                phases = [[(p, next(step_iterator)) for p in probabilities] for probabilities in probabilities_by_phase]
                yield arguments if has_only_visible_parameters else arguments[1:], phases

    def build_action(self, schema: Schema, arguments: Row, phases: Phases) -> GroundAction | None:
        """Return the ground action of `schema` and `arguments` with its `phases`, start and end, composed into one.

        Return None if some outcome of the end cannot follow some outcome of the start.
        """
        outcomes = phases[0]
        if len(phases) > 1:
            outcomes = []
            for (p, start), (q, end) in product(*phases):
                if (composed_step := compose_steps(start, end, self._derived_facts, schema.location)) is None:
                    return None
                outcomes.append((p * q, composed_step))
        return GroundAction(schema.name, arguments, outcomes, schema.location)

    def _ground_steps(
        self, schema: Schema, rows: Sequence[Row], precondition: Formula, changes: list[Change], is_first_phase: bool
    ) -> Iterator[GroundStep | None]:
        """Iterate over `precondition` and the effects `changes`, ground for each of `rows`; None where inapplicable.

        Each row has a value for each parameter of `schema`. The cost of the action's duration, or of one time step, is
        included only if `is_first_phase`, which is False for the end of a durative action.
        """
        grounder, lifted_task = self._grounder, self._lifted_task
        unconditional_change, *conditional_changes = changes

        def look_up_facts(atoms: list[Atom]) -> Iterator[set[int]]:
            """Iterate over the set of fact indices of `atoms` for each row, with `_NO_FACT` for static atoms.

            Working by column keeps the loops in C.
            """
            columns = [
                map(grounder.facts.get, _bind_atom_for_rows(atom, schema, rows), repeat(_NO_FACT)) for atom in atoms
            ]
            return map(set, zip(*columns, strict=True) if columns else repeat((), len(rows)))

        # The reachability analysis has checked the static literals, and shown the positive ones reachable.
        required_atoms: list[Atom] = []
        forbidden_atoms: list[Atom] = []
        compound_parts = []
        for part in split_formula(True, precondition):
            if not isinstance(part, Literal) or part.atom[0] in lifted_task.derived_predicates:
                compound_parts.append(part)
            elif part.atom[0] in lifted_task.changed_predicates:
                (required_atoms if part.positive else forbidden_atoms).append(part.atom)
        compound_condition = join_formulas(True, compound_parts)
        excluded_rows = {
            row
            for atom in forbidden_atoms
            for row, ground_atom in zip(rows, _bind_atom_for_rows(atom, schema, rows), strict=True)
            if ground_atom in grounder.static_atoms
        }
        adds = [atom for atom, positive in unconditional_change.literals if positive]
        deletes = [atom for atom, positive in unconditional_change.literals if not positive]
        duration = schema.duration if is_first_phase else None
        step_costs = self._step_cost if is_first_phase and duration is None else []
        fixed_cost_step = GroundStep(set(), {}, [], step_costs.copy())
        assignments = []
        for assignment in unconditional_change.assignments:
            if self._is_fixed_cost(assignment):  # the same for every binding, so computed once
                self._add_numeric_effect(assignment, {}, ALWAYS, fixed_cost_step)
            else:
                assignments.append(assignment)
        needs_binding = compound_parts or conditional_changes or assignments or duration is not None

        def build_step(
            row: Row, literals: set[int], false_facts: set[int], *effect_facts: set[int]
        ) -> GroundStep | None:
            """Return the ground outcome for the parameter values `row`, or None if it cannot apply.

            `literals` and `false_facts` must be true and false before it. `effect_facts` is (added, deleted).
            """
            if excluded_rows and row in excluded_rows:
                return None
            for facts in (literals, false_facts, *effect_facts):
                facts.discard(_NO_FACT)
            if false_facts:
                literals.update(~fact for fact in false_facts)
            binding = dict(zip(schema.parameters, row, strict=True)) if needs_binding else {}
            if compound_parts:
                if (compound_literals := grounder.ground_formula(compound_condition, binding)) is None:
                    return None
                self._derived_facts.count_steps(len(compound_literals) // 16)
                literals |= compound_literals
            step = GroundStep(literals, {ALWAYS: (effect_facts[0], effect_facts[1])}, [], fixed_cost_step.costs.copy())
            if duration is not None and (
                ground_duration := self._numeric_grounder.ground_expression(duration, binding)
            ):
                step.costs.append((ALWAYS, compute_weighted_sum([(ground_duration, self._time_weight)])))
            definedness_conditions = [
                self._add_numeric_effect(assignment, binding, ALWAYS, step) for assignment in assignments
            ]
            for change in conditional_changes:
                definedness_conditions += self._add_conditional_effect(change, binding, step)
            for part in definedness_conditions:
                if part is None:
                    return None
                literals |= part
            return None if (false_facts or needs_binding) and is_contradictory(literals) else step

        return map(build_step, rows, *map(look_up_facts, (required_atoms, forbidden_atoms, adds, deletes)), strict=True)

    def _is_fixed_cost(self, assignment: Assignment) -> bool:
        """Return whether `assignment` adds a constant to a nullary function outside the state, like `total-cost`."""
        function, arguments = assignment.target
        return not (arguments or function in self._state_functions) and type(assignment.increment) is float

    def _add_conditional_effect(self, change: Change, binding: Binding, step: GroundStep) -> Iterator[GroundCondition]:
        """Add the `forall` or `when` effect `change` to `step` under `binding`, as the generator is consumed.

        Yield, for each numeric assignment, the precondition that keeps it from reading an undefined value.
        """
        grounder = self._grounder
        for inner_binding in grounder.extend_binding(binding, change.variables, change.condition):
            guard = grounder.ground_formula(change.condition, inner_binding)
            if guard is None:
                continue
            self._derived_facts.count_steps(len(change.literals) + len(guard) // 16)
            added, deleted = step.changes.setdefault(guard, (set(), set()))
            for atom, positive in change.literals:
                if (fact := grounder.facts.get(bind_atom(atom, inner_binding))) is not None:
                    (added if positive else deleted).add(fact)
            for assignment in change.assignments:
                yield self._add_numeric_effect(assignment, inner_binding, guard, step)

    def _add_numeric_effect(
        self, assignment: Assignment, binding: Binding, guard: LiteralSet, step: GroundStep
    ) -> GroundCondition:
        """Add to `step` the fluent update and the cost of `assignment`, which apply when the literals `guard` hold.

        Return the precondition that keeps it from reading an undefined value, or None if it always reads one.
        """
        (function, arguments), value = assignment
        target = function, *bind_atom(arguments, binding)
        weight = self._metric_weights.get(target)
        fluent = self._numeric_grounder.fluents.get(target)
        if weight is None and function not in self._state_functions:
            return ALWAYS
        increment = assignment.increment
        amount = self._numeric_grounder.ground_expression(value if increment is None else increment, binding)
        if amount is None:
            return self._derived_facts.build_negation(guard)
        read_expressions = [amount]
        if fluent is not None:
            old_value = Linear(((fluent, 1.0),))
            step.updates.append((guard, Update(fluent, amount, increment is None)))
            if increment is None:
                amount = compute_weighted_sum([(amount, 1), (old_value, -1)])
            read_expressions += [old_value] * (increment is not None or weight is not None)
        if weight is not None:
            step.costs.append((guard, compute_weighted_sum([(amount, weight)])))
        nullable_indices = [
            index for expression in read_expressions for index, _ in expression.terms if self._may_be_undefined(index)
        ]
        if not nullable_indices:
            return ALWAYS
        derived_facts = self._derived_facts
        has_value = derived_facts.build_conjunction(
            derived_facts.build_disjunction(
                derived_facts.build_comparison(Linear(((index, 1.0),)), operator) for operator in (">=", "<")
            )
            for index in nullable_indices
        )
        return derived_facts.build_disjunction([derived_facts.build_negation(guard), has_value])

    def _may_be_undefined(self, index: int) -> bool:
        """Return whether the numeric value `index` may be NaN: it involves an uninitialised fluent or a division.

        `index` counts the numeric fluents and then the products of `DerivedFacts`.
        """
        derived_facts = self._derived_facts
        if index < derived_facts.fluent_count:
            return index in self._unset_fluents
        left, right, divides = derived_facts.products[index - derived_facts.fluent_count]
        return divides or any(self._may_be_undefined(term_index) for term_index, _ in left.terms + right.terms)


def find_changing_terms(
    grounder: ConditionGrounder, functions: set[str], bindings: Sequence[Sequence[Row]]
) -> list[Atom]:
    """Return the sorted ground terms of the numeric `functions` that an effect may change.

    `bindings` lists, for each schema of the grounder's task, the reachable values of its parameters.
    """
    terms: set[Atom] = set()
    for schema, rows in zip(grounder.lifted_task.schemas, bindings, strict=True):
        for change in schema.iterate_changes() if functions else ():
            targets = [(assignment.target.head, *assignment.target.arguments) for assignment in change.assignments]
            if targets := [target for target in targets if target[0] in functions]:
                for row in rows:
                    binding = dict(zip(schema.parameters, row, strict=True))
                    for inner_binding in grounder.extend_binding(binding, change.variables, change.condition):
                        terms.update(bind_atom(target, inner_binding) for target in targets)
    return sorted(terms)


def _bind_atom_for_rows(atom: Atom, schema: Schema, rows: Sequence[Row]) -> Iterator[Atom]:
    """Iterate over `atom` ground with each of `rows`, which have a value for each parameter of `schema`."""
    if not schema.parameters:
        return repeat(atom, len(rows))
    parameter_indices = {name: index for index, name in enumerate(schema.parameters)}
    columns = [
        map(itemgetter(parameter_indices[term]), rows) if term in parameter_indices else repeat(term, len(rows))
        for term in atom
    ]
    return zip(*columns, strict=True)
