"""The delete relaxation of a task as Python lists, from which the heuristics build their arrays.

Each effect and each rule becomes an *operator*. A negated fact becomes a *complement*: a further fact, added by
whatever deletes the original. Actions' preconditions have separate complements, so that a heuristic can assume that
they hold. In a maze, that makes h_add the walking distance through locked doors, which models a short-sighted agent.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sips_up.planning.heuristics.subgoaling import Gain, Subgoaling
from sips_up.planning.tasks.task import Condition, Task, Update
from sips_up.planning.world.compiled_task import MIN_COST
from sips_up.planning.world.state import get_fact_count

_RECURSION_COST = MIN_COST  # of a recursive rule, so that supporters never form a cycle
_NEGATION_COST = 1.0  # the assumed cost of making a recursively derived fact false


class Operator(NamedTuple):
    """One effect of an action, or one rule, in the delete relaxation."""

    preconditions: tuple[int, ...]
    adds: list[int]
    action: int  # -1 for a rule
    cost: float
    gains: list[tuple[int, Gain]]  # each numeric fact that it achieves, with the gain per repetition


class RelaxedTask:
    """The relaxed operators that are relevant to `task`'s goals, sorted by action. `costs` is by action.

    Facts are numbered in this order: the task's facts, complements, and the enabling facts of `subgoaling`.
    """

    def __init__(self, task: Task, costs: Sequence[float]) -> None:
        """Build the delete-relaxed operators that are relevant to the goals of `task`. `costs` is by action."""
        self.task_fact_count = get_fact_count(task)
        self.complements: dict[tuple[int, bool], int] = {}  # by (fact, whether it is for actions)
        self.goals = [self._convert_condition(goal, False) for goal in task.goals]
        self._candidates: list[Operator] = []
        updates = self._build_candidate_operators(task, costs)
        self.subgoaling = Subgoaling(task, updates, self.task_fact_count + len(self.complements))
        self.operators = self._select_relevant_operators()
        self.fact_count = self.subgoaling.fact_count

    def _convert_condition(self, condition: Condition, is_action_condition: bool) -> tuple[int, ...]:
        """Return `condition` as positive facts: each negated fact becomes a complement fact, created on first use.

        `is_action_condition` selects a separate set of complements, which a heuristic may assume to hold.
        """
        if not condition.negative:
            return condition.positive
        complements, first_complement = self.complements, self.task_fact_count
        keys = [(fact, is_action_condition) for fact in condition.negative]
        complement_facts = [complements.setdefault(key, first_complement + len(complements)) for key in keys]
        return (*condition.positive, *complement_facts)

    def _build_candidate_operators(self, task: Task, costs: Sequence[float]) -> dict[int, Sequence[Update]]:
        """Fill `_candidates` with all operators of `task`, and return their numeric updates by candidate index."""
        candidates, updates = self._candidates, dict[int, Sequence[Update]]()
        recursive_facts = {fact for stratum in task.recursive_strata for fact in range(*stratum)}
        for head, body in task.rules:
            cost = _RECURSION_COST if head in recursive_facts else 0.0
            candidates.append(Operator(self._convert_condition(body, False), [head], -1, cost, []))
        deleters = defaultdict(list)
        for index, action in enumerate(task.actions):
            precondition = self._convert_condition(action.precondition, True)
            for effect in action.effects:
                effect_conditions = [
                    fact for fact in self._convert_condition(effect.condition, True) if fact not in precondition
                ]
                if effect.updates:
                    updates[len(candidates)] = effect.updates
                candidate = Operator((*precondition, *effect_conditions), [*effect.add], index, costs[index], [])
                candidates.append(candidate)
                for fact in effect.delete:
                    deleters[fact].append(candidate)
        resets = {monitor.fact: monitor.reset for monitor in task.monitors}
        for (fact, _), complement in self.complements.items():
            if fact in resets:
                if resets[fact] >= 0:  # without a reset, a monitor never becomes false again
                    candidates.append(Operator((resets[fact],), [complement], -1, 0.0, []))
            elif fact >= len(task.atoms):
                candidates.append(Operator((), [complement], -1, _NEGATION_COST, []))
            for candidate in deleters[fact]:
                candidate.adds.append(complement)
        return updates

    def _select_relevant_operators(self) -> list[Operator]:
        """Return the candidates found by regression from the goals, with their irrelevant add effects removed."""
        candidates, achievers = self._candidates, defaultdict(list)
        for index, candidate in enumerate(candidates):
            for fact in candidate.adds:
                if fact not in candidate.preconditions:
                    achievers[fact].append(index)
        relevant_facts = {fact for goal in self.goals for fact in goal}
        pending_facts, selected_indices = sorted(relevant_facts), set[int]()
        enabled_copies: dict[tuple[int, int], int] = {}
        while pending_facts:
            fact = pending_facts.pop()
            for index in achievers[fact] + self._add_gains(fact, enabled_copies):
                if index not in selected_indices:
                    selected_indices.add(index)
                    pending_facts += [
                        precondition
                        for precondition in candidates[index].preconditions
                        if precondition not in relevant_facts
                    ]
                    relevant_facts.update(candidates[index].preconditions)
        operators = [candidates[index] for index in sorted(selected_indices)]
        for preconditions, adds, *_ in operators:
            adds[:] = [fact for fact in adds if fact in relevant_facts and fact not in preconditions]
        return sorted(operators, key=lambda operator: operator.action)

    def _add_gains(self, fact: int, enabled_copies: dict[tuple[int, int], int]) -> list[int]:
        """Record in each candidate operator that achieves the numeric `fact` its progress per repetition.

        Return those candidates' indices; [] if `fact` is not numeric. An achiever that makes progress only under an
        enabling fact is copied, with that precondition added. `enabled_copies` maps (candidate, enabling fact) to the
        copy's index, and is updated in place.
        """
        candidates, achiever_indices = self._candidates, []
        for index, gain, enabler in self.subgoaling.iterate_achievers(fact):
            preconditions, _, action, cost, _ = candidates[index]
            if fact in preconditions or fact == enabler:
                continue
            if enabler >= 0 and enabler not in preconditions:
                index = enabled_copies.setdefault((index, enabler), len(candidates))
                if index == len(candidates):
                    candidates.append(Operator((*preconditions, enabler), [], action, cost, []))
            candidates[index].gains.append((fact, gain))
            achiever_indices.append(index)
        return achiever_indices
