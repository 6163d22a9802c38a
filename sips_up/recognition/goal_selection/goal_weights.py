"""The weights of very many goals, updated with the features from `scorer`.

`GoalWeights` has a *row* for each of the task's goals, and then one for each set sampled from its goal spaces. The most
probable sets found are retained, and represent only themselves. All others are represented by a new importance sample
at each step, whose weights are computed by replaying the recent evidence.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.errors import InputError
from sips_up.planning.arrays import Ints
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Condition, Task, format_conjunction
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats, Indices, find_top_indices
from sips_up.recognition.goal_selection.scorer import (
    WEIGHT_MATRIX,
    Conjunctions,
    StepAnalysis,
    StepAnalyzer,
    compute_features,
    merge_conjunctions,
    update_ratios,
)
from sips_up.recognition.goal_set_history import GoalSummary

EVIDENCE_WINDOW_SIZE = 40  # evidence records replayed for a newly sampled set
_MAX_RETAINED_SETS = 2000
_MAX_EVALUATIONS_PER_STEP = 40_000  # upper bound on the sets sampled at one step, times the records replayed
_MIN_RATIO = 1e-200  # prevents permanent underflow of a goal's weight
_MIN_AGENT_TYPE_FRACTION = 1e-6  # of the total weight, so that a long record excludes neither agent type
_PROPOSAL_MIX_WEIGHT = 0.3  # the weight in a formula's inclusion probability of its posterior as a goal by itself
_INCLUSION_PROB_RANGE = 1e-9, 0.97


class EvidenceRecord(NamedTuple):
    """One step or piece of external evidence, with the normalizers needed to replay it for a new set."""

    states: tuple[State, ...]  # before and after the step; empty for external evidence
    likelihoods: Floats  # by goal, for external evidence; otherwise empty
    totals: Floats  # by agent type, the total weight before this record
    mean_sample_ratios: Floats  # by agent type, the mean ratio of the unretained sets before this record


class SampledSets(NamedTuple):
    """The goal sets drawn from the task's goal spaces."""

    members: Ints  # [set, slot]: indices into the formulas of all spaces; padded with -1
    priors: Floats
    multiplicities: Floats  # the number of sets that each represents; 1 for a retained set
    retained_count: int  # the retained sets come first


class GoalWeights(NamedTuple):
    """The weight of every listed goal and sampled set, and which of them are active."""

    ratios: Floats  # [row, agent type]: proportional to weight / prior
    active_goals: Indices  # the sorted rows that the filter tracks
    sets: SampledSets = SampledSets(np.empty((0, 1), np.int32), np.empty(0), np.empty(0), 0)
    evidence_records: tuple[EvidenceRecord, ...] = ()


