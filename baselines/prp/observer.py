"""`prp`: a goal is probable if the observations add little to the cost of its optimal plan."""

import logging
import math
from typing import Any, NoReturn, override

import numpy as np

from sips_up.baselines.prp.costs import CostBounds, CostTableCache
from sips_up.baselines.prp.embeddings import EmbeddingEvidence
from sips_up.baselines.prp.planners import Planner
from sips_up.baselines.prp.prefixes import PrefixEvidence
from sips_up.baselines.prp.strips import StripsTask
from sips_up.errors import check_range
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats, normalise_log_weights
from sips_up.recognition.observer import Observer


class Prp(Observer):
    """Plan recognition as planning, with likelihood exp(-β (c(O) - c)), or with gaps 1 / (1 + exp(-β (c(¬O) - c(O)))).

    c is the goal's optimal cost, c(O) that among plans that comply with the observations, and c(¬O) that among plans
    that do not. β is `rationality`, per unit of the domain's cost. `planner` names a unified-planning engine, and
    `call_limit` is the timeout of each call to it, in CPU seconds.
    """

    takes_numbers = False

    def __init__(
        self,
        task: Task,
        *,
        planner: str | None = None,
        rationality: float = 1.0,
        call_limit: float = 10.0,
        **settings: Any,
    ) -> None:
        """Start the unified-planning engine named `planner`, and compute each goal's optimal cost.

        None selects Fast Downward if it is installed, else pyperplan. `call_limit` is the timeout of one planner call,
        in CPU seconds. `rationality` is the inverse temperature per unit of cost. `settings` go to `Observer`.
        """
        super().__init__(task, **settings)
        check_range("rationality", rationality, 0)
        check_range("call_limit", call_limit, 0.01)
        self._strips = StripsTask(task)
        self._planner = Planner(planner, self._strips.action_costs, call_limit)
        self._rationality, self._call_timeout = rationality, call_limit
        self._log_likelihoods, self._has_warned = np.zeros(len(task.goals)), False
        try:
            evidence_class = EmbeddingEvidence if self.gaps else PrefixEvidence
            self._evidence = evidence_class(task, self._strips, CostTableCache(self._planner))
        except BaseException:
            self.close()
            raise
        self.nodes, self._reported_call_count = self._planner.node_count, 0

    @property
    def foreign_seconds(self) -> float:
        """The CPU seconds of the planner's processes that this process's own CPU clock omits."""
        return self._planner.worker.cpu_seconds

    @override
    def update(self, observation: Observation) -> Floats:
        """Process `observation`, and return the goal posterior, which is unchanged if no goal remains possible."""
        evidence = self._evidence
        evidence.add_observation(observation)
        costs = {"best": evidence.optimal_costs, "fitting": evidence.compliant_costs}
        log_likelihoods = -self._compute_scaled_excess(evidence.compliant_costs)
        if isinstance(evidence, EmbeddingEvidence):
            costs["avoiding"] = evidence.noncompliant_costs
            self.diagnostics["ignored"] = evidence.is_last_ignored
            # The log of the logistic function of β (c(¬O) - c(O)).
            is_possible = log_likelihoods > -np.inf
            log_likelihoods[is_possible] = -np.logaddexp(
                0, -log_likelihoods[is_possible] - self._compute_scaled_excess(evidence.noncompliant_costs)[is_possible]
            )
        if (log_likelihoods[self.prior > 0] > -np.inf).any():  # otherwise keep the previous posterior
            self._log_likelihoods = log_likelihoods
        self._record_diagnostics(costs)
        return self._compute_posterior()

    @override
    def change_hypotheses(self, task: Task, prior: Floats) -> Floats:
        super().change_hypotheses(task, prior)
        return self._compute_posterior()

    def __reduce__(self) -> NoReturn:
        """Raise an error: the planner is another process, so this observer cannot be copied or pickled."""
        raise self._create_unsupported_error("be copied or pickled, since its planner is another process")

    def _compute_posterior(self) -> Floats:
        """Return the goal posterior from the stored log likelihoods, or the prior if they rule out every goal."""
        with np.errstate(divide="ignore"):
            posterior, log_total = normalise_log_weights(self._log_likelihoods + np.log(self.prior))
        return posterior if log_total > -np.inf else self.prior

    @override
    def close(self) -> None:
        self._planner.worker.close()

    def _compute_scaled_excess(self, costs: list[CostBounds]) -> Floats:
        """Return by goal `rationality` × (`costs[goal]` - its optimal cost), in domain units; inf if it has no plan."""
        excess = np.array(list(map(CostBounds.compute_excess, costs, self._evidence.optimal_costs, strict=True)))
        scale = self._rationality * self._strips.cost_unit
        return np.multiply(excess, scale, out=excess, where=excess < np.inf)

    def _record_diagnostics(self, costs: dict[str, list[CostBounds]]) -> None:
        """Record `costs[name][goal]`, in the domain's units, and the call count. Warn once if a cost is unproven."""
        strips, goals = self._strips, self.task.goal_ids
        unproven_goals = {
            name: goal_indices
            for name, goal_costs in costs.items()
            if (goal_indices := [index for index, goal in enumerate(goals) if not goal_costs[goal].is_proven])
        }
        self.diagnostics |= {
            "planner": self._planner.name,
            "calls": self._planner.call_count - self._reported_call_count,
            "costs": {
                name: [
                    (goal_costs[goal].upper - strips.goal_cost_offsets[goal]) * strips.cost_unit
                    if goal_costs[goal].upper < math.inf
                    else None
                    for goal in goals
                ]
                for name, goal_costs in costs.items()
            },
            "unproven": unproven_goals,
        }
        self.nodes, self._reported_call_count = self._planner.node_count, self._planner.call_count
        if unproven_goals and not self._has_warned:
            self._has_warned = True
            logging.getLogger("sips_up").warning(
                "prp: %s did not prove every cost optimal (call_limit is %g s); the best plans "
                "found are used, and the record lists them as unproven",
                self._planner.name,
                self._call_timeout,
            )
