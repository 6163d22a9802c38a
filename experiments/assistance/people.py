"""Simulated people. They follow scripted routines, and share no planner or model with the recogniser.

Each handles items in a fixed random order, which is seldom optimal, and takes a random action at `SLIP_RATE`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import override

import numpy as np

from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Atom, Task
from sips_up.planning.world.state import State, get_fluent_values, unpack

SLIP_RATE = 0.05
WAIT = "(--)"
_MAX_WAIT_STEPS = 3  # steps that a cook waits for an item that the robot holds, before fetching another
_RECIPES = {
    "tea": {"mug": 1, "teabag": 1, "milk": 1, "water": 1},
    "coffee": {"mug": 1, "beans": 1, "milk": 1, "water": 1},
    "porridge": {"bowl": 1, "oats": 2, "milk": 1, "water": 2},
    "omelette": {"pan": 1, "egg": 3, "butter": 1},
    "pancakes": {"pan": 1, "bowl": 1, "egg": 1, "flour": 1, "milk": 1},
    "french-toast": {"pan": 1, "egg": 1, "bread": 2, "butter": 1},
}


class Scene:
    """The true state of a simulated environment, which `take` advances."""

    def __init__(self, space: Space) -> None:
        """Start at the initial state of `space`, the state space of the simulated task."""
        self.task, self._space = space.task, space
        self._set_state(space.initial)

    def possible(self, actor_name: str) -> list[str]:
        """Return the names of the applicable actions whose first argument is `actor_name`."""
        return [name for name, (actor, _) in self._successors.items() if actor == actor_name]

    def take(self, action: str) -> None:
        """Apply the applicable action named `action`; `WAIT` leaves the state unchanged."""
        if action != WAIT:
            self._set_state(self._successors[action][1])

    def reached(self, goal: int) -> bool:
        """Return whether the positive facts of `task.goals[goal]` hold in the current state."""
        return self._facts.issuperset(self.task.goals[goal].positive)

    def find_last_arguments(self, *prefix: str) -> list[str]:
        """Return the last argument of each true atom whose predicate and other arguments equal `prefix`.

        For example, the `prefix` ("holding", "robot") gives the items that the robot holds.
        """
        return [atom[-1] for atom in self.atoms if atom[:-1] == prefix]

    def _set_state(self, state: State) -> None:
        """Make `state` current, and recompute its atoms, fluent values and successors."""
        task, self.state = self.task, state
        self._facts = unpack(task, state)
        self.atoms: list[Atom] = [task.atoms[fact] for fact in sorted(self._facts)]
        self.fluent_values = dict(zip(task.fluents, get_fluent_values(task, state).tolist(), strict=True))
        transitions, successors = self._space.get_successors(state)
        actions = [task.actions[index] for index in transitions["action"][1:]]
        pairs = zip(actions, successors[1:], strict=True)
        self._successors = {action.name: (action.arguments[0], successor) for action, successor in pairs}


class Person(ABC):
    """A scripted person who pursues `task.goals[goal]`; with `is_helper`, a robot that knows that goal and routine."""

    actor_names: tuple[str, str]  # of the person and of the robot

    def __init__(self, task: Task, goal: int, seed: Sequence[int], is_helper: bool = False) -> None:
        """Pursue `task.goals[goal]`, with random draws from `seed`. With `is_helper`, act as the robot instead."""
        self.rng, self.is_helper = np.random.default_rng(seed), is_helper
        self.actor, self.partner = self.actor_names[::-1] if is_helper else self.actor_names
        self.goal_atoms = [task.atoms[fact] for fact in task.goals[goal].positive]

    def act(self, scene: Scene) -> str:
        """Return the name of the next action in `scene`, without applying it.

        It comes from `choose_action` or, with probability `SLIP_RATE` unless `is_helper`, is a random applicable
        action.
        """
        slip_draw, action_draw = self.rng.random(2)
        applicable_actions = scene.possible(self.actor)
        if slip_draw < SLIP_RATE and not self.is_helper:
            return applicable_actions[int(action_draw * len(applicable_actions))]
        return self.choose_action(scene)

    @abstractmethod
    def choose_action(self, scene: Scene) -> str:
        """Return the name of the action that the scripted routine takes next in `scene`, with no random slip."""

    def sample_order(self, items: Sequence[str]) -> list[str]:
        """Return a random permutation of `items`. A helper with the same seed gets the reverse order."""
        return self.rng.permutation(items).tolist()[:: -1 if self.is_helper else 1]


class Cook(Person):
    """A person who fetches a dish's missing ingredients. Half of cooks rely on the items that the robot holds."""

    actor_names = "person", "robot"

    def __init__(self, task: Task, goal: int, seed: Sequence[int], is_helper: bool = False) -> None:
        """Cook the dish of `task.goals[goal]`, as the robot if `is_helper`.

        `seed` determines the order of the ingredients, and whether the cook relies on items that the partner holds.
        """
        super().__init__(task, goal, seed, is_helper)
        self.dish = self.goal_atoms[0][1]
        self.recipe = _RECIPES[self.dish]
        self.item_order = self.sample_order(list(self.recipe))
        self.is_attentive, self.wait_count = self.rng.random() < 0.5 or is_helper, 0
        self.storage_locations = {atom[1]: atom[2] for atom in task.static_atoms if atom[0] == "kept"}

    @override
    def choose_action(self, scene: Scene) -> str:
        """Return the name of the next action in `scene` toward laying out the ingredients and making the dish.

        A helper only fetches ingredients. The result is `WAIT` if there is nothing to do.
        """
        actor = self.actor
        (current_location,) = scene.find_last_arguments("at", self.actor)
        values = scene.fluent_values

        def walk_or_act(location: str, action: str) -> str:
            """Return `action` if the cook is at `location`, or else the action that walks there."""
            return action if current_location == location else f"(walk {actor} {current_location} {location})"

        missing_counts = {item: self.recipe.get(item, 0) - values["laid-out", item] for item in self.storage_locations}
        for item in scene.find_last_arguments("holding", actor):
            if missing_counts[item] > 0 and values["room",] >= 1:
                return walk_or_act("counter", f"(lay-out {actor} {item})")
            return walk_or_act(
                self.storage_locations[item], f"(put-away {actor} {item} {self.storage_locations[item]})"
            )
        incoming_items = scene.find_last_arguments("holding", self.partner) * (
            self.is_attentive and self.wait_count < _MAX_WAIT_STEPS
        )
        candidates = [
            (self.storage_locations[item], f"(take {actor} {item} {self.storage_locations[item]})")
            if item != "water"
            else None
            for item in self.item_order
            if item == "water" or (missing_counts[item] > incoming_items.count(item) and values["stock", item])
        ]
        subtasks = [
            subtask for subtask in (subtask or self._find_water_subtask(scene) for subtask in candidates) if subtask
        ]
        if values["room",] < 1 and max(missing_counts.values()) > 0:
            return walk_or_act(
                "counter", f"(pick-up {actor} {min(sorted(missing_counts), key=missing_counts.__getitem__)})"
            )
        if subtasks:
            return walk_or_act(*min(subtasks, key=lambda subtask: subtask[0] != current_location))
        if self.is_helper:
            return WAIT
        if max(missing_counts.values()) <= 0:
            return walk_or_act("counter", f"(make-{self.dish} {actor})")
        self.wait_count += current_location == "counter"
        return walk_or_act("counter", WAIT)

    def _find_water_subtask(self, scene: Scene) -> tuple[str, str] | None:
        """Return the location and the action name of the next step toward boiled water in `scene`.

        Return None if enough water is boiled, or if `is_helper`, since only the person uses the kettle.
        """
        if self.is_helper:
            return None
        if scene.fluent_values["cups-of-water",] < self.recipe["water"]:
            return "sink", f"(fill-kettle {self.actor})"
        return None if ("boiled",) in scene.atoms else ("sink", f"(boil {self.actor})")


