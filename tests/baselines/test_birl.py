import math
from collections import defaultdict
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import InputError, UnsupportedError, recognize, start
from sips_up.baselines.values import compute_exact_values, estimate_values_from_walks
from sips_up.planning.search.breadth_first import enumerate_states
from sips_up.planning.space import Space
from tests.baselines.references import (
    build_action_observation,
    build_blocks_task,
    build_state_observation,
    compute_optimal_cost,
    generate_tasks,
    sample_trajectory,
)
from tests.loading.worlds import load_post_task
from tests.reference import apply_action, find_applicable_actions, is_satisfied

SLIP_PROB, FLIP_PROB, RATIONALITY = 0.02, 0.1, 1.5


def iterate_reference_policy(task, state, goal):
    """Yield (action, next state, probability) for the Boltzmann policy of `goal` in `state`. Waiting is action None."""
    transitions = [(action, apply_action(task, state, action)) for action in find_applicable_actions(task, state)]
    median_cost = np.median([action.cost for action in task.actions])
    costs = [
        (task.actions[action].cost + compute_optimal_cost(task, next_state, goal)) / median_cost
        for action, next_state in transitions
    ]
    weights = [math.exp(-RATIONALITY * cost) for cost in costs]
    weights = [0.0, *(weights if any(weights) else [1.0] * len(transitions))]
    if is_satisfied(task, state, goal) or not transitions:
        weights = [1.0] + [0.0] * len(transitions)
    for transition, weight in zip([(None, state), *transitions], weights, strict=True):
        yield *transition, (1 - SLIP_PROB) * weight / sum(weights) + SLIP_PROB / len(weights)


def compute_reference_likelihood(task, goal, observations):
    belief = {task.initial: 1.0}
    for observation in observations:
        previous_belief, belief = belief, defaultdict(float)
        for state, weight in previous_belief.items():
            for action, next_state, probability in iterate_reference_policy(task, state, goal):
                if hasattr(observation, "actions"):
                    observation_likelihood = action in observation.actions
                else:
                    mismatch_count = len(set(observation.true) - next_state) + len(set(observation.false) & next_state)
                    observation_likelihood = (FLIP_PROB / (1 - FLIP_PROB)) ** mismatch_count
                belief[next_state] += weight * probability * observation_likelihood
    return sum(belief.values())


@settings(max_examples=20)
@given(generate_tasks(), st.randoms(use_true_random=True))
def test_the_posterior_matches_enumeration_for_actions_and_noisy_states(task, rng):
    observations = [
        build_action_observation(task, action)
        if rng.random() < 0.4
        else build_state_observation(task, state ^ {rng.randrange(10)}, rng.sample(range(5), 4))
        for action, state in sample_trajectory(task, 4, rng)
    ]
    result = recognize(task, observations, "birl", slip_prob=SLIP_PROB, flip=FLIP_PROB, rationality=RATIONALITY)
    weights = np.array([compute_reference_likelihood(task, goal, observations) for goal in task.goals])
    assert result.posteriors[-1] == pytest.approx(weights / weights.sum(), rel=1e-5)


def test_sampled_values_converge_to_the_exact_values_from_below():
    task = build_blocks_task("abc", 2)
    actions = [action._replace(cost=1.0 + index % 3) for index, action in enumerate(task.actions)]
    task = replace(task, actions=tuple(actions))
    space, states = Space(task, megabytes=1), enumerate_states(task, 100).states
    exact_estimates = compute_exact_values(space, 100, 0.9)[0](states)
    early_estimates, converged_estimates = (
        estimate_values_from_walks(space, iteration_count, 0.9, np.random.default_rng(0))(states)
        for iteration_count in (9, 30_000)
    )
    assert (early_estimates <= exact_estimates + 1e-6).all() and (early_estimates < exact_estimates - 1).any()
    assert converged_estimates == pytest.approx(exact_estimates, abs=1e-5)


def test_the_oracle_is_labelled_and_learns_from_the_trajectory():
    task = load_post_task()
    plan = "(drive ash birch)\n(load letter birch)"
    result = recognize(task, plan, "birl-oracle", state_limit=0)
    assert result.oracle and result.record()["oracle"]
    assert result.posteriors[1, 0] > 0.6
    assert not recognize(task, plan, "birl").oracle
    with pytest.raises(InputError, match="cannot run online"):
        start(task, "birl-oracle", state_limit=0).observe("(--)")


def test_a_sampled_run_is_reproducible_from_its_seed():
    task = build_blocks_task()
    observations = [build_action_observation(task, action) for action, _ in sample_trajectory(task, 6, Random(0))]
    posteriors, same_seed, different_seed = (
        recognize(task, observations, "birl", state_limit=10, iterations=600, seed=seed).posteriors
        for seed in (1, 1, 2)
    )
    assert (posteriors == same_seed).all() and (posteriors != different_seed).any()


def test_stopping_favours_the_goal_that_holds():
    task = load_post_task(goals="(at birch)\n(held letter)")
    unfinished_posterior, finished_posterior = (
        recognize(task, "(drive ash birch)", "birl", finished).posteriors[1] for finished in (False, True)
    )
    assert unfinished_posterior == pytest.approx([0.5, 0.5]) and finished_posterior[0] > 0.99


@pytest.mark.parametrize("method", ["birl", "birl-oracle"])
def test_gaps_are_refused(method):
    with pytest.raises(UnsupportedError, match="cannot take --gaps"):
        start(load_post_task(), method, gaps=True)
