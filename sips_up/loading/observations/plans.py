"""Parsing sequences of observations from planner output and handwritten plans.

`parse_single_step` strips the annotations from one step. `read_observations` and `stream_observations`
also skip a planner's log, split lines that hold several actions, and respect start times.

    Fast Downward      (move a b), or move a b (1)
    FF                 step 3: MOVE A B; its closing REACH-GOAL is dropped
    Contingent-FF      0||0 --- MOVE A B --- SON: 1||0; a plan that branches is refused
    LPG                0.0002: (MOVE A B) [1.0000])
    unified-planning   SequentialPlan: or TimeTriggeredPlan:, then move(a, b)
    PDDLGym            move(a:room,b:room), or a list of them in square brackets

Times out of order are refused if any step has no time, or if the step numbers restart.
`(move a b) ; (move b c)` is refused, since the second action could be a comment.
"""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from sips_up.errors import InputError
from sips_up.loading.observations.utterances import UTTERANCE
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.sources import Readable, Source, check_size, read_source
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task


def _compile_alternatives(*alternatives: str) -> re.Pattern[str]:
    """Return a case-insensitive pattern that matches any of the regular expressions `alternatives`."""
    return re.compile("|".join(alternatives), re.IGNORECASE)


# Before an action: "step 3:", "0.001:", "3." or "3)".
_TIME = _compile_alternatives(r"(?:step\s*)?(\d++(?:\.\d++)?(?:e[-+]\d++)?)\s*+(?:[:)]|\.?(?=\s*\()|\.\s)")
# After it: a duration "[1.0]", LPG's "[1.0])" or "[D:1.0; C:0.1]", or Fast Downward's cost "(1)".
_DURATION = _compile_alternatives(r"(?<=[\s)])(?:\[ *+(?:d:)?[\d.]++(?:e[-+]\d++)? *+(?:\]\)?)?|\([\d.]++\))$")
_CONTINGENT_FF = _compile_alternatives(r"\d++\|\|\d++ --- (.+?) --- (son|trueson):")
_CALL = _compile_alternatives(r"[^\s(),]++\([^()]*+\)")  # move(a, b)
_ARGUMENT_TYPE = _compile_alternatives(r"(?<=[^\s(,]):[^\s(),:]++")  # PDDLGym's move(a:room,b:room)
_LIST_ITEM = _compile_alternatives(r"[^\s(),\[\]]++(?:\([^()]*+\))?")
_PYTHON_LIST = _compile_alternatives(rf"(?:SequentialPlan\()?\[((?:{_LIST_ITEM.pattern}(?:, *+|(?=\])))*+)\]\)?")
# A semicolon in quotes is text.
_BEFORE_SEMICOLON = _compile_alternatives(rf'(?:{UTTERANCE}|[^;"(]++|"(?:[^"\\]|\\.)*+"|["(])*+')
_FIRST_WORD = _compile_alternatives(r"\(?\s*+([^\s(),]*+)")

# Lines that never hold a step: unified-planning's headings, and separator lines between steps.
_HEADING = _compile_alternatives(
    r"(?:plan: )?(?:Sequential|TimeTriggered)Plan:$",
    r"status: [a-z_]+$",
    r"engine: ",
    r"time: \(action\) \[",
    r"-{5,}$",
    r"\(empty plan\)$",
)
# The lines that start the log, start the plan and end the plan in FF, Contingent-FF, LPG and Fast Downward.
_LOG_START = _compile_alternatives(
    r"ff: parsing domain file",
    r"numeric_threats_mode:",
    r"parsing domain file:",
    r"info +(?:planner time limit:|running translator)",
)
_PLAN_START = _compile_alternatives(
    r"ff: found (?:legal )?plan as follows",
    r"ff: goal can be simplified to true",
    r"plan computed:",
    r"(?:\[t=[^\]]*\] )?actual search time:",
)
_PLAN_END = _compile_alternatives(
    r"(?:time spent|plan cost|tree layers|statistics|solution number|solution found):",
    r"metric_value =",
    r"(?:\[t=[^\]]*\] )?plan length:",
)


class _Step(NamedTuple):
    """An observation with its start time and line number."""

    observation: Observation
    time: str | None  # the start time or step number, as written
    line: int


def read_observations(task: Task, observations: Readable) -> list[Observation]:
    """Return the observations in the file `observations`, in order of their start times if they have any."""
    return read_sorted_observations(task, read_source(observations))


