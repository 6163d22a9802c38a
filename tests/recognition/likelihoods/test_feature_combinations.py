"""Ambiguous actions, events and confidences, in any order and combined with other PDDL features."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import InputError, load_task, pddl, restore, start
from sips_up.planning.trace import replay_observations
from sips_up.planning.world.state import unpack
from tests.recognition.workshop import GOALS, load_workshop_task
from tests.reference import load_task_from_text

OBSERVATIONS = [
    *("(walk bench ?)", "(walk ? bench)", "(take ? ?)", "(drop ? ?)", "(--)", "(take bolt rack)"),
    *("(cart ? ? bench)", "(cart motor cage rack)", "(cart bolt yard rack)"),
    *("(:any 0.5 (--) 0.3 (cart ? rack ?) 1 (drop plank bench))", "(:any (take motor cage) (--))"),
    *("(:event (= (glue) 0))", "(:event (= (glue) 1))", "(:event (not (on plank yard)))"),
    *("(:seen 1 (on motor bench) 0.6 (free))", "(:seen (on wheel yard))", "(:seen 0 (at bench))"),
]
FERRY_DOMAIN = """(define (domain ferry) (:requirements :typing :object-fluents :durative-actions)
  (:types boat port) (:predicates (open ?p - port) (lane ?p ?q - port))
  (:functions (berth ?b - boat) - port (home ?b - boat) - port)
  (:durative-action sail :parameters (?b - boat ?p ?q - port) :duration (= ?duration 2)
    :condition (and (at start (= (berth ?b) ?p)) (at start (lane ?p ?q)) (at start (open ?q)))
    :effect (at end (assign (berth ?b) ?q))))"""
FERRY_PROBLEM = """(define (problem coast) (:domain ferry) (:objects ark - boat a b c d - port)
  (:init (= (berth ark) a) (= (home ark) c) (open a) (open c) (at 5 (open b))
    (lane a b) (lane b a) (lane a c) (lane c a)) (:goal (and)))"""


def get_most_probable_facts(observer):
    task = observer.task
    return {task.facts[fact] for fact in unpack(task, observer._observer_state.belief.hypotheses[0].state)}


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(OBSERVATIONS), max_size=6),
    st.sampled_from([{}, {"complete": True}, {"gaps": True}, {"agent": "paper"}]),
)
def test_any_sequence_gives_a_posterior_that_adding_a_goal_later_reproduces(lines, options):
    options |= {"others": "cart", "plans": 4, "states": 4}
    observer = start(load_workshop_task(*GOALS, "(built fan)", cart=True), **options)
    revised_observer = start(load_workshop_task(cart=True), **options)
    for line in lines:
        before = observer.posterior
        try:
            after = observer.observe(line).posterior
            revised_observer.observe(line)
        except InputError:
            assert "complete" in options
            return
        assert after.sum() == pytest.approx(1) and after.min() > 0
        if line.startswith("(:event"):
            assert after == pytest.approx(before)
    assert revised_observer.add_goal("(built fan)") == pytest.approx(observer.posterior)
    assert np.isfinite(observer.finished()).all()


def test_events_set_object_fluents_beside_durations_and_timed_literals(tmp_path):
    task = load_task_from_text(FERRY_DOMAIN, FERRY_PROBLEM, ["(= (berth ark) b)", "(= (berth ark) (home ark))"])
    lines = "(:event (= (berth ark) d) (lane d b) (= (home ark) a))", "6: (sail ark ? b)"
    event, sail_action = map(task.language.read_observation, lines)
    observer = start(task, complete=True)
    observer.observe(event)
    assert {fact for fact in get_most_probable_facts(observer) if "ark" in fact} == {"(berth ark d)", "(home ark a)"}
    observer.observe(sail_action)
    assert {"(berth ark b)", "(open b)"} <= get_most_probable_facts(observer)
    observer.save(tmp_path / "saved")
    assert get_most_probable_facts(restore(task, tmp_path / "saved")) == get_most_probable_facts(observer)
    with pytest.raises(InputError, match="no action changes"):
        replay_observations(task, [event])


def test_a_new_object_adds_its_numeric_fluents():
    observer = start(load_task(*pddl.problem_files("kitchen", "breakfast")), others="robot")
    observer.observe("(:event (= (stock egg) 1))")
    observer.add_objects("jam - item", "(kept jam counter) (= (stock jam) 1) (= (laid-out jam) 0)")
    observer.add_goal("(>= (laid-out jam) 1)")
    assert "(take person jam counter)" in observer.rest_of_plan("(>= (laid-out jam) 1)")
    assert observer.observe("(take person jam counter)").posterior[-1] > 0.5


def test_a_state_observation_without_confidences_is_kept_as_a_possible_event(caplog):
    observer = start(load_workshop_task())
    observer.observe("(:seen (at rack) (on plank bench) (not (on plank yard)))")
    for line in "(take bolt rack)", "(walk rack bench)", "(drop bolt bench)":
        observer.observe(line)
    assert observer.observe("(build shelf bolt plank)").posterior[1] > 0.9
    assert not caplog.records
