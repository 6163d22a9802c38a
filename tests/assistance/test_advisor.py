"""`suggest`, against optimal costs in small tasks, and through each interface."""

import copy
import heapq
import json
import math
from functools import cache
from itertools import count

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import load_task, pddl, start
from sips_up.assistance.advisor import Advisor
from sips_up.cli.main import main
from sips_up.errors import InputError, UnsupportedError
from sips_up.planning.heuristics.dominance import find_dominated_actions
from sips_up.planning.multi_agent import find_other_agent_actions
from sips_up.planning.space import Space
from sips_up.plugin.engine import GoalRecognizerEngine
from tests import reference
from tests.recognition.worlds import load_bundled_task

# The agent carries one thing at a time to the bench. A porter moves anything in one step.
SHED_DOMAIN = """(define (domain shed) (:requirements :typing :negative-preconditions :action-costs)
  (:types place thing)
  (:constants bench rack chest - place saw glue nails - thing)
  (:predicates (at ?p - place) (in ?t - thing ?p - place) (has ?t - thing) (free))
  (:functions (total-cost))
  (:action go :parameters (?a ?b - place) :precondition (and (at ?a) (not (at ?b)))
    :effect (and (not (at ?a)) (at ?b) (increase (total-cost) 3)))
  (:action get :parameters (?t - thing ?p - place) :precondition (and (at ?p) (in ?t ?p) (free))
    :effect (and (has ?t) (not (free)) (not (in ?t ?p)) (increase (total-cost) 2)))
  (:action drop :parameters (?t - thing ?p - place) :precondition (and (at ?p) (has ?t))
    :effect (and (not (has ?t)) (free) (in ?t ?p) (increase (total-cost) 2)))
  (:action port :parameters (?t - thing ?a ?b - place)
    :precondition (and (in ?t ?a) (not (in ?t ?b)))
    :effect (and (not (in ?t ?a)) (in ?t ?b) (increase (total-cost) 1))))"""
SHED_GOALS = ["(and (in saw bench) (in glue bench))", "(and (in saw bench) (in nails bench))", "(in glue rack)"]
# A corridor whose door the agent takes four steps to unlock. The robot walks to a button.
HALL_DOMAIN = """(define (domain hall) (:requirements :negative-preconditions :non-deterministic)
  (:constants r0 r1 r2 p0 p1 p2 p3 p4 p5)
  (:predicates (at ?p) (robot-at ?p) (next ?a ?b) (rail ?a ?b) (open) (out) (picked ?p) (flooded))
  (:action go :parameters (?a ?b) :precondition (and (at ?a) (next ?a ?b))
    :effect (and (not (at ?a)) (at ?b)))
  (:action start :precondition (at p0) :effect (picked p3))
  (:action pick :parameters (?a ?b) :precondition (and (at p0) (picked ?a) (next ?a ?b))
    :effect (picked ?b))
  (:action unlock :precondition (and (at p0) (picked p1)) :effect (open))
  (:action leave :precondition (and (at p0) (open) (not (flooded))) :effect (out))
  (:action roll :parameters (?a ?b) :precondition (and (robot-at ?a) (rail ?a ?b))
    :effect (and (not (robot-at ?a)) (robot-at ?b)))
  (:action press :precondition (robot-at r2) :effect PRESSED)
  (:action flood :effect (flooded)))"""
ROBOT_ACTIONS = ["roll", "press", "flood"]


@cache
def load_shed_task(locations=("rack", "chest", "chest")):
    location_atoms = " ".join(
        f"(in {item} {location})" for item, location in zip(("saw", "glue", "nails"), locations, strict=True)
    )
    problem = f"""(define (problem p) (:domain shed) (:init (at bench) (free) {location_atoms})
      (:goal (and)) (:metric minimize (total-cost)))"""
    return reference.load_task_from_text(SHED_DOMAIN, problem, SHED_GOALS)