def read_sorted_observations(
    task: Task, lines: Iterable[Observation | str] | str | Source, name: str = "observations"
) -> list[Observation]:
    """Return the observations in `lines`, in order of their start times if they have any.

    `lines` is a whole text, or an iterable of lines and parsed observations. `name` is its name in errors, unless it is
    a `Source`.
    """
    if isinstance(lines, Source):
        name, lines = lines.name, lines.iterate_lines()
    steps = list(_iterate_steps(task, Source(lines).iterate_lines() if isinstance(lines, str) else lines, name))
    times = [float(step.time) for step in steps if step.time]
    if any(later < earlier for earlier, later in pairwise(times)):
        _check_sortable(steps, name)
        steps.sort(key=lambda step: float(step.time or 0))  # stable: ties keep the file's order
    return [step.observation for step in steps]


def stream_observations(
    task: Task, lines: Iterable[str], name: str = "<stdin>", first_line: int = 1
) -> Iterator[Observation]:
    """Yield each observation as soon as it is read from `lines`. Start times must not decrease.

    `name` and `first_line`, the number of the first line, locate observations and errors.
    """
    latest_time = "0"
    for observation, time, line in _iterate_steps(task, lines, name, first_line):
        if time and float(time) < float(latest_time):
            message = f"time {time} comes after time {latest_time}; sort the lines, or give them as a file"
            raise InputError(message, name, line)
        latest_time = time or latest_time
        yield observation


def parse_single_step(text: str, action_names: Container[str]) -> tuple[str, float | None]:
    """Return the one observation in the plan line `text`, and its start time or step number.

    The observation is text without comment, duration or argument types, or "" if there is none. The time is None if the
    line gives none. `action_names` serves to tell an action from a comment after a semicolon.
    """
    steps = _split_timed_steps(text, action_names) or [(None, "")]
    if len(steps) > 1:
        raise InputError(f"{quote_text(steps[1][1])} follows the observation; give one at a time")
    time, step = steps[0]
    return step, float(time) if time else None


def _iterate_steps(task: Task, lines: Iterable[Observation | str], name: str, first_line: int = 1) -> Iterator[_Step]:
    """Yield each observation in `lines` with its start time and line number, skipping a planner's log and statistics.

    `name` is the source's name, and `first_line` the number of its first line.
    """
    log_start_line = None  # the line on which a planner's log began; None once its plan starts
    is_planner_output = has_plan = False
    for line_number, line in enumerate(lines, first_line):
        if not isinstance(line, str):
            yield _Step(line, None, line_number)
            continue
        text = line.removeprefix("\ufeff").strip()
        if text[:1] == "(" and ";" not in text and not log_start_line:  # fast path for the usual line
            if (observation := task.language.read_observation(text, name, line_number)) is not None:
                yield _Step(observation, None, line_number)
            continue
        try:
            if not text.startswith("("):
                if _PLAN_START.match(text):
                    if has_plan:
                        raise InputError("a second plan starts here; keep only one")
                    log_start_line, is_planner_output, has_plan = None, True, True
                    continue
                if _LOG_START.match(text):
                    log_start_line = log_start_line or line_number
                is_planner_output = is_planner_output or bool(_PLAN_END.match(text))
            action_names = task.language.action_names
            if log_start_line or (is_planner_output and not _is_step(text, action_names)):
                continue
            for time, step in _split_timed_steps(text, action_names):
                timed_text = f"{time}: {step}" if time and step else step
                if (observation := task.language.read_observation(timed_text, name, line_number)) is not None:
                    yield _Step(observation, time, line_number)
        except InputError as error:
            raise type(error)(error.cause, name, line_number) from None
    if log_start_line:
        raise InputError("the planner's output that starts here holds no plan", name, log_start_line)


def _check_sortable(steps: list[_Step], name: str) -> None:
    """Raise `InputError` if one of the observations `steps` has no time, or their numbering restarts as in 0 1 2 0 1.

    `name` is the source's name in the error.
    """
    for step in steps:
        if not step.time:
            message = "this step has no time, and the times of the others are out of order"
            raise InputError(message, name, step.line)
    # 0 1 2 0 1 may be two plans, one after the other, or two agents acting at once.
    step_numbers = [int(step.time) for step in steps if step.time and step.time.isdecimal()]
    if len(step_numbers) == len(steps) and all(b in (a + 1, step_numbers[0]) for a, b in pairwise(step_numbers)):
        restart_index = next(i for i in range(1, len(steps)) if step_numbers[i] < step_numbers[i - 1])
        message = "the step numbers start again here; number the steps in the order they were taken"
        raise InputError(message, name, steps[restart_index].line)


def _is_step(text: str, action_names: Container[str]) -> bool:
    """Return whether the line `text` of a planner's output is an action of its plan and not a statistic."""
    if text.startswith("(") or _TIME.match(text) or _CONTINGENT_FF.match(text):
        return True
    return _extract_first_word(text) in action_names and not {":", "."} & set(text)


