"""`:subsets`, and the fast path for parsing conjunctions of atoms."""

import random
from contextlib import suppress

import pytest

from sips_up import InputError, LimitError, Source, load_task, pddl, start
from sips_up.loading.parsing.s_expressions import tokenize_line

DOMAIN, PROBLEM, _ = pddl.problem_files("block-words", "garden")
PAIRS_TEMPLATE = "(:each (?a ?b - letter) (on ?a ?b))"


def load_task_with_goals(text, problem=PROBLEM):
    return load_task(DOMAIN, problem, Source(text, "goals.txt"))


def test_subset_sizes_are_equiprobable_and_line_weight_is_its_formula_count():
    task = load_task_with_goals("(:subsets 1 2 (top a) (TOP  d) (not (top e)))\n(base a)")
    assert task.goal_names[2:4] == ("(not (top e))", "(and (top a) (top d))")
    observer = start(task)
    assert observer.posterior == pytest.approx([1 / 8] * 6 + [1 / 4])
    expected = dict.fromkeys(["(top a)", "(top d)", "(not (top e))"], 3 / 8)
    assert observer.marginals == pytest.approx(expected)


def test_explicit_goal_keeps_its_prior_next_to_unenumerated_subsets():
    observer = start(load_task_with_goals(f"(on a d)\n(:subsets 2 5 {PAIRS_TEMPLATE})"))
    assert observer.likeliest(1) == pytest.approx({"(on a d)": 1 / 65}, rel=0.1)


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ("(:subsets (top a) (top d))", "expected", 1),
        ("(:subsets 1 2)", "expected", 1),
        ("(:subsets 1 two (top a))", "whole number", 1),
        ("(:subsets 0 2 (top a))", "least size", 1),
        ("(top a)\n(:subsets 3 2 (top a))", "greatest size", 2),
        ("(:subsets 3 4 (top a) (top a) (top d))", "of 2 formulas", 1),
        ("(:subsets 1 2 (top a)\n (top z))", "'z'", 2),
        (f"(:subsets 1 5 {PAIRS_TEMPLATE}\n (top z))", "'z'", 2),
        ("(and (top a) (:subsets 1 1 (top d)))", "whole of its goal", 1),
        ("(:subsets 1 1 (:subsets 1 1 (top d)))", "within another", 1),
        ("(top a)\n\n(top a), (on a z)", "'z'", 3),
    ],
)
def test_errors_include_the_line_number(text, message, line):
    with pytest.raises(InputError, match=message) as raised:
        load_task_with_goals(text)
    assert (raised.value.source, raised.value.line) == ("goals.txt", line)


@pytest.mark.parametrize("variables", ["?a ?b ?c", "?a ?b ?c ?d ?e ?f ?g ?h ?i"])
def test_oversized_goal_space_is_rejected(variables):
    with pytest.raises(LimitError):
        load_task_with_goals(f"(:subsets 1 90 (:each ({variables} - letter) (or (on ?a ?b) (top ?c))))")


@pytest.mark.parametrize("goal_template", ["(and)", "(and (top d) <HYPOTHESIS>)", "(not <HYPOTHESIS>)"])
def test_conjunction_fast_path_matches_the_full_parser(goal_template):
    problem_prefix = PROBLEM.read_text().partition("(:goal")[0]
    problem, rng = Source(f"{problem_prefix} (:goal {goal_template}))"), random.Random(0)
    atoms = ["(on a d)", "(ON  a d )", "(top e)", "(base t)", "(hand-free)", "(on a a)", "(and)"]
    goals = [rng.choice([" ", ", ", ""]).join(rng.choices(atoms, k=3)) for _ in range(40)]
    fast_task = load_task_with_goals("\n".join(rng.choice([goal, f"(and {goal})"]) for goal in goals), problem)
    parsed_task = load_task_with_goals("\n".join(f"(and\n{goal})" for goal in goals), problem)
    assert (fast_task.goals, fast_task.goal_ids, fast_task.rules) == (
        parsed_task.goals,
        parsed_task.goal_ids,
        parsed_task.rules,
    )


def test_mutated_text_gives_goals_or_an_input_error():
    task, rng = load_task_with_goals("(top a)"), random.Random(1)
    tokens = tokenize_line("(:subsets 1 2 (top a) (:each (?x - letter) (on ?x d)))")
    parsed_count = 0
    for _ in range(300):
        mutated = list(tokens)
        mutated[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "-1", "1e9", "()", "x:", "\n"])
        with suppress(InputError):
            parsed_count += bool(task.copy_with_goals([" ".join(mutated)]).goals)
    assert 0 < parsed_count < 300
