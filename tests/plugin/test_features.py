"""Numeric and object fluents, invariants and time, checked against unified-planning's simulator and validator."""

import random
from fractions import Fraction
from itertools import product

import pytest
from unified_planning import shortcuts as up
from unified_planning.engines import PlanGenerationResultStatus as Status
from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
from unified_planning.engines.sequential_simulator import UPSequentialSimulator
from unified_planning.exceptions import UPInvalidActionError
from unified_planning.io import PDDLReader
from unified_planning.plans import ActionInstance, TimeTriggeredPlan

from sips_up import GoalRecognizer, Source, UnsupportedError, load_problem
from sips_up.plugin import Conversion
from sips_up.plugin.planner import AgentPlanner
from tests import reference
from tests.loading.compilers.test_features import SHOP_DOMAIN


def get_type_values(problem, type_):
    if type_.is_user_type():
        return problem.objects(type_)
    return range(type_.lower_bound, type_.upper_bound + 1)


def is_applicable(simulator, state, instance):
    """Return whether `instance` applies in `state`. The simulator's own check fails on conditional bounded effects."""
    try:
        return simulator.apply(state, instance) is not None
    except UPInvalidActionError:
        return False


def assert_walk_matches_simulator(problem, task, step_count):
    """Assert that `task` and unified-planning's simulator of `problem` agree on a random walk of `step_count` steps."""
    conversion, rng = Conversion(problem), random.Random(0)
    assert (task.atoms, task.fluents) == (conversion.task.atoms, conversion.task.fluents)
    simulator = UPSequentialSimulator(problem, error_on_failed_checks=False)
    state, simulator_state = reference.build_initial_state(task), simulator.get_initial_state()
    instances = [
        ActionInstance(action, arguments)
        for action in problem.actions
        for arguments in product(*(get_type_values(problem, parameter.type) for parameter in action.parameters))
    ]
    for _ in range(step_count):
        observation = conversion.observation(simulator_state)
        assert set(observation.true) == reference.get_basic_facts(state)
        values = reference.get_fluent_values(task, state)
        assert [values[x] for x, _ in observation.numbers] == pytest.approx([x for _, x in observation.numbers])
        assert reference.is_satisfied(task, state, task.goals[0]) == simulator.is_goal(simulator_state)
        index_by_name = {task.actions[index].name: index for index in reference.find_applicable_actions(task, state)}
        applicable_instances = (
            instance for instance in instances if is_applicable(simulator, simulator_state, instance)
        )
        assert index_by_name.keys() == set(map(conversion.action_name, applicable_instances))
        if index_by_name:
            name = rng.choice(sorted(index_by_name))
            state = reference.apply_action(task, state, index_by_name[name])
            simulator_state = simulator.apply(simulator_state, conversion.action_instance(name))


def create_orchard_problem():
    tree_type = up.UserType("tree")
    trees = [up.Object(name, tree_type) for name in ("Ash", "Elm", "Oak")]
    problem = up.Problem("orchard")
    problem.add_objects(trees)
    location = problem.add_fluent("place", tree_type, default_initial_value=trees[0])
    fruit = problem.add_fluent("fruit", up.IntType(0, 5), t=tree_type, default_initial_value=3)
    basket = problem.add_fluent("basket", up.IntType(0, 4), default_initial_value=0)
    energy = problem.add_fluent("energy", up.RealType(), default_initial_value=Fraction(5, 2))
    walk = up.InstantaneousAction("walk", to=tree_type)
    walk.add_precondition(up.Not(up.Equals(location, walk.to)))
    walk.add_effect(location, walk.to)
    walk.add_decrease_effect(energy, up.Div(basket + 1, 4))
    pick = up.InstantaneousAction("pick", t=tree_type, n=up.IntType(1, 2))
    pick.add_precondition(up.Equals(location, pick.t))
    pick.add_decrease_effect(fruit(pick.t), pick.n)
    pick.add_increase_effect(basket, pick.n)
    eat, any_tree = up.InstantaneousAction("eat"), up.Variable("t", tree_type)
    eat.add_decrease_effect(basket, 1)
    eat.add_increase_effect(energy, 1, up.LT(energy, 2))
    eat.add_effect(fruit(any_tree), 2, up.Equals(fruit(any_tree), 0), forall=[any_tree])
    problem.add_actions([walk, pick, eat])
    problem.add_state_invariant(up.GE(energy, 0))
    problem.add_goal(up.And(up.Equals(location, trees[2]), up.GE(basket, 4)))
    problem.add_quality_metric(up.MinimizeActionCosts({walk: basket + 1}, default=1))
    return problem