def _split_timed_steps(text: str, action_names: Container[str]) -> list[tuple[str | None, str]]:
    """Return (start time or None, text without annotations) for each observation on the plan line `text`."""
    check_size(len(text), "")
    if "\n" in text or "\r" in text:  # one observation, passed from Python with line breaks in it
        lines = Source(text).iterate_lines()
        parts = [" ".join(part for line in lines for part in _split_at_semicolons(line, action_names))]
    else:
        parts = _split_at_semicolons(text.removeprefix("\ufeff"), action_names)
    steps: list[tuple[str | None, str]] = []
    time = None  # steps joined on one line share the time before the first
    for part in map(str.strip, parts):
        if not part or _HEADING.match(part):
            continue
        if part.lower() == "plan: none":
            raise InputError("the planner found no plan")
        if list_match := _PYTHON_LIST.fullmatch(part):
            steps += [(None, _strip_annotations(item)) for item in _LIST_ITEM.findall(list_match[1])]
            continue
        if time_match := _TIME.match(part):
            time, part = time_match[1], part[time_match.end() :]
            if not part:
                raise InputError("no action follows the step number")
        step = _strip_annotations(part)
        # FF and its descendants end with this action of their own if the goal has a disjunction.
        if step.strip("() ").lower() != "reach-goal" or "reach-goal" in action_names:
            steps.append((time, step))
    return steps


def _strip_annotations(step: str) -> str:
    """Return the plan action `step` without its duration, cost, argument types or Contingent-FF node numbers."""
    if match := _CONTINGENT_FF.match(step):
        if match[2].lower() == "trueson":
            raise InputError("the plan branches here; keep only the actions that were taken")
        return match[1]
    step = _DURATION.sub("", step).strip()
    return _ARGUMENT_TYPE.sub("", step) if _CALL.fullmatch(step) else step


def _split_at_semicolons(line: str, action_names: Container[str]) -> list[str]:
    """Return the observations on the plan `line`. A semicolon starts a comment, unless an action follows it."""
    if ";" not in line:
        return [line]
    line = re.sub(r"; C:[\d.]+\]", "]", line, flags=re.IGNORECASE)  # LPG's cost
    parts = [part[0] for part in re.finditer(f"(?:^|;){_BEFORE_SEMICOLON.pattern}", line)]
    if line.lstrip().startswith(";"):
        return []
    first_part, *later_parts = (part.removeprefix(";") for part in parts)
    if "" in later_parts:  # ";;" always starts a comment
        later_parts = later_parts[: later_parts.index("")]
    is_unbracketed = not _strip_time_and_duration(first_part).endswith(")")
    action_indices = [
        i for i, part in enumerate(later_parts, 1) if _looks_like_step(part, action_names, is_unbracketed)
    ]
    if not action_indices:
        # After "(move a b); " a misspelt "(mvoe b c)" is to be reported, not skipped.
        is_misspelt_step = (
            later_parts and first_part.endswith(")") and re.fullmatch(r"\([^()]*\)", later_parts[0].strip())
        )
        return [first_part, later_parts[0]] if is_misspelt_step else [first_part]
    if action_indices == [1] and first_part[-1].isspace() and later_parts[0][0].isspace():
        raise InputError(
            f"{quote_text(later_parts[0].strip())} may be a step or a comment; "
            "give it a line of its own, or start the comment with ;;"
        )
    last_index = action_indices[-1]
    while last_index < len(later_parts) and _strip_time_and_duration(later_parts[last_index]).startswith("("):
        last_index += 1
    return [first_part, *later_parts[:last_index]]


def _looks_like_step(text: str, action_names: Container[str], allow_unbracketed: bool) -> bool:
    """Return whether `text`, which follows a semicolon, is an observation and not a comment.

    "move a b" counts only if `allow_unbracketed`, since after a bracketed action it is more likely to be prose.
    """
    text = _strip_time_and_duration(text)
    name = _extract_first_word(text)
    if text.startswith("("):
        return text.endswith(")") and (name in action_names or name == "--" or name[:1] == ":")
    return name in action_names and (allow_unbracketed or bool(_CALL.fullmatch(text)))


def _strip_time_and_duration(text: str) -> str:
    """Return `text` without a leading start time and a trailing duration or cost."""
    text = text.strip()
    time_match = _TIME.match(text)
    return _DURATION.sub("", text[time_match.end() :] if time_match else text).strip()


def _extract_first_word(text: str) -> str:
    """Return the first word of `text` in lower case, skipping an opening bracket."""
    match = _FIRST_WORD.match(text)
    return match[1].lower() if match else ""
