"""An observer that is saved, copied or pickled continues exactly as the original does."""

import copy
import gzip
import json
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up import InputError, UnsupportedError, pddl, restore, simulate, start
from sips_up.agents import Agent, Kind
from sips_up.recognition.tracking import observer_state
from tests.recognition.filtering.test_exactness import load_tank_task
from tests.recognition.worlds import (
    BOX_PLAN,
    GreedyModel,
    format_walk,
    load_bundled_case,
    load_bundled_task,
    load_ring_task,
    load_tree_task,
    load_workshop_task,
)

ROOT = Path(__file__).resolve().parents[3]
SMALL_SETTINGS = {"megabytes": 1, "plans": 6}


def count_missing_facts(task, facts, goal):
    return len(set(goal.positive) - facts)


AGENTS = {
    "default": "default",
    "paper": "paper",
    "human": "human",
    "Python model": GreedyModel(),
    "Python heuristic": Agent((Kind(continue_prob=0.7, heuristic=count_missing_facts),)),
}


def build_episode(name):
    """Return the task, the settings, and the scripts to run before and after copying, for the episode `name`."""
    lamp_task = load_bundled_task("block-words", "lamp")
    if name in ("states", "states with gaps"):
        observations = simulate(lamp_task, "optimal", goal=1, flip=0.02).observations
        settings = {"gaps": "gaps" in name, "flip": {"on": 0.03, "*": 0.02}, "states": 4}
        return (
            (lamp_task, settings, observations[1:4:2], observations[5:8:2])
            if settings["gaps"]
            else (lamp_task, settings, observations[:3], observations[3:5])
        )
    if name == "numbers":
        return load_tank_task(), {}, ["(fill)", "(:seen (= (level) 2.6))"], ["(close)", "(--)"]
    revisions = [
        lambda observer: observer.add_goal("(or (hummed) (vase))", 0.1),
        lambda observer: observer.weigh([3, 1, 1, 2, 1]),
        BOX_PLAN[2],
        lambda observer: observer.remove_goal("(fence)"),
        lambda observer: setattr(observer, "prior", [4, 3, 2, 1]),
    ]
    later_revisions = [lambda observer: observer.add_goal("(warm)")]
    return load_workshop_task(), *{
        "nothing yet": ({}, [], BOX_PLAN[:2]),
        "actions": ({"complete": True, "seed": [3, 4]}, BOX_PLAN[:4], BOX_PLAN[4:7]),
        "missed steps": ({}, [BOX_PLAN[0], *BOX_PLAN[2:5]], [BOX_PLAN[6], BOX_PLAN[12]]),
        "gaps": ({"gaps": True}, BOX_PLAN[1:7:3], BOX_PLAN[8:13:2]),
        "explain": ({"explain": True, "states": 2}, [BOX_PLAN[0], BOX_PLAN[2]], BOX_PLAN[3:5]),
        "revised": ({}, [*BOX_PLAN[:2], *revisions], [BOX_PLAN[3], *later_revisions, BOX_PLAN[4]]),
        "long": ({}, [*BOX_PLAN[:9], *later_revisions, BOX_PLAN[9]], [BOX_PLAN[10], revisions[0], BOX_PLAN[11]]),
    }[name]  # fmt: skip


EPISODES = ["nothing yet", "actions", "missed steps", "gaps", "explain", "revised", "long"]
EPISODES += ["states", "states with gaps", "numbers"]


def run_script(observer, script):
    """Run `script`, a list of observations and of functions to call on `observer`, and return all its outputs."""
    outputs = [observer.posterior.tolist(), observer.task.goal_names, observer.prior.tolist()]
    for item in script:
        if callable(item):
            item(observer)
        else:
            outputs.append(dict(observer.observe(item).diagnostics))
        outputs += [observer.posterior.tolist(), observer.log_marginal_likelihood]
    plan = observer.rest_of_plan()
    return [*outputs, observer.finished().tolist(), observer.next_actions(), list(plan)]


@pytest.mark.parametrize("name", EPISODES)
@pytest.mark.parametrize("agent", AGENTS)
def test_restored_pickled_and_copied_observers_continue_identically(agent, name, tmp_path, monkeypatch):
    monkeypatch.setattr(
        observer_state, "MAX_HISTORY_LENGTH", 5 if name == "long" else observer_state.MAX_HISTORY_LENGTH
    )
    task, settings, first_script, second_script = build_episode(name)
    observer = start(task, agent=AGENTS[agent], **SMALL_SETTINGS, **settings)
    run_script(observer, first_script)
    observer.save(path := tmp_path / "saved")
    copies = [
        restore(task, path, AGENTS[agent] if "Python" in agent else None),
        pickle.loads(pickle.dumps(observer)),
        copy.deepcopy(observer),
    ]
    copies[0].save(second_path := tmp_path / "again")
    assert second_path.read_bytes() == path.read_bytes()
    assert {clone.nodes for clone in copies} == {observer.nodes}
    expected = run_script(observer, second_script)
    for clone in copies:
        assert run_script(clone, second_script) == expected


