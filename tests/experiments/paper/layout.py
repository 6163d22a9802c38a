"""A small data set in the authors' layout: one numeric maze."""

#  gem1 . # gem2
#  #    . # door
#  key  . @ .
DIRECTIONS = {"up": (0, 1), "down": (0, -1), "left": (-1, 0), "right": (1, 0)}
MOVE_ACTIONS = " ".join(
    f"""(:action {name} :effect (and (increase xpos {dx}) (increase ypos {dy}))
         :precondition (free (+ xpos {dx}) (+ ypos {dy})))"""
    for name, (dx, dy) in DIRECTIONS.items()
)
DOMAIN = f"""(define (domain doors-keys-gems) (:types key gem - thing direction)
  (:predicates (floor ?x ?y) (door ?x ?y) (at ?t - thing ?x ?y) (has ?t - thing))
  (:functions (xpos) (ypos) (dx ?d - direction) (dy ?d - direction))
  (:derived (free ?x ?y) (and (floor ?x ?y) (not (door ?x ?y)))) {MOVE_ACTIONS}
  (:action pickup :parameters (?t - thing)
    :precondition (at ?t xpos ypos) :effect (and (has ?t) (not (at ?t xpos ypos))))
  (:action unlock :parameters (?k - key ?d - direction)
    :precondition (and (has ?k) (door (+ xpos (dx ?d)) (+ ypos (dy ?d))))
    :effect (and (not (has ?k)) (not (door (+ xpos (dx ?d)) (+ ypos (dy ?d)))))))
"""
MAZE = """; a comment
(define (problem small) (:domain doors-keys-gems)
  (:objects up down left right - direction key1 - key gem1 gem2 - gem)
  (:init (= (dx up) 0) (= (dy up) 1) (= xpos 3) (= (ypos) 1) (door 4 2)
         (floor 1 1) (floor 2 1) (floor 3 1) (floor 4 1) (floor 2 2) (floor 4 2)
         (floor 1 3) (floor 2 3) (floor 4 3) (at key1 1 1) (at gem1 1 3) (at gem2 4 3))
  (:goal (has gem2)))
"""
TO_GEM1 = "left, up, up, left, pickup gem1"
TO_GEM2 = "left, left, pickup key1, right, right, right, unlock key1 up, up, up, pickup gem2"
PLANS = {
    "optimal/doors-keys-gems/doors-keys-gems_problem_0_goal0": TO_GEM1,
    "optimal/doors-keys-gems/doors-keys-gems_problem_0_goal1": TO_GEM2,
    "suboptimal/doors-keys-gems/doors-keys-gems_problem_0_goal0_0": f"right, left, {TO_GEM1}",
    "handcrafted/doors-keys-gems/doors-keys-gems_problem_0_goal0_0": TO_GEM1,
    "handcrafted/doors-keys-gems/doors-keys-gems_problem_0_goal1_0": f"right, left, {TO_GEM2}",
    "handcrafted/doors-keys-gems/doors-keys-gems_problem_0_goal1_1": "right, left, right",
}


def write_layout(directory):
    """Write the data set to `directory` in the authors' layout, and return `directory`."""
    files = {
        "domains/doors-keys-gems.pddl": DOMAIN,
        "problems/doors-keys-gems/doors-keys-gems_problem_0.pddl": MAZE,
        "goals/doors-keys-gems/goals_0.pddl": "(has gem1)\n(has gem2)\n",
    }
    for name, plan in PLANS.items():
        files[f"observations/{name}.dat"] = "".join(f"({step})\n" for step in plan.split(", "))
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory
