"""The probability that a formula holds in the true state."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.errors import InputError
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import States, build_partial_state, match_partial_states, repack_state
from sips_up.recognition.filtering.forward_filter import ForwardFilter
from sips_up.recognition.model.belief import Belief

_CACHE_SIZE = 64  # grounded tuples of formulas kept for each planning cache


def normalize_queries(queries: str | Iterable[str]) -> tuple[str, ...]:
    """Return `queries`, one formula or several, as a tuple of distinct formulas."""
    formulas = list(queries) if isinstance(queries, Iterable) and not isinstance(queries, str) else [queries]
    if not all(isinstance(formula, str) for formula in formulas):
        raise InputError(f"queries must be PDDL text, not {queries!r}")
    return tuple(dict.fromkeys(formulas))


def evaluate_queries(
    filter_: ForwardFilter, belief: Belief, formulas: tuple[str, ...], has_stopped: bool
) -> dict[str, float]:
    """Return the probability under `belief` that each of `formulas` holds in the true state.

    If `has_stopped`, it is conditioned on there being no further observation.
    """
    space, conditions = filter_.planning_cache.get_or_build_shared(_create_cached_grounder)(formulas)
    states = [repack_state(space.task, hypothesis.true_state) for hypothesis in belief.hypotheses]
    singleton_beliefs = (belief._replace(hypotheses=(hypothesis,)) for hypothesis in belief.hypotheses)
    weights = np.array(
        [
            (filter_.compute_weights_if_stopped(singleton) if has_stopped else singleton.compute_goal_weights()).sum()
            for singleton in singleton_beliefs
        ]
    )
    probabilities = weights @ match_partial_states(space.derive_facts(np.array(states)), conditions) / weights.sum()
    return dict(zip(formulas, np.minimum(probabilities, 1.0).tolist(), strict=True))


def _create_cached_grounder(planning_cache: PlanningCache) -> Callable[[tuple[str, ...]], tuple[Space, States]]:
    """Return an LRU-cached function from formulas to `_ground_queries(planning_cache.task, formulas)`."""
    return lru_cache(_CACHE_SIZE)(partial(_ground_queries, planning_cache.task))


def _ground_queries(task: Task, formulas: tuple[str, ...]) -> tuple[Space, States]:
    """Return a state space that derives the facts of `formulas`, and a partial state for each formula.

    The formulas are the goals of a separate task, so that they affect no search.
    """
    query_task = replace(task.language.build_task_with_formulas(formulas), actions=())
    conditions = np.array([build_partial_state(query_task, *query_task.goals[goal]) for goal in query_task.goal_ids])
    return Space(query_task, megabytes=0), conditions
