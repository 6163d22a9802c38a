"""Goals with names, templates, and goals with weights."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from sips_up import Source, load_task, recognize, restore, start
from sips_up.cli.main import main
from sips_up.errors import InputError, LimitError
from sips_up.loading.tables.judgements import read_judgements
from sips_up.loading.tables.priors import read_prior
from sips_up.planning.tasks.labels import build_goal_labels
from sips_up.recognition.result import Result

DOMAIN = """(define (domain shelf) (:types thing place ghost)
  (:predicates (in ?t - thing ?p - place) (near ?a ?b - thing))
  (:action put :parameters (?t - thing ?p - place) :effect (in ?t ?p))
  (:action pair :parameters (?a ?b - thing) :effect (near ?a ?b)))"""
PROBLEM = """(define (problem p) (:domain shelf)
  (:objects cup egg jug - thing box sink - place) (:init) (:goal (and)))"""
NAMED_GOALS = "Washing up: (in cup sink)\n7:30 breakfast (hot):\n  (and (in egg box)\n  (in jug box))\n"
NAMED_GOALS += "(in egg sink) ; a note: (none)\n"
LABELS = ("Washing up", "7:30 breakfast (hot)", "(in egg sink)")


def load_shelf_task(goals):
    goals = Source(goals, "goals.txt") if isinstance(goals, str) else goals
    return load_task(Source(DOMAIN), Source(PROBLEM), goals)


def test_a_name_labels_its_goal_and_changes_nothing_else():
    task = load_shelf_task(NAMED_GOALS)
    assert task.labels == LABELS
    assert task.goals == load_shelf_task(task.goal_names).goals
    assert load_shelf_task("\r\n".join(task.goal_lines)).labels == LABELS
    assert [task.goal_place(label) for label in ("washing  UP ; yes", *LABELS[1:])] == [0, 1, 2]
    assert task.goal_place("any name: (in egg sink)") == 2
    with pytest.raises(InputError, match=r"no goal is named 'washing u'.*washing up"):
        task.goal_place("washing u")


@pytest.mark.parametrize(
    ("goals", "message"),
    [
        ("(in cup box)\ntea (in cup sink)", "txt:2: .*name ends with a colon"),
        ("tea:\ncoffee: (in cup sink)", "txt:1: no goal follows the name 'tea'"),
        ("tea: (in cup box)\nTea: (in cup sink)", "txt:2: another goal is named 'Tea'"),
        ("tea: (and (in cup box)\n(inn cup box))", "txt:2: unknown predicate"),
        ("(:each ?t (in ?t box))", r"txt:1: expected \(:each"),
        ("(:each (?t - thing))", r"expected \(:each"),
        ("(:each () (in cup box))", "needs a .variable"),
        ("(:each (?t ?t - thing) (in ?t box))", "declared twice"),
        ("(:each (?t - thin) (in ?t box))", "unknown type 'thin'"),
        ("(:each (?t - ghost) (in ?t box))", "no object has the type"),
        ("(:each (?t - thing) (in ?u box))", r"unknown variable '\?u'"),
        ("(:each (?t) (in ?t box))", "'box' has type place"),
        ("(:each (?t - thing) (and (not (= ?t ?t)) (in ?t box)))", "no binding"),
        ([("(in cup box)", 1), "(in egg box)"], "goals:2: this goal has no weight"),
        ([("(in cup box)", float("nan"))], "goals:1: a weight must be finite"),
        ([("(in cup box)", 0)], "all zero"),
        ([3], "goals:1: expected PDDL text"),
    ],
)
def test_invalid_goals_are_rejected_with_a_specific_message(goals, message):
    with pytest.raises(InputError, match=message):
        load_shelf_task(goals)


def test_priors_and_judgements_are_matched_by_goal_name():
    task = load_shelf_task("tea: (in cup sink)\nwhite coffee: (in jug box)\ncoffee: (in jug sink)")
    for text in ("coffee: 1\nwhite coffee: 2\nTea: 5", "coffee,white coffee,tea\n1,2,5"):
        assert start(task, prior=read_prior(Source(text))).prior * 8 == pytest.approx([5, 2, 1])
    judgements = read_judgements(Source("step,coffee,tea,white coffee\n1,0.2,0.7,0.1"), task)[1]
    assert judgements.tolist() == [[0.7, 0.1, 0.2]]


def test_labels_persist_across_goal_changes_and_checkpoints(tmp_path):
    task = load_shelf_task(NAMED_GOALS)
    observer = start(task)
    observer.observe("(put cup sink)")
    observer.add_goal("box ?t: (:each (?t - thing) (in ?t box))", 0.3)
    assert observer.prior[3:] == pytest.approx([0.1] * 3)
    observer.remove_goal("box egg")
    observer.save(tmp_path / "saved")
    assert restore(task, tmp_path / "saved").task.labels == (*LABELS, "box cup", "box jug")
    observer.add_objects("pan - thing")
    observer.save(tmp_path / "saved")
    assert restore(task, tmp_path / "saved").task.labels == (*LABELS, "box cup", "box jug")


def test_table_and_json_output_include_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file_names = "domain.pddl", "template.pddl", "hyps.dat", "obs.dat", "real_hyp.dat"
    contents = DOMAIN, PROBLEM, NAMED_GOALS, "(put egg box)", "7:30 breakfast (hot)\n"
    for name, text in zip(file_names, contents, strict=True):
        Path(name).write_text(text)
    assert "g2*  7:30 breakfast (hot)" in CliRunner().invoke(main, ["infer", "."]).stdout
    record = json.loads(CliRunner().invoke(main, ["infer", ".", "--json"]).stdout)
    assert (record["true_goal"], Result.from_record(record).labels) == (1, LABELS)


def test_unnamed_goal_gets_a_unique_label():
    dry_goal = "(clear d), (ontable y), (on d r), (on r y)"
    same_word_goal = "(clear d), (on d r), (on r y)"
    tower_goal = "(and (on b2 b3) (on b1 b2) (clear b1))"
    long_goal = "(at truck1 depot), (at truck2 market), (empty truck1)"
    assert build_goal_labels([dry_goal, dry_goal, tower_goal, long_goal, "(at a)"]) == (
        *("dry", "dry", "b1 on b2 on b3"),
        *("at truck1 depot, truck2 market & empty truck1", "(at a)"),
    )
    assert build_goal_labels([dry_goal, same_word_goal]) == (dry_goal, same_word_goal)
    assert build_goal_labels([dry_goal, "(at a)"], ["", "Dry"]) == (dry_goal, "Dry")


def test_a_template_gives_one_goal_for_each_binding():
    bindings = list(itertools.product(["cup", "egg", "jug"], ["box", "sink"]))
    for text in ("(:each (?t - thing ?p - place) (in ?t ?p))", "(:each (?t - thing) (:each (?p - place) (in ?t ?p)))"):
        assert load_shelf_task(text).goal_names == tuple(f"(in {item} {location})" for item, location in bindings)
    task = load_shelf_task("Put ?T in: (:each (?t - thing) (in ?t box)), (:each (?p - place) (in cup ?p))")
    assert task.labels == tuple(f"Put {item} in {location}" for item, location in bindings)
    assert task.goal_names[3] == "(and (in egg box) (in cup sink))"
    task = load_shelf_task("(:each (?a ?b - thing) (and (not (= ?a ?b)) (near ?a ?b)))")
    assert task.goal_names[:3] == ("(near cup egg)", "(near cup jug)", "(near egg cup)")
    task = load_shelf_task("(:each (?t - thing) (and (in ?t box) (exists (?t - thing) (in ?t sink))))")
    assert task.goal_names[0] == "(and (in cup box) (exists (?t - thing) (in ?t sink)))"


def test_oversized_template_is_rejected_before_expansion():
    variables = " ".join(f"?t{n}" for n in range(40))
    with pytest.raises(LimitError, match=r"txt:2: about 10\^19 goals"):
        load_shelf_task(f"(unknown)\n(:each ({variables} - thing) (in ?t0 box))")
    with pytest.raises(LimitError, match="bracketed lists"):
        load_shelf_task(f"(:each ({variables[:39]} - thing) (and {'(in ?t0 box)' * 100}))")


def test_weights_are_the_default_prior():
    weights = {"a: (in cup box)": 6, "(:each (?p - place) (in egg ?p))": np.float32(1)}
    for goals in (weights, iter(weights.items())):
        assert recognize(load_shelf_task(goals), []).posteriors[0] * 8 == pytest.approx([6, 1, 1])
    assert start(load_shelf_task(weights), prior=[1, 1, 2]).prior[2] == 0.5
    assert load_shelf_task({"tea": "(in cup box)", "soup": "(in egg box)"}).labels == ("tea", "soup")


FUZZ_TOKENS = [
    "(",
    ")",
    ")",
    "(:each",
    "(?t",
    "-",
    "thing)",
    "(and",
    "(in",
    "?t",
    "cup",
    "box)",
    "(not",
    "(=",
    "(exists",
    "a:",
    ":",
    ";",
    "?t",
]


@given(st.lists(st.sampled_from([*FUZZ_TOKENS, "\n", "(in cup box)", "(:each (?t - thing)"])))
def test_arbitrary_text_is_parsed_or_raises_input_error(tokens):
    try:
        task = load_shelf_task(" ".join(tokens))
    except InputError as error:
        assert error.source == "goals.txt"
    else:
        assert task.copy_with_goals(task.goal_lines).labels == task.labels
