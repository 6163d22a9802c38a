"""Online goal recognition for PDDL worlds by Sequential Inverse Plan Search."""

from pathlib import Path

lazy from sips_up.errors import InputError, LimitError, MissingExtraError, SipsError, UnsupportedError
lazy from sips_up.evaluation.methods import Method
lazy from sips_up.evaluation.suite import evaluate
lazy from sips_up.fitting.goals import fit_to_goals
lazy from sips_up.fitting.judgements import fit_agent
lazy from sips_up.generation.benchmark import generate
lazy from sips_up.loading import Source, load_problem, load_task, read_case, read_observations
lazy from sips_up.planning.tasks.goal_spaces import GoalSpace, Subsets
lazy from sips_up.plugin import GoalRecognizer
lazy from sips_up.plugin.planner import register_planner
lazy from sips_up.ranking.event_logs import rank
lazy from sips_up.recognition.registry import restore, start
lazy from sips_up.recognition.result import recognize
lazy from sips_up.recognition.traits import infer_traits
lazy from sips_up.simulation.cases import simulate_cases
lazy from sips_up.simulation.simulator import Simulator, simulate

# In a checkout, baselines/, experiments/ and pddl/ stand beside this package, not inside it.
if not (Path(__file__).parent / "baselines").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

__all__ = [
    "GoalRecognizer",
    "GoalSpace",
    "InputError",
    "LimitError",
    "Method",
    "MissingExtraError",
    "Simulator",
    "SipsError",
    "Source",
    "Subsets",
    "UnsupportedError",
    "evaluate",
    "fit_agent",
    "fit_to_goals",
    "generate",
    "infer_traits",
    "load_problem",
    "load_task",
    "rank",
    "read_case",
    "read_observations",
    "recognize",
    "register_planner",
    "restore",
    "simulate",
    "simulate_cases",
    "start",
]
