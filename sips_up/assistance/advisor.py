"""Ranking the other agents' next actions by expected saving, given a posterior over states and goals.

1. A *scenario* is a probable pair of state and goal, with one of a few cheapest plans of the agent.
2. A *helper plan* is a plan of the other agents that achieves a literal which those plans require, or any one
   action that the other agents can take now.
3. `rollouts` simulates every helper plan in every scenario, so harm under one goal offsets help under another.
4. If none helps, helper plans are sought that enable another way to achieve what the agent's plans do, such as a
   hand-over. They cost more to evaluate, since the agent must replan after each.
5. An action's value is the expected saving of the best helper plan that it begins. A long helper plan pays an
   opportunity cost, or else it would be extended with every step that might help.

A helper plan is evaluated as if the other agents then stopped. So waiting saves nothing, and postponing help never
scores as well as giving it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress
from typing import Any, NamedTuple

import numpy as np

from sips_up.agents.planning_cache import get_action_name
from sips_up.assistance.joint_task import get_shared_joint_task
from sips_up.assistance.questions import Question, select_best_question
from sips_up.assistance.rollouts import RolloutContext, filter_applicable_steps, shorten_plan, simulate_helper_plans
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.tasks.task import Task
from sips_up.planning.time_budget import is_deadline_passed
from sips_up.planning.world.state import State, States, get_fact_values, repack_state
from sips_up.planning.world.state_registry import WAIT
from sips_up.probability.weights import Floats

_TOP_PAIR_COUNT, _SAMPLED_PAIR_COUNT = 12, 4  # (state, goal) pairs: the most probable, and a sample of the rest
_MIN_PAIR_PROBABILITY = 1e-3  # a less probable pair is ignored
_MAX_PLANS_PER_PAIR = 6  # searches for a pair of probability 1; proportionally fewer for others, but at least two
_MAX_HELPER_PLANS = 32  # multi-step helper plans sought for one list of literals
_MAX_CACHED_HELPER_PLANS = 12  # reused by the next call, if it has a deadline
_MAX_ENABLING_LITERALS = 8  # enabling literals for which a helper plan is sought
_DEAD_END_COST = 50.0  # in steps: the cost of making the agent's goal unreachable
_INVALIDATED_PLAN_COST = 4.0  # in steps: the cost of invalidating the agent's plan, if no other is found in time
_QUESTION_COST = 1.0  # in steps: the agent's cost of answering a question
_REQUEST_BONUS = 3.0  # in steps: what the agent would lose by waiting for requested help that never comes
_REFUSAL_PENALTY = 1.0  # in steps: the cost of help that the agent refused, or of a step that it reserved for itself
_OPPORTUNITY_COST = 0.2  # in steps: what one step of the other agents would save in another helper plan
_ROUNDING_DIGITS = 6  # savings that agree to this many decimal places are tied
_STAGE_TIME_FRACTIONS = 0.3, 0.6, 0.85, 0.9  # the fraction of the available time by which each stage ends

HelperPlan = tuple[int, ...]
type PreferenceFunction = Callable[[list[HelperPlan]], Floats]  # by helper plan: 1 if requested, -1 if declined, or 0


class Suggestion(NamedTuple):
    """One action of the other agents, and its value to the agent."""

    action: str  # in the syntax of observations; "(--)" is waiting
    saving: float  # the expected decrease in the agent's cost, in the task's units


class Suggestions(list[Suggestion]):
    """A `Suggestion` for each action that the other agents can take next, best first."""

    def __init__(
        self,
        ranked: Iterable[Suggestion],
        plan: Sequence[str] = (),
        question: Question | None = None,
        ask: bool = False,
    ) -> None:
        """Store the suggestions `ranked`, best first, and the action names of the `plan` that the best begins.

        `question` is the most useful question about the goal, or None, and `ask` is whether it is worth asking.
        """
        super().__init__(ranked)
        self.plan = list(plan)  # the helper plan that the best action begins
        self.question = question  # the question with the greatest gain; None if the goal is nearly certain
        self.ask = ask  # whether the question's gain exceeds the agent's cost of answering

    def build_diagnostics(self) -> dict[str, Any]:
        """Return the suggestions, `plan` (under the key "errand"), `question` and `ask` as JSON-serializable values."""
        question = self.question and {
            "text": self.question.text,
            "probability": self.question.probability,
            "gain": self.question.gain,
            "goals": list(self.question.goals),
        }
        return {"suggestions": dict(self), "errand": self.plan, "question": question, "ask": self.ask}


class _Scenario(NamedTuple):
    """A state and a goal, with one cheapest plan found for the agent, its cost, and the probability of all three."""

    weight: float
    state: State
    goal: int
    plan: Ints
    cost: float


class Advisor:
    """Ranks the other agents' next actions by their expected saving to the observed agent.

    Without a deadline its results are deterministic. With one, it starts from the plans of its previous call.
    """

    def __init__(self, task: Task, helper_actions: Collection[int], seed: int = 0) -> None:
        """Prepare to rank `helper_actions`, the indices in `task.actions` of the other agents' actions."""
        self.task = task
        self._joint_task = get_shared_joint_task(task, helper_actions)
        self._seed = seed
        joint_task, agent_planner = self._joint_task, self._joint_task.agent_planner
        self._space = joint_task.space
        self._context_pointer = StructPointer(
            RolloutContext(
                self._space.compiled_task,
                joint_task.is_helper_action,
                agent_planner.space.compiled_task,
                agent_planner.space.registry,
                agent_planner.action_indices,
            )
        )
        self._last_agent_plans: dict[int, Ints] = {}  # by goal
        self._last_helper_plans: list[HelperPlan] = []

    def repack_state(self, state: State) -> State:
        """Return `state`, which may be packed for other goals, packed for this task and with its derived facts."""
        return self._space.derive_facts(repack_state(self.task, state))

    def suggest_actions(
        self,
        states: Sequence[State],
        weights: Floats,
        deadline: int = 0,
        get_preferences: PreferenceFunction | None = None,
    ) -> Suggestions:
        """Return the other agents' next actions, ranked by their expected saving to the observed agent.

        `weights[state, goal]` is the posterior over `states` and `task.goals`, and `states[0]` must be the most
        probable. `deadline` is a `time.perf_counter_ns` value, or 0 for none; as it nears, the least probable pairs are
        omitted. `get_preferences` scores plans of the other agents: 1 if the observed agent requested the plan, -1 if
        it declined it, else 0. It is None if the observed agent said nothing.
        """
        now = time.perf_counter_ns()
        deadlines = [deadline and now + int((deadline - now) * fraction) for fraction in _STAGE_TIME_FRACTIONS]
        state = self.repack_state(states[0])
        scenarios = self._build_scenarios(states, weights, deadlines[0])
        applicable_actions = self._list_applicable_actions(state)
        helper_plans: list[HelperPlan] = [(), *((action,) for action in applicable_actions)]
        helper_plans += self._propose_helper_plans(state, scenarios, deadlines[1]) if applicable_actions else []
        if deadline:
            helper_plans = list(dict.fromkeys([*helper_plans, *self._iterate_unfinished_plans(state)]))
        scenarios, savings = self._estimate_savings(scenarios, helper_plans, deadlines[2], deadlines[3])
        if (
            applicable_actions
            and savings.sum(axis=0).max().round(_ROUNDING_DIGITS) <= 0
            and not is_deadline_passed(deadlines[2])
        ):
            helper_plans, savings = self._add_enabling_plans(state, scenarios, helper_plans, savings, deadlines[3])
        if get_preferences:
            savings = _apply_preferences(
                savings, [scenario.weight for scenario in scenarios], get_preferences(helper_plans)
            )
        savings = self._joint_task.cost_unit * _subtract_opportunity_cost(
            savings, [scenario.weight for scenario in scenarios], helper_plans
        )
        ranking = np.argsort(-savings.sum(axis=0), kind="stable").tolist()
        self._last_helper_plans = [helper_plans[index] for index in ranking if len(helper_plans[index]) > 1][
            :_MAX_CACHED_HELPER_PLANS
        ]
        goals = np.array([scenario.goal for scenario in scenarios], np.int32)
        question = select_best_question(self.task, weights.sum(axis=0), goals, savings)
        should_ask = question is not None and question.gain > _QUESTION_COST * self._joint_task.cost_unit
        return Suggestions(*self._rank_actions(helper_plans, savings.sum(axis=0)), question, should_ask)

    def _iterate_unfinished_plans(self, state: State) -> Iterator[HelperPlan]:
        """Yield the previous call's best plans for the other agents, reduced to the actions that apply from `state`.

        Otherwise a timeout could abandon a partly executed plan.
        """
        for helper_plan in self._last_helper_plans:
            steps = np.array(helper_plan, np.int32)
            if length := filter_applicable_steps(self._context_pointer, state, steps):
                yield tuple(steps[:length].tolist())

    def _repair_last_plan(self, state: State, goal: int) -> list[tuple[Ints, float]]:
        """Return [(plan, cost)] for the agent's last plan to `task.goals[goal]`, shortened to start from `state`.

        Return [] if there is no such plan, or if it does not reach the goal.
        """
        if goal not in self._last_agent_plans:
            return []
        plan = self._last_agent_plans[goal].copy()
        length, cost = shorten_plan(self._context_pointer, state, goal, plan)
        return [(plan[:length], cost)] * (cost < np.inf)

    def _list_applicable_actions(self, state: State) -> list[int]:
        """Return the sorted indices of the other agents' actions that are applicable in `state`, ignoring turns."""
        actions = self._space.get_transitions(state)["action"][1:]
        return sorted(actions[self._joint_task.is_helper_action[actions]].tolist())

    def _find_agent_plan(self, state: State, goal: int, attempt: int, deadline: int) -> tuple[Ints, float]:
        """Return the agent's action indices from `state` to `task.goals[goal]`, and their cost.

        The cost is inf if no plan exists, and NaN if none was found within the search budget or by `deadline`
        (`time.perf_counter_ns`; 0 for none). `attempt` offsets the random seed.
        """
        plan, status = self._joint_task.find_agent_plan(state, goal, self._seed + attempt, deadline)
        if status != Status.FOUND:
            return plan, np.inf if status == Status.EXHAUSTED else np.nan
        length, cost = shorten_plan(self._context_pointer, state, goal, plan)
        return plan[:length], cost

    def _build_scenarios(self, states: Sequence[State], weights: Floats, deadline: int) -> list[_Scenario]:
        """Return the agent's cheapest plans found for the top pairs in `weights[state, goal]`, most probable first.

        Each scenario has one plan, with its state from `states`, its goal and its probability. Every pair gets one plan
        before any gets a second, so that `deadline` removes as few pairs as possible. The plans are also cached for the
        next call.
        """
        pairs = _select_state_goal_pairs(weights)
        top_pair = next(iter(pairs), None)
        packed_states = {row: self.repack_state(states[row]) for row in {row for row, _ in pairs}}
        plans_by_pair: dict[tuple[int, int], list[tuple[Ints, float]]] = defaultdict(list)
        for row, goal in pairs if deadline else ():
            if not is_deadline_passed(deadline) and (plans := self._repair_last_plan(packed_states[row], goal)):
                plans_by_pair[row, goal] = plans
        for attempt in range(_MAX_PLANS_PER_PAIR):
            for (row, goal), weight in pairs.items():
                if len(plans_by_pair.get((row, goal), ())) > attempt:
                    continue
                # The most probable pair gets a plan even after the deadline, since late advice is better than none.
                search_deadline = deadline if top_pair in plans_by_pair else 0
                if attempt < max(2, _MAX_PLANS_PER_PAIR * weight) and not is_deadline_passed(search_deadline):
                    plan, cost = self._find_agent_plan(packed_states[row], goal, attempt, search_deadline)
                    plans_by_pair[row, goal] += [(plan, cost)] * (cost < np.inf)
        scenarios = []
        for row, goal in pairs:
            plans = plans_by_pair.get((row, goal), [])
            min_cost = min((cost for _, cost in plans), default=0.0)
            cheapest_plans = {plan.tobytes(): plan for plan, cost in plans if cost <= min_cost + 1e-6}
            for plan in cheapest_plans.values():
                plan_weight = pairs[row, goal] / len(cheapest_plans)
                scenarios.append(_Scenario(plan_weight, packed_states[row], goal, plan, min_cost))
        self._last_agent_plans |= {scenario.goal: scenario.plan for scenario in reversed(scenarios)}
        return scenarios

    def _propose_helper_plans(self, state: State, scenarios: list[_Scenario], deadline: int) -> list[HelperPlan]:
        """Return multi-step plans of the other agents from `state`, for literals that the agent probably needs.

        `scenarios` has the agent's probable plans. Plans are also proposed that end with the other agents' actions in
        those.
        """
        joint_task = self._joint_task
        required_literals = [joint_task.find_required_literals(scenario.plan, scenario.goal) for scenario in scenarios]
        helper_plans = self._find_plans_for_literals(
            state, _rank_unmet_literals(state, scenarios, required_literals), deadline
        )
        # Append the helper steps that the agent's plans already rely on, such as putting down a held object.
        agent_plans = (scenario.plan for scenario in scenarios)
        expected_steps = tuple(
            dict.fromkeys(action for plan in agent_plans for action in plan[joint_task.is_helper_action[plan]].tolist())
        )
        for helper_plan in [(), *helper_plans] if expected_steps else []:
            steps = np.array(helper_plan + expected_steps, np.int32)
            if (length := filter_applicable_steps(self._context_pointer, state, steps)) > 1:
                helper_plans[tuple(steps[:length].tolist())] = None
        return list(helper_plans)

    def _find_plans_for_literals(self, state: State, literals: list[int], deadline: int) -> dict[HelperPlan, None]:
        """Search for multi-step plans of the other agents from `state`, each for one of `literals`.

        Return them as an ordered set. The literals are tried in order, until there are `_MAX_HELPER_PLANS` plans, or
        one plan and `deadline` has passed.
        """
        joint_task, helper_plans = self._joint_task, dict[HelperPlan, None]()
        for literal in literals:
            if len(helper_plans) >= _MAX_HELPER_PLANS or (helper_plans and is_deadline_passed(deadline)):
                break
            plan, status = joint_task.helper_planner.find_plan(
                state, joint_task.subgoal_by_literal[literal], self._seed, deadline if helper_plans else 0
            )
            if status == Status.FOUND:
                helper_plan = tuple(plan.tolist())
                # ends at the first occurrence of a repeated last action
                prefix = helper_plan[: helper_plan.index(helper_plan[-1]) + 1]
                helper_plans |= {candidate: None for candidate in (prefix, helper_plan) if len(candidate) > 1}
        return helper_plans

    def _add_enabling_plans(
        self, state: State, scenarios: list[_Scenario], helper_plans: list[HelperPlan], savings: Floats, deadline: int
    ) -> tuple[list[HelperPlan], Floats]:
        """Extend the other agents' `helper_plans` with plans that give the agent an alternative to its own plan.

        Return the plans and their weighted savings, [scenario, plan]. If `deadline` passes, return `helper_plans` and
        `savings` unchanged.
        """
        enabling_literals = [
            self._joint_task.find_enabling_literals(scenario.plan, scenario.goal) for scenario in scenarios
        ]
        target_literals = _rank_unmet_literals(state, scenarios, enabling_literals)[:_MAX_ENABLING_LITERALS]
        if not target_literals or is_deadline_passed(deadline):
            return helper_plans, savings
        extended_plans = list(
            dict.fromkeys([*helper_plans, *self._find_plans_for_literals(state, target_literals, deadline)])
        )
        _, extended_savings = self._estimate_savings(scenarios, extended_plans, deadline, deadline, enabling_literals)
        return (helper_plans, savings) if is_deadline_passed(deadline) else (extended_plans, extended_savings)

    def _estimate_savings(
        self,
        scenarios: list[_Scenario],
        helper_plans: list[HelperPlan],
        rollout_deadline: int,
        replan_deadline: int,
        enabling_literals: Sequence[set[int]] = (),
    ) -> tuple[list[_Scenario], Floats]:
        """Estimate the cost that each of the other agents' `helper_plans` saves the agent in each of `scenarios`.

        Return the scenarios simulated by `rollout_deadline`, and the savings times their normalized weights, [scenario,
        plan]. Savings are relative to `helper_plans[0]`, which must be empty. Until `replan_deadline`, the agent
        replans where its plan is invalidated, or where one of `enabling_literals[scenario]` is achieved.
        """
        steps = np.fromiter(chain.from_iterable(helper_plans), np.int32)
        offsets = np.array([0, *accumulate(map(len, helper_plans))], np.int32)
        outcomes: list[tuple[Floats, States]] = []
        for _, state, goal, plan, _ in scenarios:
            if outcomes and is_deadline_passed(rollout_deadline):
                break
            outcomes.append(simulate_helper_plans(self._context_pointer, state, goal, plan, steps, offsets))
        scenarios = scenarios[: len(outcomes)]
        if not scenarios:
            return [], np.zeros((0, len(helper_plans)))
        weights = np.array([scenario.weight for scenario in scenarios])
        weights /= weights.sum()
        elapsed_costs, remaining_costs, wait_steps = np.array([costs for costs, _ in outcomes]).transpose(2, 0, 1)
        baseline_costs = np.array([scenario.cost for scenario in scenarios])[:, None] - elapsed_costs
        needs_replan = np.isinf(remaining_costs)
        savings = np.where(needs_replan, -_INVALIDATED_PLAN_COST, baseline_costs - remaining_costs - wait_steps)

        # Where the agent needs a new plan, search for one, for the most promising helper plans first. Invalidating a
        # plan is rarely a gain, so skip a helper plan that would not be the best for its first action even if it did no
        # harm.
        replan_costs: dict[tuple[int, bytes], float] = {}
        best_by_action: dict[HelperPlan, float] = defaultdict(lambda: -np.inf)  # by first action
        optimistic_savings = weights @ np.where(needs_replan, 0.0, savings)
        for index in np.argsort(-optimistic_savings, kind="stable").tolist():
            first_action = helper_plans[index][:1]
            if optimistic_savings[index] < best_by_action[first_action] or is_deadline_passed(replan_deadline):
                continue
            for row in np.flatnonzero(needs_replan[:, index]).tolist():
                final_state, goal = outcomes[row][1][index], scenarios[row].goal
                if (key := (goal, final_state.tobytes())) not in replan_costs and not is_deadline_passed(
                    replan_deadline
                ):
                    replan_costs[key] = self._find_agent_plan(final_state, goal, 0, replan_deadline)[1]
                if (cost := replan_costs.get(key, np.nan)) < np.inf:
                    savings[row, index] = baseline_costs[row, index] - max(cost, wait_steps[row, index])
                elif cost == np.inf:
                    savings[row, index] = -_DEAD_END_COST
            best_by_action[first_action] = max(best_by_action[first_action], weights @ savings[:, index])

        # An enabling helper plan leaves the agent's plan valid, so only replanning reveals its saving.
        for row, literals in enumerate(enabling_literals[: len(scenarios)]):
            goal, final_states = scenarios[row].goal, outcomes[row][1]
            for index, cost in self._iterate_enabled_plan_costs(goal, literals, final_states, replan_deadline):
                saving = baseline_costs[row, index] - max(cost, wait_steps[row, index])
                savings[row, index] = max(savings[row, index], saving)
        return scenarios, weights[:, None] * (savings - savings[:, :1])

    def _iterate_enabled_plan_costs(
        self, goal: int, enabling_literals: set[int], final_states: States, deadline: int
    ) -> Iterator[tuple[int, float]]:
        """Yield (i, cost) for each `final_states[i]` from which the agent's new plan uses one of `enabling_literals`.

        The plan is to `task.goals[goal]`. The literal must hold in that state but not in `final_states[0]`, the state
        without help. Iteration stops at `deadline`.
        """
        literals = np.array(list(enabling_literals), np.intp)
        is_enabled = get_fact_values(final_states, literals >> 1) != (literals & 1).astype(bool)
        is_enabled &= ~is_enabled[0]  # row 0 is waiting, so no helper plan achieved what holds there
        for index in np.flatnonzero(is_enabled.any(axis=1)).tolist():
            if is_deadline_passed(deadline):
                return
            plan, cost = self._find_agent_plan(final_states[index], goal, 0, deadline)
            required_literals = self._joint_task.find_required_literals(plan, goal) if cost < np.inf else set()
            if required_literals.intersection(literals[is_enabled[index]].tolist()):
                yield index, cost

    def _rank_actions(
        self, helper_plans: list[HelperPlan], expected_savings: Floats
    ) -> tuple[list[Suggestion], list[str]]:
        """Return the first actions of `helper_plans` as ranked suggestions, and the action names of the best plan.

        An action's saving is the greatest entry in `expected_savings` among the plans that it begins. Shorter plans win
        ties. The outcomes of a stochastic action are averaged.
        """
        task, rounded_savings = self.task, expected_savings.round(_ROUNDING_DIGITS).tolist()
        order = sorted(range(len(helper_plans)), key=lambda index: (-rounded_savings[index], len(helper_plans[index])))
        best_by_action: dict[int, int] = {}
        for index in order:
            best_by_action.setdefault(helper_plans[index][0] if helper_plans[index] else WAIT, index)
        pass_actions = [
            action for action in best_by_action if action != WAIT and not self._joint_task.has_effects(action)
        ]
        if self._joint_task.is_turn_based and pass_actions:  # the agent cannot act until the other agents pass
            best_by_action[pass_actions[0]] = best_by_action.pop(WAIT)
        outcomes_by_action: dict[int, list[tuple[float, int]]] = defaultdict(list)  # groups stochastic outcomes
        for action, index in best_by_action.items():
            if action == WAIT or task.actions[action].group < 0:
                outcomes_by_action[action].append((1.0, index))
            else:
                outcomes_by_action[task.actions[action].group].append((task.actions[action].probability, index))
        sort_keys = {
            action: (
                -round(sum(probability * rounded_savings[index] for probability, index in outcomes), _ROUNDING_DIGITS),
                len(helper_plans[outcomes[0][1]]),
            )
            for action, outcomes in outcomes_by_action.items()
        }
        ranked_actions, savings = sorted(sort_keys, key=sort_keys.__getitem__), dict[str, float]()
        for action in ranked_actions:
            savings.setdefault(get_action_name(task, action), 0.0 - sort_keys[action][0])
        plan = [get_action_name(task, action) for action in helper_plans[outcomes_by_action[ranked_actions[0]][0][1]]]
        return [Suggestion(*pair) for pair in savings.items()], plan


