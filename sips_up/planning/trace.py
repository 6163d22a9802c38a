"""The sequence of states that observations imply, assuming that they have no noise or gaps."""

from collections.abc import Iterable

from sips_up.errors import InputError, UnsupportedError
from sips_up.planning.events import apply_event, apply_timed_events
from sips_up.planning.observations import (
    ActionSeen,
    AnySeen,
    EventSeen,
    FailedSeen,
    Observation,
    StateSeen,
    Utterance,
    WaitSeen,
)
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task, format_atom
from sips_up.planning.world.state import State, get_fluent_values, unpack
from sips_up.planning.world.state_registry import WAIT


def create_inapplicable_error(
    task: Task, state: State, observation: ActionSeen | AnySeen, complete: bool = False
) -> InputError:
    """Return the error for an `observation` whose action is inapplicable in `state`.

    `complete` is whether the user gave `--complete`, which changes the advice.
    """
    advice = "if actions are missing, use --gaps" + " in place of --complete" * complete
    if isinstance(observation, AnySeen):
        hint = f" here; {advice}" if observation.actions else " in any state"
        return InputError(
            f"no action that fits {observation.text} is possible{hint}", observation.source, observation.line
        )
    unmet_precondition = task.language.find_unmet_precondition(
        observation.text, unpack(task, state), get_fluent_values(task, state).tolist()
    )
    message = f"{observation.text} is impossible here" + f": {unmet_precondition} does not hold" * bool(
        unmet_precondition
    )
    return InputError(f"{message}; {advice}", observation.source, observation.line)


def get_candidate_actions(observation: Observation) -> tuple[int, ...]:
    """Return the actions that `observation` may have been, most likely first; `(WAIT,)` if it is not an action."""
    if isinstance(observation, AnySeen):
        ranked_actions = sorted(
            zip(observation.actions, observation.likelihoods, strict=True), key=lambda pair: -pair[1]
        )
        return tuple(action for action, _ in ranked_actions)
    return observation.actions if isinstance(observation, ActionSeen) else (WAIT,)


def follow(space: Space, state: State, observation: Observation) -> State:
    """Return the state that results from `observation` in `state`, assuming that it has no noise.

    An observed state or event overwrites facts and numbers. An observed action applies any due timed events, and then
    its most probable applicable candidate; if none is applicable, raise `InputError`. Any other changes nothing.
    """
    if isinstance(observation, StateSeen | EventSeen):
        return apply_event(space, state[None], observation)[0]
    if isinstance(observation, WaitSeen | FailedSeen | Utterance):
        return state
    if observation.events:
        state = apply_timed_events(space, state[None], observation.events)[0]
    successor = space.find_successor(state, get_candidate_actions(observation))
    if successor is None:
        raise create_inapplicable_error(space.task, state, observation)
    return successor


def replay_observations(task: Task, observations: Iterable[Observation]) -> list[frozenset[int]]:
    """Return the basic facts that hold in the initial state of `task` and after each of `observations`."""
    if task.uncertainty and task.uncertainty.facts:
        raise UnsupportedError("a problem with oneof or unknown has no one sequence of states")
    space = Space(task, megabytes=1)
    states = [space.initial]
    for observation in observations:
        if (missing_fluents := getattr(observation, "unground", ())) and not isinstance(observation, FailedSeen):
            message = f"the task has no fact for {format_atom(missing_fluents[0])}, which no action changes"
            raise InputError(message, observation.source, observation.line)
        states.append(follow(space, states[-1], observation))
    return [unpack(task, state) for state in states]
