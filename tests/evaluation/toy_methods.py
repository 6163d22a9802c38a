"""A corridor domain and fast toy methods for it, registered through entry points as a third-party package would."""

import os
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest

from sips_up.errors import InputError
from sips_up.recognition import registry
from sips_up.recognition.observer import Observer

PROJECT_ROOT = Path(__file__).resolve().parents[2]
DOMAIN = """; not (domain decoy)
(define (domain {name}) (:predicates (at ?a) (link ?a ?b))
  (:action go :parameters (?a ?b) :precondition (and (at ?a) (link ?a ?b))
    :effect (and (at ?b) (not (at ?a)))))
"""
OBSERVATIONS_TEXT = "(go c0 c1)\n(go c1 c2)\n(go c2 c1)\n(go c1 c2)\n"


def write_case(directory, observations=OBSERVATIONS_TEXT, cell_count=3, true_goal="(at c2)", domain="Corridor"):
    """Write a case for a corridor of `cell_count` cells, with a goal in each, to `directory`, and return that path."""
    cell_names = [f"c{cell}" for cell in range(cell_count)]
    links = " ".join(f"(link {a} {b}) (link {b} {a})" for a, b in pairwise(cell_names))
    files = {
        "domain.pddl": DOMAIN.format(name=domain),
        "template.pddl": f"(define (problem p) (:domain {domain}) (:objects {' '.join(cell_names)})"
        f" (:init (at c0) {links}) (:goal <HYPOTHESIS>))",
        "hyps.dat": "".join(f"(at {name})\n" for name in cell_names),
        "obs.dat": observations,
        "real_hyp.dat": true_goal,
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text is not None:
            (directory / name).write_text(text)
    return directory


class Counter(Observer):
    """Multiplies the odds of a cell by `factor` whenever the agent enters it."""

    def __init__(self, task, *, factor: float = 2.0, noisy: bool = False, explain: bool = False, **settings):
        super().__init__(task, **settings)
        self.factor, self.noisy, self.explain = factor, noisy, explain
        self.weights = self.prior.copy()
        self.last_goal = 0

    def update(self, observation):
        if observation.text == "(--)":
            raise InputError("no waiting here", observation.source, observation.line)
        cell = observation.text.split()[-1][:-1]
        self.last_goal = self.task.goal_ids[self.task.goal_names.index(f"(at {cell})")]
        self.weights[self.last_goal] *= self.factor + self.noisy * self.rng.random()
        self.weights /= self.weights.sum()
        self.nodes += 10
        self.diagnostics["cell"] = np.int64(self.last_goal)
        if self.explain:
            is_backtracking = observation.text == "(go c2 c1)"
            self.diagnostics.update(
                surprise=np.inf if is_backtracking else 0.25,
                slip=0.9 if is_backtracking else 0.01,
                replan=0.2,
                no_listed_goal=0.03,
                next_actions={"(go c1 c2)": 0.75, "(go c1 c0)": 0.25},
                plan=["(go c1 c2)"] * 8,
            )
        return self.weights.copy()

    def if_stopped(self):
        return np.eye(len(self.prior))[self.last_goal]


class Oracle(Observer):
    sees_future = True

    def preview(self, observations):
        cell = observations[-1].text.split()[-1][:-1]
        self.final_posterior = np.eye(len(self.prior))[self.task.goal_names.index(f"(at {cell})")]

    def update(self, observation):
        return self.final_posterior


class Faulty(Counter):
    """A `Counter` that injects the fault named by its case's directory. Marker files record the faults so far."""

    def __init__(self, task, *, marker_directory: str = "", **settings):
        super().__init__(task, **settings)
        self.marker_directory = Path(marker_directory)

    def update(self, observation):
        fault = Path(observation.source).parent.name
        if fault == "bug":
            raise ZeroDivisionError("oops")
        if fault == "interrupt":
            raise KeyboardInterrupt
        if fault == "nan":
            return self.prior * np.nan
        if fault == "fatal" or (fault == "once" and not (self.marker_directory / "died").exists()):
            (self.marker_directory / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "stuck" and not (self.marker_directory / "planner").exists():
            sleep_command = [sys.executable, "-c", "import time; time.sleep(120)"]
            planner = subprocess.Popen(sleep_command, start_new_session=True)
            (self.marker_directory / "planner").write_text(str(planner.pid))
            time.sleep(120)
        return super().update(observation)


def install_entry_points(directory, monkeypatch):
    """Register the toy methods in a distribution under `directory`, for this process and its children."""
    dist_info_directory = directory / "toys-1.dist-info"
    dist_info_directory.mkdir(parents=True)
    (dist_info_directory / "METADATA").write_text("Name: toys\nVersion: 1\n")
    entry_points = [f"{name.lower()} = {__name__}:{name}" for name in ("Counter", "Oracle", "Faulty")]
    (dist_info_directory / "entry_points.txt").write_text("\n".join(["[sips_up.methods]", *entry_points]))
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(directory), str(PROJECT_ROOT)]))
    registry._load_entry_points.cache_clear()


@pytest.fixture
def toy_methods(tmp_path_factory, monkeypatch):
    install_entry_points(tmp_path_factory.mktemp("site"), monkeypatch)
    yield
    registry._load_entry_points.cache_clear()


def strip_timings(records):
    return [{key: value for key, value in record.items() if not key.endswith("_seconds")} for record in records]


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
