"""Memoisation of nested inference."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, override

from sips_up.agent_models.keys import make_key
from sips_up.agent_models.program import Handler, current_handler
from sips_up.errors import InputError

_KEYWORD_MARKER = object()  # marks the key of a call with keyword arguments


class _MemoisationGuard(Handler):
    """A handler that rejects `sample`, `factor` and `param` in the memoised function `name`, which must be pure."""

    def __init__(self, name: str) -> None:
        """Store `name`, the memoised function's name for error messages, and make reading a `param` an error."""
        self.name, self.get_parameter = name, self._reject_parameter

    @override
    def handle_sample(self, _: Any) -> NoReturn:
        """Raise `InputError`, because a memoised function may not sample outside `infer`."""
        raise InputError(
            f"memoised '{self.name}' samples or conditions outside infer, so one random outcome would "
            "be cached; return infer(model) and sample from that"
        )

    @override
    def handle_factor(self, log_weight: Any) -> NoReturn:
        """Raise `InputError`, because a memoised function may not condition outside `infer`."""
        self.handle_sample(log_weight)

    def _reject_parameter(self, name: str, *_: Any) -> NoReturn:
        """Raise `InputError` for reading the param `name`."""
        raise InputError(f"memoised '{self.name}' reads param '{name}'; pass it as an argument")


def memoise[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Return `function` with its results cached by its arguments, which may be lists, dicts or arrays.

    It may call `infer`, but may not itself sample or condition. `.cache_clear()` empties the cache.
    """
    cache: dict[Any, Result] = {}
    guard = _MemoisationGuard(getattr(function, "__name__", "function"))

    @wraps(function)
    def call_memoised(*args: Any, **kwargs: Any) -> Result:
        key: Any = (_KEYWORD_MARKER, args, kwargs) if kwargs else args
        try:
            return cache[key]
        except KeyError:
            pass
        except TypeError:
            if (key := make_key(key)) in cache:
                return cache[key]
        token = current_handler.set(guard)
        try:
            result = cache[key] = function(*args, **kwargs)
        finally:
            current_handler.reset(token)
        return result

    call_memoised.cache_clear = cache.clear  # type: ignore[attr-defined]
    return call_memoised
