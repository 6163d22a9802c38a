"""Building an agent from a name and keyword settings, for the simulator and the particle filter."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from sips_up.agents.boltzmann import Boltzmann
from sips_up.agents.mixture import MIN_SLIP_PROB, Agent
from sips_up.agents.presets import AGENTS, AgentLike, named_agent
from sips_up.agents.replanning import Kind
from sips_up.errors import InputError, check_range
from sips_up.planning.search.optimal import MAX_STATES

# Agents with one policy and a fixed goal. By name: the policy's settings, with their defaults.
SIMPLE_AGENTS: frozendict[str, dict[str, Any]] = frozendict(
    {
        "bounded": {"failures": 2, "continue_prob": 0.95, "search_noise": 0.1, "heuristic": "add", "drop_prob": 0.0},
        "optimal": {"max_states": MAX_STATES},
        "boltzmann": {"temperature": 1.0, "max_states": MAX_STATES},
    }
)
_AGENT_FIELDS = frozenset(field.name for field in fields(Agent))


def is_simple_agent(agent: AgentLike) -> bool:
    """Return whether `agent` is a name in `SIMPLE_AGENTS`, the agents with one policy and a fixed goal."""
    return isinstance(agent, str) and agent in SIMPLE_AGENTS


def configure_agent(agent: AgentLike, settings: Mapping[str, Any]) -> Agent:
    """Return the `Agent` that `agent` names or describes, with the `settings` that are not None applied.

    A setting is a field of `Agent` or, for a name in `SIMPLE_AGENTS`, a parameter of its one policy. `slip_prob` is
    raised to at least `MIN_SLIP_PROB`.
    """
    model_settings = {name: value for name, value in settings.items() if value is not None}
    overrides = {name: model_settings.pop(name) for name in _AGENT_FIELDS & model_settings.keys()}
    if "slip_prob" in overrides:
        check_range("slip_prob", overrides["slip_prob"], 0, 1)
        overrides["slip_prob"] = max(overrides["slip_prob"], MIN_SLIP_PROB)
    base = (
        _create_simple_agent(str(agent), model_settings)
        if is_simple_agent(agent)
        else _resolve_named_agent(agent, model_settings)
    )
    return replace(base, **overrides)


def _create_simple_agent(name: str, settings: dict[str, Any]) -> Agent:
    """Return the one-policy agent `name` of `SIMPLE_AGENTS`, with `settings` overriding its policy's defaults."""
    defaults = SIMPLE_AGENTS[name]
    if unknown_keys := sorted(settings.keys() - defaults.keys()):
        message = f"the {name} agent has no setting '{unknown_keys[0]}'"
        raise InputError(f"{message}; its settings are {', '.join(defaults)}")
    settings = defaults | settings
    model = Kind(**settings) if name == "bounded" else Boltzmann(**{"temperature": 0} | settings)
    return Agent((model,), MIN_SLIP_PROB, kind_change_prob=0, fickle_prior=0, goal_change_prob=0)


def _resolve_named_agent(agent: AgentLike, settings: dict[str, Any]) -> Agent:
    """Return `named_agent(agent)`. Raise `InputError` for any policy `settings`, which only simple agents take."""
    try:
        resolved_agent = named_agent(agent)
    except InputError as error:
        if not error.cause.startswith("unknown agent"):
            raise
        names = ", ".join([*SIMPLE_AGENTS, *AGENTS])
        raise InputError(f"unknown agent '{agent}'; choose from {names}, or give a file") from None
    if settings:
        name = min(settings)
        accepting_agents = " and ".join(
            agent_name for agent_name, defaults in SIMPLE_AGENTS.items() if name in defaults
        )
        hint = f"; that belongs to the {accepting_agents} agent" if accepting_agents else ""
        raise InputError(f"this agent has no setting '{name}'{hint}")
    return resolved_agent
