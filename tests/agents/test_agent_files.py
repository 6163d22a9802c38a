"""Agents by name and in files. A file of format 1 means the same in every release."""

import json
from dataclasses import replace

import pytest

from sips_up import InputError, UnsupportedError
from sips_up.agents import Agent, Kind
from sips_up.agents.presets import AGENTS, named_agent, write_agent
from sips_up.agents.schema import serialize_agent
from tests.recognition.worlds import GreedyModel

# The value of each field that a file omits. These values must never change.
POLICY_DEFAULTS = {"failures": 2, "continue_prob": 0.95, "search_noise": 0.1, "heuristic": "add"}
POLICY_DEFAULTS |= {"drop_prob": 0.3, "weight": 1.0, "most_successors": None}
RELAXED_PLAN_DEFAULTS = {"weight": 1.0, "leanings": [1.4, 1.7, -0.35, -3.1, -0.95], "progress": 0.33}
AGENT_TYPE_DEFAULTS = {"goal_change": 0, "weight": 1, "likelihood": 1, "plan_share": 0, "waste": 0}
AGENT_TYPE_DEFAULTS |= {"next_step": 0, "fresh_waste": 0, "dead_end": 0, "bias": 0}
AGENT_DEFAULTS = {
    "kinds": [
        POLICY_DEFAULTS | {"search_noise": 0.15, "drop_prob": 0.4},
        POLICY_DEFAULTS | {"continue_prob": 0.7, "search_noise": 0.2, "drop_prob": 0.5, "weight": 0.1},
    ],
    "slip_prob": 0.02,
    "kind_change_prob": 0.03,
    "fickle_prior": 0.35,
    "goal_change_prob": 0.08,
    "respect_costs": True,
    "far_sighted": RELAXED_PLAN_DEFAULTS | {"weight": 0.15},
    "confusion": None,
    "report": None,
    "pause_prob": 0,
    "dispositions": [AGENT_TYPE_DEFAULTS, AGENT_TYPE_DEFAULTS | {"goal_change": 1}],
    "hopeless_discount": None,
}


def format_agent_file(**fields):
    return json.dumps({"format": 1, "agent": fields})


def contains_fields(actual, expected):
    """Return whether `actual` matches `expected` recursively, ignoring extra keys, which a later release may add."""
    if isinstance(expected, dict):
        return all(contains_fields(actual[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_fields, actual, expected, strict=True))
    return actual == expected


@pytest.mark.parametrize(
    ("file_fields", "expected_fields"),
    [
        ({}, {}),
        ({"fickle_prior": 0}, {"fickle_prior": 0}),
        ({"kinds": [{}, {"heuristic": "ff"}]}, {"kinds": [POLICY_DEFAULTS, POLICY_DEFAULTS | {"heuristic": "ff"}]}),
        ({"far_sighted": None}, {"far_sighted": None}),
        ({"far_sighted": {}}, {"far_sighted": RELAXED_PLAN_DEFAULTS}),
        (
            {"far_sighted": {"leanings": {"haste": 0}}},
            {"far_sighted": RELAXED_PLAN_DEFAULTS | {"leanings": [1.4, 1.7, -0.35, -3.1, 0]}},
        ),
        ({"confusion": {}}, {"confusion": {"prior": 0.1, "start_prob": 0.03, "end_prob": 0.15}}),
        ({"report": {}}, {"report": {"sharpness": 1, "lapse": 0.05}}),
        ({"dispositions": [{}, {"goal_change": 1}]}, {}),
    ],
)
def test_omitted_fields_keep_their_format_1_defaults(tmp_path, file_fields, expected_fields):
    (path := tmp_path / "agent.json").write_text(format_agent_file(**file_fields))
    assert contains_fields(serialize_agent(named_agent(path)), AGENT_DEFAULTS | expected_fields)


def test_a_mapping_changes_the_default_agent():
    assert named_agent({"slip_prob": 0.3}) == replace(AGENTS["default"], slip_prob=0.3)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_round_trips_through_its_file(tmp_path, name):
    write_agent(AGENTS[name], path := tmp_path / "agent.json")
    assert named_agent(path) == AGENTS[name]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert named_agent(str(path)) == AGENTS[name]


@pytest.mark.parametrize("policy", [GreedyModel(), Kind(heuristic=lambda task, facts, goal: 0)])
def test_an_agent_with_python_code_cannot_be_written_to_a_file(tmp_path, policy):
    with pytest.raises(UnsupportedError, match="written in Python"):
        write_agent(Agent((policy,)), tmp_path / "agent.json")
    assert not any(tmp_path.iterdir())


INVALID_FILES = {
    "agent.json:2: not JSON": '{"format": 1,\n]',
    "nested too deeply": "[" * 100_000,
    "as `sips-up fit` writes": "[1]",
    'only agents with "format": 1': '{"format": 2, "agent": {}}',
    "agent.json: slip_prob must be": format_agent_file(slip_prob=10**400),
    "report.lapse must be": format_agent_file(report={"lapse": "a few"}),
    "respect_costs must be": format_agent_file(respect_costs="false"),
    "'rate' is no field of confusion": format_agent_file(confusion={"rate": 0.1}),
    "'slip' is no field of an agent; did you mean 'slip_prob'": format_agent_file(slip=0.1),
    "'hast' is no field of the leanings": format_agent_file(far_sighted={"leanings": {"hast": 0}}),
    "a kind must be a mapping": format_agent_file(kinds=[1]),
    "pause_prob must be": format_agent_file(pause_prob=1),
    "hopeless_discount must be": format_agent_file(hopeless_discount=0),
    "dispositions must be a list": format_agent_file(dispositions={}),
    "dispositions must include one with goal_change = 0": format_agent_file(dispositions=[{"goal_change": 1}]),
    "waste must be": format_agent_file(dispositions=[{"waste": -1}, {"goal_change": 1}]),
    "at least one policy in kinds": format_agent_file(kinds=[], far_sighted=None),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_an_invalid_agent_file_raises_a_specific_error(tmp_path, message):
    (path := tmp_path / "agent.json").write_text(INVALID_FILES[message])
    with pytest.raises(InputError, match=message):
        named_agent(path)
