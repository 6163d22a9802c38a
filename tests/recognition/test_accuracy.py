"""Accuracy on simulated agents in the bundled problems. A search with too much noise must fail the bounds."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from sips_up import Simulator, start
from sips_up.agents.presets import AGENTS
from tests.recognition.worlds import load_bundled_task

PROBLEMS = [
    ("block-words", "lamp"),
    ("doors-keys-gems", "crossroads"),
    ("intrusion-detection", "office"),
    ("taxi", "river"),
]
# Upper bounds on the log loss, in nats per step, of the goal (1.7 for a uniform posterior) and of the next action. The
# second is more sensitive to the search, since features that need no search also identify the goal.
MAX_LOG_LOSSES = {"default": (0.6, 0.89), "paper": (0.5, 0.74)}


@cache
def simulate_trajectories(problem):
    task = load_bundled_task(*problem)
    simulator = Simulator(task, max_steps=30)
    return [simulator.run(index % len(task.goals)) for index in range(10)]


def compute_log_losses(agent):
    """Return the log losses of the goal and of the actions under `agent`, averaged over the problems."""
    losses = []
    for problem in PROBLEMS:
        observer = start(load_bundled_task(*problem), agent=agent)
        goal_losses = []
        action_losses = []
        for run in simulate_trajectories(problem):
            observer.restart()
            true_goal_probs = [observer.observe(observation).posterior[run.goal] for observation in run.observations]
            goal_losses.append(-np.log(true_goal_probs).mean())
            action_losses.append(-observer.log_marginal_likelihood)
        step_count = sum(len(run.actions) for run in simulate_trajectories(problem))
        losses.append([np.mean(goal_losses), sum(action_losses) / step_count])
    return np.mean(losses, axis=0)


@pytest.mark.parametrize("name", MAX_LOG_LOSSES)
def test_goals_and_actions_are_predicted_well(name):
    losses = compute_log_losses(AGENTS[name])
    assert (losses < MAX_LOG_LOSSES[name]).all(), losses


@pytest.mark.parametrize("name", MAX_LOG_LOSSES)
def test_ten_times_the_search_noise_exceeds_the_log_loss_bounds(name):
    policies = [replace(policy, search_noise=10 * policy.search_noise) for policy in AGENTS[name].kinds]
    losses = compute_log_losses(replace(AGENTS[name], kinds=policies))
    assert not (losses < MAX_LOG_LOSSES[name]).all(), losses
