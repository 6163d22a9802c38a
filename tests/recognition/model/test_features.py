"""The stacked evidence, against the formula in `model.features` evaluated exactly on a tree."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from sips_up import load_task, pddl, recognize, simulate, start
from sips_up.agents import Disposition
from sips_up.agents.relaxed_plan_policy import PLAN_FRACTION_SMOOTHING
from sips_up.recognition.model.features import _FRACTION_SMOOTHING
from sips_up.recognition.plans.repair import REGRET_DECAY
from tests.recognition.enumeration import ExactFilter, ReferenceModel
from tests.recognition.filtering.test_exactness import MIXTURE_AGENT, PRECISE_SETTINGS
from tests.recognition.worlds import TREE_EDGES, find_tree_path, format_walk, load_tree_task

DESTINATIONS = "e", "g", "b", "pit"


class ExactFeatureFilter(ExactFilter):
    """An exact filter with stacking. In a tree each goal has one plan, relaxed or not, so every feature is known."""

    def __init__(self, model):
        super().__init__(model)
        self.location, self.accumulated_regret = "a", dict.fromkeys(DESTINATIONS, 0.0)

    def adjust_weights(self, bayes_weights, observation):
        prior_totals = self.sum_by_goal_and_type(self.weights)
        posterior_totals = self.sum_by_goal_and_type(bayes_weights)
        target = self.location if observation.text == "(--)" else observation.text[:-1].split()[2]
        features = [self.update_regret_features(destination, target) for destination in DESTINATIONS]
        likelihoods = posterior_totals.sum(axis=1) / prior_totals.sum(axis=1)
        step_probs = [self.compute_next_step_probability(destination, target) for destination in DESTINATIONS]
        plan_fractions = [
            (target in (find_tree_path(self.location, destination) or [])[1:2]) + PLAN_FRACTION_SMOOTHING
            for destination in DESTINATIONS
        ]
        for goal_features, likelihood, step_prob, plan_fraction in zip(
            features, likelihoods, step_probs, plan_fractions, strict=True
        ):
            goal_features["likelihood"] = math.log(likelihood / max(likelihoods))
            goal_features["next_step"] = math.log(step_prob / max(step_probs))
            goal_features["plan_share"] = math.log(plan_fraction / max(plan_fractions))
        agent = self.model.agent
        if agent.weigh_choices:
            branching_weight = math.log(max(1 + sum(source == self.location for source, _ in TREE_EDGES), 3), 4)
            features = [
                {name: value * branching_weight ** (name != "dead_end") for name, value in goal_features.items()}
                for goal_features in features
            ]
        evidence = np.exp(
            [
                [
                    agent_type.bias + sum(getattr(agent_type, name) * goal_features[name] for name in goal_features)
                    for agent_type in agent.dispositions
                ]
                for goal_features in features
            ]
        )
        is_unreachable = np.array([find_tree_path(self.location, destination) is None for destination in DESTINATIONS])
        if agent.hopeless_discount:
            evidence[is_unreachable] = agent.hopeless_discount * evidence[~is_unreachable].mean(axis=0)
        factors = prior_totals * evidence / (prior_totals * evidence).sum() / posterior_totals
        self.location = target
        return {
            latent_state: weight * factors[latent_state[1], latent_state[3]]
            for latent_state, weight in bayes_weights.items()
        }

    def sum_by_goal_and_type(self, weights):
        totals = np.zeros((len(DESTINATIONS), len(self.model.agent.dispositions)))
        for (_, goal, _, agent_type, _), weight in weights.items():
            totals[goal, agent_type] += weight
        return totals

    def compute_next_step_probability(self, destination, target):
        choice_count = 1 + sum(source == self.location for source, _ in TREE_EDGES)
        next_locations = (find_tree_path(self.location, destination) or [])[1:2]
        if target == self.location:
            probability = (self.location == destination) + 1 / choice_count
        elif self.location == destination:
            probability = 0
        else:
            probability = ((target in next_locations) + PLAN_FRACTION_SMOOTHING) / (
                len(next_locations) + choice_count * PLAN_FRACTION_SMOOTHING
            )
        return probability + _FRACTION_SMOOTHING / choice_count

    def update_regret_features(self, destination, target):
        """Accumulate the regret of a step to `target` for the goal `destination`, and return its regret features."""
        if target == self.location:
            return defaultdict(float)
        old_path = find_tree_path(self.location, destination)
        new_path = find_tree_path(target, destination)
        regret = 1 + (len(new_path) - len(old_path) if new_path else 0)
        old_regret = self.accumulated_regret[destination]
        scale = math.sqrt(len(find_tree_path("a", destination)) - 1) / 2
        self.accumulated_regret[destination] = REGRET_DECAY * (old_regret + regret)
        relative_regret = math.log((scale + old_regret + regret) / (scale + old_regret))
        return {"waste": -regret, "fresh_waste": -relative_regret, "dead_end": -(not new_path)}


def create_agent_types(**weights):
    """Return an agent type that keeps its goal and one that changes it, both with the feature `weights`."""
    return Disposition(**weights), Disposition(1.0, **weights)


AGENT_TYPES = {
    "tempered": create_agent_types(likelihood=0.5),
    "next step": create_agent_types(likelihood=0, next_step=0.4),
    "plan share": create_agent_types(likelihood=0, plan_share=0.4),
    "waste": create_agent_types(likelihood=0, waste=0.7),
    "fresh waste": create_agent_types(likelihood=0, fresh_waste=1.5),
    "all": (
        Disposition(0.0, 1.0, 0.3, 0.2, 0.3, 0.0, 0.1, 0.8, 1.5, 0.4),
        Disposition(0.0, 2.0, 0.9, 0.0, 0.0, 0.0, 0.5, 0.0, 0.2, -0.2),
        Disposition(2.0, 1.0, 0.1, 0.5, 0.1, 0.0, 0.0, 0.3, 0.7),
    ),
}
WALKS = {
    "detour": [*format_walk(*"abfb"), "(--)", *format_walk(*"bcd")],
    "dead end": [*format_walk(*"abah", "pit"), "(--)", "(--)"],
}


@pytest.mark.parametrize("walk_name", WALKS)
@pytest.mark.parametrize(
    ("name", "fields"),
    [*((name, {}) for name in AGENT_TYPES), ("all", {"hopeless_discount": 0.7}), ("all", {"weigh_choices": True})],
)
def test_the_filter_follows_the_formula(name, fields, walk_name):
    agent = replace(MIXTURE_AGENT, dispositions=AGENT_TYPES[name], **fields)
    exact = ExactFeatureFilter(ReferenceModel(load_tree_task(*DESTINATIONS), agent))
    observer = start(load_tree_task(*DESTINATIONS), agent=agent, **PRECISE_SETTINGS)
    for line in WALKS[walk_name]:
        assert observer.observe(line).posterior == pytest.approx(exact.observe(line), abs=0.01)
    assert observer.log_marginal_likelihood == pytest.approx(exact.log_likelihood, abs=0.04)
    assert observer.next_actions() == pytest.approx(exact.next_actions(), abs=0.01)


def test_branching_factor_weighting_has_no_effect_under_bayes_rule():
    agent = replace(MIXTURE_AGENT, hopeless_discount=0.7)
    unweighted, weighted = (
        recognize(
            load_tree_task(*DESTINATIONS), WALKS["detour"], agent=replace(agent, weigh_choices=weigh_choices)
        ).posteriors
        for weigh_choices in (False, True)
    )
    assert np.array_equal(unweighted, weighted)


def test_arrival_multiplies_the_odds_by_the_goal_size_until_the_next_action():
    task = load_task(*pddl.problem_files("block-words", "lamp"))
    agent = replace(MIXTURE_AGENT, fickle_prior=0, dispositions=create_agent_types(likelihood=0, arrival=1.0))
    observer = start(task, agent=agent)
    observations = simulate(task, "optimal", goal=1).actions
    for line in observations:
        observer.observe(line)
    observations.append(next(action for action in observer.next_actions() if action != "(--)"))
    posteriors = recognize(task, observations, agent=agent, complete=True).posteriors
    goal_size = len(task.goals[1].positive)
    assert goal_size > 3
    assert posteriors[-3:, 1] / posteriors[-3:, 0] == pytest.approx([1, goal_size, 1])
