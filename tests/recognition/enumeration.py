"""A reference agent model and filter in plain Python, which enumerate every search, plan and latent state."""

import math
from collections import defaultdict
from functools import cache
from statistics import median

import numpy as np
from scipy.stats import nbinom, norm

from sips_up.agents import Kind
from sips_up.planning.observations import ActionSeen, StateSeen, WaitSeen
from tests.planning.references import compute_heuristic
from tests.reference import apply_action, build_initial_state, find_applicable_actions, get_fluent_values, is_satisfied

WAIT = -1


class ReferenceModel:
    """A latent state is (state, goal, policy, agent type, plan), and a plan lists the states still to be visited.

    An agent that finds no plan waits with probability `stuck_wait_prob`, or else moves to a random successor. A policy
    that is not a `Kind` must have a method `compute_action_weight(task, goal, action name, next facts)`.
    """

    def __init__(self, task, agent, prior=None, flip=0.05, stuck_wait_prob=0.5, reading_sd=0.25):
        self.reading_sd = reading_sd
        self.task, self.agent, self.stuck_wait_prob = task, agent, stuck_wait_prob
        prior = np.ones(len(task.goals)) if prior is None else np.array(prior, float)
        self.prior = prior / prior.sum()
        weights = np.array([policy.weight for policy in agent.kinds])
        self.policy_prior = weights / weights.sum()
        self.flip_probs = np.broadcast_to(flip, len(task.facts))
        costs = [action.cost if agent.respect_costs else 1 for action in task.actions]
        self.costs = [cost / median(costs) for cost in costs]
        for name in (
            "compute_successors",
            "enumerate_plans",
            "enumerate_steps",
            "_evaluate_heuristic",
            "_find_cheapest_actions",
        ):
            setattr(self, name, cache(getattr(self, name)))

    def compute_successors(self, state):
        task = self.task
        return {WAIT: state} | {
            action: apply_action(task, state, action) for action in find_applicable_actions(task, state)
        }

    def _find_cheapest_actions(self, state, target):
        if target == state:
            return [WAIT]
        actions = [action for action, successor in self.compute_successors(state).items() if successor == target]
        min_cost = min(self.costs[action] for action in actions)
        return [action for action in actions if self.costs[action] == min_cost]

    def _evaluate_heuristic(self, state, goal, heuristic_name):
        return compute_heuristic(self.task, state, goal, heuristic_name, self.costs)

    def enumerate_plans(self, root, goal, policy):
        """Return the probability of each plan that one search by `policy` from `root` to `goal` produces."""
        plans = defaultdict(float)
        budgets = nbinom(policy.failures, 1 - policy.continue_prob)
        stop_probability = cache(lambda n: budgets.pmf(n - 1) / budgets.sf(n - 2))  # the hazard rate at node n

        def expand_node(state, path, node_count, probability, best_costs, frontier):
            if is_satisfied(self.task, state, self.task.goals[goal]):
                plans[path or (root,)] += probability
                return
            if node_count:
                plans[path] += probability * stop_probability(node_count)
                probability *= 1 - stop_probability(node_count)
            best_costs, frontier = dict(best_costs), dict(frontier)
            for action, successor in list(self.compute_successors(state).items())[1:]:
                cost = best_costs[state] + self.costs[action]
                estimate = self._evaluate_heuristic(successor, goal, policy.heuristic)
                if cost < best_costs.get(successor, math.inf) and estimate < math.inf:
                    best_costs[successor], frontier[successor] = (cost, (cost + estimate, (*path, successor)))
            if not frontier:
                plans[(root,)] += probability * self.stuck_wait_prob
                targets = set(self.compute_successors(root).values())
                for target in targets:
                    plans[(target,)] += probability * (1 - self.stuck_wait_prob) / len(targets)
                return
            min_f_value = min(f for f, _ in frontier.values())
            weights = {node: math.exp((min_f_value - f) / policy.search_noise) for node, (f, _) in frontier.items()}
            for successor, weight in weights.items():
                if (path_probability := probability * weight / sum(weights.values())) > 1e-12:
                    next_frontier = {node: entry for node, entry in frontier.items() if node != successor}
                    expand_node(
                        successor, frontier[successor][1], node_count + 1, path_probability, best_costs, next_frontier
                    )

        expand_node(root, (), 0, 1.0, {root: 0}, {})
        return plans

    def compute_initial_weights(self):
        switching_prior, agent_types = self.agent.fickle_prior, self.agent.dispositions
        totals = [
            sum(agent_type.weight for agent_type in agent_types if bool(agent_type.goal_change) == can_switch)
            for can_switch in (0, 1)
        ]
        type_prior = [
            agent_type.weight
            * (switching_prior / totals[1] if agent_type.goal_change else (1 - switching_prior) / totals[0])
            for agent_type in agent_types
        ]
        joint_prior = np.multiply.outer(np.outer(self.prior, self.policy_prior), type_prior)
        state = build_initial_state(self.task)
        return {(state, *key, ()): probability for key, probability in np.ndenumerate(joint_prior) if probability > 0}

    def get_outcome_probabilities(self, action):
        """Return the probability of each outcome of the stochastic action that `action` belongs to."""
        if action == WAIT or (group := self.task.actions[action].group) < 0:
            return {action: 1.0}
        return {i: outcome.probability for i, outcome in enumerate(self.task.actions) if outcome.group == group}

    def iterate_intended_actions(self, state, goal, policy, plan):
        """Yield each action that the agent may attempt in `state`, the remaining plan, and its probability."""
        model, successors = self.agent.kinds[policy], self.compute_successors(state)
        if isinstance(model, Kind):
            plans = {plan: 1.0} if plan else self.enumerate_plans(state, goal, model)
            for (next_state, *remaining_plan), probability in plans.items():
                for action in (actions := self._find_cheapest_actions(state, next_state)):
                    yield action, tuple(remaining_plan), probability / len(actions)
        elif is_satisfied(self.task, state, goal_condition := self.task.goals[goal]):
            yield WAIT, (), 1.0
        else:
            weights = {
                action: model.compute_action_weight(self.task, goal_condition, self.get_action_name(action), next_state)
                for action, next_state in successors.items()
            }
            for action, weight in weights.items():
                yield action, (), weight / sum(weights.values())

    def enumerate_steps(self, latent_state, allow_pauses=True):
        """Return the probability of each (action, step type, next latent state) from `latent_state`."""
        state, *latent_variables, plan = latent_state
        slip_prob, pause_prob = self.agent.slip_prob, self.agent.pause_prob * allow_pauses
        successors, steps = self.compute_successors(state), defaultdict(float)
        choice_count = len({min(self.get_outcome_probabilities(action)) for action in successors})
        for action, successor in successors.items():
            probability = self.get_outcome_probabilities(action)[action] / choice_count
            steps[action, "slip", (successor, *latent_variables, ())] += slip_prob * probability
        if pause_prob:
            steps[WAIT, "pause", (state, *latent_variables, ())] += (1 - slip_prob) * pause_prob
        for intended_action, remaining_plan, probability in self.iterate_intended_actions(
            state, *latent_variables[:2], plan
        ):
            for action, outcome_probability in self.get_outcome_probabilities(intended_action).items():
                next_latent_state = (
                    successors[action],
                    *latent_variables,
                    remaining_plan if action == intended_action else (),
                )
                key = action, "follow" if plan else "replan", next_latent_state
                steps[key] += (1 - slip_prob) * (1 - pause_prob) * probability * outcome_probability
        return steps

    def apply_plan_dropping(self, weights):
        new_weights = defaultdict(float)
        for (*key_prefix, plan), weight in weights.items():
            drop_prob = self.agent.kinds[key_prefix[2]].drop_prob
            new_weights[*key_prefix, plan] += weight * (1 - drop_prob)
            new_weights[*key_prefix, ()] += weight * drop_prob
        return new_weights

    def apply_latent_transition(self, weights):
        agent, policy_switched, goal_switched = self.agent, defaultdict(float), defaultdict(float)
        for (state, goal, policy, agent_type, plan), weight in self.apply_plan_dropping(weights).items():
            policy_switched[state, goal, policy, agent_type, plan] += weight * (1 - agent.kind_change_prob)
            for new_index, prior_probability in enumerate(self.policy_prior):
                policy_switched[state, goal, new_index, agent_type, ()] += (
                    weight * agent.kind_change_prob * prior_probability
                )
        for (state, goal, policy, agent_type, plan), weight in policy_switched.items():
            rate = min(agent.goal_change_prob * agent.dispositions[agent_type].goal_change, 1)
            goal_switched[state, goal, policy, agent_type, plan] += weight * (1 - rate)
            for new_index, prior_probability in enumerate(self.prior):
                goal_switched[state, new_index, policy, agent_type, ()] += weight * rate * prior_probability
        return {latent_state: weight for latent_state, weight in goal_switched.items() if weight > 0}

    def compute_likelihood(self, observation, action, state):
        if isinstance(observation, ActionSeen):
            return action in observation.actions
        if isinstance(observation, WaitSeen):
            return action == WAIT
        mismatches = {index: index not in state for index in observation.true} | {
            index: index in state for index in observation.false
        }
        fact_likelihoods = [
            self.flip_probs[index] if is_flipped else 1 - self.flip_probs[index]
            for index, is_flipped in mismatches.items()
        ]
        values = get_fluent_values(self.task, state) if observation.numbers else []
        measurement_likelihoods = [
            norm.pdf(measurement, values[index], self.reading_sd) for index, measurement in observation.numbers
        ]
        return math.prod(fact_likelihoods + measurement_likelihoods)

    def contradicts_state(self, observation, state):
        return any(fact not in state for fact in observation.true) or any(fact in state for fact in observation.false)

    def get_action_name(self, action):
        return "(--)" if action == WAIT else self.task.actions[action].name

    def sample_trajectory(self, length, rng):
        """Return `length` sampled steps, each as (action name, step type, next state, goal)."""

        def sample_key(weights):
            probabilities = np.array(list(weights.values()))
            return list(weights)[rng.choice(len(probabilities), p=probabilities / probabilities.sum())]

        latent_state, trajectory = sample_key(self.compute_initial_weights()), []
        for _ in range(length):
            action, step_type, latent_state = sample_key(self.enumerate_steps(latent_state))
            trajectory.append((self.get_action_name(action), step_type, *latent_state[:2]))
            latent_state = sample_key(self.apply_latent_transition({latent_state: 1.0}))
        return trajectory


