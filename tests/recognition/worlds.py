"""Tasks small enough to enumerate, and loaders for the bundled ones."""

from functools import cache
from itertools import pairwise

from sips_up import load_task, pddl, read_case, read_observations
from sips_up.agents import AgentModel
from tests.reference import load_task_from_text

# A ring of five towns, and a pit that is a dead end. Walking and riding reach the same town at the same cost, and
# flying at a higher one. `wander` is two actions with one name, and `rest` changes nothing.
DOMAIN = """(define (domain ring)
  (:requirements :strips :action-costs)
  (:constants a b c)
  (:predicates (at ?t) (road ?a ?b) (track ?a ?b) (air ?a ?b) (inn ?t))
  (:functions (total-cost) (length ?a ?b))
  (:action walk :parameters (?a ?b) :precondition (and (at ?a) (road ?a ?b))
    :effect (and (not (at ?a)) (at ?b) (increase (total-cost) (length ?a ?b))))
  (:action ride :parameters (?a ?b) :precondition (and (at ?a) (track ?a ?b))
    :effect (and (not (at ?a)) (at ?b) (increase (total-cost) 2)))
  (:action fly :parameters (?a ?b) :precondition (and (at ?a) (air ?a ?b))
    :effect (and (not (at ?a)) (at ?b) (increase (total-cost) 3)))
  (:action wander :precondition (at b)
    :effect (and (not (at b)) (at a) (increase (total-cost) 2)))
  (:action wander :precondition (at b)
    :effect (and (not (at b)) (at c) (increase (total-cost) 2)))
  (:action rest :parameters (?t) :precondition (and (at ?t) (inn ?t))
    :effect (and (at ?t) (increase (total-cost) 2))))
"""
_ROADS = {"a b": 2, "b c": 2, "c d": 1, "d e": 3, "e a": 2}
_LINKS = [
    f"(road {ends}) (= (length {ends}) {length})" for road, length in _ROADS.items() for ends in (road, road[::-1])
]
PROBLEM = f"""(define (problem round) (:domain ring)
  (:objects d e pit)
  (:init (at a) {" ".join(_LINKS)} (track a b) (air a b) (track c pit) (inn b))
  (:goal (at d))
  (:metric minimize (total-cost)))
"""
GOALS = ["(at c)", "(at d)", "(at pit)"]


@cache
def load_ring_task(*goals):
    return load_task_from_text(DOMAIN, PROBLEM, list(goals or GOALS))


@cache
def load_bundled_task(domain, problem):
    return load_task(*pddl.problem_files(domain, problem))


@cache
def load_bundled_case(domain, name):
    """Return the task, the observations and the true goal's index of the bundled case `name`."""
    case = read_case(pddl.case_folder(domain, name))
    task = load_task(case.domain, case.problem, case.goals)
    goal_index = task.language.find_goal_index(case.true_goal.text)
    return task, tuple(read_observations(task, case.observations)), goal_index


# A tree, so there is one path between any two locations. No road leaves the pit or reaches the isle.
PARENTS = {"b": "a", "c": "b", "d": "c", "e": "d", "f": "b", "g": "f", "h": "a"}
TREE_EDGES = [*PARENTS.items(), *((parent, child) for child, parent in PARENTS.items()), ("h", "pit")]
TREE_DOMAIN = """(define (domain tree) (:predicates (at ?x) (road ?x ?y))
  (:action go :parameters (?x ?y) :precondition (and (at ?x) (road ?x ?y))
    :effect (and (not (at ?x)) (at ?y))))"""
TREE_PROBLEM = f"""(define (problem park) (:domain tree) (:objects a {" ".join(PARENTS)} pit isle)
  (:init (at a) {" ".join(f"(road {source} {target})" for source, target in TREE_EDGES)}) (:goal (at e)))"""


@cache
def load_tree_task(*destinations):
    return load_task_from_text(
        TREE_DOMAIN, TREE_PROBLEM, [f"(at {destination})" for destination in destinations or "egc"]
    )


def format_walk(*locations):
    """Return the observations of a walk through `locations` in the tree."""
    return [f"(go {source} {target})" for source, target in pairwise(locations)]


