"""Relaxed-plan features of each applicable action, for every goal, from one state.

One exploration yields sixteen relaxed plans for each goal, each under its own random costs. They approximate the many
whole plans that an agent might follow, which would cost far more to compute.
"""

import time
from typing import NamedTuple

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine
from sips_up.compilation.intrinsics import LANES
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.errors import LimitError
from sips_up.planning.arrays import Ints, Records
from sips_up.planning.heuristics.evaluator import estimate_batch, estimate_successors, get_cached_estimate
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    extract_relaxed_plan,
    get_step_action,
    get_step_cost,
    is_goal_reachable,
    load_states,
    perturb_costs,
    propagate_costs,
)
from sips_up.planning.search.stochastic_astar import AStar
from sips_up.planning.space import TOO_MANY_SUCCESSORS
from sips_up.planning.world.compiled_task import is_applicable, is_goal_satisfied
from sips_up.planning.world.state import State
from sips_up.planning.world.state_registry import expand_node, intern_state
from sips_up.probability.weights import Floats

PERTURBATION_SCALE = 2.0  # each lane raises each action's cost by up to this multiple of it
_MAX_PLANS_PER_STATE = 32768  # with many goals, not every lane's plan is extracted
_CACHE_SIZE = 16  # states whose features are cached; those of a successor are reused at the next step
_MAX_DETOUR = 50.0

# The features of an action, for a goal.
PLAN_FRACTION = 0  # the fraction of the relaxed plans that contain it
DETOUR = 1  # log(1 + the amount by which its cost plus h_add exceeds the minimum)
CONFLICT = 2  # the fraction of the plans with a step that it disables, and that could have come first
# The estimates of a goal's cost to go.
RELAXED_PLAN_COST = 0  # the mean cost of its relaxed plans: 0 if it holds, inf if there are none
ADDITIVE_COST = 1  # h_add, which assumes that negative preconditions hold


class RelaxedPlanFeatures(NamedTuple):
    """The features of one state's transitions, and the estimates of its cost to go, for every goal."""

    features: Floats  # [feature, goal, transition]
    estimates: Floats  # [estimate, goal]


NO_FEATURES = RelaxedPlanFeatures(np.empty((3, 0, 0)), np.empty((2, 0)))


