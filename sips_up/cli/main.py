"""The `sips-up` entry point."""

import atexit
import gc

import click

from sips_up.cli.group import LazyGroup


def _lower_gc_threshold(*_: object) -> None:
    """Lower the garbage collection threshold from its start-up value. `gc.callbacks` calls this at each collection."""
    gc.set_threshold(100_000)


# Collect garbage rarely, not during start-up and not at exit: the defaults would take a quarter of a short run's time.
gc.set_threshold(500_000)
gc.callbacks.append(_lower_gc_threshold)
atexit.register(gc.freeze)

COMMANDS = frozendict(
    {
        "demo": ("sips_up.cli.commands.demo", "Infer an agent's goal in a bundled maze, and draw the result."),
        "infer": ("sips_up.cli.commands.infer", "Print the probability of each goal after every observation."),
        "rank": ("sips_up.cli.commands.rank", "Rank the goals of each case in an event log."),
        "draw": ("sips_up.cli.commands.draw", "Draw a trajectory as a storyboard or an animation."),
        "evaluate": ("sips_up.cli.commands.evaluate", "Measure accuracy and cost on directories of cases."),
        "generate": ("sips_up.cli.commands.generate", "Turn planning problems into a benchmark."),
        "simulate": ("sips_up.cli.commands.simulate", "Write an agent's trajectory, or a directory of cases."),
        "traits": ("sips_up.cli.commands.traits", "Infer an agent's search budget, search noise and slip rate."),
        "fit": ("sips_up.cli.commands.fit", "Fit an agent to known goals, or to human judgements."),
        "learn": ("sips_up.cli.commands.learn", "Learn a readable policy from noisy demonstrations."),
    }
)

main = LazyGroup(COMMANDS, name="sips-up", help="Goal recognition for PDDL worlds.")
click.version_option(package_name="sips-up", prog_name="sips-up")(main)
