"""The posterior tracks the agent's current goal after arbitrarily long observation sequences."""

import pytest

from sips_up import recognize
from tests.recognition.worlds import find_tree_path, format_walk, load_tree_task


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
@pytest.mark.parametrize("wait_count", [60, 1000])
def test_a_goal_switch_is_detected_after_many_waits(agent, wait_count):
    observations = [
        *format_walk(*find_tree_path("a", "e")),
        *["(--)"] * wait_count,
        *format_walk(*find_tree_path("e", "g")),
        *["(--)"] * 3,
    ]
    assert recognize(load_tree_task(), observations, agent=agent).posteriors[-1, 1] > 0.8


def test_one_outlier_step_does_not_exclude_a_goal_after_many_switches():
    round_trip = format_walk(*find_tree_path("e", "g")) + format_walk(*find_tree_path("g", "e"))
    outlier_step = format_walk(*find_tree_path("e", "g"))[0]
    observations = [*format_walk(*find_tree_path("a", "e")), *round_trip * 50, *["(--)"] * 40, outlier_step]
    assert recognize(load_tree_task(), observations).posteriors[-1, 0] > 0.6
