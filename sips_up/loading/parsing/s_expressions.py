"""Parsing S-expressions into nested lists that record their source and line numbers."""

import math
import re
from collections.abc import Iterator
from itertools import islice

from sips_up.errors import InputError, LimitError, UnsupportedError
from sips_up.loading import limits
from sips_up.loading.sources import Source, check_text

# A variable starts a new word even without a space, and commas count as spaces.
_TOKEN = re.compile(r"[()]|\?[^\s(),?]*|[^\s(),?]+")
_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?")


class Node(list["Node | str"]):
    """A bracketed list of lower-case words and nested lists, with its source and its range of lines."""

    __slots__ = ("last_line", "line", "source")
    source: Source
    line: int
    last_line: int

    @property
    def head(self) -> str:
        """The first item if it is a word, otherwise ""."""
        return self[0] if self and isinstance(self[0], str) else ""

    def create_node(self, *items: Node | str) -> Node:
        """Return a new list of `items` with this list's source location."""
        node = Node(items)
        node.source, node.line, node.last_line = self.source, self.line, self.last_line
        return node

    def create_error(
        self, message: str, item: Node | str | None = None, error_type: type[InputError] = InputError
    ) -> InputError:
        """Return an error with `message`, located at `item` of this list, or at the list if `item` is None."""
        return error_type(message, self.source.name, self.find_line_number(item))

    def create_unsupported_error(self, feature: str, item: Node | str | None = None) -> InputError:
        """Return an `UnsupportedError` located at `item` that names `feature`, a plural noun phrase."""
        return self.create_error(f"{feature} are not supported", item, UnsupportedError)

    def find_line_number(self, item: Node | str | None) -> int:
        """Return the line number of `item`, or of this list if `item` is None or is not found in the source."""
        if isinstance(item, Node):
            return item.line
        if item is None:
            return self.line
        # Words store no line number, to save memory on large files, so the source is searched.
        lines = islice(enumerate(self.source.iterate_lines(), 1), self.line - 1, self.last_line)
        return next((line_number for line_number, line in lines if item in tokenize_line(line)), self.line)

    def expect_list(self, item: Node | str) -> Node:
        """Return `item` of this list, or raise `InputError` if it is a word."""
        if isinstance(item, str):
            raise self.create_error(f"expected '(' but found {quote_text(item)}", item)
        return item

    def iterate_lists(self, start: int = 1) -> Iterator[Node]:
        """Iterate over the items from index `start`, raising `InputError` at any that is a word."""
        return map(self.expect_list, islice(self, start, None))

    def iterate_conjuncts(self) -> Iterator[Node]:
        """Yield the lists after the head, flattening nested `and` and skipping empty lists."""
        for part in self.iterate_lists():
            if part.head == "and" or not part:
                yield from part.iterate_conjuncts()
            else:
                yield part

    def strip_negation(self) -> Node:
        """Return the operand if this list is a `not`, otherwise the list itself."""
        return self.expect_list(*self.expect_arguments(1)) if self.head == "not" else self

    def expect_word(self, item: Node | str) -> str:
        """Return `item` of this list, or raise `InputError` if it is a list."""
        if isinstance(item, Node):
            raise item.create_error(f"expected a name but found {quote_text(item)}; is a ')' missing?")
        return item

    def expect_arguments(self, expected_count: int) -> list[Node | str]:
        """Return the items after the head, or raise `InputError` unless there are `expected_count` of them."""
        if len(self) != expected_count + 1:
            raise self.create_error(format_arity_error(self.head, expected_count, len(self) - 1))
        return self[1:]

    def __str__(self) -> str:
        return f"({' '.join(map(str, self))})"


def tokenize_line(line: str) -> list[str]:
    """Return the lower-case words and brackets of `line`, up to any `;` comment."""
    return _TOKEN.findall(line.partition(";")[0].lower())


def create_empty_node(source: Source) -> Node:
    """Return an empty list located at line 1 of `source`."""
    node = Node()
    node.source, node.line, node.last_line = source, 1, 1
    return node


def parse_number(item: Node | str) -> float | None:
    """Return the value of `item` if it is a word for a finite number, otherwise None."""
    if isinstance(item, str) and _NUMBER.fullmatch(item) and math.isfinite(value := float(item)):
        return value
    return None


def parse_source(source: Source) -> Node:
    """Return a root list that holds all the top-level words and lists of `source`."""
    check_text(source)
    current_node = root = create_empty_node(source)
    open_nodes: list[Node] = []
    line_number = 1
    for line_number, line in enumerate(source.iterate_lines(), 1):
        for token in tokenize_line(line):
            if token == "(":
                if len(open_nodes) == limits.NESTING:
                    message = f"brackets nest deeper than the limit of {limits.NESTING}"
                    raise LimitError(message, source.name, line_number)
                node = Node()
                node.source, node.line = source, line_number
                current_node.append(node)
                open_nodes.append(current_node)
                current_node = node
            elif token != ")":
                current_node.append(token)
            elif open_nodes:
                current_node.last_line = line_number
                current_node = open_nodes.pop()
            else:
                raise InputError("')' closes nothing", source.name, line_number)
    if open_nodes:
        unclosed_node = _find_unclosed_list(current_node) or current_node
        raise unclosed_node.create_error(f"{quote_text('(' + unclosed_node.head)} is never closed; a ')' is missing")
    root.last_line = line_number
    return root


def _find_unclosed_list(node: Node) -> Node | None:
    """Return the first list within `node`, other than `define`, that contains a `(:section ...)`, or None.

    That list is closer to the missing bracket than the enclosing `define` is.
    """
    for item in node:
        if isinstance(item, Node):
            if item.head.startswith(":") and node.head != "define":
                return node
            if unclosed_node := _find_unclosed_list(item):
                return unclosed_node
    return None


def quote_text(item: Node | str) -> str:
    """Return `item` quoted, escaped and truncated to 60 characters, for a one-line error message."""
    text = str(item)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_arity_error(name: str, expected_count: int, actual_count: int) -> str:
    """Return the message that `name` takes `expected_count` arguments but was given `actual_count`."""
    return f"{quote_text(name)} takes {expected_count} argument{'s' * (expected_count != 1)}, not {actual_count}"
