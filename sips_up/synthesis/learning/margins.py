"""The last step of learning: shifting each threshold to minimise the expected cost of its estimation error.

Demonstrations determine a threshold only approximately, and the costs of error are asymmetric. A switch made a step
early is wrong for one step; a missed switch may leave the wrong label for the rest of the episode. So each threshold is
a Bayes decision, with the open-loop log-likelihood as the utility and the posterior from the exact likelihood.
"""

import numpy as np
from scipy.special import softmax

from sips_up.synthesis.language.programs import Program
from sips_up.synthesis.learning.fitting import FeatureCache
from sips_up.synthesis.learning.labelling import ControlLikelihood

_THRESHOLD_SHIFTS = np.linspace(-16.0, 16.0, 129)  # candidate shifts of a threshold, in logits


def add_threshold_margins(
    program: Program, likelihood: ControlLikelihood, features: FeatureCache, outlier_prob: float
) -> Program:
    """Return `program` with each predicate's threshold shifted to minimise the expected cost of its estimation error.

    With the other thresholds fixed, the shift maximises the open-loop `likelihood` (given the states alone), averaged
    over the threshold's posterior. `outlier_prob` is the probability that a step's label is drawn uniformly.
    """
    predicates, circuit, shifted_predicates = program.coins, program.build_circuit(), []
    for index, predicate in enumerate(predicates):
        candidates = [
            predicate._replace(threshold=predicate.threshold + shift / predicate.slope)
            for shift in _THRESHOLD_SHIFTS.tolist()
        ]
        predicate_probs, scores = features.compute_predicate_probs(predicates), []
        for candidate in candidates:
            predicate_probs[index] = features.compute_predicate_probs([candidate])[0]
            transitions = circuit.compute_transitions(predicate_probs, outlier_prob)
            scores.append((likelihood(transitions)[0], likelihood.compute_open_loop_likelihood(transitions)[0]))
        log_likelihood, open_loop_scores = np.transpose(scores)
        posterior = softmax(log_likelihood)
        # The training demonstrations approximate new episodes. A new episode's threshold is another draw from the
        # posterior, so the error is distributed as the difference of two draws.
        error_probs = np.convolve(posterior, posterior[::-1])
        expected_scores = np.convolve(
            np.pad(open_loop_scores, len(_THRESHOLD_SHIFTS) - 1, "edge"), error_probs, "valid"
        )
        # Break ties in favour of the smallest shift.
        shifted_predicates.append(candidates[np.argmax(expected_scores - 1e-6 * _THRESHOLD_SHIFTS**2)])
    return program.replace_predicates(shifted_predicates)
