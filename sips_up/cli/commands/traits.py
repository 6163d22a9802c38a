"""`sips-up traits`: the posterior over an agent's budget and noise, from several cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import track

from sips_up.cli.options import parse_number_list
from sips_up.loading import find_cases, find_true_goal_index, read_case, read_observations
from sips_up.loading.loaded_cases import load_case_task
from sips_up.planning.heuristics.evaluator import HEURISTICS
from sips_up.recognition.model.sensor import DEFAULT_FLIP_PROB
from sips_up.recognition.result import format_json_line
from sips_up.recognition.traits import BUDGETS, SEARCH_NOISES, SLIP_PROBS, Episode, infer_traits

_AXIS_TITLES = {"budget": "mean budget", "search_noise": "search noise", "slip_prob": "slip probability"}


def _create_axis_option(name: str, values: Sequence[float], help: str) -> Any:
    """Return the click option `name` for a list of candidate values of one agent parameter, by default `values`."""
    default = ",".join(f"{value:g}" for value in values)
    return click.option(name, type=parse_number_list, default=default, show_default=True, metavar="LIST", help=help)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="CASE...")
@_create_axis_option("--budgets", BUDGETS, "Mean numbers of nodes in a search.")
@_create_axis_option("--search-noises", SEARCH_NOISES, "Values of γ.")
@_create_axis_option("--slip-probs", SLIP_PROBS, "Probabilities of a random action at each step.")
@click.option("--heuristic", type=click.Choice(list(HEURISTICS)), default="add", show_default=True)
@click.option("--drop-prob", default=0.0, help="The probability of dropping a plan at each step.")
@click.option("--unit-costs", is_flag=True, help="The agent ignores action costs.")
@click.option(
    "--flip", default=DEFAULT_FLIP_PROB, show_default=True, help="The probability that an observed fact is wrong."
)
@click.option("--unknown-goals", is_flag=True, help="Sum over goals even where a case gives one.")
@click.option("--seed", default=0, type=click.IntRange(min=0), metavar="N", help="Random seed.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the joint posterior.")
def command(paths: Sequence[str], unknown_goals: bool, unit_costs: bool, as_json: bool, **settings: Any) -> None:
    """Infer one agent's search budget, search noise and slip rate from every case at or under each path."""

    def load_episode(path: Path) -> Episode:
        """Return the task, observations and true goal of the case at `path`; the goal is None with --unknown-goals."""
        case = read_case(path)
        task = load_case_task(case)
        goal = None if unknown_goals else find_true_goal_index(task, case)
        return Episode(task, read_observations(task, case.observations), goal)

    console = Console(stderr=True)
    case_paths = track(find_cases(paths), console=console, transient=True, disable=not console.is_terminal)
    traits = infer_traits(map(load_episode, case_paths), respect_costs=not unit_costs, **settings)
    if as_json:
        click.echo(format_json_line(traits.record()))
        return
    blocks = []
    for axis, title in _AXIS_TITLES.items():
        marginal = traits.marginal(axis)
        values = "".join(f"{value:>8g}" for value in marginal)
        probabilities = "".join(f"{probability:>8.3f}" for probability in marginal.values())
        blocks.append(f"{title:<12}{values}\n{'probability':<12}{probabilities}")
    click.echo("\n\n".join(blocks))
