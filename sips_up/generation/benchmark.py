"""Generating a benchmark: goals for each problem, and then cases for each goal."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sips_up.agents.settings import configure_agent, is_simple_agent
from sips_up.errors import InputError, SipsError, UnsupportedError, check_count, check_range
from sips_up.evaluation.jobs import get_package_version, parse_domain_name, to_json_values
from sips_up.evaluation.methods import inline_agent_file
from sips_up.generation import trajectories
from sips_up.generation.goals import generate_candidate_goals
from sips_up.generation.output_directory import OutputDirectory
from sips_up.generation.problems import Problem, hash_pddl, split_problem
from sips_up.generation.trajectories import NOISE_KINDS, ObservationLevel, ObservationSampler
from sips_up.loading import Source, load_problem, read_source
from sips_up.loading.parsing.s_expressions import parse_source
from sips_up.loading.sources import FilePath, Readable
from sips_up.parallel.workers import open_worker_pool
lazy from sips_up.generation.planners import find_planner_engine, run_external_planner

DEFAULT_OBSERVED_PERCENTAGES = (10, 30, 50, 70, 100)
MAX_CANDIDATES, MAX_TRAJECTORIES = 200, 10_000
_SIMULATOR_SETTINGS = ("max_steps", "patience")
_RANDOM_WALK_WARNING = "too few goals resemble the problem's goal, so candidates come from random walks"
_log = logging.getLogger("sips_up")


class Generated(NamedTuple):
    """The result of `generate`."""

    cases: list[Path]  # the requested cases that exist, from this run or an earlier one
    failures: list[str]  # an error message for each failed problem or trajectory


class _GenerationConfig(NamedTuple):
    """The inputs that all generation jobs share."""

    domain: Source
    seed: int
    candidates: int
    tolerance: float
    agent: Any
    engine: tuple[str, type] | None
    time_limit: float
    noise_kind: str
    settings: dict[str, Any]  # of the agent or the planner


class _TrajectoryJob(NamedTuple):
    """A job that produces one trajectory and samples its observations at each missing level."""

    name: str  # the problem's name in the output directory
    problem: Problem
    goal: int  # an index into the problem's candidate goals
    repetition: int
    goal_text: str
    fallback_plan: list[str]  # the plan that proved the goal reachable
    actions: list[str] | None  # the trajectory, if an earlier run stored it
    levels: list[ObservationLevel]  # those whose cases are missing


def generate(
    domain: Readable,
    problems: Readable | Iterable[Readable],
    out: FilePath,
    *,
    candidates: int = 5,
    tolerance: float = 0.25,
    count: int = 1,
    observed: Sequence[float] = DEFAULT_OBSERVED_PERCENTAGES,
    noise: Sequence[float] = (0,),
    noise_kind: str = "replace",
    agent: Any = None,
    planner: str | None = None,
    time_limit: float = 60.0,
    seed: int = 0,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Generated:
    """Turn planning problems into benchmark cases under `out`, and return the cases and failures.

    Each problem gets `candidates` goals, whose costs differ from a reference goal's by at most the fraction
    `tolerance`, or by one action if that is more. Each goal gets `count` trajectories, from `agent` (as for
    `Simulator`), from `planner` within `time_limit` CPU seconds, or by default from the built-in search. A case is
    written for each percentage of steps `observed` and each percentage of false actions in `noise`, which `noise_kind`
    says to "replace" or "insert".

    Keywords are the options of `sips-up generate`; any others are passed to the agent or the planner. A rerun writes
    only the missing files, and may add problems, percentages and trajectories.
    """
    check_count("seed", seed, minimum=0)
    check_range("tolerance", tolerance, 0)
    check_range("time_limit", time_limit, 0.01)
    for name, value, minimum, maximum in [
        ("candidates", candidates, 2, MAX_CANDIDATES),
        ("count", count, 1, MAX_TRAJECTORIES),
    ]:
        check_count(name, value, minimum)
        check_range(name, value, minimum, maximum)
    levels = _build_observation_levels(observed, noise, noise_kind)
    agent, engine = _resolve_agent_or_planner(agent, planner, settings)
    domain = read_source(domain)
    if not (domain_name := parse_domain_name(domain)):
        raise InputError("expected a PDDL domain, and after it the problems", domain.name)
    sources = map(read_source, [problems] if isinstance(problems, str | PathLike | Source) else problems)
    # A pattern such as *.pddl also matches the domain file, which is skipped.
    parsed_problems = [split_problem(source) for source in sources if source.text != domain.text]
    if not parsed_problems:
        raise InputError("no problem to generate from")
    config = _GenerationConfig(domain, seed, candidates, tolerance, agent, engine, time_limit, noise_kind, settings)
    stored_settings = {
        "version": get_package_version(),
        "domain_digest": hash_pddl(parse_source(domain)),
        "seed": seed,
        "candidates": candidates,
        "tolerance": tolerance,
        "noise_kind": noise_kind,
        **{"agent": agent, "planner": planner, "settings": settings},
    }
    run_parameters = {"count": count, "levels": [level.name for level in levels], "time_limit": time_limit}
    directory = OutputDirectory(Path(out), domain_name, to_json_values(stored_settings), run_parameters)
    problems_by_name = directory.assign_problem_names(parsed_problems)
    new_names_by_digest = {
        problem.digest: name for name, problem in problems_by_name.items() if name not in directory.problems
    }
    trajectory_keys = list(product(range(candidates), range(count)))
    failures: list[str] = []
    logged_errors: set[str] = set()
    completed_count = 0
    total_count = len(new_names_by_digest) + len(problems_by_name) * len(trajectory_keys)

    def register_result(result: dict[str, Any] | None, location: str) -> bool:
        """Report progress, add any error in a job's `result` to `failures`, and return whether the job succeeded.

        `result` is None if the job's worker died. `location` names the problem or goal at the start of the message.
        """
        nonlocal completed_count
        completed_count += 1
        if progress:
            progress(completed_count, total_count)
        if message := (result or {"error": "its worker died, twice"}).get("error"):
            failures.append(message if message.startswith(location) else f"{location}: {message}")
            if message not in logged_errors:  # a planner that rejects a domain fails on every goal, so log it once
                logged_errors.add(message)
                _log.warning("%s", failures[-1])
        return not message

    with open_worker_pool(workers, scheduler) as run_jobs:
        if new_names_by_digest:
            new_problems = (problems_by_name[name] for name in new_names_by_digest.values())
            with closing(run_jobs(partial(_run_job, _generate_problem_goals, config), new_problems)) as results:
                for problem, result in results:
                    if register_result(result, problem.source.name):
                        directory.write_problem(new_names_by_digest[problem.digest], result)
                        if "walk" in result["origins"]:
                            _log.warning("%s: %s", problem.source.name, _RANDOM_WALK_WARNING)
        if trajectory_jobs := list(_iterate_trajectory_jobs(directory, problems_by_name, trajectory_keys, levels)):
            completed_count = total_count - len(trajectory_jobs)
            with closing(run_jobs(partial(_run_job, _generate_observations, config), trajectory_jobs)) as results:
                for job, result in results:
                    if register_result(result, f"{job.problem.source.name}, goal {job.goal + 1}"):
                        _write_cases(directory, domain, job, **result)
    paths = (
        directory.get_case_path(name, *key, level)
        for name, key, level in product(problems_by_name, trajectory_keys, levels)
    )
    return Generated([path for path in paths if path.exists()], failures)


def _build_observation_levels(
    observed: Sequence[float], noise: Sequence[float], noise_kind: str
) -> list[ObservationLevel]:
    """Return each distinct pair of a percentage of steps `observed` and a percentage of false actions in `noise`.

    Raise `InputError` if there is none, if a percentage is out of range, or if `noise_kind` is not in `NOISE_KINDS`.
    """
    if noise_kind not in NOISE_KINDS:
        raise InputError(f"noise_kind must be {' or '.join(NOISE_KINDS)}, not {noise_kind!r}")
    levels = [
        ObservationLevel(*pair)
        for pair in product(*(np.ravel(percentages).tolist() for percentages in (observed, noise)))
    ]
    if not levels:
        raise InputError("give at least one percentage observed, and one of noise")
    for level in levels:
        check_range("the percentage observed", level.observed_percent, 1, 100)
        if level.noise_percent != 0:
            check_range("a percentage of noise, unless 0,", level.noise_percent, 1, 100)
    return list({level.name: level for level in levels}.values())


def _resolve_agent_or_planner(
    agent: Any, planner: str | None, settings: dict[str, Any]
) -> tuple[Any, tuple[str, type] | None]:
    """Return (agent, planner engine), the source of the trajectories. If both are None, it is the built-in search.

    The agent is `agent`, with a file's path replaced by its contents, or None if `agent` is None. The engine is the
    (name, class) of the unified-planning engine `planner`, or None if `planner` is None. Raise `InputError` if both are
    given, if `settings` is given with neither, or if the agent rejects `settings`.
    """
    if planner is not None:
        if agent is not None:
            raise InputError("give an agent or a planner, not both")
        return None, find_planner_engine(planner)
    if agent is None:
        if settings:
            raise InputError(f"the setting '{min(settings)}' needs an agent or a planner")
        return None, None
    configure_agent(agent, {name: value for name, value in settings.items() if name not in _SIMULATOR_SETTINGS})
    return (agent if is_simple_agent(agent) else inline_agent_file({"agent": agent})["agent"]), None


def _iterate_trajectory_jobs(
    directory: OutputDirectory,
    problems_by_name: dict[str, Problem],
    trajectory_keys: list[tuple[int, int]],
    levels: list[ObservationLevel],
) -> Iterator[_TrajectoryJob]:
    """Yield a job for each trajectory whose case file is missing from `directory` at any of the observation `levels`.

    Each problem has a trajectory for each (index of a candidate goal, repetition) in `trajectory_keys`. A problem whose
    goals are not stored in `directory` is skipped.
    """
    for name, (goal_index, repetition) in product(
        (key for key in problems_by_name if key in directory.problems), trajectory_keys
    ):
        if missing_levels := [
            key for key in levels if not directory.get_case_path(name, goal_index, repetition, key).exists()
        ]:
            problem_record = directory.problems[name]
            plan_path = directory.get_plan_path(name, goal_index, repetition)
            actions = read_source(plan_path).text.splitlines() if plan_path.exists() else None
            goal_text = problem_record["goals"][goal_index]
            plan = problem_record["plans"][goal_index]
            yield _TrajectoryJob(
                name, problems_by_name[name], goal_index, repetition, goal_text, plan, actions, missing_levels
            )


def _write_cases(
    directory: OutputDirectory, domain: Source, job: _TrajectoryJob, actions: list[str], observations: list[list[str]]
) -> None:
    """Write to `directory` a case for each of `job.levels`, and the trajectory `actions` unless it is stored already.

    `observations` has the lines of each case's `obs.dat`, in the order of `job.levels`.
    """
    if job.actions is None:
        directory.write_plan(directory.get_plan_path(job.name, job.goal, job.repetition), actions)
    for level, lines in zip(job.levels, observations, strict=True):
        files = {
            "domain.pddl": domain.text,
            "template.pddl": job.problem.template,
            "hyps.dat": "".join(f"{goal}\n" for goal in directory.problems[job.name]["goals"]),
            "real_hyp.dat": f"{job.goal_text}\n",
            "obs.dat": "".join(f"{line}\n" for line in lines),
        }
        directory.write_case(directory.get_case_path(job.name, job.goal, job.repetition, level), files)


def _run_job(function: Callable[..., dict[str, Any]], config: _GenerationConfig, job: Any) -> dict[str, Any]:
    """Return `function(config, job)`, or a dict with `error` if it raises `SipsError`."""
    try:
        return function(config, job)
    except SipsError as error:  # one problem's failure must not stop the others
        return {"error": str(error)}


def _generate_problem_goals(config: _GenerationConfig, problem: Problem) -> dict[str, Any]:
    """Generate candidate goals for `problem`, and return the JSON record that the output directory stores for it.

    It has the problem's `digest`, and the parallel lists `goals`, `origins` (the label of the strategy that proposed
    each goal), `costs` and `plans` (action names).
    """
    task = load_problem(config.domain, problem.source)
    if task.uncertainty:
        raise UnsupportedError("a benchmark needs an initial state without `oneof` or `unknown`")
    rng = np.random.default_rng([config.seed, int(problem.digest, 16)])
    goals = generate_candidate_goals(task, problem.goal_conjuncts, config.candidates, config.tolerance, rng)
    return {
        "digest": problem.digest,
        "goals": [goal.text for goal in goals],
        "origins": [goal.origin for goal in goals],
        "costs": [round(goal.plan.cost, 6) for goal in goals],
        "plans": [[task.actions[action].name for action in goal.plan.actions] for goal in goals],
    }


def _generate_observations(config: _GenerationConfig, job: _TrajectoryJob) -> dict[str, Any]:
    """Produce or reuse the trajectory of `job`, and return a dict with its action names as `actions`.

    The dict's `observations` has a list of observed actions for each of `job.levels`, the rates of observation and
    noise.
    """
    # The task has only this goal, so that an agent cannot switch to another.
    problem = job.problem.substitute_goal(job.goal_text)
    task = load_problem(config.domain, problem)
    seed = [config.seed, int(job.problem.digest, 16), job.goal + 1, job.repetition + 1]
    rng = np.random.default_rng(seed)
    if job.actions is not None:
        actions = job.actions
    elif config.engine:
        sources = config.domain, problem
        actions = run_external_planner(config.engine, config.settings, *sources, config.time_limit)
        trajectories.check_plan(task, actions, rng)
    elif config.agent is not None:
        actions = trajectories.simulate_trajectory(task, config.agent, config.settings, rng)
    else:
        actions = trajectories.search_trajectory(task, rng) or job.fallback_plan
    sampler = ObservationSampler(task, actions, config.noise_kind, [*seed, 1])
    return {"actions": actions, "observations": list(map(sampler.sample_observations, job.levels))}
