"""The agent to summarise, the summary type, and the accuracy of a reconstructed policy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sips_up.errors import InputError, check_count
from sips_up.mdp import MDP, greedy_actions, greedy_policy
from sips_up.mdp.model import to_finite_array, to_index_array
from sips_up.mdp.policies import validate_policy
from sips_up.probability.weights import Floats, Indices

Seed = int | np.random.Generator


class Summary(NamedTuple):
    """A policy summary: distinct state indices, and the agent's action label in each."""

    states: Indices
    actions: Indices


type Reconstructor = Callable[[Summary], Floats]  # returns a policy over pairs


class Agent:
    """A policy in a discounted MDP, with the features from which a person would reconstruct it.

    A summary shows a state's first most probable action, and a prediction is correct if it is among the most probable.
    """

    def __init__(self, mdp: MDP, policy: ArrayLike, reward_features: ArrayLike, state_features: ArrayLike) -> None:
        """Keep the most probable actions of `policy`, which has a probability for each state-action pair of `mdp`.

        `reward_features`, which a reward may depend on, has a row for each pair or for each state. `state_features`,
        which defines the similarity of states, has a row for each state.
        """
        if mdp.discount == 1:
            raise InputError("summaries need a discount below 1, as in mdp.replace(discount=0.95)")
        self.mdp = mdp.replace(terminal=~mdp.acting)
        self.policy = greedy_policy(mdp, validate_policy(mdp, policy)) * mdp.acting[mdp.states]
        if self.policy.ndim != 1:
            raise InputError(f"policy must be stationary, with one probability per pair, got shape {self.policy.shape}")
        self.states = np.flatnonzero(mdp.acting)  # the decision states, which a summary shows or holds out
        self.actions = greedy_actions(mdp, self.policy)
        self.reward_features = _validate_features(reward_features, "reward_features", mdp.n_pairs, mdp.n_states)
        if len(self.reward_features) != mdp.n_pairs:
            self.reward_features = self.reward_features[mdp.states]
        # Dead ends count as terminal, and entering one is an extra reward feature.
        if (is_dead_end := ~mdp.acting & ~mdp.terminal).any():
            self.reward_features = np.column_stack([self.reward_features, mdp.transitions @ is_dead_end])
        self.state_features = _validate_features(state_features, "state_features", mdp.n_states)

    def summary(self, states: ArrayLike) -> Summary:
        """Return the distinct state indices in `states`, each with the agent's action there.

        Raise `InputError` for a terminal state or a dead end.
        """
        state_array = to_index_array(states, "the summary's states", self.mdp.n_states).ravel()
        unique_states = np.array(list(dict.fromkeys(state_array.tolist())), dtype=np.intp)
        if (actionless_states := unique_states[self.actions[unique_states] < 0]).size:
            raise InputError(f"the agent makes no choice in state {actionless_states[0]}")
        return Summary(unique_states, self.actions[unique_states])

    def find_summary_pairs(self, summary: Summary) -> Indices:
        """Return the index of the MDP's state-action pair for each state and action in `summary`.

        Raise `InputError` if a state is not a decision state, or lacks its action.
        """
        self.summary(summary.states)  # raises for a state that is not a decision state
        return self.mdp.find_pairs(*summary)

    def check_budget(self, k: int) -> None:
        """Raise `InputError` unless the summary size `k` is a positive integer below the non-terminal state count."""
        check_count("k", k)
        if k >= len(self.states):
            raise InputError(f"k must be below the {len(self.states)} states with a choice, not {k}")

    def compute_state_accuracies(self, predicted_policy: Floats) -> Floats:
        """Return each state's probability that `predicted_policy[pair]` takes one of the agent's best actions."""
        correct_probabilities = predicted_policy * (self.policy > 0)
        return np.bincount(self.mdp.states, correct_probabilities, self.mdp.n_states).astype(np.float64)

    def find_held_out_states(self, summary: Summary) -> Indices:
        """Return the indices of the non-terminal states that are not in `summary`, in ascending order."""
        return np.setdiff1d(self.states, summary.states)


def accuracy(agent: Agent, summary: Summary, reconstructor: Reconstructor) -> float:
    """Return the expected fraction of held-out states in which the policy `reconstructor(summary)` acts like `agent`.

    The held-out states are the non-terminal ones that `summary` does not show.
    """
    if not (held_out_states := agent.find_held_out_states(summary)).size:
        raise InputError("the summary shows every state, which leaves none to score")
    return float(
        agent.compute_state_accuracies(validate_policy(agent.mdp, reconstructor(summary)))[held_out_states].mean()
    )


def random_summary(agent: Agent, k: int, *, seed: Seed = 0) -> Summary:
    """Return a baseline summary of `k` non-terminal states of `agent`, drawn uniformly without replacement."""
    agent.check_budget(k)
    return agent.summary(np.random.default_rng(seed).choice(agent.states, k, replace=False))


def _validate_features(features: ArrayLike, name: str, *row_counts: int) -> Floats:
    """Return `features` as a finite 2-D array whose length is in `row_counts`, or raise an error that cites `name`."""
    table = to_finite_array(features, name)
    if table.ndim not in (1, 2) or len(table) not in row_counts or not table.size:
        expected = " or ".join(map(str, row_counts))
        raise InputError(f"{name} must have {expected} rows, not shape {table.shape}")
    return table.reshape(len(table), -1)
