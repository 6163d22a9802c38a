"""Sampled steps of an agent, against the forward filter's predictions."""

import math
from collections import Counter

import numpy as np
import pytest

from sips_up import InputError, simulate, start
from sips_up.agents import AgentModel, Confusion
from sips_up.agents.planning_cache import get_action_name
from sips_up.recognition.paper.particles import create_sampler
from tests.agents.worlds import EXACT_SETTINGS, MODELS, create_high_noise_agent, load_ferry_task
from tests.recognition.worlds import load_ring_task
from tests.reference import load_task_from_text

SAMPLE_COUNT, STEP_COUNT = 6000, 3


def sample_action_sequences(task, agent, prior):
    """Return the count of each sequence of action names among sampled agents with goals from `prior`."""
    rng, sampler = np.random.default_rng(0), create_sampler(task, prior, agent, seed=0)
    goals = rng.choice(len(prior), SAMPLE_COUNT, p=prior)
    population = sampler.create_population(goals, sampler.planning_cache.space.initial, rng)
    steps = []
    for _ in range(STEP_COUNT):
        sampler.sample_plans(population, rng)
        sampler.sample_transitions(population, rng)
        steps.append([get_action_name(task, action) for action in population.latent_states["action"].tolist()])
        sampler.update_latent_states(population, rng)
    return Counter(zip(*steps, strict=True))


def compute_max_deviation(task, agent, assumed_agent=None):
    """Return the largest difference, in standard errors, between sampled and predicted next-action frequencies.

    It follows two frequent trajectories of `agent`. The filter uses `assumed_agent`, if given.
    """
    prior = np.arange(1.0, len(task.goals) + 1)
    counts, deviations = sample_action_sequences(task, agent, prior / prior.sum()), []
    observer = start(task, agent=assumed_agent or agent, prior=prior, **EXACT_SETTINGS)
    moving_sequences = [actions for actions, _ in counts.most_common() if "(--)" not in actions[:2]]
    for actions in counts.most_common(1)[0][0], moving_sequences[1]:
        observer.restart()
        for step, action in enumerate(actions):
            next_action_counts = Counter()
            for sequence, count in counts.items():
                next_action_counts[sequence[step]] += count * (sequence[:step] == actions[:step])
            total = next_action_counts.total()
            for name, probability in observer.next_actions().items():
                standard_error = math.sqrt(probability * (1 - probability) / total) + 0.002  # the filter samples too
                deviations.append(abs(next_action_counts[name] / total - probability) / standard_error)
            observer.observe(action)
    return max(deviations)


def load_towns_task():
    return load_ring_task("(at b)", "(at d)", "(at pit)", "(road pit a)")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("create_task", [load_towns_task, load_ferry_task])
def test_sampled_actions_match_the_filters_predictions(create_task, model):
    assert compute_max_deviation(create_task(), create_high_noise_agent(model)) < 4


def test_sampled_actions_match_the_predictions_for_a_mixture_with_goal_confusion():
    domain = """(define (domain shelf) (:predicates (free ?x) (left ?x) (right ?x))
      (:action put-left :parameters (?x) :precondition (free ?x)
        :effect (and (left ?x) (not (free ?x))))
      (:action put-right :parameters (?x) :precondition (free ?x)
        :effect (and (right ?x) (not (free ?x)))))"""
    problem = """(define (problem p) (:domain shelf) (:objects a b c)
      (:init (free a) (free b) (free c)) (:goal (left a)))"""
    task = load_task_from_text(domain, problem, ["(and (left a) (right b) (right c))", "(left c)"])
    confusion = Confusion(prior=0.4, start_prob=0.3, end_prob=0.5)
    agent = create_high_noise_agent("replanning", "far-sighted", "optimal", confusion=confusion)
    assert compute_max_deviation(task, agent) < 4
    assert compute_max_deviation(task, agent, create_high_noise_agent("replanning", "far-sighted", "optimal")) > 4


@pytest.mark.parametrize(
    "overrides", [{"pause_prob": 0}, {"slip_prob": 0.05}, {"fickle_prior": 1, "goal_change_prob": 1}]
)
def test_a_mismatched_agent_is_detected(overrides):
    assert (
        compute_max_deviation(
            load_towns_task(), create_high_noise_agent("optimal"), create_high_noise_agent("optimal", **overrides)
        )
        > 4
    )


@pytest.mark.parametrize(("plans", "message"), [([[10**6]], "not applicable"), ([], "one plan for each agent")])
def test_an_invalid_plan_from_a_model_is_named_in_the_error(plans, message):
    class InvalidPlanModel(AgentModel):
        def draw_plans(self, *arguments):
            return plans

    with pytest.raises(InputError, match=f"InvalidPlanModel.draw_plans .*{message}"):
        simulate(load_ring_task(), InvalidPlanModel())
