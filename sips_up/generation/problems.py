"""Splitting a planning problem into its goal and a template in which `<HYPOTHESIS>` replaces the goal."""

import hashlib
from typing import NamedTuple

from sips_up.errors import InputError
from sips_up.loading import Source
from sips_up.loading.parsing.s_expressions import Node, parse_source

PLACEHOLDER = "<HYPOTHESIS>"


class Problem(NamedTuple):
    """A PDDL problem, split into a template with a goal placeholder and the conjuncts of its original goal."""

    source: Source
    template: str
    goal_conjuncts: list[str]
    digest: str

    def substitute_goal(self, goal_text: str) -> Source:
        """Return the problem's source with the comma-separated conjuncts `goal_text` as its goal."""
        return Source(self.template.replace(PLACEHOLDER, goal_text.replace(",", "")), self.source.name)


def split_problem(source: Source) -> Problem:
    """Parse the PDDL problem `source` into a template and its goal. Raise `InputError` if it has no concrete goal."""
    root = parse_source(source)
    definition = next((node for node in root if isinstance(node, Node) and node.head == "define"), root[:0])
    sections = [item for item in definition if isinstance(item, Node)]
    goal_sections = [section for section in sections if section.head == ":goal"]
    if not goal_sections or PLACEHOLDER.lower() in " ".join(map(str, goal_sections)):
        raise InputError("expected a planning problem with a :goal of its own", source.name)
    lines = ["(define"]
    for section in sections:
        if section is goal_sections[0]:
            lines += ["(:goal (and", PLACEHOLDER, "))"]
        elif section.head == ":init":
            lines += ["(:init", *(f"  {item}" for item in section[1:]), ")"]
        elif section.head != ":goal":
            lines.append(str(section))
    conjuncts = [str(conjunct) for section in goal_sections for conjunct in section.iterate_conjuncts()]
    return Problem(source, "\n".join([*lines, ")\n"]), conjuncts, hash_pddl(root))


def hash_pddl(root: Node) -> str:
    """Return a hash of the parsed PDDL `root`, which is independent of whitespace, comments and letter case."""
    return hashlib.sha256(str(root).encode()).hexdigest()[:32]
