"""Joint posteriors against enumerations that share no code with the filter."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import start
from sips_up.agents import Agent, AgentModel, Kind
from tests.recognition.enumeration import ExactFilter, ReferenceModel
from tests.recognition.rooms import GOALS, build_problem, format_walk, load_house_task
from tests.recognition.worlds import GreedyModel

EXACT_SETTINGS = {"negligible": 0, "complete": True, "megabytes": 1}
SWITCHING_AGENT = Agent((GreedyModel(),), slip_prob=0.1, pause_prob=0.05, fickle_prior=0.4, goal_change_prob=0.2)
UNCERTAIN_INIT = """(locked study) (unknown (bulb))
  (oneof (key-in shed) (key-in attic) (and (key-in porch) (key-in shed)))"""
INITIAL_STATES = [
    f"(locked study) {keys} {bulb}"
    for keys in ("(key-in shed)", "(key-in attic)", "(key-in porch) (key-in shed)")
    for bulb in ("", "(bulb)")
]
QUERIES = "(bulb)", "(key-in attic)", "(key-in porch)"


def iterate_joint_probabilities(agent, lines, prior):
    """Yield, after each of `lines`, the joint probabilities by initial state and goal, from one exact filter each."""
    filters = {
        initial_state: ExactFilter(ReferenceModel(load_house_task(initial_state), agent, prior))
        for initial_state in INITIAL_STATES
    }
    for line in lines:
        joint = {}
        for initial_state, exact in list(filters.items()):
            observation = exact.model.task.language.read_observation(line)
            states = {latent_state[0] for latent_state in exact.weights}
            if line != "(--)" and not any(
                {*observation.actions} & {*exact.model.compute_successors(state)} for state in states
            ):
                del filters[initial_state]
                continue
            joint[initial_state] = exact.observe(observation) * np.exp(exact.log_likelihood) / len(INITIAL_STATES)
        yield joint


@pytest.mark.parametrize(
    ("agent", "budget", "tolerance"),
    [
        (SWITCHING_AGENT, {}, 1e-9),
        (replace(SWITCHING_AGENT, kinds=(Kind(1, 0.0, 0.7, "add", 0.2),)), {"runs": 3000, "budget_tail": 1e-6}, 0.015),
    ],
    ids=["plain Python", "replanning"],
)
def test_the_joint_posterior_matches_one_exact_filter_per_initial_state(agent, budget, tolerance):
    lines = ["(--)", *format_walk("hall", "porch", "shed"), "(take shed)", "(go shed porch)"]
    prior = [3, 2, 1]
    observer = start(
        load_house_task(UNCERTAIN_INIT), agent=agent, prior=prior, queries=QUERIES, **EXACT_SETTINGS, **budget
    )
    for line, joint in zip(lines, iterate_joint_probabilities(agent, lines, prior), strict=True):
        goal_weights = sum(joint.values())
        expected = {
            query: sum(weights.sum() for initial_state, weights in joint.items() if query in initial_state)
            / goal_weights.sum()
            for query in QUERIES
        }
        assert observer.observe(line).posterior == pytest.approx(goal_weights / goal_weights.sum(), abs=tolerance)
        assert observer.queries == pytest.approx(expected, abs=tolerance)
        assert observer.log_marginal_likelihood == pytest.approx(np.log(goal_weights.sum()), abs=4 * tolerance)


# The house domain in plain Python. A state is a set of atoms, and an action is (positive preconditions, negative
# preconditions, deletes, adds).
LINKS = [("hall", "study"), ("hall", "porch"), ("porch", "shed"), ("hall", "stairs"), ("stairs", "attic")]
ACTIONS = {"(--)": (set(), set(), set(), set()), "(switch)": ({"(at hall)"}, set(), set(), set())}
for a, b in LINKS:
    ACTIONS[f"(unlock {a} {b})"] = ({f"(at {a})", f"(locked {b})", "(has-key)"}, set(), {f"(locked {b})"}, set())
    for x, y in (a, b), (b, a):
        ACTIONS[f"(go {x} {y})"] = {f"(at {x})"}, {f"(locked {y})"}, {f"(at {x})"}, {f"(at {y})"}
        ACTIONS[f"(take {x})"] = ({f"(at {x})", f"(key-in {x})"}, set(), {f"(key-in {x})"}, {"(has-key)"})
SLIP_PROB = 0.1
TRUE_STATES = [{"(locked study)", "(key-in porch)"}, {"(key-in stairs)", "(bulb)"}]
BELIEVED_STATES = [{"(key-in porch)", "(bulb)"}, {"(key-in stairs)", "(locked study)"}, {"(key-in porch)"}]


def find_applicable_actions(state):
    return [
        action for action, (positive, negative, *_) in ACTIONS.items() if positive <= state and not negative & state
    ]


def apply_action(state, action):
    conditional_effects = {"(lit)"} if action == "(switch)" and "(bulb)" in state else set()
    return state - ACTIONS[action][2] | ACTIONS[action][3] | conditional_effects


def correct_belief(believed_state, true_state, atoms):
    """Return `believed_state` with `atoms` set to their values in `true_state`."""
    return believed_state - atoms | true_state & atoms


def compute_action_weight(goal, action, facts):
    return 1 + 5 * (goal in facts) + 2 * (goal == GOALS[0] and "(has-key)" in facts) + len(action) % 3


class FixedWeightModel(AgentModel):
    def action_probabilities(self, situation):
        successor_facts = [{situation.task.facts[fact] for fact in facts} for facts in situation.next_facts]
        return [
            [
                compute_action_weight(goal, *transition)
                for transition in zip(situation.actions, successor_facts, strict=True)
            ]
            for goal in GOALS
        ]


def compute_action_probability(believed_state, goal, action):
    weights = {
        candidate: compute_action_weight(goal, candidate, apply_action(believed_state, candidate))
        for candidate in find_applicable_actions(believed_state)
    }
    policy_probability = action == "(--)" if goal in believed_state else weights[action] / sum(weights.values())
    return SLIP_PROB / len(weights) + (1 - SLIP_PROB) * policy_probability


def is_relaxed_reachable(state, goal):
    """Return whether `goal` is reachable from `state` without deletes, except that a key unlocks the study."""
    for _ in range(8):
        state = state.union(*(apply_action(state, action) for action in find_applicable_actions(state)))
        state -= {"(locked study)"} if "(has-key)" in state else set()
    return goal in state


def update_weights(weights, action, has_failed):
    """Return `weights` by (true state, believed state, goal) after `action`, under the model of `false_belief`."""
    new_weights, (positive, negative, *_) = defaultdict(float), ACTIONS[action]
    for (true_state, believed_state, goal), weight in weights.items():
        updated_belief = correct_belief(believed_state, true_state, positive | negative)
        is_applicable = action in find_applicable_actions(true_state)
        if has_failed:
            assumed_state = believed_state - negative | positive
            weight *= (
                0.05 ** len(assumed_state ^ believed_state)
                * compute_action_probability(assumed_state, goal, action)
                * 1e-4**is_applicable
            )
            next_state, surprise = true_state, True
        elif is_applicable:
            weight *= compute_action_probability(updated_belief, goal, action) * (
                1 if action in find_applicable_actions(believed_state) else 0.02
            )
            next_state = apply_action(true_state, action)
            expected = apply_action(updated_belief, action)
            surprise = ((next_state ^ true_state) | (expected ^ updated_belief)) & (expected ^ next_state)
            updated_belief = correct_belief(expected, next_state, surprise and {*surprise, "(bulb)"})
        else:
            continue
        discovery_prob = 0.5 * bool(
            surprise and is_relaxed_reachable(next_state, goal) > is_relaxed_reachable(updated_belief, goal)
        )
        new_weights[next_state, updated_belief, goal] += weight * (1 - discovery_prob)
        new_weights[next_state, next_state, goal] += weight * discovery_prob
    return {key: weight for key, weight in new_weights.items() if weight}


def format_oneof(states):
    return "(oneof " + " ".join(f"(and {' '.join(sorted(state))})" for state in states) + ")"


@settings(max_examples=25)
@given(st.data())
def test_false_beliefs_equal_enumeration(data):
    agent = Agent((FixedWeightModel(),), slip_prob=SLIP_PROB, fickle_prior=0)
    queries = "(locked study)", "(lit)", "(bulb)"
    observer = start(
        load_house_task(format_oneof(TRUE_STATES)),
        agent=agent,
        believes=build_problem(format_oneof(BELIEVED_STATES)),
        queries=queries,
        **EXACT_SETTINGS,
    )
    initial_states = (
        [frozenset({"(at hall)", *facts}) for facts in states] for states in (TRUE_STATES, BELIEVED_STATES)
    )
    weights = dict.fromkeys(product(*initial_states, GOALS), 1 / 18)
    true_state, believed_state, _ = data.draw(st.sampled_from(list(weights)))
    for _ in range(6):
        action = data.draw(
            st.sampled_from(sorted({*find_applicable_actions(true_state), *find_applicable_actions(believed_state)}))
        )
        has_failed = action not in find_applicable_actions(true_state)
        weights = update_weights(weights, action, has_failed)
        believed_state = correct_belief(believed_state, true_state, set().union(*ACTIONS[action][:2]))
        if not has_failed:
            true_state = apply_action(true_state, action)
            believed_state = apply_action(believed_state, action)
        posterior = observer.observe(f"(:failed {action})" if has_failed else action).posterior
        total = sum(weights.values())
        assert posterior == pytest.approx(
            [sum(weight for key, weight in weights.items() if key[2] == goal) / total for goal in GOALS]
        )
        assert observer.queries == pytest.approx(
            {query: sum(weight for key, weight in weights.items() if query in key[0]) / total for query in queries}
        )
        assert observer.log_marginal_likelihood == pytest.approx(np.log(total))
