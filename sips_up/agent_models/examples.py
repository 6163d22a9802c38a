"""Example models, after the examples of Evans, Stuhlmüller, Salvatier and Filan's agent models.

A function that samples is a model: pass it to `infer`, `fit` or `maximise`.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sips_up.agent_models.agents import SoftmaxAgent
from sips_up.agent_models.arithmetic import Number
from sips_up.agent_models.distributions.families import Binomial, Gamma, Normal, Uniform
from sips_up.agent_models.distributions.tables import Bernoulli, Categorical, Marginal
from sips_up.agent_models.inference.dispatch import infer
from sips_up.agent_models.inference.memo import memoise
from sips_up.agent_models.program import choice, condition, factor, flip, observe, param, sample

# Conditioning and learning


def sample_geometric(weight: float = 0.5) -> int:
    """Sample the number of flips up to and including the first False, where True has probability `weight`."""
    return 1 + sample_geometric(weight) if flip(weight) else 1


def sample_geometric_weight() -> float:
    """Sample a coin's probability of True from a uniform prior, given that the first False came within 3 flips."""
    weight = sample(Uniform(0, 1))
    condition(sample_geometric(weight) < 4)
    return weight


def sample_rain_given_wet_grass(statement: str) -> bool:
    """Sample whether it rains, given wet grass. `statement` is 'condition', 'observe' or 'factor', which all agree."""
    is_raining = flip(0.3)
    wet_grass = Bernoulli(0.9 if is_raining else 0.2)
    if statement == "condition":
        condition(sample(wet_grass))
    elif statement == "observe":
        observe(wet_grass, True)
    else:
        factor(wet_grass.log_prob(True))
    return is_raining


X_VALUES = np.arange(8.0)


def sample_regression_line() -> dict[str, float]:
    """Sample the slope, intercept and noise of a linear regression, given points on y = 2x."""
    slope, intercept = sample(Normal(0, 2)), sample(Normal(0, 2))
    noise = sample(Gamma(25, 0.02))  # a narrow prior, or collinear points would drive the noise to zero
    observe(Normal(slope * X_VALUES + intercept, noise), 2 * X_VALUES)
    return {"slope": slope, "intercept": intercept, "noise": noise}


def sample_bernoulli_weight() -> float:
    """Sample a success probability from a uniform prior, given 3 successes in 10 trials."""
    weight = sample(Uniform(0, 1))
    observe(Binomial(10, weight), 3)
    return weight


def observe_bernoulli_trials() -> None:
    """Observe 3 successes in 10 trials, whose success probability is the learnable param 'weight'."""
    observe(Binomial(10, param("weight", 0.5, low=0, high=1)), 3)


# One decision

RESTAURANTS = frozendict(
    {
        "italian": Categorical({"bad": 0.2, "good": 0.6, "spectacular": 0.2}),
        "french": Categorical({"bad": 0.05, "good": 0.9, "spectacular": 0.05}),
    }
)
UTILITY = frozendict({"bad": -10.0, "good": 6.0, "spectacular": 8.0})


def choose_restaurant_for_meal(meal: str) -> str:
    """Sample a restaurant, conditioned on its outcome being `meal` (planning as inference)."""
    restaurant = choice(list(RESTAURANTS))
    condition(sample(RESTAURANTS[restaurant]) == meal)
    return restaurant


def compute_expected_utility(restaurant: str, utility: Mapping[str, Number] = UTILITY) -> Number:
    """Return the expected utility of a meal at `restaurant`, where `utility` maps each outcome to its utility."""
    return infer(lambda: utility[sample(RESTAURANTS[restaurant])]).expectation()


def choose_restaurant_by_softmax(rationality: float = 1.0, utility: Mapping[str, Number] = UTILITY) -> str:
    """Sample a restaurant with probability proportional to exp(`rationality` × expected utility)."""
    restaurant = choice(list(RESTAURANTS))
    factor(rationality * compute_expected_utility(restaurant, utility))
    return restaurant


def sample_spectacular_utility(visits: Sequence[str], prior: Callable[[], Number]) -> Number:
    """Sample the utility of a spectacular meal from `prior`, given a softmax agent's restaurant choices `visits`."""
    utility = prior()
    choice_distribution = infer(lambda: choose_restaurant_by_softmax(1.0, {**UTILITY, "spectacular": utility}))
    for restaurant in visits:
        observe(choice_distribution, restaurant)
    return utility