def _apply_preferences(savings: Floats, weights: Sequence[float], preferences: Floats) -> Floats:
    """Return `savings[scenario, plan]` with a bonus where `preferences[plan]` is 1 (requested), and a penalty where -1.

    `weights` has the scenarios' probabilities. The bonus applies only in scenarios where the plan helps, so a request
    expires once it is satisfied. A penalized plan also loses any positive saving.
    """
    probabilities = np.reshape(weights, (-1, 1)) / sum(weights)
    boosted_savings = savings + _REQUEST_BONUS * probabilities * (savings > 0) * (preferences > 0)
    return np.where(preferences < 0, np.minimum(savings, 0.0) - _REFUSAL_PENALTY * probabilities, boosted_savings)


def _subtract_opportunity_cost(savings: Floats, weights: Sequence[float], helper_plans: list[HelperPlan]) -> Floats:
    """Return `savings[scenario, plan]` minus a cost for each step of a plan beyond the shortest helpful one's length.

    `weights` has the scenarios' probabilities. Nothing is subtracted unless the helpful `helper_plans` begin with at
    least two different actions.
    """
    helpful_plans = list(compress(helper_plans, savings.sum(axis=0).round(_ROUNDING_DIGITS) > 0))
    if len({plan[0] for plan in helpful_plans}) < 2:
        return savings
    min_length = min(map(len, helpful_plans))
    extra_steps = [max(len(plan) - min_length, 0) for plan in helper_plans]
    return savings - _OPPORTUNITY_COST * np.outer(weights, extra_steps) / sum(weights)


