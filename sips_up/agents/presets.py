"""The preset agents, and reading and writing agent files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sips_up.agents.mixture import Agent, Confusion, Disposition, Report, WorldSense
from sips_up.agents.model import AgentModel
from sips_up.agents.relaxed_plan_policy import FarSightedKind, Leanings
from sips_up.agents.replanning import Kind
from sips_up.agents.schema import deserialize_agent, deserialize_agent_file, serialize_agent_file
from sips_up.errors import InputError, UnsupportedError
lazy from sips_up.loading import read_source

AgentLike = str | os.PathLike[str] | Agent | AgentModel | Mapping[str, Any]

# `dispositions` is the output of `python -m sips_up.experiments default-agent`.
DEFAULT_AGENT = Agent(
    kinds=(
        Kind(continue_prob=0.95, search_noise=0.15, drop_prob=1.0, most_successors=400),
        Kind(2, 0.93, search_noise=0.5, heuristic="ff", drop_prob=1.0, most_successors=80),
    ),
    far_sighted=FarSightedKind(progress=0.0),
    slip_prob=0.05,
    pause_prob=0.02,
    kind_change_prob=1.0,
    hopeless_discount=0.78,
    world_sense=WorldSense(weight=0.4),
    weigh_choices=True,
    fickle_prior=0.69,
    goal_change_prob=0.48,
    dispositions=(
        Disposition(
            weight=0.31, likelihood=0.17, next_step=0.18, arrival=1.0, waste=0.14, fresh_waste=0.73, dead_end=1.6
        ),
        Disposition(goal_change=1.0, weight=0.22, likelihood=0.75, fresh_waste=0.95, dead_end=1.0, bias=0.018),
        Disposition(goal_change=0.06, weight=0.072, likelihood=0.082, next_step=1.9, dead_end=1.4, bias=-0.037),
        Disposition(
            goal_change=0.041,
            weight=0.41,
            likelihood=0.0,
            next_step=0.39,
            plan_share=2.0,
            waste=0.1,
            fresh_waste=1.0,
            bias=-0.13,
        ),
    ),
)

# Models the simulated trajectories of the SIPS paper. It supplies the defaults for keys that an
# agent file omits, so these values must never change.
PAPER_AGENT = Agent(
    kinds=(
        Kind(continue_prob=0.95, search_noise=0.15, drop_prob=0.4),
        Kind(continue_prob=0.7, search_noise=0.2, drop_prob=0.5, weight=0.1),
    ),
    far_sighted=FarSightedKind(weight=0.15),
    slip_prob=0.02,
    kind_change_prob=0.03,
    fickle_prior=0.35,
    goal_change_prob=0.08,
)

# Fitted to human goal judgements on the 32 stimuli of Alanqary et al. (2021).
HUMAN_AGENT = Agent(
    kinds=(Kind(continue_prob=0.93, search_noise=0.5, heuristic="ff", drop_prob=1.0),),
    far_sighted=FarSightedKind(1.0, Leanings(1.15, 1.4, -0.3, -1.6, -1.2), progress=0.0),
    slip_prob=0.12,
    kind_change_prob=0.075,
    fickle_prior=0.5,
    goal_change_prob=0.19,
    confusion=Confusion(prior=0.14, start_prob=0.023, end_prob=0.22),
    report=Report(sharpness=0.9, lapse=0.09),
    world_sense=WorldSense(temperature=0.6, out_of_reach=0.01),
)

AGENTS = frozendict({"default": DEFAULT_AGENT, "paper": PAPER_AGENT, "human": HUMAN_AGENT})


def named_agent(agent: AgentLike) -> Agent:
    """Return the `Agent` for `agent`: a preset name, a path, one model, or overrides of the default agent."""
    if isinstance(agent, Agent):
        return agent
    if isinstance(agent, AgentModel):
        return Agent(kinds=(agent,))
    if isinstance(agent, Mapping):
        return deserialize_agent(agent, DEFAULT_AGENT)
    if isinstance(agent, str) and agent in AGENTS:
        return AGENTS[agent]
    if isinstance(agent, str | os.PathLike) and os.path.exists(agent):  # noqa: PTH110 (never raises)
        return read_agent(agent)
    raise InputError(f"unknown agent '{agent}'; choose from {', '.join(AGENTS)}, or give a file")


def write_agent(agent: Agent, path: str | os.PathLike[str], **notes: Any) -> None:
    """Write every field of `agent` to `path`. `notes` are extra keys, which readers ignore."""
    if (serialized := serialize_agent_file(agent)) is None:
        raise UnsupportedError("an agent file cannot hold a model or heuristic written in Python")
    Path(path).write_text(json.dumps(serialized | notes, indent=2) + "\n", encoding="utf-8")


def read_agent(path: str | os.PathLike[str]) -> Agent:
    """Read the agent file at `path`. Omitted keys take their values from `PAPER_AGENT`."""
    text, source_name = read_source(path)
    try:
        stored = json.loads(text, parse_int=float)  # a huge integer would overflow range checks
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg}", source_name, error.lineno) from None
    except RecursionError:
        raise InputError("nested too deeply to be an agent", source_name) from None
    try:
        return deserialize_agent_file(stored, PAPER_AGENT)
    except InputError as error:
        raise type(error)(error.cause, source_name) from None