def load_hall_task(init, press_effect="(open)", domain=HALL_DOMAIN):
    links = " ".join(f"(next p{n + 1} p{n})" for n in range(5))
    problem = f"""(define (problem p) (:domain hall)
      (:init {init} {links} (rail r0 r1) (rail r1 r0) (rail r1 r2) (rail r2 r1)) (:goal (and)))"""
    return reference.load_task_from_text(domain.replace("PRESSED", press_effect), problem, ["(out)"])


def compute_optimal_cost(task, state, goal, excluded_schemas):
    """Return the optimal cost from `state` to `goal` without `excluded_schemas`, by Dijkstra's algorithm."""
    tie_breaker, visited = count(), set()
    frontier = [(0.0, next(tie_breaker), state)]
    while frontier:
        cost, _, state = heapq.heappop(frontier)
        if reference.is_satisfied(task, state, goal):
            return cost
        if state not in visited:
            visited.add(state)
            for action in reference.find_applicable_actions(task, state):
                if task.actions[action].schema not in excluded_schemas:
                    successor = reference.apply_action(task, state, action)
                    heapq.heappush(frontier, (cost + task.actions[action].cost, next(tie_breaker), successor))
    return math.inf


def compute_exact_savings(task):
    """Return, for waiting and for each porter action applicable initially in `task`, its saving under each goal."""
    state = reference.build_initial_state(task)

    def compute_goal_costs(state):
        return np.array([compute_optimal_cost(task, state, goal, ["port"]) for goal in task.goals])

    actions = [task.actions[index] for index in reference.find_applicable_actions(task, state)]
    initial_costs = compute_goal_costs(state)
    return {"(--)": 0 * initial_costs} | {
        action.name: initial_costs - compute_goal_costs(reference.apply_action(task, state, action))
        for action in actions
        if action.schema == "port"
    }


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.tuples(*[st.sampled_from(["bench", "rack", "chest"])] * 3), st.tuples(*[st.integers(1, 9)] * 3))
def test_one_step_savings_equal_the_expected_decrease_in_optimal_cost(locations, prior):
    task = load_shed_task(locations)
    observer = start(task, others="port", prior=prior)
    suggestions, exact_savings = observer.suggest(), compute_exact_savings(task)
    expected = {action: observer.posterior @ goal_savings for action, goal_savings in exact_savings.items()}
    assert dict(suggestions) == pytest.approx(expected, abs=1e-4)
    savings = [saving for _, saving in suggestions]
    assert savings == sorted(savings, reverse=True)
    known_goal_savings = {action: goal_savings[2] for action, goal_savings in exact_savings.items()}
    assert dict(observer.suggest(SHED_GOALS[2])) == pytest.approx(known_goal_savings, abs=1e-4)


def test_the_gain_of_a_question_equals_its_exact_value_of_information():
    task = load_shed_task()
    observer = start(task, others="port", prior=[3, 2, 4])
    suggestions = observer.suggest()
    question, savings = suggestions.question, np.array([*compute_exact_savings(task).values()])
    weighted_savings = savings * observer.posterior

    def compute_gain(yes_goals):
        answer_masks = np.isin(range(3), yes_goals), ~np.isin(range(3), yes_goals)
        return (
            sum(weighted_savings[:, mask].sum(axis=1).max() for mask in answer_masks)
            - weighted_savings.sum(axis=1).max()
        )

    assert question.gain == pytest.approx(compute_gain(question.goals), abs=1e-4)
    assert question.gain == pytest.approx(max(compute_gain([goal]) for goal in range(3)), abs=1e-4)
    assert question.probability == pytest.approx(observer.posterior[list(question.goals)].sum())
    assert suggestions.ask
    posterior = observer.weigh(question.likelihoods(True, reliability=1))
    assert posterior[list(question.goals)].sum() == pytest.approx(1)


def test_nothing_is_asked_when_the_goals_agree_on_the_best_help():
    observer = start(load_shed_task(), others="port", prior=[1, 1, 0])
    suggestions = observer.suggest()
    assert suggestions[0] == ("(port saw rack bench)", 10)
    assert suggestions.question.gain == pytest.approx(0, abs=1e-6)
    assert not suggestions.ask
    assert observer.suggest(0).question is None


