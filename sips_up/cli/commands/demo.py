"""`sips-up demo`: the bundled maze in which the agent has to go back for a key."""

import shlex
from itertools import takewhile
from pathlib import Path

import click

from sips_up import pddl
from sips_up.cli.outputs import wrap_write_errors
from sips_up.cli.posterior_table import format_result_table
from sips_up.loading import find_true_goal_index, load_task, read_case, read_observations
from sips_up.plots.storyboard import storyboard
from sips_up.recognition.result import recognize

IMAGE_PATH = Path("sips-up-demo.png")

_STORYBOARD_STEPS = (0, 7, 11, 18, -1)  # the start, a choice of doors, stuck, the second key, the gem
_LEGEND = (
    "@      where the agent starts",
    "r y b  the red, yellow and blue gems",
    "D      a locked door",
    "k      a key, good for one door",
    "#      a wall",
)
_SYMBOL_COLOURS = {"r": "red", "y": "yellow", "b": "blue", "@": "magenta", "#": "bright_black"}


@click.command()
def command() -> None:
    """Infer an agent's goal in a bundled maze, and draw the result in sips-up-demo.png."""
    case = read_case(pddl.case_folder("doors-keys-gems", "backtracking"))
    maze_rows = [line[1:].split() for line in takewhile(_is_comment, case.problem.iterate_lines())]
    click.echo("Which gem is the agent after?\n")
    for row, legend_line in zip(maze_rows, [*_LEGEND, *[""] * len(maze_rows)], strict=False):
        styled_row = " ".join(click.style(symbol, fg=_SYMBOL_COLOURS.get(symbol)) for symbol in row)
        click.echo(f"  {styled_row}    {legend_line}".rstrip())
    click.echo("\nIt brings one key to two doors, and has to go back for another.\n")

    task = load_task(case.domain, case.problem, case.goals)
    result = recognize(task, read_observations(task, case.observations))
    result.true_goal = find_true_goal_index(task, case)
    click.echo(format_result_table(result))

    with wrap_write_errors(IMAGE_PATH):
        storyboard(task, result, steps=_STORYBOARD_STEPS).savefig(IMAGE_PATH)
    click.echo(f"\nThe storyboard is in {IMAGE_PATH}. To see it move:")
    click.echo(f"  sips-up draw {shlex.quote(str(case.path))} --out sips-up-demo.gif")


def _is_comment(line: str) -> bool:
    """Return whether `line` is a PDDL comment."""
    return line.startswith(";")
