import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sips_up
from sips_up.compilation import cache, decorators, fingerprint
from tests import small_cases

CALLER_SOURCE = """from sips_up.compilation.decorators import compile_kernel
from sips_up.probe_middle import middle

@compile_kernel
def outer(x):
    return middle(x)
"""
MIDDLE_SOURCE = """from sips_up.compilation.decorators import compile_routine
from sips_up.probe_callee import (
    inner,
)

@compile_routine
def middle(x):
    return inner(x)
"""
CALLEE_TEMPLATE = (
    "from sips_up.compilation.decorators import compile_inline\n\n@compile_inline\ndef inner(x):\n    return x + {}\n"
)
MODULES = [f"sips_up.probe_{name}" for name in ("caller", "middle", "callee")]


def unload_probe_modules():
    for name in MODULES:
        sys.modules.pop(name, None)
        vars(sips_up).pop(name.partition(".")[2], None)
    fingerprint.compute_fingerprint.cache_clear()
    fingerprint._read_module.cache_clear()
    fingerprint._find_source_file.cache_clear()
    importlib.invalidate_caches()


@pytest.fixture
def kernel_loader(tmp_path, monkeypatch):
    """Yield a function that imports a kernel as a new process would, with an indirect callee that adds `increment`."""
    monkeypatch.setattr(sips_up, "__path__", [*sips_up.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "probe_caller.py").write_text(CALLER_SOURCE)
    (tmp_path / "probe_middle.py").write_text(MIDDLE_SOURCE)

    def load_kernel(increment):
        (tmp_path / "probe_callee.py").write_text(CALLEE_TEMPLATE.format(increment))
        unload_probe_modules()
        return importlib.import_module(MODULES[0]).outer

    yield load_kernel
    unload_probe_modules()


def test_a_kernel_is_cached_until_something_it_imports_changes(kernel_loader):
    for increment, is_cached in [(1, False), (1, True), (2, False), (2, True)]:
        kernel = kernel_loader(increment)
        assert kernel(10) == 10 + increment
        assert bool(kernel.stats.cache_hits) == is_cached


@pytest.mark.parametrize(
    "statement",
    [
        "from .probe_callee import inner",
        "from . import probe_callee",
        "lazy from sips_up.probe_callee import inner",
        "lazy import sips_up.probe_callee as callee",
        "from sips_up import (  # (a comment)\n    errors,\n    probe_callee,\n)",
        "import os, \\\n    sips_up.probe_callee",
        "def load():\n    from sips_up.probe_callee import inner",
        'from sips_up.probe_callee import inner\nTEXT = """\nimport nothing\n"""',
    ],
)
def test_the_fingerprint_follows_every_form_of_import(kernel_loader, tmp_path, statement):
    (tmp_path / "probe_middle.py").write_text(statement + "\n")

    def compute_fingerprint(increment):
        (tmp_path / "probe_callee.py").write_text(CALLEE_TEMPLATE.format(increment))
        unload_probe_modules()
        return fingerprint.compute_fingerprint(MODULES[0])

    assert compute_fingerprint(1) == compute_fingerprint(1) != compute_fingerprint(2)
    assert MODULES[2] not in sys.modules


def test_the_bounds_check_is_part_of_the_fingerprint(kernel_loader, monkeypatch):
    kernel_loader(1)
    original_fingerprint = fingerprint.compute_fingerprint(MODULES[0])
    monkeypatch.setattr(decorators._config, "BOUNDSCHECK", not decorators._config.BOUNDSCHECK)
    fingerprint.compute_fingerprint.cache_clear()
    assert fingerprint.compute_fingerprint(MODULES[0]) != original_fingerprint


@pytest.mark.parametrize("decorator", [decorators.compile_inline, decorators.compile_routine])
def test_routines_omit_reference_counting(decorator, monkeypatch):
    @decorator
    def select_element(pair, swap_count):
        first, second = pair
        for _ in range(swap_count):
            first, second = second[:], first
            if first[0] < 0:
                raise ValueError
        return first[0]

    def has_reference_counting(function):
        assert decorators._njit(lambda array, swap_count: function((array, array), swap_count))(np.ones(1), 1) == 1
        [overload] = function.overloads.values()
        return "call void @NRT_incref" in str(overload.library._get_module_for_linking())

    assert not has_reference_counting(select_element)
    monkeypatch.setitem(decorators._INTERNAL_OPTIONS, "_nrt", True)
    assert has_reference_counting(decorator(decorators.get_python_function(select_element)))


def test_a_failed_cache_write_does_not_restore_stale_code(kernel_loader, monkeypatch, tmp_path):
    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    assert kernel_loader(1)(10) == 11
    with monkeypatch.context() as patch:
        patch.setattr(cache.IndexDataCacheFile, "_save_data", raise_disk_full)
        assert kernel_loader(2)(10) == 12
    kernel = kernel_loader(2)
    assert kernel(10) == 12
    assert len(list(Path(kernel.stats.cache_path).glob("probe_caller.*.nbc"))) == 1


def test_a_truncated_cache_file_is_rebuilt(kernel_loader):
    kernel = kernel_loader(1)
    kernel(10)
    for path in Path(kernel.stats.cache_path).glob("probe_caller.*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    for is_cached in (False, True):
        kernel = kernel_loader(1)
        assert kernel(10) == 11
        assert bool(kernel.stats.cache_hits) == is_cached


def test_without_a_writable_cache_directory_it_compiles_and_logs_a_hint(kernel_loader, monkeypatch, caplog):
    cache._log_once.cache_clear()  # an earlier test may have logged the message already
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    with caplog.at_level("INFO", "sips_up"):
        assert kernel_loader(1)(10) == 11
    assert "NUMBA_CACHE_DIR" in caplog.text


def test_interpreted_results_match_compiled_results():
    process = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-m", "tests.small_cases"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    interpreted_results = json.loads(process.stdout)
    compiled_results = small_cases.compute_results()
    assert (interpreted_results.pop("compiled"), compiled_results.pop("compiled")) == (False, True)
    assert interpreted_results.pop("posteriors") == pytest.approx(compiled_results.pop("posteriors"), abs=1e-5)
    assert interpreted_results == compiled_results


def test_a_calling_kernel_compiles_a_private_copy_of_its_callee():
    @decorators.compile_kernel
    def create_ones(size):
        return np.ones(size)

    @decorators.compile_kernel
    def count_ones(size):
        return len(create_ones(size + 1))

    assert count_ones(2) == 3
    assert not create_ones.signatures
    assert create_ones(2).tolist() == [1, 1]
