"""Lazy imports and annotations are evaluated only on use, so an invalid one fails only under `help` or `inspect`."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DASK_MODULES = "cluster", "local_cluster"
SCRIPT = """
import importlib, inspect, sys

for optional_package in "distributed", "sentence_transformers", "highway_env", "panda_gym":
    sys.modules[optional_package] = None
for name in sys.argv[1:]:
    for _, member in inspect.getmembers(importlib.import_module(name)):
        if getattr(member, "__module__", None) == name:
            for function in [member, *vars(member).values()] if inspect.isclass(member) else [member]:
                if inspect.isfunction(function):
                    inspect.signature(function)
"""


def test_every_module_can_be_inspected_without_the_optional_packages():
    module_names = [
        ".".join(["sips_up", *path.relative_to(ROOT).with_suffix("").parts[directory == "sips_up" :]])
        for directory in ("sips_up", "baselines", "experiments", "pddl")
        for path in (ROOT / directory).rglob("*.py")
        if path.stem not in DASK_MODULES
    ]
    assert "sips_up.speech.scorers" in module_names
    module_names = [name.removesuffix(".__init__") for name in module_names]
    process = subprocess.run([sys.executable, "-c", SCRIPT, *module_names], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
