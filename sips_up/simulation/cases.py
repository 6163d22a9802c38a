"""Writing simulated trajectories as case directories."""

import logging
import os
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from sips_up.agents.presets import AgentLike
from sips_up.errors import InputError, check_range
from sips_up.loading import load_task, read_source
from sips_up.loading.sources import FilePath, Readable, Source
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import encode_literals
from sips_up.processes import TemporaryDirectory
from sips_up.simulation.simulator import Simulator


def simulate_cases(
    domain: Readable,
    problem: Readable,
    goals: Readable | list[str],
    out: FilePath,
    agent: AgentLike = "bounded",
    *,
    count: int = 1,
    goal: str | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> list[Path]:
    """Write `count` cases under `out` for each goal, or for `goal` alone, and return their directories.

    A case is a directory with a simulated trajectory and its PDDL files. It is named for the agent's initial goal, and
    its true goal is the agent's final one. Nothing is overwritten. `settings` are those of `Simulator`. `progress` is
    called with the number of cases written and their total.
    """
    check_range("count", count, 1, 1e6)
    domain, problem, out = read_source(domain), read_source(problem), Path(out)
    goals = read_source(goals) if isinstance(goals, str | os.PathLike) else goals
    task = load_task(domain, problem, goals)
    goals_text = "".join(f"{text}\n" for text in task.goal_lines)
    has_goal_text = isinstance(goals, Source) or (
        isinstance(goals, list) and all(isinstance(line, str) for line in goals)
    )
    if task.sets.spaces and goal is not None and has_goal_text:  # the simulated agent needs only its own goal set
        goals_text = goals.text if isinstance(goals, Source) else "\n".join([*goals, ""])
        task, goal = _restrict_to_goal(task, goal), None
    simulator = Simulator(task, agent, seed=seed, **settings)
    goal_indices = [task.goal_ids.index(goal_id) for goal_id in range(len(task.goals))]
    if goal is not None:
        goal_indices = [task.goal_place(goal)]
    agent_label = Path(agent).stem if isinstance(agent, str | os.PathLike) else "custom"
    name_prefix = f"{Path(problem.name).stem.strip('<>')}-{agent_label}-seed{seed}"
    goal_by_directory = {
        out / f"{name_prefix}-goal{goal_index + 1}-{repetition + 1}": goal_index
        for goal_index, repetition in product(goal_indices, range(int(count)))
    }
    if existing_directory := next((directory for directory in goal_by_directory if directory.exists()), None):
        raise InputError("this case exists already; use another output directory or seed", str(existing_directory))
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Staging makes each case appear atomically, since hidden directories are not searched for cases.
        staging_directory = TemporaryDirectory(out, prefix=".")
    except OSError as error:
        raise InputError(f"cannot create a directory here: {error.strerror}", str(out)) from None

    failure_count = 0
    with staging_directory:
        for written_count, (directory, goal_index) in enumerate(goal_by_directory.items(), 1):
            trajectory = simulator.run(goal_index)
            failure_count += trajectory.outcome != "reached"
            files = {
                "domain.pddl": domain.text,
                "template.pddl": problem.text,
                "hyps.dat": goals_text,
                "real_hyp.dat": f"{task.goal_lines[trajectory.goal]}\n",
                "obs.dat": trajectory.text(),
            }
            if believed_inits := simulator.task.language.additions.believed_problem:
                files["believes.pddl"] = believed_inits[0]
            temporary_path = Path(staging_directory.name, directory.name)
            temporary_path.mkdir()
            for file_name, text in files.items():
                (temporary_path / file_name).write_text(text, encoding="utf-8", newline="")
            temporary_path.rename(directory)
            if progress:
                progress(written_count, len(goal_by_directory))
    if failure_count:
        message = "in %d of %d cases the agent did not reach its goal"
        logging.getLogger("sips_up").warning(message, failure_count, len(goal_by_directory))
    return list(goal_by_directory)


def _restrict_to_goal(task: Task, goal: str) -> Task:
    """Return `task` with only `goal`: a goal's label, or a formula whose literals occur in the task's goals."""
    if "(" not in goal:
        return task.copy_with_goals([task.goal_lines[task.goal_place(goal)]])
    restricted_task = task.copy_with_goals([goal])
    base_literals = {literal for literal in encode_literals(restricted_task.goals[0]) if literal < 2 * len(task.atoms)}
    if base_literals.difference(*map(encode_literals, task.goals)):
        raise InputError(f"{restricted_task.goal_names[0][:60]!r} is not among the candidate goals")
    return restricted_task
