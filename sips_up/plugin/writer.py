"""Conversion of a unified-planning problem to the syntax trees that `sips_up.loading` parses PDDL files into.

unified-planning's `PDDLWriter` is not used: it enumerates every atom, stores them all in the problem, and renames words
such as `at`, which users' goals and observations then could not use.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, product
from typing import Any

from unified_planning.model import (
    DurativeAction,
    Effect,
    Fluent,
    FNode,
    InstantaneousAction,
    OperatorKind,
    Problem,
    SensingAction,
    Type,
)

from sips_up.errors import InputError, LimitError
from sips_up.loading import Source, limits
from sips_up.loading.parsing.s_expressions import Node, create_empty_node
from sips_up.loading.parsing.symbols import NUMBER_TYPES
from sips_up.plugin.kinds import ProblemKindError

_OPERATORS = {
    OperatorKind.AND: "and",
    OperatorKind.OR: "or",
    OperatorKind.NOT: "not",
    OperatorKind.IMPLIES: "imply",
    OperatorKind.EQUALS: "=",
    OperatorKind.LE: "<=",
    OperatorKind.LT: "<",
    OperatorKind.PLUS: "+",
    OperatorKind.MINUS: "-",
    OperatorKind.TIMES: "*",
    OperatorKind.DIV: "/",
    OperatorKind.ALWAYS: "always",
    OperatorKind.SOMETIME: "sometime",
    OperatorKind.SOMETIME_BEFORE: "sometime-before",
    OperatorKind.SOMETIME_AFTER: "sometime-after",
    OperatorKind.AT_MOST_ONCE: "at-most-once",
}
_TOTAL_COST = "total-cost"
_KEYWORDS = {
    *_OPERATORS.values(),
    *("forall", "exists", "when", "increase", "decrease", "assign", "oneof", "probabilistic"),
    *(_TOTAL_COST, "total-time", "is-violated"),
}
_TYPE_KEYWORDS = ("object", *NUMBER_TYPES)
# A default with up to this many terms is written even if no expression uses its fluent, since a text goal may use it.
_MAX_UNREFERENCED_DEFAULTS = 10_000
_HAS_VALUE_PREFIX = "has-value:"  # prefix of the predicates that say where a fluent is defined

type Item = Node | str
type Scope = dict[Any, str]  # PDDL variable name by unified-planning parameter or variable


class NameMap(dict[str, str]):
    """Maps unified-planning's names, which are case-sensitive and may contain any character, to PDDL names.

    A key that was not given to the constructor is mangled on lookup, with no check for collisions.
    """

    def __init__(self, names: Iterable[str] = (), reserved: Collection[str] = ()) -> None:
        """Map each of `names` to a unique PDDL name that is not in `reserved`, with a numeric suffix where needed."""
        mangled_names = {name: self.__missing__(name) for name in names}
        use_counts = Counter([*mangled_names.values(), *reserved])
        for name, pddl_name in mangled_names.items():
            # Every colliding name gets a numeric suffix, so that user text cannot refer to the wrong one.
            if use_counts[pddl_name] > 1:
                pddl_name = next(candidate for i in count(1) if (candidate := f"{pddl_name}_{i}") not in use_counts)
                use_counts[pddl_name] = 1
            self[name] = pddl_name

    def __missing__(self, name: str) -> str:
        """Return `name` in lower case, with "_" for each character that PDDL does not allow there."""
        return re.sub(r"[\s(),;?\0]|^[-:]|^$", "_", name.lower())


class ExpressionWriter:
    """Converts unified-planning expressions and types to PDDL syntax trees."""

    def __init__(self, problem: Problem | None = None) -> None:
        """Assign unique PDDL names to the elements of `problem`. If it is None, name collisions are not resolved."""
        self.actions = self.fluents = self.objects = self.types = NameMap()
        self.source = "" if problem is None else f"problem '{problem.name}'"
        self.create_node = create_empty_node(Source("", self.source)).create_node
        if problem is not None:
            self.actions = NameMap(action.name for action in problem.actions)
            self.fluents = NameMap((fluent.name for fluent in problem.fluents), _KEYWORDS)
            self.objects = NameMap(item.name for item in problem.all_objects)
            self.types = NameMap((user_type.name for user_type in problem.user_types), _TYPE_KEYWORDS)
        self.referenced_fluents: set[Fluent] = set()
        self.integers: set[int] = set()  # values of the integer parameters, to be declared as objects

    def convert_expression(self, node: FNode, scope: Scope) -> Item:
        """Return `node` as PDDL, with variables named by `scope`, and add its fluents to `referenced_fluents`."""
        if node.is_object_exp():
            return self.objects[node.object().name]
        if node.is_parameter_exp() or node.is_variable_exp():
            variable = node.parameter() if node.is_parameter_exp() else node.variable()
            return scope.get(variable) or f"?{NameMap()[variable.name]}"
        if node.is_bool_constant():
            return self.create_node("and" if node.is_true() else "or")
        if node.is_constant():
            return _format_number(node.constant_value())
        if node.is_exists() or node.is_forall():
            declaration, inner_scope, bounds = self.bind_variables(node.variables(), scope)
            body = self.convert_expression(node.arg(0), inner_scope)
            if bounds:
                body = self.create_node("and" if node.is_exists() else "imply", self.create_conjunction(bounds), body)
            return self.create_node("exists" if node.is_exists() else "forall", declaration, body)
        operands = [self.convert_expression(argument, scope) for argument in node.args]
        if node.is_fluent_exp():
            self.referenced_fluents.add(node.fluent())
            return self.create_node(self.fluents[node.fluent().name], *operands)
        if node.is_iff():
            return self.create_conjunction(
                [self.create_node("imply", *operands), self.create_node("imply", *reversed(operands))]
            )
        if node.node_type not in _OPERATORS:
            raise ProblemKindError(f"{node.node_type.name} expressions are not supported")
        return self.create_node(_OPERATORS[node.node_type], *operands)

    def create_conjunction(self, conjuncts: Iterable[Item]) -> Node:
        """Return the node `(and ...)` of `conjuncts`."""
        return self.create_node("and", *conjuncts)

    def convert_type(self, type_: Type) -> str:
        """Return the PDDL name of the parameter type `type_`. For an integer type, add its values to `integers`."""
        if type_.is_user_type():
            return self.types[type_.name]
        self.integers.update(_get_integer_range(type_))
        return "integer"

    def bind_variables(self, variables: Iterable[Any], scope: Scope) -> tuple[Node, Scope, list[Node]]:
        """Return the PDDL typed list that declares `variables`, the extended scope, and their bounds.

        `variables` are unified-planning variables or parameters. The new scope is a copy of `scope`, which maps
        variables to PDDL names, with a unique name for each of `variables`. The bounds are the comparisons that keep
        the integer variables in range.
        """
        scope, declaration, bounds = dict(scope), self.create_node(), []
        for variable in variables:
            name = f"?{NameMap()[variable.name]}"
            while name in scope.values():
                name += "_"
            scope[variable] = name
            declaration += name, "-", self.convert_type(variable.type)
            bounds += self.build_bounds(name, variable.type)
        return declaration, scope, bounds

    def build_bounds(self, value: Item, type_: Type) -> list[Node]:
        """Return the comparisons that keep `value` within the lower and upper bounds of `type_`, if it has any."""
        bounds = {">=": getattr(type_, "lower_bound", None), "<=": getattr(type_, "upper_bound", None)}
        return [
            self.create_node(operator, value, _format_number(bound))
            for operator, bound in bounds.items()
            if bound is not None
        ]


class ProblemWriter:
    """Converts a unified-planning problem to the syntax trees of a PDDL domain and problem."""

    def __init__(self, problem: Problem, writer: ExpressionWriter, strict: bool) -> None:
        """Prepare to convert `problem` to PDDL, with `writer` for its names and expressions.

        With `strict`, an action that reads a fluent with no value is inapplicable, as in unified-planning's validator.
        """
        if len(problem.quality_metrics) > 1:
            raise ProblemKindError("several quality metrics at once are not supported")
        self._problem, self._writer, self._create_node = problem, writer, writer.create_node
        self._metric = next(iter(problem.quality_metrics), None)
        dynamic_fluents = set(problem.fluents) - problem.get_static_fluents()
        self._bounded_fluents = [
            fluent for fluent in problem.fluents if fluent in dynamic_fluents and writer.build_bounds("", fluent.type)
        ]
        initial_value_counts = Counter(term.fluent() for term in problem.explicit_initial_values)
        # Each of these fluents gets a `has-value:` predicate, which holds for its terms that have a value.
        self.partial_fluents = {
            fluent
            for fluent in (problem.fluents if strict else self._bounded_fluents)
            if fluent not in problem.fluents_defaults
            if initial_value_counts[fluent] < math.prod(map(len, self._list_parameter_domains(fluent)))
        }
        self._is_strict = strict and bool(self.partial_fluents)

    def build_domain(self) -> Node:
        """Return the syntax tree of the domain file."""
        problem, writer, create_node = self._problem, self._writer, self._create_node
        types = create_node(":types")
        predicates = create_node(":predicates")
        functions = create_node(":functions")
        for type_ in problem.user_types:
            types += (writer.convert_type(type_), "-", writer.convert_type(type_.father) if type_.father else "object")
        for fluent in problem.fluents:
            head = create_node(writer.fluents[fluent.name], *writer.bind_variables(fluent.signature, {})[0])
            if fluent.type.is_bool_type():
                predicates.append(head)
            else:
                is_object = fluent.type.is_user_type()
                functions += head, "-", writer.convert_type(fluent.type) if is_object else "number"
            if fluent in self.partial_fluents:
                predicates.append(self._create_has_value_atom(head))
        actions = [self._convert_action(action) for action in problem.actions]
        constraints = create_node(":constraints", *self._iterate_constraints())
        sections = types, predicates, functions, *actions, constraints
        return create_node(create_node("define", create_node("domain", "converted"), *sections))

    def build_problem(self) -> Node:
        """Return the syntax tree of the problem file, without a goal. Convert the domain and the goals first."""
        writer, create_node = self._writer, self._create_node
        metric, objects = self._build_metric_section(), create_node(":objects")
        init_section = create_node(
            ":init",
            *self._iterate_timed_effects(),
            *self._iterate_initial_literals(),
            *self._iterate_initial_constraints(),
        )
        for item in self._problem.all_objects:
            objects += writer.objects[item.name], "-", writer.convert_type(item.type)
        if writer.integers:
            objects += *map(str, sorted(writer.integers)), "-", "integer"
        return create_node(create_node("define", create_node("problem", "converted"), objects, init_section, *metric))

    def convert_conditions(self, nodes: Iterable[FNode], scope: Scope) -> list[Item]:
        """Return the conditions `nodes` as PDDL, with variables named by `scope`.

        If the writer is `strict`, add conditions that the fluents which they read have values.
        """
        conditions: list[Item] = []
        for node in nodes:
            conditions += (self._writer.convert_expression(node, scope), *self._build_defined_conditions(node, scope))
        return conditions

    def _create_has_value_atom(self, term: Any) -> Node:
        """Return the atom that holds when the fluent term `term` has a value."""
        return self._create_node(_HAS_VALUE_PREFIX + term.head, *term[1:])

    def _build_defined_conditions(self, node: FNode, scope: Scope) -> list[Item]:
        """Return PDDL conditions that every fluent in `node` has a value, or [] unless the writer is `strict`."""
        if not self._is_strict:
            return []
        if node.is_exists() or node.is_forall():
            declaration, scope, bounds = self._writer.bind_variables(node.variables(), scope)
            return self._quantify_conditions(declaration, bounds, self._build_defined_conditions(node.arg(0), scope))
        conditions = [
            condition for argument in node.args for condition in self._build_defined_conditions(argument, scope)
        ]
        if node.is_fluent_exp() and node.fluent() in self.partial_fluents:
            conditions.append(self._create_has_value_atom(self._writer.convert_expression(node, scope)))
        return conditions

    def _quantify_conditions(self, declaration: Node, bounds: list[Node], conditions: list[Item]) -> list[Item]:
        """Return `conditions` universally quantified over the variables in `declaration` that satisfy `bounds`."""
        if not (conditions and declaration):
            return conditions
        body = self._create_node(
            "imply", self._writer.create_conjunction(bounds), self._writer.create_conjunction(conditions)
        )
        return [self._create_node("forall", declaration, body)]

    def _convert_action(self, action: Any) -> Node:
        """Return the `:action` or `:durative-action` node for `action`, with its cost under the metric as an effect."""
        writer, create_node = self._writer, self._create_node
        parameters, scope, bounds = writer.bind_variables(action.parameters, {})
        head = writer.actions[action.name], ":parameters", parameters
        preconditions: list[Item] = list(bounds)
        cost_effects: list[Item] = []
        if self._metric is not None and self._metric.is_minimize_action_costs():
            if (cost := self._metric.get_action_cost(action)) is None:
                raise InputError(f"the metric gives '{action.name}' no cost, and has no default")
            cost_effects.append(
                create_node("increase", create_node(_TOTAL_COST), writer.convert_expression(cost, scope))
            )
            preconditions += self._build_defined_conditions(cost, scope)
        if isinstance(action, DurativeAction):
            return create_node(
                ":durative-action", *head, *self._convert_durative_action(action, scope, preconditions, cost_effects)
            )
        if isinstance(action, SensingAction):
            raise ProblemKindError(f"sensing actions ('{action.name}') are not supported")
        if not isinstance(action, InstantaneousAction) or action.simulated_effect:
            raise ProblemKindError(f"simulated effects ('{action.name}') are not supported")
        preconditions += self.convert_conditions(action.preconditions, scope)
        effects = [self._convert_effect(effect, scope, preconditions) for effect in action.effects]
        body = (
            ":precondition",
            writer.create_conjunction(preconditions),
            ":effect",
            writer.create_conjunction([*effects, *cost_effects]),
        )
        return create_node(":action", *head, *body)

    def _convert_durative_action(
        self, action: DurativeAction, scope: Scope, preconditions: list[Item], cost_effects: list[Item]
    ) -> Sequence[Item]:
        """Return the `:duration`, `:condition` and `:effect` keywords of `action`, each followed by its node.

        `preconditions` and `cost_effects` apply at the action's start, and are extended in place.
        """
        writer, create_node = self._writer, self._create_node

        def get_time_point(timing: Any) -> str:
            """Return "start" or "end" for `timing`, or raise `ProblemKindError` if it is neither."""
            if timing.delay or timing.is_global():
                feature = f"conditions and effects in the middle of an action ('{action.name}')"
                raise ProblemKindError(f"{feature} are not supported")
            return "start" if timing.is_from_start() else "end"

        if action.simulated_effects or action.continuous_effects:
            feature = f"simulated and continuous effects ('{action.name}')"
            raise ProblemKindError(f"{feature} are not supported")
        conditions: dict[str, list[Item]] = {"start": preconditions, "end": []}
        effects: dict[str, list[Item]] = {"start": cost_effects, "end": []}
        for interval, nodes in action.conditions.items():
            time_points = {
                get_time_point(interval.upper),
                "end" if interval.is_left_open() else get_time_point(interval.lower),
            }
            for time_point in time_points:
                conditions[time_point] += self.convert_conditions(nodes, scope)
        for timing, timed_effects in action.effects.items():
            time_point = get_time_point(timing)
            effects[time_point] += [
                self._convert_effect(effect, scope, conditions[time_point]) for effect in timed_effects
            ]
        min_duration, max_duration = action.duration.lower, action.duration.upper
        bounds = {"=": min_duration} if min_duration == max_duration else {">=": min_duration, "<=": max_duration}
        duration = [
            create_node(operator, "?duration", writer.convert_expression(bound, scope))
            for operator, bound in bounds.items()
        ]
        condition, effect = (
            writer.create_conjunction(
                create_node("at", time_point, writer.create_conjunction(conjuncts))
                for time_point, conjuncts in items_by_time.items()
            )
            for items_by_time in (conditions, effects)
        )
        return (":duration", writer.create_conjunction(duration), ":condition", condition, ":effect", effect)

    def _convert_effect(self, effect: Effect, scope: Scope, preconditions: list[Item]) -> Item:
        """Return `effect` as PDDL, with variables named by `scope`.

        If the writer is `strict`, append to `preconditions` that the fluents which the effect reads have values.
        """
        writer, create_node = self._writer, self._create_node
        declaration, scope, bounds = writer.bind_variables(effect.forall, scope)
        target, value = (writer.convert_expression(expression, scope) for expression in (effect.fluent, effect.value))
        if not effect.fluent.type.is_bool_type():
            effect_node: Item = create_node(effect.kind.name.lower(), target, value)
        elif effect.value.is_bool_constant():
            effect_node = target if effect.value.is_true() else create_node("not", target)
        else:
            delete_effect = create_node("when", create_node("not", value), create_node("not", target))
            effect_node = writer.create_conjunction([create_node("when", value, target), delete_effect])
        if effect.fluent.fluent() in self.partial_fluents and effect.is_assignment():
            effect_node = writer.create_conjunction([effect_node, self._create_has_value_atom(target)])
        if effect.is_conditional() or bounds:
            effect_node = create_node(
                "when",
                writer.create_conjunction([*bounds, writer.convert_expression(effect.condition, scope)]),
                effect_node,
            )
        read_expressions = effect.fluent.args if effect.is_assignment() else [effect.fluent]
        defined_conditions = [
            condition
            for expression in (*read_expressions, effect.value, effect.condition)
            for condition in self._build_defined_conditions(expression, scope)
        ]
        preconditions += self._quantify_conditions(declaration, bounds, defined_conditions)
        return create_node("forall", declaration, effect_node) if declaration else effect_node

    def _iterate_constraints(self) -> Iterator[Item]:
        """Yield the problem's trajectory constraints, and an invariant for each dynamic fluent of a bounded type."""
        writer, create_node = self._writer, self._create_node
        yield from (writer.convert_expression(constraint, {}) for constraint in self._problem.trajectory_constraints)
        for fluent in self._bounded_fluents:
            declaration, scope, bounds = writer.bind_variables(fluent.signature, {})
            term = create_node(writer.fluents[fluent.name], *scope.values())
            bounds += [self._create_has_value_atom(term)] * (fluent in self.partial_fluents)
            invariant = create_node(
                "imply",
                writer.create_conjunction(bounds),
                writer.create_conjunction(writer.build_bounds(term, fluent.type)),
            )
            writer.referenced_fluents.add(fluent)
            yield create_node("always", create_node("forall", declaration, invariant))

    def _iterate_timed_effects(self) -> Iterator[Node]:
        """Yield the problem's timed effects as timed initial literals, `(at time literal)`."""
        if self._problem.timed_goals or self._problem.processes or self._problem.events:
            raise ProblemKindError("timed goals, processes and events are not supported")
        for timing, effects in self._problem.timed_effects.items():
            for effect in effects:
                is_constant_assignment = effect.is_assignment() and effect.value.is_constant()
                if not (is_constant_assignment and timing.is_from_start()) or effect.is_conditional() or effect.forall:
                    raise ProblemKindError("a timed effect can only set one fluent to a constant")
                term = self._writer.convert_expression(effect.fluent, {})
                for literal in self._iterate_value_literals(effect.fluent.fluent(), term, effect.value):
                    yield self._create_node("at", _format_number(timing.delay), literal)

    def _list_parameter_domains(self, fluent: Fluent) -> list[Sequence[Any]]:
        """Return, for each parameter of `fluent`, the objects or integers that it ranges over."""
        return [
            list(self._problem.objects(parameter.type))
            if parameter.type.is_user_type()
            else _get_integer_range(parameter.type)
            for parameter in fluent.signature
        ]

    def _iterate_initial_literals(self) -> Iterator[Item]:
        """Yield the `:init` literals for the problem's default and explicit initial values.

        A non-Boolean default is omitted if it has over `_MAX_UNREFERENCED_DEFAULTS` terms and no expression reads its
        fluent.
        """
        problem, writer = self._problem, self._writer
        values: dict[tuple[Item, ...], tuple[Fluent, FNode]] = {}
        for fluent, default in problem.fluents_defaults.items():
            if default.is_false():
                continue
            domains = self._list_parameter_domains(fluent)
            term_count = math.prod(map(len, domains))
            if term_count <= _MAX_UNREFERENCED_DEFAULTS or default.is_true() or fluent in writer.referenced_fluents:
                if len(values) + term_count > limits.GROUND_FACTS:
                    message = f"the default of '{fluent.name}' sets more than the limit of"
                    raise LimitError(f"{message} {limits.GROUND_FACTS:,} initial values")
                names = [
                    [
                        str(argument) if isinstance(argument, int) else writer.objects[argument.name]
                        for argument in domain
                    ]
                    for domain in domains
                ]
                atoms = product([writer.fluents[fluent.name]], *names)
                values.update(dict.fromkeys(atoms, (fluent, default)))
        for term, value in problem.explicit_initial_values.items():
            values[tuple(writer.convert_expression(term, {}))] = term.fluent(), value
        # A default does not apply to a hidden fluent, even after `initial_values` has stored it as an explicit value.
        extract_terms = problem.environment.free_vars_extractor.get
        for term in {
            hidden_term
            for expression in getattr(problem, "hidden_fluents", ())
            for hidden_term in extract_terms(expression)
        }:
            atom = tuple(writer.convert_expression(term, {}))
            default = problem.fluents_defaults.get(term.fluent())
            if atom in values and values[atom][1] == default:
                del values[atom]
        for atom, (fluent, value) in values.items():
            if fluent in self.partial_fluents or not value.is_false():
                yield from self._iterate_value_literals(fluent, self._create_node(*atom), value)

    def _iterate_initial_constraints(self) -> Iterator[Node]:
        """Yield the `oneof` and `or` constraints of a contingent problem, which stores `unknown` as an `or`."""
        for head in ("oneof", "or"):
            for literals in getattr(self._problem, f"{head}_constraints", ()):
                yield self._create_node(head, *(self._writer.convert_expression(literal, {}) for literal in literals))

    def _iterate_value_literals(self, fluent: Fluent, term: Item, value: FNode) -> Iterator[Item]:
        """Yield the literal that sets `term` to `value`, and its `has-value:` atom if `fluent` is partly undefined."""
        if value.is_bool_constant():
            yield term if value.is_true() else self._create_node("not", term)
        else:
            yield self._create_node("=", term, self._writer.convert_expression(value, {}))
        if fluent in self.partial_fluents:
            yield self._create_has_value_atom(term)

    def _build_metric_section(self) -> list[Node]:
        """Return a list with the `:metric` node, or an empty list if the metric is absent or is plan length."""
        metric, create_node = self._metric, self._create_node
        if metric is None or metric.is_minimize_sequential_plan_length():
            return []
        if metric.is_minimize_makespan() or metric.is_minimize_action_costs():
            quantity = "total-time" if metric.is_minimize_makespan() else _TOTAL_COST
            return [create_node(":metric", "minimize", create_node(quantity))]
        is_minimisation = metric.is_minimize_expression_on_final_state()
        if not (is_minimisation or metric.is_maximize_expression_on_final_state()):
            raise ProblemKindError(f"the metric {type(metric).__name__} is not supported")
        direction = "minimize" if is_minimisation else "maximize"
        return [create_node(":metric", direction, self._writer.convert_expression(metric.expression, {}))]


def _format_number(value: Any) -> str:
    """Return the integer or fraction `value` as a PDDL number."""
    return str(value) if isinstance(value, int) else repr(float(value))


def _get_integer_range(type_: Type) -> range:
    """Return the values of the bounded integer type `type_`. Raise an error for any other type, or too many values."""
    if not type_.is_int_type() or None in (type_.lower_bound, type_.upper_bound):
        raise ProblemKindError(f"parameters of type {type_} are not supported")
    if type_.upper_bound - type_.lower_bound >= limits.GROUND_FACTS:
        raise LimitError(f"{type_} has more than the limit of {limits.GROUND_FACTS:,} values")
    return range(type_.lower_bound, type_.upper_bound + 1)
