"""Random domains that mix all features, compared with a direct interpreter of PDDL's semantics."""

import operator
import random
from collections import Counter
from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sips_up.errors import InputError
from tests import reference
from tests.loading.grounding.test_semantics import format_tree

OBJECTS = "ab"
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, "==": operator.eq}
UPDATE_OPERATORS = {"increase": operator.add, "decrease": operator.sub}
NUMERIC_FLUENTS = [("x",), ("y", "a"), ("y", "b")]
METRIC_WEIGHTS = {("x",): 0.5, ("total-cost",): 1, ("total-time",): 2}


class RandomDomain:
    """A random domain and its interpreter. A state maps atoms to True and terms to values; formulas are tuples."""

    def __init__(self, rng):
        self.rng = rng
        self.is_durative, has_constraint = rng.random() < 0.4, rng.random() < 0.4
        self.has_recursion = not (self.is_durative or has_constraint)
        self.has_metric = rng.random() < 0.6
        atoms = [("p", name) for name in OBJECTS] + [("q", *arguments) for arguments in product(OBJECTS, OBJECTS)]
        self.initial_state = {atom: True for atom in atoms if rng.random() < 0.4}
        self.initial_state |= {term: rng.randint(0, 3) for term in [*NUMERIC_FLUENTS, ("k",)]}
        self.initial_state |= {("next", name): rng.choice(OBJECTS) for name in OBJECTS}
        self.initial_state["total-cost",] = 0
        self.constraint = self.sample_formula([], 2) if has_constraint else ("and",)
        self.actions = [[self.sample_phase() for _ in range(1 + self.is_durative)] for _ in range(3)]
        self.durations = [self.sample_expression(["?x"], 1) for _ in self.actions]
        self.goal = ("and", ("<", ("+", ("x",), ("y", "a")), "50"), self.sample_formula([], 2))

    def sample_phase(self):
        return self.sample_formula(["?x"], self.rng.randint(0, 2)), self.sample_effect(["?x"], 3)

    def sample_object(self, scope):
        name = self.rng.choice([*scope, *scope, "a", "b"])
        return ("next", name) if self.rng.random() < 0.15 else name

    def sample_expression(self, scope, depth):
        if depth and self.rng.random() < 0.5:
            operands = (self.sample_expression(scope, depth - 1) for _ in range(2))
            return self.rng.choice(list(OPERATORS)), *operands
        return self.rng.choice([("x",), ("y", self.sample_object(scope)), ("k",), "1", "2"])

    def sample_atom(self, scope, predicates):
        predicate = self.rng.choice(predicates)
        return predicate, *(self.sample_object(scope) for _ in range(1 if predicate in ("p", "lonely") else 2))

    def sample_formula(self, scope, depth):
        kind = self.rng.choice(["atom", "compare", "not", "and", "or", "or", "exists", "forall"])
        if kind == "compare":
            return self.rng.choice(list(COMPARISONS)), *(self.sample_expression(scope, 1) for _ in "lr")
        if kind == "atom" or not depth:
            return self.sample_atom(scope, ["p", "q", "="] + ["path", "lonely"] * self.has_recursion)
        if kind in ("exists", "forall"):
            return kind, ("?z",), self.sample_formula([*scope, "?z"], depth - 1)
        return kind, *(self.sample_formula(scope, depth - 1) for _ in range(1 if kind == "not" else 2))

    def sample_effect(self, scope, depth):
        rng = self.rng
        kind = rng.choice(["atom", "and", "and", "and", "when", "forall", "stochastic"])
        if kind == "atom" or not depth:
            atom = self.sample_atom(scope, ["p", "q"])
            fluent = rng.choice([("x",), ("y", self.sample_object(scope)), ("total-cost",)])
            update = rng.choice(list(UPDATE_OPERATORS)), fluent, self.sample_expression(scope, 1)
            reset = "assign", ("y", "?x"), rng.choice(["0", ("x",)])
            object_assignment = "assign", ("next", "?x"), self.sample_object(scope)
            return rng.choice([atom, atom, ("not", atom), ("not", atom), update, update, reset, object_assignment])
        if kind == "forall" and "?w" not in scope:
            return kind, ("?w",), self.sample_effect([*scope, "?w"], depth - 1)
        subeffects = [self.sample_effect(scope, depth - 1) for _ in range(2)]
        if kind == "stochastic":
            return rng.choice([("oneof", *subeffects), ("probabilistic", "0.25", subeffects[0])])
        return ("when", self.sample_formula(scope, 1), subeffects[0]) if kind == "when" else ("and", *subeffects)

    def evaluate_term(self, term, state, bindings):
        if isinstance(term, str):
            return int(term) if term.isdigit() else bindings.get(term, term)
        if term[0] in OPERATORS:
            return OPERATORS[term[0]](*(self.evaluate_term(operand, state, bindings) for operand in term[1:]))
        return state[self.ground_atom(term, state, bindings)]

    def ground_atom(self, atom, state, bindings):
        return atom[0], *(self.evaluate_term(term, state, bindings) for term in atom[1:])

    def evaluate_formula(self, formula, state, bindings):
        kind, *parts = formula
        if kind in ("exists", "forall"):
            results = [self.evaluate_formula(parts[1], state, bindings | {"?z": name}) for name in OBJECTS]
            return any(results) if kind == "exists" else all(results)
        if kind in ("not", "and", "or"):
            results = [self.evaluate_formula(part, state, bindings) for part in parts]
            return {"not": not any(results), "and": all(results), "or": any(results)}[kind]
        _, *values = atom = self.ground_atom(formula, state, bindings)
        if kind in COMPARISONS or kind == "=":
            return COMPARISONS.get(kind, operator.eq)(*values)
        paths = {fact[1:] for fact in state if fact[0] == "q"}
        paths |= {(x, z) for x, y in paths for w, z in paths if y == w}
        if kind == "lonely":
            return (values[0], values[0]) not in paths
        return tuple(values) in paths if kind == "path" else atom in state

    def compute_effect_distribution(self, effect, state, bindings):
        """Return (probability, atomic effects that fire) for each outcome of `effect` in `state`."""
        kind, *parts = effect
        if kind in ("and", "forall"):
            subeffects = [(part, bindings) for part in parts]
            subeffects = subeffects if kind == "and" else [(parts[1], bindings | {"?w": name}) for name in OBJECTS]
            first, second = (
                self.compute_effect_distribution(part, state, part_bindings) for part, part_bindings in subeffects
            )
            return [(p * q, first_fired + second_fired) for p, first_fired in first for q, second_fired in second]
        if kind == "when":
            is_triggered = self.evaluate_formula(parts[0], state, bindings)
            return [
                (p, fired if is_triggered else [])
                for p, fired in self.compute_effect_distribution(parts[1], state, bindings)
            ]
        if kind == "oneof":
            return [
                (p / 2, fired) for part in parts for p, fired in self.compute_effect_distribution(part, state, bindings)
            ]
        if kind == "probabilistic":
            return [
                (0.75, []),
                *((p / 4, fired) for p, fired in self.compute_effect_distribution(parts[1], state, bindings)),
            ]
        if kind in ("not", "assign", *UPDATE_OPERATORS):
            amounts = [self.evaluate_term(part, state, bindings) for part in parts[1:]]
            return [(1, [(kind, self.ground_atom(parts[0], state, bindings), *amounts)])]
        return [(1, [("add", self.ground_atom(effect, state, bindings))])]

    def apply_effects(self, state, fired):
        assignments = {effect[1:] for effect in fired if effect[0] == "assign"}
        updated_fluents = {effect[1] for effect in fired if effect[0] in UPDATE_OPERATORS}
        assume(len(dict(assignments)) == len(assignments) and not updated_fluents & dict(assignments).keys())
        state = {key: value for key, value in state.items() if ("not", key) not in fired} | dict(assignments)
        for kind, target, *amount in fired:
            if kind != "not" and kind != "assign":
                state[target] = kind == "add" or UPDATE_OPERATORS[kind](state[target], *amount)
        return state

    def compute_outcomes(self, action_index, argument, start_state):
        """Return (probability, state, cost) for each outcome from `start_state`; None if the action is inapplicable."""
        bindings, outcomes = {"?x": argument}, [(1, start_state)]
        duration = self.evaluate_term(self.durations[action_index], start_state, bindings) if self.is_durative else 1
        for condition, effect in self.actions[action_index]:
            if duration < 0 or not all(self.evaluate_formula(condition, state, bindings) for _, state in outcomes):
                return None
            outcomes = [
                (p * q, self.apply_effects(state, fired))
                for p, state in outcomes
                for q, fired in self.compute_effect_distribution(effect, state, bindings)
            ]
        if not all(self.evaluate_formula(self.constraint, state, {}) for _, state in outcomes):
            return None
        metric_deltas = [
            sum(
                weight * (state[term] - start_state[term] if term in state else duration)
                for term, weight in METRIC_WEIGHTS.items()
            )
            for _, state in outcomes
        ]
        costs = [max(cost, 0) if self.has_metric else duration for cost in metric_deltas]
        return [(p, state, cost) for (p, state), cost in zip(outcomes, costs, strict=True)]

    def build_task(self):
        actions = []
        for i, (phases, duration) in enumerate(zip(self.actions, self.durations, strict=True)):
            body = ":precondition", phases[0][0], ":effect", phases[0][1]
            if self.is_durative:
                (start_condition, start_effect), (invariant, end_effect) = phases
                body = ":duration", ("=", "?duration", duration)
                body += (":condition", ("and", ("at start", start_condition), ("over all", invariant)))
                body += ":effect", ("and", ("at start", start_effect), ("at end", end_effect))
            keyword = ":durative-action" if self.is_durative else ":action"
            actions.append(format_tree((keyword, f"act{i}", ":parameters", ("?x",), *body)))
        domain = f"""(define (domain random) (:predicates (p ?a) (q ?a ?b))
            (:functions (x) (y ?a) (k) - number (next ?a) - object)
            (:derived (path ?a ?b) (or (q ?a ?b) (exists (?c) (and (path ?a ?c) (path ?c ?b)))))
            (:derived (lonely ?a) (not (path ?a ?a))) {" ".join(actions)})"""
        initial_atoms = [
            term if value is True else ("=", term, str(value)) for term, value in self.initial_state.items()
        ]
        metric = ("+", *(("*", str(weight), term) for term, weight in METRIC_WEIGHTS.items()))
        problem = f"""(define (problem one) (:objects a b) {format_tree((":init", *initial_atoms))}
            (:constraints (always {format_tree(self.constraint)}))
            {format_tree((":metric minimize", metric)) * self.has_metric})"""
        *sources, goal = (source.replace("==", "=") for source in (domain, problem, format_tree(self.goal)))
        return reference.load_task_from_text(*sources, [goal])

    def project_state(self, state):
        atoms = {
            term if value is True else (*term, value) for term, value in state.items() if term[0] in ("p", "q", "next")
        }
        return frozenset(atoms), tuple(state[term] for term in NUMERIC_FLUENTS)

    def project_task_state(self, task, state):
        atoms = task.static_atoms | {task.atoms[fact] for fact in reference.get_basic_facts(state)}
        values = self.initial_state | dict(zip(task.fluents, reference.get_fluent_values(task, state), strict=True))
        return frozenset(atoms), tuple(values[term] for term in NUMERIC_FLUENTS)


