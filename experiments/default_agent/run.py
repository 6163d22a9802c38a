"""Fit the default agent's types (`Disposition`), and score each domain with a fit that excludes it."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from sips_up.agents.mixture import Agent, Disposition
from sips_up.agents.presets import DEFAULT_AGENT, write_agent
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.experiments.default_agent.fitting import build_objective, compute_listed_goal_posteriors, record_episodes
from sips_up.experiments.default_agent.populations import (
    Episode,
    data_option,
    read_episodes,
    sample_option,
    summarise_posteriors,
)

# Every fit starts from these round values. A feature weight that an agent type omits here is not fitted.
INITIAL_AGENT = replace(
    DEFAULT_AGENT,
    fickle_prior=0.5,
    goal_change_prob=0.6,
    dispositions=(
        Disposition(0.0, likelihood=0.5, next_step=0.1, arrival=0.5, waste=0.1, fresh_waste=1, dead_end=1),
        Disposition(1.0, likelihood=1, fresh_waste=1, dead_end=1),
        Disposition(0.03, likelihood=0.1, next_step=2, dead_end=1),
        Disposition(0.03, likelihood=0, next_step=0.1, plan_share=2, waste=0.1, fresh_waste=2),
    ),
)


def get_domain_family(episode: Episode) -> str:
    """Return the first five letters of `episode.domain`, which variants like block-words and blocks-world share."""
    return episode.domain[:5]


def round_parameters(agent: Agent) -> Agent:
    """Return a copy of `agent` with its fitted parameters rounded to two significant digits, or to 0 if tiny.

    The threshold is a magnitude of 0.001.
    """

    def round_value(value: float) -> float:
        """Return `value` to two significant digits, or 0 if its magnitude is at most 0.001."""
        return float(f"{value:.2g}") if abs(value) > 1e-3 else 0.0

    agent_types = [
        Disposition(**{name: round_value(value) for name, value in asdict(agent_type).items()})
        for agent_type in agent.dispositions
    ]
    switching_prior = round_value(agent.fickle_prior)
    change_probability = round_value(agent.goal_change_prob)
    return replace(
        agent, dispositions=tuple(agent_types), fickle_prior=switching_prior, goal_change_prob=change_probability
    )


@click.command(help=__doc__)
@data_option
@sample_option
@click.option("--folds", default=5, type=click.IntRange(min=0), show_default=True)
@click.option("--rounds", default=120, type=click.IntRange(min=1), show_default=True)
@out_option
@seed_option
def command(data: Path, sample: int | None, folds: int, rounds: int, out: Path, seed: int) -> None:
    """Fit the default agent to `data` in up to `rounds` iterations, and write it and its scores to `out`.

    `folds` is the number of cross-validation folds over domains; under 2 skips cross-validation.
    """
    recorded = record_episodes(read_episodes(data, sample), DEFAULT_AGENT, seed)
    episodes = [episode for episode, _ in recorded]
    agent = build_objective(recorded).fit_agent(INITIAL_AGENT, rounds)
    results: dict[str, Any] = {
        "fitted": summarise_posteriors(episodes, compute_listed_goal_posteriors(recorded, agent))
    }
    families = sorted({get_domain_family(episode) for episode in episodes})
    held_out_posteriors = {}
    for fold in range(min(folds, len(families)) if len(families) > 1 < folds else 0):
        held_out_families = families[fold::folds]
        training_objective = build_objective(
            [pair for pair in recorded if get_domain_family(pair[0]) not in held_out_families]
        )
        posteriors = compute_listed_goal_posteriors(recorded, training_objective.fit_agent(INITIAL_AGENT, rounds))
        for index, episode in enumerate(episodes):
            if get_domain_family(episode) in held_out_families:
                held_out_posteriors[index] = posteriors[index]
    if held_out_posteriors:
        results["left_out"] = summarise_posteriors(
            episodes, [held_out_posteriors[index] for index in sorted(held_out_posteriors)]
        )
    write_results(out, results)
    write_agent(agent, out / "agent.json")
    rounded_agent = round_parameters(agent)
    click.echo(f"fickle_prior={rounded_agent.fickle_prior}, goal_change_prob={rounded_agent.goal_change_prob}")
    click.echo("\n".join(map(str, rounded_agent.dispositions)))
    click.echo((out / "results.json").read_text(encoding="utf-8"))
