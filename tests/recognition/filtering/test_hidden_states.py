"""Hidden facts (`oneof`, `or` and `unknown`) and queries, alone and with the observer's other features."""

import copy
import json
import pickle
import shutil
from itertools import product

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import InputError, Source, load_task, recognize, restore, simulate, start
from sips_up.cli.main import main
from sips_up.errors import UnsupportedError
from sips_up.experiments.hidden_worlds import command as experiment
from sips_up.loading.compilers.initial_states import InitialStateSampler
from sips_up.recognition.tracking import observer_state
from tests.recognition.rooms import DOMAIN, build_problem, format_walk, load_house_task

HIDDEN_KEY_INIT = "(locked study) (bulb) (oneof (key-in shed) (key-in attic))"
TO_SHED, KEY_IN_SHED = format_walk("hall", "porch", "shed"), "(key-in shed)"
BACK_TO_STUDY = [*format_walk("shed", "porch", "hall"), "(unlock hall study)"]
STUDY_OR_LAMP = "(at study)", "(lit)"


def enumerate_initial_states(task):
    initial_states = InitialStateSampler(task.uncertainty.constraints).enumerate_or_sample_states(
        1000, np.random.default_rng(0)
    )
    return {
        frozenset(task.facts[task.uncertainty.facts[index]] for index in initial_state)
        for initial_state in initial_states
    }


ATOMS = "(bulb)", "(lit)", "(has-key)", "(key-in shed)"
LITERALS = st.lists(
    st.tuples(st.sampled_from(ATOMS), st.booleans()), min_size=1, max_size=3, unique_by=lambda literal: literal[0]
)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["oneof", "or"]), LITERALS), min_size=1, max_size=3))
def test_the_initial_states_match_the_truth_table(constraints):
    constraint_texts = [
        f"({operator} {' '.join(atom if is_positive else f'(not {atom})' for atom, is_positive in literals)})"
        for operator, literals in constraints
    ]
    init = " ".join([*constraint_texts, *(f"(unknown {atom})" for atom in ATOMS)])
    assignments = [dict(zip(ATOMS, assignment, strict=True)) for assignment in product((False, True), repeat=4)]
    expected = {
        frozenset(atom for atom in assignment if assignment[atom])
        for assignment in assignments
        if all(
            0
            < sum(assignment[atom] == is_positive for atom, is_positive in literals)
            <= (1 if operator == "oneof" else 3)
            for operator, literals in constraints
        )
    }
    if expected:
        assert enumerate_initial_states(load_house_task(init)) == expected
    else:
        with pytest.raises(InputError, match=r"day.pddl:3: no initial state meets"):
            load_house_task(init)


def test_a_conjunction_leaves_the_other_alternatives_false_and_a_listed_atom_is_known():
    task = load_house_task("(oneof (bulb) (and (bulb) (lit)) (and))")
    assert enumerate_initial_states(task) == {frozenset(atoms) for atoms in ([], ["(bulb)"], ["(bulb)", "(lit)"])}
    assert enumerate_initial_states(load_house_task("(bulb) (or (not (bulb)) (lit))")) == {
        frozenset(["(bulb)", "(lit)"])
    }


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ("(oneof)", "lists no alternative"),
        ("(oneof bulb (lit))", "expected '\\('"),
        ("(oneof (blub) (lit))", "unknown predicate 'blub'"),
        ("(oneof (key-in cellar) (lit))", "unknown object 'cellar'"),
        ("(oneof (oneof (bulb)) (lit))", "an atom or a conjunction"),
        ("(unknown (bulb) (lit))", "takes 1 argument"),
        ("(bulb) (unknown (bulb))", "both known and unknown"),
        ("(oneof (and (lit) (not (lit))))", "both true and false"),
        ("(oneof (= (total-cost) 1))", "unknown numbers"),
    ],
)
def test_an_invalid_constraint_is_reported_with_its_line(init, message):
    with pytest.raises(InputError, match=f"day.pddl:3: .*{message}"):
        load_house_task(init)


@pytest.mark.parametrize("agent", ["default", "human", "paper"])
def test_actions_are_evidence_of_both_the_initial_state_and_the_goal(agent):
    result = recognize(
        load_house_task(HIDDEN_KEY_INIT, STUDY_OR_LAMP),
        [*TO_SHED, "(take shed)"],
        agent=agent,
        queries=[KEY_IN_SHED, "(has-key)"],
    )
    shed_probs = result.queries[KEY_IN_SHED]
    assert shed_probs[0] == pytest.approx(0.5) and 0.7 < shed_probs[1] < shed_probs[2] and shed_probs[3] < 0.01
    assert result.queries["(has-key)"][-1] > 0.99 and result.posteriors[2, 0] > 0.8


