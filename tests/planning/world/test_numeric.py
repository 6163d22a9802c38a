"""The compiled successors of numeric tasks, against unified-planning's simulator."""

import random
from itertools import product

import pytest
from unified_planning.engines.sequential_simulator import UPSequentialSimulator
from unified_planning.io import PDDLReader

from sips_up.planning.space import Space
from sips_up.planning.tasks.task import format_atom
from sips_up.planning.world.state import get_fluent_values, unpack
from tests.reference import load_task_from_text

DOMAIN = """(define (domain tanks)
  (:requirements :typing :numeric-fluents :conditional-effects :disjunctive-preconditions
    :negative-preconditions :equality)
  (:types tank) (:predicates (sealed ?t - tank))
  (:functions (level ?t - tank) (size ?t - tank) (rate))
  (:action fill :parameters (?t - tank)
    :precondition (and (not (sealed ?t)) (<= (+ (level ?t) (rate)) (size ?t)))
    :effect (and (increase (level ?t) (rate)) (when (> (level ?t) 4) (sealed ?t))))
  (:action swap :parameters (?a ?b - tank)
    :precondition (and (not (= ?a ?b)) (not (= (level ?a) (level ?b))))
    :effect (and (assign (level ?a) (level ?b)) (assign (level ?b) (level ?a))))
  (:action drain :parameters (?t - tank)
    :precondition (or (sealed ?t) (> (* (level ?t) (rate)) 3))
    :effect (and (not (sealed ?t)) (decrease (level ?t) (/ (level ?t) 2))))
  (:action open :parameters () :precondition (< (rate) 2) :effect (increase (rate) 0.25))
  (:action shut :parameters () :precondition (>= (rate) 1.5) :effect (assign (rate) 0.5)))"""
PROBLEM = """(define (problem two) (:domain tanks) (:objects a b - tank)
  (:init (= (level a) 1) (= (level b) 5) (= (size a) 6) (= (size b) 9) (= (rate) 1))
  (:goal (> (level a) 5)))"""


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_random_walk_with_all_numeric_effects_matches_the_simulator():
    space = Space(load_task_from_text(DOMAIN, PROBLEM, ["(> (level a) 5)"]), megabytes=1)
    task, problem = space.task, PDDLReader().parse_problem_string(DOMAIN, PROBLEM)
    simulator = UPSequentialSimulator(problem, error_on_failed_checks=False)
    actions = {
        format_atom((action.name, *map(str, arguments))): (action, arguments)
        for action in problem.actions
        for arguments in product(*(problem.objects(parameter.type) for parameter in action.parameters))
    }
    fluents = {(node.fluent().name, *map(str, node.args)): node for node in problem.initial_values}
    rng, state, simulator_state = random.Random(0), space.initial, simulator.get_initial_state()
    for _ in range(120):
        values = {atom: simulator_state.get_value(node).constant_value() for atom, node in fluents.items()}
        assert unpack(task, state) == {fact for fact, atom in enumerate(task.atoms) if values[atom]}
        assert get_fluent_values(task, state).tolist() == pytest.approx([values[fluent] for fluent in task.fluents])
        transitions, targets = space.get_successors(state)
        action_names = [task.actions[action].name for action in transitions["action"][1:]]
        assert set(action_names) == {
            name for name in actions if simulator.is_applicable(simulator_state, *actions[name])
        }
        index = rng.randrange(len(action_names))
        state = targets[index + 1]
        simulator_state = simulator.apply(simulator_state, *actions[action_names[index]])
