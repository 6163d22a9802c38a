"""Fit the feature weights of the goal scorer, which selects the active goals from a long list.

The episodes are simulated in five bundled domains, with four agent models; in one episode of five, half of the steps
are unobserved. With --data, human episodes of open-ended Block Words are included. The fit maximises the mean of log P
+ 2 P, where P is the probability of the true goal. It has several local optima and starts from the current weights, so
the cross-validated score, with each quarter of the human episodes left out, is optimistic. The held-out score is from a
generic initial value and uses no human episodes.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import minimize

from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    seed_option,
    write_results,
)
from sips_up.experiments.goal_spaces.episodes import OPEN_WORDS, Episode, read_open_word_episodes, simulate_episodes
from sips_up.planning.space import Space
from sips_up.probability.weights import Floats
from sips_up.recognition.goal_selection.scorer import (
    FEATURE_WEIGHTS,
    GOAL_CHANGE_PROB,
    WEIGHT_MATRIX,
    StepAnalyzer,
    compute_features,
    decompose_into_literals,
    update_ratios,
)

_PROBABILITY_WEIGHT = 2.0  # the coefficient of P in the objective; that of log P is 1
_HUMAN_DATA_WEIGHT = 3.0  # the weight of the human episodes, relative to one simulated population
_RIDGE_PENALTY, _FOLD_COUNT, _GAP_EPISODE_INTERVAL = 0.003, 4, 5
# The sign that each weight must have; 0 for either.
_WEIGHT_SIGNS = dict.fromkeys(FEATURE_WEIGHTS, -1) | {"secured": 1, "head_start": 1, "unmet": 0, "bias": 0}


class EpisodeFeatures(NamedTuple):
    """The goal scorer's inputs for one episode. Goals are indexed by goal id, so duplicates are merged."""

    population: str
    features: Floats  # [step, goal, feature]
    prior: Floats
    true_goals: list[int]
    scored_steps: list[int]  # indices into the step axis of `features`


def extract_episode_features(episode: Episode, observed_steps: Sequence[int]) -> EpisodeFeatures:
    """Return the features of `episode` by which the goal scorer, a cheap filter over all goals, weighs each goal.

    `observed_steps` has ascending indices into `episode.actions`; only the states after those actions are observed.
    """
    task = episode.task
    literal_goals, goals = decompose_into_literals(task.goals)
    space = Space(replace(task, goals=literal_goals), megabytes=1)
    states, analyzer = [space.initial], StepAnalyzer(space, goals, 0)
    for name in episode.actions:
        actions = getattr(task.language.read_observation(name), "actions", ())
        states.append(space.find_successor(states[-1], actions) if actions else states[-1])  # type: ignore[arg-type]
    state_pairs = pairwise([states[0], *(states[step + 1] for step in observed_steps)])
    features = np.array([compute_features(analyzer(*pair), goals) for pair in state_pairs])
    true_goals = [task.goal_ids[episode.true_goals[step]] for step in observed_steps]
    prior = np.bincount(task.goal_ids, episode.prior).astype(np.float64)
    scored_steps = [index for index, step in enumerate(observed_steps) if step + 1 in episode.scored_rows]
    return EpisodeFeatures(episode.population, features, prior, true_goals, scored_steps)


def _run_forward_pass(episode: EpisodeFeatures, weights: Floats) -> Floats:
    """Filter `episode` with the [agent type, feature] `weights`, and return the ratios of posterior to goal prior.

    The result is [row, goal, agent type], and row 0 precedes the first step.
    """
    ratios = np.full((len(episode.features) + 1, len(episode.prior), len(weights)), 1 / len(weights))
    for step, features in enumerate(episode.features):
        updated = update_ratios(ratios[step], episode.prior @ ratios[step], GOAL_CHANGE_PROB, features, weights)
        ratios[step + 1] = updated / (episode.prior @ updated).sum()
    return ratios


