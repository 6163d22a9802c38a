"""Goal confusion against enumeration, reported posteriors, and the `human` agent under various settings."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up import recognize, start
from sips_up.agents import Confusion, Report
from sips_up.agents.effective_goals import EffectiveGoals
from sips_up.agents.presets import AGENTS
from sips_up.planning.trace import replay_observations
from tests.recognition.enumeration import ExactFilter, ReferenceModel, observe_full_state
from tests.recognition.filtering.test_exactness import (
    MIXTURE_AGENT,
    PRECISE_SETTINGS,
    SIMPLE_AGENT,
    TRAJECTORIES,
    split_observations,
)
from tests.recognition.worlds import load_bundled_case, load_bundled_task, load_ring_task

HUMAN_AGENT = AGENTS["human"]
LISTED_GOALS = ["(and (at c) (not (at d)) (not (at e)))", "(and (at d) (not (at pit)))", "(at b)"]
GOAL_VARIANTS = {  # each maps to the index of its parent goal
    "(and (at d) (not (at c)) (not (at e)))": 0,
    "(and (at e) (not (at d)) (not (at c)))": 0,
    "(and (at pit) (not (at d)))": 1,
}
PARENT_GOALS = [0, 1, 2, *GOAL_VARIANTS.values()]


class GoalConfusionModel(ReferenceModel):
    def __init__(self, agent, prior):
        self.variants = [[variant for variant in (3, 4, 5) if PARENT_GOALS[variant] == goal] for goal in range(3)]
        weights = np.zeros(len(PARENT_GOALS))
        for goal, weight in enumerate(prior):
            for effective_goal, probability in self.compute_variant_probabilities(goal, agent.confusion.prior).items():
                weights[effective_goal] += weight * probability
        super().__init__(load_ring_task(*LISTED_GOALS, *GOAL_VARIANTS), agent, weights, flip=0.1)

    def compute_variant_probabilities(self, goal, confusion_prob):
        variants = self.variants[goal]
        return (
            {goal: 1 - confusion_prob, **dict.fromkeys(variants, confusion_prob / len(variants))}
            if variants
            else {goal: 1}
        )

    def apply_latent_transition(self, weights):
        confusion, new_weights = self.agent.confusion, defaultdict(float)
        for (state, goal, policy, agent_type, plan), weight in super().apply_latent_transition(weights).items():
            if goal < len(LISTED_GOALS):
                probabilities = self.compute_variant_probabilities(goal, confusion.start_prob)
            else:
                probabilities = {goal: 1 - confusion.end_prob, PARENT_GOALS[goal]: confusion.end_prob}
            for effective_goal, probability in probabilities.items():
                new_weights[state, effective_goal, policy, agent_type, plan if effective_goal == goal else ()] += (
                    weight * probability
                )
        return new_weights


@pytest.mark.parametrize("agent", [SIMPLE_AGENT, MIXTURE_AGENT], ids=["plain", "mixed"])
@pytest.mark.parametrize("trajectory", ["backtracking", "dead end", "noisy states"])
def test_the_filter_matches_enumeration(agent, trajectory):
    agent, prior = replace(agent, confusion=Confusion(0.3, 0.2, 0.35)), [3, 2, 1]
    exact = ExactFilter(GoalConfusionModel(agent, prior))
    observer = start(load_ring_task(*LISTED_GOALS), agent=agent, prior=prior, flip=0.1, **PRECISE_SETTINGS)
    for observation in split_observations(TRAJECTORIES[trajectory]):
        expected = np.bincount(PARENT_GOALS, exact.observe(observation))
        assert observer.observe(observation).posterior == pytest.approx(expected, abs=0.01)
    assert observer.log_marginal_likelihood == pytest.approx(exact.log_likelihood, abs=0.04)
    assert observer.finished() == pytest.approx(np.bincount(PARENT_GOALS, exact.finished()), abs=0.01)
    assert observer.next_actions() == pytest.approx(exact.next_actions(), abs=0.01)


def test_goal_variants_are_sampled_when_there_are_many_goals():
    task = load_bundled_task("block-words", "lamp")
    large_task = replace(task, goals=task.goals * 12)
    effective_goals = EffectiveGoals(large_task, np.full(60, 1 / 60), Confusion(), seed=0)
    assert len(effective_goals.task.goals) == 60 + 2 * 60
    assert effective_goals.sum_by_parent_goal(effective_goals.prior) == pytest.approx(np.full(60, 1 / 60))


@given(
    st.lists(st.tuples(st.floats(1e-6, 1), st.floats(1e-200, 1)), min_size=1, max_size=6),
    st.floats(0.01, 10),
    st.floats(0, 1),
)
def test_a_report_is_a_distribution_that_adds_no_evidence(weights, sharpness, lapse):
    prior, posterior = (np.array([*column, 0]) / sum(column) for column in zip(*weights, strict=True))
    report = Report(sharpness, lapse)
    reported = report.compute_reported_posteriors(posterior, prior)
    assert reported.sum() == pytest.approx(1)
    assert reported[-1] == 0
    assert report.compute_reported_posteriors(prior, prior) == pytest.approx(prior)


def test_a_report_tempers_every_posterior_without_changing_the_belief():
    task = load_ring_task(*LISTED_GOALS)
    observations = split_observations(TRAJECTORIES["direct"])
    prior = np.array([0.5, 0.3, 0.2])
    untempered, reported = (
        recognize(task, observations, "sips", True, agent=replace(HUMAN_AGENT, report=report), prior=prior).posteriors
        for report in (None, Report(0.5, 0.1))
    )
    geometric_means = np.sqrt(untempered * prior)
    assert reported == pytest.approx(0.9 * geometric_means / geometric_means.sum(axis=1, keepdims=True) + 0.1 * prior)


@pytest.fixture(scope="module")
def misspelt_case():
    return load_bundled_case("block-words", "misspelt")


@pytest.mark.parametrize("settings", [{}, {"explain": True}, {"time_limit": 1e-4}])
def test_the_human_agent_follows_a_misspelt_word(misspelt_case, settings):
    task, observations, goal = misspelt_case
    result = recognize(task, observations, finished=True, agent="human", **settings)
    assert result.posteriors.sum(axis=1) == pytest.approx(1)
    assert result.posteriors[-1].argmax() == goal
    if "explain" in settings:
        assert result.diagnostics[-1]["no_listed_goal"] < 0.5
        assert result.diagnostics[-2]["plan"] == [observations[-1].text]


def test_the_human_agent_follows_states_and_recovers_from_a_jump(misspelt_case):
    task, observations, goal = misspelt_case
    state_observations = [observe_full_state(task, set(state)) for state in replay_observations(task, observations)[1:]]
    result = recognize(task, state_observations[:1] + state_observations[-6:], agent="human", flip=1e-4)
    assert any(step.get("recovered") or step.get("missed") for step in result.diagnostics)
    assert result.posteriors.sum(axis=1) == pytest.approx(1)
    assert result.posteriors[-1].argmax() == goal
