"""Extending a loaded problem with new objects and forced fluents.

Grounding keeps in the state only the atoms and numbers that some action can change. To *force* an event's atom or
number into the state, the domain gets a dummy action that sets it. The dummy is dropped after grounding.
"""

from typing import NamedTuple

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import Node, parse_source, quote_text
from sips_up.loading.parsing.symbols import SymbolTable
from sips_up.loading.sources import Source
from sips_up.planning.tasks.task import Additions, Atom

DUMMY_ACTION_NAME = "an event"  # no action's name has a space


class ParsedFiles(NamedTuple):
    """The original domain and problem, kept so that the task can be ground again with additions."""

    domain: Node
    problem: Node


def build_added_sections(additions: Additions, root: Node) -> dict[str, list[Node]]:
    """Return the `:objects` and `:init` sections, by keyword, for the objects and facts added to a loaded problem.

    The sections get the source location of `root`.
    """
    return {
        keyword: [root.create_node(keyword, *parse_source(Source(text, name))) for text in texts]
        for keyword, name, texts in ((":objects", "objects", additions.objects), (":init", "facts", additions.facts))
    }


def build_dummy_action(forced_fluents: tuple[Atom, ...], symbols: SymbolTable, root: Node) -> Node:
    """Return an `:action` that sets each atom and function in `forced_fluents`, so that they stay in the state.

    Grounding treats as static whatever no action changes. The action gets the source location of `root`.
    """
    effects = []
    for atom in forced_fluents:
        term = root.create_node(*atom)
        if atom[0] in symbols.object_fluents:
            effects.append(root.create_node("assign", root.create_node(*atom[:-1]), atom[-1]))
        elif atom[0] in symbols.predicates:
            effects += [term, root.create_node("not", term)]
        else:
            effects.append(root.create_node("assign", term, "0"))
    return root.create_node(":action", DUMMY_ACTION_NAME, ":effect", root.create_node("and", *effects))


def check_new_objects(objects: str, facts: str, symbols: SymbolTable) -> None:
    """Raise `InputError` unless all `objects` are new to `symbols` and each of `facts` mentions one of them.

    `objects` and `facts` are PDDL text, as in the `:objects` and `:init` sections.
    """
    object_list = parse_source(Source(objects, "objects"))
    type_indices = {index + 1 for index, word in enumerate(object_list) if word == "-"}
    names = {object_list.expect_word(item) for index, item in enumerate(object_list) if index not in type_indices}
    if not (names := {name for name in names if not name.startswith("-")}):
        raise InputError("no object is named; write them as in a problem: cup jug - item")
    for name in sorted(names & symbols.objects.keys()):
        raise InputError(f"{quote_text(name)} is an object already")
    fact_list = parse_source(Source(facts, "facts"))
    for fact in fact_list.create_node("and", *fact_list).iterate_conjuncts():
        if fact.head == "at" and isinstance(fact[-1], Node):
            raise InputError("a timed literal cannot be added; give it as (:event ...) when due")
        if fact.head not in (*symbols.predicates, "not"):
            raise symbols.create_predicate_error(fact)
        if fact.head == "=":
            term = fact.expect_arguments(2)[0]
            if (name := term if isinstance(term, str) else term.head) not in symbols.functions:
                raise InputError(f"unknown function {quote_text(name)}")
            fact = fact.create_node(term)
        if names.isdisjoint(_flatten_words(fact)):
            raise InputError(f"{quote_text(fact)} is about no new object; give it as (:event ...)")


def _flatten_words(item: Node | str) -> list[str]:
    """Return all the words in `item`, at any depth."""
    return [item] if isinstance(item, str) else [word for part in item for word in _flatten_words(part)]
