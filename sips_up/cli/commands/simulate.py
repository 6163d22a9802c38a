"""`sips-up simulate`: an agent's trajectory as an observations file, or a directory of cases."""

import logging
from pathlib import Path
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from sips_up.agents.presets import AGENTS
from sips_up.agents.settings import SIMPLE_AGENTS
from sips_up.cli.options import parse_number_mapping
from sips_up.errors import InputError, escape_unprintable
from sips_up.loading import load_problem, load_task
from sips_up.planning.heuristics.evaluator import HEURISTICS
from sips_up.recognition.model.sensor import NoiseSetting
from sips_up.simulation.simulator import MAX_STEPS, MAX_STUCK_STEPS, simulate
lazy from sips_up.simulation.cases import simulate_cases

_AGENT_DEFAULTS = {name: value for defaults in SIMPLE_AGENTS.values() for name, value in defaults.items()}


def _create_agent_option(*names: str, type: Any = float, help: str) -> Any:
    """Return a click option with the flags `names`, for a setting that only some agents accept.

    The setting's default is appended to `help`. The option itself defaults to None, so that other agents reject it only
    if it is given.
    """
    default = _AGENT_DEFAULTS[names[-1].removeprefix("--").replace("-", "_")]
    return click.option(*names, type=type, help=f"{help} (default {default}).")


@click.command()
@click.argument("domain")
@click.argument("problem")
@click.option(
    "--agent",
    default="bounded",
    show_default=True,
    metavar="NAME",
    help=f"{', '.join([*SIMPLE_AGENTS, *AGENTS])}, or an agent file.",
)
@click.option("--goal", metavar="FORMULA", help="The goal to use instead of the problem's.")
@click.option("--believes", metavar="FILE", help="A problem whose :init is the initial state that the agent believes.")
@_create_agent_option("-r", "--failures", help="Bounded: r of the negative binomial search budget")
@_create_agent_option("-q", "--continue-prob", help="Bounded: q of the search budget")
@_create_agent_option("--gamma", "--search-noise", "search_noise", help="Bounded: the search noise γ")
@_create_agent_option("--heuristic", type=click.Choice(list(HEURISTICS)), help="Bounded: the search heuristic")
@_create_agent_option("--drop-prob", help="Bounded: the probability of dropping its plan at each step")
@_create_agent_option("--temperature", help="Boltzmann: in units of the median action's cost")
@_create_agent_option("--max-states", type=int, help="Optimal, Boltzmann: the state limit of one search")
@click.option("--slip-prob", type=float, help="The probability of a random action at each step.")
@click.option("--steady", is_flag=True, help="The agent never changes its goal.")
@click.option(
    "--patience",
    type=int,
    help="Maximum steps with no path to the goal before the agent stops "
    f"(default 0 for {', '.join(SIMPLE_AGENTS)}; else {MAX_STUCK_STEPS}).",
)
@click.option("--unit-costs", is_flag=True, help="The agent ignores action costs.")
@click.option(
    "--flip", metavar="P", help="Write states, each fact flipped with this probability: 0.05, or on=0.1,*=0.02."
)
@click.option(
    "--reading-sd", metavar="SD", help="Write states, each number with this much Gaussian noise: 0.25, or fuel=1,*=0.1."
)
@click.option("--max-steps", default=MAX_STEPS, show_default=True, help="Maximum number of steps.")
@click.option("--seed", default=0, type=click.IntRange(min=0), metavar="N", help="Random seed.")
@click.option("--goals", metavar="FILE", help="The candidate goals of the cases in --out.")
@click.option("--out", type=Path, metavar="DIR", help="Write cases for `evaluate` here.")
@click.option("--count", type=int, help="Cases for each goal (default 1).")
def command(
    domain: str,
    problem: str,
    goal: str | None,
    goals: str | None,
    out: Path | None,
    unit_costs: bool,
    steady: bool,
    **options: Any,
) -> None:
    """Print an agent's trajectory as an observations file, or write a directory of cases.

    With --goals and --out, cases are written for every goal, or only for --goal if it is given.
    """
    if (goals is None) != (out is None) or (out is None and options["count"] is not None):
        raise click.UsageError("a directory of cases needs both --goals FILE and --out DIR")
    settings = {name: value for name, value in options.items() if value is not None}
    for name, placeholder, key_placeholder in (("flip", "P", "PREDICATE"), ("reading_sd", "SD", "FUNCTION")):
        if name in settings:
            settings[name] = _parse_noise_option(
                settings[name], name, f"{placeholder} or {key_placeholder}={placeholder}"
            )
    if unit_costs:
        settings["respect_costs"] = False
    if steady:
        settings["fickle_prior"] = 0.0
    if goals is not None and out is not None:
        _write_cases(domain, problem, goals, out, goal=goal, **settings)
        return
    task = load_problem(domain, problem) if goal is None else load_task(domain, problem, [goal])
    trajectory = simulate(task, goal=0, **settings)
    click.echo(trajectory.text(), nl=False)
    if trajectory.outcome != "reached":
        logging.getLogger("sips_up").warning("%s", trajectory.ending)


def _write_cases(domain: str, problem: str, goals: str, out: Path, **settings: Any) -> None:
    """Simulate cases for the goals in the file `goals`, write them under `out`, and print their directories."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id = bar.add_task("simulating", total=None)
        settings["progress"] = lambda completed, total: bar.update(task_id, completed=completed, total=total)
        directories = simulate_cases(domain, problem, goals, out, **settings)
    click.echo("\n".join(escape_unprintable(str(directory)) for directory in directories))


def _parse_noise_option(text: str, name: str, usage: str) -> NoiseSetting:
    """Parse `text` for the noise setting `name` as a number or a mapping. `usage` is the syntax that an error shows."""
    try:
        return parse_number_mapping(text) if "=" in text else float(text)
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} takes {usage},..., not '{text}'") from None
