"""Small stochastic and numeric tasks, and one agent model of each class."""

from functools import cache

from sips_up.agents import Agent, AgentModel, Boltzmann, FarSightedKind, Kind
from tests.reference import load_task_from_text

# The settings with which the forward filter is closest to exact.
EXACT_SETTINGS = {"complete": True, "runs": 3000, "negligible": 0, "budget_tail": 1e-5}


class CostSensitiveModel(AgentModel):
    """A model that weights actions by cost as well as result. With over three goals, it has no plan for the last."""

    def action_probabilities(self, situation):
        transitions = list(zip(situation.costs, situation.next_facts, strict=True))
        weights = [
            [(1 + 4 * facts.issuperset(goal.positive)) / (1 + cost) for cost, facts in transitions]
            for goal in situation.goals
        ]
        return [*weights[:-1], [0] * len(transitions)] if len(weights) > 3 else weights


def estimate_missing_facts(task, facts, goal):
    return 1.5 * len(set(goal.positive) - facts)


MODELS = {
    "replanning": Kind(2, 0.6, 0.8, "add", drop_prob=0.3),
    "python-heuristic": Kind(1, 0.5, 1.0, estimate_missing_facts, drop_prob=0.0),
    "far-sighted": FarSightedKind(progress=0.0),
    "boltzmann": Boltzmann(1.0),
    "optimal": Boltzmann(0.0),
    "python": CostSensitiveModel(),
}


def create_high_noise_agent(*model_names, **overrides):
    """Return an agent of the models `model_names`, with high rates of slips, pauses, and policy and goal changes."""
    rates = {"slip_prob": 0.15, "pause_prob": 0.1, "kind_change_prob": 0.3, "goal_change_prob": 0.4}
    return Agent(tuple(MODELS[name] for name in model_names), **rates | overrides)


@cache
def load_ferry_task(arrival_prob=0.6):
    """Return a task in which `row` succeeds with probability `arrival_prob`, and `walk` is deterministic."""
    domain = f"""(define (domain ferry) (:requirements :probabilistic-effects)
      (:predicates (at ?p) (water ?a ?b) (bridge ?a ?b))
      (:action row :parameters (?a ?b) :precondition (and (at ?a) (water ?a ?b))
        :effect (probabilistic {arrival_prob} (and (not (at ?a)) (at ?b))))
      (:action walk :parameters (?a ?b) :precondition (and (at ?a) (bridge ?a ?b))
        :effect (and (not (at ?a)) (at ?b))))"""
    problem = """(define (problem crossing) (:domain ferry) (:objects west isle east town)
      (:init (at west) (water west isle) (water isle west) (water isle east) (water east isle)
             (bridge west town) (bridge town west))
      (:goal (at east)))"""
    return load_task_from_text(domain, problem, ["(at isle)", "(at east)", "(at town)"])


@cache
def load_camp_task():
    """Return a task whose actions change only numeric fluents."""
    domain = """(define (domain camp) (:requirements :numeric-fluents) (:functions (wood) (water))
      (:action chop :precondition (< (wood) 10) :effect (increase (wood) 1.5))
      (:action draw :precondition (< (water) 10) :effect (increase (water) 1)))"""
    problem = """(define (problem night) (:domain camp) (:init (= (wood) 0) (= (water) 0))
      (:goal (>= (wood) 6)))"""
    return load_task_from_text(domain, problem, ["(>= (wood) 6)", "(>= (water) 4)"])
