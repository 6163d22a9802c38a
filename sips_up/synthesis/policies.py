"""Executing a program step by step in a control loop."""

from collections.abc import Mapping, Sequence

import numpy as np

from sips_up.errors import InputError
from sips_up.synthesis.language.programs import Program
from sips_up.synthesis.tasks import Task


class Policy:
    """The executor of `program` with the controllers of `task`, for one episode. `label` is the current label."""

    def __init__(
        self, program: Program, task: Task, seed: int | np.random.Generator | None = None, noisy: bool = False
    ) -> None:
        """Start an episode of `program` at its first label. If `noisy`, `act` adds Gaussian noise to each control."""
        check_labels(program, task)
        self._program, self._task, self._is_noisy = program, task, noisy
        self._rng = np.random.default_rng(seed)
        self.label = program.labels[0]
        self._controls = dict.fromkeys(task.controls, 0.0)

    def act(self, state: Mapping[str, float]) -> dict[str, float]:
        """Advance one step in `state`: sample the next discrete mode, `self.label`, and return its controls by name."""
        for name in self._task.state:
            if name not in state:
                raise InputError(f"the state has no '{name}'")
        labels: Sequence[str] = self._program.labels
        probabilities = self._program.compute_transitions(state)[labels.index(self.label), :, 0]
        self.label = labels[self._rng.choice(len(labels), p=probabilities)]
        for name, mean in self._task.compute_means(state, self._controls, self.label).items():
            noise = self._rng.normal(0.0, self._task.controls[name].noise) if self._is_noisy else 0.0
            self._controls[name] = float(mean + noise)
        return dict(self._controls)


def check_labels(program: Program, task: Task) -> None:
    """Raise `InputError` unless `program` and `task` have the same labels in the same order."""
    if program.labels != tuple(task.labels):
        raise InputError(
            f"the program's labels, {', '.join(program.labels)}, are not the task's, {', '.join(task.labels)}"
        )
