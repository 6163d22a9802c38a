"""Execution traces: the record of an execution's random choices, which MCMC modifies and replays."""

import math
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, override

from sips_up.agent_models.arithmetic import Number
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.program import ExecutionAborted, Handler, Model

Address = Hashable  # identifies a choice: ((code id, bytecode offset, distribution kind), visit count)


class Site(NamedTuple):
    """One random choice of a trace: its distribution, the point drawn and that point's log probability."""

    distribution: Distribution
    point: Any
    log_prob: Number


class Trace(Handler):
    """One execution of `model`, in which `choose_point(address, distribution)` supplies the point of each choice."""

    def __init__(self, model: Model, choose_point: Callable[[Address, Distribution], Any]) -> None:
        """Run `model` once, recording its random choices in `sites` and its result in `value`.

        `choose_point(address, distribution)` supplies each choice, in the form that `distribution.draw` returns.
        """
        super().__init__()
        self.sites: dict[Address, Site] = {}
        self._visit_counts: dict[Hashable, int] = {}
        self._choose_point = choose_point
        self.value = self.run_model(model)
        del self._choose_point  # it references the previous trace, and would keep the whole chain in memory

    @override
    def handle_sample(self, distribution: Distribution) -> Any:
        """Return the value that `choose_point` supplies, and record it under the call site and its visit count.

        Raise `ExecutionAborted` if its log probability under `distribution` is not finite.
        """
        caller = sys._getframe(2)
        call_site = id(caller.f_code), caller.f_lasti, distribution.kind
        self._visit_counts[call_site] = visit_count = self._visit_counts.get(call_site, 0) + 1
        point = self._choose_point((call_site, visit_count), distribution)
        log_prob = distribution.compute_log_prob_at(point)
        if not -math.inf < log_prob < math.inf:
            raise ExecutionAborted  # so the model never receives a value outside the support
        self.sites[call_site, visit_count] = Site(distribution, point, log_prob)
        return distribution.get_value_at(point)

    @property
    def is_possible(self) -> bool:
        """Whether the execution has positive probability."""
        return self.log_weight > -math.inf

    @property
    def log_joint(self) -> Number:
        """The log prior of the choices plus the log weight of the evidence."""
        return sum((site.log_prob for site in self.sites.values()), self.log_weight)
