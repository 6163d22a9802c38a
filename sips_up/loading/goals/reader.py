"""Parsing candidate goals: one on each line, as a formula or a sequence of atoms, with an optional label."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

from sips_up.errors import InputError, LimitError, UnsupportedError
from sips_up.loading import limits
from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.compilers.temporal import parse_goal_formula
from sips_up.loading.goals.subsets import SUBSETS, find_subsets, read_subsets
from sips_up.loading.goals.templates import Template, has_template
from sips_up.loading.parsing.formulas import Formula, Goal, join_formulas
from sips_up.loading.parsing.s_expressions import Node, parse_source, quote_text
from sips_up.loading.sources import Source, check_text
from sips_up.planning.tasks.goal_spaces import GoalSets, GoalSpace, Subsets
from sips_up.planning.tasks.task import format_conjunction

HYPOTHESIS = "<hypothesis>"
_LABEL_PREFIX = re.compile(r"\s*+([^(].*?):\s*+(?=\(|$)")
# Long lists are mostly conjunctions of atoms, which are read atom by atom and not parsed whole.
_ATOM = re.compile(r"\([a-zA-Z][^();:]*+\)")
_ATOMS = rf"(?:{_ATOM.pattern}[ \t,]*+)++"
_ATOM_CONJUNCTION = re.compile(rf"[ \t]*+(?:\((?:and|AND)[ \t]*+{_ATOMS}\)|{_ATOMS})")


class GoalEntry(NamedTuple):
    """A goal or a template before it is converted to a formula. The fields from `source` on are those of `Goal`."""

    text: str
    nodes: list[Node]  # empty for a conjunction of atoms, which is read from `text`
    source: str | None
    line: int | None
    label: str = ""
    weight: float | None = None
    members: tuple[str, ...] = ()
    space: GoalSpace | None = None


def read_goals(source: Source, lifted_task: LiftedTask) -> list[Goal]:
    """Return the goals in the goals file `source`, with `:each` templates and `:subsets` expanded.

    A goal ends with the line on which its brackets close.
    """
    if not (entries := _parse_entries(source)):
        raise InputError("the list of goals is empty", source.name)
    return _expand_entries(entries, lifted_task)


def read_goal_list(goals: Iterable[Any], lifted_task: LiftedTask) -> list[Goal]:
    """Return the goals given in Python as `goals`, with `:each` templates and `:subsets` expanded.

    A goal is PDDL text, a `Node` or a `GoalSpace`. `goals` is one text or space, a list of goals or of (goal, weight)
    pairs, or a mapping from goal to weight or from label to goal.
    """
    if isinstance(goals, type):
        raise InputError(f"give an instance, {goals.__name__}(), and not its class", "goals")
    items = [goals] if isinstance(goals, str | GoalSpace) else goals
    entries = []
    for line, item in enumerate(items.items() if isinstance(items, Mapping) else items, 1):
        _check_goal_count(line, "goals", line)
        with locate_errors("goals", line):
            goal, weight = _split_goal_and_weight(item, isinstance(items, Mapping))
        for entry in _create_space_entries(goal, line) if isinstance(goal, GoalSpace) else [goal]:
            entry = entry if isinstance(entry, GoalEntry) else _parse_entry(entry, "goals", line)
            entries.append(entry._replace(weight=weight))
    if not entries:
        raise InputError("the list of goals is empty", "goals")
    if len({entry.weight is None for entry in entries}) > 1:
        unweighted_entry = next(entry for entry in entries if entry.weight is None)
        raise InputError("this goal has no weight, but others have", "goals", unweighted_entry.line)
    if all(entry.weight == 0 for entry in entries):
        raise InputError("the weights are all zero", "goals")
    return _expand_entries(entries, lifted_task)


def read_goal(text: str | Node, lifted_task: LiftedTask, source: str | None, line: int | None) -> Goal:
    """Return the one goal in `text`, which may span lines. `source` and `line` locate errors.

    Raise `InputError` if it contains `:each` or `:subsets`, which stand for several goals.
    """
    entry = _parse_entry(text, source, line)
    if any(map(has_template, entry.nodes)) or any(map(find_subsets, entry.nodes)):
        raise InputError("expected one goal but found a template", source, line)
    return _GoalReader(lifted_task).read_entry(entry)


def collect_goal_sets(goals: Sequence[Goal]) -> GoalSets:
    """Return the structure of those `goals` that are sets of formulas, as from `:subsets`.

    The result holds all their distinct formulas, the sets that are enumerated, and the goal spaces that are not.
    """
    spaces = tuple({id(goal.space): goal.space for goal in goals if goal.space}.values())
    listed_sets = tuple((goal.name, goal.members) for goal in goals if goal.members)
    formula_groups = [*(members for _, members in listed_sets), *(space.formulas for space in spaces)]
    return GoalSets(tuple(dict.fromkeys(formula for group in formula_groups for formula in group)), listed_sets, spaces)


def _create_space_entries(space: GoalSpace, line: int) -> list[GoalEntry]:
    """Check the formulas of `space` and return an entry for each, located at item `line` of the goal list."""
    texts = space.formulas
    if isinstance(texts, str) or not (texts and all(isinstance(text, str) for text in texts)):
        raise InputError("a goal space needs `formulas`, a list of PDDL texts", "goals", line)
    if len(set(texts)) < len(texts):
        raise InputError("a goal space has one of its formulas twice", "goals", line)
    entries = [_parse_entry(text, "goals", line)._replace(space=space) for text in texts]
    if any(has_template(node) or find_subsets(node) for entry in entries for node in entry.nodes):
        raise InputError("a goal space's formulas cannot be templates", "goals", line)
    return entries


def _split_goal_and_weight(item: Any, in_mapping: bool) -> tuple[str | Node | GoalSpace, float | None]:
    """Return (goal, weight) for `item` of a goal list, a goal or such a pair. The weight is None if it gives none.

    If `in_mapping`, `item` may also be (label, goal), which gives the goal text "label: goal".
    """
    if isinstance(item, str | Node | GoalSpace):
        return item, None
    match item:
        case [str() | Node() | GoalSpace() as goal, Real() as weight]:
            if not 0 <= float(weight) < math.inf:
                raise InputError(f"a weight must be finite and not negative, not {weight}")
            return goal, float(weight)
        case [str(label), str() | Node() as goal] if in_mapping:
            if ";" in label or not label.strip() or label.lstrip().startswith("("):
                raise InputError(f"{quote_text(label)} cannot name a goal")
            return f"{' '.join(label.split())}: {goal}", None
    raise InputError(f"expected PDDL text, or that and a weight, but found {quote_text(repr(item))}")


def _expand_entries(entries: Sequence[GoalEntry], lifted_task: LiftedTask) -> list[Goal]:
    """Return the goals of `entries` with subsets and templates expanded, checking the size limits first."""
    entries, reader = _expand_subsets(entries, lifted_task), _GoalReader(lifted_task)
    templates = [_create_template(entry, lifted_task) for entry in entries]
    goal_count = total_size = 0
    for entry, template in zip(entries, templates, strict=True):
        goal_count += template.binding_count if template else 1
        total_size += template.size if template else 0
        _check_goal_count(goal_count, entry.source, entry.line)
        if total_size > limits.TEMPLATE_LISTS:
            message = f"templates expand to more than the limit of {limits.TEMPLATE_LISTS:,} bracketed lists"
            raise LimitError(message, entry.source, entry.line)
    return [
        reader.read_entry(instance)
        for entry, template in zip(entries, templates, strict=True)
        for instance in (_instantiate_template(entry, template) if template else [entry])
    ]


def _expand_subsets(entries: Sequence[GoalEntry], lifted_task: LiftedTask) -> Sequence[GoalEntry]:
    """Return `entries` with each `:subsets` replaced by one conjunction for each of its sets.

    The sets' weights sum to the entry's weight times its number of formulas. With more than `limits.LISTED_SETS` sets,
    it is instead replaced by its formulas, each marked with the goal space. If there is any set or goal space, missing
    weights become 1.
    """
    expanded_entries: list[GoalEntry] = []
    for entry in entries:
        if not (node := next(filter(None, map(find_subsets, entry.nodes)), None)):
            expanded_entries.append(entry)
            continue
        with _locate_entry_errors(entry, lifted_task):
            if len(entry.nodes) > 1 or node is not entry.nodes[0]:
                raise node.create_error(f"{SUBSETS} must be the whole of its goal")
            space, formulas = read_subsets(node, lifted_task.symbols)
        parts = [entry._replace(text=text, nodes=[formula], label="") for text, formula in formulas.items()]
        if space.count > limits.LISTED_SETS:
            expanded_entries += [part._replace(space=space) for part in parts]
        else:
            for part in parts:  # so that an error has its own line
                _GoalReader(lifted_task).read_entry(part)
            expanded_entries += _iterate_subset_entries(entry, space)
        _check_goal_count(len(expanded_entries), entry.source, entry.line)
    if not any(entry.members or entry.space for entry in expanded_entries):
        return expanded_entries
    return [entry._replace(weight=1.0) if entry.weight is None else entry for entry in expanded_entries]


def _iterate_subset_entries(entry: GoalEntry, space: Subsets) -> Iterator[GoalEntry]:
    """Yield a weighted conjunction for each set in `space`, the parsed `:subsets` of `entry`."""
    total_weight = len(space.formulas) * (1.0 if entry.weight is None else entry.weight)
    for size in space.sizes:
        for members in combinations(space.formulas, size):
            yield _parse_entry(format_conjunction(members), entry.source, entry.line)._replace(
                label=entry.label and " ".join([entry.label, *members]),
                weight=total_weight * float(space.priors[size]),
                members=members,
            )


def _check_goal_count(goal_count: int, source: str | None, line: int | None) -> None:
    """Raise `LimitError` at `source` and `line` if `goal_count` exceeds `limits.GOALS`."""
    if goal_count > limits.GOALS:
        count_text = f"{goal_count:,}" if goal_count < 10**12 else f"about 10^{math.log10(goal_count):.0f}"
        raise LimitError(f"{count_text} goals are more than the limit of {limits.GOALS:,}", source, line)


def _create_template(entry: GoalEntry, lifted_task: LiftedTask) -> Template | None:
    """Return the template in `entry`, or None if it contains no `:each`."""
    if not any(map(has_template, entry.nodes)):
        return None
    first_node, *other_nodes = entry.nodes
    with _locate_entry_errors(entry, lifted_task):
        return Template(
            first_node.create_node("and", first_node, *other_nodes) if other_nodes else first_node, lifted_task.symbols
        )


def _instantiate_template(entry: GoalEntry, template: Template) -> Iterator[GoalEntry]:
    """Yield a copy of `entry` for each instance of `template`, or raise `InputError` if there is none."""
    node = None
    for node, objects in template:
        label = entry.label and template.format_label(entry.label, objects)
        yield entry._replace(text=str(node), nodes=[node], label=label)
    if node is None:
        raise InputError("no binding meets the template's inequalities", entry.source, entry.line)


class _GoalReader:
    """Converts entries to goals, parsing each distinct atom of simple conjunctions only once."""

    def __init__(self, lifted_task: LiftedTask) -> None:
        self._lifted_task, self._atom_cache = lifted_task, dict[str, Formula]()

    def read_entry(self, entry: GoalEntry) -> Goal:
        """Return `entry` as a goal with a parsed formula. It must contain no `:each` or `:subsets`."""
        if entry.space and not self._is_placeholder_conjunct:
            message = "sets that are not listed need <HYPOTHESIS> to be a conjunct of the :goal"
            raise UnsupportedError(message, entry.source, entry.line)
        if entry.nodes:
            with _locate_entry_errors(entry, self._lifted_task):
                formula = _build_goal_formula(entry.nodes, self._lifted_task)
        elif self._is_placeholder_conjunct:
            atom_cache, texts = self._atom_cache, _ATOM.findall(entry.text)
            formula = join_formulas(
                True, [atom_cache.get(text) or self._parse_and_cache_atom(text, entry) for text in texts]
            )
        else:
            formula = self._parse_text(entry.text, entry)
        return Goal(entry.text, formula, *entry[2:])

    def _parse_and_cache_atom(self, text: str, entry: GoalEntry) -> Formula:
        """Return and cache the goal formula for the atom `text` of `entry`."""
        return self._atom_cache.setdefault(text, self._parse_text(text, entry))

    def _parse_text(self, text: str, entry: GoalEntry) -> Formula:
        """Return the goal formula for `text`, locating errors at `entry`."""
        with locate_errors(entry.source, entry.line, exempt_source=self._lifted_task.problem_name):
            return _build_goal_formula(list(parse_source(Source(text, "")).iterate_lists(0)), self._lifted_task)

    @cached_property
    def _is_placeholder_conjunct(self) -> bool:
        """Whether the problem's `:goal` has no `<HYPOTHESIS>`, or has it only as a conjunct.

        If so, a candidate goal's conjuncts can be substituted for it one by one.
        """

        def is_conjunct(node: Node) -> bool:
            """Return whether every `<HYPOTHESIS>` in `node` is nested only within `and` and `:goal`."""
            if node.head not in (":goal", "and"):
                return node == [HYPOTHESIS] or not _has_placeholder(node)
            return all(isinstance(item, str) or is_conjunct(item) for item in node)

        return all(map(is_conjunct, self._lifted_task.goal_sections))


def _locate_entry_errors(entry: GoalEntry, lifted_task: LiftedTask) -> AbstractContextManager[None]:
    """Return a context manager that gives errors the source and line of `entry`, except errors in the problem file.

    It does nothing if the entry's nodes were parsed from that source, since their own lines are more precise.
    """
    if entry.nodes[0].source.name == entry.source:
        return nullcontext()
    return locate_errors(entry.source, entry.line, exempt_source=lifted_task.problem_name)


def read_problem_goal(lifted_task: LiftedTask) -> Goal:
    """Return the goal in the `:goal` section of `lifted_task`, which must not contain `<HYPOTHESIS>`."""
    if not lifted_task.goal_sections:
        raise InputError("the problem has no :goal", lifted_task.problem_name)
    for section in filter(_has_placeholder, lifted_task.goal_sections):
        message = "the goal is the placeholder <HYPOTHESIS>; replace it with a goal"
        raise section.create_error(message, HYPOTHESIS)
    nodes = [node for section in lifted_task.goal_sections for node in section.iterate_lists()]
    first_section = lifted_task.goal_sections[0]
    formula = parse_goal_formula(first_section.create_node("and", *nodes), lifted_task)
    return Goal(" ".join(map(str, nodes)), formula, lifted_task.problem_name, first_section.line)


def _parse_entry(text: str | Node, source: str | None, line: int | None) -> GoalEntry:
    """Return all of `text`, with its optional label, as one entry at `source` and `line`, or raise `InputError`."""
    if isinstance(text, Node):
        return GoalEntry(str(text), [text], source, line)
    if text.isascii() and text.isprintable() and _ATOM_CONJUNCTION.fullmatch(text):
        return GoalEntry(_normalise_whitespace(text), [], source, line)
    with locate_errors(source, line):
        if not (parts := _parse_entries(Source(text, ""), parse_all=True)):
            raise InputError("the goal is empty")
        if any(part.label for part in parts[1:]):
            raise InputError("expected one goal but found several with names")
    nodes = [node for part in parts for node in part.nodes]
    return GoalEntry(" ".join(part.text for part in parts), nodes, source, line, parts[0].label)


def _parse_entries(source: Source, parse_all: bool = False) -> list[GoalEntry]:
    """Split the goals file `source` into one entry for each goal, in line order.

    Unless `parse_all`, a conjunction of atoms keeps only its text and gets no `nodes`, which is faster.
    """
    lines, labels, start_lines = _extract_labels(source)
    entries = []
    for line_number in () if parse_all else start_lines:
        if _ATOM_CONJUNCTION.fullmatch(line := lines[line_number - 1]):
            entries.append(
                GoalEntry(_normalise_whitespace(line), [], source.name, line_number, labels.get(line_number, ""))
            )
            lines[line_number - 1] = ""
    groups: list[list[Node]] = []
    root = parse_source(Source("\n".join(lines), source.name))
    for node in root:
        if isinstance(node, str):
            message = f"expected '(' but found {quote_text(node)}; a goal's name ends with a colon"
            raise root.create_error(message, node)
        if not groups or node.line > groups[-1][-1].last_line:
            groups.append([])
        groups[-1].append(node)
    for group in groups:
        first_line, last_line = group[0].line, group[-1].last_line
        text = _normalise_whitespace(" ".join(lines[first_line - 1 : last_line]))
        entries.append(GoalEntry(text, group, source.name, first_line, labels.get(first_line, "")))
    return sorted(entries, key=lambda entry: entry.line or 0)


def _normalise_whitespace(text: str) -> str:
    """Return `text` with whitespace collapsed, and without leading or trailing spaces and commas."""
    return " ".join(text.split()).strip(" ,")


def _extract_labels(source: Source) -> tuple[list[str], dict[int, str], list[int]]:
    """Return the lines of `source` without labels and comments, the labels, and the top-level line numbers.

    Each label is keyed by the line on which its goal begins. A top-level line begins outside all brackets.
    """
    lines, labels, start_lines, depth = [], {}, [], 0
    pending_label: tuple[str, int] | None = None
    for line_number, raw_line in enumerate(check_text(source).iterate_lines(), 1):
        line = raw_line.partition(";")[0].rstrip()
        if not depth and (match := _LABEL_PREFIX.match(line)):
            if pending_label:
                break
            pending_label, line = (" ".join(match[1].split()), line_number), line[match.end() :]
        if pending_label and "(" in line:
            labels[line_number], pending_label = (re.sub(r"""^(["'])(.*)\1$""", r"\2", pending_label[0]), None)
        start_lines += [] if depth else [line_number]
        depth += line.count("(") - line.count(")")
        lines.append(line)
    if pending_label:
        raise InputError(f"no goal follows the name {quote_text(pending_label[0])}", source.name, pending_label[1])
    return lines, labels, start_lines


