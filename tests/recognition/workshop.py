"""A workshop with a fitter, and a cart that moves parts. Only the cart can enter the cage."""

from functools import cache

from tests.reference import load_task_from_text

ACTIONS = """
  (:action walk :parameters (?a ?b - place) :precondition (and (at ?a) (aisle ?a ?b))
    :effect (and (not (at ?a)) (at ?b)))
  (:action take :parameters (?p - part ?a - place) :precondition (and (at ?a) (on ?p ?a) (free))
    :effect (and (has ?p) (not (on ?p ?a)) (not (free))))
  (:action drop :parameters (?p - part ?a - place) :precondition (and (at ?a) (has ?p))
    :effect (and (on ?p ?a) (free) (not (has ?p))))
  (:action build :parameters (?t - thing ?p ?q - part)
    :precondition (and (at bench) (needs ?t ?p ?q) (on ?p bench) (on ?q bench) (>= (glue) 1))
    :effect (and (built ?t) (decrease (glue) 1)))"""
CART_ACTION = """
  (:action cart :parameters (?p - part ?a ?b - place)
    :precondition (and (on ?p ?a) (not (= ?a ?b)) (not (= ?b cage)))
    :effect (and (not (on ?p ?a)) (on ?p ?b)))"""
PROBLEM = """(define (problem day) (:domain workshop)
  (:objects rack yard - place bolt wheel plank motor bulb - part trolley shelf fan lamp - thing)
  (:init (at bench) (free) (= (glue) 2)
    (aisle bench rack) (aisle rack bench) (aisle bench yard) (aisle yard bench)
    (on bolt rack) (on wheel rack) (on plank yard) (on motor cage)
    (needs trolley bolt wheel) (needs shelf bolt plank) (needs fan wheel motor)
    (needs lamp plank bulb))
  (:goal (and)))"""
GOALS = "(built trolley)", "(built shelf)"


def build_domain(cart=False):
    return f"""(define (domain workshop) (:requirements :typing :fluents :equality)
      (:types place part thing) (:constants bench cage - place)
      (:predicates (at ?a - place) (aisle ?a ?b - place) (on ?p - part ?a - place) (free)
        (has ?p - part) (needs ?t - thing ?p ?q - part) (built ?t - thing))
      (:functions (glue)) {ACTIONS} {CART_ACTION * cart})"""


def create_workshop_task(*goals, cart=False):
    return load_task_from_text(build_domain(cart), PROBLEM, list(goals or GOALS))


load_workshop_task = cache(create_workshop_task)


def format_fetch_actions(part, location):
    steps = f"walk bench {location}", f"take {part} {location}", f"walk {location} bench"
    return [f"({step})" for step in (*steps, f"drop {part} bench")]


def observe_all(observer, lines):
    return [observer.observe(line) for line in lines][-1].posterior
