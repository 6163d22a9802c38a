"""Agent files of released versions keep their meaning. See `data/README.md`."""

import json

import pytest

from sips_up.agents import Agent, Confusion, Disposition, FarSightedKind, Kind, Leanings, Report, WorldSense
from sips_up.agents.presets import named_agent, write_agent
from tests.formats.scenarios import DATA_DIRECTORY


def read_and_rewrite(path, directory):
    write_agent(named_agent(path), output_path := directory / "agent.json")
    return json.loads(output_path.read_text())


@pytest.mark.parametrize("name", ["default", "paper", "human", "custom"])
def test_rewriting_preserves_the_json(name, tmp_path):
    path = DATA_DIRECTORY / "agents" / f"{name}.json"
    assert read_and_rewrite(path, tmp_path) == json.loads(path.read_text())


@pytest.mark.parametrize("name", ["default", "human"])
def test_rewriting_preserves_the_values_of_release_0_1_0(name, tmp_path):
    path = DATA_DIRECTORY / "0.1.0" / "agents" / f"{name}.json"
    expected = json.loads(path.read_text())["agent"]
    expected["kinds"] = [policy | {"most_successors": None} for policy in expected["kinds"]]
    actual = read_and_rewrite(path, tmp_path)["agent"]
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize("path", ["agents/paper.json", "0.1.0/agents/default.json"])
def test_paper_preset_is_unchanged(path):
    assert named_agent(DATA_DIRECTORY / path) == named_agent("paper")


def test_each_key_sets_the_corresponding_field():
    """The schema maps keys to fields by position, so this detects reordered fields."""
    assert named_agent(DATA_DIRECTORY / "agents" / "custom.json") == Agent(
        kinds=(
            Kind(
                failures=3, continue_prob=0.9, search_noise=0.25, heuristic="ff", drop_prob=0.6,
                weight=0.8, most_successors=50,
            ),
        ),
        slip_prob=0.04,
        kind_change_prob=0.2,
        fickle_prior=0.45,
        goal_change_prob=0.07,
        respect_costs=False,
        far_sighted=FarSightedKind(
            weight=0.5,
            leanings=Leanings(
                in_plans=1.1, momentum=1.2, detour=-0.3, turning_back=-2.4, haste=-0.5
            ),
            progress=0.15,
        ),
        confusion=Confusion(prior=0.12, start_prob=0.02, end_prob=0.3),
        report=Report(sharpness=0.85, lapse=0.06),
        pause_prob=0.01,
        dispositions=(
            Disposition(goal_change=0.0, weight=0.7),
            Disposition(
                goal_change=0.9, weight=0.3, likelihood=0.8, next_step=0.1, plan_share=0.2,
                arrival=0.4, waste=0.5, fresh_waste=0.6, dead_end=0.7, bias=-0.05,
            ),
        ),
        hopeless_discount=0.65,
        world_sense=WorldSense(weight=0.35, temperature=0.75, out_of_reach=0.05),
        weigh_choices=True,
    )  # fmt: skip
