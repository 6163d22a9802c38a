"""The schema of checkpoints: every stored key, independent of Python names.

    checkpoint                    the format version, 1; always the first key
    world                         the SHA-256 fingerprint of the ground task, without its goals
    additions, first_world        extensions of the task since loading; its fingerprint before them
    first_goals, first_prior      the initial goals and prior
    goals, prior, posterior       their current values
    goal_lines, spaces            the goals with their labels, if any; the sampled goal spaces
    steps, nodes                  the numbers of observations and of expanded search nodes
    agent, models                 as in an agent file (null if in Python); its policies' type names
    settings                      all other settings; `seed` is derived from the user's seed
    memory.origin                 the state at which filtering started
    memory.belief                 the weights, noise rates and plans of each state hypothesis
    memory.doubt                  with `explain`, the open-set belief and a random policy's log odds
    memory.history                each observation or `weigh`, with the most probable previous state
    memory.pool                   if only some goals are active, the weights of all goals

A state is stored as the indices of its true facts and the values of its numeric fluents, and a
structured array column by column, so neither depends on memory layout. Infinity and NaN are the
strings "inf" and "nan". The weights of a state hypothesis are little-endian doubles in base64.

Kernels do not check bounds, so deserialization validates every shape and index. Invalid data raises
a built-in exception such as `ValueError` or `KeyError`, which `storage` converts to `InputError`.
"""

import base64
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sips_up.agents.boltzmann import Boltzmann
from sips_up.agents.mixture import Agent
from sips_up.agents.model import PLAN_STEP, InferenceBudget
from sips_up.agents.presets import PAPER_AGENT
from sips_up.agents.relaxed_plan_policy import FarSightedKind
from sips_up.agents.replanning import Kind
from sips_up.agents.schema import deserialize_agent, serialize_agent
from sips_up.errors import InputError
from sips_up.loading.observations.utterances import create_utterance
from sips_up.planning import observations
from sips_up.planning.arrays import Records
from sips_up.planning.sharing import IdentityKey
from sips_up.planning.tasks.goal_spaces import Subsets
from sips_up.planning.tasks.task import Additions, Task
from sips_up.planning.world.state import State, get_fluent_values, list_stored_facts, pack_state
from sips_up.probability.weights import Floats
from sips_up.recognition.filtering.forward_filter import ForwardFilter
from sips_up.recognition.gaps.long_gaps import GapWeights
from sips_up.recognition.goal_selection.goal_weights import EvidenceRecord, GoalWeights, SampledSets
from sips_up.recognition.goal_selection.scorer import WEIGHT_MATRIX
from sips_up.recognition.model.belief import Belief, StateHypothesis
from sips_up.recognition.plans.repair import PLAN_STATISTICS, PLANS_PER_GOAL, IncumbentPlans
from sips_up.recognition.tracking.active_set import ActiveSetTracker, get_tracker
from sips_up.recognition.tracking.observer_state import ExternalEvidence, HistoryEntry, ObserverState, OpenSetBelief
from sips_up.recognition.tracking.settings import Settings
from sips_up.recognition.tracking.tracker import Tracker
from sips_up.speech.scorers import Scorer

FORMAT = 1
JSON_PREFIX = b'{"checkpoint":'

type JsonObject = dict[str, Any]

