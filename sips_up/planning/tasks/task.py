"""A ground task: the output of loading, and the input of planning and recognition.

A state is a set of *basic facts*, the atoms that some action can change, and a value for each *numeric fluent*.
Everything else is computed from these, in this order:

1. *Products*, the non-linear terms. With them every numeric expression is linear.
2. *Derived facts* that are comparisons of numbers.
3. *Derived facts* that are heads of rules: one for each disjunction left after grounding, and one
   for each atom of a recursive derived predicate.

A *monitor* is a latched derived fact, for temporal goals: once its rule has made it true, it stays true in the states
that follow, until it is reset. Updating a state's derived facts is idempotent.

So every condition is a conjunction of literals, and none grows exponentially. Loading compiles durative actions, timed
literals, object fluents and `always` constraints into these terms.
"""

import hashlib
import json
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import zip_longest
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from sips_up.errors import InputError, format_suggestion
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.goal_spaces import GoalSets
from sips_up.planning.tasks.labels import build_goal_labels, normalise_label
from sips_up.planning.tasks.uncertainty import Uncertainty
from sips_up.probability.weights import Floats, Indices

Atom = tuple[str, ...]  # a predicate and its arguments: ("on", "a", "b")
TOLERANCE = 1e-7  # numbers closer than this are equal, so that 0.1 + 0.2 is 0.3


def format_atom(atom: Atom) -> str:
    """Return `atom` as PDDL text, such as "(on a b)"."""
    return f"({' '.join(atom)})"


def format_conjunction(parts: Sequence[str]) -> str:
    """Return the PDDL conjunction of the formulas `parts`, without `and` if there is only one."""
    return parts[0] if len(parts) == 1 else format_atom(("and", *parts))


class Condition(NamedTuple):
    """A conjunction of literals, with no fact twice. A negated fact is basic, recursive or a monitor."""

    positive: tuple[int, ...] = ()
    negative: tuple[int, ...] = ()


class Linear(NamedTuple):
    """`constant + sum(weight * values[i] for i, weight in terms)`.

    `values` holds the numeric fluents and then the products. An undefined value is NaN.
    """

    terms: tuple[tuple[int, float], ...] = ()  # sorted, each value once, no weight zero
    constant: float = 0.0


class Product(NamedTuple):
    """`left * right`, or `left / right`, which is NaN if `right` is zero."""

    left: Linear  # both sides read only values numbered below this one
    right: Linear
    divides: bool = False


class Comparison(NamedTuple):
    """Derived fact `head` holds when `expression <relation> 0`, within TOLERANCE; never on NaN."""

    head: int
    expression: Linear
    relation: Literal[">=", ">", "="]


class Update(NamedTuple):
    """A numeric effect, which adds `amount` to `fluent` or assigns it. Assignments precede additions."""

    fluent: int
    amount: Linear  # the action's precondition ensures that it is not NaN
    assigns: bool = False


class Effect(NamedTuple):
    """A conditional effect. Conditions and amounts are evaluated before the action, and deletes precede adds."""

    condition: Condition
    add: tuple[int, ...]
    delete: tuple[int, ...]
    updates: tuple[Update, ...] = ()


class ConditionalCost(NamedTuple):
    """One term of a state-dependent cost, evaluated in the state before the action."""

    condition: Condition
    amount: Linear


class Action(NamedTuple):
    """A ground action, or one outcome of a stochastic action.

    The outcomes of one action are consecutive, and differ only in effects, cost and probability.
    """

    name: str  # as observed, "(move a b)"; several actions may share one
    precondition: Condition
    effects: tuple[Effect, ...]
    cost: float = 1.0  # not negative; with `conditional_costs`, only an estimate for heuristics
    schema: str = ""  # "move"
    arguments: tuple[str, ...] = ()  # ("a", "b")
    conditional_costs: tuple[ConditionalCost, ...] = ()  # if any, the cost is max(0, the sum of those that hold)
    probability: float = 1.0  # of this outcome
    group: int = -1  # the index of the action's first outcome; -1 if it is deterministic


class Rule(NamedTuple):
    """An axiom: the derived fact `head` holds if `body` does."""

    head: int
    body: Condition


