"""Ground tasks compared with two independent oracles: unified-planning, and a direct PDDL interpreter."""

import random
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from unified_planning.engines.sequential_simulator import UPSequentialSimulator
from unified_planning.io import PDDLReader

from sips_up.loading import Source, find_cases, load_problem, read_case
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM, DOMAIN, PROBLEM
from tests.reference import apply_action, find_applicable_actions, is_satisfied, load_task_from_text


def assert_walk_matches_simulator(domain_text, problem_text, step_count):
    task = load_problem(Source(domain_text), Source(problem_text))
    problem = PDDLReader().parse_problem_string(domain_text, problem_text)
    simulator = UPSequentialSimulator(problem, error_on_failed_checks=False)
    instances = {
        f"({' '.join([action.name, *(argument.name for argument in arguments)])})": (action, arguments)
        for action in problem.actions
        for arguments in product(*(problem.objects(parameter.type) for parameter in action.parameters))
    }
    atoms = {
        f"({' '.join([atom.fluent().name, *map(str, atom.args)])})": atom
        for atom in problem.initial_values
        if atom.type.is_bool_type()
    }
    rng = random.Random(0)
    state, simulator_state = task.initial, simulator.get_initial_state()
    for _ in range(step_count):
        true_atoms = {name for name, atom in atoms.items() if simulator_state.get_value(atom).is_true()}
        assert true_atoms == task.static | {task.facts[fact] for fact in state}
        assert is_satisfied(task, state, task.goals[0]) == simulator.is_goal(simulator_state)
        index_by_name = {task.actions[i].name: i for i in find_applicable_actions(task, state)}
        assert set(index_by_name) == {
            name
            for name, (action, arguments) in instances.items()
            if simulator.is_applicable(simulator_state, action, arguments)
        }
        name = rng.choice(sorted(index_by_name))
        state = apply_action(task, state, index_by_name[name])
        simulator_state = simulator.apply(simulator_state, *instances[name])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("domain", "problem", "step_count"), [(DOMAIN, PROBLEM, 20), (ADL_DOMAIN, ADL_PROBLEM, 150)], ids=["strips", "adl"]
)
def test_random_walks_match_the_simulator(domain, problem, step_count):
    assert_walk_matches_simulator(domain, problem, step_count)


@pytest.mark.parametrize("domain", ["blocks-world", "ferry"])
def test_benchmark_walks_match_the_simulator(shared_directory, domain):
    case = read_case(find_cases([shared_directory / "data/benchmark" / domain / "100"])[0])
    goal = case.true_goal.text.replace(",", " ")
    assert_walk_matches_simulator(case.domain.text, case.problem.text.replace("<HYPOTHESIS>", goal), 8)


OBJECTS_BY_TYPE = {"s": ["a", "b"], "t": ["c"], "void": [], "object": ["a", "b", "c"]}
OBJECTS_BY_TYPE["(either s t)"] = OBJECTS_BY_TYPE["object"]
ARITIES = {"p": 1, "q": 2, "r": 0, "fixed": 2}
ATOMS = [(name, *row) for name, n in ARITIES.items() for row in product("abc", repeat=n)]


