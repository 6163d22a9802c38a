import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import recognize
from sips_up.errors import InputError
from sips_up.loading import Source, load_task, read_observations, stream_observations
from tests.loading.worlds import load_post_task

PLAN = ["(drive ash birch)", "(load letter birch)", "(drive birch ash)"]

FF_OUTPUT = """
ff: parsing domain file
domain 'POST' defined
 ... done.

Cueing down from goal distance:    3 into depth [1]
                                   2            [1][2]
                                   0

ff: found legal plan as follows

step    0: DRIVE ASH BIRCH
        1: LOAD LETTER BIRCH
        2: DRIVE BIRCH ASH
        3: REACH-GOAL
plan cost: 3.000000

time spent:    0.00 seconds instantiating 6 easy, 0 hard action templates
               0.00 seconds total time
"""
CONTINGENT_FF_OUTPUT = """ff: parsing domain file
ff: found plan as follows
-------------------------------------------------
  0||0 --- DRIVE ASH BIRCH --- SON: 1||0
-------------------------------------------------
  1||0 --- LOAD LETTER BIRCH --- SON: 2||0
-------------------------------------------------
  2||0 --- DRIVE BIRCH ASH --- SON: 3||-1
-------------------------------------------------

tree layers: 3
total nr. of actions: 3
"""
LPG_OUTPUT = """
NUMERIC_THREATS_MODE: 0

; Command line: lpg -o domain.pddl -f problem.pddl -n 1
Parsing domain file:  domain 'POST' defined ... done.
Searching ('.' = every 50 search steps):
 solution found:

Plan computed:
   Time: (ACTION) [action Duration; action Cost]
 0.0000: (drive ash birch) [D:1.00; C:0.10]
 1.0000: (load letter birch) [D:1.00; C:0.10]
 2.0000: (drive birch ash) [D:1.00; C:0.10]

METRIC_VALUE = 3.00
Solution number: 1
Actions:         3
     Plan file:       plan_1.SOL
"""
LPG_FILE = """; Version LPG-td-1.4
10.0005:   (DRIVE BIRCH ASH) [1.0000])
0.0002:   (DRIVE ASH BIRCH) [10.0000])
9.0003:   (LOAD LETTER BIRCH) [1.0000])
"""
FAST_DOWNWARD_OUTPUT = """INFO     planner time limit: None
Parsing... [0.000s CPU, 0.002s wall-clock]
[t=0.002s, 10140 KB] Solution found!
[t=0.002s, 10140 KB] Actual search time: 0.0001s
drive ash birch (1)
load letter birch (1)
drive birch ash (1)
[t=0.002s, 10140 KB] Plan length: 3 step(s).
Solution found.
Remove intermediate file output.sas
"""
CALL_SYNTAX_PLAN = "    drive(ash, birch)\n    load(letter, birch)\n    drive(birch, ash)"
TYPED_STEPS = ["drive(ash:town,birch:town)", "load(letter:parcel,birch:town)", "drive(birch:town,ash:town)"]


@pytest.fixture(scope="module")
def task():
    return load_post_task()


def read_observation_texts(task, text):
    return [observation.text for observation in read_observations(task, Source(text, "plan"))]


