"""Section 4: ablations of the particle count and rejuvenation moves of sips-paper, and of the components of sips."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sips_up.agents import Kind
from sips_up.agents.presets import PAPER_AGENT
from sips_up.evaluation.metrics import average_over_domains, compute_log_loss, compute_scores
from sips_up.experiments.paper.episodes import DOMAINS, Episode, group_by_domain, sample_in_order
from sips_up.experiments.paper.report import (
    Cell,
    ReportFigure,
    ReportTable,
    Row,
    Section,
    format_fraction,
    format_number,
    join_items,
)
from sips_up.experiments.paper.trials import MethodSetup, create_study_setup
from sips_up.plots.style import COLOURS, MARKERS, new_figure
from sips_up.probability.weights import Floats

ALL_DOMAINS = "all"
PARTICLE_COUNTS = (1, 3, 10, 30, 100)
_MEASURES = ("p", "precision", "log_loss", "lost", "ms_per_step")
_LOST_THRESHOLD = 1e-3
_TITLES = {
    "particles": "Particles of sips-paper",
    "moves": "Resampling and rejuvenation in sips-paper",
    "ingredients": "Ingredients of sips",
}
_DESCRIPTION = (
    "Each variant sees the same {count} trajectories, scripted ones included, and is compared with "
    "the first row of its group trajectory by trajectory. P, precision and log loss are means over "
    "the three quartiles, and then over domains. “Lost” is how often the true goal is under "
    "{lost} at Q3; log loss is infinite if it was ever ruled out."
)


def build_variants() -> dict[str, dict[str, MethodSetup]]:
    """Return the method setups by group and variant name. The first variant of each group is its baseline."""

    def configure_paper(**settings: Any) -> MethodSetup:
        """Return the setup of `sips-paper` at the published settings, updated by `settings`."""
        return create_study_setup("sips-paper", **settings)

    def vary_agent(**changes: Any) -> MethodSetup:
        """Return the setup of `sips` with the field values `changes` in `PAPER_AGENT`."""
        return create_study_setup("sips", agent=replace(PAPER_AGENT, **changes))

    def vary_policies(**changes: Any) -> MethodSetup:
        """Return the setup of `sips` with the field values `changes` in each short-sighted policy (`Kind`)."""
        bounded_policies = (policy for policy in PAPER_AGENT.kinds if isinstance(policy, Kind))
        return vary_agent(kinds=tuple(replace(policy, **changes) for policy in bounded_policies))

    ablations = {
        "no far-sighted kind": vary_agent(far_sighted=None),
        "only the first short-sighted kind": vary_agent(kinds=PAPER_AGENT.kinds[:1]),
        "no change of kind": vary_agent(kind_change_prob=0),
        "no change of mind": vary_agent(goal_change_prob=0),
        "almost no slips": vary_agent(slip_prob=1e-9),
        "no dropping of plans": vary_policies(drop_prob=0),
        "the paper's search noise": vary_policies(search_noise=Kind.search_noise),
        "one search a goal": create_study_setup("sips", runs=1),
        "no goal set aside": create_study_setup("sips", negligible=0),
    }
    particle_counts = (count for count in PARTICLE_COUNTS if count != 10)
    return {
        "particles": {"10 a goal": configure_paper()}
        | {f"{count} a goal": configure_paper(particles_per_goal=count) for count in particle_counts},
        "moves": {
            "resampling alone": configure_paper(),
            "no resampling": configure_paper(resample_below=0),
            "the goal move": configure_paper(goal_moves=1),
            "the replanning move": configure_paper(replan_moves=1),
            "both moves": configure_paper(goal_moves=1, replan_moves=1),
        },
        "ingredients": {"sips": create_study_setup("sips")}
        | {name: setup for name, setup in ablations.items() if setup != vary_agent()},
    }


def build_section(episodes: Sequence[Episode], seed: int, sample_count: int) -> Section:
    """Return the ablation section, from running every variant on up to `sample_count` of `episodes` per domain."""
    sampled_episodes = [
        episode
        for group in group_by_domain(episodes).values()
        for episode in sample_in_order(group, sample_count, seed)
    ]
    domains = np.array([episode.domain for episode in sampled_episodes])
    rows: list[Row] = []
    tables: dict[str, Floats] = {}
    for group, setups in build_variants().items():
        for name, setup in setups.items():
            if repr(setup) not in tables:
                tables[repr(setup)] = np.array([_measure_episode(setup, episode, seed) for episode in sampled_episodes])
            table, baseline = tables[repr(setup)], tables[repr(next(iter(setups.values())))]
            for domain in (ALL_DOMAINS, *group_by_domain(sampled_episodes)):
                mask = (domains == domain) | (domain == ALL_DOMAINS)
                labels = {"group": group, "variant": name, "domain": domain}
                rows.append(labels | summarise_variant(table[mask], baseline[mask], domains[mask].tolist()))
    groups = {
        group: [row for row in rows if (row["group"], row["domain"]) == (group, ALL_DOMAINS)] for group in _TITLES
    }
    return Section(
        "Ablations",
        _DESCRIPTION.format(count=len(sampled_episodes), lost=_LOST_THRESHOLD),
        [format_finding(_TITLES[group], group_rows) for group, group_rows in groups.items()],
        {"ablations": rows},
        [
            ReportFigure(
                "ablations", "Bars are two standard errors. A lower log loss is better.", _plot_ablations(rows, groups)
            ),
            ReportTable(
                "Under a mean is its paired difference from the group's first row, with the "
                "standard error. Marked: over two standard errors. ablations.csv has each domain.",
                ["Variant", "P", "Precision", "Log loss", "Lost", "ms a step"],
                {_TITLES[group]: [*map(_format_cells, group_rows)] for group, group_rows in groups.items()},
            ),
        ],
    )


def _measure_episode(setup: MethodSetup, episode: Episode, seed: int) -> list[float]:
    """Run `setup` on `episode`, and return the values of `_MEASURES`.

    They are the true goal's posterior, the precision and the log loss, each a mean over the three quartiles; whether
    that posterior is under `_LOST_THRESHOLD` at the third; and the ms per step, start-up included.
    """
    result = setup.run_episode(episode, seed)
    episode_scores = compute_scores(result)
    seconds = result.start_seconds + sum(result.step_seconds)
    return [
        episode_scores.p[:3].mean(),
        episode_scores.precision[:3].mean(),
        compute_log_loss(result),
        episode_scores.p[2] < _LOST_THRESHOLD,
        1000 * seconds / len(result.step_seconds),
    ]


def summarise_variant(table: Floats, baseline: Floats, domains: Sequence[str]) -> Row:
    """Return the mean of each metric in `table`, and its paired difference from `baseline` with a standard error.

    Both arrays are [episode, metric]. `domains` has each episode's domain, and domains are weighted equally.
    """
    with np.errstate(invalid="ignore"):  # the difference of two infinite losses is NaN
        means, changes = (average_over_domains(values, domains) for values in (table, table - baseline))
    row: Row = {"trajectories": len(table)}
    for index, name in enumerate(_MEASURES):
        row[name] = means.mean[index]
        row[f"{name}_change"], row[f"{name}_change_se"] = changes.mean[index], changes.error[index]
    return row


def _is_significant(row: Row, measure: str) -> bool:
    """Return whether `measure` in `row` differs from the baseline by over two standard errors, which must exceed 0."""
    return bool(abs(row[f"{measure}_change"]) > 2 * row[f"{measure}_change_se"] > 0)


def _format_change(row: Row, measure: str) -> str:
    """Return the difference of `measure` in `row` from the baseline as "change ± standard error".

    Return "" if the standard error is 0 or NaN.
    """
    change, error = row[f"{measure}_change"], row[f"{measure}_change_se"]
    return f"{format_fraction(change, '+', 3)} ± {format_fraction(error, digits=3)}" if error > 0 else ""


def format_finding(title: str, rows: Sequence[Row]) -> str:
    """Return text, led by `title`, on which variants in `rows` differ significantly from the baseline, `rows[0]`."""
    text = f"{title}, beside “{rows[0]['variant']}”."
    insignificant = {row["variant"]: row for row in rows[1:]}
    for label, measure, sign in (
        ("P is lower", "p", -1),
        ("P is higher", "p", 1),
        ("Log loss is worse", "log_loss", 1),
        ("Log loss is better", "log_loss", -1),
    ):
        if significant := [
            row for row in rows if _is_significant(row, measure) and sign * row[f"{measure}_change"] > 0
        ]:
            text += f" {label} with: "
            text += join_items(f"{row['variant']} ({_format_change(row, measure)})" for row in significant) + "."
            insignificant = {name: row for name, row in insignificant.items() if row not in significant}
    return text + (f" No clear change with: {join_items(insignificant)}." if insignificant else "")


def _format_cells(row: Row) -> list[Cell]:
    """Return the table cells of a variant's `row`, with significant changes highlighted."""
    return [
        Cell(row["variant"]),
        *(
            Cell(format_fraction(row[measure]), _format_change(row, measure), _is_significant(row, measure))
            for measure in _MEASURES[:-1]
        ),
        Cell(format_number(row["ms_per_step"])),
    ]


