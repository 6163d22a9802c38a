"""The goal-recognition operation mode, and the unified-planning engine that runs a method in it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self, override
from weakref import WeakSet

from unified_planning.engines import Engine
from unified_planning.model import Problem, ProblemKind

from sips_up.compilation.clock import read_cpu_seconds
from sips_up.errors import InputError
from sips_up.planning.tasks.task import Task
from sips_up.plugin.conversion import Conversion
from sips_up.plugin.kinds import check_problem, supported_kind
from sips_up.probability.weights import Floats
from sips_up.recognition import registry
from sips_up.recognition.observer import Observer, Step
from sips_up.recognition.result import Result, recognize
lazy from sips_up.ranking.event_logs import rank


class OnlineRecognizer:
    """A proxy for a method's observer that also accepts unified-planning action instances, states and expressions.

    Every other attribute, such as `posterior` and `finished`, is delegated to the observer.
    """

    _observer: Observer
    _conversion: Conversion

    def __init__(self, observer: Observer, conversion: Conversion) -> None:
        """Wrap `observer`, and use `conversion` to translate unified-planning arguments for it."""
        vars(self).update(_observer=observer, _conversion=conversion)

    def observe(self, observation: Any) -> Step:
        """Update the posterior with `observation` (an action instance, a state or text), and return the `Step`."""
        return self._observer.observe(self._conversion.observation(observation))

    def add_goal(self, goal: Any, weight: float | None = None) -> Floats:
        """Add `goal`, an expression or text, with prior probability `weight`, and return the new posterior.

        By default it gets the mean prior probability of the existing goals.
        """
        return self._observer.add_goal(self._conversion.goal_text(goal), weight)

    def remove_goal(self, goal: Any) -> Floats:
        """Remove `goal` (an index into `task.goal_names`, an expression or text), and return the new posterior."""
        is_index = isinstance(goal, Integral)
        return self._observer.remove_goal(goal if is_index else self._conversion.goal_text(goal))

    def query(self, formula: Any) -> float:
        """Return the probability that `formula`, an expression or text, holds in the current state."""
        return self._observer.query(self._conversion.goal_text(formula))

    def add_objects(self, objects: Any, facts: Any = ()) -> None:
        """Add `objects` to the task, with `facts` about them that are assumed to have held from the start.

        `objects` is one or more unified-planning `Object`s, PDDL text such as "cup jug - item", or a mapping from name
        to type name. `facts` is one or more expressions or PDDL texts.
        """
        self._observer.add_objects(*self._conversion.convert_new_objects(objects, facts))

    def __getattr__(self, name: str) -> Any:
        """Return the attribute `name` of the wrapped observer, unless `name` starts with an underscore."""
        if name.startswith("_"):  # `copy` and `pickle` look up attributes before `_observer` is set
            raise AttributeError(name)
        return getattr(self._observer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set the attribute `name` of the wrapped observer, such as `prior`, to `value`."""
        setattr(self._observer, name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Close the wrapped observer."""
        self._observer.close()


class GoalRecognizerMixin(ABC):
    """The interface that makes an `Engine` a goal recogniser, as `OneshotPlannerMixin` makes one a planner."""

    @staticmethod
    def is_goal_recognizer() -> bool:
        """Return True. `GoalRecognizer` selects among the factory's engines by this method."""
        return True

    @abstractmethod
    def recognize(self, problem: Problem | Task, goals: Any, observations: Any, **settings: Any) -> Result:
        """Return a `Result` with the posterior over `goals` after each of `observations`.

        `goals` is a list of expressions or PDDL texts, or another form that `Conversion` takes. `observations` is a
        sequential or time-triggered plan, a list of action instances, states or texts, or a file's `Path` or text.
        """

    @abstractmethod
    def start(self, problem: Problem | Task, goals: Any, **settings: Any) -> OnlineRecognizer:
        """Return a recogniser for `problem` and `goals` that takes observations one at a time.

        `goals` is a list of expressions or PDDL texts, or another form that `Conversion` takes.
        """


class GoalRecognizerEngine(Engine, GoalRecognizerMixin):
    """The engine that runs the recognition method named by the class attribute `method`."""

    method: ClassVar[str] = registry.DEFAULT_METHOD

    def __init__(self, **params: Any) -> None:
        """Store `params`, the method's settings for every call. A call's own `settings` override them."""
        Engine.__init__(self)
        self._params = params
        self._online_recognizers: WeakSet[OnlineRecognizer] = WeakSet()

    @property
    def name(self) -> str:
        return self.method

    @classmethod
    def supported_kind(cls) -> ProblemKind:
        """Return the problem features that `method` supports."""
        observer_class = registry.find_method(cls.method)
        supports_hidden_facts = getattr(observer_class, "takes_hidden_worlds", False)
        return supported_kind(getattr(observer_class, "takes_numbers", True), supports_hidden_facts)

    @classmethod
    def supports(cls, problem_kind: ProblemKind) -> bool:
        """Return whether `method` supports every feature of `problem_kind`."""
        return problem_kind <= cls.supported_kind()

    def recognize(
        self, problem: Problem | Task, goals: Any = None, observations: Any = None, **settings: Any
    ) -> Result:
        """Return a `Result` with the posterior over `goals` after each of `observations`.

        `goals` is a list of expressions or PDDL texts, or another form that `Conversion` takes. `observations` is a
        sequential or time-triggered plan, a list of action instances, states or texts, or a file's `Path` or text.
        `settings` may include `prior`, and `finished` to say that the agent then stopped. With a `Task`, which includes
        its goals, call `recognize(task, observations)`.
        """
        if observations is None and isinstance(problem, Task):
            goals, observations = None, goals
        if observations is None:
            raise InputError("recognize needs observations, got None; use start to give them one at a time")
        start_time = read_cpu_seconds()
        conversion = self._convert_problem(problem, goals)
        trajectory = conversion.observations(observations)
        load_seconds = read_cpu_seconds() - start_time
        settings = conversion.convert_settings(self._params | settings)
        result = recognize(conversion.task, trajectory, self.method, **settings)
        result.load_seconds += load_seconds
        return result

    @override
    def start(self, problem: Problem | Task, goals: Any = None, **settings: Any) -> OnlineRecognizer:
        conversion = self._convert_problem(problem, goals)
        settings = conversion.convert_settings(self._params | settings)
        observer = registry.start(conversion.task, self.method, **settings)
        recognizer = OnlineRecognizer(observer, conversion)
        self._online_recognizers.add(recognizer)
        return recognizer

    def rank(self, problem: Problem | Task, goals: Any, log: Any, **settings: Any) -> Iterator[dict[str, Any]]:
        """Yield a row for each case of the event log `log`, with its most probable `goals`, as `sips_up.rank` does.

        `goals` is as for `recognize`. `log` is a path, an open text file, a `Source`, a data frame or an `EventLog`.
        """
        conversion = self._convert_problem(problem, goals)
        return rank(conversion.task, log, self.method, **conversion.convert_settings(self._params | settings))

    def destroy(self) -> None:
        """Close every recogniser that `start` returned."""
        for recognizer in list(self._online_recognizers):
            recognizer.close()
        self._online_recognizers.clear()

    def _convert_problem(self, problem: Problem | Task, goals: Any) -> Conversion:
        """Check that the engine supports `problem`, and return its `Conversion` for `goals`."""
        if isinstance(problem, Problem):
            if goals is None:
                raise InputError("goals must be given with a unified-planning Problem, got None")
            check_problem(self, problem)
        return Conversion(problem, goals)