class RandomDomain:
    """A random ADL domain with a direct interpreter of PDDL's semantics. Formulas are nested tuples."""

    def __init__(self, rng):
        self.rng = rng
        self.derived_definition = self.sample_formula(["?x"], 2, allow_derived=False)
        self.actions = [
            (self.sample_type(), self.sample_formula(["?x", "?y"], 3), self.sample_effect(["?x", "?y"], 3))
            for _ in range(3)
        ]
        self.initial_state = {atom for atom in ATOMS if rng.random() < 0.3}
        self.goal = self.sample_formula([], 3)

    def sample_type(self):
        return self.rng.choice(list(OBJECTS_BY_TYPE))

    def sample_atom(self, scope, arities):
        predicate = self.rng.choice(list(arities))
        return predicate, *self.rng.choices([*scope, *scope, "a", "c"], k=arities[predicate])

    def sample_formula(self, scope, depth, allow_derived=True):
        kind = self.rng.choice(["atom", "not", "and", "or", "imply", "exists", "forall"])
        if kind == "atom" or not depth:
            return self.sample_atom(scope, ARITIES | {"=": 2} | ({"d": 1} if allow_derived else {}))
        if kind in ("exists", "forall"):
            variable = self.rng.choice(["?x", "?z"])
            return (
                kind,
                (variable, "-", self.sample_type()),
                self.sample_formula([*scope, variable], depth - 1, allow_derived),
            )
        operand_count = {"not": 1, "imply": 2}.get(kind, self.rng.choice([0, 1, 2, 2, 2, 3]))
        return kind, *(self.sample_formula(scope, depth - 1, allow_derived) for _ in range(operand_count))

    def sample_effect(self, scope, depth):
        kind = self.rng.choice(["atom", "and", "and", "when", "forall"])
        if kind == "atom" or not depth:
            atom = self.sample_atom(scope, {"p": 1, "q": 2, "r": 0})
            return self.rng.choice([atom, ("not", atom)])
        if kind == "forall":
            variable = self.rng.choice(["?x", "?z"])
            return (kind, (variable, "-", self.sample_type()), self.sample_effect([*scope, variable], depth - 1))
        first_operand = self.sample_formula(scope, 2) if kind == "when" else self.sample_effect(scope, depth - 1)
        return kind, first_operand, self.sample_effect(scope, depth - 1)

    def evaluate_formula(self, formula, state, bindings):
        kind, *parts = formula
        if kind in ("exists", "forall"):
            (variable, _, type_), body = parts
            results = [
                self.evaluate_formula(body, state, bindings | {variable: value}) for value in OBJECTS_BY_TYPE[type_]
            ]
            return any(results) if kind == "exists" else all(results)
        if kind in ("not", "and", "or", "imply"):
            operands = [self.evaluate_formula(part, state, bindings) for part in parts]
            return {
                "not": not any(operands),
                "and": all(operands),
                "or": any(operands),
                "imply": operands != [True, False],
            }[kind]
        terms = [bindings.get(term, term) for term in parts]
        if kind == "d":
            return terms[0] != "c" and self.evaluate_formula(self.derived_definition, state, {"?x": terms[0]})
        return terms[0] == terms[1] if kind == "=" else (kind, *terms) in state

    def compute_changes(self, effect, state, bindings):
        kind, *parts = effect
        if kind == "forall":
            (variable, _, type_), body = parts
            return [
                change
                for value in OBJECTS_BY_TYPE[type_]
                for change in self.compute_changes(body, state, bindings | {variable: value})
            ]
        if kind == "when":
            return (
                self.compute_changes(parts[1], state, bindings)
                if self.evaluate_formula(parts[0], state, bindings)
                else []
            )
        if kind == "and":
            return [change for part in parts for change in self.compute_changes(part, state, bindings)]
        atom = parts[0] if kind == "not" else effect
        return [(tuple(bindings.get(term, term) for term in atom), kind != "not")]

    def compute_successors(self, state):
        successors = {}
        for i, (type_, precondition, effect) in enumerate(self.actions):
            for x, y in product(OBJECTS_BY_TYPE[type_], "abc"):
                if self.evaluate_formula(precondition, state, {"?x": x, "?y": y}):
                    changes = self.compute_changes(effect, state, {"?x": x, "?y": y})
                    undeleted = state - {atom for atom, is_added in changes if not is_added}
                    successors[f"(act{i} {x} {y})"] = undeleted | {atom for atom, is_added in changes if is_added}
        return successors

    def build_task(self):
        actions = [
            f"(:action act{i} :parameters (?x - {type_} ?y)"
            f" :precondition {format_tree(precondition)} :effect {format_tree(effect)})"
            for i, (type_, precondition, effect) in enumerate(self.actions)
        ]
        domain = f"""(define (domain random) (:types s t void)
            (:predicates (p ?a) (q ?a ?b) (r) (fixed ?a ?b) (d ?a))
            (:derived (d ?x - s) {format_tree(self.derived_definition)}) {" ".join(actions)})"""
        init_section = format_tree((":init", *sorted(self.initial_state)))
        problem = f"(define (problem one) (:objects a b - s c - t) {init_section})"
        return load_task_from_text(domain, problem, [format_tree(self.goal)])


def format_tree(tree):
    return tree if isinstance(tree, str) else f"({' '.join(map(format_tree, tree))})"


@settings(max_examples=150)
@given(st.integers(0, 10**9))
def test_random_domains_match_the_reference_semantics(seed):
    rng = random.Random(seed)
    domain = RandomDomain(rng)
    task = domain.build_task()

    heads = [rule.head for rule in task.rules]
    assert heads == sorted(heads)
    for head, body in task.rules:
        assert max(body.positive + body.negative) < head < len(task.facts) + task.derived_count
        assert all(fact < len(task.facts) for fact in body.negative)

    state, reference_state = task.initial, domain.initial_state
    for _ in range(8):
        assert task.static | {task.facts[fact] for fact in state} == set(map(format_tree, reference_state))
        assert is_satisfied(task, state, task.goals[0]) == domain.evaluate_formula(domain.goal, reference_state, {})
        index_by_name = {task.actions[i].name: i for i in find_applicable_actions(task, state)}
        successors = domain.compute_successors(reference_state)
        assert index_by_name.keys() == successors.keys()
        for action in task.actions[:2]:
            unmet_precondition = task.language.find_unmet_precondition(action.name, state)
            assert (unmet_precondition == "") == (action.name in index_by_name)
        if not index_by_name:
            break
        name = rng.choice(sorted(index_by_name))
        state, reference_state = apply_action(task, state, index_by_name[name]), successors[name]
