import json

from click.testing import CliRunner

from sips_up import Source, load_task
from sips_up.experiments import goal_sets
from sips_up.experiments.__main__ import main
from tests.evaluation.toy_methods import DOMAIN, write_case


def test_a_reference_set_has_the_goals_with_a_matching_optimal_plan():
    links = "(link s a) (link s b) (link a m) (link b m) (link m x) (link b y) (link x y)"
    problem = f"(define (problem p) (:domain d) (:objects s a b m x y) (:init (at s) {links}))"
    task = load_task(Source(DOMAIN.format(name="d")), Source(problem), ["(at x)", "(at y)"])
    edges = goal_sets.find_optimal_edges(task)

    def match_goals(*actions):
        return [goal_sets.contains_subsequence(goal_edges, actions) for goal_edges in edges]

    assert match_goals("(go s b)") == [True, True]
    assert match_goals("(go s a)", "(go m x)") == [True, False]  # this path reaches y suboptimally
    assert match_goals("(go m x)", "(go s a)") == match_goals("(go s a)", "(go b m)") == [False, False]


def test_the_command_scores_cases_against_their_solutions(tmp_path, monkeypatch):
    monkeypatch.setattr(goal_sets, "GENERATED_DOMAINS", ["taxi"])
    write_case(tmp_path / "data/corridor/100/a", "(go c0 c1)\n(go c1 c2)")
    (tmp_path / "data/corridor/100/a.solution").write_text("(at c1)\n(at c2)")
    arguments = ["goal-sets", "--data", str(tmp_path / "data"), "--out", str(tmp_path / "out")]
    run = CliRunner().invoke(main, [*arguments, "--sample", "1"], catch_exceptions=False)
    assert run.exit_code == 0, run.output
    table = json.loads((tmp_path / "out/results.json").read_text())["table"]
    assert [table["the default"][metric] for metric in ("accuracy", "spread", "agreement")] == [1, 1, 0.5]
    assert table["the default, on the generated cases"]["accuracy"] > 0.9
