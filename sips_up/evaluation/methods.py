"""The methods of a comparison, each with its label and its own settings."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, cast

from sips_up.agents.presets import AGENTS, named_agent
from sips_up.agents.schema import serialize_agent
from sips_up.errors import InputError, check_flag
from sips_up.evaluation.jobs import check_settings, select_method_settings
from sips_up.recognition.registry import MethodLike, find_method, get_method_name, is_installed

UNIFORM_BASELINE_LABEL = "flat guess"


class Method:
    """A method with settings of its own, and the label that it has in records and tables.

    Its `settings`, which may include `finished`, take precedence over those of the run. The default `label` is the
    method's name followed by those settings.
    """

    def __init__(self, method: MethodLike, label: str | None = None, **settings: Any) -> None:
        """Validate `settings` for `method`, which is a recogniser's name, `"module:Class"` or class.

        `label` names it in records and tables; None gives the method's name followed by its `NAME=VALUE` settings.
        """
        check_flag("finished", settings.get("finished", False))
        check_settings(settings.keys() - {"finished"}, [method])
        self.method, self.settings = method, inline_agent_file(settings)
        label_parts = [get_method_name(method), *(f"{name}={value}" for name, value in settings.items())]
        self.label = " ".join(label_parts) if label is None else label
        if not isinstance(self.label, str) or self.label.strip() in ("", UNIFORM_BASELINE_LABEL):
            raise InputError(f"{label!r} cannot be the label of a method")

    def __repr__(self) -> str:
        return f"Method({get_method_name(self.method)!r}, {self.label!r}, **{self.settings!r})"

    def merge_settings(self, shared_settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `shared_settings` that the method accepts, and their `finished`, overridden by its own settings.

        Its own `gaps` turns off a shared `complete`, and the reverse, because the two are mutually exclusive.
        """
        inherited = select_method_settings(self.method, shared_settings) | {"finished": shared_settings["finished"]}
        if self.settings.get("gaps"):  # `gaps` and `complete` are mutually exclusive, and the method's own setting wins
            inherited.pop("complete", None)
        if self.settings.get("complete"):
            inherited["gaps"] = False
        return inherited | self.settings

    def build_record_fields(self) -> dict[str, Any]:
        """Return the record fields by which a resumed run identifies this method, such as its label and code hash."""
        fields: dict[str, Any] = {"method": self.label}
        if not is_installed(self.method):
            method_class: Any = find_method(self.method)
            fields |= {
                "recognizer": f"{method_class.__module__}:{method_class.__name__}",
                "code": _hash_method_code(method_class),
            }
        elif self.label != self.method or self.settings:
            fields["recognizer"] = self.method
        return fields | ({"own_settings": sorted(self.settings)} if self.settings else {})


type Methods = MethodLike | Method | Iterable[MethodLike | Method]


def index_methods_by_label(methods: Methods, settings: Mapping[str, Any]) -> tuple[dict[str, Method], dict[str, Any]]:
    """Return `methods` by label, and a copy of the shared `settings` with any agent file replaced by its contents.

    Raise `InputError` if different methods share a label, or if `settings` has a name that no method accepts.
    """
    methods_by_label: dict[str, Method] = {}
    is_single = isinstance(methods, str | type | Method)
    for entry in cast(Iterable[MethodLike | Method], [methods] if is_single else methods):
        method = entry if isinstance(entry, Method) else Method(entry)
        existing = methods_by_label.setdefault(method.label, method)
        if (existing.method, repr(existing)) != (method.method, repr(method)):
            raise InputError(f"two methods have the label '{method.label}'; give each its own")
    check_settings(settings.keys() - {"finished"}, [method.method for method in methods_by_label.values()])
    return methods_by_label, inline_agent_file(settings)


def inline_agent_file(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `settings` in which an agent file's path is replaced by the serialised agent.

    The file may change later, and workers may have no access to it.
    """
    if isinstance(agent := settings.get("agent"), str | Path) and agent not in AGENTS:
        return {**settings, "agent": serialize_agent(named_agent(agent))}
    return dict(settings)


def _hash_method_code(method_class: type) -> str:
    """Return a hash of the code of `method_class` and its user-defined bases, and of their modules without comments.

    The module `__main__` is not hashed, because a script or a notebook holds much unrelated code.
    """
    parts = []
    for base in method_class.__mro__:
        package = base.__module__.partition(".")[0]
        if package == "sips_up" or package in sys.stdlib_module_names:
            continue
        module = sys.modules.get(base.__module__)
        if package != "__main__" and module and getattr(module, "__file__", "").endswith(".py"):
            parts.append(ast.dump(ast.parse(Path(module.__file__ or "").read_bytes())))
        # Python adds attributes such as `__slotnames__` to a class as it is used.
        members = {name: member for name, member in vars(base).items() if callable(member) or not name.startswith("__")}
        parts += [f"{name} {_serialize_member(member)}" for name, member in members.items()]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def _serialize_member(value: Any) -> str:
    """Return the class attribute `value` as text to hash, which is the same in every process.

    Functions, properties, strings, bytes, numbers, and lists and tuples of them are covered. Other types give "".
    """
    value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
    if inspect.isfunction(value):
        defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
        return _serialize_member((value.__code__, defaults))
    if isinstance(value, CodeType):
        return _serialize_member((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, tuple | list):
        return f"({' '.join(map(_serialize_member, value))})"
    return repr(value) if isinstance(value, str | bytes | int | float) else ""
