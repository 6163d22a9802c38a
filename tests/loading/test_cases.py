import io
import json
import shutil
import tarfile

import pytest

from sips_up.errors import InputError, LimitError
from sips_up.loading import (
    Source,
    find_cases,
    find_true_goal_index,
    limits,
    load_task,
    read_case,
    read_judgements,
    read_observations,
)
from tests.loading.worlds import DOMAIN, GOALS, PROBLEM, load_post_task, replay_plan
from tests.reference import is_satisfied

CASE_FILES = {
    "domain.pddl": DOMAIN,
    "template.pddl": PROBLEM,
    "hyps.dat": GOALS,
    "obs.dat": "(drive ash cedar)\n",
    "real_hyp.dat": "; the second\n(and (AT cedar))\n",
}


def write_directory(path, files=CASE_FILES):
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text)
    return path


def write_archive(path, files):
    with tarfile.open(path, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def test_directory_and_archive_give_the_same_case(tmp_path):
    members = {f"./inner/{name.upper()}": text for name, text in CASE_FILES.items()}
    archive_path = write_archive(tmp_path / "a.tar.bz2", members | {"inner/._obs.dat": "\0"})
    for path in (write_directory(tmp_path / "a"), archive_path):
        case = read_case(path)
        assert [source.text for source in case[1:6]] == list(CASE_FILES.values())
        assert case.path == path and case.judgements is None
        assert case.goals.name.lower() == f"{path}/hyps.dat".lower()
        assert find_true_goal_index(load_post_task(), case) == 1


def test_the_true_goal_is_optional_but_must_be_a_candidate(tmp_path):
    case = read_case(write_directory(tmp_path / "a"))
    for missing_goal in (None, Source(" \n")):
        assert find_true_goal_index(load_post_task(), case._replace(true_goal=missing_goal)) is None
    with pytest.raises(InputError, match=r"real_hyp.dat:2: .* is not among the candidate goals"):
        find_true_goal_index(load_post_task(goals=["(at ash)"]), case)


def test_invalid_cases_are_rejected(tmp_path, monkeypatch):
    valid_archive = write_archive(tmp_path / "whole.tar.bz2", CASE_FILES)
    (tmp_path / "cut.tar.bz2").write_bytes(valid_archive.read_bytes()[:100])
    (tmp_path / "text").write_text(DOMAIN)
    for path, message in (
        (tmp_path / "cut.tar.bz2", "not a directory or a complete .tar.bz2"),
        (tmp_path / "text", "not a directory or a complete .tar.bz2"),
        (tmp_path / "absent", "No such file"),
        (write_directory(tmp_path / "part", {"obs.dat": ""}), "has no domain.pddl, template.pddl, hyps"),
        (write_archive(tmp_path / "two.tar.bz2", CASE_FILES | {"b/obs.dat": ""}), "two different files"),
    ):
        with pytest.raises(InputError, match=message):
            read_case(path)
    monkeypatch.setattr(limits, "FILE_BYTES", 2 * valid_archive.stat().st_size)
    with pytest.raises(LimitError):
        read_case(valid_archive)


def test_find_cases_returns_sorted_unique_paths(tmp_path):
    expected = [
        write_directory(tmp_path / "a" / "one"),
        write_archive(tmp_path / "a" / "two.tar.bz2", CASE_FILES),
        write_directory(tmp_path / "b", {"obs.dat": ""}),
    ]
    (tmp_path / "a" / "._two.tar.bz2").touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_cases([tmp_path / "b", tmp_path, expected[1]]) == expected
    with pytest.raises(InputError, match="no case here"):
        find_cases([write_directory(tmp_path / "empty", {})])


def test_a_sample_of_the_public_cases_loads(shared_directory):
    for dataset in ("paper", "human", "benchmark"):
        for domain_directory in sorted(
            path for path in (shared_directory / "data" / dataset).iterdir() if path.is_dir()
        ):
            paths = find_cases([domain_directory])
            case = read_case(paths[len(paths) // 2])
            task = load_task(case.domain, case.problem, case.goals)
            observations = read_observations(task, case.observations)
            assert observations and find_true_goal_index(task, case) is not None
            if dataset != "benchmark":
                replay_plan(task, [step.text for step in observations if step.text != "(--)"])
            if dataset == "human":
                assert read_judgements(case.judgements, task)[0][-1] <= len(observations)


def test_edge_case_files_give_their_expected_outcome(shared_directory):
    expectation_paths = sorted((shared_directory / "odd-files").glob("*/expect.json"))
    assert expectation_paths
    for path in expectation_paths:
        expected = json.loads(path.read_text())
        input_paths = [path.with_name(name) for name in ("domain.pddl", "problem.pddl", "goals.txt")]
        if expected["outcome"] == "error":
            with pytest.raises(InputError) as raised:
                load_task(*input_paths)
            assert all(word in raised.value.cause for word in expected["mentions"])
        else:
            task = load_task(*input_paths)
            observations = read_observations(task, path.with_name("observations.txt"))
            state = replay_plan(task, [observation.text for observation in observations])
            satisfied_goals = [i for i, goal in enumerate(task.goals) if is_satisfied(task, state, goal)]
            assert satisfied_goals == [expected["top"]]


@pytest.mark.parametrize("suffix", [".tbz2", ".TAR.GZ", ".tgz", ".tar.xz", ".tar", ".zip"])
def test_common_archive_formats_are_found(tmp_path, suffix):
    archive_format = {".tbz2": "bztar", ".tar.xz": "xztar", ".tar": "tar", ".zip": "zip"}.get(suffix, "gztar")
    (root := tmp_path / "cases").mkdir()
    for name, files in {"case": CASE_FILES, "notes": {"notes.txt": "no case"}}.items():
        archive_path = shutil.make_archive(tmp_path / name, archive_format, write_directory(tmp_path / name, files))
        shutil.move(archive_path, root / f"{name}{suffix}")
    case_path, truncated_path = root / f"case{suffix}", root / f"cut{suffix}"
    truncated_path.write_bytes(case_path.read_bytes()[:100])
    assert find_cases(root) == [case_path, truncated_path]
    assert read_case(case_path).observations.text == CASE_FILES["obs.dat"]
    with pytest.raises(InputError, match="archive"):
        read_case(truncated_path)


@pytest.mark.parametrize(
    "file_names",
    [
        "domain.pddl template.pddl hyps.dat obs.txt",
        "domain.pddl.txt template.pddl.txt hyps.dat.txt obs.dat.txt",
        "domain.pddl problem.pddl goals.txt observations.txt",
        "domain.pddl template.pddl hyps.dat",
    ],
)
def test_incomplete_case_directory_is_reported(tmp_path, file_names):
    parent = write_directory(tmp_path / "sources", dict.fromkeys(["domain.pddl", "template.pddl"], ""))
    complete_case = write_directory(parent / "whole")
    incomplete_case = write_directory(parent / "x", dict.fromkeys(file_names.split(), ""))
    assert find_cases(tmp_path) == [complete_case, incomplete_case]
    with pytest.raises(InputError, match=r"has no .*obs\.dat"):
        read_case(incomplete_case)
