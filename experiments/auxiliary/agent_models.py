"""Run the example agent models, and time nested enumeration against WebPPL."""

import json
import subprocess
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.agent_models import Table, examples, fit, infer, maximise
from sips_up.errors import SipsError
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.plots.style import COLOURS, new_figure

GRIDS = ((5, 10), (10, 30), (20, 45))  # side length and horizon
AGENT_FORMS: dict[str, Callable[[examples.SlipperyGrid], Callable[[int, int], Table]]] = {
    "recursive": examples.recursive_agent,
    "planned": lambda grid: grid.create_agent().act,
}


@click.command()
@out_option
@seed_option
@click.option(
    "--samples", default=1000, type=click.IntRange(min=10), show_default=True, help="Draws for each sampled posterior."
)
@click.option(
    "--webppl",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="A webppl executable, for a timing comparison on the sequential agent.",
)
@click.option(
    "--repeats",
    default=7,
    type=click.IntRange(min=1),
    show_default=True,
    help="Timed runs of each program, with --webppl.",
)
def command(out: Path, seed: int, samples: int, webppl: Path | None, repeats: int) -> None:
    """Agents as probabilistic programs: run the examples, and compare speed with WebPPL.

    For --webppl, run `npm install webppl` and give node_modules/.bin/webppl. The task is an agent's
    first action on a slippery grid, by the same algorithm in both languages, and the run fails
    unless the policies agree to 1e-9. Times are CPU seconds of inference from empty caches, without
    start-up.
    """
    geometric = infer(examples.sample_geometric, max_executions=30)
    weight = infer(examples.sample_geometric_weight, "rejection", samples=samples, seed=seed)
    coin = infer(examples.sample_bernoulli_weight, "mh", samples=5 * samples, seed=seed)
    regression = infer(examples.sample_regression_line, "hmc", samples=samples, burn_in=samples // 3, seed=seed)
    bandit = maximise(examples.sample_bandit_reward, seed=seed)
    arm_posterior = infer(examples.choose_bandit_arm, params=bandit.params)
    meeting_probabilities = [examples.infer_alice_choice(depth).prob("popular") for depth in range(1, 11)]
    results: dict[str, Any] = {
        "alice_popular": examples.infer_alice_choice(5).prob("popular"),
        "softmax_french": infer(examples.choose_restaurant_by_softmax).prob("french"),
        "bandit_best_arms": arm_posterior.prob(3) + arm_posterior.prob(7),
        "planned_italian": infer(lambda: examples.choose_restaurant_for_meal("spectacular")).prob("italian"),
        "geometric_mean": geometric.expectation(),
        "geometric_weight_mean": weight.expectation(),
        "coin_posterior_mean": coin.expectation(),
        "coin_fitted": fit(examples.observe_bernoulli_trials, samples=1, seed=seed).params["weight"],
        "regression_slope": regression.expectation("slope"),
        "regression_intercept": regression.expectation("intercept"),
    }
    for name, value in results.items():
        click.echo(f"{name:24}{value:8.4f}")
    posteriors = {
        "Flips until a tail": geometric,
        "Weight, given under 4 flips": weight,
        "Weight, given 3 heads in 10": coin,
        "Slope, given y = 2x": regression.marginal("slope"),
        "Bandit: learned policy": arm_posterior,
    }
    _plot_examples(out / "agent-models.png", posteriors, bandit.history, meeting_probabilities)
    write_results(out, results)
    if webppl:
        results["webppl"] = [
            benchmark_against_webppl(webppl, form, side, horizon, repeats)
            for form in AGENT_FORMS
            for side, horizon in GRIDS
        ]
        write_results(out, results)


def benchmark_against_webppl(webppl: Path, form: str, side: int, horizon: int, repeats: int) -> dict[str, Any]:
    """Time one agent's first action in Python and in the executable `webppl`; print and return times and speedups.

    `form` is a key of `AGENT_FORMS`. The agent plans `horizon` steps ahead on a `side` by `side` grid. Each of the
    `repeats` starts from empty caches, but WebPPL's later runs benefit from Node's JIT compiler. Raise SipsError if the
    two policies differ by 1e-9 or more.
    """
    python_seconds = []
    for _ in range(repeats):
        start_time = time.process_time()
        first_action = AGENT_FORMS[form](examples.SlipperyGrid(side))(0, horizon)
        python_seconds.append(time.process_time() - start_time)
    runs = _run_webppl(webppl, form=form, side=side, horizon=horizon, repeats=repeats)
    policy = [first_action.prob(action) for action in examples.SlipperyGrid.ACTIONS]
    difference = np.abs(np.subtract(policy, runs[0]["policy"])).max()
    if not difference < 1e-9:
        raise SipsError(f"WebPPL's policy {runs[0]['policy']} differs from sips-up's policy {policy}")
    webppl_seconds = [run["seconds"] for run in runs]
    first_speedup = webppl_seconds[0] / python_seconds[0]
    best_speedup = min(webppl_seconds) / min(python_seconds)
    click.echo(
        f"{form:10}{side:3}x{side:<3} horizon {horizon:3}: {min(python_seconds):7.3f} s, "
        f"WebPPL {min(webppl_seconds):7.3f} s; {best_speedup:.1f} times its speed, {first_speedup:.1f} on the first run"
    )
    return {
        "form": form,
        "side": side,
        "horizon": horizon,
        "seconds": python_seconds,
        "webppl_seconds": webppl_seconds,
        "speedup_first_run": first_speedup,
        "speedup_best_run": best_speedup,
        "policy_difference": difference,
    }


def _run_webppl(webppl: Path, **options: object) -> list[dict[str, Any]]:
    """Run softmax_agent.wppl in `webppl` with `options` as flags, and return each repeat's policy and seconds."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    with as_file(files("sips_up.experiments.auxiliary") / "softmax_agent.wppl") as program:
        process = subprocess.run([webppl, program, "--", *flags], capture_output=True, text=True)
    try:
        return json.loads(process.stdout.strip().rpartition("\n")[2])
    except ValueError:
        output = (process.stderr + process.stdout).strip()[:300]
        raise SipsError(f"{webppl} gave no timings: {output}") from None


def _plot_examples(
    path: Path, posteriors: dict[str, Table], rewards: list[float], meeting_probabilities: list[float]
) -> None:
    """Save to `path` a figure of the example models, with a panel for each of the five `posteriors`, by title.

    `rewards` has the bandit's mean reward at each gradient step. `meeting_probabilities` has the probability that Alice
    picks the popular bar, at each depth of nested reasoning from 1.
    """
    figure = new_figure(12, 5.5)
    *panels, reward_axes, depth_axes, diner_axes = figure.subplots(2, 4).flat
    for axes, (title, posterior) in zip(panels, posteriors.items(), strict=True):
        posterior.plot(axes).set_title(title)
    reward_axes.plot(rewards, color=COLOURS[2])
    reward_axes.set(title="Bandit: policy gradient", xlabel="step", ylabel="mean reward")
    depth_axes.plot(range(1, len(meeting_probabilities) + 1), meeting_probabilities, "o-", color=COLOURS[2])
    depth_axes.set(title="Alice picks the popular bar", xlabel="depth", ylabel="probability")
    alphas = np.linspace(0, 3, 31)
    french_probabilities = [
        infer(partial(examples.choose_restaurant_by_softmax, alpha)).prob("french") for alpha in alphas
    ]
    diner_axes.plot(alphas, french_probabilities, color=COLOURS[2])
    diner_axes.set(title="The diner picks French", xlabel="rationality α", ylabel="probability")
    figure.savefig(path)
