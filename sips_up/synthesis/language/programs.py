"""Programs: ordered rules that switch between labels, guarded by probabilistic logistic predicates."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sips_up.errors import InputError, format_suggestion
from sips_up.probability.weights import Floats
from sips_up.synthesis.language.expressions import Expression, parse_expression
from sips_up.synthesis.language.transitions import Circuit, compute_logistic

FORMAT, VERSION = "sips-up program", 1
PREDICATE_NODE_COUNT = 4  # flip, logistic, threshold and slope


class Coin(NamedTuple):
    """A probabilistic predicate, true with probability 1 / (1 + exp(-slope * (expression - threshold)))."""

    expression: Expression
    threshold: float
    slope: float

    def normalise_sign(self) -> Coin:
        """Return this logistic predicate with `a - b < -2` rewritten as the equivalent `b - a > 2`, for display.

        It is unchanged unless its threshold is negative and its expression is a difference, alone or times or over a
        factor.
        """
        match self.expression:
            case Expression("-", (left, right)) if self.threshold < 0:
                negated_expression = Expression("-", (right, left))
            case Expression("*" | "/" as operator, (Expression("-", (left, right)), factor)) if self.threshold < 0:
                negated_expression = Expression(operator, (Expression("-", (right, left)), factor))
            case _:
                return self
        return Coin(negated_expression, -self.threshold, -self.slope)

    def __str__(self) -> str:
        comparison = ">" if self.slope >= 0 else "<"
        # Print enough digits that the threshold's rounding error is small relative to 1 / slope.
        digit_count = 2 + math.ceil(math.log10(1 + abs(self.threshold * self.slope)))
        threshold = float(f"{self.threshold:.{digit_count}g}")
        slope = float(f"{abs(self.slope):.3g}")
        return f"flip({self.expression} {comparison} {threshold:.15g}, slope {slope:g})"


type Guard = tuple[tuple[Coin, ...], ...]  # a disjunction of conjunctions
ALWAYS: Guard = ((),)


class Rule(NamedTuple):
    """A transition rule: if the label's index is in `sources` and `guard` holds, the next is `target`."""

    sources: frozenset[int]
    target: int
    guard: Guard


