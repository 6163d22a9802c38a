"""Grid inference of one agent's search budget, search noise and slip rate from several trajectories."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple, override

import numpy as np

from sips_up.agents import Agent, Kind
from sips_up.agents.model import Prediction, Query
from sips_up.agents.planning_cache import Situation
from sips_up.errors import InputError, check_range
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats, normalise_log_weights
from sips_up.recognition.registry import start

FORMAT_VERSION = 1
BUDGETS = (2.0, 5.0, 15.0, 39.0, 100.0)  # 39 is the paper's: r = 2, q = 0.95
SEARCH_NOISES = (0.1, 0.5, 2.0)
SLIP_PROBS = (0.005, 0.05, 0.2)
_DEFAULT_SETTINGS = {"runs": 32, "budget_tail": 0.01}
_MAX_REUSE_WEIGHT_RATIO = 4  # a cached prediction is reused until a goal's weight grows by more than this factor


class Episode(NamedTuple):
    """One observed trajectory of the agent."""

    task: Task
    observations: Sequence[Observation | str]
    goal: int | None = None  # the index of the true goal among the listed goals, if known


@dataclass(frozen=True, eq=False)
class Traits:
    """A posterior over a grid of agent parameters, under a uniform prior."""

    axes: dict[str, tuple[float, ...]]  # budget, search_noise and slip_prob
    log_likelihoods: Floats  # of all episodes, with one dimension for each axis

    @property
    def posterior(self) -> Floats:
        """The posterior probability of each grid point, [budget, search noise, slip probability]."""
        return normalise_log_weights(self.log_likelihoods.ravel())[0].reshape(self.log_likelihoods.shape)

    def marginal(self, axis: str) -> dict[float, float]:
        """Return the posterior probability of each value on `axis`, a key of `axes`."""
        other_axes = tuple(index for index, name in enumerate(self.axes) if name != axis)
        return dict(zip(self.axes[axis], self.posterior.sum(axis=other_axes).tolist(), strict=True))

    def record(self) -> dict[str, Any]:
        """Return the axes, marginals, posterior and log likelihoods as JSON-serializable values."""
        return {
            "format": FORMAT_VERSION,
            "axes": self.axes,
            "marginals": {axis: list(self.marginal(axis).values()) for axis in self.axes},
            "posterior": self.posterior.tolist(),
            "log_likelihoods": self.log_likelihoods.tolist(),
        }


class _PredictionCache:
    """The predictions for the current observation, each with the relative goal weights that it was computed for."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, tuple[Floats, Prediction]] = {}


@dataclass(frozen=True)
class _CachingPolicy(Kind):
    """A short-sighted policy that shares its searches among agents which differ only in `slip_prob`."""

    cache: _PredictionCache = field(default_factory=_PredictionCache)

    @override
    def predict(self, situation: Situation, query: Query) -> Prediction:
        """Return the action prediction for the state in `situation`, from the cache if possible.

        It is recomputed if `query` gives some goal over `_MAX_REUSE_WEIGHT_RATIO` times its cached relative weight.
        """
        weights, entries = query.weights, self.cache.entries
        key = situation.state.tobytes(), query.likelihoods.tobytes(), query.effort, query.seed
        relative_weights = weights / np.maximum(weights, max(query.explained, 1e-300))
        required_weights = np.where(
            relative_weights < query.effort.negligible, 1e-300 * (weights > 0), relative_weights
        )
        if key not in entries or (required_weights > _MAX_REUSE_WEIGHT_RATIO * entries[key][0]).any():
            entries[key] = required_weights, super().predict(situation, query)
        prediction = entries[key][1]
        best_mass = (weights * (prediction.first @ query.likelihoods)).max()
        return prediction._replace(explained=max(query.explained, best_mass))


def infer_traits(
    episodes: Iterable[Episode | tuple[Any, ...]],
    *,
    budgets: Sequence[float] = BUDGETS,
    search_noises: Sequence[float] = SEARCH_NOISES,
    slip_probs: Sequence[float] = SLIP_PROBS,
    failures: float = 2,
    heuristic: str = "add",
    drop_prob: float = 0.0,
    respect_costs: bool = True,
    seed: int = 0,
    **settings: Any,
) -> Traits:
    """Return a posterior over an agent's search budget, search noise and slip rate. Each of `episodes` is a task, its
    observations and, if known, the index of its goal.

    The grid is the product of `budgets`, `search_noises` and `slip_probs`. A budget is the mean number of nodes in a
    search, 1 + r q / (1 - q), where r is `failures` and q the probability of continuing. A goal index is into
    `task.goal_names`, and an unknown goal is marginalized. Other `settings`, such as `flip` and `runs`, are passed to
    the method `sips`, with `complete=True` unless `gaps` or `complete` says otherwise. Each grid point costs one run on
    each episode.
    """
    axes = {"budget": budgets, "search_noise": search_noises, "slip_prob": slip_probs}
    axes = {name: tuple(dict.fromkeys(values)) for name, values in axes.items()}
    if not all(axes.values()):
        raise InputError("budgets, search_noises and slip_probs must each have at least one value")
    check_range("failures", failures, 1e-3)
    policies = []
    for budget, search_noise in product(axes["budget"], axes["search_noise"]):
        check_range("budget", budget, 1, 5000)
        continue_prob = (budget - 1) / (budget - 1 + failures)
        policies.append(_CachingPolicy(failures, continue_prob, search_noise, heuristic, drop_prob))
    base_agent = Agent((policies[0],), kind_change_prob=0, fickle_prior=0, respect_costs=respect_costs)
    agents = [replace(base_agent, slip_prob=slip_prob) for slip_prob in axes["slip_prob"]]

    log_likelihoods, episode_count = np.zeros((len(policies), len(agents))), 0
    for episode_count, episode in enumerate(episodes, 1):
        task, observations, goal = Episode(*episode)
        episode_settings = (
            _DEFAULT_SETTINGS | {"complete": not settings.get("gaps")} | settings | {"seed": [seed, episode_count]}
        )
        if goal is not None:
            check_range("goal", goal, 0, len(task.goal_names) - 1)
            episode_settings["prior"] = np.arange(len(task.goal_names)) == goal
        for index, policy in enumerate(policies):
            observers: list[Any] = [
                start(task, "sips", agent=replace(agent, kinds=(policy,)), **episode_settings) for agent in agents
            ]
            for observation in observations:
                for observer in observers:
                    observer.observe(observation)
                policy.cache.entries.clear()
            log_likelihoods[index] += [observer.log_marginal_likelihood for observer in observers]
    if not episode_count:
        raise InputError("no trajectory to learn from")
    shape = [len(values) for values in axes.values()]
    return Traits({name: tuple(values) for name, values in axes.items()}, log_likelihoods.reshape(shape))