# Each tuple of keys is in the order of the fields of its named tuple or structured dtype.
_ADDITION_KEYS = "objects", "facts", "loosened", "believed"
_PLAN_STEP_KEYS = "parent", "action", "goal", "kind", "probability"
_PLAN_STATISTICS_KEYS = "cost", "first_cost", "waste", "on_course", "failures", "confirmed", "rest"
_EVIDENCE_SCHEMAS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "ActionSeen": (observations.ActionSeen, ("text", "actions", "source", "line", "events")),
    "AnySeen": (observations.AnySeen, ("text", "actions", "likelihoods", "source", "line", "events")),
    "WaitSeen": (observations.WaitSeen, ("text", "source", "line")),
    "StateSeen": (
        observations.StateSeen,
        ("text", "true", "false", "source", "line", "numbers", "flips", "unground", "partial"),
    ),
    "EventSeen": (observations.EventSeen, ("text", "true", "false", "source", "line", "numbers", "unground")),
    "FailedSeen": (observations.FailedSeen, ("text", "actions", "source", "line", "unground")),
    "Utterance": (observations.Utterance, ("text", "words", "source", "line")),
    "Weighing": (ExternalEvidence, ("goals", "likelihoods")),
}
_EVIDENCE_TYPE_NAMES = {schema[0]: name for name, schema in _EVIDENCE_SCHEMAS.items()}
# A user-defined policy or goal space is stored under the name of its class.
_BUILT_IN_TYPE_NAMES: dict[type, str] = {
    Kind: "Kind",
    FarSightedKind: "FarSightedKind",
    Boltzmann: "Boltzmann",
    Subsets: "Subsets",
}


class InitialConfig(NamedTuple):
    """An observer's initial goals and prior, before any goal or object was added or removed."""

    goals: tuple[str, ...]
    prior: tuple[float, ...]
    fingerprint: str | None = None  # the initial task's fingerprint, if the task was regrounded


class Checkpoint(NamedTuple):
    """The complete state of a `sips` observer."""

    task: Task
    initial_config: InitialConfig
    prior: Floats  # over `task.goals`
    posterior: Floats  # over `task.goal_names`
    observation_count: int
    nodes: int
    agent: Agent
    settings: Settings
    observer_state: ObserverState


def serialize_checkpoint(checkpoint: Checkpoint) -> JsonObject:
    """Return `checkpoint` as JSON values and NumPy arrays."""
    task = checkpoint.task
    return {
        "checkpoint": FORMAT,
        "world": task.fingerprint,
        "additions": dict(zip(_ADDITION_KEYS, task.language.additions, strict=True)),
        "first_world": checkpoint.initial_config.fingerprint,
        "first_goals": checkpoint.initial_config.goals,
        "first_prior": checkpoint.initial_config.prior,
        "steps": checkpoint.observation_count,
        "goals": task.goal_names,
        "goal_lines": task.goal_lines if any(task.user_labels) else None,
        "spaces": _serialize_goal_spaces(task),
        "prior": checkpoint.prior,
        "posterior": checkpoint.posterior,
        "nodes": checkpoint.nodes,
        "agent": _serialize_agent(IdentityKey(checkpoint.agent)),
        "models": _get_policy_type_names(checkpoint.agent),
        "settings": _serialize_settings(checkpoint.settings),
        "memory": _serialize_observer_state(task, checkpoint.observer_state),
    }


def deserialize_checkpoint(
    stored: JsonObject, task: Task, agent: Agent | None, scorer: str | Scorer | None
) -> tuple[Checkpoint, Tracker]:
    """Return the checkpoint of `task` in `stored`, after validation, and the tracker that continues from it.

    `agent` and `scorer` may be None unless the saved ones were written in Python.
    """
    if stored["checkpoint"] != FORMAT:
        raise InputError(f"this version reads only checkpoints of format {FORMAT}")
    task = _restore_task(stored, task)
    agent = _deserialize_agent(stored, agent)
    settings = _deserialize_settings(stored["settings"], scorer)
    prior = _deserialize_distribution(stored["prior"], len(task.goals))
    posterior = _deserialize_distribution(stored["posterior"], len(task.goal_names))
    origin = _deserialize_state(stored["memory"]["origin"], task)
    goal_weights = _deserialize_goal_weights(stored["memory"]["pool"], task)
    tracker = get_tracker(task, prior, agent, settings, origin, goal_weights)
    if isinstance(tracker, ActiveSetTracker) != (goal_weights is not None):
        raise ValueError("memory.pool is inconsistent with settings.shortlist")
    checkpoint = Checkpoint(
        task=task,
        initial_config=InitialConfig(
            goals=tuple(stored["first_goals"]), prior=tuple(stored["first_prior"]), fingerprint=stored["first_world"]
        ),
        prior=prior,
        posterior=posterior,
        observation_count=int(stored["steps"]),
        nodes=int(stored["nodes"]),
        agent=agent,
        settings=settings,
        observer_state=_deserialize_observer_state(stored["memory"], tracker, goal_weights),
    )
    return checkpoint, tracker


