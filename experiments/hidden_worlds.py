"""Uncertain initial states: agreement with human ratings, accuracy on simulated agents, and time by state count.

The ratings are those of Ying et al. (2024). Each case has `statements.txt`, with one formula per line, and their mean
human ratings in `statements.csv`. Cases of one maze share a name prefix.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from sips_up.agents import Agent, WorldSense
from sips_up.agents.presets import DEFAULT_AGENT, HUMAN_AGENT
from sips_up.experiments.common import DATA_DIRECTORY, find_dataset_directory, out_option, seed_option, write_results
from sips_up.loading import Source, find_cases, load_task, read_case, read_observations
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.result import recognize
from sips_up.simulation.simulator import Simulator

PUBLISHED = {"goals": 0.932, "statements": 0.921}
PARAMETER_GRID = [WorldSense(1.0, x, y) for x, y in product((0.3, 0.45, 0.6, 0.8, 1.2), (1.0, 0.01))]
_SIMULATED_STEPS = 25
_CORRIDOR_DOMAIN = """(define (domain corridor) (:predicates (at ?a) (next ?a ?b) (key-in ?a) (has-key))
  (:action go :parameters (?a ?b) :precondition (and (at ?a) (or (next ?a ?b) (next ?b ?a)))
    :effect (and (at ?b) (not (at ?a))))
  (:action take :parameters (?a) :precondition (and (at ?a) (key-in ?a))
    :effect (and (has-key) (not (key-in ?a)))))"""


class Stimulus(NamedTuple):
    """A hidden-keys case with the statements that people rated, and their mean ratings."""

    maze: str
    task: Task
    observations: list[Observation]
    statements: list[str]
    ratings: tuple[Floats, Floats]  # of goals and of statements; a row's first column is its step


type Pairs = tuple[Floats, Floats]  # for goals and for statements, each as [model or human, rating]


def read_stimulus(directory: Path) -> Stimulus:
    """Return the case in `directory`, with its statements (formulas about the state) and its human ratings."""
    case = read_case(directory)
    task = load_task(case.domain, case.problem, case.goals)
    goal_ratings, statement_ratings = (
        np.loadtxt(directory / name, delimiter=",", skiprows=1, ndmin=2)
        for name in ("judgements.csv", "statements.csv")
    )
    statements = (directory / "statements.txt").read_text(encoding="utf-8").splitlines()
    observations = read_observations(task, case.observations)
    return Stimulus(directory.name.partition("_")[0], task, observations, statements, (goal_ratings, statement_ratings))


def predict_ratings(stimulus: Stimulus, agent: Agent, seed: int) -> Pairs:
    """Return the model's and people's ratings of `stimulus`, as a [model or human, rating] array per rating type.

    The first array is for goals, and the second for statements, which are formulas about the state. The model is `sips`
    with `agent`. As in Ying et al. (2024), its rating of a statement is the posterior under a prior of 0.5.
    """
    goal_ratings, statement_ratings = stimulus.ratings
    goal_steps = goal_ratings[:, 0].astype(int)
    statement_steps = statement_ratings[:, 0].astype(int)
    observations = stimulus.observations[: max(*goal_steps, *statement_steps)]
    result = recognize(stimulus.task, observations, agent=agent, queries=stimulus.statements, seed=seed)
    probabilities = np.transpose([result.queries[text] for text in stimulus.statements])
    true_ratio = probabilities[statement_steps] / probabilities[0]
    false_ratio = (1 - probabilities[statement_steps]) / (1 - probabilities[0])
    return (
        np.array([result.posteriors[goal_steps].ravel(), goal_ratings[:, 1:].ravel()]),
        np.array([(true_ratio / (true_ratio + false_ratio)).ravel(), statement_ratings[:, 1:].ravel()]),
    )


def compute_correlations(predictions: Sequence[Pairs]) -> dict[str, float]:
    """Return Pearson's r between model and human ratings, for goals and for statements about the state.

    `predictions` has the result of `predict_ratings` for each stimulus, and all are pooled.
    """
    rating_groups = zip(PUBLISHED, zip(*predictions, strict=True), strict=True)
    return {name: float(np.corrcoef(np.hstack(pairs))[0, 1]) for name, pairs in rating_groups}


def cross_validate(stimuli: Sequence[Stimulus], seed: int) -> dict[str, Any]:
    """Return the leave-one-maze-out correlations with human ratings of `stimuli`, and the parameters for each maze.

    Each maze is scored with the `world_sense` in `PARAMETER_GRID` that has the highest sum of r on the other mazes.
    """
    agents = (replace(HUMAN_AGENT, world_sense=config) for config in PARAMETER_GRID)
    predictions = [[predict_ratings(stimulus, agent, seed) for stimulus in stimuli] for agent in agents]
    held_out, best_configs = [], []
    for maze in dict.fromkeys(stimulus.maze for stimulus in stimuli):
        test_indices, train_indices = (
            [index for index, stimulus in enumerate(stimuli) if (stimulus.maze == maze) == is_test]
            for is_test in (1, 0)
        )
        best_index = np.argmax(
            [sum(compute_correlations([pairs[index] for index in train_indices]).values()) for pairs in predictions]
        )
        held_out += [predictions[best_index][index] for index in test_indices]
        best_configs.append(asdict(PARAMETER_GRID[best_index]))
    return {**compute_correlations(held_out), "chosen": best_configs}


def measure_step_times(stimuli: Sequence[Stimulus], seed: int) -> dict[str, float]:
    """Return the mean and 95th percentile of the step time on `stimuli`, and the median start time, in ms."""
    results = [
        recognize(stimulus.task, stimulus.observations, agent="human", queries=stimulus.statements, seed=seed)
        for stimulus in stimuli
    ]
    step_ms = 1e3 * np.concatenate([result.step_seconds for result in results])
    start_ms = 1e3 * np.median([result.start_seconds for result in results])
    return {"mean": step_ms.mean(), "95th percentile": np.percentile(step_ms, 95), "start": start_ms}


def compute_simulated_losses(stimuli: Sequence[Stimulus], seed: int) -> dict[str, dict[str, float]]:
    """Return the mean log losses of the goal and the hidden facts, for simulated agents in the mazes of `stimuli`.

    The default agent model is scored with and without `world_sense`, its use of whole plans to distinguish initial
    states. Only the first `_SIMULATED_STEPS` steps of runs that reach their goal count.
    """
    agents = {"default": DEFAULT_AGENT, "kinds alone": replace(DEFAULT_AGENT, world_sense=None)}
    losses: dict[str, list[Floats]] = defaultdict(list)
    for task, policy in product(
        {stimulus.maze: stimulus.task for stimulus in stimuli}.values(), ("optimal", "bounded")
    ):
        simulator = Simulator(task, policy, seed=seed, max_steps=100)
        runs = (simulator.run() for _ in range(20))
        for run in [run for run in runs if run.outcome == "reached"][:2]:
            assert task.uncertainty
            hidden_facts, observations = task.uncertainty.facts, run.observations[:_SIMULATED_STEPS]
            # Each query gives the current value of every hidden fact, which identifies one initial state.
            queries = [
                " ".join(task.facts[fact] if fact in state else f"(not {task.facts[fact]})" for fact in hidden_facts)
                for state in run.states[: len(observations) + 1]
            ]
            for name, agent in agents.items():
                result = recognize(task, observations, agent=agent, queries=queries, seed=seed)
                state_probabilities = [result.queries[text][row] for row, text in enumerate(queries)]
                step_losses = -np.log(np.array([result.posteriors[:, run.goal], state_probabilities]).clip(1e-12))
                losses[f"{policy}, {name}"].append(step_losses[:, 1:].mean(axis=1))
            losses[f"{policy}, prior"].append(step_losses[:, 0])
    return {name: dict(zip(("goal", "world"), np.mean(values, axis=0), strict=True)) for name, values in losses.items()}


def measure_scaling(seed: int) -> dict[str, dict[str, float]]:
    """Return the start time and mean step time in ms with `seed`, by the number of possible initial states.

    The task is a 40-cell corridor in which each of the last 1, 4, 8 or 30 cells may hold a key.
    """
    cells = [f"c{index}" for index in range(40)]
    adjacency_facts = " ".join(f"(next c{i} c{i + 1})" for i in range(39))
    lines = [*(f"(go c{i} c{i + 1})" for i in range(5, 39)), "(take c39)"]
    timings = {}
    for unknown_count in 1, 4, 8, 30:
        init = f"(at c5) {adjacency_facts} {' '.join(f'(unknown (key-in {cell}))' for cell in cells[-unknown_count:])}"
        problem = f"(define (problem p) (:objects {' '.join(cells)}) (:init {init}))"
        task = load_task(Source(_CORRIDOR_DOMAIN), Source(problem), ["(has-key)", "(at c0)", "(at c20)"])
        result = recognize(task, lines, seed=seed)
        times = {"start": result.start_seconds, "step": float(np.mean(result.step_seconds))}
        timings[f"2^{unknown_count} worlds"] = {name: 1e3 * seconds for name, seconds in times.items()}
    return timings


@click.command()
@out_option
@seed_option
@click.option("--data", required=True, type=DATA_DIRECTORY, help="The hidden-keys cases.")
@click.option("--quick", is_flag=True, help="Only the agreement of the human agent, on one seed.")
def command(out: Path, seed: int, data: Path, quick: bool) -> None:
    """Correlate goals and statements with people's ratings, and time the filter."""
    stimuli = [read_stimulus(path) for path in find_cases([find_dataset_directory(data, "hidden-keys")])]

    def score_agent(agent: Agent, seed: int) -> dict[str, float]:
        """Return the correlations of the ratings under `agent` with people's, for goals and for statements."""
        return compute_correlations([predict_ratings(stimulus, agent, seed) for stimulus in stimuli])

    results: dict[str, Any] = {"published": PUBLISHED, "human": score_agent(HUMAN_AGENT, seed)}
    if not quick:
        results |= {
            f"human, seed {run_seed}": score_agent(HUMAN_AGENT, run_seed) for run_seed in range(seed + 1, seed + 5)
        }
        results["human, cross-validated"] = cross_validate(stimuli, seed)
        results["human, kinds alone"] = score_agent(replace(HUMAN_AGENT, world_sense=None), seed)
        results["default"] = score_agent(DEFAULT_AGENT, seed)
        results["human, ms a step"] = measure_step_times(stimuli, seed)
        results |= {f"log loss, {name}": row for name, row in compute_simulated_losses(stimuli, seed).items()}
        results |= {f"ms, {name}": row for name, row in measure_scaling(seed).items()}
    write_results(out, {"format": 1, "seed": seed, **results})
    for name, row in results.items():
        cells = (f"{key} {value:.3f}" for key, value in row.items() if isinstance(value, float))
        click.echo(f"{name:<34}{'  '.join(cells)}")