# Two agents who reason about each other

BARS = Categorical({"popular": 0.55, "unpopular": 0.45})


@memoise
def infer_alice_choice(depth: int) -> Marginal:
    """Return the distribution of the bar that Alice chooses in order to meet Bob, who reasons to `depth - 1`.

    `depth` is her number of levels of recursive reasoning, at least 1.
    """

    def choose_bar() -> str:
        bar = sample(BARS)
        condition(bar == sample(infer_bob_choice(depth - 1)))
        return bar

    return infer(choose_bar)


@memoise
def infer_bob_choice(depth: int) -> Marginal:
    """Return the distribution of the bar that Bob chooses in order to meet Alice, who reasons to `depth`.

    `depth` counts levels of recursive reasoning. At 0 he ignores her, and chooses by the prior.
    """

    def choose_bar() -> str:
        bar = sample(BARS)
        if depth > 0:
            condition(bar == sample(infer_alice_choice(depth)))
        return bar

    return infer(choose_bar)


# Learning from reward

PAYOUTS = (0, 0, 0, 5, 0, 0, 0, 5, 0, 0)


def choose_bandit_arm() -> int:
    """Sample one of ten arms from the softmax of the learnable param 'logits'."""
    return choice(range(10), logits=param("logits", np.zeros(10)))


def sample_bandit_reward() -> float:
    """Sample an arm with `choose_bandit_arm`, and return its reward."""
    return PAYOUTS[choose_bandit_arm()]


# Sequential decisions


class SlipperyGrid:
    """A square grid, numbered row by row. A step from the last cell has utility 1, and any other step -0.1.

    The actions 0 to 3 move up, right, down and left, and slip to each side with probability 0.1.
    """

    ACTIONS = (0, 1, 2, 3)
    _SLIP_DISTRIBUTION = Categorical({0: 0.8, 1: 0.1, 3: 0.1})

    def __init__(self, side_length: int) -> None:
        self.side_length = side_length

    def sample_successor(self, cell: int, action: int) -> int:
        """Sample the cell that `action` (0 to 3: up, right, down, left) reaches from `cell`, numbered row by row.

        The move slips to each side with probability 0.1. A move off the grid stays in `cell`.
        """
        heading, side_length = (action + sample(self._SLIP_DISTRIBUTION)) % 4, self.side_length
        row, column = divmod(cell, side_length)
        if heading == 0:
            return cell - side_length if row > 0 else cell
        if heading == 1:
            return cell + 1 if column < side_length - 1 else cell
        if heading == 2:
            return cell + side_length if row < side_length - 1 else cell
        return cell - 1 if column > 0 else cell

    def get_utility(self, cell: int, action: int) -> float:
        """Return the utility of a step from `cell`, which does not depend on `action`."""
        return 1.0 if cell == self.side_length**2 - 1 else -0.1

    def create_agent(self, rationality: float = 1.0) -> SoftmaxAgent:
        """Return a `SoftmaxAgent` for this grid, with inverse temperature `rationality`."""
        return SoftmaxAgent(lambda cell: self.ACTIONS, self.sample_successor, self.get_utility, rationality=rationality)


def recursive_agent(world: SlipperyGrid, rationality: float = 1.0) -> Callable[..., Marginal]:
    """Return a softmax policy for the grid `world`: a function from (cell, remaining steps) to an action distribution.

    It equals `SoftmaxAgent.act`, but is written as two mutually recursive inferences.
    """
    action_prior = Categorical(world.ACTIONS)

    @memoise
    def infer_action(state: int, remaining_steps: int) -> Marginal:
        def choose_action() -> int:
            action = sample(action_prior)
            factor(rationality * compute_q_value(state, action, remaining_steps))
            return action

        return infer(choose_action)

    @memoise
    def compute_q_value(state: int, action: int, remaining_steps: int) -> float:
        def sample_future_utility() -> float:
            successor = world.sample_successor(state, action)
            return compute_q_value(successor, sample(infer_action(successor, remaining_steps - 1)), remaining_steps - 1)

        return world.get_utility(state, action) + (
            infer(sample_future_utility).expectation() if remaining_steps > 1 else 0.0
        )

    return infer_action
