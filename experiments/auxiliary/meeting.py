"""Count the episodes that two robots need to learn each other's dynamics, by counting and by inverse planning."""

import logging
import time
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
from threadpoolctl import threadpool_limits

from sips_up.dynamics import TransitionFamily, fit_dynamics
from sips_up.dynamics.meeting import Meeting, Progress
from sips_up.errors import InputError
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.mdp import MDP, boltzmann_policy, value_iteration
from sips_up.mdp.bellman import check_rationality
from sips_up.mdp.grid import compute_grid_successors
from sips_up.plots.dynamics import plot_learning_curves

MAX_COST_RATIO = 1.1  # within 10% of the true model's cost
MAX_EPISODES = 100
MAX_DRAWS = 2000  # of random maps, per call of `sample_meeting`
METHODS = {"direct": False, "inverse": True}  # whether each method uses inverse planning


def sample_meeting(rng: np.random.Generator, **options: Any) -> tuple[Meeting, int]:
    """Draw random maps until the two robots need learning, and return that meeting task and the number of maps drawn.

    They need it if, with their prior models of each other, the expected turns to meet exceed `MAX_COST_RATIO` times
    those with the true model. `options` go to `Meeting`. Raise InputError after `MAX_DRAWS` maps.
    """
    for draw_count in range(1, MAX_DRAWS + 1):
        grid = rng.choice(list(".o#"), (4, 5), p=[0.55, 0.35, 0.1])
        grid[rng.integers(4), 0], grid[rng.integers(4), -1] = "A", "B"
        try:
            meeting = Meeting(["".join(row) for row in grid], **options)
        except InputError:  # walls separate the robots
            continue
        if next(meeting.learn(False, rng)).turns > MAX_COST_RATIO * meeting.true_turns:
            return meeting, draw_count
    raise InputError(f"the prior is already within 10% of the true model's cost on each of {MAX_DRAWS} maps")


def run_until_converged(
    meeting: Meeting, use_inverse_planning: bool, seed: int, curve_length: int
) -> tuple[int, list[Progress]]:
    """Let the robots of `meeting` learn each other's dynamics; return the episodes needed and the learning curve.

    The count is the first at which the expected turns to meet are at most `MAX_COST_RATIO` times the true model's,
    capped at `MAX_EPISODES`. The curve has the progress after 0 to `curve_length` episodes. Without
    `use_inverse_planning`, the robots only count the outcomes of observed moves.
    """
    episodes_needed, curve = MAX_EPISODES, []
    progress_stream = meeting.learn(use_inverse_planning, np.random.default_rng(seed))
    for episode, progress in enumerate(islice(progress_stream, MAX_EPISODES + 1)):
        curve.append(progress)
        if progress.turns <= MAX_COST_RATIO * meeting.true_turns:
            episodes_needed = min(episodes_needed, episode)
        if episode >= max(curve_length, episodes_needed):
            break
    return episodes_needed, curve[: curve_length + 1]


def measure_fit_time(side: int, is_tied: bool, rng: np.random.Generator) -> float:
    """Return the CPU seconds of one `fit_dynamics` call on a `side` by `side` grid in which moves can fail.

    The data are five sampled transitions per state. With `is_tied`, the fitted transitions share four success rates.
    """
    state_count = side * side
    successors = compute_grid_successors(np.zeros((side, side), dtype=np.bool_))
    grid = MDP.deterministic(5 * np.arange(state_count + 1), successors, -1.0, discount=0.95, terminal=[0])
    groups = rng.integers(4, size=state_count)[successors.ravel()]
    family = TransitionFamily.from_failures(grid, groups)
    success_rates = np.array([0.95, 0.8, 0.5, 0.2])
    true_model = family.model(np.column_stack([success_rates, 1 - success_rates]))
    policy = true_model.table(boltzmann_policy(true_model, value_iteration(true_model).q, 4.0))
    states = rng.integers(1, state_count, 5 * state_count)
    actions = rng.multinomial(1, policy[states]).argmax(axis=1)
    succeeded = rng.random(len(states)) < success_rates[groups[5 * states + actions]]
    steps = np.column_stack([states, actions, np.where(succeeded, successors[states, actions], states)])
    start_time = time.process_time()
    fit_dynamics(family if is_tied else TransitionFamily.from_failures(grid), steps, 4.0)
    return time.process_time() - start_time


