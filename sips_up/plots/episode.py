"""The data that storyboards and animations draw."""

import logging
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from sips_up.agents.planning_cache import get_action_name
from sips_up.errors import InputError
from sips_up.planning.observations import AnySeen
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import get_fluent_values, unpack
from sips_up.plots.labels import PLAIN_TEXT_OPTIONS
from sips_up.plots.posterior import plot_posterior, select_top_goals, validate_posteriors
from sips_up.plots.renderer import Renderer, find_renderer
from sips_up.plots.state_estimates import estimate_last_known_states, find_consistent_path
from sips_up.recognition.result import Result


class Episode:
    """One observation sequence, with the `results` of one or more methods on it and a renderer for its states."""

    def __init__(
        self,
        task: Task,
        results: Result | Sequence[Result],
        renderer: str | type[Renderer] | None = None,
        true_goal: int | None = None,
    ) -> None:
        """Check that `results` share one observation sequence, estimate the state at each step, and create a renderer.

        `renderer` is a name or a class; None selects the first that supports `task`. `true_goal` indexes
        `task.goal_names`; None selects the first result's. It is ignored if the goals are sets of formulas.
        """
        self.results = [results] if isinstance(results, Result) else list(results)
        if not self.results:
            raise InputError("results must contain at least one Result")
        first_result = self.results[0]
        self.observations = first_result.observations
        self.last_step = len(self.observations)
        self._formulas = list(task.sets.formulas)  # for set-valued goals, the marginals of these formulas are drawn
        for result in self.results:
            has_same_goals = task.sets.spaces or tuple(result.goals) == task.goal_names
            if not (has_same_goals and all(formula in result.marginals for formula in self._formulas)):
                raise InputError(f"the result of {result.method} has other goals than the task")
            if len(result.posteriors) != len(result.observations) + 1:
                raise InputError(f"the result of {result.method} does not list its observations")
            if result.observations != self.observations:
                raise InputError(f"{first_result.method} and {result.method} have different observations")
        if self._formulas:
            self.posteriors = [
                np.array([result.marginals[formula] for formula in self._formulas]).T for result in self.results
            ]
            self.true_goal = None
        else:
            self.posteriors = [
                validate_posteriors(result.posteriors, len(first_result.goals)) for result in self.results
            ]
            self.true_goal = first_result.true_goal if true_goal is None else true_goal
        parsed_lines = (task.language.read_observation(text) for text in self.observations)
        observations = [observation for observation in parsed_lines if observation is not None]
        states = find_consistent_path(task, observations)
        has_gaps = states is None
        if states is None:
            states = estimate_last_known_states(task, observations)
            logging.getLogger("sips_up").info(
                "the observations have gaps, so the frames show the last observed value of each fact"
            )
        self._task, self._parsed_observations, self._states = task, observations, states
        self.renderer = find_renderer(task, [unpack(task, state) for state in states], renderer, has_gaps)
        self.renderer.values = get_fluent_values(task, states).tolist()

    def describe_step(self, step: int) -> str:
        """Return the text of the observation at `step`, counted from 1, or "" for step 0.

        If it lists alternative actions, return the most probable one that matches the drawn states, followed by "?".
        """
        if not step:
            return ""
        observation = self._parsed_observations[step - 1]
        if not (isinstance(observation, AnySeen) and observation.actions):
            return observation.text
        transitions, successors = Space(self._task, megabytes=1).get_successors(self._states[step - 1])
        consistent_actions = transitions["action"][(successors == self._states[step]).all(axis=1)].tolist()
        likelihoods = dict(zip(observation.actions, observation.likelihoods, strict=True))
        action = max(likelihoods, key=lambda candidate: (candidate in consistent_actions, likelihoods[candidate]))
        return f"{get_action_name(self._task, action)}?"

    def normalise_step(self, step: int) -> int:
        """Return `step` as an index in [0, `last_step`]. A negative `step` counts from the end."""
        if not -self.last_step - 1 <= step <= self.last_step:
            raise InputError(f"there is no step {step}; the last is {self.last_step}")
        return step % (self.last_step + 1)

    def plot_posteriors(self, panels: Sequence[Axes]) -> None:
        """Plot each result's posteriors on the corresponding axes in `panels`. A goal has the same colour in all."""
        top_goals = select_top_goals(np.concatenate(self.posteriors), self.true_goal)
        for ax, result, posteriors in zip(panels, self.results, self.posteriors, strict=True):
            plot_posterior(
                posteriors,
                self._formulas or self.renderer.goal_labels,
                ax,
                self.true_goal,
                shown=top_goals,
                colours=None if self._formulas else self.renderer.goal_colours,
                formulas=bool(self._formulas),
                legend=ax is panels[0],
                queries=result.queries,
            )
            if len(panels) > 1:
                ax.set_ylabel(result.method, weight="bold", **PLAIN_TEXT_OPTIONS)
            if ax is not panels[-1]:
                ax.set_xlabel("")
