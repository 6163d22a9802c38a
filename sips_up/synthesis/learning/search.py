"""The M-step: hill climbing over program structure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from sips_up.probability.weights import Floats
from sips_up.synthesis.language.dimensions import Dimension
from sips_up.synthesis.language.expressions import Expression
from sips_up.synthesis.language.grammar import MAX_ENUMERATED_SIZE, Grammar
from sips_up.synthesis.language.programs import Program
from sips_up.synthesis.learning import edits
from sips_up.synthesis.learning.fitting import FeatureCache, Objective, ScoredProgram
from sips_up.synthesis.learning.labelling import Likelihood
from sips_up.synthesis.learning.screening import ExpressionIndex, LinearResponse

MAX_SCREENING_STEPS = 6000  # more steps are subsampled for screening, never for fitting
SCREENING_OUTLIER_PROB = 0.01  # lets the label posterior include switches that the current program rules out
FITTED_CANDIDATE_COUNT = 5  # candidates of each edit type that are fitted for one target label
COARSE_FIT_EVALUATIONS, FULL_FIT_EVALUATIONS = (8, 60)  # L-BFGS evaluations for each candidate, and for the best two
MIN_GAIN = 0.1  # nats by which an edit must improve the score
MAX_DEFICIT_UNFITTED, MAX_DEFICIT_COARSE = 60.0, 3.0  # nats below the current score at which a candidate is dropped


class StructureSearch:
    """Local search over program structures, on the training states `columns` with units `dimensions`."""

    def __init__(
        self, dimensions: Mapping[str, Dimension], columns: Mapping[str, Floats], rng: np.random.Generator
    ) -> None:
        """Index the candidate expressions over `columns`, the training states, whose units are `dimensions`."""
        self.features, self._rng = FeatureCache(columns), rng
        self._sampled_steps = np.sort(rng.permutation(self.features.step_count)[:MAX_SCREENING_STEPS])
        self._grammar = Grammar(dimensions, columns)
        self._base_index = ExpressionIndex(self._grammar.base_expressions, self.features, self._sampled_steps)
        self._get_neighbour_index = lru_cache(maxsize=24 if len(self._sampled_steps) < 2000 else 12)(
            self._build_neighbour_index
        )
        self._get_substitution_index = lru_cache(maxsize=4)(self._build_substitution_index)
        self._failed_searches: set[tuple] = set()

    def run_sweep(
        self, program: Program, objective: Objective, screening_likelihood: Likelihood, can_share_rules: bool = True
    ) -> Program:
        """Return `program` refitted, with the best improving edit under `objective` applied for each target label.

        `screening_likelihood` gives the label posterior that screening uses. Unless `can_share_rules`, an edit may not
        introduce a new set of several source labels.
        """
        best = objective.fit_parameters(program, FULL_FIT_EVALUATIONS)
        for target in self._rng.permutation(len(program.labels)).tolist():
            # EM runs often reach the same program, so cache the searches that found no improvement.
            key = (edits.compute_structure_key(best.program), round(best.score), target, objective, can_share_rules)
            if key not in self._failed_searches:
                previous_best = best
                best = self._find_best_edit(best, target, objective, screening_likelihood, can_share_rules)
                if best is previous_best:
                    self._failed_searches.add(key)
        return best.program

    def iterate_sweeps(
        self, program: Program, objective: Objective, screening_likelihood: Likelihood
    ) -> Iterator[Program]:
        """Yield the program after each round of edits (`run_sweep`) to `program`, until its structure is stable."""
        previous_structure = None
        while previous_structure != (previous_structure := edits.compute_structure_key(program)):
            yield (program := self.run_sweep(program, objective, screening_likelihood))

    def _find_best_edit(
        self,
        current: ScoredProgram,
        target: int,
        objective: Objective,
        screening_likelihood: Likelihood,
        can_share_rules: bool,
    ) -> ScoredProgram:
        """Return the best fitted edit of `current` to the rules that lead to the label index `target`.

        Return `current` itself if none improves `objective` by more than `MIN_GAIN` nats. `screening_likelihood` ranks
        the candidate expressions. Unless `can_share_rules`, an edit may not introduce a new set of several source
        labels.
        """
        program = current.program
        visited_structures = {edits.compute_structure_key(program)}
        source_sets = {rule.sources for rule in program.rules}

        def is_allowed(candidate: Program) -> bool:
            """Return whether `can_share_rules` is set, or `candidate` has no new set of several source labels."""
            return can_share_rules or all(
                len(sources) == 1 or sources in source_sets for sources, _, _ in candidate.rules
            )

        def filter_unvisited(programs: Iterable[Program]) -> Iterable[Program]:
            """Yield the allowed `programs` whose structure is new, and mark each as visited."""
            for candidate in filter(is_allowed, programs):
                if (key := edits.compute_structure_key(candidate)) not in visited_structures:
                    visited_structures.add(key)
                    yield candidate

        def select_top_candidates(candidates: Iterable[Program], count: int) -> list[Program]:
            """Return the `count` best unvisited `candidates` before fitting, less any far below the current score."""
            top_candidates = _select_best(map(objective.score_program, filter_unvisited(candidates)), count)
            min_score = current.score - MAX_DEFICIT_UNFITTED
            return [candidate.program for candidate in top_candidates if candidate.score > min_score]

        templates = list(filter_unvisited(edits.iterate_templates(program, target)))
        candidates = [
            *select_top_candidates(edits.iterate_prunings(program, target), FITTED_CANDIDATE_COUNT - 2),
            *select_top_candidates(edits.iterate_rearrangements(program, target), FITTED_CANDIDATE_COUNT),
            *select_top_candidates(
                self._fill_templates(program, templates, objective, screening_likelihood), FITTED_CANDIDATE_COUNT
            ),
            *filter_unvisited(edits.iterate_splits(program, target)),
        ]
        coarse_fits = _select_best(
            (objective.fit_parameters(candidate, COARSE_FIT_EVALUATIONS) for candidate in candidates), 2
        )
        full_fits = [
            objective.fit_parameters(coarse_fit.program, FULL_FIT_EVALUATIONS)
            for coarse_fit in coarse_fits
            if coarse_fit.score > current.score - MAX_DEFICIT_COARSE
        ]
        improvements = [fit for fit in full_fits if fit.score > current.score + MIN_GAIN]
        return _select_best([current, *improvements], 1)[0]

    def _fill_templates(
        self, program: Program, templates: list[Program], objective: Objective, screening_likelihood: Likelihood
    ) -> list[Program]:
        """Return the best-ranked programs made by replacing the placeholder predicate of each of `templates`.

        `templates` are edits of `program`. The rank is the estimated gain in `screening_likelihood`, less the size
        penalty of `objective`.
        """
        screening_objective = objective._replace(outlier_prob=max(objective.outlier_prob, SCREENING_OUTLIER_PROB))
        weights = screening_likelihood(screening_objective.compute_transitions(program))[1]
        responses = [
            self._compute_hole_response(template, weights, screening_objective.outlier_prob) for template in templates
        ]
        candidate_lists: list[list[ScoredProgram]] = [[] for _ in templates]

        def screen_expressions(expression_index: ExpressionIndex, template_indices: Sequence[int]) -> None:
            """Add to `candidate_lists` the indexed templates, filled with the best of `expression_index`."""
            proposal_lists = expression_index.find_best_predicates(
                [responses[i] for i in template_indices], screening_objective.size_penalty
            )
            for i, proposals in zip(template_indices, proposal_lists, strict=True):
                for gain, predicate in proposals:
                    filled_program = edits.fill_hole(templates[i], predicate)
                    candidate_lists[i].append(
                        ScoredProgram(gain - objective.compute_size_penalty(filled_program), filled_program)
                    )

        large_expressions = (
            predicate.expression for predicate in program.coins if predicate.expression.size > MAX_ENUMERATED_SIZE
        )
        for expression_index in (
            self._base_index,
            self._get_substitution_index(tuple(dict.fromkeys(large_expressions))),
        ):
            screen_expressions(expression_index, range(len(templates)))
        for predicate in dict.fromkeys(program.coins):
            # Where the hole replaces this predicate, also screen the neighbours of its expression.
            if replacing_indices := [i for i, template in enumerate(templates) if predicate not in template.coins]:
                screen_expressions(self._get_neighbour_index(predicate.expression), replacing_indices)
        current_structure = edits.compute_structure_key(program)
        changed_lists = (
            (
                candidate
                for candidate in candidates
                if edits.compute_structure_key(candidate.program) != current_structure
            )
            for candidates in candidate_lists
        )
        top_candidates = (candidate for candidates in changed_lists for candidate in _select_best(candidates, 3))
        return [candidate.program for candidate in _select_best(top_candidates, 5 * FITTED_CANDIDATE_COUNT)]

    def _compute_hole_response(self, template: Program, weights: Floats, outlier_prob: float) -> LinearResponse:
        """Return each time step's likelihood under `template`, relative to the current program's, as a linear function.

        Its argument is the probability that the placeholder predicate, `HOLE`, is true. `weights[from, to, step]` is
        the gradient of the log-likelihood in the current program's transition probabilities.
        """
        predicates, circuit = template.coins, template.build_circuit()
        hole_index = predicates.index(edits.HOLE)
        predicate_probs = np.insert(
            self.features.compute_predicate_probs(predicates[:hole_index] + predicates[hole_index + 1 :]),
            hole_index,
            0.0,
            axis=0,
        )
        intercept = np.einsum("ijt,ijt->t", weights, circuit.compute_transitions(predicate_probs, outlier_prob))
        return LinearResponse(intercept, circuit.compute_gradient(predicate_probs, outlier_prob, weights)[hole_index])

    def _build_substitution_index(self, expressions: tuple[Expression, ...]) -> ExpressionIndex:
        """Return a threshold-search index of `expressions` and their variants with one state column replaced."""
        variants = (
            variant for expression in expressions for variant in self._grammar.find_column_substitutions(expression)
        )
        return ExpressionIndex(list(dict.fromkeys(variants)), self.features, self._sampled_steps)

    def _build_neighbour_index(self, expression: Expression) -> ExpressionIndex:
        """Return a threshold-search index of the expressions one edit from `expression`."""
        return ExpressionIndex(self._grammar.find_neighbours(expression), self.features, self._sampled_steps)


def _select_best(candidates: Iterable[ScoredProgram], count: int) -> list[ScoredProgram]:
    """Return the `count` highest-scoring `candidates`, best first."""
    return sorted(candidates, key=lambda candidate: -candidate.score)[:count]