def test_savings_are_averaged_over_state_hypotheses():
    observer = start(load_shed_task(("chest", "chest", "chest")), others="port", complete=True)
    observer.observe("(go bench chest)")
    observer.observe("(:any 0.7 (get saw chest) 0.3 (get glue chest))")
    certain_observer = start(load_shed_task(("chest", "chest", "chest")), others="port", complete=True)
    certain_observer.observe("(go bench chest)")
    certain_observer.observe("(get saw chest)")
    uncertain_saving, certain_saving = (
        dict(source.suggest(0))["(port glue chest bench)"] for source in (observer, certain_observer)
    )
    assert 0 < uncertain_saving < certain_saving == 10


def test_a_first_step_gets_the_saving_of_its_helper_plan():
    suggestions = start(load_hall_task("(at p5) (robot-at r0)"), others=ROBOT_ACTIONS).suggest()
    assert suggestions.plan == ["(roll r0 r1)", "(roll r1 r2)", "(press)"]
    assert suggestions[:2] == [("(roll r0 r1)", 4), ("(--)", 0)]
    assert suggestions[-1].action == "(flood)"
    assert suggestions[-1].saving < -10


def test_the_robot_completes_its_helper_plan_and_then_waits():
    observer = start(load_hall_task("(at p5) (robot-at r0)"), others=ROBOT_ACTIONS)
    robot_actions = []
    for position in (5, 4, 3, 2):
        robot_actions.append(observer.suggest()[0].action)
        if robot_actions[-1] != "(--)":
            observer.observe(robot_actions[-1])
        observer.observe(f"(go p{position} p{position - 1})")
    assert robot_actions == ["(roll r0 r1)", "(roll r1 r2)", "(press)", "(--)"]


@pytest.mark.parametrize(("progress", "saving"), [("", 2), ("(picked p3)", 1), ("(picked p2)", 0)])
def test_late_help_saves_only_the_remaining_cost(progress, saving):
    suggestions = start(load_hall_task(f"(at p0) (robot-at r0) {progress}"), others=ROBOT_ACTIONS).suggest()
    assert dict(suggestions)["(roll r0 r1)"] == saving
    assert (suggestions[0].action == "(--)") == (saving == 0)


def test_the_saving_of_a_stochastic_action_is_scaled_by_its_success_probability():
    task = load_hall_task("(at p5) (robot-at r2)", "(probabilistic 0.25 (open))")
    assert start(task, others=ROBOT_ACTIONS).suggest()[0] == ("(press)", 1)


def test_the_robot_does_what_the_agent_cannot():
    jammed_domain = HALL_DOMAIN.replace("(picked p1))", "(picked p5))")
    suggestions = start(load_hall_task("(at p5) (robot-at r0)", domain=jammed_domain), others=ROBOT_ACTIONS).suggest()
    assert suggestions[0] == ("(roll r0 r1)", 3)  # the steps that the agent would wait for


def test_with_turn_taking_the_robot_waits_with_its_own_action(shared_directory):
    directory = shared_directory / "data/instructions/household/1_1"
    task = load_task(*(directory / name for name in ("domain.pddl", "template.pddl", "hyps.dat")))
    observer = start(task, others="helper")
    observer.observe("(move actor table1 fridge1)")
    suggestions = dict(observer.suggest())
    assert suggestions["(wait helper)"] == 0 < max(suggestions.values())
    assert "(--)" not in suggestions
    dominated = find_dominated_actions(task, list(range(len(task.actions))))
    assert {task.actions[action].schema for action in dominated} == {"stack"}


def test_an_action_is_dominated_only_if_nothing_needs_what_else_it_does():
    domain = """(define (domain d) (:predicates (key) (a) (b) (c) (loud))
      (:action find :effect (key))
      (:action plain :effect (a))
      (:action fussy :precondition (key) :effect (a))
      (:action noisy :precondition (key) :effect (and (a) (loud)))
      (:action double :precondition (key) :effect (and (a) (b)))
      (:action echo :effect (when (loud) (c))))"""
    problem = "(define (problem p) (:domain d) (:init) (:goal (and)))"
    task = reference.load_task_from_text(domain, problem, ["(a)", "(b)", "(c)"])
    dominated = find_dominated_actions(task, list(range(len(task.actions))))
    assert [task.actions[action].name for action in dominated] == ["(fussy)"]