@dataclass(frozen=True)
class Program:
    """An ordered list of rules. The first that fires gives the next label; if none does, the label is unchanged."""

    labels: tuple[str, ...]
    rules: tuple[Rule, ...] = ()

    @property
    def coins(self) -> list[Coin]:
        """The probabilistic predicates of all guards, in order of rule, then clause."""
        return [predicate for rule in self.rules for clause in rule.guard for predicate in clause]

    @property
    def columns(self) -> set[str]:
        """The names of the state columns that the program reads."""
        return set().union(*(predicate.expression.names for predicate in self.coins))

    @property
    def size(self) -> int:
        """The number of syntax-tree nodes in the guards, plus one for each `|` between source labels.

        An absent guard is one node, and a rule that applies under every label has no `|`.
        """
        node_count = sum(PREDICATE_NODE_COUNT + predicate.expression.size for predicate in self.coins)
        for sources, _, guard in self.rules:
            node_count += max(sum(map(len, guard)) - 1, guard == ALWAYS)
            node_count += len(sources) - 1 if len(sources) < len(self.labels) else 0
        return node_count

    def replace_predicates(self, predicates: Iterable[Coin]) -> Program:
        """Return a copy of the program with `predicates` in place of its own, in order of rule, then clause."""
        iterator = iter(predicates)
        rules = tuple(
            Rule(sources, target, tuple(tuple(islice(iterator, len(clause))) for clause in guard))
            for sources, target, guard in self.rules
        )
        return Program(self.labels, rules)

    def build_circuit(self) -> Circuit:
        """Return the structure of the rules as flat arrays, without the predicates' expressions and parameters."""
        clause_lengths = [len(clause) for rule in self.rules for clause in rule.guard]
        sources = np.zeros((len(self.rules), len(self.labels)), dtype=np.bool_)
        for index, rule in enumerate(self.rules):
            sources[index, list(rule.sources)] = True
        return Circuit(
            np.cumsum([0, *clause_lengths]),
            np.cumsum([0, *(len(rule.guard) for rule in self.rules)]),
            sources,
            np.array([rule.target for rule in self.rules], dtype=np.int64),
        )

    def compute_transitions(self, state: Mapping[str, ArrayLike], outlier_prob: float = 0.0) -> Floats:
        """Return `[from label, to label, step]`: transition probabilities, given the columns in `state` by name.

        A column is a number or has one value per time step. With probability `outlier_prob`, the rules are ignored and
        the next label is drawn uniformly.
        """
        predicates = self.coins
        columns = {}
        for name in sorted(self.columns):
            if name not in state:
                raise InputError(f"the state has no '{name}'{format_suggestion(name, state)}")
            columns[name] = np.asarray(state[name], dtype=np.float64)
        logits = np.empty((len(predicates), max(map(np.size, state.values()), default=1)))
        for row, (expression, threshold, slope) in zip(logits, predicates, strict=True):
            row[:] = slope * (expression.compute_value(columns) - threshold)
        logits[np.isnan(logits)] = -np.inf  # a predicate on 0/0 is false, like any comparison with NaN
        return self.build_circuit().compute_transitions(compute_logistic(logits), outlier_prob)

    def __str__(self) -> str:
        lines = []
        for sources, target, guard in self.rules:
            names = " | ".join(self.labels[source] for source in sorted(sources))
            transition = f"{'any' if len(sources) == len(self.labels) else names} -> {self.labels[target]}"
            clauses = [" and ".join(map(str, clause)) for clause in guard]
            if len(guard) > 1:
                clauses = [f"({text})" if " and " in text else text for text in clauses]
            lines.append(transition if guard == ALWAYS else f"{transition} if {' or '.join(clauses)}")
        return "\n".join(lines) or f"(no rules: always {self.labels[0]})"

    def to_json(self) -> str:
        """Return the program as JSON text, which `from_json` reads."""
        rules = [
            {
                "from": [self.labels[source] for source in sorted(sources)],
                "to": self.labels[target],
                "guard": [
                    [
                        {"expression": str(expression), "threshold": threshold, "slope": slope}
                        for expression, threshold, slope in clause
                    ]
                    for clause in guard
                ],
            }
            for sources, target, guard in self.rules
        ]
        record = {"format": FORMAT, "version": VERSION, "labels": self.labels, "rules": rules}
        return json.dumps(record, indent=2) + "\n"

    def save(self, path: str | Path) -> None:
        """Write the program to `path` as JSON."""
        Path(path).write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def from_json(cls, text: str | bytes, source: str = "program") -> Program:
        """Parse a program from the JSON `text`. `source` names the input in error messages."""
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON: {error}", source) from None
        try:
            return _parse_program(record)
        except InputError as error:
            raise type(error)(error.cause, source) from None

    @classmethod
    def load(cls, path: str | Path) -> Program:
        """Read a program from the JSON file at `path`."""
        return cls.from_json(Path(path).read_bytes(), str(path))


def _parse_program(record: Any) -> Program:
    """Return the program in the decoded JSON `record`, after validating its format and version."""
    match record:
        case {"format": name, "version": version} if name == FORMAT and version != VERSION:
            raise InputError(f"format version {version!r} is unknown; this release reads {VERSION}")
        case {"format": name, "version": _, "labels": [*labels], "rules": [*rules]} if (
            name == FORMAT and labels and all(isinstance(label, str) for label in labels)
        ):
            return Program(
                tuple(labels), tuple(_parse_rule(rule, labels, number) for number, rule in enumerate(rules, 1))
            )
    raise InputError("not a saved program: it needs format, version, labels and rules")


def _parse_rule(record: Any, labels: list[str], rule_number: int) -> Rule:
    """Return the rule in the JSON `record`, with label names as indices in `labels`. Errors cite `rule_number`."""
    match record:
        case {"from": [*sources], "to": target, "guard": [*clauses]} if (
            sources and clauses and all(isinstance(clause, list) for clause in clauses)
        ):
            for label in [*sources, target]:
                if label not in labels:
                    raise InputError(f"rule {rule_number} names the unknown label {label!r}")
            guard = tuple(tuple(_parse_predicate(predicate, rule_number) for predicate in clause) for clause in clauses)
            source_indices = frozenset(map(labels.index, sources))
            return Rule(source_indices, labels.index(target), guard if all(guard) else ALWAYS)
    raise InputError(f"rule {rule_number} needs from, to and guard")


def _parse_predicate(record: Any, rule_number: int) -> Coin:
    """Return the predicate in the JSON `record`. Errors cite the 1-based `rule_number`."""
    match record:
        case {
            "expression": str() as text,
            "threshold": int() | float() as threshold,
            "slope": int() | float() as slope,
        } if abs(threshold) < 1e150 and abs(slope) < 1e150:
            return Coin(parse_expression(text), float(threshold), float(slope))
    raise InputError(f"a predicate of rule {rule_number} needs an expression, and a finite threshold and slope")