def _build_goal_formula(nodes: Sequence[Node], lifted_task: LiftedTask) -> Formula:
    """Return the conjunction of `nodes`, substituted for `<HYPOTHESIS>` if the problem's `:goal` has one."""
    goal = nodes[0].create_node("and", *map(_unwrap_goal_section, nodes))
    sections = lifted_task.goal_sections
    if any(map(_has_placeholder, sections)):
        goal = sections[0].create_node(
            "and", *(_fill_placeholder(item, goal) for section in sections for item in section[1:])
        )
    return parse_goal_formula(goal, lifted_task)


def _has_placeholder(node: Node) -> bool:
    """Return whether `node` contains `<HYPOTHESIS>` at any depth."""
    return HYPOTHESIS in node or any(isinstance(item, Node) and _has_placeholder(item) for item in node)


def _fill_placeholder(item: Node | str, goal: Node) -> Node | str:
    """Return a copy of `item` with each `<HYPOTHESIS>`, bracketed or not, replaced by `goal`."""
    if item in (HYPOTHESIS, [HYPOTHESIS]):
        return goal
    return item if isinstance(item, str) else item.create_node(*(_fill_placeholder(child, goal) for child in item))


def _unwrap_goal_section(node: Node) -> Node:
    """Return the formula inside `node` if it is a `(:goal ...)` copied from a problem, otherwise `node`."""
    return node.expect_list(*node.expect_arguments(1)) if node.head == ":goal" else node


@contextmanager
def locate_errors(source: str | None, line: int | None, exempt_source: str | None = None) -> Iterator[None]:
    """Relocate each `InputError` in the block to `source` and `line`, unless its source is `exempt_source`."""
    try:
        yield
    except InputError as error:
        if exempt_source and error.source == exempt_source:
            raise
        raise type(error)(error.cause, source, line) from None
