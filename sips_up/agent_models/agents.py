"""A finite-horizon softmax agent, which chooses by inference over the expected utility of its later choices."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

from autograd.tracer import getval

from sips_up.agent_models.arithmetic import Number, sum_log_weights
from sips_up.agent_models.distributions.tables import Categorical, Marginal, Table
from sips_up.agent_models.errors import DomainError
from sips_up.agent_models.inference.enumeration import enumerate_executions
from sips_up.agent_models.inference.memo import memoise
from sips_up.agent_models.keys import make_key
from sips_up.agent_models.program import LOG_ZERO, choice, factor, sample
from sips_up.errors import InputError, LimitError, check_count
lazy from sips_up.mdp import MDP

MAX_STATE_STEP_PAIRS = 1_000_000  # limit on the (state, remaining steps) pairs of one backward induction
FUTURE_MODES = ("softmax", "optimal", "soft")


@cache
def _create_uniform_index_prior(index_count: int) -> Table:
    """Return the uniform distribution over `range(index_count)`."""
    return Categorical(range(index_count))


class _ActionModel(NamedTuple):
    """An action's immediate utility and next-state distribution in one state."""

    action: Any
    utility: Number
    outcomes: Marginal  # distribution of the next state
    successor_probs: list[tuple[Hashable, Number]]  # `outcomes` as (next state's key, probability)


