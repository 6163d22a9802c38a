"""The interface that every goal recognition method implements."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sips_up.errors import InputError, SipsError, UnsupportedError, check_count, check_range
from sips_up.loading.sources import FilePath
from sips_up.loading.tables.priors import order_weights_by_goal
from sips_up.planning.observations import Observation, describe_extended_syntax
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats, find_top_indices
from sips_up.recognition.goal_set_history import GoalSummary
lazy from sips_up.assistance.advisor import Suggestions


class Step(NamedTuple):
    """The result of one observation."""

    posterior: Floats  # over `task.goal_names`
    nodes: int  # search nodes expanded for this step
    diagnostics: Mapping[str, Any] = frozendict({})  # specific to the method; JSON-serializable


class Observer(ABC):
    """Infers the goal of one agent online. Each method is a subclass.

    A subclass takes its own settings as keyword arguments and passes the rest on. Its hooks, such as `update`, return
    posteriors over `task.goals`, which has no duplicates. The public calls return them over the listed goals,
    `task.goal_names`.
    """

    sees_future: ClassVar[bool] = False  # if true, `preview` receives the whole trajectory first
    takes_live_forms: ClassVar[bool] = False  # supports events, alternative actions and confidences
    takes_hidden_worlds: ClassVar[bool] = False  # supports an uncertain initial state, `task.uncertainty`
    takes_goal_spaces: ClassVar[bool] = False  # supports goal sets that are too many to list

    def __init__(
        self,
        task: Task,
        *,
        seed: int | list[int] = 0,
        prior: ArrayLike | None = None,
        gaps: bool = False,
        complete: bool = False,
    ) -> None:
        """Start from `prior`, a weight for each of `task.goal_names`; by default the task's weights, or else uniform.

        `gaps` declares that steps may be unobserved, and `complete` that every step is observed correctly.
        """
        for seed_value in seed if isinstance(seed, list) else [seed]:
            check_count("seed", seed_value, minimum=0)
        if gaps and complete:
            raise InputError("give gaps or complete, not both")
        if task.uncertainty and not self.takes_hidden_worlds:
            raise self._create_unsupported_error("take oneof, or and unknown in :init, or false beliefs")
        if task.sets.spaces and not self.takes_goal_spaces:
            raise self._create_unsupported_error("take sets that are too many to list")
        self.task = task
        self.gaps, self.complete = gaps, complete
        self.rng = np.random.default_rng(seed)
        self.observation_count = 0
        self.nodes = 0  # search nodes expanded so far
        self.diagnostics: dict[str, Any] = {}  # of the current step
        if prior is None:
            prior = task.goal_weights or None
        self._prior = _merge_duplicate_goals(task, None if prior is None else _validate_weights(prior, task, "prior"))
        self.posterior: Floats = self._expand_to_listed_goals(self._prior)

    @property
    def others(self) -> tuple[str, ...]:
        """The names of the agents other than the observed one, or of their actions, as in the setting `others`."""
        return ()

    @property
    def queries(self) -> dict[str, float]:
        """For each formula of the setting `queries`, the probability that it holds now."""
        return {}

    def query(self, formula: str) -> float:
        """Return the probability that `formula` holds in the current state."""
        raise self._create_unsupported_error("answer queries")

    def evaluate_queries_if_stopped(self) -> dict[str, float]:
        """Return the probability that each formula of the setting `queries` holds, given that the agent has stopped."""
        return self.queries

    @property
    def prior(self) -> Floats:
        """The prior over `task.goals`. To change it, assign a weight for each goal as listed."""
        read_only_prior = self._prior.view()
        read_only_prior.flags.writeable = False  # an in-place write would bypass the setter
        return read_only_prior

    @prior.setter
    def prior(self, weights: ArrayLike) -> None:
        """Set the prior and update `posterior`. `weights` is over `task.goal_names` or `task.goals`."""
        if np.shape(weights) == self._prior.shape != (len(self.task.goal_names),):
            # `weights` is over `task.goals`, like the getter's value
            weights = self._expand_to_listed_goals(np.asarray(weights))
        self._set_goals_and_prior(
            self.task, _merge_duplicate_goals(self.task, _validate_weights(weights, self.task, "prior"))
        )

    @property
    def marginals(self) -> dict[str, float]:
        """For each formula of a `:subsets` or a `GoalSpace`, the probability that the goal includes it."""
        return self.summarize_goals().marginals

    def likeliest(self, count: int = 5) -> dict[str, float]:
        """Return the probabilities of the `count` most probable goals, listed or not, keyed by label or else text."""
        check_count("count", count)
        return self.summarize_goals(count).label_top_goals(self.task)

    def summarize_goals(self, count: int = 0, finished: bool = False) -> GoalSummary:
        """Return the `count` most probable goals, and for each formula the probability that the goal includes it.

        If `finished`, both assume that the agent has stopped.
        """
        posterior, task = self.finished() if finished else self.posterior, self.task
        merged_posterior = np.bincount(task.goal_ids, posterior).astype(np.float64)
        top_goal_ids = find_top_indices(merged_posterior, count).tolist()
        top_goals = {
            task.goal_names[task.first_goal_indices[goal]]: float(merged_posterior[goal]) for goal in top_goal_ids
        }
        return GoalSummary(task.compute_marginals(posterior), top_goals)

    def observe(self, observation: Observation | str) -> Step:
        """Process `observation`, and return a `Step` with the new `posterior` and its `diagnostics`. An `InputError`
        leaves the observer unchanged.
        """
        if isinstance(observation, str):
            parsed = self.task.language.read_observation(observation)
            if parsed is None:
                raise InputError(f"no observation in {observation!r}")
            observation = parsed
        elif not isinstance(observation, Observation):
            type_name = type(observation).__name__
            message = f"observation must be text, not {type_name}; GoalRecognizer takes actions and states"
            raise InputError(message)
        else:
            observation = self._reground_observation(observation)
        self.check_observation_supported(observation)
        initial_node_count, self.diagnostics = self.nodes, {}
        self.posterior = self._expand_to_listed_goals(self.update(observation))
        self.observation_count += 1
        return Step(self.posterior, self.nodes - initial_node_count, self.diagnostics)

    def check_observation_supported(self, observation: Observation) -> None:
        """Raise `UnsupportedError` if `observation` has a form that this method does not support."""
        if not self.takes_live_forms and (unsupported_form := describe_extended_syntax(observation)):
            message = self._create_unsupported_error(f"take {unsupported_form}").cause
            raise UnsupportedError(message, observation.source, observation.line)

    def finished(self) -> Floats:
        """Return the posterior given that the agent has now stopped. Further observations are still accepted."""
        stopped_posterior = self.if_stopped()
        return self.posterior if stopped_posterior is None else self._expand_to_listed_goals(stopped_posterior)

    def add_goal(self, goal: str, weight: float | None = None) -> Floats:
        """Add `goal`, a formula or a template, with total prior probability `weight`, and return the new posterior.

        By default each new goal gets the mean prior probability of the existing goals.
        """
        old_task, task = self.task, self.task.copy_with_goals([*self.task.goal_lines, goal])
        if task.sets.spaces:
            raise UnsupportedError("sets that are too many to list must be given at the start")
        task = replace(task, sets=old_task.sets.merge_with(task.sets))
        new_goal_weights = np.array(task.goal_ids[len(old_task.goal_ids) :]) >= len(old_task.goals)
        if not new_goal_weights.any():
            raise InputError(f"{task.goal_names[-1]} is among the goals already")
        new_prior_mass = 1 - len(old_task.goals) / len(task.goals) if weight is None else weight
        check_range("weight", new_prior_mass, 1e-300, 1 - 1e-9)
        new_goal_weights = new_goal_weights * np.array(task.goal_weights[len(old_task.goal_ids) :] or 1.0)
        listed_prior = np.append(
            (1 - new_prior_mass) * self._expand_to_listed_goals(self._prior),
            new_prior_mass * new_goal_weights / new_goal_weights.sum(),
        )
        return self._set_goals_and_prior(task, _merge_duplicate_goals(task, listed_prior))

    def remove_goal(self, goal: int | str) -> Floats:
        """Remove `goal`, given by its index, label or text, with its duplicates, and return the new posterior."""
        keep_mask = np.array(self.task.goal_ids) != self.task.goal_ids[self.task.goal_place(goal)]
        listed_prior = self._expand_to_listed_goals(self._prior)[keep_mask]
        if not listed_prior.any():
            raise InputError(f"removing goal {goal!r} would leave no goal with any prior probability")
        task = self.task.copy_with_goals(compress(self.task.goal_lines, keep_mask))
        task = replace(task, sets=self.task.sets)
        return self._set_goals_and_prior(task, _merge_duplicate_goals(task, listed_prior))

    def weigh(self, likelihoods: ArrayLike) -> Floats:
        """Apply external evidence, given as `likelihoods` with one for each goal, and return the new posterior.

        The evidence concerns the agent's current goal, so its effect decays if the agent may switch goals. A goal that
        is added later gets the mean of `likelihoods`. Each likelihood is raised to at least 1e-100 of the greatest.
        """
        goal_ids = np.array(self.task.goal_ids)
        mean_likelihoods = np.bincount(goal_ids, _validate_weights(likelihoods, self.task, "evidence")) / np.bincount(
            goal_ids
        )
        if not mean_likelihoods @ self._prior > 0:
            raise InputError("the evidence rules out every goal that has any prior probability")
        self.posterior = self._expand_to_listed_goals(self.apply_evidence(np.maximum(mean_likelihoods, 1e-100)))
        return self.posterior

    def suggest(self, goal: int | str | None = None) -> Suggestions:
        """Return the other agents' next actions, best first, each as an `action` and its expected `saving`. The list
        also has `plan`, the helper plan that the best action begins, and `question` and `ask`.

        If `goal` is given, by its index, label or text, it is assumed to be the true goal. Savings are estimates from a
        satisficing search. Where agents take turns, the domain's own action for passing represents waiting. The call
        changes no later posterior.
        """
        raise self._create_unsupported_error("suggest help")

    def add_objects(self, objects: str | Mapping[str, str], facts: str | Iterable[str] = ()) -> None:
        """Add `objects`, such as `"cup jug - item"`, and `facts` about them, which hold from the initial state on.

        `objects` may also be a mapping from names to types. The task is grounded again.
        """
        raise self._create_unsupported_error("add objects")

    def resume(self, path: FilePath) -> None:
        """Continue from the checkpoint at `path` if it exists, or else create it. Its settings must match."""
        raise self._create_unsupported_error("keep a checkpoint")

    def save(self, path: FilePath) -> None:
        """Write a checkpoint to `path`, from which `restore` continues with the same results."""
        raise self._create_unsupported_error("be saved")

    @abstractmethod
    def update(self, observation: Observation) -> Floats:
        """Process `observation`, and return the posterior over `task.goals`."""

    def if_stopped(self) -> Floats | None:
        """Return the posterior over `task.goals` given that the agent has stopped, or None if that changes nothing."""
        return None

    def apply_evidence(self, likelihoods: Floats) -> Floats:
        """Apply `likelihoods`, one for each of `task.goals`, and return the posterior over those goals."""
        raise self._create_unsupported_error("apply external evidence")

    def change_hypotheses(self, task: Task, prior: Floats) -> Floats:
        """Switch to the candidate goals of `task` and to `prior`, and return the posterior. Both are over `task.goals`.

        The default supports only a new prior, for a method that multiplies by `self.prior` at each update.
        """
        if task is not self.task:
            raise self._create_unsupported_error("add or remove goals")
        weights = np.bincount(task.goal_ids, self.posterior) / np.maximum(self._prior, 1e-300) * prior
        self._prior = prior
        return weights / weights.sum() if weights.any() else prior

    def preview(self, observations: Sequence[Observation]) -> None:  # noqa: B027
        """Receive all `observations` in advance. It is called only if `sees_future` is true."""

    def close(self) -> None:  # noqa: B027
        """Terminate the method's child processes and remove its temporary files."""

    def report_recovery(self, observation: Observation) -> None:
        """Set the diagnostic `recovered`, and warn that `observation` contradicts every state hypothesis."""
        self.diagnostics["recovered"] = True
        message = "this contradicts every state the agent was thought to be in; recovering"
        error = InputError(message, observation.source, observation.line)
        logging.getLogger("sips_up").warning("%s", error)

    def _reground_observation(self, observation: Observation) -> Observation:
        """Return `observation`, whose indices may predate `add_objects`, with the indices of `self.task`."""
        return observation

    @contextmanager
    def _roll_back_on_error(self) -> Iterator[None]:
        """Restore a shallow snapshot of the observer's attributes if the block raises."""
        snapshot = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = snapshot
            raise

    def _set_goals_and_prior(self, task: Task, prior: Floats) -> Floats:
        """Atomically set `task` and `prior` (over `task.goals`), and return the posterior over `task.goal_names`."""
        with self._roll_back_on_error():
            posterior = self.change_hypotheses(task, prior)
        self.posterior = self._expand_to_listed_goals(posterior)
        return self.posterior

    def _create_unsupported_error(self, operation: str) -> UnsupportedError:
        """Return the error which says that this method cannot do `operation`, a verb phrase."""
        return UnsupportedError(f"{type(self).__name__} cannot {operation}; the method sips can")

    def _expand_to_listed_goals(self, probabilities: Floats) -> Floats:
        """Convert `probabilities` from the distinct `task.goals` to `task.goal_names`, splitting among duplicates."""
        probabilities = np.array(probabilities, np.float64)
        if probabilities.shape == (len(self.task.goal_ids),):
            return probabilities
        if probabilities.shape != (goal_count := len(self.task.goals),):
            class_name = type(self).__name__
            raise SipsError(f"{class_name} must return a probability for each of the {goal_count} goals")
        goal_ids = np.array(self.task.goal_ids)
        return probabilities[goal_ids] / np.bincount(goal_ids)[goal_ids]


def _merge_duplicate_goals(task: Task, listed_weights: Floats | None) -> Floats:
    """Return `listed_weights`, over `task.goal_names`, as a distribution over `task.goals`; uniform if None."""
    weights = np.ones(len(task.goals)) if listed_weights is None else np.bincount(task.goal_ids, listed_weights)
    return weights / weights.sum()


def _validate_weights(values: ArrayLike, task: Task, argument_name: str) -> Floats:
    """Return `values` as weights for the listed goals, with maximum 1, or raise an error that names `argument_name`."""
    values, goal_count = order_weights_by_goal(values, task), len(task.goal_names)
    try:
        weights = np.array(values, dtype=np.float64)
    except TypeError, ValueError:
        raise InputError(f"the {argument_name} must be a list of numbers, got {values!r:.60}") from None
    if weights.shape != (goal_count,):
        raise InputError(f"the {argument_name} has {weights.size} weights for {goal_count} goals")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError(f"the {argument_name}'s weights must be finite, none negative and not all zero")
    return weights / weights.max()
