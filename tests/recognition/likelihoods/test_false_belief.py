"""An agent with a false belief about the state, and failed attempts."""

import json

import pytest
from click.testing import CliRunner

from sips_up import InputError, Source, load_task, pddl, read_case, recognize, restore, simulate, simulate_cases, start
from sips_up.cli.main import main
from sips_up.evaluation.jobs import recognize_case
from sips_up.plots.storyboard import storyboard
from tests.recognition.rooms import (
    SALLY_ANNE_DIRECTORY,
    build_problem,
    format_walk,
    load_house_task,
    load_playroom_task,
)

BELIEF_PATH, MARBLE, DOLL = SALLY_ANNE_DIRECTORY / "belief.pddl", 0, 1
TO_BASKET, FAILED_TAKE = ["(walk door rug)", "(walk rug basket)"], "(:failed (take marble basket))"
TO_BOX = ["(walk basket rug)", "(walk rug door)", "(walk door window)", "(walk window box)"]


@pytest.mark.parametrize(
    "options", [{}, {"agent": "human"}, {"gaps": True}, {"complete": True, "explain": True}], ids=str
)
def test_sally_looks_where_she_left_the_marble(options):
    lines = [*TO_BASKET, FAILED_TAKE, *TO_BOX, "(take marble box)"]
    result = recognize(load_playroom_task(), lines, believes=BELIEF_PATH, queries="(in marble box)", **options)
    assert (result.posteriors[[2, 3, 8], MARBLE] > 0.7).all()
    assert result.queries["(in marble box)"][3] > 0.99 and result.queries["(in marble box)"][8] < 0.2
    assert recognize(load_playroom_task(), TO_BASKET, **options).posteriors[2, DOLL] > 0.7


def test_a_failure_shows_the_goal_even_if_no_belief_was_stated():
    result = recognize(load_playroom_task(), [*TO_BASKET, FAILED_TAKE, *TO_BOX[:2]], queries="(holding marble)")
    assert result.posteriors[2, MARBLE] < 0.1 and result.posteriors[3, MARBLE] > 0.5
    assert result.posteriors[5, MARBLE] > 0.9 and not any(result.queries["(holding marble)"])


def test_a_true_belief_gives_the_same_posteriors_as_no_stated_belief():
    lines = ["(switch)", "(:event (locked attic))", "(:seen (at porch))", "(take shed)"]
    task = load_house_task("(bulb) (key-in shed)")
    without_belief, with_belief = (
        recognize(task, lines, believes=belief) for belief in (None, build_problem("(bulb) (key-in shed)"))
    )
    assert with_belief.posteriors == pytest.approx(without_belief.posteriors, abs=0.02)


def test_an_uncertain_belief_is_inferred_too():
    text = BELIEF_PATH.read_text().replace("(in marble basket)", "(oneof (in marble basket) (in marble box))")
    observer = start(load_playroom_task(), believes=Source(text))
    for line in TO_BASKET:  # only the goal of the marble, under a false belief, explains this walk
        observer.observe(line)
    assert observer.posterior[MARBLE] > 0.8
    assert next(iter(observer.next_actions())) == "(take marble basket)"
    assert observer.rest_of_plan() == ["(take marble basket)"]


def test_a_failure_is_evidence_of_the_initial_state():
    result = recognize(
        load_house_task("(unknown (locked study))"), ["(:failed (go hall study))"], queries="(locked study)"
    )
    assert result.queries["(locked study)"][1] > 0.9 and result.posteriors[1].argmax() == 0


@pytest.mark.parametrize(
    "line",
    [
        "(:failed (go hall attic))",
        "(:failed (take ?))",
        "(:failed (unlock shed shed))",
        '{"failed": ["go", "hall", "porch"]}',
    ],
)
def test_any_failure_leaves_the_state_as_it_was(line):
    observer = start(load_house_task("(key-in shed)"), complete=True)
    observer.observe(line)
    assert observer.query("(and (at hall) (not (has-key)) (not (link hall attic)))") == 1
    observer.add_goal("(at attic)")


@pytest.mark.parametrize(
    "line", ["(:failed)", "(:failed switch)", "(:failed (--))", "(:failed (:seen (lit)))", "(:failed (fly))"]
)
def test_a_failure_names_one_action(line):
    with pytest.raises(InputError, match=r"observations:1: .*action"):
        recognize(load_house_task("(bulb)"), [line])


def test_the_simulated_agent_learns_from_a_failure_and_plans_again():
    task, belief = load_house_task("(locked study) (key-in shed)"), build_problem("(key-in shed)")
    run = simulate(task, "optimal", goal=0, believes=belief)
    fetch_actions = [*format_walk("hall", "porch", "shed"), "(take shed)", *format_walk("shed", "porch", "hall")]
    assert run.actions == ["(:failed (go hall study))", *fetch_actions, "(unlock hall study)", "(go hall study)"]
    assert (recognize(task, run.text(), believes=belief, complete=True).posteriors[[1, -1], 0] > 0.7).all()
    assert simulate(load_playroom_task(), "optimal", goal=0, believes=BELIEF_PATH).actions == [*TO_BASKET, FAILED_TAKE]
    assert simulate(task, goal=2, believes=build_problem("(lit)")).outcome == "mistaken"
    assert simulate(task, goal=2, believes=build_problem("(bulb)"), max_steps=3).outcome != "reached"


