"""The particle filter against exact enumeration of its model, and the robustness of its defaults."""

import copy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from sips_up import InputError, UnsupportedError, pddl, read_case, recognize, simulate, start
from sips_up.agents import Agent, Kind
from sips_up.evaluation.jobs import recognize_case
from sips_up.loading import find_cases
from sips_up.planning.trace import replay_observations
from sips_up.planning.world.state import unpack
from sips_up.probability.smc import SMC
from sips_up.recognition.paper.particle_filter import PAPER_SETTINGS
from sips_up.recognition.paper.particles import Rejuvenator
from tests.agents.worlds import EXACT_SETTINGS, MODELS, create_high_noise_agent, load_camp_task, load_ferry_task
from tests.recognition.enumeration import ExactFilter, ReferenceModel, observe_full_state
from tests.recognition.worlds import load_bundled_task, load_ring_task
from tests.reference import load_task_from_text

SEARCH_SETTINGS = {"failures": 2, "continue_prob": 0.45, "search_noise": 1.0, "heuristic": "goal-count"}
FIXED_GOAL_AGENT = Agent((Kind(**SEARCH_SETTINGS, drop_prob=0),), 1e-12, 0, 0, 0, respect_costs=False)
PRIOR, FLIP = (1, 3, 2), 0.25
STATE_OBSERVATIONS = ["(:state (at e))", "(:state (at a) (at d))", "(:state (at b))", "(:seen (at c))", "(:seen)"]
ACTION_OBSERVATIONS = ["(walk a b)", "(walk b c)", "(walk c b)", "(--)"]
REJUVENATION_SETTINGS = {
    "none": {},
    "goal": {"goal_moves": 4, "goal_sharpness": 3.0},
    "replan": {"replan_moves": 6},
    "both": {"goal_moves": 1, "replan_moves": 2},
}
SWITCHING_AGENT = Agent(
    (Kind(**SEARCH_SETTINGS, drop_prob=0.3), Kind(1, 0.3, 0.5, "add", 0.0, weight=2)),
    slip_prob=0.2,
    kind_change_prob=0.2,
    goal_change_prob=0.3,
)


def compute_latent_state_weights(observer):
    """Return the total particle weight in `observer` of each (state, goal, number of planned steps left)."""
    latent_states = observer._population.latent_states
    states, state_indices = np.unique(observer._population.states, axis=0, return_inverse=True)
    states, weights = [unpack(observer.task, state) for state in states], Counter()
    remaining_steps = np.maximum(latent_states["length"] - latent_states["cursor"], 0).tolist()
    keys = zip(state_indices.tolist(), latent_states["effective_goal"].tolist(), remaining_steps, strict=True)
    for (state_index, *key_suffix), weight in zip(keys, observer._smc.probabilities.tolist(), strict=True):
        weights[states[state_index], *key_suffix] += weight
    return weights


def compute_max_error(observations, agent=FIXED_GOAL_AGENT, **settings):
    """Return the greatest error in a posterior, a latent state's weight or a third of the log marginal likelihood."""
    task = load_ring_task()
    exact = ExactFilter(ReferenceModel(task, agent, PRIOR, FLIP))
    defaults = {"particles_per_goal": 3000, "prior": PRIOR, "flip": FLIP, "keep_goals": False}
    observer, errors = start(task, "sips-paper", agent=agent, **defaults | settings), []
    reference_observations = observations
    if agent is FIXED_GOAL_AGENT and ":s" not in observations[0]:  # without slips, actions count as states
        states = replay_observations(task, map(task.language.read_observation, observations))
        reference_observations = [observe_full_state(task, state) for state in states[1:]]
    for observation, reference_observation in zip(observations, reference_observations, strict=True):
        step = observer.observe(observation)
        errors.append(np.abs(step.posterior - exact.observe(reference_observation)).max())
        errors.append(abs(step.diagnostics["log_marginal_likelihood"] - exact.log_likelihood) / 3)
        if agent is not SWITCHING_AGENT:  # the reference has already applied the latent transition
            weights = compute_latent_state_weights(observer)
            for (state, goal, _, _, plan), weight in exact.weights.items():
                weights[state, goal, len(plan)] -= weight
            errors.append(max(map(abs, weights.values())))
    if settings.get("goal_moves") or settings.get("replan_moves"):
        assert step.diagnostics["accepted_moves"] > 1000
    return max(errors)