def continue_in_subprocess(directory):
    """Restore the observers in `directory`, run their second scripts and print the outputs as JSON."""
    outputs = []
    for agent, name in json.loads((directory / "runs").read_text()):
        task, _, _, second_script = build_episode(name)
        restored = restore(task, directory / f"{agent} {name}", AGENTS[agent])
        unpickled = pickle.loads((directory / f"{agent} {name}.pickle").read_bytes())
        outputs += [run_script(restored, second_script), run_script(unpickled, second_script)]
    task, _, _, second_script = build_episode("gaps")
    for observer in (restore(task, directory / "timed"), pickle.loads((directory / "timed.pickle").read_bytes())):
        assert all(observer.observe(observation).diagnostics["hurried"] for observation in second_script)
    print(json.dumps(outputs))


def test_a_restored_observer_continues_identically_in_a_new_process(tmp_path):
    def save_and_pickle(observer, name):
        observer.save(tmp_path / name)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(observer))

    runs = [(agent, "revised") for agent in AGENTS]
    runs += [("default", "explain"), ("default", "gaps"), ("human", "states")]
    (tmp_path / "runs").write_text(json.dumps(runs))
    expected = []
    for agent, name in runs:
        task, settings, first_script, second_script = build_episode(name)
        run_script(observer := start(task, agent=AGENTS[agent], **SMALL_SETTINGS, **settings), first_script)
        save_and_pickle(observer, f"{agent} {name}")
        expected += [run_script(observer, second_script)] * 2
    task, settings, first_script, _ = build_episode("gaps")
    run_script(observer := start(task, time_limit=1e-6, **SMALL_SETTINGS, **settings), first_script)
    save_and_pickle(observer, "timed")
    code = f"import sys, {__name__} as tests; tests.continue_in_subprocess(tests.Path(sys.argv[1]))"
    run = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert json.loads(run.stdout) == json.loads(json.dumps(expected))


def test_after_more_steps_than_the_history_keeps(tmp_path):
    observer = start(load_tree_task(), **SMALL_SETTINGS)
    for line in format_walk(*"ab" * observer_state.MAX_HISTORY_LENGTH)[: observer_state.MAX_HISTORY_LENGTH + 3]:
        observer.observe(line)
    observer.save(tmp_path / "saved")
    restored = restore(load_tree_task(), tmp_path / "saved")
    second_script = [lambda target: target.add_goal("(at f)"), "(--)"]
    assert run_script(restored, second_script) == run_script(observer, second_script)


def test_a_restored_observer_restarts_from_the_initial_state(tmp_path, monkeypatch):
    monkeypatch.setattr(observer_state, "MAX_HISTORY_LENGTH", 2)
    observer = start(load_tree_task("e", "g"), **SMALL_SETTINGS)
    run_script(observer, [*format_walk(*"abcd"), lambda target: target.add_goal("(at c)")])
    observer.save(tmp_path / "saved")
    restored = restore(load_tree_task("e", "g"), tmp_path / "saved")
    restored.restart()
    new_observer = start(load_tree_task(), **SMALL_SETTINGS)
    for line in format_walk(*"abf"):
        assert restored.observe(line).posterior == pytest.approx(new_observer.observe(line).posterior)


def test_a_warning_is_not_given_again_after_a_checkpoint(tmp_path, caplog):
    observer = start(load_tree_task(), **SMALL_SETTINGS)
    observer.observe("(go b c)")
    observer.save(tmp_path / "saved")
    assert restore(load_tree_task(), tmp_path / "saved").observe("(go d e)").diagnostics["missed"] > 0.5
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    ("domain", "name"), [(domain, name) for domain in pddl.domains() for name in pddl.cases(domain)]
)
def test_a_checkpoint_after_ten_steps_is_small(domain, name, tmp_path):
    task, observations, _ = load_bundled_case(domain, name)
    observer = start(task)
    for observation in observations[:10]:
        observer.observe(observation)
    observer.save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < 100_000
    assert len(pickle.dumps(observer)) < len(pickle.dumps(task)) + 100_000


@pytest.fixture(scope="module")
def checkpoint_bytes(tmp_path_factory):
    observer = start(load_tree_task("e", "g", "isle"), **SMALL_SETTINGS)
    run_script(observer, ["(go a b)", lambda target: target.weigh([1, 2, 3]), "(:seen (at c))"])
    observer.save(path := tmp_path_factory.mktemp("checkpoints") / "saved")
    return path.read_bytes()


def get_restore_error(path, contents, task=None, **options):
    path.write_bytes(contents)
    with pytest.raises(InputError) as caught:
        restore(task or load_tree_task("e", "g", "isle"), path, **options)
    assert path.read_bytes() == contents
    assert caught.value.source == str(path)
    return caught.value.cause


def test_the_file_is_strict_json(checkpoint_bytes):
    document = json.loads(gzip.decompress(checkpoint_bytes), parse_constant=pytest.fail)
    assert document["checkpoint"] == 1
    assert "inf" in document["memory"]["belief"]["branches"][0]["routes"]["ledger"]["cost"]


