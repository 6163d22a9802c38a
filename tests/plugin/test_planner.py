import pytest
from unified_planning.engines import PlanGenerationResultStatus as Status
from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
from unified_planning.io import PDDLReader
from unified_planning.shortcuts import OneshotPlanner, get_environment

from sips_up import pddl, register_planner
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM, DOMAIN, PROBLEM, replace_first


@pytest.fixture(autouse=True)
def registered_planner(monkeypatch):
    factory = get_environment().factory
    for attribute in ("_engines", "_engines_info", "_preference_list"):
        monkeypatch.setattr(factory, attribute, getattr(factory, attribute).copy())
    register_planner()
    register_planner()


def parse_and_solve(domain, problem, timeout=None, **params):
    problem = PDDLReader().parse_problem_string(domain, problem)
    with OneshotPlanner(name="sips-agent", params=params) as planner:
        return problem, planner.solve(problem, timeout=timeout)


@pytest.mark.parametrize(
    "texts",
    [
        (ADL_DOMAIN, replace_first(ADL_PROBLEM, "(:goal (or (alarm)", "(:goal (and (has wax)")),
        [path.read_text() for path in pddl.problem_files("block-words", "lamp")[:2]],
    ],
    ids=["adl", "blocks"],
)
def test_the_validator_accepts_its_plans(texts):
    problem, result = parse_and_solve(*texts, slip_prob=0.3, search_noise=0.5)
    assert result.status == Status.SOLVED_SATISFICING
    validation = SequentialPlanValidator().validate(problem, result.plan)
    assert validation.status == ValidationResultStatus.VALID


@pytest.mark.parametrize(
    ("goal", "options", "expected_status"),
    [
        ("(held crate)", {}, Status.UNSOLVABLE_PROVEN),
        ("(held letter)", {"max_steps": 1}, Status.UNSOLVABLE_INCOMPLETELY),
        ("(held letter)", {"timeout": 1e-9}, Status.TIMEOUT),
    ],
)
def test_planning_failure_is_reported_as_a_status(goal, options, expected_status):
    _, result = parse_and_solve(DOMAIN, replace_first(PROBLEM, "(held letter)", goal), **options)
    assert (result.status, result.plan) == (expected_status, None)


def test_reaching_a_dead_end_does_not_prove_unsolvability():
    one_way_problem = replace_first(PROBLEM, "(road cedar ash)", "")
    greedy_options = {"heuristic": "goal-count", "continue_prob": 0}
    statuses = {parse_and_solve(DOMAIN, one_way_problem, seed=seed, **greedy_options)[1].status for seed in range(10)}
    assert statuses == {Status.SOLVED_SATISFICING, Status.UNSOLVABLE_INCOMPLETELY}
