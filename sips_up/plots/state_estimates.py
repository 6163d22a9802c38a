"""Estimation of the state to draw at each step of an episode."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from sips_up.planning.events import apply_event, apply_timed_events
from sips_up.planning.observations import ActionSeen, AnySeen, Observation, StateSeen
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import follow, get_candidate_actions
from sips_up.planning.world.state import State, States
from sips_up.plots.renderer import Atom
from sips_up.plots.renderers.grid import collect_changed_facts
from sips_up.recognition.model.initial_states import build_start_states, get_initial_state_distribution
from sips_up.recognition.model.sensor import compute_transition_likelihoods

_BEAM_WIDTH = 200  # maximum number of states kept per step


def find_consistent_path(task: Task, observations: Iterable[Observation]) -> States | None:
    """Return the initial state and the state after each of `observations`, or None if no consistent path is found.

    Where an observation matches several actions or outcomes, or the initial state is uncertain, a beam search lets
    later observations decide among them.
    """
    space = Space(task, megabytes=1)
    initial_states = get_initial_state_distribution(task).enumerate_or_sample_states(
        _BEAM_WIDTH, np.random.default_rng(0)
    )
    # One layer per step, of (state, index of its predecessor in the previous layer).
    layers = [[(build_start_states(space, initial_state)[1], 0) for initial_state in initial_states]]
    for observation in observations:
        next_layer: dict[bytes, tuple[State, int]] = {}
        for index, (state, _) in enumerate(layers[-1]):
            for successor in _iterate_successors(space, state, observation):
                next_layer.setdefault(successor.tobytes(), (successor, index))
        if not next_layer:
            return None
        layers.append(list(next_layer.values())[:_BEAM_WIDTH])
    path, index = [], 0
    for layer in reversed(layers):
        state, index = layer[index]
        path.append(state)
    return np.array(path[::-1])


def estimate_last_known_states(task: Task, observations: Iterable[Observation]) -> States:
    """Return the initial state and, after each of `observations`, the state with each fact's last known value.

    If an observed action is inapplicable, its precondition is assumed to have become true during unobserved steps. If
    it is still inapplicable, the action is skipped.
    """
    space, mutex_groups = Space(task, megabytes=1), _find_mutex_groups(task)
    states = [space.initial]
    for observation in observations:
        state = states[-1]
        observed_actions = isinstance(observation, ActionSeen | AnySeen) and observation.actions
        if observed_actions and next(_iterate_successors(space, state, observation), None) is None:
            precondition = task.actions[get_candidate_actions(observation)[0]].precondition
            true_facts = tuple(fact for fact in precondition.positive if fact < len(task.atoms))
            excluded_facts = (mutex_fact for fact in true_facts for mutex_fact in mutex_groups.get(fact, ()))
            implied_observation = StateSeen("", true_facts, (*precondition.negative, *excluded_facts))
            state = apply_event(space, state[None], implied_observation)[0]
        states.append(next(_iterate_successors(space, state, observation), state))  # a spurious action is skipped
    return np.array(states)


def _iterate_successors(space: Space, state: State, observation: Observation) -> Iterator[State]:
    """Yield the successors of `state` that match `observation`, most probable first, but with unchanged states last.

    An observation that is not of an action is applied to `state`, and gives one successor.
    """
    if isinstance(observation, ActionSeen | AnySeen):
        if observation.events:
            state = apply_timed_events(space, state[None], observation.events)[0]
        transitions, successors = space.get_successors(state)
        matching_indices = np.flatnonzero(np.isin(transitions["action"], observation.actions))
        is_unchanged = (successors[matching_indices] == state).all(axis=1)
        probabilities = (transitions["probability"] * compute_transition_likelihoods(observation, transitions))[
            matching_indices
        ]
        yield from successors[matching_indices[np.lexsort((-probabilities, is_unchanged))]]
    else:
        yield follow(space, state, observation)


def _find_mutex_groups(task: Task) -> dict[int, set[int]]:
    """Map fact indices of `task` to their mutex group: facts that differ only in the last argument.

    A group is kept if exactly one of its facts holds initially, and every action that adds one also deletes one.
    """
    keys = [atom[:-1] for atom in task.atoms]
    groups: dict[Atom, set[int]] = defaultdict(set)
    for fact, key in enumerate(keys):
        groups[key].add(fact)
    for added, deleted in map(collect_changed_facts, task.actions):
        for key in {keys[fact] for fact in added} - {keys[fact] for fact in deleted}:
            groups.pop(key, None)
    return {fact: group for key, group in groups.items() if key and len(group & task.initial) == 1 for fact in group}
