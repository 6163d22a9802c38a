"""Policy reconstruction by inverse reinforcement learning: infer a reward from the summary, and plan for it."""

import numpy as np
from scipy.optimize import minimize

from sips_up.errors import InputError, check_count
from sips_up.mdp import greedy_policy, soft_value_iteration
from sips_up.mdp.policies import compute_goal_distances, compute_occupancy
from sips_up.probability.weights import Floats, Indices
from sips_up.summaries.agent import Agent, Summary

MIN_HORIZON = 10


class MaxEntIRL:
    """A reconstructor by maximum-causal-entropy inverse reinforcement learning, with a linear reward."""

    def __init__(self, agent: Agent, horizon: int | None = None, prior_scale: float = 10.0) -> None:
        """Scale the reward features of `agent` to unit range, and set the prior and the planning horizon.

        The weights have a normal prior with standard deviation `prior_scale`. The agent is assumed to plan `horizon`
        steps ahead. None means 10, or the greatest finite distance to a terminal state if that is more.
        """
        mdp = agent.mdp
        if horizon is None:
            distances = compute_goal_distances(mdp, mdp.terminal)
            horizon = int(distances.max(initial=MIN_HORIZON, where=distances < np.inf))
        check_count("horizon", horizon)
        if not prior_scale > 0:
            raise InputError(f"prior_scale must be positive, not {prior_scale}")
        self.horizon, self.prior_scale = horizon, prior_scale
        self.agent = agent
        features = agent.reward_features
        feature_ranges = np.ptp(features, axis=0)
        feature_ranges = np.where(feature_ranges > 0, feature_ranges, np.abs(features[0]))
        self._feature_scales = np.where(feature_ranges > 0, feature_ranges, 1.0)
        self._features = features / self._feature_scales
        self._initial_weights = [np.zeros(len(feature_ranges))]
        if mdp.terminal.any():
            # At zero reward the agent avoids terminal states, to gain more entropy. That can be a local optimum, so
            # also start from a step cost that outweighs the entropy.
            step_rewards = np.full(mdp.n_pairs, -2 * np.log(np.diff(mdp.offsets).max()))
            self._initial_weights.append(np.linalg.lstsq(self._features, step_rewards)[0])

    def __call__(self, summary: Summary) -> Floats:
        """Return the greedy policy `[state-action pair]` for the soft Q-values of the reward fitted to `summary`."""
        mdp = self.agent.mdp.replace(rewards=self.agent.reward_features @ self.weights(summary))
        return greedy_policy(mdp, soft_value_iteration(mdp, horizon=self.horizon).q[0])

    def weights(self, summary: Summary) -> Floats:
        """Return the MAP reward weights given `summary`, for the unscaled reward features."""
        summary_pairs = self.agent.find_summary_pairs(summary)
        options = {"ftol": 1e-4, "maxiter": 100}
        fits = [
            minimize(self.compute_loss, initial_weights, (summary_pairs,), jac=True, method="L-BFGS-B", options=options)
            for initial_weights in self._initial_weights
        ]
        return min(fits, key=lambda fit: fit.fun).x / self._feature_scales

    def compute_loss(self, weights: Floats, summary_pairs: Indices) -> tuple[float, Floats]:
        """Return the negative log posterior of `weights`, on the unit-range reward features, and its gradient.

        `summary_pairs` has the indices of the demonstrated state-action pairs.
        """
        mdp = self.agent.mdp.replace(rewards=self._features @ weights)
        values, q = soft_value_iteration(mdp, horizon=self.horizon)
        log_policy = q - np.repeat(values[:-1], np.diff(mdp.offsets), axis=1)
        # Clip, because a terminal state's value of 0 can be below the Q-values of its pairs.
        policy = np.exp(np.minimum(log_policy, 0.0))
        visit_counts = np.bincount(mdp.states[summary_pairs], minlength=mdp.n_states)[mdp.states]
        q_gradient = np.bincount(summary_pairs, minlength=mdp.n_pairs) - visit_counts * policy[0]
        future_gradient = compute_occupancy(mdp, policy[1:], mdp.discount * (mdp.transitions.T @ q_gradient))
        prior_gradient = weights / self.prior_scale**2
        return prior_gradient @ weights / 2 - log_policy[0, summary_pairs].sum(), prior_gradient - (
            q_gradient + future_gradient
        ) @ self._features
