"""The lifted model: terms, conditions in negation normal form, and action schemas."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sips_up.errors import InputError, UnsupportedError
from sips_up.planning.tasks.goal_spaces import GoalSpace
from sips_up.planning.tasks.task import format_atom

Type = tuple[str, ...]  # more than one name for `either`
type Variables = Mapping[str, Type]
type Binding = Mapping[str, str]

ARITHMETIC = ("+", "-", "*", "/")
NUMBER_OF = "#number"  # the value of a variable that ranges over whole numbers
_NEGATED_OPERATORS = {"<": ">=", "<=": ">", "=": "!=", "!=": "=", ">=": "<", ">": "<="}


class Call(NamedTuple):
    """An application of a declared function, an arithmetic operator or a built-in function (prefixed with #)."""

    head: str
    arguments: tuple[Any, ...] = ()  # terms


type Term = str | float | Call  # a string is an object, or a variable if it starts with "?"


class Literal(NamedTuple):
    """An atom or its negation."""

    # A predicate and its terms, which are all strings once function calls are compiled away.
    atom: tuple[Any, ...]
    positive: bool = True


class Relation(NamedTuple):
    """A numeric comparison. Both it and its negation are false if either side is undefined."""

    operator: str
    left: Term
    right: Term


class Junction(NamedTuple):
    """A conjunction or a disjunction."""

    conjunctive: bool
    parts: tuple[Formula, ...]


class Quantified(NamedTuple):
    """A `forall` or an `exists` formula."""

    universal: bool
    variables: Variables
    body: Formula


Formula = Literal | Relation | Junction | Quantified
TRUE, FALSE = Junction(True, ()), Junction(False, ())


@dataclass(frozen=True)
class Temporal:
    """A temporal operator with its operands. It is used as the nullary predicate of a `Literal`."""

    operator: str
    key: Hashable  # the `compute_canonical_key` of each operand
    operands: tuple[Formula, ...] = field(compare=False)


class Goal(NamedTuple):
    """A candidate goal before grounding, with the location of its text."""

    name: str  # its text, as written or as instantiated from a template
    formula: Formula
    source: str | None
    line: int | None
    label: str = ""  # the name that the user gave it
    weight: float | None = None
    members: tuple[str, ...] = ()  # the member formulas, if it is an enumerated set of a `:subsets`
    space: GoalSpace | None = None  # if set, this is no goal itself but one formula of that goal space


class Assignment(NamedTuple):
    """An effect that sets the function `target` to `value`. Increases and decreases take this form too."""

    target: Call
    value: Term

    @property
    def increment(self) -> Term | None:
        """The signed amount added to `target`, or None unless `value` is `target` plus or minus a term."""
        value = self.value
        if isinstance(value, Call) and value.head in ("+", "-"):
            left, right = value.arguments
            if left == self.target:
                return right if value.head == "+" else Call("-", (0.0, right))
        return None


class Change(NamedTuple):
    """Effects that apply for each binding of `variables` under which `condition` holds."""

    variables: Variables
    condition: Formula
    literals: list[Literal]
    assignments: list[Assignment]


class LiftedOutcome(NamedTuple):
    """One outcome of an action schema: its probability and its effects."""

    probability: float
    changes: list[Change]  # the first has neither variables nor a condition


class Phase(NamedTuple):
    """An instantaneous action, or the start or the end of a durative one."""

    condition: Formula
    outcomes: list[LiftedOutcome]


class SourceLocation(NamedTuple):
    """A source name and a line number, kept for errors that are detected after parsing."""

    source: str
    line: int

    def create_error(self, message: str) -> InputError:
        """Return an `InputError` with `message` at this location."""
        return InputError(message, *self)

    def create_unsupported_error(self, feature: str) -> InputError:
        """Return an `UnsupportedError` at this location that names `feature`, a plural noun phrase."""
        return UnsupportedError(f"{feature} are not supported", *self)


class Schema(NamedTuple):
    """A lifted action: one phase if it is instantaneous, two if it is durative."""

    name: str
    arguments: tuple[str, ...]  # as an observation shows them: parameters, or the objects bound to them
    parameters: Variables  # including hidden parameters, which no observation shows
    phases: list[Phase]
    location: SourceLocation
    duration: Term | None = None
    time: float | None = None  # set if this is no action but the timed literals of that time

    def iterate_changes(self) -> Iterator[Change]:
        """Yield all groups of effects, conditional or not, in every outcome of the action's start and end."""
        for phase in self.phases:
            for outcome in phase.outcomes:
                yield from outcome.changes

    def iterate_conditions(self) -> Iterator[Formula]:
        """Yield the precondition of each phase (a durative action has two), then the condition of each effect."""
        yield from (phase.condition for phase in self.phases)
        yield from (change.condition for change in self.iterate_changes())


class Definition(NamedTuple):
    """One rule of a derived predicate, which holds if the body of any of its rules does."""

    parameters: Variables
    body: Formula


def join_formulas(conjunctive: bool, formulas: Iterable[Formula]) -> Formula:
    """Return the flattened conjunction of `formulas` if `conjunctive`, otherwise their disjunction."""
    parts = tuple(part for formula in formulas for part in split_formula(conjunctive, formula))
    return parts[0] if len(parts) == 1 else Junction(conjunctive, parts)


def split_formula(conjunctive: bool, formula: Formula) -> tuple[Formula, ...]:
    """Return the top-level conjuncts of `formula` if `conjunctive`, otherwise its top-level disjuncts."""
    if isinstance(formula, Junction) and formula.conjunctive == conjunctive:
        return formula.parts
    return (formula,)


def negate_formula(formula: Formula) -> Formula:
    """Return the negation of `formula`, in negation normal form."""
    if isinstance(formula, Literal):
        return Literal(formula.atom, not formula.positive)
    if isinstance(formula, Relation):
        return formula._replace(operator=_NEGATED_OPERATORS[formula.operator])
    if isinstance(formula, Junction):
        return Junction(not formula.conjunctive, tuple(map(negate_formula, formula.parts)))
    return Quantified(not formula.universal, formula.variables, negate_formula(formula.body))


def collect_leaves(formula: Formula) -> list[Literal | Relation]:
    """Return the literals and comparisons in `formula`, without descending into temporal operators."""
    if isinstance(formula, Junction):
        return [leaf for part in formula.parts for leaf in collect_leaves(part)]
    return collect_leaves(formula.body) if isinstance(formula, Quantified) else [formula]


def get_temporal_operator(formula: Formula, require_positive: bool = False) -> Temporal | None:
    """Return the temporal operator and operands that the literal `formula` stands for; None for any other formula.

    If `require_positive`, a negated operator also gives None.
    """
    if isinstance(formula, Literal) and isinstance(formula.atom[0], Temporal):
        return formula.atom[0] if formula.positive or not require_positive else None
    return None


def get_leaf_terms(leaf: Literal | Relation) -> tuple[Term, ...]:
    """Return the arguments of the literal `leaf`, or its two sides if it is a comparison."""
    return leaf.atom[1:] if isinstance(leaf, Literal) else (leaf.left, leaf.right)


def rewrite_terms(leaf: Any, rewrite: Callable[[Term], Term]) -> Any:
    """Return the literal, comparison or assignment `leaf` with `rewrite` applied to its top-level terms.

    Of an assignment's target, only the arguments are rewritten.
    """
    if isinstance(leaf, Literal):
        return Literal((leaf.atom[0], *map(rewrite, leaf.atom[1:])), leaf.positive)
    if isinstance(leaf, Relation):
        return Relation(leaf.operator, rewrite(leaf.left), rewrite(leaf.right))
    target = Call(leaf.target.head, tuple(map(rewrite, leaf.target.arguments)))
    return Assignment(target, rewrite(leaf.value))


def rewrite_leaves(formula: Formula, rewrite: Callable[[Literal | Relation], Formula]) -> Formula:
    """Return `formula` with each literal and comparison replaced by `rewrite` of it."""
    if isinstance(formula, Junction):
        return join_formulas(formula.conjunctive, [rewrite_leaves(part, rewrite) for part in formula.parts])
    if isinstance(formula, Quantified):
        return formula._replace(body=rewrite_leaves(formula.body, rewrite))
    return rewrite(formula)


def iterate_subterms(terms: Iterable[Term]) -> Iterator[Term]:
    """Yield each of `terms` and all its subterms, in preorder."""
    for term in terms:
        yield term
        if isinstance(term, Call):
            yield from iterate_subterms(term.arguments)


def collect_calls(terms: Iterable[Term]) -> list[Call]:
    """Return all function applications in `terms`, including nested ones."""
    return [term for term in iterate_subterms(terms) if isinstance(term, Call)]


def collect_terms(formula: Formula) -> list[Term]:
    """Return all terms in `formula`, including subterms and those inside temporal operators."""
    terms: list[Term] = []
    for leaf in collect_leaves(formula):
        terms += iterate_subterms(get_leaf_terms(leaf))
        if temporal := get_temporal_operator(leaf):
            terms += [term for operand in temporal.operands for term in collect_terms(operand)]
    return terms


def bind_atom(atom: tuple[str, ...], binding: Binding) -> tuple[str, ...]:
    """Return `atom` with each variable in `binding` replaced by its value."""
    return tuple(map(binding.get, atom, atom, strict=True))


def bind_term(term: Term, binding: Binding) -> Term:
    """Return `term` with each variable in `binding` replaced by its value."""
    if isinstance(term, Call):
        return Call(term.head, tuple([bind_term(argument, binding) for argument in term.arguments]))
    return binding.get(term, term) if isinstance(term, str) else term


def bind_formula(formula: Formula, binding: Binding) -> Formula:
    """Return `formula` with each variable in `binding` replaced by its value."""
    return rewrite_leaves(formula, lambda leaf: rewrite_terms(leaf, lambda term: bind_term(term, binding)))


def compute_canonical_key(formula: Formula, renaming: Binding) -> Hashable:
    """Return a key of `formula` that ignores operand order, repetition and the names of bound variables.

    `renaming` maps the variables of the enclosing quantifiers to their canonical names.
    """
    if isinstance(formula, Literal | Relation):
        return bind_formula(formula, renaming) if renaming else formula
    if isinstance(formula, Junction):
        parts = frozenset(compute_canonical_key(part, renaming) for part in formula.parts)
        return next(iter(parts)) if len(parts) == 1 else (formula.conjunctive, parts)
    inner_renaming = {name: f"?{depth}" for depth, name in enumerate(formula.variables, len(renaming))}
    types = tuple(formula.variables.values())
    return (formula.universal, types, compute_canonical_key(formula.body, {**renaming, **inner_renaming}))


def format_type(type_: Type) -> str:
    """Return `type_` as PDDL text: a name, or an `either` list."""
    return type_[0] if len(type_) == 1 else format_atom(("either", *type_))


def format_term(term: Term) -> str:
    """Return `term` as PDDL text, without the markers that parsing adds to variables and built-in functions."""
    if not isinstance(term, Call):
        return term.rstrip("?") if isinstance(term, str) else f"{term + 0.0:.15g}"
    if term.head == NUMBER_OF:
        return format_term(term.arguments[0])
    return format_atom((term.head.removeprefix("#"), *map(format_term, term.arguments)))


def format_formula(formula: Formula) -> str:
    """Return `formula` as PDDL text."""
    if isinstance(formula, Literal):
        if temporal := get_temporal_operator(formula):
            atom = format_atom((temporal.operator, *map(format_formula, temporal.operands)))
        else:
            atom = format_atom(tuple(map(format_term, formula.atom)))
        return atom if formula.positive else f"(not {atom})"
    if isinstance(formula, Relation):
        if formula.operator == "!=":
            return f"(not {format_formula(negate_formula(formula))})"
        return format_atom(tuple(map(format_term, formula)))
    if isinstance(formula, Junction):
        parts = map(format_formula, formula.parts)
        return format_atom(("and" if formula.conjunctive else "or", *parts))
    variables = " ".join(f"{format_term(name)} - {format_type(type_)}" for name, type_ in formula.variables.items())
    body = format_formula(formula.body)
    return f"({'forall' if formula.universal else 'exists'} ({variables}) {body})"
