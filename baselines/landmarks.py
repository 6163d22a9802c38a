"""`landmarks`: goal recognition by the fraction of each goal's fact landmarks that have been achieved.

Goal completion and uniqueness are the heuristics of Pereira, Oren and Meneguzzi (2017). A set of facts is an integer
bitset, indexed as in the task's delete relaxation.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import reduce
from operator import and_, or_
from typing import Any, override

import numpy as np

from sips_up.baselines.exact import NOISY_METHODS_HINT, ExactStateTracker
from sips_up.errors import InputError, check_range
from sips_up.planning.heuristics.relaxation import Relaxation, build_relaxation
from sips_up.planning.observations import ActionSeen, Observation, StateSeen
from sips_up.planning.tasks.features import reject_unsupported_features
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state_registry import WAIT
from sips_up.probability.weights import Floats, normalise_log_weights
from sips_up.recognition.observer import Observer

HEURISTICS = ("completion", "uniqueness")
_UNREACHED = -1  # the bitset of all facts, which are the landmarks of a fact that no relaxed plan reaches


def compute_fact_landmarks(relaxation: Relaxation, initial_facts: Iterable[int]) -> list[int]:
    """Return a landmark bitset for each fact of `relaxation`, or `_UNREACHED` if it is unreachable (Zhu and Givan).

    A fact's landmarks are itself and the facts that every relaxed plan for it from `initial_facts` needs.
    """
    index_buffer = relaxation.index_buffer.tolist()
    operators = relaxation.operators[["start", "adds", "end"]].tolist()
    consumers: list[list[int]] = [[] for _ in relaxation.facts]
    for index, (start, adds_start, _) in enumerate(operators):
        for fact in index_buffer[start:adds_start]:
            consumers[fact].append(index)
    landmarks = [_UNREACHED] * len(consumers)
    for fact in initial_facts:
        landmarks[fact] = 1 << fact
    queue, queued_operators = deque(range(len(operators))), set(range(len(operators)))
    while queue:
        queued_operators.remove(index := queue.popleft())
        start, adds_start, end = operators[index]
        precondition_landmarks = reduce(or_, (landmarks[fact] for fact in index_buffer[start:adds_start]), 0)
        for fact in index_buffer[adds_start:end] if precondition_landmarks != _UNREACHED else ():
            if (intersection := landmarks[fact] & (precondition_landmarks | 1 << fact)) != landmarks[fact]:
                landmarks[fact] = intersection
                queue.extend(
                    pending_operators := [consumer for consumer in consumers[fact] if consumer not in queued_operators]
                )
                queued_operators.update(pending_operators)
    return landmarks


class Landmarks(Observer):
    """Landmark-based recognition. `heuristic` scores each goal from 0 to 1; the likelihood is exp(`sharpness` × score).

    A goal's score is the summed weight of its achieved landmarks. With "completion", each of its facts has an equal
    weight, which is divided among that fact's landmarks. With "uniqueness", a landmark's weight is proportional to 1 /
    the number of goals that have it.

    Facts that hold initially are no evidence, and count only with `count_initial`, as in the published method.
    """

    takes_numbers = False

    def __init__(
        self,
        task: Task,
        *,
        heuristic: str = "completion",
        count_initial: bool = False,
        sharpness: float = 10.0,
        **settings: Any,
    ) -> None:
        """Compute each goal's landmarks, and weight them by `heuristic`: "completion" or "uniqueness".

        A goal's likelihood is exp(`sharpness` × the weight of its achieved landmarks). `count_initial` includes the
        landmarks that hold initially. `settings` go to `Observer`.
        """
        super().__init__(task, **settings)
        reject_unsupported_features(
            task, "landmarks", "numeric fluents", "recursive derived predicates", "temporal goals"
        )
        if heuristic not in HEURISTICS:
            raise InputError(f"unknown heuristic '{heuristic}'; choose from {', '.join(HEURISTICS)}")
        check_range("sharpness", sharpness, 0)
        self._sharpness, self._has_warned = sharpness, False
        relaxation = build_relaxation(task, [1.0] * len(task.actions))
        self._fact_count = len(relaxation.facts)
        self._complements = defaultdict(list)
        for complement, fact in enumerate(relaxation.facts["negates"].tolist()):
            if fact >= 0:
                self._complements[fact].append(complement)
        initial_facts = self._encode_literals(task.initial, self._complements.keys() - task.initial)
        self._landmarks = compute_fact_landmarks(relaxation, initial_facts)
        self._rules = [(head, sum(1 << fact for fact in self._encode_literals(*body))) for head, body in task.rules]
        self._achieved_landmarks = self._apply_rules(self._collect_landmarks(initial_facts))

        goals = [relaxation.index_buffer[start:end].tolist() for start, end in relaxation.goals.tolist()]
        self._is_goal_reachable = [all(self._landmarks[fact] != _UNREACHED for fact in goal) for goal in goals]
        self._scores: Floats | None = None  # by goal; None before the first observation
        is_counted = ~self._unpack_bitset(self._achieved_landmarks) | bool(count_initial)
        self._weights = np.zeros((len(goals), self._fact_count))
        for weights, goal in zip(self._weights, goals, strict=True):
            for fact in goal:
                landmark_mask = self._unpack_bitset(self._collect_landmarks([fact])) & is_counted
                if heuristic == "completion":  # each subgoal has equal weight
                    weights += landmark_mask / max(landmark_mask.sum(), 1)
                else:
                    weights[landmark_mask] = 1.0
        if heuristic == "uniqueness":
            self._weights /= np.maximum(self._weights.sum(axis=0), 1)
        totals = self._weights.sum(axis=1, keepdims=True)
        self._weights /= np.where(totals > 0, totals, 1)
        if not self.gaps:
            self._state_tracker = ExactStateTracker(task, "landmarks")
            self._states = self._state_tracker.initial_states

    @override
    def update(self, observation: Observation) -> Floats:
        new_landmarks = (
            self._infer_landmarks_after_gap(observation) if self.gaps else self._apply_observation(observation)
        )
        self._achieved_landmarks = self._apply_rules(self._achieved_landmarks | new_landmarks)
        self._scores = scores = self._weights @ self._unpack_bitset(self._achieved_landmarks)
        self.diagnostics["scores"] = scores[list(self.task.goal_ids)].tolist()
        return self._compute_posterior(scores)

    @override
    def change_hypotheses(self, task: Task, prior: Floats) -> Floats:
        super().change_hypotheses(task, prior)
        return prior if self._scores is None else self._compute_posterior(self._scores)

    def _compute_posterior(self, scores: Floats) -> Floats:
        """Return the goal posterior, proportional to the prior times exp(sharpness × `scores[goal]`).

        A goal that is unreachable in the delete relaxation gets 0, unless no goal would remain.
        """
        reachable_prior = self.prior * self._is_goal_reachable
        with np.errstate(divide="ignore"):
            log_prior = np.log(reachable_prior if reachable_prior.any() else self.prior)
        return normalise_log_weights(log_prior + self._sharpness * scores)[0]

    def _apply_observation(self, observation: Observation) -> int:
        """Advance the tracked states by `observation`; return the landmark bitset that all its transitions share."""
        transitions = self._state_tracker.find_transitions(self._states, observation)
        self._states = {transition.target: transition.packed_target for transition in transitions}
        landmark_sets = [
            self._collect_landmarks(self._encode_literals(target - source, source - target))
            | (0 if action == WAIT else self._infer_action_landmarks(action))
            for source, action, target, _ in transitions
        ]
        return reduce(and_, landmark_sets) | self._infer_state_landmarks(observation)

    def _infer_landmarks_after_gap(self, observation: Observation) -> int:
        """Return the bitset of landmarks that `observation` implies when the preceding state is unknown."""
        if isinstance(observation, ActionSeen) and observation.actions:
            return reduce(and_, map(self._infer_action_landmarks, observation.actions))
        if isinstance(observation, StateSeen) and not self._has_warned:
            self._has_warned = True
            logging.getLogger("sips_up").warning(
                "landmarks takes a state as exact, and with gaps cannot check it; %s", NOISY_METHODS_HINT
            )
        return self._infer_state_landmarks(observation)

    def _infer_state_landmarks(self, observation: Observation) -> int:
        """Return the bitset of landmarks of the literals in `observation`, or 0 if it is not a state observation."""
        if not isinstance(observation, StateSeen):
            return 0
        return self._collect_landmarks(self._encode_literals(observation.true, observation.false))

    def _infer_action_landmarks(self, action_index: int) -> int:
        """Return the landmark bitset of the precondition and unconditional effects of the action at `action_index`."""
        action = self.task.actions[action_index]
        facts = self._encode_literals(*action.precondition)
        for condition, add, delete, _ in action.effects:
            if not any(condition):
                facts += self._encode_literals(add, set(delete) - set(add))
        return self._collect_landmarks(facts)

    def _encode_literals(self, true_facts: Iterable[int], false_facts: Iterable[int]) -> list[int]:
        """Return the relaxation's fact indices for `true_facts` and for the negations of `false_facts`.

        A negation that the relaxation has no complement fact for is omitted.
        """
        return [*true_facts, *(complement for fact in false_facts for complement in self._complements.get(fact, ()))]

    def _collect_landmarks(self, facts: Iterable[int]) -> int:
        """Return the union of the landmark bitsets of `facts`, skipping unreachable facts."""
        landmark_sets = (self._landmarks[fact] for fact in facts)
        return reduce(or_, (bitset for bitset in landmark_sets if bitset != _UNREACHED), 0)

    def _apply_rules(self, bitset: int) -> int:
        """Return the facts `bitset` plus the landmarks of the head of each rule whose body holds in `bitset`."""
        for head, body in self._rules:
            if bitset & body == body:
                bitset |= self._collect_landmarks([head])
        return bitset

    def _unpack_bitset(self, bitset: int) -> np.ndarray:
        """Return `bitset` as a Boolean array with one element for each fact of the relaxation."""
        packed_bytes = np.frombuffer(bitset.to_bytes(self._fact_count // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed_bytes, count=self._fact_count, bitorder="little").view(np.bool_)
