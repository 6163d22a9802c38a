"""The closed loop of one person, one sensor and one robot, in which the person and the robot alternate steps."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sips_up.assistance.advisor import Advisor
from sips_up.experiments.assistance.people import WAIT, Person, Scene
from sips_up.experiments.assistance.sensors import Classifier, look_alikes
from sips_up.planning.multi_agent import find_other_agent_actions
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.sips import Sips

MAX_STEPS = 80  # an episode ends after this many steps of the person, even if the goal does not hold


class Environment:
    """A task with its class of simulated person, and the state space, advisor and observers that its episodes share."""

    def __init__(self, task: Task, person_class: type[Person]) -> None:
        """Build the state space of `task`. `person_class` scripts the simulated person, and names both actors."""
        self.task, self.person_class, self.space = task, person_class, Space(task)
        self.person_name, self.robot_name = person_class.actor_names
        self._observers: dict[str, Sips] = {}

    @cached_property
    def confusable_actions(self) -> dict[str, list[str]]:
        """For each action name of the person, the action names that the sensor can misread it as."""
        return look_alikes(self.task, self.person_name)

    @cached_property
    def advisor(self) -> Advisor:
        """The `Advisor` that ranks the robot's actions by the person's cost saved, given a state and a goal."""
        return Advisor(self.task, find_other_agent_actions(self.task, self.robot_name))

    def get_reset_observer(self, **settings: Any) -> Sips:
        """Return a `Sips` observer of the person with `settings`, restarted at its prior.

        Calls with equal `settings` return the same object, so each call discards the belief of the previous episode.
        """
        if (key := repr(settings)) not in self._observers:
            self._observers[key] = Sips(self.task, others=[self.robot_name], **settings)
        self._observers[key].restart()
        return self._observers[key]


class Trial(NamedTuple):
    """The inputs that determine the person's and the sensor's random draws, so that conditions are paired."""

    environment: Environment
    goal: int  # the person's true goal, as an index into `task.goals`
    seed: Sequence[int]


class Episode(NamedTuple):
    """The goal posteriors and latencies of one run of the closed loop."""

    posteriors: Floats  # [row, goal]: before the person's first step and after each
    seconds: list[float]  # the time to process each observation, including any robot decision that follows it

    @property
    def step_count(self) -> int:
        """The number of steps that the person took, waits included; the robot's steps do not count."""
        return len(self.posteriors) - 1


type RobotPolicy = Callable[[Scene, Sips | None], list[str]]  # returns the robot's preferred actions, best first


def choose_no_action(scene: Scene, observer: Sips | None) -> list[str]:
    """Return no actions for any `scene`: the policy of a robot that always waits."""
    return []


def run_episode(
    trial: Trial,
    robot_policy: RobotPolicy,
    observer: Sips | None = None,
    sensor: str = "perfect",
    clock: Callable[[], float] = time.thread_time,
    checkpoint_path: Path | None = None,
) -> Episode:
    """Simulate `trial` until its goal holds or the person has taken `MAX_STEPS`; return the posteriors and latencies.

    After each step of the person, the robot takes the first applicable action that `robot_policy` returns, or waits.
    `observer` receives the robot's actions exactly and the person's through `sensor`, one of `SENSORS`. It is saved to
    `checkpoint_path`, if given, after each observation. Latencies are differences of `clock`, in seconds. If `observer`
    is None, every posterior is uniform and there are no latencies.
    """
    environment, goal, seed = trial
    scene = Scene(environment.space)
    person = environment.person_class(environment.task, goal, [*seed, 0])
    classifier = Classifier(environment.confusable_actions, [*seed, 1])
    uniform_prior = np.full(len(environment.task.goals), 1 / len(environment.task.goals))
    posteriors, seconds = [uniform_prior], list[float]()

    def report_observation(line: str | None) -> None:
        """Pass `line` to the observer, save any checkpoint, and record the latency; skip if either is None."""
        start_time = clock()
        if observer and line:
            observer.observe(line)
            if checkpoint_path:
                observer.save(checkpoint_path)
            seconds.append(clock() - start_time)

    while not scene.reached(goal) and len(posteriors) <= MAX_STEPS:
        action = person.act(scene)
        scene.take(action)
        report_observation(line := classifier.read(action).line(sensor))
        posteriors.append(observer.posterior if observer else uniform_prior)
        if scene.reached(goal):
            break
        start_time, applicable_actions = clock(), scene.possible(environment.robot_name)
        ranked_actions = robot_policy(scene, observer)
        if observer:
            seconds.append(clock() - start_time + (seconds.pop() if line else 0.0))
        wait_action = next(
            (candidate for candidate in applicable_actions if candidate == f"(wait {environment.robot_name})"), WAIT
        )
        action = next(
            (candidate for candidate in ranked_actions if candidate in applicable_actions or candidate == WAIT), WAIT
        )
        action = wait_action if action == WAIT else action
        scene.take(action)
        report_observation(None if action == WAIT else action)
    return Episode(np.array(posteriors), seconds)