class Monitor(NamedTuple):
    """A derived fact that keeps its value from state to state. It has one rule."""

    fact: int
    reset: int  # a lower fact: the monitor is false in a state where that holds; -1 for none
    is_desirable: bool  # whether becoming true helps the goals that use it; if not, it harms them
    key: Hashable  # identifies the same monitor in a task with other goals


class Additions(NamedTuple):
    """The changes made to a problem since it was loaded."""

    objects: tuple[str, ...] = ()  # each text as in `:objects`
    facts: tuple[str, ...] = ()  # each text as in `:init`
    forced_fluents: tuple[Atom, ...] = ()  # atoms and numbers that are part of the state even if no action changes them
    believed_problem: tuple[str, ...] = ()  # the text and the name of the problem that the agent believes


class Language(Protocol):
    """The operations that still need the lifted domain after grounding."""

    action_names: Collection[str]  # of the schemas
    additions: Additions

    @property
    def object_names(self) -> Collection[str]: ...

    @property
    def action_parameters(self) -> dict[str, list[tuple[str, ...]]]:
        """By action name, the observable arguments of each schema of that name."""

    def read_observation(self, text: str, source: str | None = None, line: int | None = None) -> Observation | None:
        """Return the observation on the line `text`, or None if it holds none. `source` and `line` locate it."""

    def find_unmet_precondition(self, action: str, state: Collection[int], values: Sequence[float] = ()) -> str:
        """Return as PDDL a precondition of `action`, such as "(move a b)", that is false in a given state.

        `state` holds the true facts' indices, and `values` the numeric fluents' values. If no precondition fails,
        return the task's `always` constraint, or "" if it has none.
        """

    def get_object_types(self) -> dict[str, list[str]]:
        """Return by object name its declared type, followed by that type's supertypes other than `object`."""

    def find_goal_index(self, text: str, source: str | None = None, line: int | None = None) -> int:
        """Return the index in `goal_names` of the first goal equivalent to `text`, or raise `InputError`."""

    def build_task_with_goals(self, texts: Iterable[Any]) -> Task:
        """Return the task with `texts` as its goals; see `Task.copy_with_goals`."""

    def build_task_with_formulas(self, texts: Iterable[str]) -> Task:
        """Return the task whose goals are the PDDL formulas `texts` alone, ignoring the problem's goal template."""

    def build_extended_task(self, additions: Additions, goals: Iterable[str]) -> Task:
        """Return the task ground again with further `additions` and `goals`. Facts and actions are renumbered."""


