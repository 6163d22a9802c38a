"""Unobserved steps of the agent in tasks where agents take turns."""

import pytest

from sips_up import start
from tests.recognition.tracking.test_utterances import load_studio_task


@pytest.mark.parametrize("item", ["t1", "t2", "b3"])
def test_an_unobserved_turn_is_resolved_by_later_observations(item):
    observer = start(load_studio_task("(ready t1)", "(ready t2)", "(ready b3)"), others="bot")
    assert observer.observe("(idle bot)").diagnostics["missed"] > 0.99
    assert 0.2 < observer.query(f"(has ann {item})") < 0.45
    step = observer.observe(f"(set-down ann {item})")
    assert "missed" not in step.diagnostics
    assert observer.query(f"(ready {item})") > 0.95


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
def test_unobserved_turns_are_no_evidence_of_the_goal(agent):
    items = "t1", "t2", "t3", "b1", "b2", "b3"
    observer = start(load_studio_task(*(f"(ready {item})" for item in items)), others="bot", agent=agent)
    for _ in range(3):
        assert observer.observe("(idle bot)").posterior == pytest.approx([1 / 6] * 6, abs=1e-6)


def test_a_failure_out_of_turn_is_evidence_of_the_unobserved_step_that_explains_it():
    observer = start(load_studio_task("(ready t1)", "(ready t2)"), others="bot")
    for _ in range(2):
        step = observer.observe("(:failed (lift bot t1))")
    assert observer.query("(has ann t1)") > 0.99
    assert step.posterior[0] > 0.8
