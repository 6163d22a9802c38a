"""An agent: a mixture of policies, with slips, pauses and goal changes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from sips_up.agents.model import AgentModel
from sips_up.agents.relaxed_plan_policy import FarSightedKind
from sips_up.agents.replanning import Kind
from sips_up.errors import InputError, check_flag, check_range
from sips_up.planning.heuristics.evaluator import Heuristic
from sips_up.probability.weights import Floats

MIN_SLIP_PROB = 1e-12  # the minimum `slip_prob` of an `Agent`; the sampler treats it as 0


@dataclass(frozen=True)
class Confusion:
    """Temporary goal confusion, in which the agent pursues its goal with two of its objects exchanged."""

    prior: float = 0.1  # the probability that it is confused when it adopts a goal
    start_prob: float = 0.03
    end_prob: float = 0.15

    def __post_init__(self) -> None:
        for field in fields(self):
            check_range(f"confusion.{field.name}", getattr(self, field.name), 0, 1)


@dataclass(frozen=True)
class Report:
    """A response model: how a group of people reports a posterior. It does not affect later steps."""

    sharpness: float = 1.0  # the power to which the evidence is raised
    lapse: float = 0.05  # the fraction of answers that ignore the evidence

    def __post_init__(self) -> None:
        check_range("report.sharpness", self.sharpness, 1e-3, 10)
        check_range("report.lapse", self.lapse, 0, 1)

    def compute_reported_posteriors(self, posteriors: Floats, prior: Floats) -> Floats:
        """Return the goal probabilities that people would report, given `posteriors[..., goal]` and `prior[goal]`.

        The ratio of posterior to prior is raised to `sharpness`, and a fraction `lapse` of the result is `prior`.
        """
        evidence = posteriors / np.maximum(prior, 1e-300)
        weights = prior * (evidence / evidence.max(axis=-1, keepdims=True)) ** self.sharpness
        return (1 - self.lapse) * weights / weights.sum(axis=-1, keepdims=True) + self.lapse * prior


@dataclass(frozen=True)
class WorldSense:
    """How an observer distinguishes possible initial states; see `recognition/model/initial_state_update.py`."""

    weight: float = 1.0  # of the prediction from whole plans, when pooled with that of the agent's policies
    temperature: float = 1.0  # in units of the median action's cost
    out_of_reach: float = 1.0  # given a goal, the prior odds of an initial state from which it is unreachable

    def __post_init__(self) -> None:
        check_range("world_sense.weight", self.weight, 0, 1)
        check_range("world_sense.temperature", self.temperature, 0.05, 1e6)
        check_range("world_sense.out_of_reach", self.out_of_reach, 1e-9, 1)


@dataclass(frozen=True)
class Disposition:
    """An agent type: a fixed latent class that sets how often the agent changes its goal.

    The other fields are the weights that an observer gives to the features of such an agent's steps; see
    `recognition/model/features.py`. At their defaults the observer follows Bayes' rule.
    """

    goal_change: float = 0.0  # as a multiple of the agent's `goal_change_prob`; 0 for a fixed goal
    weight: float = 1.0  # its unnormalised prior among the fixed-goal types, or among the goal-switching ones
    likelihood: float = 1.0
    next_step: float = 0.0
    plan_share: float = 0.0
    arrival: float = 0.0
    waste: float = 0.0
    fresh_waste: float = 0.0
    dead_end: float = 0.0
    bias: float = 0.0

    def __post_init__(self) -> None:
        check_range("goal_change", self.goal_change, 0)
        check_range("weight", self.weight, 1e-9)
        for name in FEATURE_NAMES:
            check_range(name, getattr(self, name), 0, 20)
        check_range("bias", self.bias, -20, 20)


FEATURE_NAMES = ("likelihood", "next_step", "plan_share", "arrival", "waste", "fresh_waste", "dead_end")


@dataclass(frozen=True)
class Agent:
    """An agent that follows one of several policies, its `kinds`, at a time. Probabilities are per step.

    A change of goal or of policy, a slip and a pause each make it replan.
    """

    kinds: tuple[AgentModel, ...] = (Kind(),)
    slip_prob: float = 0.05  # of a uniformly random applicable action or wait
    kind_change_prob: float = 0.1  # of resampling its policy
    fickle_prior: float = 0.5  # the prior probability that it is of a type that can change its goal
    goal_change_prob: float = 0.03  # of resampling its goal from the prior, if it is of such a type
    respect_costs: bool = True
    far_sighted: FarSightedKind | None = None  # one more policy
    confusion: Confusion | None = None
    report: Report | None = None
    pause_prob: float = 0.0  # of waiting regardless of its plan
    dispositions: tuple[Disposition, ...] = (Disposition(), Disposition(goal_change=1.0))
    # If set, an agent with an unreachable goal pursues the reachable part, or if there is none acts as one with some
    # other goal. Each step multiplies such a goal's odds by this.
    hopeless_discount: float | None = None
    world_sense: WorldSense | None = None  # without it, only the policies weight the initial states
    weigh_choices: bool = False  # scale features by the log of the successor count; no effect under Bayes' rule

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinds", tuple(self.kinds))
        object.__setattr__(self, "dispositions", tuple(self.dispositions))
        if not self.models:
            raise InputError("an agent needs at least one policy in kinds or far_sighted")
        for model in self.models:
            if not isinstance(model, AgentModel):
                raise InputError(f"each item of kinds must be an AgentModel, not {type(model).__name__}")
            check_range("weight", model.weight, 1e-9)
        if {agent_type.goal_change > 0 for agent_type in self.dispositions} != {False, True}:
            raise InputError("dispositions must include one with goal_change = 0 and one with goal_change > 0")
        check_flag("respect_costs", self.respect_costs)
        check_flag("weigh_choices", self.weigh_choices)
        check_range("slip_prob", self.slip_prob, 1e-12, 1)
        check_range("pause_prob", self.pause_prob, 0, 0.99)
        for field in fields(self):
            if field.name.endswith(("_prob", "_prior")):
                check_range(field.name, getattr(self, field.name), 0, 1)
        if self.hopeless_discount is not None:
            check_range("hopeless_discount", self.hopeless_discount, 1e-6, 1)

    @property
    def models(self) -> tuple[AgentModel, ...]:
        """All its policies. The relaxed-plan policy is first, since it is the cheapest to evaluate."""
        return (self.far_sighted, *self.kinds) if self.far_sighted else self.kinds

    @property
    def heuristics(self) -> Sequence[Heuristic]:
        """The heuristics that the agent's policies search with, possibly with duplicates."""
        return [heuristic for model in self.models for heuristic in model.heuristics]

    @property
    def kind_prior(self) -> Floats:
        """The prior probability of each policy in `models`."""
        weights = np.array([model.weight for model in self.models], np.float64)
        return weights / weights.sum()

    @property
    def disposition_prior(self) -> Floats:
        """The prior probability of each agent type in `dispositions`."""
        weights = np.array([agent_type.weight for agent_type in self.dispositions], np.float64)
        can_switch_goal = np.array([agent_type.goal_change > 0 for agent_type in self.dispositions])
        fixed_goal_scale = (1 - self.fickle_prior) / weights[~can_switch_goal].sum()
        return weights * np.where(can_switch_goal, self.fickle_prior / weights[can_switch_goal].sum(), fixed_goal_scale)

    @property
    def goal_change_probs(self) -> Floats:
        """The per-step probability of resampling the goal, for each agent type in `dispositions`; at most 1."""
        multipliers = np.array([agent_type.goal_change for agent_type in self.dispositions], np.float64)
        return np.minimum(self.goal_change_prob * multipliers, 1.0)
