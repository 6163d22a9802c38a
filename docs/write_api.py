"""Write api.md from the signatures and docstrings of the public names.

Each entry is a call and the first paragraph of its docstring. A test checks that the page is
current; run `python docs/write_api.py` to make it so.
"""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sips_up
from sips_up.recognition.result import Result
from sips_up.recognition.sips import Sips

PAGE_PATH = Path(__file__).with_name("api.md")
MAX_OPTIONAL_PARAMETERS = 4  # a longer list of optional parameters is left to `help`

# The names of `sips_up.__all__` that no section lists come under "Other names".
SECTIONS = {
    "Loading": "load_task load_problem read_observations read_case Source GoalSpace Subsets",
    "Recognising": "recognize rank Result start restore GoalRecognizer",
    "Simulating and fitting": "simulate Simulator simulate_cases register_planner infer_traits fit_agent fit_to_goals",
    "Comparing methods": "generate evaluate Method",
}
OBSERVER_MEMBERS = (
    "observe finished next_actions rest_of_plan suggest weigh prior add_goal remove_goal "
    "add_objects query marginals likeliest unreachable restart save resume"
)
INTRODUCTION = """\
# The Python API

Import these names from `sips_up`; `Result` is in `sips_up.recognition.result`. This page is
generated from their docstrings, and `help(name)` says more. Warnings go to the logger `sips_up`.
"""
OBSERVER_INTRODUCTION = """\
`start` returns an observer, whose `posterior` follows the order of `observer.task.goal_names`.
It can be copied and pickled. Methods other than `sips` offer only some of these calls.
"""


def format_signature(name: str, member: Any) -> str:
    if isinstance(member, property) or member is Result or is_exception_class(member):
        return name
    parameters = [parameter for parameter in inspect.signature(member).parameters.values() if parameter.name != "self"]
    named_parameters = [
        parameter for parameter in parameters if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    arguments = [parameter.name for parameter in named_parameters if parameter.default is parameter.empty]
    optional_arguments = [
        f"{parameter.name}={parameter.default!r}"
        for parameter in named_parameters
        if parameter.default is not parameter.empty
    ]
    if len(optional_arguments) <= MAX_OPTIONAL_PARAMETERS:
        arguments += optional_arguments
    return f"{name}({', '.join(arguments + ['...'] * (len(arguments) < len(parameters)))})"


def is_exception_class(member: Any) -> bool:
    return isinstance(member, type) and issubclass(member, Exception)


def format_entry(name: str, member: Any) -> str:
    summary = " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split())
    if not summary:
        raise ValueError(f"{name} has no docstring")
    lines = textwrap.wrap(summary, 118, break_long_words=False, break_on_hyphens=False)
    return "\n  ".join([f"- `{format_signature(name, member)}`:", *lines])


def iterate_sections() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each section's title, opening and entries."""
    remaining_members = {name: getattr(sips_up, name) for name in sips_up.__all__} | {"Result": Result}
    for title, names in SECTIONS.items():
        yield title, "", {name: remaining_members.pop(name) for name in names.split()}
    errors = {
        name: remaining_members.pop(name)
        for name in list(remaining_members)
        if is_exception_class(remaining_members[name])
    }
    yield "Other names", "", remaining_members
    observer_members = {name: getattr(Sips, name) for name in OBSERVER_MEMBERS.split()}
    yield "The observer", OBSERVER_INTRODUCTION + "\n", observer_members
    yield "Errors", "", errors


def render_page() -> str:
    parts = [INTRODUCTION]
    for title, introduction, members in iterate_sections():
        if members:
            entries = "".join(format_entry(name, member) + "\n" for name, member in members.items())
            parts.append(f"## {title}\n\n{introduction}{entries}")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