@pytest.mark.parametrize("first_step", [1, 2])
def test_state_observations_show_the_true_state_under_a_false_belief(first_step):
    run = simulate(load_playroom_task(), "optimal", goal=0, believes=BELIEF_PATH, flip=0)
    state_observations = [observation.text for observation in run.observations][first_step - 1 :]
    result = recognize(
        load_playroom_task(), state_observations, believes=BELIEF_PATH, queries="(and (at basket) (in marble box))"
    )
    assert result.posteriors[-1, MARBLE] > 0.7 and min(next(iter(result.queries.values()))[-2:]) > 0.8


def test_the_agent_observes_events_and_the_actions_of_other_agents():
    swap_event = "(:event (in marble box) (not (in marble basket)))"
    assert (
        recognize(
            load_playroom_task(), [swap_event, "(walk door window)"], believes=BELIEF_PATH, prior=[9, 1]
        ).posteriors[2, MARBLE]
        > 0.8
    )
    observer = start(
        load_house_task("(locked study) (has-key)"),
        believes=build_problem("(locked study) (locked porch)"),
        others="unlock",
    )
    assert next(iter(observer.suggest()))[0] == "(unlock hall study)"
    observer.observe("(unlock hall study)")
    assert observer.rest_of_plan(0) == ["(go hall study)"] and not observer.rest_of_plan(1).reaches_goal


def test_a_false_belief_about_a_number():
    domain = """(define (domain well) (:predicates (tea)) (:functions (water))
      (:action fill :effect (increase (water) 2))
      (:action brew :precondition (>= (water) 2) :effect (and (tea) (decrease (water) 2))))"""
    true_problem, believed_problem = (Source(f"(define (problem p) (:init (= (water) {amount})))") for amount in (1, 3))
    task = load_task(Source(domain), true_problem, ["(tea)", "(>= (water) 9)"])
    run = simulate(task, "optimal", goal=0, believes=believed_problem)
    assert run.actions == ["(:failed (brew))", "(fill)", "(brew)"]
    result = recognize(task, run.actions, believes=believed_problem, queries="(= (water) 1)", complete=True)
    assert result.queries["(= (water) 1)"] == [1, 1, 0, 1] and result.posteriors[1, 0] > 0.8
    assert recognize(task, run.actions, complete=True).posteriors[1:, 0].min() > 0.8


def test_a_checkpoint_keeps_the_belief(tmp_path):
    path, task = tmp_path / "saved", load_playroom_task()
    expected = recognize(task, [*TO_BASKET, FAILED_TAKE], believes=BELIEF_PATH).posteriors
    recognize(task, TO_BASKET[:1], believes=BELIEF_PATH, checkpoint=path)
    assert restore(task, path).observe(TO_BASKET[1]).posterior == pytest.approx(expected[2])
    with pytest.raises(InputError, match="other options: believes"):
        recognize(task, [], checkpoint=path)
    resumed = recognize(task, [TO_BASKET[1], FAILED_TAKE], believes=BELIEF_PATH, checkpoint=path)
    assert resumed.posteriors == pytest.approx(expected[1:])
    observer = restore(task, path)
    observer.add_objects("ball - toy", "(in ball rug)")
    observer.add_goal("(holding ball)")
    assert observer.posterior.argmax() == MARBLE and observer.query("(in marble box)") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(define (problem p)\n(:init (in marble attic)))", "mind:2: unknown object 'attic'"),
        ("(define (problem p))", "mind: the problem has no :init"),
        ("(define (domain d))", "mind:1: expected a problem"),
        ("", "mind: the file is empty"),
    ],
)
def test_an_error_in_the_belief_is_reported_with_its_source_location(text, message):
    with pytest.raises(InputError, match=message):
        start(load_playroom_task(), believes=Source(text, "mind"))


def test_the_commands_take_a_belief(tmp_path):
    def run_command(*arguments):
        command = [*map(str, arguments), "--believes", str(BELIEF_PATH)]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    domain, problem_path, goals = pddl.problem_files("sally-anne", "playroom")
    assert FAILED_TAKE in run_command("simulate", domain, problem_path).stdout
    run_command("simulate", domain, problem_path, "--goals", goals, "--out", tmp_path / "cases")
    run_command("evaluate", tmp_path / "cases", "--out", tmp_path / "out.jsonl")
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [record["posteriors"][-1][record["true_goal"]] > 0.7 for record in records] == [True, True]
    rejected_run = run_command(
        "infer", domain, problem_path, goals, SALLY_ANNE_DIRECTORY / "seen.txt", "--method", "birl"
    )
    assert rejected_run.exit_code == 2 and "--believes does not apply" in rejected_run.stderr


