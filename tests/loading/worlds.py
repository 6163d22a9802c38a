"""Small PDDL domains, problems and helpers that the loading and plugin tests share."""

from tests.reference import apply_action, find_applicable_actions, load_task_from_text

DOMAIN = """(define (domain post)
  (:requirements :strips :typing :negative-preconditions)
  (:types town parcel)
  (:predicates (at ?t - town) (road ?a ?b - town)
               (lies ?p - parcel ?t - town) (held ?p - parcel))
  (:action drive
    :parameters (?from ?to - town)
    :precondition (and (at ?from) (road ?from ?to))
    :effect (and (not (at ?from)) (at ?to)))
  (:action load
    :parameters (?p - parcel ?t - town)
    :precondition (and (at ?t) (lies ?p ?t) (not (held ?p)))
    :effect (and (held ?p) (not (lies ?p ?t)))))
"""
PROBLEM = """(define (problem round) (:domain post)
  (:objects ash birch cedar isle - town
            letter crate - parcel)
  (:init (at ash) (lies letter birch) (lies crate isle)
         (road ash birch) (road birch ash) (road ash cedar) (road cedar ash))
  (:goal (held letter)))
"""
GOALS = "(held letter)\n(at cedar)\n"

# A domain with every ADL form of condition and effect.
ADL_DOMAIN = """(define (domain manor)
  (:requirements :adl :action-costs)
  (:types room thing - object lamp key - thing)
  (:constants hall - room)
  (:predicates (in ?r - room) (door ?a ?b - room) (locked ?r - room) (damp ?r - room)
               (at ?t - thing ?r - room) (has ?t - thing) (lit ?l - lamp)
               (opens ?k - key ?r - room) (alarm))
  (:functions (total-cost) (length ?r - room))
  (:action walk
    :parameters (?a ?b - room)
    :precondition (and (in ?a) (not (= ?a ?b)) (or (door ?a ?b) (door ?b ?a))
                       (imply (locked ?b) (exists (?k - key) (and (has ?k) (opens ?k ?b)))))
    :effect (and (not (in ?a)) (in ?b) (increase (total-cost) (length ?b))
                 (forall (?l - lamp) (when (and (has ?l) (damp ?b)) (not (lit ?l))))))
  (:action take
    :parameters (?t - thing ?r - room)
    :precondition (and (in ?r) (at ?t ?r) (not (and (alarm) (not (= ?r hall)))))
    :effect (and (has ?t) (not (at ?t ?r)) (increase (total-cost) 2)))
  (:action drop-all
    :parameters (?r - room)
    :precondition (and (in ?r) (not (damp ?r)))
    :effect (forall (?t - thing) (when (has ?t) (and (at ?t ?r) (not (has ?t))))))
  (:action flick
    :parameters (?l - lamp)
    :precondition (has ?l)
    :effect (and (when (lit ?l) (not (lit ?l))) (when (not (lit ?l)) (lit ?l))))
  (:action ring
    :parameters ()
    :precondition (forall (?l - lamp) (or (lit ?l) (not (has ?l))))
    :effect (and (when (in hall) (alarm)) (when (not (in hall)) (not (alarm))))))
"""
ADL_PROBLEM = """(define (problem night) (:domain manor)
  (:objects study cellar attic - room oil wax - lamp brass - key)
  (:init (in hall) (door hall study) (door cellar hall) (door study attic) (door hall hall)
         (locked attic) (damp cellar) (opens brass attic)
         (at oil hall) (at wax attic) (at brass cellar) (= (total-cost) 0)
         (= (length hall) 1) (= (length study) 3) (= (length cellar) 4) (= (length attic) 5))
  (:goal (or (alarm) (exists (?l - lamp) (and (lit ?l) (not (has ?l))))))
  (:metric minimize (total-cost)))
"""


def load_post_task(domain=DOMAIN, problem=PROBLEM, goals=GOALS):
    return load_task_from_text(domain, problem, goals)


def replace_first(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def get_ground_components(task):
    """Return the parts of `task` that must be equal for two tasks to count as the same."""
    return task.facts, task.actions, task.rules, task.initial, task.static, task.goals


def replay_plan(task, lines):
    """Return the state after the actions in `lines`, asserting that each is applicable."""
    state = task.initial
    for line in lines:
        candidates = set(task.language.read_observation(line).actions) & set(find_applicable_actions(task, state))
        assert candidates, line
        state = apply_action(task, state, min(candidates))
    return state
