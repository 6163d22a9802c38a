"""The inputs of the fixtures in `data`. Editing a scenario invalidates its fixture."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

from sips_up import Source, load_task, pddl, restore
from sips_up.agents import Agent, Boltzmann, FarSightedKind, Kind

DATA_DIRECTORY = Path(__file__).with_name("data")


class Scenario(NamedTuple):
    """A step is an observation line, or the name of an observer method and its arguments."""

    problem: tuple  # the names of a bundled domain and problem
    steps_before_save: list
    steps_after_restore: list
    settings: dict = {}  # noqa: RUF012
    goals: list | None = None  # replaces the bundled goals
    problem_text: str | None = None  # replaces the bundled problem

    def load_task(self):
        domain, problem, goals = pddl.problem_files(*self.problem)
        problem = Source(self.problem_text) if self.problem_text else problem
        return load_task(domain, problem, self.goals or goals)


def apply_step(observer, step):
    if isinstance(step, str):
        observer.observe(step)
    else:
        getattr(observer, step[0])(*step[1:])


def read_checkpoint_json(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def count_missing_facts(task, facts, goal):
    return len(set(goal.positive) - facts)


def score_uniformly(words, descriptions):
    return [0.0] * len(descriptions)


def build_python_agent():
    """Return an agent that no file can store, with one policy of each built-in class."""
    return Agent((Kind(heuristic=count_missing_facts), Boltzmann()), far_sighted=FarSightedKind())


# Every key has a non-default value, and within a mapping no two values are equal, so that a reader
# or writer that swaps two keys is detected.
CUSTOM_AGENT = {
    "kinds": [
        {"failures": 3, "continue_prob": 0.9, "search_noise": 0.25, "heuristic": "ff"}
        | {"drop_prob": 0.6, "weight": 0.8, "most_successors": 50}
    ],
    "slip_prob": 0.04,
    "kind_change_prob": 0.2,
    "fickle_prior": 0.45,
    "goal_change_prob": 0.07,
    "respect_costs": False,
    "far_sighted": {"weight": 0.5, "leanings": [1.1, 1.2, -0.3, -2.4, -0.5], "progress": 0.15},
    "confusion": {"prior": 0.12, "start_prob": 0.02, "end_prob": 0.3},
    "report": {"sharpness": 0.85, "lapse": 0.06},
    "pause_prob": 0.01,
    "dispositions": [
        {"goal_change": 0.0, "weight": 0.7},
        {"goal_change": 0.9, "weight": 0.3, "likelihood": 0.8, "next_step": 0.1, "plan_share": 0.2}
        | {"arrival": 0.4, "waste": 0.5, "fresh_waste": 0.6, "dead_end": 0.7, "bias": -0.05},
    ],
    "hopeless_discount": 0.65,
    "world_sense": {"weight": 0.35, "temperature": 0.75, "out_of_reach": 0.05},
    "weigh_choices": True,
}
CUSTOM_SETTINGS = {
    "complete": True,
    "seed": 7,
    "prior": [5, 4, 3, 2, 1],
    "unlisted_prior": 0.1,
    "plans": 9,
    "worlds": 40,
    "shortlist": 50,
    "weights": {"lookalike": 0.05, "trusting": 0.04, "wary": 0.2, "strays": 3.0},
    "runs": 4,
    "negligible": 0.03,
    "budget_tail": 0.1,
    "states": 5,
    "megabytes": 2,
}
GENERATE_SETTINGS = {"candidates": 2, "observed": [100], "seed": 3, "tolerance": 0.5}

BLOCKS = "block-words", "stone"
KITCHEN = "kitchen", "breakfast"
PLAYROOM = "sally-anne", "playroom"
BLOCK_PLAN = ["(lift-off n e)", "(lay n)", "(lift r)", "(lay-on r e)", "(lift o)", "(lay-on o r)"]
BLOCK_PAIRS = "(:each (?a ?b - letter) (and (not (= ?a ?b)) (on ?a ?b)))"
PLAYROOM_TEMPLATE = """(define (problem playroom) (:domain sally-anne)
  (:objects basket rug door window box - spot marble doll - toy)
  (:init (at door) (beside basket rug) (beside rug door) (beside door window) (beside window box)
    (beside rug basket) (beside door rug) (beside window door) (beside box window) {}))"""
PLAYROOM_PLAN = ["(walk door rug)", "(walk rug basket)"]

SCENARIOS = {
    "plain": Scenario(BLOCKS, BLOCK_PLAN[:3], BLOCK_PLAN[3:]),
    "no-observations": Scenario(PLAYROOM, [], PLAYROOM_PLAN),
    "gaps": Scenario(BLOCKS, BLOCK_PLAN[0:4:3], BLOCK_PLAN[5:], {"gaps": True, "states": 4}),
    "missed-action": Scenario(PLAYROOM, PLAYROOM_PLAN[1:], ["(take doll basket)"]),
    "ambiguous-actions": Scenario(
        PLAYROOM, ["(--)", "(:any 0.7 (walk door rug) 0.3 (walk door window))", "(walk ? ?)"], ["(take doll basket)"]
    ),
    "noisy-states": Scenario(
        PLAYROOM,
        ["(:state (at rug) (in marble box))", "(:seen 0.8 (at basket) (not (at door)))"],
        ["(:seen (holding doll))"],
        {"flip": {"at": 0.1, "*": 0.05}, "states": 4},
    ),
    "hidden-facts": Scenario(
        PLAYROOM,
        [*PLAYROOM_PLAN, "(:seen (in doll basket))"],
        ["(take marble basket)"],
        problem_text=PLAYROOM_TEMPLATE.format("(oneof (in marble basket) (in marble box)) (unknown (in doll basket))"),
    ),
    "false-belief": Scenario(
        PLAYROOM,
        [*PLAYROOM_PLAN, "(:failed (take marble basket))"],
        ["(walk basket rug)", "(walk rug door)"],
        {"believes": Source(PLAYROOM_TEMPLATE.format("(in marble basket) (in doll box)"))},
    ),
    "events": Scenario(
        PLAYROOM,
        ["(walk door rug)", "(:event (beside rug box) (not (in doll basket)) (in doll door))"],
        ["(walk rug box)", "(take marble box)"],
    ),
    "other-agents": Scenario(
        KITCHEN,
        ["(lay-out robot egg)", "(walk person counter pantry)", "(take person bread pantry)"],
        ["(walk robot counter pantry)", "(walk person pantry counter)"],
        {"others": "robot"},
    ),
    "many-goals": Scenario(
        BLOCKS,
        BLOCK_PLAN[:3],
        BLOCK_PLAN[3:5],
        goals=[BLOCK_PAIRS, "(:each (?a ?b - letter) (and (not (= ?a ?b)) (base ?a) (on ?b ?a)))"],
    ),
    "listed-subsets": Scenario(
        BLOCKS, BLOCK_PLAN[:3], BLOCK_PLAN[3:5], goals=["(:subsets 1 2 (on r e) (on o r) (on n o))"]
    ),
    "sampled-subsets": Scenario(
        BLOCKS, [*BLOCK_PLAN[:2], ("weigh", [2, 1] * 28)], BLOCK_PLAN[2:4], goals=[f"(:subsets 1 3 {BLOCK_PAIRS})"]
    ),
    "utterances": Scenario(PLAYROOM, ['(:said "Where is my doll?")', "(walk door rug)"], ['(:said "The marble")']),
    "changed-goals": Scenario(
        PLAYROOM,
        ["(walk door rug)", ("add_goal", "exit: (at window)", 0.2), ("remove_goal", "marble")],
        ["(walk rug basket)", ("add_goal", "(at basket)")],
    ),
    "added-objects": Scenario(
        PLAYROOM,
        ["(walk door rug)", ("add_objects", "ball - toy", "(in ball rug)"), ("add_goal", "(holding ball)")],
        ["(take ball rug)"],
    ),
    "external-evidence": Scenario(
        PLAYROOM, ["(walk door rug)", ("weigh", [3, 1])], [("add_goal", "(at basket)"), "(--)"]
    ),
    "temporal-goals": Scenario(
        PLAYROOM,
        [*PLAYROOM_PLAN, "(take doll basket)"],
        ["(walk basket rug)", "(walk rug door)"],
        goals=[
            "(sometime (and (holding doll) (sometime (holding marble))))",
            "(and (holding doll) (always (not (at window))))",
            "(and (at door) (sometime (at basket)))",
        ],
    ),
    "numeric-fluents": Scenario(
        ("watering", "allotment"),
        ["(draw shed)", "(draw shed)", "(:seen (= (in-can) 2.8))"],
        ["(walk shed gate)", "(walk gate lawn)"],
        {"reading_sd": 0.4},
    ),
    "timed-literals": Scenario(
        ("couriers", "clinic"),
        ["0: (drive tortoise hall ward) [20]", "61: (load tortoise sample ward) [10]"],
        ["72: (drive tortoise ward hall) [20]", "93: (drive tortoise hall lab) [30]"],
    ),
    "explain": Scenario(PLAYROOM, PLAYROOM_PLAN, ["(take doll basket)"], {"explain": True}),
    "human-agent": Scenario(BLOCKS, BLOCK_PLAN[:2], BLOCK_PLAN[2:4], {"agent": "human"}),
    "custom-settings": Scenario(BLOCKS, BLOCK_PLAN[:2], BLOCK_PLAN[2:4], CUSTOM_SETTINGS | {"agent": CUSTOM_AGENT}),
    "python-agent": Scenario(
        PLAYROOM, PLAYROOM_PLAN[:1], PLAYROOM_PLAN[1:], {"agent": build_python_agent(), "scorer": score_uniformly}
    ),
    # The limit is never reached, so the posteriors are deterministic.
    "time-limit": Scenario(PLAYROOM, PLAYROOM_PLAN[:1], PLAYROOM_PLAN[1:], {"time_limit": 60.0}),
    # Written by `sips-up infer DOMAIN PROBLEM GOALS - --checkpoint FILE`.
    "stream": Scenario(PLAYROOM, [*PLAYROOM_PLAN, ("weigh", [2, 1])], ["(take doll basket)"]),
}


def restore_observer(name, path=None):
    """Restore the checkpoint of scenario `name`, from `path` or else from its fixture."""
    scenario = SCENARIOS[name]
    python_settings = scenario.settings if name == "python-agent" else {}
    path = path or DATA_DIRECTORY / "checkpoints" / f"{name}.checkpoint"
    return restore(scenario.load_task(), path, **python_settings)


def describe_observer(observer):
    """Return the public state of `observer` as JSON values."""
    return {
        "goals": list(observer.task.goal_names),
        "labels": list(observer.task.labels),
        "observation_count": observer.observation_count,
        "prior": observer.prior.tolist(),
        "posterior": observer.posterior.tolist(),
        "log_marginal_likelihood": observer.log_marginal_likelihood,
    }
