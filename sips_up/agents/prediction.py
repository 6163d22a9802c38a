"""Predicting the next action under each of an agent's policies. The built-in ones run in one kernel."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sips_up.agents.mixture import Agent
from sips_up.agents.model import PLAN_STEP, InferenceBudget, Query, concatenate_plan_trees, fill_random_policy
from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.agents.relaxed_plan_policy import (
    NO_POLICY_INPUTS,
    ONE_STEP_POLICY,
    FarSightedKind,
    Leanings,
    predict_from_features,
)
from sips_up.agents.replanning import SEARCH_SETTINGS, Kind, predict_by_search
from sips_up.compilation.decorators import compile_kernel
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Records
from sips_up.planning.search.stochastic_astar import AStar
from sips_up.planning.world.state import State, States
from sips_up.planning.world.state_registry import is_past_deadline
from sips_up.probability.weights import Floats


class Predictions(NamedTuple):
    """The next-action distributions of all of an agent's policies, and of the random policy."""

    action_probs: Floats  # [policy, effective goal, transition]
    stuck_probs: Floats  # [policy, effective goal]
    plans: Records
    random_policy: Floats  # [slip or stuck, transition]


class _PolicyParameters(NamedTuple):
    """The parameters of the built-in policies, as `predict_builtin_policies` reads them."""

    astar: StructPointer[AStar]
    settings: Records  # [skip_search, built-in policy]
    budget_tails: Floats  # [built-in policy, n]: P(budget > n)
    feature_weights: Leanings  # of the relaxed-plan policy, which is the first if there is one
    progress: float
    slip_prob: float
    has_relaxed_plan_policy: int  # 1 or 0


class Predictor:
    """Computes the `Predictions` of all the policies of `agent`."""

    def __init__(
        self, agent: Agent, planning_cache: PlanningCache, budget: InferenceBudget, min_search_weight: float
    ) -> None:
        """Collect the search settings of each policy of `agent`, within `budget`.

        A goal gets no search if its weight is below `min_search_weight` times the greatest after the observation.
        """
        self._models, pruned_budget = agent.models, replace(budget, negligible=min_search_weight)
        self._budgets = pruned_budget, replace(pruned_budget, budget_tail=1.0)
        # By policy, the probability that it keeps its plan for another step.
        self.keep_plan_probs = 1 - np.array([model.drop_prob for model in self._models], np.float64)
        self.keep_plan_probs *= agent.kind_change_prob < 1
        self.relaxed_plan_policy = agent.far_sighted if type(agent.far_sighted) is FarSightedKind else None
        search_policies = {0: ONE_STEP_POLICY} if self.relaxed_plan_policy else {}
        builtin_policies = [(policy, model) for policy, model in enumerate(self._models) if type(model) is Kind]
        # Searches with h_FF go first, since they leave h_add's values in the cache.
        search_policies |= sorted(builtin_policies, key=lambda pair: pair[1].heuristic != "ff")
        self.python_policies = [policy for policy in range(len(self._models)) if policy not in search_policies]
        max_tail_length = max(
            (len(model.get_budget_tail(budget.budget_tail)) for model in search_policies.values()), default=0
        )
        settings = np.empty((2, len(search_policies)), SEARCH_SETTINGS)
        budget_tails = np.zeros((len(search_policies), max_tail_length + 1))
        for index, (policy, model) in enumerate(search_policies.items()):
            setting, tail = model.build_search_settings(
                planning_cache, budget, policy, self.keep_plan_probs[policy] > 0
            )
            settings[:, index], budget_tails[index, : len(tail)] = setting, tail
        settings["max_budget"][1], settings["min_search_weight"] = 1, min_search_weight
        relaxed_plan_policy = self.relaxed_plan_policy or FarSightedKind()
        self.pointer = StructPointer(_PolicyParameters(
            planning_cache.astar_pointer, settings, budget_tails, relaxed_plan_policy.leanings,
            float(relaxed_plan_policy.progress), float(agent.slip_prob), int(self.relaxed_plan_policy is not None),
        ))  # fmt: skip

    def __call__(
        self,
        situation: Situation,
        replanning_weights: Floats,
        likelihoods: Floats,
        transition_indices: list[int],
        seed: int,
        best_mass: float,
        skip_search: bool,
    ) -> Predictions:
        """Return each policy's probabilities of the agent's next action in `situation`, for every goal.

        They are accurate only at `transition_indices`, where `likelihoods[transition]` is nonzero. `replanning_weights`
        [effective goal, policy, agent type] is the weight of the agents that are about to plan. `best_mass` is the
        greatest weight known to remain after the observation; goals far below it get no search. With `skip_search`,
        searches look only one step ahead.
        """
        features, estimates, successor_estimates = (
            self.relaxed_plan_policy.compute_inputs(situation, transition_indices)
            if self.relaxed_plan_policy
            else NO_POLICY_INPUTS
        )
        action_probs, stuck_probs, plans, random_policy, best_mass = predict_builtin_policies(
            self.pointer, skip_search, seed, best_mass, replanning_weights, situation.previous, situation.transitions,
            situation.successors, likelihoods, features, estimates, successor_estimates,
        )  # fmt: skip
        for policy in self.python_policies:
            query = Query(
                likelihoods, replanning_weights[:, policy].sum(axis=1), best_mass, self._budgets[skip_search],
                seed * len(self._models) + policy, policy, self.keep_plan_probs[policy] > 0,
            )  # fmt: skip
            action_probs[policy], stuck_probs[policy], best_mass, policy_plans = self._models[policy].predict(
                situation, query
            )
            plans = concatenate_plan_trees([plans, policy_plans])
        return Predictions(action_probs, stuck_probs, plans, random_policy)


