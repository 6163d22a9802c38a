"""The cache key of a module's kernels: a hash of its source and of all that it imports.

numba checks only a kernel's own file, and would keep a stale copy of an edited callee. The key is
read from source files alone, so it does not depend on which lazy imports a process has resolved.
"""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba

_PACKAGE = "sips_up"
_THROUGH_LAST_IMPORT = re.compile(rb"(?s:.*)\bimport\b(?:\s*\([^)]*\)|.*)")
_config: Any = numba.config


@cache
def compute_fingerprint(module_name: str) -> str:
    """Return a hash of `module_name`'s source, its transitive imports from sips_up and `NUMBA_BOUNDSCHECK`."""
    path = _find_source_file(module_name) or str(sys.modules[module_name].__file__)
    pending, digests = [(module_name, path)], {}
    while pending:
        name, path = pending.pop()
        if name not in digests:
            digests[name], imported = _read_module(name, path)
            pending += imported
    content = b"".join(digests[name] for name in sorted(digests))
    return hashlib.sha256(content + str(_config.BOUNDSCHECK).encode()).hexdigest()


@cache
def _read_module(module_name: str, path: str) -> tuple[bytes, list[tuple[str, str]]]:
    """Return the hash of the file at `path`, and the name and path of each module it imports."""
    source = Path(path).read_bytes()
    package = module_name if path.endswith("__init__.py") else module_name.rpartition(".")[0]
    names = _iterate_imported_modules(_parse_imports(source), package)
    imported = [(name, file) for name in names if (file := _find_source_file(name))]
    return hashlib.sha256(source).digest(), imported


def _parse_imports(source: bytes) -> ast.Module:
    """Return a syntax tree that holds every import statement of `source`.

    Parsing stops after the last `import`, since whole files would slow the start of each process.
    """
    prefix = _THROUGH_LAST_IMPORT.match(source)
    try:
        return ast.parse(prefix[0] if prefix else b"")
    except SyntaxError:  # the prefix ends inside a string or a statement
        return ast.parse(source)


def _iterate_imported_modules(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield the module that each name imported in `tree` comes from, relative to `package`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            is_package = (_find_source_file(parent) or "").endswith("__init__.py")
            for alias in node.names:
                submodule = f"{parent}.{alias.name}"
                yield submodule if is_package and _find_source_file(submodule) else parent


@cache
def _find_source_file(module_name: str) -> str | None:
    """Return the path of `module_name` without importing it, or None if it is not in sips_up."""
    top_level, *parts = module_name.split(".")
    if top_level != _PACKAGE:
        return None
    for directory in sys.modules[_PACKAGE].__path__:
        base = os.sep.join([directory, *parts])  # noqa: PTH118 (pathlib is ten times slower)
        for path in f"{base}.py", f"{base}{os.sep}__init__.py":
            if os.path.isfile(path):  # noqa: PTH113
                return path
    return None
