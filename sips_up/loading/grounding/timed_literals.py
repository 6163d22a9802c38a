"""Compiling timed initial literals into events that happen in order.

A fact such as `(time-passed 66)` records that an event has happened. The state has no clock, but the agent may wait. If
an action reads what an event changes, the action gets a variant of the same name that first waits for the event.
"""

from collections.abc import Iterator, Sequence

from sips_up.loading.grounding.axioms import ALWAYS, DerivedFacts, LiteralSet
from sips_up.loading.grounding.regression import GroundAction, GroundStep, compose_steps, compute_write_mask
from sips_up.loading.parsing.formulas import format_term
from sips_up.planning.observations import TimedEvent
from sips_up.planning.tasks.task import Atom, Update

TIME_PASSED = "time-passed"


def create_time_atom(time: float) -> Atom:
    """Return the atom that holds once the timed literals at `time` have taken effect."""
    return TIME_PASSED, format_term(time)


def create_timed_event(time_fact: int, step: GroundStep) -> TimedEvent:
    """Return the event for the timed initial literals in `step`. The fact `time_fact` records that it has happened."""
    added, deleted = step.changes[ALWAYS]
    fluent_values = tuple((update.fluent, update.amount.constant) for _, update in step.updates)
    return TimedEvent(time_fact, tuple(sorted(added)), tuple(sorted(deleted - added)), fluent_values)


class Timeline:
    """Builds the variants of actions that wait for `events`, which are (`time-passed` fact, step) in order of time.

    `action_write_mask` has the bits of all facts and fluents that some action changes.
    """

    def __init__(
        self, events: Sequence[tuple[int, GroundStep]], action_write_mask: int, derived_facts: DerivedFacts
    ) -> None:
        """`events` has (fact that records the event, its effects) for the timed initial literals, in order of time.

        `action_write_mask` has the bits of all facts and fluents that some action changes.
        """
        self._events = events
        self._action_write_mask = action_write_mask
        self._derived_facts = derived_facts
        self._event_write_masks = [compute_write_mask(step, derived_facts) for _, step in events]
        self._wait_steps: dict[int, GroundStep] = {}

    def build_wait_step(self, event_index: int) -> GroundStep:
        """Return the effects of waiting until the `event_index`-th timed event, which must not have happened yet.

        They apply that event and all earlier ones that have not happened.
        """
        if event_index not in self._wait_steps:
            fact_changes: dict[int, tuple[int, bool]] = {}
            fluent_updates: dict[int, tuple[int, Update]] = {}
            for time_fact, event in self._events[: event_index + 1]:
                added, deleted = event.changes[ALWAYS]
                fact_changes |= {fact: (time_fact, fact in added) for fact in sorted(added | deleted)}
                fact_changes[time_fact] = time_fact, True
                fluent_updates |= {update.fluent: (time_fact, update) for _, update in event.updates}
            self._derived_facts.count_steps(len(fact_changes))
            step = GroundStep({~self._events[event_index][0]}, {ALWAYS: (set(), set())}, [], [])
            for fact, (time_fact, is_true) in fact_changes.items():
                guard = self._build_guard(1 << fact, time_fact)
                step.changes.setdefault(guard, (set(), set()))[not is_true].add(fact)
            for fluent, (time_fact, update) in fluent_updates.items():
                step.updates.append(
                    (self._build_guard(self._derived_facts.compute_fluent_mask([fluent]), time_fact), update)
                )
            self._wait_steps[event_index] = step
        return self._wait_steps[event_index]

    def _build_guard(self, mask: int, time_fact: int) -> LiteralSet:
        """Return the guard for a timed event's effect on the fact or fluent whose bit is set in `mask`.

        If an action can change it too, the guard is that `time_fact`, which records the event, is false. This keeps a
        past event from undoing what an action has done since. Otherwise the guard is empty.
        """
        return frozenset((~time_fact,)) if mask & self._action_write_mask else ALWAYS

    def iterate_waiting_variants(self, action: GroundAction) -> Iterator[GroundAction]:
        """Yield `action` preceded by a wait for each timed event that changes what it reads, if it can apply."""
        derived_facts, read_mask = self._derived_facts, 0
        for _, step in action.outcomes:
            amounts = [part.amount for _, part in step.updates] + [part for _, part in step.costs]
            guards = [*step.changes, *(guard for guard, _ in step.updates + step.costs)]
            read_mask |= derived_facts.compute_dependency_mask(set(step.precondition).union(*guards))
            read_mask |= derived_facts.compute_fluent_mask(set().union(*map(derived_facts.collect_fluents, amounts)))
        for event_index, write_mask in enumerate(self._event_write_masks):
            if read_mask & write_mask:
                wait_step = self.build_wait_step(event_index)
                steps = [
                    (p, compose_steps(wait_step, step, derived_facts, action.location)) for p, step in action.outcomes
                ]
                outcomes = [(probability, step) for probability, step in steps if step]
                if len(outcomes) == len(steps):
                    yield action._replace(outcomes=outcomes)