@compile_kernel
def predict_builtin_policies(
    parameters_pointer: StructPointer[_PolicyParameters],
    skip_search: bool,
    seed: int,
    best_mass: float,
    replanning_weights: Floats,
    previous: State,
    transitions: Records,
    successors: States,
    likelihoods: Floats,
    features: Floats,
    estimates: Floats,
    successor_estimates: Floats,
) -> tuple[Floats, Floats, Records, Floats, float]:
    """Return the four fields of `Predictions` for the built-in policies, then the updated `best_mass`.

    Those fields are action probabilities[policy, goal, transition], probabilities of no plan[policy, goal], the plan
    steps, and the random policy[slip or stuck, transition]. The rows of other policies are left at 0. `features`,
    `estimates` and `successor_estimates` are a `PolicyInputs`, `previous` is the state before the last step, and the
    other arguments are as in `Predictor.__call__`.
    """
    (astar, all_settings, budget_tails, feature_weights, progress, slip_prob, has_relaxed_plan_policy) = (
        parameters_pointer.value
    )
    (goal_count, policy_count, agent_type_count) = replanning_weights.shape
    transition_count = len(transitions)
    action_probs = np.zeros((policy_count, goal_count, transition_count))
    stuck_probs = np.zeros((policy_count, goal_count))
    random_policy = np.zeros((2, transition_count))
    policy_weights = np.zeros((policy_count, goal_count))
    fill_random_policy(transitions, random_policy[0], random_policy[1])
    slip_likelihood = 0.0
    for index in range(transition_count):
        slip_likelihood += slip_prob * random_policy[0, index] * likelihoods[index]
    for goal in range(goal_count):
        for policy in range(policy_count):
            for agent_type in range(agent_type_count):
                policy_weights[policy, goal] += replanning_weights[goal, policy, agent_type]
            best_mass = max(best_mass, slip_likelihood * policy_weights[policy, goal])

    plans = np.empty(0, PLAN_STEP)
    step_count = 0
    has_features = has_relaxed_plan_policy > 0 and features.shape[1] > 0
    for settings_index in range(len(budget_tails)):
        settings = all_settings[int(skip_search)][settings_index : settings_index + 1]
        setting, policy = settings[0], settings[0]["policy"]
        if has_features and policy == 0:
            max_mass = predict_from_features(
                astar, feature_weights, progress, features, estimates, successor_estimates, transitions, successors,
                previous, likelihoods, policy_weights[0], action_probs[0], stuck_probs[0],
            )  # fmt: skip
            best_mass = max(best_mass, max_mass)
            continue
        setting["seed"], setting["best_mass"] = seed * policy_count + policy, best_mass
        setting["step_count"], setting["abort_on_timeout"] = step_count, has_features
        plans = predict_by_search(
            astar, settings, budget_tails[settings_index], successors[0], transitions, likelihoods,
            policy_weights[policy], action_probs[policy], stuck_probs[policy], plans,
        )  # fmt: skip
        # Searches for only some goals would bias the comparison, so on a timeout all use the relaxed-plan policy.
        if has_features and is_past_deadline(astar.value.registry):
            for goal in range(goal_count):
                stuck_probs[policy, goal] = stuck_probs[0, goal]
                for index in range(transition_count):
                    action_probs[policy, goal, index] = action_probs[0, goal, index]
        else:
            best_mass, step_count = setting["best_mass"], setting["step_count"]
    return action_probs, stuck_probs, plans[:step_count], random_policy, best_mass
