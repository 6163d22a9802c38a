"""Recording the features of each step of a trajectory, to which `feature_weights` fits the agent types."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.mixture import FEATURE_NAMES
from sips_up.planning.observations import Observation
from sips_up.probability.weights import Floats
from sips_up.recognition.model.action_update import FeatureBuffers
from sips_up.recognition.sips import Sips


class FeatureRecording(NamedTuple):
    """The features and posteriors of one trajectory. Each array is [row, distinct goal], and row 0 is the prior."""

    features: Floats  # [row, goal, feature]; 0 for an observation that is probably not the agent's next action
    dead_end: NDArray[np.bool_]
    unreachable: NDArray[np.bool_]
    posteriors: Floats


def record_features(observer: Sips, observations: Sequence[Observation]) -> FeatureRecording:
    """Pass `observations` to `observer`, which must have seen none, and return each step's features and posterior.

    Features are the per-goal inputs of the observer's log-linear evidence model. They are 0 at a step that is probably
    not the agent's next action, and at every step if the observer follows Bayes' rule, since it then computes none.
    """
    goal_ids, shape = observer.task.goal_ids, (len(observations) + 1, len(observer.prior))
    flags = np.zeros((2, *shape), np.bool_)
    recording = FeatureRecording(np.zeros((*shape, len(FEATURE_NAMES))), flags[0], flags[1], np.empty(shape))
    recording.posteriors[0] = observer.prior
    for row, observation in enumerate(observations, 1):
        context = observer.filter
        context.action_updater.feature_log = feature_log = list[FeatureBuffers]()
        try:
            step = observer.observe(observation)
        finally:
            context.action_updater.feature_log = None
        recording.posteriors[row] = np.bincount(goal_ids, step.posterior)
        is_anomalous = sum(step.diagnostics.get(name, 0) for name in ("missed", "spurious", "outside")) > 0.5
        if feature_log and not is_anomalous and len(context.goal_hypotheses.unreachable) == shape[1]:
            recording.features[row], recording.dead_end[row] = feature_log[0]  # of the most probable successor
            recording.unreachable[row] = context.goal_hypotheses.unreachable
    return recording
