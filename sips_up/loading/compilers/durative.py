"""Splitting a durative action into two instantaneous phases, its start and its end."""

from collections.abc import Iterator

from sips_up.loading.parsing.s_expressions import Node, quote_text
from sips_up.loading.parsing.symbols import SymbolTable

# In a sequential plan nothing happens between an action's start and its end, so `over all` is `at end`.
_PHASES = {("at", "start"): 0, ("over", "all"): 1, ("at", "end"): 1}
START_MARKER_PREFIX = "held-at-start"  # of the predicates that record, until the end, that a start condition held


def _get_phase_index(node: Node) -> int | None:
    """Return 0 if `node` is an `at start`, 1 if it is an `over all` or `at end`, and otherwise None."""
    if len(node) == 3 and isinstance(node[1], str) and isinstance(node[2], Node):
        return _PHASES.get((node.head, node[1]))
    return None


def _create_untimed_error(node: Node) -> Exception:
    """Return the error for `node`, a condition or effect of a durative action that has no time specifier."""
    if "#t" in str(node):
        return node.create_unsupported_error("continuous effects ('#t')")
    if node.head == "preference":
        return node.create_unsupported_error("preferences ('preference')")
    return node.create_error(f"expected 'at start', 'over all' or 'at end' around {quote_text(node)}")


def _create_empty_phases(node: Node) -> tuple[Node, Node]:
    """Return two empty conjunctions, for the start and the end, with the location of `node`."""
    return node.create_node("and"), node.create_node("and")


def split_condition(condition: Node) -> tuple[Node, Node]:
    """Split a durative action's `condition` into two conjunctions: `at start`, and `over all` with `at end`."""
    phases = _create_empty_phases(condition)
    for part in condition.create_node("and", condition).iterate_conjuncts():
        if (phase := _get_phase_index(part)) is not None:
            phases[phase].append(part[2])
        elif part.head == "forall":
            variables, body = map(part.expect_list, part.expect_arguments(2))
            for conjunction, phase_body in zip(phases, split_condition(body), strict=True):
                conjunction += [part.create_node("forall", variables, phase_body)] * (len(phase_body) > 1)
        else:
            raise _create_untimed_error(part)
    return phases


def split_effect(effect: Node, symbols: SymbolTable, outer_variables: tuple[str, ...] = ()) -> tuple[Node, Node]:
    """Split a durative action's `effect` into two conjunctions: its start effects and its end effects.

    `outer_variables` are those of the enclosing `forall`s. For each `when` with a start condition and an end effect, a
    predicate that records whether the condition held is added to `symbols`.
    """
    phases = _create_empty_phases(effect)
    for part in effect.create_node("and", effect).iterate_conjuncts():
        for phase, timed_effect in _iterate_timed_effects(part, symbols, outer_variables):
            phases[phase].append(timed_effect)
    return phases


def _iterate_timed_effects(
    part: Node, symbols: SymbolTable, outer_variables: tuple[str, ...]
) -> Iterator[tuple[int, Node | str]]:
    """Yield (0 for start or 1 for end, effect without its time specifier) for `part` of a durative action's effect.

    `symbols` and `outer_variables` are as in `split_effect`.
    """
    if (phase := _get_phase_index(part)) is not None and part.head == "at":
        yield phase, part[2]
    elif part.head == "forall":
        variables, body = map(part.expect_list, part.expect_arguments(2))
        inner_variables = (*outer_variables, *dict(symbols.parse_variables(variables, 0)))
        for phase, effects in enumerate(split_effect(body, symbols, inner_variables)):
            if len(effects) > 1:
                yield phase, part.create_node("forall", variables, effects)
    elif part.head == "when":
        guard, body = map(part.expect_list, part.expect_arguments(2))
        start_condition, end_condition = split_condition(guard)
        start_effects, end_effects = split_effect(body, symbols, outer_variables)
        if len(start_effects) > 1 and len(end_condition) > 1:
            raise part.create_error("an effect at the start cannot depend on a later condition")
        if len(start_condition) > 1 and len(end_effects) > 1:
            marker = part.create_node(f"{START_MARKER_PREFIX}-{len(symbols.predicates)}", *outer_variables)
            symbols.predicates[marker.head] = (("object",),) * len(outer_variables)
            start_effects.append(marker)
            end_condition.append(marker)
            yield 1, part.create_node("not", marker)
        yield from [(0, part.create_node("when", start_condition, start_effects))] * (len(start_effects) > 1)
        yield from [(1, part.create_node("when", end_condition, end_effects))] * (len(end_effects) > 1)
    elif part.head in ("oneof", "probabilistic"):
        split_items = [
            split_effect(item, symbols, outer_variables) if isinstance(item, Node) else (item, item) for item in part
        ]
        used_phases = {i for pair in split_items for i in (0, 1) if isinstance(pair[i], Node) and pair[i][1:]}
        if len(used_phases) > 1:
            raise part.create_unsupported_error("outcomes that span both the start and the end of an action")
        yield from ((phase, part.create_node(*(pair[phase] for pair in split_items))) for phase in used_phases)
    else:
        raise _create_untimed_error(part)


def parse_duration(constraint: Node) -> tuple[Node | str, list[Node]]:
    """Return the duration expression of `constraint` and its bounds, which are empty if the duration is fixed.

    The expression is that of the first equality, or else of the first lower bound, or else of the first upper bound.
    """
    bounds = [
        part.expect_list(part[2]) if _get_phase_index(part) is not None else part
        for part in constraint.create_node("and", constraint).iterate_conjuncts()
    ]
    for bound in bounds:
        if bound.head not in ("=", "<=", ">=", "<", ">") or bound.expect_arguments(2)[0] != "?duration":
            raise bound.create_error(f"expected (= ?duration VALUE) or a bound but found {quote_text(bound)}")
    if not bounds:
        raise constraint.create_error("the action has no :duration")
    preferred_bound = min(bounds, key=lambda bound: "=><".index(bound.head[0]))
    return preferred_bound[2], [] if preferred_bound.head == "=" else bounds
