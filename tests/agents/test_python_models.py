"""The guarantees and requirements of the `AgentModel` interface for models in plain Python."""

import numpy as np
import pytest

from sips_up import InputError, start
from sips_up.agents import Agent, AgentModel, Situation
from sips_up.agents.planning_cache import PlanningCache
from tests.recognition.worlds import GreedyModel, format_walk, load_ring_task, load_tree_task
from tests.reference import apply_action, find_applicable_actions


class FixedWeightModel(AgentModel):
    def __init__(self, rows):
        self.rows = rows

    def action_probabilities(self, situation):
        return self.rows


def test_a_decision_context_matches_the_reference_interpreter():
    task = load_ring_task()
    planning_cache = PlanningCache(task)
    context = Situation(planning_cache, planning_cache.space.initial)
    expected = [("(--)", 0, task.initial)] + [
        (task.actions[action].name, task.actions[action].cost / 2, apply_action(task, task.initial, action))
        for action in find_applicable_actions(task, task.initial)
    ]
    transitions = list(zip(context.actions, context.costs, context.next_facts, strict=True))
    assert (transitions[0], set(transitions)) == (expected[0], set(expected))
    assert (context.facts, context.goals) == (task.initial, task.goals)


def test_plans_are_sampled_with_the_models_probabilities():
    planning_cache, sample_count = PlanningCache(load_tree_task("b", "a")), 4000
    states = np.tile(planning_cache.space.initial, (sample_count, 1))
    goals, rng = np.arange(sample_count) % 2, np.random.default_rng(0)
    plans = GreedyModel().draw_plans(planning_cache, states, states, goals, rng)
    names = ["(--)" if action < 0 else planning_cache.task.actions[action].name for (action,) in plans]
    assert set(names[1::2]) == {"(--)"}  # the goal holds
    frequencies = [names[::2].count(name) / (sample_count / 2) for name in ("(--)", "(go a b)", "(go a h)")]
    assert frequencies == pytest.approx(np.array([0.3, 4, 1]) / 5.3, abs=0.03)


def test_an_agent_with_all_zero_weights_waits_half_the_time_and_otherwise_acts_randomly():
    agent = Agent((FixedWeightModel([[0, 0, 0]]),), slip_prob=1e-12)
    expected = {"(--)": 1 / 2 + 1 / 6, "(go a b)": 1 / 6, "(go a h)": 1 / 6}
    assert start(load_tree_task("e"), agent=agent).next_actions() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([[1, 1]], "a row for each of 1 goals, with a weight for each of 3 actions"),
        (None, "a row for each"),
        ([["a", "b", "c"]], "a row for each"),
        ([[1, -1, 1]], "negative, infinite or NaN"),
        ([[1, np.nan, 1]], "negative, infinite or NaN"),
    ],
)
def test_invalid_action_probabilities_are_named_in_the_error(weights, message):
    with pytest.raises(InputError, match=f"FixedWeightModel.action_probabilities .*{message}"):
        start(load_tree_task("e"), agent=FixedWeightModel(weights)).observe("(go a b)")


def test_a_model_that_fails_while_a_step_is_explained_leaves_the_observer_as_it_was():
    class FailingModel(GreedyModel):
        broken = False

        def action_probabilities(self, situation):
            should_fail = self.broken and "(go c d)" in situation.actions
            return None if should_fail else super().action_probabilities(situation)

    model, (first_action, second_action) = FailingModel(), format_walk(*"abc")
    observer, reference = (start(load_tree_task(), agent=model, explain=True) for _ in range(2))
    observer.observe(first_action), reference.observe(first_action)
    model.broken = True
    with pytest.raises(InputError):
        observer.observe(second_action)
    model.broken = False
    assert observer.observe(second_action).diagnostics == reference.observe(second_action).diagnostics
