"""An example task and its simulator: a car that must stop at a sign."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sips_up.probability.weights import Floats
from sips_up.synthesis.language.expressions import parse_expression
from sips_up.synthesis.language.programs import Coin, Program, Rule
from sips_up.synthesis.policies import Policy
from sips_up.synthesis.tasks import Task

TASK_FILE = Path(__file__).with_suffix(".toml")
STEP_SECONDS = 0.1
MAX_STEPS = 400

_BRAKE_PREDICATE = Coin(parse_expression("target - pos + vel^2 / decMax / 2"), 0.0, -0.5)
_CRUISE_PREDICATE = Coin(parse_expression("vel - vMax"), 0.0, 1.0)
DRIVER = Program(
    ("ACC", "CON", "DEC"),
    (Rule(frozenset({0, 1}), 2, ((_BRAKE_PREDICATE,),)), Rule(frozenset({0}), 1, ((_CRUISE_PREDICATE,),))),
)


class Run(NamedTuple):
    """One simulated episode, with the true label of each step."""

    demonstration: dict[str, Floats]
    labels: list[str]
    overshoot: float  # metres past the sign at which the car stopped; inf if it did not stop


@cache
def task() -> Task:
    """Return the stop-sign task, loaded from `TASK_FILE`."""
    return Task.load(TASK_FILE)


def simulate_drive(program: Program, rng: np.random.Generator, target: float = 100.0) -> Run:
    """Simulate `program` with noisy controls in a random car that starts `target` metres from a stop sign.

    The episode ends when the car stops, or after `MAX_STEPS` time steps.
    """
    policy = Policy(program, task(), rng, noisy=True)
    state = {"pos": 0.0, "vel": 0.0, "target": target, "vMax": rng.uniform(5, 30)}
    state |= {"accMax": rng.uniform(5, 10), "decMax": -rng.uniform(5, 10)}
    rows, labels, overshoot = [], [], np.inf
    for _ in range(MAX_STEPS):
        rows.append(state | policy.act(state))
        labels.append(policy.label)
        speed = max(state["vel"] + rows[-1]["acc"] * STEP_SECONDS, 0.0)
        state["pos"] += (state["vel"] + speed) / 2 * STEP_SECONDS
        state["vel"] = speed
        if speed == 0.0 and state["pos"] > 1.0:  # noise can keep the speed at 0 at the start
            overshoot = state["pos"] - target
            break
    return Run({name: np.array([row[name] for row in rows]) for name in rows[0]}, labels, overshoot)


def demonstrate(count: int = 10, seed: int = 0) -> list[dict[str, Floats]]:
    """Return `count` unlabelled drives by the reference program `DRIVER`, to stop signs 60 to 140 m away."""
    rng = np.random.default_rng(seed)
    return [simulate_drive(DRIVER, rng, rng.uniform(60, 140)).demonstration for _ in range(count)]
