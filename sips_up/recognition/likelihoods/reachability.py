"""Whether any number of unobserved steps could make an action applicable, in the delete relaxation."""

from collections.abc import Iterable

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_kernel
from sips_up.planning.heuristics.relaxation import Relaxation, load_states, propagate_costs
from sips_up.planning.world.state import State, States
from sips_up.probability.weights import Floats


def is_any_action_reachable(planning_cache: PlanningCache, state: State, actions: Iterable[int]) -> bool:
    """Return whether any action in `actions` is reachable from `state` in the delete relaxation."""
    relaxation = planning_cache.space.relaxation
    complements = planning_cache.get_or_build(_map_complement_facts)
    _fill_relaxed_fact_costs(relaxation, np.array([state]), costs := np.empty(len(relaxation.facts)))
    is_reachable = np.isfinite(costs).tolist()
    return any(
        all(is_reachable[fact] for fact in positive)
        and all(is_reachable[complements[fact]] for fact in negative if fact in complements)
        for positive, negative in (planning_cache.task.actions[action].precondition for action in actions)
    )


def _map_complement_facts(planning_cache: PlanningCache) -> dict[int, int]:
    """Map each negated fact to the fact that represents its negation in the relaxation of `planning_cache`."""
    negated_facts = planning_cache.space.relaxation.facts["negates"].tolist()
    return {fact: complement for complement, fact in enumerate(negated_facts) if fact >= 0}


@compile_kernel
def _fill_relaxed_fact_costs(relaxation: Relaxation, rows: States, costs: Floats) -> None:
    """Fill `costs` with the relaxed cost of each fact from the state `rows[0]`, or inf if it is unreachable."""
    load_states(relaxation, rows, np.zeros(1, np.int32), 1, True)
    propagate_costs(relaxation, True, True)
    for fact in range(len(costs)):
        costs[fact] = relaxation.costs[fact, 0]