def test_a_goal_unreachable_from_an_initial_state_is_evidence_against_that_state():
    task = load_house_task("(locked study) (unknown (key-in shed))", STUDY_OR_LAMP[:1])
    observer = start(task)
    assert not observer.unreachable
    for line in TO_SHED:
        observer.observe(line)
    assert observer.query(KEY_IN_SHED) > 0.75


def test_an_unknown_that_no_goal_needs_stays_at_its_prior():
    task = load_house_task("(locked study) (key-in shed) (unknown (bulb))", ("(at study)", "(at attic)"))
    result = recognize(task, [*TO_SHED, "(take shed)", *BACK_TO_STUDY], queries="(bulb)")
    assert result.queries["(bulb)"] == pytest.approx([0.5] * 7, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"gaps": True}, {"states": 1}, {"time_limit": 1e-6}], ids=str)
def test_an_improbable_initial_state_is_not_pruned(options):
    detour = format_walk("hall", "stairs", "attic", "stairs", "attic", "stairs", "hall")
    lines = [*detour, *TO_SHED, "(take shed)"]
    result = recognize(load_house_task(HIDDEN_KEY_INIT, STUDY_OR_LAMP), lines, queries="(key-in attic)", **options)
    attic_probs = result.queries["(key-in attic)"]
    assert attic_probs[-1] < 0.5 and (attic_probs[2] > 0.7 or "time_limit" in options)


def test_a_gap_does_not_change_the_initial_state():
    lines = ["(take shed)", "(unlock hall study)"]
    result = recognize(load_house_task(HIDDEN_KEY_INIT, STUDY_OR_LAMP), lines, gaps=True, queries="(key-in attic)")
    assert result.queries["(key-in attic)"][-1] < 0.05 and result.posteriors[-1, 0] > 0.8
    with pytest.raises(InputError, match="use --gaps in place of --complete"):
        recognize(load_house_task(HIDDEN_KEY_INIT), [*TO_SHED, "(take shed)", "(take shed)"], complete=True)


@pytest.mark.parametrize(
    ("lines", "min_probability", "max_probability"),
    [
        (["(:seen 0.9 (bulb))"], 0.8, 0.95),
        (["(:seen 0.9 (not (bulb)))"], 0.05, 0.2),
        (["(switch)", "(:seen 0.99 (lit))"], 0.9, 1),
        (["(:state (at porch) (locked study))"], 0.4, 0.6),  # no action changes the bulb
        (["(:state (at porch) (locked study) (bulb))"], 0.9, 1),
        (["(:state (at attic) (locked study))"] * 3, 0.4, 0.6),  # after a gap
        (["(:seen 0.99 (has-key))"], 0.4, 0.6),  # after an unreported event
        (["(:event (bulb))"], 1, 1),
    ],
)
def test_state_observations_and_events_update_every_initial_state(lines, min_probability, max_probability):
    task = load_house_task("(locked study) (unknown (bulb))", ("(at shed)", "(at attic)"))
    assert min_probability <= recognize(task, lines, queries="(bulb)").queries["(bulb)"][-1] <= max_probability


def test_an_action_of_another_agent_is_evidence_of_the_initial_state():
    task = load_house_task("(at shed) (oneof (key-in shed) (key-in attic))")
    observer = start(task, others="take")
    assert observer.observe("(take shed)").posterior == pytest.approx([1 / 3] * 3)
    assert observer.query("(key-in attic)") < 0.01


def create_shelves(count):
    """Return (names, link atoms, object list) for `count` shelves that are adjacent to the hall."""
    names = [f"s{index}" for index in range(count)]
    return names, " ".join(f"(link hall {name})" for name in names), " ".join(names)


@pytest.mark.parametrize("complete", [False, True])
def test_a_true_initial_state_that_was_not_sampled_is_recovered(complete):
    names, links, objects = create_shelves(40)
    init = f"{links} (locked study) (oneof {' '.join(f'(key-in {shelf})' for shelf in names)})"
    task = load_house_task(init, STUDY_OR_LAMP, objects)
    observer = start(task, worlds=4, complete=complete)
    name = next(shelf for shelf in names if not observer.query(f"(key-in {shelf})"))
    for line in f"(go hall {name})", f"(take {name})":
        assert "recovered" not in observer.observe(line).diagnostics
    assert observer.query("(and (has-key) (not (exists (?r) (key-in ?r))))") > 0.9