KITCHEN_OBSERVATIONS = ["(walk person counter fridge)", "(walk robot counter cupboard)", "(take person egg fridge)"]


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
def test_suggest_does_not_change_later_results(agent):
    observer = start(load_bundled_task("kitchen", "breakfast"), others="robot", agent=agent)
    reference = copy.deepcopy(observer)
    for line in KITCHEN_OBSERVATIONS:
        assert observer.suggest() == observer.suggest()
        (posterior, nodes, _), expected = observer.observe(line), reference.observe(line)
        assert np.array_equal(posterior, expected.posterior)
        assert nodes == expected.nodes
    assert observer.suggest() == reference.suggest()
    assert observer.suggest()[0].action == "(take robot pan cupboard)"


def test_after_a_timeout_every_action_still_has_a_suggestion():
    task = load_bundled_task("kitchen", "breakfast")
    timed_out, unlimited = (start(task, others="robot", time_limit=time_limit).suggest() for time_limit in (1e-6, None))
    assert dict(timed_out).keys() == dict(unlimited).keys()
    assert timed_out[0].saving > 0


def test_after_a_timeout_the_previous_best_helper_plan_is_continued():
    task = load_bundled_task("kitchen", "breakfast")
    space, weights = Space(task), np.eye(6)[[task.goal_place("(served porridge)")]]
    advisor = Advisor(task, find_other_agent_actions(task, "robot"))
    first_action, *remaining_plan = advisor.suggest_actions([space.initial], weights).plan
    successor = space.find_successor(space.initial, task.language.read_observation(first_action).actions)
    uncached = Advisor(task, find_other_agent_actions(task, "robot")).suggest_actions([successor], weights, deadline=1)
    assert advisor.suggest_actions([successor], weights, deadline=1).plan == remaining_plan != uncached.plan


def test_advice_follows_the_goals_as_they_change():
    observer = start(load_shed_task(), others="port")
    observer.add_goal("(in nails rack)", weight=0.99)
    assert observer.suggest()[0].action == "(port nails chest rack)"


def test_advice_needs_others_and_the_default_method():
    with pytest.raises(InputError, match="others"):
        start(load_shed_task()).suggest()
    with pytest.raises(UnsupportedError, match="suggest help"):
        start(load_shed_task(), "landmarks").suggest()


def test_the_engine_gives_the_same_advice():
    online = GoalRecognizerEngine(others="port").start(load_shed_task())
    assert online.suggest() == start(load_shed_task(), others="port").suggest()


def test_the_table_and_the_stream_give_advice():
    arguments = [*map(str, pddl.problem_files("kitchen", "breakfast")), "-", "--others", "robot"]
    lines = "\n".join([*KITCHEN_OBSERVATIONS, '{"weigh": [1000, 1, 1, 0, 0, 0]}'])
    table = CliRunner().invoke(main, ["infer", *arguments, "--explain"], input=lines).output
    assert "help: (take robot pan cupboard) saves " in table
    stream = CliRunner().invoke(main, ["infer", *arguments, "--json"], input=lines).stdout
    diagnostics = [json.loads(line)["diagnostics"] for line in stream.splitlines()]
    assert [step["errand"][0] for step in diagnostics[2:]] == ["(take robot pan cupboard)", "(take robot mug cupboard)"]
    assert set(diagnostics[0]["question"]) == {"text", "goals", "probability", "gain"}


