import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_every_package_goes_into_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = {
        ".".join([package, *path.parent.relative_to(ROOT / directory).parts])
        for package, directory in setuptools["package-dir"].items()
        for path in (ROOT / directory).rglob("__init__.py")
    }
    assert packages == set(setuptools["packages"])


def test_every_data_file_goes_into_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    directories = [ROOT / directory for directory in setuptools["package-dir"].values()]
    packaged_files = set()
    for package, patterns in setuptools["package-data"].items():
        parent = max((name for name in setuptools["package-dir"] if package.startswith(name)), key=len)
        directory = ROOT.joinpath(setuptools["package-dir"][parent], *package.removeprefix(parent).split("."))
        packaged_files.update(path for pattern in patterns for path in directory.glob(pattern))
    files = {path for directory in directories for path in directory.rglob("[!.]*") if path.is_file()}
    data_files = {path for path in files if path.suffix != ".py" and "__pycache__" not in path.parts}
    assert data_files == packaged_files


def test_no_package_has_over_16_modules():
    directories = "sips_up", "baselines", "experiments", "pddl", "tests"
    module_counts = Counter(path.parent for directory in directories for path in (ROOT / directory).rglob("*.py"))
    assert {directory: count for directory, count in module_counts.items() if count > 16} == {}