def _plot_ablations(rows: Sequence[Row], groups: dict[str, list[Row]]) -> Figure:
    """Return a figure of the true goal's posterior by particle count, and of the other variants' changes from baseline.

    `rows` has a row for each variant and domain. `groups` has each variant group's rows for all domains pooled.
    """
    figure = new_figure(11, 3.8)
    particle_axes, *change_axes = figure.subplots(1, 3, width_ratios=[1.3, 1, 1])
    probabilities = {(row["variant"], row["domain"]): row["p"] for row in rows}
    for (domain, title), colour, marker in zip(DOMAINS.items(), COLOURS, MARKERS, strict=False):
        if ("sips", domain) in probabilities:
            curve = [probabilities[f"{count} a goal", domain] for count in PARTICLE_COUNTS]
            particle_axes.semilogx(PARTICLE_COUNTS, curve, marker=marker, color=colour, label=title)
            particle_axes.axhline(probabilities["sips", domain], color=colour, linestyle=":")
    particle_axes.set_xticks(PARTICLE_COUNTS, map(str, PARTICLE_COUNTS))
    particle_axes.minorticks_off()
    particle_axes.set(xlabel="particles a goal (dotted: sips)", ylabel="P", ylim=(0, 1))
    particle_axes.legend(frameon=False, fontsize=8, loc="lower right")
    variant_groups = groups["moves"][1:], groups["ingredients"][1:]
    for ax, group_rows, measure, label in zip(
        change_axes, variant_groups, ("p", "log_loss"), ("P", "log loss"), strict=True
    ):
        ax.axvline(0, color="#9AA1AC", linewidth=0.8)
        values, errors = ([row[f"{measure}_change{suffix}"] for row in group_rows] for suffix in ("", "_se"))
        names = [row["variant"] for row in group_rows]
        ax.errorbar(values, names, xerr=2 * np.array(errors), fmt="o", color=COLOURS[2])
        ax.set(xlabel=f"change in {label}", ylim=(len(group_rows) - 0.5, -0.5))
    for ax, title in zip(figure.axes, ("Particles", "Moves", "sips"), strict=True):
        ax.set_title(title, fontsize=10)
        ax.spines[["top", "right"]].set_visible(False)
    return figure
