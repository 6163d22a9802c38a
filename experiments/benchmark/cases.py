"""Reading, sampling and recognising the benchmark's cases, grouped by the task that they share."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from sips_up.errors import InputError
from sips_up.experiments.common import DATA_DIRECTORY, find_dataset_directory, group_by
from sips_up.loading import Case, find_cases, read_case
from sips_up.loading.loaded_cases import LoadedCase, get_task_texts, load_cases
from sips_up.recognition.result import Result
from sips_up.recognition.sips import Sips

# Observation levels: the percentage of actions observed. Noisy levels also have spurious actions.
LEVELS = ("10", "30", "50", "70", "100", "noisy 25", "noisy 50", "noisy 75", "noisy 100")

data_option = click.option(
    "--data", required=True, type=DATA_DIRECTORY, help="The benchmark, or a directory with benchmark/."
)
sample_option = click.option(
    "--sample", type=click.IntRange(min=1), help="Cases of each domain and level.  [default: all]"
)


class Entry(NamedTuple):
    """A benchmark case with its domain name and its observation level, such as "30" or "noisy 25"."""

    domain: str
    level: str
    case: Case


def read_entries(data_directory: Path, sample_size: int | None) -> list[Entry]:
    """Return the cases in `data_directory`/DOMAIN[-noisy]/PERCENT/: `sample_size` per directory, or all if None."""
    paths = find_cases([find_dataset_directory(data_directory, "benchmark").absolute()])
    entries = []
    for path in sample_per_group(paths, lambda path: path.parent, sample_size):
        domain, noisy, _ = path.parent.parent.name.partition("-noisy")
        level = "noisy " * bool(noisy) + path.parent.name
        if level not in LEVELS:
            raise InputError("not in a directory such as ferry/30 or ferry-noisy/25", str(path))
        entries.append(Entry(domain, level, read_case(path)))
    return entries


def sample_per_group[T](items: list[T], key: Callable[[T], Hashable], sample_size: int | None) -> list[T]:
    """Return up to `sample_size` of the `items` for each value of `key(item)`; all items if `sample_size` is None.

    The sample is independent of the run's seed, and a larger sample contains a smaller one.
    """
    rng = np.random.default_rng(0)
    return [
        group[index]
        for group in group_by(items, key).values()
        for index in sorted(rng.permutation(len(group))[:sample_size])
    ]


def group_by_task(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Return `entries` in groups whose cases differ only in their observations and true goal."""
    return list(group_by(entries, lambda entry: get_task_texts(entry.case)).values())


def load_entries(entries: Iterable[Entry]) -> Iterator[tuple[Entry, LoadedCase]]:
    """Yield each of `entries` with its loaded case, grouped by task so that each task is loaded once."""
    for group in group_by_task(entries):
        yield from zip(group, load_cases(entry.case for entry in group), strict=True)


def recognize_entries(entries: Iterable[Entry], **settings: Any) -> Iterator[tuple[Entry, Result]]:
    """Yield each of `entries` with its result from `Sips(task, **settings)`, grouped by task.

    The last posterior is conditioned on the observations having ended, as with `--finished`. Each task is loaded, and
    its plans are sampled, only once.
    """
    for entry, loaded_case in load_entries(entries):
        task, observations = loaded_case.task, loaded_case.observations
        observer = Sips(task, **settings)  # shares the caches of the task's previous observer
        posteriors = [observer.posterior, *(observer.observe(observation).posterior for observation in observations)]
        posteriors[-1] = observer.finished() if observations else posteriors[-1]
        result = Result(task.goal_names, np.array(posteriors), "sips", goal_ids=task.goal_ids)
        result.case, result.true_goal = str(entry.case.path), loaded_case.known_goal
        yield entry, result
