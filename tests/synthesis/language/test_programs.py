import json

import numpy as np
import pytest
from hypothesis import given

from sips_up.errors import InputError
from sips_up.synthesis import Coin, Policy, Program, Rule, stop_sign
from sips_up.synthesis.language.expressions import parse_expression
from sips_up.synthesis.learning import edits
from tests.synthesis.programs import LABELS, compute_next_label_probs, programs, sample_states


def create_predicate(text, threshold=0.0, slope=1.0):
    return Coin(parse_expression(text), threshold, slope)


@given(programs)
def test_transitions_match_the_sum_over_all_predicate_outcomes(program):
    state = sample_states(2)
    transitions = program.compute_transitions(state)
    for label in range(3):
        expected = compute_next_label_probs(program, label, state["x"][1], state["y"][1])
        assert transitions[label, :, 1] == pytest.approx(expected)


@given(programs)
def test_gradient_is_the_difference_between_true_and_false_predicates(program):
    rng, circuit = np.random.default_rng(0), program.build_circuit()
    predicate_probs, weights = rng.random((len(program.coins), 4)), rng.random((3, 3, 4))
    for index, gradient in enumerate(circuit.compute_gradient(predicate_probs, 0.1, weights)):
        true_probs, false_probs = predicate_probs.copy(), predicate_probs.copy()
        true_probs[index], false_probs[index] = 1.0, 0.0
        difference = circuit.compute_transitions(true_probs, 0.1) - circuit.compute_transitions(false_probs, 0.1)
        assert gradient == pytest.approx((weights * difference).sum(axis=(0, 1)))


@given(programs)
def test_json_round_trip(program):
    assert Program.from_json(program.to_json()) == program


@given(programs)
def test_splitting_a_shared_rule_changes_no_probability(program):
    for target in range(3):
        for split in edits.iterate_splits(program, target):
            assert np.allclose(
                split.compute_transitions(sample_states(3)), program.compute_transitions(sample_states(3))
            )


def test_text_and_size():
    guard = (
        (create_predicate("x - y", 1234.5678, -20), create_predicate("x", 0.5)),
        (create_predicate("abs(y)", 2, 3),),
    )
    rules = Rule(frozenset({0, 1}), 2, guard), Rule(frozenset({0, 1, 2}), 0, ((),))
    program = Program(LABELS, rules)
    assert str(program).splitlines() == [
        "A | B -> C if (flip(x - y < 1234.568, slope 20) and flip(x > 0.5, slope 1)) or flip(abs(y) > 2, slope 3)",
        "any -> A",
    ]
    assert program.size == (3 + 1 + 2) + 3 * 4 + 2 + 1 + 1


@pytest.mark.parametrize(
    ("text", "expected_text"), [("x - y", "y - x > 2"), ("(x - y) / x", "(y - x) / x > 2"), ("x", "x < -2")]
)
def test_normalising_a_predicate_sign_changes_only_its_text(text, expected_text):
    program = Program(LABELS, (Rule(frozenset({0}), 1, ((create_predicate(text, -2, -1),),)),))
    normalised_program = program.replace_predicates([program.coins[0].normalise_sign()])
    assert expected_text in str(normalised_program)
    assert normalised_program.compute_transitions(sample_states(5)) == pytest.approx(
        program.compute_transitions(sample_states(5))
    )


def test_division_by_zero_still_gives_probabilities():
    program = Program(LABELS, (Rule(frozenset({0}), 1, ((create_predicate("x / y"),),)),))
    transitions = program.compute_transitions({"x": [1, -1, 0], "y": [0, 0, 0]})
    assert transitions[0, 1] == pytest.approx([1, 0, 0])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"version": 2}, "version 2 is unknown"),
        ({"labels": 3}, "not a saved program"),
        ({"rules": [{"from": ["ACC"], "to": "FLY", "guard": [[]]}]}, "unknown label 'FLY'"),
        ({"rules": [{"from": ["ACC"], "to": "DEC", "guard": [[{}]]}]}, "predicate of rule 1"),
        ({"rules": [7]}, "rule 1 needs"),
    ],
)
def test_invalid_files_report_the_path_and_reason(tmp_path, overrides, message):
    path = tmp_path / "program.json"
    path.write_text(json.dumps(json.loads(stop_sign.DRIVER.to_json()) | overrides))
    with pytest.raises(InputError, match=f"program.json: .*{message}"):
        Program.load(path)


def test_a_policy_retains_its_label_and_controls_between_steps():
    policy = Policy(stop_sign.DRIVER, stop_sign.task(), seed=0)
    before_sign = {"pos": 0, "vel": 0, "target": 500, "vMax": 50, "accMax": 1.5, "decMax": -5}
    after_sign = before_sign | {"pos": 900}
    assert [policy.act(state)["acc"] for state in (before_sign, before_sign, after_sign, before_sign)] == [
        1,
        1.5,
        0.5,
        -0.5,
    ]
    assert policy.label == "DEC"
    with pytest.raises(InputError, match="no 'vel'"):
        policy.act({"pos": 0})
