"""The possible initial states of a task with hidden facts or a false belief."""

from functools import lru_cache

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.loading.compilers.initial_states import InitialStateSampler
from sips_up.planning.epistemic import EpistemicModel
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.world.state import State, pack_state

MAX_INITIAL_STATES = 256  # the default limit on initial states tracked at a time


def get_initial_state_distribution(task: Task) -> InitialStateSampler:
    """Return the cached distribution over the initial states that satisfy the constraints of `task`."""
    return _get_cached_distribution(task.uncertainty.constraints if task.uncertainty else ())


# samplers are immutable, and building one may need a solver
_get_cached_distribution = lru_cache(8)(InitialStateSampler)


def build_knowledge_model(planning_cache: PlanningCache) -> EpistemicModel:
    """Return the model of what an agent learns by acting in `planning_cache.space`. Call it through `get_or_build`."""
    return EpistemicModel(planning_cache.space)


def find_varying_facts(planning_cache: PlanningCache) -> frozenset[int]:
    """Return the facts of `planning_cache.task` that can differ between initial states after the same actions."""
    task = planning_cache.task
    conditional_effects = (effect for action in task.actions for effect in action.effects if any(effect.condition))
    conditional_facts = frozenset(fact for effect in conditional_effects for fact in (*effect.add, *effect.delete))
    return conditional_facts.union(task.uncertainty.facts if task.uncertainty else ())


def select_initial_states(planning_cache: PlanningCache, max_count: int) -> dict[InitialState, float]:
    """Map each possible initial state of the task to its prior probability; a sample if there are over `max_count`."""
    return get_initial_state_distribution(planning_cache.task).enumerate_or_sample_states(
        max_count, np.random.default_rng(planning_cache.seed)
    )


def build_start_states(space: Space, initial_state: InitialState) -> tuple[State, State]:
    """Return (the state that the agent believes, the true state) at step 0, given `initial_state`."""
    task = space.task
    if (uncertainty := task.uncertainty) is None:
        return space.initial, space.initial
    true_state = space.derive_facts(pack_state(task, uncertainty.get_true_facts(task.initial, initial_state)))
    if uncertainty.believed is None:
        return true_state, true_state
    believed_state = pack_state(task, uncertainty.get_believed_facts(initial_state), uncertainty.believed.values)
    return space.derive_facts(believed_state), true_state
