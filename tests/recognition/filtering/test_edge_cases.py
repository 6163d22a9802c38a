"""Tasks with extreme values or symmetries, resource limits and invalid settings."""

import numpy as np
import pytest

from sips_up import InputError, LimitError, recognize, simulate, start
from sips_up.agents.features import FeatureExtractor
from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_kernel
from sips_up.planning import space
from sips_up.planning.heuristics.evaluator import estimate_batch
from sips_up.planning.search.stochastic_astar import create_astar
from sips_up.planning.world.state import pack_state
from sips_up.planning.world.state_registry import intern_state
from tests.agents.test_relaxed_plan_policy import create_relaxed_plan_agent
from tests.recognition.worlds import load_bundled_task
from tests.reference import load_task_from_text


def load_lamp_task():
    return load_bundled_task("block-words", "lamp")


def load_corridor_task(domain, length, init, goals, extra_sections=""):
    cells = " ".join(f"c{i}" for i in range(length))
    links = " ".join(f"(next c{i} c{i + 1}) (next c{i + 1} c{i})" for i in range(length - 1))
    problem = f"(define (problem p) (:domain d) (:objects {cells}) (:init {init} {links}) {extra_sections})"
    return load_task_from_text(domain, problem, goals)


@pytest.mark.parametrize("gaps", [False, True])
def test_h_add_that_doubles_at_every_step_does_not_make_a_goal_unreachable(gaps):
    domain = """(define (domain d) (:predicates (at ?c) (seen ?c) (next ?a ?b))
      (:action move :parameters (?a ?b) :precondition (and (at ?a) (seen ?a) (next ?a ?b))
        :effect (and (at ?b) (seen ?b) (not (at ?a)))))"""
    task = load_corridor_task(domain, 281, "(at c140) (seen c140)", ["(at c0)", "(at c280)"])
    observations = [f"(move c{i} c{i + 1})" for i in range(140, 146)]
    assert recognize(task, observations, gaps=gaps).posteriors[-1, 1] > 0.9
    assert len(simulate(task, goal=1, max_steps=200).actions) == 140


@pytest.mark.parametrize("settings", [{}, {"method": "sips-paper", "respect_costs": True}])
def test_a_goal_that_is_one_free_action_away_does_not_hold(settings):
    domain = """(define (domain d) (:predicates (at ?c) (next ?a ?b) (has ?c))
      (:functions (total-cost))
      (:action move :parameters (?a ?b) :precondition (and (at ?a) (next ?a ?b))
        :effect (and (at ?b) (not (at ?a)) (increase (total-cost) 1)))
      (:action take :parameters (?a) :precondition (at ?a)
        :effect (and (has ?a) (increase (total-cost) 0))))"""
    metric = "(:metric minimize (total-cost))"
    task = load_corridor_task(domain, 5, "(at c0)", ["(has c4)", "(at c4)"], metric)
    observations = [f"(move c{i} c{i + 1})" for i in range(4)]
    assert recognize(task, observations, finished=True, **settings).posteriors[-1, 0] < 0.3


def test_the_index_of_a_goal_does_not_affect_its_posterior():
    domain = """(define (domain d) (:predicates (left) (right) (done ?g))
      (:action do-left :effect (left)) (:action do-right :effect (right))
      (:action end :parameters (?g) :precondition (and (left) (right)) :effect (done ?g)))"""
    names = [f"g{i}" for i in range(200)]
    problem = f"(define (problem p) (:domain d) (:objects {' '.join(names)}) (:init))"
    task = load_task_from_text(domain, problem, [f"(done {name})" for name in names])
    posterior = recognize(task, ["(do-left)"]).posteriors[-1]
    assert posterior == pytest.approx(np.full(200, 1 / 200), rel=0.02)


