"""A weak cache through which the observers of one task share models and planning caches.

Each thread has its own, since the shared objects are not thread-safe. Sharing never changes a result.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary


class IdentityKey:
    """A cache key that compares `value` by identity, and keeps it alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and other.value is self.value


class _ThreadLocalCache(threading.local):
    """The shared instances of one thread, held by weak reference."""

    def __init__(self) -> None:
        self.items: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


_thread_cache = _ThreadLocalCache()


def get_thread_token() -> object:
    """Return an object that identifies the current thread. Unlike a thread ID, it is never reused."""
    return _thread_cache.items


def get_shared_instance[T](key: Hashable, factory: Callable[[], T]) -> T:
    """Return this thread's live instance for `key`, or create it with `factory()` if there is none."""
    if (instance := _thread_cache.items.get(key)) is None:
        instance = _thread_cache.items[key] = factory()
    return instance