def find_differing_settings(first: Settings, second: Settings) -> list[str]:
    """Return the stored keys of the settings in which `first` and `second` differ."""
    first_values, second_values = _serialize_settings(first), _serialize_settings(second)
    return [key for key, value in first_values.items() if value != second_values[key]]


# The task, the agent and the settings


def _restore_task(stored: JsonObject, task: Task) -> Task:
    """Return `task` with the added objects, facts and goals of the checkpoint `stored`.

    Raise `InputError` if the checkpoint is of another domain, problem or list of goals.
    """
    if task.fingerprint not in (stored["first_world"], stored["world"]):
        raise InputError("this checkpoint is of another domain or problem")
    if list(task.goal_names) not in (stored["first_goals"], stored["goals"]):
        raise InputError("this checkpoint is of another list of goals")
    goal_sets, goal_lines = task.sets, stored["goal_lines"] or stored["goals"]
    if task.fingerprint != stored["world"]:
        missing_additions = Additions._make(
            _convert_lists_to_tuples(stored["additions"][key][len(applied) :])
            for key, applied in zip(_ADDITION_KEYS, task.language.additions, strict=True)
        )
        task = task.language.build_extended_task(missing_additions, goal_lines)
        if task.fingerprint != stored["world"]:
            raise InputError("this checkpoint is of another domain or problem")
    elif list(task.goal_names) != stored["goals"]:
        task = task.copy_with_goals(goal_lines)
    task = task if task.sets is goal_sets else replace(task, sets=goal_sets)
    if stored["spaces"] != _serialize_goal_spaces(task):
        raise InputError("this checkpoint is of another list of goals")
    return task


def _serialize_goal_spaces(task: Task) -> list[list[str]]:
    """Return the type name and the set sizes, such as "range(1, 4)", of each goal space of `task`."""
    serialized = []
    for space in task.sets.spaces:
        sizes = space.sizes if isinstance(space, Subsets) else getattr(space, "sizes", "")
        serialized.append([_get_type_name(space), repr(sizes)])
    return serialized


def _get_type_name(value: object) -> str:
    """Return the name under which the class of `value`, a policy or a goal space, is stored."""
    return _BUILT_IN_TYPE_NAMES.get(type(value), type(value).__name__)


def _get_policy_type_names(agent: Agent) -> list[str]:
    """Return the stored type name of each policy of `agent`."""
    return [_get_type_name(policy) for policy in agent.models]


@lru_cache(maxsize=4)  # a stream saves the same agent at every step
def _serialize_agent(agent: IdentityKey) -> JsonObject | None:
    """Return `agent.value` in the JSON form of an agent file, or None if it is written in Python."""
    return serialize_agent(agent.value)


def _deserialize_agent(stored: JsonObject, requested_agent: Agent | None) -> Agent:
    """Return the agent of the checkpoint `stored`, which must match `requested_agent` unless that is None.

    An agent written in Python is not stored, so `requested_agent` is then required, and is returned.
    """
    if stored["agent"] is not None:
        agent = deserialize_agent(stored["agent"], PAPER_AGENT)
        if requested_agent not in (None, agent):
            raise InputError("this checkpoint is of another agent")
        return agent
    if requested_agent is None:
        raise InputError("its agent was written in Python; give it again as agent=")
    if serialize_agent(requested_agent) is not None or _get_policy_type_names(requested_agent) != stored["models"]:
        raise InputError(f"this checkpoint is of another agent: {', '.join(stored['models'])}")
    return requested_agent


