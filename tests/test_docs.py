"""The manual's examples run, and its links resolve.

The fenced blocks of a page, or of a module's docstring, run in order in one folder, which starts
with a copy of `pddl/`:

    ```python                     runs, in one namespace for the page
    ```sh                         runs; every command must succeed
    ```lisp file=goals.txt        is written to that file, whatever its language
    ```sh not-run                 is only shown, as are blocks in other languages
"""

import ast
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sips_up.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [
    path
    for package in ("sips_up", "baselines", "experiments", "pddl")
    for path in sorted((ROOT / package).rglob("*.py"))
]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*) *(.*?)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)\s]+)\)")


def read_text(path):
    return path.read_text(encoding="utf-8")


def extract_code_blocks(path):
    text = read_text(path)
    if path.suffix == ".py" and "```" in text:
        text = re.sub(r"(?m)^    ", "", ast.get_docstring(ast.parse(text)) or "")
    return [block for block in CODE_BLOCK_PATTERN.findall(text) if block[1] != "not-run"]


def format_relative_path(path):
    return path.relative_to(ROOT).as_posix()


def run_shell(script):
    """Plain `sips-up` commands run in this process, which saves starting Python for each."""
    lines = [shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()]
    commands = [argv for argv in lines if argv]
    if re.search(r"[|<>$*]", script) or any(argv[0] != "sips-up" for argv in commands):
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        shell_command = ["bash", "-e", "-o", "pipefail", "-c", script]
        subprocess.run(shell_command, check=True, env={**os.environ, "PATH": search_path})
        return
    for argv in commands:
        result = CliRunner().invoke(main, argv[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{shlex.join(argv)}\n{result.output}"


@pytest.mark.parametrize(
    "page", [path for path in PAGES + MODULES if extract_code_blocks(path)], ids=format_relative_path
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "pddl", "pddl", ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    namespace = {"__name__": "__main__"}
    for language, annotation, text in extract_code_blocks(page):
        if annotation:
            assert annotation.startswith("file="), f"unknown note on a block: {annotation}"
            path = Path(annotation.removeprefix("file="))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, format_relative_path(page), "exec"), namespace)
        elif language == "sh":
            run_shell(text)


def test_examples_in_docstrings_are_indented():
    """`blocks` removes one level of indentation from a docstring's examples."""
    assert [format_relative_path(module) for module in MODULES if "\n```" in read_text(module)] == []


def extract_anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", read_text(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iterate_links(page):
    for link in LINK_PATTERN.findall(CODE_BLOCK_PATTERN.sub("", read_text(page))):
        relative_path, _, anchor = link.partition("#")
        yield ((page.parent / relative_path).resolve() if relative_path else page), anchor


@pytest.mark.parametrize("page", PAGES, ids=format_relative_path)
def test_links_resolve(page):
    for target, anchor in iterate_links(page):
        assert target.exists()
        assert not anchor or anchor in extract_anchors(target)


def test_pages_referenced_in_code_exist():
    referenced_pages = {page for module in MODULES for page in re.findall(r"docs/[\w-]+\.md", read_text(module))}
    assert referenced_pages
    assert {page for page in referenced_pages if not (ROOT / page).exists()} == set()


def test_every_image_is_referenced():
    link_targets = {target for page in PAGES for target, _ in iterate_links(page)}
    assert set((ROOT / "docs/images").iterdir()) - link_targets == set()


def test_every_page_is_in_the_index():
    index_page = ROOT / "docs/README.md"
    assert set(index_page.parent.glob("*.md")) - {target for target, _ in iterate_links(index_page)} == {index_page}


def test_the_api_page_is_current():
    script_globals = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert read_text(script_globals["PAGE_PATH"]) == script_globals["render_page"](), "run `python docs/write_api.py`"