def compute_true_goal_probabilities(episode: EpisodeFeatures, ratios: Floats) -> Floats:
    """Return the true goal's posterior after each step of `episode`, plus 1e-12 so that its logarithm is finite.

    `ratios` is the [row, goal, agent type] array of posterior over goal prior from `_run_forward_pass`.
    """
    rows = np.arange(1, len(ratios))
    return episode.prior[episode.true_goals] * ratios[rows, episode.true_goals].sum(axis=1) + 1e-12


def compute_loss(episode: EpisodeFeatures, weights: Floats) -> tuple[float, Floats]:
    """Return the mean of -(log P + 2 P) over all steps of `episode`, and its gradient with respect to `weights`.

    P is the true goal's posterior under `weights`, which is [agent type, feature]. `episode.scored_steps` is ignored.
    """
    ratios, prior = _run_forward_pass(episode, weights), episode.prior[:, None]
    true_probs = compute_true_goal_probabilities(episode, ratios)
    predicted = (1 - GOAL_CHANGE_PROB) * ratios + GOAL_CHANGE_PROB * (episode.prior @ ratios)[:, None]
    # `adjoints` holds the loss's derivatives with respect to the posterior of each goal and agent type.
    log_gradients, adjoints = np.empty_like(ratios[1:]), np.zeros_like(ratios[0])
    for step in reversed(range(len(true_probs))):
        adjoints[episode.true_goals[step]] -= 1 / true_probs[step] + _PROBABILITY_WEIGHT
        posterior = prior * ratios[step + 1]
        adjoints -= (adjoints * posterior).sum()
        log_gradients[step] = adjoints * posterior
        adjoints *= ratios[step + 1] / (predicted[step] + 1e-300)
        adjoints = (1 - GOAL_CHANGE_PROB) * adjoints + GOAL_CHANGE_PROB * episode.prior @ adjoints
    gradient = np.tensordot(log_gradients, episode.features, ((0, 1), (0, 1)))
    return -(np.log(true_probs) + _PROBABILITY_WEIGHT * true_probs).mean(), gradient / len(true_probs)


def fit_weights(episodes: Sequence[EpisodeFeatures], initial_weights: Floats, max_iterations: int) -> Floats:
    """Return the [agent type, feature] weights that minimise `compute_loss` on `episodes`, from `initial_weights`.

    Each simulated population (data set) counts equally, and the human one `_HUMAN_DATA_WEIGHT` times as much. There is
    a ridge penalty. Weights are bounded to [-9, 9], with the signs in `_WEIGHT_SIGNS`.
    """
    population_sizes = Counter(episode.population for episode in episodes)
    signs = np.array(list(_WEIGHT_SIGNS.values()))

    def evaluate_objective(flat_weights: Floats) -> tuple[float, Floats]:
        """Return the penalised loss over all episodes at the flattened weights `flat_weights`, and its gradient."""
        total_loss = _RIDGE_PENALTY * flat_weights @ flat_weights
        gradient = 2 * _RIDGE_PENALTY * flat_weights
        for episode in episodes:
            weight = (_HUMAN_DATA_WEIGHT if episode.population == OPEN_WORDS else 1.0) / population_sizes[
                episode.population
            ]
            episode_loss, episode_gradient = compute_loss(episode, flat_weights.reshape(2, -1))
            total_loss = total_loss + weight * episode_loss
            gradient = gradient + weight * episode_gradient.ravel()
        return float(total_loss), gradient

    bounds = [(0 if sign > 0 else -9, 0 if sign < 0 else 9) for sign in signs] * 2
    options = {"maxiter": max_iterations, "maxcor": 30}
    return minimize(evaluate_objective, initial_weights.ravel(), jac=True, bounds=bounds, options=options).x.reshape(
        2, -1
    )


