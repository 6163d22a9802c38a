"""Fit the relaxed-plan (far-sighted) policy's weights to fully observed plans, and score them on held-out domains."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import minimize

from sips_up.agents import FarSightedKind, Leanings
from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.agents.presets import DEFAULT_AGENT
from sips_up.errors import InputError
from sips_up.evaluation.metrics import average_over_domains, compute_prefix_precision
from sips_up.experiments.benchmark.cases import data_option, load_entries, read_entries, sample_option
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.planning.observations import ActionSeen, Observation
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import follow
from sips_up.probability.weights import Floats
from sips_up.recognition.result import recognize

_FOLD_COUNT = 5
_UNIT_VECTORS = np.eye(len(Leanings._fields))


class Plan(NamedTuple):
    """A fully observed benchmark case, with the index of its true goal in the goal list."""

    domain: str
    task: Task
    observations: list[Observation]
    true_goal: int


class Decision(NamedTuple):
    """One step of a plan: the features of each successor, and the index of the successor chosen."""

    domain: str
    features: Floats  # [successor, feature]
    chosen_index: int


def _iterate_plans(data_directory: Path, sample_size: int | None) -> Iterator[Plan]:
    """Yield the fully observed benchmark cases in `data_directory` that have a true goal.

    Up to `sample_size` cases of each domain are read, or all if `sample_size` is None.
    """
    fully_observed = (entry for entry in read_entries(data_directory, sample_size) if entry.level == "100")
    for entry, (_, task, observations, goal) in load_entries(fully_observed):
        if goal is not None:
            yield Plan(entry.domain, task, observations, goal)


def _extract_decisions(plan: Plan, seed: int) -> Iterator[Decision]:
    """Yield a `Decision` for each step of `plan`: the features[successor, feature], and the chosen successor's index.

    The features are those of the relaxed-plan policy (`FarSightedKind`) for the true goal. Skip a step that is not an
    applicable action, or at which some successor has probability 0. Stop at an observation that cannot be replayed.
    """
    planning_cache, goal = PlanningCache(plan.task, seed=seed), plan.task.goal_ids[plan.true_goal]
    previous_state = state = planning_cache.space.initial
    for observation in plan.observations:
        context = Situation(planning_cache, state, previous_state)
        # Log probabilities are linear in the feature weights up to a constant, so unit weights give the features.
        unit_policies = [FarSightedKind(leanings=Leanings(*unit)) for unit in _UNIT_VECTORS.tolist()]
        probabilities = np.array([policy.action_probabilities(context)[goal] for policy in unit_policies]).T
        successor_mask = context.transitions["fraction"] > 0
        actions = observation.actions if isinstance(observation, ActionSeen) else ()
        chosen_indices = np.flatnonzero(np.isin(context.transitions["action"][successor_mask], actions))
        if len(chosen_indices) and probabilities[successor_mask].all():
            yield Decision(plan.domain, np.log(probabilities[successor_mask]), int(chosen_indices[0]))
        try:
            previous_state, state = state, follow(planning_cache.space, state, observation)
        except InputError:
            return


def fit_feature_weights(decisions: list[Decision]) -> Leanings:
    """Return the relaxed-plan policy's feature weights that maximise the softmax likelihood of `decisions`.

    All domains count equally, and each weight is bounded to [-10, 10].
    """
    features = np.concatenate([decision.features for decision in decisions])
    option_counts = np.array([len(decision.features) for decision in decisions])
    offsets = np.cumsum(option_counts) - option_counts
    chosen_features = features[offsets + [decision.chosen_index for decision in decisions]]
    _, domain_ids, domain_sizes = np.unique(
        [decision.domain for decision in decisions], return_inverse=True, return_counts=True
    )
    sample_weights = 1 / domain_sizes[domain_ids] / len(domain_sizes)

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        """Return the weighted negative log likelihood at `weights`, and its gradient."""
        odds = np.exp(features @ weights)
        totals = np.add.reduceat(odds, offsets)
        expected = np.add.reduceat(odds[:, None] * features, offsets) / totals[:, None]
        return sample_weights @ (np.log(totals) - chosen_features @ weights), sample_weights @ (
            expected - chosen_features
        )

    bounds = [(-10, 10)] * len(_UNIT_VECTORS)
    return Leanings(*minimize(compute_loss, np.zeros(len(_UNIT_VECTORS)), jac=True, bounds=bounds).x.tolist())


def _compute_plan_precision(plan: Plan, weights: Leanings, seed: int) -> Floats:
    """Return the recognition precision on `plan` at each of `PREFIX_FRACTIONS`; zeros if it cannot be replayed.

    The agent model is the default, with the feature weights `weights` in its relaxed-plan policy.
    """
    policy = replace(DEFAULT_AGENT.far_sighted or FarSightedKind(), leanings=weights)
    agent = replace(DEFAULT_AGENT, far_sighted=policy)
    try:
        result = recognize(plan.task, plan.observations, agent=agent, seed=seed)
    except InputError:  # a trace that cannot be replayed counts as a miss
        return np.zeros(5)
    return compute_prefix_precision(replace(result, true_goal=plan.true_goal))


@click.command(help=__doc__)
@data_option
@sample_option
@out_option
@seed_option
def command(data: Path, sample: int | None, out: Path, seed: int) -> None:
    """Fit the relaxed-plan policy to the benchmark in `data`, cross-validate by domain, and write results to `out`."""
    plans = list(_iterate_plans(data, sample))
    domains = sorted({plan.domain for plan in plans})
    if len(domains) < 2:
        raise InputError(f"the fit needs fully observed plans of at least 2 domains, got {len(domains)}", str(data))
    decisions = [decision for plan in plans for decision in _extract_decisions(plan, seed)]
    held_out_weights = {}
    for fold in (domains[start::_FOLD_COUNT] for start in range(min(_FOLD_COUNT, len(domains)))):
        weights = fit_feature_weights([decision for decision in decisions if decision.domain not in fold])
        held_out_weights.update(dict.fromkeys(fold, weights))
    scores = [_compute_plan_precision(plan, held_out_weights[plan.domain], seed) for plan in plans]
    precision = average_over_domains(scores, [plan.domain for plan in plans]).mean
    fitted_weights = fit_feature_weights(decisions)._asdict()
    results = {
        "leanings": fitted_weights,
        "leanings_without": {name: weights._asdict() for name, weights in held_out_weights.items()},
        "held_out_prefix_precision": precision,
    }
    write_results(out, results)
    click.echo("  ".join(f"{name} {value:.2f}" for name, value in fitted_weights.items()))
    click.echo(f"precision on prefixes, domains left out of the fit: {precision.round(3)}")
