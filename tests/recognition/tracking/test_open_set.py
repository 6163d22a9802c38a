"""The diagnostics of `explain`, remaining plans and trait inference, against simulated ground truth."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from sips_up import InputError, Simulator, infer_traits, load_task, pddl, recognize, simulate, start
from sips_up.agents import Kind
from sips_up.agents.goal_variants import GoalVariants
from sips_up.evaluation.metrics import compute_calibration
from sips_up.planning.trace import replay_observations
from tests.recognition.filtering.test_exactness import SIMPLE_AGENT
from tests.recognition.worlds import format_walk, load_bundled_task, load_ring_task, load_tree_task
from tests.reference import is_satisfied

SEARCH_SETTINGS = {"continue_prob": 0.7, "search_noise": 0.3, "drop_prob": 0.0}
AGENT = replace(SIMPLE_AGENT, kinds=(Kind(**SEARCH_SETTINGS),), slip_prob=0.1, respect_costs=True)


@pytest.fixture(scope="module")
def explained_runs():
    task = load_bundled_task("block-words", "lamp")
    simulator = Simulator(task, slip_prob=0.1, max_steps=25, **SEARCH_SETTINGS)
    runs = [simulator.run() for _ in range(20)]
    results = [recognize(task, run.actions, agent=AGENT, explain=True, runs=16) for run in runs]
    return [(run, result.diagnostics) for run, result in zip(runs, results, strict=True)]


def test_next_actions_are_calibrated_and_sharp(explained_runs):
    predicted, occurred = [], []
    for run, steps in explained_runs:
        for step, action in zip(steps, run.actions[1:], strict=False):
            probabilities = step["next_actions"]
            assert sum(probabilities.values()) == pytest.approx(1)
            assert list(probabilities.values()) == sorted(probabilities.values(), reverse=True)
            predicted += probabilities.values()
            occurred += [name == action for name in probabilities]
    assert compute_calibration(predicted, occurred, bin_count=5).error < 0.03
    assert np.mean(np.compress(occurred, predicted)) > 2 * np.mean(predicted)


def test_slip_probabilities_are_calibrated_and_discriminative(explained_runs):
    predicted = [step["slip"] for _, steps in explained_runs for step in steps]
    slip_labels = [has_slipped for run, _ in explained_runs for has_slipped in run.slipped]
    assert roc_auc_score(slip_labels, predicted) > 0.7  # a slip may coincide with the planned action
    assert compute_calibration(predicted, slip_labels, bin_count=3).error < 0.05


def test_a_replan_is_flagged_where_the_agent_leaves_or_rejoins_its_plan():
    steps = recognize(load_tree_task("e"), format_walk(*"abfgfbcde"), explain=True).diagnostics
    replan_probs = [step["replan"] / (1 - step["slip"]) for step in steps]
    assert replan_probs == pytest.approx([0, 1, 0, 1, 0, 0, 0, 0], abs=0.01)


def test_slips_are_surprising(explained_runs):
    surprise = [step["surprise"] for _, steps in explained_runs for step in steps]
    assert roc_auc_score([has_slipped for run, _ in explained_runs for has_slipped in run.slipped], surprise) > 0.7


@pytest.mark.parametrize(
    "problem", [("block-words", "garden"), ("doors-keys-gems", "crossroads"), ("taxi", "river")], ids="/".join
)
def test_the_rest_of_the_plan_reaches_the_goal(problem):
    task = load_bundled_task(*problem)
    observations = simulate(task, "optimal", goal=2).actions[:-2]
    observer = start(task)
    for action in observations:
        observer.observe(action)
    assert observer.rest_of_plan() == observer.rest_of_plan(observer.posterior.argmax())
    assert len(observer.rest_of_plan(2)) == 2
    for goal in (1, 2):
        full_plan = map(task.language.read_observation, observations + observer.rest_of_plan(goal))
        assert is_satisfied(task, replay_observations(task, full_plan)[-1], task.goals[goal])


def test_an_unreachable_goal_has_no_plan_and_duplicate_goals_share_one():
    observer = start(load_ring_task("(at b)", "(at b)", "(road pit a)", "(at e)"))
    plans = [observer.rest_of_plan(goal) for goal in range(4)]
    assert [len(plan) for plan in plans] == [1, 1, 0, 1]
    assert [plan.reaches_goal for plan in plans] == [True, True, False, True]


def test_a_plan_for_the_reachable_part_of_a_goal_is_flagged_as_incomplete():
    task = load_ring_task("(and (at d) (road pit a))")
    diagnostics = recognize(task, ["(walk a b)"], explain=True).diagnostics[0]
    assert diagnostics["plan"][1:] == ["(walk c d)"]
    assert not diagnostics["plan_reaches_goal"]


@pytest.mark.parametrize(
    "problem", [("block-words", "garden"), ("doors-keys-gems", "crossroads"), ("taxi", "old-town")], ids="/".join
)
def test_an_unlisted_goal_is_detected_once_the_agent_waits(problem):
    task, unlisted_probs = load_bundled_task(*problem), {True: [], False: []}
    domain, instance, _ = pddl.problem_files(*problem)
    for goal in range(3):
        observations = simulate(task, goal=goal, seed=goal).actions + ["(--)"] * 3
        reduced_task = load_task(domain, instance, np.delete(task.goal_names, goal).tolist())
        for is_listed, observer_task in ((True, task), (False, reduced_task)):
            last_diagnostics = recognize(observer_task, observations, explain=True).diagnostics[-1]
            unlisted_probs[is_listed].append(last_diagnostics["no_listed_goal"])
    assert max(unlisted_probs[True]) < 0.3
    assert np.mean(unlisted_probs[False]) > 0.6


@pytest.mark.parametrize("flip", [None, 0.05])
def test_an_agent_that_acts_at_random_pursues_no_listed_goal(flip):
    task = load_bundled_task("block-words", "garden")
    observations = simulate(task, slip_prob=1, max_steps=30, flip=flip).observations
    assert recognize(task, observations, explain=True).diagnostics[-1]["no_listed_goal"] > 0.9


def test_generated_goals_are_unlisted_and_initially_unsatisfied():
    task = load_bundled_task("block-words", "garden")
    goals = GoalVariants(task).sample_unlisted_goals(30, np.random.default_rng(0))
    generated, listed = ({frozenset(goal.positive) for goal in goal_list} for goal_list in (goals, task.goals))
    assert len(generated) == 30
    assert not generated & listed
    assert not any(is_satisfied(task, task.initial, goal) for goal in goals)


@pytest.mark.parametrize(
    ("budget", "search_noise", "slip_prob", "is_goal_known"),
    [(2, 0.1, 0.2, True), (39, 0.1, 0.005, False), (2, 2, 0.005, False), (39, 2, 0.005, True)],
)
def test_traits_of_a_simulated_agent_are_recovered(budget, search_noise, slip_prob, is_goal_known):
    task = load_bundled_task("block-words", "lamp")
    search_settings = {"continue_prob": (budget - 1) / (budget + 1), "search_noise": search_noise}
    simulator = Simulator(task, slip_prob=slip_prob, max_steps=20, **search_settings)
    runs = [simulator.run() for _ in range(16)]
    traits = infer_traits(
        [(task, run.actions, run.goal if is_goal_known else None) for run in runs],
        budgets=(2, 39),
        search_noises=(0.1, 2),
        slip_probs=(0.005, 0.2),
    )
    assert traits.posterior.sum() == pytest.approx(1)
    for axis, value in {"budget": budget, "search_noise": search_noise, "slip_prob": slip_prob}.items():
        assert traits.marginal(axis)[value] > 0.8


@pytest.mark.parametrize(
    ("episodes", "grid", "message"),
    [
        ([], {}, "no trajectory"),
        ([(load_ring_task(), [], 3)], {}, "goal must be a number from 0 to 2"),
        ([(load_ring_task(), [])], {"budgets": [0.5]}, "budget must be a number"),
        ([(load_ring_task(), [])], {"slip_probs": []}, "at least one"),
    ],
)
def test_infer_traits_rejects_invalid_input(episodes, grid, message):
    with pytest.raises(InputError, match=message):
        infer_traits(episodes, **grid)
