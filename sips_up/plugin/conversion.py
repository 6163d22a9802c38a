"""Conversion of a unified-planning problem to a ground task, and of its goals, actions and states."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Real
from operator import itemgetter
from os import PathLike
from typing import Any, Self

from unified_planning.exceptions import UPUsageError
from unified_planning.model import Fluent, FNode, Object, Problem, State
from unified_planning.plans import ActionInstance, Plan, SequentialPlan, TimeTriggeredPlan

from sips_up.errors import InputError
from sips_up.loading import Source, read_observations
from sips_up.loading.parsing.s_expressions import Node
from sips_up.loading.tasks import load_parsed_task
from sips_up.planning.observations import Observation, StateSeen
from sips_up.planning.tasks.goal_spaces import GoalSpace, Subsets
from sips_up.planning.tasks.task import Action, Atom, Task, format_atom
from sips_up.plugin.kinds import ProblemKindError
from sips_up.plugin.writer import ExpressionWriter, ProblemWriter

_MAX_CACHED_ACTIONS = 20_000


class Conversion:
    """Grounds a problem as the attribute `task`, and converts between unified-planning's objects and the task's."""

    def __init__(self, problem: Problem | Task, goals: Any = None, *, strict: bool = False) -> None:
        """Ground the unified-planning `problem` with the candidate `goals`, as `self.task`. A `Task` is used as it is.

        A goal is an expression, a list of expressions that must all hold, or PDDL text. `goals` may also be the path or
        the text of a goals file, or None for the problem's own goal; with a `Task`, it must be None or that task's
        goals. With `strict`, an action that reads a fluent with no value is inapplicable, whether or not the fluent is
        Boolean.
        """
        if not isinstance(problem, Problem | Task):
            type_name = type(problem).__name__
            raise ProblemKindError(f"expected a unified-planning Problem or a Task, not {type_name}")
        self._problem = problem
        self._action_name_cache: dict[tuple[str, tuple[FNode, ...]], str] = {}
        self._writer = ExpressionWriter(None if isinstance(problem, Task) else problem)
        if not isinstance(problem, Task):
            self.task = self._ground_problem(problem, goals, strict)
        elif goals is None or self._has_same_goals(problem, goals):
            self.task = problem
        else:
            raise InputError("goals differ from those of the Task; pass goals=None, or load the Task with these goals")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return this object itself, since a copy of the problem would not match the caller's expression objects."""
        return self

    def _ground_problem(self, problem: Problem, goals: Any, strict: bool) -> Task:
        """Return the ground task for `problem` and `goals` (None for its own goal), and set `has_undefined_values`.

        With `strict`, an action that reads a fluent with no value is inapplicable.
        """
        writer = ProblemWriter(problem, self._writer, strict)
        self.has_undefined_values = bool(writer.partial_fluents)
        if goals is None:
            goals = [self._convert_goal(writer.convert_conditions(problem.goals, {}))]
        elif isinstance(goals, str):
            goals = _create_source(goals, "goals")
        elif isinstance(goals, GoalSpace):
            goals = [self._convert_goal_space(goals)]
        elif isinstance(goals, Mapping):
            goals = dict(map(self._convert_goal_pair, goals.items()))
        elif not isinstance(goals, PathLike | Source):
            goals = map(self._convert_goal_entry, _ensure_iterable(goals))
        try:
            return load_parsed_task(writer.build_domain(), writer.build_problem(), goals)
        except InputError as error:
            if error.source == self._writer.source:  # the source is generated, so omit its line number
                raise type(error)(error.cause, error.source) from None
            raise

    def _has_same_goals(self, task: Task, goals: Any) -> bool:
        """Return whether `goals` are those of `task.goal_names`, in order. Raise `InputError` for one not in `task`."""
        goal_indices = [task.goal_place(str(self._convert_goal(goal))) for goal in _ensure_iterable(goals)]
        return tuple(task.goal_ids[index] for index in goal_indices) == task.goal_ids

    def _convert_goal_entry(self, goal: Any) -> Any:
        """Return `goal`, an item of a goal list, with its expressions converted to PDDL.

        It is a goal or a `GoalSpace`, alone or in a pair with its weight.
        """
        has_weight = isinstance(goal, list | tuple) and len(goal) == 2 and isinstance(goal[1], Real)
        if isinstance(goal[0] if has_weight else goal, GoalSpace):
            return (self._convert_goal_space(goal[0]), goal[1]) if has_weight else self._convert_goal_space(goal)
        return self._convert_goal_pair(goal) if has_weight else self._convert_goal(goal)

    def _convert_goal_space(self, goal_space: GoalSpace) -> GoalSpace:
        """Return `goal_space` with its formulas as PDDL text if it is a `Subsets`. Other spaces already yield text."""
        if type(goal_space) is not Subsets:
            return goal_space
        return Subsets([*map(self.goal_text, goal_space.formulas)], goal_space.sizes[0], goal_space.sizes[-1])

    def _convert_goal_pair(self, pair: Any) -> tuple[str, Any]:
        """Return `pair`, (goal, weight) or (name, goal), with its first item as text and any other goal as PDDL."""
        return self.goal_text(pair[0]), pair[1] if isinstance(pair[1], Real) else self._convert_goal(pair[1])

    def _convert_goal(self, goal: Any) -> str | Node:
        """Return `goal` (text, a fluent, an expression, or a list for a conjunction) as PDDL text or a syntax tree."""
        if isinstance(goal, str | Node):
            return goal
        if isinstance(goal, Fluent) and not goal.signature:
            goal = goal()
        if isinstance(goal, FNode):
            return self._writer.convert_expression(goal, {})
        if isinstance(goal, list | tuple):
            conjuncts = [self._convert_goal(conjunct) for conjunct in goal]
            if len(conjuncts) == 1:
                return conjuncts[0]
            conjunction = self._writer.create_conjunction(conjuncts)
            return str(conjunction) if any(isinstance(conjunct, str) for conjunct in conjuncts) else conjunction
        raise InputError(f"a goal must be an expression or PDDL text, not {type(goal).__name__}")

    def action_name(self, instance: ActionInstance) -> str:
        """Return the name of the task's action that corresponds to `instance`, such as "(move a b)"."""
        key = instance.action.name, instance.actual_parameters
        name = self._action_name_cache.get(key)
        if name is None:
            if len(self._action_name_cache) >= _MAX_CACHED_ACTIONS:
                self._action_name_cache.clear()
            arguments = [str(self._writer.convert_expression(value, {})) for value in key[1]]
            name = self._action_name_cache[key] = f"({' '.join([self._writer.actions[key[0]], *arguments])})"
        return name

    def goal_text(self, goal: Any) -> str:
        """Return `goal` (text, a fluent, an expression, or a list for a conjunction) as PDDL text."""
        return str(self._convert_goal(goal))

    def convert_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of `settings` with the values of `others`, `queries` and `believes` converted to PDDL."""
        converted_settings: dict[str, Any] = {
            name: [convert(value) for value in _ensure_iterable(settings[name])]
            for name, convert in (("others", self._convert_name), ("queries", self.goal_text))
            if name in settings
        }
        if isinstance(believed_problem := settings.get("believes"), Problem):
            problem_node = ProblemWriter(believed_problem, self._writer, strict=False).build_problem()[0]
            converted_settings["believes"] = Source(str(problem_node), f"problem '{believed_problem.name}'")
        return settings | converted_settings

    def _convert_name(self, element: Any) -> Any:
        """Return the PDDL name of `element`, which is an action, an object or its name. Other values are unchanged."""
        name, writer = getattr(element, "name", element), self._writer
        if not isinstance(name, str):
            return element
        is_object = isinstance(element, Object) or name not in writer.actions
        return (writer.objects if is_object else writer.actions)[name]

    def convert_new_objects(self, objects: Any, facts: Any) -> tuple[Any, list[str]]:
        """Return `objects` and `facts` for `Observer.add_objects`, with any `Object` or expression as PDDL text.

        `objects` is `Object`s, PDDL text, or a mapping from name to type name. `facts` is expressions or PDDL texts.
        """
        if not isinstance(objects, str | Mapping):
            object_list, writer = list(_ensure_iterable(objects)), self._writer
            if not all(isinstance(item, Object) for item in object_list):
                raise InputError(f"objects must be unified-planning Objects or PDDL text, got {object_list!r:.60}")
            objects = " ".join(f"{writer.objects[item.name]} - {writer.types[item.type.name]}" for item in object_list)
        return objects, [self.goal_text(fact) for fact in _ensure_iterable(facts)]

    def action_instance(self, action: int | str) -> ActionInstance:
        """Return a new `ActionInstance` for `action`, which is the index or the name of one of the task's actions."""
        ground_action = self._ground_actions_by_name[action] if isinstance(action, str) else self.task.actions[action]
        return ActionInstance(
            *self._resolve_atom((ground_action.schema, *ground_action.arguments), self._actions_by_name)
        )

    def observation(self, observation: Any) -> Observation | str:
        """Return `observation` (an action instance, a state or a line of text) in a form that an observer accepts."""
        if isinstance(observation, ActionInstance):
            return self.action_name(observation)
        if isinstance(observation, str | Observation):
            return observation
        if isinstance(observation, State):
            return self._convert_state(observation)
        type_name = type(observation).__name__
        raise InputError(f"an observation must be an ActionInstance, a State or text, not {type_name}")

    def observations(self, observations: Any) -> list[Observation | str]:
        """Return `observations` (a plan, a list, or a file's path or text) as a list of what an observer accepts."""
        if isinstance(observations, str):
            observations = _create_source(observations, "observations")
        if isinstance(observations, PathLike | Source):
            return list(read_observations(self.task, observations))
        if isinstance(observations, SequentialPlan):
            observations = observations.actions
        elif isinstance(observations, TimeTriggeredPlan):
            timed_actions = sorted(observations.timed_actions, key=itemgetter(0))
            observations = [f"{float(start):f}: {self.action_name(action)}" for start, action, _ in timed_actions]
        elif isinstance(observations, Plan):
            raise InputError(f"observations must be totally ordered; convert the {type(observations).__name__}")
        return [self.observation(observation) for observation in _ensure_iterable(observations)]

    def _convert_state(self, state: State) -> StateSeen:
        """Return `state` as a state observation, which is partial if `state` gives no value for some fact."""

        def get_observed_value(expression: FNode) -> FNode | None:
            """Return the value of `expression` in `state`, or None if it has none."""
            try:
                return state.get_value(expression)
            except UPUsageError:  # the state has no value for it, so it is unobserved
                return None

        task = self.task
        true_facts: list[int] = []
        false_facts: list[int] = []
        for fact, (expression, expected) in self._fact_expressions.items():
            if (value := get_observed_value(expression)) is not None:
                (true_facts if value == expected else false_facts).append(fact)
        fluent_values = (
            (index, get_observed_value(expression)) for index, expression in enumerate(self._fluent_expressions)
        )
        numbers = tuple((index, float(value.constant_value())) for index, value in fluent_values if value is not None)
        tokens = [task.facts[fact] for fact in true_facts]
        if len(true_facts) + len(false_facts) == len(task.facts):
            tokens.insert(0, ":state")
        else:
            tokens = [":seen", *tokens, *(f"(not {task.facts[fact]})" for fact in false_facts)]
        tokens += [f"(= {format_atom(task.fluents[index])} {value:.15g})" for index, value in numbers]
        text, is_partial = f"({' '.join(tokens)})", tokens[0] == ":seen"
        return StateSeen(text, tuple(true_facts), tuple(false_facts), numbers=numbers, partial=is_partial)

    @property
    def problem(self) -> Problem:
        """The unified-planning problem. It raises `InputError` if a `Task` was given instead."""
        if isinstance(self._problem, Task):
            raise InputError("a Task has no unified-planning fluents or actions; give a state as (:state ...) text")
        return self._problem

    @cached_property
    def _fact_expressions(self) -> dict[int, tuple[FNode, FNode]]:
        """For each observable fact's index, (fluent expression, the value of it that makes the fact true)."""
        manager, fact_expressions = self.problem.environment.expression_manager, {}
        for fact, atom in enumerate(self.task.atoms):
            if atom[0] in self._fluents_by_name:
                fluent, arguments = self._resolve_atom(atom, self._fluents_by_name)
                is_object = fluent.type.is_user_type()
                expected = manager.ObjectExp(arguments.pop()) if is_object else manager.TRUE()
                fact_expressions[fact] = manager.FluentExp(fluent, arguments), expected
        return fact_expressions

    @cached_property
    def _fluent_expressions(self) -> list[FNode]:
        """The unified-planning expression for each numeric fluent in `task.fluents`."""
        create_expression = self.problem.environment.expression_manager.FluentExp
        return [create_expression(*self._resolve_atom(term, self._fluents_by_name)) for term in self.task.fluents]

    @cached_property
    def _fluents_by_name(self) -> dict[str, Any]:
        """The problem's unified-planning fluents, by PDDL name."""
        return {self._writer.fluents[fluent.name]: fluent for fluent in self.problem.fluents}

    @cached_property
    def _actions_by_name(self) -> dict[str, Any]:
        """The problem's unified-planning action schemas, by PDDL name."""
        return {self._writer.actions[action.name]: action for action in self.problem.actions}

    @cached_property
    def _objects_by_name(self) -> dict[str, Any]:
        """The problem's unified-planning objects, by PDDL name."""
        return {self._writer.objects[item.name]: item for item in self.problem.all_objects}

    @cached_property
    def _ground_actions_by_name(self) -> dict[str, Action]:
        return {action.name: action for action in self.task.actions}

    def _resolve_atom(self, atom: Atom, definitions: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Return the fluent or action in `definitions` that `atom` names, and its arguments as objects or integers."""
        head, *arguments = atom
        return definitions[head], [
            self._objects_by_name[argument] if argument in self._objects_by_name else int(argument)
            for argument in arguments
        ]


def _create_source(text: str, name: str) -> Source:
    """Return `text` as a `Source` called `name`. Raise `InputError` if `text` is the path of an existing file."""
    if "(" not in text and os.path.isfile(text):  # noqa: PTH113 (never raises)
        raise InputError(f"a string for {name} is parsed as the file's text; pass Path({text!r})")
    return Source(text, name)


def _ensure_iterable(items: Any) -> Iterable[Any]:
    """Return `items`, wrapped in a list if it is a string, an observation or not iterable."""
    is_single_item = isinstance(items, str | Observation) or not isinstance(items, Iterable)
    return [items] if is_single_item else items
