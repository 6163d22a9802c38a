"""The outputs of `explain`: next actions, remaining plans, and the probability of an unlisted goal.

For `no_listed_goal`, a second filter lets the listed goals compete with decoy goals (listed goals with objects
exchanged, and single facts), with an agent that mostly waits, and with a uniformly random policy. Together these have
the prior `unlisted_prior`.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from sips_up.agents.goal_variants import GoalVariants
from sips_up.agents.mixture import Agent, Disposition
from sips_up.agents.model import compute_random_policy
from sips_up.agents.planning_cache import get_action_name
from sips_up.agents.presets import PAPER_AGENT
from sips_up.planning.observations import Observation
from sips_up.planning.search.satisficing import sample_plan
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.time_budget import is_deadline_passed
from sips_up.probability.weights import Floats, normalise_log_weights
from sips_up.recognition.filtering.forward_filter import ForwardFilter
from sips_up.recognition.model.belief import Belief
from sips_up.recognition.plans.sampling import build_satisficers, compute_state_budget
from sips_up.recognition.tracking.observer_state import OpenSetBelief

_PLAN_BUDGET_FACTOR = 36  # the search budget for a remaining plan, in plans; see `compute_state_budget`
_DECOY_COUNT, _OPEN_SET_PLAN_COUNT = 48, 4
_TIME_LIMITED_DECOY_COUNT = 12
_RANDOM_POLICY_FRACTION = 0.1  # of `unlisted_prior`, for the uniformly random policy
_NO_GOAL_FRACTION = 0.2  # of the remainder, for an agent that has no goal and so mostly waits


class Plan(list[str]):
    """A list of action names. If `reaches_goal` is false, it ends as near the goal as the search came."""

    def __init__(self, actions: Iterable[str] = (), reaches_goal: bool = False) -> None:
        """Store the action names `actions`. `reaches_goal` is false for a partial plan."""
        super().__init__(actions)
        self.reaches_goal = reaches_goal


def predict_next_actions(filter_: ForwardFilter, belief: Belief) -> dict[str, float]:
    """Return the probability under `belief` of each action at the agent's next step, by name, in descending order.

    Once the search deadline of `filter_` has passed, the remaining state hypotheses are ignored.
    """
    updater, masses = filter_.action_updater, dict[str, float]()
    for hypothesis in belief.hypotheses:
        if masses and is_deadline_passed(filter_.planning_cache.space.deadline):
            break
        predicted_belief = filter_.dynamics.predict_belief(hypothesis, belief.step_count)
        decision_context = filter_.create_decision_context(hypothesis)
        transition_count = len(decision_context.transitions)
        predictions = updater.predict_actions(
            predicted_belief, decision_context, np.ones(transition_count), filter_.compute_seed(belief)
        )
        for index, name in enumerate(decision_context.actions):
            successor = decision_context.transitions["representative"][index]
            one_hot = np.eye(1, transition_count, index)[0]
            mass = updater.compute_successor_mass(
                predicted_belief, decision_context, predictions, one_hot, int(successor)
            )
            masses[name] = masses.get(name, 0.0) + mass
    total = sum(masses.values())
    return {name: masses[name] / total for name in sorted(masses, key=lambda name: -masses[name])}


def find_remaining_plan(filter_: ForwardFilter, belief: Belief, goal: int) -> Plan:
    """Return a plan from the most probable state in `belief` to `goal`, an index into the goals of `filter_`.

    With an uncertain initial state, it starts from the state that is most probable given `goal`. If the search fails,
    the plan is partial or empty, and its `reaches_goal` is false.
    """
    hypothesis, planning_cache = belief.hypotheses[0], filter_.planning_cache
    if filter_.task.uncertainty:  # the goal may be unreachable in the most probable initial state
        hypothesis = max(belief.hypotheses, key=lambda hypothesis: hypothesis.weights[goal].sum())
    actions = hypothesis.incumbent_plans and hypothesis.incumbent_plans.get_best_plan(goal)
    status = Status.FOUND
    if actions is None:
        satisficer = planning_cache.get_or_build(build_satisficers)[0]
        satisficer.stream[0] = filter_.compute_seed(belief)
        budget = compute_state_budget(planning_cache, _PLAN_BUDGET_FACTOR)
        actions, status = sample_plan(satisficer, hypothesis.state, goal, budget)
    reaches_goal = status == Status.FOUND and not filter_.goal_hypotheses.unreachable[goal]
    return Plan([get_action_name(planning_cache.task, action) for action in actions], reaches_goal)


def _create_bayesian_agent(agent: Agent) -> Agent:
    """Return `agent` without its fitted feature weights, so that it is a generative model of the observations.

    The weights are fitted only to distinguish listed goals, and would discount the steps that no listed goal explains.
    The goal switching rates fitted with them are capped at the paper's, and `hopeless_discount`, `confusion` and
    `world_sense` are cleared.
    """
    agent = replace(agent, hopeless_discount=None, confusion=None, world_sense=None)
    if all(agent_type == Disposition(agent_type.goal_change, agent_type.weight) for agent_type in agent.dispositions):
        return agent
    return replace(
        agent,
        dispositions=PAPER_AGENT.dispositions,
        fickle_prior=min(agent.fickle_prior, PAPER_AGENT.fickle_prior),
        goal_change_prob=min(agent.goal_change_prob, PAPER_AGENT.goal_change_prob),
    )


def sample_decoy_goals(task: Task, seed: int) -> list[Condition]:
    """Return up to `_DECOY_COUNT` goals that `task` does not list, sampled with `seed`."""
    return GoalVariants(task).sample_unlisted_goals(_DECOY_COUNT, np.random.default_rng(seed))


class OpenSetFilter:
    """A second filter, in which the listed goals compete with decoy goals and with a random policy."""

    def __init__(
        self,
        task: Task,
        prior: Floats,
        agent: Agent,
        unlisted_prior: float,
        decoy_goals: list[Condition],
        create_filter: Callable[[Task, Floats, Agent, int], ForwardFilter],
        has_time_limit: bool = False,
    ) -> None:
        """Build a filter where the goals of `task` compete with unlisted `decoy_goals`, no goal, and random actions.

        Those alternatives together have the probability `unlisted_prior`, and `prior` divides the rest. `create_filter`
        takes a task, a prior, an agent and a plan count. If `has_time_limit`, the filter uses fewer decoys, and only
        the relaxed-plan policy if `agent` has one, since searches cannot stop in time.
        """
        if has_time_limit:
            decoy_goals = decoy_goals[:: math.ceil(len(decoy_goals) / _TIME_LIMITED_DECOY_COUNT) or 1]
            agent = replace(agent, kinds=()) if agent.far_sighted else agent
        unsatisfiable_goal = Condition((len(task.facts) + task.derived_count,))  # a derived fact with no rule
        extended_task = replace(
            task, goals=(*task.goals, *decoy_goals, unsatisfiable_goal), derived_count=task.derived_count + 1
        )
        unlisted_weights = np.array(
            [(1 - _NO_GOAL_FRACTION) / len(decoy_goals) for _ in decoy_goals] + [_NO_GOAL_FRACTION]
        )
        random_prior = _RANDOM_POLICY_FRACTION * unlisted_prior
        unlisted_weights *= (unlisted_prior - random_prior) / unlisted_weights.sum()
        extended_prior = np.append((1 - unlisted_prior) * prior, unlisted_weights) / (1 - random_prior)
        self._listed_goal_count = len(prior)
        self._random_prior_log_odds = float(np.log(random_prior / (1 - random_prior)))
        self.filter = create_filter(extended_task, extended_prior, _create_bayesian_agent(agent), _OPEN_SET_PLAN_COUNT)

    def create_initial_belief(self, exact_sensor_prior: float) -> OpenSetBelief:
        """Return the belief before any observation. `exact_sensor_prior` is P(state observations are noise-free)."""
        return OpenSetBelief(self.filter.create_initial_belief(exact_sensor_prior), self._random_prior_log_odds)

    def update_belief(self, open_set_belief: OpenSetBelief, observation: Observation) -> OpenSetBelief:
        """Return `open_set_belief`, the belief over listed and unlisted goals, updated with `observation`.

        The odds of a random policy are unchanged if the observation forced a recovery, may be an exogenous change, or
        is probably spurious or after a gap.
        """
        belief, diagnostics = self.filter.update_belief(open_set_belief.belief, observation)
        log_odds = open_set_belief.random_log_odds
        if (
            not (diagnostics.was_recovered or diagnostics.exogenous_prob)
            and diagnostics.gap_prob + diagnostics.spurious_prob < 0.5
        ):
            log_odds += max(self._compute_random_log_likelihood(open_set_belief.belief, observation), -1e3)
            log_odds -= belief.log_likelihood - open_set_belief.belief.log_likelihood
        return OpenSetBelief(belief, log_odds)

    def compute_unlisted_probability(self, open_set_belief: OpenSetBelief) -> float:
        """Return the probability under `open_set_belief` that the agent pursues none of the listed goals."""
        random_probability = normalise_log_weights([open_set_belief.random_log_odds, 0.0])[0][0]
        return float(
            random_probability
            + (1 - random_probability) * open_set_belief.belief.compute_goal_weights()[self._listed_goal_count :].sum()
        )

    def _compute_random_log_likelihood(self, belief: Belief, observation: Observation) -> float:
        """Return the log likelihood of `observation` under a uniformly random policy, from the states in `belief`."""
        log_terms = []
        for hypothesis in belief.hypotheses:
            decision_context = self.filter.create_decision_context(hypothesis)
            transitions = decision_context.transitions
            log_likelihoods = self.filter.sensor.compute_log_likelihoods(
                observation, transitions, decision_context.successors
            )
            log_terms.append(log_likelihoods + np.log(hypothesis.weights.sum() * compute_random_policy(transitions)[0]))
        return normalise_log_weights(np.concatenate(log_terms))[1]
