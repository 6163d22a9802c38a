"""The bundled PDDL files, checked with unified-planning and with exhaustive search."""

import heapq
import re
from functools import cache
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unified_planning.engines import ValidationResultStatus
from unified_planning.engines.plan_validator import SequentialPlanValidator, TimeTriggeredPlanValidator
from unified_planning.engines.results import FailedValidationReason
from unified_planning.io import PDDLReader
from unified_planning.plans import TimeTriggeredPlan

from sips_up import pddl
from sips_up.errors import InputError
from sips_up.loading import load_task, read_observations
from sips_up.pddl.mazes import Maze
from sips_up.planning.trace import replay_observations
from sips_up.recognition.result import recognize

MAZE_DOMAIN = "doors-keys-gems"
CLASSICAL_DOMAINS, EXAMPLE_DOMAINS = pddl.domains(), pddl.domains(pddl.EXAMPLES)
PROBLEMS = [(domain, name) for domain in CLASSICAL_DOMAINS for name in pddl.problems(domain)]
CASES = [(domain, name) for domain in CLASSICAL_DOMAINS + EXAMPLE_DOMAINS for name in pddl.cases(domain)]


@cache
def load_bundled_task(domain, problem):
    return load_task(*pddl.problem_files(domain, problem))


def read_problem_name(directory):
    return re.search(r"\(problem ([^)]+)\)", (directory / "template.pddl").read_text())[1]


def is_satisfied(condition, state):
    return state.issuperset(condition.positive) and state.isdisjoint(condition.negative)


def apply_action(action, state):
    for effect in action.effects:
        state = state.difference(effect.delete).union(effect.add)
    return state


def compute_optimal_cost(task, start_state, goal):
    """Return the optimal cost of `goal` from `start_state` by Dijkstra's algorithm, or None if there is no plan."""
    tie_breaker = count()
    frontier, visited = [(0, next(tie_breaker), start_state)], set()
    while frontier:
        cost, _, state = heapq.heappop(frontier)
        if is_satisfied(goal, state):
            return cost
        if state not in visited:
            visited.add(state)
            for action in task.actions:
                if is_satisfied(action.precondition, state):
                    heapq.heappush(frontier, (cost + action.cost, next(tie_breaker), apply_action(action, state)))
    return None


def apply_applicable_actions(task, action_names):
    """Return the state after applying `action_names` in order from the initial state, skipping inapplicable ones."""
    actions, state = {action.name: action for action in task.actions}, task.initial
    for name in action_names:
        if name in actions and is_satisfied(actions[name].precondition, state):
            state = apply_action(actions[name], state)
    return state


def test_the_classical_domains_have_the_expected_sizes():
    assert CLASSICAL_DOMAINS == ["block-words", MAZE_DOMAIN, "intrusion-detection", "taxi"]
    for domain in CLASSICAL_DOMAINS:
        assert len(pddl.problems(domain)) >= 3
        assert len(pddl.cases(domain)) >= 2
    for problem in pddl.problems("block-words"):
        assert len(load_bundled_task("block-words", problem).goals) == 5
    for problem in pddl.problems("intrusion-detection"):
        task = load_bundled_task("intrusion-detection", problem)
        assert len(task.goals) == 20
        assert sum(fact.startswith("(robbed") for fact in task.facts) == 10
    assert {action.cost for action in load_bundled_task("taxi", "rush-hour").actions} == {1, 2, 4}


@pytest.mark.parametrize(("domain", "problem"), PROBLEMS)
def test_every_goal_is_reachable_and_none_holds_at_the_start(domain, problem):
    task = load_bundled_task(domain, problem)
    action_names = [action.name for action in task.actions]
    for goal, text in zip(task.goals, task.goal_names, strict=True):
        assert not is_satisfied(goal, task.initial)
        if domain == "intrusion-detection":
            assert is_satisfied(goal, apply_applicable_actions(task, action_names * 6))
        elif domain == "block-words":
            lift_actions = [name for name in action_names if name.startswith("(lift-off")]
            unstack_plan = [step for lift in lift_actions for step in (lift, f"(lay {lift.split()[1]})")]
            pairs = re.findall(r"\(on (\w) (\w)\)", text)[::-1]
            stack_plan = [step for a, b in pairs for step in (f"(lift {a})", f"(lay-on {a} {b})")]
            assert is_satisfied(goal, apply_applicable_actions(task, unstack_plan * 3 + stack_plan))
        else:
            assert compute_optimal_cost(task, task.initial, goal) is not None


def test_unified_planning_reads_the_problems_that_no_case_uses():
    used_problems = {(domain, read_problem_name(pddl.case_folder(domain, case))) for domain, case in CASES}
    for key in set(PROBLEMS) - used_problems:
        domain, problem, _ = pddl.problem_files(*key)
        assert PDDLReader().parse_problem(str(domain), str(problem)).name == key[1]


