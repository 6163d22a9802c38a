"""The `assistance` experiment: the accuracy lost to a noisy sensor, and the steps that a robot's help saves."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from sips_up import pddl
from sips_up.evaluation.metrics import Scores, compute_calibration, compute_prefix_rows, compute_scores
from sips_up.experiments.assistance.episodes import (
    MAX_STEPS,
    Environment,
    Episode,
    RobotPolicy,
    Trial,
    choose_no_action,
    run_episode,
)
from sips_up.experiments.assistance.people import WAIT, Cook, Host, Scene
from sips_up.experiments.assistance.sensors import SENSORS
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    seed_option,
    write_results,
)
from sips_up.loading import load_task
from sips_up.recognition.result import Result
from sips_up.recognition.sips import Sips

PARTS = "perception", "help", "latency"
# The settings of each timed loop, and whether it saves a checkpoint after every line.
LATENCY_CONDITIONS: dict[str, tuple[dict[str, Any], bool]] = {
    "3 ms": ({"time_limit": 0.003}, False),
    "3 ms, explain": ({"time_limit": 0.003, "explain": True}, False),
    "2 ms, explain, checkpoint": ({"time_limit": 0.002, "explain": True}, True),
}
_HALF_PREFIX_INDEX = 2  # the index of 0.5 in `PREFIX_FRACTIONS`
_CASE_FILES = "domain.pddl", "template.pddl", "hyps.dat"

type MetricsByCondition = dict[str, dict[str, Any]]  # by condition, then by measure


def evaluate_sensors(trials: Sequence[Trial]) -> MetricsByCondition:
    """Return the goal recognition metrics on `trials` for each of `SENSORS`, with a robot that always waits.

    They are the precision halfway through an episode, the mean log loss over `PREFIX_FRACTIONS`, and two [confidence or
    precision, sample] arrays for calibration: "steps" over all steps, and "prefixes". Every sensor is scored at the
    same steps of the same episodes.
    """
    metrics = {}
    for sensor in SENSORS:
        prefix_scores, step_scores = [], []
        for trial in trials:
            episode = run_episode(trial, choose_no_action, trial.environment.get_reset_observer(), sensor)
            goals = trial.environment.task.goal_names
            result = Result(goals, episode.posteriors, "sips", true_goal=trial.goal)
            prefix_scores.append(compute_scores(result, compute_prefix_rows(episode.step_count)))
            step_scores.append(compute_scores(result, range(1, episode.step_count + 1)))
        stacked_scores = Scores(*np.array(prefix_scores).transpose(1, 0, 2))
        metrics[sensor] = {
            "precision at the half": stacked_scores.precision[:, _HALF_PREFIX_INDEX].mean(),
            "log loss": -np.log(stacked_scores.p).mean(),
            "steps": np.hstack([(scored.confidence, scored.precision) for scored in step_scores]),
            "prefixes": np.hstack([(scored.confidence, scored.precision) for scored in prefix_scores]),
        }
    return metrics


def create_advice_policy(choose_goal: Callable[[Sips], int | None]) -> RobotPolicy:
    """Return a robot policy that ranks the robot's actions by `observer.suggest`, best first.

    `choose_goal(observer)` returns the index in `task.goal_names` of the one goal to help with. If it returns None, the
    actions are ranked by their expected saving over the observer's whole goal posterior.
    """

    def rank_actions(scene: Scene, observer: Sips | None) -> list[str]:
        """Return the names of the robot actions that `observer` suggests, best first. `scene` is unused."""
        assert observer
        return [action for action, _ in observer.suggest(choose_goal(observer))]

    return rank_actions


def _run_with_scripted_helper(trial: Trial) -> Episode:
    """Return the episode of `trial` with a robot that knows the goal and follows the person's scripted routine."""
    environment, goal, seed = trial
    helper = environment.person_class(environment.task, goal, [*seed, 0], True)
    return run_episode(trial, lambda scene, _: [helper.act(scene)])


def iterate_helper_episodes(trial: Trial) -> Iterator[tuple[str, Episode]]:
    """Run `trial` once with each of six robot policies, and yield the policy's name and the episode.

    "none" waits and "random" acts at random. The two "told" robots know the true goal and state. "likeliest goal" helps
    with an observer's most probable goal, and "suggest" uses its whole posterior.
    """
    environment, goal, seed = trial
    rng = np.random.default_rng([*seed, 2])
    yield "none", run_episode(trial, choose_no_action)
    yield (
        "random",
        run_episode(trial, lambda scene, _: [str(rng.choice([*scene.possible(environment.robot_name), WAIT]))]),
    )
    yield "told, by routine", _run_with_scripted_helper(trial)
    one_hot_posterior = np.eye(len(environment.task.goals))[[goal]]
    yield (
        "told",
        run_episode(
            trial, lambda scene, _: [*dict(environment.advisor.suggest_actions([scene.state], one_hot_posterior))]
        ),
    )
    map_goal_policy = create_advice_policy(lambda observer: int(observer.posterior.argmax()))
    yield ("likeliest goal", run_episode(trial, map_goal_policy, environment.get_reset_observer(), "confidences"))
    yield (
        "suggest",
        run_episode(trial, create_advice_policy(lambda _: None), environment.get_reset_observer(), "confidences"),
    )


