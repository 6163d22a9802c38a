"""Numeric, temporal and stochastic PDDL and PDDL.jl's dialect, on small tasks with known results."""

import math
import pickle

import pytest

from sips_up.errors import InputError, LimitError, UnsupportedError
from sips_up.loading import Source, find_cases, limits, load_task, read_case, read_observations
from sips_up.planning.events import apply_timed_events
from sips_up.planning.space import Space
from sips_up.planning.world.state import get_fluent_values, pack_state, unpack
from tests import reference
from tests.loading.worlds import get_ground_components, replace_first
from tests.reference import load_task_from_text


def build_task(domain, objects="", init="", goals=("(and)",), extra_sections=""):
    problem = f"(define (problem p) (:objects {objects}) (:init {init}) {extra_sections})"
    return load_task_from_text(f"(define (domain d) {domain})", problem, list(goals))


def simulate_plan(task, lines):
    """Return the state after the actions in `lines` and their timed events, or None if one is inapplicable."""
    state = reference.build_initial_state(task)
    for observation in read_observations(task, Source("\n".join(lines))):
        if observation.events:
            packed_state = pack_state(task, reference.get_basic_facts(state), reference.get_fluent_values(task, state))
            (packed_state,) = apply_timed_events(Space(task, megabytes=1), packed_state[None], observation.events)
            state = reference.build_numeric_state(unpack(task, packed_state), get_fluent_values(task, packed_state))
        if not (candidates := set(observation.actions) & set(reference.find_applicable_actions(task, state))):
            return None
        state = reference.apply_action(task, state, min(candidates))
    return state


def evaluate_goals_after(task, *lines):
    """Return whether each goal of `task` holds after the actions in `lines`, or None if one is inapplicable."""
    state = simulate_plan(task, lines)
    return state if state is None else [reference.is_satisfied(task, state, goal) for goal in task.goals]


TANKS_DOMAIN = """(:predicates (open ?t)) (:functions (level ?t) (size ?t) (spent))
  (:action fill :parameters (?t) :precondition (< (level ?t) (size ?t))
    :effect (and (increase (level ?t) 0.1) (increase (spent) (+ 1 (level ?t)))))
  (:action drain :parameters (?t) :effect (assign (level ?t) 0))
  (:action spill :parameters (?t) :effect (decrease (level ?t) 1))
  (:action share :parameters (?t ?u) :effect (scale-down (level ?t) (level ?u)))"""
TANKS_INIT = "(= (level a) 0) (= (size a) 0.3) (= (size b) 2)"


def build_tanks_task(goals=("(= (level a) 0.3)",), extra_sections=""):
    return build_task(TANKS_DOMAIN, "a b", TANKS_INIT, goals, extra_sections)


def test_decimal_sums_compare_without_rounding_error():
    assert evaluate_goals_after(build_tanks_task(), *["(fill a)"] * 3) == [True]
    assert evaluate_goals_after(build_tanks_task(), *["(fill a)"] * 4) is None


def test_undefined_fluent_fails_conditions_and_blocks_effects_until_assigned():
    task = build_tanks_task(["(>= (level b) 0)", "(not (>= (level b) 0))"])
    assert task.fluents == (("level", "a"), ("level", "b")) and math.isnan(task.initial_values[1])
    assert evaluate_goals_after(task) == [False, False]
    assert evaluate_goals_after(task, "(spill b)") is evaluate_goals_after(task, "(fill b)") is None
    assert evaluate_goals_after(task, "(drain b)", "(spill b)") == [False, True]
    assert evaluate_goals_after(task, "(drain b)", "(share a b)") is None  # it would divide by zero
    assert evaluate_goals_after(task, "(drain b)", "(fill b)", "(share a b)") == [True, False]


def test_a_cost_may_depend_on_the_state():
    task = build_tanks_task(extra_sections="(:metric minimize (+ (* 2 (spent)) (total-time)))")
    (fill_action,) = task.language.read_observation("(fill a)").actions
    costs = [reference.compute_action_cost(task, simulate_plan(task, ["(fill a)"] * n), fill_action) for n in range(3)]
    assert costs == pytest.approx([3, 3.2, 3.4]) and ("spent",) not in task.fluents


