"""Machine teaching by set cover (SCOT, Brown and Niekum).

Showing action a in state s implies w · (μ(s, a) - μ(s, b)) ≥ 0 for each action b that the agent never takes there,
where w is the reward weights and μ the expected discounted feature counts. A few of these half-space constraints imply
all the rest, and the summary is a greedy set cover of those few by trajectories.
"""

from collections import defaultdict

import numpy as np
from scipy.optimize import nnls

from sips_up.errors import check_count
from sips_up.mdp import policy_values
from sips_up.probability.weights import Floats, Indices
from sips_up.summaries.agent import Agent, Seed, Summary

NORMAL_DECIMALS = 6  # unit normals that agree to this many decimals are one constraint


def machine_teaching(agent: Agent, k: int, length: int = 3, *, seed: Seed = 0) -> Summary:
    """Return a summary of `k` states of `agent` that is chosen to determine its reward weights.

    Each demonstrated action implies half-space constraints on the weights. Trajectories of `length` states are selected
    by greedy set cover of those constraints, then truncated to `k` states, or padded with random trajectories.
    """
    agent.check_budget(k)
    check_count("length", length)
    rng = np.random.default_rng(seed)
    normals, states, constraint_ids = compute_reward_constraints(agent)
    is_required = np.isin(constraint_ids, find_irredundant_constraints(normals, rng))
    state_constraints = defaultdict(set)
    for state, constraint in zip(states[is_required], constraint_ids[is_required], strict=True):
        state_constraints[state].add(constraint)
    trajectories = _sample_trajectories(agent, length, rng)
    constraint_sets = [
        set().union(*(state_constraints.get(state, ()) for state in trajectory)) for trajectory in trajectories
    ]
    uncovered, cover = set(constraint_ids[is_required]), []
    while uncovered:
        best_index = int(np.argmax([len(constraints & uncovered) for constraints in constraint_sets]))
        cover.append(trajectories[best_index])
        uncovered -= constraint_sets[best_index]
    ordered_states = dict.fromkeys(state for trajectory in cover + trajectories for state in trajectory)
    return agent.summary(list(ordered_states)[:k])


def compute_reward_constraints(agent: Agent) -> tuple[Floats, Indices, Indices]:
    """Return the half-space constraints that the actions of `agent` put on the weights of its scaled reward features.

    The result is the distinct unit normals `[constraint, feature]`, then two parallel arrays: state indices, and the
    index of a constraint that showing each state implies.
    """
    mdp = agent.mdp
    is_demonstrated = mdp.actions == agent.actions[mdp.states]
    columns = []
    for feature in agent.reward_features.T:
        values = policy_values(mdp.replace(rewards=feature), is_demonstrated)
        next_values = mdp.transitions @ values
        columns.append((feature + mdp.discount * next_values) / (np.abs(feature).max() or 1.0))
    expectations = np.column_stack(columns)
    state_expectations = np.zeros((mdp.n_states, len(columns)))
    state_expectations[mdp.states[is_demonstrated]] = expectations[is_demonstrated]
    differences = state_expectations[mdp.states] - expectations
    norms = np.linalg.norm(differences, axis=1)
    # Skip actions tied with the demonstrated one: the agent has no preference between them.
    is_informative = (norms > 10.0**-NORMAL_DECIMALS) & mdp.acting[mdp.states] & (agent.policy == 0)
    normals = differences[is_informative] / norms[is_informative, None]
    _, first_indices, constraint_ids = np.unique(
        normals.round(NORMAL_DECIMALS), axis=0, return_index=True, return_inverse=True
    )
    return normals[first_indices], mdp.states[is_informative], constraint_ids.ravel()


def find_irredundant_constraints(normals: Floats, rng: np.random.Generator) -> list[int]:
    """Return the indices of a minimal subset of `normals[constraint, feature]` whose half-spaces imply all the rest."""

    def is_implied(index: int, other_indices: list[int]) -> bool:
        """Return whether the half-spaces of `normals[other_indices]` together imply that of `normals[index]`."""
        # Farkas' lemma: a half-space is implied exactly when its normal lies in the cone of the other normals.
        return bool(other_indices) and nnls(normals[other_indices].T, normals[index])[1] < 10.0**-NORMAL_DECIMALS

    retained_indices: list[int] = []
    for candidate in rng.permutation(len(normals)).tolist():
        if not is_implied(candidate, retained_indices):
            retained_indices.append(candidate)
    for candidate in retained_indices.copy():
        if is_implied(candidate, other_indices := [index for index in retained_indices if index != candidate]):
            retained_indices = other_indices
    return retained_indices


def _sample_trajectories(agent: Agent, length: int, rng: np.random.Generator) -> list[list[int]]:
    """Return a rollout of up to `length` state indices from each non-terminal state of `agent`, in random order.

    A step that would terminate repeats the current state.
    """
    mdp = agent.mdp
    cumulative_probabilities = np.concatenate([[0.0], np.cumsum(mdp.transitions.data)])
    steps = [rng.permutation(agent.states)]
    for _ in range(min(length, len(agent.states)) - 1):
        pairs = mdp.find_pairs(steps[-1], agent.actions[steps[-1]])
        row_starts, row_ends = mdp.transitions.indptr[pairs], mdp.transitions.indptr[pairs + 1]
        entries = (
            np.searchsorted(
                cumulative_probabilities, cumulative_probabilities[row_starts] + rng.random(len(pairs)), side="right"
            )
            - 1
        )
        next_states = mdp.transitions.indices[entries.clip(row_starts, row_ends - 1)]
        steps.append(np.where(mdp.acting[next_states], next_states, steps[-1]))
    return np.column_stack(steps).tolist()
