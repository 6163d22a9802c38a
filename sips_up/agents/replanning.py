"""The short-sighted policy of Zhi-Xuan et al. (2020): stochastic A* with a random budget.

The path to the n-th node popped is the plan for budget n, so one search yields the plans of all budgets with their
exact probabilities. Only the search noise is sampled. Its largest part, which successor is popped first, is stratified:
the successor that best fits the observation gets its exact probability, and the others share the remaining searches by
systematic sampling.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, override

import numpy as np

from sips_up.agents.model import NO_PLANS, PLAN_STEP, AgentModel, InferenceBudget, Prediction, Query
from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.compilation.decorators import compile_allocating, compile_inline, compile_kernel, compile_routine
from sips_up.compilation.intrinsics import check_signals
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.errors import LimitError, check_range
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.heuristics.evaluator import (
    BLOCK_SIZE,
    Heuristic,
    check_heuristic,
    estimate_successors,
    get_cached_estimate,
)
from sips_up.planning.search.stochastic_astar import EXHAUSTED, AStar, search_astar
from sips_up.planning.world.compiled_task import is_goal_satisfied
from sips_up.planning.world.state import State, States
from sips_up.planning.world.state_registry import WAIT, expand_node, intern_state, is_past_deadline
from sips_up.probability.draws import sample_uniform, seed_stream
from sips_up.probability.weights import Floats, Indices

_MAX_BUDGET = 100_000
_SAMPLING_TAIL_PROB = 1e-6  # budgets with a lower tail probability are never sampled
_MIN_STRATUM_PROB = 0.01  # a best-fitting successor less likely than this is sampled with the others
# If the plans of the first `_EARLY_STOP_RUNS` searches nearly all begin with the best-fitting successor, the other
# searches that pop it first are skipped, and assumed to agree.
_EARLY_STOP_RUNS, _EARLY_STOP_FRACTION = 2, 0.98
_SEARCHES_PER_CALL = 64  # kernels return or check signals this often, so that Ctrl-C can interrupt them

SEARCH_SETTINGS = create_record_dtype(
    estimator="i8",  # of the first goal
    noise="f8",
    max_successors="f8",
    max_budget="i8",  # larger budgets are truncated to this
    runs="f8",
    pruning_threshold="f8",
    min_search_weight="f8",  # the minimum relative weight at which a goal gets a search
    policy="i8",
    keep_plans="?",
    # The remaining fields change from one prediction to the next.
    seed="i8",
    best_mass="f8",
    step_count="i8",  # the number of plan steps stored
    abort_on_timeout="?",  # at the deadline, abandon the prediction instead of finishing it without search
)


@dataclass(frozen=True)
class Kind(AgentModel):
    """The replanning policy: plan by stochastic A* for 1 + NegativeBinomial(r, q) expansions, follow it, repeat.

    In the paper, `failures` is r, `continue_prob` is q and `search_noise` is γ.
    """

    failures: float = 2
    continue_prob: float = 0.95
    search_noise: float = 0.1
    heuristic: Heuristic = "add"
    drop_prob: float = 0.3
    weight: float = 1.0
    # If set, the budget is at most this divided by the number of applicable actions, so that a higher branching factor
    # gives a shallower search.
    most_successors: float | None = None
    plans_moves = True

    def __post_init__(self) -> None:
        """Raise `InputError` if a setting of the replanning policy is invalid."""
        check_range("failures", self.failures, 1e-3)
        check_range("continue_prob", self.continue_prob, 0, 0.9999)
        check_range("search_noise", self.search_noise, 0)
        check_range("drop_prob", self.drop_prob, 0, 1)
        check_range("weight", self.weight, 1e-9)
        check_heuristic(self.heuristic)
        if self.most_successors is not None:
            check_range("most_successors", self.most_successors, 1)

    @property
    def heuristics(self) -> Sequence[Heuristic]:
        """The one heuristic that guides the replanning policy's A* search."""
        return (self.heuristic,)

    def get_budget_tail(self, threshold: float) -> Floats:
        """Return P(budget > n) for n = 0, 1, ..., for as long as it exceeds `threshold`.

        The budget is the random number of nodes that the replanning policy expands in one search. Raise `LimitError` if
        n would exceed `_MAX_BUDGET`.
        """
        return _compute_budget_tail(self.failures, self.continue_prob, threshold)[:-1]

    def build_search_settings(
        self, planning_cache: PlanningCache, budget: InferenceBudget, policy: int, keep_plans: bool
    ) -> tuple[Records, Floats]:
        """Return (a one-record `SEARCH_SETTINGS` array, P(search budget > n) by n) for this replanning policy.

        They are the `settings` and `tail` of `predict_by_search`. `policy` is this policy's index in `Agent.models`,
        and `keep_plans` says whether the steps after a plan's first are stored.
        """
        tail = _compute_budget_tail(self.failures, self.continue_prob, budget.budget_tail)
        setting = (
            planning_cache.space.get_estimator(self.heuristic), self.search_noise,
            self.most_successors or np.inf, len(tail) - 1, budget.runs, budget.negligible,
            budget.negligible, policy, keep_plans, 0, 0.0, 0, False,
        )  # fmt: skip
        return np.array([setting], SEARCH_SETTINGS), tail

    @override
    def action_probabilities(self, situation: Situation) -> Floats:
        """Return [goal, action]: the replanning policy's probabilities in `situation`, estimated by many searches."""
        likelihoods = np.ones(len(situation.transitions))
        goal_weights = np.ones(len(situation.goals))
        budget = InferenceBudget(runs=32 * len(goal_weights), negligible=0, budget_tail=0.01)
        query = Query(likelihoods, goal_weights, 0.0, budget, situation.planning_cache.seed)
        return self.predict(situation, query).first

    @override
    def predict(self, situation: Situation, query: Query) -> Prediction:
        """Return the replanning policy's prediction in `situation`, from as many A* searches as `query` allows."""
        planning_cache = situation.planning_cache
        shape = (len(query.weights), len(query.likelihoods))
        settings, tail = self.build_search_settings(planning_cache, query.effort, query.kind, query.keep_plans)
        settings["seed"], settings["best_mass"] = query.seed, query.explained
        action_probs, stuck_probs = np.zeros(shape), np.zeros(shape[0])
        plans = predict_by_search(
            planning_cache.astar_pointer, settings, tail, situation.state, situation.transitions,
            query.likelihoods, query.weights, action_probs, stuck_probs, NO_PLANS,
        )  # fmt: skip
        return Prediction(action_probs, stuck_probs, settings["best_mass"][0], plans[: settings["step_count"][0]])

    @override
    def draw_plans(
        self, workspace: PlanningCache, states: States, previous: States, goals: Indices, rng: np.random.Generator
    ) -> list[list[int]]:
        """Sample the replanning policy's plan for each agent i in `states[i]` with `goals[i]`, by one A* search.

        The search has a random budget, so the plan may be partial. It is a wait if the goal holds, and [] if the search
        proves it unreachable. `workspace` is the planning cache, and `previous` is not used.
        """
        tail = _compute_budget_tail(self.failures, self.continue_prob, _SAMPLING_TAIL_PROB)
        estimator, astar = workspace.space.get_estimator(self.heuristic), workspace.astar
        astar.frontier.stream[0] = rng.integers(2**63)
        search_arguments = (astar, estimator, float(self.search_noise), float(self.most_successors or np.inf))
        plans: list[list[int]] = []
        for start in range(0, len(goals), _SEARCHES_PER_CALL):
            batch = slice(start, start + _SEARCHES_PER_CALL)
            lengths = np.empty(len(goals[batch]), np.int32)
            actions = np.empty((len(lengths), len(tail)), np.int32)
            _sample_plans(*search_arguments, tail, states[batch], goals[batch], actions, lengths)
            plans += [row[:length].tolist() for row, length in zip(actions, lengths.tolist(), strict=True)]
        return plans


