"""Sequences that mix observed actions with state observations."""

import pytest

from sips_up import recognize, restore, start
from tests.recognition.worlds import load_bundled_task

FETCH_ACTIONS = ["(walk person counter pantry)", "(take person teabag pantry)"]
RETURN_ACTION = "(walk person pantry counter)"
AMBIGUOUS_ACTION = "(:any 0.6 (take person beans pantry) 0.4 (take person teabag pantry))"


def run_kitchen_observer(lines, **settings):
    observer = start(load_bundled_task("kitchen", "breakfast"), others="robot", **settings)
    for line in lines:
        observer.observe(line)
    return observer


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("agent", ["default", "paper", "human"])
@pytest.mark.parametrize("state_observation", ["(:seen 0.99 (at person pantry))", "(:seen (not (boiled)))"])
def test_a_redundant_state_observation_implies_no_extra_step(state_observation, agent, complete):
    reference = run_kitchen_observer([*FETCH_ACTIONS, RETURN_ACTION], agent=agent, complete=complete)
    observer = run_kitchen_observer([*FETCH_ACTIONS, state_observation, RETURN_ACTION], agent=agent, complete=complete)
    assert observer.query("(holding person teabag)") > 0.95
    assert observer.posterior == pytest.approx(reference.posterior, abs=0.05)


def test_a_restored_observer_knows_that_actions_are_reported(tmp_path):
    observer, state_observation = run_kitchen_observer(FETCH_ACTIONS), "(:seen (not (boiled)))"
    observer.save(tmp_path / "checkpoint")
    restored = restore(observer.task, tmp_path / "checkpoint")
    assert restored.observe(state_observation).posterior == pytest.approx(observer.observe(state_observation).posterior)


def test_state_observations_can_follow_action_observations():
    atoms = ["(holding person teabag)", "(at person counter)", "(hands-free person)"]
    lines = [FETCH_ACTIONS[0], *(f"(:seen {atom})" for atom in atoms)]
    task = load_bundled_task("kitchen", "breakfast")
    result = recognize(task, lines, others="robot")
    assert result.posteriors[-1, task.goal_place("(served tea)")] > 0.5


def test_an_unreported_event_preserves_candidate_action_and_goal_probabilities():
    before = run_kitchen_observer([FETCH_ACTIONS[0], AMBIGUOUS_ACTION])
    after = run_kitchen_observer([FETCH_ACTIONS[0], AMBIGUOUS_ACTION, "(:seen 0.99 (boiled) 0.99 (at robot sink))"])
    assert after.query("(at robot sink)") > 0.9
    query = "(holding person teabag)"
    assert after.query(query) == pytest.approx(before.query(query), abs=0.04)
    assert after.posterior == pytest.approx(before.posterior, abs=0.06)
