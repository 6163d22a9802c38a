"""A gridworld in which two robots must meet without communicating. Only robot 0 can cross low obstacles.

They take turns and observe each other's moves. Each computes a joint plan from its own true dynamics and its model of
the other's, and chooses its own actions by the softmax of that plan's Q-values.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from sips_up.dynamics.family import TransitionFamily
from sips_up.dynamics.fitting import Fit, fit_dynamics
from sips_up.errors import InputError, LimitError
from sips_up.mdp import MDP, boltzmann_policy, policy_values, value_iteration
from sips_up.mdp.grid import compute_grid_successors
from sips_up.probability.weights import Floats, Indices

SUCCESS_PROBABILITIES = np.array([[0.9, 0.9], [0.9, 0.0]])  # [robot, terrain entered: floor or low obstacle]
MAX_CELLS = 400
MAX_TURNS = 200  # an episode is truncated after this many turns


class Progress(NamedTuple):
    """The quality of the robots' current models of each other."""

    turns: float  # expected turns to meet, computed exactly
    error: float  # mean absolute error in a move's success probability, over parameter groups
    untried_error: float  # the same over the groups with no observed move; NaN if there are none


class Meeting:
    """A gridworld in which two robots must meet, while each learns the success probabilities of the other's moves."""

    def __init__(
        self, rows: Sequence[str], *, rationality: float = 4.0, like_me: bool = True, by_cell: bool = False
    ) -> None:
        """Build the two robots' MDP on the map `rows`, with `.` for floor, `o` for low obstacles and `#` for walls.

        `A` and `B` mark floor on which robots 0 and 1 may start, and `rationality` is their inverse temperature. A
        move's success probability is tied across all moves into the same terrain or, with `by_cell`, separately for
        each obstacle cell. A robot's prior on the other's has two pseudo-counts for each such group. Its mode is the
        robot's own success probability (at least 0.1) or, without `like_me`, 0.5.
        """
        grid = _parse_map(rows)
        self.rationality = rationality
        is_obstacle, next_cells = (grid == "o").ravel(), compute_grid_successors(grid == "#")
        cells = np.flatnonzero(grid != "#")
        joint_states = np.array(list(product((0, 1), cells, cells)))  # (active robot, cell of robot 0, cell of robot 1)
        state_index = np.zeros((2, grid.size, grid.size), dtype=np.intp)
        state_index[tuple(joint_states.T)] = np.arange(len(joint_states))
        has_met = joint_states[:, 1] == joint_states[:, 2]
        current_cells = joint_states[np.arange(len(joint_states)), 1 + joint_states[:, 0]]
        is_allowed = (next_cells[current_cells] != current_cells[:, None]) | (np.arange(5) == 0)
        states, actions = np.nonzero(is_allowed & ~has_met[:, None])
        self.active_robot, first_cells, second_cells = joint_states[states].T
        target_cells = next_cells[current_cells[states], actions]
        success_states = np.where(
            self.active_robot, state_index[0, first_cells, target_cells], state_index[1, target_cells, second_cells]
        )
        self._outcomes = np.column_stack(
            [success_states, state_index[1 - self.active_robot, first_cells, second_cells]]
        )
        self._success_probabilities = np.where(
            actions == 0, 1.0, SUCCESS_PROBABILITIES[self.active_robot, 1 * is_obstacle[target_cells]]
        )

        offsets = np.searchsorted(states, np.arange(len(joint_states) + 1))
        deterministic_mdp = MDP.deterministic(offsets, success_states, -1.0, terminal=has_met, actions=actions)
        probabilities = np.column_stack([self._success_probabilities, 1 - self._success_probabilities])
        self.true_mdp = TransitionFamily(deterministic_mdp, self._outcomes).model(probabilities)
        start_cells = np.ix_(np.flatnonzero(grid == "A"), np.flatnonzero(grid == "B"))
        self.start_states = state_index[0][start_cells].ravel()
        self.true_turns = self.compute_expected_turns(self.compute_joint_policy([self.true_mdp, self.true_mdp]))
        if self.true_turns == np.inf:
            raise InputError("walls separate the robots' start cells, so they can never meet")

        cell_groups = (np.cumsum(is_obstacle) if by_cell else 1) * is_obstacle
        groups = np.where(actions == 0, -1, cell_groups[target_cells])
        self.families = []
        for robot in (0, 1):
            terrains = np.arange(groups.max() + 1).clip(max=1)
            prior_mean = SUCCESS_PROBABILITIES[robot, terrains].clip(min=0.1) if like_me else np.array([0.5])
            prior = 1 + 2 * np.column_stack([prior_mean, 1 - prior_mean])
            other_robot_groups = np.where(self.active_robot == robot, -1, groups)
            self.families.append(TransitionFamily(self.true_mdp, self._outcomes, other_robot_groups, prior))

    def compute_joint_policy(self, models: Sequence[MDP]) -> Floats:
        """Return each state-action pair's softmax probability when the robot that moves plans with `models[robot]`."""
        policies = [boltzmann_policy(model, value_iteration(model).q, self.rationality) for model in models]
        return np.where(self.active_robot == 0, policies[0], policies[1])

    def compute_expected_turns(self, policy: Floats) -> float:
        """Return the expected number of turns until the robots meet under `policy`, averaged over the start states."""
        return -float(policy_values(self.true_mdp, policy)[self.start_states].mean())

    def sample_episode(self, policy: Floats, rng: np.random.Generator) -> Indices:
        """Simulate `policy[state-action pair]` under the true dynamics until the robots meet, or for `MAX_TURNS`.

        Return index rows of (state, action, next state), from a random start state.
        """
        mdp, state, steps = self.true_mdp, rng.choice(self.start_states), []
        for _ in range(MAX_TURNS):
            pair_start, pair_end = mdp.offsets[state : state + 2]
            pair = pair_start + rng.choice(pair_end - pair_start, p=policy[pair_start:pair_end])
            next_state = self._outcomes[pair, int(rng.random() >= self._success_probabilities[pair])]
            steps.append((state, mdp.actions[pair], next_state))
            if mdp.terminal[state := next_state]:
                break
        return np.array(steps)

    def learn(self, inverse: bool, rng: np.random.Generator) -> Iterator[Progress]:
        """Yield the expected turns to meet and the robots' model errors before each episode, indefinitely.

        If `inverse`, the robots learn each other's dynamics by inverse planning (`fit_dynamics`), and otherwise by
        counting transitions.
        """
        steps = np.empty((0, 3), dtype=np.intp)
        while True:
            pairs = self.true_mdp.find_pairs(steps[:, 0], steps[:, 1])
            fits = [
                fit_dynamics(family, steps[self.active_robot[pairs] != robot], inverse * self.rationality)
                for robot, family in enumerate(self.families)
            ]
            policy = self.compute_joint_policy([fit.mdp for fit in fits])
            yield Progress(self.compute_expected_turns(policy), *self._compute_model_errors(fits, pairs))
            steps = np.concatenate([steps, self.sample_episode(policy, rng)])

    def _compute_model_errors(self, fits: Sequence[Fit], observed_pairs: Indices) -> tuple[float, float]:
        """Return two mean absolute errors of the success probabilities in `fits`, which has one fit for each robot.

        The first is over all parameter groups. The second is over those with no state-action pair in `observed_pairs`,
        and is NaN if there are none.
        """
        errors, untried_errors = [], []
        for family, fit in zip(self.families, fits, strict=True):
            learned_pairs = np.flatnonzero(family.groups >= 0)
            groups, first_indices = np.unique(family.groups[learned_pairs], return_index=True)
            group_errors = np.abs(fit.table[groups, 0] - self._success_probabilities[learned_pairs[first_indices]])
            errors.extend(group_errors)
            untried_errors.extend(group_errors[~np.isin(groups, family.groups[observed_pairs])])
        return float(np.mean(errors)), float(np.mean(untried_errors)) if untried_errors else np.nan


def _parse_map(rows: Sequence[str]) -> np.ndarray:
    """Return the map `rows`, a list of lines or one string, as a validated `[row, column]` array of characters."""
    lines = [row.strip() for row in (rows.splitlines() if isinstance(rows, str) else rows)]
    lines = [line for line in lines if line]
    if len({len(line) for line in lines}) != 1:
        raise InputError("the map needs rows of one length")
    if (cell_count := len(lines) * len(lines[0])) > MAX_CELLS:
        raise LimitError(f"the map has {cell_count} cells; the limit is {MAX_CELLS}")
    symbols = set("".join(lines))
    if unknown_symbols := sorted(symbols - set(".o#AB")):
        raise InputError(f"unknown symbol '{unknown_symbols[0]}' in the map; use . o # A B")
    if not symbols >= {"A", "B"}:
        raise InputError("the map needs a start for each robot, marked A and B")
    return np.array([list(line) for line in lines])