def test_sampled_initial_states_stay_diverse_as_facts_are_revealed():
    names, links, objects = create_shelves(20)
    task = load_house_task(links + "".join(f"(unknown (key-in {shelf}))" for shelf in names), ("(at shed)",), objects)
    observer = start(task, worlds=32, agent="paper", complete=True)
    for name in names[:8]:  # one initial state in 256 has all eight keys
        for line in f"(go hall {name})", f"(take {name})", f"(go {name} hall)":
            observer.observe(line)
    assert all(0.2 < observer.query(f"(key-in {name})") < 0.8 for name in names[8:])


def test_constraints_with_too_many_solutions_to_list_are_sampled():
    atoms = np.array([[f"(link s{a} s{b})" for b in range(8, 16)] for a in range(8)])
    matching = " ".join(f"(oneof {' '.join(row)})" for row in (*atoms, *atoms.T))
    _, links, objects = create_shelves(16)
    observer = start(
        load_house_task(f"{links} {matching}", ("(at shed)",), objects), worlds=8, agent="paper", complete=True
    )
    for line in format_walk("hall", "s0", "s9", "hall", "s1", "s15", "hall", "s2", "s8"):
        observer.observe(line)
    assert observer.query("(and (link s0 s9) (link s1 s15) (link s2 s8))") == pytest.approx(1)
    assert sum(map(observer.query, atoms[5])) == pytest.approx(1)


@pytest.mark.parametrize("history_length", [200, 1])
def test_adding_a_goal_preserves_the_initial_state_posterior(history_length, monkeypatch):
    monkeypatch.setattr(observer_state, "MAX_HISTORY_LENGTH", history_length)
    observer = start(load_house_task(HIDDEN_KEY_INIT, STUDY_OR_LAMP))
    for line in TO_SHED:
        observer.observe(line)
    observer.add_goal("(at attic)")
    assert observer.posterior.argmax() == 0 and 0.6 < observer.query(KEY_IN_SHED) < 1
    if history_length > 1:
        expected = recognize(load_house_task(HIDDEN_KEY_INIT, (*STUDY_OR_LAMP, "(at attic)")), TO_SHED)
        assert observer.posterior == pytest.approx(expected.posteriors[-1])
    assert observer.observe("(take shed)").posterior.argmax() == 0


def test_checkpoints_copies_and_new_objects_preserve_the_initial_states(tmp_path):
    observer = start(task := load_house_task(HIDDEN_KEY_INIT), explain=True)
    observer.observe(TO_SHED[0])
    shed_probability = observer.query(KEY_IN_SHED)
    observer.add_objects("cellar", "(link shed cellar)")
    assert observer.query(KEY_IN_SHED) == pytest.approx(shed_probability)
    observer.save(tmp_path / "saved")
    clones = (restore(task, tmp_path / "saved"), copy.copy(observer), pickle.loads(pickle.dumps(observer)))
    posterior = observer.observe(TO_SHED[1]).posterior
    for clone in clones:
        assert clone.observe(TO_SHED[1]).posterior == pytest.approx(posterior)
        assert clone.query(KEY_IN_SHED) == pytest.approx(observer.query(KEY_IN_SHED))
    with pytest.raises(InputError, match="another domain or problem"):
        restore(load_house_task(HIDDEN_KEY_INIT.replace("oneof", "or")), tmp_path / "saved")


def test_finishing_changes_query_probabilities():
    task = load_house_task("(unknown (bulb))", ("(lit)",))
    unfinished, finished = (
        recognize(task, ["(switch)"], finished=is_finished, queries="(bulb)") for is_finished in (False, True)
    )
    assert finished.queries["(bulb)"][1] > unfinished.queries["(bulb)"][1]


def test_a_query_needs_no_hidden_fact_and_ignores_the_placeholder():
    text = build_problem("(bulb)").text[:-1] + "(:goal (and (lit) <HYPOTHESIS>)))"
    task = load_task(Source(DOMAIN), Source(text), ["(at shed)"])
    queries = "(at porch)", "(bulb) (link hall porch)", "(link shed attic)", "(AT  porch)"
    result = recognize(task, TO_SHED, queries=queries)
    assert list(result.queries.values()) == [[0, 1, 0], [1, 1, 1], [0, 0, 0], [0, 1, 0]]
    for query, message in ("(at cellar)", "unknown object"), ("", "empty"), (3, "PDDL text"):
        with pytest.raises(InputError, match=message):
            start(task, queries=[query])


