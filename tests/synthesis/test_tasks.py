import numpy as np
import pytest
from scipy.stats import norm

from sips_up.errors import InputError
from sips_up.synthesis import Control, Task, stop_sign
from sips_up.synthesis.demonstrations import read_columns

VALID_CSV = "x,speed,note\n1.5,-2,a\n1000.25,3e-2,b\n"


def read_csv_content(tmp_path, content):
    path = tmp_path / "run.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return {name: list(column) for name, column in read_columns(path, ["x", "speed"]).items()}


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        VALID_CSV.replace(",", ", "),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", ";").replace(".", ","),
        VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace("\n", ",,\n,,,\n\n"),
        VALID_CSV.upper(),
        "\ufeff" + VALID_CSV,
        "Run 3; speed, by day\n\n" + VALID_CSV,
        ("Größe\n" + VALID_CSV).encode("cp1252"),
        '"speed","x"\n"−2","1,5"\n"0,03","1000,25"',
    ],
)
def test_spreadsheet_variants_give_equal_columns(tmp_path, content):
    assert read_csv_content(tmp_path, content) == {"x": [1.5, 1000.25], "speed": [-2, 0.03]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,sped\n1,2\n", ":1: .*row 1 has no column 'speed'; did you mean 'sped'"),
        ("title\nx,speed\n1,2\n\n3,fast\n", ":5: row 5, column 'speed': 'fast' is not"),
        ("x,speed\n,2\n", ":2: row 2, column 'x': the cell is empty"),
        ("x,speed\n1\n", ":2: row 2, column 'speed': the cell is empty"),
        ("x,speed\n1,nan\n", ":2: row 2, column 'speed'"),
        ("x,speed\n1,5,2,5\n", ":2: row 2 has 4 cells"),
        ("x;speed\n1,5;1.000\n", ":2: .*different decimal marks"),
        ('x,speed\n"1,000",2\n', ":2: .*decimals or thousands"),
        ("x,speed,speed\n1,2,3\n", ":1: .*two columns named 'speed'"),
        ("x;speed\n1.000,5;2,25\n", ":2: row 2, column 'x'"),
        ("x,speed\n", ":1: there are no rows"),
        ("\n", ": the file is empty"),
        (VALID_CSV.encode("utf-16"), ": not UTF-8"),
    ],
)
def test_invalid_tables_report_the_location(tmp_path, content, message):
    with pytest.raises(InputError, match="run.csv" + message):
        read_csv_content(tmp_path, content)


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("prev_acc + 1, accMax", "prev_acc + 1, acMax", "mean.ACC: unknown name 'acMax'; did you"),
        ("min(prev_acc + 1, accMax)", "print(1)", "mean.ACC: unknown function 'print'"),
        ("mean.CON", "mean.COM", "unknown label 'COM'"),
        ("noise = 0.5", "noise = 0", "noise must be a positive"),
        ("noise = 0.5", "", "'noise' is missing"),
        ('pos = "m"', 'pos = "m +"', "state.pos: cannot read the unit"),
        ('pos = "m"', '"my pos" = "m"', "'my pos' cannot be a name"),
        ('"CON", "DEC"', '"CON", "CON"', "used twice"),
        ("version = 1", "version = 2", "version 2 is unknown"),
        ("[state]", "[state", "not a task in TOML.*line 5"),
    ],
)
def test_invalid_tasks_report_the_location(tmp_path, old_text, new_text, message):
    path = tmp_path / "task.toml"
    path.write_text(stop_sign.TASK_FILE.read_text().replace(old_text, new_text))
    with pytest.raises(InputError, match=f"task.toml: .*{message}"):
        Task.load(path)


def create_task(mean="prev_u + half"):
    control = Control(2.0, {"A": mean, "B": lambda values: -values["x"]})
    return Task(["A", "B"], {"x": "m"}, {"u": control}, define={"half": "x / 2"})


def test_densities_use_the_last_control_of_the_same_demonstration():
    steps = create_task().build_steps([{"x": [2, 4], "u": [5, 6]}, {"x": [6], "u": [7]}])
    expected = norm.logpdf([[5], [6], [7]], [[1, -2], [7, -4], [3, -6]], 2)
    assert steps.log_emissions == pytest.approx(expected)
    assert list(steps.starts) == [0, 2, 3]


@pytest.mark.parametrize(
    ("demonstration", "message"),
    [
        ({"x": [1]}, "demonstration 2: there is no column 'u'"),
        ({"x": [1, 2], "u": [1]}, "demonstration 2: .*one length"),
        ({"x": [1, np.nan], "u": [1, 1]}, "demonstration 2: 'x' is NaN or has a magnitude of 1e50 or more at step 2"),
        ({"x": [1, 0], "u": [1, 1]}, "'u' under A is not finite at step 2 of demonstration 2"),
    ],
)
def test_invalid_demonstrations_report_the_location(demonstration, message):
    with pytest.raises(InputError, match=message):
        create_task("1 / x").build_steps([{"x": [1], "u": [1]}, demonstration])