def find_tree_path(start, end):
    """Return the locations on the path from `start` to `end`, inclusive, or None if there is no path."""
    paths = [[start]]
    for path in paths:
        paths += [[*path, target] for source, target in TREE_EDGES if source == path[-1] and target not in path]
    return next((path for path in paths if path[-1] == end), None)


# One object is carried at a time. A shelf requires everything that a box does, and brackets too. No action or default
# goal depends on `hum`, and the kiln is unobtainable.
WORKSHOP_DOMAIN = """(define (domain workshop)
  (:requirements :typing :equality :negative-preconditions)
  (:types place thing)
  (:constants bench shed yard loft - place glue plank nails brackets paint brush pump kiln - thing)
  (:predicates (at ?p - place) (lies ?t - thing ?p - place) (carrying ?t - thing) (free)
               (warm) (box) (shelf) (fence) (bicycle) (vase) (hummed))
  (:action go :parameters (?a ?b - place) :precondition (and (at ?a) (not (= ?a ?b)))
    :effect (and (not (at ?a)) (at ?b)))
  (:action take :parameters (?t - thing ?p - place) :precondition (and (at ?p) (lies ?t ?p) (free))
    :effect (and (carrying ?t) (not (lies ?t ?p)) (not (free))))
  (:action leave :parameters (?t - thing ?p - place) :precondition (and (at ?p) (carrying ?t))
    :effect (and (lies ?t ?p) (free) (not (carrying ?t))))
  (:action warm-glue :precondition (and (at bench) (lies glue bench)) :effect (warm))
  (:action make-box :precondition (and (at bench) (warm) (lies plank bench) (lies nails bench))
    :effect (box))
  (:action make-shelf
    :precondition (and (at bench) (warm) (lies plank bench) (lies nails bench)
                       (lies brackets bench))
    :effect (shelf))
  (:action paint-fence :precondition (and (at yard) (lies paint yard) (carrying brush))
    :effect (fence))
  (:action mend-bicycle :precondition (and (at yard) (carrying pump)) :effect (bicycle))
  (:action fire-vase :precondition (and (at yard) (lies kiln yard)) :effect (vase))
  (:action hum :effect (hummed)))"""
WORKSHOP_PROBLEM = """(define (problem morning) (:domain workshop)
  (:init (at bench) (free) (lies glue shed) (lies plank yard) (lies nails shed)
         (lies brackets loft) (lies paint loft) (lies brush shed) (lies pump loft)))"""
WORKSHOP_GOALS = "(box)", "(shelf)", "(fence)", "(bicycle)"


@cache
def load_workshop_task(*goals):
    return load_task_from_text(WORKSHOP_DOMAIN, WORKSHOP_PROBLEM, list(goals or WORKSHOP_GOALS))


def format_fetch_actions(item, location, start="bench", end="bench"):
    pickup_actions = [f"(go {start} {location})", f"(take {item} {location})"]
    return [*pickup_actions, f"(go {location} {end})", f"(leave {item} {end})"]


# Optimal plans.
BOX_PLAN = [
    *format_fetch_actions("glue", "shed"),
    "(warm-glue)",
    *format_fetch_actions("plank", "yard"),
    *format_fetch_actions("nails", "shed"),
]
BOX_PLAN += ["(make-box)"]
FENCE_PLAN = [
    *format_fetch_actions("paint", "loft", end="yard"),
    *format_fetch_actions("brush", "shed", "yard", "yard")[:3],
]
FENCE_PLAN += ["(paint-fence)"]


class GreedyModel(AgentModel):
    """A Python agent model that favours actions which satisfy more of its goal's facts, and rarely waits."""

    def compute_action_weight(self, task, goal, action, facts):
        return (0.3 if action == "(--)" else 1) * 4.0 ** len(facts & set(goal.positive))

    def action_probabilities(self, situation):
        transitions = list(zip(situation.actions, situation.next_facts, strict=True))
        return [
            [self.compute_action_weight(situation.task, goal, *transition) for transition in transitions]
            for goal in situation.goals
        ]