def _serialize_settings(settings: Settings) -> JsonObject:
    """Return `settings` as a checkpoint's JSON object. A scorer written in Python is stored as None."""
    gap_weights, budget = settings.weights, settings.budget
    return {
        "seed": settings.seed,
        "gaps": settings.gaps,
        "complete": settings.complete,
        "flip": settings.flip,
        "reading_sd": settings.reading_sd,
        "explain": settings.explain,
        "unlisted_prior": settings.unlisted_prior,
        "time_limit": settings.time_limit,
        "plans": settings.plans,
        "weights": {
            "lookalike": gap_weights.lookalike,
            "trusting": gap_weights.trusting,
            "wary": gap_weights.wary,
            "strays": gap_weights.strays,
        },
        "effort": {
            "runs": budget.runs,
            "negligible": budget.negligible,
            "budget_tail": budget.budget_tail,
            "states": budget.states,
            "megabytes": budget.megabytes,
        },
        "others": settings.others,
        "worlds": settings.worlds,
        "shortlist": settings.shortlist,
        "scorer": settings.scorer if isinstance(settings.scorer, str) else None,
    }


def _deserialize_settings(stored: JsonObject, scorer: str | Scorer | None) -> Settings:
    """Return the settings in `stored`. `scorer` replaces a stored null, which denotes a Python function."""
    if stored["scorer"] is not None:
        scorer = stored["scorer"]
    elif not callable(scorer):
        raise InputError("its scorer was written in Python; give it again as scorer=")
    gap_weights, budget = stored["weights"], stored["effort"]
    return Settings(
        seed=stored["seed"],
        gaps=stored["gaps"],
        complete=stored["complete"],
        flip=stored["flip"],
        reading_sd=stored["reading_sd"],
        explain=stored["explain"],
        unlisted_prior=stored["unlisted_prior"],
        time_limit=stored["time_limit"],
        plans=stored["plans"],
        weights=GapWeights(
            lookalike=gap_weights["lookalike"],
            trusting=gap_weights["trusting"],
            wary=gap_weights["wary"],
            strays=gap_weights["strays"],
        ),
        budget=InferenceBudget(
            runs=budget["runs"],
            negligible=budget["negligible"],
            budget_tail=budget["budget_tail"],
            states=budget["states"],
            megabytes=budget["megabytes"],
        ),
        others=stored["others"],
        worlds=stored["worlds"],
        shortlist=stored["shortlist"],
        scorer=scorer,
    )


# The observer state and its history


def _serialize_observer_state(task: Task, observer_state: ObserverState) -> JsonObject:
    """Return `observer_state` as the JSON object that a checkpoint stores under "memory"."""
    open_set, goal_weights = observer_state.open_set_belief, observer_state.goal_weights
    return {
        "origin": _serialize_state(task, observer_state.origin),
        "belief": _serialize_belief(task, observer_state.belief),
        "doubt": open_set and [_serialize_belief(task, open_set.belief), open_set.random_log_odds],
        "history": [_serialize_history_entry(task, entry) for entry in observer_state.history],
        "whole_history": observer_state.is_history_complete,
        "warned": observer_state.has_warned,
        "pool": goal_weights and _serialize_goal_weights(task, goal_weights),
    }


def _deserialize_observer_state(
    stored: JsonObject, tracker: Tracker, goal_weights: GoalWeights | None
) -> ObserverState:
    """Return the observer state in `stored`, validated against the filters of `tracker`.

    `goal_weights` is its already deserialized field, which is None if the filter tracks all goals.
    """
    history = tuple(_deserialize_history_entry(entry, tracker.task) for entry in stored["history"])
    if not (history or stored["whole_history"]):
        raise ValueError("a truncated history must not be empty")
    open_set = None
    if tracker.open_set_filter:
        belief, log_odds = stored["doubt"]
        open_set = OpenSetBelief(_deserialize_belief(belief, tracker.open_set_filter.filter), float(log_odds))
    return ObserverState(
        origin=tracker.filter.goal_hypotheses.start_state,
        belief=_deserialize_belief(stored["belief"], tracker.filter),
        open_set_belief=open_set,
        history=history,
        is_history_complete=bool(stored["whole_history"]),
        has_warned=bool(stored["warned"]),
        goal_weights=goal_weights,
    )


