"""Baseline learners without EM. Both train on each step's most probable label given its controls alone."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sips_up.probability.weights import Floats, Indices
from sips_up.synthesis import Program, Settings, Task, learn_from_labels
from sips_up.synthesis.learning.labelling import get_previous_labels
from sips_up.synthesis.tasks import Demonstration, Steps


def learn_one_shot(task: Task, demonstrations: Sequence[Demonstration], seed: int) -> Program:
    """Return the program that one hill climb of the program search fits to `demonstrations`, without EM.

    Each step is labelled with the discrete action of `task` that best explains that step's controls alone.
    """
    greedy_labels = task.build_steps(demonstrations).log_emissions.argmax(axis=1)
    return learn_from_labels(task, demonstrations, greedy_labels, Settings(climbs=1), seed)


def predict_network_transitions(train: Steps, test: Steps, seed: int) -> Floats:
    """Fit a neural network to `train`, and return its [previous label, label, step] probabilities on `test`.

    A label is a discrete action. Each training step gets the label that best explains that step's controls alone.
    """
    label_count, greedy_labels = train.log_emissions.shape[1], train.log_emissions.argmax(axis=1)

    def build_inputs(steps: Steps, previous_labels: Indices) -> Floats:
        """Return the [step, input] matrix of the state columns of `steps` and the one-hot `previous_labels`."""
        return np.column_stack([*steps.state.values(), np.eye(label_count)[previous_labels]])

    network = make_pipeline(StandardScaler(), MLPClassifier((32, 32), random_state=seed))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(build_inputs(train, get_previous_labels(greedy_labels, train.starts)), greedy_labels)
    table = np.zeros((label_count, label_count, test.starts[-1]))
    for label, row in enumerate(table):
        row[network.classes_] = network.predict_proba(build_inputs(test, np.full(row.shape[1], label))).T
    return table