@lru_cache(maxsize=64)
def _compute_budget_tail(r: float, q: float, threshold: float) -> Floats:
    """Return P(1 + NegativeBinomial(`r`, `q`) > n) for n = 0, 1, ... while it exceeds `threshold`, and then 0."""
    tail = [1.0]
    log_mass = r * math.log1p(-q)
    while q > 0 and (tail_prob := tail[-1] - math.exp(log_mass)) > max(threshold, 1e-9):
        log_mass += math.log(q * (r + len(tail) - 1) / len(tail))
        tail.append(tail_prob)
        if len(tail) > _MAX_BUDGET:
            raise LimitError(f"search budgets over {_MAX_BUDGET:,} nodes are too long")
    return np.array([*tail, 0.0])


@compile_inline
def _compute_max_budget(max_successors: float, applicable_count: int) -> float:
    """Return the cap on a search's expansions: `max_successors` divided by `applicable_count`, and at least 1."""
    return max(max_successors / max(applicable_count, 1), 1.0)


@compile_allocating
def _sort_goals_by_weight(weights: Floats, threshold: float) -> Indices:
    """Return the indices of the goals with nonzero `weights`, in descending order of weight.

    With over `BLOCK_SIZE` goals the order is only by power of 10, and all weights below `threshold` times the maximum
    tie.
    """
    keys, order, max_weight = np.zeros(len(weights)), np.empty(len(weights), np.int64), 0.0
    for weight in weights:
        max_weight = max(max_weight, weight)
    for goal in range(len(weights)):
        keys[goal] = weights[goal]
        if len(weights) > BLOCK_SIZE and weights[goal] > 0:
            # Rounding keeps the goals of one block of estimates together.
            keys[goal] = 10 ** np.ceil(np.log10(max(weights[goal] / max_weight, threshold)))
    sorted_count, key = 0, np.inf
    while key > 0:
        next_key = 0.0
        for goal in range(len(keys)):
            if keys[goal] == key:
                order[sorted_count] = goal
                sorted_count += 1
            elif keys[goal] < key:
                next_key = max(next_key, keys[goal])
        key = next_key
    return order[:sorted_count]