def _serialize_history_entry(task: Task, entry: HistoryEntry) -> list[Any]:
    """Return `entry` as a list of its evidence's type name, its evidence's fields and its state."""
    evidence, state = entry
    type_name = _EVIDENCE_TYPE_NAMES.get(type(evidence)) or next(
        name for base, name in _EVIDENCE_TYPE_NAMES.items() if isinstance(evidence, base)
    )
    keys = _EVIDENCE_SCHEMAS[type_name][1]
    return [type_name, dict(zip(keys, evidence, strict=True)), _serialize_state(task, state)]


def _deserialize_history_entry(stored: list[Any], task: Task) -> HistoryEntry:
    """Return the history entry in `stored`, with its indices validated against `task`."""
    type_name, stored_values, state = stored
    evidence_class, keys = _EVIDENCE_SCHEMAS[type_name]
    if stored_values.keys() != set(keys):
        raise ValueError(f"{type_name} must have the keys {keys}")
    values = {key: _convert_lists_to_tuples(stored_values[key]) for key in keys}
    if type_name == "Weighing":
        _check_bounds(np.reshape(values["likelihoods"], len(values["goals"])), 1e-300, 2)
        values["goals"] = tuple(map(str, values["goals"]))
    elif type_name == "Utterance":
        parsed = create_utterance(values["words"])
        values |= {"text": parsed.text, "words": parsed.words}
    elif type_name == "AnySeen":
        _check_bounds(np.reshape(values["likelihoods"], len(values["actions"])), 0, 2)
    min_action = observations.WAIT if type_name == "AnySeen" else 0
    _check_indices(values.get("actions", ()), min_action, len(task.actions))
    _check_bounds(np.reshape(values.get("flips", ()), (-1, 2)), 0, [len(task.facts), 1])
    if "true" in values:
        _check_assignments(task, values["true"], values["false"], values["numbers"])
    if "events" in values:
        values["events"] = tuple(map(observations.TimedEvent._make, values["events"]))
        for event in values["events"]:
            _check_assignments(task, (event.marker_fact, *event.true), event.false, event.numbers)
    return HistoryEntry(evidence_class(*values.values()), _deserialize_state(state, task))


def _check_assignments(task: Task, true_facts: Any, false_facts: Any, fluent_values: Any) -> None:
    """Raise `ValueError` unless all fact indices and (fluent, value) pairs are in range for `task`."""
    _check_indices([*true_facts, *false_facts], 0, len(task.facts))
    _check_indices([fluent for fluent, _ in fluent_values], 0, len(task.fluents))


def _serialize_goal_weights(task: Task, goal_weights: GoalWeights) -> JsonObject:
    """Return `goal_weights` as the JSON object that a checkpoint stores under "memory.pool"."""
    sets = goal_weights.sets
    return {
        "ratios": goal_weights.ratios,
        "shortlist": goal_weights.active_goals,
        "sets": [sets.members, sets.priors, sets.multiplicities, sets.retained_count],
        "passages": [
            [
                [_serialize_state(task, state) for state in record.states],
                record.likelihoods,
                record.totals,
                record.mean_sample_ratios,
            ]
            for record in goal_weights.evidence_records
        ],
    }


