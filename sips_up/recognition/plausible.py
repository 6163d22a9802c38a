"""Thresholding a posterior into a set of plausible goals, the output that many benchmarks score."""

from collections.abc import Sequence

import numpy as np

from sips_up.probability.weights import Floats

PLAUSIBILITY_THRESHOLD = 0.25  # the experiment `goal-sets` fits it


def find_plausible_goals(
    posterior: Floats, goal_ids: Sequence[int] = (), threshold: float = PLAUSIBILITY_THRESHOLD
) -> list[int]:
    """Return the indices of the goals whose `posterior` is at least `threshold` times the true goal's expected one.

    That expectation is the sum of the squared posteriors, so the most probable goal is always included. Duplicates,
    which have the same value in `goal_ids`, count as one goal.
    """
    _, distinct_ids = np.unique(goal_ids if len(goal_ids) else range(len(posterior)), return_inverse=True)
    merged_posterior = np.bincount(distinct_ids, posterior)
    return np.flatnonzero(merged_posterior[distinct_ids] >= threshold * (merged_posterior @ merged_posterior)).tolist()
