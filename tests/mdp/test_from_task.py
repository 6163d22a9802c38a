import numpy as np
import pytest

from sips_up.errors import InputError, LimitError
from sips_up.loading import load_task
from sips_up.mdp import greedy_actions, value_iteration
from sips_up.mdp.from_task import from_task
from tests.mdp.worlds import load_gems_task

DOMAIN = """(define (domain roads) (:requirements :action-costs)
  (:predicates (at ?x) (road ?x ?y)) (:functions (total-cost) (toll ?x ?y))
  (:action go :parameters (?x ?y) :precondition (and (at ?x) (road ?x ?y))
    :effect (and (not (at ?x)) (at ?y) (increase (total-cost) (toll ?x ?y)))))"""
PROBLEM = """(define (problem p) (:domain roads) (:objects a b c pit)
  (:init (at a) (road a b) (road b c) (road a c) (road a pit) (= (total-cost) 0)
    (= (toll a b) 2) (= (toll b c) 3) (= (toll a c) 9) (= (toll a pit) 1))
  (:goal (at c)) (:metric minimize (total-cost)))"""


@pytest.fixture(scope="module")
def roads_task(tmp_path_factory):
    directory = tmp_path_factory.mktemp("roads")
    (directory / "d.pddl").write_text(DOMAIN)
    (directory / "p.pddl").write_text(PROBLEM)
    return load_task(directory / "d.pddl", directory / "p.pddl", ["(at c)", "(and (at a) (at b))"])


def test_values_are_negated_optimal_plan_costs(roads_task):
    task_mdp = from_task(roads_task)
    values, q = value_iteration(task_mdp.mdp)
    value_by_fact = {task_mdp.true_facts(state)[0]: value for state, value in enumerate(values)}
    assert value_by_fact == {"(at a)": -5, "(at b)": -3, "(at c)": 0, "(at pit)": -np.inf}
    assert task_mdp.action_name(greedy_actions(task_mdp.mdp, q)[0]) == "(go a b)"


def test_plan_parsing_ignores_case_whitespace_and_parentheses(roads_task):
    task_mdp = from_task(roads_task)
    steps = task_mdp.steps(["(GO  a b)\r\n", "go b c"])
    assert [task_mdp.true_facts(state) for state in steps[:, 2]] == [["(at b)"], ["(at c)"]]
    assert steps[:, 0].tolist() == [0, steps[0, 2]]
    with pytest.raises(InputError, match=r"plan:2: \(go a c\) is not possible"):
        task_mdp.steps(["(go a b)", "(go a c)"])


def test_invalid_goals_and_oversized_tasks_are_rejected(roads_task):
    with pytest.raises(InputError, match="holds in no reachable state"):
        from_task(roads_task, 1)
    with pytest.raises(InputError, match="from 0 to 1"):
        from_task(roads_task, 2)
    with pytest.raises(LimitError):
        from_task(roads_task, limit=3)


def test_red_gem_value_matches_its_optimal_plan_length():
    task_mdp = from_task(load_gems_task())
    assert value_iteration(task_mdp.mdp).values[0] == -11  # ten moves and a pickup
    assert task_mdp.schema_names == ["move", "pickup", "unlock"]
