"""Hidden facts and false beliefs through unified-planning."""

import pytest
from unified_planning.io import PDDLReader

from sips_up import recognize
from sips_up.plugin import GoalRecognizer
from sips_up.plugin.kinds import ProblemKindError
from tests.recognition.rooms import DOMAIN, GOALS, build_problem, format_walk, load_house_task

INIT = """(locked study) (oneof (key-in shed) (key-in attic))
  (unknown (bulb)) (or (bulb) (key-in porch))"""


def parse_problem(init, requirement=":contingent"):
    domain = DOMAIN.replace("(:predicates", f"(:requirements :adl {requirement}) (:constants hall) (:predicates")
    text = build_problem(init).text.replace("(:objects hall", "(:objects")[:-1] + "(:goal (lit)))"
    return PDDLReader().parse_problem_string(domain, text)


def test_initial_constraints_match_the_pddl_file_semantics():
    up_problem, observations = parse_problem(INIT), format_walk("hall", "porch", "shed")
    bulb = up_problem.fluent("bulb")()
    assert up_problem.initial_values  # reading it stores a default for each hidden fluent
    with GoalRecognizer(problem_kind=up_problem.kind) as engine:
        result = engine.recognize(up_problem, GOALS, observations, queries=[bulb, "(key-in shed)"])
        assert engine.start(up_problem, GOALS).query(bulb) == pytest.approx(2 / 3)
    expected = recognize(load_house_task(INIT), observations, queries=["(bulb)", "(key-in shed)"])
    assert result.posteriors == pytest.approx(expected.posteriors)
    assert result.queries["(key-in shed)"] == pytest.approx(expected.queries["(key-in shed)"])
    with pytest.raises(ProblemKindError, match="CONTINGENT"):
        GoalRecognizer(name="landmarks").start(up_problem, GOALS)


def test_believes_accepts_a_unified_planning_problem():
    true_init, believed_init = "(locked study) (key-in shed)", "(locked study) (key-in attic)"
    observations = ["(go hall stairs)", "(go stairs attic)", "(:failed (take attic))"]
    result = GoalRecognizer(name="sips").recognize(
        parse_problem(true_init, ""), GOALS, observations, believes=parse_problem(believed_init, "")
    )
    expected = recognize(load_house_task(true_init), observations, believes=build_problem(believed_init))
    assert result.posteriors == pytest.approx(expected.posteriors) and result.posteriors[2, 0] > 0.7
