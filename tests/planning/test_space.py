from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from sips_up import LimitError
from sips_up.planning.search.breadth_first import enumerate_states
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Action, Condition, Effect
from sips_up.planning.world.compiled_task import compute_normalised_costs
from sips_up.planning.world.state import pack_state, unpack
from sips_up.planning.world.state_registry import WAIT
from tests.planning.references import create_random_task, generate_tasks, list_reachable_states
from tests.reference import apply_action, find_applicable_actions, is_satisfied


def list_transitions(space, state):
    transitions = space.get_transitions(pack_state(space.task, state))
    targets = [unpack(space.task, packed_state) for packed_state in space.registry.states[transitions["target"]]]
    return transitions, targets


def check_successors(space, state):
    transitions, targets = list_transitions(space, state)
    expected = {
        action: apply_action(space.task, state, action) for action in find_applicable_actions(space.task, state)
    }
    assert len(transitions) == len(expected) + 1
    assert dict(zip(transitions["action"].tolist(), targets, strict=True)) == {WAIT: state} | expected
    return targets


@given(generate_tasks())
def test_successors_match_the_reference_interpreter(task):
    space = Space(task, megabytes=1)
    for state in list_reachable_states(task):
        check_successors(space, state)


@pytest.mark.parametrize("megabytes", [0, 4])
def test_successors_stay_correct_when_the_cache_grows_or_is_flushed(megabytes):
    task, rng = create_random_task(1, fact_count=70, action_count=150), np.random.default_rng(0)
    space, node_counts = Space(task, megabytes=megabytes), []
    state = task.initial
    for _ in range(150):
        targets = check_successors(space, state)
        state = targets[rng.integers(len(targets))]
        node_counts.append(int(space.registry.usage["nodes"][0]))
    assert max(node_counts) <= len(space.registry.nodes)
    assert (np.diff(node_counts) < 0).any() if megabytes == 0 else max(node_counts) > 1024


@given(generate_tasks(fact_count=4, action_count=14))
def test_cheapest_actions_to_one_successor_get_equal_fractions(task):
    space = Space(task, megabytes=1)
    for state in list_reachable_states(task):
        transitions, targets = list_transitions(space, state)
        costs = [-1 if action == WAIT else task.actions[action].cost for action in transitions["action"]]
        for index, transition in enumerate(transitions):
            alternatives = [i for i, target in enumerate(targets) if target == targets[index]]
            cheapest = [i for i in alternatives if costs[i] == min(costs[j] for j in alternatives)]
            assert transition["representative"] == cheapest[0]
            assert transition["fraction"] == pytest.approx((index in cheapest) / len(cheapest))


@given(generate_tasks())
def test_enumeration_finds_every_state_edge_and_goal(task):
    graph = enumerate_states(task, 64)
    states = [unpack(task, packed_state) for packed_state in graph.states]
    assert sorted(map(sorted, states)) == sorted(map(sorted, list_reachable_states(task)))
    for index, state in enumerate(states):
        edges = slice(*graph.offsets[index : index + 2])
        assert sorted(graph.actions[edges]) == find_applicable_actions(task, state)
        expected_successors = [apply_action(task, state, int(action)) for action in graph.actions[edges]]
        assert [states[target] for target in graph.targets[edges]] == expected_successors
        assert graph.goals[index].tolist() == [is_satisfied(task, state, goal) for goal in task.goals]


def test_enumeration_stops_at_its_limit():
    actions = tuple(Action("(on)", Condition(), (Effect(Condition(), (fact,), ()),)) for fact in range(6))
    task = replace(create_random_task(0), actions=actions, initial=frozenset())
    assert len(enumerate_states(task, 64).states) == 64
    with pytest.raises(LimitError, match="63 states"):
        enumerate_states(task, 63)


def test_costs_are_in_units_of_the_median():
    actions = [Action("(a)", Condition(), (), cost) for cost in (0, 10, 20, 70)]
    assert compute_normalised_costs(actions, True) == [0.001, 0.5, 1, 3.5]  # a cost of 0 is raised to MIN_COST
    assert compute_normalised_costs(actions, False) == [1, 1, 1, 1]
    assert compute_normalised_costs(actions[:1], True) == [1]