@settings(max_examples=150)
@given(st.integers(0, 10**9))
def test_random_domains_with_all_features_match_the_reference_semantics(seed):
    rng = random.Random(seed)
    domain = RandomDomain(rng)
    try:
        task = domain.build_task()
    except InputError as error:
        if not domain.evaluate_formula(domain.constraint, domain.initial_state, {}):
            assert "the initial state breaks the constraint" in error.cause
            return
        assume(not any(message in error.cause for message in ("required concurrency", "limit of 1,024")))
        raise
    assert domain.evaluate_formula(domain.constraint, domain.initial_state, {})
    for head, body in task.rules:
        end = next((end for start, end in task.recursive_strata if start <= head < end), head)
        assert max(body.positive + body.negative) < end

    task_state, reference_state = reference.build_initial_state(task), domain.initial_state
    for _ in range(6):
        assert domain.project_task_state(task, task_state) == domain.project_state(reference_state)
        assert reference.is_satisfied(task, task_state, task.goals[0]) == domain.evaluate_formula(
            domain.goal, reference_state, {}
        )
        if max(map(abs, domain.project_state(reference_state)[1])) > 1000:
            break
        applicable, successors = reference.find_applicable_actions(task, task_state), []
        for action, argument in product(range(3), OBJECTS):
            expected, actual, reference_successors = Counter(), Counter(), {}
            for probability, state, cost in domain.compute_outcomes(action, argument, reference_state) or ():
                expected[domain.project_state(state), cost] += probability
                reference_successors[domain.project_state(state)] = state
            for index in (i for i in applicable if task.actions[i].name == f"(act{action} {argument})"):
                state = reference.apply_action(task, task_state, index)
                projection = domain.project_task_state(task, state)
                actual[projection, reference.compute_action_cost(task, task_state, index)] += task.actions[
                    index
                ].probability
                successors.append((state, reference_successors.get(projection)))
            assert dict(actual) == pytest.approx(dict(expected))
        if not successors:
            break
        task_state, reference_state = rng.choice(successors)
