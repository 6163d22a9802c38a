"""Qualitative properties of any reasonable posterior. The bounds are loose, so that they survive a refit."""

import re
from itertools import pairwise, permutations

import numpy as np
import pytest

from sips_up import InputError, recognize, simulate, start
from sips_up.planning.trace import replay_observations
from tests.recognition.checkpoints.test_checkpoints import AGENTS, SMALL_SETTINGS
from tests.recognition.enumeration import observe_full_state
from tests.recognition.worlds import (
    BOX_PLAN,
    FENCE_PLAN,
    WORKSHOP_DOMAIN,
    WORKSHOP_GOALS,
    WORKSHOP_PROBLEM,
    format_walk,
    load_bundled_case,
    load_bundled_task,
    load_tree_task,
    load_workshop_task,
)
from tests.reference import load_task_from_text


def find_flagged_steps(result, diagnostic):
    """Return the 1-based numbers of the steps of `result` in which `diagnostic` exceeds 0.5."""
    return [step_number for step_number, step in enumerate(result.diagnostics, 1) if step.get(diagnostic, 0) > 0.5]


def build_state_observations(task, lines):
    states = replay_observations(task, map(task.language.read_observation, lines))
    return [observe_full_state(task, set(state)) for state in states[1:]]


def test_two_goals_with_a_common_plan_prefix_both_stay_probable():
    posteriors = recognize(load_workshop_task(), BOX_PLAN).posteriors
    fractions = posteriors[:10, 0] / posteriors[:10, :2].sum(axis=1)
    assert 0.3 < fractions.min() <= fractions.max() < 0.85
    assert posteriors[9, :2].sum() > 0.8
    assert posteriors[-1, 0] > 0.6


@pytest.mark.parametrize("problem", ["river", "old-town"])
def test_driving_to_a_passenger_is_weak_evidence_of_the_destination(problem):
    task = load_bundled_task("taxi", problem)
    run = simulate(task, "optimal", goal=1)
    boarding_index = next(index for index, action in enumerate(run.actions) if not action.startswith("(drive"))
    relative_posteriors = recognize(task, run.observations).posteriors * len(task.goals)
    assert boarding_index > 1
    assert 0.35 < relative_posteriors[: boarding_index + 2].min() <= relative_posteriors[: boarding_index + 2].max() < 2
    assert relative_posteriors[-1].argmax() == 1


@pytest.mark.parametrize("step_count", [4, 8])
def test_waiting_is_no_evidence_for_an_unreachable_goal(step_count):
    posteriors = recognize(
        load_workshop_task(*WORKSHOP_GOALS, "(vase)"), [*FENCE_PLAN[:step_count], *["(--)"] * 3]
    ).posteriors
    assert posteriors[-1].argmax() == 2
    assert posteriors[:, 4].max() <= 0.25


def test_a_finished_tower_is_found_among_many_goals():
    task = load_bundled_task("block-words", "lamp")
    blocks = sorted({atom[1] for atom in task.atoms if atom[0] == "on"})[:6]
    towers = [" ".join(f"(on {a} {b})" for a, b in pairwise(tower)) for tower in permutations(blocks, 4)]
    task = task.copy_with_goals(towers)
    run = simulate(task.copy_with_goals([towers[200]]), "optimal", goal=0)
    pruned, unpruned = (
        recognize(task, run.actions, plans=4, **settings).posteriors for settings in ({}, {"negligible": 0})
    )
    assert pruned[-1].argmax() == 200
    assert np.abs(pruned - unpruned).max() < 0.05


@pytest.mark.parametrize("missed_index", [0, 1, 3, 5, 7])
def test_a_missed_action_is_marked_and_changes_little(missed_index, caplog):
    text = "; from the workshop\n" + "\n".join(np.delete(BOX_PLAN, missed_index))
    result = recognize(load_workshop_task(), text)
    (message,) = caplog.messages
    line_number = int(re.match(r"observations:(\d+): ", message)[1])
    flagged_steps = sorted(find_flagged_steps(result, "missed") + find_flagged_steps(result, "spurious"))
    assert flagged_steps[0] == line_number - 1 > missed_index
    assert len(flagged_steps) <= 2
    assert result.posteriors[-1] == pytest.approx(recognize(load_workshop_task(), BOX_PLAN).posteriors[-1], abs=0.2)


