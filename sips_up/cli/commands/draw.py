"""`sips-up draw`: a storyboard or an animation of one trajectory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sips_up.cli.options import (
    METHODS_HELP,
    add_method_options,
    build_method_settings,
    check_inputs,
    read_case_arguments,
)
from sips_up.cli.outputs import ImageFile, wrap_write_errors
from sips_up.errors import InputError
from sips_up.evaluation.jobs import select_method_settings
from sips_up.loading.loaded_cases import load_case
from sips_up.loading.tasks import load_task
from sips_up.plots import animation, storyboard
from sips_up.plots.renderer import find_renderer
from sips_up.recognition.registry import DEFAULT_METHOD
from sips_up.recognition.result import recognize


def _parse_steps(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    """Return the step numbers in `text`, the value of `--steps`, or None if the option is absent."""
    try:
        return None if text is None else [int(token) for token in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--steps takes step numbers, as 0,8,20, not '{text}'") from None


@click.command()
@click.argument("inputs", nargs=-1, metavar="CASE | DOMAIN PROBLEM GOALS OBSERVATIONS")
@click.option(
    "--out", required=True, type=ImageFile("gif"), help="A storyboard (.png, .svg, .pdf) or an animation (.gif)."
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=[DEFAULT_METHOD],
    metavar="NAME",
    help=f"{METHODS_HELP}. Repeat it for one panel each.",
)
@add_method_options
@click.option(
    "--frames",
    type=click.IntRange(1, storyboard.MAX_FRAMES),
    metavar="N",
    help="How many steps a storyboard shows (default 5).",
)
@click.option("--steps", metavar="0,8,20", callback=_parse_steps, help="Which steps a storyboard shows.")
@click.option(
    "--fps",
    type=click.FloatRange(*animation.FPS_RANGE),
    metavar="N",
    help="An animation's frames per second (default 4).",
)
@click.option(
    "--renderer",
    metavar="NAME",
    help="maze, taxi, blocks, facts, or one that a package adds (default: the first that supports the task).",
)
def command(
    inputs: Sequence[str],
    out: Path,
    methods: Sequence[str],
    finished: bool,
    frames: int | None,
    steps: list[int] | None,
    fps: float | None,
    renderer: str | None,
    **options: Any,
) -> None:
    """Draw what the agent did, with the posterior over time.

    A CASE is a directory or archive with domain.pddl, template.pddl, hyps.dat and obs.dat.
    """
    is_animation = out.suffix.lower() == ".gif"
    check_inputs(inputs)
    if frames and steps is not None:
        raise click.UsageError("give --frames or --steps, not both")
    if is_animation and (frames or steps is not None):
        raise click.UsageError("--frames and --steps are for a storyboard, not a .gif")
    if fps and not is_animation:
        raise click.UsageError("--fps is for a .gif, not a storyboard")

    settings = build_method_settings(methods, **options)

    case = read_case_arguments(inputs)
    task = load_task(case.domain, case.problem, case.goals)
    if task.sets.formulas:  # the figure shows formulas, and the true goal set need not be listed
        case = case._replace(true_goal=None)
    _, _, observations, goal = load_case(case, task)
    if renderer:
        find_renderer(task, [task.initial], renderer)  # reject an invalid renderer before a slow method runs
    results = [
        recognize(task, observations, method, finished, **select_method_settings(method, settings))
        for method in dict.fromkeys(methods)
    ]
    if is_animation:
        fps = fps or animation.DEFAULT_FPS
        with wrap_write_errors(out):
            animation.animate(task, results, out, renderer=renderer, true_goal=goal, fps=fps)
    else:
        storyboard_steps = (frames or storyboard.DEFAULT_FRAME_COUNT) if steps is None else steps
        figure = storyboard.storyboard(task, results, steps=storyboard_steps, renderer=renderer, true_goal=goal)
        with wrap_write_errors(out):
            figure.savefig(out)
