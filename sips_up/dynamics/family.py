"""A parameterised family of transition models, with a Dirichlet prior over its parameters."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sips_up.errors import InputError
from sips_up.mdp.model import MDP, to_finite_array, to_index_array
from sips_up.probability.weights import Floats


class TransitionFamily:
    """The transition models of an MDP with unknown outcome probabilities `table[group, outcome]`.

    A group is a set of state-action pairs that share those parameters.
    """

    def __init__(
        self, mdp: MDP, successors: ArrayLike, groups: ArrayLike | None = None, prior: ArrayLike = 2.0
    ) -> None:
        """Define the models in which outcome j of a state-action pair of `mdp` leads to `successors[pair, j]`.

        Its probability is the unknown `table[groups[pair], j]`; if `groups` is None, each pair is its own group. A pair
        in group -1 keeps its transitions in `mdp`, which also gives the rewards. A successor of -1 is an outcome that
        the group lacks. `prior` holds Dirichlet concentrations, broadcast to the table's shape.
        """
        self.mdp = mdp
        self.successors = to_index_array(successors, "successors", mdp.n_states, minimum=-1)
        if self.successors.ndim != 2 or len(self.successors) != mdp.n_pairs:
            raise InputError(f"successors must have shape ({mdp.n_pairs} pairs, outcomes), not {self.successors.shape}")
        labels = np.arange(mdp.n_pairs) if groups is None else groups
        self.groups = to_index_array(labels, "groups", mdp.n_pairs, minimum=-1)
        if self.groups.shape != (mdp.n_pairs,):
            raise InputError(f"groups must label {mdp.n_pairs} pairs, not {self.groups.shape}")
        is_learned = self.groups >= 0
        if not is_learned.any():
            raise InputError("every group is -1, which leaves nothing to learn")
        has_outcome = (self.successors >= 0) & is_learned[:, None]
        # Each outcome of each learned pair has an entry: its pair, its next state and its flat index in the table.
        self.entry_pairs, outcomes = np.nonzero(has_outcome)
        self.entry_successors = self.successors[has_outcome]
        self.entry_cells = self.groups[self.entry_pairs] * has_outcome.shape[1] + outcomes
        self.support = np.zeros((self.groups.max() + 1, has_outcome.shape[1]), dtype=np.bool_)
        self.support.flat[self.entry_cells] = True
        self._reject_invalid_pairs(is_learned & ~has_outcome.any(axis=1), "has no outcome")
        self._reject_invalid_pairs(
            is_learned & (has_outcome != self.support[self.groups]).any(axis=1),
            "lacks an outcome that others of its group have",
        )
        self.support[~self.support.any(axis=1)] = True  # an unused group follows its prior
        self.prior = self._validate_prior(prior)
        self._fixed_transitions = (sparse.diags_array(1.0 * ~is_learned) @ mdp.transitions).tocoo()

    @classmethod
    def from_support(cls, mdp: MDP, prior: ArrayLike = 2.0) -> Self:
        """Return the family in which each state-action pair has its next states in `mdp`, with its own probabilities.

        `prior` holds the Dirichlet concentrations of those unknown probabilities.
        """
        transitions = mdp.transitions
        outcome_counts = np.diff(transitions.indptr)
        successors = np.full((mdp.n_pairs, outcome_counts.max(initial=1)), -1)
        successors[np.arange(successors.shape[1]) < outcome_counts[:, None]] = transitions.indices
        return cls(mdp, successors, prior=prior)

    @classmethod
    def from_failures(cls, mdp: MDP, groups: ArrayLike | None = None, prior: ArrayLike = 2.0) -> Self:
        """Return the family where each action of a deterministic `mdp` succeeds (outcome 0) or has no effect (1).

        State-action pairs with the same index in `groups` share a success probability; with None, each has its own.
        `prior` holds the Dirichlet concentrations of the two outcomes.
        """
        if mdp.transitions.nnz != mdp.n_pairs:
            raise InputError("from_failures needs a deterministic MDP: one successor for each pair")
        return cls(mdp, np.column_stack([mdp.transitions.indices, mdp.states]), groups, prior)

    def model(self, table: ArrayLike) -> MDP:
        """Return the MDP with outcome probabilities `table[group, outcome]`; a group is of tied state-action pairs."""
        probabilities = to_finite_array(table, "the table")
        if probabilities.shape != self.support.shape:
            raise InputError(
                f"the table must have shape (groups, outcomes) = {self.support.shape}, not {probabilities.shape}"
            )
        fixed_transitions = self._fixed_transitions
        data = np.concatenate([fixed_transitions.data, probabilities.flat[self.entry_cells]])
        pairs = np.concatenate([fixed_transitions.row, self.entry_pairs])
        successors = np.concatenate([fixed_transitions.col, self.entry_successors])
        return self.mdp.replace(transitions=sparse.coo_array((data, (pairs, successors)), fixed_transitions.shape))

    def _reject_invalid_pairs(self, is_invalid: ArrayLike, message: str) -> None:
        """Raise `InputError` with `message` for the first state-action pair in the mask `is_invalid`, if any."""
        if (pairs := np.flatnonzero(is_invalid)).size:
            raise InputError(f"{self.mdp.describe_pair(pairs[0])} {message}")

    def _validate_prior(self, prior: ArrayLike) -> Floats:
        """Return the Dirichlet concentrations `prior`, validated, as `[group, outcome]`; 1 for impossible outcomes."""
        prior_array = to_finite_array(prior, "the prior")
        try:
            concentrations = np.broadcast_to(prior_array, self.support.shape)
        except ValueError:
            raise InputError(
                f"a prior of shape {prior_array.shape} does not fit (groups, outcomes) = {self.support.shape}"
            ) from None
        if (concentrations[self.support] < 1).any():
            raise InputError("the prior's concentrations must be at least 1, or it has no mode")
        return np.where(self.support, concentrations, 1.0)