@pytest.mark.parametrize(("domain", "case"), CASES)
def test_a_case_is_a_bundled_problem_and_has_its_stated_outcome(domain, case):
    directory = pddl.case_folder(domain, case)
    files = pddl.problem_files(domain, read_problem_name(directory))
    problem_prefix, goal = (directory / "template.pddl").read_text().split("(:goal ")
    assert (directory / "domain.pddl").read_text() == files.domain.read_text()
    assert (directory / "hyps.dat").read_text() == files.goals.read_text()
    assert problem_prefix == files.problem.read_text().split("(:goal ")[0]
    assert goal.startswith((directory / "real_hyp.dat").read_text().strip())

    reader = PDDLReader()
    problem = reader.parse_problem(str(directory / "domain.pddl"), str(directory / "template.pddl"))
    plan = reader.parse_plan(problem, str(directory / "obs.dat"))
    is_temporal = isinstance(plan, TimeTriggeredPlan)
    validator = TimeTriggeredPlanValidator() if is_temporal else SequentialPlanValidator()
    validator.skip_checks = domain in EXAMPLE_DOMAINS  # some of their functions lack values
    validation = validator.validate(problem, plan)
    if case == "wasted-key":
        assert validation.reason == FailedValidationReason.UNSATISFIED_GOALS
    else:
        assert validation.status == ValidationResultStatus.VALID


@pytest.mark.parametrize(
    ("domain", "case", "expected_regret"),
    [
        (MAZE_DOMAIN, "direct", 0),
        (MAZE_DOMAIN, "backtracking", 6),
        (MAZE_DOMAIN, "wasted-key", None),
        ("taxi", "direct", 0),
        ("taxi", "round-the-jam", 0),
        ("taxi", "wrong-turn", 4),
    ],
)
def test_cases_have_the_expected_regret(domain, case, expected_regret):
    directory = pddl.case_folder(domain, case)
    task = load_bundled_task(domain, read_problem_name(directory))
    goal = task.goals[task.language.find_goal_index((directory / "real_hyp.dat").read_text())]
    observations = read_observations(task, directory / "obs.dat")
    if expected_regret is None:
        assert compute_optimal_cost(task, replay_observations(task, observations)[-1], goal) is None
    else:
        total_cost = sum(task.actions[observation.actions[0]].cost for observation in observations)
        assert total_cost - compute_optimal_cost(task, task.initial, goal) == expected_regret


@pytest.mark.parametrize(("domain", "case"), [x for x in CASES if x[0] in EXAMPLE_DOMAINS])
def test_the_numeric_and_durative_cases_are_recognised(domain, case):
    directory = pddl.case_folder(domain, case)
    task = load_bundled_task(domain, read_problem_name(directory))
    result = recognize(task, read_observations(task, directory / "obs.dat"), finished=True)
    assert result.posteriors[-1, task.goal_place((directory / "real_hyp.dat").read_text())] > 0.8


@pytest.mark.parametrize("name", pddl.problems(MAZE_DOMAIN))
def test_a_maze_problem_matches_the_map_in_its_header_comment(name):
    _, problem, goals = pddl.problem_files(MAZE_DOMAIN, name)
    text = problem.read_text()
    maze = Maze.from_text("\n".join(re.findall("^;(.*)", text, re.MULTILINE)))
    assert text.endswith(maze.problem(name))
    assert goals.read_text().splitlines() == maze.goals()


def test_a_map_is_parsed_with_y_increasing_upward():
    maze = Maze.from_text("\r\n  1 D k\r\n\r\n  # # @ \r\n")
    floor = {(1, 2), (2, 2), (3, 2), (3, 1)}
    assert maze == Maze(floor, (3, 1), {"gem1": (1, 2)}, {"key1": (3, 2)}, {(2, 2)})


@given(st.sets(st.tuples(st.integers(0, 12), st.integers(0, 4)), min_size=1))
def test_cells_are_adjacent_exactly_when_they_touch(floor):
    text = Maze(floor, min(floor), {"gem": max(floor)}).problem()
    actual_pairs = re.findall(r"\(adjacent c(\d+)-(\d+) c(\d+)-(\d+)\)", text)
    expected_pairs = [(*a, *b) for a in floor for b in floor if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1]
    assert sorted(tuple(map(int, pair)) for pair in actual_pairs) == sorted(expected_pairs)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Maze.from_text("@r\n..."), "maze:2: this row has 3 cells"),
        (lambda: Maze.from_text("@r?"), "maze:1: unknown symbol '?'"),
        (lambda: Maze.from_text("@r\n.r"), "maze:2: duplicate symbol 'r'"),
        (lambda: Maze.from_text(""), "needs a start"),
        (lambda: Maze.from_text("@."), "needs a gem"),
        (lambda: Maze({(1, 1)}, (1, 1), {"ruby": (2, 1)}), "ruby is at (2, 1)"),
        (lambda: pddl.problems("cab"), "no bundled domain 'cab'; choose from block-words"),
        (lambda: pddl.case_folder("taxi", ".."), "no bundled case '..'"),
    ],
)
def test_invalid_input_raises_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=re.escape(message)):
        invalid_call()
