"""The interface of an agent model, through which filters, baselines and the simulator use all models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.compilation.decorators import compile_routine, create_entry_point
from sips_up.errors import InputError, check_count, check_range
from sips_up.planning.arrays import Records, create_record_dtype
from sips_up.planning.heuristics.evaluator import Heuristic
from sips_up.planning.world.state import States, build_partial_state, match_partial_states
from sips_up.probability.weights import Floats, Indices

# A stuck agent, which finds no plan for its goal, waits with this probability, and otherwise picks a random successor.
STUCK_WAIT_PROB = 0.5
_MAX_RUNS = 100_000

# Plans with a common prefix form a tree. A step's parent comes before it; a root's is -1. `probability` is that of a
# plan through the step, given the goal and the policy.
PLAN_STEP = create_record_dtype(parent="i4", action="i4", goal="i4", policy="i4", probability="f8")
NO_PLANS = np.empty(0, PLAN_STEP)


def concatenate_plan_trees(forests: Sequence[Records]) -> Records:
    """Return the `PLAN_STEP` arrays in `forests` as one array, with parent indices adjusted."""
    forests = [forest for forest in forests if len(forest)]
    if len(forests) < 2:
        return forests[0] if forests else NO_PLANS
    combined, start = np.empty(sum(map(len, forests)), NO_PLANS.dtype), 0
    for forest in forests:
        segment = combined[start : start + len(forest)]
        segment.view(np.uint8)[:] = forest.view(np.uint8)  # NumPy would copy field by field
        segment["parent"] += start * (segment["parent"] >= 0)
        start += len(forest)
    return combined


@dataclass(frozen=True)
class InferenceBudget:
    """The limits on sampling, pruning and memory, which trade the accuracy of inference for time."""

    runs: int = 6  # searches for a goal that holds all the weight; fewer for the rest
    negligible: float = 0.02  # a goal below this fraction of the maximum goal weight gets no search
    budget_tail: float = 0.15  # search budgets with a lower tail probability are truncated
    states: int = 32  # the number of state hypotheses kept while the state is uncertain
    megabytes: float = 64  # for cached states

    def __post_init__(self) -> None:
        check_count("runs", self.runs)
        check_range("runs", self.runs, 1, _MAX_RUNS)
        check_range("negligible", self.negligible, 0, 1)
        check_range("budget_tail", self.budget_tail, 0, 1)
        check_count("states", self.states)
        check_range("megabytes", self.megabytes, 0)

    # The other thresholds are functions of `negligible`, so that at 0 nothing is pruned.

    @property
    def search_threshold(self) -> float:
        """The fraction of the best explanation's weight below which an explanation of an observation gets no search."""
        return min(2 * self.negligible, 1.0)

    @property
    def pruning_threshold(self) -> float:
        """The fraction of the best state hypothesis's weight below which one is pruned, for complete observations."""
        return self.negligible**3

    @property
    def noisy_pruning_threshold(self) -> float:
        """The value that replaces `pruning_threshold` after an observed action that may be spurious or follow a gap.

        It is normally higher, since an improbable hypothesis then seldom recovers.
        """
        return self.negligible / 10

    def scale_for_splits(self, split_count: float) -> InferenceBudget:
        """Return a budget that still searches for each goal when its weight is split among `split_count` variants.

        `runs` is multiplied by the square root of `split_count`, and `negligible` is divided by `split_count`.
        """
        runs = min(round(self.runs * split_count**0.5), _MAX_RUNS)
        return replace(self, runs=runs, negligible=self.negligible / split_count)


class Query(NamedTuple):
    """What a filter needs from `AgentModel.predict`, so that the model can skip all other work."""

    likelihoods: Floats  # by transition, of the observation; transitions with likelihood 0 need no probability
    weights: Floats  # by goal, of the agents with this policy that are about to plan
    explained: float  # the pruning bound: the greatest weight that any goal is known to keep after the observation
    effort: InferenceBudget
    seed: int  # for any sampling
    kind: int = 0  # the policy index with which to label plans
    keep_plans: bool = False  # whether to return the steps after the first


class Prediction(NamedTuple):
    """The distribution over next actions of an agent that plans in the current state."""

    first: Floats  # [goal, transition]: the probability that it takes this action now
    stuck: Floats  # by goal, the probability that it finds no plan; not counted in `first`
    explained: float  # `Query.explained`, raised to the greatest goal weight that this model keeps, if known
    plans: Records = NO_PLANS  # the trees of the plans whose first action has a nonzero likelihood


