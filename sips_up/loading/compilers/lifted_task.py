"""A domain and a problem as one lifted task, with object fluents and positions compiled away."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sips_up.errors import InputError, LimitError, UnsupportedError
from sips_up.loading import limits
from sips_up.loading.compilers.additions import ParsedFiles, build_added_sections, build_dummy_action
from sips_up.loading.compilers.initial_constraints import InitialUncertainty
from sips_up.loading.compilers.numeric_arguments import PositionCompiler
from sips_up.loading.compilers.object_fluents import flatten_formula, flatten_schema
from sips_up.loading.compilers.schemas import SchemaReader, validate_keyword
from sips_up.loading.graphs import find_strong_components
from sips_up.loading.parsing.formulas import (
    Definition,
    Formula,
    Junction,
    Literal,
    Quantified,
    Relation,
    Schema,
    SourceLocation,
    Term,
    collect_leaves,
    join_formulas,
)
from sips_up.loading.parsing.initial_state import InitialState
from sips_up.loading.parsing.s_expressions import Node, parse_source, quote_text
from sips_up.loading.parsing.symbols import SymbolTable
from sips_up.loading.sources import Source
from sips_up.planning.tasks.task import Additions

_SECTIONS = {
    "domain": ":requirements :types :constants :predicates :functions :derived :action :durative-action :constraints",
    "problem": ":domain :requirements :objects :init :goal :constraints :metric :length :goal-reward",
}
TOTAL_COST, TOTAL_TIME, REWARD = "total-cost", "total-time", "reward"  # they need no declaration
_SUCCESS_METRICS = ("goal-achieved", "goal-probability")  # PPDDL metrics that define no action costs


class Metric(NamedTuple):
    """A problem's `:metric`."""

    expression: Term
    sign: float  # 1 to minimise, -1 to maximise
    location: SourceLocation


