import pytest

from sips_up.errors import LimitError
from sips_up.loading import limits, read_source
from sips_up.loading.grounding import reachability
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM, get_ground_components, load_post_task
from tests.reference import load_task_from_text


def load_large_task(domain_body, goal="(p o1)"):
    domain = f"(define (domain d) (:predicates (p ?a) (q ?a ?b)) {domain_body})"
    objects = " ".join(f"o{i}" for i in range(100))
    chain_atoms = " ".join(f"(q o{i} o{i + 1})" for i in range(99))
    problem = f"(define (problem p) (:objects {objects}) (:init {chain_atoms}))"
    return load_task_from_text(domain, problem, [goal])


def test_oversized_file_raises_limit_error(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(LimitError, match="big: larger than the limit"):
        read_source(tmp_path / "big")


def format_nested_formula(depth):
    prefixes = ["(or (p o2)", "(exists (?x)", "(and (p o3)", "(not"] * limits.NESTING
    return " ".join(prefixes[: depth - 1]) + " (p o1)" + ")" * (depth - 1)


def test_nesting_up_to_the_limit_loads():
    formula = format_nested_formula(limits.NESTING - 2)
    actions = f"""(:derived (d) {formula}) (:action a :parameters (?x) :effect (p ?x))
        (:action b :precondition {formula.replace("(p o1)", "(d)")})"""
    assert load_large_task(actions, format_nested_formula(limits.NESTING)).rules
    with pytest.raises(LimitError, match="goals:1: brackets nest deeper"):
        load_large_task("", format_nested_formula(limits.NESTING + 1))


def test_derived_predicates_may_double_at_each_layer_up_to_the_limit():
    def load_layered_task(layer_count):
        layers = [f"(:derived (d{i + 1}) (or (d{i}) (not (d{i}))))" for i in range(layer_count)]
        action = "(:action a :effect (p o1))"
        return load_large_task(f"{action} (:derived (d0) (p o1)) {' '.join(layers)}", f"(d{layer_count})")

    assert load_layered_task(45).derived_count <= 90
    with pytest.raises(LimitError, match="derived predicates nest deeper"):
        load_layered_task(55)


@pytest.mark.parametrize("limit_name", ["SCHEMA_LITERALS", "GROUND_ACTIONS", "GROUND_FACTS"])
def test_exceeding_a_count_limit_raises_limit_error(monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, 4)
    with pytest.raises(LimitError, match="the limit of 4"):
        load_post_task()


@pytest.mark.parametrize(("limit_name", "value"), [("REACHABILITY_SECONDS", 0.3), ("REACHABILITY_BYTES", 50_000_000)])
def test_grounding_stops_at_the_time_or_memory_limit(monkeypatch, limit_name, value):
    monkeypatch.setattr(limits, limit_name, value)
    with pytest.raises(LimitError, match=r"problem\.pddl: grounding needs more than the limit"):
        load_large_task("(:action a :parameters (?a ?b ?c ?d ?e ?f) :effect (p ?a))")


def test_quantifier_expansion_uses_static_atoms_and_stops_at_the_step_limit(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_STEPS", 5000)
    action = "(:action a :parameters (?x) :effect (p ?x))"
    chain_goal = "(exists (?a ?b ?c ?d) (and (q ?a ?b) (q ?b ?c) (q ?c ?d) (p ?d)))"
    assert len(load_large_task(action, chain_goal).rules) == 97
    with pytest.raises(LimitError, match="expand to more than"):
        load_large_task(action, "(forall (?a ?b ?c ?d) (or (p ?a) (p ?b) (p ?c) (p ?d)))")


def test_the_child_process_grounds_the_same_task(monkeypatch):
    in_process_task = load_task_from_text(ADL_DOMAIN, ADL_PROBLEM, ["(alarm)"])
    monkeypatch.setattr(reachability, "_MAX_IN_PROCESS_LITERALS", 0)
    monkeypatch.setattr(reachability.solver, "solve_program", None)
    assert get_ground_components(load_task_from_text(ADL_DOMAIN, ADL_PROBLEM, ["(alarm)"])) == get_ground_components(
        in_process_task
    )
