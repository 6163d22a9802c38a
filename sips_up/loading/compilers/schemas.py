"""Reading actions, derived-predicate rules and conditions, by normalising each and parsing it with tarski."""

from collections.abc import Sequence

from sips_up.loading.compilers.durative import parse_duration, split_condition, split_effect
from sips_up.loading.parsing.formulas import (
    Definition,
    Formula,
    LiftedOutcome,
    Phase,
    Relation,
    Schema,
    SourceLocation,
    Term,
    Variables,
    collect_calls,
    join_formulas,
)
from sips_up.loading.parsing.preprocessing import Normaliser, Scope
from sips_up.loading.parsing.s_expressions import Node, format_arity_error, quote_text, tokenize_line
from sips_up.loading.parsing.symbols import SymbolTable, format_unknown_name
from sips_up.loading.parsing.tarski_adapter import Parser

_ACTION_KEYWORDS = {
    ":action": (":parameters", ":vars", ":precondition", ":effect"),
    ":durative-action": (":parameters", ":vars", ":duration", ":condition", ":effect"),
}
_UNSUPPORTED_FEATURES = {
    ":process": "processes",
    ":event": "events",
    ":task": "hierarchical tasks",
    ":method": "hierarchical tasks",
    ":htn": "hierarchical tasks",
    ":axiom": "PDDL 1.2 axioms",
    ":timeless": "PDDL 1.2 timeless facts",
    ":extends": "domain extensions",
    ":observe": "sensing actions",
    ":agent": "multi-agent actions",
    ":private": "multi-agent privacy declarations",
}


class SchemaReader:
    """Converts S-expressions to the lifted model, checking their names against `symbols`."""

    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self.has_computed_arguments = False  # whether anything read so far has a number or an array as an argument

    def _create_normaliser_and_parser(self) -> tuple[Normaliser, Parser]:
        """Return a new normaliser, which rewrites PDDL for tarski, and the parser that restores the original names."""
        normaliser = Normaliser(self._symbols)
        return normaliser, Parser(normaliser.original_symbols)

    def read_condition(self, node: Node) -> Formula:
        """Return the closed formula for `node`. Conjuncts are parsed separately, to make the parse cache hit."""
        parts = []
        for part in node.create_node("and", node).iterate_conjuncts():
            normaliser, parser = self._create_normaliser_and_parser()
            parts.append(parser.parse_formula(normaliser.normalise_condition(part, {})))
            self.has_computed_arguments |= normaliser.has_computed_arguments
        return join_formulas(True, parts)

    def read_expression(self, parent: Node, item: Node | str) -> Term:
        """Return the term for the closed numeric expression `item` of `parent`."""
        comparison = self.read_condition(parent.create_node(">=", item, "0"))
        assert isinstance(comparison, Relation)
        return comparison.left

    def read_definition(self, head: Node, body: Node) -> Definition:
        """Return the derived-predicate rule with the parameters of `head` and the condition `body`."""
        normaliser, parser = self._create_normaliser_and_parser()
        declaration, scope = normaliser.declare_variables(head, {}, start=1)
        if (arity := len(self._symbols.predicates[head.head])) != len(scope):
            raise head.create_error(format_arity_error(head.head, arity, len(scope)))
        parameters, formula, _ = parser.parse_action(declaration, normaliser.normalise_condition(body, scope))
        self.has_computed_arguments |= normaliser.has_computed_arguments
        return Definition(parameters, formula)

    def read_schema(self, section: Node) -> Schema:
        """Return the schema for `section`, an `:action` or a `:durative-action`."""
        name, parts = _parse_action_parts(section)
        normaliser, parser = self._create_normaliser_and_parser()
        visible_declaration, scope = normaliser.declare_variables(parts[":parameters"], {})
        arguments = tuple(scope)
        hidden_declaration, scope = normaliser.declare_variables(parts[":vars"], scope)
        declaration = f"{visible_declaration} {hidden_declaration}"

        def read_phase(condition: Node, effect: Node, scope: Scope) -> tuple[Variables, Phase]:
            """Return the action's parameters, and `condition` and `effect` parsed as one instantaneous phase."""
            text, outcomes = normaliser.normalise_condition(condition, scope), []
            for probability, effects in normaliser.normalise_outcomes(effect, scope):
                parameters, formula, changes = parser.parse_action(declaration, text, effects)
                outcomes.append(LiftedOutcome(probability, changes))
            return parameters, Phase(formula, outcomes)

        location = SourceLocation(section.source.name, section.line)
        if section.head == ":action":
            parameters, single_phase = read_phase(parts[":precondition"], parts[":effect"], scope)
            schema = Schema(name, arguments, parameters, [single_phase], location)
        else:
            duration_item, bounds = parse_duration(parts[":duration"])
            text = normaliser.normalise_expression(parts[":duration"], duration_item, scope)
            scope = {**scope, "?duration": text}
            conditions = split_condition(parts[":condition"])
            effects = split_effect(parts[":effect"], self._symbols)
            if bounds and "?duration" in tokenize_line(str(parts[":effect"])):
                raise section.create_unsupported_error("effects that depend on a duration that the agent chooses")
            conditions[0].extend(bound.create_node(f"{bound.head[0]}=", *bound[1:]) for bound in bounds)
            parameters, start_phase = read_phase(conditions[0], effects[0], scope)
            end_phase = read_phase(conditions[1], effects[1], scope)[1]
            duration_check = read_phase(section.create_node(">=", "?duration", "0"), section.create_node(), scope)[
                1
            ].condition
            assert isinstance(duration_check, Relation)
            start_phase = start_phase._replace(condition=join_formulas(True, [start_phase.condition, duration_check]))
            schema = Schema(name, arguments, parameters, [start_phase, end_phase], location, duration_check.left)
            if "?duration" in tokenize_line(f"{conditions[1]} {effects[1]}"):
                _check_duration_unchanged(schema, duration_check.left)
        self.has_computed_arguments |= normaliser.has_computed_arguments
        return schema