class LiftedTask:
    """The parsed `domain` and `problem` files, extended by `additions`, ready for grounding.

    `source_schemas` and `source_constraint` are as written. `schemas` and `constraint` are their compiled forms, and
    `schemas` also holds the timed literals and dummy actions.
    """

    def __init__(self, domain: Node, problem: Node, additions: Additions | None = None) -> None:
        """Check the S-expressions `domain` and `problem`, read them, and compile PDDL's extensions away for grounding.

        `additions` holds the objects, facts, forced fluents and believed `:init` that were added after the task was
        first loaded; None means none.
        """
        sections = _group_sections(domain, "domain")
        problem_sections = _group_sections(problem, "problem")
        self.files, self.additions = ParsedFiles(domain, problem), additions or Additions()
        for keyword, nodes in (*problem_sections.items(), *build_added_sections(self.additions, problem).items()):
            sections[keyword] += nodes
        self.domain_name, self.problem_name = domain.source.name, problem.source.name
        self.goal_sections = sections[":goal"]
        self.symbols = symbols = _build_symbol_table(sections)
        rules = _collect_derived_rules(sections[":derived"], symbols)
        initial_state = InitialState(sections[":init"], symbols, rules)
        self.initial_atoms = initial_state.atoms
        self.initial_values = initial_state.values
        self.uncertainty = None
        if (believed_state := self._read_believed_state(initial_state, rules)) or initial_state.uncertain_nodes:
            self.uncertainty = InitialUncertainty(initial_state, believed_state, symbols, rules)
            self.initial_atoms = self.uncertainty.example_state

        reader = SchemaReader(symbols)
        self.derived_predicates = {
            name: [reader.read_definition(*rule) for rule in definitions] for name, definitions in rules.items()
        }
        # For each recursive predicate, a name that all the predicates of its cycle share.
        self.recursive_predicates = _find_recursive_predicates(
            self.derived_predicates, {name: definitions[0][0] for name, definitions in rules.items()}
        )
        self.source_schemas = [reader.read_schema(section) for section in sections[":action"]]
        self.schemas = [*self.source_schemas, *_build_timed_schemas(initial_state, reader)]
        if self.uncertainty:
            self.schemas.append(self.uncertainty.build_dummy_schema(_get_location(problem)))
        if forced_fluents := (*self.additions.forced_fluents, *(self.uncertainty.terms if self.uncertainty else ())):
            self.schemas.append(reader.read_schema(build_dummy_action(forced_fluents, symbols, problem)))
        invariants = [invariant for section in sections[":constraints"] for invariant in _iterate_invariants(section)]
        self.source_constraint = join_formulas(True, map(reader.read_condition, invariants))
        self.constraint_location = _get_location((invariants or [problem])[0])
        self.metric = _parse_metric(sections[":metric"], reader, symbols)
        self.constraint = self.source_constraint
        self.position_compiler: PositionCompiler | None = None
        self._compile_object_fluents()
        if reader.has_computed_arguments or any(isinstance(value, tuple) for value in self.initial_values.values()):
            self._compile_positions(_get_location(domain))
        symbols.is_complete = True

        self.changed_predicates: set[str] = set()  # the predicates that effects change
        self.assigned_functions: set[str] = set()  # the numeric functions that effects change
        for schema in self.schemas:
            for change in schema.iterate_changes():
                self.changed_predicates.update(literal.atom[0] for literal in change.literals)
                self.assigned_functions.update(assignment.target.head for assignment in change.assignments)
            if conflicting_names := self.derived_predicates.keys() & self.changed_predicates:
                raise schema.location.create_error(
                    f"{quote_text(min(conflicting_names))} is derived, so it cannot be set"
                )

    def _read_believed_state(
        self, initial_state: InitialState, derived_predicates: Collection[str]
    ) -> InitialState | None:
        """Return the `:init` that the agent believes, including later added facts, or None if none was given.

        Raise `UnsupportedError` if it disagrees with the true `initial_state` on timed literals or arrays.
        """
        if not self.additions.believed_problem:
            return None
        root = parse_source(Source(*self.additions.believed_problem))
        if not (init_sections := _group_sections(root, "problem")[":init"]):
            raise InputError("the problem has no :init to be believed", root.source.name)
        added_init_sections = build_added_sections(self.additions, root)[":init"]
        believed_state = InitialState([*init_sections, *added_init_sections], self.symbols, derived_predicates)
        if believed_state.timed_effects and believed_state.timed_effects != initial_state.timed_effects:
            raise init_sections[0].create_unsupported_error("false beliefs about timed literals")
        if any(
            isinstance(value, tuple) and value != initial_state.values.get(term)
            for term, value in believed_state.values.items()
        ):
            raise init_sections[0].create_unsupported_error("false beliefs about arrays")
        return believed_state

    def _compile_object_fluents(self) -> None:
        """Replace object fluents by predicates in `schemas`, `constraint` and `derived_predicates`."""
        if types := self.symbols.object_fluents:
            self.schemas = [flatten_schema(schema, types) for schema in self.schemas]
            self.constraint = flatten_formula(self.constraint, types)
            for definitions in self.derived_predicates.values():
                definitions[:] = [
                    definition._replace(body=flatten_formula(definition.body, types)) for definition in definitions
                ]

    def _compile_positions(self, location: SourceLocation) -> None:
        """Replace the numeric functions that serve as arguments, as in `(wall xpos ypos)`, by atoms for their values.

        The schemas, constraint, derived predicates and initial atoms are updated. Errors are reported at `location`.
        """
        task_parts = (self.schemas, self.derived_predicates, self.constraint, self.initial_atoms, self.initial_values)
        self.position_compiler = compiler = PositionCompiler(self.symbols, *task_parts, location)
        if self.uncertainty and any(compiler.is_position_function(term[0]) for term in self.uncertainty.terms):
            message = "false beliefs about numbers that serve as arguments are not supported"
            raise UnsupportedError(message, self.additions.believed_problem[1])
        self.schemas = compiler.compile_schemas(self.schemas)
        self.constraint = compiler.compile_formula(self.constraint)
        self.derived_predicates = {
            name: list(map(compiler.compile_definition, definitions))
            for name, definitions in self.derived_predicates.items()
        }
        self.initial_atoms |= {position.create_atom(next(iter(values))) for position, values in compiler.values.items()}

    def parse_condition(self, node: Node) -> Formula:
        """Return the closed formula for `node`, such as a goal, as written: `compile_formula` is not applied."""
        reader = SchemaReader(self.symbols)
        formula = reader.read_condition(node)
        if reader.has_computed_arguments and not self.position_compiler:
            raise node.create_unsupported_error("computed arguments in goals, where the domain has none,")
        return formula

    def compile_formula(self, formula: Formula) -> Formula:
        """Return the closed `formula` with object fluents and numeric functions used as arguments made atoms."""
        if self.symbols.object_fluents:
            formula = flatten_formula(formula, self.symbols.object_fluents)
        return self.position_compiler.compile_formula(formula) if self.position_compiler else formula


