"""Exogenous changes to states: observed events, and timed literals that an observation shows to be due."""

from collections.abc import Iterable

import numpy as np

from sips_up.planning.observations import EventSeen, StateSeen, TimedEvent
from sips_up.planning.space import Space
from sips_up.planning.world.state import (
    States,
    build_partial_state,
    match_partial_states,
    overwrite_facts,
    replace_numbers,
)


def apply_event(space: Space, states: States, observation: EventSeen | StateSeen) -> States:
    """Return a copy of `states` with the facts and numbers of `observation` set, and derived facts updated."""
    change = build_partial_state(space.task, observation.true, observation.false)
    return space.derive_facts(
        np.array([replace_numbers(overwrite_facts(state, change), observation.numbers) for state in states])
    )


def apply_timed_events(space: Space, states: States, events: Iterable[TimedEvent]) -> States:
    """Return a copy of `states`, with each of `events` applied to the rows to which it has not yet been applied."""
    task, states = space.task, states.copy()
    for marker_fact, true_facts, false_facts, fluent_values in events:
        is_pending = match_partial_states(states, np.array([build_partial_state(task, (), (marker_fact,))]))[:, 0]
        for row in np.flatnonzero(is_pending):
            change = build_partial_state(task, (marker_fact, *true_facts), false_facts)
            states[row] = replace_numbers(overwrite_facts(states[row], change), fluent_values)
    return space.derive_facts(states)