def test_action_that_improves_the_metric_has_zero_cost():
    task = build_tanks_task(extra_sections="(:metric maximize (level a))")
    costs = {action.name: action.cost for action in task.actions}
    assert (costs["(fill a)"], costs["(spill a)"]) == (0, 1)


def test_accumulator_fluent_is_in_the_state_only_if_a_goal_reads_it():
    assert ("spent",) in build_tanks_task(["(> (spent) 1)"]).fluents
    with pytest.raises(UnsupportedError, match="goals:1: the task was ground without 'spent'"):
        build_tanks_task().copy_with_goals(["(> (spent) 1)"])
    new_goals = ["(> (* (level a) (level b)) 1)"]
    task = pickle.loads(pickle.dumps(build_tanks_task())).copy_with_goals(new_goals)
    assert task.fingerprint == build_tanks_task().fingerprint and task.products == build_tanks_task(new_goals).products
    assert task.comparisons == build_tanks_task(new_goals).comparisons


def test_numeric_measurements_are_parsed_and_validated():
    read_observation = build_tanks_task().language.read_observation
    observation = read_observation("(:seen (= (level b) 3.2) (= (level a) -1e-1) (= (size a) 9) (= spent 4))")
    assert (observation.true, observation.false, observation.numbers) == ((), (), ((0, -0.1), (1, 3.2)))
    for line, message in [
        ("(:seen (= (levle a) 1))", "did you mean 'level'"),
        ("(:state (= (level a) full))", "expected a number but found 'full'"),
        ("(:seen (> (level a) 1))", "not as a comparison"),
        ("(:seen (not (= (level a) 1)))", "cannot be negated"),
        ("(:seen (= (level a) 1) (= (level a) 2))", "two values"),
    ]:
        with pytest.raises(InputError, match=message):
            read_observation(line)


def test_unmet_numeric_precondition_is_reported():
    task = build_tanks_task()
    find_unmet = task.language.find_unmet_precondition
    assert find_unmet("(fill a)", (), [0.3, math.nan]) == "(< (level a) (size a))"
    assert find_unmet("(fill a)", (), [0.2, math.nan]) == ""


def test_uninitialized_or_undeclared_function_logs_a_warning(caplog):
    build_task(TANKS_DOMAIN, "a", "(= (level a) 0) (= (sise a) 3)")
    assert "unknown function 'sise'; did you mean 'size'?" in caplog.messages[0]
    assert "gives 'size' no value, so 'fill' may never apply" in caplog.messages[1]


def test_recursive_predicate_over_static_atoms_needs_no_rules():
    domain = """(:predicates (road ?a ?b) (at ?a))
      (:derived (way ?a ?b) (or (road ?a ?b) (exists (?c) (and (road ?a ?c) (way ?c ?b)))))
      (:action go :parameters (?a ?b) :precondition (and (at ?a) (way ?a ?b)) :effect (at ?b))"""
    task = build_task(domain, "a b c d", "(at a) (road a b) (road b a) (road b c)")
    assert {action.arguments for action in task.actions} == {(action, y) for action in "ab" for y in "abc"}
    assert not task.rules


def test_cyclic_rules_use_the_least_fixpoint():
    domain = """(:predicates (wire ?a ?b) (source ?a))
      (:derived (live ?a) (or (source ?a) (exists (?b) (and (wire ?b ?a) (live ?b)))))
      (:action join :parameters (?a ?b) :effect (wire ?a ?b))"""
    task = build_task(domain, "a b c", "(source a)", ["(live c)", "(not (live b))"])
    assert task.recursive_strata
    assert evaluate_goals_after(task, "(join b c)", "(join c b)") == [False, True]
    assert evaluate_goals_after(task, "(join b c)", "(join c b)", "(join a b)") == [True, False]
    new_task = task.copy_with_goals(["(not (live c))"])
    assert evaluate_goals_after(new_task, "(join a c)") == [False] and new_task.fingerprint == task.fingerprint


def test_local_variables_are_not_observed():
    domain = """(:predicates (near ?a) (has ?a))
      (:action grab :vars (?a) :precondition (near ?a) :effect (has ?a))"""
    task = build_task(domain, "a b c", "(near a) (near c)")
    assert [(action.name, action.effects[0].add) for action in task.actions] == [("(grab)", (0,)), ("(grab)", (1,))]