class FeatureExtractor:
    """Computes and caches relaxed-plan features. Obtain it by `planning_cache.get_or_build(FeatureExtractor)`."""

    def __init__(self, planning_cache: PlanningCache) -> None:
        """Copy the relaxation of `planning_cache` with randomly perturbed costs, to extract several plans per goal."""
        space, rng = planning_cache.space, np.random.default_rng(planning_cache.seed)
        self.relaxation = perturb_costs(space.relaxation, rng, PERTURBATION_SCALE)
        self.lane_count = min(max(_MAX_PLANS_PER_STATE // len(space.task.goals), 1), LANES)
        scratch = np.zeros(len(space.task.actions), np.int32)
        kernel_arguments = self.relaxation, self.lane_count, space.get_estimator("add"), scratch
        self._space = space
        self.pointer = StructPointer((planning_cache.astar_pointer, *kernel_arguments))
        self._cache: dict[bytes, RelaxedPlanFeatures] = {}
        self._duration_ns = np.inf  # the estimated duration of one extraction

    def __call__(self, state: State) -> RelaxedPlanFeatures:
        """Return the relaxed-plan features of each transition from `state`, and each goal's estimated cost to go.

        The most recently used results are cached.
        """
        key, cache = state.tobytes(), self._cache
        if (features := cache.pop(key, None)) is not None:
            cache[key] = features  # last, as the most recent
            return features
        should_time = self._space.deadline or self._duration_ns == np.inf
        self.cache_features(
            state, features := self.extract_timed(state) if should_time else self._extract_uncached(state)
        )
        return features

    def cache_features(self, state: State, features: RelaxedPlanFeatures) -> None:
        """Cache `features` for `state`, evicting the least recently used entry if the cache is full."""
        cache = self._cache
        if len(cache) >= _CACHE_SIZE:
            del cache[next(iter(cache))]
        cache[state.tobytes()] = features

    def extract_timed(self, state: State) -> RelaxedPlanFeatures:
        """Return the features of `state` without caching them, and update the estimated duration of an extraction."""
        start_time = time.thread_time_ns()
        features = self._extract_uncached(state)
        # The estimate grows slowly: an outlier could block all later extractions, which alone can correct it.
        self._duration_ns = min(time.thread_time_ns() - start_time, 1.2 * self._duration_ns)
        return features

    def _extract_uncached(self, state: State) -> RelaxedPlanFeatures:
        """Compute the features of `state`. Raise `LimitError` if its successors do not fit in the registry."""
        features, estimates = extract_features(self.pointer, state)
        if not features.shape[2]:
            raise LimitError(TOO_MANY_SUCCESSORS)
        return RelaxedPlanFeatures(features, estimates)

    def has_time(self, *states: State, extra_count: int = 0) -> bool:
        """Return whether extractions for the uncached `states`, plus `extra_count` more, would end in time.

        The limit is the space's `cutoff`, its deadline plus a grace period; without one the result is True. If they
        would not, set the space's `timed_out`. An extraction cannot be interrupted.
        """
        if not (cutoff := self._space.cutoff):
            return True
        extraction_count = extra_count + len({state.tobytes() for state in states} - self._cache.keys())
        is_late = extraction_count > 0 and time.perf_counter_ns() + extraction_count * self._duration_ns >= cutoff
        self._space.timed_out |= is_late
        return not is_late


# The search's arrays, the perturbed relaxation, its number of lanes in use, the h_add estimator of the first goal, and
# a scratch array by action that is zero between calls.
type _ExtractorPointer = StructPointer[tuple[StructPointer[AStar], Relaxation, int, int, Ints]]


@compile_kernel
def extract_features(extractor_pointer: _ExtractorPointer, state: State) -> tuple[Floats, Floats]:
    """Return (features[feature, goal, transition], cost estimates[estimate, goal]) from relaxed plans for `state`.

    The transition axis is empty if the successors do not fit in the state registry.
    """
    node, goal_count, transition_count = _expand_state(extractor_pointer, state)
    features, estimates = np.zeros((3, goal_count, transition_count)), np.zeros((2, goal_count))
    if transition_count:
        _fill_features(extractor_pointer, node, features, estimates)
    return features, estimates


@compile_routine
def _expand_state(extractor_pointer: _ExtractorPointer, state: State) -> tuple[int, int, int]:
    """Intern and expand `state`; return (node index, goal count, transition count or 0 if they do not fit)."""
    compiled_task, registry, _, _, _ = extractor_pointer.value[0].value
    node = intern_state(compiled_task, registry, state)
    is_expanded = expand_node(compiled_task, registry, node)
    transition_count = 1 + registry.nodes[node]["last"] - registry.nodes[node]["first"]
    return (
        node,
        len(compiled_task.goals),
        transition_count if is_expanded and 2 * transition_count < len(registry.nodes) else 0,
    )


@compile_routine
def _fill_features(extractor_pointer: _ExtractorPointer, node: int, features: Floats, estimates: Floats) -> None:
    """Fill the zeroed `features[feature, goal, transition]` and `estimates[estimate, goal]` for a state.

    `node` is its index in the registry, and must be expanded. Transition 0 is waiting, and transition i is edge i - 1.
    """
    astar_pointer, perturbed_relaxation, lane_count, estimator, transition_by_action = extractor_pointer.value
    astar = astar_pointer.value
    compiled_task, registry, relaxation, estimate_cache, _ = astar
    edges = registry.edges[registry.nodes[node]["first"] : registry.nodes[node]["last"]]
    estimate_cache.batch[0] = node
    load_states(perturbed_relaxation, registry.states, estimate_cache.batch, 1, True)
    propagate_costs(perturbed_relaxation, True, True)
    for index in range(len(edges)):
        transition_by_action[edges[index]["action"]] = index + 1
    for goal in range(estimates.shape[1]):
        plan_fractions = features[PLAN_FRACTION, goal]
        estimates[RELAXED_PLAN_COST, goal] = _add_plan_fractions(
            perturbed_relaxation, goal, lane_count, transition_by_action, plan_fractions
        )
        if is_goal_satisfied(compiled_task, registry.states, node, goal):
            estimates[RELAXED_PLAN_COST, goal] = 0.0
    for index in range(len(edges)):
        transition_by_action[edges[index]["action"]] = 0
    for goal in range(estimates.shape[1]):
        if np.isnan(get_cached_estimate(registry, estimate_cache, node, estimator + goal)):
            estimate_cache.batch[0] = node
            estimate_batch(relaxation, registry, estimate_cache, 1, estimator + goal)
        estimates[ADDITIVE_COST, goal] = get_cached_estimate(registry, estimate_cache, node, estimator + goal)
        _fill_detours(astar, node, edges, estimator + goal, features[DETOUR, goal])
        _fill_conflicts(astar, edges, features[PLAN_FRACTION, goal], features[CONFLICT, goal])


@compile_inline
def _add_plan_fractions(
    relaxation: Relaxation, goal: int, lane_count: int, transition_by_action: Ints, plan_fractions: Floats
) -> float:
    """Add to `plan_fractions`, by transition, the fraction of the relaxed plans for `goal` that contain it.

    Return the mean cost of those `lane_count` plans, or inf if there are none. `transition_by_action` gives each
    action's transition index, or 0 if it is inapplicable.
    """
    if not is_goal_reachable(relaxation, goal, 0):
        return np.inf
    cost = 0.0
    for lane in range(lane_count):
        for step in range(extract_relaxed_plan(relaxation, goal, lane)):
            cost += get_step_cost(relaxation, step) / lane_count
            action = get_step_action(relaxation, step)
            if action >= 0 and transition_by_action[action] > 0:
                plan_fractions[transition_by_action[action]] += 1 / lane_count
    return cost


@compile_inline
def _fill_detours(astar: AStar, node: int, edges: Records, estimator: int, detours: Floats) -> None:
    """Write to `detours[i + 1]` the log of 1 plus the excess of `edges[i]`'s f value over the minimum at `node`.

    The f value is the edge's cost plus the value of `estimator` at its target. The excess is capped at `_MAX_DETOUR`.
    """
    compiled_task, registry, relaxation, estimate_cache, _ = astar
    min_f = np.inf
    for index in range(len(edges)):
        target, f = edges[index]["target"], np.inf
        if target != node:
            if np.isnan(get_cached_estimate(registry, estimate_cache, target, estimator)):
                estimate_successors(compiled_task, relaxation, registry, estimate_cache, node, estimator)
            f = edges[index]["cost"] + get_cached_estimate(registry, estimate_cache, target, estimator)
        detours[index + 1], min_f = f, min(min_f, f)
    for index in range(1, len(detours)):
        excess = detours[index] - min_f if detours[index] < np.inf else _MAX_DETOUR
        detours[index] = np.log(1 + min(excess, _MAX_DETOUR))


@compile_inline
def _fill_conflicts(astar: AStar, edges: Records, plan_fractions: Floats, conflicts: Floats) -> None:
    """Write to `conflicts`, by transition, the summed `plan_fractions` of the actions that it disables, at most 1.

    An action counts only if taking it first would leave the transition applicable. Transition i is `edges[i - 1]`.
    """
    compiled_task, states = astar.compiled_task, astar.registry.states
    for planned_index in range(len(edges)):
        planned_edge = edges[planned_index]
        for index in range(len(edges) if plan_fractions[planned_index + 1] > 0 else 0):
            edge = edges[index]
            is_disabled = not is_applicable(compiled_task, states, edge["target"], planned_edge["action"])
            if is_disabled and is_applicable(compiled_task, states, planned_edge["target"], edge["action"]):
                conflicts[index + 1] = min(conflicts[index + 1] + plan_fractions[planned_index + 1], 1.0)