def measure_saved_steps(trials: Sequence[Trial]) -> MetricsByCondition:
    """Return, for each robot policy, the person's mean step count on `trials` and the steps saved against no help.

    "gave up" is the fraction of episodes that reach `MAX_STEPS`. "paired" has, for each trial, the policy's step count
    minus that of the policy "suggest".
    """
    step_counts = [{robot: episode.step_count for robot, episode in iterate_helper_episodes(trial)} for trial in trials]
    means = {robot: np.mean([counts[robot] for counts in step_counts]) for robot in step_counts[0]}
    return {
        robot: {
            "steps": mean,
            "saved": means["none"] - mean,
            "gave up": np.mean([counts[robot] >= MAX_STEPS for counts in step_counts]),
            "paired": [counts[robot] - counts["suggest"] for counts in step_counts],
        }
        for robot, mean in means.items()
    }


def measure_latency(trials: Sequence[Trial], clock: Callable[[], float]) -> MetricsByCondition:
    """Run `trials` with an assisting robot under each of `LATENCY_CONDITIONS`, and return each condition's metrics.

    "milliseconds" has the latency of each observation, by `clock`, which returns seconds. "saved" is the mean number of
    the person's steps that the robot saves, and "saved if told" the same for a scripted robot that knows the goal.
    """

    def get_suggested_actions(scene: Scene, observer: Sips | None) -> list[str]:
        """Return the robot actions suggested in the diagnostics of `observer`, or else run `observer.suggest`."""
        assert observer
        return list(observer.diagnostics.get("suggestions") or dict(observer.suggest()))

    metrics = {}
    unaided_steps = np.mean([run_episode(trial, choose_no_action).step_count for trial in trials])
    oracle_saving = unaided_steps - np.mean([_run_with_scripted_helper(trial).step_count for trial in trials])
    for name, (settings, should_checkpoint) in LATENCY_CONDITIONS.items():
        with TemporaryDirectory() as directory:
            path = Path(directory, "checkpoint") if should_checkpoint else None
            episodes = [
                run_episode(
                    trial,
                    get_suggested_actions,
                    trial.environment.get_reset_observer(**settings),
                    "confidences",
                    clock,
                    path,
                )
                for trial in trials
            ]
        metrics[name] = {
            "saved": unaided_steps - np.mean([episode.step_count for episode in episodes]),
            "saved if told": oracle_saving,
            "milliseconds": 1e3 * np.concatenate([episode.seconds for episode in episodes]),
        }
    return metrics


def summarise_runs(runs: list[MetricsByCondition]) -> dict[str, dict[str, Any]]:
    """Return each metric's mean and standard deviation over `runs`, which has one entry per seed, by condition.

    Calibration, paired differences and latencies pool all seeds.
    """
    summary: dict[str, dict[str, Any]] = {}
    for condition in runs[0]:
        values_by_metric = {name: [run[condition][name] for run in runs] for name in runs[0][condition]}
        pooled: dict[str, Any] = {}
        for row_set in ("steps", "prefixes") if "prefixes" in values_by_metric else ():
            confidences, outcomes = np.hstack(values_by_metric.pop(row_set))
            pooled[f"calibration error, {row_set}"] = compute_calibration(confidences, outcomes).error
            # The draws estimate the calibration error of a perfectly calibrated recogniser at this sample size.
            draws = np.random.default_rng(0).random((200, len(confidences))) < confidences
            pooled[f"by chance, {row_set}"] = np.mean([compute_calibration(confidences, draw).error for draw in draws])
            pooled[f"overconfidence, {row_set}"] = confidences.mean() - outcomes.mean()
        if "paired" in values_by_metric:
            differences = np.concatenate(values_by_metric.pop("paired"))
            pooled["lead of suggest"] = differences.mean()
            pooled["its standard error"] = differences.std() / np.sqrt(max(len(differences) - 1, 1))
        if "milliseconds" in values_by_metric:
            times = np.concatenate(values_by_metric.pop("milliseconds"))
            pooled["median ms"], pooled["99th percentile ms"] = np.percentile(times, [50, 99])
            pooled["share within 10 ms"] = np.mean(times <= 10)
        summary[condition] = {
            name: {"mean": np.mean(values), "sd": np.std(values, ddof=len(values) > 1), "seeds": values}
            for name, values in values_by_metric.items()
        } | {name: {"mean": value} for name, value in pooled.items()}
    if "told" in summary:
        max_saving = max(summary[robot]["saved"]["mean"] for robot in ("told", "told, by routine"))
        for metrics in summary.values():
            metrics["share of the better told robot"] = {"mean": metrics["saved"]["mean"] / max_saving}
    return summary


