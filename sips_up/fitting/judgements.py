"""Fitting an agent's parameters to human judgements, with cross-validation over cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sips_up.agents.mixture import Agent
from sips_up.agents.presets import AgentLike, named_agent, write_agent
from sips_up.errors import InputError
from sips_up.evaluation.human import (
    Agreement,
    JudgementPairs,
    SplitHalf,
    compute_agreement,
    compute_split_half_reliability,
)
from sips_up.evaluation.jobs import load_judgements, parse_domain_name
from sips_up.evaluation.suite import Paths
from sips_up.fitting.parameter_search import DEFAULT_ROUNDS, check_rounds, optimize_agent, resolve_fold_count
from sips_up.fitting.parameters import get_fittable_parameters, replace_parameters, select_parameters
from sips_up.loading import find_cases, read_case, read_observations
from sips_up.loading.loaded_cases import load_case_task
from sips_up.loading.tables.judgements import read_ratings
from sips_up.loading.tables.ratings import Ratings
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.result import recognize

type ProgressCallback = Callable[[int, int], None]


class Stimulus(NamedTuple):
    """A trajectory, with the human probability of each goal after some of its steps."""

    name: str
    domain: str
    task: Task
    observations: Sequence[Observation]
    steps: Sequence[int]  # the judged steps; 0 is before any observation
    judgements: Floats  # [judged step, goal]
    ratings: Ratings | None = None  # each participant's, if the judgements are their means


@dataclass(frozen=True)
class Fit:
    """An `agent` fitted to all stimuli from the agent `start`. Each list of pairs has one entry for each stimulus."""

    agent: Agent
    start: Agent
    parameters: list[str]
    stimuli: Sequence[Stimulus]
    before: list[JudgementPairs]  # predicted by `start`
    fitted: list[JudgementPairs]
    held_out: list[JudgementPairs]  # each predicted by a fit that excluded its fold; empty with no folds

    def agreement(self, domain: str | None = None) -> dict[str, Agreement]:
        """Return Pearson's r between predictions and human judgements, in the PDDL `domain` or, if None, in all.

        The keys are `before` (the initial agent), `fitted` and, if there was cross-validation, `held_out`.
        """
        indices = [index for index, stimulus in enumerate(self.stimuli) if domain in (None, stimulus.domain)]
        if not indices:
            raise InputError(f"no stimulus is of the domain '{domain}'")
        stages = {"before": self.before, "fitted": self.fitted, "held_out": self.held_out}
        return {name: compute_agreement([pairs[index] for index in indices]) for name, pairs in stages.items() if pairs}

    def split_half(self, domain: str | None = None) -> SplitHalf | None:
        """Return the human raters' split-half reliability in the PDDL `domain` or, if None, in all domains.

        Return None if it is undefined, as when the judgements have no ratings of individual participants.
        """
        all_ratings = [stimulus.ratings for stimulus in self.stimuli if domain in (None, stimulus.domain)]
        return compute_split_half_reliability([ratings for ratings in all_ratings if ratings])

    def save(self, path: Path | str) -> None:
        """Write the fitted agent and its correlations to `path`, in the format that `--agent FILE` reads."""
        correlations = {name: None if np.isnan(r) else r for name, (r, *_) in self.agreement().items()}
        metadata = {"cases": len(self.stimuli), "parameters": self.parameters, "r": correlations}
        if reliability := self.split_half():
            metadata["split_half"] = dict(zip(("r", "corrected", "raters"), reliability, strict=True))
        write_agent(self.agent, path, fit=metadata)


def read_stimuli(paths: Paths) -> list[Stimulus]:
    """Return the trajectory and human judgements of each case at or under `paths` that has a `judgements.csv`.

    Raise `InputError` if none has.
    """
    stimuli = []
    for path in find_cases([paths] if isinstance(paths, str | Path) else paths):
        case = read_case(path)
        if case.judgements:
            task = load_case_task(case)
            observations = read_observations(task, case.observations)
            steps, judgements = load_judgements(case.judgements, task, len(observations))
            domain = parse_domain_name(case.domain) or ""
            ratings = read_ratings(case.judgements, task)
            stimuli.append(Stimulus(str(path), domain, task, observations, steps, judgements, ratings))
    if not stimuli:
        raise InputError("no case there has a judgements.csv")
    return stimuli


def predict_judgements(
    agent: Agent, stimuli: Iterable[Stimulus], seed: int = 0, **settings: Any
) -> list[JudgementPairs]:
    """Return for each of `stimuli` the posteriors under `agent` at its judged steps, paired with its judgements.

    A stimulus is a trajectory with human judgements of its goal. `seed` and `settings` are passed to the recogniser.
    """
    return [
        JudgementPairs(
            _compute_posteriors(agent, stimulus, {"seed": seed, **settings})[0].ravel(), stimulus.judgements.ravel()
        )
        for stimulus in stimuli
    ]


def fit_agent(
    cases: Paths | Sequence[Stimulus],
    agent: AgentLike = "human",
    *,
    parameters: Sequence[str] = (),
    folds: int | None = None,
    rounds: int = DEFAULT_ROUNDS,
    seed: int = 0,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Fit:
    """Fit an agent to human judgements, and return a `Fit` with its `agent`, `agreement` and `save`.

    The fit is least squares starting from `agent`, with all cases weighted equally, and is repeated with each fold held
    out. By default `parameters` is all but those at a bound of their range, and an agent that follows Bayes' rule
    continues to do so. Cases are assigned to `folds` round-robin, which spreads adjacent cases, often of one category,
    over the folds. The default is four folds if there are enough cases. `rounds` limits the optimiser's steps.
    `progress` is called with the number of completed fits and their total. `settings` are passed to the recogniser.
    """
    inputs: list[Any] = [cases] if isinstance(cases, str | Path) else list(cases)
    check_rounds(rounds)
    initial_agent = named_agent(agent)
    parameter_names = select_parameters(initial_agent, parameters)
    stimuli = inputs if inputs and isinstance(inputs[0], Stimulus) else read_stimuli(inputs)
    folds = resolve_fold_count(folds, len(stimuli), "judged case")
    settings = {"seed": seed, **settings}

    @lru_cache(2 * (len(parameter_names) + 2) * len(stimuli))
    def get_posteriors(values: tuple[tuple[str, float], ...], index: int) -> tuple[Floats, Floats]:
        """Return the posteriors [judged step, goal] and the prior of `stimuli[index]`, cached.

        The agent is the initial one with the (dotted name, value) pairs `values` applied, and without its `report`.
        """
        return _compute_posteriors(
            replace_parameters(replace(initial_agent, report=None), values), stimuli[index], settings
        )

    def compute_residuals(training_indices: Sequence[int], agent: Agent) -> list[Floats]:
        """Return the scaled prediction errors of `agent`, as one array for each stimulus at `training_indices`."""
        # The report model does not affect the filter, so it is left out of the cache key.
        values = tuple(get_fittable_parameters(replace(agent, report=None)).items())
        return [_compute_residuals(agent, stimuli[index], *get_posteriors(values, index)) for index in training_indices]

    all_indices = range(len(stimuli))
    fitted_agents = []
    for fold in range(folds + 1):  # the last iteration fits to all stimuli
        if progress:
            progress(fold, folds + 1)
        training_indices = [index for index in all_indices if not folds or index % folds != fold]
        fitted_agents.append(
            optimize_agent(initial_agent, parameter_names, partial(compute_residuals, training_indices), rounds)
        )
    held_out = [
        predict_judgements(fitted_agents[index % folds], [stimuli[index]], **settings)[0]
        for index in all_indices
        if folds
    ]
    before, fitted = (
        predict_judgements(stage_agent, stimuli, **settings) for stage_agent in (initial_agent, fitted_agents[-1])
    )
    return Fit(fitted_agents[-1], initial_agent, parameter_names, stimuli, before, fitted, held_out)


def _compute_residuals(agent: Agent, stimulus: Stimulus, predictions: Floats, prior: Floats) -> Floats:
    """Return the posteriors `predictions` [judged step, goal] minus the normalised human judgements of `stimulus`.

    If `agent` has a `report`, a model of how people state their beliefs, it first sharpens `predictions` and mixes them
    with the goal `prior`. A step whose judgements sum to 0 gives 0. The result is flattened, and scaled so that its sum
    of squares is the mean squared error.
    """
    if agent.report:
        predictions = agent.report.compute_reported_posteriors(predictions, prior)
    totals = stimulus.judgements.sum(axis=1, keepdims=True)  # a row of judgements need not sum to 1
    residuals = np.where(totals > 0, predictions - stimulus.judgements / np.maximum(totals, 1e-300), 0.0)
    return residuals.ravel() / np.sqrt(residuals.size)


def _compute_posteriors(agent: Agent, stimulus: Stimulus, settings: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """Run the recogniser with `agent` on `stimulus`, and return the posteriors [judged step, goal] and the prior."""
    last_step = max(stimulus.steps)
    is_finished = settings.get("finished", False) and last_step == len(stimulus.observations)
    run_settings = {**settings, "finished": is_finished}
    posteriors = recognize(stimulus.task, stimulus.observations[:last_step], agent=agent, **run_settings).posteriors
    return posteriors[list(stimulus.steps)], posteriors[0]
