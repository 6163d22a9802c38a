"""Section 1: the paper's Table 1, for every method."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

import numpy as np

from sips_up.evaluation.comparison import summarise_records
from sips_up.evaluation.metrics import compute_scores
from sips_up.experiments.paper import reproduction
from sips_up.experiments.paper.episodes import DOMAINS, SPLITS, Episode, group_by_domain
from sips_up.experiments.paper.published import PAPER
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
from sips_up.experiments.paper.reproduction import BOTH_SPLITS, COSTS, QUARTILES
from sips_up.experiments.paper.trials import MethodSetup, ResultCache, create_study_setup
from sips_up.plots.comparison import comparison_figure
from sips_up.recognition.result import Result

REPEATED_METHODS = ("sips", "sips-paper")
SLOW_METHODS = ("prp", "birl")
_METHODS = (*REPEATED_METHODS, *SLOW_METHODS, "birl-oracle", "landmarks")
_MEASURES = {"p": "p", "top1": "ties_win", "precision": "precision"}  # maps result keys to fields of `Scores`
_HEADINGS = {"p": "P", "top1": "Top-1", "precision": "Precision"}

_DESCRIPTION = (
    "P is the posterior of the true goal at each quartile of a trajectory. Top-1 counts a tie for "
    "first place as a win, as the paper does; precision gives 1/k for a tie among k goals. Costs "
    "are CPU time: start-up (C0), each step (MC), and each step with start-up spread over them "
    "(AC); N counts search nodes, or Bayesian IRL's states or iterations, for a trajectory. birl "
    "solves a world exactly if it is small enough; the “sampled” rows never do, and take the "
    "paper's numbers of iterations. An oracle sees the whole trajectory in advance."
)

type Runs = list[list[Result]]  # [seed][episode]


def build_section(
    episodes: Sequence[Episode],
    seed: int,
    seed_count: int,
    slow_methods: Collection[str],
    result_cache: ResultCache,
    uses_authors_data: bool,
) -> Section:
    """Return the report's accuracy and cost section for `episodes`, with `seed_count` runs of `REPEATED_METHODS`.

    A method in `SLOW_METHODS` is skipped in a domain unless it is in `slow_methods` or `result_cache` has imported all
    its records. Unless `uses_authors_data`, the section notes that the published figures are for other problems.
    """
    rows, summaries, skipped_domains = [], [], defaultdict(list)
    for domain, domain_episodes in group_by_domain(episode for episode in episodes if episode.split in SPLITS).items():
        for name, setup in _iterate_setups(domain):
            runs: Runs
            if setup.method not in SLOW_METHODS:
                repeats = range(seed_count if name in REPEATED_METHODS else 1)
                runs = [
                    [setup.run_episode(episode, seed * seed_count + repeat) for episode in domain_episodes]
                    for repeat in repeats
                ]
            elif results := result_cache.get_or_compute_results(
                f"{name}-{domain}", setup, domain_episodes, setup.method in slow_methods
            ):
                runs = [results]
            else:
                skipped_domains[setup.method].append(DOMAINS[domain])
                continue
            for split in (BOTH_SPLITS, *SPLITS):
                if indices := [i for i, episode in enumerate(domain_episodes) if split in (BOTH_SPLITS, episode.split)]:
                    split_runs = [[run[i] for i in indices] for run in runs]
                    rows.append({"domain": domain, "split": split, "method": name, **summarise_runs(split_runs)})
            if name in _METHODS:
                # Some domains have a single problem, so trajectories are what is resampled.
                records = [run_result.record() | {"problem": str(i)} for i, run_result in enumerate(runs[0])]
                summaries.append(summarise_records(records, DOMAINS[domain]))

    section = Section("Accuracy and cost", _DESCRIPTION, _format_findings(rows), {"accuracy": rows})
    section.findings += [
        f"{method} was not run on: {join_items(dict.fromkeys(domains))}. Add --slow {method}."
        for method, domains in skipped_domains.items()
    ]
    if summaries:
        caption = "Both kinds of trajectory, first seed. Bars are 95% intervals."
        section.exhibits.append(ReportFigure("accuracy", caption, comparison_figure(summaries)))
        section.exhibits += [_build_table(rows, split) for split in (BOTH_SPLITS, *SPLITS)]
        reproduction.add_published_comparison(section, rows, uses_authors_data)
    return section


def _iterate_setups(domain: str) -> Iterator[tuple[str, MethodSetup]]:
    """Yield the name and setup of each method for `domain`, including Bayesian IRL at the paper's iteration counts."""
    yield from ((name, create_study_setup(name)) for name in _METHODS)
    for name, row in PAPER.get(domain, {}).items():
        if (method := name.removesuffix("-sampled")) != name:
            yield name, MethodSetup(method, {"state_limit": 0, "iterations": row.nodes})


