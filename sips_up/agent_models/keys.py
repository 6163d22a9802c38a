"""Dictionary keys for unhashable values, so that models can use lists, dicts and arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from sips_up.errors import InputError


def make_key(value: Any) -> Hashable:
    """Return a hashable key for `value`, equal for equal values. A list or array has the key of the matching tuple."""
    try:
        hash(value)
    except TypeError:
        return _convert_to_hashable(value)
    return value


def _convert_to_hashable(value: Any) -> Any:
    """Return a hashable copy of the unhashable container or dataclass `value`, converted recursively."""
    if isinstance(value, np.ndarray):
        return make_key(value.tolist())
    if isinstance(value, list | tuple):
        return tuple(map(make_key, value))
    if isinstance(value, Mapping):
        return dict, frozenset((name, make_key(item)) for name, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    if is_dataclass(value):
        return type(value), *(make_key(getattr(value, field.name)) for field in fields(value))
    raise InputError(f"values of type {type(value).__name__} are not hashable; define __hash__ for that type")