def _deserialize_goal_weights(stored: JsonObject | None, task: Task) -> GoalWeights | None:
    """Return the goal weights in `stored`, validated against `task`, or None if `stored` is None."""
    if stored is None:
        return None
    members, priors, counts, retained_count = stored["sets"]
    set_count = len(priors)
    row_count = len(task.goals) + set_count
    members = np.array(members, np.int32).reshape(set_count, -1 if set_count else 1)
    _check_bounds(members, -1, sum(len(space.formulas) for space in task.sets.spaces))
    _check_bounds(retained_count, 0, set_count + 1)
    _check_bounds(active_rows := np.array(stored["shortlist"], np.intp), 0, row_count)
    return GoalWeights(
        ratios=_deserialize_weights(stored["ratios"], row_count, len(WEIGHT_MATRIX)),
        active_goals=active_rows,
        sets=SampledSets(
            members=members,
            priors=_deserialize_weights(priors, set_count),
            multiplicities=_deserialize_weights(counts, set_count),
            retained_count=int(retained_count),
        ),
        evidence_records=tuple(_deserialize_evidence_record(item, task) for item in stored["passages"]),
    )


def _deserialize_evidence_record(stored: list[Any], task: Task) -> EvidenceRecord:
    """Return the goal scorer's evidence record in `stored`, validated against `task`."""
    states, likelihoods, totals, mean_ratios = stored
    if len(states) not in (0, 2):
        raise ValueError(f"an evidence record must have 0 or 2 states, got {len(states)}")
    return EvidenceRecord(
        states=tuple(_deserialize_state(state, task) for state in states),
        likelihoods=_deserialize_weights(likelihoods, 0 if states else len(task.goals)),
        totals=_deserialize_weights(totals, len(WEIGHT_MATRIX)),
        mean_sample_ratios=_deserialize_weights(mean_ratios, len(WEIGHT_MATRIX)),
    )


# The belief


def _serialize_belief(task: Task, belief: Belief) -> JsonObject:
    """Return `belief` as a checkpoint's JSON object, with the action counts in sparse form."""
    observed_actions = belief.action_counts.nonzero()[0]
    return {
        "branches": [_serialize_state_hypothesis(task, item) for item in belief.hypotheses],
        "count": belief.step_count,
        "sightings": [observed_actions, belief.action_counts[observed_actions]],
        "certain": belief.is_exhaustive,
        "exact_sensor": belief.exact_sensor_prob,
        "log_likelihood": belief.log_likelihood,
        "unsettled": belief.is_ambiguous,
        "revealed": sorted(belief.revealed_unknowns),
        "actions_seen": belief.has_observed_actions,
    }


def _deserialize_belief(stored: JsonObject, filter_: ForwardFilter) -> Belief:
    """Return the belief in `stored`, validated against `filter_`."""
    hypotheses = tuple(_deserialize_state_hypothesis(item, filter_) for item in stored["branches"])
    _check_bounds(sum(hypothesis.weights.sum() for hypothesis in hypotheses), 0.999, 1.001)
    _check_bounds([stored["count"], stored["exact_sensor"]], 0, [2**62, 1])
    action_counts = np.zeros(len(filter_.planning_cache.task.actions))
    action_counts[stored["sightings"][0]] = stored["sightings"][1]
    return Belief(
        hypotheses=hypotheses,
        step_count=int(stored["count"]),
        action_counts=action_counts,
        is_exhaustive=bool(stored["certain"]),
        exact_sensor_prob=float(stored["exact_sensor"]),
        log_likelihood=float(stored["log_likelihood"]),
        is_ambiguous=bool(stored["unsettled"]),
        revealed_unknowns=_deserialize_unknowns(stored["revealed"], filter_.task),
        has_observed_actions=bool(stored["actions_seen"]),
    )


