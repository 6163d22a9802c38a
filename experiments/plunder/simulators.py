"""Closed-loop runs: the stop sign, highway-env for driving, and panda-gym for the arm.

A run has the length of a demonstration.
"""

import atexit
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, override

import numpy as np

from sips_up.errors import require_extra
from sips_up.experiments.plunder.tasks import ARM_CONTROLS, BENCHMARKS, CAR_UNITS, replace_control_noise
from sips_up.synthesis import stop_sign
from sips_up.synthesis.language.programs import Program
from sips_up.synthesis.policies import Policy
from sips_up.synthesis.tasks import Task

LANE_WIDTH = 4.0
CUBE_SIZE = 0.04


Trace = list[tuple[Mapping[str, float], str]]  # each step's state and label


class Outcome(NamedTuple):
    """The result of one closed-loop run of a program."""

    success: bool  # by the authors' criterion
    strict_success: bool  # by a stricter criterion
    trace: Trace


class _TracedPolicy(Policy):
    """A policy that records each step's state and label in `trace`."""

    def __init__(self, program: Program, task: Task, seed: int, noisy: bool = False) -> None:
        """Execute `program` in `task`, with an empty `trace`. If `noisy`, add noise to the controls."""
        super().__init__(program, task, seed, noisy)
        self.trace: Trace = []

    @override
    def act(self, state: Mapping[str, float]) -> dict[str, float]:
        """Return the controls for `state`, and append `state` and the chosen discrete action (label) to `trace`."""
        controls = super().act(state)
        self.trace.append((state, self.label))
        return controls


def require_simulators() -> None:
    """Raise MissingExtraError unless highway-env and panda-gym are installed."""
    require_extra("simulators", ["highway_env", "panda_gym"], "closed-loop runs need simulators")


def _simulate_stop_sign(program: Program, seed: int) -> Outcome:
    """Run `program` on the stop-sign task. Success is a stop within 40 m of the sign; strict success, within 20 m."""
    columns, labels, overshoot = stop_sign.simulate_drive(program, np.random.default_rng(seed))
    rows = zip(*columns.values(), strict=True)
    states = [dict(zip(columns, row, strict=True)) for row in rows]
    return Outcome(abs(overshoot) < 40, abs(overshoot) < 20, list(zip(states, labels, strict=True)))


@cache
def _create_highway(lane_count: int) -> Any:
    """Return the cached highway-env environment with `lane_count` lanes."""
    action = {"type": "ContinuousAction"}  # gives a car with no built-in controller
    environment_class = import_module("highway_env.envs.highway_env").HighwayEnvFast
    return environment_class({"lanes_count": lane_count, "initial_lane_id": 0, "action": action})


def _compute_lane_index(y: float) -> int:
    """Return the index of the lane that contains the lateral position `y`, in metres."""
    return round(y / LANE_WIDTH)


def _read_traffic_state(highway: Any) -> dict[str, float]:
    """Return the kinematics of the ego car in `highway`, and of the nearest car ahead or alongside in three lanes.

    The prefixes l_, f_ and r_ denote the left, current and right lanes. An empty lane has a virtual car 100 m ahead.
    """

    def read_kinematics(vehicle: Any) -> dict[str, float]:
        values = *vehicle.position, *vehicle.velocity, vehicle.heading
        return dict(zip(CAR_UNITS, values, strict=True))

    ego = read_kinematics(highway.vehicle)
    nearby_vehicles = highway.road.close_objects_to(
        highway.vehicle, highway.PERCEPTION_DISTANCE, count=9, see_behind=False
    )
    state = dict(ego)
    for prefix, lane_offset in (("l_", -1), ("f_", 0), ("r_", 1)):
        lane = _compute_lane_index(ego["y"]) + lane_offset
        lane_vehicles = [vehicle for vehicle in nearby_vehicles if _compute_lane_index(vehicle.position[1]) == lane]
        if lane_offset and lane in (-1, highway.config["lanes_count"]):  # the road edge counts as a car alongside
            neighbour = ego | {"y": ego["y"] + lane_offset * LANE_WIDTH}
        elif lane_vehicles:
            neighbour = read_kinematics(lane_vehicles[0])
        else:
            neighbour = ego | {"x": ego["x"] + 100, "y": lane * LANE_WIDTH}
        state |= {prefix + name: value for name, value in neighbour.items()}
    return state


def _simulate_driving(
    name: str, program: Program, seed: int, lane_count: int, step_count: int
) -> tuple[Any, int, Trace]:
    """Run `program` with noisy controls on `BENCHMARKS[name]`, for `step_count` steps on `lane_count` lanes.

    Return the controlled highway-env vehicle, the index of its final lane, and each step's state and discrete action.
    """
    highway = _create_highway(lane_count)
    highway.reset(seed=seed)
    # These are the noise levels of the authors' evaluation script, not those of the demonstrations.
    task = replace_control_noise(BENCHMARKS[name].task, steer=0.01, acc=1.0)
    policy = _TracedPolicy(program, task, seed, noisy=True)
    for _ in range(step_count):
        controls = policy.act(_read_traffic_state(highway))
        highway.vehicle.act({"steering": controls["steer"], "acceleration": controls["acc"]})
        for _ in range(3):
            highway.road.act()
            highway.road.step(1 / 24)
    return highway.vehicle, _compute_lane_index(highway.vehicle.position[1]), policy.trace


