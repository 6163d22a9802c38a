"""Time limits and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sips_up import recognize, simulate, start
from sips_up.planning.time_budget import TimeBudget
from tests.recognition.worlds import load_bundled_task


def test_observers_on_several_threads_do_not_disturb_each_other():
    task = load_bundled_task("block-words", "lamp")
    trajectories = [simulate(task, goal=goal).actions for goal in range(5)] * 3
    sequential = [recognize(task, observations).posteriors for observations in trajectories]
    with ThreadPoolExecutor(4) as executor:
        concurrent = list(executor.map(lambda observations: recognize(task, observations).posteriors, trajectories))
    assert all(map(np.array_equal, sequential, concurrent, strict=True))


def test_a_timed_out_step_expands_no_nodes_and_still_updates_the_posterior():
    task = load_bundled_task("block-words", "lamp")
    observations = simulate(task, "optimal", goal=2).observations
    timed_out = recognize(task, observations, time_limit=1e-6)
    assert timed_out.nodes == start(task, time_limit=1e-6).nodes
    assert all(step["hurried"] for step in timed_out.diagnostics)
    assert timed_out.posteriors[-1].argmax() == 2


def test_a_generous_time_limit_changes_nothing():
    task = load_bundled_task("block-words", "lamp")
    observations = simulate(task, goal=2).observations
    limited = recognize(task, observations, time_limit=1000)
    assert np.array_equal(limited.posteriors, recognize(task, observations).posteriors)
    assert not any(limited.diagnostics)


def test_after_a_search_timeout_all_other_features_still_apply(monkeypatch):
    """The short-sighted policies then act as the far-sighted one, and incumbent plans are still repaired."""
    monkeypatch.setattr(TimeBudget, "begin_step", lambda *_: (1, 2**62))
    task = load_bundled_task("block-words", "lamp")
    observations = simulate(task, "optimal", goal=2).observations
    timed_out = recognize(task, observations, time_limit=1).posteriors
    without_search = recognize(task, observations, time_limit=1, agent={"kinds": []}).posteriors
    assert timed_out == pytest.approx(without_search, abs=1e-9)
    assert timed_out[:, 2] == pytest.approx(recognize(task, observations).posteriors[:, 2], abs=0.15)


def test_after_a_search_timeout_candidate_actions_are_still_kept(monkeypatch):
    monkeypatch.setattr(TimeBudget, "begin_step", lambda *_: (1, 2**62))
    observer = start(load_bundled_task("kitchen", "breakfast"), others="robot", time_limit=1)
    observer.observe("(walk person counter fridge)")
    observer.observe("(:any 0.9 (take person egg fridge) 0.1 (take person milk fridge))")
    observer.observe("(walk person fridge counter)")
    assert "missed" not in observer.observe("(lay-out person milk)").diagnostics