def test_a_disjunction_that_held_from_the_start_is_not_newly_met():
    domain = """(define (domain d) (:predicates (k) (m) (left) (right))
      (:action swap :precondition (left) :effect (and (not (k)) (m)))
      (:action do-left :precondition (or (k) (m)) :effect (left))
      (:action do-right :precondition (k) :effect (right)))"""
    task = load_task_from_text(domain, "(define (problem p) (:domain d) (:init (k)))", ["(left) (right)"])
    probabilities = start(task, agent=create_relaxed_plan_agent()).next_actions()
    assert probabilities["(do-left)"] == pytest.approx(probabilities["(do-right)"])


def test_tied_supporters_do_not_depend_on_the_states_in_other_lanes():
    @compile_kernel
    def find_supporters(planner, states):
        for lane in range(len(states)):
            planner.estimates.batch[lane] = intern_state(planner.compiled_task, planner.registry, states[lane])
        estimate_batch(planner.relaxation, planner.registry, planner.estimates, len(states), 0)
        return planner.relaxation.supporters[:, 0] * (planner.relaxation.costs[:, 0] > 0)

    # In a ring, the opposite cell is reached at the same cost in both directions.
    domain = """(define (domain d) (:predicates (at ?c) (next ?a ?b))
      (:action move :parameters (?a ?b) :precondition (and (at ?a) (next ?a ?b))
        :effect (and (at ?b) (not (at ?a)))))"""
    task = load_corridor_task(domain, 8, "(at c0) (next c0 c7) (next c7 c0)", ["(at c4)"])
    ring_space = space.Space(task, ["ff"])
    planner = create_astar(ring_space, np.random.default_rng(0))
    expected = find_supporters(planner, ring_space.initial[None])
    for fact in range(8):
        states = np.array([ring_space.initial, pack_state(task, [fact])])
        assert find_supporters(planner, states).tolist() == expected.tolist()


def test_one_slow_feature_extraction_does_not_disable_the_relaxed_plan_policy(monkeypatch):
    planning_cache = PlanningCache(load_lamp_task())
    extractor, clock_values = FeatureExtractor(planning_cache), iter([0, 100, 0, 10**9])
    monkeypatch.setattr("time.thread_time_ns", lambda: next(clock_values))
    for _ in range(2):
        extractor.extract_timed(planning_cache.space.initial)
    monkeypatch.setattr("time.perf_counter_ns", lambda: 0)
    planning_cache.space.deadline = 1000
    assert extractor.has_time(extra_count=1)
    assert not extractor.has_time(extra_count=10)


def test_successors_that_exceed_the_memory_limit_raise_an_error(monkeypatch):
    monkeypatch.setattr(space, "_MAX_EXTRA_BYTES", 600)
    with pytest.raises(LimitError, match="megabytes"):
        start(load_lamp_task(), megabytes=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": -1}, "seed must be a whole number"),
        ({"runs": 2.5}, "runs must be a whole number"),
        ({"gaps": "no"}, "gaps must be true or false"),
        ({"finished": "no"}, "finished must be true or false"),
        ({"agent": {"fickle": 0}}, "did you mean 'fickle_prior'"),
        ({"agent": {"kinds": 3}}, "kinds must be a list"),
        ({"agent": {"far_sighted": {"leanings": {"hast": 1}}}}, "did you mean 'haste'"),
        ({"gaps": True, "weights": 3}, "must be a mapping"),
        ({"gaps": True, "complete": True}, "not both"),
        ({"plans": 0}, "plans must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"flip": 0.7}, "flip must be"),
        ({"reading_sd": 0}, "reading_sd must be"),
        ({"unlisted_prior": 1}, "unlisted_prior must be"),
        ({"weights": {"wary": -1}}, "wary must be"),
        ({"weights": {"weary": 1}}, "the gap weights"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(settings, message):
    with pytest.raises(InputError, match=message):
        recognize(load_lamp_task(), [], **settings)


def test_a_non_observation_object_is_rejected_and_not_treated_as_a_wait():
    with pytest.raises(InputError, match="not int"):
        start(load_lamp_task()).observe(3)
