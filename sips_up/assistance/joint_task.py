"""Planning for the agent and for the other agents who may help it, separately and jointly.

The two sides are assumed to alternate single steps. A domain that enforces turns with a fact or a numeric fluent would
leave neither side a plan of its own, so those facts and fluents are removed from the actions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sips_up.compilation.intrinsics import LANES
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints
from sips_up.planning.heuristics.dominance import find_dominated_actions
from sips_up.planning.heuristics.relaxation import Relaxation, perturb_costs
from sips_up.planning.heuristics.relaxed_plans import RelaxedPlan, compute_reachable_facts, extract_relaxed_plans
from sips_up.planning.multi_agent import find_turn_counters, find_turn_facts
from sips_up.planning.search.satisficing import SearchConfig, create_satisficer, sample_plan
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.sharing import IdentityKey, get_shared_instance
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Action, Condition, Task
from sips_up.planning.world.compiled_task import compute_cost_unit
from sips_up.planning.world.state import State, encode_literals

_REGISTRY_MEGABYTES = 4  # for each state registry
_SEARCH_CONFIG = SearchConfig(batch_size=4, jitter=0.5)
_MAX_SEARCH_STATES = 1500  # states that one search may evaluate
_HELPER_ACTION_COST = 20.0  # in joint plans, so that the agent prefers up to this many own steps to one helper step
_MAX_COST_PERTURBATION = 1.0  # each relaxed plan raises each action's cost by up to this multiple of it
_HELPER_COST_RATIO_RANGE = (0.25, 4.0)  # the range, across lanes, of the factor on helper actions' costs


class ActionSubsetPlanner:
    """A satisficing planner that uses only the actions of `task` at `action_indices`."""

    def __init__(self, task: Task, action_indices: Sequence[int]) -> None:
        """Build a satisficing planner that uses only the actions of `task` at `action_indices`."""
        self.action_indices = np.array(action_indices, np.int32)
        actions = tuple(task.actions[index] for index in action_indices)
        self.space = Space(replace(task, actions=actions), megabytes=_REGISTRY_MEGABYTES)
        rng = np.random.default_rng(0)
        self._satisficer = StructPointer(create_satisficer(self.space, rng, _SEARCH_CONFIG, _REGISTRY_MEGABYTES))

    def find_plan(self, state: State, goal: int, seed: int, deadline: int) -> tuple[Ints, Status]:
        """Return a plan from `state` to `task.goals[goal]`, as the whole task's action indices, and the search status.

        The plan is partial or empty unless the status is `FOUND`. `deadline` is a `time.perf_counter_ns` value, or 0
        for none.
        """
        self._satisficer.value.stream[0], self.space.deadline = seed, deadline
        steps, status = sample_plan(self._satisficer, state, goal, _MAX_SEARCH_STATES)
        return self.action_indices[steps], status


class JointTask:
    """A task without turns, whose actions are split between the agent and the other agents, at `helper_indices`."""

    def __init__(self, task: Task, helper_indices: Collection[int]) -> None:
        """Split the actions of `task` into the other agents', at `helper_indices`, and the observed agent's.

        The facts and fluents that enforce turns are removed, so that each side can plan alone.
        """
        self.is_helper_action = np.zeros(len(task.actions), np.bool_)
        self.is_helper_action[list(helper_indices)] = True
        agent_actions, helper_actions = (
            np.flatnonzero(self.is_helper_action == is_helper).tolist() for is_helper in (False, True)
        )
        action_groups = [set(helper_actions), set(agent_actions)] if helper_actions else []
        counters = {
            fact: counter for group in action_groups for fact, counter in find_turn_counters(task, group).items()
        }
        turn_fact_set = frozenset(counters).union(
            *(facts for group in action_groups for facts in find_turn_facts(task, group))
        )
        counter_fluents = {fluent for fluent, _ in counters.values()}
        self.is_turn_based = bool(turn_fact_set)
        self.cost_unit = compute_cost_unit([task.actions[index] for index in agent_actions])
        actions = [_simplify_action(action, turn_fact_set, counter_fluents) for action in task.actions]
        for index in helper_actions:  # a helper step costs what the agent loses by waiting for it
            actions[index] = actions[index]._replace(cost=self.cost_unit, conditional_costs=())
        self.task = task = replace(task, actions=tuple(actions))
        dominated = find_dominated_actions(task, agent_actions) | find_dominated_actions(task, helper_actions)
        agent_actions, helper_actions = (
            [index for index in group if index not in dominated] for group in (agent_actions, helper_actions)
        )

        # Subgoals are the required literals that the other agents may achieve. Each is a goal of `helper_planner`.
        self._action_literals = {
            index: _ActionLiterals.from_action(actions[index]) for index in agent_actions + helper_actions
        }
        required_literals = {literal for goal in task.goals for literal in encode_literals(goal)}
        required_literals.update(
            *(entry.precondition | entry.effect_conditions for entry in self._action_literals.values())
        )
        helper_effects = set[int]().union(*(self._action_literals[index].effects for index in helper_actions))
        subgoal_literals = sorted(
            literal for literal in required_literals if literal in helper_effects or literal >> 1 >= len(task.atoms)
        )
        self.subgoal_by_literal = {literal: goal for goal, literal in enumerate(subgoal_literals)}
        self.space = Space(task, megabytes=_REGISTRY_MEGABYTES)
        self._agent_actions = agent_actions
        self._helper_actions = helper_actions
        self._relaxation_by_seed: dict[int, Relaxation] = {}  # holds only the most recent seed

    @cached_property
    def agent_planner(self) -> ActionSubsetPlanner:
        """The planner that uses only the observed agent's actions."""
        return ActionSubsetPlanner(self.task, self._agent_actions)

    @cached_property
    def helper_planner(self) -> ActionSubsetPlanner:
        """The planner with only the other agents' actions. `subgoal_by_literal` gives each literal's goal index."""
        goals = [
            Condition((), (literal >> 1,)) if literal & 1 else Condition((literal >> 1,))
            for literal in self.subgoal_by_literal
        ]
        return ActionSubsetPlanner(replace(self.task, goals=tuple(goals)), self._helper_actions)

    @cached_property
    def joint_planner(self) -> ActionSubsetPlanner:
        """The planner that uses all agents' actions, with the other agents' at the high cost `_HELPER_ACTION_COST`."""
        planner = ActionSubsetPlanner(self.task, self._agent_actions + self._helper_actions)
        planner.space.compiled_task.actions["cost"][len(self._agent_actions) :] = _HELPER_ACTION_COST
        return planner

    def find_agent_plan(self, state: State, goal: int, seed: int, deadline: int) -> tuple[Ints, Status]:
        """Return action indices from `state` to `task.goals[goal]`, and the search's status.

        The other agents' actions are used only if no plan is found without them. `deadline` is a `time.perf_counter_ns`
        value, or 0 for none.
        """
        plan, status = self.agent_planner.find_plan(state, goal, seed, deadline)
        return (plan, status) if status == Status.FOUND else self.joint_planner.find_plan(state, goal, seed, deadline)

    def sample_joint_plans(self, state: State, count: int, seed: int) -> list[list[RelaxedPlan]]:
        """Return, for each goal, `count` (at most `LANES`) relaxed plans from `state`, over all agents' actions.

        A goal that is unreachable in the delete relaxation gets none. The plans vary in how many steps they assign to
        the other agents.
        """
        if seed not in self._relaxation_by_seed:
            self._relaxation_by_seed = {seed: self._build_joint_relaxation(np.random.default_rng(seed))}
        return extract_relaxed_plans(self._relaxation_by_seed[seed], state, count)

    def _build_joint_relaxation(self, rng: np.random.Generator) -> Relaxation:
        """Return the delete relaxation of all agents' actions, with costs perturbed by `rng`.

        Each SIMD lane scales the cost of the other agents' actions by a different factor.
        """
        relaxation = self.joint_planner.space.relaxation
        relaxation = perturb_costs(
            relaxation._replace(operators=relaxation.operators.copy()), rng, _MAX_COST_PERTURBATION
        )
        operators = relaxation.operators
        operators["action"] = np.append(self.joint_planner.action_indices, -1)[operators["action"]]
        is_helper = np.append(self.is_helper_action, False)[operators["action"]]
        # The first lanes, which are the only ones used when there are many goals, get the intermediate cost ratios.
        lane_order = np.argsort(np.abs(np.arange(LANES) - LANES / 2 + 0.25))
        costs = operators["cost"][is_helper, None] + relaxation.perturbations[is_helper]
        relaxation.perturbations[is_helper] = costs * np.geomspace(*_HELPER_COST_RATIO_RANGE, LANES)[lane_order]
        operators["cost"][is_helper] = 0.0
        return relaxation

    def find_delegable_steps(self, state: State, steps: Iterable[int]) -> set[int]:
        """Return the action indices in `steps` that the other agents could perform; all if they have no actions.

        An action qualifies if it is theirs, or if they have one with the same arguments after the actor (the same
        schema, if there are none) that is reachable from `state` in the delete relaxation.
        """
        if not self._helper_actions:
            return set(steps)
        is_reached = compute_reachable_facts(self.helper_planner.space.relaxation, state)
        actions = self.task.actions

        def is_reachable(action: Action) -> bool:
            """Return whether the other agents can achieve the positive preconditions of `action`, ignoring deletes."""
            return all(map(is_reached.__getitem__, action.precondition.positive))

        equivalents = self._helper_actions_by_operands
        return {
            step
            for step in steps
            if self.is_helper_action[step]
            or any(map(is_reachable, equivalents.get(_get_operand_key(actions[step]), ())))
        }

    @cached_property
    def _helper_actions_by_operands(self) -> dict[tuple[str, ...], list[Action]]:
        """The other agents' actions, grouped by their arguments after the actor, or by schema if there are none."""
        actions_by_key = defaultdict(list)
        for action in map(self.task.actions.__getitem__, self._helper_actions):
            actions_by_key[_get_operand_key(action)].append(action)
        return actions_by_key

    def has_effects(self, action: int) -> bool:
        """Return whether the action at index `action` has any effect other than passing the turn."""
        return any(effect.add or effect.delete or effect.updates for effect in self.task.actions[action].effects)

    def find_required_literals(self, plan: Ints, goal: int) -> set[int]:
        """Return the literals that `plan` (action indices) or `task.goals[goal]` requires and other agents may achieve.

        Each is encoded as 2 * fact + is_negated. Any derived literal counts as achievable.
        """
        task, achieved = self.task, set[int]()
        required = set(encode_literals(task.goals[goal]))
        for step in plan.tolist():
            precondition, effect_conditions, effects = self._action_literals[step]
            # an effect condition counts only if the plan achieved it
            required |= precondition | (effect_conditions & achieved)
            achieved |= effects
        return required & self.subgoal_by_literal.keys()

    def find_enabling_literals(self, plan: Ints, goal: int) -> set[int]:
        """Return the literals that other agents may achieve to give the agent an alternative to part of `plan`.

        `plan` has action indices, and leads to `task.goals[goal]`. It does not require these literals, but each is a
        precondition of another action that achieves one which it does. Examples are an object left within the agent's
        reach, and an open door. Each is encoded as 2 * fact + is_negated.
        """
        entries = [self._action_literals[step] for step in plan.tolist()]
        required = set(encode_literals(self.task.goals[goal])).union(*(entry.precondition for entry in entries))
        achieved = set[int]().union(*(entry.effects for entry in entries))
        return (
            set[int]().union(*(self._enablers_by_literal.get(literal, ()) for literal in required & achieved))
            - required
        )

    @cached_property
    def _enablers_by_literal(self) -> dict[int, set[int]]:
        """By literal, the preconditions of the agent's actions that achieve it, if other agents may achieve them."""
        enablers = defaultdict[int, set[int]](set)
        for entry in map(self._action_literals.__getitem__, self._agent_actions):
            if helper_preconditions := entry.precondition & self.subgoal_by_literal.keys():
                for literal in entry.effects:
                    enablers[literal] |= helper_preconditions
        return enablers


