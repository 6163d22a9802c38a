"""Compiling a temporal operator into monitors: derived facts that keep their value from state to state.

With once(F) for a monitor that becomes true when F holds, an operator is satisfied when:

    sometime F                    once(F)
    sometime (F and sometime G)   once(F) and once(once(F) and G)
    always F                      not once(not F)
    sometime-before F G           not once(F), or once(G and not once(F))
    at-most-once F                not once(F and once(not F and once(F)))
    sometime-after F G            not once(F), where G resets that monitor
"""

from collections.abc import Callable, Hashable, Sequence

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.loading.compilers import temporal
from sips_up.loading.grounding.axioms import ALWAYS, DerivedFacts, GroundCondition
from sips_up.loading.parsing.formulas import (
    Formula,
    Junction,
    Temporal,
    collect_leaves,
    compute_canonical_key,
    get_temporal_operator,
    negate_formula,
    split_formula,
)

type MonitorPath = tuple[Hashable, ...]  # identifies a monitor within its operator


class Automaton:
    """The monitors of one temporal `operator`, which the goal requires to be true if `is_positive`, else false.

    `ground_formula` grounds a closed formula about a single state.
    """

    def __init__(
        self,
        operator: Temporal,
        is_positive: bool,
        ground_formula: Callable[[Formula], GroundCondition],
        derived_facts: DerivedFacts,
    ) -> None:
        """Prepare to compile the temporal `operator`, which the goal requires to be true if `is_positive`, else false.

        `ground_formula` grounds a closed formula about one state. New facts are added to `derived_facts`.
        """
        self._operator, self._is_positive = operator, is_positive
        self._ground_formula, self._derived_facts = ground_formula, derived_facts

    def build_accepting_condition(self) -> GroundCondition:
        """Return the condition under which the trajectory so far gives the operator its required truth value."""
        condition = self._build_satisfaction_condition()
        return condition if self._is_positive else self._derived_facts.build_negation(condition)

    def _build_satisfaction_condition(self) -> GroundCondition:
        """Return the condition under which the trajectory so far satisfies the temporal operator.

        The facts that record the trajectory's history (monitors) are added to the derived facts.
        """
        name, (operand, *other_operands) = self._operator.operator, self._operator.operands
        ground_formula = self._ground_formula
        derived_facts = self._derived_facts
        negate = self._derived_facts.build_negation
        if name == temporal.SOMETIME:
            return self._ground_sometime([operand], ALWAYS, ())
        if name == temporal.ALWAYS:
            return negate(self._add_monitor(("broken",), False, ground_formula(negate_formula(operand))))
        if name == temporal.AFTER:
            return negate(
                self._add_monitor(("owed",), False, ground_formula(operand), reset=ground_formula(*other_operands))
            )
        start_monitor = self._add_monitor(("begun",), False, ground_formula(operand))
        if name == temporal.BEFORE:
            prerequisite_monitor = self._add_monitor(
                ("prepared",), True, ground_formula(*other_operands), negate(start_monitor)
            )
            return derived_facts.build_disjunction([negate(start_monitor), prerequisite_monitor])
        end_monitor = self._add_monitor(("ended",), False, start_monitor, ground_formula(negate_formula(operand)))
        return negate(self._add_monitor(("again",), False, end_monitor, ground_formula(operand)))

    def _add_monitor(
        self, path: MonitorPath, helps_operator: bool, *trigger_parts: GroundCondition, reset: GroundCondition = None
    ) -> GroundCondition:
        """Return the condition of a persistent fact (monitor) that is set when all `trigger_parts` hold.

        It is cleared when `reset` holds, or never if that is None. `path` identifies it within the operator, and
        `helps_operator` says whether its becoming true helps to satisfy the operator.
        """
        key, derived_facts = (self._operator, self._is_positive, path), self._derived_facts
        return derived_facts.build_monitor(
            key, derived_facts.build_conjunction(trigger_parts), reset, helps_operator == self._is_positive
        )

    def _ground_sometime(
        self, formulas: Sequence[Formula], start_condition: GroundCondition, path: MonitorPath
    ) -> GroundCondition:
        """Return the condition that all `formulas` have held in one state, in or after one with `start_condition`.

        `path` identifies this `sometime` within the operator, and keys the persistent facts that it adds.
        """
        state_conditions, temporal_parts, mixed_disjunctions = [start_condition], [], []
        parts = [part for formula in formulas for part in split_formula(True, formula)]
        for part in parts:
            temporal_flags = [get_temporal_operator(leaf) is not None for leaf in collect_leaves(part)]
            if not any(temporal_flags):
                state_conditions.append(self._ground_formula(part))
            elif all(temporal_flags):
                temporal_parts.append(part)
            elif (options := self._find_possible_disjuncts(part)) is not None:
                mixed_disjunctions.append((part, options))
        if sum(len(options) > 1 for _, options in mixed_disjunctions) > limits.TEMPORAL_CHOICES:
            message = f"more than {limits.TEMPORAL_CHOICES} disjunctions in one 'sometime' mix"
            raise LimitError(f"{message} conditions with further uses of 'sometime'")
        if mixed_disjunctions:
            # Each disjunct may be best satisfied in a different state, so each gets its own monitors.
            forced_options = [options[0] for _, options in mixed_disjunctions if len(options) == 1]
            open_choices = [options for _, options in mixed_disjunctions if len(options) != 1]
            unmixed_parts = [
                conjunct for conjunct in parts if not any(conjunct is part for part, _ in mixed_disjunctions)
            ]
            deferred_choices = [Junction(False, tuple(options)) for options in open_choices[1:]]
            return self._derived_facts.build_disjunction(
                self._ground_sometime(
                    [*unmixed_parts, *forced_options, *deferred_choices, *selection],
                    start_condition,
                    (*path, *map(_compute_option_key, selection)),
                )
                for selection in ([[option] for option in open_choices[0]] if open_choices else [[]])
            )
        # The earliest such state leaves the most time for the nested operators.
        monitor = self._add_monitor(path, True, *state_conditions) if len(state_conditions) > 1 else start_condition
        return self._derived_facts.build_conjunction(
            [monitor, *(self._ground_nested_sometime(part, monitor, path) for part in temporal_parts)]
        )

    def _find_possible_disjuncts(self, disjunction: Formula) -> list[Formula] | None:
        """Return the disjuncts of `disjunction` that are not statically false, or None if one is statically true."""
        options = []
        for option in split_formula(False, disjunction):
            if not any(map(get_temporal_operator, collect_leaves(option))):
                if (condition := self._ground_formula(option)) == ALWAYS:
                    return None
                if condition is None:
                    continue
            options.append(option)
        return options

    def _ground_nested_sometime(
        self, formula: Formula, start_condition: GroundCondition, path: MonitorPath
    ) -> GroundCondition:
        """Return the condition that `formula`, an and/or tree of `sometime`, holds from a state with `start_condition`.

        `path` identifies the enclosing `sometime` within the operator.
        """
        if operator := get_temporal_operator(formula):
            return self._ground_sometime(operator.operands, start_condition, (*path, operator))
        if not isinstance(formula, Junction):
            raise AssertionError(formula)  # quantifiers around operators were expanded
        parts = (self._ground_nested_sometime(part, start_condition, path) for part in formula.parts)
        return (
            self._derived_facts.build_conjunction if formula.conjunctive else self._derived_facts.build_disjunction
        )(parts)


def _compute_option_key(formula: Formula) -> Hashable:
    """Return a key that distinguishes the persistent facts built for the disjunct `formula` from its siblings'."""
    return "option", compute_canonical_key(formula, {})