def _get_location(node: Node) -> SourceLocation:
    """Return the source name and first line of `node`."""
    return SourceLocation(node.source.name, node.line)


def _group_sections(root: Node, file_type: str) -> defaultdict[str, list[Node]]:
    """Return by keyword the sections of the one definition in `root` of `file_type`, "domain" or "problem"."""
    definitions = [node for node in root.iterate_lists(0) if node.head != "in-package"]
    expected_form = f"(define ({file_type} NAME) ...)"
    if not definitions:
        raise InputError(f"the file is empty; expected {expected_form}", root.source.name)
    for node in definitions:
        if node.head.startswith(":"):
            closing_line = definitions[0].last_line
            raise node.create_error(f"{quote_text(node.head)} is outside 'define', which line {closing_line} closes")
        if node.head != "define" or len(node) < 2:
            raise node.create_error(f"expected {expected_form} but found {quote_text(node)}")
    # One file may hold both the domain and the problem.
    matches = [node for node in definitions if node.expect_list(node[1]).head == file_type]
    if not matches:
        header = definitions[0][1]
        raise definitions[0].create_error(f"expected a {file_type} but found {quote_text(header)}", header)
    if len(matches) > 1:
        raise matches[1].create_error(f"the file holds more than one {file_type}")
    keywords, sections = _SECTIONS[file_type].split(), defaultdict(list)
    for section in matches[0].iterate_lists(2):
        keyword = validate_keyword(section, section.head, keywords, f"section of a {file_type}")
        sections[":action" if keyword == ":durative-action" else keyword].append(section)
    return sections


def _build_symbol_table(sections: defaultdict[str, list[Node]]) -> SymbolTable:
    """Return the types, objects, predicates and functions declared in the domain's and the problem's `sections`."""
    symbols = SymbolTable()
    for keyword, declare in (
        (":types", symbols.declare_types),
        (":constants", symbols.declare_objects),
        (":objects", symbols.declare_objects),
        (":predicates", symbols.declare_predicates),
        (":functions", symbols.declare_functions),
    ):
        for section in sections[keyword]:
            declare(section)
    symbols.functions.setdefault(TOTAL_COST, ())
    if REWARD not in symbols.objects:
        symbols.functions.setdefault(REWARD, ())
    return symbols


def _collect_derived_rules(sections: Sequence[Node], symbols: SymbolTable) -> dict[str, list[tuple[Node, Node]]]:
    """Return the (head, body) pairs in `sections` by predicate, adding undeclared predicates to `symbols`."""
    rules: dict[str, list[tuple[Node, Node]]] = {}
    for section in sections:
        head, body = map(section.expect_list, section.expect_arguments(2))
        if head.head in ("not", "and", "or", "="):
            raise head.create_error(f"the head of a derived rule must be one atom, not {quote_text(head)}")
        if head.head not in symbols.predicates:
            symbols.declare_signature(head, symbols.predicates)
        rules.setdefault(head.head, []).append((head, body))
    return rules


