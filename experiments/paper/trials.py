"""Running the study's methods over its episodes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sips_up.evaluation.jobs import get_package_version, hash_case, serialize_settings
from sips_up.evaluation.results_file import read_records
from sips_up.evaluation.suite import run_suite
from sips_up.experiments.common import require_success
from sips_up.experiments.paper.episodes import Episode, derive_seed
from sips_up.loading import read_case
from sips_up.recognition.paper.particle_filter import PAPER_SETTINGS
from sips_up.recognition.result import Record, Result, recognize

_log = logging.getLogger("sips_up")

# The study's agents are simulated as in the paper, and all their steps are observed.
STUDY_SETTINGS: dict[str, Mapping[str, Any]] = {
    "sips": {"agent": "paper", "complete": True},
    "sips-paper": PAPER_SETTINGS,
}


class MethodSetup(NamedTuple):
    """A method and its settings."""

    method: str
    settings: Mapping[str, Any] = {}

    def run_episode(self, episode: Episode, seed: int) -> Result:
        """Return the method's result on `episode`, with its true goal set and a seed derived from `seed`.

        Episodes share their ground task, but no search results.
        """
        task, episode_seed = episode.task, derive_seed(seed, episode.name)
        result = recognize(task, episode.observations, self.method, seed=episode_seed, **self.settings)
        result.true_goal = episode.goal
        return result


def create_study_setup(method: str, **overrides: Any) -> MethodSetup:
    """Return the setup of `method` with the study's settings, updated by `overrides`."""
    return MethodSetup(method, {**STUDY_SETTINGS.get(method, {}), **overrides})


class ResultCache:
    """The results of slow methods: stored in `directory` as they finish, or imported from the files `import_paths`.

    An imported record is used only if its case digest, method, settings and sips-up version all match.
    """

    def __init__(self, directory: Path, seed: int, import_paths: Iterable[Path] = ()) -> None:
        """Cache the results of runs with `seed` in `directory`, and read existing records from `import_paths`.

        Those are JSON Lines files of `sips-up evaluate --out`. Records of another sips-up version are ignored.
        """
        self._directory, self._seed = directory, seed
        self._imported_records: dict[tuple[str, str], list[Record]] = {}
        self.imported_count = 0  # the number of imported records used
        for record in (record for path in import_paths for record in read_records(path)):
            if "digest" in record and record.get("version") == get_package_version():
                self._imported_records.setdefault((record["digest"], record["method"]), []).append(record)

    def get_or_compute_results(
        self, name: str, setup: MethodSetup, episodes: Sequence[Episode], should_run: bool = True
    ) -> list[Result] | None:
        """Return the result of `setup` for each of `episodes`, from an imported record if one matches.

        The other episodes are run and cached in a file named after `name`, from which a rerun resumes. If there are any
        and `should_run` is False, return None instead, even if they are cached.
        """
        records = {episode.path: self._find_imported_record(setup, episode) for episode in episodes}
        missing_paths = [path for path, record in records.items() if record is None]
        if missing_paths and not should_run:
            return None
        self.imported_count += len(records) - len(missing_paths)
        if missing_paths:
            _log.info("%s: %d cases", name, len(missing_paths))
            self._directory.mkdir(exist_ok=True)
            results_path = self._directory / f"{name}-seed{self._seed}.jsonl"
            new_records = run_suite(missing_paths, setup.method, out=results_path, seed=self._seed, **setup.settings)
            for record in require_success(new_records):
                records[Path(record["case"])] = record
        return [Result.from_record(record or {}) for record in records.values()]

    def _find_imported_record(self, setup: MethodSetup, episode: Episode) -> Record | None:
        """Return an imported record for `episode` with the method and settings of `setup`, or None."""
        if not self._imported_records:
            return None
        settings = serialize_settings({"seed": self._seed, "gaps": False, **setup.settings}, finished=False)
        candidates = self._imported_records.get((hash_case(read_case(episode.path)), setup.method), [])
        return next((record for record in candidates if record.get("settings") == settings), None)
