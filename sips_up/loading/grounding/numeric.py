"""Grounding numeric expressions and the metric, and choosing the functions that belong in the state."""

import math
from collections.abc import Iterable, Mapping, Sequence

from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.grounding.axioms import DerivedFacts, compute_weighted_sum
from sips_up.loading.parsing.formulas import (
    ARITHMETIC,
    NUMBER_OF,
    Binding,
    Call,
    Formula,
    Term,
    bind_atom,
    collect_calls,
    collect_terms,
)
from sips_up.loading.parsing.s_expressions import parse_number
from sips_up.planning.tasks.task import Atom, Linear


class NumericGrounder:
    """Grounds numeric expressions. A term that is neither in `fluents` nor in `values` is undefined."""

    def __init__(self, fluents: Mapping[Atom, int], values: Mapping[Atom, float], derived_facts: DerivedFacts) -> None:
        """`fluents` has the index of each numeric term in the state, and `values` the value of the constant ones.

        Non-linear products are allocated in `derived_facts`.
        """
        self.fluents, self.values, self._derived_facts = fluents, values, derived_facts

    def ground_expression(self, term: Term, binding: Binding) -> Linear | None:
        """Return `term` under `binding` as a linear expression over fluents and products, or None if undefined."""
        value: float | None
        if not isinstance(term, Call):
            value = float(term)
        elif term.head in ARITHMETIC:
            left, right = (self.ground_expression(argument, binding) for argument in term.arguments)
            if left is None or right is None:
                return None
            if term.head in "*/":
                result = self._derived_facts.build_product(left, right, term.head == "/")
            else:
                result = compute_weighted_sum([(left, 1), (right, 1 if term.head == "+" else -1)])
            is_finite = result and all(math.isfinite(weight) for _, weight in (*result.terms, result))
            return result if is_finite else None
        elif term.head == NUMBER_OF:
            value = parse_number(*bind_atom(term.arguments, binding))
        else:
            atom = term.head, *bind_atom(term.arguments, binding)
            if atom in self.fluents:
                return Linear(((self.fluents[atom], 1.0),))
            value = self.values.get(atom)
        return None if value is None else Linear((), value)


def compute_metric_weights(lifted_task: LiftedTask) -> dict[Atom, float] | None:
    """Return the cost of adding 1 to each changing term in the metric of `lifted_task`; None without a metric."""
    if lifted_task.metric is None:
        return None
    expression, sign, location = lifted_task.metric
    terms = [(call.head, *call.arguments) for call in collect_calls([expression]) if call.head not in ARITHMETIC]
    if any(isinstance(argument, Call) for term in terms for argument in term):
        raise location.create_unsupported_error("metrics with functions as arguments")
    changing_terms = sorted(
        {term for term in terms if term[0] in lifted_task.assigned_functions or term not in lifted_task.initial_values}
    )
    derived_facts = DerivedFacts(0, len(changing_terms), location.source)
    fluents = {term: index for index, term in enumerate(changing_terms)}
    linear_metric = NumericGrounder(fluents, lifted_task.initial_values, derived_facts).ground_expression(
        expression, {}
    )
    if linear_metric is None:
        raise location.create_error("the metric has no value")
    if derived_facts.products:
        raise location.create_unsupported_error("non-linear metrics")
    if lifted_task.position_compiler and any(
        lifted_task.position_compiler.is_position_function(term[0]) for term in changing_terms
    ):
        raise location.create_unsupported_error("metrics over numbers that serve as arguments or indices")
    return {changing_terms[index]: sign * weight for index, weight in linear_metric.terms}


def find_read_functions(formulas: Iterable[Formula]) -> set[str]:
    """Return the names of the functions and arithmetic operators applied anywhere in `formulas`."""
    return {term.head for formula in formulas for term in collect_terms(formula) if isinstance(term, Call)}


def find_state_functions(lifted_task: LiftedTask, goals: Sequence[Formula], weights: Mapping[Atom, float]) -> set[str]:
    """Return the changing numeric functions to keep in the state: those that conditions, `goals` or costs depend on.

    `weights` has the cost of adding 1 to each term of the metric. If any function is kept, so are all others except
    those in the metric and nullary ones that are only incremented. These, such as `total-cost`, would only distinguish
    states that are otherwise equal.
    """
    if not lifted_task.assigned_functions:
        return set()
    conditions = [condition for schema in lifted_task.schemas for condition in schema.iterate_conditions()]
    rule_bodies = [
        definition.body for definitions in lifted_task.derived_predicates.values() for definition in definitions
    ]
    read_functions = find_read_functions([*conditions, *rule_bodies, lifted_task.constraint, *goals])
    inputs: dict[str, set[str]] = {name: set() for name in lifted_task.assigned_functions}
    accumulators = set(lifted_task.assigned_functions)
    for change in (change for schema in lifted_task.schemas for change in schema.iterate_changes()):
        for assignment in change.assignments:
            amount = assignment.value if assignment.increment is None else assignment.increment
            inputs[assignment.target.head] |= {call.head for call in collect_calls([amount])}
            if assignment.increment is None or assignment.target.arguments:
                accumulators.discard(assignment.target.head)
            if assignment.increment is None and any(term[0] == assignment.target.head for term in weights):
                read_functions.add(assignment.target.head)  # the cost is the new value minus the old
    metric_functions = {term[0] for term in weights}
    read_functions = (
        read_functions.union(*(inputs.get(name, ()) for name in metric_functions)) & lifted_task.assigned_functions
    )
    if read_functions:  # the task is numeric anyway, and state observations and later goals may name the rest
        read_functions |= lifted_task.assigned_functions - accumulators - metric_functions
    while (
        new_inputs := {function for name in read_functions for function in inputs[name] if function in inputs}
        - read_functions
    ):
        read_functions |= new_inputs
    return read_functions
