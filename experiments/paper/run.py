"""`python -m sips_up.experiments paper`: run the selected sections of the study and write the report."""

import gc
import logging
from collections.abc import Callable
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from sips_up.compilation.clock import read_cpu_seconds
from sips_up.evaluation.jobs import get_package_version
from sips_up.experiments.common import DATA_DIRECTORY, out_option, seed_option
from sips_up.experiments.paper import ablations, accuracy, people, report, robustness, storyboards
from sips_up.experiments.paper.episodes import DOMAINS, import_episodes, simulate_episodes
from sips_up.experiments.paper.trials import ResultCache
from sips_up.loading import find_cases

SECTIONS = ("accuracy", "storyboards", "robustness", "ablations", "people")


@click.command()
@out_option
@seed_option
@click.option(
    "--data",
    type=DATA_DIRECTORY,
    help="The experiments directory of the authors' repository. By default, the bundled problems.",
)
@click.option("--judgements", type=DATA_DIRECTORY, help="Cases with people's judgements.")
@click.option("--folds", default=0, help="Cross-validate the human agent on them, which is slow.")
@click.option(
    "--slow",
    multiple=True,
    type=click.Choice(accuracy.SLOW_METHODS),
    help="Add this slow baseline to Table 1; may be repeated. A rerun resumes where it stopped.",
)
@click.option(
    "--records",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take slow baselines' results from this file of `sips-up evaluate --out`.",
)
@click.option(
    "--seeds",
    default=3,
    type=click.IntRange(1, 1000),
    show_default=True,
    help="Runs of sips and sips-paper on each trajectory of Table 1.",
)
@click.option(
    "--samples",
    default=15,
    type=click.IntRange(2, 100_000),
    show_default=True,
    help="Trajectories per domain, for each observed agent and at most for each ablation.",
)
@click.option(
    "--domain", "domains", multiple=True, type=click.Choice(list(DOMAINS)), help="Only this domain; may be repeated."
)
@click.option(
    "--section",
    "selected_sections",
    multiple=True,
    type=click.Choice(SECTIONS),
    help="Only this section; may be repeated.",
)
def command(
    out: Path,
    seed: int,
    data: Path | None,
    judgements: Path | None,
    folds: int,
    slow: tuple[str, ...],
    records: tuple[Path, ...],
    seeds: int,
    samples: int,
    domains: tuple[str, ...],
    selected_sections: tuple[str, ...],
) -> None:
    """Rebuild the SIPS study as results.json, CSV tables, PNG figures and report.html.

    The authors' data is the `experiments` directory of github.com/ztangent/Plinf.jl, branch neurips-2020-experiments
    (a2068b0), used unchanged. `sips-paper` runs at the published settings, and `sips` with the agent `paper` and
    --complete; neither is that method's default. The report computes what is reproduced from the results of its own
    run. A value agrees if it is within two standard errors or within .05, which is a wide margin. Slow baselines'
    results are cached in records/; delete that directory to measure them again.
    """
    if judgements:
        find_cases([judgements])  # rejects an invalid directory before the other sections run
    result_cache = ResultCache(out / "records", seed, records)
    selected_domains = [domain for domain in DOMAINS if domain in domains or not domains]
    case_directory = out / "cases"
    episodes = (
        import_episodes(data, case_directory, selected_domains)
        if data
        else simulate_episodes(case_directory, selected_domains, seed)
    )
    gc.freeze()  # otherwise a full garbage collection of the loaded objects counts toward one method's time
    click.get_current_context().call_on_close(gc.unfreeze)
    section_builders: dict[str, Callable[[], report.Section]] = {
        "accuracy": lambda: accuracy.build_section(episodes, seed, seeds, slow, result_cache, bool(data)),
        "storyboards": lambda: storyboards.build_section(episodes, seed, result_cache),
        "robustness": lambda: robustness.build_section(episodes, seed, samples),
        "ablations": lambda: ablations.build_section(episodes, seed, samples),
        "people": lambda: people.build_section(judgements, out, seed, slow, folds),
    }
    sections, seconds = {}, {}
    for name in (name for name in SECTIONS if name in selected_sections or not selected_sections):
        logging.getLogger("sips_up").info("working on: %s", name)
        start_time = read_cpu_seconds()
        with threadpool_limits(1):  # idle threads would busy-wait, which counts toward the methods' CPU time
            section = sections[name] = section_builders[name]()
        seconds[name] = read_cpu_seconds() - start_time
        click.echo("\n- ".join([section.title, *(section.findings or [section.description])]))
    metadata = {
        "version": get_package_version(),
        "authors_data": bool(data),
        "trajectories": len(episodes),
        "seed": seed,
        "seeds": seeds,
        "samples": samples,
        "records_taken": result_cache.imported_count,
        "cpu_seconds": seconds,
    }
    report.write_report(out, metadata, sections)
    click.echo(f"The report is {out / 'report.html'}")