class _GoalJob(NamedTuple):
    """The inputs and output buffers of the prediction for one goal."""

    goal: int
    budget: int
    state: State
    transitions: Records
    likelihoods: Floats  # by successor
    first_pop_probs: Floats  # by successor, the probability that it is popped first
    successor_probs: Floats  # the output: by successor, the probability that a plan begins with it
    plans: Records


@compile_kernel
def predict_by_search(
    astar_pointer: StructPointer[AStar],
    settings: Records,
    tail: Floats,
    state: State,
    transitions: Records,
    likelihoods: Floats,
    weights: Floats,
    action_probs: Floats,
    stuck_probs: Floats,
    plans: Records,
) -> Records:
    """Write a search policy's prediction in `state` to `action_probs` [goal, transition] and `stuck_probs` [goal].

    Append the plan steps to `plans`, and return it or an enlarged copy. `best_mass` and `step_count` in `settings` are
    updated in place. `tail[n]` is P(budget > n), `likelihoods` is by transition, and `weights` is by goal.

    A goal's relative weight is its weight divided by `best_mass`, the greatest weight known to remain after the
    observation. Its number of searches is proportional to the square root of that, or 0 if that is negligible.
    """
    setting, transition_count = settings[0], len(transitions)
    budget = int(min(setting["max_budget"], _compute_max_budget(setting["max_successors"], transition_count - 1)))
    successor_likelihoods = np.zeros(transition_count)
    first_pop_probs = np.zeros(transition_count)
    successor_probs = np.zeros(transition_count)
    for index in range(transition_count):
        transition = transitions[index]
        successor_likelihoods[transition["representative"]] += likelihoods[index] * transition["fraction"]
    max_weight = total_weight = 0.0
    for weight in weights:
        max_weight, total_weight = max(max_weight, weight), total_weight + weight
    order = _sort_goals_by_weight(weights, setting["min_search_weight"])
    for rank in range(len(order)):
        if (rank + 1) % _SEARCHES_PER_CALL == 0:
            check_signals()
        if setting["abort_on_timeout"] and is_past_deadline(astar_pointer.value.registry):
            break
        goal = order[rank]
        relative_weight = weights[goal] / max(weights[goal], setting["best_mass"])
        run_count = int(np.ceil(setting["runs"] * np.sqrt(relative_weight * max_weight / total_weight)))
        required_capacity = setting["step_count"] + setting["keep_plans"] * (run_count + 1) * (budget + 1)
        if required_capacity > len(plans):
            plans, old_plans = np.empty(2 * required_capacity, PLAN_STEP), plans
            for step in range(setting["step_count"]):
                plans[step] = old_plans[step]
        job = _GoalJob(goal, budget, state, transitions, successor_likelihoods, first_pop_probs, successor_probs, plans)
        stuck_probs[goal] = _predict_goal(astar_pointer, settings, tail, job, relative_weight, run_count)
        goal_mass = 0.0
        for index in range(transition_count):
            transition = transitions[index]
            action_probs[goal, index] = successor_probs[transition["representative"]] * transition["fraction"]
            goal_mass += weights[goal] * action_probs[goal, index] * likelihoods[index]
        setting["best_mass"] = max(setting["best_mass"], goal_mass)
    return plans