def _find_recursive_predicates(
    derived_predicates: dict[str, list[Definition]], heads: dict[str, Node]
) -> dict[str, str]:
    """Return, for each recursive one of `derived_predicates`, a representative of its dependency cycle.

    Negation within a cycle, or nesting beyond `limits.NESTING`, raises an error at the predicate's node in `heads`.
    """
    body_literals = {
        name: [literal for _, body in definitions for literal in collect_leaves(body) if isinstance(literal, Literal)]
        for name, definitions in derived_predicates.items()
    }
    graph = {
        name: [literal.atom[0] for literal in literals if literal.atom[0] in body_literals]
        for name, literals in body_literals.items()
    }
    depths: dict[str, int] = {}

    def compute_depth(formula: Formula) -> int:
        """Return the nesting depth of `formula`, including that of the derived predicates processed so far."""
        if isinstance(formula, Junction):
            return 1 + max(map(compute_depth, formula.parts), default=0)
        if isinstance(formula, Quantified):
            return 1 + compute_depth(formula.body)
        return 1 if isinstance(formula, Relation) else 1 + depths.get(formula.atom[0], 0)

    cycles: dict[str, str] = {}
    for component in find_strong_components(graph):
        representative = component[0]
        if len(component) > 1 or representative in graph[representative]:
            cycles |= dict.fromkeys(component, representative)
        for name in component:
            if any(
                not literal.positive and cycles.get(literal.atom[0]) == representative
                for literal in body_literals[name]
            ):
                message = f"derived predicate {quote_text(name)} depends on its own negation"
                raise heads[name].create_error(f"{message}, so it has no meaning")
        max_depth = max(compute_depth(body) for name in component for _, body in derived_predicates[name])
        if max_depth > limits.NESTING:
            message = f"derived predicates nest deeper than the limit of {limits.NESTING}"
            raise heads[representative].create_error(message, error_type=LimitError)
        depths |= dict.fromkeys(component, max_depth)
    return cycles


def _build_timed_schemas(initial_state: InitialState, reader: SchemaReader) -> Iterator[Schema]:
    """Yield one schema for each time at which `initial_state` has timed literals, in order of time."""
    for time, effects in sorted(initial_state.timed_effects.items()):
        create_node = effects[0].create_node
        yield reader.read_schema(create_node(":action", "at", ":effect", create_node("and", *effects)))._replace(
            time=time
        )


def _iterate_invariants(node: Node) -> Iterator[Node]:
    """Yield the formulas that the `:constraints` list `node` requires in every state.

    A constraint without `always` counts too, since PDDL.jl omits that operator.
    """
    for part in node.iterate_conjuncts():
        if part.head == "always":
            yield part.expect_list(*part.expect_arguments(1))
        elif part.head == "forall":
            variables, body = part.expect_arguments(2)
            for invariant in _iterate_invariants(part.create_node("and", body)):
                yield part.create_node("forall", variables, invariant)
        elif part[:2] == ["at", "end"] and isinstance(part[-1], Node):
            raise part.create_unsupported_error("trajectory constraints ('at end')")
        else:
            yield part


def _parse_metric(sections: Sequence[Node], reader: SchemaReader, symbols: SymbolTable) -> Metric | None:
    """Return the metric in the last of `sections`, or None if there is none or it defines no action costs."""
    if not sections:
        return None
    section = sections[-1]
    direction, expression = section.expect_arguments(2)
    if direction not in ("minimize", "maximize"):
        raise section.create_error(f"expected minimize or maximize but found {quote_text(direction)}")
    if str(expression).strip("()") in _SUCCESS_METRICS:
        return None
    symbols.functions.setdefault(TOTAL_TIME, ())
    sign = 1.0 if direction == "minimize" else -1.0
    return Metric(reader.read_expression(section, expression), sign, _get_location(section))