class AgentModel:
    """A policy, or one way of choosing actions. An `Agent` mixes several, as its `kinds`.

    A subclass defines `action_probabilities`, from which the other methods follow. A model that makes plans of several
    steps overrides `predict` and `draw_plans` too. A model holds only settings; anything that it caches belongs in the
    `PlanningCache`.
    """

    weight: float = 1.0  # its unnormalised prior among an agent's policies
    drop_prob: float = 1.0  # of abandoning the rest of a plan, at each step
    plans_moves: bool = False  # whether it plans successor states, and takes any of the cheapest actions to each

    @property
    def heuristics(self) -> Sequence[Heuristic]:
        """The heuristics that the planning cache must provide for this model."""
        return ()

    def action_probabilities(self, situation: Situation) -> ArrayLike:
        """Return [goal, action]: for each of `situation.goals`, a weight for each of `situation.actions`.

        Rows need not sum to one. A row of zeros means that the agent finds no plan for that goal. If a goal already
        holds, the agent waits and that goal's row is ignored.
        """
        raise NotImplementedError

    def predict(self, situation: Situation, query: Query) -> Prediction:
        """Return the probability of each next action in `situation` for every goal, and of finding no plan.

        Only the transitions with nonzero `query.likelihoods` need be accurate.
        """
        action_probs = self._compute_validated_probabilities(situation)
        return Prediction(action_probs, np.where(action_probs.any(axis=1), 0.0, 1.0), query.explained)

    def draw_plans(
        self, workspace: PlanningCache, states: States, previous: States, goals: Indices, rng: np.random.Generator
    ) -> list[list[int]]:
        """Sample a plan, as action indices, for each agent i in `states[i]` with `goals[i]`; [] if it finds none.

        `workspace` is the planning cache, and `goals` are indices into its `task.goals`. `previous[i]` is the agent's
        state before its last step.
        """
        plans: list[list[int]] = []
        cache: dict[bytes, tuple[list[int], Floats]] = {}
        for state, previous_state, goal in zip(states, previous, goals, strict=True):
            if (key := state.tobytes() + previous_state.tobytes()) not in cache:
                situation = Situation(workspace, state, previous_state)
                cache[key] = (
                    situation.transitions["action"].tolist(),
                    self._compute_validated_probabilities(situation),
                )
            actions, action_probs = cache[key]
            goal_probs = action_probs[goal]
            plans.append([actions[rng.choice(len(goal_probs), p=goal_probs)]] if goal_probs.any() else [])
        return plans

    def _compute_validated_probabilities(self, situation: Situation) -> Floats:
        """Return `action_probabilities(situation)` validated and normalised, with waiting for goals that hold."""
        shape, class_name = (len(situation.goals), len(situation.transitions)), type(self).__name__
        raw_weights = self.action_probabilities(situation)
        try:
            action_probs = np.array(raw_weights, np.float64, order="C")
        except TypeError, ValueError:
            action_probs = np.empty(0)
        if action_probs.shape != shape:
            expected_shape = f"a row for each of {shape[0]} goals, with a weight for each of {shape[1]}"
            raise InputError(f"{class_name}.action_probabilities must give {expected_shape} actions")
        if not (np.isfinite(action_probs).all() and action_probs.min() >= 0):
            raise InputError(f"{class_name}.action_probabilities gave a negative, infinite or NaN weight")
        action_probs[find_satisfied_goals(situation.planning_cache, situation.state[None])[0]] = np.eye(1, shape[1])
        totals = action_probs.sum(axis=1, keepdims=True)
        return action_probs / np.where(totals > 0, totals, 1.0)


def find_satisfied_goals(planning_cache: PlanningCache, states: States) -> NDArray[np.bool_]:
    """Return [state, goal]: whether each goal of the task holds in each of `states`."""
    return match_partial_states(states, planning_cache.get_or_build(_build_goal_conditions))


def _build_goal_conditions(planning_cache: PlanningCache) -> NDArray[np.int64]:
    """Return each goal of `planning_cache.task` as a partial state."""
    return np.array([build_partial_state(planning_cache.task, *goal) for goal in planning_cache.task.goals])


def compute_random_policy(transitions: Records) -> tuple[Floats, Floats]:
    """Return two distributions over `transitions`: the agent's choice if it slips, and if it finds no plan.

    A slip is uniform over the applicable actions and waiting.
    """
    slip_probs, stuck_probs = np.empty((2, len(transitions)))
    _fill_random_policy_kernel(transitions, slip_probs, stuck_probs)
    return slip_probs, stuck_probs


@compile_routine
def fill_random_policy(transitions: Records, slip_probs: Floats, stuck_probs: Floats) -> None:
    """Write to `slip_probs` and `stuck_probs` the distributions over `transitions` of a slip and of a stuck agent.

    A slip is uniform over the applicable actions and waiting. A stuck agent, which finds no plan, waits with
    probability `STUCK_WAIT_PROB` and otherwise picks a random successor.
    """
    choice_count = successor_count = 0.0
    for transition in transitions:
        choice_count += transition["probability"]
        successor_count += transition["probability"] * transition["fraction"]
    for index in range(len(transitions)):
        transition = transitions[index]
        slip_probs[index] = transition["probability"] / choice_count
        random_prob = transition["probability"] * transition["fraction"] / successor_count
        stuck_probs[index] = (1 - STUCK_WAIT_PROB) * random_prob + STUCK_WAIT_PROB * (index == 0)


_fill_random_policy_kernel = create_entry_point(fill_random_policy)