@compile_routine
def _predict_goal(
    astar_pointer: StructPointer[AStar],
    settings: Records,
    tail: Floats,
    job: _GoalJob,
    relative_weight: float,
    run_count: int,
) -> float:
    """Fill in `job.successor_probs` from about `run_count` searches, and return the probability of finding no plan.

    `tail[n]` is P(search budget > n). `relative_weight` is the goal's weight as a fraction of the best; below the
    `min_search_weight` in `settings`, the prediction looks only one step ahead.
    """
    astar = astar_pointer.value
    setting = settings[0]
    pop_probs = job.first_pop_probs
    successor_probs = job.successor_probs
    best_successor = 0
    for successor in range(len(successor_probs)):
        successor_probs[successor] = 0.0
        if job.likelihoods[successor] > job.likelihoods[best_successor]:
            best_successor = successor
    root = intern_state(astar.compiled_task, astar.registry, job.state)
    if is_goal_satisfied(astar.compiled_task, astar.registry.states, root, job.goal):
        successor_probs[0] = 1.0
        return 0.0
    if not _fill_first_pop_probs(astar, root, setting["estimator"] + job.goal, setting["noise"], job):
        return 1.0
    if job.budget == 1 or relative_weight < setting["min_search_weight"]:  # as if the budget were one expansion
        for successor in range(len(successor_probs)):
            successor_probs[successor] = pop_probs[successor]
        return 0.0

    stratum_prob = pop_probs[best_successor] if pop_probs[best_successor] > _MIN_STRATUM_PROB else 0.0
    residual_prob = 1.0 - stratum_prob
    stratum_runs = int(np.ceil(run_count * np.sqrt(stratum_prob)))
    if stratum_prob > 0:
        pop_probs[best_successor] = 0.0
    residual_runs = max(run_count - stratum_runs, 1)
    if residual_prob * relative_weight < setting["pruning_threshold"] or residual_prob < 1e-12:
        residual_runs = 0
        for successor in range(len(successor_probs)):
            successor_probs[successor] = pop_probs[successor]
    # Every goal gets the same random numbers, which reduces the variance of their differences.
    seed_stream(astar.frontier.stream, setting["seed"], 0)
    offset, stuck_prob, has_converged = sample_uniform(astar.frontier.stream), 0.0, False
    for run in range(stratum_runs + residual_runs):
        successor, run_weight = best_successor, stratum_prob / max(stratum_runs, 1)
        if run >= stratum_runs:
            run_weight = residual_prob / residual_runs
            successor = _find_quantile_index(pop_probs, (run - stratum_runs + offset) * run_weight)
        if run == _EARLY_STOP_RUNS and setting["pruning_threshold"] > 0 and not setting["keep_plans"]:
            has_converged = successor_probs[best_successor] > _EARLY_STOP_FRACTION * _EARLY_STOP_RUNS * run_weight
        if (has_converged and run < stratum_runs) or is_past_deadline(astar.registry):
            successor_probs[successor] += run_weight
        else:
            seed_stream(astar.frontier.stream, setting["seed"], run + 1)
            stuck_prob += _accumulate_search_plans(astar, settings, tail, job, successor, run_weight)
    return stuck_prob


@compile_inline
def _find_quantile_index(probabilities: Floats, quantile: float) -> int:
    """Return the index at which the cumulative sum of `probabilities` exceeds `quantile`, or the last nonzero one."""
    selected_index = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0 and quantile >= 0:
            selected_index = index
            quantile -= probabilities[index]
    return selected_index


@compile_inline
def _fill_first_pop_probs(astar: AStar, root: int, estimator: int, noise: float, job: _GoalJob) -> bool:
    """Write to `job.first_pop_probs` the softmax of -f / `noise` over the successors of the registry node `root`.

    f is the step's cost plus the heuristic at index `estimator`. Return False if all successors are dead ends.
    """
    compiled_task, registry, relaxation, estimates, _ = astar
    expand_node(compiled_task, registry, root)
    pop_probs, min_f, total = job.first_pop_probs, np.inf, 0.0
    for successor in range(len(pop_probs)):
        pop_probs[successor] = np.inf
        if successor > 0 and job.transitions[successor]["representative"] == successor:
            edge = registry.edges[registry.nodes[root]["first"] + successor - 1]
            if edge["target"] == root:  # an outcome of a stochastic action that changes nothing
                continue
            if np.isnan(get_cached_estimate(registry, estimates, edge["target"], estimator)):
                estimate_successors(compiled_task, relaxation, registry, estimates, root, estimator)
            pop_probs[successor] = edge["cost"] + get_cached_estimate(registry, estimates, edge["target"], estimator)
            min_f = min(min_f, pop_probs[successor])
    for successor in range(len(pop_probs)):
        f = pop_probs[successor]
        pop_probs[successor] = 0.0 if f == np.inf else 1.0 if f == min_f else np.exp((min_f - f) / noise)
        total += pop_probs[successor]
    for successor in range(len(pop_probs)):
        pop_probs[successor] /= max(total, 1.0)
    return total > 0