def test_object_fluents_in_goals_and_state_observations():
    domain = """(:types town) (:predicates (road ?a ?b - town)) (:functions (place) - town)
      (:action go :parameters (?b - town) :precondition (road (place) ?b) :effect (assign place ?b))
      (:action vanish :effect (assign (place) undefined))"""
    init = "(= (place) a) (road a b) (road b c)"
    task = build_task(domain, "a b c - town", init, ["(= (place) c)", "(road place c)"])
    assert evaluate_goals_after(task, "(go b)") == [False, True] and evaluate_goals_after(task, "(go c)") is None
    assert evaluate_goals_after(task, "(go b)", "(go c)") == [True, False]
    assert simulate_plan(task, ["(vanish)"]) == frozenset()
    observation = task.language.read_observation("(:state (= (place) b))")
    assert (observation.true, observation.false) == ((1,), (0, 2))
    assert task.language.find_unmet_precondition("(go c)", task.initial) == "(road (place) c)"


def test_action_that_would_violate_a_constraint_is_inapplicable():
    domain = "(:predicates (on ?a)) (:action light :parameters (?a) :effect (on ?a))"
    task = build_task(domain, "a b", extra_sections="(:constraints (always (not (and (on a) (on b)))))")
    assert simulate_plan(task, ["(light a)", "(light a)"]) and not simulate_plan(task, ["(light a)", "(light b)"])
    assert task.language.find_unmet_precondition("(light b)", {0}).startswith("(always (or (not (on a))")
    with pytest.raises(InputError, match=r"problem\.pddl:1: the initial state breaks the constr"):
        build_task(domain, "a b", extra_sections="(:constraints (forall (?a) (always (on ?a))))")


def test_outcomes_are_grouped_and_merged():
    effect = "(and (probabilistic 1/4 (p) 0.25 (q)) (oneof (q) (q) (and)))"
    task = build_task(f"(:predicates (p) (q)) (:action idle) (:action toss :effect {effect})")
    idle_action, *outcomes = task.actions
    probabilities = {sum((part.add for part in outcome.effects), ()): outcome.probability for outcome in outcomes}
    assert probabilities == pytest.approx({(0, 1): 1 / 6, (0,): 1 / 12, (1,): 7 / 12, (): 1 / 6})
    assert (idle_action.group, {outcome.group for outcome in outcomes}) == (-1, {1})
    rain_domain = "(:predicates (p ?a)) (:action rain :effect (forall (?a) (probabilistic 0.5 (p ?a))))"
    with pytest.raises(LimitError, match="more than the limit of 1,024 outcomes"):
        build_task(rain_domain, " ".join("abcdefghijk"))


def test_ppddl_rewards_need_no_declaration():
    domain = """(:predicates (p))
      (:action try
        :effect (and (decrease reward 2) (probabilistic 0.5 (and (p) (decrease reward 1)))))"""
    task = build_task(domain, extra_sections="(:goal-reward 100) (:metric maximize (reward))")
    assert [action.cost for action in task.actions] == [3, 2]
    task = build_task(domain, extra_sections="(:metric maximize (goal-achieved))")
    assert [action.cost for action in task.actions] == [1, 1]
    with pytest.raises(UnsupportedError, match="weighted initial states"):
        build_task(domain, init="(probabilistic 0.5 (p))")


SHOP_DOMAIN = """(:predicates (open) (inside) (has-bread) (wet) (raining)) (:functions (queue))
  (:durative-action enter :duration (and (>= ?duration 2) (<= ?duration 9))
    :condition (over all (open))
    :effect (and (at end (inside)) (at start (not (raining)))
                 (when (at start (raining)) (at end (wet)))))
  (:durative-action buy :duration (= ?duration (* 3 (queue)))
    :condition (and (at start (inside)) (at end (open))) :effect (at end (has-bread)))"""


def test_durations_are_costs_and_at_start_conditions_use_the_start_state():
    task = build_task(SHOP_DOMAIN, init="(open) (raining) (= (queue) 4)", goals=["(wet)"])
    assert {action.name: action.cost for action in task.actions} == {"(enter)": 2, "(buy)": 12}
    assert evaluate_goals_after(task, "(enter)") == [True]
    assert evaluate_goals_after(build_task(SHOP_DOMAIN, init="(open) (= (queue) 4)", goals=["(wet)"]), "(enter)") == [
        False
    ]