def _serialize_state_hypothesis(task: Task, hypothesis: StateHypothesis) -> JsonObject:
    """Return `hypothesis`, one possible state with its goal weights and plans, as a checkpoint's JSON object."""
    return {
        "state": _serialize_state(task, hypothesis.state),
        "previous": _serialize_state(task, hypothesis.previous_state),
        "lenient": _serialize_state(task, hypothesis.relaxed_state),
        "weights": _encode_probabilities(hypothesis.weights),
        "channel": _encode_probabilities(hypothesis.rate_posterior),
        "plans": _serialize_records(hypothesis.plans, _PLAN_STEP_KEYS),
        "plan_weights": _encode_probabilities(hypothesis.plan_weights),
        "routes": hypothesis.incumbent_plans and _serialize_incumbent_plans(hypothesis.incumbent_plans),
        "world": sorted(hypothesis.initial_state),
        "actual": None
        if hypothesis.true_state_override is None
        else _serialize_state(task, hypothesis.true_state_override),
    }


def _deserialize_state_hypothesis(stored: JsonObject, filter_: ForwardFilter) -> StateHypothesis:
    """Return the state hypothesis in `stored`, validated against `filter_`, with derived facts recomputed."""
    state_space = filter_.planning_cache.space
    task = state_space.task
    goal_count, policy_count, agent_type_count = filter_.dynamics.prior.shape
    step_count = len(stored["plans"]["parent"])
    plan_steps = _deserialize_records(stored["plans"], _PLAN_STEP_KEYS, PLAN_STEP, step_count)
    _check_indices(stored["plans"]["parent"], -1, np.arange(step_count))
    for key, count in ("action", len(task.actions)), ("goal", goal_count), ("kind", policy_count):
        _check_indices(stored["plans"][key], 0, count)

    def read_state(key: str) -> State:
        """Return the state in `stored[key]`, with its derived facts recomputed."""
        return state_space.derive_facts(_deserialize_state(stored[key], task))

    return StateHypothesis(
        state=read_state("state"),
        previous_state=read_state("previous"),
        relaxed_state=read_state("lenient"),
        weights=_decode_probabilities(stored["weights"], goal_count, policy_count, agent_type_count),
        rate_posterior=_decode_probabilities(stored["channel"], goal_count, len(filter_.noise_model.miss_rates)),
        plans=plan_steps,
        plan_weights=_decode_probabilities(stored["plan_weights"], step_count, agent_type_count),
        incumbent_plans=_deserialize_incumbent_plans(stored["routes"], task, goal_count),
        initial_state=_deserialize_unknowns(stored["world"], task),
        true_state_override=None if stored["actual"] is None else read_state("actual"),
    )


def _serialize_incumbent_plans(incumbents: IncumbentPlans) -> JsonObject:
    """Return each goal's plans in `incumbents` as lists of action indices, with their statistics."""
    plans = [
        [actions[:length] for actions, length in zip(*goal_plans, strict=True) if length >= 0]
        for goal_plans in zip(incumbents.actions.tolist(), incumbents.lengths.tolist(), strict=True)
    ]
    return {"plans": plans, "ledger": _serialize_records(incumbents.statistics, _PLAN_STATISTICS_KEYS)}


def _deserialize_incumbent_plans(stored: JsonObject | None, task: Task, goal_count: int) -> IncumbentPlans | None:
    """Return the best known plans for each of `goal_count` goals from `stored`, or None if `stored` is None."""
    if stored is None:
        return None
    max_length = max((len(plan) for plans in stored["plans"] for plan in plans), default=0)
    actions = np.zeros((goal_count, PLANS_PER_GOAL, max_length), np.int32)
    lengths = np.full((goal_count, PLANS_PER_GOAL), -1, np.int32)
    for goal, goal_plans in zip(range(goal_count), stored["plans"], strict=True):
        for index, plan in enumerate(goal_plans):
            _check_bounds(plan, 0, len(task.actions))
            actions[goal, index, : len(plan)], lengths[goal, index] = plan, len(plan)
    statistics = _deserialize_records(stored["ledger"], _PLAN_STATISTICS_KEYS, PLAN_STATISTICS, goal_count)
    _check_bounds(stored["ledger"]["waste"], 0, np.inf)
    return IncumbentPlans(actions=actions, lengths=lengths, statistics=statistics)