@compile_inline
def _accumulate_search_plans(
    astar: AStar, settings: Records, tail: Floats, job: _GoalJob, successor: int, run_weight: float
) -> float:
    """Run a search that first pops the transition at index `successor`, and add its plans to `job`.

    There is a plan for each budget, where `tail[n]` is P(budget > n), and their total probability is `run_weight`.
    Return the part of `run_weight` for budgets large enough to prove that there is no plan.
    """
    setting, registry, popped_nodes = settings[0], astar.registry, astar.frontier.popped_nodes
    root = intern_state(astar.compiled_task, registry, job.state)
    expand_node(astar.compiled_task, registry, root)
    target = registry.edges[registry.nodes[root]["first"] + successor - 1]["target"]
    estimator = setting["estimator"] + job.goal
    popped_count, status = search_astar(astar, root, estimator, setting["noise"], job.budget, target)

    # A node's mass is the probability of the budgets whose plan passes through it.
    stuck_prob = 0.0
    for node in range(popped_count):
        popped_nodes[node]["mass"] = run_weight * (tail[node] - tail[node + 1])
    if status == EXHAUSTED or popped_count == 0:
        stuck_prob = run_weight * tail[popped_count]
    else:  # larger budgets end here too
        popped_nodes[popped_count - 1]["mass"] += run_weight * tail[popped_count]
    for node in range(popped_count - 1, -1, -1):
        if popped_nodes[node]["parent"] >= 0:
            popped_nodes[popped_nodes[node]["parent"]]["mass"] += popped_nodes[node]["mass"]

    for node in range(popped_count):
        step, parent = popped_nodes[node], -1
        if step["parent"] >= 0:
            parent = popped_nodes[step["parent"]]["index"]
            should_store = parent >= 0
        else:
            while job.transitions[successor]["action"] != step["action"]:
                successor = (successor + 1) % len(job.transitions)
            job.successor_probs[job.transitions[successor]["representative"]] += step["mass"]
            should_store = setting["keep_plans"] and job.likelihoods[successor] > 0
        step["index"] = setting["step_count"] if should_store else -1
        if should_store:
            plan_step = job.plans[setting["step_count"]]
            plan_step["parent"], plan_step["action"], plan_step["probability"] = (parent, step["action"], step["mass"])
            plan_step["goal"], plan_step["policy"] = job.goal, setting["policy"]
            setting["step_count"] += 1
    return stuck_prob


@compile_kernel
def _sample_plans(
    astar: AStar,
    estimator: int,
    noise: float,
    max_successors: float,
    tail: Floats,
    states: States,
    goals: Indices,
    actions: Ints,
    lengths: Ints,
) -> None:
    """Sample a plan for each row of `states` and `goals`, and write it to `actions[row, :lengths[row]]`.

    Each is the path to the last node of one A* search with `noise`. Its budget is sampled with P(budget > n) =
    `tail[n]`, and capped at `max_successors` divided by the number of applicable actions. `estimator` is the index of
    the heuristic for goal 0.
    """
    popped_nodes = astar.frontier.popped_nodes
    for row in range(len(goals)):
        draw, budget = sample_uniform(astar.frontier.stream), 1
        while tail[budget] > draw:
            budget += 1
        root = intern_state(astar.compiled_task, astar.registry, states[row])
        if is_goal_satisfied(astar.compiled_task, astar.registry.states, root, goals[row]):
            actions[row, 0], lengths[row] = WAIT, 1
            continue
        expand_node(astar.compiled_task, astar.registry, root)
        applicable_count = astar.registry.nodes[root]["last"] - astar.registry.nodes[root]["first"]
        budget = int(min(budget, _compute_max_budget(max_successors, applicable_count)))
        popped_count, status = search_astar(astar, root, estimator + goals[row], noise, budget, -1)
        end_node = -1 if status == EXHAUSTED else popped_count - 1
        length, node = 0, end_node
        while node >= 0:
            length, node = length + 1, popped_nodes[node]["parent"]
        for index in range(length - 1, -1, -1):
            actions[row, index], end_node = (popped_nodes[end_node]["action"], popped_nodes[end_node]["parent"])
        lengths[row] = length
