"""The renderer interface and registry. A package adds a renderer with an entry point in `sips_up.renderers`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.metadata import entry_points
from pkgutil import resolve_name

from matplotlib.axes import Axes

from sips_up.errors import InputError
from sips_up.planning.tasks.task import Atom as Atom
from sips_up.planning.tasks.task import Task


class UnsuitedError(InputError):
    """A renderer cannot draw this task."""


class Renderer(ABC):
    """A base class that draws the state at each step of one episode."""

    aspect = 1.0  # a frame's width divided by its height
    bears_gaps = False  # whether it can draw a state in which some facts are out of date, as happens with gaps

    def __init__(self, task: Task, states: Sequence[frozenset[int]]) -> None:
        """Store `states`, where `states[t]` has the indices into `task.atoms` that are true after t observations.

        A subclass raises `UnsuitedError` if it cannot draw `task`.
        """
        self.task = task
        self.states = states
        self.facts = list(task.atoms)
        self.static = sorted(task.static_atoms)
        # [step][fluent]: the values of `task.fluents`. `Episode` sets them before the first call of `draw`.
        self.values: Sequence[Sequence[float]] = [task.initial_values] * len(states)
        # A subclass may replace the labels, and give a goal's line the colour of the object that it draws.
        self.goal_labels = list(task.labels)
        self.goal_colours: list[str | None] = [None] * len(task.goal_names)

    @abstractmethod
    def draw(self, ax: Axes, step: int) -> None:
        """Draw the state after `step` observations on `ax`, which is empty."""

    def atoms(self, step: int) -> list[Atom]:
        """Return the atoms that are true after `step` observations, including static ones."""
        return [self.facts[fact] for fact in sorted(self.states[step])] + self.static

    def goal_atoms(self) -> list[list[Atom]]:
        """Return, for each goal in `task.goal_names`, the basic (not derived) atoms that it requires to be true."""
        return [
            [self.facts[fact] for fact in self.task.goals[goal].positive if fact < len(self.facts)]
            for goal in self.task.goal_ids
        ]


_BUILTIN_RENDERERS = {
    "taxi": "sips_up.plots.renderers.taxi:TaxiRenderer",
    "maze": "sips_up.plots.renderers.maze:MazeRenderer",
    "blocks": "sips_up.plots.renderers.blocks:BlocksRenderer",
    "facts": "sips_up.plots.renderers.facts:FactsRenderer",  # supports every task, so it is last
}
_registered_renderers: dict[str, type[Renderer]] = {}


def register_renderer(name: str, renderer: type[Renderer]) -> None:
    """Register `renderer` as `name`. It is tried before the renderers of entry points and the built-in ones."""
    _registered_renderers[name] = renderer


def find_renderer(
    task: Task, states: Sequence[frozenset[int]], requested: str | type[Renderer] | None = None, has_gaps: bool = False
) -> Renderer:
    """Return an instance of the `requested` renderer (a name or class), or if None, of the first that supports `task`.

    `states` has the indices of the true facts at each step. `has_gaps` means that some steps were unobserved, so facts
    may be out of date: only a renderer that sets `bears_gaps` is then selected automatically. Raise `InputError` for an
    unknown name, and `UnsuitedError` if no renderer tried can draw `task`.
    """
    if isinstance(requested, type):
        return requested(task, states)
    plugin_renderers = {entry_point.name: entry_point.value for entry_point in entry_points(group="sips_up.renderers")}
    renderers: dict[str, str | type[Renderer]] = {**_BUILTIN_RENDERERS, **plugin_renderers, **_registered_renderers}
    if requested is not None and requested not in renderers:
        raise InputError(f"unknown renderer '{requested}'; choose from {', '.join(renderers)}")
    for name in [requested] if requested else [*_registered_renderers, *plugin_renderers, *_BUILTIN_RENDERERS]:
        target = renderers[name]
        renderer_class = resolve_name(target) if isinstance(target, str) else target
        if has_gaps and not (requested or renderer_class.bears_gaps):
            continue
        try:
            return renderer_class(task, states)
        except UnsuitedError as error:
            message = f"the {name} renderer cannot draw this task: {error}"
    raise UnsuitedError(message)