def load_environments(data_directory: Path | None) -> dict[str, list[Environment]]:
    """Return the environments by name: the kitchen and, if `data_directory` is given, each distinct household task."""
    environments = {"kitchen": [Environment(load_task(*pddl.problem_files("kitchen", "breakfast")), Cook)]}
    if data_directory:
        directory = find_dataset_directory(find_dataset_directory(data_directory, "instructions"), "household")
        cases = [
            [goals_file.parent / name for name in _CASE_FILES] for goals_file in sorted(directory.glob("*/hyps.dat"))
        ]
        distinct_problems = {tuple(path.read_bytes() for path in files): files for files in cases}
        if not distinct_problems:
            raise click.BadParameter(f"{directory} holds no cases", param_hint="--data")
        environments["household"] = [Environment(load_task(*files), Host) for files in distinct_problems.values()]
    return environments


def create_trials(environments: list[Environment], trial_count: int, seed: int) -> list[Trial]:
    """Return `trial_count` trials that cycle through `environments`, and through each one's goals in a random order."""
    rng = np.random.default_rng(seed)
    goal_cycles = {
        environment: cycle(rng.permutation(len(environment.task.goals)).tolist()) for environment in environments
    }
    return [
        Trial(environment, next(goal_cycles[environment]), [seed, index])
        for index, environment in enumerate(islice(cycle(environments), trial_count))
    ]


@click.command()
@click.option("--data", type=DATA_DIRECTORY, help="The household cases. Without it, the kitchen alone.")
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, help="By default all.")
@click.option("--episodes", default=120, type=click.IntRange(min=1), show_default=True,
              help="Episodes per seed and environment.")  # fmt: skip
@click.option("--seeds", default=3, type=click.IntRange(min=1), show_default=True,
              help="Number of seeds, counting from --seed.")  # fmt: skip
@click.option("--wall-clock", is_flag=True, help="Time steps by the wall clock, not by CPU time.")
@seed_option
@out_option
def command(
    data: Path | None, parts: Sequence[str], episodes: int, seeds: int, wall_clock: bool, seed: int, out: Path
) -> None:
    """Observe simulated people through a noisy sensor, and assist them.

    --data holds the household cases of CLIPS as case directories under household/. People follow scripted routines, and
    take a random action at 5% of steps. The sensor misses 10% of actions, and misreads 10% by changing one argument.
    With confidences it gives its guess and a runner-up, one of which is right. Every condition has the same simulated
    people, and no robot asks questions.
    """
    latency_part = partial(measure_latency, clock=time.perf_counter if wall_clock else time.thread_time)
    part_functions: dict[str, Callable[[Sequence[Trial]], MetricsByCondition]]
    part_functions = {"perception": evaluate_sensors, "help": measure_saved_steps, "latency": latency_part}
    results: dict[str, Any] = {"episodes": episodes, "seeds": list(range(seed, seed + seeds))}
    logger, tables = logging.getLogger("sips_up"), []
    previous_level = logger.level
    logger.setLevel(logging.ERROR)  # most episodes would warn of a missed step
    try:
        for name, environments in load_environments(data).items():
            for part in parts or PARTS:
                runs = [
                    part_functions[part](create_trials(environments, episodes, run_seed))
                    for run_seed in results["seeds"]
                ]
                metrics = results.setdefault(name, {})[part] = summarise_runs(runs)
                header = [f"{name}: {part}", *next(iter(metrics.values()))]
                rows = [[key, *map(_format_metric, row.values())] for key, row in metrics.items()]
                tables.append(format_markdown_table(header, rows))
                click.echo(tables[-1])
    finally:
        logger.setLevel(previous_level)
    write_results(out, results)
    (out / "tables.md").write_text("\n".join(tables), encoding="utf-8")


def _format_metric(metric: dict[str, Any]) -> str:
    """Return the mean in `metric` as text, with ± its standard deviation if it has one."""
    return f"{metric['mean']:.3f}" + (f" ± {metric['sd']:.3f}" if "sd" in metric else "")
