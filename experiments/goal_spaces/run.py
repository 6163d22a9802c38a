"""Accuracy, time and memory with very many goals.

\b
words      people spell any of 145 to 807 words; needs --data
lists      simulated agents with about 150 goals: filtering the active goals against filtering all
marginals  sampled goal sets against the same sets listed, and against filtering all of them
scale      long lists and large goal spaces, each in its own process
"""

import logging
import resource
import time
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, permutations
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up import Source, Subsets, load_task, pddl, recognize, simulate, start
from sips_up.compilation.clock import read_cpu_seconds
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    seed_option,
    write_results,
)
from sips_up.experiments.goal_spaces.episodes import (
    Episode,
    read_open_word_episodes,
    simulate_episodes,
    simulate_maze_episodes,
)
from sips_up.experiments.performance.scale import TaskFiles, generate_towers, generate_trajectory, run_in_subprocess
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.tracking.active_set import DEFAULT_ACTIVE_SET_SIZE

type Rows = dict[str, dict[str, float]]

_SEED_COUNT = 5
_FULL_ACTIVE_SET_SIZE = 1000  # a value of `shortlist` at which every goal is active
_ACTIVE_SET_SIZES = DEFAULT_ACTIVE_SET_SIZE, _FULL_ACTIVE_SET_SIZE
_EPISODE_COUNT_DIVISOR = 6  # there are many goal lists, so each gets fewer episodes
# Each value is the block count, the goal count (for sets, the maximum number of `on` facts), and the settings.
_SCALE_CONFIGS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "1,000 goals": (10, 1000, {}),
    "1,000 goals, limit 10 ms": (10, 1000, {"time_limit": 0.01}),
    "1,000 goals, explained": (10, 1000, {"explain": True}),
    "1,000 goals, 40,000 actions, gaps": (141, 1000, {"gaps": True}),
    "100,000 goals": (14, 135_000, {}),
    "10^9 sets": (12, 6, {}),
    "10^20 sets": (20, 12, {}),
}
_STEP_COUNT = 100


def score_episodes(episodes: Iterable[Episode], **settings: Any) -> dict[str, float]:
    """Return the true goal's probability, the log loss and the ms per step of `recognize` on `episodes`.

    The first two are averaged over each episode's `scored_rows`, then over episodes. `settings` go to `recognize`.
    """
    true_probs, seconds = [], []
    for episode in episodes:
        result = recognize(episode.task, episode.actions, prior=episode.prior, **settings)
        goal_ids = np.array(episode.task.goal_ids)
        probabilities = [
            result.posteriors[row, goal_ids == goal_ids[episode.true_goals[row - 1]]].sum()
            for row in episode.scored_rows
        ]
        true_probs.append(np.array(probabilities))
        seconds += result.step_seconds
    return {
        "P": float(np.mean([probabilities.mean() for probabilities in true_probs])),
        "log loss": float(np.mean([-np.log(probabilities).mean() for probabilities in true_probs])),
        "ms a step": 1e3 * float(np.mean(seconds)),
    }


def evaluate_open_words(data_directory: Path, seed: int) -> Rows:
    """Return rows of `score_episodes` on the people who spell words with letter blocks, in `data_directory`.

    There is a row for each of five seeds from `seed`, one for their mean, and one in which the full filter tracks every
    goal instead of only the most probable.
    """
    episodes = list(read_open_word_episodes(find_dataset_directory(data_directory, "open-words")))
    rows = {f"seed {run_seed}": score_episodes(episodes, seed=run_seed) for run_seed in range(seed, seed + _SEED_COUNT)}
    mean = {metric: float(np.mean([row[metric] for row in rows.values()])) for metric in rows[f"seed {seed}"]}
    return rows | {"mean": mean, "no shortlist": score_episodes(episodes, seed=seed, shortlist=_FULL_ACTIVE_SET_SIZE)}