def score_by_population(episodes: Sequence[EpisodeFeatures], weights: Floats) -> dict[str, Floats]:
    """Return the true goal's mean posterior and mean log loss, as a pair for each `episode.population` in `episodes`.

    Only each episode's `scored_steps` count. `weights` is [agent type, feature].
    """
    population_scores: dict[str, list[tuple[float, float]]] = {}
    for episode in episodes:
        true_probs = compute_true_goal_probabilities(episode, _run_forward_pass(episode, weights))[episode.scored_steps]
        population_scores.setdefault(episode.population, []).append((true_probs.mean(), -np.log(true_probs).mean()))
    return {population: np.mean(values, axis=0) for population, values in population_scores.items()}


def simulate_episode_features(count: int, seed: int) -> list[EpisodeFeatures]:
    """Return the goal scorer's features of the episodes of `simulate_episodes(count, seed)`.

    In every fifth episode, each step is unobserved with probability 0.5. An episode with no observed step is omitted.
    """
    rng, episodes = np.random.default_rng(seed), []
    for index, episode in enumerate(simulate_episodes(count, seed)):
        observed_steps = np.flatnonzero(
            rng.random(len(episode.actions)) < (1.0 if index % _GAP_EPISODE_INTERVAL else 0.5)
        )
        episodes += [extract_episode_features(episode, observed_steps.tolist())] if len(observed_steps) else []
    return episodes


@click.command(help=__doc__)
@click.option("--data", type=DATA_DIRECTORY, help="A directory with open-words/.")
@click.option("--episodes", default=12, type=click.IntRange(min=1), help="Episodes per domain and agent.")
@click.option("--rounds", default=80, type=click.IntRange(min=1), help="Maximum iterations of each fit.")
@seed_option
@out_option
def command(data: Path | None, episodes: int, rounds: int, seed: int, out: Path) -> None:
    """Fit the goal scorer's weights to simulated episodes and any human ones in `data`; write results to `out`."""
    logging.getLogger("sips_up").setLevel(logging.ERROR)  # some goals are unreachable
    training_episodes = simulate_episode_features(episodes, seed)
    test_episodes = simulate_episode_features(episodes, seed + 1)
    human_episodes = [
        extract_episode_features(episode, range(len(episode.actions)))
        for episode in (read_open_word_episodes(find_dataset_directory(data, "open-words")) if data else ())
    ]
    weights = fit_weights(training_episodes + human_episodes, WEIGHT_MATRIX, rounds)
    results = {f"{name}, new episodes": score for name, score in score_by_population(test_episodes, weights).items()}
    if human_episodes:
        fold_weights = (
            fit_weights(training_episodes + _exclude_fold(human_episodes, fold), WEIGHT_MATRIX, rounds)
            for fold in range(_FOLD_COUNT)
        )
        fold_scores = [
            score_by_population(human_episodes[fold::_FOLD_COUNT], fitted)[OPEN_WORDS]
            for fold, fitted in enumerate(fold_weights)
        ]
        simulation_weights = fit_weights(training_episodes, np.outer([0.3, 1.0], list(_WEIGHT_SIGNS.values())), rounds)
        results[f"{OPEN_WORDS}, in-sample"] = score_by_population(human_episodes, weights)[OPEN_WORDS]
        results[f"{OPEN_WORDS}, cross-validated"] = np.mean(fold_scores, axis=0)
        results[f"{OPEN_WORDS}, held out"] = score_by_population(human_episodes, simulation_weights)[OPEN_WORDS]
    named_weights = dict(zip(FEATURE_WEIGHTS, weights.T.round(2).tolist(), strict=True))
    write_results(out, {"weights": named_weights, "scores": results})
    click.echo("".join(f'"{name}": {tuple(values)},\n' for name, values in named_weights.items()))
    rows = [[name, f"{score[0]:.3f}", f"{score[1]:.2f}"] for name, score in results.items()]
    click.echo(format_markdown_table(["Screen alone", "P", "Log loss"], rows))


def _exclude_fold(episodes: list[EpisodeFeatures], fold: int) -> list[EpisodeFeatures]:
    """Return `episodes` without those whose index modulo `_FOLD_COUNT` is `fold`."""
    return [episode for index, episode in enumerate(episodes) if index % _FOLD_COUNT != fold]
