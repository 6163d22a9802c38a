"""Spaces of goals that are sets of formulas, and too many to list. Inference samples them on demand."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import NamedTuple, override

import numpy as np

from sips_up.errors import InputError, LimitError, check_count
from sips_up.planning.arrays import Ints
from sips_up.probability.weights import Floats, Indices

MAX_SET_COUNT, MAX_SET_SIZE = 10**50, 100
_PRIOR_SAMPLE_FRACTION = 0.1  # the fraction of a `Subsets` proposal that is sampled from the prior


class GoalSamples(NamedTuple):
    """Goals sampled from a `GoalSpace`, with the terms of their importance weights."""

    members: Ints  # [sample, slot]: indices into `formulas`, padded with -1
    priors: Floats
    proposals: Floats  # the probability with which each was drawn


class GoalSpace:
    """A space of goals, each a set of `formulas`. A subclass defines `prior` and `propose`. Pass it to `load_task`
    instead of the goals, or among them.

    The proposal distribution affects only how soon probable goals are found, since importance weights correct for it.
    Its support must include every goal with a nonzero prior.
    """

    formulas: Sequence[str] = ()
    draws: int = 200  # the maximum number of samples at each step

    def prior(self, goal: frozenset[str]) -> float:
        """Return the unnormalised prior probability of `goal`: 0 if it is not in the space."""
        raise NotImplementedError

    def propose(self, promise: Mapping[str, float], rng: np.random.Generator) -> tuple[Collection[str], float]:
        """Return a goal sampled with `rng`, and the probability of sampling that goal.

        `promise` gives each formula's approximate inclusion probability, estimated from what the agent has done and is
        about to do. It is never 0 or 1.
        """
        raise NotImplementedError

    def sample_goals(self, count: int, inclusion_probs: Floats, rng: np.random.Generator) -> GoalSamples:
        """Return `count` goals from `propose`, with their prior and proposal probabilities.

        `inclusion_probs[i]` estimates the probability that the goal includes `formulas[i]`. Raise `InputError` if
        `propose` or `prior` returns an invalid value.
        """
        formula_indices = {text: index for index, text in enumerate(self.formulas)}
        probs_by_formula = frozendict(zip(self.formulas, inclusion_probs.tolist(), strict=True))
        class_name = type(self).__name__
        samples = [self.propose(probs_by_formula, rng) for _ in range(count)]
        if not all(map(_is_proposal, samples)):
            raise InputError(f"{class_name}.propose must give a list of formulas and its probability")
        goals = [frozenset(goal) for goal, _ in samples]
        members = np.full((count, max(1, *map(len, goals))), -1, np.int32)
        for row, goal in zip(members, goals, strict=True):
            if unknown_formulas := goal.difference(formula_indices):
                formula = min(map(str, unknown_formulas))
                raise InputError(f"{class_name}.propose gave {formula}, which is not one of its formulas")
            row[: len(goal)] = sorted(map(formula_indices.__getitem__, goal))
        priors = np.array([self.prior(goal) for goal in goals], np.float64)
        proposals = np.array([probability for _, probability in samples], np.float64)
        if not ((proposals > 0) & (proposals <= 1 + 1e-9)).all():
            raise InputError(f"{class_name}.propose must give a probability above 0 and at most 1")
        if not (np.isfinite(priors).all() and priors.min() >= 0):
            raise InputError(f"{class_name}.prior gave a negative, infinite or NaN weight")
        return GoalSamples(members, priors, proposals)

    def total_prior(self, rng: np.random.Generator) -> float:
        """Return the sum of `prior` over the space. By default it is estimated by importance sampling with `rng`."""
        uniform_probs = np.full(len(self.formulas), 1 / (1 + len(self.formulas)))
        _, priors, proposals = self.sample_goals(10 * self.draws, uniform_probs, rng)
        if not priors.any():
            raise InputError(f"{type(self).__name__}.propose gave no goal with any prior")
        return float(np.mean(priors / proposals))


def _is_proposal(value: object) -> bool:
    """Return whether `value` is a pair of a collection of formulas and a number, as `propose` must return."""
    match value:
        case [Collection() as goal, Real()]:
            return not isinstance(goal, str)
    return False


class Subsets(GoalSpace):
    """All sets of `least` to `most` formulas, as `:subsets` gives them. Sizes are equally likely.

    A set is proposed by including each formula independently with its inclusion probability, conditioned on the set's
    size. Elementary symmetric polynomials of the odds give the normalising constant.
    """

    draws = 3000

    def __init__(self, formulas: Sequence[str], least: int, most: int) -> None:
        """Define the sets of `least` to `most` distinct `formulas`. `most` is capped at the number of formulas."""
        self.formulas = tuple(dict.fromkeys(formulas))
        check_count("the least size", least)
        check_count("the greatest size", most, minimum=least)
        if least > len(self.formulas):
            raise InputError(f"no set of {least} can be made of {len(self.formulas)} formulas")
        self.sizes = range(least, min(most, len(self.formulas)) + 1)
        if self.sizes[-1] > MAX_SET_SIZE:
            raise LimitError(f"sets are larger than the limit of {MAX_SET_SIZE} formulas")
        counts = [math.comb(len(self.formulas), size) for size in self.sizes]
        self.count = sum(counts)
        if self.count > MAX_SET_COUNT:
            message = f"about 10^{math.log10(self.count):.0f} sets are more than the limit of 10^50"
            raise LimitError(message)
        self.priors = np.zeros(self.sizes.stop)  # of one set, by its size
        self.priors[least:] = [1 / count / len(counts) for count in counts]

    @override
    def prior(self, goal: frozenset[str]) -> float:
        """Return the prior of `goal` from its size alone: sizes are equally likely, as are the sets of one size."""
        return float(self.priors[len(goal)]) if len(goal) in self.sizes else 0.0

    @override
    def total_prior(self, rng: np.random.Generator) -> float:
        return 1.0

    def sample_goals(self, count: int, inclusion_probs: Floats, rng: np.random.Generator) -> GoalSamples:
        """Return `count` sampled sets, with their prior and proposal probabilities.

        A tenth come from the prior. The rest include `formulas[i]` with probability `inclusion_probs[i]`, conditioned
        on a sampled size.
        """
        odds, sizes = inclusion_probs / (1 - inclusion_probs), np.array(self.sizes)
        weighted_sums, uniform_sums = (
            _compute_symmetric_sums(weights, self.sizes[-1]) for weights in (odds, np.ones(len(odds)))
        )
        size_probs = np.zeros(self.sizes.stop)
        size_probs[sizes] = (weighted_sums[sizes, 0] / weighted_sums[sizes, 0].sum() + 1 / len(sizes)) / 2
        prior_sample_count = int(_PRIOR_SAMPLE_FRACTION * count)
        members = np.concatenate([
            _sample_sets(uniform_sums, rng.choice(sizes, prior_sample_count), rng),
            _sample_sets(weighted_sums, rng.choice(len(size_probs), count - prior_sample_count, p=size_probs), rng),
        ])  # fmt: skip
        sampled_sizes = (members >= 0).sum(axis=1)
        weighted_probs = (
            size_probs[sampled_sizes] * np.append(odds, 1.0)[members].prod(axis=1) / weighted_sums[sampled_sizes, 0]
        )
        priors = self.priors[sampled_sizes]
        return GoalSamples(members, priors, weighted_probs + prior_sample_count / count * (priors - weighted_probs))


def _compute_symmetric_sums(odds: Floats, max_size: int) -> Floats:
    """Return [k, i]: the elementary symmetric polynomial of degree k of `odds[i:]`, for k up to `max_size`."""
    sums = np.zeros((max_size + 1, len(odds) + 1))
    sums[0] = 1.0
    for size in range(1, max_size + 1):
        sums[size, :-1] = np.cumsum((odds * sums[size - 1, 1:])[::-1])[::-1]
    return sums


def _sample_sets(sums: Floats, sizes: Indices, rng: np.random.Generator) -> Ints:
    """Return [set, slot]: a set of each of `sizes`, padded with -1, sampled in proportion to its product of odds.

    `sums` is from `_compute_symmetric_sums`. Members are sampled in order, by inverse transform sampling.
    """
    members = np.full((len(sizes), len(sums) - 1), -1, np.int32)
    next_indices = np.zeros(len(sizes), np.intp)
    for remaining_count in range(len(sums) - 1, 0, -1):
        rows = np.flatnonzero(sizes >= remaining_count)
        target = sums[remaining_count, next_indices[rows]] * (1 - rng.random(len(rows)))
        next_indices[rows] = np.searchsorted(-sums[remaining_count], -target, side="right")
        members[rows, sizes[rows] - remaining_count] = next_indices[rows] - 1
    return members


class GoalSets(NamedTuple):
    """The sets of formulas among a task's goals. Sets and formulas are identified by their text.

    For a `GoalSpace`, the task lists its formulas as goals instead of its sets.
    """

    formulas: tuple[str, ...] = ()  # of each `:subsets` and each space
    listed_sets: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each listed set, with its formulas
    spaces: tuple[GoalSpace, ...] = ()

    def merge_with(self, other: GoalSets) -> GoalSets:
        """Return the formulas, listed sets and spaces of this and `other` together."""
        if not other.formulas:
            return self
        formulas = tuple(dict.fromkeys(self.formulas + other.formulas))
        return GoalSets(formulas, self.listed_sets + other.listed_sets, self.spaces + other.spaces)
