"""Ground conditions, and the derived facts that keep each of them a conjunction."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Set
from copy import copy
from typing import Literal

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.loading.graphs import find_strong_components
from sips_up.planning.tasks.task import TOLERANCE, Comparison, Condition, Linear, Monitor, Product, Rule

# A conjunction, in which fact f stands for itself and ~f for its negation.
type LiteralSet = frozenset[int]
type GroundCondition = LiteralSet | None  # None is false
ALWAYS: LiteralSet = frozenset()
_FIRST_PLACEHOLDER = 1 << 40  # recursive facts have temporary indices from here until their order is known


class DerivedFacts:
    """Allocates derived facts for disjunctions, comparisons, recursive atoms and monitors, and numeric products.

    Derived facts are numbered from `basic_count`, and products from `fluent_count`. `source` is named in errors.
    """

    def __init__(self, basic_count: int, fluent_count: int, source: str) -> None:
        """Number derived facts after the `basic_count` basic facts, and products after the `fluent_count` fluents.

        `source` is the file name for errors.
        """
        self.basic_count, self.fluent_count, self._source = basic_count, fluent_count, source
        self.definitions: list[tuple[LiteralSet, ...] | Comparison] = []
        self.products: list[Product] = []
        self.strata: list[tuple[int, int]] = []
        self.recursive_facts: set[int] = set()  # the facts in `strata`
        self.monitors: dict[int, Monitor] = {}  # by fact
        self._index_by_key: dict[object, int] = {}
        self._negations: dict[int, GroundCondition] = {}
        self._dependency_masks: list[int] = []
        self._placeholder_bodies: list[Collection[LiteralSet]] = []
        self._resolved_placeholders: dict[int, GroundCondition] = {}
        self._step_count = 0

    def copy_for_extension(self) -> DerivedFacts:
        """Return a copy to which facts can be added without changing this object, with `count_steps` reset to 0."""
        clone = copy(self)
        vars(clone).update({name: copy(value) for name, value in vars(self).items()}, _step_count=0)
        return clone

    def count_steps(self, step_count: int) -> None:
        """Add `step_count` units of grounding work, and raise `LimitError` beyond `limits.EXPANSION_STEPS` in total."""
        self._step_count += step_count
        if self._step_count > limits.EXPANSION_STEPS:
            message = (
                f"quantified and disjunctive formulas expand to more than the limit of {limits.EXPANSION_STEPS:,} terms"
            )
            raise LimitError(message, self._source)

    def get_definition(self, fact: int) -> tuple[LiteralSet, ...] | Comparison:
        """Return the rule bodies or the comparison that define the derived `fact`."""
        return self.definitions[fact - self.basic_count]

    def build_rules(self, start: int = 0) -> list[Rule]:
        """Return the rules of all derived facts except the first `start`."""
        return [
            rule
            for head, bodies in enumerate(self.definitions[start:], self.basic_count + start)
            if not isinstance(bodies, Comparison)
            for rule in sorted(Rule(head, build_condition(body)) for body in bodies)
        ]

    def list_comparisons(self) -> tuple[Comparison, ...]:
        """Return the definitions that are numeric comparisons, sorted by head."""
        return tuple(definition for definition in self.definitions if isinstance(definition, Comparison))

    def build_conjunction(self, parts: Iterable[GroundCondition]) -> GroundCondition:
        """Return the conjunction of `parts`, or None if a part is false or two literals contradict each other."""
        literals: set[int] = set()
        for part in parts:
            if part is None:
                return None
            self.count_steps(len(part) // 16)
            literals |= part
        return None if is_contradictory(literals) else frozenset(literals)

    def build_disjunction(self, parts: Iterable[GroundCondition]) -> GroundCondition:
        """Return a conjunction equivalent to the disjunction of `parts`, allocating a derived fact if necessary.

        In `parts` and in the result, None is false and the empty set is true.
        """
        bodies: dict[LiteralSet, None] = {}
        for part in parts:
            if part == ALWAYS:
                return ALWAYS
            if part is not None:
                bodies[part] = None
        if len(bodies) <= 1:
            return next(iter(bodies), None)
        if self._placeholder_bodies and any(max(body) >= _FIRST_PLACEHOLDER for body in bodies):
            return frozenset((self.create_placeholder(bodies),))
        return self._intern_fact(tuple(bodies))

    def build_false_condition(self) -> LiteralSet:
        """Return a condition of one derived fact that has no rules, and so never holds."""
        return self._intern_fact(())

    def _intern_fact(self, bodies: tuple[LiteralSet, ...]) -> LiteralSet:
        """Return the singleton set of the derived fact that holds if any of `bodies` does, allocating it if new."""
        key = frozenset(bodies)
        if key not in self._index_by_key:
            self.count_steps(sum(map(len, bodies)) // 16)
            self._index_by_key[key] = self.basic_count + len(self.definitions)
            self.definitions.append(bodies)
        return frozenset((self._index_by_key[key],))

    def build_monitor(
        self, key: Hashable, trigger: GroundCondition, reset: GroundCondition, helps_goal: bool
    ) -> GroundCondition:
        """Return a condition that holds from a state with `trigger` until one with `reset`. None is false throughout.

        The persistent fact (monitor) behind it is allocated once for each `key`. `helps_goal` says whether its becoming
        true helps the goals that use it, or harms them.
        """
        if trigger is None or reset == ALWAYS:
            return None
        if trigger == ALWAYS and reset is None:
            return ALWAYS
        if key not in self._index_by_key:
            if len(self.monitors) == limits.MONITORS:
                message = f"temporal goals need more than the limit of {limits.MONITORS:,} monitors"
                raise LimitError(message)
            (reset_fact,) = (-1,) if reset is None else self._intern_fact((reset,))
            fact = self._index_by_key[key] = self.basic_count + len(self.definitions)
            self.definitions.append((trigger,))
            self.monitors[fact] = Monitor(fact, reset_fact, helps_goal, key)
        return frozenset((self._index_by_key[key],))

    # Numbers

    def build_comparison(self, expression: Linear | None, operator: str) -> GroundCondition:
        """Return the condition `expression <operator> 0` within the absolute `TOLERANCE`, as a derived fact.

        A constant comparison gives the empty set if true and None if false. An undefined `expression` (None) gives
        None.
        """
        if expression is None:
            return None
        if operator == "!=":
            return self.build_disjunction(self.build_comparison(expression, inequality) for inequality in "<>")
        has_negative_lead = bool(expression.terms) and expression.terms[0][1] < 0
        if operator[0] == "<" or (operator == "=" and has_negative_lead):
            expression = compute_weighted_sum([(expression, -1)])
        relation: Literal[">=", ">", "="] = "=" if operator == "=" else ">=" if operator[1:] else ">"
        if not expression.terms:
            value = expression.constant
            is_positive, is_negative = value > TOLERANCE, value < -TOLERANCE
            return (
                ALWAYS if {">": is_positive, ">=": not is_negative, "=": is_positive == is_negative}[relation] else None
            )
        if (key := (relation, expression)) not in self._index_by_key:
            head = self._index_by_key[key] = self.basic_count + len(self.definitions)
            self.definitions.append(Comparison(head, expression, relation))
        return frozenset((self._index_by_key[key],))

    def build_product(self, left: Linear, right: Linear, divides: bool) -> Linear | None:
        """Return `left * right`, or `left / right` if `divides`; None for a division by the constant 0.

        A non-linear result is allocated in `products`, and returned as a single term that refers to it.
        """
        if not right.terms:
            if divides and not right.constant:
                return None
            return compute_weighted_sum([(left, 1 / right.constant if divides else right.constant)])
        if not (left.terms or divides):
            return compute_weighted_sum([(right, left.constant)])
        if (key := Product(left, right, divides)) not in self._index_by_key:
            self._index_by_key[key] = self.fluent_count + len(self.products)
            self.products.append(key)
        return Linear(((self._index_by_key[key], 1.0),))

    def collect_fluents(self, expression: Linear) -> set[int]:
        """Return the indices of the numeric fluents that `expression` reads, directly or through products."""
        fluents = set()
        for index, _ in expression.terms:
            if index < self.fluent_count:
                fluents.add(index)
            else:
                left, right, _ = self.products[index - self.fluent_count]
                fluents |= self.collect_fluents(left) | self.collect_fluents(right)
        return fluents

    # Transforming conditions

    def collect_dependencies(self, literals: Iterable[int], should_include: Callable[[int], bool]) -> list[int]:
        """Return the sorted derived facts among `literals` and, recursively, in the bodies of their rules.

        Negated literals are not followed. A fact for which `should_include` is false is neither listed nor followed.
        """
        dependencies: set[int] = set()
        stack = list(literals)
        while stack:
            fact = stack.pop()
            if fact >= self.basic_count and fact not in dependencies and should_include(fact):
                dependencies.add(fact)
                if not isinstance(bodies := self.get_definition(fact), Comparison):
                    stack += [literal for body in bodies for literal in body]
        return sorted(dependencies)

    def build_negation(self, condition: GroundCondition) -> GroundCondition:
        """Return the negation of `condition`, where None is false and the empty set is true.

        Derived facts are negated through their definitions, except recursive and persistent (monitor) ones.
        """
        if condition is None:
            return ALWAYS

        def negate_body(body: LiteralSet) -> GroundCondition:
            """Return the disjunction of the negated literals of `body`, using the cached negations of derived facts."""
            return self.build_disjunction(negations.get(literal, frozenset((~literal,))) for literal in sorted(body))

        def should_expand(fact: int) -> bool:
            """Return whether the derived `fact` is negated through its definition, and has not been yet."""
            return not (fact in negations or fact in self.recursive_facts or fact in self.monitors)

        negations = self._negations
        for fact in self.collect_dependencies(condition, should_expand):
            definition = self.get_definition(fact)
            if isinstance(definition, Comparison):
                negated_operator = {">=": "<", ">": "<=", "=": "!="}[definition.relation]
                negations[fact] = self.build_comparison(definition.expression, negated_operator)
            else:
                negations[fact] = self.build_conjunction(map(negate_body, definition))
        return negate_body(condition)

    def compute_dependency_mask(self, literals: Iterable[int]) -> int:
        """Return the bitmask of what `literals` depend on: one bit for each basic fact, then one for each fluent."""
        while len(self._dependency_masks) < len(self.definitions):
            fact = self.basic_count + len(self._dependency_masks)
            end = dict(self.strata)[fact] if fact in self.recursive_facts else fact + 1
            mask = 0
            for definition in map(self.get_definition, range(fact, end)):
                if isinstance(definition, Comparison):
                    mask |= self.compute_fluent_mask(self.collect_fluents(definition.expression))
                else:
                    mask |= self._combine_masks(literal for body in definition for literal in body if literal < fact)
            self._dependency_masks += [mask] * (end - fact)
        return self._combine_masks(literals)

    def _combine_masks(self, literals: Iterable[int]) -> int:
        """Return the bitmask of the basic facts and fluents that `literals` depend on, from the cached masks."""
        mask = 0
        for literal in literals:
            fact = max(literal, ~literal)
            is_basic = fact < self.basic_count
            mask |= 1 << fact if is_basic else self._dependency_masks[fact - self.basic_count]
        return mask

    def compute_fluent_mask(self, fluents: Iterable[int]) -> int:
        """Return the bitmask with bit `basic_count + i` set for each index `i` in the distinct `fluents`."""
        return sum(1 << self.basic_count + fluent for fluent in fluents)

    # Recursion

    def create_placeholder(self, bodies: Collection[LiteralSet] = ()) -> int:
        """Return a temporary fact index for a recursive definition, which holds if any conjunction in `bodies` does.

        It may occur unnegated in conditions before `define_placeholder` sets its definition.
        """
        self._placeholder_bodies.append(bodies)
        return _FIRST_PLACEHOLDER + len(self._placeholder_bodies) - 1

    def define_placeholder(self, placeholder: int, condition: GroundCondition) -> None:
        """Define the temporary fact `placeholder` to hold when `condition` does, or never if that is None."""
        self._placeholder_bodies[placeholder - _FIRST_PLACEHOLDER] = [] if condition is None else [condition]

    def resolve_placeholder(self, placeholder: int) -> GroundCondition:
        """Return a condition over permanent facts for the least fixed point of the temporary fact `placeholder`.

        None means that it never holds. All the temporary facts that it depends on must be defined.
        """
        dependencies: dict[int, list[int]] = {}
        stack = [placeholder]
        while stack:
            if (fact := stack.pop()) not in dependencies and fact not in self._resolved_placeholders:
                used_placeholders = {
                    literal
                    for body in self._placeholder_bodies[fact - _FIRST_PLACEHOLDER]
                    for literal in body
                    if literal >= _FIRST_PLACEHOLDER
                }
                dependencies[fact] = sorted(
                    dependency for dependency in used_placeholders if dependency not in self._resolved_placeholders
                )
                stack += dependencies[fact]
        for component in find_strong_components(dependencies):
            bodies = {fact: self._resolve_bodies(fact) for fact in component}
            if len(component) == 1:  # a body that needs its own head derives nothing
                (fact,) = component
                self._resolved_placeholders[fact] = self.build_disjunction(
                    body for body in bodies[fact] if fact not in body
                )
            else:
                self._add_stratum(bodies)
        return self._resolved_placeholders[placeholder]

    def _resolve_bodies(self, placeholder: int) -> list[LiteralSet]:
        """Return the rule bodies of `placeholder`, a temporary fact for a recursive definition, as conjunctions.

        Each temporary fact in them that is already resolved is replaced by its permanent condition. Bodies that this
        makes false or contradictory are dropped.
        """
        bodies = (
            self.build_conjunction(self._resolved_placeholders.get(literal, frozenset((literal,))) for literal in body)
            for body in self._placeholder_bodies[placeholder - _FIRST_PLACEHOLDER]
        )
        return [body for body in bodies if body is not None]

    def _add_stratum(self, bodies: dict[int, list[LiteralSet]]) -> None:
        """Resolve mutually recursive temporary facts, given as the keys of `bodies` with their rule bodies.

        Each becomes true, false or a new derived fact. New facts join `recursive_facts`, and form one of `strata`.
        """
        rules = [(head, body) for head, head_bodies in bodies.items() for body in head_bodies]
        certain_facts = compute_closure(rules)
        possible_facts = compute_closure(
            [(head, {literal for literal in body if literal >= _FIRST_PLACEHOLDER}) for head, body in rules]
        )
        varying_facts = [fact for fact in bodies if fact in possible_facts and fact not in certain_facts]
        start = self.basic_count + len(self.definitions)
        self._resolved_placeholders |= {fact: ALWAYS if fact in certain_facts else None for fact in bodies}
        self._resolved_placeholders |= {fact: frozenset((head,)) for head, fact in enumerate(varying_facts, start)}
        self.definitions += [tuple(dict.fromkeys(self._resolve_bodies(fact))) for fact in varying_facts]
        if varying_facts:
            self.strata.append((start, start + len(varying_facts)))
            self.recursive_facts.update(range(*self.strata[-1]))


def compute_closure(rules: Iterable[tuple[int, Set[int]]]) -> set[int]:
    """Return the least fixed point of `rules`: each (head, body) adds `head` once all of `body` is in the set."""
    counters_by_literal: dict[int, list[list[int]]] = defaultdict(list)
    agenda = []
    for head, body in rules:
        counter = [len(body), head]
        for literal in body:
            counters_by_literal[literal].append(counter)
        if not body:
            agenda.append(head)
    for fact in agenda:
        for counter in counters_by_literal.pop(fact, ()):
            counter[0] -= 1
            if not counter[0]:
                agenda.append(counter[1])
    return set(agenda)


def compute_weighted_sum(parts: Iterable[tuple[Linear, float]]) -> Linear:
    """Return the sum of expression times factor over the (expression, factor) pairs in `parts`."""
    weights: dict[int, float] = {}
    constant = 0.0
    for part, factor in parts:
        constant += factor * part.constant
        for index, weight in part.terms:
            weights[index] = weights.get(index, 0.0) + factor * weight
    return Linear(tuple(sorted(term for term in weights.items() if term[1])), constant)


def is_contradictory(literals: Set[int]) -> bool:
    """Return whether `literals` contains both a fact and its negation."""
    return any(~fact in literals for fact in literals if fact < 0)


def build_condition(literals: Iterable[int]) -> Condition:
    """Return `literals` as a `Condition`, with sorted positive and negative facts."""
    sorted_literals = sorted(literals)
    if not sorted_literals or sorted_literals[0] >= 0:
        return Condition(tuple(sorted_literals))
    negated_facts = [~fact for fact in sorted_literals if fact < 0]
    return Condition(tuple(sorted_literals[len(negated_facts) :]), tuple(reversed(negated_facts)))
