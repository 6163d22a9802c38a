"""The study's trajectories: imported from the authors' repository, or simulated in the bundled problems.

Each is written as a case directory, which any sips-up command can read.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sips_up import pddl
from sips_up.errors import InputError
from sips_up.experiments.common import group_by
from sips_up.loading import Source, find_true_goal_index, load_task, read_case, read_observations, read_source
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import replay_observations
from sips_up.simulation.simulator import Simulator

MAZE_DOMAIN = "doors-keys-gems"
DOMAINS = {
    "taxi": "Taxi",
    MAZE_DOMAIN: "Doors, Keys & Gems",
    "block-words": "Block Words",
    "intrusion-detection": "Intrusion Detection",
}
SPLITS = ("optimal", "suboptimal")  # the splits of Table 1
HANDCRAFTED = "handcrafted"
MAX_STEPS = 100  # limits a simulated agent, which may never terminate with a poor heuristic
_MAX_GOALS_PER_DOMAIN = 20  # the maximum in the authors' data


class Episode(NamedTuple):
    """One trajectory of the study, with the `path` of its case directory and the index of its true `goal`."""

    domain: str
    split: str
    path: Path
    task: Task
    observations: list[Observation]
    goal: int

    @property
    def name(self) -> str:
        """The case's path relative to the directory of cases: DOMAIN/SPLIT/CASE."""
        return f"{self.domain}/{self.split}/{self.path.name}"


def derive_seed(*labels: object) -> int:
    """Return a seed that depends only on `labels`, so that a run does not depend on which other runs are selected."""
    return zlib.crc32(repr(labels).encode())


def group_by_domain(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    """Return `episodes` grouped by domain name."""
    return group_by(episodes, lambda episode: episode.domain)


def sample_in_order(items: Sequence[Any], count: int, seed: int) -> list[Any]:
    """Return a random sample of up to `count` of `items`, in their original order."""
    return [items[i] for i in sorted(np.random.default_rng(seed).permutation(len(items))[:count])]


def create_paper_simulator(task: Task, seed: int, **overrides: Any) -> Simulator:
    """Return a simulator in `task` of the agent that `sips-paper` assumes, limited to `MAX_STEPS` steps.

    The agent ignores action costs by default. `overrides` are further keywords of `Simulator`.
    """
    return Simulator(task, max_steps=MAX_STEPS, seed=seed, **{"respect_costs": False, **overrides})


def import_episodes(data_directory: Path, output_directory: Path, domains: Collection[str]) -> list[Episode]:
    """Convert the authors' trajectories for `domains` to cases in `output_directory`, and return their episodes.

    `data_directory` is the authors' experiments directory, or the checkout that contains it.
    """
    if not (data_directory / "observations").is_dir() and (data_directory / "experiments").is_dir():
        data_directory = data_directory / "experiments"
    episodes = [
        _import_episode(data_directory, path, domain, split, output_directory)
        for domain in domains
        for split in (*SPLITS, HANDCRAFTED)
        for path in sorted((data_directory / "observations" / split / domain).glob("[!.]*.dat"))
    ]
    if not episodes:
        message = "no trajectories: expected the authors' observations/SPLIT/DOMAIN/*.dat"
        raise InputError(message, str(data_directory))
    return episodes


def simulate_episodes(output_directory: Path, domains: Collection[str], seed: int) -> list[Episode]:
    """Simulate trajectories for `domains`, write them as cases in `output_directory`, and return their episodes.

    As in the authors' data, each of up to `_MAX_GOALS_PER_DOMAIN` goals has one optimal and two suboptimal
    trajectories. The mazes also get their bundled cases.
    """
    return [episode for domain in domains for episode in _simulate_domain(domain, output_directory, seed)]


def _import_episode(data_directory: Path, path: Path, domain: str, split: str, output_directory: Path) -> Episode:
    """Convert the authors' trajectory file `path` to a case in `output_directory`/`domain`/`split`; return its episode.

    The file's name gives the true goal and the problem, whose PDDL is read from `data_directory`.
    """
    match = re.fullmatch(r".*_(problem_(\d+)_goal(\d+)(_\d+)?)", path.stem)
    if not match:
        raise InputError("expected a name like DOMAIN_problem_0_goal1.dat", str(path))
    name, problem_number, goal = match[1], match[2], int(match[3])
    problem = read_source(data_directory / "problems" / domain / f"{domain}_problem_{problem_number}.pddl")
    goals = read_source(data_directory / "goals" / domain / f"goals_{problem_number}.pddl")
    trace = read_source(path)
    domain_source = read_source(data_directory / "domains" / f"{domain}.pddl")
    if goal >= (goal_count := len(_load_cached_task(domain_source, problem, goals).goal_names)):
        raise InputError(f"names goal {goal}, but {goals.name} lists {goal_count}, from 0", str(path))
    return _write_case(output_directory / domain / split / name, (domain_source, problem, goals), trace, goal)


def _simulate_domain(domain: str, output_directory: Path, seed: int) -> Iterator[Episode]:
    """Write cases of `domain` to `output_directory`, and yield their episodes.

    Each sampled goal has one optimal and two suboptimal trajectories. `MAZE_DOMAIN` also gets its bundled cases.
    """
    files = {problem: tuple(map(read_source, pddl.problem_files(domain, problem))) for problem in pddl.problems(domain)}
    pairs = [
        (name, goal) for name, sources in files.items() for goal in range(len(_load_cached_task(*sources).goal_names))
    ]
    for problem, goal in sample_in_order(pairs, _MAX_GOALS_PER_DOMAIN, seed):
        task, name = _load_cached_task(*files[problem]), f"{problem}_goal{goal}"
        episode_seed = derive_seed(seed, domain, name)
        bounded_agent = create_paper_simulator(task, episode_seed)
        for relative_path, agent in {
            f"optimal/{name}": Simulator(task, "optimal", seed=episode_seed),
            f"suboptimal/{name}_0": bounded_agent,
            f"suboptimal/{name}_1": bounded_agent,
        }.items():
            trace = Source(agent.run(goal).text())
            yield _write_case(output_directory / domain / relative_path, files[problem], trace, goal)
    for name in pddl.cases(domain) if domain == MAZE_DOMAIN else ():
        case = read_case(pddl.case_folder(domain, name))
        sources = case.domain, case.problem, case.goals
        goal_index = find_true_goal_index(_load_cached_task(*sources), case)
        assert goal_index is not None
        yield _write_case(output_directory / domain / HANDCRAFTED / name, sources, case.observations, goal_index)


def _write_case(directory: Path, sources: Sequence[Source], trace: Source, goal: int) -> Episode:
    """Write a case to `directory`, which must end in DOMAIN/SPLIT/CASE, and return its episode.

    `sources` are the domain, problem and goals, `trace` has the observations, and `goal` is the true goal's index in
    `task.goal_names`. Raise InputError if `trace` is empty or has an impossible action.
    """
    task = _load_cached_task(*sources)
    observations = read_observations(task, trace)
    if not observations:
        raise InputError("the trajectory is empty", trace.name)
    replay_observations(task, observations)  # raises for an impossible action before any method runs
    texts = [*(source.text for source in sources), trace.text, f"{task.goal_names[goal]}\n"]
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in zip(("domain.pddl", "template.pddl", "hyps.dat", "obs.dat", "real_hyp.dat"), texts, strict=True):
        (directory / name).write_text(text, encoding="utf-8", newline="")
    return Episode(directory.parent.parent.name, directory.parent.name, directory, task, observations, goal)


_load_cached_task = lru_cache(64)(load_task)  # many trajectories share a problem
