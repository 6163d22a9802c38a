"""Cheap evidence about any number of goals, from relaxed plans for the literals that they share.

A step is a pair of states, so actions, gaps and state observations are all treated alike. One relaxed exploration from
each state gives plans for every literal, and a goal's features are sums and maxima over its literals:

    unplanned    1 - the greatest fraction of a literal's plans that contained the step
    unneeded     the same for the plans that needed any fact that the step made true
    distance     the mean change in the cost of its unmet literals
    secured      1 if more of its literals are secure: true, and not undone by the plans for its other literals
    lost         1 if fewer are
    threats      the change in the number of literals that hold but are not secure
    head_start   the number that were secure before the step and held initially, up to a limit
    unmet        log(1 + the number of its unmet literals, up to a limit)
    options      log(1 + the number of their plans' steps that are immediately applicable)
    done         1 if the goal held and the agent still acted; -1 if it held and the agent waited
    hopeless     1 if one of its literals is unreachable

With ratio[goal, d] as the goal's weight over its prior, for agent type d:

    ratio'[goal, d] = ((1 - change) ratio[goal, d] + change total[d]) exp(weights[d] . features[goal])

`total[d]` is the sum of prior * ratio over all goals. Given the totals, goals are independent, so the earlier steps can
be replayed for a newly sampled goal alone.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import PERTURBATION_SCALE
from sips_up.compilation.decorators import compile_inline, compile_kernel
from sips_up.compilation.intrinsics import LANES
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    compute_step_depth,
    extract_relaxed_plan,
    get_step_action,
    get_step_cost,
    is_goal_reachable,
    load_states,
    perturb_costs,
    propagate_costs,
)
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Condition
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.state import State, States, encode_literals
from sips_up.probability.weights import Floats, Indices

# Each feature's weight for a careless and for a careful agent type, as printed by `python -m sips_up.experiments
# screen-weights`.
FEATURE_WEIGHTS = frozendict(
    {
        "unplanned": (-1.84, -1.17),
        "unneeded": (-0.88, -3.29),
        "distance": (-0.57, -0.75),
        "secured": (0.6, 2.08),
        "lost": (-1.09, -0.84),
        "threats": (0.0, -1.83),
        "head_start": (0.16, 0.73),
        "unmet": (0.06, 4.24),
        "options": (-0.27, -3.11),
        "done": (-2.19, -0.28),
        "hopeless": (-0.56, -0.02),
        "bias": (1.53, -1.53),
    }
)
WEIGHT_MATRIX = np.array(list(FEATURE_WEIGHTS.values())).T.copy()
# The probability at each step that a goal-switching agent resamples its goal. At a higher rate, pursuing subgoals in
# sequence would be mistaken for goal switching.
GOAL_CHANGE_PROB = 0.002
(_UNPLANNED, _UNNEEDED, _DISTANCE, _SECURED, _LOST, _THREATS, _HEAD_START, _UNMET, _OPTIONS, _DONE,
 _UNREACHABLE, _BIAS) = range(len(FEATURE_WEIGHTS))  # fmt: skip

_MAX_PLANS_PER_STATE = 8192  # with many literals, each gets plans in only some of the lanes
_MAX_COST_CHANGE = 3.0  # upper bound on the absolute change in a literal's cost that one step counts for
_MAX_HEAD_START, _MAX_UNMET = 6, 8  # few goals in the training data exceed these counts
_MAX_BITSET_WORDS = 8  # per bitset of threatened literals; further literals share bits
_BEFORE, _AFTER = 0, 1

_LITERAL_STATISTICS = create_record_dtype(
    cost="f4",  # the mean cost of its relaxed plans: 0 if it holds, inf if it is unreachable
    options="f4",  # the mean number of immediately applicable steps in its plans
    planned="f4",  # the fraction of its plans that contain the step; used only before the step
    needed="f4",  # likewise, the fraction that need a fact which the step made true
    bit="i4",  # its bit in the threat masks; -1 unless it holds and all plans for some literal undo it
    head_start="i4",  # 1 if it counts toward the feature `head_start`
)


class StepAnalysis(NamedTuple):
    """The relaxed-plan statistics of each literal, before and after one step."""

    entries: Records  # [literal, before or after]
    threat_masks: NDArray[np.int64]  # [literal, before or after, word]: the bits of literals that all its plans undo
    has_state_changed: bool


class Conjunctions(NamedTuple):
    """Lists of literal indices in compressed sparse row form: conjunction i is `items[starts[i]:starts[i + 1]]`."""

    starts: Indices
    items: Ints

    def sum_over_items(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return, for each conjunction, the sum of `values[literal]` over its literals. `values` must be finite."""
        return np.diff(np.insert(np.cumsum(values[self.items]), 0, 0)[self.starts])


