"""Generating candidate goals for a problem.

A goal is *reachable* if a plan for it has been found, and its *cost* is that plan's. Two goals are *distinct* if
neither's plan achieves the other, so neither implies the other. The problem's original goal is kept if enough
variations of it have a similar cost. If not, as when it requires every reachable fact, the goals are subsets of it, or
else facts that random walks achieved.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from sips_up.errors import InputError
from sips_up.generation.plans import LONG_SEARCH_WORK, SHORT_SEARCH_WORK, Plan, PlanSearch
from sips_up.generation.proposals import GoalProposer
from sips_up.loading.parsing.s_expressions import tokenize_line
from sips_up.planning.tasks.task import Task

_PROPOSALS_PER_GOAL = 4  # for each proposal strategy
_MAX_FAILED_WORK = 2 * LONG_SEARCH_WORK  # a strategy ends once its failed searches exceed this much work
_WALK_STEPS, _WALK_CONJUNCTS = 30, 3
_MIN_LENGTH_FRACTION = 0.3  # of the original goal's plan length; goals with shorter plans are only a fallback


class CandidateGoal(NamedTuple):
    """A goal, with the plan that proves it reachable."""

    text: str
    plan: Plan
    origin: str  # the strategy that proposed it: "own" (the original goal), "variation", "part" or "walk"


def generate_candidate_goals(
    task: Task, original_goal: Sequence[str], goal_count: int, tolerance: float, rng: np.random.Generator
) -> list[CandidateGoal]:
    """Return `goal_count` reachable goals of `task` in random order, none of whose plans achieves another of them.

    They are variations or subsets of the conjuncts `original_goal`, which may itself be one, or else come from random
    walks. One is the reference, with a plan of cost c and n actions. Every other's plan cost differs from c by at most
    max(`tolerance`, 1 / n) * c. Raise `InputError` if too few such goals are found.
    """
    candidate_set, proposer = _CandidateSet(task, rng), GoalProposer(task, rng)
    candidate_set.add_reachable_goals([original_goal], "own")
    if any("forall" in tokenize_line(conjunct) for conjunct in original_goal):
        original_goal = _get_ground_goal_facts(task) or original_goal
    original_length = _compute_mean_plan_length(candidate_set.candidates)
    best_goals: list[CandidateGoal] = []
    for strategy, propose, requires_original in _iterate_proposal_strategies(
        proposer, original_goal, max(int(2 * original_length), _WALK_STEPS)
    ):
        if requires_original and not candidate_set.has_original_goal:
            continue
        candidate_set.add_reachable_goals([propose() for _ in range(_PROPOSALS_PER_GOAL * goal_count)], strategy)
        selected_goals = candidate_set.select_similar_cost_goals(goal_count, tolerance, requires_original)
        best_goals = max(best_goals, selected_goals, key=lambda goals: (len(goals), _compute_mean_plan_length(goals)))
        if (
            len(best_goals) == goal_count
            and _compute_mean_plan_length(best_goals) >= _MIN_LENGTH_FRACTION * original_length
        ):
            break
    if len(best_goals) < goal_count:
        message = f"found only {len(best_goals)} of {goal_count} distinct, reachable goals of similar cost"
        raise InputError(f"{message}; ask for fewer candidates or a wider tolerance")
    return [best_goals[index] for index in rng.permutation(goal_count)]


def _iterate_proposal_strategies(
    proposer: GoalProposer, original_goal: Sequence[str], walk_length: int
) -> Iterator[tuple[str, Callable[[], list[str]], bool]]:
    """Yield the strategies for proposing goals, starting with those whose goals are most like `original_goal`.

    Each is (its label: "variation", "part" or "walk"; a function that samples a goal's conjuncts; whether the goals
    selected after it must include the original goal). A random walk has at most `walk_length` steps.
    """
    for requires_original in True, True, True, False:
        yield "variation", partial(proposer.sample_variation, original_goal), requires_original
    conjunct_count = len(original_goal)
    while conjunct_count > 1:
        conjunct_count = (conjunct_count + 1) // 2
        yield "part", partial(proposer.sample_subset, original_goal, conjunct_count), False
        yield ("part", partial(proposer.sample_subset_variation, original_goal, conjunct_count), False)
    goal_symbols = {word for conjunct in original_goal for word in tokenize_line(conjunct)}
    yield ("walk", partial(proposer.sample_random_walk_goal, walk_length, len(original_goal), goal_symbols), False)
    for length, conjunct_count in product((walk_length, walk_length // 4), (_WALK_CONJUNCTS, _WALK_CONJUNCTS, 2, 1)):
        yield "walk", partial(proposer.sample_random_walk_goal, length, conjunct_count), False


def _compute_mean_plan_length(goals: Sequence[CandidateGoal]) -> float:
    """Return the mean number of actions in the plans of `goals`, or 0 if there are none."""
    return sum(len(goal.plan.actions) for goal in goals) / max(len(goals), 1)


def _get_ground_goal_facts(task: Task) -> list[str]:
    """Return the facts of the first goal of `task` if it has only positive, non-derived facts; otherwise []."""
    positive, negative = task.goals[0]
    has_only_basic_facts = not negative and all(fact < len(task.facts) for fact in positive)
    return [task.facts[fact] for fact in positive] if has_only_basic_facts else []


class _CandidateSet:
    """The proposed goals for which a plan has been found."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        """Start with no candidate goals for `task`. `rng` drives the plan searches."""
        self._task, self._rng = task, rng
        self._tried_goals: set[frozenset[str]] = {frozenset()}
        self._work_limit = SHORT_SEARCH_WORK
        self._achieves = np.zeros((0, 0), bool)  # [i, j]: whether the plan of candidate i achieves candidate j
        self.candidates: list[CandidateGoal] = []

    @property
    def has_original_goal(self) -> bool:
        """Whether the planning problem's own goal is a candidate, in which case it is the first."""
        return bool(self.candidates) and self.candidates[0].origin == "own"

    def add_reachable_goals(self, goals: Sequence[Sequence[str]], strategy: str) -> None:
        """Add as a candidate each new, valid goal in `goals` for which a search finds a plan.

        Each goal is a list of conjuncts. One that holds initially is skipped, and so are the remaining goals once
        failed searches exceed `_MAX_FAILED_WORK`. `strategy` labels how they were proposed; "own", the problem's own
        goal, gets the longest search.
        """
        goal_texts = []
        for conjuncts in goals:
            if frozenset(conjuncts) not in self._tried_goals:
                self._tried_goals.add(frozenset(conjuncts))
                with suppress(InputError):  # such as an argument of the wrong type
                    self._task.copy_with_goals([text := ", ".join(conjuncts)])
                    goal_texts.append(text)
        if not goal_texts:
            return
        existing_count = len(self.candidates)
        task = self._task.copy_with_goals([*(candidate.text for candidate in self.candidates), *goal_texts])
        search = PlanSearch(task, self._rng)
        goal_ids = list(task.goal_ids[:existing_count])
        failed_work = 0.0
        for text, goal in zip(goal_texts, task.goal_ids[existing_count:], strict=True):
            start_work = search.total_work
            plan = search.find_plan(goal, LONG_SEARCH_WORK if strategy == "own" else self._work_limit)
            if plan and plan.actions:
                self.candidates.append(CandidateGoal(text, plan, strategy))
                self._work_limit = min(max(self._work_limit, search.total_work - start_work), LONG_SEARCH_WORK)
                goal_ids.append(goal)
            elif (failed_work := failed_work + search.total_work - start_work) > _MAX_FAILED_WORK:
                break
        final_states = (search.execute_plan(candidate.plan.actions)[1] for candidate in self.candidates)
        self._achieves = np.array([search.evaluate_goals(state)[goal_ids] for state in final_states])

    def select_similar_cost_goals(
        self, goal_count: int, tolerance: float, requires_original: bool
    ) -> list[CandidateGoal]:
        """Return up to `goal_count` candidates of similar plan cost, none of whose plans achieves another of them.

        The first is the reference, with a plan of cost c and n actions. The others' costs differ from c by at most
        max(`tolerance`, 1 / n) * c. The problem's own goal is tried as the reference first and then, unless
        `requires_original`, each candidate from the most expensive. The first largest selection is returned.
        """
        costs = np.array([candidate.plan.cost for candidate in self.candidates])
        conflicts = self._achieves | self._achieves.T if len(costs) else self._achieves
        reference_indices = [0] * self.has_original_goal + (
            [] if requires_original else np.argsort(-costs, kind="stable").tolist()
        )
        best_indices: list[int] = []
        for reference in reference_indices:
            relative_tolerance = max(tolerance, 1 / len(self.candidates[reference].plan.actions))
            is_eligible = abs(costs - costs[reference]) <= relative_tolerance * costs[reference] + 1e-6
            selected = [reference]
            while len(selected) < goal_count and (is_eligible := is_eligible & ~conflicts[selected[-1]]).any():
                selected.append(int(is_eligible.argmax()))
            if len(best_indices := max(best_indices, selected, key=len)) == goal_count:
                break
        return [self.candidates[index] for index in best_indices]