def test_a_truncated_or_corrupted_file_is_rejected(checkpoint_bytes, tmp_path):
    for index in [*range(10, len(checkpoint_bytes), len(checkpoint_bytes) // 20), len(checkpoint_bytes) - 1]:
        flipped = checkpoint_bytes[:index] + bytes([checkpoint_bytes[index] ^ 4]) + checkpoint_bytes[index + 1 :]
        for contents in (checkpoint_bytes[:index], flipped):
            assert "damaged" in get_restore_error(tmp_path / "file", contents)


NON_CHECKPOINT_CONTENTS = [b"(go a b)\n", b'{"checkpoint": 1}', pickle.dumps([1]), gzip.compress(b"notes")]
NON_CHECKPOINT_CONTENTS += [gzip.compress(text) for text in (b"[]", b"{}", b"\xff", b"[" * 100_000)]


@pytest.mark.parametrize("contents", NON_CHECKPOINT_CONTENTS, ids=range(len(NON_CHECKPOINT_CONTENTS)))
def test_a_non_checkpoint_file_is_neither_read_nor_overwritten(contents, tmp_path):
    path = tmp_path / "file"
    assert "no checkpoint" in get_restore_error(path, contents)
    with pytest.raises(InputError, match="is not a checkpoint, so it is left as it is"):
        start(load_tree_task(), **SMALL_SETTINGS).save(path)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], contents)


def test_a_checkpoint_of_another_task_agent_or_format_is_rejected(checkpoint_bytes, tmp_path):
    path = tmp_path / "file"
    assert "another domain or problem" in get_restore_error(path, checkpoint_bytes, load_ring_task())
    assert "another list of goals" in get_restore_error(path, checkpoint_bytes, load_tree_task("g", "e", "isle"))
    assert "another agent" in get_restore_error(path, checkpoint_bytes, agent="human")
    newer_format = gzip.compress(gzip.decompress(checkpoint_bytes).replace(b'"checkpoint":1', b'"checkpoint":2'))
    assert "only checkpoints of format 1" in get_restore_error(path, newer_format)
    start(load_tree_task(), agent=GreedyModel()).save(path)
    assert "give it again as agent=" in get_restore_error(path, path.read_bytes(), load_tree_task())
    assert "another agent: GreedyModel" in get_restore_error(path, path.read_bytes(), load_tree_task(), agent="paper")


def iterate_key_paths(value, key_path=()):
    """Yield the key path of each part of the JSON `value`, visiting only the first two items of a list."""
    yield key_path
    items = value.items() if isinstance(value, dict) else ()
    for key, child in enumerate(value[:2]) if isinstance(value, list) else items:
        yield from iterate_key_paths(child, (*key_path, key))


@given(st.data(), st.sampled_from([None, -7, 10**6, 0.5, "x", [], [[3]], {}]))
def test_a_file_with_an_invalid_value_is_rejected_or_still_usable(
    checkpoint_bytes, tmp_path_factory, data, invalid_value
):
    document = node = json.loads(gzip.decompress(checkpoint_bytes))
    key_paths = [
        key_path for key_path in iterate_key_paths(document) if key_path and key_path[0] not in ("agent", "settings")
    ]
    *parent_keys, last_key = data.draw(st.sampled_from(key_paths))
    for key in parent_keys:
        node = node[key]
    node[last_key] = invalid_value
    path = tmp_path_factory.getbasetemp() / "edited"
    path.write_bytes(gzip.compress(json.dumps(document).encode()))
    try:
        observer = restore(load_tree_task("e", "g", "isle"), path)
    except InputError:
        return
    assert observer.observe("(go c d)").posterior.sum() == pytest.approx(1)
    with suppress(InputError):  # the history may now hold an impossible action
        assert observer.add_goal("(at d)").sum() == pytest.approx(1)


def test_unusable_paths_are_named_in_the_error(tmp_path):
    with pytest.raises(InputError, match="nowhere: cannot be read: No such file"):
        restore(load_tree_task(), tmp_path / "nowhere")
    with pytest.raises(InputError, match="saved: cannot be written: No such file"):
        start(load_tree_task(), **SMALL_SETTINGS).save(tmp_path / "nowhere" / "saved")
    with pytest.raises(InputError, match="is not a checkpoint"):
        start(load_tree_task(), **SMALL_SETTINGS).save(tmp_path)


def test_a_save_that_fails_leaves_the_earlier_checkpoint(checkpoint_bytes, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "saved").write_bytes(checkpoint_bytes)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        start(load_tree_task(), **SMALL_SETTINGS).save(path)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], checkpoint_bytes)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    start(load_tree_task(), prior=[2, 1, 1], **SMALL_SETTINGS).save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert np.array_equal(restore(load_tree_task(), target).posterior, [0.5, 0.25, 0.25])


def test_saving_an_unsupported_method_raises_an_error(tmp_path):
    with pytest.raises(UnsupportedError, match="cannot be saved; the method sips can"):
        start(load_tree_task(), "landmarks").save(tmp_path / "saved")
    assert not any(tmp_path.iterdir())
