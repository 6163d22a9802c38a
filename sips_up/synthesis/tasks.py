"""A task: labels, state columns with units, and the observation model of the controls."""

import keyword
import math
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sips_up.errors import InputError, LimitError, format_suggestion
from sips_up.probability.weights import Floats, Indices
from sips_up.synthesis.demonstrations import read_columns
from sips_up.synthesis.language.dimensions import Dimension, parse_unit
from sips_up.synthesis.language.expressions import parse_expression

VERSION = 1
MAX_LABELS, MAX_COLUMNS, MAX_STEPS = 16, 64, 200_000

type Demonstration = Mapping[str, ArrayLike]  # a column for each state variable and control
Formula = str | float | Callable[[Mapping[str, Any]], ArrayLike]


class Control(NamedTuple):
    """A Gaussian control: its standard deviation, and its mean under each label."""

    noise: float
    mean: Mapping[str, Formula]


class Steps(NamedTuple):
    """The steps of several demonstrations, concatenated."""

    state: dict[str, Floats]
    log_emissions: Floats  # [step, label]: the log density of the step's controls
    starts: Indices  # the index of each demonstration's first step, then the step count

    def validate_labels(self, labels: ArrayLike) -> Indices:
        """Return `labels` as an index array. Raise `InputError` unless it has a label index for every step."""
        step_count, label_count = self.log_emissions.shape
        if np.shape(labels) != (step_count,) or not np.isin(labels, range(label_count)).all():
            raise InputError(f"labels must have an index in [0, {label_count - 1}] for each of {step_count} steps")
        return np.asarray(labels, dtype=np.intp)