def get_shared_joint_task(task: Task, helper_actions: Collection[int]) -> JointTask:
    """Return this thread's cached `JointTask` for `task`. `helper_actions` has the other agents' action indices."""
    key = (JointTask, IdentityKey(task.actions), IdentityKey(task.rules), task.derived_count, task.goals)
    return get_shared_instance((*key, frozenset(helper_actions)), lambda: JointTask(task, helper_actions))


class _ActionLiterals(NamedTuple):
    """The literals of one action, each encoded as 2 * fact + is_negated."""

    precondition: set[int]
    effect_conditions: set[int]
    effects: set[int]  # the literals that the action may make true

    @classmethod
    def from_action(cls, action: Action) -> _ActionLiterals:
        """Return the literals in the precondition, effect conditions and effects of `action`."""
        return cls(
            set(encode_literals(action.precondition)),
            {literal for effect in action.effects for literal in encode_literals(effect.condition)},
            {literal for effect in action.effects for literal in encode_literals(Condition(effect.add, effect.delete))},
        )


def _get_operand_key(action: Action) -> tuple[str, ...]:
    """Return the arguments of `action` after the actor, or its schema if there are none.

    The key ignores the schema where it can, since a domain may define one operation separately for each actor.
    """
    return action.arguments[1:] or (action.schema,)


def _simplify_action(action: Action, turn_fact_set: frozenset[int], counter_fluents: set[int]) -> Action:
    """Return `action` without the facts and numeric fluents that enforce turns, `turn_fact_set` and `counter_fluents`.

    An outcome of a stochastic action becomes a deterministic action.
    """

    def remove_turn_facts(facts: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(fact for fact in facts if fact not in turn_fact_set)

    if turn_fact_set:
        action = action._replace(
            precondition=Condition(*map(remove_turn_facts, action.precondition)),
            effects=tuple(
                effect._replace(
                    add=remove_turn_facts(effect.add),
                    delete=remove_turn_facts(effect.delete),
                    updates=tuple(update for update in effect.updates if update.fluent not in counter_fluents),
                )
                for effect in action.effects
            ),
        )
    return action._replace(group=-1, probability=1.0)
