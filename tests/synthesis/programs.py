"""Hypothesis strategies for programs, and a reference interpreter to compare with the compiled one."""

import math
from itertools import product

import numpy as np
from hypothesis import strategies as st

from sips_up.synthesis import Coin, Program, Rule
from sips_up.synthesis.language.expressions import parse_expression

LABELS = ("A", "B", "C")
FORMULAS = {
    "x": lambda x, y: x,
    "x - y": lambda x, y: x - y,
    "abs(y)": lambda x, y: abs(y),
    "x - y^2 / 2": lambda x, y: x - y * y / 2,
}

_predicates = st.builds(
    Coin,
    st.sampled_from([parse_expression(text) for text in FORMULAS]),
    st.floats(-1, 1),
    st.sampled_from([-3.0, -0.5, 1.0, 2.5]),
)
_clauses = st.lists(_predicates, min_size=1, max_size=2).map(tuple)
_guards = st.just(((),)) | st.lists(_clauses, min_size=1, max_size=2).map(tuple)
_rules = st.builds(Rule, st.frozensets(st.integers(0, 2), min_size=1), st.integers(0, 2), _guards)
programs = st.lists(_rules, max_size=3).map(lambda rules: Program(LABELS, tuple(rules)))


def sample_states(step_count, seed=0):
    x, y = np.random.default_rng(seed).normal(size=(2, step_count))
    return {"x": x, "y": y}


def compute_next_label_probs(program, label, x, y):
    """Return the distribution of the label after `label` in state (`x`, `y`), summing over all predicate outcomes."""
    predicate_probs = [
        1 / (1 + math.exp(-slope * (FORMULAS[str(expression)](x, y) - threshold)))
        for expression, threshold, slope in program.coins
    ]
    label_probs = np.zeros(len(program.labels))
    for outcome in product([True, False], repeat=len(predicate_probs)):
        truth_values, fired_targets = iter(outcome), []
        for sources, target, guard in program.rules:
            clauses = [[next(truth_values) for _ in clause] for clause in guard]
            if label in sources and any(map(all, clauses)):
                fired_targets.append(target)
        weight = math.prod(p if is_true else 1 - p for p, is_true in zip(predicate_probs, outcome, strict=True))
        label_probs[[*fired_targets, label][0]] += weight
    return label_probs
