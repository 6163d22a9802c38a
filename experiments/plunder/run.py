"""`python -m sips_up.experiments plunder`: learn programs, score them and plot the results."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from sips_up.errors import InputError
from sips_up.experiments.common import DATA_DIRECTORY, format_markdown_table, out_option, seed_option, write_results
from sips_up.experiments.plunder import baselines, figures
from sips_up.experiments.plunder.demonstrators import DEMONSTRATORS
from sips_up.experiments.plunder.published import PUBLISHED
from sips_up.experiments.plunder.simulators import SIMULATORS, measure_success_rates, require_simulators
from sips_up.experiments.plunder.tasks import BENCHMARKS
from sips_up.synthesis import Program, learn
from sips_up.synthesis.scoring import score_transitions

type Record = dict[str, Any]


@click.command()
@click.option("--data", required=True, type=DATA_DIRECTORY, help="Has a directory of dataN.csv files for each task.")
@out_option
@seed_option
@click.option("--seeds", default=10, type=click.IntRange(min=1), show_default=True, help="Seeds to average.")
@click.option("--task", "names", multiple=True, type=click.Choice(list(BENCHMARKS)), help="Only these tasks.")
@click.option("--success", is_flag=True, help="Also run the programs in simulators.")
@click.option("--runs", default=100, type=click.IntRange(min=1), show_default=True, help="Simulated runs per task.")
def command(data: Path, out: Path, seed: int, seeds: int, names: Sequence[str], success: bool, runs: int) -> None:
    """Learn programs from the demonstrations of Xin et al. (2024), and compare with two baselines.

    Copy the dataN.csv files of github.com/ut-amrl/plunder (f98ed3b) into these subdirectories of --data:

    \b
      stop-sign                        1D-target/example_data
      pass-traffic                     2D-highway-env/python-gen
      merge                            2D-merge/python-gen
      merge-easy, -hard, -impossible   2D-merge/gen-*
      pick-place                       panda-pick-place/gen-policy
      stack                            panda-stack/python-gen
      pass-traffic-human               2D-highway-manual/human-gen
      merge-human                      2D-merge-manual/human-gen

    A policy runs along a test file's states, fed its own last label and never the controls.
    Accuracy is its agreement with the true labels from the second step on. Intervals cover only the
    search's randomness; the choice of files can matter more. The learner's penalties, budgets and
    grammar were set while developing on this benchmark, so the results are in-sample. The human
    tasks have no labels, and their programs predict the driver but are not controllers.

    --success needs the `simulators` extra. It follows the authors' evaluation scripts, whose
    driving has less noise than the demonstrations. Their success rates were read off a chart.
    """
    names = names or [name for name in BENCHMARKS if (data / name).is_dir()]
    if not names:
        raise InputError(f"expected one of the subdirectories {', '.join(BENCHMARKS)}", str(data))
    if success and set(names) != {"stop-sign"}:
        require_simulators()
    results = {}
    for name in names:
        with threadpool_limits(1):
            results[name], programs = _evaluate_benchmark(name, data / name, range(seed, seed + seeds))
        for run_seed, program in enumerate(programs, seed):
            program.save(out / f"{name}-{run_seed}.json")
        if success and name in SIMULATORS:
            results[name] |= measure_success_rates(name, programs, runs)
        write_results(out, results)
    figures.save_figures(results, out)
    table = _format_table(results)
    (out / "results.md").write_text(table, encoding="utf-8")
    click.echo(table, nl=False)


def _evaluate_benchmark(name: str, directory: Path, seeds: range) -> tuple[Record, list[Program]]:
    """Train and test the program learner and the baselines on `BENCHMARKS[name]`, with the CSV files in `directory`.

    Return a record of their scores, and the program learnt with each of `seeds`.
    """
    benchmark = BENCHMARKS[name]
    task, demonstrations = benchmark.task, benchmark.read_demonstrations(directory, benchmark.train)
    test_steps = task.build_steps(benchmark.read_demonstrations(directory, benchmark.test))
    true_labels = benchmark.read_true_labels(directory, benchmark.test) if benchmark.has_labels else None

    def score_program(program: Program) -> Record:
        """Return the accuracy and log likelihood of `program` on the test steps, and the size of its syntax tree."""
        metrics = score_transitions(program.compute_transitions(test_steps.state), test_steps, true_labels)
        return metrics._asdict() | {"ast_size": program.size}

    programs, learner_scores, one_shot_scores, network_scores, details = [], [], [], [], []
    for seed in seeds:
        start_time = time.process_time()
        program, history = learn(task, demonstrations, seed=seed)
        seconds = time.process_time() - start_time
        logging.getLogger("sips_up").info("%s, seed %d, %.0f s:\n%s", name, seed, seconds, program)
        programs.append(program)
        learner_scores.append(score_program(program) | {"seconds": seconds})
        iterations = [
            {"climb": climb, "training_log_likelihood": log_likelihood} | score_program(candidate)
            for climb, candidate, log_likelihood in history
        ]
        details.append(learner_scores[-1] | {"seed": seed, "program": str(program), "iterations": iterations})
        one_shot_scores.append(score_program(baselines.learn_one_shot(task, demonstrations, seed)))
        transitions = baselines.predict_network_transitions(task.build_steps(demonstrations), test_steps, seed)
        network_scores.append(score_transitions(transitions, test_steps, true_labels)._asdict())
    record = _average_records(learner_scores) | {"interval": _compute_intervals(learner_scores)}
    record |= {"one_shot": _average_records(one_shot_scores), "network": _average_records(network_scores)}
    if name in DEMONSTRATORS:
        record["demonstrator"] = score_program(DEMONSTRATORS[name])
    if name in PUBLISHED:
        record["published"] = PUBLISHED[name]
    return record | {"seeds": details}, programs


def _average_records(records: list[Record]) -> Record:
    """Return the mean of each metric over `records`, or None where the first record has None."""
    return {
        key: None if value is None else float(np.mean([record[key] for record in records]))
        for key, value in records[0].items()
    }


def _compute_intervals(records: list[Record]) -> Record:
    """Return the half-width of the 95% Student's t interval of each metric's mean over `records`; {} for one record."""
    if len(records) < 2:
        return {}
    quantile = stats.t.ppf(0.975, len(records) - 1)
    return {
        key: float(quantile * np.std([record[key] for record in records], ddof=1) / np.sqrt(len(records)))
        for key, value in records[0].items()
        if value is not None
    }


def _format_table(results: dict[str, Record]) -> str:
    """Return a Markdown table of each task's metrics in `results`, with intervals and published values."""
    format_specs = {"accuracy": ".1%", "log_likelihood": ".3f", "ast_size": ".0f", "seconds": ".1f"}
    if any("success" in record for record in results.values()):
        format_specs |= {"success": ".0%", "strict_success": ".0%"}
    rows = []
    for name, record in results.items():
        rows.append([name])
        for key, spec in format_specs.items():
            measured, published = record.get(key), record.get("published", {}).get(key)
            text = "" if measured is None else format(measured, spec)
            if key in record["interval"]:
                text += f" ± {record['interval'][key]:{spec}}"
            rows[-1].append(f"{text} ({published:{spec}})" if text and published is not None else text)
    return format_markdown_table(["task (± 95% interval; published in brackets)", *format_specs], rows)
