"""Open-loop evaluation: how well a policy predicts demonstrations from their states, without their controls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sips_up.probability.weights import Floats
from sips_up.synthesis.language.programs import Program
from sips_up.synthesis.learning.labelling import propagate_label_probs
from sips_up.synthesis.policies import check_labels
from sips_up.synthesis.tasks import Demonstration, Steps, Task


class Score(NamedTuple):
    """A policy's mean scores per step, in expectation over the label sequences that it could sample."""

    log_likelihood: float  # of a step's controls under the sampled label
    accuracy: float | None  # against the true labels, excluding each demonstration's first step; None without labels


def score(
    program: Program, task: Task, demonstrations: Sequence[Demonstration], labels: ArrayLike | None = None
) -> Score:
    """Return the mean log-likelihood per step and the label accuracy of `program`, run open-loop on `demonstrations`.

    Open-loop, the labels are predicted from the states alone. `labels` has the true label's index for every step of the
    concatenated demonstrations; if it is None, so is the accuracy.
    """
    check_labels(program, task)
    steps = task.build_steps(demonstrations)
    return score_transitions(program.compute_transitions(steps.state), steps, labels)


def score_transitions(transitions: Floats, steps: Steps, labels: ArrayLike | None) -> Score:
    """Return the mean log-likelihood and label accuracy on `steps` of the policy `transitions[from, to, step]`.

    `labels` has the true label's index for every time step; if it is None, so is the accuracy.
    """
    label_probs = propagate_label_probs(transitions, steps.starts)
    log_likelihood = float(np.vecdot(label_probs, steps.log_emissions).mean())
    scored_steps = np.delete(np.arange(len(label_probs)), steps.starts[:-1])
    if labels is None or not len(scored_steps):
        return Score(log_likelihood, None)
    return Score(log_likelihood, float(label_probs[scored_steps, steps.validate_labels(labels)[scored_steps]].mean()))
