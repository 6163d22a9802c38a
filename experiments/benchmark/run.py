"""Precision, calibration and time on the benchmark. A rerun resumes from the records in --out."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from sips_up.errors import InputError, SipsError
from sips_up.evaluation.jobs import get_package_version, hash_case, recognize_case, serialize_settings
from sips_up.evaluation.metrics import PREFIX_FRACTIONS, average_over_domains, compute_prefix_precision, compute_scores
from sips_up.evaluation.records import make_case_key
from sips_up.evaluation.results_file import ResultsFile
from sips_up.evaluation.suite import run_suite
from sips_up.experiments.benchmark.cases import (
    Entry,
    data_option,
    group_by_task,
    read_entries,
    recognize_entries,
    sample_option,
    sample_per_group,
)
from sips_up.experiments.benchmark.scoring import Table, format_score_table, plot_reliability, score_by_level
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.recognition.result import Record, Result

COMPARED_METHODS = ("sips", "landmarks", "prp")
COMPARISON_LEVEL = "30"


class RunConfig(NamedTuple):
    """The cases and options that every part of the benchmark experiment receives."""

    entries: list[Entry]
    output_directory: Path
    seed: int
    peer_sample: int  # cases per domain in `compare_methods`
    call_limit: float  # CPU seconds per planner call of prp


def evaluate_declared_gaps(config: RunConfig) -> Table:
    """Return precision and calibration on `config.entries` by percentage observed, and write reliability.png.

    The recogniser is told that steps may be missing and that the observations have ended (`--gaps --finished`).
    """
    table = score_by_level(config.entries, _get_cached_results(config, config.entries))
    plot_reliability(table).savefig(config.output_directory / "reliability.png")
    return table


def evaluate_undeclared_gaps(config: RunConfig) -> Table:
    """Return precision and calibration by percentage observed, on the `config.entries` without spurious actions.

    The recogniser is not told that steps may be missing (`--finished` without `--gaps`).
    """
    entries = [entry for entry in config.entries if not entry.level.startswith("noisy")]
    logging.disable(logging.WARNING)  # nearly every case would warn of its first gap
    try:
        return score_by_level(entries, _get_cached_results(config, entries, gaps=False))
    finally:
        logging.disable(logging.NOTSET)


def measure_case_times(config: RunConfig) -> Table:
    """Return a table of CPU times, from an uncached run of each task's longest case in `config.entries`.

    The means over cases weight each run by its task's case count. Raise SipsError unless its posteriors equal those of
    `evaluate_declared_gaps`, which shares caches among the cases of a task.
    """
    groups = group_by_task(config.entries)
    longest_entries = [max(group, key=lambda entry: entry.case.observations.text.count("(")) for group in groups]
    cached_results = _get_cached_results(config, longest_entries)
    records = _run_isolated_cases(config, "time", longest_entries, ["sips"], gaps=True, finished=True)
    results = [Result.from_record(record) for record in records]
    for result, cached_result in zip(results, cached_results, strict=True):
        if not np.allclose(result.posteriors, cached_result.posteriors, rtol=1e-9, atol=0):
            raise SipsError(f"{result.case}: posteriors differ from those in gaps.jsonl, which may be stale")
    seconds = np.array([_sum_seconds(record) for record in records])
    setup_seconds = [(result.load_seconds - result.start_seconds, result.start_seconds) for result in results]
    group_sizes = [len(group) for group in groups]
    load_seconds, start_seconds = np.average(setup_seconds, axis=0, weights=group_sizes)
    step_seconds = np.concatenate([result.step_seconds for result in results])
    row = {
        "tasks": len(groups),
        "mean_seconds": np.average(seconds, weights=group_sizes),
        "worst_seconds": seconds.max(),
        "loading_seconds": load_seconds,
        "starting_seconds": start_seconds,
        "step_ms": 1e3 * step_seconds.mean(),
    }
    return {"sips --gaps": row}


def evaluate_prefixes(config: RunConfig) -> Table:
    """Return, by domain, the precision of default `sips` after each of `PREFIX_FRACTIONS` of a plan's actions.

    Only the fully observed `config.entries` count. A case that fails scores 0.
    """
    entries = [entry for entry in config.entries if entry.level == "100"]
    records = _run_isolated_cases(config, "prefixes", entries, ["sips"])
    failure_scores = np.zeros(len(PREFIX_FRACTIONS))
    precisions = np.array(
        [
            failure_scores if "error" in record else compute_prefix_precision(Result.from_record(record))
            for record in records
        ]
    )
    domains = np.array([entry.domain for entry in entries])
    labels = [f"{fraction:.0%}" for fraction in PREFIX_FRACTIONS]
    table = {}
    for domain in [*sorted(set(domains)), "mean"] if entries else []:
        mask = (domains == domain) | (domain == "mean")
        mean = average_over_domains(precisions[mask], domains[mask]).mean
        costs = _summarise_costs([records[index] for index in np.flatnonzero(mask)])
        table[domain] = {**dict(zip(labels, mean, strict=True)), **costs}
    return table


def compare_methods(config: RunConfig) -> Table:
    """Return the precision and time of each of `COMPARED_METHODS`, on up to `config.peer_sample` cases per domain.

    All run with `--gaps --finished` on the same cases, with `COMPARISON_LEVEL` percent of the actions observed. A case
    that fails scores 0.
    """
    entries = [entry for entry in config.entries if entry.level == COMPARISON_LEVEL]
    entries = sample_per_group(entries, lambda entry: entry.domain, config.peer_sample)
    settings = {"gaps": True, "finished": True, "call_limit": config.call_limit}
    records = _run_isolated_cases(config, "peers", entries, list(COMPARED_METHODS), **settings)
    table = {}
    for index, method in enumerate(COMPARED_METHODS if entries else ()):
        method_records = records[index :: len(COMPARED_METHODS)]
        precisions = [
            0 if "error" in record else compute_scores(Result.from_record(record), [-1]).precision[0]
            for record in method_records
        ]
        precision = average_over_domains(precisions, [entry.domain for entry in entries]).mean
        table[method] = {"precision": float(precision), **_summarise_costs(method_records)}
    return table


# The keys are the values of --part and the keys of results.json.
PARTS = {
    "gaps": evaluate_declared_gaps,
    "unwarned": evaluate_undeclared_gaps,
    "time": measure_case_times,
    "prefixes": evaluate_prefixes,
    "peers": compare_methods,
}


def _get_cached_results(config: RunConfig, entries: list[Entry], gaps: bool = True) -> list[Result]:
    """Return the result of `sips` with the setting `gaps` for each of `entries`, computing those not yet cached.

    The cache is in `config.output_directory`: gaps.jsonl if `gaps`, and unwarned.jsonl otherwise.
    """
    path = config.output_directory / ("gaps.jsonl" if gaps else "unwarned.jsonl")
    return load_or_compute_results(path, entries, config.seed, gaps)


def load_or_compute_results(path: Path, entries: list[Entry], seed: int, gaps: bool = True) -> list[Result]:
    """Return the result of `sips` with `seed` and `gaps` for each of `entries`, cached in the JSON Lines file `path`.

    Results that are missing, or whose case has changed, are computed and appended. They have no timings, because the
    cases of a task share caches. Raise InputError if the file was written with other settings or by another version.
    """
    metadata = {"settings": serialize_settings({"seed": seed, "gaps": gaps}, True), "version": get_package_version()}

    def validate_record(record: Record) -> None:
        """Raise InputError if the stored `record` has other settings or another package version than this run."""
        if any(record.get(name) != value for name, value in metadata.items()):
            raise InputError("holds results of another seed or version", str(path))

    with ResultsFile(path, validate_record) as file:

        def get_record(entry: Entry) -> Record:
            """Return the stored record of `entry`, or {} if there is none."""
            return file.records.get(make_case_key(entry.case.path, "sips"), {})

        pending_entries = [entry for entry in entries if get_record(entry).get("digest") != hash_case(entry.case)]
        for entry, result in recognize_entries(pending_entries, seed=seed, gaps=gaps):
            file.append_record({**result.record(), **metadata, "digest": hash_case(entry.case)})
        return [Result.from_record(get_record(entry)) for entry in entries]


def _run_isolated_cases(
    config: RunConfig, name: str, entries: list[Entry], methods: list[str], **settings: Any
) -> list[Record]:
    """Run `methods` on `entries` without shared caches, and return the records ordered by entry, then by method.

    The records are stored in `name`.jsonl in the output directory, from which a rerun resumes.
    """
    if not entries:
        return []
    # The kernels load once per process, which must not count toward the first case's time.
    with suppress(InputError):
        recognize_case(entries[0].case, finished=True, gaps="gaps" in settings)
    paths = [entry.case.path for entry in entries]
    records = run_suite(paths, methods, out=config.output_directory / f"{name}.jsonl", seed=config.seed, **settings)
    records_by_key = {make_case_key(record["case"], record["method"]): record for record in records}
    return [records_by_key[make_case_key(path, method)] for path in paths for method in methods]


def _sum_seconds(record: Record) -> float:
    """Return the total CPU seconds of `record`: its load time plus all its steps."""
    return record["load_seconds"] + sum(record["step_seconds"])


def _summarise_costs(records: list[Record]) -> dict[str, Any]:
    """Return the case and failure counts of `records`, and the mean and maximum CPU seconds of the successes."""
    seconds = [_sum_seconds(record) for record in records if "error" not in record]
    return {
        "cases": len(records),
        "failed": len(records) - len(seconds),
        "mean_seconds": float(np.mean(seconds)) if seconds else None,
        "worst_seconds": max(seconds, default=None),
    }


@click.command()
@out_option
@seed_option
@data_option
@sample_option
@click.option(
    "--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Run only this part; may be repeated."
)
@click.option(
    "--peer-sample",
    default=2,
    type=click.IntRange(min=1),
    show_default=True,
    help=f"Cases of each domain, at {COMPARISON_LEVEL}% observed, for prp and landmarks.",
)
@click.option(
    "--call-limit",
    default=1.0,
    type=click.FloatRange(min=0.01),
    show_default=True,
    help="CPU seconds for each of prp's planner calls.",
)
def command(out: Path, data: Path, sample: int | None, parts: tuple[str, ...], **options: Any) -> None:
    """Measure precision, calibration and time on the benchmark of Pereira and Meneguzzi.

    Cases are in DOMAIN[-noisy]/PERCENT/. Precision is a mean over domains, and calibration error pools the cases. The
    part `gaps` uses --gaps --finished, and `unwarned` --finished alone. A rerun resumes from the records in --out, so
    use a new directory after changing the code.
    """
    config = RunConfig(read_entries(data, sample), out, **options)
    results: dict[str, Any] = {"sample": sample, **options}
    tables = []
    for name, part in PARTS.items():
        if name in parts or not parts:
            results[name] = part(config)
            tables.append(format_score_table(name, results[name]))
            click.echo(tables[-1])
            write_results(out, results)
            (out / "tables.md").write_text("\n".join(tables), encoding="utf-8")
