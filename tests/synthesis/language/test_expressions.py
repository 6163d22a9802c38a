import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up.errors import InputError, LimitError
from sips_up.synthesis.language.dimensions import parse_unit
from sips_up.synthesis.language.expressions import Expression, parse_expression
from sips_up.synthesis.language.grammar import Grammar

expression_trees = st.recursive(
    st.sampled_from(["a", "b", 0.5, 3.0, 1e-7]).map(Expression),
    lambda subtree: (
        st.builds(Expression, st.sampled_from(["abs", "negate", "square"]), st.tuples(subtree))
        | st.builds(Expression, st.sampled_from([*"+-*/^<", ">=", "min"]), st.tuples(subtree, subtree))
    ),
    max_leaves=8,
)


@given(expression_trees)
def test_formatting_and_parsing_round_trip(tree):
    assert parse_expression(str(tree)) == tree


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - 1", -2),
        ("-a^2 + 2^b", 4),
        ("clip(a * b, -1, 4)", 4),
        ("where(a >= b, 1, 7)", 7),
        ("(a < b) - (a > b)", 1),
    ],
)
def test_formulas_evaluate_to_expected_values(text, expected):
    assert parse_expression(text).compute_value({"a": 2.0, "b": 3.0}) == expected


@pytest.mark.parametrize(
    "text", ["print(1)", "a.real", "a[0]", "lambda: 1", "'a'", "a +", "min(a)", "1e999", "", "True"]
)
def test_only_arithmetic_is_parsed(text):
    with pytest.raises(InputError):
        parse_expression(text)


@pytest.mark.parametrize("text", ["-" * 60 + "a", "a+" * 5000 + "a"])
def test_oversized_formulas_are_rejected(text):
    with pytest.raises(LimitError):
        parse_expression(text)


def test_units_are_parsed_into_dimensions():
    assert parse_unit("m/s^2") == parse_unit("m * s^-2") == parse_unit("m/s²") == {("m", 1), ("s", -2)}
    assert parse_unit("m/m") == parse_unit("1") == set()
    with pytest.raises(InputError, match="unit 'm \\+ s'"):
        parse_unit("m + s")


def test_every_generated_expression_is_dimensionally_consistent():
    exponents = {"x": (1, 0), "y": (1, 0), "v": (1, -1), "a": (1, -2)}
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 2, 20) for name in exponents}
    units = {name: parse_unit(f"m * s^{s}" if s else "m") for name, (_, s) in exponents.items()}
    grammar = Grammar(units, columns)
    expressions = grammar.base_expressions + grammar.find_neighbours(parse_expression("x - y"))
    assert {"x - y", "v^2 / a", "(x - y) / v", "x - y + v^2 / a / 2"} <= set(map(str, expressions))
    scaled_columns = {name: columns[name] * 3.0**m * 7.0**s for name, (m, s) in exponents.items()}
    for expression in expressions:
        values = expression.compute_value(columns)
        scaled_values = expression.compute_value(scaled_columns)
        assert any(np.allclose(scaled_values, values * factor) for factor in (3, 7, 3 / 7, 3 / 49))
