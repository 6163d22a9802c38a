"""Grounding a lifted task into facts, actions and timed events, independently of its goals."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import starmap
from operator import or_
from typing import NamedTuple

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.loading.compilers.additions import DUMMY_ACTION_NAME
from sips_up.loading.compilers.lifted_task import REWARD, TOTAL_COST, TOTAL_TIME, LiftedTask
from sips_up.loading.grounding.actions import Instantiator, Phases, find_changing_terms
from sips_up.loading.grounding.concurrency import Overlap, find_overlap
from sips_up.loading.grounding.conditions import ConditionGrounder
from sips_up.loading.grounding.numeric import compute_metric_weights, find_read_functions, find_state_functions
from sips_up.loading.grounding.outcomes import append_outcomes
from sips_up.loading.grounding.reachability import compute_reachability
from sips_up.loading.grounding.regression import GroundAction, GroundStep, Invariant, compute_write_mask
from sips_up.loading.grounding.timed_literals import Timeline, create_time_atom, create_timed_event
from sips_up.loading.parsing.formulas import Call, Formula, Literal, collect_calls, format_formula, split_formula
from sips_up.planning.observations import TimedEvent
from sips_up.planning.tasks.task import Action, Atom
from sips_up.planning.tasks.uncertainty import Uncertainty


class GroundProblem(NamedTuple):
    """A ground task without its goals."""

    grounder: ConditionGrounder  # with the derived facts of the actions, and none of any goal
    actions: tuple[Action, ...]
    initial_facts: frozenset[int]
    initial_values: tuple[float, ...]
    state_functions: set[str]  # the changing numeric functions that are part of the state
    events: tuple[tuple[float, TimedEvent], ...]  # each with its time, in order
    overlap: Overlap | None  # None unless overlapping durative actions reach further literals
    concurrent_only_actions: frozenset[Atom]  # the actions that are possible only during another
    uncertainty: Uncertainty | None


def ground_problem(lifted_task: LiftedTask, goals: Sequence[Formula]) -> GroundProblem:
    """Return the ground facts, actions and timed events of `lifted_task`, without any goal.

    The compiled `goals` only determine which changing numeric functions are kept in the state.
    """
    weights = compute_metric_weights(lifted_task)
    functions = find_state_functions(lifted_task, goals, weights or {})
    _warn_of_unset_functions(lifted_task)
    bindings, changeable_atoms = compute_reachability(lifted_task)
    times = sorted({schema.time for schema in lifted_task.schemas if schema.time is not None})
    facts = {atom: fact for fact, atom in enumerate([*changeable_atoms, *map(create_time_atom, times)])}
    static_atoms = frozenset(lifted_task.initial_atoms.difference(facts))
    initial_facts = frozenset(facts[atom] for atom in lifted_task.initial_atoms - static_atoms)
    terms = find_changing_terms(ConditionGrounder(lifted_task, facts, static_atoms, {}, {}), functions, bindings)
    values = tuple(lifted_task.initial_values.get(term, math.nan) for term in terms)
    fluents = {term: index for index, term in enumerate(terms)}
    grounder = ConditionGrounder(lifted_task, facts, static_atoms, fluents, lifted_task.initial_values)

    builder = _ActionBuilder(grounder, Instantiator(grounder, weights))
    ground_actions: Iterable[GroundAction] = builder.instantiate_schemas(bindings)
    if times:
        ground_actions = builder.add_waiting_variants(list(ground_actions))
    if any(schema.duration is not None for schema in lifted_task.schemas):
        ground_actions = builder.filter_sequential_actions(list(ground_actions), initial_facts)
    ground_actions = (action for action in ground_actions if action.schema != DUMMY_ACTION_NAME)
    actions: list[Action] = []
    for action in builder.apply_constraints(ground_actions):
        append_outcomes(actions, action, grounder.derived_facts, values)
        if len(actions) > limits.GROUND_ACTIONS:
            message = f"the ground actions are more than the limit of {limits.GROUND_ACTIONS:,}"
            raise LimitError(message, lifted_task.problem_name)
    return GroundProblem(
        grounder.copy_for_extension(),
        _clamp_negative_costs(actions, lifted_task),
        initial_facts,
        values,
        functions,
        tuple(zip(times, starmap(create_timed_event, builder.events), strict=True)),
        builder.overlap,
        frozenset(builder.concurrent_only_actions),
        lifted_task.uncertainty.ground_uncertainty(facts, initial_facts, terms, values)
        if lifted_task.uncertainty
        else None,
    )


class _ActionBuilder:
    """The stages that produce ground actions. It also collects the timed events and the required concurrency."""

    def __init__(self, grounder: ConditionGrounder, instantiator: Instantiator) -> None:
        self._grounder, self._instantiator = grounder, instantiator
        self._lifted_task, self._derived_facts = grounder.lifted_task, grounder.derived_facts
        self.events: list[tuple[int, GroundStep]] = []
        self._durative_actions: list[tuple[Atom, Phases]] = []
        self.overlap: Overlap | None = None
        self.concurrent_only_actions: set[Atom] = set()

    def instantiate_schemas(self, bindings: Sequence[Sequence[tuple[str, ...]]]) -> Iterator[GroundAction]:
        """Yield the ground actions for `bindings`, which lists the parameter values of each schema.

        Schemas that stand for timed initial literals are appended to `events` instead.
        """
        for schema, rows in zip(self._lifted_task.schemas, bindings, strict=True):
            for arguments, phases in self._instantiator.ground_phases(schema, rows) if rows else ():
                if schema.time is not None:
                    time_fact = self._grounder.facts[create_time_atom(schema.time)]
                    self.events.append((time_fact, phases[0][0][1]))
                    continue
                if len(phases) > 1:
                    self._durative_actions.append(((schema.name, *arguments), phases))
                if action := self._instantiator.build_action(schema, arguments, phases):
                    yield action

    def add_waiting_variants(self, actions: Sequence[GroundAction]) -> Iterator[GroundAction]:
        """Yield each of `actions`, followed by its variants that first wait for a timed event."""
        masks = (compute_write_mask(step, self._derived_facts) for action in actions for _, step in action.outcomes)
        timeline = Timeline(self.events, reduce(or_, masks, 0), self._derived_facts)
        for action in actions:
            yield action
            yield from timeline.iterate_waiting_variants(action)

    def filter_sequential_actions(
        self, actions: Sequence[GroundAction], initial_facts: frozenset[int]
    ) -> Sequence[GroundAction]:
        """Return `actions` without those that need durative actions to overlap, and set `overlap`.

        The omitted ones are recorded in `concurrent_only_actions`. Reachability is from `initial_facts`, in the delete
        relaxation.
        """
        action_steps = [step for action in actions for _, step in action.outcomes]
        phase_steps: list[GroundStep] = []
        for _, (start_outcomes, end_outcomes) in self._durative_actions:
            phase_steps += [step for _, step in start_outcomes]
            phase_steps += [
                step._replace(precondition={*step[0], *start_outcomes[0][1].precondition}) for _, step in end_outcomes
            ]
        events = [step for _, step in self.events]
        self.overlap = find_overlap(initial_facts, action_steps + events, phase_steps, self._derived_facts)
        if self.overlap is None:
            return actions
        sequential_literals, concurrent_literals = self.overlap.compute_closures(self._derived_facts)
        sequential_actions = []
        for action in actions:
            precondition = action.outcomes[0][1].precondition
            if precondition <= sequential_literals:
                sequential_actions.append(action)
            elif precondition <= concurrent_literals:
                self.concurrent_only_actions.add((action.schema, *action.arguments))
        self.concurrent_only_actions |= {
            name
            for name, phases in self._durative_actions
            if all(phase[0][1].precondition <= concurrent_literals for phase in phases)
        }
        self.concurrent_only_actions -= {(action.schema, *action.arguments) for action in sequential_actions}
        return sequential_actions

    def apply_constraints(self, actions: Iterable[GroundAction]) -> Iterable[GroundAction]:
        """Return `actions` restricted to preserve the `always` constraints. Raise if the initial state breaks one."""
        lifted_task, location = self._lifted_task, self._lifted_task.constraint_location
        initial_grounder = ConditionGrounder(lifted_task, {}, lifted_task.initial_atoms, {}, lifted_task.initial_values)
        for part in split_formula(True, lifted_task.source_constraint):
            if initial_grounder.ground_formula(lifted_task.compile_formula(part), {}) is None:
                raise location.create_error(f"the initial state breaks the constraint {format_formula(part)}")
        if not (invariant := self._grounder.ground_formula(lifted_task.constraint, {})):
            return actions
        return filter(None, map(Invariant(invariant, self._derived_facts, location).restrict_action, actions))


def _clamp_negative_costs(actions: Sequence[Action], lifted_task: LiftedTask) -> tuple[Action, ...]:
    """Return `actions` with negative costs set to 0. If the metric just minimises `total-cost`, raise on one instead.

    Other metrics may reward an action, but a negative `total-cost` increase is more likely a mistake.
    """
    cheapest_action = min(actions, key=lambda action: action.cost, default=None)
    if cheapest_action is None or cheapest_action.cost >= 0:
        return tuple(actions)
    if lifted_task.metric and lifted_task.metric[:2] == (Call(TOTAL_COST), 1):
        location = next(schema.location for schema in lifted_task.schemas if schema.name == cheapest_action.schema)
        raise location.create_error(
            f"{cheapest_action.name} costs {cheapest_action.cost:g}; costs must not be negative"
        )
    return tuple(action._replace(cost=0.0) if action.cost < 0 else action for action in actions)


def _warn_of_unset_functions(lifted_task: LiftedTask) -> None:
    """Log a warning for each function that an action of `lifted_task` reads but that never has a value."""
    symbols = lifted_task.symbols
    defined_functions = (
        {term[0] for term in lifted_task.initial_values}
        | lifted_task.assigned_functions
        | symbols.object_fluents.keys()
    )
    if not (unset_functions := symbols.functions.keys() - defined_functions - {TOTAL_COST, TOTAL_TIME, REWARD}):
        return
    possible_predicates = {
        "=",
        *(atom[0] for atom in lifted_task.initial_atoms),
        *lifted_task.changed_predicates,
        *lifted_task.derived_predicates,
    }
    for schema in lifted_task.source_schemas:
        parts = [part for phase in schema.phases for part in split_formula(True, phase.condition)]
        if any(
            isinstance(part, Literal) and part.positive and part.atom[0] not in possible_predicates for part in parts
        ):
            continue  # the action is never applicable in this problem
        values = [assignment.value for change in schema.iterate_changes() for assignment in change.assignments]
        read_functions = find_read_functions(schema.iterate_conditions()) | {
            call.head for call in collect_calls(values)
        }
        for name in sorted(read_functions & unset_functions):
            unset_functions.remove(name)
            message = f"the problem gives '{name}' no value, so '{schema.name}' may never apply"
            logging.getLogger("sips_up").warning("%s", schema.location.create_error(message))
