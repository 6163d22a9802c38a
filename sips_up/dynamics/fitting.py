"""Maximum a posteriori (MAP) estimation of a transition model, after Boularias and Chaib-draa.

    log posterior = Σ (α - 1) log θ  +  Σ log P(s' | s, a)  +  Σ log softmax(β Q(s, ·))[a]

`count_dynamics` uses the first two terms. The third depends on θ through the Bellman fixed point
Q = r + γ P Π Q, with Π the policy that Q induces. So dQ = (I - γ P Π)⁻¹ γ dP V, and one
linear solve gives the gradient in every parameter.
"""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax

from sips_up.dynamics.family import TransitionFamily
from sips_up.errors import InputError
from sips_up.mdp import MDP, greedy_policy, log_boltzmann_policy, soft_value_iteration, value_iteration
from sips_up.mdp.bellman import check_rationality
from sips_up.mdp.model import to_index_array
from sips_up.mdp.policies import compute_occupancy
from sips_up.probability.weights import Floats

MAX_LOGIT = 12.0  # keeps probabilities above zero, since a zero would change which states can terminate
MAX_ITERATIONS = 1000


class Fit(NamedTuple):
    """A fitted transition model: its MDP, its outcome probabilities and its log posterior density."""

    mdp: MDP
    table: Floats  # [group, outcome]
    log_posterior: float  # up to a constant