class GoalScorer:
    """Computes each `GoalWeights` from the previous one."""

    def __init__(
        self, task: Task, prior: Floats, space: Space, goals: Conjunctions, goal_change_prob: float, seed: int
    ) -> None:
        """Prepare to weight all goals of `task`, starting from `prior`, which is over `task.goals`.

        The goals of `space` are single literals, and `goals` has each of `task.goals` as a list of their indices.
        `goal_change_prob` is the probability at each step that the agent resamples its goal.
        """
        self.task = task
        self._goal_conjunctions = goals
        self._goal_change_prob = goal_change_prob
        self._seed = seed
        rng = np.random.default_rng(seed)
        # Caching a bound method would create a reference cycle that keeps `space` alive.
        analyze_step = partial(_analyze_serialized_step, StepAnalyzer(space, goals, seed))
        self._cached_analyzer = lru_cache(2 * EVIDENCE_WINDOW_SIZE if task.sets.spaces else 1)(analyze_step)
        self._formulas = [text for goal_space in task.sets.spaces for text in goal_space.formulas]
        self._space_offsets = np.cumsum([0, *(len(goal_space.formulas) for goal_space in task.sets.spaces)])
        # A removed formula has goal id -1, as does the last entry, which the padding of a set indexes.
        goal_id_by_text = dict(zip(task.goal_names, task.goal_ids, strict=True))
        self._formula_goal_ids = np.array(
            [*(_find_goal_id(task, goal_id_by_text, text) for text in self._formulas), -1], np.int32
        )
        copy_counts = np.bincount(task.goal_ids)
        formula_counts = np.bincount(self._formula_goal_ids + 1, minlength=len(prior) + 1)
        # by formula, its fraction of the prior
        self._formula_priors = np.append(prior / copy_counts, 0.0)[self._formula_goal_ids]
        # excludes the formulas of goal spaces
        self._prior = prior * np.maximum(1 - formula_counts[1:] / copy_counts, 0.0)
        self._prior_scales = [len(goal_space.formulas) / goal_space.total_prior(rng) for goal_space in task.sets.spaces]
        self._priority_uniforms = 1 - rng.random(len(prior))
        self._formula_hashes = np.append(rng.integers(2**64, size=len(self._formulas), dtype=np.uint64), np.uint64(0))

    def create_initial_weights(self) -> GoalWeights:
        """Return the weights before any evidence, with a first sample of formula sets and an empty `active_goals`."""
        ratios = np.full((len(self._prior), len(WEIGHT_MATRIX)), 1 / len(WEIGHT_MATRIX))
        return self.resample_sets(GoalWeights(ratios, np.empty(0, np.intp)), 0)

    def compute_row_masses(self, goal_weights: GoalWeights) -> Floats:
        """Return the probability mass of each row of `goal_weights`: the task's goals, then the sampled formula sets.

        A sampled set's mass includes that of the unsampled sets which it represents, so the masses sum to 1.
        """
        weights = self._compute_prior_masses(goal_weights) * (goal_weights.ratios @ np.ones(len(WEIGHT_MATRIX)))
        return weights / weights.sum()

    def compute_row_probabilities(self, goal_weights: GoalWeights) -> Floats:
        """Return the probability of each row of `goal_weights`: the task's goals, then the sampled formula sets.

        A sampled set counts only for itself, so the probabilities may sum to less than 1.
        """
        weights = self.compute_row_masses(goal_weights)
        weights[len(self._prior) :] /= goal_weights.sets.multiplicities
        return weights

    def get_priority_uniforms(self, goal_weights: GoalWeights) -> Floats:
        """Return a fixed uniform variate for each goal and formula set in `goal_weights`, for priority sampling.

        A set that was newly sampled at this step gets inf, which gives it priority 0.
        """
        if not len(goal_weights.sets.priors):
            return self._priority_uniforms
        set_uniforms = (self._hash_sets(goal_weights.sets.members) + 1.0) / 2.0**64
        set_uniforms[goal_weights.sets.retained_count :] = np.inf
        return np.append(self._priority_uniforms, set_uniforms)

    def compute_posterior(self, goal_weights: GoalWeights) -> Floats:
        """Return the posterior in `goal_weights` over `task.goals`.

        The mass of a sampled set of formulas is divided equally among those formulas, each of which is one of
        `task.goals`.
        """
        weights, goal_count = self.compute_row_masses(goal_weights), len(self._prior)
        if len(weights) == goal_count:
            return weights
        set_sizes = np.maximum((goal_weights.sets.members >= 0).sum(axis=1), 1)
        formula_weights = self._sum_by_formula(goal_weights, weights[goal_count:] / set_sizes)
        posterior = (
            np.bincount(self._formula_goal_ids[:-1] + 1, formula_weights, goal_count + 1)[1:] + weights[:goal_count]
        )
        return posterior / posterior.sum()

    def summarize_goals(self, goal_weights: GoalWeights, count: int) -> GoalSummary:
        """Return the `count` most probable goals in `goal_weights`, and P(the goal includes it) by formula."""
        weights = self.compute_row_masses(goal_weights)
        goal_count = len(self._prior)
        goal_ids = np.array(self.task.goal_ids)
        marginals = self.task.compute_marginals(weights[goal_ids] / np.bincount(goal_ids)[goal_ids])
        sampled_marginals = self._sum_by_formula(goal_weights, weights[goal_count:]).tolist()
        for text, marginal in zip(self._formulas, sampled_marginals, strict=True):
            marginals[text] = min(marginals[text] + marginal, 1.0)
        weights, top_goals = self.compute_row_probabilities(goal_weights), dict[str, float]()
        rows = find_top_indices(weights, min(count, int(np.count_nonzero(weights))))
        for row, weight in zip(rows.tolist(), weights[rows].tolist(), strict=True):
            text = self._format_goal(goal_weights, row)
            top_goals[text] = top_goals.get(text, 0.0) + weight
        return GoalSummary(marginals, top_goals)

    def apply_step(self, goal_weights: GoalWeights, previous_state: State, state: State) -> tuple[GoalWeights, Floats]:
        """Return `goal_weights` updated with the step from `previous_state` to `state`, and that step's likelihoods.

        The likelihoods are for `goal_weights.active_goals`, up to a common factor.
        """
        updated = self._apply_evidence(goal_weights, (previous_state, state), np.empty(0))
        rows = goal_weights.active_goals
        total = (self._compute_prior_masses(goal_weights) @ goal_weights.ratios).sum()
        change_prob = self._goal_change_prob
        predicted_ratios = (1 - change_prob) * goal_weights.ratios[rows].sum(axis=1) + change_prob * total
        return updated, updated.ratios[rows].sum(axis=1) / predicted_ratios

    def apply_likelihoods(self, goal_weights: GoalWeights, likelihoods: Floats) -> GoalWeights:
        """Return `goal_weights` updated with `likelihoods` over `task.goals`. A formula set gets its formulas' mean."""
        return self._apply_evidence(goal_weights, (), likelihoods)

    def estimate_costs(self, goal_weights: GoalWeights, state: State) -> Floats:
        """Return a cost to go from `state` for each goal and sampled formula set in `goal_weights`.

        It is the sum of the mean relaxed-plan costs of its literals: 0 if all hold, and inf if one is unreachable in
        the delete relaxation.
        """
        literal_costs = self._cached_analyzer(state.tobytes(), state.tobytes()).entries["cost"][:, 0]
        is_unreachable = np.isinf(literal_costs)
        groups = (self._goal_conjunctions, self._build_conjunctions(goal_weights.sets.members))
        sums = [
            np.concatenate([conjunctions.sum_over_items(values) for conjunctions in groups])
            for values in (
                1.0 * (literal_costs > 0),
                np.where(is_unreachable, 0.0, literal_costs),
                1.0 * is_unreachable,
            )
        ]
        return np.where(sums[2] > 0, np.inf, sums[1] * (sums[0] > 0))

    def build_goals(self, goal_weights: GoalWeights, rows: Indices) -> list[tuple[Condition, str, str]]:
        """Return the condition, the text and the user's label (or "") of each goal in `rows`.

        `rows` index the task's goals followed by the sampled formula sets of `goal_weights`.
        """
        task, goals = self.task, []
        for row in rows.tolist():
            conditions = [task.goals[goal] for goal in self.get_goal_ids(goal_weights, row)]
            fact_lists = (
                tuple(sorted({fact for condition in conditions for fact in condition[polarity]})) for polarity in (0, 1)
            )
            has_label = row < len(self._prior) and task.user_labels
            label = task.user_labels[task.first_goal_indices[row]] if has_label else ""
            goals.append((Condition(*fact_lists), self._format_goal(goal_weights, row), label))
        return goals

    def get_goal_ids(self, goal_weights: GoalWeights, row: int) -> list[int]:
        """Return the indices into `task.goals` of the goals whose conjunction is the goal at index `row`.

        `row` indexes the task's goals followed by the sampled formula sets of `goal_weights`.
        """
        if row < len(self._prior):
            return [row]
        return [
            goal_id
            for goal_id in self._formula_goal_ids[goal_weights.sets.members[row - len(self._prior)]].tolist()
            if goal_id >= 0
        ]

    def resample_sets(self, goal_weights: GoalWeights, step_count: int) -> GoalWeights:
        """Return `goal_weights` with a new sample of the goals that are sets of formulas, seeded by `step_count`.

        The most probable sets, and those that the filter tracks, are retained. A new set is weighted by replaying the
        recent evidence.
        """
        if not self._formulas:
            return goal_weights
        goal_count, old_sets = len(self._prior), goal_weights.sets
        probabilities = self.compute_row_probabilities(goal_weights) if len(old_sets.priors) else np.zeros(goal_count)
        probabilities[goal_weights.active_goals] = np.inf
        retained = np.sort(find_top_indices(probabilities[goal_count:], _MAX_RETAINED_SETS))
        rows = np.append(np.arange(goal_count), goal_count + retained)
        members, priors, multiplicities = self._sample_sets(goal_weights, old_sets.members[retained], step_count)
        initial_ratios = (
            goal_weights.evidence_records[0].mean_sample_ratios
            if goal_weights.evidence_records
            else goal_weights.ratios[0]
        )
        ratios = np.tile(initial_ratios, (len(priors), 1))
        conjunctions = self._build_conjunctions(members)
        for record in goal_weights.evidence_records:
            ratios = self._apply_record(record, ratios, conjunctions, members)
        sets = SampledSets(
            _stack_with_padding([old_sets.members[retained], members]), np.append(old_sets.priors[retained], priors),
            np.append(np.ones(len(retained)), multiplicities), len(retained),
        )  # fmt: skip
        active_goals = np.searchsorted(rows, goal_weights.active_goals)
        return GoalWeights(
            np.concatenate([goal_weights.ratios[rows], ratios]), active_goals, sets, goal_weights.evidence_records
        )

    def _format_goal(self, goal_weights: GoalWeights, row: int) -> str:
        """Return the PDDL text of goal `row`, an index into the task's goals followed by the sets in `goal_weights`."""
        if row < len(self._prior):
            return self.task.goal_names[self.task.first_goal_indices[row]]
        members = goal_weights.sets.members[row - len(self._prior)].tolist()
        return format_conjunction([self._formulas[formula] for formula in members if formula >= 0])

    def _sample_sets(
        self, goal_weights: GoalWeights, retained_members: Ints, step_count: int
    ) -> tuple[Ints, Floats, Floats]:
        """Sample distinct formula sets that are not in `retained_members`, with a seed from `step_count`.

        Return their formula indices as [set, slot] padded with -1, their priors, and their importance weights: the
        number of sets that each represents.
        """
        spaces, rng = self.task.sets.spaces, np.random.default_rng([self._seed, step_count])
        sample_budget = _MAX_EVALUATIONS_PER_STEP // max(len(goal_weights.evidence_records), 1) // len(spaces)
        inclusion_by_space = np.split(self._compute_inclusion_probabilities(goal_weights), self._space_offsets[1:-1])
        members, priors, multiplicities = [], [], []
        for space, offset, scale, inclusion_probabilities in zip(
            spaces, self._space_offsets, self._prior_scales, inclusion_by_space, strict=False
        ):
            samples = space.sample_goals(max(min(sample_budget, space.draws), 1), inclusion_probabilities, rng)
            members.append(np.where(samples.members < 0, -1, samples.members + offset).astype(np.int32))
            is_valid = ((self._formula_goal_ids[members[-1]] >= 0) == (samples.members >= 0)).all(axis=1)
            priors.append(scale * samples.priors * _average_over_members(self._formula_priors, members[-1]) * is_valid)
            # Horvitz-Thompson weight: the inverse of the probability of being sampled at least once.
            log_miss_probabilities = len(samples.proposals) * np.log1p(-np.minimum(samples.proposals, 1 - 1e-15))
            multiplicities.append(-1 / np.expm1(log_miss_probabilities))
        all_members, all_priors = _stack_with_padding(members), np.concatenate(priors)
        keys, first_indices = np.unique(self._hash_sets(all_members), return_index=True)
        is_new = ~np.isin(keys, self._hash_sets(retained_members)) & (all_priors[first_indices] > 0)
        if not (is_new.any() or len(retained_members) or self._prior.any()):
            raise InputError("no goal with any prior probability was proposed")
        return (
            all_members[first_indices[is_new]],
            all_priors[first_indices[is_new]],
            np.concatenate(multiplicities)[first_indices[is_new]],
        )

    def _compute_inclusion_probabilities(self, goal_weights: GoalWeights) -> Floats:
        """Return each formula's probability of inclusion in a sampled set, clipped to `_INCLUSION_PROB_RANGE`.

        It mixes the formula's marginal in `goal_weights` with its posterior as a goal by itself.
        """
        singleton_weights = (
            goal_weights.ratios.sum(axis=1)[self._formula_goal_ids[:-1]] * self._formula_priors[:-1] + _MIN_RATIO
        )
        probabilities = singleton_weights / singleton_weights.sum()
        if len(goal_weights.sets.priors):
            marginals = self._sum_by_formula(goal_weights, self.compute_row_masses(goal_weights)[len(self._prior) :])
            probabilities = marginals + _PROPOSAL_MIX_WEIGHT * (probabilities + 1 / len(probabilities)) * (
                1 - marginals
            )
        return np.clip(probabilities, *_INCLUSION_PROB_RANGE)

    def _apply_evidence(self, goal_weights: GoalWeights, states: tuple[State, ...], likelihoods: Floats) -> GoalWeights:
        """Return `goal_weights` updated with the step from `states[0]` to `states[1]`.

        If `states` is empty, apply `likelihoods`, over `task.goals`, instead.
        """
        prior_masses = self._compute_prior_masses(goal_weights)
        goal_count = len(self._prior)
        members = goal_weights.sets.members
        totals = prior_masses @ goal_weights.ratios
        sample_rows = slice(goal_count + goal_weights.sets.retained_count, None)
        mean_sample_ratios = (
            prior_masses[sample_rows] @ goal_weights.ratios[sample_rows] / prior_masses[sample_rows].sum()
            if len(prior_masses[sample_rows])
            else totals
        )
        totals = np.maximum(totals, _MIN_AGENT_TYPE_FRACTION * totals.sum())
        record = EvidenceRecord(states, likelihoods, totals, mean_sample_ratios)
        ratios = self._apply_record(record, goal_weights.ratios[:goal_count], self._goal_conjunctions, None)
        if not self._formulas:
            return goal_weights._replace(ratios=ratios)
        set_ratios = self._apply_record(
            record, goal_weights.ratios[goal_count:], self._build_conjunctions(members), members
        )
        records = (*goal_weights.evidence_records, record)[-EVIDENCE_WINDOW_SIZE:]
        return goal_weights._replace(ratios=np.concatenate([ratios, set_ratios]), evidence_records=records)

    def _apply_record(
        self, record: EvidenceRecord, ratios: Floats, goals: Conjunctions, members: Ints | None
    ) -> Floats:
        """Return `ratios`, weight over prior as [goal, agent type], updated with `record` and floored at `_MIN_RATIO`.

        `goals` has each goal's literal indices. For sampled sets, `members` has their formula indices; for the task's
        own goals it is None.
        """
        if record.states:
            step_analysis = self._cached_analyzer(*(state.tobytes() for state in record.states))
            ratios = update_ratios(
                ratios, record.totals, self._goal_change_prob, compute_features(step_analysis, goals)
            )
        else:
            factors = record.likelihoods / record.totals.sum()
            if members is not None:
                factors = _average_over_members(np.append(factors, 0.0)[self._formula_goal_ids], members)
            ratios = ratios * factors[:, None]
        return np.maximum(ratios, _MIN_RATIO, out=ratios)

    def _compute_prior_masses(self, goal_weights: GoalWeights) -> Floats:
        """Return the prior mass of each of the task's goals, then of each sampled formula set in `goal_weights`.

        A sampled set's mass includes that of the unsampled sets which it represents.
        """
        sets = goal_weights.sets
        return np.append(self._prior, sets.priors * sets.multiplicities) if self._formulas else self._prior

    def _build_conjunctions(self, members: Ints) -> Conjunctions:
        """Return the literal indices of each formula set in `members`, which has formula indices padded with -1."""
        return merge_conjunctions(self._goal_conjunctions, self._formula_goal_ids[members])

    def _hash_sets(self, members: Ints) -> NDArray[Any]:
        """Return a 64-bit hash of each formula set in `members`, which has formula indices padded with -1.

        Sets that collide, with probability 2^-64, count as one.
        """
        return self._formula_hashes[members].sum(axis=1)

    def _sum_by_formula(self, goal_weights: GoalWeights, set_weights: Floats) -> Floats:
        """Return, for each formula, the sum of `set_weights` over the sampled sets in `goal_weights` that have it."""
        members = goal_weights.sets.members
        weights = np.repeat(set_weights, members.shape[1])
        sums = np.bincount(members.ravel() + 1, weights, len(self._formulas) + 1)
        return sums[1:].astype(np.float64)


