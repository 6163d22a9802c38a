"""The schema of agent files: every stored key, independent of Python names.

The same keys apply to the agent in a checkpoint, and to a mapping passed as `agent`.
"""

from collections.abc import Mapping
from dataclasses import fields
from types import NoneType
from typing import Any

from sips_up.agents.mixture import Agent, Confusion, Disposition, Report, WorldSense
from sips_up.agents.model import AgentModel
from sips_up.agents.relaxed_plan_policy import FarSightedKind, Leanings
from sips_up.agents.replanning import Kind
from sips_up.errors import InputError, check_field_names

FORMAT = 1

# The keys of each class, in the order of its fields. An omitted key takes the field's default.
_KEYS: dict[type, tuple[str, ...]] = {
    Agent: (
        "kinds", "slip_prob", "kind_change_prob", "fickle_prior", "goal_change_prob",
        "respect_costs", "far_sighted", "confusion", "report", "pause_prob", "dispositions",
        "hopeless_discount", "world_sense", "weigh_choices",
    ),
    Kind: (
        "failures", "continue_prob", "search_noise", "heuristic", "drop_prob", "weight",
        "most_successors",
    ),
    FarSightedKind: ("weight", "leanings", "progress"),
    Leanings: ("in_plans", "momentum", "detour", "turning_back", "haste"),
    Confusion: ("prior", "start_prob", "end_prob"),
    Report: ("sharpness", "lapse"),
    Disposition: (
        "goal_change", "weight", "likelihood", "next_step", "plan_share", "arrival", "waste",
        "fresh_waste", "dead_end", "bias",
    ),
    WorldSense: ("weight", "temperature", "out_of_reach"),
}  # fmt: skip
# The keys of an agent that hold a component or null, and those that hold a list of components.
_OPTIONAL_COMPONENTS = {
    "far_sighted": FarSightedKind,
    "confusion": Confusion,
    "report": Report,
    "world_sense": WorldSense,
}
_COMPONENT_LISTS = {"kinds": (Kind, "a kind"), "dispositions": (Disposition, "a disposition")}


def serialize_agent_file(agent: Agent) -> dict[str, Any] | None:
    """Return the JSON object of an agent file, or None if `agent` contains Python code."""
    serialized = serialize_agent(agent)
    return None if serialized is None else {"format": FORMAT, "agent": serialized}


def deserialize_agent_file(stored: Any, base: Agent) -> Agent:
    """Return the agent in the JSON value of an agent file, with omitted keys taken from `base`."""
    if not (isinstance(stored, dict) and isinstance(stored.get("agent"), dict)):
        raise InputError('expected {"format": 1, "agent": {...}}, as `sips-up fit` writes')
    if stored.get("format") != FORMAT:
        raise InputError(f'this version reads only agents with "format": {FORMAT}')
    return deserialize_agent(stored["agent"], base)


def serialize_agent(agent: Agent) -> dict[str, Any] | None:
    """Return `agent` as JSON values, or None if it has a model or heuristic written in Python."""
    if type(agent.far_sighted) not in (FarSightedKind, NoneType) or not all(
        type(policy) is Kind and isinstance(policy.heuristic, str) for policy in agent.kinds
    ):
        return None
    serialized = _get_values_by_key(agent)
    for key in _COMPONENT_LISTS:
        serialized[key] = [_get_values_by_key(component) for component in serialized[key]]
    for key in _OPTIONAL_COMPONENTS:
        if serialized[key] is not None:
            serialized[key] = _get_values_by_key(serialized[key])
    return serialized


def deserialize_agent(stored: Mapping[str, Any], base: Agent) -> Agent:
    """Return the agent for the JSON values `stored`, with omitted keys taken from `base`."""
    overrides = dict(stored)
    for key, (component_class, description) in _COMPONENT_LISTS.items():
        if key in overrides:
            if not isinstance(overrides[key], list | tuple):
                raise InputError(f"an agent's {key} must be a list")
            overrides[key] = tuple(
                _deserialize_component(component_class, item, description) for item in overrides[key]
            )
    for key, optional_class in _OPTIONAL_COMPONENTS.items():
        if overrides.get(key) is not None:
            overrides[key] = _deserialize_component(optional_class, overrides[key], key)
    return _apply_overrides(base, overrides, "an agent")


def _deserialize_component(component_class: type, stored: Any, description: str) -> Any:
    """Build a `component_class` from the mapping `stored`. An instance of it, or any `AgentModel`, is returned as is.

    `description` names the component in error messages.
    """
    if isinstance(stored, component_class | AgentModel):
        return stored
    if not isinstance(stored, Mapping):
        raise InputError(f"{description} must be a mapping of names to values, not {stored!r}")
    if component_class is FarSightedKind and isinstance(weights := stored.get("leanings"), Mapping):
        stored = {**stored, "leanings": _apply_overrides(Leanings(), weights, "the leanings")}
    return _apply_overrides(component_class(), stored, description)


def _apply_overrides[T](base: T, overrides: Mapping[str, Any], description: str) -> T:
    """Return a copy of `base` with `overrides`. `description` names it in error messages."""
    values = _get_values_by_key(base)
    check_field_names(overrides, values, description)
    return type(base)(*{**values, **overrides}.values())


def _get_values_by_key(component: Any) -> dict[str, Any]:
    """Return by stored key the field values of `component`, an instance of a class in `_KEYS`."""
    schema_class = next(base for base in type(component).__mro__ if base in _KEYS)
    if isinstance(component, tuple):
        return dict(zip(_KEYS[schema_class], component, strict=True))
    values = (getattr(component, field.name) for field in fields(schema_class))
    return dict(zip(_KEYS[schema_class], values, strict=True))
