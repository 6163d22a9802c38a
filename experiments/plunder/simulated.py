"""`python -m sips_up.experiments plunder-data`: simulate new demonstrations with the true policies.

Changes to the learner are evaluated on these, so that the published test files stay held out.
"""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path

import click
import numpy as np

from sips_up.experiments.common import out_option, seed_option
from sips_up.experiments.plunder.demonstrators import DEMONSTRATORS
from sips_up.experiments.plunder.simulators import SIMULATORS, require_simulators
from sips_up.experiments.plunder.tasks import BENCHMARKS

SCENES_PER_SEED = 1000  # scene seeds below 1000 are reserved for the closed-loop runs


@click.command()
@out_option
@seed_option
@click.option("--task", "names", multiple=True, type=click.Choice(list(SIMULATORS)), help="Only these tasks.")
def command(out: Path, seed: int, names: Sequence[str]) -> None:
    """Simulate a data set with the layout of Xin et al.'s, for `plunder --data`."""
    names = names or list(SIMULATORS)
    if set(names) != {"stop-sign"}:
        require_simulators()
    for name in names:
        (out / name).mkdir(exist_ok=True)
        runs = generate_demonstrations(name, (seed + 1) * SCENES_PER_SEED)
        for index, rows in enumerate(islice(runs, BENCHMARKS[name].test.stop)):
            table, header = [list(row.values()) for row in rows], ",".join(rows[0])
            path = out / name / f"data{index}.csv"
            np.savetxt(path, table, "%.9g", ",", header=header, comments="")


def generate_demonstrations(name: str, first_scene: int) -> Iterator[list[dict[str, float]]]:
    """Yield the CSV rows of each successful run of the true policy of task `name`, without end.

    The simulator's seeds count up from `first_scene`. A row has the state, controls sampled from the observation model,
    and the index of the discrete action (label) in column HA.
    """
    task, rng = BENCHMARKS[name].task, np.random.default_rng([first_scene, 1])
    for scene in count(first_scene):
        success, _, trace = SIMULATORS[name](DEMONSTRATORS[name], scene)
        if not success:
            continue
        controls, rows = dict.fromkeys(task.controls, 0.0), []
        for state, label in trace:
            means = task.compute_means(state, controls, label)
            controls = {key: rng.normal(means[key], task.controls[key].noise) for key in means}
            row = {key: state[key] for key in task.state} | controls
            csv_row = {task.columns.get(key, key): value for key, value in row.items()}
            rows.append(csv_row | {"HA": task.labels.index(label)})
        yield rows