def _analyze_serialized_step(analyzer: StepAnalyzer, previous_state: bytes, state: bytes) -> StepAnalysis:
    """Run `analyzer` on the step from `previous_state` to `state`, which are bytes so that calls can be cached."""
    return analyzer(np.frombuffer(previous_state, np.int64), np.frombuffer(state, np.int64))


def _find_goal_id(task: Task, goal_id_by_text: dict[str, int], text: str) -> int:
    """Return the index in `task.goals` of the goal that `text` denotes, or -1 if there is none.

    `goal_id_by_text` has that index for each exact goal text; any other text is parsed.
    """
    with suppress(InputError):
        return goal_id_by_text[text] if text in goal_id_by_text else task.goal_ids[task.language.find_goal_index(text)]
    return -1


def _average_over_members(values: Floats, members: Ints) -> Floats:
    """Return the mean of the `values` that each row of `members` indexes. -1 is padding, so `values[-1]` must be 0."""
    return values[members].sum(axis=1) / np.maximum((members >= 0).sum(axis=1), 1)


def _stack_with_padding(arrays: Sequence[Ints]) -> Ints:
    """Return the rows of all `arrays` in one array, padded on the right with -1."""
    stacked = np.full((sum(map(len, arrays)), max(array.shape[1] for array in arrays)), -1, np.int32)
    for array, end in zip(arrays, np.cumsum(list(map(len, arrays))), strict=True):
        stacked[end - len(array) : end, : array.shape[1]] = array
    return stacked
