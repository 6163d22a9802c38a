"""The boundedly rational agent as a unified-planning oneshot planner."""

import time
import warnings
from typing import IO, Any, override

from unified_planning.engines import Engine, LogLevel, LogMessage, OptimalityGuarantee, PlanGenerationResult
from unified_planning.engines import PlanGenerationResultStatus as Status
from unified_planning.engines.mixins import OneshotPlannerMixin
from unified_planning.environment import Environment, get_environment
from unified_planning.model import ProblemKind
from unified_planning.plans import SequentialPlan

from sips_up.errors import InputError
from sips_up.planning.observations import ActionSeen
from sips_up.plugin.conversion import Conversion
from sips_up.plugin.kinds import create_sequential_kind
from sips_up.simulation.simulator import Simulator

PLANNER_NAME = "sips-agent"


class AgentPlanner(Engine, OneshotPlannerMixin):
    """A planner whose plan is a simulated agent's whole trajectory, detours included."""

    def __init__(self, **params: Any) -> None:
        """Store `params`, the keyword arguments for `Simulator`, such as `agent` and `seed`."""
        Engine.__init__(self)
        OneshotPlannerMixin.__init__(self)
        self._params = params

    @property
    def name(self) -> str:
        return PLANNER_NAME

    @staticmethod
    @override
    def supported_kind() -> ProblemKind:
        return create_sequential_kind()

    @staticmethod
    @override
    def supports(problem_kind: ProblemKind) -> bool:
        return problem_kind <= create_sequential_kind()

    @staticmethod
    @override
    def satisfies(optimality_guarantee: OptimalityGuarantee) -> bool:
        return optimality_guarantee == OptimalityGuarantee.SATISFICING

    def _solve(
        self, problem: Any, heuristic: Any = None, timeout: float | None = None, output_stream: IO[str] | None = None
    ) -> PlanGenerationResult:
        """Simulate the agent on `problem`, and return its plan and status. `heuristic` and `output_stream` are ignored.

        `timeout` is in wall-clock seconds, or None for no limit, and is checked between steps.
        """
        if heuristic is not None or output_stream is not None:
            warnings.warn(f"{PLANNER_NAME} ignores heuristic and output_stream", stacklevel=3)
        start_time = time.perf_counter()
        # unified-planning only warns if a planner that was requested by name does not support the problem.
        if problem.kind.has_continuous_time() or problem.kind.has_discrete_time():
            return _create_failure_result(
                Status.UNSUPPORTED_PROBLEM, f"{PLANNER_NAME} does not schedule actions in time"
            )
        try:
            conversion = Conversion(problem, strict=True)
        except InputError as error:
            return _create_failure_result(Status.UNSUPPORTED_PROBLEM, str(error))
        if conversion.task.uncertainty:
            return _create_failure_result(Status.UNSUPPORTED_PROBLEM, f"{PLANNER_NAME} needs a known initial state")
        simulator = Simulator(conversion.task, **self._params, flip=None, reading_sd=None)
        remaining_seconds = None if timeout is None else timeout - (time.perf_counter() - start_time)
        trajectory = simulator.run(0, remaining_seconds)
        if trajectory.outcome == "out of time":
            return _create_failure_result(Status.TIMEOUT, trajectory.ending)
        if trajectory.outcome != "reached":
            # After any action, the agent may have reached a dead end of a solvable problem.
            is_proven = trajectory.outcome == "stuck" and not trajectory.actions
            is_proven = is_proven and simulator.is_sound
            # Strict conversion also disables actions that only might read an undefined value.
            is_proven = is_proven and not conversion.has_undefined_values
            status = Status.UNSOLVABLE_PROVEN if is_proven else Status.UNSOLVABLE_INCOMPLETELY
            return _create_failure_result(status, trajectory.ending)
        action_names = [
            observation.text for observation in trajectory.observations if isinstance(observation, ActionSeen)
        ]
        plan = SequentialPlan(list(map(conversion.action_instance, action_names)), problem.environment)
        return PlanGenerationResult(Status.SOLVED_SATISFICING, plan, PLANNER_NAME)


def _create_failure_result(status: Status, message: str) -> PlanGenerationResult:
    """Return a result with `status`, no plan, and `message` in its log."""
    return PlanGenerationResult(status, None, PLANNER_NAME, log_messages=[LogMessage(LogLevel.INFO, message)])


def register_planner(environment: Environment | None = None) -> None:
    """Make `OneshotPlanner(name="sips-agent")` available in `environment`. Repeated calls have no effect."""
    factory = get_environment(environment).factory
    if PLANNER_NAME not in factory.engines:
        factory.add_engine(PLANNER_NAME, __name__, AgentPlanner.__name__)
