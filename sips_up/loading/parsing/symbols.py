"""The symbol table: the types, objects, predicates and functions that a domain and a problem declare."""

import re
from collections.abc import Collection, Iterator, Sequence

from sips_up.errors import InputError, format_suggestion
from sips_up.loading.parsing import builtin_functions
from sips_up.loading.parsing.formulas import Type, format_type
from sips_up.loading.parsing.s_expressions import Node, quote_text
from sips_up.planning.tasks.task import Atom

OBJECT: Type = ("object",)
NUMBER_TYPES = ("number", "int", "integer", "float", "real", "bool", "boolean")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_CONNECTIVES = ("and", "or", "not", "imply", "forall", "exists", "when")

# The feature to report when a keyword is used as a predicate that the domain does not declare.
_UNSUPPORTED_FEATURES = {
    word: feature
    for feature, words in {
        "preferences": "preference is-violated",
        "uncertain conditions and weighted initial states": "oneof unknown probabilistic",
        "trajectory constraints": "always sometime at-most-once sometime-before sometime-after"
        " within always-within hold-during hold-after",
    }.items()
    for word in words.split()
}


class SymbolTable:
    """The declared names of a task, with methods that check uses of them against their types."""

    def __init__(self) -> None:
        self.subtypes: dict[str, set[str]] = {"object": set(), "integer": set()}
        self.objects: dict[str, str] = {}  # the type of each object
        self.predicates: dict[str, tuple[Type, ...]] = {"=": (OBJECT, OBJECT)}
        self.functions: dict[str, tuple[Type, ...]] = {}
        self.object_fluents: dict[str, Type] = {}  # the functions whose values are objects
        self.is_complete = False  # true once the domain and the problem are read
        self._objects_by_type: dict[Type, dict[str, None]] = {}

    def declare_types(self, section: Node) -> None:
        """Add the types in the `:types` list `section`, and their parents."""
        for item, parents in _parse_typed_list(section, 1):
            name = section.expect_word(item)
            self.subtypes.setdefault(name, set())
            for parent in parents:
                self.subtypes.setdefault(parent, set()).add(name)

    def declare_objects(self, section: Node) -> None:
        """Add the objects in the typed list `section`. An object declared twice keeps the more specific type."""
        for item, type_ in _parse_typed_list(section, 1):
            name = section.expect_word(item)
            if name[0] in "?:":
                raise section.create_error(f"{quote_text(name)} cannot name an object", name)
            if len(type_) > 1:
                raise section.create_unsupported_error("objects of an 'either' type", name)
            (new_type,) = self._resolve_type(type_, section)
            old_type = self.objects.setdefault(name, new_type)
            if old_type == new_type or new_type in self._collect_subtypes((old_type,)):
                self.objects[name] = new_type
            elif old_type not in self._collect_subtypes((new_type,)):
                message = f"{quote_text(name)} is declared as both {old_type} and {new_type} (case is ignored)"
                raise section.create_error(message, name)

    def declare_predicates(self, section: Node) -> None:
        """Add the signatures in the `:predicates` list `section`."""
        for node in section.iterate_lists():
            self.declare_signature(node, self.predicates)

    def declare_functions(self, section: Node) -> None:
        """Add the numeric functions and object fluents in the `:functions` list `section`."""
        for item, type_ in _parse_typed_list(section, 1, ("number",)):
            node = section.expect_list(item)
            self.declare_signature(node, self.functions)
            if type_[0] in NUMBER_TYPES or (type_[0] in builtin_functions.TYPES and type_[0] not in self.subtypes):
                continue
            # An object fluent is also a predicate, whose last argument is the value.
            self.object_fluents[node.head] = self._resolve_type(type_, section)
            types = (*self.functions[node.head], type_)
            if self.predicates.setdefault(node.head, types) != types:
                raise node.create_error(f"{quote_text(node.head)} is both a predicate and a function")

    def declare_signature(self, node: Node, signatures: dict[str, tuple[Type, ...]]) -> None:
        """Record the parameter types of the declaration `node` in `signatures`, under its name."""
        if not node.head or node.head[0] in "?:":
            raise node.create_error(f"expected a name and parameters but found {quote_text(node)}")
        types = tuple(type_ for _, type_ in self.parse_variables(node, 1))
        if signatures.setdefault(node.head, types) != types:
            raise node.create_error(f"{quote_text(node.head)} is declared twice, with different parameters")

    def _collect_subtypes(self, type_: Type) -> Collection[str]:
        """Return the type names in `type_` and all their transitive subtypes."""
        if "object" in type_:
            return self.subtypes
        subtypes: set[str] = set()
        frontier = set(type_)
        while frontier:
            subtypes |= frontier
            frontier = {subtype for name in frontier for subtype in self.subtypes[name]} - subtypes
        return subtypes

    def get_objects_of_type(self, type_: Type) -> Collection[str]:
        """Return the objects of `type_` and its subtypes, sorted by name."""
        if type_ not in self._objects_by_type:
            subtypes = self._collect_subtypes(type_)
            names = sorted(name for name, object_type in self.objects.items() if object_type in subtypes)
            self._objects_by_type[type_] = dict.fromkeys(names)
        return self._objects_by_type[type_]

    def describe_type_mismatch(self, name: str, type_: Type) -> str:
        """Return an error message that says why `name` is not an object of `type_`."""
        if name not in self.objects:
            return format_unknown_name("object", name, self.get_objects_of_type(type_))
        return f"{quote_text(name)} has type {self.objects[name]}, not {format_type(type_)}"

    def parse_variables(self, node: Node, start: int) -> Iterator[tuple[str, Type]]:
        """Yield the name and type of each variable in the typed list `node[start:]`."""
        for item, type_ in _parse_typed_list(node, start):
            name = node.expect_word(item)
            if name[0] != "?":
                raise node.create_error(f"expected a ?variable but found {quote_text(name)}", name)
            yield name, self._resolve_type(type_, node)

    def _resolve_type(self, type_: Type, node: Node) -> Type:
        """Return `type_`, with an undeclared `int` or `number` as `integer`. Raise at `node` if it is unknown."""
        if type_ in (("int",), ("number",)) and type_[0] not in self.subtypes:
            return ("integer",)
        for name in type_:
            if name not in self.subtypes:
                raise node.create_error(format_unknown_name("type", name, self.subtypes), name)
        return type_

    def resolve_object(self, parent: Node, item: Node | str, type_: Type) -> str:
        """Return the word `item` of the list `parent`, or raise `InputError` if it is no object of `type_`.

        While the domain and problem are being read (`is_complete` is False), an unknown integer is declared as an
        object if `type_` admits integers.
        """
        name = parent.expect_word(item)
        if name in self.get_objects_of_type(type_):
            return name
        is_new_integer = name not in self.objects and _INTEGER.fullmatch(name)
        if is_new_integer and not self.is_complete and "integer" in self._collect_subtypes(type_):
            return self.declare_integer(name)
        if name[0] == "?":
            raise parent.create_error(format_unknown_name("variable", name, ()), name)
        raise parent.create_error(self.describe_type_mismatch(name, type_), name)

    def declare_integer(self, name: str) -> str:
        """Declare `name` as an object of type `integer` unless it is an object already, and return it."""
        if name not in self.objects:
            self.objects[name] = "integer"
            self._objects_by_type.clear()
        return name

    def parse_ground_atom(self, node: Node) -> Atom:
        """Return `node` as a ground atom, checking its predicate, arity and argument types."""
        if node.head not in self.predicates:
            raise self.create_predicate_error(node)
        return self._parse_application(node, self.predicates[node.head])

    def parse_ground_function(self, parent: Node, item: Node | str) -> Atom:
        """Return `item` of `parent` as a ground term such as `(fuel truck)`. A nullary one may omit brackets."""
        node = item if isinstance(item, Node) else parent.create_node(item)
        if node.head not in self.functions:
            raise parent.create_error(format_unknown_name("function", node.head, self.functions), item)
        return self._parse_application(node, self.functions[node.head])

    def _parse_application(self, node: Node, types: Sequence[Type]) -> Atom:
        """Return the head and the arguments of `node`, checking the arguments against `types`."""
        names = [node.expect_word(item) for item in node[1:]]
        node.expect_arguments(len(types))
        return node.head, *[self.resolve_object(node, *typed_name) for typed_name in zip(names, types, strict=True)]

    def create_predicate_error(self, node: Node) -> InputError:
        """Return the error for `node`, which should be an atom but does not start with a declared predicate."""
        if node.head in _UNSUPPORTED_FEATURES:
            return node.create_unsupported_error(f"{_UNSUPPORTED_FEATURES[node.head]} ('{node.head}')")
        if not node.head or node.head in _CONNECTIVES:
            return node.create_error(f"expected an atom but found {quote_text(node)}")
        return node.create_error(format_unknown_name("predicate", node.head, self.predicates))


def format_unknown_name(category: str, name: str, known_names: Collection[str]) -> str:
    """Return the message "unknown `category` `name`", suggesting the closest of `known_names`."""
    return f"unknown {category} {quote_text(name)}{format_suggestion(name, known_names)}"


def _parse_typed_list(node: Node, start: int, default_type: Type = OBJECT) -> Iterator[tuple[Node | str, Type]]:
    """Yield (item, type) for the typed list `node[start:]`, such as `a b - t c -u d`, where `d` gets `default_type`."""
    pending_items: list[Node | str] = []
    items = iter(node[start:])
    for item in items:
        if isinstance(item, Node) or item[0] != "-":
            pending_items.append(item)
            continue
        type_item = item[1:] or next(items, "")
        if isinstance(type_item, Node) and type_item.head == "either" and len(type_item) > 1:
            type_ = tuple(sorted(set(map(type_item.expect_word, type_item[1:]))))
        elif type_item:
            type_ = (node.expect_word(type_item),)
        else:
            raise node.create_error("expected a type after '-'")
        yield from ((name, type_) for name in pending_items)
        pending_items = []
    yield from ((name, default_type) for name in pending_items)
