"""The arguments that name a case, and the options that become a method's settings."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args

import click

from sips_up.errors import InputError
from sips_up.evaluation.jobs import check_settings
from sips_up.loading import Case, Source, read_case, read_prior, read_source
from sips_up.recognition.registry import get_setting_names, get_setting_types

METHODS_HELP = "sips, sips-paper, prp, birl, birl-oracle, landmarks, a package's own, or module:Class"
_SIMPLE_TYPES = {bool: click.BOOL, int: click.INT, float: click.FLOAT, str: click.STRING}


def check_inputs(inputs: Sequence[str]) -> None:
    """Raise a usage error unless `inputs` has one path, for a case, or four, for its files."""
    if len(inputs) not in (1, 4):
        raise click.UsageError("give one CASE, or the four files DOMAIN PROBLEM GOALS OBSERVATIONS")


def read_case_arguments(inputs: Sequence[str]) -> Case:
    """Return the case that `inputs` names, either as `CASE` or as `DOMAIN PROBLEM GOALS OBSERVATIONS`."""
    if len(inputs) == 1:
        return read_case(inputs[0])
    domain, problem, goals, observations = map(read_source, inputs)
    return Case(Path(inputs[3]), domain, problem, goals, observations)


def add_method_options[F: Callable[..., Any]](command: F) -> F:
    """Return `command` with `--finished` and the options that `build_method_settings` takes."""
    options = [
        click.option("--gaps", is_flag=True, help="Expect many missing steps, and spurious ones of any sort."),
        click.option("--complete", is_flag=True, help="Every step was observed: an impossible action is an error."),
        click.option("--finished", is_flag=True, help="The agent stopped after the last observation."),
        click.option("--prior", metavar="WEIGHTS", help="One weight per goal, as 2,1,1 or in a file."),
        click.option("--agent", metavar="NAME|FILE", help="The agent: default, paper, human, or a file."),
        click.option(
            "--others",
            multiple=True,
            metavar="NAME",
            help="Actions of this name or first argument belong to other agents. May be repeated.",
        ),
        click.option(
            "--believes", metavar="FILE", help="A problem whose :init is the initial state that the agent believes."
        ),
        click.option(
            "--query",
            "queries",
            multiple=True,
            metavar="FORMULA",
            help="Also give the probability that this holds after each step. May be repeated.",
        ),
        click.option(
            "--scorer",
            metavar="NAME|DIR",
            help="How (:said ...) is matched with actions: words (default), embeddings, or a "
            "sentence-transformers model. The last two need the extra 'embeddings'.",
        ),
        click.option("--planner", metavar="NAME", help="The unified-planning engine that prp calls."),
        click.option("--seed", default=0, type=click.IntRange(min=0), metavar="N", help="Random seed (default 0)."),
        click.option(
            "--set",
            "assignments",
            multiple=True,
            metavar="NAME=VALUE",
            help="Any other setting of the method. May be repeated.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def build_method_settings(
    methods: Sequence[str],
    *,
    seed: int,
    gaps: bool,
    prior: str | None,
    agent: str | None,
    planner: str | None,
    assignments: Sequence[str],
    complete: bool = False,
    explain: bool = False,
    others: Sequence[str] = (),
    believes: str | None = None,
    queries: Sequence[str] = (),
    scorer: str | None = None,
) -> dict[str, Any]:
    """Return the keyword settings for the parsed options, including the `NAME=VALUE` `assignments` of `--set`.

    Raise `InputError` if options conflict, or if none of `methods` accepts one of them.
    """
    if gaps and complete:
        raise InputError("give --gaps or --complete, not both")
    weights = None if prior is None else read_prior_weights(prior)
    option_values: dict[str, Any] = {"seed": seed, "gaps": gaps, "prior": weights, "agent": agent, "planner": planner}
    option_values |= {"explain": explain or None, "complete": complete or None}
    option_values |= {"others": list(others) or None, "queries": list(queries) or None}
    option_values |= {"believes": None if believes is None else read_source(believes)}
    option_values |= {"scorer": scorer}
    settings = {name: value for name, value in option_values.items() if value is not None}
    for name in settings:
        if not any(name in get_setting_names(method) for method in methods):
            raise InputError(f"{_format_option_name(name)} does not apply to {' or '.join(methods)}")
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, not '{assignment}'")
        if any(_format_option_name(name) in option.opts for option in click.get_current_context().command.params):
            raise InputError(f"{name} has an option of its own: use {_format_option_name(name)}")
        if name in settings:
            raise InputError(f"--set gives {name} twice")
        check_settings([name], methods)
        types_per_method = (get_setting_types(method) for method in methods)
        declared_type = next(types[name] for types in types_per_method if name in types)
        settings[name] = parse_setting(name, text.strip(), declared_type)
    return settings


def parse_number_list(text: str) -> list[float]:
    """Return the numbers in `text`, which are separated by commas or whitespace."""
    return [float(token) for token in text.replace(",", " ").split()]


def _format_option_name(setting: str) -> str:
    """Return the command-line option for the setting named `setting`."""
    return "--query" if setting == "queries" else f"--{setting}"


def parse_number_mapping(text: str) -> dict[str, float]:
    """Parse `text` such as `on=0.1,*=0.02` into a dict. Raise `ValueError` if it is malformed or repeats a name."""
    pairs = [part.split("=") for part in text.split(",")]
    mapping = {name.strip(): float(value) for name, value in pairs}
    if len(mapping) < len(pairs):
        raise ValueError("a name is given twice")
    return mapping


def read_prior_weights(prior: str) -> list[float]:
    """Return the goal weights that the value `prior` of `--prior` gives, either as numbers or as a file's path.

    It is a path if such a file exists, unless it also reads as a list of several numbers.
    """
    path_exists = os.path.exists(prior)  # noqa: PTH110 (never raises)
    if path_exists and not re.fullmatch(r"[\d\s.,;/%]*[\s,;][\d\s.,;/%]*", prior):
        return read_prior(prior)
    try:
        return read_prior(Source(prior, "--prior"))
    except InputError as error:
        message = f"--prior takes numbers or a file of them, not '{prior}' ({error.cause})"
        raise InputError(message) from None


def parse_setting(name: str, text: str, declared_type: Any) -> Any:
    """Return the value of the setting `name` that the command-line `text` gives.

    If `declared_type` is bool, int, float, str or a union of these and None, `text` must convert to it. Otherwise it is
    parsed as JSON or as `NAME=NUMBER,...`, or else returned as it is. "none" and "null" give None if the type allows
    it.
    """
    types = get_args(declared_type) if isinstance(declared_type, UnionType) else (declared_type,)
    if NoneType in types and text.lower() in ("none", "null"):
        return None
    if all(value_type is NoneType or value_type in _SIMPLE_TYPES for value_type in types):
        converters = [converter for value_type, converter in _SIMPLE_TYPES.items() if value_type in types]
        for converter in converters:
            with suppress(click.BadParameter):
                return converter.convert(text, None, None)
        type_names = " or ".join(converter.name for converter in converters)
        raise InputError(f"--set {name}: '{text}' is not a valid {type_names}")
    for parser in (json.loads, parse_number_mapping):
        with suppress(ValueError, RecursionError):
            return parser(text)
    return text
