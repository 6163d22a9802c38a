"""Load and recognise PDDL with numbers, durations, axioms, stochastic effects and temporal goals.

--data holds any of these directories, each of which gives one table:

\b
  pddl/FEATURE/NAME/                  domain.pddl and problem.pddl
  richer/FAMILY/DOMAIN/               cases in which every action is observed
  nondeterministic/plain-goals/DOMAIN/PERCENT/    cases with missing actions
  nondeterministic/ordered-goals/DOMAIN/PERCENT/  the same, with temporal goals
  paper-original/ and paper/          the SIPS authors' mazes, and the same in standard PDDL
"""

import os
from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.errors import InputError
from sips_up.evaluation.metrics import average_over_domains, compute_log_loss, compute_prefix_precision, compute_scores
from sips_up.evaluation.suite import run_suite
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    format_markdown_table,
    group_by,
    out_option,
    seed_option,
    write_results,
)
from sips_up.experiments.paper.episodes import MAZE_DOMAIN, import_episodes
from sips_up.loading import Source, find_cases, load_problem
from sips_up.recognition.result import Result

Table = dict[str, dict[str, Any]]
PARTS = ("loading", "richer", "nondeterministic", "ordered", "mazes")
_GROUND_BLOCK_COUNT = 51  # 5,202 actions


def _measure_cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the CPU seconds of `function(*arguments)`, including child processes such as the grounder's."""
    start_time = sum(os.times()[:4])
    function(*arguments)
    return sum(os.times()[:4]) - start_time


def generate_ground_blocks_world(block_count: int) -> tuple[Source, Source]:
    """Return the domain and problem of a blocks world with `block_count` blocks and one schema per ground action."""

    def format_inverse_actions(name: str, source_atoms: list[str], target_atoms: list[str]) -> str:
        """Return two PDDL actions: lift-`name` replaces `source_atoms` by `target_atoms`, and lay-`name` undoes it."""
        return " ".join(
            f"(:action {verb}-{name} :precondition (and {' '.join(preconditions)})"
            f" :effect (and {' '.join(add_effects)} {' '.join(f'(not {atom})' for atom in preconditions)}))"
            for verb, preconditions, add_effects in (
                ("lift", source_atoms, target_atoms),
                ("lay", target_atoms, source_atoms),
            )
        )

    table_atoms = {a: [f"(clear{a})", f"(table{a})", "(empty)"] for a in range(block_count)}
    pairs = list(permutations(range(block_count), 2))
    actions = [format_inverse_actions(str(a), table_atoms[a], [f"(held{a})"]) for a in range(block_count)]
    actions += [
        format_inverse_actions(f"{a}-{b}", [f"(on{a}-{b})", *table_atoms[a][::2]], [f"(held{a})", f"(clear{b})"])
        for a, b in pairs
    ]
    initial_atoms = " ".join(atom for atoms in table_atoms.values() for atom in atoms)
    other_atoms = [f"(held{a})" for a in range(block_count)] + [f"(on{a}-{b})" for a, b in pairs]
    domain = f"(define (domain d) (:predicates {initial_atoms} {' '.join(other_atoms)}) {' '.join(actions)})"
    return Source(domain), Source(f"(define (problem p) (:init {initial_atoms}) (:goal (on0-1)))")


def _evaluate_loading(directory: Path) -> Table:
    """Load each FEATURE/NAME/ problem in `directory`; return the counts, slowest CPU time and errors by feature.

    The row "ground blocks" times a generated blocks world with one schema per ground action.
    """
    seconds = _measure_cpu_seconds(load_problem, *generate_ground_blocks_world(_GROUND_BLOCK_COUNT))
    table: Table = {"ground blocks": {"files": 1, "loaded": 1, "slowest s": seconds, "refused": {}}}
    for domain in sorted(directory.glob("*/*/domain.pddl")):
        empty_row = {"files": 0, "loaded": 0, "slowest s": 0.0, "refused": {}}
        row = table.setdefault(domain.parent.parent.name, empty_row)
        row["files"] += 1
        try:
            seconds = _measure_cpu_seconds(load_problem, domain, domain.with_name("problem.pddl"))
        except InputError as error:
            row["refused"][domain.parent.name] = error.cause
        else:
            row["loaded"] += 1
            row["slowest s"] = max(row["slowest s"], seconds)
    return table


def _build_row(records: Sequence[dict[str, Any]], get_domain: Callable[[Path], str]) -> dict[str, Any]:
    """Return the counts, errors, precisions and mean time of `records`.

    Precisions are means over domains of means over the successful cases. `get_domain` maps a case path to its domain.
    """
    results = [Result.from_record(record) for record in records if "error" not in record]
    row: dict[str, Any] = {"cases": len(records), "ran": len(results)}
    row["errors"] = {record["case"]: record["error"] for record in records if "error" in record}
    if results:
        values = [
            (
                compute_prefix_precision(result, [0.5])[0],
                compute_scores(result, [-1]).precision[0],
                compute_scores(result, [-1]).ties_win[0],
            )
            for result in results
        ]
        means = average_over_domains(values, [get_domain(Path(result.case or "")) for result in results]).mean
        row |= dict(zip(("precision at half", "at the end", "first or tied"), means, strict=True))
        seconds = [result.load_seconds + sum(result.step_seconds) for result in results]
        row["s a case"] = np.mean(seconds)
    return row


