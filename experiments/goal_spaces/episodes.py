"""Episodes with many goals: simulated in the bundled domains, or of people spelling words in Block Words."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sips_up import load_task, pddl
from sips_up.agents.planning_cache import get_action_name
from sips_up.experiments.performance.scale import generate_maze
from sips_up.loading import find_cases, read_case, read_prior
from sips_up.loading.loaded_cases import load_case
from sips_up.planning.search.satisficing import create_satisficer, sample_plan
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import unpack
from sips_up.probability.weights import Floats
from sips_up.simulation.simulator import Simulator

OPEN_WORDS = "open words"
_GOAL_COUNT, _MAX_STEPS, _MIN_STEPS = 150, 40, 3
_MAZE_SIDE = 15
_RANDOM_WALK_LENGTH = 60  # random steps to a state from which a goal's facts are taken
# The predicates of each domain's typical goals. The goals of Block Words are towers instead.
_GOAL_PREDICATES = {
    "block-words": (),
    "doors-keys-gems": ("has",),
    "intrusion-detection": ("mapped", "defaced", "robbed"),
    "kitchen": ("served",),
    "taxi": ("passenger-at",),
}
_GOAL_SWITCHING = {"goal_change_prob": 0.02, "fickle_prior": 0.3}
_AGENT_SETTINGS: dict[str, dict[str, Any]] = {"default": _GOAL_SWITCHING, "paper": _GOAL_SWITCHING, "bounded": {}}
_PLANNER_EPISODE_RATIO = 3  # episodes of the satisficing planner, per episode of each agent in `_AGENT_SETTINGS`


class Episode(NamedTuple):
    """An observed action sequence in a task with many goals, with its prior and true goals."""

    population: str
    task: Task
    prior: Floats
    actions: list[str]
    true_goals: list[int]  # the true goal at each step, as an index into the goal list
    scored_rows: list[int]  # the posterior rows to score; row t follows t actions


def format_tower(letters: Sequence[str]) -> str:
    """Return the Block Words goal formula of a tower with `letters` from top to bottom."""
    on = " ".join(f"(on {upper} {lower})" for upper, lower in pairwise(letters))
    return f"(top {letters[0]}) {on} (base {letters[-1]})"


def read_open_word_episodes(data_directory: Path) -> Iterator[Episode]:
    """Yield an episode for each case in `data_directory` of a person who stacks letter blocks to spell a word.

    These are the open-ended Block Words data of Zhi-Xuan et al. (2024), with hundreds of candidate words per case. Each
    case directory also has prior.txt, the goal prior, and steps.txt, the posterior rows to score. Raise InputError if a
    case has no true goal.
    """
    for directory in find_cases([data_directory]):
        case = read_case(directory)
        task = load_task(case.domain, case.problem, case.goals)
        loaded_case = load_case(case, task)
        goal, actions = loaded_case.known_goal, [observation.text for observation in loaded_case.observations]
        prior = np.array(read_prior(directory / "prior.txt"))
        scored_rows = np.loadtxt(directory / "steps.txt", int, ndmin=1).tolist()
        yield Episode(OPEN_WORDS, task, prior / prior.sum(), actions, [goal] * len(actions), scored_rows)


def simulate_episodes(count: int, seed: int) -> Iterator[Episode]:
    """Yield simulated episodes in the bundled domains, each with a long list of random candidate goals.

    In each domain, each agent model of `_AGENT_SETTINGS` gets about `count` episodes with goals of the domain's usual
    form, such as towers. Two other goal lists, of arbitrary reachable facts and of subsets of ten facts, each get a
    third as many. A satisficing planner gets `_PLANNER_EPISODE_RATIO` times as many as one agent model.
    """
    rng = np.random.default_rng(seed)
    for domain, predicates in _GOAL_PREDICATES.items():
        problems = pddl.problems(domain)
        for problem in problems:
            base_task = load_task(*pddl.problem_files(domain, problem))
            space = Space(base_task, megabytes=1)
            goal_sizes = rng.integers(1, 5, _GOAL_COUNT).tolist()
            goal_lists = {
                domain: _sample_typical_goals(base_task, predicates, rng),
                "any facts": (" ".join(_sample_reachable_facts(space, size, rng)) for size in goal_sizes),
                "subsets": _iterate_subset_goals(_sample_reachable_facts(space, 10, rng)),
            }
            for population, goals in goal_lists.items():
                task = base_task.copy_with_goals(dict.fromkeys(goals).keys())
                divisor = len(problems) * (1 if population == domain else 3)
                yield from _simulate_task_episodes(population, task, -(-count // divisor), rng)


def simulate_maze_episodes(count: int, seed: int) -> Iterator[Episode]:
    """Return about `count` episodes per agent model in a maze where any cell may be the goal.

    The goal scorer is not fitted on these.
    """
    rng = np.random.default_rng(seed)
    base_task = load_task(*generate_maze(_MAZE_SIDE, rng))
    cells = [text for text, atom in zip(base_task.facts, base_task.atoms, strict=True) if atom[0] == "agent-in"]
    return _simulate_task_episodes("maze cells", base_task.copy_with_goals(cells), count, rng)


def _simulate_task_episodes(population: str, task: Task, count: int, rng: np.random.Generator) -> Iterator[Episode]:
    """Simulate `count` runs per agent model in `task`, and yield those of `_MIN_STEPS` or more actions as episodes.

    Each has a uniform goal prior, and `population` as the label by which its scores are grouped.
    """
    uniform_prior = np.full(len(task.goal_names), 1 / len(task.goal_names))
    for actions, true_goals in _simulate_trajectories(task, count, rng):
        if len(actions) >= _MIN_STEPS:
            yield Episode(population, task, uniform_prior, actions, true_goals, list(range(1, len(actions) + 1)))


def _sample_typical_goals(task: Task, predicates: Sequence[str], rng: np.random.Generator) -> Iterator[str]:
    """Yield `_GOAL_COUNT` random goal formulas: towers if `task` has blocks, or else conjunctions over `predicates`."""
    letters = [atom[1] for atom in task.atoms if atom[0] == "top"]
    facts = [text for text, atom in zip(task.facts, task.atoms, strict=True) if atom[0] in predicates]
    max_size = 1 if "passenger-at" in predicates else max(len(facts) // 3, 3)
    for _ in range(_GOAL_COUNT):
        if letters:
            yield format_tower(rng.permutation(letters)[: rng.integers(3, 7)].tolist())
        else:
            yield " ".join(sorted(rng.permutation(facts)[: rng.integers(1, max_size + 1)]))


def _sample_reachable_facts(space: Space, count: int, rng: np.random.Generator) -> list[str]:
    """Return up to `count` facts of the state that a random walk in `space` reaches, favouring non-initial facts."""
    task, state = space.task, space.initial
    for _ in range(_RANDOM_WALK_LENGTH):
        successors = space.get_successors(state)[1]
        state = successors[rng.integers(len(successors))]
    true_facts = sorted(unpack(task, state))
    weights = np.array([0.1 if fact in task.initial else 1.0 for fact in true_facts])
    sampled_facts = rng.choice(true_facts, min(count, len(true_facts)), False, weights / weights.sum())
    return [task.facts[fact] for fact in sorted(sampled_facts)]


def _iterate_subset_goals(facts: list[str]) -> Iterator[str]:
    """Return an iterator over all conjunctions of one to three of `facts`."""
    return (" ".join(subset) for size in (1, 2, 3) for subset in combinations(facts, size))


def _simulate_trajectories(task: Task, count: int, rng: np.random.Generator) -> Iterator[tuple[list[str], list[int]]]:
    """Simulate `count` runs in `task` of each agent model, and yield each run's action names and per-step true goals.

    The goals are indices into `task.goal_names`. Then yield the same for `_PLANNER_EPISODE_RATIO * count` plans, each
    the shortest of four from the satisficing planner. All are truncated to `_MAX_STEPS` actions.
    """
    for agent, settings in _AGENT_SETTINGS.items():
        seed = int(rng.integers(2**32))
        simulator = Simulator(task, agent, max_steps=_MAX_STEPS, seed=seed, **settings)
        for _ in range(count):
            run = simulator.run()
            yield run.actions, run.goals
    space = Space(task, megabytes=1)
    planner = create_satisficer(space, rng)
    for goal in rng.integers(len(task.goals), size=_PLANNER_EPISODE_RATIO * count).tolist():
        plan = min((sample_plan(planner, space.initial, goal)[0] for _ in range(4)), key=len)
        action_names = [get_action_name(task, action) for action in plan[:_MAX_STEPS]]
        yield action_names, [task.goal_ids.index(goal)] * len(action_names)
