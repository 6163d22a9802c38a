"""Goal templates: `(:each (?x - type) FORMULA)` stands for one formula for each binding.

A template may occur anywhere in a formula, including inside another template. Several templates give the Cartesian
product of their bindings, in which the last variable changes fastest.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product

from sips_up.loading.parsing.s_expressions import Node, quote_text
from sips_up.loading.parsing.symbols import SymbolTable

EACH = ":each"
_VARIABLE = re.compile(r"\?[\w-]+")


class Template:
    """A formula with any number of `:each` in it. `binding_count` and `size` are known before it is expanded."""

    def __init__(self, node: Node, symbols: SymbolTable) -> None:
        """Read the `:each` lists in the formula `node`, and count its instances over the objects in `symbols`."""
        self._symbols = symbols
        self._variables: list[str] = []  # their names as written
        self._domains: list[Collection[str]] = []
        self._inequalities: list[tuple[str, str]] = []
        self._node_count = 0
        self._body = self._strip_templates(node, {})
        self.binding_count = math.prod(map(len, self._domains))  # before inequalities remove any
        self.size = self.binding_count * self._node_count  # in bracketed lists

    def __iter__(self) -> Iterator[tuple[Node, tuple[str, ...]]]:
        """Yield (formula, object of each variable) for each binding that satisfies the template's inequalities."""
        slots = list(map(_format_slot, range(len(self._domains))))
        for objects in product(*self._domains):
            binding = dict(zip(slots, objects, strict=True))
            if all(binding.get(left, left) != binding.get(right, right) for left, right in self._inequalities):
                yield _bind_node(self._body, binding), objects

    def format_label(self, pattern: str, objects: tuple[str, ...]) -> str:
        """Return the label `pattern` with `objects` substituted for its variables, and unused objects appended."""
        values = dict(zip(self._variables, objects, strict=True))
        used_indices = {
            self._variables.index(variable) for variable in _VARIABLE.findall(pattern.lower()) if variable in values
        }
        used_indices = {i for i in used_indices if self._variables.count(self._variables[i]) == 1}
        label = _VARIABLE.sub(lambda match: values.get(match[0].lower(), match[0]), pattern)
        return " ".join([label, *(name for i, name in enumerate(objects) if i not in used_indices)])

    def _strip_templates(self, node: Node, scope: Mapping[str, str]) -> Node:
        """Return `node` with each `:each` replaced by its body, and its variables recorded and given unique names.

        `scope` maps the variables of the enclosing `:each` lists to their unique names.
        """
        self._node_count += 1
        if node.head == EACH:
            if len(node) != 3 or not isinstance(node[1], Node):
                raise node.create_error(f"expected ({EACH} (?variable - type) FORMULA)")
            scope = {**scope, **self._declare_variables(node[1])}
            return self._extract_inequalities(self._strip_templates(node.expect_list(node[2]), scope))
        if node.head in ("exists", "forall") and len(node) > 1 and isinstance(node[1], Node):
            scope = {name: slot for name, slot in scope.items() if name not in node[1]}
        return node.create_node(
            *(scope.get(item, item) if isinstance(item, str) else self._strip_templates(item, scope) for item in node)
        )

    def _declare_variables(self, variables: Node) -> dict[str, str]:
        """Record the name and objects of each variable in the typed list `variables`; return each one's unique name."""
        slots: dict[str, str] = {}
        for name, type_ in self._symbols.parse_variables(variables, 0):
            if name in slots:
                raise variables.create_error(f"{quote_text(name)} is declared twice", name)
            if not (objects := self._symbols.get_objects_of_type(type_)):
                raise variables.create_error(f"no object has the type of {quote_text(name)}", name)
            slots[name] = _format_slot(len(self._domains))
            self._variables.append(name)
            self._domains.append(objects)
        if not slots:
            raise variables.create_error(f"{EACH} needs a ?variable")
        return slots

    def _extract_inequalities(self, body: Node) -> Node:
        """Return `body` without its `(not (= ?x ?y))` conjuncts, which are recorded as filters on the bindings."""
        if body.head != "and":
            return body
        conjuncts: list[Node | str] = []
        for part in body[1:]:
            match part:
                case ["not", ["=", str(left), str(right)]] if self._is_object(left) and self._is_object(right):
                    self._inequalities.append((left, right))
                case _:
                    conjuncts.append(part)
        return body.expect_list(conjuncts[0]) if len(conjuncts) == 1 else body.create_node("and", *conjuncts)

    def _is_object(self, word: str) -> bool:
        """Return whether `word` is a declared object, or a renamed `:each` variable that will be bound to one."""
        return " " in word or word in self._symbols.objects


def has_template(node: Node) -> bool:
    """Return whether `node` is or contains an `:each`."""
    return node.head == EACH or any(isinstance(item, Node) and has_template(item) for item in node)


def _format_slot(index: int) -> str:
    """Return the unique internal name (slot) of the `index`-th variable that a template declares."""
    return f"? {index}"  # no parsed word contains a space


def _bind_node(node: Node, binding: Mapping[str, str]) -> Node:
    """Return a copy of `node` with each word that is a key of `binding` replaced by its value."""
    return node.create_node(
        *[binding.get(item, item) if isinstance(item, str) else _bind_node(item, binding) for item in node]
    )
