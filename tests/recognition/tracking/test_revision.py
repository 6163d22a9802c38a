"""Changing the goals or the prior, external evidence, and queries that must have no side effects."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import InputError, recognize, simulate, start
from sips_up.recognition.tracking import observer_state
from tests.recognition.checkpoints.test_checkpoints import AGENTS, SMALL_SETTINGS, build_episode, run_script
from tests.recognition.worlds import (
    BOX_PLAN,
    WORKSHOP_GOALS,
    format_walk,
    load_bundled_task,
    load_tree_task,
    load_workshop_task,
)

OBSERVATIONS = [*BOX_PLAN[:2], BOX_PLAN[3], "(:seen (warm))", "(--)", BOX_PLAN[5]]


def run_observer(task, observations, **settings):
    observer = start(task, **SMALL_SETTINGS, **settings)
    for observation in observations:
        observer.observe(observation)
    return observer


def assert_observers_match(observer, reference):
    assert observer.task.goal_names == reference.task.goal_names
    assert observer.posterior == pytest.approx(reference.posterior, abs=1e-9)
    actual_step, expected_step = (source.observe(BOX_PLAN[6]) for source in (observer, reference))
    assert actual_step.posterior == pytest.approx(expected_step.posterior, abs=1e-9)
    unlisted_probs = [step.diagnostics.get("no_listed_goal", 0) for step in (actual_step, expected_step)]
    assert unlisted_probs[0] == pytest.approx(unlisted_probs[1], abs=1e-9)


@pytest.mark.parametrize(
    "settings",
    [*({"agent": agent} for agent in AGENTS.values()), {"gaps": True}, {"explain": True, "states": 2}],
    ids=[*AGENTS, "gaps", "explain"],
)
def test_with_the_full_history_a_revision_equals_a_new_run(settings):
    observer = run_observer(load_workshop_task(), OBSERVATIONS, **settings)
    added_goal = "(or (warm) (hummed))"
    observer.add_goal(added_goal, weight=0.5)
    reference = run_observer(
        load_workshop_task(*WORKSHOP_GOALS, added_goal), OBSERVATIONS, prior=[1, 1, 1, 1, 4], **settings
    )
    assert observer.posterior == pytest.approx(reference.posterior, abs=1e-9)
    observer.remove_goal("(box)")
    task = load_workshop_task(*WORKSHOP_GOALS[1:], added_goal)
    reference = run_observer(task, OBSERVATIONS, prior=[1, 1, 1, 4], **settings)
    assert observer.posterior == pytest.approx(reference.posterior, abs=1e-9)
    observer.prior = [4, 0, 2, 2]
    assert_observers_match(observer, run_observer(task, OBSERVATIONS, prior=[4, 0, 2, 2], **settings))


@settings(max_examples=15)
@given(st.lists(st.sampled_from("cdefgh"), min_size=1, max_size=5))
def test_goals_can_be_added_and_removed_at_any_step(toggled_destinations):
    observer = start(load_tree_task("b"), **SMALL_SETTINGS)
    destinations = ["b"]
    observations = format_walk(*"abcbfg")
    for destination, line in zip(toggled_destinations, observations, strict=False):
        observer.observe(line)
        (observer.remove_goal if destination in destinations else observer.add_goal)(f"(at {destination})")
        destinations = (
            [other_destination for other_destination in destinations if other_destination != destination]
            if destination in destinations
            else [*destinations, destination]
        )
    reference = run_observer(load_tree_task(*destinations), observations[: len(toggled_destinations)])
    assert observer.posterior == pytest.approx(reference.posterior, abs=1e-6)


def test_evidence_multiplies_the_posterior_and_persists_across_goal_revisions():
    observer = run_observer(load_tree_task(), format_walk(*"abc"))
    expected = observer.posterior * [1, 8, 0.5]
    assert observer.weigh([0.1, 0.8, 0.05]) == pytest.approx(expected / expected.sum())
    observer.add_goal("(at h)")
    assert observer.remove_goal(3) == pytest.approx(expected / expected.sum())
    observer.restart()
    assert observer.posterior == pytest.approx([1 / 3] * 3)


def test_without_goal_switching_evidence_is_equivalent_to_a_prior():
    options = {"agent": {"fickle_prior": 0}, "negligible": 0}
    with_evidence = run_observer(load_tree_task(), [], **options)
    with_evidence.weigh([1, 2, 5])
    with_prior = run_observer(load_tree_task(), [], prior=[1, 2, 5], **options)
    for line in format_walk(*"abc"):
        assert with_evidence.observe(line).posterior == pytest.approx(with_prior.observe(line).posterior)


def test_copies_of_a_goal_are_weighed_and_removed_together():
    observer = run_observer(load_tree_task("e", "g", "e"), [])
    assert observer.weigh([3, 1, 3]) == pytest.approx([3 / 8, 2 / 8, 3 / 8])
    assert observer.remove_goal(2) == pytest.approx([1])
    assert observer.task.goal_names == ("(at g)",)


def test_beyond_the_history_old_goals_keep_their_odds_and_new_goals_use_recent_steps(monkeypatch):
    monkeypatch.setattr(observer_state, "MAX_HISTORY_LENGTH", 4)
    observer = run_observer(load_workshop_task(), BOX_PLAN[:12], complete=True)
    before = observer.posterior
    after = observer.add_goal("(hummed)")
    assert after[:4] / after[:4].sum() == pytest.approx(before)
    assert after[4] < 0.1
    assert observer.add_goal("(lies nails bench)")[5] > 0.2
    before = observer.posterior / observer.prior
    observer.prior = [1, 2, 3, 4, 5, 6]
    assert observer.posterior == pytest.approx(before * observer.prior / (before @ observer.prior))
    with pytest.raises(InputError):  # the state is still known
        observer.observe("(paint-fence)")
    assert observer.observe(BOX_PLAN[12]).posterior.sum() == pytest.approx(1)


INVALID_CALLS = {
    "among the goals already": lambda observer: observer.add_goal("(and (box))"),
    "unknown predicate": lambda observer: observer.add_goal("(bocks)"),
    "weight must be": lambda observer: observer.add_goal("(warm)", weight=1),
    r"an index in \[0, 3\]": lambda observer: observer.remove_goal(4),
    "no goal with any prior": lambda observer: observer.remove_goal(0),
    "2 weights for 4 goals": lambda observer: observer.weigh([1, 2]),
    "none negative": lambda observer: observer.weigh([1, -1, 1, 1]),
    "rules out every goal": lambda observer: observer.weigh([0, 1, 1, 1]),
    "not all zero": lambda observer: setattr(observer, "prior", [0, 0, 0, 0]),
    "take kiln": lambda observer: observer.observe("(take kiln shed)"),
    "unknown action": lambda observer: observer.observe("(fly)"),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_after_an_error_the_observer_is_as_before(message):
    observer, reference = (run_observer(load_workshop_task(), OBSERVATIONS[:3], prior=[1, 0, 0, 0]) for _ in range(2))
    with pytest.raises(InputError, match=message):
        INVALID_CALLS[message](observer)
    assert observer.nodes == reference.nodes
    assert run_script(observer, OBSERVATIONS[3:]) == run_script(reference, OBSERVATIONS[3:])


def test_the_prior_cannot_be_changed_in_place():
    with pytest.raises(ValueError, match="read-only"):
        start(load_tree_task(), **SMALL_SETTINGS).prior[0] = 1


@pytest.mark.parametrize("name", ["actions", "missed steps", "gaps", "states", "numbers"])
@pytest.mark.parametrize("agent", ["default", "paper", "human"])
def test_queries_do_not_change_later_posteriors(agent, name):
    task, options, first_script, second_script = build_episode(name)
    expected = recognize(task, first_script + second_script, agent=agent, **SMALL_SETTINGS, **options).posteriors
    observer = start(task, agent=agent, **SMALL_SETTINGS, **options)
    for observation, posterior in zip(first_script + second_script, expected[1:], strict=True):
        observer.finished(), observer.next_actions(), observer.rest_of_plan(1)
        assert np.array_equal(observer.observe(observation).posterior, posterior)


@pytest.mark.parametrize("agent", ["default", "paper"])
@pytest.mark.parametrize(("flip", "stride"), [(None, 1), (None, 2), (0.05, 1)])
def test_explaining_changes_no_posterior(agent, flip, stride):
    task = load_bundled_task("block-words", "lamp")
    observations = simulate(task, goal=3, slip_prob=0.1, flip=flip).observations[:8:stride]
    unexplained, explained = (
        recognize(task, observations, agent=agent, explain=explain, **SMALL_SETTINGS) for explain in (False, True)
    )
    assert np.array_equal(unexplained.posteriors, explained.posteriors)