def _build_domain_rows(name: str, records: Sequence[dict[str, Any]], get_domain: Callable[[Path], str]) -> Table:
    """Return a row of scores `name` for all `records`, and a row `name`/DOMAIN for each domain.

    `get_domain` maps a case's path to its domain.
    """
    records_by_domain = group_by(records, lambda record: f"{name}/{get_domain(Path(record['case']))}")
    return {label: _build_row(group, get_domain) for label, group in {name: records, **records_by_domain}.items()}


def _sample_cases(cases: Sequence[Path], stride: int) -> list[Path]:
    """Return one random case from every `stride` consecutive `cases`; a fixed offset would repeat the same goals."""
    rng = np.random.default_rng(0)
    chunks = (cases[start : start + stride] for start in range(0, len(cases), stride))
    return [chunk[int(rng.integers(len(chunk)))] for chunk in chunks]


def _evaluate_richer_domains(directory: Path, stride: int, seed: int) -> Table:
    """Return score rows for the fully observed cases in `directory`/FAMILY/DOMAIN/, by family and by domain.

    Only one case in every `stride` is run.
    """
    table: Table = {}
    for family in sorted(path for path in directory.glob("*") if path.is_dir()):
        records = run_suite(_sample_cases(find_cases([family]), stride), seed=seed)
        table |= _build_domain_rows(family.name, records, lambda case: case.parent.name)
    return table


def _evaluate_nondeterministic_domains(directory: Path, stride: int, seed: int) -> Table:
    """Return score rows for the cases in `directory`/DOMAIN/PERCENT/, by percentage observed and by domain.

    Only one case in every `stride` is run, with `--gaps --finished`. The result is empty if `directory` does not exist.
    """
    cases_by_level = group_by(find_cases([directory]) if directory.is_dir() else (), lambda case: case.parent.name)
    table: Table = {}
    for level in sorted(cases_by_level, key=lambda name: (len(name), name)):
        records = run_suite(_sample_cases(cases_by_level[level], stride), seed=seed, gaps=True, finished=True)
        table |= _build_domain_rows(f"{level}% seen", records, lambda case: case.parent.parent.name)
    return table


def _compare_maze_encodings(data_directory: Path, output_directory: Path, seed: int) -> Table:
    """Return scores on the SIPS paper's mazes in the authors' encoding ("raw") and in standard PDDL ("re-encoded").

    They are read from paper-original/ and paper/ in `data_directory`; return {} if the first is absent. The authors'
    files are converted to cases in `output_directory`.
    """
    if not (data_directory / "paper-original").is_dir():
        return {}
    raw_cases = [
        episode.path
        for episode in import_episodes(data_directory / "paper-original", output_directory / "cases", [MAZE_DOMAIN])
    ]
    table = {}
    for name, cases in {"raw": raw_cases, "re-encoded": find_cases([data_directory / "paper" / MAZE_DOMAIN])}.items():
        records = run_suite(cases, seed=seed)
        table[name] = _build_row(records, lambda case: "")
        table[name]["log loss"] = np.mean([compute_log_loss(Result.from_record(record)) for record in records])
    return table


def _format_table(title: str, table: Table) -> str:
    """Return the scalar columns of `table` as Markdown, with `title` as the header of the row labels."""
    columns = list({column: 0 for row in table.values() for column in row if not isinstance(row[column], dict)})
    rows = [
        [name, *(f"{row[column]:.3g}" if column in row else "" for column in columns)] for name, row in table.items()
    ]
    return format_markdown_table([title, *columns], rows)


@click.command(help=__doc__)
@click.option("--data", required=True, type=DATA_DIRECTORY, help="The directory that holds the data sets.")
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), help="All by default.")
@click.option("--every", default=1, type=click.IntRange(min=1), help="Run one case in N only.")
@seed_option
@out_option
def command(data: Path, parts: Sequence[str], every: int, seed: int, out: Path) -> None:
    """Score the selected `parts`, or by default all, on one case in `every` of `data`, and write results to `out`."""
    part_functions: dict[str, Callable[[], Table]] = {
        "loading": lambda: _evaluate_loading(data / "pddl"),
        "richer": lambda: _evaluate_richer_domains(data / "richer", every, seed),
        "nondeterministic": lambda: _evaluate_nondeterministic_domains(
            data / "nondeterministic" / "plain-goals", every, seed
        ),
        "ordered": lambda: _evaluate_nondeterministic_domains(data / "nondeterministic" / "ordered-goals", every, seed),
        "mazes": lambda: _compare_maze_encodings(data, out, seed),
    }
    results = {part: part_functions[part]() for part in parts or PARTS}
    write_results(out, results)
    for part, table in results.items():
        click.echo(_format_table(part, table))