class LogPosterior:
    """The log posterior over the models of a `TransitionFamily`, differentiable in the outcomes' logits."""

    def __init__(
        self, family: TransitionFamily, steps: ArrayLike, rationality: float = 1.0, soft: bool = False
    ) -> None:
        """Validate and count the observed `steps`, which are index rows of (state, action, next state).

        The agent chooses by softmax(`rationality` × Q), so a `rationality` of 0 ignores its choices. With `soft`, it
        plans by soft value iteration.
        """
        check_rationality(rationality)
        self.family, self.rationality, self.soft = family, rationality, soft
        mdp = family.mdp
        step_array = to_index_array(steps, "steps")
        if step_array.size and (step_array.ndim != 2 or step_array.shape[1] != 3):
            raise InputError(f"steps must be rows of (state, action, next state), not {step_array.shape}")
        states, actions, next_states = step_array.reshape(-1, 3).T
        pairs = mdp.find_pairs(states, actions)
        next_states = to_index_array(next_states, "next states", mdp.n_states)
        is_learned = family.groups[pairs] >= 0
        matches = (family.successors[pairs] == next_states[:, None]) & is_learned[:, None]
        is_possible = matches.any(axis=1)
        if not is_learned.all():
            is_possible[~is_learned] = mdp.transitions[pairs[~is_learned], next_states[~is_learned]] > 0
        if not is_possible.all():
            step = int(np.argmin(is_possible))
            raise InputError(f"step {step}: {mdp.describe_pair(pairs[step])} cannot lead to state {next_states[step]}")
        if (terminal_steps := np.flatnonzero(mdp.terminal[states])).size:
            raise InputError(f"step {terminal_steps[0]}: state {states[terminal_steps[0]]} is terminal")
        # Several outcomes may lead to one state, so a step's probability is a sum of table cells.
        step_ids, outcomes = np.nonzero(matches[is_learned])
        cells = family.groups[pairs[is_learned]][step_ids] * matches.shape[1] + outcomes
        shape = (int(is_learned.sum()), family.support.size)
        self._step_outcomes = sparse.csr_array((np.ones(len(cells)), (step_ids, cells)), shape)
        self._pair_counts = np.bincount(pairs, minlength=mdp.n_pairs)
        self._visit_counts = np.bincount(states, minlength=mdp.n_states)[mdp.states]

    def compute_probabilities(self, logits: Floats) -> Floats:
        """Return probabilities `[group, outcome]` from `logits`, one for each True entry of `family.support`."""
        logit_table = np.full(self.family.support.shape, -np.inf)
        logit_table[self.family.support] = logits
        return softmax(logit_table, axis=1)

    def compute_expected_counts(self, table: Floats) -> Floats:
        """Return the prior's pseudo-counts plus the observed transitions' expected counts, as `[group, outcome]`.

        Where several outcomes explain a transition, they divide its count by their probabilities in `table`.
        """
        outcome_weights = self._step_outcomes.T @ (1 / (self._step_outcomes @ table.ravel()))
        return self.family.prior - 1 + table * outcome_weights.reshape(table.shape)

    def __call__(self, logits: Floats) -> tuple[float, Floats]:
        """Return the unnormalised log posterior and its gradient at `logits`, one per True in `family.support`."""
        support, table = self.family.support, self.compute_probabilities(logits)
        log_posterior = (self.family.prior[support] - 1) @ np.log(table[support])
        log_posterior += np.log(self._step_outcomes @ table.ravel()).sum()
        gradient = self.compute_expected_counts(table)  # the gradient in log θ
        if self.rationality and self._pair_counts.any():
            action_log_likelihood, action_gradient = self._compute_action_log_likelihood(table)
            log_posterior += action_log_likelihood
            gradient += table * action_gradient
        return float(log_posterior), (gradient - table * gradient.sum(axis=1, keepdims=True))[support]

    def _compute_action_log_likelihood(self, table: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood of the observed actions under `table[group, outcome]`, and its gradient."""
        family, beta = self.family, self.rationality
        mdp = family.model(table)
        values, q = soft_value_iteration(mdp, beta) if self.soft else value_iteration(mdp)
        log_policy = log_boltzmann_policy(mdp, q, beta)
        if (impossible_pairs := np.flatnonzero((log_policy == -np.inf) & (self._pair_counts > 0))).size:
            raise InputError(
                f"{mdp.describe_pair(impossible_pairs[0])} was observed but may never terminate, so no model "
                "explains it: give a discount below 1"
            )
        policy, is_finite = np.exp(log_policy), q > -np.inf
        q_gradient = beta * (self._pair_counts - self._visit_counts * policy) * is_finite
        planning_policy = policy if self.soft else greedy_policy(mdp, q)
        adjoint = q_gradient + compute_occupancy(mdp, planning_policy, mdp.discount * (mdp.transitions.T @ q_gradient))
        successor_values = np.where(values > -np.inf, values, 0.0)[family.entry_successors]
        entry_gradients = mdp.discount * adjoint[family.entry_pairs] * successor_values
        gradient = np.bincount(family.entry_cells, entry_gradients, table.size).astype(np.float64)
        return float(self._pair_counts[is_finite] @ log_policy[is_finite]), gradient.reshape(table.shape)


def fit_dynamics(family: TransitionFamily, steps: ArrayLike, rationality: float = 1.0, *, soft: bool = False) -> Fit:
    """Return the MAP model in `family`, given `steps` by an agent that chooses by softmax(`rationality` × Q).

    `steps` has rows of (state, action, next state), and the agent knows its dynamics. Q is optimal, or with `soft` that
    of the maximum-entropy agent. The optimiser starts from the counts and finds a local maximum.
    """
    log_posterior = LogPosterior(family, steps, rationality, soft)
    support = family.support
    counts = log_posterior.compute_expected_counts(log_posterior.compute_probabilities(np.zeros(support.sum())))
    # Precondition the logits, since the curvature of the count term differs a thousandfold between groups.
    scales = np.sqrt(1 + counts[support])
    log_counts = np.log(np.maximum(counts, 1e-6))
    initial_logits = (log_counts - log_counts.max(axis=1, keepdims=True))[support]

    def compute_loss(scaled_logits: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior and its gradient in the preconditioned `scaled_logits`."""
        value, gradient = log_posterior(scaled_logits / scales)
        return -value, -gradient / scales

    result = minimize(
        compute_loss,
        initial_logits * scales,
        jac=True,
        method="L-BFGS-B",
        bounds=np.outer(scales, [-MAX_LOGIT, MAX_LOGIT]),
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-7, "gtol": 1e-3},
    )
    if result.nit >= MAX_ITERATIONS:
        logging.getLogger("sips_up").warning("the fit did not converge in %d iterations", MAX_ITERATIONS)
    table = log_posterior.compute_probabilities(result.x / scales)
    return Fit(family.model(table), table, -float(result.fun))


def count_dynamics(family: TransitionFamily, steps: ArrayLike) -> Fit:
    """Return the MAP model in `family` from the transitions alone, ignoring the choices of action.

    `steps` has index rows of (state, action, next state).
    """
    return fit_dynamics(family, steps, rationality=0.0)
