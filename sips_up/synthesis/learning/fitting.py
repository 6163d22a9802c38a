"""Fitting the thresholds and slopes of a program of fixed structure, by penalised maximum likelihood."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from sips_up.probability.weights import Floats
from sips_up.synthesis.language.expressions import Expression
from sips_up.synthesis.language.programs import Coin, Program
from sips_up.synthesis.language.transitions import compute_logistic
from sips_up.synthesis.learning.labelling import Likelihood

# A predicate's sharpness is log(|slope| * spread of its expression), and has a wide normal prior. When a guard
# separates the demonstrations perfectly, this keeps the slope finite.
SHARPNESS_VARIANCE = 9.0
# The cost in nodes of each column that a program reads: more columns allow more spurious fits.
COLUMN_NODE_COST = 1.5


class ScoredProgram(NamedTuple):
    """A program with its log-likelihood less the penalties on size and sharpness."""

    score: float
    program: Program


class FeatureCache:
    """An LRU cache of the values of expressions on the training states `columns`."""

    def __init__(self, columns: Mapping[str, Floats]) -> None:
        """Create an LRU cache of expressions' values on `columns`: each state variable's training values, by name."""
        self.columns = columns
        self.step_count = len(next(iter(columns.values())))
        self.get_values_and_spread = lru_cache(maxsize=max(64, 4_000_000 // self.step_count))(
            self._compute_values_and_spread
        )

    def _compute_values_and_spread(self, expression: Expression) -> tuple[Floats, float]:
        """Return the value of `expression` at each step, and the spread (mean absolute deviation) of those values."""
        values = expression.compute_value(self.columns)
        return values, float(np.abs(values - values.mean()).mean())

    def compute_predicate_probs(self, predicates: list[Coin]) -> Floats:
        """Return `[predicate, step]`: the probability that each of `predicates` is true."""
        logits = np.empty((len(predicates), self.step_count))
        for row, (expression, threshold, slope) in zip(logits, predicates, strict=True):
            row[:] = slope * (self.get_values_and_spread(expression)[0] - threshold)
        return compute_logistic(logits)


class Objective(NamedTuple):
    """The penalised log-likelihood that the M-step maximises. `size_penalty` is in nats per node."""

    likelihood: Likelihood
    features: FeatureCache
    outlier_prob: float
    size_penalty: float

    def compute_size_penalty(self, program: Program) -> float:
        """Return the penalty in nats on the syntax-tree nodes of `program` and the state columns that it reads.

        Each repeated use of an expression counts as one node.
        """
        use_counts = Counter(predicate.expression for predicate in program.coins)
        shared_node_count = sum((expression.size - 1) * (count - 1) for expression, count in use_counts.items())
        return self.size_penalty * (program.size - shared_node_count + COLUMN_NODE_COST * len(program.columns))

    def compute_total_penalty(self, program: Program) -> float:
        """Return the size penalty of `program` plus the negative log prior of its predicates' sharpness, in nats.

        Sharpness is log(|slope| × the mean absolute deviation of the expression), and its prior is normal.
        """
        sharpness = np.log(
            [abs(slope) * self.features.get_values_and_spread(expression)[1] for expression, _, slope in program.coins]
        )
        return self.compute_size_penalty(program) + sharpness @ sharpness / (2 * SHARPNESS_VARIANCE)

    def compute_transitions(self, program: Program) -> Floats:
        """Return the transition probabilities `[from, to, step]` of `program` on the training states."""
        return program.build_circuit().compute_transitions(
            self.features.compute_predicate_probs(program.coins), self.outlier_prob
        )

    def score_program(self, program: Program) -> ScoredProgram:
        """Return `program` with its penalised log-likelihood, without refitting it."""
        return ScoredProgram(
            self.likelihood(self.compute_transitions(program))[0] - self.compute_total_penalty(program), program
        )

    def fit_parameters(self, program: Program, max_evaluations: int) -> ScoredProgram:
        """Refit the thresholds and slopes of `program` by L-BFGS, and return it with its penalised log-likelihood.

        `max_evaluations` is an approximate limit on the number of evaluations of the objective.
        """
        if not (predicates := program.coins):
            return self.score_program(program)
        circuit = program.build_circuit()
        values, spreads = zip(
            *(self.features.get_values_and_spread(predicate.expression) for predicate in predicates), strict=True
        )
        thresholds, slopes = np.array([predicate[1:] for predicate in predicates]).T
        # Optimise a shift in logits and a log factor on the slope, which do not depend on units.
        initial_logits = slopes[:, None] * (np.array(values) - thresholds[:, None])
        initial_sharpness = np.log(np.abs(slopes) * spreads)

        def compute_loss(variables: Floats) -> tuple[float, Floats]:
            """Return the negative log posterior and its gradient in `variables`.

            `variables` has each predicate's threshold shift in logits, then the log of a factor on each slope.
            """
            shifts, log_factors = variables.reshape(2, -1)
            factors, sharpness = np.exp(log_factors), initial_sharpness + log_factors
            logits = (initial_logits - shifts[:, None]) * factors[:, None]
            probs = compute_logistic(logits)
            log_likelihood, weights = self.likelihood(circuit.compute_transitions(probs, self.outlier_prob))
            logit_gradient = circuit.compute_gradient(probs, self.outlier_prob, weights) * probs * (1.0 - probs)
            factor_gradient = sharpness / SHARPNESS_VARIANCE - np.vecdot(logit_gradient, logits)
            loss = sharpness @ sharpness / (2 * SHARPNESS_VARIANCE) - log_likelihood
            return loss, np.concatenate([logit_gradient.sum(axis=1) * factors, factor_gradient])

        bounds = [(None, None)] * len(predicates) + [(-8.0, 8.0)] * len(predicates)
        solution, loss, _ = fmin_l_bfgs_b(
            compute_loss, np.zeros(2 * len(predicates)), bounds=bounds, maxfun=max_evaluations, pgtol=0.02
        )
        shifts, log_factors = solution.reshape(2, -1)
        fitted_predicates = map(
            Coin,
            [predicate.expression for predicate in predicates],
            (thresholds + shifts / slopes).tolist(),
            (slopes * np.exp(log_factors)).tolist(),
            strict=True,
        )
        return ScoredProgram(-loss - self.compute_size_penalty(program), program.replace_predicates(fitted_predicates))