# Only the nurse can give an item, but the robot can leave one in the hall.
WARD_DOMAIN = """(define (domain ward) (:constants nurse robot hall bed kitchen store soup towel)
  (:predicates (at ?a ?r) (door ?r ?s) (kept ?i ?r) (holding ?a ?i) (free ?a) (given ?i))
  (:action walk :parameters (?a ?r ?s) :precondition (and (at ?a ?r) (or (door ?r ?s) (door ?s ?r)))
    :effect (and (not (at ?a ?r)) (at ?a ?s)))
  (:action take :parameters (?a ?i ?r) :precondition (and (at ?a ?r) (kept ?i ?r) (free ?a))
    :effect (and (holding ?a ?i) (not (free ?a))))
  (:action leave :parameters (?a ?i) :precondition (and (at ?a hall) (holding ?a ?i))
    :effect (and (kept ?i hall) (free ?a) (not (holding ?a ?i))))
  (:action give :parameters (?i) :precondition (and (at nurse bed) (holding nurse ?i))
    :effect (and (given ?i) (free nurse) (not (holding nurse ?i)))))"""
WARD_PROBLEM = """(define (problem p) (:domain ward) (:init (at nurse hall) (at robot hall) (free nurse)
  (free robot) (door hall bed) (door hall kitchen) (door hall store) (kept soup kitchen)
  (kept towel store)))"""


def test_a_hand_over_is_suggested_and_completed():
    task = reference.load_task_from_text(WARD_DOMAIN, WARD_PROBLEM, ["(and (given soup) (given towel))"])
    observer = start(task, others="robot")
    observer.observe("(walk nurse hall kitchen)")
    observer.observe("(take nurse soup kitchen)")
    helper_plan = ["(walk robot hall store)", "(take robot towel store)", "(walk robot store hall)"]
    for action in [*helper_plan, "(leave robot towel)"]:
        assert observer.suggest()[0] == (action, 2.0)  # the nurse's walk to the store and back
        observer.observe(action)
    assert observer.suggest()[0] == ("(--)", 0.0)


def test_a_hand_over_that_would_come_too_late_is_not_offered():
    observer = start(reference.load_task_from_text(WARD_DOMAIN, WARD_PROBLEM, ["(given towel)"]), others="robot")
    assert observer.suggest()[0] == ("(--)", 0.0)


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
def test_a_robot_that_fails_to_take_the_milk_learns_that_the_person_has_it(agent):
    observer = start(load_bundled_task("kitchen", "breakfast"), others="robot", agent=agent)
    observer.observe("(walk person counter fridge)")
    observer.observe("(walk robot counter fridge)")
    assert "(take robot milk fridge)" in dict(observer.suggest())
    observer.observe("(:failed (take robot milk fridge))")
    assert 0.3 < observer.query("(holding person milk)") < 0.9  # the robot may instead have failed at random
    step = observer.observe("(:failed (take robot milk fridge))")
    assert observer.query("(holding person milk)") > 0.99
    assert step.posterior[observer.task.goal_place("(served omelette)")] < 0.1
    assert "(take robot milk fridge)" not in dict(observer.suggest())


def test_a_robot_failure_is_no_evidence_of_the_goal_once_a_retry_succeeds():
    observer = start(load_bundled_task("kitchen", "breakfast"), others="robot")
    observer.observe("(walk person counter fridge)")
    before = observer.observe("(walk robot counter fridge)").posterior
    observer.observe("(:failed (take robot milk fridge))")
    assert observer.observe("(take robot milk fridge)").posterior == pytest.approx(before, abs=0.01)


def test_with_complete_observations_a_robot_failure_is_no_evidence():
    observer = start(load_bundled_task("kitchen", "breakfast"), others="robot", complete=True)
    observer.observe("(walk person counter fridge)")
    before = observer.observe("(walk robot counter fridge)").posterior
    assert observer.observe("(:failed (take robot milk fridge))").posterior == pytest.approx(before)
    assert observer.query("(holding person milk)") == 0


def test_a_long_helper_plan_is_penalised_for_its_opportunity_cost():
    domain = HALL_DOMAIN.replace("(:action flood", "(:action tip :effect (picked p3)) (:action flood")
    observer = start(load_hall_task("(at p5) (robot-at r0)", domain=domain), others=[*ROBOT_ACTIONS, "tip"])
    assert observer.suggest()[:2] == [("(roll r0 r1)", 4 - 2 * 0.2), ("(tip)", 1)]