@pytest.mark.parametrize(
    ("index", "misread_action"), [(3, "(leave brush bench)"), (6, "(take pump yard)"), (7, "(go loft bench)")]
)
def test_a_misread_action_is_marked_and_changes_little(index, misread_action, caplog):
    result = recognize(load_workshop_task(), "\n".join([*BOX_PLAN[:index], misread_action, *BOX_PLAN[index + 1 :]]))
    (message,) = caplog.messages
    assert message.startswith(f"observations:{index + 1}: ")
    assert misread_action in message
    assert result.posteriors[-1] == pytest.approx(recognize(load_workshop_task(), BOX_PLAN).posteriors[-1], abs=0.2)


def test_many_missed_actions_get_one_warning_and_none_if_they_were_expected(caplog):
    assert len(find_flagged_steps(recognize(load_workshop_task(), BOX_PLAN[::2]), "missed")) > 2
    assert len(caplog.messages) == 1
    assert recognize(load_workshop_task(), BOX_PLAN[::2], gaps=True, finished=True).posteriors[-1].argmax() == 0
    assert len(caplog.messages) == 1


def test_an_action_that_no_state_allows_is_an_error_unless_gaps_are_expected():
    text = "\n".join([*FENCE_PLAN[:4], "(take kiln yard)", *FENCE_PLAN[4:]])
    for options in ({}, {"complete": True}):
        with pytest.raises(InputError, match=r"observations:5: .*take kiln yard"):
            recognize(load_workshop_task(), text, **options)
    result = recognize(load_workshop_task(), text, gaps=True)
    assert find_flagged_steps(result, "spurious") == [5]
    assert result.posteriors[-1].argmax() == 2


def test_in_a_complete_record_an_impossible_action_is_an_error():
    with pytest.raises(InputError, match=r"observations:2: .*\(at shed\)"):
        recognize(load_workshop_task(), "(hum)\n(take glue shed)", complete=True)
    default, complete = (
        recognize(load_workshop_task(), FENCE_PLAN, complete=is_complete).posteriors for is_complete in (False, True)
    )
    assert default == pytest.approx(complete, abs=0.01)


@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize(("plan", "goal"), [(BOX_PLAN, 0), (FENCE_PLAN, 2)], ids=["box", "fence"])
def test_states_may_be_several_steps_apart(plan, goal, stride):
    result = recognize(load_workshop_task(), build_state_observations(load_workshop_task(), plan)[::-stride][::-1])
    assert result.posteriors[-1, goal] > 0.5
    assert find_flagged_steps(result, "missed")


@pytest.mark.parametrize("stride", [1, 2])
def test_a_goal_that_the_agent_made_unreachable_stays_plausible(stride):
    task, observations, goal = load_bundled_case("doors-keys-gems", "wasted-key")
    result = recognize(task, observations[::-stride][::-1], gaps=True, finished=True)
    assert result.posteriors[-1, goal] > 0.15


@pytest.mark.parametrize("options", [{}, {"gaps": True}])
def test_a_second_goal_is_recognised_after_the_first(options):
    observations = [*BOX_PLAN[:2], *BOX_PLAN[3:], *FENCE_PLAN[:4], *FENCE_PLAN[5:]]
    posteriors = recognize(load_workshop_task(), observations, **options).posteriors
    assert posteriors[len(BOX_PLAN) - 1].argmax() == 0
    assert posteriors[-1].argmax() == 2


def test_a_goal_that_cannot_be_reached_is_reported(caplog):
    observer = start(load_workshop_task(*WORKSHOP_GOALS, "(vase)"))
    assert observer.unreachable == ["(vase)"]
    assert caplog.messages == ["no plan can reach the goal (vase)"]
    observer.add_goal("(warm)")
    observer.add_goal("(carrying kiln)")
    assert caplog.messages[1:] == ["no plan can reach the goal (carrying kiln)"]


def test_a_goal_with_reachable_but_incompatible_conjuncts_is_reported():
    assert start(load_tree_task().copy_with_goals(["(at e)", "(and (at e) (at g))"])).unreachable == [
        "(and (at e) (at g))"
    ]


