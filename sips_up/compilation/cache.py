"""The disk cache of compiled kernels."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.runtime import rtsys

from sips_up.compilation.fingerprint import compute_fingerprint


@cache
def _log_once(message: str) -> None:
    """Log `message` at INFO level, at most once per process."""
    logging.getLogger("sips_up").info(message)


class KernelCache(FunctionCache):
    """numba's disk cache, keyed by the module's fingerprint. It tolerates truncated files and deletes stale ones."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Open numba's disk cache for `function`, with file names that include its module's source fingerprint."""
        super().__init__(function)
        untyped_self: Any = self
        fingerprint = compute_fingerprint(function.__module__)
        # File names include the fingerprint, because numba writes the index before the code. With reused names, a
        # failure between the two writes would leave a new index pointing at old code.
        name, _, version = untyped_self._impl.filename_base.partition("-")
        self._file_prefix = f"{name}-{version}.{fingerprint[:16]}"
        self._cache_file_pattern = f"{name}-*.{version.partition('.')[2]}.*nb[ic]"  # for this Python version
        self._cache_file = IndexDataCacheFile(untyped_self._cache_path, self._file_prefix, fingerprint)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached compilation for the signature `sig`, or None if it is missing or unreadable."""
        # numba's own method first imports its whole compiler, which loading does not need.
        rtsys.initialize(target_context)
        untyped_self: Any = self
        try:
            compiled = untyped_self._load_overload(sig, target_context)
        except OSError, EOFError, UnpicklingError:  # e.g. truncated by a crash: recompile
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _log_once("compiling kernels, once: this can take half a minute")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store the compilation `data` for the signature `sig`, and delete this kernel's stale cache files."""
        with suppress(OSError):  # a failed write only means that the next run recompiles
            super().save_overload(sig, data)
            for path in Path(self.cache_path).glob(self._cache_file_pattern):
                if not path.name.startswith(self._file_prefix):
                    path.unlink()


class NoCache(NullCache):
    """The fallback when no cache directory is writable."""

    def load_overload(self, sig: Any, target_context: Any) -> None:
        """Log a hint to set `NUMBA_CACHE_DIR`, and return None: a cache miss for every signature `sig`."""
        _log_once("compiling kernels, as on every run: set NUMBA_CACHE_DIR to a writable directory")
