"""`sips-up generate`: a benchmark in the standard format, from ordinary planning problems."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sips_up.agents.presets import AGENTS
from sips_up.agents.settings import SIMPLE_AGENTS
from sips_up.cli.options import parse_number_list
from sips_up.cli.progress import show_progress_bar
from sips_up.errors import InputError, escape_unprintable
from sips_up.generation.benchmark import DEFAULT_OBSERVED_PERCENTAGES, generate
from sips_up.generation.trajectories import NOISE_KINDS


def _parse_percentages(text: str) -> list[float]:
    """Return the numbers in `text`, ignoring percent signs."""
    return parse_number_list(text.replace("%", " "))


@click.command(context_settings={"show_default": True})
@click.argument("domain")
@click.argument("problems", nargs=-1, required=True, metavar="PROBLEM...")
@click.option("--out", required=True, type=Path, metavar="DIR", help="Cases go in DIR/DOMAIN/LEVEL.")
@click.option("--candidates", default=5, metavar="N", help="Candidate goals for each problem.")
@click.option(
    "--tolerance",
    default=0.25,
    metavar="FRACTION",
    help="Maximum relative difference from a reference goal's cost; one action is always allowed.",
)
@click.option("--count", default=1, metavar="N", help="Trajectories for each goal.")
@click.option(
    "--observed",
    default=",".join(map(str, DEFAULT_OBSERVED_PERCENTAGES)),
    type=_parse_percentages,
    metavar="LIST",
    help="Percentages of the steps that are kept.",
)
@click.option(
    "--noise",
    default="0",
    type=_parse_percentages,
    metavar="LIST",
    help="False actions, as percentages of the steps that are kept.",
)
@click.option(
    "--noise-kind",
    default=NOISE_KINDS[0],
    type=click.Choice(NOISE_KINDS),
    help="A false action replaces one of its schema, or is any action, inserted anywhere.",
)
@click.option(
    "--agent",
    metavar="NAME|FILE",
    help=f"The agent to simulate: {', '.join([*SIMPLE_AGENTS, *AGENTS])}, or an agent file. "
    "Without this or --planner, trajectories are nearly optimal plans from the built-in search.",
)
@click.option("--planner", metavar="NAME", help="Take plans from this unified-planning engine.")
@click.option("--time-limit", default=60.0, metavar="SECONDS", help="CPU time limit for each planner call.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    help="A setting of the agent or the planner. May be repeated.",
)
@click.option("--seed", default=0, metavar="N", help="Random seed.")
@click.option("--workers", default=1, metavar="N", help="Local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def command(domain: str, problems: Sequence[str], out: Path, assignments: Sequence[str], **options: Any) -> None:
    """Generate candidate goals for each PROBLEM, and write cases for `evaluate`.

    Each candidate is the true goal in turn. A rerun writes only what is missing.
    """
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not (equals and (name := name.strip().replace("-", "_"))):
            raise InputError(f"--set takes NAME=VALUE, not '{assignment}'")
        if name in {*options, *settings, "domain", "problems", "out", "progress"}:
            raise InputError(f"--set cannot give {name}: it is set already")
        try:
            settings[name] = json.loads(text)
        except ValueError, RecursionError:
            settings[name] = text
    with show_progress_bar() as update_progress:
        generated = generate(domain, problems, out, progress=update_progress, **options, **settings)
    if generated.cases:
        click.echo(escape_unprintable(f"{len(generated.cases)} cases are in {generated.cases[0].parents[1]}"))
    if generated.failures:
        failure_count = len(generated.failures)
        raise InputError(f"{failure_count} of the problems or trajectories failed; a rerun tries them again")
