"""The HIV treatment model of Adams et al. (2004), with the control task of Ernst et al. (2006).

A patient's state is six concentrations per ml: healthy CD4+ cells T1 and macrophages T2, their infected
counterparts, free virus V and immune effectors E. Every five days each of two drugs is on or off.
It is a research benchmark, and no guide to treatment.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.cluster import KMeans

from sips_up.compilation.decorators import compile_inline, compile_kernel
from sips_up.errors import InputError
from sips_up.mdp import MDP, value_iteration
from sips_up.mdp.model import to_finite_array, to_index_array
from sips_up.probability.weights import Floats, Indices
from sips_up.summaries.agent import Agent, Seed

# The steady states without treatment, as published.
UNINFECTED_STATE = np.array([1e6, 3198, 0, 0, 0, 10])
HEALTHY_STATE = np.array([967839.0, 621, 76, 6, 415, 353108])
UNHEALTHY_STATE = np.array([163573.0, 5, 11945, 46, 63919, 24])

# By action: the efficacy of the reverse-transcriptase inhibitor and of the protease inhibitor.
EFFICACIES = np.array([[0, 0], [0.7, 0], [0, 0.3], [0.7, 0.3]])
DAYS_PER_STEP, STEP_COUNT, DISCOUNT = 5.0, 200, 0.98
PERTURBATION = 0.05
MAX_CONCENTRATION = 1e8  # above this, the equations are too stiff for explicit integration
NEIGHBOUR_COUNT = 4


@compile_inline
def compute_derivatives(state: Floats, rti_efficacy: float, pi_efficacy: float, derivatives: Floats) -> None:
    """Write the rate of change per day of the six concentrations in `state` to `derivatives`.

    `rti_efficacy` and `pi_efficacy` are those of the reverse-transcriptase inhibitor and the protease inhibitor.
    """
    t1 = state[0]
    t2 = state[1]
    infected1 = state[2]
    infected2 = state[3]
    virus = state[4]
    effectors = state[5]
    infections1 = (1 - rti_efficacy) * 8e-7 * virus * t1
    infections2 = (1 - 0.34 * rti_efficacy) * 1e-4 * virus * t2
    total_infected, clearance = infected1 + infected2, 0.7 + 1e-5 * effectors
    derivatives[0] = 1e4 - 0.01 * t1 - infections1
    derivatives[1] = 31.98 - 0.01 * t2 - infections2
    derivatives[2] = infections1 - clearance * infected1
    derivatives[3] = infections2 - clearance * infected2
    derivatives[4] = (1 - pi_efficacy) * 100 * 0.7 * total_infected - 13 * virus - infections1 - infections2
    derivatives[5] = 1 + effectors * (
        0.3 * total_infected / (total_infected + 100) - 0.25 * total_infected / (total_infected + 500) - 0.1
    )


@compile_kernel
def _integrate_dynamics(patients: Floats, efficacies: Floats) -> None:
    """Advance each row of `patients` in place by `DAYS_PER_STEP` under its row of `efficacies`, by Runge-Kutta (RK4).

    The step size is limited by the fastest decay rate.
    """
    slopes, stage_state = np.zeros((4, 6)), np.empty(6)
    for row in range(len(patients)):
        state, remaining_days = patients[row], DAYS_PER_STEP
        while remaining_days > 0:
            step_size = min(
                remaining_days, 1.5 / (15 + 1e-4 * (state[4] + state[1]) + 1e-6 * state[0] + 1e-5 * state[5])
            )
            for stage, step_fraction in enumerate((0.0, 0.5, 0.5, 1.0)):
                for i in range(6):
                    stage_state[i] = state[i] + step_fraction * step_size * slopes[max(stage - 1, 0), i]
                compute_derivatives(stage_state, efficacies[row, 0], efficacies[row, 1], slopes[stage])
            for i in range(6):
                state[i] += step_size / 6 * (slopes[0, i] + 2 * (slopes[1, i] + slopes[2, i]) + slopes[3, i])
            remaining_days -= step_size


def apply_treatment(patients: ArrayLike, actions: ArrayLike) -> Floats:
    """Return the states `patients[patient, concentration]` after five days of each patient's action in `actions`.

    An action is 0 for no drug, 1 for the reverse-transcriptase inhibitor, 2 for the protease inhibitor, or 3 for both.
    """
    next_states = to_finite_array(patients, "patients")
    action_array = to_index_array(actions, "actions", 4)
    if action_array.ndim != 1 or next_states.shape != (len(action_array), 6):
        raise InputError(
            f"patients must have shape (n, 6) and actions (n,), got {next_states.shape} and {action_array.shape}"
        )
    if ((next_states < 0) | (next_states > MAX_CONCENTRATION)).any():
        raise InputError(f"concentrations must lie between 0 and {MAX_CONCENTRATION:g}")
    _integrate_dynamics(next_states, EFFICACIES[action_array])
    return next_states


def compute_rewards(patients: Floats, actions: Indices) -> Floats:
    """Return each patient's reward: a weighted sum of immune effectors, less free virus and drug side effects.

    `patients` is `[patient, concentration]`, and `actions` has each patient's index into `EFFICACIES`.
    """
    side_effects = EFFICACIES[actions] ** 2 @ [2e4, 2e3]
    return 1e3 * patients[:, 5] - 0.1 * patients[:, 4] - side_effects


class Treatment:
    """A treatment policy learned by fitted Q iteration, with a nearest-neighbour regressor over sampled states.

    With that regressor, the iteration is value iteration on an MDP over the samples.
    """

    def __init__(self, rounds: int = 12, patients: int = 10, *, seed: Seed = 0) -> None:
        """Learn an HIV treatment policy by `rounds` rounds of simulation and fitted Q iteration.

        Each round simulates `patients` more patients under the previous round's policy, with 15% of the actions random
        (all, in the first round).
        """
        rng = np.random.default_rng(seed)
        self._tree, self._q = KDTree(np.zeros((NEIGHBOUR_COUNT, 6))), np.zeros((NEIGHBOUR_COUNT, 4))
        samples, next_states = np.empty((0, 6)), np.empty((0, 6))
        for round_index in range(rounds):
            new_samples = self.simulate_patients(patients, rng, 0.15 if round_index else 1.0).reshape(-1, 6)
            samples = np.concatenate([samples, new_samples])
            next_states = np.concatenate([next_states, _simulate_all_actions(new_samples)])
            self._tree = KDTree(_compute_log_concentrations(samples))
            offsets = 4 * np.arange(len(samples) + 1)
            rewards = compute_rewards(next_states, np.arange(len(next_states)) % 4)
            mdp = MDP(offsets, self._compute_neighbour_weights(next_states), rewards, discount=DISCOUNT)
            self._q = value_iteration(mdp, tolerance=1e-4).q.reshape(-1, 4)

    def __call__(self, patients: Floats) -> Indices:
        """Return the greedy action, an index into `EFFICACIES`, for each row of `patients[patient, concentration]`."""
        return (self._compute_neighbour_weights(patients) @ self._q).argmax(axis=1)

    def simulate_patients(self, patient_count: int, rng: np.random.Generator, exploration_rate: float = 0.0) -> Floats:
        """Return trajectories `[step, patient, concentration]` that start within 5% of the unhealthy steady state.

        Each action is uniformly random with probability `exploration_rate`, and otherwise greedy.
        """
        history = [UNHEALTHY_STATE * (1 + rng.uniform(-PERTURBATION, PERTURBATION, (patient_count, 6)))]
        for _ in range(STEP_COUNT - 1):
            should_explore = rng.random(patient_count) < exploration_rate
            actions = np.where(should_explore, rng.integers(4, size=patient_count), self(history[-1]))
            history.append(apply_treatment(history[-1], actions))
        return np.array(history)

    def _compute_neighbour_weights(self, patients: Floats) -> sparse.csr_array:
        """Return `[patient, sample]`: normalised inverse-distance weights of the samples nearest to `patients`."""
        distances, neighbours = self._tree.query(_compute_log_concentrations(patients), NEIGHBOUR_COUNT)
        weights = 1 / (distances + 1e-6)
        weights /= weights.sum(axis=1, keepdims=True)
        csr_arrays = (weights.ravel(), neighbours.ravel(), NEIGHBOUR_COUNT * np.arange(len(patients) + 1))
        return sparse.csr_array(csr_arrays, (len(patients), self._tree.n))


def hiv_agent(treatment: Treatment, clusters: int = 100, patients: int = 5, *, seed: Seed = 0) -> Agent:
    """Return `treatment` as an `Agent` over `clusters` k-means clusters of the states of `patients` new patients.

    The agent takes the treatment's most frequent action in each cluster. The state features are the cluster's log
    concentrations, and the reward features add an indicator for each drug.
    """
    rng = np.random.default_rng(seed)
    samples = treatment.simulate_patients(patients, rng).reshape(-1, 6)
    clustering = KMeans(clusters, n_init=1, random_state=rng.integers(2**31)).fit(_compute_log_concentrations(samples))
    pairs = (4 * clustering.labels_[:, None] + np.arange(4)).ravel()
    transition_counts = np.zeros((4 * clusters, clusters))
    np.add.at(
        transition_counts, (pairs, clustering.predict(_compute_log_concentrations(_simulate_all_actions(samples)))), 1
    )
    transitions = transition_counts / transition_counts.sum(axis=1, keepdims=True)
    mdp = MDP(4 * np.arange(clusters + 1), transitions, 0.0, discount=DISCOUNT)
    action_counts = np.bincount(4 * clustering.labels_ + treatment(samples), minlength=4 * clusters)
    policy = np.eye(4)[action_counts.reshape(clusters, 4).argmax(axis=1)].ravel()
    centres = clustering.cluster_centers_
    reward_features = np.column_stack([centres[mdp.states], EFFICACIES[mdp.actions] > 0])
    return Agent(mdp, policy, reward_features, centres)


def _simulate_all_actions(patients: Floats) -> Floats:
    """Return the next state of each of `patients` under each action, in row `4 * patient + action`."""
    return apply_treatment(np.repeat(patients, 4, axis=0), np.tile(np.arange(4), len(patients)))


def _compute_log_concentrations(patients: Floats) -> Floats:
    """Return the base-10 logarithms of the concentrations in `patients`, floored at -5."""
    return np.log10(np.maximum(patients, 1e-5))