def test_a_simulated_trajectory_uses_the_indices_of_the_original_task():
    task = load_house_task("(key-in attic)", ("(has-key) (at study)", "(at shed)"))
    run = simulate(task, "optimal", goal=1, believes=build_problem("(key-in porch) (locked attic)"))
    assert run.observations == [task.language.read_observation(line) for line in format_walk("hall", "porch", "shed")]
    assert {task.facts[fact] for fact in run.states[-1]} == {"(at shed)", "(key-in attic)"}


def test_sally_may_see_that_the_basket_is_empty_without_reaching_in():
    lines = [*TO_BASKET, *TO_BOX, "(take marble box)"]
    marble_probs = recognize(load_playroom_task(), lines, believes=BELIEF_PATH).posteriors[:, MARBLE]
    assert marble_probs[3:].min() > 0.5 and marble_probs[-1] > 0.95


@pytest.mark.parametrize("options", [{}, {"agent": "human"}, {"gaps": True}], ids=str)
def test_a_failure_outweighs_the_walk_that_led_to_it(options):
    task = load_house_task("(oneof (key-in shed) (key-in attic) (key-in study))", ("(has-key)", "(at study)"))
    observer = start(task, **options)
    for line in [*format_walk("hall", "porch", "shed"), "(:failed (take shed))"]:
        observer.observe(line)
    assert observer.query("(key-in shed)") < 0.05 and observer.posterior[0] > 0.8
    assert observer.query("(key-in attic)") == pytest.approx(0.5, abs=0.3)
    for line in [*format_walk("shed", "porch", "hall", "stairs", "attic"), "(:failed (take attic))"]:
        observer.observe(line)
    assert observer.query("(key-in study)") > 0.9 and observer.query("(at attic)") > 0.99


def test_an_agent_whose_action_had_no_effect_may_discover_the_true_state():
    domain = """(define (domain tins) (:predicates (at ?p) (link ?a ?b) (sweets-in ?p) (fed))
      (:action go :parameters (?a ?b) :precondition (and (at ?a) (or (link ?a ?b) (link ?b ?a)))
        :effect (and (at ?b) (not (at ?a))))
      (:action empty :parameters (?p) :precondition (at ?p)
        :effect (when (sweets-in ?p) (fed))))"""
    true_problem, believed_problem = (
        Source(
            f"""(define (problem p) (:domain tins) (:objects tube hall step tin) (:init (at hall)
            (link tube hall) (link hall step) (link step tin) (sweets-in {location})))"""
        )
        for location in ("tin", "tube")
    )
    task = load_task(Source(domain), true_problem, ["(fed)"])
    assert simulate(task, "optimal", believes=believed_problem).actions == ["(go hall tube)", "(empty tube)"]
    observer = start(task, believes=believed_problem)
    for line in ["(go hall tube)", "(empty tube)", *format_walk("tube", "hall", "step", "tin")]:
        observer.observe(line)
    assert observer.next_actions()["(empty tin)"] > 0.7


def test_a_simulated_case_carries_its_belief(tmp_path):
    files = pddl.problem_files("sally-anne", "playroom")
    directory = simulate_cases(*files, tmp_path, "optimal", believes=BELIEF_PATH)[MARBLE]
    case = read_case(directory)
    assert recognize_case(case).posteriors[1, MARBLE] > 0.9
    with pytest.raises(InputError, match=r"given already, by .*believes\.pddl"):
        recognize_case(case, believes=files[1])


def test_a_belief_that_lists_only_the_mistake_gets_a_warning(caplog):
    start(load_playroom_task(), believes=BELIEF_PATH)
    assert not caplog.text
    partial_belief = "(define (problem p) (:domain sally-anne) (:init (in marble basket)))"
    start(load_playroom_task(), believes=Source(partial_belief))
    assert "not only its mistakes" in caplog.text


def test_a_storyboard_shows_the_queries():
    task = load_house_task("(unknown (locked study))")
    result = recognize(task, ["(:failed (go hall study))"], queries="(locked study)")
    (ax,) = (axes for axes in storyboard(task, result).axes if axes.get_legend())
    assert ax.get_legend().get_texts()[-1].get_text() == "(locked study)?"
    assert list(ax.lines[3].get_ydata()) == list(result.queries["(locked study)"])


def test_an_action_accepted_in_an_uncertain_state_does_not_prevent_adding_a_goal():
    observer = start(load_house_task("(key-in hall)"), complete=True)
    observer.observe("(take hall)")
    observer_state = observer._observer_state  # simulate the pruning of a hypothesis that a replay may retain
    observer._observer_state = observer_state._replace(belief=observer_state.belief._replace(is_exhaustive=False))
    observer.observe("(take hall)")
    assert observer.add_goal("(has-key)").argmax() == 3
