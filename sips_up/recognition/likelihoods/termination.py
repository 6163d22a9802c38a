"""The likelihood that the observation sequence ends.

Either the agent has stopped, as it does when its goal holds or is unreachable, or its r remaining steps were all
unobserved. Under a uniform prior on the miss rate, that has probability 1 / (1 + r). The learnt miss rate applies only
to the first few of those steps, since some types of action may never be observed.
"""

import numpy as np

from sips_up.probability.weights import Floats
from sips_up.recognition.likelihoods.context import FilterContext
from sips_up.recognition.model.belief import Belief, StateHypothesis

_MAX_STEPS_AT_MISS_RATE = 2
_SPURIOUS_STEP_WINDOW = 2  # the number of final observations that leave the state wrong if they are spurious


def compute_termination_weights(context: FilterContext, belief: Belief) -> Floats:
    """Return each effective goal's weight in `belief` times the probability that nothing more is observed."""
    goal_weights, miss_rates = np.zeros(len(context.dynamics.prior)), context.noise_model.miss_rates
    # With spurious actions the state itself may be wrong, which is indistinguishable from unobserved steps.
    miss_rates = miss_rates + (1 - miss_rates) * np.minimum(
        _SPURIOUS_STEP_WINDOW * context.noise_model.noise_rates, 1.0
    )
    for hypothesis in belief.hypotheses:
        termination_probs = (1 - miss_rates) * _compute_stop_probabilities(context, belief, hypothesis)[:, None]
        if not context.noise_model.is_complete:
            remaining_steps = context.long_gap_model.estimate_remaining_steps(hypothesis.state)[:, None]
            termination_probs += miss_rates ** np.clip(remaining_steps, 1, _MAX_STEPS_AT_MISS_RATE) / (
                1 + remaining_steps
            )
        goal_weights += hypothesis.weights.sum(axis=(1, 2)) * context.discount_unreachable_goals(
            (hypothesis.rate_posterior * termination_probs).sum(axis=1)
        )
    return goal_weights


def _compute_stop_probabilities(context: FilterContext, belief: Belief, hypothesis: StateHypothesis) -> Floats:
    """Return, by effective goal, the probability that the agent in `hypothesis` waits next, excluding pauses."""
    predicted = context.dynamics.predict_belief(hypothesis, belief.step_count, advance_time=False)
    decision_context = context.create_decision_context(hypothesis)
    wait_likelihoods = np.eye(1, len(decision_context.transitions))[0]
    # A search could only show that the agent is stuck, and with gaps the state is too uncertain for that.
    action_probs, stuck_probs, _, random_probs = context.action_updater.predict_actions(
        predicted,
        decision_context,
        wait_likelihoods,
        context.compute_seed(belief),
        skip_search=context.noise_model.expects_gaps,
    )
    slip_wait_prob, stuck_wait_prob = random_probs[:, 0]
    wait_weights = np.einsum(
        "akd,ka->a", predicted.replanning_weights, action_probs[:, :, 0] + stuck_wait_prob * stuck_probs
    )
    stop_probs = wait_weights / np.maximum(hypothesis.weights.sum(axis=(1, 2)), 1e-300)
    if context.action_updater.stacking_model.needs_incumbent_plans and hypothesis.incumbent_plans is not None:
        is_unreachable = hypothesis.incumbent_plans.statistics["cost"] == np.inf
        stop_probs[is_unreachable] = np.maximum(stop_probs[is_unreachable], stuck_wait_prob)
    return stop_probs + context.agent.slip_prob * (slip_wait_prob - stop_probs)