@dataclass(frozen=True, eq=False)
class Task:
    """A ground planning problem and its candidate goals. It is immutable, so deep copies share it."""

    atoms: tuple[Atom, ...]  # of each basic fact
    derived_count: int  # numbered from len(atoms); one with no rule or comparison never holds
    rules: tuple[Rule, ...]  # sorted by head; a body uses lower facts, or those of its stratum
    actions: tuple[Action, ...]
    initial: frozenset[int]  # basic facts
    static_atoms: frozenset[Atom]  # atoms that always hold
    goals: tuple[Condition, ...]  # each distinct goal once
    goal_names: tuple[str, ...]  # the text of each goal as listed, copies included
    goal_ids: tuple[int, ...]  # for each name, its index in `goals`
    language: Language
    goal_derived_count: int = 0  # the last derived facts, which only goals use
    # Ranges (start, end) of derived facts whose rules use one another, only positively. Each is
    # computed as a least fixed point. Later conditions may negate these facts.
    recursive_strata: tuple[tuple[int, int], ...] = ()
    fluents: tuple[Atom, ...] = ()  # the numeric fluents that actions change: ("fuel", "truck")
    initial_values: tuple[float, ...] = ()  # of each numeric fluent
    products: tuple[Product, ...] = ()  # values numbered from len(fluents)
    goal_product_count: int = 0  # the last products, which only goals use
    comparisons: tuple[Comparison, ...] = ()  # sorted by head
    uncertainty: Uncertainty | None = None  # if set, `initial` is only one of the possible initial states
    monitors: tuple[Monitor, ...] = ()  # sorted by fact; only goals use them
    user_labels: tuple[str, ...] = ()  # for each goal as listed, the user's name for it or ""
    goal_weights: tuple[float, ...] = ()  # the default prior over the goals as listed, if given
    sets: GoalSets = GoalSets()  # noqa: RUF009

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The display name of each goal in `goal_names`: the user's label, or a short form of its text."""
        return build_goal_labels(self.goal_names, self.user_labels)

    @cached_property
    def goal_lines(self) -> tuple[str, ...]:
        """Each goal in `goal_names` as a line of a goals file, with the user's label."""
        pairs = zip_longest(self.user_labels, self.goal_names)
        return tuple(f"{label}: {text}" if label else text for label, text in pairs)

    @cached_property
    def label_indices(self) -> dict[str, int]:
        """By normalised label, the index in `goal_names` of the first goal with that label."""
        return {normalise_label(label): index for index, label in reversed(list(enumerate(self.labels)))}

    @cached_property
    def first_goal_indices(self) -> list[int]:
        """For each distinct goal, the index of its first occurrence in `goal_names`."""
        return np.unique(self.goal_ids, return_index=True)[1].tolist()

    def compute_marginals(self, posterior: Floats) -> dict[str, float]:
        """Return for each of `sets.formulas` the probability that the goal includes it, capped at 1.

        `posterior` has a probability for each goal in `goal_names`.
        """
        goal_indices, formula_indices = self._inclusions
        sums = np.bincount(formula_indices, posterior[goal_indices], len(self.sets.formulas))
        return dict(zip(self.sets.formulas, np.minimum(sums, 1.0).tolist(), strict=True))

    @cached_property
    def _inclusions(self) -> Indices:
        """A [2, pair] array: an index into `goal_names`, and one into `sets.formulas` that the goal includes or is."""
        formula_indices = {text: index for index, text in enumerate(self.sets.formulas)}
        members = {text: (text,) for text in formula_indices} | dict(self.sets.listed_sets)
        names = enumerate(self.goal_names if formula_indices else ())
        pairs = [
            (goal_index, formula_indices[formula]) for goal_index, name in names for formula in members.get(name, ())
        ]
        return np.array(pairs, np.intp).reshape(-1, 2).T

    @cached_property
    def facts(self) -> tuple[str, ...]:
        """The text of each basic fact: "(at a)"."""
        return tuple(map(format_atom, self.atoms))

    @cached_property
    def static(self) -> frozenset[str]:
        """The text of the atoms that always hold."""
        return frozenset(map(format_atom, self.static_atoms))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ground task without its goals, the same in every process."""
        derived_end = len(self.atoms) + self.derived_count - self.goal_derived_count
        rules = [rule for rule in self.rules if rule.head < derived_end]
        comparisons = [comparison for comparison in self.comparisons if comparison.head < derived_end]
        initial_state = sorted(self.static_atoms), sorted(self.initial), self.initial_values
        products = self.products[: len(self.products) - self.goal_product_count]
        content = (self.atoms, self.fluents, initial_state, rules, comparisons, products, self.actions)
        uncertainty = (self.uncertainty,) if self.uncertainty else ()
        return hashlib.sha256(json.dumps((*content, *uncertainty)).encode()).hexdigest()

    def copy_with_goals(self, texts: Iterable[Any]) -> Task:
        """Return this task with the goals `texts`. Basic facts and actions keep their indices.

        `texts` holds goals or (goal, weight) pairs, or maps goals to weights or labels to goals.
        """
        return self.language.build_task_with_goals(texts)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return this task itself, not a copy, since it is immutable."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Return the dataclass fields to pickle, without the cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def goal_place(self, goal: int | str, source: str | None = None, line: int | None = None) -> int:
        """Return the index in `goal_names` of `goal`, which is an index, a label or a PDDL formula.

        If there is no such goal, raise `InputError`. `source` and `line` locate a label or formula in its message.
        """
        if isinstance(goal, str):
            key = normalise_label(" ".join(text_line.partition(";")[0] for text_line in goal.splitlines()))
            if key and not key.startswith("(") and key in self.label_indices:
                return self.label_indices[key]
            if key and "(" not in key:
                message = f"no goal is named {key[:60]!r}{format_suggestion(key, self.label_indices)}"
                raise InputError(message, source, line)
            return self.language.find_goal_index(goal, source, line)
        if not (isinstance(goal, Integral) and 0 <= goal < len(self.goal_names)):
            last_index = len(self.goal_names) - 1
            raise InputError(f"goal must be a formula, a label or an index in [0, {last_index}], got {goal!r}")
        return int(goal)
