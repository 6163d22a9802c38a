"""Expectation-maximisation over programs (Plunder; Xin et al., 2024).

The labels form a hidden Markov chain: the program gives the transition probabilities in each state,
and the task gives the density of the controls under each label. In public names, a "climb" is one EM run.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sips_up.errors import InputError
from sips_up.probability.weights import Floats
from sips_up.synthesis.language.programs import Program
from sips_up.synthesis.learning import edits
from sips_up.synthesis.learning.fitting import Objective, ScoredProgram
from sips_up.synthesis.learning.labelling import (
    ControlLikelihood,
    CountLikelihood,
    Likelihood,
    WeightedLikelihood,
    count_transitions,
)
from sips_up.synthesis.learning.margins import add_threshold_margins
from sips_up.synthesis.learning.search import FULL_FIT_EVALUATIONS, StructureSearch
from sips_up.synthesis.policies import check_labels
from sips_up.synthesis.tasks import Demonstration, Task

# Two outlier models prevent a single anomalous step from justifying a rule. A `Policy` uses neither.
OUTLIER_PROB, EARLY_OUTLIER_PROB = (1e-3, 1e-2)  # the probability that a step's label is drawn at random
EMISSION_FLOOR = 1e-3  # the minimum density of a step's controls under any label, relative to the best label
EARLY_ITERATIONS, MAX_ITERATIONS = 2, 12  # per EM run
EARLY_PENALTY_FACTOR = 0.6  # scales the size penalty in early iterations, so that a program grows before it is pruned
OPEN_LOOP_WEIGHT = 0.3  # the weight of the open-loop log-likelihood when EM runs are compared
RULE_RETENTION_PROB = 0.6  # the probability that a restart keeps each rule of the best program


@dataclass(frozen=True)
class Settings:
    """Settings for learning. `climbs` is the number of EM runs, and `size_penalty` is in nats per node.

    `particles` is the particle count of the E-step, or None for an exact E-step.
    """

    climbs: int = 8
    size_penalty: float = 1.25
    particles: int | None = None

    def __post_init__(self) -> None:
        if self.climbs < 1 or (self.particles is not None and self.particles < 1):
            raise InputError(f"climbs and particles must be at least 1, got {self.climbs} and {self.particles}")
        if not 0 < self.size_penalty < math.inf:
            raise InputError(f"size_penalty must be a positive number, got {self.size_penalty}")


DEFAULT_SETTINGS = Settings()


class Iteration(NamedTuple):
    """The program after one E-step and M-step, and its training log-likelihood per step.

    `climb` is the index of the EM run, or `Settings.climbs` during the final refinement.
    """

    climb: int
    program: Program
    log_likelihood: float


class Learned(NamedTuple):
    """The result of `learn`: the best program found, and every EM iteration in order."""

    program: Program
    history: list[Iteration]


def learn(
    task: Task,
    demonstrations: Sequence[Demonstration],
    settings: Settings = DEFAULT_SETTINGS,
    seed: int = 0,
    progress: Callable[[Iteration], None] = lambda iteration: None,
) -> Learned:
    """Learn a label-switching program for `task` from unlabelled `demonstrations`, by expectation-maximisation (EM).

    Return the best program and the list of EM iterations. `progress` is called with each iteration as it ends.
    """
    steps, rng = task.build_steps(demonstrations), np.random.default_rng(seed)
    search = StructureSearch(task.dimensions, steps.state, rng)
    likelihood = ControlLikelihood(steps.log_emissions, steps.starts, EMISSION_FLOOR)
    exact_objective = Objective(likelihood, search.features, OUTLIER_PROB, settings.size_penalty)
    selection_objective = exact_objective._replace(
        likelihood=WeightedLikelihood(likelihood, likelihood.compute_open_loop_likelihood, OPEN_LOOP_WEIGHT)
    )
    history: list[Iteration] = []

    def record_iteration(restart: int, program: Program) -> None:
        """Append `program`, from the EM run with index `restart`, to the history, and report it to `progress`."""
        log_likelihood = likelihood(exact_objective.compute_transitions(program))[0]
        history.append(Iteration(restart, program, log_likelihood / search.features.step_count))
        progress(history[-1])

    def run_e_step(program: Program, outlier_prob: float) -> Likelihood:
        """Return the likelihood for the M-step: the exact one, or that of transition counts sampled under `program`.

        `outlier_prob` is the probability that a step's label is drawn uniformly.
        """
        if settings.particles is None:
            return likelihood  # the exact marginal likelihood, recomputed for each candidate
        transitions = program.compute_transitions(steps.state, outlier_prob)
        return CountLikelihood(likelihood.sample_counts(transitions, settings.particles, rng))

    empty_program = Program(tuple(task.labels))
    record_iteration(0, empty_program)
    best_program = _run_em_with_restarts(
        empty_program, search, run_e_step, selection_objective, settings.climbs, rng, record_iteration
    )
    for refined_program in islice(search.iterate_sweeps(best_program, selection_objective, likelihood), MAX_ITERATIONS):
        record_iteration(settings.climbs, best_program := refined_program)
    best_program = add_threshold_margins(best_program, likelihood, search.features, OUTLIER_PROB)
    return Learned(
        best_program.replace_predicates(predicate.normalise_sign() for predicate in best_program.coins), history
    )


def learn_from_labels(
    task: Task,
    demonstrations: Sequence[Demonstration],
    labels: ArrayLike,
    settings: Settings = DEFAULT_SETTINGS,
    seed: int = 0,
) -> Program:
    """Learn a program by structure search alone, given `labels`: an index into `task.labels` for every time step.

    The steps of all `demonstrations` are concatenated. `settings.particles` is ignored.
    """
    steps, rng = task.build_steps(demonstrations), np.random.default_rng(seed)
    search = StructureSearch(task.dimensions, steps.state, rng)
    likelihood = CountLikelihood(count_transitions(steps.validate_labels(labels), steps.starts, len(task.labels)))
    selection_objective = Objective(likelihood, search.features, OUTLIER_PROB, settings.size_penalty)
    empty_program = Program(tuple(task.labels))
    return _run_em_with_restarts(
        empty_program, search, lambda *_: likelihood, selection_objective, settings.climbs, rng, lambda *_: None
    )


def infer_labels(program: Program, task: Task, demonstration: Demonstration) -> Floats:
    """Return the smoothed label posterior `[step, label]` under `program`, given the whole `demonstration`.

    As in learning, outliers are allowed for, by `OUTLIER_PROB` and `EMISSION_FLOOR`.
    """
    check_labels(program, task)
    steps = task.build_steps([demonstration])
    likelihood = ControlLikelihood(steps.log_emissions, steps.starts, EMISSION_FLOOR)
    return likelihood.compute_expected_counts(program.compute_transitions(steps.state, OUTLIER_PROB)).sum(axis=0).T


def _run_em_with_restarts(
    empty_program: Program,
    search: StructureSearch,
    run_e_step: Callable[[Program, float], Likelihood],
    selection_objective: Objective,
    restart_count: int,
    rng: np.random.Generator,
    record_iteration: Callable[[int, Program], None],
) -> Program:
    """Return the best program by `selection_objective` from `restart_count` EM runs.

    The first half start from `empty_program`, and the rest from a random subset of the best program's rules.
    `run_e_step(program, outlier_prob)` returns the likelihood for the M-step, and `record_iteration(run index,
    program)` is called after each iteration.
    """
    best: ScoredProgram = selection_objective.score_program(empty_program)
    for restart in range(restart_count):
        program = empty_program
        if 2 * restart >= restart_count:
            retained_rules = (rule for rule in best.program.rules if rng.random() < RULE_RETENTION_PROB)
            program = replace(empty_program, rules=tuple(retained_rules))
        # A rule with several source labels has a large immediate gain but can lead to a local optimum, so alternate EM
        # runs begin without such rules.
        for updated_program in _run_em(
            program, search, run_e_step, selection_objective, can_share_rules_early=restart % 2 == 0
        ):
            record_iteration(restart, program := updated_program)
        best = max(
            best,
            selection_objective.fit_parameters(program, FULL_FIT_EVALUATIONS),
            key=lambda candidate: candidate.score,
        )
    return best.program


def _run_em(
    program: Program,
    search: StructureSearch,
    run_e_step: Callable[[Program, float], Likelihood],
    selection_objective: Objective,
    can_share_rules_early: bool,
) -> Iterator[Program]:
    """Yield the program after each EM iteration from `program`, until its structure converges or `MAX_ITERATIONS`.

    `run_e_step(program, outlier_prob)` returns the likelihood for the M-step, and `selection_objective` supplies only
    the features and the size penalty. Unless `can_share_rules_early`, the first `EARLY_ITERATIONS` add only rules with
    one source label.
    """
    for iteration in range(MAX_ITERATIONS):
        is_early = iteration < EARLY_ITERATIONS
        outlier_prob = EARLY_OUTLIER_PROB if is_early else OUTLIER_PROB
        penalty = selection_objective.size_penalty * (EARLY_PENALTY_FACTOR if is_early else 1.0)
        likelihood = run_e_step(program, outlier_prob)
        objective = selection_objective._replace(likelihood=likelihood, outlier_prob=outlier_prob, size_penalty=penalty)
        previous_structure = edits.compute_structure_key(program)
        program = search.run_sweep(
            program, objective, likelihood, can_share_rules=can_share_rules_early or not is_early
        )
        yield program
        if not is_early and edits.compute_structure_key(program) == previous_structure:
            return