@pytest.mark.parametrize("rejuvenation", REJUVENATION_SETTINGS)
@pytest.mark.parametrize("observations", [STATE_OBSERVATIONS, ACTION_OBSERVATIONS], ids=["states", "actions"])
@pytest.mark.parametrize(
    ("agent", "keep_goals"),
    [(FIXED_GOAL_AGENT, False), (replace(FIXED_GOAL_AGENT, slip_prob=0.2), True), (SWITCHING_AGENT, True)],
    ids=["published", "slipping", "goal-switching"],
)
def test_it_converges_to_the_enumerated_posterior(rejuvenation, observations, agent, keep_goals):
    settings = {"resample_below": 2, "keep_goals": keep_goals, **REJUVENATION_SETTINGS[rejuvenation]}
    settings["particles_per_goal"] = 3000 if keep_goals else 8000
    assert compute_max_error(observations, agent, **settings) < 0.03


@pytest.mark.parametrize("resample_below", [0, 0.25])
def test_it_converges_with_little_or_no_resampling(resample_below):
    assert compute_max_error(STATE_OBSERVATIONS, resample_below=resample_below, particles_per_goal=30_000) < 0.02


def test_omitting_the_proposal_from_the_acceptance_ratio_is_detected(monkeypatch):
    accept = Rejuvenator._accept_proposals
    monkeypatch.setattr(Rejuvenator, "_accept_proposals", lambda *arguments: accept(*arguments[:-1], 0 * arguments[-1]))
    assert compute_max_error(STATE_OBSERVATIONS, resample_below=2, **REJUVENATION_SETTINGS["goal"]) > 0.1


def test_replanning_moves_preserve_the_prior_over_plans():
    """With empty observations, the acceptance ratio reduces to the ratio of the restart probabilities."""
    settings = {"resample_below": 2, "replan_moves": 10, "particles_per_goal": 4000}
    assert compute_max_error(["(:seen)"] * 6, **settings) < 0.015


@pytest.mark.parametrize("model", MODELS)
def test_it_agrees_with_the_forward_filter_for_any_model_with_stochastic_actions(model):
    observations = ["(row west isle)", "(row west isle)", "(--)", "(row isle east)"]
    agent = create_high_noise_agent(model)
    particle_result = recognize(load_ferry_task(), observations, "sips-paper", agent=agent, particles_per_goal=2000)
    forward_result = recognize(load_ferry_task(), observations, agent=agent, **EXACT_SETTINGS)
    assert particle_result.posteriors == pytest.approx(forward_result.posteriors, abs=0.05)


def test_the_papers_settings_are_those_of_its_agent():
    task, settings = load_bundled_task("block-words", "lamp"), {"seed": 2}
    actions = simulate(task, goal=1).actions
    agent = replace(FIXED_GOAL_AGENT, kinds=(Kind(2, 0.95, 0.1, "add", drop_prob=0),))
    by_name = recognize(task, actions, "sips-paper", **PAPER_SETTINGS, **settings)
    by_agent = recognize(task, actions, "sips-paper", agent=agent, keep_goals=False, particles_per_goal=10, **settings)
    assert (by_name.posteriors == by_agent.posteriors).all()


@pytest.mark.parametrize(
    "path", find_cases([pddl.ROOT / name for name in pddl.domains()]), ids=lambda path: str(path)[-24:]
)
def test_by_default_every_goal_keeps_weight_and_the_achieved_goal_ranks_first(path):
    for seed in range(2):
        result = recognize_case(read_case(path), "sips-paper", seed=seed)
        assert result.posteriors.min() > 0
        assert result.posteriors[-1, result.true_goal] > 0.5


def test_the_published_settings_give_zero_weight_to_a_word_built_in_another_order():
    case = read_case(pddl.case_folder("block-words", "direct"))
    result = recognize_case(case, "sips-paper", **PAPER_SETTINGS)
    assert result.posteriors[-1, result.true_goal] == 0


def test_a_rare_outcome_leaves_every_goal_with_positive_weight():
    task = load_ferry_task(arrival_prob=0.1)
    for seed in range(20):
        result = recognize(task, ["(row west isle)", "(row isle east)"], "sips-paper", seed=seed, particles_per_goal=5)
        assert result.posteriors.min() > 0


def test_resampling_within_strata_keeps_their_weights_and_is_unbiased():
    weights, strata = np.array([0.5, 1e-200, 0.1, 3e-200, 0.4, 0]), np.array([7, 2, 7, 2, 7, 5])
    total, rng = np.zeros(6), np.random.default_rng(0)
    for _ in range(1000):
        with np.errstate(divide="ignore"):
            smc = SMC(np.log(weights), rng, resample_threshold=2)
        ancestors = smc.resample_within_strata(strata)
        assert sorted(strata[ancestors]) == [2, 2, 2, 7, 7, 7]
        total += np.bincount(ancestors, smc.probabilities, 6) / 1000
    assert total == pytest.approx(weights, rel=0.15, abs=0)
    assert SMC(np.log([1, 1, 1e-9, 1e-9]), rng).resample_within_strata(np.array([0, 0, 1, 1])) is None


