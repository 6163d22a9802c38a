"""The immutable state of a `sips` observer, which with its settings determines all later posteriors."""

from typing import NamedTuple

from sips_up.planning.observations import Observation
from sips_up.planning.world.state import State
from sips_up.recognition.goal_selection.goal_weights import GoalWeights
from sips_up.recognition.model.belief import Belief

MAX_HISTORY_LENGTH = 200  # history entries kept, to be replayed when the goals or the prior change


class ExternalEvidence(NamedTuple):
    """The likelihoods given to `Observer.weigh`, with the text of each goal that was listed then."""

    goals: tuple[str, ...]
    likelihoods: tuple[float, ...]


class HistoryEntry(NamedTuple):
    """One observation or piece of external evidence, with the state in which it arrived."""

    evidence: Observation | ExternalEvidence
    state: State  # the most probable state before `evidence`


class OpenSetBelief(NamedTuple):
    """The belief of an `OpenSetFilter`, which includes unlisted goals."""

    belief: Belief
    random_log_odds: float  # the log odds of a uniformly random policy against that filter's agent model


class ObserverState(NamedTuple):
    """Everything that a `sips` observer has inferred from its evidence."""

    origin: State  # the state at which filtering started
    belief: Belief
    open_set_belief: OpenSetBelief | None = None
    history: tuple[HistoryEntry, ...] = ()
    is_history_complete: bool = True  # whether `history` starts at the task's initial state
    has_warned: bool = False  # whether a missed or misread action has been reported
    goal_weights: GoalWeights | None = None  # the weights of all goals, if `belief` has only the active ones

    @property
    def history_start(self) -> State:
        """The most probable state before the oldest entry of `history`, or the start state if that is empty."""
        return self.history[0].state if self.history else self.origin

    def append_evidence(self, evidence: Observation | ExternalEvidence, belief: Belief | None = None) -> ObserverState:
        """Return a copy with `evidence` appended to `history`, which keeps its last `MAX_HISTORY_LENGTH` entries.

        `belief` replaces the current belief, unless it is None.
        """
        history = (*self.history, HistoryEntry(evidence, self.belief.hypotheses[0].state))
        is_complete = self.is_history_complete and len(history) <= MAX_HISTORY_LENGTH
        return ObserverState(
            self.origin,
            belief or self.belief,
            self.open_set_belief,
            history[-MAX_HISTORY_LENGTH:],
            is_complete,
            *self[5:],
        )
