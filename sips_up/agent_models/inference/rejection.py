"""Rejection sampling: draw executions from the prior, and accept each in proportion to its weight."""

import math
from typing import Any

import numpy as np

from sips_up.agent_models.distributions.tables import Marginal
from sips_up.agent_models.errors import ImpossibleError
from sips_up.agent_models.program import Model, PriorSampler
from sips_up.errors import check_count

MAX_ATTEMPTS = 100_000


def run_rejection_sampling(
    model: Model, samples: int = 1000, seed: int = 0, max_log_weight: float = 0.0, max_attempts: int = MAX_ATTEMPTS
) -> Marginal:
    """Return the empirical distribution of `samples` draws of `model`'s value, by rejection sampling from the prior.

    The draws are exact if no execution's log weight exceeds `max_log_weight`. A greater one becomes the new bound, and
    the accepted samples are tested against it again. Raise `ImpossibleError` after `max_attempts` consecutive
    rejections.
    """
    check_count("samples", samples)
    check_count("seed", seed, minimum=0)
    check_count("max_attempts", max_attempts)
    rng = np.random.default_rng(seed)
    sampler, bound, best_log_weight = PriorSampler(rng), max_log_weight, -math.inf
    accepted_samples: list[tuple[Any, float]] = []  # (value, highest bound under which it is accepted)
    attempt_count = rejection_count = 0
    while len(accepted_samples) < samples:
        value = sampler.run_model(model)
        attempt_count = attempt_count + 1
        rejection_count = rejection_count + 1
        best_log_weight = max(best_log_weight, sampler.log_weight)
        if best_log_weight > bound:
            bound = best_log_weight
            accepted_samples = [entry for entry in accepted_samples if entry[1] >= bound]
        if (max_bound := sampler.log_weight + rng.standard_exponential()) >= bound:
            accepted_samples.append((value, max_bound))
            rejection_count = 0
        elif rejection_count == max_attempts:
            if best_log_weight == -math.inf:
                raise create_impossible_error(max_attempts)
            raise ImpossibleError(
                f"{max_attempts:,} executions in a row were rejected (the best log weight was "
                f"{best_log_weight:.3g}); lower max_log_weight, raise max_attempts or use method 'mh'"
            )
    return Marginal.create_from_draws([value for value, _ in accepted_samples], samples / attempt_count)


def create_impossible_error(attempt_count: int) -> ImpossibleError:
    """Return the error for a model whose conditions failed in all of `attempt_count` executions."""
    return ImpossibleError(
        f"the conditions held in none of {attempt_count:,} executions; "
        "to match a continuous or rare value, use observe instead of condition"
    )