@pytest.mark.parametrize("settings", [{}, PAPER_SETTINGS], ids=["default", "published"])
def test_numeric_measurements_alone_identify_the_goal(settings):
    task = load_camp_task()
    for goal in range(2):
        observations = simulate(task, goal=goal, reading_sd=0.3).observations
        assert recognize(task, observations, "sips-paper", **settings).posteriors[-1, goal] > 0.9


def test_a_timestamp_triggers_the_timed_literals():
    domain = """(define (domain shop) (:requirements :durative-actions :timed-initial-literals)
      (:predicates (open) (fed) (rested))
      (:durative-action eat :parameters () :duration (= ?duration 1)
        :condition (at start (open)) :effect (at end (fed)))
      (:durative-action nap :parameters () :duration (= ?duration 1)
        :condition (and) :effect (at end (rested))))"""
    problem = "(define (problem p) (:domain shop) (:init (open) (at 5 (not (open)))) (:goal (fed)))"
    task = load_task_from_text(domain, problem, ["(fed)", "(rested)"])
    observer = start(task, "sips-paper", goal_moves=1, replan_moves=1, resample_below=2)
    observer.observe("6: (nap)")
    assert observer.observe("(--)").posterior[1] > 0.5
    assert all(task.facts.index("(open)") not in state for state, _, _ in compute_latent_state_weights(observer))
    with pytest.raises(InputError, match="impossible"):
        observer.observe("8: (eat)")


def test_an_impossible_action_changes_nothing():
    observer = start(load_ring_task(), "sips-paper", resample_below=2)
    observer.observe("(walk a b)")
    clone = copy.deepcopy(observer)
    with pytest.raises(InputError, match="impossible"):
        observer.observe("(walk d e)")
    assert (observer.observe("(walk b c)").posterior == clone.observe("(walk b c)").posterior).all()


def test_a_goal_without_particles_cannot_be_given_a_prior_later():
    observer = start(load_ring_task(), "sips-paper", prior=(1, 0, 1))
    observer.observe("(walk a b)")
    with pytest.raises(UnsupportedError, match="no particles"):
        observer.prior = (1, 1, 1)
    assert observer.prior.tolist() == [0.5, 0, 0.5]


def test_it_reports_sample_size_likelihood_and_nodes():
    result = recognize(load_ring_task(), ["(walk a b)", "(walk b c)"], "sips-paper", particles_per_goal=10)
    assert all(1 <= step["effective_sample_size"] <= 30 + 1e-9 for step in result.diagnostics)
    first, second = (step["log_marginal_likelihood"] for step in result.diagnostics)
    assert second < first < 0
    assert result.nodes >= 30


def test_plans_are_extended_only_when_they_run_out():
    observer = start(load_ring_task(), "sips-paper", continue_prob=0.999, resample_below=0, **PAPER_SETTINGS)
    assert observer.observe("(walk a b)").nodes >= 60
    assert observer.observe("(walk b c)").nodes == 0


def test_a_goal_move_restores_a_goal_that_resampling_removed():
    observations = ["(walk a b)", "(walk b c)", "(--)"]
    task, settings = load_ring_task("(at e)", "(at c)"), {"prior": (1, 1e-9), "resample_below": 2}
    settings |= PAPER_SETTINGS
    assert recognize(task, observations, "sips-paper", **settings).posteriors[-1, 1] == 0
    settings |= {"flip": 1e-4, "goal_moves": 3}
    assert recognize(task, observations, "sips-paper", **settings).posteriors[-1, 1] > 0.5


def test_rejuvenation_works_on_a_trajectory_longer_than_any_plan():
    task = load_bundled_task("block-words", "lamp")
    observations = simulate(task, "boltzmann", goal=1, temperature=5, max_steps=90).observations
    settings = {"continue_prob": 0.3, "goal_moves": 1, "replan_moves": 1, "particles_per_goal": 3}
    result = recognize(task, observations, "sips-paper", resample_below=2, **settings)
    assert result.posteriors.sum(axis=1) == pytest.approx(np.ones(91))


@pytest.mark.parametrize(
    "setting",
    [
        {"particles_per_goal": 0},
        {"flip": 0.7},
        {"heuristic": "hadd"},
        {"gaps": True},
        {"slip_prob": -1},
        {"search_noise": 1, "agent": "human"},
    ],
)
def test_invalid_settings_are_rejected(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        start(load_ring_task(), "sips-paper", **setting)