def evaluate_goal_lists(count: int, seed: int) -> Rows:
    """Compare filtering only the most probable goals ("shortlist") with filtering all ("filter"), on over 100 goals.

    Return a row of scores for each group of simulated episodes, with all actions observed and with half. `count` scales
    the number of episodes, whose seed differs from those of the goal scorer's fit. The standard error is that of the
    paired difference in log loss.
    """
    episodes = chain(
        simulate_episodes(-(-count // _EPISODE_COUNT_DIVISOR), seed + 2),
        simulate_maze_episodes(count // 2 + 1, seed + 2),
    )
    large_episodes = [episode for episode in episodes if len(episode.task.goals) > 100]
    rng = np.random.default_rng(seed)
    scores_by_group: dict[str, list[list[float]]] = {}
    for gaps in (False, True):
        for episode in [_drop_half_of_actions(episode, rng) for episode in large_episodes] if gaps else large_episodes:
            pruned_scores, full_scores = (
                score_episodes([episode], seed=seed, shortlist=size, gaps=gaps) for size in _ACTIVE_SET_SIZES
            )
            for name in ("all", episode.population):
                group_scores = scores_by_group.setdefault(name + ", half seen" * gaps, [])
                group_scores.append(
                    [scores[metric] for metric in pruned_scores for scores in (pruned_scores, full_scores)]
                )
    names = [f"{metric}, {method}" for metric in pruned_scores for method in ("shortlist", "filter")]
    return {
        f"{name} ({len(group_scores)})": dict(zip(names, np.mean(group_scores, axis=0).tolist(), strict=True))
        | {"standard error": float(np.std([row[2] - row[3] for row in group_scores]) / np.sqrt(len(group_scores)))}
        for name, group_scores in scores_by_group.items()
    }


def _drop_half_of_actions(episode: Episode, rng: np.random.Generator) -> Episode:
    """Return a copy of `episode` with a random half of its actions, in order, and a scored row after each."""
    action_count = len(episode.actions)
    observed_steps = np.sort(rng.choice(action_count, action_count // 2, replace=False)).tolist()
    actions = [episode.actions[step] for step in observed_steps]
    goals = [episode.true_goals[step] for step in observed_steps]
    return episode._replace(actions=actions, true_goals=goals, scored_rows=list(range(1, len(observed_steps) + 1)))


def _iterate_goal_spaces() -> Iterator[tuple[str, Task, list[str]]]:
    """Yield (name, task, formulas) for each domain of `evaluate_marginals`. Goals are subsets of the formulas."""
    blocks_task = load_task(*pddl.problem_files("block-words", "garden"))
    letters = [atom[1] for atom in blocks_task.atoms if atom[0] == "top"]
    yield ("blocks", blocks_task, [f"(on {upper} {lower})" for upper, lower in permutations(letters, 2)])
    hosts_task = load_task(*pddl.problem_files("intrusion-detection", "office"))
    goal_predicates = ("mapped", "defaced", "robbed")
    yield (
        "hosts",
        hosts_task,
        [fact for fact, atom in zip(hosts_task.facts, hosts_task.atoms, strict=True) if atom[0] in goal_predicates],
    )


def compute_enumerated_marginals(base_task: Task, space: Subsets, actions: list[str], **settings: Any) -> Floats:
    """Return the posterior that each of `space.formulas` is part of the goal, as [row, formula]; row 0 is the prior.

    Every subset in `space` is listed as a goal of `base_task` with its prior, so that none is sampled. `actions` are
    the observations, and `settings` go to `recognize`.
    """
    subsets = [subset for size in space.sizes for subset in combinations(space.formulas, size)]
    task = base_task.copy_with_goals((" ".join(subset), space.prior(frozenset(subset))) for subset in subsets)
    membership = np.array([[formula in subset for formula in space.formulas] for subset in subsets], float)
    return recognize(task, actions, **settings).posteriors @ membership


def evaluate_marginals(count: int, seed: int) -> Rows:
    """Return the absolute errors in each formula's marginal posterior if goal subsets are sampled instead of listed.

    Each row is for one domain and size of goal space, over `count` simulated trajectories.
    """
    rng, rows = np.random.default_rng(seed), {}
    for name, base_task, formulas in _iterate_goal_spaces():
        for formula_count, max_size, settings in (
            (len(formulas), 3, {}),
            (12, 3, {"shortlist": _FULL_ACTIVE_SET_SIZE}),
        ):
            errors: list[Floats] = []
            while len(errors) < count:
                space = Subsets(rng.permutation(formulas)[:formula_count].tolist(), 1, max_size)
                goal = " ".join(rng.permutation(space.formulas)[: rng.integers(1, max_size + 1)])
                run = simulate(base_task.copy_with_goals([goal]), seed=len(errors), max_steps=30)
                if run.outcome == "reached" and run.actions:
                    enumerated = compute_enumerated_marginals(base_task, space, run.actions, seed=seed, **settings)
                    sampled = recognize(base_task.copy_with_goals([space]), run.actions, seed=seed).marginals
                    errors.append(np.abs(np.array(list(sampled.values())).T - enumerated))
            reference = "the filter on all" if settings else "the list"
            rows[f"{name}, {space.count:,} sets, against {reference}"] = {
                "mean error": float(np.mean([error.mean() for error in errors])),
                "mean of a row's worst": float(np.mean([error.max(axis=1).mean() for error in errors])),
                "worst": max(error.max() for error in errors),
            }
    return rows


def _prepare_inputs(name: str, seed: int) -> tuple[Path, Source, Source, list[str]]:
    """Return the domain, problem, goals and observation lines of the entry `name` of `_SCALE_CONFIGS`.

    The agent builds one tower after another. With gaps, every second step is observed.
    """
    (block_count, count, settings), rng = _SCALE_CONFIGS[name], np.random.default_rng(seed)
    domain, problem, goals = generate_towers(block_count, max(count, 20), rng)
    goals = list(dict.fromkeys(goals))[:100_000]
    lines = generate_trajectory(load_task(*TaskFiles(domain, problem, goals[:20])), 2 * _STEP_COUNT, rng)
    if "sets" in name:
        on_formulas = "(:each (?a ?b - letter) (and (not (= ?a ?b)) (on ?a ?b)))"
        goals = [f"(:subsets 1 {count} {on_formulas})"]
    observed_lines = lines[::2] if settings.get("gaps") else lines[:_STEP_COUNT]
    return domain, problem, Source("\n".join(goals), "goals"), observed_lines


def _measure_performance(name: str, *inputs: Any) -> dict[str, float]:
    """Return the CPU times and peak memory of configuration `name`, given the `inputs` from `_prepare_inputs`."""
    *files, lines = inputs
    warmup_task = load_task(*pddl.problem_files("taxi", "river"))
    start(warmup_task, shortlist=2, time_limit=1)  # loads the imports and kernels before timing
    start_time = read_cpu_seconds()
    task = load_task(*files)
    loaded_time, observer = read_cpu_seconds(), start(task, **_SCALE_CONFIGS[name][2])
    ready_time, seconds = read_cpu_seconds(), []
    for line in lines:
        step_start = time.process_time()
        observer.observe(line)
        seconds.append(time.process_time() - step_start)
    return {
        "goals": sum(getattr(space, "count", 0) for space in task.sets.spaces) or len(task.goals),
        "load, s": loaded_time - start_time,
        "start, s": ready_time - loaded_time,
        "ms a step": 1e3 * float(np.mean(seconds)),
        "99th percentile": 1e3 * float(np.quantile(seconds, 0.99)),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def measure_scaling(seed: int) -> Rows:
    """Return the times and peak memory of each of `_SCALE_CONFIGS` with `seed`, measured in separate processes."""
    return {
        name: run_in_subprocess(_measure_performance, name, *run_in_subprocess(_prepare_inputs, name, seed))
        for name in _SCALE_CONFIGS
    }


@click.command(help=__doc__)
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice(["words", "lists", "marginals", "scale"]),
    help="May be repeated.  [default: all]",
)
@click.option("--data", type=DATA_DIRECTORY, help="A directory with open-words/.")
@click.option(
    "--episodes", default=6, type=click.IntRange(min=1), help="Scales the episode count of lists and marginals."
)
@seed_option
@out_option
def command(parts: tuple[str, ...], data: Path | None, episodes: int, seed: int, out: Path) -> None:
    """Run the selected `parts` of the experiment with many goals, or by default all, and write results to `out`."""
    if "words" in parts and not data:
        raise click.UsageError("--part words requires --data")
    logging.getLogger("sips_up").setLevel(logging.ERROR)  # some goals are unreachable
    part_functions = {
        **({"words": lambda: evaluate_open_words(data, seed)} if data else {}),
        "lists": lambda: evaluate_goal_lists(episodes, seed),
        "marginals": lambda: evaluate_marginals(episodes, seed),
        "scale": lambda: measure_scaling(seed),
    }
    results = {}
    for part in parts or part_functions:
        results[part] = rows = part_functions[part]()
        cells = [[name, *(f"{value:.3g}" for value in row.values())] for name, row in rows.items()]
        click.echo(format_markdown_table([part, *next(iter(rows.values()))], cells))
    write_results(out, results)