def test_timed_literals_apply_in_order_up_to_the_action_start_time():
    init = "(= (queue) 1) (at 9 (open)) (at 12 (not (open))) (at 14 (open)) (at 14 (= (queue) 2))"
    task = build_task(SHOP_DOMAIN, init=init, goals=["(has-bread)", "(= (queue) 2)"])
    assert evaluate_goals_after(task, "8: (enter)") is evaluate_goals_after(task, "13: (enter)") is None
    assert evaluate_goals_after(task, "9.5: (enter)", "12.5: (buy)") is None
    assert evaluate_goals_after(task, "9.5: (enter)", "11.5: (buy)") == [True, False]
    assert evaluate_goals_after(task, "15: (enter)", "17: (buy)") == [True, True]
    assert evaluate_goals_after(task, "(enter)", "(buy)") == [True, False]
    assert task.language.read_observation("(:state (open))").false == (0, 1)  # the `time-passed` facts stay unobserved


CELLAR_DOMAIN = """(:predicates (light) (mended) (struck))
  (:durative-action strike :duration (= ?duration 5)
    :effect (and (at start (light)) (at end (not (light))) (at end (struck))))
  (:durative-action mend :duration (= ?duration 2)
    :condition (over all (light)) :effect (at end (mended)))"""


def test_required_concurrency_is_rejected_in_goals_and_observations():
    with pytest.raises(UnsupportedError, match=r"goals:2: '\(mended\)' .* required concurrency"):
        build_task(CELLAR_DOMAIN, goals=["(struck)", "(mended)"])
    task = build_task(CELLAR_DOMAIN, goals=["(struck)"])
    with pytest.raises(UnsupportedError, match=r"plan:2: \(mend\) .* required concurrency"):
        read_observations(task, Source("0: (strike) [5]\n1: (mend) [2]", "plan"))


def test_required_concurrency_common_to_all_goals_only_logs_a_warning(caplog):
    build_task(CELLAR_DOMAIN, goals=["(mended) (struck)", "(mended) (not (struck))"])
    assert "required concurrency" in caplog.text
    for goals in (["(mended)"], ["(mended) (struck)", "(struck)"]):
        with pytest.raises(UnsupportedError, match=r"goals:1: .* required concurrency"):
            build_task(CELLAR_DOMAIN, goals=goals)


def test_mutually_dependent_durative_actions_require_concurrency():
    actions = [
        f"""(:durative-action lift-{side} :duration (= ?duration 1) :condition (at end ({opposite}))
              :effect (and (at start ({side})) (at end (raised))))"""
        for side, opposite in ("lr", "rl")
    ]
    with pytest.raises(UnsupportedError, match="required concurrency"):
        build_task(f"(:predicates (l) (r) (raised)) {' '.join(actions)}", goals=["(raised)"])


def format_grid_domain(precondition, declarations):
    moves = {"east": ("(+ col 1)", "row", "increase col"), "west": ("(- col 1)", "row", "decrease col")}
    moves |= {"south": ("col", "(+ row 1)", "increase row")}
    return declarations + " ".join(
        f"(:action {name} :precondition {precondition.format(x=x, y=y)} :effect ({effect} 1))"
        for name, (x, y, effect) in moves.items()
    )


GRID_DOMAIN = format_grid_domain(
    "(= (get-index rocks {y} {x}) false)", "(:functions (col) (row) - integer (rocks) - bit-matrix)"
)
START_INIT, CORNER_GOALS = "(= col 1) (= (row) 1)", ["(and (= col 3) (= row 2))", "(> col 1)"]
ROCKS_INIT = "(= (rocks) (transpose (bit-mat (bit-vec 0 1 0) (bit-vec 0 0 0))))"


