"""Workloads that are small enough for `NUMBA_DISABLE_JIT=1`. Run as a script, it prints their results as JSON."""

import json

import numpy as np

from sips_up import recognize
from sips_up.compilation.decorators import get_python_function
from sips_up.planning.search.optimal import CostToGoSolver
from sips_up.planning.search.satisficing import create_satisficer, sample_plan
from sips_up.planning.search.stochastic_astar import create_astar, sample_astar_plan
from sips_up.planning.space import Space
from sips_up.planning.world.state import hash_state
from tests.planning.references import create_numeric_task, create_random_task
from tests.reference import load_task_from_text

DOMAIN = """(define (domain path) (:predicates (at ?c) (next ?a ?b))
  (:action move :parameters (?a ?b) :precondition (and (at ?a) (or (next ?a ?b) (next ?b ?a)))
    :effect (and (at ?b) (not (at ?a)))))"""
PROBLEM = """(define (problem fork) (:domain path) (:objects a b c d e f)
  (:init (at b) (next a b) (next b c) (next c d) (next d e) (next c f)))"""


def run_searches(task):
    """Run each search algorithm for each goal of `task`; return the plans, and the registry's states and hash table."""
    space = Space(task, ["add", "wary-ff", lambda _, facts, goal: len(facts)], megabytes=1)
    rng = np.random.default_rng(0)
    astar, satisficer = create_astar(space, rng), create_satisficer(space, rng, megabytes=1)
    plans = []
    for goal in range(len(task.goals)):
        estimators = [space.get_estimator(heuristic, goal) for heuristic in space.heuristics]
        plans += [sample_astar_plan(astar, space.initial, estimator, 0.3, 10)[0] for estimator in estimators]
        plans.append(sample_plan(satisficer, space.initial, goal, 50)[0])
        plans.append(CostToGoSolver(space, goal).find_cheapest_state(space.initial[None], [0.0])[1])
    registry = space.registry
    states = registry.states[: registry.usage["nodes"][0]]
    return [plans, states.tolist(), registry.hash_table[: registry.usage["slots"][0]].tolist()]


def compute_results():
    """Return whether kernels are compiled, and the posteriors and search results that must not depend on that."""
    task = load_task_from_text(DOMAIN, PROBLEM, ["(at a)", "(at e)", "(at f)"])
    return {
        "compiled": get_python_function(hash_state) is not hash_state,
        "posteriors": recognize(task, ["(move b c)", "(move c d)"]).posteriors.ravel().tolist(),
        "searches": [
            run_searches(search_task)
            for search_task in (create_random_task(4, offset=60), *map(create_numeric_task, (2, 3)))
        ],
    }


if __name__ == "__main__":
    print(json.dumps(compute_results()))
