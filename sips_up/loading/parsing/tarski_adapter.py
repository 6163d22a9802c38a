"""Parsing normalised PDDL with tarski, and converting its formulas and effects to the lifted model."""

import logging
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from tarski import fstrips, syntax
from tarski.io import PDDLReader

from sips_up.loading.parsing.formulas import (
    TRUE,
    Assignment,
    Call,
    Change,
    Formula,
    Literal,
    Quantified,
    Relation,
    Term,
    Variables,
    join_formulas,
    negate_formula,
)

_MANGLED_NAME = re.compile(r"\b([pfoct])\d+(?:_(\d+))?\b")
_PARSER_LOCK = threading.Lock()  # ANTLR's parsers share their prediction tables
_PARSE_CACHE_SIZE = 1024


class Parser:
    """Parses the texts of one `Normaliser`, and restores their mangled names from `original_symbols`."""

    def __init__(self, original_symbols: Mapping[str, Any]) -> None:
        """`original_symbols` maps each mangled name, such as `p0_2`, to the name, type or number that it stands for."""
        self._original_symbols = original_symbols

    def parse_formula(self, text: str) -> Formula:
        """Return the formula for `text`, a closed condition as `Normaliser` writes it."""
        return self._convert_formula(_parse_text(text, "goalDesc"))

    def parse_action(
        self, parameters: str, precondition: str, effect: str = "(and)"
    ) -> tuple[Variables, Formula, list[Change]]:
        """Parse `parameters`, `precondition` and `effect`, as `Normaliser` writes them.

        Return the typed variables, the precondition's formula, and the effects grouped by condition.
        """
        text = f"(:action a :parameters ({parameters}) :precondition {precondition}"
        action = _parse_text(f"{text} :effect {effect})", "actionDef")
        changes = self._convert_effects({}, action.effects)
        return (self._convert_variables(action.parameters), self._convert_formula(action.precondition), changes)

    def _convert_variables(self, variables: Iterable[Any]) -> Variables:
        """Return the original name and type of each of tarski's `variables`."""
        return {
            self._original_symbols[variable.symbol]: self._original_symbols[variable.sort.name]
            for variable in variables
        }

    def _convert_formula(self, formula: Any) -> Formula:
        """Return tarski's `formula` as a `Formula` in negation normal form."""
        if isinstance(formula, syntax.Atom):
            terms = [self._convert_term(term) for term in formula.subterms]
            if not formula.predicate.builtin:
                return Literal((self._original_symbols[formula.predicate.name], *terms))
            if isinstance(formula.subterms[0].sort, syntax.Interval):
                return Relation(formula.predicate.name.value, *terms)
            return Literal(("=", *terms))
        if isinstance(formula, syntax.CompoundFormula):
            parts = [self._convert_formula(part) for part in formula.subformulas]
            if formula.connective == syntax.Connective.Not:
                return negate_formula(parts[0])
            return join_formulas(formula.connective == syntax.Connective.And, parts)
        if isinstance(formula, syntax.QuantifiedFormula):
            is_universal = formula.quantifier == syntax.Quantifier.Forall
            variables = self._convert_variables(formula.variables)
            return Quantified(is_universal, variables, self._convert_formula(formula.formula))
        return TRUE

    def _convert_term(self, term: Any) -> Any:
        """Return tarski's `term` as a `Term`, or None for the value `undefined`."""
        if not isinstance(term, syntax.CompoundTerm):
            return self._original_symbols[term.symbol]
        function = term.symbol
        symbol: Term = function.name.value if function.builtin else self._original_symbols[function.name]
        if isinstance(symbol, str):
            return Call(symbol, tuple(map(self._convert_term, term.subterms)))
        return symbol

    def _convert_effects(self, variables: Variables, effects: Iterable[Any]) -> list[Change]:
        """Return tarski's `effects`, quantified over `variables`, grouped into one `Change` for each condition.

        The unconditional group comes first, even if it is empty, then each `when`, then those within a `forall`.
        """
        changes = {0: Change(variables, TRUE, [], [])}
        quantified_changes: list[Change] = []
        for effect in effects:
            if isinstance(effect, fstrips.UniversalEffect):
                quantified_changes += self._convert_effects(self._convert_variables(effect.variables), effect.effects)
                continue
            # tarski gives the effects of one `when` the same condition object.
            key = 0 if isinstance(effect.condition, syntax.Tautology) else id(effect.condition)
            if key not in changes:
                changes[key] = Change(variables, self._convert_formula(effect.condition), [], [])
            if isinstance(effect, fstrips.FunctionalEffect):
                assignment = Assignment(self._convert_term(effect.lhs), self._convert_term(effect.rhs))
                changes[key].assignments.append(assignment)
            else:
                name = effect.atom.predicate.name
                terms = map(self._convert_term, effect.atom.subterms)
                is_add_effect = isinstance(effect, fstrips.AddEffect)
                changes[key].literals.append(Literal((self._original_symbols[name], *terms), is_add_effect))
        return [*changes.values(), *(change for change in quantified_changes if change.literals or change.assignments)]


@cache
def _get_shared_reader() -> tuple[Any, set[str]]:
    """Return the one tarski reader and the set of names declared in it.

    All domains can share it, since a mangled name determines its own declaration.
    """
    return PDDLReader(raise_on_error=True, strict_with_requirements=False), set()


@lru_cache(_PARSE_CACHE_SIZE)
def _parse_text(text: str, grammar_rule: str) -> Any:
    """Return tarski's parse of `text` under `grammar_rule`, first declaring any new mangled names.

    Results are cached: parsing is slow, and a ground domain repeats a few normalised texts thousands of times.
    """
    with _PARSER_LOCK, _preserve_root_logger():
        reader, declared_names = _get_shared_reader()
        language = reader.problem.language
        for match in _MANGLED_NAME.finditer(text):
            name, prefix, argument_sorts = match[0], match[1], ["object"] * int(match[2] or 0)
            if name in declared_names:
                continue
            declared_names.add(name)
            if prefix == "t":
                language.sort(name)
            elif prefix == "c":
                language.constant(name, "object")
            elif prefix == "p":
                language.predicate(name, *argument_sorts)
            else:
                language.function(name, *argument_sorts, "number" if prefix == "f" else "object")
        parse_result = reader.parse_string(text, grammar_rule)
        return reader.problem.actions.pop("a") if grammar_rule == "actionDef" else parse_result


@contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Give the root logger a null handler within the block, so that tarski's `logging.debug` does not configure it."""
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        yield
    finally:
        logging.root.removeHandler(null_handler)
