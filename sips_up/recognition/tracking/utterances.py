"""An utterance as evidence: it is likely under a goal if it describes steps of that goal's plans.

    P(utterance | state, goal) ∝ the mean, over plans, of the product, over mentions, of
        floor + (score of the plan's best step) * (agreement with the number of such steps)

The plans are joint relaxed plans of the agent and the other agents, under random costs. They come from one relaxed
exploration for all goals, need no search, and are the same for every agent model.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.mixture import Agent
from sips_up.assistance.joint_task import get_shared_joint_task
from sips_up.compilation.intrinsics import LANES
from sips_up.planning.heuristics.relaxed_plans import RelaxedPlan
from sips_up.planning.observations import Utterance
from sips_up.planning.tasks.task import Action, Condition, Task
from sips_up.planning.world.state import State, repack_state
from sips_up.probability.weights import Floats
from sips_up.recognition.filtering.forward_filter import UpdateDiagnostics
from sips_up.recognition.model.belief import Belief, sort_by_descending_weight
from sips_up.recognition.tracking.observer_state import HistoryEntry
from sips_up.speech.descriptions import ActionDescriber
from sips_up.speech.english import Mention, SpeechAct, parse_mentions
from sips_up.speech.scorers import Scorer, compute_normalised_scores, resolve_scorer

_UNMATCHED_LIKELIHOOD = 0.005  # the likelihood of a mention that describes no step of the plan
_MIN_LIKELIHOOD_RATIO = 1e-3  # lower bound on an utterance's likelihood, relative to the greatest
_MIN_GOAL_WEIGHT = 1e-12  # an utterance lowers no weight below this
_REFUSED_STEP_LIKELIHOOD = 0.25  # of refusing a step that is in the plan, which the agent may intend to take itself
_UNDELEGABLE_LIKELIHOOD = 0.1  # of requesting a step that the other agents cannot take
_OMISSION_LIKELIHOOD = 0.03  # of requesting only some objects of a type, such as one of two keys that the plan needs
_MISSING_STEP_FACTOR, _EXTRA_STEP_FACTOR = 0.15, 0.4  # per matching step below, or above, the count mentioned
_MAX_GOAL_SWITCHING_ODDS = 0.05  # upper bound on the odds of a goal-switching agent type after an informative utterance
_GOAL_RESAMPLE_PROB = 0.2  # the probability that an agent who speaks again has redrawn its goal
_MATCH_THRESHOLD = 0.5  # a step or object matches a mention if it has this fraction of the best score
_PLAN_COST_PENALTY = 1.0  # the decrease in a plan's log probability per unit of cost
_TOTAL_PLAN_COUNT = 1024  # over all pairs of state and goal; each pair gets at least one plan
_RECENT_UTTERANCE_COUNT = 8  # utterances in the history whose mentions still apply
_EMPTY_DIAGNOSTICS = UpdateDiagnostics(0.0, False, 0.0, 0.0, 0.0, 0.0)


def _get_recent_utterances(history: Sequence[HistoryEntry]) -> list[Utterance]:
    """Return the last `_RECENT_UTTERANCE_COUNT` utterances in `history`, oldest first."""
    return [entry.evidence for entry in history if isinstance(entry.evidence, Utterance)][-_RECENT_UTTERANCE_COUNT:]


def parse_recent_mentions(history: Sequence[HistoryEntry]) -> list[Mention]:
    """Return the phrases that may describe actions in the recent utterances of `history`, oldest first."""
    return [mention for utterance in _get_recent_utterances(history) for mention in parse_mentions(utterance.words)]


class _Match(NamedTuple):
    """A mention, with the steps and object types that it describes."""

    mention: Mention
    scores: dict[int, float]  # by step index; only nonzero scores
    object_types: set[str]  # of the objects that it describes

    @property
    def best_step(self) -> int:
        """The index of the action or goal label that matches the phrase best."""
        return max(self.scores, key=self.scores.__getitem__)

    @property
    def matched_steps(self) -> set[int]:
        """The indices of the actions and goal labels that score at least `_MATCH_THRESHOLD`."""
        return {step for step, score in self.scores.items() if score >= _MATCH_THRESHOLD}


class UtteranceModel:
    """The likelihood of an utterance under each effective goal. It keeps no state between utterances."""

    def __init__(
        self,
        task: Task,
        other_actions: frozenset[int],
        parent_goals: Sequence[int],
        agent: Agent,
        scorer: str | Scorer,
        seed: int,
    ) -> None:
        """Build the model for `task`, which has all agents' actions; `other_actions` indexes those of the other agents.

        Its goals are the effective goals (the candidates and their confused variants), and `parent_goals` has the index
        of each one's candidate. `scorer` scores phrases against descriptions of actions.
        """
        self._joint_task = get_shared_joint_task(task, other_actions)
        self._scorer = resolve_scorer(scorer)
        self._seed = seed
        self._describer = ActionDescriber(task)
        self._is_goal_switching = agent.goal_change_probs > 0
        # A goal's label counts as an extra step in each of its plans, with an index after those of the actions.
        labels = {goal: label for goal, label in zip(task.goal_ids, task.user_labels, strict=False) if label}
        effective_goal_labels = {
            effective_goal: labels[goal] for effective_goal, goal in enumerate(parent_goals) if goal in labels
        }
        self._label_steps = {
            effective_goal: step for step, effective_goal in enumerate(effective_goal_labels, len(task.actions))
        }
        self._steps = (
            *task.actions,
            *(Action(label, Condition(), (), schema=label) for label in effective_goal_labels.values()),
        )

    def preload_caches(self) -> None:
        """Build the planners and load the kernels that the first utterance would otherwise wait for."""
        self._joint_task.sample_joint_plans(self._joint_task.space.initial, 1, self._seed)
        self._joint_task.find_delegable_steps(self._joint_task.space.initial, ())

    def update_belief(
        self, belief: Belief, utterance: Utterance, history: Sequence[HistoryEntry], prior: Floats
    ) -> tuple[Belief, UpdateDiagnostics]:
        """Return `belief` updated with `utterance`, and the diagnostics. `prior` is over the same goals as `belief`.

        If a recent utterance in `history` was informative too, the goal weights are first mixed with `prior`.
        """
        likelihoods, described_steps = self.compute_likelihoods(
            [hypothesis.state for hypothesis in belief.hypotheses], utterance, history
        )
        if _is_uninformative(likelihoods):
            return belief, _EMPTY_DIAGNOSTICS._replace(described_steps=described_steps)
        if self._has_informative_utterance(belief.hypotheses[0].state, history):
            belief = _mix_with_prior(belief, prior)
        return _apply_likelihoods(belief, likelihoods, self._is_goal_switching), _EMPTY_DIAGNOSTICS._replace(
            described_steps=described_steps
        )

    def _has_informative_utterance(self, state: State, history: Sequence[HistoryEntry]) -> bool:
        """Return whether any recent utterance in `history` distinguishes between goals in `state`."""
        utterances = _get_recent_utterances(history)
        return any(
            not _is_uninformative(self.compute_likelihoods([state], utterance, ())[0])
            for utterance in reversed(utterances)
        )

    def compute_likelihoods(
        self, states: Sequence[State], utterance: Utterance, history: Sequence[HistoryEntry]
    ) -> tuple[Floats, tuple[str, ...]]:
        """Return the likelihoods of `utterance`, [state, goal], and the names of the actions or labels it describes.

        The axes are `states` and the goals of this model's task. A phrase that repeats a recent one in `history` is
        ignored.
        """
        uninformative = np.ones((len(states), len(self._joint_task.task.goals))), ()
        earlier_mentions, joint_task = parse_recent_mentions(history), self._joint_task
        earlier_keys = {(mention.phrase.lower(), mention.speech_act) for mention in earlier_mentions}
        new_mentions = [
            mention
            for mention in parse_mentions(utterance.words)
            if (mention.phrase.lower(), mention.speech_act) not in earlier_keys
        ]
        if not new_mentions:
            return uninformative
        states = [joint_task.space.derive_facts(repack_state(joint_task.task, state)) for state in states]
        lane_count = min(max(_TOTAL_PLAN_COUNT // (len(states) * len(joint_task.task.goals)), 1), LANES)
        sampled_plans = [joint_task.sample_joint_plans(state, lane_count, self._seed) for state in states]
        distributions = list(map(self._compute_plan_distributions, sampled_plans))
        steps_by_state = [
            {step for distribution in state_distributions for plan in distribution for step, _ in plan}
            for state_distributions in distributions
        ]
        all_steps = sorted(set[int]().union(*steps_by_state))
        if not (matches := self._match_mentions(new_mentions, all_steps)):
            return uninformative
        positive_matches = [
            match
            for match in self._match_mentions(earlier_mentions, all_steps) + matches
            if match.mention.speech_act is not SpeechAct.REFUSAL
        ]
        mentioned_steps = set[int]().union(*(match.matched_steps for match in positive_matches))
        likelihoods = []
        for state, state_distributions, plan_steps in zip(states, distributions, steps_by_state, strict=True):
            delegable_steps = joint_task.find_delegable_steps(state, plan_steps.difference(self._label_steps.values()))
            delegable_steps.update(self._label_steps.values())
            likelihoods.append(
                self._compute_goal_likelihoods(state_distributions, matches, mentioned_steps, delegable_steps)
            )
        described_steps = tuple(dict.fromkeys(self._steps[match.best_step].name for match in matches))
        likelihood_matrix = np.array(likelihoods)
        is_reachable = np.array([list(map(bool, state_plans)) for state_plans in sampled_plans])
        # An utterance that is equally likely under all goals is no evidence against a state in which one is
        # unreachable.
        if (
            likelihood_matrix.shape[1] > 1
            and is_reachable.any(axis=0).all()
            and np.ptp(likelihood_matrix[is_reachable]) < 1e-9
        ):
            return uninformative[0], described_steps
        return likelihood_matrix, described_steps

    def compute_preferences(self, stated_mentions: Iterable[Mention], helper_plans: Sequence[Sequence[int]]) -> Floats:
        """Return 1 for each of `helper_plans` that the phrases `stated_mentions` request, -1 if declined, else 0.

        A helper plan is a sequence of the other agents' action indices. A refusal, or the agent's intention to take one
        of those actions itself, declines it. Later phrases take precedence.
        """
        preferences = np.zeros(len(helper_plans))
        stated_mentions = (mention for mention in stated_mentions if mention.speech_act is not SpeechAct.REMARK)
        for match in self._match_mentions(stated_mentions, sorted({step for plan in helper_plans for step in plan})):
            matched_steps = match.matched_steps
            preference = 1.0 if match.mention.speech_act is SpeechAct.REQUEST else -1.0
            preferences[[not matched_steps.isdisjoint(plan) for plan in helper_plans]] = preference
        return preferences

    def _compute_plan_distributions(self, plans_by_goal: list[list[RelaxedPlan]]) -> list[dict[RelaxedPlan, float]]:
        """Return, for each goal, a distribution over its sampled plans in `plans_by_goal` that favours cheap ones.

        A goal with no plans gets the empty plan. A goal's label, if it has one, is appended to each plan as an extra
        step.
        """
        actions, distributions = self._joint_task.task.actions, []
        for goal, goal_plans in enumerate(plans_by_goal):
            counts = Counter(goal_plans or [()])
            costs = {plan: sum(actions[action].cost * repeat_count for action, repeat_count in plan) for plan in counts}
            min_cost, rate = min(costs.values()), _PLAN_COST_PENALTY / self._joint_task.cost_unit
            weights = {plan: count * math.exp(rate * (min_cost - costs[plan])) for plan, count in counts.items()}
            total = sum(weights.values())
            label_step = [(self._label_steps[goal], 1)] if goal in self._label_steps else []
            distributions.append({(*plan, *label_step): weight / total for plan, weight in weights.items()})
        return distributions

    def _match_mentions(self, stated_mentions: Iterable[Mention], steps: Sequence[int]) -> list[_Match]:
        """Return a match for each phrase in `stated_mentions` that describes any of `steps`.

        `steps` are indices of actions, or of goal labels, which are numbered after the actions. Objects are scored
        along with them, so that a phrase about something else scores low for every step.
        """
        describer, matches = self._describer, []
        descriptions = [describer(self._steps[step]) for step in steps]
        for mention in stated_mentions:
            scores = compute_normalised_scores(
                self._scorer, mention.phrase, [*descriptions, *describer.object_descriptions.values()]
            )
            step_scores, object_scores = scores[: len(steps)], scores[len(steps) :]
            if step_scores.any():
                threshold = _MATCH_THRESHOLD * object_scores.max(initial=0.0)
                object_types = {
                    object_type
                    for object_type, score in zip(describer.object_types.values(), object_scores, strict=True)
                    if score > threshold
                }
                score_by_step = {step: score for step, score in zip(steps, step_scores.tolist(), strict=True) if score}
                resolved_mention = mention.adjust_min_count(descriptions[step_scores.argmax()])
                if resolved_mention.max_count == 1 and not object_types:  # "a walk" does not mean exactly one step
                    resolved_mention = resolved_mention._replace(max_count=math.inf)
                matches.append(_Match(resolved_mention, score_by_step, object_types))
        return matches

    def _compute_goal_likelihoods(
        self,
        distributions: list[dict[RelaxedPlan, float]],
        matches: list[_Match],
        mentioned_steps: Set[int],
        delegable_steps: Set[int],
    ) -> list[float]:
        """Return the likelihood of the phrases in `matches` for each goal, averaged over its plans in `distributions`.

        `mentioned_steps` has the indices of the actions that recent phrases other than refusals described, and
        `delegable_steps` those of the actions that the other agents can take.
        """
        requested_types, scored_mentions = set[str](), []
        for match in matches:
            scores = match.scores
            # A mention of steps that only the agent can take is not treated as a request.
            if match.mention.speech_act is SpeechAct.REQUEST and match.matched_steps & delegable_steps:
                scores = {
                    step: score * (1.0 if step in delegable_steps else _UNDELEGABLE_LIKELIHOOD)
                    for step, score in scores.items()
                }
                requested_types |= match.object_types
            scored_mentions.append((match.mention, scores))

        def compute_plan_likelihood(plan: RelaxedPlan) -> float:
            """Return the likelihood of all phrases under `plan`, reduced if a request omits objects that it needs."""
            arguments = {step: self._steps[step].arguments for step, _ in plan}
            mentioned_objects = {name for step in mentioned_steps & arguments.keys() for name in arguments[step]}
            required_objects = {name for step in delegable_steps & arguments.keys() for name in arguments[step]}
            has_omission = any(
                self._describer.object_types.get(name) in requested_types
                for name in required_objects - mentioned_objects
            )
            likelihood = math.prod(
                self._compute_mention_likelihood(plan, *scored_mention) for scored_mention in scored_mentions
            )
            return (
                likelihood * _OMISSION_LIKELIHOOD
                if has_omission or (requested_types and not mentioned_objects)
                else likelihood
            )

        return [
            sum(probability * compute_plan_likelihood(plan) for plan, probability in distribution.items())
            for distribution in distributions
        ]

    def _compute_mention_likelihood(self, plan: RelaxedPlan, mention: Mention, scores: dict[int, float]) -> float:
        """Return the likelihood of the phrase `mention` under `plan`. `scores` is its match by action index."""
        scored_steps = [(scores[step], step, repeat_count) for step, repeat_count in plan if step in scores]
        best_score = max(scored_steps)[0] if scored_steps else 0.0
        if mention.speech_act is SpeechAct.REFUSAL:
            return 1 - (1 - _REFUSED_STEP_LIKELIHOOD) * best_score
        schema_counts = Counter[str]()  # fetching one object takes several steps, but only one of each schema
        for score, step, repeat_count in scored_steps:
            if score >= _MATCH_THRESHOLD * best_score:
                schema_counts[self._steps[step].schema] += repeat_count
        return _UNMATCHED_LIKELIHOOD + best_score * max(
            (_compute_count_likelihood(mention, count) for count in schema_counts.values()), default=0.0
        )


def _compute_count_likelihood(mention: Mention, step_count: int) -> float:
    """Return the likelihood of the quantity in `mention` ("two keys") if a plan has `step_count` matching actions.

    It is 1 within the stated range, and decays with each missing action and with up to two extra ones.
    """
    missing_count = max(mention.min_count - step_count, 0)
    extra_count = max(step_count - mention.max_count, 0)
    return _MISSING_STEP_FACTOR**missing_count * _EXTRA_STEP_FACTOR ** min(extra_count, 2)


def _is_uninformative(likelihoods: Floats) -> bool:
    """Return whether all `likelihoods` are equal, up to rounding."""
    return bool(np.isclose(likelihoods.min(), likelihoods.max(), rtol=1e-9, atol=0))


def _mix_with_prior(belief: Belief, prior: Floats) -> Belief:
    """Return `belief` with its goal weights mixed with `prior`, so that a later utterance can override earlier ones."""
    weights = np.maximum(belief.compute_goal_weights(), 1e-300)
    return belief.apply_likelihoods(1 - _GOAL_RESAMPLE_PROB + _GOAL_RESAMPLE_PROB * prior / weights)


def _apply_likelihoods(belief: Belief, likelihoods: Floats, is_switching: NDArray[np.bool_]) -> Belief:
    """Return `belief` updated with `likelihoods`, [state hypothesis, goal], which are floored so as to exclude no goal.

    An informative utterance also suggests a fixed goal, so the agent types in the mask `is_switching` lose weight.
    Otherwise goal switching would soon erase the utterance's evidence.
    """
    weights = np.array([hypothesis.weights.sum(axis=1) for hypothesis in belief.hypotheses])
    factors = np.maximum(likelihoods / likelihoods.max(), _MIN_LIKELIHOOD_RATIO)[:, :, None] * np.ones(
        len(is_switching)
    )
    agent_type_masses = (factors * weights).sum(axis=(0, 1))
    fixed_goal_mass = agent_type_masses[~is_switching].sum()
    switching_mass = agent_type_masses[is_switching].sum()
    if fixed_goal_mass and switching_mass:
        factors[:, :, is_switching] *= np.clip(
            _MAX_GOAL_SWITCHING_ODDS * fixed_goal_mass / switching_mass, _MIN_LIKELIHOOD_RATIO, 1.0
        )
    factors /= (factors * weights).sum()
    factors = np.maximum(factors, _MIN_GOAL_WEIGHT / np.maximum(weights, _MIN_GOAL_WEIGHT))
    factors /= (factors * weights).sum()
    hypotheses = [
        hypothesis.apply_goal_factors(hypothesis_factors)
        for hypothesis, hypothesis_factors in zip(belief.hypotheses, factors, strict=True)
    ]
    return belief._replace(hypotheses=sort_by_descending_weight(hypotheses))
