import pytest

from sips_up.errors import InputError
from sips_up.loading import Source, read_observations, stream_observations
from sips_up.loading.observations import reader
from sips_up.planning.observations import ActionSeen, StateSeen, WaitSeen
from tests.loading.worlds import load_post_task, replay_plan


@pytest.fixture(scope="module")
def task():
    return load_post_task()


@pytest.mark.parametrize(
    "line",
    [
        "(drive ash birch)\r\n",
        "\ufeff  (DRIVE  Ash\tbirch ) ; first",
        "0: (drive ash birch)",
        "0.001: (drive ash birch)  [1.000]",
        "12:   (DRIVE ASH BIRCH) [D:1.00; C:1.00]",
        "step    0: DRIVE ASH BIRCH",
        "3. (drive ash birch)",
        "3) drive ash birch",
        "3\t(drive ash birch)",
        "drive ash birch (1)",
        "drive(ash, birch)",
        "(drive ash birch),",
    ],
)
def test_action_syntax_variants_are_parsed(task, line):
    for line_number in (1, 2):  # the second read hits the line cache
        observation = task.language.read_observation(line, "plan", line_number)
        assert observation == ActionSeen("(drive ash birch)", (0,), "plan", line_number)
        assert type(observation) is ActionSeen


def test_file_is_parsed_with_line_numbers(task):
    text = "; plan\n\n(drive ash cedar)\n(--)\n4: ( -- )\n; cost = 2 (unit cost)\n"
    assert read_observations(task, Source(text, "plan")) == [
        ActionSeen("(drive ash cedar)", (1,), "plan", 3),
        WaitSeen("(--)", "plan", 4),
        WaitSeen("(--)", "plan", 5),
    ]


def test_stream_is_read_lazily(task):
    lines = iter(["(--)", "(unread)"])
    assert next(stream_observations(task, lines)).line == 1
    assert list(lines) == ["(unread)"]


def test_full_and_partial_state_observations_are_parsed(task):
    read_observation = task.language.read_observation
    full_state = read_observation("(:STATE (held letter) (at birch) (road ash birch) (at isle))")
    assert type(full_state) is StateSeen and (full_state.true, full_state.false) == ((1, 3), (0, 2, 4))
    partial_state = read_observation("(:seen (at birch) (not (held letter)) (not (road ash birch)))")
    assert (partial_state.true, partial_state.false) == ((1,), (3,))
    assert read_observation("(:state)").false == (0, 1, 2, 3, 4) and read_observation("(:seen)").false == ()


def test_inapplicable_action_is_parsed_and_its_unmet_precondition_reported(task):
    find_unmet = task.language.find_unmet_precondition
    assert task.language.read_observation("(drive ash isle)").actions == ()
    assert find_unmet("(drive ash isle)", task.initial) == "(road ash isle)"
    assert find_unmet("(drive birch ash)", task.initial) == "(at birch)"
    state = replay_plan(task, ["(drive ash birch)"]) | {task.facts.index("(held letter)")}
    assert find_unmet("(load letter birch)", state) == "(not (held letter))"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("(drvie ash birch)", "unknown action 'drvie'; did you mean 'drive'?"),
        ("(drive ash brich)", "unknown object 'brich'; did you mean 'birch'?"),
        ("(drive ash)", "'drive' takes 2 arguments, not 1"),
        ("(drive ash letter)", "'letter' has type parcel, not town"),
        ("(drive ash birch", "'(drive' is never closed"),
        ("(drive ash birch) (--)", "'(--)' follows the observation; write one on each line"),
        ("()", "'()' names no action"),
        ("7:", "no action follows the step number"),
        ("[drive ash birch]", "unknown action '[drive'"),
        ("(:sene (at ash))", "unknown action ':sene'; did you mean ':seen'?"),
        ("(:seen (helt letter))", "unknown predicate 'helt'; did you mean 'held'?"),
        ("(:state (at elm))", "unknown object 'elm'"),
        ("(:seen (at ash) (not (at ash)))", "(at ash) is listed as both true and false"),
    ],
)
def test_invalid_line_is_rejected_with_its_location(task, line, message):
    with pytest.raises(InputError) as raised:
        read_observations(task, Source(f"(--)\n\n{line}\n", "plan"))
    assert str(raised.value).startswith(f"plan:3: {message}")


def test_line_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(reader, "_MAX_CACHED_LINES", 10)
    task = load_post_task()
    for step in range(35):
        assert task.language.read_observation(f"{step}: (drive ash birch)").actions == (0,)
        assert len(task.language._line_cache) <= 10