@click.command()
@out_option
@seed_option
@click.option("--seeds", default=100, type=click.IntRange(min=1), show_default=True, help="Maps, with one run on each.")
@click.option(
    "--episodes",
    default=5,
    type=click.IntRange(1, MAX_EPISODES),
    show_default=True,
    help="Length of the learning curves.",
)
@click.option(
    "--prior",
    default="like-me",
    type=click.Choice(["like-me", "even"]),
    show_default=True,
    help="What each robot first expects of the other.",
)
@click.option("--by-cell", is_flag=True, help="Learn each low obstacle separately.")
@click.option(
    "--rationality",
    default=4.0,
    type=click.FloatRange(min=0, min_open=True),
    show_default=True,
    help="The robots' inverse temperature, per turn of cost.",
)
def command(out: Path, seed: int, seeds: int, episodes: int, prior: str, **options: Any) -> None:
    """Compare direct counting with inverse planning on the robots' meeting task.

    Each seed draws random maps until the prior costs over 10% more steps than the true model. Both
    methods have the same prior, maps and first episode. The score is the number of episodes until
    the expected steps, computed exactly, first come within 10% of the true model's.
    """
    check_rationality(options["rationality"])
    rng = np.random.default_rng(seed)
    runs: dict[str, list[tuple[int, list[Progress]]]] = {name: [] for name in METHODS}
    true_turns, total_draws = [], 0
    with threadpool_limits(1):
        for map_number, child_rng in enumerate(rng.spawn(seeds), 1):
            meeting, draw_count = sample_meeting(child_rng, like_me=prior == "like-me", **options)
            true_turns.append(meeting.true_turns)
            total_draws += draw_count
            episode_seed = int(child_rng.integers(2**32))  # shared, so that both methods have the same first episode
            for name, use_inverse_planning in METHODS.items():
                runs[name].append(run_until_converged(meeting, use_inverse_planning, episode_seed, episodes))
            if map_number % 10 == 0:
                logging.getLogger("sips_up").info("%d of %d maps done", map_number, seeds)
        fit_seconds = {"tied": measure_fit_time(20, True, rng), "untied": measure_fit_time(20, False, rng)}

    episode_counts = {name: np.array([count for count, _ in runs[name]]) for name in METHODS}
    curves = {name: np.array([curve for _, curve in runs[name]]) for name in METHODS}
    resamples = rng.integers(seeds, size=(2000, seeds))
    ratios = episode_counts["direct"][resamples].mean(axis=1) / episode_counts["inverse"][resamples].mean(axis=1)
    results: dict[str, Any] = {f"{name}_episodes": episode_counts[name].mean() for name in METHODS}
    results |= {
        "ratio": episode_counts["direct"].mean() / episode_counts["inverse"].mean(),
        "ratio_95_interval": np.quantile(ratios, [0.025, 0.975]),
        "seeds": seeds,
        "maps_drawn": total_draws,
        "true_model_steps": np.mean(true_turns),
        "fit_seconds_400_states": fit_seconds,
    }
    for name in METHODS:
        steps, error, untried_error = np.ma.masked_invalid(curves[name]).mean(axis=0).T
        results[name] = {
            "episodes_by_seed": episode_counts[name],
            "median_episodes": np.median(episode_counts[name]),
            "unfinished": (episode_counts[name] == MAX_EPISODES).sum(),
            "steps_to_meet": steps,
            "model_error": error,
            "untried_error": untried_error,
        }
    write_results(out, results)
    plot_learning_curves(curves, results["true_model_steps"]).savefig(out / "meeting.png")
    click.echo(
        f"episodes to come within 10%: counting {results['direct_episodes']:.2f}, "
        f"inverse planning {results['inverse_episodes']:.2f} ({results['ratio']:.1f} times fewer)"
    )