def decompose_into_literals(goals: Sequence[Condition]) -> tuple[tuple[Condition, ...], Conjunctions]:
    """Return the distinct literals of `goals`, each as a `Condition`, and each goal as a list of indices into those."""
    goal_literals = list(map(encode_literals, goals))
    codes, items = np.unique(np.fromiter(chain.from_iterable(goal_literals), np.int64), return_inverse=True)
    starts = np.append(0, np.cumsum(list(map(len, goal_literals))))
    literal_goals = [Condition((), (code // 2,)) if code % 2 else Condition((code // 2,)) for code in codes.tolist()]
    return tuple(literal_goals or [Condition()]), Conjunctions(starts, items.astype(np.int32))


class StepAnalyzer:
    """Computes the `StepAnalysis` of a pair of states."""

    def __init__(self, space: Space, conjunctions: Conjunctions, seed: int) -> None:
        """Prepare relaxed plans to the goals of `space`, each a single literal, under costs perturbed with `seed`.

        `conjunctions` has each candidate goal as a list of indices into those literals.
        """
        self._space, goals = space, space.task.goals
        self._relaxation = perturb_costs(space.relaxation, np.random.default_rng(seed), PERTURBATION_SCALE)
        self._lane_count = min(max(_MAX_PLANS_PER_STATE // len(goals), 1), LANES)
        # by literal code; -1 if in no goal
        self._literal_indices = np.full(2 * space.relaxation.fact_count, -1, np.int32)
        self._literal_indices[[code for goal in goals for code in encode_literals(goal)]] = [
            index for index, goal in enumerate(goals) if any(goal)
        ]
        self._is_head_start = np.zeros(len(goals), np.bool_)
        # A literal that any goal may include or omit, as in a `:subsets`, gives no goal a head start.
        if not space.task.sets.formulas:
            is_initially_true = self(space.initial, space.initial).entries["cost"][:, _BEFORE] == 0
            self._is_head_start = is_initially_true & ~_find_optional_literals(conjunctions, is_initially_true)

    def __call__(self, previous_state: State, state: State) -> StepAnalysis:
        """Return the relaxed-plan statistics of every goal literal, for the step from `previous_state` to `state`."""
        entries = np.zeros((len(self._relaxation.goals), 2), _LITERAL_STATISTICS)
        entries["bit"], entries["head_start"] = -1, self._is_head_start[:, None]
        threat_masks = np.zeros((len(entries), 2, _MAX_BITSET_WORDS), np.int64)
        states = self._space.derive_facts(np.array([previous_state, state]))
        bit_count = _analyze_literals(
            self._space.compiled_task,
            self._relaxation,
            self._lane_count,
            self._literal_indices,
            states,
            entries,
            threat_masks,
        )
        trimmed_masks = threat_masks[:, :, : (bit_count + 63) // 64].copy()
        return StepAnalysis(entries, trimmed_masks, previous_state.tobytes() != state.tobytes())


def _find_optional_literals(goals: Conjunctions, is_candidate: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask of the literals that are optional: most goals that contain one are also listed without it.

    `goals` has each goal as a list of literal indices. Only the literals in the mask `is_candidate` are considered.
    """
    literal_hashes = np.random.default_rng(0).integers(2**64, size=len(is_candidate), dtype=np.uint64)
    goal_hashes, is_candidate_item = goals.sum_over_items(literal_hashes), is_candidate[goals.items]
    reduced_hashes = (np.repeat(goal_hashes, np.diff(goals.starts)) - literal_hashes[goals.items])[is_candidate_item]
    votes = np.where(np.isin(reduced_hashes, goal_hashes), 1.0, -1.0)
    return np.bincount(goals.items[is_candidate_item], votes, len(is_candidate)) > 0


def compute_features(step_analysis: StepAnalysis, goals: Conjunctions) -> Floats:
    """Return the features, [goal, feature], that score how well the step in `step_analysis` fits each of `goals`.

    Each goal is a list of literal indices. The features are the keys of `FEATURE_WEIGHTS`, in order.
    """
    features = np.zeros((len(goals.starts) - 1, len(FEATURE_WEIGHTS)))
    _fill_features(*step_analysis, *goals, features)
    return features


def update_ratios(
    ratios: Floats, totals: Floats, goal_change_prob: float, features: Floats, weights: Floats = WEIGHT_MATRIX
) -> Floats:
    """Return `ratios`, each goal's weight over its prior as [goal, agent type], updated with one observed step.

    The agent first resamples its goal with probability `goal_change_prob`. The step's log likelihood is then
    `features[goal] @ weights[agent type]`, clipped to [-50, 50]. `totals` is the sum of prior times ratio by agent
    type; the result is divided by `totals.sum()`, to keep the ratios in range.
    """
    likelihoods = np.exp(np.clip(features @ weights.T, -50.0, 50.0))
    return ((1 - goal_change_prob) * ratios + goal_change_prob * totals) * (likelihoods / totals.sum())


def merge_conjunctions(parts: Conjunctions, members: Ints) -> Conjunctions:
    """Return one list of literal indices for each row of `members`: the union of the lists in `parts` that it indexes.

    Entries of -1 in `members` are padding.
    """
    sizes = np.append(np.diff(parts.starts), 0)
    starts, items = np.zeros(len(members) + 1, np.intp), np.empty(sizes[members].sum(), np.int32)
    _fill_unions(*parts, members, np.full(parts.items.max(initial=0) + 1, -1), starts, items)
    return Conjunctions(starts, items[: starts[-1]])


@compile_kernel
def _fill_unions(
    part_starts: Indices, part_items: Ints, members: Ints, last_row_by_item: Indices, starts: Indices, items: Ints
) -> None:
    """Write the union of the lists that each row of `members` indexes to `items[starts[row]:starts[row + 1]]`.

    List i is `part_items[part_starts[i]:part_starts[i + 1]]`, and -1 in `members` is padding. `last_row_by_item` is
    scratch, and must be filled with -1.
    """
    item_count = 0
    for row in range(len(members)):
        for slot in range(members.shape[1]):
            part = members[row, slot]
            for index in range(part_starts[part], part_starts[part + 1] if part >= 0 else 0):
                item = part_items[index]
                if last_row_by_item[item] != row:
                    last_row_by_item[item], items[item_count] = row, item
                    item_count += 1
        starts[row + 1] = item_count


@compile_kernel
def _analyze_literals(
    compiled_task: CompiledTask,
    relaxation: Relaxation,
    lane_count: int,
    literal_indices: Ints,
    states: States,
    entries: Records,
    threat_masks: NDArray[np.int64],
) -> int:
    """Extract `lane_count` relaxed plans for each goal literal from both `states`, before and after a step.

    Write their statistics to `entries[literal, side]`, and to `threat_masks[literal, side]` a bitset of the true
    literals that all of them undo. `literal_indices` maps 2 * fact + is_negated to a literal's index, or -1. Return the
    number of literals given a bit, on the side that has more.
    """
    is_true_after, max_bit_count = np.zeros(len(relaxation.facts), np.bool_), 0
    threat_counts = np.zeros(len(entries), np.int32)
    touched_literals = np.empty(len(entries), np.int32)
    batch = np.zeros(1, np.int32)
    for side in range(_AFTER, _BEFORE - 1, -1):
        batch[0], bit_count = side, 0
        load_states(relaxation, states, batch, 1, True)
        propagate_costs(relaxation, True, True)
        for fact in range(len(is_true_after) if side == _AFTER else 0):
            is_true_after[fact] = relaxation.costs[fact, 0] == 0
        for literal in range(len(entries)):
            entry, touched_count = entries[literal, side], 0
            if not is_goal_reachable(relaxation, literal, 0):
                entry["cost"] = np.inf
                continue
            for lane in range(lane_count):
                plan_length = extract_relaxed_plan(relaxation, literal, lane)
                _accumulate_plan_statistics(
                    relaxation, plan_length, lane, 1 / lane_count, is_true_after, entries[:, side], literal
                )
                touched_count = _count_threatened_literals(
                    compiled_task,
                    relaxation,
                    plan_length,
                    lane,
                    literal_indices,
                    threat_counts,
                    touched_literals,
                    touched_count,
                )
            for threatened in touched_literals[:touched_count]:
                if threat_counts[threatened] == lane_count:
                    if entries[threatened, side]["bit"] < 0:
                        entries[threatened, side]["bit"] = bit_count % (64 * _MAX_BITSET_WORDS)
                        bit_count += 1
                    bit = entries[threatened, side]["bit"]
                    threat_masks[literal, side, bit // 64] |= 1 << (bit % 64)
                threat_counts[threatened] = 0
        max_bit_count = max(max_bit_count, bit_count)
    return max_bit_count


@compile_inline
def _accumulate_plan_statistics(
    relaxation: Relaxation,
    plan_length: int,
    lane: int,
    plan_weight: float,
    is_true_after: NDArray[np.bool_],
    entries: Records,
    literal: int,
) -> None:
    """Add the statistics of the last extracted relaxed plan, times `plan_weight`, to `entries[literal]`.

    The plan has `plan_length` steps, and is from SIMD lane `lane` of `relaxation`. `is_true_after` marks the facts that
    hold after the observed step.
    """
    entry, is_planned, is_needed = entries[literal], False, False
    for step in range(plan_length):
        entry["cost"] += plan_weight * get_step_cost(relaxation, step)
        if get_step_action(relaxation, step) >= 0 and compute_step_depth(relaxation, step, lane) == 0:
            entry["options"] += plan_weight
        operator, all_effects_hold = relaxation.operators[relaxation.queue[step]], True
        for index in range(operator["adds"], operator["end"]):
            fact = relaxation.index_buffer[index]
            all_effects_hold &= is_true_after[fact]
            is_needed |= is_true_after[fact] and relaxation.costs[fact, lane] > 0
        is_planned |= all_effects_hold
    entry["planned"] += plan_weight * is_planned
    entry["needed"] += plan_weight * is_needed


@compile_inline
def _count_threatened_literals(
    compiled_task: CompiledTask,
    relaxation: Relaxation,
    plan_length: int,
    lane: int,
    literal_indices: Ints,
    threat_counts: Ints,
    touched_literals: Ints,
    touched_count: int,
) -> int:
    """Increment `threat_counts` for each true literal that the last extracted relaxed plan and all earlier ones undo.

    That plan is from SIMD lane `lane`, and the earlier ones from the lower lanes. `literal_indices` maps 2 * fact +
    is_negated to a literal's index, or -1. `touched_literals[:touched_count]` lists the literals with a nonzero count,
    and is extended in place. Return the new `touched_count`.
    """
    for step in range(plan_length):
        action = get_step_action(relaxation, step)
        if action < 0:
            continue
        for effect_index in range(
            compiled_task.actions[action]["first_effect"], compiled_task.actions[action]["last_effect"]
        ):
            effect = compiled_task.effects[effect_index]
            for index in range(effect["deletes"], effect["end"]):
                fact, is_add = compiled_task.index_buffer[index], index >= effect["adds"]
                literal = literal_indices[2 * fact + is_add]
                if literal >= 0 and threat_counts[literal] == lane and (relaxation.costs[fact, lane] > 0) == is_add:
                    if lane == 0:
                        touched_literals[touched_count] = literal
                        touched_count += 1
                    threat_counts[literal] += 1
    return touched_count


@compile_kernel
def _fill_features(
    entries: Records,
    threat_masks: NDArray[np.int64],
    has_state_changed: bool,
    starts: Indices,
    items: Ints,
    features: Floats,
) -> None:
    """Write each goal's features for one observed step to the zeroed array `features`, [goal, feature].

    Goal i has the literals `items[starts[i]:starts[i + 1]]`. The first three arguments are the fields of the step's
    `StepAnalysis`.
    """
    goal_threats = np.zeros((2, threat_masks.shape[2]), np.int64)
    for goal in range(len(features)):
        planned_fraction = needed_fraction = distance = option_count = 0.0
        unmet_count, is_unreachable = 0, False
        for word in range(goal_threats.shape[1]):
            goal_threats[_BEFORE, word] = goal_threats[_AFTER, word] = 0
        for index in range(starts[goal], starts[goal + 1]):
            literal = np.uint32(items[np.uint32(index)])
            before, after = entries[literal, _BEFORE], entries[literal, _AFTER]
            is_unmet = (before["cost"] > 0) & (before["cost"] < np.inf)
            cost_change = min(max(after["cost"] - before["cost"], -_MAX_COST_CHANGE), _MAX_COST_CHANGE)
            distance += cost_change if is_unmet else 0.0
            planned_fraction = max(planned_fraction, before["planned"])
            needed_fraction = max(needed_fraction, before["needed"])
            option_count += before["options"]
            unmet_count += is_unmet
            is_unreachable |= after["cost"] == np.inf
            for word in range(goal_threats.shape[1]):
                goal_threats[_BEFORE, word] |= threat_masks[literal, _BEFORE, word]
                goal_threats[_AFTER, word] |= threat_masks[literal, _AFTER, word]
        if not has_state_changed:
            features[goal, _DONE] = -1.0 * (unmet_count == 0 and not is_unreachable)
            continue
        secure_change = threat_change = head_start_count = 0
        for index in range(starts[goal], starts[goal + 1]):
            literal = items[index]
            was_secure, was_threatened = _classify_literal(entries, literal, _BEFORE, goal_threats)
            is_secure, is_threatened = _classify_literal(entries, literal, _AFTER, goal_threats)
            secure_change += is_secure - was_secure
            threat_change += is_threatened - was_threatened
            head_start_count += was_secure * entries[literal, _BEFORE]["head_start"]
        features[goal, _UNPLANNED], features[goal, _UNNEEDED] = (1 - planned_fraction, 1 - needed_fraction)
        features[goal, _DISTANCE] = distance / max(unmet_count, 1)
        features[goal, _SECURED], features[goal, _LOST] = secure_change > 0, secure_change < 0
        features[goal, _THREATS] = threat_change
        features[goal, _HEAD_START] = min(head_start_count, _MAX_HEAD_START)
        features[goal, _UNMET] = np.log(1 + min(unmet_count, _MAX_UNMET))
        features[goal, _OPTIONS] = np.log(1 + option_count)
        features[goal, _DONE], features[goal, _UNREACHABLE] = unmet_count == 0, is_unreachable
        features[goal, _BIAS] = 1.0


@compile_inline
def _classify_literal(entries: Records, literal: int, side: int, goal_threats: NDArray[np.int64]) -> tuple[int, int]:
    """Return two 0/1 flags for the index `literal`: whether it holds unthreatened, and whether it is threatened.

    `side` is 0 before the observed step and 1 after it. A literal is threatened if its bit is set in
    `goal_threats[side]`: all relaxed plans for another literal of the goal undo it.
    """
    bit = entries[literal, side]["bit"]
    is_threatened = (goal_threats[side, bit >> 6] >> (bit & 63)) & 1 if bit >= 0 else 0
    return (entries[literal, side]["cost"] == 0) - is_threatened, is_threatened