def _deserialize_unknowns(stored: Any, task: Task) -> frozenset[int]:
    """Return the list `stored` as a set of indices into the unknown initial facts of `task`, checking their range."""
    constraints = task.uncertainty.constraints if task.uncertainty else ()
    max_unknown = max((index for item in constraints for index in item.unknowns), default=-1)
    _check_bounds(stored, 0, max_unknown + 1)
    return frozenset(map(int, stored))


# States and arrays


def _serialize_state(task: Task, state: State) -> list[Any]:
    """Return `state` as a list of its true facts' indices and a list of its numeric fluents' values."""
    return [list_stored_facts(task, state), _serialize_numbers(get_fluent_values(task, state))]


def _deserialize_state(stored: list[Any], task: Task) -> State:
    """Return the state in `stored` packed for `task`, without derived facts."""
    facts, values = stored
    monitor_facts = {monitor.fact for monitor in task.monitors}
    _check_indices([fact for fact in facts if fact not in monitor_facts], 0, len(task.facts))
    return pack_state(task, facts, np.array(values, np.float64).reshape(len(task.fluents)))


def _serialize_records(records: Records, keys: Sequence[str]) -> JsonObject:
    """Return the columns of the structured array `records` under `keys`, which are in field order."""
    columns = zip(keys, records.dtype.names or (), strict=True)
    return {key: _serialize_numbers(records[name]) for key, name in columns}


def _deserialize_records(stored: JsonObject, keys: Sequence[str], dtype: Any, row_count: int) -> Records:
    """Return the columns `keys` of `stored` as a structured array of `dtype` with `row_count` rows."""
    records = np.zeros(row_count, dtype)
    for key, name in zip(keys, dtype.names, strict=True):
        records[name] = np.array(stored[key], dtype[name]).reshape(row_count)
    return records


def _serialize_numbers(values: Any) -> list[float | str]:
    """Return `values` as a list, with infinity and NaN as strings, since JSON has neither."""
    return [value if math.isfinite(value) else str(value) for value in values.tolist()]


def _encode_probabilities(values: Floats) -> str:
    """Return `values` in base64, which is faster to write than decimal numbers."""
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def _decode_probabilities(stored: str, *shape: int) -> Floats:
    """Return the base64 doubles in `stored` as an array of `shape`, checking that they are in [0, 2)."""
    values = np.frombuffer(base64.b64decode(stored), "<f8").astype(np.float64).reshape(shape)
    _check_bounds(values, 0, 2)
    return values


def _deserialize_weights(stored: Any, *shape: int) -> Floats:
    """Return `stored` as an array of `shape`, checking that its values are finite and non-negative."""
    values = np.array(stored, np.float64).reshape(shape)
    _check_bounds(values, 0, np.inf)
    return values


def _deserialize_distribution(stored: Any, size: int) -> Floats:
    """Return `stored` as an array of `size` probabilities, checking that they sum to 1."""
    values = _deserialize_weights(stored, size)
    if not np.isclose(values.sum(), 1):
        raise ValueError(f"probabilities must sum to 1, got {values.sum()}")
    return values


def _convert_lists_to_tuples(value: Any) -> Any:
    """Return `value` with its lists converted to tuples, recursively."""
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _check_indices(values: Any, start: int, stop: Any) -> None:
    """Raise `ValueError` unless `values` is a list or tuple of integers in [`start`, `stop`)."""
    if not (isinstance(values, list | tuple) and all(type(value) is int for value in values)):
        raise ValueError("indices must be a list of integers")
    _check_bounds(values, start, stop)


def _check_bounds(values: Any, start: float, stop: Any) -> None:
    """Raise `ValueError` unless all `values` are in the half-open interval [start, stop)."""
    if not ((start <= np.asarray(values)) & (np.asarray(values) < stop)).all():
        raise ValueError(f"values must be in [{start}, {stop})")
