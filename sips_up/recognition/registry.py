"""Looking up a method by name, entry point or class, and starting or restoring its observer."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
lazy from importlib.metadata import entry_points  # slow to import, and not needed for built-in methods

from sips_up.errors import InputError, check_flag, format_suggestion
from sips_up.loading.sources import FilePath
from sips_up.planning.tasks.task import Task
from sips_up.recognition.observer import Observer
lazy from sips_up.recognition.sips import Sips

MethodLike = str | type[Observer]  # a name, "module:Class", "file.py:Class", or the class

DEFAULT_METHOD = "sips"
_BUILT_IN_METHODS = {
    "sips": "sips_up.recognition.sips:Sips",
    "sips-paper": "sips_up.recognition.paper.particle_filter:PaperSips",
}


@cache
def _load_entry_points() -> dict[str, str]:
    """Return the "module:Class" reference of each entry point in the group `sips_up.methods`, by name."""
    return {entry_point.name: entry_point.value for entry_point in entry_points(group="sips_up.methods")}


def list_method_names() -> list[str]:
    """Return the names of the built-in methods and of those registered as entry points."""
    return list({**_BUILT_IN_METHODS, **_load_entry_points()})


def is_installed(method: MethodLike) -> bool:
    """Return whether `method` is the name of a built-in method or of an entry point."""
    return isinstance(method, str) and (method in _BUILT_IN_METHODS or method in _load_entry_points())


def get_method_name(method: MethodLike) -> str:
    """Return `method` if it is a string, or else its class name."""
    return method if isinstance(method, str) else getattr(method, "__name__", repr(method))


def find_method(method: MethodLike) -> Callable[..., Observer]:
    """Return the observer class or factory for `method`: a registered name, "module:Class", "file.py:Class" or a class.

    The result takes a task and keyword settings. This may import a module. Raise `InputError` if `method` is unknown or
    is not a concrete subclass of `Observer`.
    """
    factory: Any = method
    if isinstance(method, str):
        if is_installed(method):
            return resolve_name(_BUILT_IN_METHODS.get(method) or _load_entry_points()[method])
        if ":" not in method:
            choices = ", ".join(list_method_names())
            raise InputError(f"unknown method '{method}'; choose from {choices}, or module:Class")
        factory = _import_method_class(method)
    if not (isinstance(factory, type) and issubclass(factory, Observer)):
        base_name = f"{Observer.__module__}.Observer"
        raise InputError(f"the method {get_method_name(method)} is not a subclass of {base_name}")
    if abstract_methods := sorted(factory.__abstractmethods__):
        raise InputError(f"the method {get_method_name(method)} does not define `{abstract_methods[0]}`")
    return factory


def _import_method_class(method: str) -> Any:
    """Import and return the class that `method` names as "module:Class" or "file.py:Class".

    The module may be installed or in the working directory.
    """
    module_reference, _, class_name = method.rpartition(":")
    path = Path(module_reference).resolve() if module_reference.endswith(".py") else None
    if path and not path.is_file():
        raise InputError("no such file", module_reference)
    if (directory := str(path.parent if path else Path.cwd())) not in sys.path:
        sys.path.append(directory)  # appended, so that a file there shadows no installed module
    try:
        module = import_module(path.stem if path else module_reference)
    except Exception as error:  # the user's code may raise anything
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        location = (frames[0].filename, frames[0].lineno) if frames else ()
        message = f"cannot import {module_reference}: {type(error).__name__}: {error}"
        raise InputError(message, *location) from error
    if path and Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise InputError(f"another module is named {path.stem} too; rename the file", module_reference)
    if not hasattr(module, class_name):
        raise InputError(f"no class '{class_name}'{format_suggestion(class_name, vars(module))}", module.__file__)
    return getattr(module, class_name)


def get_setting_names(method: MethodLike) -> set[str]:
    """Return the names of the keyword settings that `method` accepts."""
    return set(get_setting_types(method))


def get_setting_types(method: MethodLike) -> dict[str, Any]:
    """Return the annotation of each keyword setting of `method`, by name. Raise `InputError` for an unknown method."""
    factory = find_method(method)
    constructors = factory.__mro__[:-1] if isinstance(factory, type) else (factory, Observer)
    return {
        parameter.name: parameter.annotation
        for constructor in reversed(constructors)
        for parameter in inspect.signature(constructor).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty
    }


def start(task: Task, method: MethodLike = DEFAULT_METHOD, **settings: Any) -> Observer:
    """Return a new observer of an agent in `task`. Keywords are the settings of `method`, such as `gaps=True`."""
    for flag in ("gaps", "complete", "explain"):
        check_flag(flag, settings.get(flag, False))
    valid_settings = get_setting_names(method)
    for setting in settings:
        if setting not in valid_settings:
            message = f"{get_method_name(method)} has no setting '{setting}'"
            raise InputError(f"{message}{format_suggestion(setting, valid_settings)}")
    return find_method(method)(task, **settings)


def restore(task: Task, path: FilePath, agent: Any = None, scorer: Any = None) -> Observer:
    """Return the observer that `observer.save` wrote to `path`, with its settings and goals.

    `task` must have the same domain and problem, and either the observer's initial goals or those that it had when
    saved. `agent` and `scorer`, as for `Sips`, are required only if they were written in Python, which a checkpoint
    cannot store.
    """
    return Sips.from_checkpoint(task, path, agent, scorer)