def _rank_unmet_literals(state: State, scenarios: list[_Scenario], literals_by_scenario: list[set[int]]) -> list[int]:
    """Return the literals in `literals_by_scenario` that are false in `state`, the most probably needed first.

    A literal's rank is by the total weight of the `scenarios` that list it.
    """
    demand = defaultdict[int, float](float)
    for scenario, literals in zip(scenarios, literals_by_scenario, strict=True):
        for literal in literals:
            demand[literal] += scenario.weight
    return sorted(
        (literal for literal in demand if not _is_literal_true(state, literal)),
        key=lambda literal: (-demand[literal], literal),
    )


def _is_literal_true(state: State, literal: int) -> bool:
    """Return whether `literal`, encoded as 2 * fact + is_negated, holds in `state`."""
    word, bit = divmod(literal >> 1, 64)
    return int(state[word]) >> bit & 1 != literal & 1


def _select_state_goal_pairs(weights: Floats) -> dict[tuple[int, int], float]:
    """Return a probability by (state index, goal index) for the top pairs in `weights`, and for a sample of the rest.

    The sample is systematic, and carries the mass of all the rest. Pairs below `_MIN_PAIR_PROBABILITY` are omitted.
    """
    flat_weights = weights.ravel()
    order = np.argsort(-flat_weights, kind="stable")
    head, tail = order[:_TOP_PAIR_COUNT], order[_TOP_PAIR_COUNT:]
    selected_weights = defaultdict(float, zip(head.tolist(), flat_weights[head].tolist(), strict=True))
    if len(tail):
        cumulative_weights = flat_weights[tail].cumsum()
        for index in tail[
            cumulative_weights.searchsorted(
                (np.arange(_SAMPLED_PAIR_COUNT) + 0.5) * cumulative_weights[-1] / _SAMPLED_PAIR_COUNT
            )
        ]:
            selected_weights[int(index)] += cumulative_weights[-1] / _SAMPLED_PAIR_COUNT
    return {
        divmod(index, weights.shape[1]): probability
        for index, probability in selected_weights.items()
        if probability >= _MIN_PAIR_PROBABILITY
    }
