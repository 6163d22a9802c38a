"""Reading observations and goals against a ground problem, and explaining why an action is inapplicable."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from functools import cache, partial
from typing import Any

from sips_up.errors import InputError, UnsupportedError
from sips_up.loading.compilers.additions import check_new_objects
from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.goals.reader import collect_goal_sets, locate_errors, read_goal, read_goal_list
from sips_up.loading.grounding.axioms import GroundCondition, build_condition
from sips_up.loading.grounding.concurrency import CONCURRENCY_UNSUPPORTED, check_goal_concurrency
from sips_up.loading.grounding.conditions import ConditionGrounder
from sips_up.loading.grounding.grounder import GroundProblem, ground_problem
from sips_up.loading.grounding.numeric import find_read_functions
from sips_up.loading.grounding.operators import find_required_constants
from sips_up.loading.observations import json_lines, perception
from sips_up.loading.observations.failures import read_failed_attempt
from sips_up.loading.observations.plans import parse_single_step
from sips_up.loading.observations.states import read_state_observation
from sips_up.loading.observations.utterances import read_utterance
from sips_up.loading.parsing.formulas import (
    Formula,
    Goal,
    Literal,
    Quantified,
    Relation,
    Schema,
    bind_formula,
    bind_term,
    collect_terms,
    compute_canonical_key,
    format_formula,
    format_term,
    join_formulas,
    split_formula,
)
from sips_up.loading.parsing.s_expressions import Node, format_arity_error, parse_source, quote_text, tokenize_line
from sips_up.loading.parsing.symbols import format_unknown_name
from sips_up.loading.sources import Source
from sips_up.planning.observations import ActionSeen, AnySeen, Observation, WaitSeen
from sips_up.planning.tasks.labels import normalise_label
from sips_up.planning.tasks.task import Additions, Condition, Task, format_atom

_MAX_CACHED_LINES, _MAX_CACHED_LINE_LENGTH = 20_000, 200
_create_tuple = tuple.__new__  # twice as fast as a named tuple's own constructor


def ground_task(lifted_task: LiftedTask, goals: Sequence[Goal]) -> Task:
    """Ground `lifted_task` and return it as a `Task` with `goals`."""
    problem = ground_problem(lifted_task, [lifted_task.compile_formula(goal.formula) for goal in goals])
    return PddlLanguage(problem, {}).build_task(goals)


def _check_labels(goals: Sequence[Goal], goal_ids: Sequence[int]) -> None:
    """Raise `InputError` if two of `goals` share a label but are not equivalent, as shown by different `goal_ids`."""
    id_by_label: dict[str, int] = {}
    for goal, goal_id in zip(goals, goal_ids, strict=True):
        if goal.label and id_by_label.setdefault(normalise_label(goal.label), goal_id) != goal_id:
            raise InputError(f"another goal is named {quote_text(goal.label)}", goal.source, goal.line)


def _cache_literals(ground_formula: Callable[[Formula], GroundCondition]) -> Callable[[Formula], GroundCondition]:
    """Return `ground_formula` memoised for literals, of which a long list of goals has few distinct ones."""
    ground_cached = cache(ground_formula)
    return lambda part: ground_cached(part) if type(part) is Literal else ground_formula(part)


class PddlLanguage:
    """The PDDL implementation of the `Language` protocol: the operations that need the lifted domain.

    `goal_indices` maps the canonical key of each goal to its first index in the task's list of goals.
    """

    def __init__(self, problem: GroundProblem, goal_indices: dict[Hashable, int]) -> None:
        """Build the lookup tables for reading observations and goals against the ground `problem`.

        `goal_indices` maps each goal's `compute_canonical_key` to its first index in `task.goal_names`.
        """
        self._problem, self._goal_indices = problem, goal_indices
        self._lifted_task = problem.grounder.lifted_task
        self.additions = self._lifted_task.additions
        self._schemas: dict[str, list[Schema]] = {}
        for schema in self._lifted_task.source_schemas:
            self._schemas.setdefault(schema.name, []).append(schema)
        self.action_names: Collection[str] = frozenset(self._schemas)
        indices_by_name: dict[str, list[int]] = {}
        for index, action in enumerate(problem.actions):
            indices_by_name.setdefault(action.name, []).append(index)
        self._actions_by_name = {name: (name, tuple(indices)) for name, indices in indices_by_name.items()}
        self._line_cache: dict[str, tuple[str, tuple[int, ...]]] = {}
        self._actions_by_schema: dict[str, list[int]] = {}
        facts = problem.grounder.facts
        self._atoms, self._rules = tuple(facts), tuple(problem.grounder.derived_facts.build_rules())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor's arguments, so that unpickling rebuilds the lookup tables."""
        return PddlLanguage, (self._problem, self._goal_indices)

    def __copy__(self) -> PddlLanguage:
        """Return a shallow copy that shares the lookup tables, which `__reduce__` would rebuild."""
        clone = object.__new__(PddlLanguage)
        vars(clone).update(vars(self))
        return clone

    @property
    def object_names(self) -> Collection[str]:
        return self._lifted_task.symbols.objects

    @property
    def action_parameters(self) -> dict[str, list[tuple[str, ...]]]:
        """By action name, the observable parameters of each schema of that name."""
        return {name: [schema.arguments for schema in schemas] for name, schemas in self._schemas.items()}

    def build_task_with_goals(self, texts: Iterable[Any]) -> Task:
        """Return a task with this ground problem and the goals `texts`, in any form that `read_goal_list` takes."""
        return self.build_task(read_goal_list(texts, self._lifted_task))

    def build_task_with_formulas(self, texts: Iterable[str]) -> Task:
        """Return a task whose goals are the state formulas `texts` as written.

        The formulas are not substituted for `<HYPOTHESIS>` in the problem's `:goal`.
        """
        formulas = []
        for text in texts:
            with locate_errors(f"query {quote_text(text)}", None):
                if not (root := parse_source(Source(text))):
                    raise InputError("the formula is empty")
                formula = self._lifted_task.parse_condition(root.create_node("and", *root.iterate_lists(0)))
            formulas.append(Goal(text, formula, f"query {quote_text(text)}", None))
        return self.build_task(formulas)

    def build_extended_task(self, additions: Additions, goals: Iterable[str]) -> Task:
        """Return the task ground again with the goal texts `goals`. Facts and actions get new indices.

        The objects, facts, forced fluents and believed `:init` in `additions` are added to the earlier ones.
        """
        if additions.objects:
            check_new_objects(" ".join(additions.objects), " ".join(additions.facts), self._lifted_task.symbols)
        all_additions = Additions._make(
            existing + added for existing, added in zip(self.additions, additions, strict=True)
        )
        lifted_task = LiftedTask(*self._lifted_task.files, all_additions)
        return ground_task(lifted_task, read_goal_list(goals, lifted_task))

    def build_task(self, goals: Sequence[Goal]) -> Task:
        """Return a task with this ground problem and `goals`. Equivalent ones share one entry of `task.goals`."""
        problem, language = self._problem, copy(self)
        index_by_key: dict[Hashable, int] = {}
        first_indices = [
            index_by_key.setdefault(compute_canonical_key(goal.formula, {}), i) for i, goal in enumerate(goals)
        ]
        id_by_index = {index: goal_id for goal_id, index in enumerate(index_by_key.values())}
        language._goal_indices = index_by_key
        _check_labels(goals, first_indices)
        grounder = problem.grounder.copy_for_extension()
        distinct_goals = self._ground_goals([goals[index] for index in id_by_index], grounder)
        derived_facts, base_facts = grounder.derived_facts, problem.grounder.derived_facts
        return Task(
            atoms=self._atoms,
            derived_count=len(derived_facts.definitions),
            rules=self._rules + tuple(derived_facts.build_rules(len(base_facts.definitions))),
            actions=problem.actions,
            initial=problem.initial_facts,
            static_atoms=frozenset(grounder.static_atoms),
            goals=tuple(distinct_goals),
            goal_names=tuple(goal.name for goal in goals),
            goal_ids=tuple(id_by_index[index] for index in first_indices),
            language=language,
            goal_derived_count=len(derived_facts.definitions) - len(base_facts.definitions),
            recursive_strata=tuple(derived_facts.strata),
            fluents=tuple(grounder.numeric_grounder.fluents),
            initial_values=problem.initial_values,
            products=tuple(derived_facts.products),
            goal_product_count=len(derived_facts.products) - len(base_facts.products),
            comparisons=derived_facts.list_comparisons(),
            uncertainty=problem.uncertainty,
            monitors=tuple(derived_facts.monitors.values()),
            user_labels=tuple(goal.label for goal in goals),
            goal_weights=tuple(goal.weight for goal in goals if goal.weight is not None),
            sets=collect_goal_sets(goals),
        )

    def _ground_goals(self, goals: Sequence[Goal], grounder: ConditionGrounder) -> list[Condition]:
        """Return the ground condition of each of `goals`, adding their derived facts to `grounder`.

        An unsatisfiable goal keeps its satisfiable conjuncts, and gets a fact that never holds.
        """
        lifted_task, problem, conditions = self._lifted_task, self._problem, []
        unread_functions = lifted_task.assigned_functions - problem.state_functions
        ground_part = _cache_literals(lambda part: grounder.ground_formula(part, {}))
        for goal in goals:
            formula = lifted_task.compile_formula(goal.formula)
            if unread_functions and (missing_functions := find_read_functions([formula]) & unread_functions):
                message = f"the task was ground without '{min(missing_functions)}', which nothing in it read"
                raise UnsupportedError(f"{message}; load it with this goal", goal.source, goal.line)
            # An unsatisfiable goal keeps its satisfiable conjuncts, which an agent may still pursue.
            with locate_errors(goal.source, goal.line, exempt_source=lifted_task.problem_name):
                parts = list(map(ground_part, split_formula(True, formula)))
            literals = frozenset[int]().union(*filter(None, parts))
            consistent_literals = frozenset(literal for literal in literals if ~literal not in literals)
            is_impossible = None in parts or consistent_literals != literals
            conditions.append(
                build_condition(
                    consistent_literals | grounder.derived_facts.build_false_condition()
                    if is_impossible
                    else consistent_literals
                )
            )
        if problem.overlap:
            literal_sets = (
                frozenset([*condition.positive, *(~fact for fact in condition.negative)]) for condition in conditions
            )
            check_goal_concurrency(problem.overlap, list(zip(goals, literal_sets, strict=True)), grounder.derived_facts)
        return conditions

    def read_observation(self, text: str, source: str | None = None, line: int | None = None) -> Observation | None:
        """Return the observation on the line `text`, located at `source` and `line`, or None if it holds none."""
        text = text.strip()
        cached_action = self._actions_by_name.get(text) or self._line_cache.get(text)
        if cached_action:
            return _create_tuple(ActionSeen, (*cached_action, source, line, ()))
        if text == "(--)":
            return WaitSeen(text, source, line)
        with locate_errors(source, line):
            observation = self._parse_line(text)
        if isinstance(observation, ActionSeen) and not observation.events and len(text) <= _MAX_CACHED_LINE_LENGTH:
            if len(self._line_cache) >= _MAX_CACHED_LINES:
                self._line_cache.clear()
            self._line_cache[text] = observation.text, observation.actions
        return observation and observation._replace(source=source, line=line)

    def _parse_line(self, text: str) -> Observation | None:
        """Return the observation in `text`, a JSON or plan line, without using the cache; None if it holds none."""
        if json_lines.is_json(text):
            text = json_lines.format_observation(json_lines.read_json(text))
        text, time = parse_single_step(text, self.action_names)
        if utterance := read_utterance(text):
            return utterance
        text = text.lower()
        if text in self._actions_by_name:
            return self._create_action_observation(text, time)
        root = parse_source(Source(text))
        if not root:
            return None
        if root.head:  # no outer brackets: "move a b" or "move(a, b)"
            argument_items = root[1] if len(root) == 2 and isinstance(root[1], Node) else root[1:]
            root[1:] = argument_items
            node = root
        elif len(root) > 1:
            raise InputError(f"{quote_text(root[1])} follows the observation; write one on each line")
        else:
            node = root.expect_list(root[0])
        return self._read_node(node, time)

    def _read_node(self, node: Node, time: float | None) -> Observation:
        """Return the observation for the parsed line `node`. `time` is its start time, or None if unknown.

        A well-typed action that grounding found unreachable gives an observation that matches no action.
        """
        if node.head in (":state", ":seen"):
            has_confidences = any(isinstance(item, str) for item in node[1:])
            read_state = perception.read_uncertain_state if has_confidences else read_state_observation
            return read_state(node, self._problem.grounder)
        if node.head == ":event":
            return perception.read_event(node, self._problem.grounder)
        if node.head == ":failed":
            read_action = partial(self._read_node, time=None)
            return read_failed_attempt(node, read_action, self._find_matching_schemas, self._problem.grounder)
        if node.head == ":any":
            return perception.read_alternatives(node, lambda part: self._read_node(part, time))
        if node == ["--"]:
            return WaitSeen()
        if not node:
            raise InputError("'()' names no action; write (--) if the agent did nothing")
        name = node.expect_word(node[0])
        if name not in self._schemas:
            raise InputError(
                format_unknown_name(
                    "action", name, [*self._schemas, ":state", ":seen", ":any", ":event", ":failed", ":said"]
                )
            )
        arguments = [node.expect_word(argument) for argument in node[1:]]
        text = format_atom((name, *arguments))
        if text in self._actions_by_name:
            return self._create_action_observation(text, time)
        self._find_matching_schemas(name, arguments)
        if any(map(perception.is_wildcard, arguments)):
            return self._create_wildcard_observation(text, name, arguments, time)
        if (name, *arguments) in self._problem.concurrent_only_actions:
            raise UnsupportedError(f"{text} is possible only during another action; {CONCURRENCY_UNSUPPORTED}")
        return ActionSeen(text, ())

    def _create_action_observation(self, name: str, time: float | None) -> ActionSeen:
        """Return the observation of the ground action `name` at the start `time`, or at an unknown time if None.

        It carries the timed events due by `time`, and excludes the variants of the action that wait for later ones.
        """
        indices, events = self._actions_by_name[name][1], self._problem.events
        if time is None or not events:
            return ActionSeen(name, indices)
        due_events = tuple(event for event_time, event in events if event_time <= time)
        later_time_facts = {event.marker_fact for _, event in events[len(due_events) :]}
        actions = self._problem.actions
        indices = tuple(index for index in indices if later_time_facts.isdisjoint(actions[index].precondition.negative))
        return ActionSeen(name, indices, events=due_events)

    def _create_wildcard_observation(self, text: str, name: str, arguments: list[str], time: float | None) -> AnySeen:
        """Return an observation of any ground action of the schema `name` that matches `arguments`, such as `? b`.

        `text` is the observation's line, and `time` its start time or None if unknown.
        """
        actions = self._problem.actions
        if (candidates := self._actions_by_schema.get(name)) is None:
            candidates = self._actions_by_schema[name] = [
                i for i, action in enumerate(actions) if action.schema == name
            ]
        names = dict.fromkeys(
            actions[index].name for index in perception.find_matching_actions(actions, candidates, arguments)
        )
        observations = [self._create_action_observation(action_name, time) for action_name in names]
        matching_actions = tuple(action for observation in observations for action in observation.actions)
        return AnySeen(
            text,
            matching_actions,
            (1.0,) * len(matching_actions),
            events=observations[0].events if observations else (),
        )

    def _find_matching_schemas(self, name: str, arguments: Sequence[str]) -> list[Schema]:
        """Return the schemas called `name` whose types admit `arguments`, or raise `InputError` if none does."""
        symbols, candidates = self._lifted_task.symbols, self._schemas[name]
        message = format_arity_error(name, len(candidates[0].arguments), len(arguments))
        matching_schemas = []
        for schema in candidates:
            if len(schema.arguments) == len(arguments):
                for argument, type_ in zip(
                    arguments, map(schema.parameters.__getitem__, schema.arguments), strict=True
                ):
                    if argument not in symbols.get_objects_of_type(type_) and argument[0] != "?":
                        message = symbols.describe_type_mismatch(argument, type_)
                        break
                else:
                    matching_schemas.append(schema)
        if not matching_schemas:
            raise InputError(message)
        return matching_schemas

    def find_unmet_precondition(self, action: str, state: Collection[int], values: Sequence[float] = ()) -> str:
        """Return in PDDL a precondition of the ground `action`, such as "(move a b)", that fails in `state`.

        `state` holds the indices of the true facts, and `values` the numeric fluents, or nothing if they are unknown.
        Of several schemas with that name, the one with the fewest failures is used. If no precondition fails, return
        the `always` constraint, or "" if there is none. Raise `InputError` if the arguments fit no schema.
        """
        name, *arguments = tokenize_line(action)[1:-1]
        lifted_task, grounder = self._lifted_task, self._problem.grounder
        true_atoms = {self._atoms[fact] for fact in state if fact < len(self._atoms)}
        fluents = grounder.numeric_grounder.fluents
        function_values = dict(lifted_task.initial_values)
        if len(values):
            function_values |= zip(fluents, map(float, values), strict=True)
            function_values = {
                term: value for term, value in function_values.items() if term not in fluents or not math.isnan(value)
            }
        state_grounder = ConditionGrounder(
            lifted_task, {}, true_atoms.union(grounder.static_atoms), {} if len(values) else fluents, function_values
        )
        failures = [
            self._list_unmet_preconditions(schema, arguments, state_grounder)
            for schema in self._find_matching_schemas(name, arguments)
        ]
        fewest_failures = min(failures, key=len)
        return fewest_failures[0] if fewest_failures else self._format_constraint()

    def _list_unmet_preconditions(
        self, schema: Schema, arguments: Sequence[str], state_grounder: ConditionGrounder
    ) -> list[str]:
        """Return in PDDL the preconditions of `schema` with `arguments` that fail in the state of `state_grounder`.

        The false ones come first, and then those that depend on numeric fluents of unknown value.
        """
        lifted_task = self._lifted_task
        binding = dict(zip(schema.arguments, arguments, strict=True))
        hidden_parameters = {name: type_ for name, type_ in schema.parameters.items() if name not in binding}
        parts = [
            bind_formula(part, binding) for phase in schema.phases for part in split_formula(True, phase.condition)
        ]
        if dependent_parts := [
            part for part in parts if any(term in hidden_parameters for term in collect_terms(part))
        ]:
            parts = [part for part in parts if part not in dependent_parts]
            parts.append(Quantified(False, hidden_parameters, join_formulas(True, dependent_parts)))
        ground_parts = [
            (format_formula(part), state_grounder.ground_formula(lifted_task.compile_formula(part), {}))
            for part in parts
        ]
        for call in () if hidden_parameters else find_required_constants(schema, lifted_task):
            term = bind_term(call, binding)
            is_defined_condition = state_grounder.ground_formula(
                lifted_task.compile_formula(Relation("=", term, term)), {}
            )
            ground_parts.insert(0, (f"(defined {format_term(term)})", is_defined_condition))
        return [text for text, condition in ground_parts if condition is None] + [
            text for text, condition in ground_parts if condition
        ]

    def _format_constraint(self) -> str:
        """Return the task's `always` constraint in PDDL, or "" if it has none."""
        constraint = self._lifted_task.source_constraint
        return f"(always {format_formula(constraint)})" if split_formula(True, constraint) else ""

    def get_object_types(self) -> dict[str, list[str]]:
        """Return for each object its declared type, followed by its supertypes other than `object`."""
        symbols = self._lifted_task.symbols
        types = {name: [object_type] for name, object_type in symbols.objects.items()}
        for type_ in symbols.subtypes:
            for name in symbols.get_objects_of_type((type_,)):
                types[name] += [type_] * (type_ not in (types[name][0], "object"))
        return types

    def find_goal_index(self, text: str, source: str | None = None, line: int | None = None) -> int:
        """Return the index in `goal_names` of the first goal equivalent to `text`, or raise `InputError`."""
        goal = read_goal(text, self._lifted_task, source, line)
        index = self._goal_indices.get(compute_canonical_key(goal.formula, {}))
        if index is None:
            raise InputError(f"{quote_text(goal.name)} is not among the candidate goals", source, line)
        return index