def _simulate_pass_traffic(program: Program, seed: int) -> Outcome:
    """Run `program` in traffic. Success is ending on the road above 10 m/s; strict success also requires no crash."""
    car, lane, trace = _simulate_driving("pass-traffic", program, seed, lane_count=8, step_count=150)
    success = bool(car.velocity[0] > 10 and 0 <= lane < 8)
    return Outcome(success, success and not car.crashed, trace)


def _simulate_merge(program: Program, seed: int) -> Outcome:
    """Run `program` on the merge task. Success is ending in the rightmost lane; strict success, with no crash."""
    car, lane, trace = _simulate_driving("merge", program, seed, lane_count=4, step_count=75)
    return Outcome(lane == 3, lane == 3 and not car.crashed, trace)


@cache
def _create_arm(name: str) -> Any:
    """Return the cached panda-gym environment of the class called `name`."""
    arm = getattr(import_module("panda_gym.envs"), name)()
    atexit.register(arm.close)  # pybullet's own finaliser fails during shutdown
    return arm


def _name_coordinates(pattern: str, point: Any) -> dict[str, float]:
    """Return the coordinates of `point`, keyed by `pattern` formatted with "x", "y" and "z"."""
    return {pattern.format(axis): float(value) for axis, value in zip("xyz", point, strict=True)}


def _simulate_pick_place(program: Program, seed: int) -> Outcome:
    """Run `program` on pick-and-place. Success is the goal holding at any step; strict success, at the last step."""
    arm = _create_arm("PandaPickAndPlaceEnv")
    policy = _TracedPolicy(program, BENCHMARKS["pick-place"].task, seed)
    observation, success_flags = arm.reset(seed=seed)[0], []
    for _ in range(50):
        state = _name_coordinates("{}", observation["observation"][:3]) | {"end_width": observation["observation"][6]}
        state |= _name_coordinates("b{}", observation["achieved_goal"]) | _name_coordinates(
            "t{}", observation["desired_goal"]
        )
        controls = policy.act(state)
        observation, _, is_success, _, _ = arm.step(np.array([controls[name] for name in ARM_CONTROLS]))
        success_flags.append(is_success)
    return Outcome(any(success_flags), success_flags[-1], policy.trace)


def _simulate_stack(program: Program, seed: int) -> Outcome:
    """Run `program` on the task of stacking two cubes. Success is panda-gym's goal holding at any step.

    Strict success is the cubes being stacked at the target with the gripper open, at any step.
    """
    arm = _create_arm("PandaStackEnv")
    policy = _TracedPolicy(program, BENCHMARKS["stack"].task, seed)
    observation, success, is_stacked = arm.reset(seed=seed)[0], False, False
    for _ in range(150):
        gripper, width = observation["observation"][:3], observation["observation"][6]
        (lower, upper) = observation["achieved_goal"].reshape(2, 3)
        goals = observation["desired_goal"].reshape(2, 3)
        offset = upper - lower - (0, 0, CUBE_SIZE)
        is_stacked |= bool(
            np.linalg.norm(lower - goals[0]) < 0.05
            and np.all(np.abs(offset) < (CUBE_SIZE / 2, CUBE_SIZE / 2, 0.005))
            and width > 1.5 * CUBE_SIZE
        )
        state = _name_coordinates("{}", gripper) | {"end_width": width} | _name_coordinates("t{}1", goals[0])
        state |= _name_coordinates("b{}1", lower - gripper) | _name_coordinates("b{}2", upper - gripper)
        controls = policy.act(state | _name_coordinates("t{}2", goals[1] - gripper))
        observation, _, is_success, _, _ = arm.step(np.array([controls[name] for name in ARM_CONTROLS]))
        success |= is_success
    return Outcome(success, is_stacked, policy.trace)


SIMULATORS: dict[str, Callable[[Program, int], Outcome]] = {
    "stop-sign": _simulate_stop_sign,
    "pass-traffic": _simulate_pass_traffic,
    "merge-impossible": _simulate_merge,
    "pick-place": _simulate_pick_place,
    "stack": _simulate_stack,
}


def measure_success_rates(name: str, programs: Sequence[Program], run_count: int) -> dict[str, float]:
    """Return the success rates of `run_count` simulated runs of task `name`, cycling through `programs`.

    "success" is by the criterion of Xin et al., and "strict_success" by a stricter one. Run i has the seed i.
    """
    outcomes = [SIMULATORS[name](programs[run % len(programs)], run)[:2] for run in range(run_count)]
    return dict(zip(("success", "strict_success"), np.mean(outcomes, axis=0).tolist(), strict=True))
