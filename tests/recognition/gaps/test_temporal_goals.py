"""PDDL3's temporal operators in goals, against a direct implementation of their definitions."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from unified_planning import shortcuts as up

from sips_up import recognize, restore, start
from sips_up.errors import InputError, LimitError, UnsupportedError
from sips_up.planning.search.satisficing import create_satisficer, sample_plan
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.space import Space
from sips_up.planning.world.state import build_partial_state, match_partial_states
from sips_up.plugin.engine import GoalRecognizerEngine
from sips_up.recognition.tracking import observer_state
from sips_up.simulation.simulator import simulate
from tests.reference import load_task_from_text

SWITCHES_DOMAIN = """(define (domain d) (:predicates (on ?s))
  (:action flip :parameters (?s)
    :effect (and (when (on ?s) (not (on ?s))) (when (not (on ?s)) (on ?s))))
  (:action both :parameters (?s ?t) :effect (and (on ?s) (on ?t))))"""
ROOMS_DOMAIN = """(define (domain d) (:predicates (at ?r) (door ?a ?b) (lit ?r) (locked ?r))
  (:functions (steps))
  (:action walk :parameters (?a ?b)
    :precondition (and (at ?a) (or (door ?a ?b) (door ?b ?a)) (not (locked ?b)))
    :effect (and (at ?b) (not (at ?a)) (increase (steps) 1)))
  (:action unlock :parameters (?r) :precondition (locked ?r) :effect (not (locked ?r))))"""
# Two dead-end corridors, and two paths from the hall to the yard.
DOORS = "hall w1, w1 w2, w2 w3, hall e1, e1 e2, e2 e3, hall mud, mud yard, hall p1, p1 p2, p2 yard, yard shed"
EAST_WEST = "(sometime (and (at e3) (sometime (at w3))))"
WEST_EAST = "(sometime (and (at w3) (sometime (at e3))))"
AVOID_MUD = "(and (at shed) (always (not (at mud))))"


def load_house_task(*goals, init="", domain=ROOMS_DOMAIN):
    doors = " ".join(f"(door {pair})" for pair in DOORS.split(", "))
    objects = " ".join(dict.fromkeys(DOORS.replace(",", "").split()))
    init_section = f"(:init (at hall) (= (steps) 0) {doors} {init})"
    return load_task_from_text(domain, f"(define (problem p) (:objects {objects}) {init_section})", goals)


def format_walk(rooms):
    rooms = rooms.split()
    return [f"(walk {source} {target})" for source, target in itertools.pairwise(rooms)]


def format_formula(formula):
    return formula if isinstance(formula, str) else f"({' '.join(map(format_formula, formula))})"


def evaluate_formula(formula, trace, now):
    """Return whether `formula` holds on `trace` at index `now`, by the definitions of Gerevini and Long."""
    head, *operands = formula
    if head in ("on", "not", "and", "or", "imply"):
        if head == "on":
            return operands[0] in trace[now]
        values = [evaluate_formula(operand, trace, now) for operand in operands]
        if head in ("not", "imply"):
            values[0] = not values[0]
        return all(values) if head == "and" else any(values)
    if head == "sometime":
        return any(evaluate_nested_formula(operands[0], trace, time) for time in range(len(trace)))
    first_values, *other_values = (
        [evaluate_formula(operand, trace, time) for time in range(len(trace))] for operand in operands
    )
    times = [time for time, value in enumerate(first_values) if value]
    if head == "sometime-before":
        return all(any(other_values[0][:time]) for time in times)
    if head == "sometime-after":
        return all(any(other_values[0][time:]) for time in times)
    return all(first_values) if head == "always" else not times or all(first_values[times[0] : times[-1]])


def evaluate_nested_formula(formula, trace, now):
    """Return whether `formula`, an operand of `sometime`, holds at `now`. A nested `sometime` starts at `now`."""
    head, *operands = formula
    if head == "sometime":
        return any(evaluate_nested_formula(operands[0], trace, time) for time in range(now, len(trace)))
    if head in ("and", "or"):
        return (all if head == "and" else any)(evaluate_nested_formula(operand, trace, now) for operand in operands)
    return evaluate_formula(formula, trace, now)


def build_binary_formulas(operands, operators=("and", "or")):
    return st.tuples(st.sampled_from(operators), operands, operands)


ATOMS = st.tuples(st.just("on"), st.sampled_from("abc"))
LITERALS = ATOMS | st.tuples(st.just("not"), ATOMS)
CONDITIONS = LITERALS | build_binary_formulas(LITERALS)
NESTED = st.recursive(
    CONDITIONS,
    lambda formula: st.tuples(st.sampled_from(["and", "or"]), formula, st.tuples(st.just("sometime"), formula)),
    max_leaves=5,
)
OPERATORS = st.one_of(
    st.tuples(st.just("sometime"), NESTED | build_binary_formulas(NESTED)),
    st.tuples(st.sampled_from(["always", "at-most-once"]), CONDITIONS),
    build_binary_formulas(CONDITIONS, ["sometime-before", "sometime-after"]),
)
SUBFORMULAS = OPERATORS | st.tuples(st.just("not"), OPERATORS) | LITERALS
GOALS = (
    OPERATORS | build_binary_formulas(SUBFORMULAS, ["and", "or", "imply"]) | build_binary_formulas(SUBFORMULAS, ["and"])
)


@settings(max_examples=60)
@given(st.lists(GOALS, min_size=3, max_size=6), st.sampled_from(["", "a", "bc"]), st.randoms())
def test_a_goal_holds_when_the_trajectory_so_far_satisfies_it(goals, initially_on, rng):
    init = " ".join(f"(on {switch})" for switch in initially_on)
    problem = f"(define (problem p) (:objects a b c) (:init {init}))"
    task = load_task_from_text(SWITCHES_DOMAIN, problem, list(map(format_formula, goals)))
    space = Space(task, megabytes=1)
    goal_states = np.array([build_partial_state(task, *task.goals[goal]) for goal in task.goal_ids])
    satisficer = create_satisficer(space, np.random.default_rng(0), megabytes=1)
    state, trace = space.initial, [set(initially_on)]
    for _ in range(8):
        is_goal_satisfied = match_partial_states(state[None], goal_states)[0].tolist()
        assert is_goal_satisfied == [evaluate_formula(goal, trace, -1) for goal in goals]
        assert (space.derive_facts(state) == state).all()
        previous_state, action_index = state, rng.randrange(len(task.actions))
        state, action = space.find_successor(state, [action_index]), task.actions[action_index]
        switches = set(action.arguments)
        trace.append(trace[-1] ^ switches if action.schema == "flip" else trace[-1] | switches)
        # A goal that holds in `state` must have been reachable from `previous_state`.
        for goal in np.flatnonzero(match_partial_states(state[None], goal_states)[0]):
            assert sample_plan(satisficer, previous_state, task.goal_ids[goal])[1] == Status.FOUND


def test_temporal_operators_combine_with_quantifiers_and_numeric_conditions():
    task = load_house_task(
        "(forall (?r) (imply (door hall ?r) (sometime (at ?r))))",
        "(exists (?r) (sometime (and (door ?r hall) (sometime (at ?r)))))",
        "(sometime (and (at w1) (forall (?r) (imply (door ?r yard) (sometime (at ?r))))))",
        "(and (at end (at hall)) (sometime (and (at e1) (> (steps) 2))))",
    )
    for goal, rooms in {0: "w1 e1 mud p1", 2: "w1 mud p2", 3: "e1 hall"}.items():
        trajectory = simulate(task, "optimal", goal=goal)
        assert trajectory.outcome == "reached"
        assert set(rooms.split()) <= {action[:-1].split()[2] for action in trajectory.actions}
    assert len(trajectory.actions) == 4
    assert len(start(task).unreachable) == 1


@pytest.mark.parametrize(
    ("goal", "message", "error_type"),
    [
        ("(sometime)", "takes 1 argument", InputError),
        ("(sometime-after (at w1))", "takes 2 arguments", InputError),
        ("(sometime (att w1))", "unknown predicate 'att'", InputError),
        ("(at (sometime (at w1)))", "expected a name", InputError),
        ("(always (sometime (at w1)))", "only 'sometime' nests", UnsupportedError),
        ("(sometime (always (at w1)))", "'always' within", UnsupportedError),
        ("(sometime (not (sometime (at w1))))", "negated", UnsupportedError),
        ("(within 3 (at w1))", "'within'", UnsupportedError),
        ("(forall (?a ?b ?c ?d ?e ?f) (sometime (at ?a)))", "limit", LimitError),
        ("(sometime (forall (?a) (or (at ?a) (sometime (at w1)))))", "more than 8", LimitError),
    ],
)
def test_an_invalid_temporal_goal_raises_a_specific_error(goal, message, error_type):
    with pytest.raises(error_type, match=f"goals:2: .*{message}"):
        load_house_task("(at w1)", goal)


@pytest.mark.parametrize("method", ["sips", "birl", "sips-paper"])
def test_the_order_of_visits_distinguishes_goals(method):
    observations = format_walk("hall w1 w2 w3 w2 w1 hall e1")
    posterior = recognize(load_house_task(EAST_WEST, WEST_EAST, "(at w3)"), observations, method).posteriors[-1]
    assert posterior[1] > 0.7


@pytest.mark.parametrize("method", ["prp", "landmarks"])
def test_baselines_without_temporal_goal_support_raise_an_error(method):
    with pytest.raises(UnsupportedError, match="temporal goals"):
        start(load_house_task(EAST_WEST), method)


@pytest.mark.parametrize(
    "constraint",
    [
        "(always (not (at mud)))",
        "(sometime (at p1))",
        "(sometime-before (at yard) (at p2))",
        "(sometime-after (at mud) (at w1))",
    ],
)
def test_a_detour_is_evidence_for_the_constraint_that_explains_it(constraint):
    task = load_house_task("(at shed)", f"(and (at shed) {constraint})")
    assert simulate(task, "optimal", goal=1).actions == format_walk("hall p1 p2 yard shed")
    assert recognize(task, format_walk("hall p1 p2 yard shed")).posteriors[-1, 1] > 0.65
    assert recognize(task, format_walk("hall mud yard shed")).posteriors[-1, 1] < 0.15


def test_a_pure_constraint_goal_is_scored_by_whether_it_was_satisfied():
    task = load_house_task("(always (not (at w2)))", "(always (not (at e2)))", "(at-most-once (at hall))")
    posterior = recognize(task, format_walk("hall w1 w2 w1 hall p1")).posteriors[-1]
    assert posterior[1] > 0.7


def test_an_unobserved_visit_is_inferred():
    task = load_house_task(EAST_WEST, WEST_EAST, "(at e3)")
    observations = ["(walk w2 w1)", "(walk e2 e3)"]
    assert recognize(task, observations, gaps=True, finished=True).posteriors[-1, 1] > 0.7


def test_inferred_gap_steps_violate_no_constraint():
    task = load_house_task(AVOID_MUD, "(at shed)", "(at w3)")
    posterior = recognize(task, ["(walk yard shed)"], gaps=True, finished=True).posteriors[-1]
    assert posterior[0] > 0.3
    assert recognize(task, ["(walk mud yard)"], gaps=True, finished=True).posteriors[-1, 0] < 0.1


def test_state_observations_and_events_advance_the_automaton():
    task = load_house_task(EAST_WEST, WEST_EAST)
    state_observations = [f"(:state (at {room}))" for room in ("w2", "w3", "w1", "e1")]
    assert recognize(task, state_observations).posteriors[-1, 1] > 0.8
    observer = start(task)
    observer.observe("(:event (at e3) (not (at hall)))")
    observer.observe("(:event (at w2) (not (at e3)))")
    assert observer.rest_of_plan(0) == ["(walk w2 w3)"]


def test_uncertain_outcomes_are_summed_over():
    nondeterministic_domain = ROOMS_DOMAIN.replace("(at ?b) (not (at ?a))", "(oneof (and (at ?b) (not (at ?a))) (and))")
    observations = format_walk("hall w1 w2 w3 w2 w1 hall e1")
    task = load_house_task(EAST_WEST, WEST_EAST, "(at e3)", domain=nondeterministic_domain)
    assert recognize(task, [*observations[:3], *observations[2:]]).posteriors[-1, 1] > 0.7


@pytest.mark.parametrize("history_length", [200, 2])
def test_temporal_progress_persists_across_checkpoints_and_revisions(tmp_path, monkeypatch, history_length):
    monkeypatch.setattr(observer_state, "MAX_HISTORY_LENGTH", history_length)
    task, remaining_plan = load_house_task(AVOID_MUD, WEST_EAST), format_walk("hall e1 e2 e3")
    observer = start(task, explain=True)
    for line in format_walk("hall w1 w2 w3 w2 w1 hall"):
        observer.observe(line)
    observer.save(tmp_path / "saved")
    restored = restore(task, tmp_path / "saved")
    assert restored.rest_of_plan(1) == remaining_plan
    restored.add_goal(EAST_WEST)
    restored.remove_goal(0)
    restored.add_objects("attic", "(door p1 attic)")
    assert restored.rest_of_plan(WEST_EAST) == remaining_plan
    assert len(restored.rest_of_plan(EAST_WEST)) == 9
    assert (observer.observe(remaining_plan[0]).posterior > [0, 0.5]).all()


@pytest.mark.parametrize("history_length", [200, 2])
def test_each_initial_state_has_its_own_temporal_progress(monkeypatch, history_length):
    monkeypatch.setattr(observer_state, "MAX_HISTORY_LENGTH", history_length)
    task = load_house_task(EAST_WEST, WEST_EAST, init="(oneof (locked mud) (locked p1))")
    observer = start(task, queries=["(locked mud)"])
    for line in format_walk("hall w1 w2 w3 w2 w1 hall e1"):
        observer.observe(line)
    observer.add_goal(AVOID_MUD)
    assert observer.remove_goal(0)[0] > 0.5
    assert observer.rest_of_plan(WEST_EAST) == format_walk("e1 e2 e3")


def test_temporal_progress_is_kept_when_the_state_returns_to_the_initial_state(monkeypatch):
    monkeypatch.setattr(observer_state, "MAX_HISTORY_LENGTH", 2)
    observer = start(load_house_task(EAST_WEST, WEST_EAST, init="(oneof (locked mud) (locked p1))"))
    for line in format_walk("hall w1 w2 w3 w2 w1 hall"):
        observer.observe(line)
    observer.remove_goal(0)
    assert observer.rest_of_plan(WEST_EAST) == format_walk("hall e1 e2 e3")


def test_a_name_is_found_however_its_accents_are_encoded():
    assert load_house_task(AVOID_MUD, f"cafe\u0301: {EAST_WEST}").goal_place("Caf\u00e9") == 1


def test_goal_templates_and_subsets_accept_temporal_operators():
    observations = format_walk("hall w1 w2 w3 w2 w1 hall e1 e2")
    template = "?a then ?b: (:each (?a ?b) (sometime (and (at ?a) (sometime (at ?b)))))"
    result = recognize(load_house_task(template), observations)
    assert result.labels[result.posteriors[-1].argmax()] in ("w3 then e2", "w3 then e3")
    marginals = recognize(load_house_task("(:subsets 1 2 (:each (?a) (sometime (at ?a))))"), observations).marginals
    assert marginals["(sometime (at w3))"][-1] > 0.6 > 0.1 > marginals["(sometime (at shed))"][-1]


def test_suggestions_target_the_remaining_part_of_a_temporal_goal():
    observer = start(load_house_task(WEST_EAST, init="(locked e2)"), others="unlock")
    for line in [*format_walk("hall w1 w2 w3 w2 w1"), "(:event (locked w2))"]:
        observer.observe(line)
    savings = dict(observer.suggest())
    assert savings["(unlock e2)"] > savings["(unlock w2)"] == 0


def test_the_engine_takes_the_operators_of_unified_planning():
    problem = up.Problem()
    a, b = (problem.add_fluent(name, default_initial_value=False) for name in "ab")
    for fluent in a, b:
        problem.add_action(action := up.InstantaneousAction(f"set_{fluent.name}"))
        action.add_effect(fluent, True)
    goals = [
        [a, up.SometimeBefore(a, b)],
        [a, b, up.SometimeBefore(b, a), up.AtMostOnce(a), up.SometimeAfter(a, b)],
        [up.Sometime(b), up.Always(up.Not(a))],
    ]
    result = GoalRecognizerEngine().recognize(problem, goals, ["(set_a)", "(set_b)"])
    assert result.posteriors[-1, 1] > 0.8
