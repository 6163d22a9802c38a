"""Policy reconstruction by imitation: predict the same action in similar states (Zhu, Lafferty and Ghahramani).

The Gaussian random field's covariance is the inverse of the similarity graph's Laplacian, so its
harmonic solution is Gaussian conditioning, and labelling one more state is a rank-one update.
States with equal features share a node. As separate nodes, the many unlabelled copies would
outweigh the one that is labelled.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import inv, solve
from scipy.spatial.distance import cdist

from sips_up.compilation.decorators import compile_kernel
from sips_up.errors import InputError, LimitError
from sips_up.mdp import greedy_policy
from sips_up.mdp.model import BoolArray
from sips_up.mdp.policies import TIE_TOLERANCE
from sips_up.probability.weights import Floats, Indices
from sips_up.summaries.agent import Agent, Seed, Summary

MAX_NODES = 10_000  # the covariance is dense: 800 MB at this limit
DIAGONAL_JITTER = 1e-6  # added to the Laplacian's diagonal to make it invertible, as a fraction of the mean degree
LABEL_NOISE = 1e-4  # the label noise variance times the largest degree; lets one node be labelled with two actions


class RandomField:
    """A reconstructor that propagates the summary's actions to similar states, by a Gaussian random field."""

    def __init__(self, agent: Agent, length_scale: float = 1.0) -> None:
        """Compute the field's covariance from a similarity graph over the distinct state features of `agent`.

        Similarity is exp(-d² / 2ℓ²), where d is the distance between state features and ℓ is `length_scale`.
        """
        if not length_scale > 0:
            raise InputError(f"length_scale must be positive, not {length_scale}")
        node_features, nodes = np.unique(agent.state_features[agent.states], axis=0, return_inverse=True)
        if len(node_features) > MAX_NODES:
            raise LimitError(
                f"a random field takes up to {MAX_NODES:,} distinct rows of state features, not {len(node_features):,}"
            )
        self.agent = agent
        self.nodes = np.zeros(agent.mdp.n_states, dtype=np.intp)
        self.nodes[agent.states] = nodes.ravel()
        laplacian = cdist(node_features / length_scale, node_features / length_scale, "sqeuclidean")
        np.fill_diagonal(laplacian, np.inf)
        # Scale the weights so that the largest is 1: the solution is the same, without underflow.
        laplacian -= laplacian.min(initial=1e300)
        laplacian *= -0.5
        np.exp(laplacian, out=laplacian)
        degrees = laplacian.sum(axis=1)
        laplacian *= -1
        np.fill_diagonal(laplacian, degrees + DIAGONAL_JITTER * (degrees.mean() or 1.0))
        self.covariance = inv(laplacian.T, overwrite_a=True, check_finite=False).T
        self.noise = LABEL_NOISE / (degrees.max() or 1.0)

    def __call__(self, summary: Summary) -> Floats:
        """Return the policy `[state-action pair]` that imitates the actions that `summary` shows in similar states.

        It is uniform over each state's actions of highest posterior mean in the field.
        """
        mdp = self.agent.mdp
        pairs = self.agent.find_summary_pairs(summary)
        labels, columns = np.unique(mdp.actions[pairs], return_inverse=True)
        # A node labelled n times is one observation of the mean label, with 1/n of the noise. As n rows it would make
        # the system nearly singular, and rounding would break exact ties.
        labelled_nodes, rows, counts = np.unique(self.nodes[mdp.states[pairs]], return_inverse=True, return_counts=True)
        # the last column is for all actions not in `summary`
        label_counts = np.zeros((len(labelled_nodes), len(labels) + 1))
        np.add.at(label_counts, (rows, columns), 1.0)
        labelled_covariance = self.covariance[np.ix_(labelled_nodes, labelled_nodes)] + np.diag(self.noise / counts)
        scores = self.covariance[labelled_nodes].T @ solve(labelled_covariance, label_counts / counts[:, None])
        action_columns = np.full(mdp.n_actions, -1)
        action_columns[labels] = np.arange(len(labels))
        return greedy_policy(mdp, scores[self.nodes[mdp.states], action_columns[mdp.actions]])


