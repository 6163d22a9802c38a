"""A house with a key, a locked study and a lamp, small enough to enumerate."""

from functools import cache
from itertools import pairwise

from sips_up import Source, load_task, pddl

DOMAIN = """(define (domain house)
  (:predicates (at ?r) (link ?a ?b) (locked ?r) (key-in ?r) (has-key) (bulb) (lit))
  (:action go :parameters (?a ?b)
    :precondition (and (at ?a) (or (link ?a ?b) (link ?b ?a)) (not (locked ?b)))
    :effect (and (at ?b) (not (at ?a))))
  (:action take :parameters (?r) :precondition (and (at ?r) (key-in ?r))
    :effect (and (has-key) (not (key-in ?r))))
  (:action unlock :parameters (?a ?b)
    :precondition (and (at ?a) (link ?a ?b) (locked ?b) (has-key)) :effect (not (locked ?b)))
  (:action switch :parameters () :precondition (at hall) :effect (when (bulb) (lit))))"""
MAP = "(at hall) (link hall study) (link hall porch) (link porch shed) (link hall stairs) (link stairs attic)"
GOALS = "(at study)", "(at shed)", "(lit)"
SALLY_ANNE_DIRECTORY = pddl.EXAMPLES / "sally-anne"


def build_problem(init, objects=""):
    rooms = f"hall study porch shed stairs attic {objects}"
    text = f"(define (problem day) (:domain house) (:objects {rooms})\n(:init {MAP}\n{init}))"
    return Source(text, "day.pddl")


@cache
def load_house_task(init, goals=GOALS, objects=""):
    return load_task(Source(DOMAIN, "house.pddl"), build_problem(init, objects), goals)


def format_walk(*rooms):
    return [f"(go {source} {target})" for source, target in pairwise(rooms)]


@cache
def load_playroom_task():
    return load_task(*pddl.problem_files("sally-anne", "playroom"))