class ExactFilter:
    """The exact forward filter for a `ReferenceModel`."""

    def __init__(self, model):
        self.model, self.weights, self.log_likelihood = model, model.compute_initial_weights(), 0.0
        self.filtered_weights = self.weights  # before the latent transition
        self.has_observed_action = False

    def _compute_update(self, weights, observation, **options):
        new_weights, step_type_weights = defaultdict(float), defaultdict(float)
        for latent_state, weight in weights.items():
            for (action, step_type, next_latent_state), probability in self.model.enumerate_steps(
                latent_state, **options
            ).items():
                if likelihood := self.model.compute_likelihood(observation, action, next_latent_state[0]):
                    new_weights[next_latent_state] += weight * probability * likelihood
                    step_type_weights[step_type] += weight * probability * likelihood
        total = sum(new_weights.values())
        new_weights = {latent_state: weight / total for latent_state, weight in new_weights.items()}
        return (
            new_weights,
            total,
            {step_type: step_type_weights[step_type] / total for step_type in ("slip", "replan")},
        )

    def _mix_with_no_step(self, step_weights, total, observation):
        """Mix `step_weights` with the hypothesis that no step preceded `observation`, and return weights and total."""
        state_weights = defaultdict(float)
        for latent_state, weight in self.filtered_weights.items():
            state_weights[latent_state[0]] += weight
        no_step_prob = (
            0.5 if self.model.contradicts_state(observation, max(state_weights, key=state_weights.get)) else 0.9
        )
        new_weights = defaultdict(
            float, {latent_state: weight * total * (1 - no_step_prob) for latent_state, weight in step_weights.items()}
        )
        for latent_state, weight in self.filtered_weights.items():
            new_weights[latent_state] += (
                no_step_prob * weight * self.model.compute_likelihood(observation, WAIT, latent_state[0])
            )
        total = sum(new_weights.values())
        return {latent_state: weight / total for latent_state, weight in new_weights.items()}, total

    def sum_by_goal(self, weights):
        return np.bincount([latent_state[1] for latent_state in weights], list(weights.values()), len(self.model.prior))

    def adjust_weights(self, bayes_weights, observation):
        """Return the weights to keep, given the exact posterior `bayes_weights`. Subclasses override it."""
        return bayes_weights

    def observe(self, observation):
        if isinstance(observation, str):
            observation = self.model.task.language.read_observation(observation)
        new_weights, total, self.step_type_probs = self._compute_update(self.weights, observation)
        self.has_observed_action |= isinstance(observation, ActionSeen | dict)  # a dict has alternative actions
        if self.has_observed_action and getattr(observation, "partial", isinstance(observation, list)):
            new_weights, total = self._mix_with_no_step(new_weights, total, observation)
        self.filtered_weights = self.adjust_weights(new_weights, observation)
        self.weights = self.model.apply_latent_transition(self.filtered_weights)
        self.surprise = -math.log(total)
        self.log_likelihood += math.log(total)
        return self.sum_by_goal(self.filtered_weights)

    def finished(self):
        """Return the goal posterior given that the agent, with its current goal, waits other than by pausing."""
        weights = self.model.apply_plan_dropping(self.filtered_weights)
        return self.sum_by_goal(self._compute_update(weights, WaitSeen(), allow_pauses=False)[0])

    def next_actions(self):
        probabilities = defaultdict(float)
        for latent_state, weight in self.weights.items():
            for (action, _, _), probability in self.model.enumerate_steps(latent_state).items():
                probabilities[self.model.get_action_name(action)] += weight * probability
        return dict(probabilities)


def observe_full_state(task, state):
    false_facts = sorted(set(range(len(task.facts))) - state)
    return StateSeen("(:state)", tuple(sorted(state)), tuple(false_facts))
