"""The fittable parameters of an agent: their dotted names, ranges and values."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from sips_up.agents.mixture import FEATURE_NAMES, Agent, Disposition
from sips_up.errors import InputError, format_suggestion

_RANGES = {
    **dict.fromkeys(("slip_prob", "kind_change_prob", "fickle_prior", "goal_change_prob"), (0, 1)),
    **dict.fromkeys(("drop_prob", "prior", "start_prob", "end_prob", "lapse"), (0, 1)),
    **{"continue_prob": (0, 0.995), "search_noise": (0, 10), "weight": (0, 100)},
    **{"progress": (0, 10), "sharpness": (0, 10), "pause_prob": (0, 0.99)},
    **{"hopeless_discount": (0, 1), "goal_change": (0, 100), "bias": (-3, 3)},
    **dict.fromkeys(FEATURE_NAMES, (0, 20)),
    "world_sense.weight": (0, 1),
}


def get_fittable_parameters(agent: Agent) -> dict[str, float]:
    """Return the value of each fittable parameter of `agent`, by dotted name such as `kinds.0.search_noise`."""
    parameters = dict(_iterate_parameters(agent, ""))
    # Weights, biases and goal switching rates are relative, so the first of each is fixed as the reference. A rate of 0
    # is fixed too, because changing it would make that agent type switch goals.
    parameters.pop("kinds.0.weight" if agent.kinds else "far_sighted.weight", None)
    del parameters["dispositions.0.bias"]
    can_switch_goal = [agent_type.goal_change > 0 for agent_type in agent.dispositions]
    for index, can_switch in enumerate(can_switch_goal):
        if is_reference := index == can_switch_goal.index(can_switch):
            del parameters[f"dispositions.{index}.weight"]
        if is_reference or not can_switch:
            del parameters[f"dispositions.{index}.goal_change"]
    return parameters


def _iterate_parameters(component: Any, prefix: str) -> Iterator[tuple[str, float]]:
    """Recursively yield (`prefix` + dotted name, value) for each field of `component` that is named in `_RANGES`.

    `component` is an agent or any part of one. Fields that are None are skipped.
    """
    if isinstance(component, tuple):
        for index, item in enumerate(component):
            yield from _iterate_parameters(item, f"{prefix}{index}.")
    elif is_dataclass(component):
        for field in fields(component):
            value = getattr(component, field.name)
            if field.name in _RANGES and value is not None:
                yield prefix + field.name, value
            else:
                yield from _iterate_parameters(value, f"{prefix}{field.name}.")


def replace_parameters(agent: Agent, values: Iterable[tuple[str, float]]) -> Agent:
    """Return a copy of `agent` with the (dotted name, value) pairs in `values` applied."""
    for name, value in values:
        agent = _replace_at_path(agent, name.split("."), value)
    return agent


def _replace_at_path(component: Any, path: Sequence[str], value: float) -> Any:
    """Return a copy of `component`, nested dataclasses and tuples, with `value` at the `path` of fields and indices."""
    if not path:
        return value
    if isinstance(component, tuple):
        index = int(path[0])
        return (*component[:index], _replace_at_path(component[index], path[1:], value), *component[index + 1 :])
    return replace(component, **{path[0]: _replace_at_path(getattr(component, path[0]), path[1:], value)})


def get_parameter_range(name: str) -> tuple[float, float]:
    """Return the lower and upper bound of the parameter with the dotted `name`."""
    return _RANGES.get(name) or _RANGES[name.rpartition(".")[2]]


def select_parameters(agent: Agent, names: Sequence[str]) -> list[str]:
    """Return the dotted names of the parameters of `agent` to fit: the validated `names`, without duplicates.

    If `names` is empty, return the non-zero parameters strictly inside their ranges, or all if there are none. This
    default omits the likelihood weights of an agent that follows Bayes' rule.
    """
    parameters = get_fittable_parameters(agent)
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in parameters:
            hint = format_suggestion(name, parameters) or f"; choose from {', '.join(parameters)}"
            raise InputError(f"this agent has no parameter '{name}' to fit{hint}")
    interior_names = [
        name
        for name, value in parameters.items()
        if get_parameter_range(name)[0] < value < get_parameter_range(name)[1]
    ]
    interior_names = [name for name in interior_names if parameters[name] != 0]  # a bias of 0 is fitted only on request
    if all(agent_type == Disposition(agent_type.goal_change, agent_type.weight) for agent_type in agent.dispositions):
        interior_names = [name for name in interior_names if not name.endswith(".likelihood")]
    return list(dict.fromkeys(names)) or interior_names or list(parameters)