@pytest.mark.parametrize(
    "text",
    [
        FF_OUTPUT,
        FF_OUTPUT[FF_OUTPUT.index("step ") :],
        CONTINGENT_FF_OUTPUT,
        LPG_OUTPUT,
        LPG_FILE,
        FAST_DOWNWARD_OUTPUT,
        f"SequentialPlan:\n{CALL_SYNTAX_PLAN}",
        f"status: SOLVED_SATISFICING\nengine: Fast Downward\nplan: SequentialPlan:\n{CALL_SYNTAX_PLAN}",
        "SequentialPlan([drive(ash, birch), load(letter, birch), drive(birch, ash)])",
        "TimeTriggeredPlan:\n 1e-05: drive(ash, birch) [1.0]\n 2.0: load(letter, birch)\n"
        " 2.0: drive(birch, ash) [1e-05]",
        "\n".join(TYPED_STEPS),
        f"[{', '.join(TYPED_STEPS)}]",
        "; ".join(PLAN),
        " ; ".join(PLAN) + " ; done",
        ";".join(PLAN) + ";",
        "drive ash birch; load letter birch\ndrive birch ash ; home",
        "drive(ash, birch); load(letter, birch);\ndrive(birch, ash);",
        f"7: {PLAN[1]}; {PLAN[2]}\n3: {PLAN[0]}",
        f"{PLAN[0]} ; drive there (first)\n; {PLAN[0]}; {PLAN[0]}\n{PLAN[1]} ;; {PLAN[0]}\n{PLAN[2]} ; (a remark)",
    ],
)
def test_planner_output_and_handwritten_plans_are_parsed(task, text):
    assert read_observation_texts(task, text) == PLAN
    assert recognize(task, text, "landmarks").observations == PLAN
    assert recognize(task, text.splitlines(), "landmarks").observations == PLAN
    if text != LPG_FILE and not text.startswith("7:"):
        assert [observation.text for observation in stream_observations(task, text.splitlines())] == PLAN


def test_steps_after_planner_statistics_are_parsed(task):
    assert read_observation_texts(task, f"{FF_OUTPUT}(--)\ndrive ash birch") == [*PLAN, "(--)", PLAN[0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(drive ash birch) ; (drive ash cedar)", "plan:1: '(drive ash cedar)' may be a step or"),
        ("(drive ash birch); (drvie birch ash)", "plan:1: unknown action 'drvie'"),
        ("(--); (--); (drvie birch ash)", "plan:1: unknown action 'drvie'"),
        ("drive ash birch; drive birch ahs", "plan:1: unknown object 'ahs'"),
        ("2: (--)\n(--)\n1: (--)", "plan:2: this step has no time"),
        ("0: (--)\n1: (--)\n0: (--)\n1: (--)", "plan:3: the step numbers start again"),
        ("\nff: parsing domain file\nproblem proven unsolvable.", "plan:2: the planner's output"),
        ("status: TIMEOUT\nengine: x\nplan: None", "plan:3: the planner found no plan"),
        ("Plan computed:\n0: (--)\nPlan computed:", "plan:3: a second plan"),
        ("0||0 --- LOOK --- TRUESON: 1||0 --- FALSESON: 1||1", "plan:1: the plan branches"),
        (FF_OUTPUT.replace("LOAD", "LAOD"), "plan:13: unknown action 'laod'"),
    ],
)
def test_ambiguous_or_invalid_plan_is_rejected(task, text, message):
    with pytest.raises(InputError) as raised:
        read_observation_texts(task, text)
    assert str(raised.value).startswith(message)


def test_single_observation_parser_rejects_multiple_steps(task):
    with pytest.raises(InputError, match="give one at a time"):
        task.language.read_observation("; ".join(PLAN))


def test_stream_rejects_decreasing_timestamps(task):
    with pytest.raises(InputError, match=r"<stdin>:3: time 0\.0002 comes after time 10\.0005"):
        list(stream_observations(task, LPG_FILE.splitlines()))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(0, 30), max_size=8))
def test_steps_are_ordered_by_time_and_then_by_line(task, times):
    text = "".join(f"{time / 2}: (--) [1]\n" for time in times)
    line_numbers = [observation.line for observation in read_observations(task, Source(text))]
    assert line_numbers == [line for _, line in sorted((t, i) for i, t in enumerate(times, 1))]


def test_non_utf8_names_stay_distinct_and_reach_goal_may_be_an_action(tmp_path):
    files = {
        "domain": "(define (domain d) (:predicates (at ?x)) ; café\n"
        "(:action go :parameters (?x) :effect (at ?x)) (:action reach-goal :effect (at bär)))",
        "problem": "(define (problem p) (:domain d) (:objects bär bör) (:init))",
        "goals": "(at bär)\n(at bör)",
        "seen": "(go bör)\n1: REACH-GOAL",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="cp1252")
    task = load_task(tmp_path / "domain", tmp_path / "problem", tmp_path / "goals")
    assert task.goal_ids == (0, 1)
    observations = read_observations(task, tmp_path / "seen")
    assert [observation.text for observation in observations] == [r"(go b\xf6r)", "(reach-goal)"]