@dataclass(frozen=True)
class Task:
    """A synthesis task: labels, `state` columns with their units, and controls. Episodes begin at the first label.

    A mean may use the state, `prev_NAME` for the previous step's control NAME, and `define`d names.
    `columns` gives the heading in CSV files of any name that is spelt differently there.
    """

    labels: Sequence[str]
    state: Mapping[str, str]
    controls: Mapping[str, Control]
    define: Mapping[str, Formula] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    dimensions: dict[str, Dimension] = field(init=False, repr=False)
    _formulas: dict[Any, Callable[..., Any]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        """Validate the fields, parse the state's units into `dimensions`, and compile the formulas."""
        self._check_names()
        object.__setattr__(self, "dimensions", {})
        object.__setattr__(self, "_formulas", {})
        for name, unit in self.state.items():
            with _prefix_errors(f"state.{name}"):
                self.dimensions[name] = parse_unit(str(unit))
        known_names = [*self.state, *(f"prev_{name}" for name in self.controls)]
        for name, formula in self.define.items():
            with _prefix_errors(f"define.{name}"):
                self._formulas[name] = _compile_formula(formula, known_names)
            known_names.append(name)
        for name, (noise, means) in self.controls.items():
            with _prefix_errors(f"controls.{name}"):
                if not isinstance(noise, int | float) or not 0 < noise < math.inf:
                    raise InputError(f"noise must be a positive number, got {noise!r}")
                _check_keys(means, required=self.labels, key_type="label")
            for label in self.labels:
                with _prefix_errors(f"controls.{name}.mean.{label}"):
                    self._formulas[name, label] = _compile_formula(means[label], known_names)

    def _check_names(self) -> None:
        """Raise unless the labels and names are distinct identifiers, and their counts are within the limits."""
        if len(self.labels) < 2 or not self.state or not self.controls:
            raise InputError("a task needs at least two labels, a state column and a control")
        if len(self.labels) > MAX_LABELS or len(self.state) > MAX_COLUMNS:
            raise LimitError(f"a task may have {MAX_LABELS} labels and {MAX_COLUMNS} state columns")
        names = [*self.state, *self.controls, *self.define, *(f"prev_{name}" for name in self.controls)]
        for group in (self.labels, names):
            for name in group:
                if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
                    raise InputError(
                        f"{name!r} cannot be a name: use letters, digits and _, and no Python "
                        "keyword (a CSV heading of any spelling goes under columns)"
                    )
                if group.count(name) > 1:
                    raise InputError(f"the name '{name}' is used twice")
        with _prefix_errors("columns"):
            _check_keys(self.columns, optional=[*self.state, *self.controls], key_type="name")

    @classmethod
    def load(cls, path: str | Path) -> Task:
        """Read a task from the TOML file at `path`. Its formulas are data, and are never run as code."""
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        try:
            record = _parse_task_record(tomllib.loads(text))
            return cls(
                labels=record["labels"],
                state=record["state"],
                controls=record["controls"],
                define=record.get("define", {}),
                columns=record["columns"],
            )
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"not a task in TOML: {error}", str(path)) from None
        except InputError as error:
            raise type(error)(error.cause, str(path)) from None

    def read(self, path: str | Path) -> dict[str, Floats]:
        """Return the state and control columns of the demonstration in the CSV file at `path`, by name."""
        headings = {name: self.columns.get(name, name) for name in [*self.state, *self.controls]}
        table = read_columns(path, list(headings.values()))
        return {name: table[heading] for name, heading in headings.items()}

    def compute_means(
        self, state: Mapping[str, Any], previous_controls: Mapping[str, Any], label: str
    ) -> dict[str, Any]:
        """Return each control's mean under `label`, given `state` and `previous_controls`, as numbers or arrays."""
        scope = {name: state[name] for name in self.state}
        scope |= {f"prev_{name}": previous_controls[name] for name in self.controls}
        for name in self.define:
            scope[name] = self._formulas[name](scope)
        return {name: self._formulas[name, label](scope) for name in self.controls}

    def build_steps(self, demonstrations: Sequence[Demonstration]) -> Steps:
        """Concatenate `demonstrations`, and compute the log density of each step's controls under every label.

        The previous controls are 0 at a demonstration's first step.
        """
        if not demonstrations:
            raise InputError("there are no demonstrations")
        tables = [
            self._convert_to_array(demonstration, number) for number, demonstration in enumerate(demonstrations, 1)
        ]
        starts = np.cumsum([0, *(table.shape[1] for table in tables)])
        if starts[-1] > MAX_STEPS:
            raise LimitError(f"demonstrations may have at most {MAX_STEPS:,} steps in all")
        columns = dict(zip([*self.state, *self.controls], np.hstack(tables), strict=True))
        previous_controls = {name: np.roll(columns[name], 1) for name in self.controls}
        for column in previous_controls.values():
            column[starts[:-1]] = 0.0
        log_emissions = np.zeros((starts[-1], len(self.labels)))
        for column, label in zip(log_emissions.T, self.labels, strict=True):
            for name, mean in self.compute_means(columns, previous_controls, label).items():
                noise = self.controls[name].noise
                with np.errstate(over="ignore"):
                    column -= 0.5 * ((columns[name] - mean) / noise) ** 2
                column -= math.log(noise * math.sqrt(2 * math.pi))
                if len(invalid_steps := np.flatnonzero(~np.isfinite(column))):
                    demonstration_number = np.searchsorted(starts, invalid_steps[0], side="right")
                    raise InputError(
                        f"the density of '{name}' under {label} is not finite at step "
                        f"{invalid_steps[0] - starts[demonstration_number - 1] + 1} "
                        f"of demonstration {demonstration_number}; check its mean"
                    )
        return Steps({name: columns[name] for name in self.state}, log_emissions, starts)

    def _convert_to_array(self, demonstration: Demonstration, number: int) -> Floats:
        """Return `demonstration` as a validated `[column, step]` array: the state columns, then the controls.

        Errors cite `number`, the demonstration's 1-based index.
        """
        names = [*self.state, *self.controls]
        with _prefix_errors(f"demonstration {number}"):
            for name in names:
                if name not in demonstration:
                    raise InputError(f"there is no column '{name}'")
            try:
                table = np.array([demonstration[name] for name in names], dtype=np.float64)
            except TypeError, ValueError:
                table = np.empty(0)
            if table.ndim != 2 or not table.size:
                raise InputError("columns must be sequences of numbers, all of one length")
            for column, step in np.argwhere(~(np.abs(table) < 1e50))[:1]:
                raise InputError(f"'{names[column]}' is NaN or has a magnitude of 1e50 or more at step {step + 1}")
        return table


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    """Prefix `location` to the message of any `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{location}: {error.cause}") from None


def _compile_formula(formula: Formula, known_names: list[str]) -> Callable[..., Any]:
    """Return `formula` as a function of a mapping of columns. A textual formula may use only `known_names`."""
    if callable(formula):
        return formula
    expression = parse_expression(str(formula))
    for name in sorted(expression.names.difference(known_names)):
        raise InputError(f"unknown name '{name}'{format_suggestion(name, known_names)}")
    return expression.compute_value


def _check_keys(table: Any, required: Sequence[str] = (), optional: Sequence[str] = (), key_type: str = "key") -> None:
    """Raise `InputError` unless `table` is a mapping with all `required` keys, and otherwise only `optional` ones.

    `key_type` is the noun for a key in the message, such as "label".
    """
    if not isinstance(table, Mapping):
        raise InputError(f"expected a table of {key_type}s")
    known_keys = [*required, *optional]
    for key in table:
        if key not in known_keys:
            raise InputError(f"unknown {key_type} '{key}'{format_suggestion(key, known_keys)}")
    for key in required:
        if key not in table:
            raise InputError(f"the {key_type} '{key}' is missing")


def _parse_task_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed TOML `record` with `Control` objects, after validating its version, keys and types."""
    if (version := record.pop("version", VERSION)) != VERSION:
        raise InputError(f"format version {version!r} is unknown; this release reads {VERSION}")
    _check_keys(record, ["labels", "state", "controls"], ["define", "columns"])
    for key, value in record.items():
        if not isinstance(value, list if key == "labels" else dict):
            raise InputError(f"{key} must be a {'list' if key == 'labels' else 'table'}")
    for name, control in record["controls"].items():
        with _prefix_errors(f"controls.{name}"):
            _check_keys(control, ["noise", "mean"])
    return record | {
        "controls": {
            name: Control(noise=control["noise"], mean=control["mean"]) for name, control in record["controls"].items()
        },
        "columns": {name: str(heading) for name, heading in record.get("columns", {}).items()},
    }
