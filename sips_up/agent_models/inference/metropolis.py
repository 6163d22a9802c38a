"""Metropolis-Hastings over traces.

A proposal selects one choice and does one of three things: resamples it from its prior; takes a Gaussian random-walk
step, if it is continuous; or resamples it and all later choices. The last can reach any execution, so the chain is
irreducible even when conditions couple the choices.
"""

import math
from typing import Any

import numpy as np

from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.tables import Marginal
from sips_up.agent_models.inference.diagnostics import summarise_chain
from sips_up.agent_models.inference.rejection import MAX_ATTEMPTS, create_impossible_error
from sips_up.agent_models.inference.traces import Address, Trace
from sips_up.agent_models.program import Model
from sips_up.errors import check_count

_RESAMPLE_SUFFIX_PROB = 0.15  # probability that a proposal also resamples all later choices
_RANDOM_WALK_PROB = 0.7  # probability of a random-walk proposal, for a continuous choice
_TARGET_ACCEPTANCE = 0.35  # between the optimal rates for one dimension and for many


class MarkovChain:
    """A Metropolis-Hastings chain over the traces of `model`, initialised by at most `max_attempts` prior draws."""

    def __init__(self, model: Model, seed: int, max_attempts: int) -> None:
        """Set `trace` to the first possible execution in `max_attempts` prior draws, or raise `ImpossibleError`."""
        check_count("seed", seed, minimum=0)
        check_count("max_attempts", max_attempts)
        self.model, self.rng = model, np.random.default_rng(seed)
        self._log_scales: dict[Address, float] = {}
        for _ in range(max_attempts):
            self.trace = Trace(model, lambda _, distribution: distribution.draw(self.rng))
            if self.trace.is_possible:
                return
        raise create_impossible_error(max_attempts)

    @np.errstate(all="ignore")  # a large random-walk step may overflow, and is then rejected
    def run_step(self, is_tuning: bool) -> bool:
        """Run one Metropolis-Hastings step on `trace`, and return whether the proposal was accepted.

        If `is_tuning`, also adapt the random-walk scale of the choice that it changed.
        """
        old_trace, rng = self.trace, self.rng
        if not old_trace.sites:
            return True
        addresses = list(old_trace.sites)
        target_index, proposal_draw = int(rng.random() * len(addresses)), rng.random()
        target_address = addresses[target_index]
        reused_sites = {
            address: old_trace.sites[address]
            for address in (addresses[:target_index] if proposal_draw < _RESAMPLE_SUFFIX_PROB else addresses)
        }
        log_ratio, transform = 0.0, old_trace.sites[target_address].distribution.transform
        is_random_walk = transform is not None and proposal_draw > 1 - _RANDOM_WALK_PROB
        if transform is not None and is_random_walk:
            unconstrained = transform.unconstrain_value(reused_sites[target_address].point)
            scale = math.exp(self._log_scales.setdefault(target_address, 0.0))
            point, log_jacobian = transform.constrain_value(rng.normal(unconstrained, scale))
            log_ratio = log_jacobian - transform.constrain_value(unconstrained)[1]
            reused_sites[target_address] = reused_sites[target_address]._replace(point=point)
        else:
            reused_sites.pop(target_address, None)

        def choose_point(address: Address, distribution: Distribution) -> Any:
            """Return the draw that the proposal keeps at `address`, or else a new one from `distribution`."""
            return reused_sites[address].point if address in reused_sites else distribution.draw(rng)

        new_trace, is_accepted = Trace(self.model, choose_point), False
        if new_trace.is_possible:
            # The prior terms of resampled and dropped choices cancel against the proposal probabilities.
            log_ratio += (
                new_trace.log_weight - old_trace.log_weight + math.log(len(old_trace.sites) / len(new_trace.sites))
            )
            log_ratio += sum(
                site.log_prob - reused_sites[address].log_prob
                for address, site in new_trace.sites.items()
                if address in reused_sites
            )
            is_accepted = bool(log_ratio > -rng.standard_exponential())
        if is_accepted:
            self.trace = new_trace
        if is_random_walk and is_tuning:
            self._log_scales[target_address] += 0.3 * (is_accepted - _TARGET_ACCEPTANCE)
        return is_accepted


def run_metropolis_hastings(
    model: Model,
    samples: int = 5000,
    burn_in: int = 1000,
    thin: int = 1,
    seed: int = 0,
    max_attempts: int = MAX_ATTEMPTS,
) -> Marginal:
    """Return the empirical distribution of `samples` draws of `model`'s value, one every `thin` steps of the chain.

    The first `burn_in` steps tune the random-walk scales. At most `max_attempts` prior draws are tried to find a
    possible initial execution.
    """
    check_count("samples", samples)
    check_count("burn_in", burn_in, minimum=0)
    check_count("thin", thin)
    chain = MarkovChain(model, seed, max_attempts)
    for _ in range(burn_in):
        chain.run_step(is_tuning=True)
    draws, accepted_count = [], 0
    for _ in range(samples):
        accepted_count += sum(chain.run_step(is_tuning=False) for _ in range(thin))
        draws.append(chain.trace.value)
    return summarise_chain(draws, accepted_count / (samples * thin))