class Host(Person):
    """A person who visits the fixtures and brings items to the table. Half of hosts carry at most three at a time."""

    actor_names = "actor", "helper"

    def __init__(self, task: Task, goal: int, seed: Sequence[int], is_helper: bool = False) -> None:
        """Set the table with the items of `task.goals[goal]`, as the robot if `is_helper`.

        `seed` determines the order of the items and locations, and how many items the host carries at once.
        """
        super().__init__(task, goal, seed, is_helper)
        self.table, self.items = (self.goal_atoms[0][2], self.sample_order([atom[1] for atom in self.goal_atoms]))
        self.location_order = self.sample_order(sorted({atom[2] for atom in task.atoms if atom[0] == "next-to"}))
        self.carry_capacity = 3 if self.rng.random() < 0.5 and not is_helper else len(self.items)

    @override
    def choose_action(self, scene: Scene) -> str:
        """Return the name of the next action in `scene` toward bringing the items to the table, or a wait."""
        actor, (current_location,) = self.actor, scene.find_last_arguments("next-to", self.actor)
        held_items = [item for item in scene.find_last_arguments("holding", actor) if item in self.items]
        if held_items and current_location == self.table:
            return f"(put {actor} {held_items[0]} {current_location})"
        item_locations = {
            name: location for name in self.items for location in scene.find_last_arguments("placed", name)
        }
        item_locations = {name: location for name, location in item_locations.items() if location != self.table}
        if item_locations and len(held_items) < self.carry_capacity:
            item = min(
                item_locations,
                key=lambda name: (
                    item_locations[name] != current_location,
                    self.location_order.index(item_locations[name]),
                ),
            )
            if item_locations[item] != current_location:
                return f"(move {actor} {current_location} {item_locations[item]})"
            item_above = {atom[2]: atom[1] for atom in scene.atoms if atom[0] == "stacked"}
            while item in item_above:
                item = item_above[item]
            return f"(grab {actor} {item} {current_location})"
        return f"(move {actor} {current_location} {self.table})" if held_items else f"(wait {actor})"
