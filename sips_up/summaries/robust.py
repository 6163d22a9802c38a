"""Summary extraction for a person whose reconstruction model is unknown."""

from collections.abc import Sequence

import numpy as np

from sips_up.errors import InputError, check_count
from sips_up.probability.weights import Floats
from sips_up.summaries.agent import Agent, Reconstructor, Seed, Summary, random_summary
from sips_up.summaries.imitation import RandomField, active_learning
from sips_up.summaries.teaching import machine_teaching


def robust_summary(
    agent: Agent,
    k: int,
    reconstructors: Sequence[Reconstructor],
    *,
    starts: Sequence[Summary] = (),
    swaps: int = 60,
    seed: Seed = 0,
) -> Summary:
    """Return a summary of `k` states that maximises the minimum accuracy over `reconstructors`, by local search.

    The search starts from the best of `starts` and of some hybrids of machine teaching and active learning, and never
    returns a worse summary. Each of `swaps` iterations then tries replacing a random state by one that the least
    accurate reconstructor mispredicts.
    """
    agent.check_budget(k)
    check_count("swaps", swaps, minimum=0)
    if not reconstructors:
        raise InputError("reconstructors must not be empty")
    if any(len(start.states) != k for start in starts):
        raise InputError(f"every starting summary must show k = {k} states")
    rng = np.random.default_rng(seed)
    # Score with the cheap random fields first: a poor candidate is then rejected without IRL.
    sorted_reconstructors = sorted(reconstructors, key=lambda reconstructor: not isinstance(reconstructor, RandomField))
    best_summary = random_summary(agent, k, seed=rng)
    best_scores = [-1.0]
    mispredicted_states = agent.states

    def evaluate_candidate(summary: Summary) -> None:
        """Make `summary` the best so far, unless its accuracies are worse than the current best's.

        The reconstructors' accuracies are sorted, lowest first, and compared lexicographically.
        """
        nonlocal best_summary, best_scores, mispredicted_states
        held_out_states = agent.find_held_out_states(summary)
        accuracies: list[Floats] = []
        for reconstructor in sorted_reconstructors:
            accuracies.append(agent.compute_state_accuracies(reconstructor(summary))[held_out_states])
            if accuracies[-1].mean() < best_scores[0]:
                return
        accuracies.sort(key=np.mean)
        if (scores := [float(state_accuracies.mean()) for state_accuracies in accuracies]) >= best_scores:
            best_summary = summary
            best_scores = scores
            mispredicted_states = held_out_states[accuracies[0] < 1 - 1e-9]

    teaching_summary = machine_teaching(agent, k, length=1, seed=rng)
    hybrid_summaries = [
        active_learning(field, k, start=teaching_summary.states[:prefix_length], seed=rng)
        for field in sorted_reconstructors
        if isinstance(field, RandomField)
        for prefix_length in (0, k // 4, k // 2)
    ]
    for summary in [*hybrid_summaries, *starts, teaching_summary]:
        evaluate_candidate(summary)
    for _ in range(swaps):
        if not mispredicted_states.size:
            break
        evaluate_candidate(
            agent.summary([*np.delete(best_summary.states, rng.integers(k)), rng.choice(mispredicted_states)])
        )
    return best_summary