@pytest.mark.parametrize("plan", [BOX_PLAN, FENCE_PLAN], ids=["box", "fence"])
def test_an_optimal_agent_triggers_no_diagnostic_flags(plan, caplog):
    result = recognize(load_workshop_task(), plan, explain=True)
    assert (
        sum(len(find_flagged_steps(result, diagnostic)) for diagnostic in ("slip", "replan", "missed", "spurious")) <= 1
    )
    assert not caplog.messages
    assert max(step["no_listed_goal"] for step in result.diagnostics) < 0.5
    assert result.diagnostics[-1]["no_listed_goal"] < 0.3
    assert all(step["plan_reaches_goal"] for step in result.diagnostics)
    assert result.diagnostics[-2]["plan"] == plan[-1:]


@pytest.mark.parametrize(("seed", "order"), [(1, [3, 2, 1, 0]), (2, [2, 0, 3, 1])])
@pytest.mark.parametrize("observations", [BOX_PLAN[:9], FENCE_PLAN], ids=["box", "fence"])
def test_goal_order_and_seed_barely_change_the_posterior(order, seed, observations):
    shuffled = recognize(
        load_workshop_task(*(WORKSHOP_GOALS[index] for index in order)), observations, seed=seed
    ).posteriors
    assert shuffled == pytest.approx(recognize(load_workshop_task(), observations).posteriors[:, order], abs=0.12)


@pytest.mark.parametrize("plan", [BOX_PLAN, FENCE_PLAN], ids=["box", "fence"])
def test_renaming_and_irrelevant_actions_barely_change_the_posterior(plan):
    def rename_symbols(text):
        return re.sub(r"\b(shed|yard|glue|nails|take|go)\b", lambda match: f"z{match[0][::-1]}", text)

    expected = recognize(load_workshop_task(), plan).posteriors
    task = load_task_from_text(rename_symbols(WORKSHOP_DOMAIN), rename_symbols(WORKSHOP_PROBLEM), list(WORKSHOP_GOALS))
    assert recognize(task, map(rename_symbols, plan)).posteriors == pytest.approx(expected, abs=0.12)
    irrelevant_action = "(:action eye :parameters (?t - thing) :effect (eyed ?t)) (:action hum"
    domain = WORKSHOP_DOMAIN.replace("(:action hum", irrelevant_action).replace("(free)", "(eyed ?t - thing) (free)", 1)
    task = load_task_from_text(domain, WORKSHOP_PROBLEM, list(WORKSHOP_GOALS))
    assert recognize(task, plan).posteriors == pytest.approx(expected, abs=0.12)


def test_an_irrelevant_step_barely_changes_the_posterior():
    expected = recognize(load_workshop_task(), FENCE_PLAN).posteriors
    posteriors = recognize(load_workshop_task(), [*FENCE_PLAN[:3], "(hum)", *FENCE_PLAN[3:]]).posteriors
    assert np.delete(posteriors, 4, axis=0) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("noise_settings", [{}, {"gaps": True}, {"complete": True}], ids=str)
@pytest.mark.parametrize("time_limit", [None, 1e-6])
@pytest.mark.parametrize("agent", AGENTS)
def test_every_option_works_with_every_other(agent, time_limit, noise_settings):
    observations = [*format_walk(*"abc"), "(:seen (at d))", "(go d e)", "(--)"]
    observations = observations if "complete" in noise_settings else observations[1:]
    result = recognize(
        load_tree_task("e", "g", "isle"), observations, finished=True, agent=AGENTS[agent], explain=True,
        prior=[1, 2, 1], flip=0.02, time_limit=time_limit, **noise_settings, **SMALL_SETTINGS,
    )  # fmt: skip
    assert result.posteriors.sum(axis=1) == pytest.approx(1)
    assert result.posteriors[-1].argmax() == 0
    last_diagnostics = result.diagnostics[-1]
    assert (last_diagnostics["plan"], last_diagnostics["plan_reaches_goal"]) == ([], True)
    assert next(iter(last_diagnostics["next_actions"])) == "(--)"