def active_learning(field: RandomField, k: int, *, start: ArrayLike = (), seed: Seed = 0) -> Summary:
    """Return a summary of `k` states: the first `k` state indices in `start`, then states added greedily.

    Each added state minimises the expected number of other states in which `field` then predicts a wrong action.
    """
    agent, mdp, rng = field.agent, field.agent.mdp, np.random.default_rng(seed)
    agent.check_budget(k)
    selected_states = agent.summary(start).states[:k].tolist()
    labels, actions = np.unique(mdp.actions, return_inverse=True)
    true_labels = np.searchsorted(labels, agent.actions)
    # States with the same node and action have the same key, and only one of them is a candidate.
    node_label_keys = field.nodes * len(labels) + true_labels
    kernel_arguments = (field.nodes, true_labels, mdp.offsets, actions, agent.policy > 0)
    covariance = field.covariance.copy()
    scores, is_unlabelled = np.zeros((len(covariance), len(labels))), mdp.acting
    for step in range(k):
        if step == len(selected_states):
            shuffled_states = rng.permutation(np.flatnonzero(is_unlabelled))
            candidates = shuffled_states[np.sort(np.unique(node_label_keys[shuffled_states], return_index=True)[1])]
            correct_counts = _count_correct_predictions(
                covariance, field.noise, scores, candidates, is_unlabelled, *kernel_arguments
            )
            selected_states.append(candidates[np.argmax(correct_counts.round(6))])
        state = selected_states[step]
        node = field.nodes[state]
        gain = covariance[node] / (covariance[node, node] + field.noise)
        scores += np.outer(gain, (np.arange(len(labels)) == true_labels[state]) - scores[node])
        _update_covariance(covariance, gain, covariance[node].copy())
        # The subtraction loses up to ten digits in the labelled node's row, so use its closed form.
        covariance[node] = covariance[:, node] = field.noise * gain
        is_unlabelled[state] = False
    return agent.summary(selected_states)


@compile_kernel
def _update_covariance(covariance: Floats, kalman_gain: Floats, row: Floats) -> None:
    """Subtract the outer product of `kalman_gain` and `row` from `covariance`, in place."""
    for i in range(len(row)):
        for j in range(len(row)):
            covariance[i, j] -= kalman_gain[i] * row[j]


@compile_kernel
def _count_correct_predictions(
    covariance: Floats,
    noise: float,
    scores: Floats,
    candidates: Indices,
    is_unlabelled: BoolArray,
    nodes: Indices,
    true_labels: Indices,
    offsets: Indices,
    actions: Indices,
    is_correct: BoolArray,
) -> Floats:
    """Return, for each state in `candidates`, the expected correct predictions in the other unlabelled states.

    Each count assumes that the candidate's action is revealed next, with variance `noise`. `scores[node, label]` and
    `covariance` are the Gaussian random field's current posterior. `nodes` and `true_labels` give each state's graph
    node and action index. State s has the state-action pairs `offsets[s]:offsets[s + 1]`, which index `actions` (action
    indices) and `is_correct`.
    """
    correct_counts = np.zeros(len(candidates))
    for index, candidate in enumerate(candidates):
        candidate_node = nodes[candidate]
        innovation = -scores[candidate_node]
        innovation[true_labels[candidate]] += 1.0
        innovation /= covariance[candidate_node, candidate_node] + noise
        for state in range(len(is_unlabelled)):
            if not is_unlabelled[state] or state == candidate:
                continue
            node, best_score, tie_count, correct_count = nodes[state], -1.0, 0, 0
            for pair in range(offsets[state], offsets[state + 1]):
                action = actions[pair]
                score = scores[node, action] + covariance[candidate_node, node] * innovation[action]
                if score > best_score + TIE_TOLERANCE * abs(best_score):
                    best_score, tie_count, correct_count = score, 0, 0
                if score >= best_score - TIE_TOLERANCE * abs(best_score):
                    tie_count += 1
                    correct_count += is_correct[pair]
            correct_counts[index] += correct_count / tie_count
    return correct_counts
