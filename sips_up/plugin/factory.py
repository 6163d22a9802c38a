"""One engine class for each method, registered with unified-planning's factory."""

from functools import cache
from typing import Any

from unified_planning.environment import Environment, get_environment
from unified_planning.exceptions import UPNoRequestedEngineAvailableException, UPNoSuitableEngineAvailableException
from unified_planning.model import ProblemKind

from sips_up.errors import InputError
from sips_up.plugin.engine import GoalRecognizerEngine
from sips_up.plugin.kinds import ProblemKindError, create_unsupported_error
from sips_up.plugin.planner import register_planner
from sips_up.recognition import registry

_CLASS_NAME_PREFIX = "recognizer_"


class UnknownEngineError(InputError, UPNoRequestedEngineAvailableException):
    """No goal recogniser has this name."""


class NoSuitableEngineError(ProblemKindError, UPNoSuitableEngineAvailableException):
    """No goal recogniser supports the requested `ProblemKind`."""


@cache
def __getattr__(name: str) -> type[GoalRecognizerEngine]:
    """Return the engine class for `name`, which is "recognizer_" followed by the name of a method."""
    # The factory looks a class up by module and name, including after it is unpickled in a new process.
    method = name.removeprefix(_CLASS_NAME_PREFIX)
    if method == name or method not in registry.list_method_names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return type(name, (GoalRecognizerEngine,), {"method": method, "__module__": __name__})


def register(environment: Environment | None = None) -> None:
    """Add every method and the planner `sips-agent` to the factory of `environment`, by default the global one.

    Repeated calls have no effect.
    """
    factory = get_environment(environment).factory
    for method in registry.list_method_names():
        if method not in factory.engines:
            factory.add_engine(method, __name__, _CLASS_NAME_PREFIX + method)
    register_planner(environment)


def GoalRecognizer(
    *,
    name: str | None = None,
    params: dict[str, Any] | None = None,
    problem_kind: ProblemKind | None = None,
    environment: Environment | None = None,
) -> GoalRecognizerEngine:
    """Return the unified-planning engine called `name`, or else the preferred one that supports `problem_kind`.

    `params` are the method's settings.
    """
    register(environment)
    factory = get_environment(environment).factory
    recognizers = {
        engine_name: factory.engine(engine_name)
        for engine_name in factory.engines
        if getattr(factory.engine(engine_name), "is_goal_recognizer", lambda: False)()
    }
    if name is None:
        preferred_names = [
            engine_name for engine_name in [*factory.preference_list, *recognizers] if engine_name in recognizers
        ]
        kind = problem_kind or ProblemKind()
        name = next((engine_name for engine_name in preferred_names if recognizers[engine_name].supports(kind)), None)
        if name is None:
            unsupported_features = kind.features - recognizers[preferred_names[0]].supported_kind().features
            raise NoSuitableEngineError(create_unsupported_error(preferred_names[0], unsupported_features).cause)
    elif name not in recognizers:
        raise UnknownEngineError(f"unknown method '{name}'; choose from {', '.join(recognizers)}")
    return recognizers[name](**(params or {}))
