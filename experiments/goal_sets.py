"""Score the plausible goals against reference sets, and fit the plausibility threshold.

A case's reference set holds the goals that have an optimal plan with the observations as a subsequence (Santos et al.,
AAAI 2021). The threshold is fitted on the public cases, on cases generated from the bundled problems, and on both.
Posteriors are cached in --out for reruns.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from sips_up import pddl
from sips_up.errors import InputError, LimitError
from sips_up.evaluation.metrics import average_over_domains, compute_set_scores
from sips_up.experiments.benchmark.cases import Entry, group_by_task, sample_option, sample_per_group
from sips_up.experiments.benchmark.run import load_or_compute_results
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    seed_option,
    write_results,
)
from sips_up.generation.benchmark import generate
from sips_up.loading import Case, find_cases, load_task, read_case
from sips_up.loading.cases import find_solution_goal_indices, read_solution
from sips_up.planning.search.breadth_first import enumerate_states
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.plausible import PLAUSIBILITY_THRESHOLD, find_plausible_goals

THRESHOLD_FRACTIONS = sorted({*(np.arange(1, 17) / 20).tolist(), PLAUSIBILITY_THRESHOLD})
GENERATED_DOMAINS = ("block-words", "doors-keys-gems", "taxi")  # their states can be enumerated
_MAX_STATES = 1_000_000

type Edges = list[tuple[int, str, int]]  # a state, an action and the next state


def find_optimal_edges(task: Task) -> list[Edges]:
    """Return, for each goal of `task`, the (state index, action name, next state index) edges of all its optimal plans.

    Edges are sorted by cost from the initial state, which has index 0. Raise LimitError above `_MAX_STATES` states.
    """
    graph = enumerate_states(task, _MAX_STATES)
    state_count = len(graph.states)
    sources = np.repeat(np.arange(state_count), np.diff(graph.offsets))
    # A sparse array would add up parallel edges, so keep the cheapest of each.
    cost_order = np.argsort(graph.costs, kind="stable")
    _, first_indices = np.unique((sources * state_count + graph.targets)[cost_order], return_index=True)
    unique_edges = cost_order[first_indices]
    matrix = csr_array(
        (graph.costs[unique_edges], (sources[unique_edges], graph.targets[unique_edges])), (state_count, state_count)
    )
    cost_from_start = dijkstra(matrix, indices=0)
    reverse_matrix = matrix.T.tocsr()
    edges_by_goal = []
    for goal_mask in graph.goals.T:
        cost_to_go = dijkstra(reverse_matrix, indices=np.flatnonzero(goal_mask), min_only=True)
        path_costs = cost_from_start[sources] + graph.costs + cost_to_go[graph.targets]
        edges = np.flatnonzero(path_costs <= cost_to_go[0] + 1e-6)
        edges_by_goal.append(
            [
                (int(sources[edge]), task.actions[graph.actions[edge]].name, int(graph.targets[edge]))
                for edge in sorted(edges, key=lambda edge: cost_from_start[sources[edge]])
            ]
        )
    return edges_by_goal


def contains_subsequence(edges: Edges, observed_actions: Sequence[str]) -> bool:
    """Return whether some path from state 0 through `edges` has `observed_actions` as a subsequence.

    `edges` are (state index, action name, next state index), in topological order. Greedy matching is optimal, so one
    match length per state suffices.
    """
    match_lengths = {0: 0}
    for source, action, target in edges:
        length = match_lengths[source]
        length += length < len(observed_actions) and observed_actions[length] == action
        match_lengths[target] = max(match_lengths.get(target, 0), length)
    return max(match_lengths.values()) == len(observed_actions)


def generate_cases(output_directory: Path, seed: int, count: int) -> Iterator[Path]:
    """Write cases from `count` optimal plans per goal of the bundled problems to `output_directory`; yield the paths.

    Each case gets a .solution file of the goals that have an optimal plan consistent with its observations. Tasks with
    over `_MAX_STATES` states are skipped.
    """
    for name in GENERATED_DOMAINS:
        problems = sorted((pddl.ROOT / name / "problems").glob("*.pddl"))
        options: dict[str, Any] = {"candidates": 8, "count": count, "seed": seed}
        benchmark = generate(pddl.ROOT / name / "domain.pddl", problems, output_directory, agent="optimal", **options)
        for group in group_by_task(map(_read_entry, benchmark.cases)):
            try:
                _write_solutions([entry.case for entry in group if read_solution(entry.case.path) is None])
            except LimitError:
                continue
            yield from (entry.case.path for entry in group)


def _write_solutions(cases: Sequence[Case]) -> None:
    """Write a .solution file beside each of `cases`, which must share a task.

    It lists the goals that have an optimal plan with the case's observations as a subsequence.
    """
    if cases:
        task = load_task(cases[0].domain, cases[0].problem, cases[0].goals)
        goal_edges = list(zip(task.goal_names, find_optimal_edges(task), strict=True))
    for case in cases:
        observed_actions = case.observations.text.splitlines()
        text = "".join(f"{goal}\n" for goal, edges in goal_edges if contains_subsequence(edges, observed_actions))
        case.path.with_suffix("").with_suffix(".solution").write_text(text, encoding="utf-8")


def _read_entry(path: Path) -> Entry:
    """Return the case at `path`, with the domain and percentage observed from its directories DOMAIN/PERCENT."""
    return Entry(path.parent.parent.name, path.parent.name, read_case(path))


def score_thresholds(entries: list[Entry], results_path: Path, seed: int) -> Floats:
    """Score the set of plausible goals of each of `entries` at each of `THRESHOLD_FRACTIONS`.

    Return a [case, threshold, metric] array. The metrics are accuracy (whether the set has the true goal), spread (its
    size) and agreement (its Jaccard index with the case's .solution). Posteriors are cached in `results_path`.
    """
    solutions = {}
    for group in group_by_task(entries):
        task = load_task(group[0].case.domain, group[0].case.problem, group[0].case.goals)
        for case in (entry.case for entry in group):
            if (solution := read_solution(case.path)) is None:
                raise InputError("the case has no .solution", str(case.path))
            solutions[case.path] = find_solution_goal_indices(task, solution)
    return np.array(
        [
            [
                compute_set_scores(
                    result,
                    solutions[entry.case.path],
                    find_plausible_goals(result.posteriors[-1], result.goal_ids, fraction),
                )
                for fraction in THRESHOLD_FRACTIONS
            ]
            for entry, result in zip(entries, load_or_compute_results(results_path, entries, seed), strict=True)
        ]
    )


def summarise_scores(entries: list[Entry], scores: Floats, is_public: np.ndarray) -> dict[str, Any]:
    """Return rows of mean `scores` for the default plausibility threshold, and for ones fitted on subsets of `entries`.

    `scores` is the [case, threshold, metric] array of `score_thresholds`. `is_public` has a flag for each entry: True
    for the public data set, and False for the generated cases.
    """
    domains = np.array([f"{entry.domain} {public}" for entry, public in zip(entries, is_public, strict=True)])
    levels = np.array([entry.level for entry in entries])

    def average_selected(values: Floats, mask: np.ndarray) -> Floats:
        """Return the mean of the per-case `values` where `mask` is True, with domains weighted equally."""
        return average_over_domains(values[mask], domains[mask]).mean

    def fit_threshold(mask: np.ndarray) -> int:
        """Return the index in `THRESHOLD_FRACTIONS` with the highest mean agreement on the cases in `mask`."""
        return int(average_selected(scores[:, :, 2], mask).argmax())

    def build_row(fraction: Any, values: Floats, mask: np.ndarray = is_public) -> dict[str, Any]:
        """Return the table row of the threshold `fraction`: the means of [case, metric] `values` within `mask`."""
        means = zip(("accuracy", "spread", "agreement"), average_selected(values, mask), strict=True)
        return {"share": fraction, "cases": int(mask.sum()), **dict(means)}

    best_indices = {
        "the default": THRESHOLD_FRACTIONS.index(PLAUSIBILITY_THRESHOLD),
        "fitted on both": fit_threshold(np.ones_like(is_public)),
        "fitted on the generated cases (held out)": fit_threshold(~is_public),
        "fitted on the public cases (in-sample)": fit_threshold(is_public),
    }
    table = {name: build_row(THRESHOLD_FRACTIONS[index], scores[:, index]) for name, index in best_indices.items()}
    index_by_domain = {domain: fit_threshold(domains != domain) for domain in set(domains[is_public])}
    held_out_scores = scores[np.arange(len(entries)), [index_by_domain.get(domain, 0) for domain in domains]]
    fractions_text = " ".join(f"{THRESHOLD_FRACTIONS[index]:g}" for index in sorted(set(index_by_domain.values())))
    table["fitted on all other domains (held out)"] = build_row(fractions_text, held_out_scores)
    default_scores = scores[:, best_indices["the default"]]
    for level in sorted(set(levels[is_public]), key=lambda name: (len(name), name)):
        mask = is_public & (levels == level)
        table[f"the default, {level}% seen"] = build_row(PLAUSIBILITY_THRESHOLD, default_scores, mask)
    table["the default, on the generated cases"] = build_row(PLAUSIBILITY_THRESHOLD, default_scores, ~is_public)
    return table


@click.command()
@out_option
@seed_option
@click.option("--data", required=True, type=DATA_DIRECTORY, help="The cases, or a directory with goal-sets/.")
@sample_option
def command(out: Path, data: Path, sample: int | None, seed: int) -> None:
    """Measure agreement with reference sets of goals, with `--gaps --finished`."""
    public_cases = find_cases([find_dataset_directory(data, "goal-sets").absolute()])
    public_cases = sample_per_group(public_cases, lambda path: path.parent, sample)
    logging.disable(logging.WARNING)  # goals generated by random walks cause warnings
    try:
        generated_cases = list(generate_cases(out.absolute() / f"generated-{seed}", seed, min(sample or 3, 3)))
    finally:
        logging.disable(logging.NOTSET)
    entries = list(map(_read_entry, public_cases + generated_cases))
    scores = score_thresholds(entries, out / f"posteriors-{seed}.jsonl", seed)
    table = summarise_scores(entries, scores, np.arange(len(entries)) < len(public_cases))
    write_results(out, {"sample": sample, "seed": seed, "table": table})
    rows = [
        [name, *(f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values())]
        for name, row in table.items()
    ]
    click.echo(format_markdown_table(["rule", *table["the default"]], rows))