def _check_duration_unchanged(schema: Schema, duration: Term) -> None:
    """Raise `UnsupportedError` if the start phase of `schema` assigns a function that `duration` reads.

    `?duration` is replaced by its expression, which must therefore have the same value at the end.
    """
    changes = [change for outcome in schema.phases[0].outcomes for change in outcome.changes]
    assigned_functions = {assignment.target.head for change in changes for assignment in change.assignments}
    if any(call.head in assigned_functions for call in collect_calls([duration])):
        feature = "actions that change their duration's terms at the start and use it at the end"
        raise schema.location.create_unsupported_error(feature)


def _parse_action_parts(section: Node) -> tuple[str, dict[str, Node]]:
    """Return the name of the action `section` and its parts by keyword. A missing part is an empty list."""
    name = section.expect_word(section[1]) if len(section) > 1 else ":"
    if name[0] in ":?":
        raise section.create_error("the action has no name")
    parts: dict[str, Node] = {}
    items = iter(section[2:])
    for item in items:
        keyword = validate_keyword(section, item, _ACTION_KEYWORDS[section.head], "part of an action")
        if keyword in parts:
            raise section.create_error(f"{quote_text(name)} has {keyword} twice")
        if (value := next(items, None)) is None:
            raise section.create_error(f"nothing follows {keyword}", keyword)
        parts[keyword] = section.expect_list(value)
    return name, dict.fromkeys(_ACTION_KEYWORDS[section.head], section.create_node()) | parts


def validate_keyword(parent: Node, item: Node | str, keywords: Sequence[str], category: str) -> str:
    """Return `item` of the list `parent` if it is among `keywords`, or else raise `InputError`.

    `category` says in the message what was expected, such as "part of an action".
    """
    if isinstance(item, Node):
        raise item.create_error(f"expected one of {', '.join(keywords)} but found {quote_text(item)}")
    if item in _UNSUPPORTED_FEATURES:
        raise parent.create_unsupported_error(f"{_UNSUPPORTED_FEATURES[item]} ('{item}')", item)
    if item not in keywords:
        raise parent.create_error(format_unknown_name(category, item, keywords), item)
    return item