@pytest.mark.parametrize("method", ["sips-paper", "birl", "landmarks"])
def test_other_methods_reject_hidden_facts_and_failed_actions(method):
    with pytest.raises(UnsupportedError, match="oneof"):
        start(load_house_task(HIDDEN_KEY_INIT), method)
    with pytest.raises(UnsupportedError, match=":failed"):
        recognize(load_house_task("(bulb)"), ["(:failed (take hall))"], method)


def test_the_simulator_samples_an_initial_state_that_the_agent_knows():
    runs = [simulate(load_house_task(HIDDEN_KEY_INIT), "optimal", goal=0, seed=seed) for seed in range(6)]
    assert {run.world for run in runs} == {(KEY_IN_SHED,), ("(key-in attic)",)}
    for run in runs:
        assert run.actions[2] == run.world[0].replace("key-in", "take") and run.outcome == "reached"
        assert run.world[0] in run.text().splitlines()[0]
        assert recognize(load_house_task(HIDDEN_KEY_INIT), run.text(), complete=True).posteriors[-1].argmax() == 0


def test_queries_appear_in_table_stream_and_suite_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case").mkdir()
    texts = (DOMAIN, build_problem(HIDDEN_KEY_INIT).text, "\n".join(STUDY_OR_LAMP), "\n".join(TO_SHED), "(at study)")
    files = [f"case/{name}" for name in ("domain.pddl", "template.pddl", "hyps.dat", "obs.dat", "real_hyp.dat")]
    for name, text in zip(files, texts, strict=True):
        (tmp_path / name).write_text(text)

    def run_command(*arguments):
        command = [*arguments, "--query", KEY_IN_SHED]
        return CliRunner().invoke(main, command, input=texts[3], catch_exceptions=False).stdout

    expected = json.loads(run_command("infer", "case", "--json"))["queries"][KEY_IN_SHED]
    lines = run_command("infer", *files[:3], "-", "--json").splitlines()
    assert [json.loads(line)["queries"][KEY_IN_SHED] for line in lines] == expected[1:]
    for table in run_command("infer", "case"), run_command("infer", *files[:3], "-"):
        assert KEY_IN_SHED in table and f"{expected[2]:.3f}  {TO_SHED[1]}" in table
    run_command("evaluate", "case", "--out", "records.jsonl")
    assert json.loads((tmp_path / "records.jsonl").read_text())["queries"][KEY_IN_SHED] == expected


def test_the_experiment_scores_the_published_stimuli(shared_directory, tmp_path):
    for name in "2_1", "5_1":
        shutil.copytree(shared_directory / "data/hidden-keys" / name, tmp_path / "cases" / name)
    arguments = ["--data", tmp_path / "cases", "--out", tmp_path / "out", "--quick"]
    CliRunner().invoke(experiment, list(map(str, arguments)), catch_exceptions=False)
    scores = json.loads((tmp_path / "out/results.json").read_text())["human"]
    assert min(scores.values()) > 0.85


def test_a_plan_starts_from_the_most_probable_initial_state_for_its_goal():
    observer = start(load_house_task("(locked study) (oneof (key-in attic) (bulb))", STUDY_OR_LAMP))
    observer.observe("(go hall stairs)")
    assert observer.query("(key-in attic)") > 0.7
    assert observer.rest_of_plan(0)[:2] == ["(go stairs attic)", "(take attic)"]


def test_an_utterance_may_describe_an_object_by_a_hidden_fact():
    domain = """(define (domain box) (:predicates (ripe ?x) (eaten ?x))
      (:action eat :parameters (?x) :precondition (ripe ?x) :effect (eaten ?x)))"""
    problem_text = "(define (problem p) (:objects fig pear) (:init (ripe pear) (unknown (ripe fig))))"
    observer = start(load_task(Source(domain), Source(problem_text), ["(eaten fig)", "(eaten pear)"]))
    assert observer.observe('(:said "I want the ripe fig")').posterior[0] > 0.9


def test_an_irrelevant_utterance_is_no_evidence_against_a_possibly_unreachable_goal():
    observer = start(load_house_task("(unknown (locked study))", ("(at study)", "(at shed)")))
    assert observer.observe('(:said "The hall is cold today")').posterior == pytest.approx(0.5)
