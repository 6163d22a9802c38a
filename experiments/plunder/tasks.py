"""The benchmark's tasks: labels, columns with units, observation models, and the split of files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sips_up.errors import InputError
from sips_up.probability.weights import Indices
from sips_up.synthesis import stop_sign
from sips_up.synthesis.demonstrations import read_columns
from sips_up.synthesis.tasks import Control, Demonstration, Formula, Task

DRIVING_LABELS = ("FASTER", "SLOWER", "LANE_LEFT", "LANE_RIGHT")
CAR_UNITS = {"x": "m", "y": "m", "vx": "m/s", "vy": "m/s", "heading": "rad"}
ARM_CONTROLS = ("vx", "vy", "vz", "end")
_KEEP_LANE = "atan((4 * round(y / 4) - y) / 30) - heading"


def _build_task(labels: Sequence[str], state: dict[str, str], **controls: tuple[float, Sequence[Formula]]) -> Task:
    """Return a program synthesis task with the discrete actions `labels`; `state` maps each state column to its unit.

    Each of `controls` is that control's noise standard deviation, and a formula for its mean under each label.
    """
    models = {name: Control(noise, dict(zip(labels, means, strict=True))) for name, (noise, means) in controls.items()}
    return Task(labels, state, models, columns={name: f"LA.{name}" for name in controls})


def _build_driving_task(**controls: tuple[float, Sequence[Formula]]) -> Task:
    """Return a task whose state is the kinematics of the controlled car and of three neighbouring cars.

    Each of `controls` is that control's noise standard deviation, and its mean under each of `DRIVING_LABELS`.
    """
    state = {prefix + name: unit for prefix in ("", "l_", "f_", "r_") for name, unit in CAR_UNITS.items()}
    return _build_task(DRIVING_LABELS, state, **controls)


def _build_simulated_driver_task(
    top_speed: float, turn_acceleration: str, max_steer_change: float, *noise: float
) -> Task:
    """Return the task of a scripted driver who accelerates toward `top_speed`, in m/s.

    `turn_acceleration` is the formula for the acceleration in a lane change, and `max_steer_change` is per step.
    `noise` is the standard deviations of steering and of acceleration.
    """
    steering = (_KEEP_LANE, _KEEP_LANE, "-0.15 - heading", "0.15 - heading")
    accelerations = (f"{top_speed} - vx", "f_vx - vx", turn_acceleration, turn_acceleration)
    return _build_driving_task(
        steer=(
            noise[0],
            [
                f"clip({target}, prev_steer - {max_steer_change}, prev_steer + {max_steer_change})"
                for target in steering
            ],
        ),
        acc=(noise[1], [f"clip({target}, prev_acc - 6, prev_acc + 4)" for target in accelerations]),
    )


def _build_human_passing_task() -> Task:
    """Return the task for the human demonstrations of passing traffic."""
    keep_lane = f"clip({_KEEP_LANE}, -0.015, 0.015)"
    clamp_template = "where({0} > 0, min({0}, 0.1 - heading), max({0}, -0.1 - heading))"
    faster, slower = "where(vx >= 24.99, 0, 4)", "where(vx <= 20.01, 0, -4)"
    return _build_driving_task(
        steer=(0.02, [clamp_template.format(steering) for steering in (keep_lane, keep_lane, -0.02, 0.02)]),
        acc=(4, [faster, slower, faster, faster]),
    )


def _build_human_merging_task() -> Task:
    """Return the task for the human demonstrations of merging."""
    keep_lane = f"clip({_KEEP_LANE}, -0.02, 0.02)"
    turns = ["clip(-0.1 - heading, -0.03, 0)", "clip(0.1 - heading, 0, 0.03)"]
    return _build_driving_task(steer=(0.02, [keep_lane, keep_lane, *turns]), acc=(2, [4, -4, 0, 0]))


def _build_pick_place_task() -> Task:
    """Return the task in which a robot arm carries a cube to a target."""
    names = ["x", "y", "z", "bx", "by", "bz", "tx", "ty", "tz", "end_width"]
    velocities = {
        f"v{a}": (0.2, [f"5 * (b{a} - {a})", f"5 * (where(prev_end >= -0.3, b{a}, t{a}) - {a})"]) for a in "xyz"
    }
    grip_formula = "where(prev_end >= 0.6, 0.3, where(prev_end >= 0.3, 0, where(prev_end >= 0, -0.3, -0.6)))"
    labels = ("MOVE_TO_CUBE", "MOVE_TO_TARGET")
    return _build_task(labels, dict.fromkeys(names, "m"), **velocities, end=(0.2, [0.6, grip_formula]))


def _build_stack_task() -> Task:
    """Return the task in which a robot arm stacks two cubes."""
    labels = ("MOVE_TO_CUBE_BOTTOM", "MOVE_TO_TARGET", "LIFT", "MOVE_TO_CUBE_TOP", "GRASP")
    names = [*"xyz", "end_width", *(f"{prefix}{axis}{cube}" for prefix in "bt" for cube in "12" for axis in "xyz")]
    descent_template = "where({0} < 0, max({0}, prev_vz - 0.15), {0})"
    to_target = descent_template.format("4 * (tz2 + 0.01)")
    to_top = descent_template.format("4 * bz2")
    return _build_task(
        labels,
        dict.fromkeys(names, "m"),
        vx=(0.3, ["4 * bx1", "4 * tx2", 0, "4 * bx2", 0]),
        vy=(0.3, ["4 * by1", "4 * ty2", 0, "4 * by2", 0]),
        vz=(0.3, ["4 * bz1", to_target, 0.5, to_top, 0.5]),
        end=(0.3, [1, -1, 1, 1, -1]),
    )


def replace_control_noise(task: Task, **noise: float) -> Task:
    """Return a copy of `task` whose controls have the standard deviations in `noise`, by control name."""
    controls = {name: control._replace(noise=noise[name]) for name, control in task.controls.items()}
    return replace(task, controls=controls)


class Benchmark(NamedTuple):
    """A task with the numbers N of its training and test files dataN.csv."""

    task: Task
    train: range
    test: range
    has_labels: bool = True

    def read_demonstrations(self, directory: Path, file_numbers: range) -> list[Demonstration]:
        """Return the demonstration in `directory`/dataN.csv for each N in `file_numbers`."""
        return [self.task.read(path) for path in _find_data_files(directory, file_numbers)]

    def read_true_labels(self, directory: Path, file_numbers: range) -> Indices:
        """Return each step's true discrete action, as an index into `task.labels`, for scoring only.

        The files `directory`/dataN.csv are concatenated, for each N in `file_numbers`.
        """
        columns = [read_columns(path, ["HA"])["HA"] for path in _find_data_files(directory, file_numbers)]
        return np.concatenate(columns).astype(np.intp)


def _find_data_files(directory: Path, file_numbers: range) -> list[Path]:
    """Return `directory`/dataN.csv for each N in `file_numbers`; raise InputError if one is missing."""
    paths = [directory / f"data{number}.csv" for number in file_numbers]
    for path in paths:
        if not path.is_file():
            raise InputError("this demonstration is missing", str(path))
    return paths


# The standard deviations of steering and acceleration in each merge task.
MERGE_NOISE = {
    "merge-easy": (0.005, 0.5),
    "merge": (0.01, 1.0),
    "merge-hard": (0.02, 2.0),
    "merge-impossible": (0.03, 3.0),
}
_DEFAULT_SPLIT = range(10), range(10, 30)
BENCHMARKS = {
    "stop-sign": Benchmark(stop_sign.task(), *_DEFAULT_SPLIT),
    "pass-traffic": Benchmark(_build_simulated_driver_task(40, "30 - vx", 0.04, 0.01, 2), *_DEFAULT_SPLIT),
    **{
        name: Benchmark(_build_simulated_driver_task(45, "-0.5", 0.08, *noise), *_DEFAULT_SPLIT)
        for name, noise in MERGE_NOISE.items()
    },
    "pick-place": Benchmark(_build_pick_place_task(), range(5), range(5, 20)),
    "stack": Benchmark(_build_stack_task(), range(10), range(10, 20)),
    # File 9 is a copy of training file 0.
    "pass-traffic-human": Benchmark(_build_human_passing_task(), range(9), range(10, 19), has_labels=False),
    "merge-human": Benchmark(_build_human_merging_task(), range(9), range(9, 18), has_labels=False),
}
