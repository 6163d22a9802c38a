"""Structural edits of a program. A *template* has one placeholder predicate, `HOLE`, which screening fills."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from sips_up.synthesis.language.expressions import Expression
from sips_up.synthesis.language.programs import ALWAYS, Coin, Guard, Program, Rule

HOLE = Coin(Expression(0.0), 0.0, 1.0)
MAX_PREDICATES = 4  # in one guard


def compute_structure_key(program: Program) -> tuple:
    """Return a hashable key for `program` that ignores its thresholds and the magnitudes of its slopes."""
    return tuple(
        (
            sources,
            target,
            *(frozenset((predicate.expression, predicate.slope > 0) for predicate in clause) for clause in guard),
        )
        for sources, target, guard in program.rules
    )


def fill_hole(template: Program, replacement: Coin) -> Program:
    """Return the program `template` with the predicate `replacement` in place of its placeholder, `HOLE`."""
    return template.replace_predicates(replacement if predicate is HOLE else predicate for predicate in template.coins)


def iterate_templates(program: Program, target: int) -> Iterator[Program]:
    """Yield the variants of `program` with one placeholder predicate, `HOLE`, in a rule to the label index `target`.

    The rule may be a new or an existing one.
    """
    edited_programs = (
        _replace_rule(program, index, rule._replace(guard=guard))
        for index, rule in enumerate(program.rules)
        if rule.target == target
        for guard in _iterate_guards_with_hole(rule.guard)
    )
    for template in chain(edited_programs, _iterate_rule_insertions(program, target, ((HOLE,),))):
        if HOLE in template.coins:  # `_remove_dead_rules` drops the hole if its rule is dead
            yield template


def iterate_rearrangements(program: Program, target: int) -> Iterator[Program]:
    """Yield the variants of `program` that need no new expression, by editing the rules to the label index `target`.

    An edit adds an unconditional rule, moves a rule, changes its sources or target, merges two, or inverts a predicate.
    """
    yield from _iterate_rule_insertions(program, target, ALWAYS)
    for index, rule in enumerate(program.rules):
        if rule.target != target:
            continue
        other_rules = program.rules[:index] + program.rules[index + 1 :]
        for position in range(len(program.rules)):
            yield _remove_dead_rules(program, (*other_rules[:position], rule, *other_rules[position:]))
        yield _replace_rule(program, index, rule._replace(sources=frozenset(range(len(program.labels)))))
        for label in range(len(program.labels)):
            yield _replace_rule(program, index, rule._replace(sources=frozenset({label})))
            yield _replace_rule(program, index, rule._replace(sources=rule.sources ^ {label}))
            yield _replace_rule(program, index, rule._replace(target=label))
        yield from _iterate_merges(program, index)
        yield from _iterate_inversions(program, index)


def iterate_splits(program: Program, target: int) -> Iterator[Program]:
    """Yield the variants of `program` in which one source label of a guarded rule gets its own copy of that rule.

    Only rules to the label index `target` are split. Each variant has the same transition probabilities as `program`
    until it is refitted.
    """
    for index, rule in enumerate(program.rules):
        if rule.target == target and rule.guard != ALWAYS and len(rule.sources) > 1:
            for label in sorted(rule.sources)[len(rule.sources) == 2 :]:
                split_sources, other_sources = frozenset({label}), rule.sources - {label}
                yield _replace_rule(
                    program, index, *(rule._replace(sources=sources) for sources in (split_sources, other_sources))
                )


def iterate_prunings(program: Program, target: int) -> Iterator[Program]:
    """Yield `program` with one rule, clause or predicate removed from the rules to the label index `target`."""
    for index, rule in enumerate(program.rules):
        if rule.target != target:
            continue
        yield _replace_rule(program, index)
        for clause_index, clause in enumerate(rule.guard):
            prefix, suffix = rule.guard[:clause_index], rule.guard[clause_index + 1 :]
            if prefix or suffix:
                yield _replace_rule(program, index, rule._replace(guard=prefix + suffix))
            for position in range(len(clause)):
                pruned_clause = clause[:position] + clause[position + 1 :]
                guard = (*prefix, pruned_clause, *suffix) if pruned_clause else ALWAYS
                yield _replace_rule(program, index, rule._replace(guard=guard))


def _iterate_guards_with_hole(guard: Guard) -> Iterator[Guard]:
    """Yield the variants of `guard`, a disjunction of clauses, that contain the placeholder predicate `HOLE` once.

    It replaces a predicate or the whole guard or, up to `MAX_PREDICATES`, extends a clause or forms a new one.
    """
    predicate_count = sum(map(len, guard))
    for clause_index, clause in enumerate(guard):
        prefix, suffix = guard[:clause_index], guard[clause_index + 1 :]
        for position in range(len(clause)):
            yield (*prefix, (*clause[:position], HOLE, *clause[position + 1 :]), *suffix)
        if predicate_count < MAX_PREDICATES:
            yield (*prefix, (*clause, HOLE), *suffix)
    if 0 < predicate_count < MAX_PREDICATES:
        yield (*guard, (HOLE,))
    if predicate_count > 1:
        yield ((HOLE,),)


def _iterate_rule_insertions(program: Program, target: int, guard: Guard) -> Iterator[Program]:
    """Yield `program` with a new rule to the label index `target` under `guard`, from one label or from all labels.

    A rule from all labels may also replace the existing rules that lead to `target`.
    """
    all_labels = frozenset(range(len(program.labels)))
    other_rules = tuple(rule for rule in program.rules if rule.target != target)
    for sources in [all_labels, *(frozenset({label}) for label in all_labels)]:
        rule = Rule(sources, target, guard)
        for rules in (program.rules, other_rules) if sources == all_labels else (program.rules,):
            # Two positions give different programs only if a rule between them shares a source with the new rule.
            overlap_positions = [
                position + 1 for position, existing_rule in enumerate(rules) if existing_rule.sources & sources
            ]
            for position in [0, *overlap_positions] if sources == all_labels else [0, *overlap_positions[-1:]]:
                yield _remove_dead_rules(program, (*rules[:position], rule, *rules[position:]))


def _iterate_merges(program: Program, index: int) -> Iterator[Program]:
    """Yield `program` with `rules[index]` taking over the source labels of another rule with the same target label.

    The other rule is removed, and the merged rule is tried at the index of each.
    """
    rule = program.rules[index]
    for other_index, other_rule in enumerate(program.rules):
        if other_rule.target == rule.target and other_index != index:
            merged_rule = rule._replace(sources=rule.sources | other_rule.sources)
            for kept_index, dropped_index in ((index, other_index), (other_index, index)):
                rules = [
                    merged_rule if i == kept_index else existing_rule for i, existing_rule in enumerate(program.rules)
                ]
                yield _remove_dead_rules(program, rules[:dropped_index] + rules[dropped_index + 1 :])


def _iterate_inversions(program: Program, index: int) -> Iterator[Program]:
    """Yield `program` with one predicate of the single-clause rule `index` negated and moved to a preceding rule.

    For example, `A -> B if x and y` becomes `A -> A if not x`, then `A -> B if y`. Later rules are then reached only if
    x holds, and need not repeat the test.
    """
    rule = program.rules[index]
    if len(rule.guard) > 1:
        return
    (clause,) = rule.guard
    for position, predicate in enumerate(clause):
        remaining_rule = rule._replace(guard=(clause[:position] + clause[position + 1 :],))
        for label in range(len(program.labels)):
            negated_rule = Rule(rule.sources, label, ((predicate._replace(slope=-predicate.slope),),))
            yield _replace_rule(program, index, negated_rule, remaining_rule)
            yield _remove_dead_rules(
                program, (*program.rules[:index], negated_rule, *program.rules[index + 1 :], remaining_rule)
            )


def _replace_rule(program: Program, index: int, *replacements: Rule) -> Program:
    """Return `program` with `rules[index]` replaced by zero or more `replacements`, less rules that have no effect."""
    return _remove_dead_rules(program, (*program.rules[:index], *replacements, *program.rules[index + 1 :]))


def _remove_dead_rules(program: Program, rules: Iterable[Rule]) -> Program:
    """Return `program` with its rules replaced by `rules`, less those that are unreachable or have no effect."""
    reachable_rules, covered_labels = [], frozenset[int]()
    for rule in rules:
        if rule.sources - covered_labels:
            reachable_rules.append(rule)
            if rule.guard == ALWAYS:
                covered_labels |= rule.sources
    live_rules: list[Rule] = []
    for rule in reversed(reachable_rules):
        if rule.sources != {rule.target} or any(rule.target in later_rule.sources for later_rule in live_rules):
            live_rules.append(rule)
    return replace(program, rules=tuple(reversed(live_rules)))