def summarise_runs(runs: Runs) -> Row:
    """Return each metric's mean over the [seed][episode] results `runs`, with two standard deviations.

    The key suffix _sd is over episodes and _seed_sd over seeds; each is NaN if there is only one.
    """
    metrics = [[_compute_metrics(result) for result in run] for run in runs]
    row: Row = {"trajectories": len(runs[0]), "seeds": len(runs)}
    for name in metrics[0][0]:
        table = np.array([[values[name] for values in run] for run in metrics])
        row[name] = table.mean()
        has_multiple_trajectories = len(runs[0]) > 1
        row[f"{name}_sd"] = np.sqrt(table.var(axis=1, ddof=1).mean()) if has_multiple_trajectories else np.nan
        row[f"{name}_seed_sd"] = table.mean(axis=1).std(ddof=1) if len(runs) > 1 else np.nan
    return row


def _compute_metrics(result: Result) -> dict[str, float]:
    """Return the accuracy of `result` at each quartile, its CPU times in seconds, and its node count."""
    result_scores, step_seconds = compute_scores(result), result.step_seconds
    return {
        **{
            f"{name}_{quartile}": getattr(result_scores, field)[index]
            for (name, field), (index, quartile) in product(_MEASURES.items(), enumerate(QUARTILES))
        },
        "start_seconds": result.start_seconds,
        "marginal_seconds": sum(step_seconds) / len(step_seconds),
        "average_seconds": (result.start_seconds + sum(step_seconds)) / len(step_seconds),
        "nodes": result.nodes,
    }


def _format_findings(rows: Sequence[Row]) -> list[str]:
    """Return one sentence that names, for each domain in `rows`, the method with the highest true-goal posterior.

    Oracle methods, which see the whole trajectory in advance, are excluded.
    """

    def compute_mean_p(row: Row) -> float:
        """Return the true goal's posterior in `row`, averaged over the three quartiles."""
        return float(np.mean([row[f"p_{quartile}"] for quartile in QUARTILES]))

    best_methods = []
    for domain, title in DOMAINS.items():
        domain_rows = [row for row in rows if (row["domain"], row["split"]) == (domain, BOTH_SPLITS)]
        if online_rows := [row for row in domain_rows if "oracle" not in row["method"]]:
            best_row, sips_row = max(online_rows, key=compute_mean_p), online_rows[0]
            suffix = "" if best_row is sips_row else f" (sips {format_fraction(compute_mean_p(sips_row))})"
            best_methods.append(
                f"{title}, {best_row['method']} with {format_fraction(compute_mean_p(best_row))}{suffix}"
            )
    return [f"The highest P over the three quartiles, oracles aside: {join_items(best_methods)}."]


def _build_table(rows: Sequence[Row], split: str) -> ReportTable:
    """Return the accuracy and cost table (the paper's Table 1) of the `rows` whose trajectory type is `split`.

    `split` is "optimal", "suboptimal" or `BOTH_SPLITS`; only the last is shown expanded.
    """
    groups = defaultdict(list)
    for row in rows:
        if row["split"] == split:
            cells = [Cell(row["method"])]
            for name in map("_".join, product(_MEASURES, QUARTILES)):
                deviations = [row[f"{name}_sd"], row[f"{name}_seed_sd"]][: min(row["seeds"], 2)]
                cells.append(Cell(format_fraction(row[name]), " / ".join(map(format_fraction, deviations))))
            for name in COSTS:
                scale = 1 if name == "nodes" else 1000
                cells.append(Cell(format_number(scale * row[name]), format_number(scale * row[f"{name}_sd"])))
            groups[f"{DOMAINS[row['domain']]}: {row['trajectories']} trajectories"].append(cells)
    header = [
        "Method",
        *(f"{name} {quartile.upper()}" for name in _HEADINGS.values() for quartile in QUARTILES),
        *(label if name == "nodes" else f"{label} (ms)" for name, label in COSTS.items()),
    ]
    caption = (
        "Table 1, optimal and suboptimal trajectories together. Under each mean is its standard "
        f"deviation over trajectories and, after the stroke, over {rows[0]['seeds']} seeds."
        if split == BOTH_SPLITS
        else f"Table 1, {split} trajectories alone"
    )
    return ReportTable(caption, header, groups, is_collapsed=split != BOTH_SPLITS)