def test_numeric_problem_transitions_match_the_simulator():
    problem = create_orchard_problem()
    task = Conversion(problem).task
    assert GoalRecognizer().supports(problem.kind) and any(action.conditional_costs for action in task.actions)
    assert_walk_matches_simulator(problem, task, 120)


def test_engine_without_numeric_support_raises_unsupported_error():
    problem, engine = create_orchard_problem(), GoalRecognizer(name="prp")
    assert not engine.supports(problem.kind)
    with pytest.raises(UnsupportedError, match="prp cannot take numeric fluents"):
        engine.start(problem, problem.goals)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("domain", ["counters", "fo-counters", "delivery", "expedition"])
def test_public_numeric_problem_transitions_match_the_simulator(shared_directory, domain):
    directory = shared_directory / "data/pddl/numeric" / f"ipc2023-{domain}"
    paths = [str(directory / file_name) for file_name in ("domain.pddl", "problem.pddl")]
    problem = PDDLReader().parse_problem(*paths)
    if problem.has_fluent("total-cost"):
        problem.set_initial_value(problem.fluent("total-cost"), 0)
    assert_walk_matches_simulator(problem, load_problem(*paths), 12)


def solve_and_validate(problem):
    result = AgentPlanner(seed=0).solve(problem)
    if result.plan is not None:
        validator = SequentialPlanValidator()
        validator.skip_checks = True
        assert validator.validate(problem, result.plan).status == ValidationResultStatus.VALID
    return result


def test_agent_planner_solves_a_numeric_problem():
    assert solve_and_validate(create_orchard_problem()).status == Status.SOLVED_SATISFICING


@pytest.mark.parametrize("undefined_in", ["flag", "counter", "cost", "goal"])
def test_the_agent_reads_no_undefined_value(undefined_in):
    problem = up.Problem("doubt")
    halfway, done = (problem.add_fluent(name, default_initial_value=False) for name in ("half", "done"))
    flag, counter = problem.add_fluent("flag"), problem.add_fluent("n", up.IntType())
    shortcut, begin, end = map(up.InstantaneousAction, ("leap", "begin", "end"))
    shortcut.add_effect(done, True)
    begin.add_effect(halfway, True)
    end.add_precondition(halfway)
    end.add_effect(done, True)
    problem.add_actions([shortcut, begin, end])
    problem.add_goal(done)
    if undefined_in == "flag":
        shortcut.add_precondition(up.Not(flag))
    elif undefined_in == "counter":
        shortcut.add_increase_effect(counter, 1)
    elif undefined_in == "cost":
        problem.add_quality_metric(up.MinimizeActionCosts({shortcut: counter()}, default=5))
    else:
        problem.add_goal(up.Not(flag))
        end.add_effect(flag, False)
    assert [step.action.name for step in solve_and_validate(problem).plan.actions][-1] == "end"
    problem.clear_actions()
    problem.add_action(shortcut)
    assert solve_and_validate(problem).status == Status.UNSOLVABLE_INCOMPLETELY


@pytest.mark.filterwarnings("ignore")
def test_temporal_problem_grounds_to_the_same_task_as_its_files():
    effect = "(when (at start (raining)) (at end (wet)))"
    requirements = "(:requirements :durative-actions :fluents :timed-initial-literals)"
    domain = f"(define (domain d) {requirements} {SHOP_DOMAIN.replace(effect, '')})"
    domain = domain.replace(":duration (", ":parameters () :duration (")
    problem_text = """(define (problem p) (:domain d) (:goal (has-bread)) (:metric minimize (total-time)))"""
    problem_text = problem_text.replace("(:goal", "(:init (= (queue) 2) (at 9 (open)) (at 12 (not (open)))) (:goal")
    problem = PDDLReader().parse_problem_string(domain, problem_text)
    conversion = Conversion(problem)
    assert conversion.task.fingerprint == load_problem(Source(domain), Source(problem_text)).fingerprint
    planner = AgentPlanner()
    planner.skip_checks = True
    assert planner.solve(problem).status == Status.UNSUPPORTED_PROBLEM

    enter, buy = (ActionInstance(problem.action(name)) for name in ("enter", "buy"))
    plan = TimeTriggeredPlan([(Fraction(23, 2), buy, Fraction(6)), (Fraction(9), enter, Fraction(2))])
    result = GoalRecognizer().recognize(problem, ["(has-bread)", "(not (inside))"], plan)
    assert result.observations == ["(enter)", "(buy)"] and result.posteriors[-1, 0] > 0.9

    problem.action("buy").add_effect(up.StartTiming(1), problem.fluent("wet"), True)
    with pytest.raises(UnsupportedError, match="INTERMEDIATE_CONDITIONS_AND_EFFECTS"):
        GoalRecognizer().start(problem, ["(has-bread)"])
