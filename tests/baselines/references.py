"""Exhaustive search with the reference interpreter, and small tasks to run it on."""

import heapq
import math
from itertools import count, pairwise, permutations

from hypothesis import strategies as st

from sips_up import pddl
from sips_up.planning.observations import ActionSeen, StateSeen
from sips_up.planning.tasks.task import Action, Condition, Effect, Rule, Task
from tests.reference import apply_action, find_applicable_actions, is_satisfied, load_task_from_text


def compute_optimal_cost(task, initial_state, goal, observations=(), should_embed=True):
    """Return the optimal cost of `goal` among plans that embed `observations` in order exactly if `should_embed`."""

    def match_state_observations(state, matched_count):
        while matched_count < len(observations) and isinstance(observations[matched_count], StateSeen):
            if not is_satisfied(
                task, state, Condition(observations[matched_count].true, observations[matched_count].false)
            ):
                break
            matched_count += 1
        return matched_count

    tie_breaker, closed = count(), set()
    queue = [(0.0, 0, initial_state, match_state_observations(initial_state, 0))]
    while queue:
        cost, _, state, matched_count = heapq.heappop(queue)
        if (state, matched_count) in closed:
            continue
        closed.add((state, matched_count))
        if is_satisfied(task, state, goal) and (matched_count == len(observations)) == should_embed:
            return cost
        for action in find_applicable_actions(task, state):
            next_state = apply_action(task, state, action)
            is_match = matched_count < len(observations) and action in getattr(
                observations[matched_count], "actions", ()
            )
            entry = (
                cost + task.actions[action].cost,
                next(tie_breaker),
                next_state,
                match_state_observations(next_state, matched_count + is_match),
            )
            heapq.heappush(queue, entry)
    return math.inf


def sample_trajectory(task, max_steps, rng):
    """Return a random walk in `task` of at most `max_steps` steps, as (action, next state) pairs."""
    state, trajectory = task.initial, []
    while len(trajectory) < max_steps and (actions := find_applicable_actions(task, state)):
        action = rng.choice(actions)
        trajectory.append((action, state := apply_action(task, state, action)))
    return trajectory


def build_action_observation(task, action):
    name = task.actions[action].name
    return ActionSeen(name, tuple(i for i, candidate in enumerate(task.actions) if candidate.name == name))


def build_state_observation(task, state, facts=None):
    facts = range(len(task.facts)) if facts is None else facts
    true_facts = tuple(fact for fact in facts if fact in state)
    return StateSeen("(:seen)", true_facts, tuple(fact for fact in facts if fact not in state))


def replace_inf_with_none(costs):
    return [None if cost == math.inf else cost for cost in costs]


@st.composite
def generate_tasks(draw, costs=(1.0, 2.0, 3.5), fact_count=5):
    """Draw a task over `fact_count` facts, with negation, a derived fact, conditional effects and action `costs`."""
    rng = draw(st.randoms(use_true_random=True))

    def sample_facts(max_count):
        return rng.sample(range(fact_count), rng.randint(0, max_count))

    def sample_condition(max_count, allow_derived=True):
        facts = sample_facts(max_count)
        positive_count = rng.randint(len(facts) // 2, len(facts))
        derived_facts = [fact_count] if allow_derived and rng.random() < 0.2 else []
        return Condition(tuple(facts[:positive_count] + derived_facts), tuple(facts[positive_count:]))

    def sample_effect(effect_condition):
        return Effect(effect_condition, (rng.randrange(fact_count), *sample_facts(1)), tuple(sample_facts(2)))

    actions = tuple(
        Action(
            f"(a{index})",
            sample_condition(2),
            (sample_effect(Condition()), *[sample_effect(sample_condition(1))] * (rng.random() < 0.3)),
            rng.choice(costs),
        )
        for index in range(7)
    )
    return Task(
        atoms=tuple((f"f{fact}",) for fact in range(fact_count)),
        derived_count=1,
        rules=tuple(Rule(fact_count, sample_condition(2, False)) for _ in range(rng.randint(0, 2))),
        actions=actions,
        initial=frozenset(sample_facts(2)),
        static_atoms=frozenset(),
        goals=tuple(sample_condition(4) for _ in range(3)),
        goal_names=("a", "b", "c"),
        goal_ids=(0, 1, 2),
        language=None,
    )


def build_blocks_task(letters="abcd", goal_count=4):
    """Return a Block Words task with one tower of `letters`, and `goal_count` goals of three letters each."""
    tower_facts = " ".join(f"(on {upper} {lower})" for upper, lower in pairwise(letters))
    problem = f"""(define (problem tower) (:domain block-words)
      (:objects {" ".join(letters)} - letter)
      (:init (hand-free) (top {letters[0]}) {tower_facts} (base {letters[-1]})) (:goal (and)))"""
    words = list(permutations(letters, 3))[::5][:goal_count]
    goals = [
        f"(and (top {top}) (on {top} {middle}) (on {middle} {bottom}) (base {bottom}))" for top, middle, bottom in words
    ]
    return load_task_from_text(pddl.domain_file("block-words").read_text(), problem, goals)
