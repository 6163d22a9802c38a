"""The bundled domains, problems and example cases.

    ```python
    from sips_up import pddl
    from sips_up.loading import load_task

    print(pddl.domains(), pddl.domains(pddl.EXAMPLES), pddl.problems("taxi"), pddl.cases("taxi"))
    task = load_task(*pddl.problem_files("taxi", "river"))  # domain, problem, goals
    directory = pddl.case_folder("taxi", "wrong-turn")
    ```

The maps, words and hosts are our own. The cases are scripted, each to show the behaviour that it is
named for; they are not records of people. The kitchen's `helped` needs `--others robot`.
`mazes` builds further problems for the Doors, Keys & Gems domain.
"""

from pathlib import Path
from typing import NamedTuple

from sips_up.errors import InputError

ROOT = Path(__file__).parent  # the classical domains, which every method supports
EXAMPLES = ROOT / "examples"  # the domains with numeric fluents or time


class ProblemFiles(NamedTuple):
    """The arguments of `load_task`, in order."""

    domain: Path
    problem: Path
    goals: Path


def domains(root: Path = ROOT) -> list[str]:
    """Return the sorted bundled domain names in `root`: `ROOT` (classical) or `EXAMPLES` (numeric or temporal)."""
    return sorted(path.parent.name for path in root.glob("*/domain.pddl"))


def problems(domain: str) -> list[str]:
    """Return the sorted names of the bundled problems of `domain`."""
    return sorted(path.stem for path in (_find_domain_directory(domain) / "problems").glob("*.pddl"))


def cases(domain: str) -> list[str]:
    """Return the sorted names of the bundled example cases of `domain`."""
    return sorted(path.parent.name for path in _find_domain_directory(domain).glob("cases/*/obs.dat"))


def domain_file(domain: str) -> Path:
    """Return the path of the PDDL file of the bundled `domain`."""
    return _find_domain_directory(domain) / "domain.pddl"


def problem_files(domain: str, problem: str) -> ProblemFiles:
    """Return the paths of the domain, problem and goals files for `problem` of the bundled `domain`."""
    _validate_name("problem", problem, problems(domain))
    directory = _find_domain_directory(domain) / "problems"
    return ProblemFiles(domain_file(domain), directory / f"{problem}.pddl", directory / f"{problem}-goals.dat")


def case_folder(domain: str, case: str) -> Path:
    """Return the directory of the example case `case` of the bundled `domain`."""
    _validate_name("case", case, cases(domain))
    return _find_domain_directory(domain) / "cases" / case


def _find_domain_directory(domain: str) -> Path:
    """Return the directory of `domain` in `ROOT` or `EXAMPLES`, or raise `InputError` if there is none."""
    directories = {name: root / name for root in (ROOT, EXAMPLES) for name in domains(root)}
    _validate_name("domain", domain, list(directories))
    return directories[domain]


def _validate_name(category: str, name: str, valid_names: list[str]) -> None:
    """Raise `InputError` unless `name` is in `valid_names`. `category` is "domain", "problem" or "case"."""
    if name not in valid_names:
        raise InputError(f"no bundled {category} '{name}'; choose from {', '.join(valid_names)}")
