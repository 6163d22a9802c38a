"""Section 3: accuracy at Q3 when the observed agent is not the assumed one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sips_up.evaluation.metrics import average_over_domains, compute_quartile_rows, compute_scores
from sips_up.experiments.paper.episodes import (
    DOMAINS,
    MAX_STEPS,
    Episode,
    create_paper_simulator,
    derive_seed,
    group_by_domain,
)
from sips_up.experiments.paper.published import ROBUSTNESS
from sips_up.experiments.paper.report import (
    Cell,
    ReportFigure,
    ReportTable,
    Row,
    Section,
    format_fraction,
    group_by_fields,
    join_items,
)
from sips_up.experiments.paper.trials import create_study_setup
from sips_up.plots.style import COLOURS, new_figure
from sips_up.probability.weights import Floats

# How each observed agent differs from the one that the paper assumes.
AGENTS: dict[str, dict[str, Any]] = {
    "matched": {},
    "r 1": {"failures": 1},
    "r 4": {"failures": 4},
    "q 0.8": {"continue_prob": 0.8},
    "q 0.9": {"continue_prob": 0.9},
    "γ 0.5": {"search_noise": 0.5},
    "γ 0.02": {"search_noise": 0.02},
    "FF": {"heuristic": "ff"},
    "goal count": {"heuristic": "goal-count"},
    "Boltzmann": {"agent": "boltzmann", "temperature": 1 / 50, "respect_costs": True},
    "optimal": {"agent": "optimal", "respect_costs": True},
}
ALL_DOMAINS = "all"
_METHODS = ("sips", "sips-paper")
_TITLES = {**DOMAINS, ALL_DOMAINS: "Mean over domains"}
_DESCRIPTION = (
    "sips-paper assumes an agent with r 2, q 0.95, γ 0.1 and the heuristic h_add; sips has "
    "the agent paper. "
    "Each column simulates {samples} trajectories a domain of an agent that differs as "
    "named, for at most {steps} steps, and both methods see the same ones. The Boltzmann agent has "
    "α 50. The paper's figures count a tie as a win, so they compare with top-1 and not with "
    "precision; in the mazes the paper assumes Manhattan distance, where h_add is maze distance."
)


def build_section(episodes: Sequence[Episode], seed: int, sample_count: int) -> Section:
    """Return the report section on accuracy when the observed agent differs from the assumed one.

    Each of `AGENTS` is simulated `sample_count` times per domain, on the tasks and goals of `episodes`.
    """
    domains, rows = group_by_domain(episodes), []
    trials = {
        (domain, agent): np.array(list(_run_trials(domain_episodes, agent, sample_count, seed)))
        for domain, domain_episodes in domains.items()
        for agent in AGENTS
    }
    for group in [*domains, *[ALL_DOMAINS] * (len(domains) > 1)]:
        pooled_domains = list(domains) if group == ALL_DOMAINS else [group]
        rows += [
            summarise_trials({domain: trials[domain, agent] for domain in pooled_domains}, group, agent)
            for agent in AGENTS
        ]
    caption = "Precision at Q3: sips less sips-paper. Bars are two standard errors."
    return Section(
        "Robustness",
        _DESCRIPTION.format(samples=sample_count, steps=MAX_STEPS),
        format_findings(rows),
        {"robustness": rows},
        [ReportFigure("robustness", caption, _plot_differences(rows)), _build_table(rows)],
    )


def _run_trials(episodes: Sequence[Episode], agent: str, sample_count: int, seed: int) -> Iterator[Floats]:
    """Simulate `AGENTS[agent]` `sample_count` times on the tasks and goals of `episodes`, and yield each run's scores.

    They are the precision of sips and of sips-paper after three quarters of the run, the top-1 accuracy of each at that
    step, and whether the agent reached its goal.
    """
    templates = list({(episode.task, episode.goal): episode for episode in episodes}.values())
    order = np.random.default_rng(seed).permutation(len(templates)).tolist()
    for index, count in Counter(islice(cycle(order), sample_count)).items():
        template = templates[index]
        simulator = create_paper_simulator(template.task, derive_seed(seed, template.name, agent), **AGENTS[agent])
        for repeat in range(count):
            trajectory = simulator.run(template.goal)
            observations = trajectory.observations[: compute_quartile_rows(len(trajectory.states))[2]]
            episode = template._replace(observations=observations, path=Path(f"{agent}-{index}-{repeat}"))
            sips_scores, paper_scores = (
                compute_scores(create_study_setup(name).run_episode(episode, seed), [-1]) for name in _METHODS
            )
            reached = [trajectory.outcome == "reached"]
            yield np.r_[
                sips_scores.precision, paper_scores.precision, sips_scores.ties_win, paper_scores.ties_win, reached
            ]


def summarise_trials(trials: dict[str, Floats], group: str, agent: str) -> Row:
    """Return a row of the mean scores in `trials`, and the paired difference in precision of sips minus sips-paper.

    `trials` maps each domain to the stacked rows of `_run_trials`, and domains are weighted equally. The row is
    labelled with `group`, a domain name or `ALL_DOMAINS`, and with `agent`, a key of `AGENTS`.
    """
    table = np.concatenate(list(trials.values()))
    domains = [domain for domain, domain_trials in trials.items() for _ in domain_trials]
    mean, error = average_over_domains(np.c_[table, table[:, 0] - table[:, 1]], domains)
    names = ("sips_precision", "sips_paper_precision", "sips_top1", "sips_paper_top1", "reached")
    return {
        "domain": group,
        "agent": agent,
        "trajectories": len(table),
        **dict(zip(names, mean, strict=False)),
        "difference": mean[-1],
        "difference_se": error[-1],
        "behind": bool(mean[-1] < -2 * error[-1]),
        "published_top1": ROBUSTNESS.get(group, {}).get(agent, np.nan),
    }


def format_findings(rows: Sequence[Row]) -> list[str]:
    """Return sentences that compare sips with sips-paper in `rows`, and both with the published top-1."""

    def format_row(row: Row) -> str:
        """Return the domain and observed agent of `row`, with its difference in precision ± standard error."""
        difference = f"{format_fraction(row['difference'], '+')} ± {format_fraction(row['difference_se'])}"
        return f"{_TITLES[row['domain']]}, {row['agent']} ({difference})"

    domain_rows = [row for row in rows if row["domain"] != ALL_DOMAINS]
    worse_rows = [row for row in domain_rows if row["behind"]]
    better_count = sum(row["difference"] > 2 * row["difference_se"] for row in domain_rows)
    findings = [
        f"The precision of sips is at or above that of sips-paper, within two standard errors, "
        f"in {len(domain_rows) - len(worse_rows)} of {len(domain_rows)} columns, and above it by more than that in "
        f"{better_count}. "
        + (
            f"It is behind in: {join_items(map(format_row, worse_rows))}."
            if worse_rows
            else f"The least difference is in {format_row(min(domain_rows, key=lambda row: row['difference']))}."
        )
    ]
    if published_rows := [row for row in domain_rows if not np.isnan(row["published_top1"])]:
        published_top1, paper_top1, sips_top1 = (
            np.array([row[key] for row in published_rows]) for key in ("published_top1", "sips_paper_top1", "sips_top1")
        )
        worst_row = published_rows[np.abs(paper_top1 - published_top1).argmax()]
        findings.append(
            f"Over the {len(published_rows)} published columns, "
            f"top-1 is {format_fraction(published_top1.mean())} in the paper, "
            f"{format_fraction(paper_top1.mean())} for sips-paper and {format_fraction(sips_top1.mean())} for sips. "
            f"sips-paper is farthest from the paper in {_TITLES[worst_row['domain']]}, "
            f"{worst_row['agent']}: {format_fraction(worst_row['sips_paper_top1'])} against "
            f"{format_fraction(worst_row['published_top1'])}."
        )
    return findings


def _group_by_title(rows: Sequence[Row]) -> dict[str, Sequence[Row]]:
    """Return `rows` grouped by the display title of their domain."""
    return {_TITLES[domain]: group for (domain,), group in group_by_fields(rows, "domain").items()}


def _build_table(rows: Sequence[Row]) -> ReportTable:
    """Return the report table of `rows`, with a group for each domain and a column for each observed agent."""

    def format_row(label: str, key: str, group: Sequence[Row]) -> list[Cell]:
        """Return a table row of `label`, then the metric `key` of each observed agent's row in `group`."""
        return [Cell(label), *(Cell(format_fraction(row[key])) for row in group)]

    groups = {}
    for title, group in _group_by_title(rows).items():
        differences = (
            Cell(format_fraction(row["difference"], "+"), f"± {format_fraction(row['difference_se'])}", row["behind"])
            for row in group
        )
        groups[title] = [
            format_row("precision, sips", "sips_precision", group),
            format_row("precision, sips-paper", "sips_paper_precision", group),
            [Cell("paired difference"), *differences],
            format_row("top-1, sips", "sips_top1", group),
            format_row("top-1, sips-paper", "sips_paper_top1", group),
            *[format_row("top-1, the paper", "published_top1", group)] * (group[0]["domain"] in ROBUSTNESS),
            format_row("agents that reach their goal", "reached", group),
        ]
    caption = "Accuracy at Q3. Marked: sips is behind by more than two standard errors."
    return ReportTable(caption, ["Observed agent", *AGENTS], groups)


def _plot_differences(rows: Sequence[Row]) -> Figure:
    """Return a figure of the precision of sips minus that of sips-paper in `rows`, by domain and observed agent."""
    groups = _group_by_title(rows)
    figure = new_figure(1 + 2 * len(groups), 3.4)
    axes = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for ax, (title, group) in zip(axes, groups.items(), strict=True):
        ax.axvline(0, color="#9AA1AC", linewidth=0.8)
        error_bars = [2 * row["difference_se"] for row in group]
        ax.errorbar([row["difference"] for row in group], list(AGENTS), xerr=error_bars, fmt="o", c=COLOURS[2])
        ax.set_title(title, fontsize=10)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    return figure