class SoftmaxAgent:
    """An agent that takes each action with probability proportional to exp(rationality × expected utility)."""

    def __init__(
        self,
        actions: Callable[[Any], Sequence[Any]],
        transition: Callable[[Any, Any], Any],
        utility: Callable[[Any, Any], Number],
        *,
        rationality: Number = 1.0,
        discount: Number = 1.0,
        future: str = "softmax",
        final_utility: Callable[[Any], Number] = lambda state: 0.0,
    ) -> None:
        """Define the decision problem, in which `utility(state, action)` is the immediate utility of one step.

        `actions(state)` lists the actions; a state with none is terminal, and has the value `final_utility(state)`.
        `transition(state, action)` is a model of the next state, and may sample. `rationality` is the inverse
        temperature. `future` is how the agent values later choices: as noisy as this one ('softmax'), as the best
        ('optimal'), or by the log-sum-exp of maximum-entropy planning ('soft').
        """
        if future not in FUTURE_MODES:
            raise InputError(f"unknown future '{future}'; choose from {', '.join(FUTURE_MODES)}")
        if not 0 <= rationality < math.inf or (future == "soft" and rationality == 0):
            raise DomainError(
                f"rationality must be finite and non-negative (positive with future='soft'), got {getval(rationality)}"
            )
        if not 0 < discount <= 1:
            raise DomainError(f"discount must be above 0 and at most 1, not {getval(discount)}")
        self._rationality, self._discount, self._future = rationality, discount, future
        self._get_final_utility = memoise(final_utility)

        def build_action_model(state: Any, action: Any) -> _ActionModel:
            """Return the utility of `action` in `state`, with its next-state distribution computed by enumeration."""
            action_utility = utility(state, action)
            if not action_utility < math.inf:
                raise DomainError(f"the utility of {action!r} in state {state!r} is {getval(action_utility)}")
            outcomes = enumerate_executions(lambda: transition(state, action))
            return _ActionModel(
                action, action_utility, outcomes, [(make_key(successor), prob) for successor, prob in outcomes.items()]
            )

        @memoise
        def build_action_models(state: Any) -> dict[Hashable, _ActionModel]:
            """Return the utility and next-state distribution of each action in `state`, by `make_key(action)`."""
            return {make_key(action): build_action_model(state, action) for action in actions(state)}

        self._get_action_models, self._get_policy = (build_action_models, memoise(self._compute_policy))
        self._get_successors = memoise(self._find_successors)
        self._values: dict[int, dict[Hashable, Number]] = defaultdict(dict)  # [remaining steps][state key]

    @classmethod
    def from_mdp(cls, mdp: MDP, rationality: Number = 1.0, future: str = "softmax") -> Self:
        """Return an agent whose states are the state indices of `mdp` and whose actions are its action labels.

        `rationality` is the inverse temperature. `future` selects the Bellman backup: 'softmax', 'optimal' or 'soft'.
        """
        transitions, dead_end_value = mdp.transitions, mdp.dead_end_value

        @memoise
        def map_actions_to_pairs(state: int) -> dict[int, int]:
            """Map each action label of `state` to its state-action pair's index. A terminal state has none."""
            if state not in range(mdp.n_states):
                raise InputError(f"the MDP's states are 0 to {mdp.n_states - 1}, not {state!r}")
            state_pairs = () if mdp.terminal[state] else range(mdp.offsets[state], mdp.offsets[state + 1])
            return {int(mdp.actions[pair]): pair for pair in state_pairs}

        def sample_successor(state: int, action: int) -> int:
            pair = map_actions_to_pairs(state)[action]
            row = slice(transitions.indptr[pair], transitions.indptr[pair + 1])
            return choice(transitions.indices[row].tolist(), transitions.data[row].tolist())

        return cls(
            lambda state: list(map_actions_to_pairs(state)),
            sample_successor,
            lambda state, action: float(mdp.rewards[map_actions_to_pairs(state)[action]]),
            rationality=rationality,
            discount=mdp.discount,
            future=future,
            final_utility=lambda state: 0.0 if mdp.terminal[state] else dead_end_value,
        )

    def act(self, state: Any, horizon: int) -> Table:
        """Return the distribution of the next action in `state`, with `horizon` steps remaining."""
        check_count("horizon", horizon)
        if not self._get_action_models(state):
            raise InputError(f"there is no action to take in state {state!r}")
        self.value(state, horizon)
        return self._get_policy(state, horizon)

    def expected_utility(self, state: Any, action: Any, horizon: int) -> Number:
        """Return the Q-value of `action` in `state`, with `horizon` steps remaining, including this one."""
        check_count("horizon", horizon)
        if make_key(action) not in self._get_action_models(state):
            raise InputError(f"state {state!r} has no action {action!r}")
        self.value(state, horizon)
        return self._compute_expected_utilities(state, horizon)[
            list(self._get_action_models(state)).index(make_key(action))
        ]

    def value(self, state: Any, horizon: int) -> Number:
        """Return the expected discounted utility from `state` over `horizon` steps, which is 0 if `horizon` is 0.

        The constructor's `future` determines how each choice is valued.
        """
        check_count("horizon", horizon, minimum=0)
        if horizon and make_key(state) not in self._values[horizon]:
            self._run_backward_induction(state, horizon)
        return self._values[horizon][make_key(state)] if horizon else 0.0

    def simulate(self, state: Any, horizon: int) -> list[tuple[Any, Any]]:
        """Sample an episode of at most `horizon` steps from `state`, and return its (state, action) pairs."""
        check_count("horizon", horizon, minimum=0)
        episode = []
        for remaining_steps in range(horizon, 0, -1):
            if not self._get_action_models(state):
                break
            action = sample(self.act(state, remaining_steps))
            episode.append((state, action))
            state = sample(self._get_action_models(state)[make_key(action)].outcomes)
        return episode

    def _run_backward_induction(self, start_state: Any, horizon: int) -> None:
        """Cache the values of all states reachable from `start_state` within `horizon`, without recursion."""
        layers, pair_count = [{make_key(start_state): start_state}], 0
        for remaining_steps in range(horizon - 1, 0, -1):
            layer: dict[Hashable, Any] = {}
            for state in layers[-1].values():
                layer.update(self._get_successors(state))
            layer = {key: state for key, state in layer.items() if key not in self._values[remaining_steps]}
            if not layer:
                break
            layers.append(layer)
            if (pair_count := pair_count + len(layer)) > MAX_STATE_STEP_PAIRS:
                raise LimitError(
                    f"the agent would plan for over {MAX_STATE_STEP_PAIRS:,} pairs of state and step; "
                    "shorten the horizon, or solve the MDP with sips_up.mdp"
                )
        for step in reversed(range(len(layers))):
            for key, state in layers[step].items():
                self._values[horizon - step][key] = self._compute_state_value(state, horizon - step)

    def _find_successors(self, state: Any) -> dict[Hashable, Any]:
        """Return the possible next states of `state` under any action, keyed by `make_key(next state)`."""
        action_models = self._get_action_models(state).values()
        return {make_key(successor): successor for model in action_models for successor in model.outcomes.support}

    def _compute_expected_utilities(self, state: Any, remaining_steps: int) -> list[Number]:
        """Return each action's Q-value in `state`. The successors' values at `remaining_steps - 1` must be cached."""
        next_values, utilities = self._values[remaining_steps - 1], []
        for _, utility, _, successor_probs in self._get_action_models(state).values():
            expected_value = 0.0
            for successor_key, probability in successor_probs if remaining_steps > 1 else ():
                expected_value = expected_value + probability * next_values[successor_key]
            utilities.append(utility + self._discount * expected_value)
        return utilities

    def _infer_softmax_choice(self, utilities: list[Number]) -> Table:
        """Return the softmax of rationality × `utilities` as a distribution over indices; uniform if all are -inf."""
        prior, rationality = _create_uniform_index_prior(len(utilities)), self._rationality
        if max(utilities) == LOG_ZERO:
            return prior

        def choose_index() -> int:
            index = sample(prior)
            # Zero rationality times minus infinity would be NaN.
            factor(LOG_ZERO if utilities[index] == LOG_ZERO else rationality * utilities[index])
            return index

        return enumerate_executions(choose_index)

    def _compute_policy(self, state: Any, remaining_steps: int) -> Table:
        """Return the softmax distribution over the actions of `state`, from the cached successor values."""
        actions = [model.action for model in self._get_action_models(state).values()]
        return self._infer_softmax_choice(self._compute_expected_utilities(state, remaining_steps)).marginal(
            actions.__getitem__
        )

    def _compute_state_value(self, state: Any, remaining_steps: int) -> Number:
        """Return the value of `state` by one Bellman backup, or its final utility if it has no actions.

        The successors' values at `remaining_steps - 1` must be cached. The constructor's `future` selects the backup.
        """
        utilities = self._compute_expected_utilities(state, remaining_steps)
        if not utilities:
            return self._get_final_utility(state)
        if (max_utility := max(utilities)) == LOG_ZERO or self._future == "optimal":
            return max_utility
        if self._future == "soft":
            logits = [self._rationality * utility for utility in utilities if utility != LOG_ZERO]
            return sum_log_weights(logits) / self._rationality
        return self._infer_softmax_choice(utilities).expectation(utilities.__getitem__)
