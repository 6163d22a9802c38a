"""The types of observation. `source` and `line` give where each was read, for error messages."""

from typing import NamedTuple

WAIT = -1  # the action of doing nothing
CONFIDENCE_THRESHOLD = 0.95  # an observed fact of at least this confidence that no step explains counts as an event


class TimedEvent(NamedTuple):
    """The timed literals of one time point. `marker_fact` holds once they have been applied."""

    marker_fact: int
    true: tuple[int, ...]
    false: tuple[int, ...]
    numbers: tuple[tuple[int, float], ...]


class ActionSeen(NamedTuple):
    """An observed action of the agent, or of another agent."""

    text: str  # "(move a b)"
    actions: tuple[int, ...]  # the ground actions of this name; none if it is never possible
    source: str | None = None
    line: int | None = None
    events: tuple[TimedEvent, ...] = ()  # in order, all that are due by the action's start time


class AnySeen(NamedTuple):
    """One observed step that was one of several actions: `(pick ? shelf)` or `(:any ...)`."""

    text: str
    actions: tuple[int, ...]  # without duplicates; may include WAIT
    likelihoods: tuple[float, ...]  # of the observation, given each action; the greatest is 1
    source: str | None = None
    line: int | None = None
    events: tuple[TimedEvent, ...] = ()


class WaitSeen(NamedTuple):
    """An observed step in which the agent did nothing."""

    text: str = "(--)"
    source: str | None = None
    line: int | None = None


class StateSeen(NamedTuple):
    """A noisy observation of basic facts after one step. A complete state lists every basic fact."""

    text: str
    true: tuple[int, ...]
    false: tuple[int, ...]
    source: str | None = None
    line: int | None = None
    numbers: tuple[tuple[int, float], ...] = ()  # measurements: an index into `Task.fluents`, and a value
    flips: tuple[tuple[int, float], ...] = ()  # facts with their own probability of being wrong
    unground: tuple[tuple[str, ...], ...] = ()  # as in `EventSeen`, for facts observed with high confidence
    partial: bool = False  # written as `:seen`, which leaves unlisted facts unobserved


class EventSeen(NamedTuple):
    """An exogenous change of the state. It is not a step of the agent."""

    text: str
    true: tuple[int, ...]
    false: tuple[int, ...]
    source: str | None = None
    line: int | None = None
    numbers: tuple[tuple[int, float], ...] = ()
    # The atoms and numbers that it changes but no action does, which the task's states therefore omit. The event must
    # be read again for a task that has them among its `Additions.forced_fluents`.
    unground: tuple[tuple[str, ...], ...] = ()


class FailedSeen(NamedTuple):
    """A failed attempt at one of `actions`, which leaves the state unchanged."""

    text: str
    actions: tuple[int, ...]
    source: str | None = None
    line: int | None = None
    unground: tuple[tuple[str, ...], ...] = ()  # as in `EventSeen`: those that make the action inapplicable


class Utterance(NamedTuple):
    """Something that the agent said. It is not a step."""

    text: str  # '(:said "Get the red key")'
    words: str  # "Get the red key"
    source: str | None = None
    line: int | None = None


Observation = ActionSeen | AnySeen | WaitSeen | StateSeen | EventSeen | FailedSeen | Utterance


def describe_extended_syntax(observation: Observation) -> str | None:
    """Return the name of the syntax in `observation` that some methods do not support, or None if it has none."""
    if isinstance(observation, AnySeen):
        return "alternatives (:any ...) and unseen arguments (?)"
    if isinstance(observation, Utterance):
        return "utterances (:said ...)"
    if isinstance(observation, EventSeen):
        return "events (:event ...)"
    if isinstance(observation, FailedSeen):
        return "failed attempts (:failed ...)"
    if isinstance(observation, StateSeen) and (observation.flips or observation.unground):
        return "confidences in a state observation"
    return None