def test_positions_in_a_bit_matrix():
    task = build_task(GRID_DOMAIN, init=f"{START_INIT} {ROCKS_INIT}", goals=CORNER_GOALS)
    assert task.facts == tuple(f"(col/row {cell})" for cell in ("1/1", "1/2", "2/2", "3/2"))
    assert not task.fluents and evaluate_goals_after(task, "(east)") is evaluate_goals_after(task, "(west)") is None
    assert evaluate_goals_after(task, "(south)", "(east)") == [False, True]
    assert evaluate_goals_after(task, "(south)", "(east)", "(east)") == [True, True]
    unmet_precondition = task.language.find_unmet_precondition("(east)", task.initial)
    assert unmet_precondition == "(= (get-index (rocks) (row) (+ (col) 1)) 0)"

    set_index_init = "(= (rocks) (new-bit-matrix false 2 3)) (= rocks (set-index rocks true 1 2))"
    assert get_ground_components(
        build_task(GRID_DOMAIN, init=f"{START_INIT} {set_index_init}", goals=CORNER_GOALS)
    ) == get_ground_components(task)


def test_fluent_compared_with_a_position_and_assigned_constants_becomes_a_position():
    take_action = """(:functions (across) (down)) (:action take
      :precondition (and (= col across) (= row down))
      :effect (and (assign across 0) (assign down 0)))"""
    init = f"{START_INIT} {ROCKS_INIT} (= across 1) (= down 2)"
    task = build_task(f"{GRID_DOMAIN} {take_action}", init=init, goals=["(= across 0)"])
    assert not task.fluents and "(across/down 1/2)" in task.facts
    assert evaluate_goals_after(task, "(south)", "(take)") == [True] and evaluate_goals_after(task, "(take)") is None


def test_state_observations_of_positions():
    read_observation = build_task(GRID_DOMAIN, init=f"{START_INIT} {ROCKS_INIT}").language.read_observation
    for line in ("(:state (= col 2) (= (row) 2))", "(:seen (= col 2.2))", "(:state (col/row 2/2))"):
        assert (read_observation(line).true, read_observation(line).false) == ((2,), (0, 1, 3))
    assert (read_observation("(:state (= row 2))").true, read_observation("(:state (= row 2))").false) == ((), (0,))


def test_numbers_as_arguments_of_predicates():
    paint_action = "(:action paint :precondition (not (red col row)) :effect (red col row))"
    declarations = f"(:predicates (tile ?x ?y) (red ?x ?y)) (:functions (col) (row)) {paint_action}"
    goals = ["(red 2 1)", "(exists (?x ?y) (and (red ?x ?y) (> ?y 1)))"]
    init = f"{START_INIT} (tile 1 1) (tile 2 1) (tile 2 2)"
    task = build_task(format_grid_domain("(tile {x} {y})", declarations), init=init, goals=goals)
    assert evaluate_goals_after(task, "(east)", "(paint)") == [True, False]
    assert evaluate_goals_after(task, "(east)", "(south)", "(paint)") == [False, True]
    assert evaluate_goals_after(task, "(paint)", "(paint)") is evaluate_goals_after(task, "(south)") is None


def test_position_effects_may_be_probabilistic_and_conditional():
    random_effect = "(oneof (increase row 1) (when (= (get-index rocks 1 2) true) (when (icy) (assign row 1))))"
    domain = replace_first(GRID_DOMAIN, "(increase row 1)", f"(and (increase col 1) {random_effect})")
    task = build_task(f"(:predicates (icy)) (:action freeze :effect (icy)) {domain}", init=f"{START_INIT} {ROCKS_INIT}")
    state = reference.build_initial_state(task)
    south_outcomes = set(task.language.read_observation("(south)").actions) & {
        *reference.find_applicable_actions(task, state)
    }
    positions = [task.facts[min(reference.apply_action(task, state, action))] for action in sorted(south_outcomes)]
    assert positions == ["(col/row 2/2)", "(col/row 2/1)"]


def test_unbounded_position_raises_limit_error(monkeypatch):
    monkeypatch.setattr(limits, "POSITIONS", 500)
    with pytest.raises(LimitError, match="are they bounded"):
        build_task(
            format_grid_domain("(not (pit {x} {y}))", "(:predicates (pit ?x ?y)) (:functions (col) (row))"),
            init=START_INIT,
        )


@pytest.mark.parametrize("family", ["numeric", "durative", "derived"])
def test_plans_by_other_planners_reach_their_goals(shared_directory, family):
    for directory in sorted((shared_directory / "data/richer" / family).iterdir()):
        case = read_case(find_cases([directory])[0])
        task = load_task(case.domain, case.problem, [case.true_goal.text])
        assert evaluate_goals_after(task, case.observations.text) == [True], directory.name
