"""Numbers, recursion, conditional costs and stochastic actions in the kernels, against the reference interpreter."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sips_up import InputError, UnsupportedError
from sips_up.baselines.prp.strips import StripsTask
from sips_up.compilation.decorators import compile_kernel
from sips_up.mdp import value_iteration
from sips_up.mdp.from_task import from_task
from sips_up.planning.heuristics.evaluator import estimate_batch, get_cached_estimate
from sips_up.planning.heuristics.relaxation import extract_relaxed_plan, load_states, propagate_costs
from sips_up.planning.heuristics.resources import compute_resource_shortfall
from sips_up.planning.search.breadth_first import enumerate_states
from sips_up.planning.search.optimal import CostToGoSolver
from sips_up.planning.search.satisficing import create_satisficer, sample_plan
from sips_up.planning.search.stochastic_astar import Status, create_astar, sample_astar_plan
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Action, Comparison, Condition, Effect, Linear, Product, Rule, Update
from sips_up.planning.world.compiled_task import MIN_COST, compute_cost_unit
from sips_up.planning.world.state import compute_measurement_log_likelihoods, get_fluent_values, pack_state, unpack
from sips_up.planning.world.state_registry import intern_state
from tests import reference
from tests.planning.references import compute_cost_to_go, create_numeric_task, create_random_task, list_reachable_states
from tests.reference import apply_action, build_initial_state, find_applicable_actions, is_satisfied

TRUE_CONDITION = Condition()


NUMERIC_TASKS = st.integers(0, 10**6).map(create_numeric_task)


def pack_reference_state(task, state):
    return pack_state(task, reference.get_basic_facts(state), reference.get_fluent_values(task, state))


def unpack_reference_state(task, packed_state):
    return reference.build_numeric_state(unpack(task, packed_state), get_fluent_values(task, packed_state))


@compile_kernel
def _fill_estimates(astar, states, estimator, values):
    for lane in range(len(states)):
        astar.estimates.batch[lane] = intern_state(astar.compiled_task, astar.registry, states[lane])
    estimate_batch(astar.relaxation, astar.registry, astar.estimates, len(states), estimator)
    for lane in range(len(states)):
        node = astar.estimates.batch[lane]
        values[lane] = get_cached_estimate(astar.registry, astar.estimates, node, estimator)


def compute_estimates(task, states, heuristic, goal=0):
    space, values = Space(task, [heuristic], megabytes=1), np.empty(len(states))
    astar = create_astar(space, np.random.default_rng(0))
    _fill_estimates(astar, np.array(states), space.get_estimator(heuristic, goal), values)
    return values.tolist()


@given(NUMERIC_TASKS)
def test_successors_and_their_costs_match_the_reference_interpreter(task):
    space = Space(task, megabytes=1)
    for state in list_reachable_states(task, 12):
        transitions, targets = space.get_successors(pack_reference_state(task, state))
        assert sorted(transitions["action"][1:]) == find_applicable_actions(task, state)
        for transition, target in zip(transitions[1:], targets[1:], strict=True):
            action = int(transition["action"])
            assert unpack_reference_state(task, target) == apply_action(task, state, action)
            cost = reference.compute_action_cost(task, state, action) / compute_cost_unit(task.actions)
            assert transition["cost"] == pytest.approx(max(cost, MIN_COST))


@settings(max_examples=60)
@given(NUMERIC_TASKS)
def test_searches_find_a_plan_iff_one_exists(task):
    space, rng = Space(task, ["wary-add"], megabytes=1), np.random.default_rng(0)
    satisficer, astar = create_satisficer(space, rng, megabytes=2), create_astar(space, rng)
    for goal in range(2):
        costs_to_go = CostToGoSolver(space, goal)
        for start_state in list_reachable_states(task, 4)[:3]:
            optimal_cost = compute_cost_to_go(task, start_state, goal)
            packed_state = space.derive_facts(pack_reference_state(task, start_state))
            assert costs_to_go.find_cheapest_state(packed_state[None], [0])[1] / 1e6 == pytest.approx(
                optimal_cost, abs=1e-3
            )
            results = (
                sample_plan(satisficer, packed_state, goal),
                sample_astar_plan(astar, packed_state, goal, 0.1, 10**6),
            )
            for actions, status in results:
                assert status == (Status.FOUND if optimal_cost < math.inf else Status.EXHAUSTED)
                final_state = start_state
                for action in actions:
                    assert action in find_applicable_actions(task, final_state)
                    final_state = apply_action(task, final_state, action)
                assert is_satisfied(task, final_state, task.goals[goal]) == (optimal_cost < math.inf)


@given(NUMERIC_TASKS, st.sampled_from(["wary-add", "wary-ff"]))
def test_estimate_is_zero_iff_the_goal_holds_and_is_independent_of_the_batch(task, heuristic):
    states = list_reachable_states(task, 5)[:5]
    packed_states = [pack_reference_state(task, state) for state in states]
    batch_estimates = compute_estimates(task, packed_states, heuristic)
    assert batch_estimates == [compute_estimates(task, [state], heuristic)[0] for state in packed_states]
    assert [value == 0 for value in batch_estimates] == [is_satisfied(task, state, task.goals[0]) for state in states]


def create_counter_task(relation, target, *updates, initial_values=(0.0, 0.0), products=()):
    """Return a task with an action for each of `updates`, and the goal `x <relation> target`.

    With `products`, the goal compares the first product instead of x.
    """
    expression = Linear(((2 if products else 0, 1.0),), -target)
    return replace(
        create_random_task(0, goal_count=1),
        atoms=(),
        derived_count=1,
        rules=(),
        actions=tuple(
            Action("(a)", TRUE_CONDITION, (Effect(TRUE_CONDITION, (), (), (update,)),)) for update in updates
        ),
        initial=frozenset(),
        goals=(Condition((0,)),),
        fluents=(("x",), ("y",)),
        initial_values=initial_values,
        products=products,
        comparisons=(Comparison(0, expression, relation),),
    )


def create_increment(fluent, amount):
    return Update(fluent, Linear((), amount))


def create_assignment(fluent, amount):
    return Update(fluent, Linear((), amount), True)


X, Y = Linear(((0, 1.0),)), Linear(((1, 1.0),))


@pytest.mark.parametrize(
    ("task", "expected_steps"),
    [
        (create_counter_task(">=", 10, create_increment(0, 2), create_increment(0, 1)), 5),
        (create_counter_task(">", 10, create_increment(0, 2)), 6),
        (create_counter_task(">", 0, create_increment(0, 2)), 1),
        (create_counter_task(">=", 9, create_increment(0, 2)), 5),
        (create_counter_task("=", 0.7, create_increment(0, 0.1)), 7),
        (create_counter_task("=", -6, create_increment(0, 1), create_increment(0, -3)), 2),
        (create_counter_task("=", -6, create_increment(0, 1)), math.inf),
        (create_counter_task(">=", 1, create_increment(0, -1), create_increment(1, 1)), math.inf),
        (create_counter_task(">=", 50, create_increment(0, 1), create_assignment(0, 60)), 1),
        (create_counter_task(">=", 50, create_assignment(0, 40)), math.inf),
        (create_counter_task("=", 8, create_assignment(0, 7), create_increment(0, 1), initial_values=(10.0, 0.0)), 2),
        (create_counter_task(">=", 3, create_assignment(0, 5), initial_values=(math.nan, 0.0)), 1),
        (create_counter_task(">=", 3, Update(0, Y, True), initial_values=(math.nan, 4.0)), 1),
        (create_counter_task(">=", 12, Update(0, Y), initial_values=(0.0, 4.0)), 3),
        (create_counter_task(">=", 12, Update(0, Y)), math.inf),
        (create_counter_task(">=", 4, Update(0, Y), create_increment(1, 2)), 3),
        (create_counter_task(">=", 4, create_increment(1, 2), initial_values=(2.0, 0.0), products=(Product(X, Y),)), 1),
    ],
)
def test_estimates_count_repeated_numeric_updates(task, expected_steps):
    state = pack_state(task, [])
    assert compute_estimates(task, [state], "add") == compute_estimates(task, [state], "ff") == [expected_steps]
    assert compute_estimates(task, [state], "max")[0] <= expected_steps
    space = Space(task, megabytes=1)
    actions, status = sample_plan(create_satisficer(space, np.random.default_rng(0)), state, 0)
    assert (len(actions) if status == Status.FOUND else math.inf) == expected_steps


def test_sums_in_any_order_give_one_state():
    task = create_counter_task(
        ">=",
        1,
        create_increment(0, 0.1),
        create_increment(0, 0.2),
        create_increment(0, -0.3),
        initial_values=(-0.0, 1000.1),
    )
    space = Space(task, megabytes=1)
    for order in ([0, 1, 2], [2, 1, 0], [0, 2, 0, 0]):
        state = space.initial
        for action in order:
            state = space.find_successor(state, [action])
        assert state.tolist() == space.initial.tolist()


@compile_kernel
def _compute_shortfall(satisficer, states):
    relaxation = satisficer.relaxation
    satisficer.batch[0] = 0
    load_states(relaxation, states, satisficer.batch, 1, True)
    propagate_costs(relaxation, True, True)
    plan_length = extract_relaxed_plan(relaxation, 0, 0)
    return compute_resource_shortfall(
        satisficer.resources, satisficer.compiled_task, relaxation, plan_length, states, 0
    )


@pytest.mark.parametrize(("fuel", "refill_count"), [(30, 0), (29, 1), (9, 3), (0, 3)])
def test_resource_shortfall_counts_refills_missing_from_the_relaxed_plan(fuel, refill_count):
    """Ten steps use 3 each, and a refill gives 8. From no fuel, the relaxed plan refills once."""
    task = create_counter_task(">=", 10, create_increment(1, 8), initial_values=(0.0, float(fuel)))
    go_action = Action(
        "(go)", Condition((1,)), (Effect(TRUE_CONDITION, (), (), (create_increment(0, 1), create_increment(1, -3))),)
    )
    comparisons = (*task.comparisons, Comparison(1, Linear(Y.terms, -3.0), ">="))
    task = replace(task, actions=(*task.actions, go_action), derived_count=2, comparisons=comparisons)
    space = Space(task, megabytes=1)
    satisficer = create_satisficer(space, np.random.default_rng(0))
    assert _compute_shortfall(satisficer, space.initial[None]) == refill_count


def test_long_recursive_chain_with_rules_in_reverse_order_is_derived():
    rules = [Rule(head, Condition((head + 1,))) for head in range(1, 5000)]
    task = replace(
        create_random_task(0, goal_count=1),
        atoms=(("on",),),
        derived_count=5000,
        rules=(*rules, Rule(5000, Condition((0,))), Rule(5000, Condition((1,)))),
        recursive_strata=((1, 5001),),
        actions=(Action("(off)", Condition((1,)), (Effect(TRUE_CONDITION, (), (0,)),)),),
        initial=frozenset({0}),
        goals=(Condition((), (1,)),),
    )
    graph = enumerate_states(task, 5)
    assert graph.goals.tolist() == [[False], [True]]  # a cycle of rules does not support itself


def test_measurement_likelihood_is_gaussian_and_zero_for_an_undefined_fluent():
    task = create_counter_task(">=", 1, create_increment(0, 1))
    states = np.array([pack_state(task, [], values) for values in [(1, 2), (3, -1), (math.nan, 0)]])
    log_likelihoods = compute_measurement_log_likelihoods(task, states, [(1, 0.5), (0, 2.0)], np.array([0.5, 3.0]))
    expected = stats.norm.logpdf([2.0, 0.5], [(1, 2), (3, -1)], [0.5, 3.0]).sum(axis=1)
    assert log_likelihoods.tolist() == pytest.approx([*expected, -math.inf])
    assert compute_measurement_log_likelihoods(task, states, [], 1.0).tolist() == [0, 0, 0]


def create_stochastic_task():
    """Return a task in which `(try)` reaches the goal with probability 0.25, and `(pay)` always does at cost 5."""
    win_effects = (Effect(TRUE_CONDITION, (0,), ()),)
    actions = (
        Action("(pay)", TRUE_CONDITION, win_effects, 5.0),
        Action("(try)", TRUE_CONDITION, win_effects, probability=0.25, group=1),
        Action("(try)", TRUE_CONDITION, (), probability=0.75, group=1),
    )
    task = create_random_task(0, goal_count=1, derived_count=0)
    return replace(task, actions=actions, initial=frozenset(), goals=(Condition((0,)),))


def test_outcomes_reference_their_choice_and_are_not_merged_with_other_transitions():
    space = Space(create_stochastic_task(), megabytes=1)
    transitions = space.get_transitions(space.initial)
    assert transitions["action"].tolist() == [-1, 0, 1, 2]
    assert transitions["choice"].tolist() == [0, 1, 2, 2]
    assert transitions["probability"].tolist() == [1, 1, 0.25, 0.75]
    assert transitions["representative"].tolist() == [0, 1, 2, 3]
    assert transitions["fraction"].tolist() == [1, 1, 1, 1]


def test_task_mdp_treats_outcomes_as_stochastic_transitions():
    task_mdp = from_task(create_stochastic_task())
    assert value_iteration(task_mdp.mdp).values[0] == pytest.approx(-4, abs=1e-4)
    assert task_mdp.steps(["(pay)"]).tolist() == [[0, 0, 1]]
    with pytest.raises(InputError, match=r"\(try\) has several outcomes"):
        task_mdp.steps(["(try)"])


@settings(max_examples=20)
@given(NUMERIC_TASKS)
def test_enumeration_gives_each_edge_its_cost_in_that_state(task):
    graph = enumerate_states(task, 20_000)
    for index, state in enumerate(graph.states[:10]):
        edges = slice(*graph.offsets[index : index + 2])
        costs = [
            reference.compute_action_cost(task, unpack_reference_state(task, state), action)
            for action in graph.actions[edges]
        ]
        assert graph.costs[edges].tolist() == pytest.approx(costs)
    assert unpack_reference_state(task, graph.states[0]) == build_initial_state(task)


@pytest.mark.parametrize(
    ("task", "feature"),
    [(create_stochastic_task(), "stochastic outcomes"), (create_numeric_task(0), "numeric fluents or")],
)
def test_prp_names_the_unsupported_feature(task, feature):
    with pytest.raises(UnsupportedError, match=f"prp cannot take {feature}"):
        StripsTask(task)
