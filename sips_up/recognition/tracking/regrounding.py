"""Translating beliefs and history to a regrounded task, by atom and action names, or to other active goals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sips_up.errors import InputError
from sips_up.planning.observations import EventSeen, Observation, StateSeen
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.monitors import translate_monitors
from sips_up.planning.world.state import State, get_fluent_values, pack_state, unpack
from sips_up.probability.weights import Floats, Indices
from sips_up.recognition.filtering.forward_filter import ForwardFilter
from sips_up.recognition.model.belief import Belief, StateHypothesis
from sips_up.recognition.plans.repair import IncumbentPlans
from sips_up.recognition.tracking.observer_state import ExternalEvidence, HistoryEntry
lazy from sips_up.loading.grounding.timed_literals import TIME_PASSED


def reparse_observation(task: Task, observation: Observation) -> Observation:
    """Return `observation`, which may belong to an earlier grounding, parsed again from its text for `task`."""
    text = observation.text
    if event_count := len(getattr(observation, "events", ())):
        text = f"{[atom[1] for atom in task.atoms if atom[0] == TIME_PASSED][event_count - 1]}: {text}"
    if (reparsed := task.language.read_observation(text, observation.source, observation.line)) is None:
        raise InputError(f"observation.text must be an observation once objects or facts are added, got {text!r}")
    return reparsed


class TaskTranslator:
    """Translates data from `old_task` to its extension `new_task`. New facts and fluents get their initial values."""

    def __init__(self, old_task: Task, new_task: Task) -> None:
        """Map fact and fluent indices, by name, from `old_task` to `new_task`, which extends it."""
        self._old_task, self._new_task = old_task, new_task
        fact_indices = {atom: fact for fact, atom in enumerate(new_task.atoms)}
        fluent_indices = {term: fluent for fluent, term in enumerate(new_task.fluents)}
        # An added fact may rule out actions, so that an old fact becomes static and has no index in `new_task`.
        self._fact_map = {fact: fact_indices[atom] for fact, atom in enumerate(old_task.atoms) if atom in fact_indices}
        self._fluent_map = {
            fluent: fluent_indices[term] for fluent, term in enumerate(old_task.fluents) if term in fluent_indices
        }
        self._new_initial_facts = new_task.initial.difference(self._fact_map.values())

    def translate_state(self, state: State) -> State:
        """Return `state`, a state of the old task, packed for the new task and without derived facts.

        Facts and fluents that the old task lacks get their initial values.
        """
        values = np.array(self._new_task.initial_values, np.float64)
        values[list(self._fluent_map.values())] = get_fluent_values(self._old_task, state)[list(self._fluent_map)]
        facts = (
            self._translate_facts(unpack(self._old_task, state)),
            translate_monitors(self._old_task, self._new_task, state),
        )
        return pack_state(self._new_task, self._new_initial_facts.union(*facts), values)

    def translate_entry(self, entry: HistoryEntry) -> HistoryEntry:
        """Return the history entry `entry` with its evidence and state translated to the new task."""
        evidence: Any = entry.evidence
        # reparsing a full state would also assert the new facts to be false
        if isinstance(evidence, StateSeen | EventSeen):
            measurements = tuple(
                (self._fluent_map[fluent], value) for fluent, value in evidence.numbers if fluent in self._fluent_map
            )
            true_facts = self._translate_facts(evidence.true)
            false_facts = self._translate_facts(evidence.false)
            evidence = evidence._replace(true=true_facts, false=false_facts, numbers=measurements)
            if isinstance(evidence, StateSeen):
                flips = tuple(
                    (self._fact_map[fact], flip_prob) for fact, flip_prob in evidence.flips if fact in self._fact_map
                )
                evidence = evidence._replace(flips=flips)
        elif not isinstance(evidence, ExternalEvidence):
            evidence = reparse_observation(self._new_task, evidence)
        return HistoryEntry(evidence, self.translate_state(entry.state))

    def translate_belief(
        self, belief: Belief, old_filter: ForwardFilter, new_filter: ForwardFilter, goal_count: int
    ) -> Belief:
        """Return `belief` translated from `old_filter` to `new_filter`, without its plans and action counts.

        The first `goal_count` goals of both filters are the candidates; any others are decoys (unlisted goals). The
        weight of each candidate, and that of all decoys together, is divided among their new effective goals (each goal
        and its confused variants) in proportion to the prior.
        """
        old_parents = _get_parent_goals(old_filter, goal_count)
        new_parents = _get_parent_goals(new_filter, goal_count)
        prior = np.maximum(new_filter.goal_hypotheses.effective_goals.prior, 1e-300)
        fractions = prior / np.bincount(new_parents, prior)[new_parents]

        def redistribute_weights(weights: Floats) -> Floats:
            """Convert `weights[effective goal, policy, agent type]` from the old filter's goals to the new filter's."""
            totals = np.zeros((goal_count + 1, *weights.shape[1:]))
            np.add.at(totals, old_parents, weights)
            return totals[new_parents] * fractions[:, None, None]

        def translate_hypothesis(hypothesis: StateHypothesis) -> StateHypothesis:
            states = new_filter.planning_cache.space.derive_facts(
                np.array([self.translate_state(state) for state in hypothesis[:3]])
            )
            incumbent_plans = hypothesis.incumbent_plans and hypothesis.incumbent_plans.clear_plans()
            true_state = hypothesis.true_state_override
            if true_state is not None:
                true_state = new_filter.planning_cache.space.derive_facts(self.translate_state(true_state))
            return hypothesis.clear_plans(redistribute_weights(hypothesis.weights))._replace(
                state=states[0], previous_state=states[1], relaxed_state=states[2],
                rate_posterior=hypothesis.rate_posterior[new_parents], true_state_override=true_state,
                incumbent_plans=incumbent_plans and IncumbentPlans(*(array[new_parents] for array in incumbent_plans)),
            )  # fmt: skip

        hypotheses = tuple(map(translate_hypothesis, belief.hypotheses))
        return belief._replace(hypotheses=hypotheses, action_counts=np.zeros(len(self._new_task.actions)))

    def _translate_facts(self, facts: Any) -> tuple[int, ...]:
        """Return the new task's indices for the old task's fact indices `facts`, omitting those that it lacks."""
        return tuple(self._fact_map[fact] for fact in facts if fact in self._fact_map)


def _get_parent_goals(filter_: ForwardFilter, goal_count: int) -> Indices:
    """Return, for each goal or confused variant in `filter_`, the index of the candidate goal that it belongs to.

    There are `goal_count` candidates, and every decoy (unlisted) goal gets the index `goal_count`.
    """
    return np.minimum(filter_.goal_hypotheses.effective_goals.parent_goals, goal_count)


def remap_belief_goals(
    belief: Belief, old_filter: ForwardFilter, new_filter: ForwardFilter, source_goals: Sequence[int]
) -> Belief:
    """Return `belief` remapped from the goals of `old_filter` to those of `new_filter`, in the same grounding.

    `source_goals` has each new goal's index in `old_filter`, or -1 if it is absent there. Such a goal has no plans, and
    otherwise takes the weighted mean of the old goals. The added goals divide the weight of the dropped ones by their
    prior, so the caller must reweight them.
    """
    old_index_by_key = {
        key: index for index, key in enumerate(_build_goal_keys(old_filter, range(len(old_filter.task.goals))))
    }
    old_indices = np.array([old_index_by_key.get(key, -1) for key in _build_goal_keys(new_filter, source_goals)])
    is_new, new_indices = old_indices < 0, np.full(len(old_index_by_key), -1, np.int32)
    new_indices[old_indices[~is_new]] = np.flatnonzero(~is_new)
    is_dropped, prior = new_indices < 0, new_filter.goal_hypotheses.effective_goals.prior[is_new]
    new_goal_weights = prior / prior.sum() * max(belief.compute_goal_weights()[is_dropped].sum(), 1e-100)
    hypotheses = []
    for hypothesis in belief.hypotheses:
        weights = hypothesis.weights[old_indices]
        noise_weights = hypothesis.rate_posterior[old_indices]
        goal_totals = hypothesis.weights.sum(axis=(1, 2))
        weights[is_new] = new_goal_weights[:, None, None] * hypothesis.weights.sum(axis=0)
        noise_weights[is_new] = goal_totals @ hypothesis.rate_posterior / goal_totals.sum()
        keep_mask = new_indices[hypothesis.plans["goal"]] >= 0
        plans = hypothesis.plans[keep_mask]
        plans["goal"] = new_indices[plans["goal"]]
        plans["parent"] = np.where(plans["parent"] < 0, -1, np.cumsum(keep_mask)[plans["parent"]] - 1)
        incumbent_plans = hypothesis.incumbent_plans and _remap_incumbent_plans(hypothesis.incumbent_plans, old_indices)
        hypotheses.append(hypothesis._replace(
            weights=weights, rate_posterior=noise_weights, plans=plans, plan_weights=hypothesis.plan_weights[keep_mask],
            incumbent_plans=incumbent_plans,
        ))  # fmt: skip
    return belief._replace(hypotheses=tuple(hypotheses))


def _build_goal_keys(filter_: ForwardFilter, goal_ids: Sequence[int]) -> list[tuple[int, Condition]]:
    """Return a key for each goal or confused variant in `filter_`, by which it can be matched in another filter.

    A key is `goal_ids[i]`, where i indexes the goal that it belongs to in `filter_.task.goals`, and its own condition.
    """
    effective_goals = filter_.goal_hypotheses.effective_goals
    return [
        (goal_ids[parent], condition)
        for parent, condition in zip(effective_goals.parent_goals.tolist(), effective_goals.task.goals, strict=True)
    ]


def _remap_incumbent_plans(plans: IncumbentPlans, old_indices: Indices) -> IncumbentPlans:
    """Return the best known `plans` reordered by goal, so that goal i has those of the old goal `old_indices[i]`.

    An index of -1 gives a goal with no plans and initial statistics.
    """
    new_plans = IncumbentPlans(*(array[old_indices] for array in plans))
    initial_statistics = np.zeros(1, plans.statistics.dtype)
    (initial_statistics["cost"], initial_statistics["initial_cost"], initial_statistics["was_optimal"]) = (
        np.nan,
        np.nan,
        1,
    )
    new_plans.lengths[old_indices < 0], new_plans.statistics[old_indices < 0] = (
        plans.clear_plans().lengths[0],
        initial_statistics,
    )
    return new_plans
