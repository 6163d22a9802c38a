import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up import start
from sips_up.errors import InputError
from sips_up.loading import Source, read_prior
from tests.loading.worlds import load_post_task


@pytest.mark.parametrize(
    "text",
    [
        "0.5,0.25,0.25",
        "0.5, 0.25,0.25,",
        ".5\t.25\t2.5e-1",
        "0.5;0.25;0.25",
        "0,5; 0,25; 0,25;\r\n",
        "0,5\t0,25\t0,25",
        "0,5\n0,25\n0,25\n",
        "50%,25 %,25%",
        "1/2 1/4 1/4",
        '"0.5","0.25","0.25"',
        '"0,5"\n"0,25"\n"0,25"',
        "[\n  0.5,\n  0.25,\n  0.25\n]",
        "[0.5 0.25\n 0.25]",
        "Survey of 2020\n\ng1,g2,g3\n0.5,0.25,0.25\n,,\n",
        "\ufeff; 3 gems\n0.5 ; 9\n0.25 # 8\n0.25",
        "0.5 0.25 0.25 ; 3 gems",
    ],
)
def test_weight_formats_are_parsed(text):
    assert read_prior(Source(text)) == [0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("text", "expected"), [("2,1", [2, 1]), ("0,4\n0,6", [0.4, 0.6]), ("2,1,1,\n3,0,4", [2, 1, 1, 3, 0, 4])]
)
def test_a_comma_is_a_decimal_mark_only_beside_another_separator(text, expected):
    assert read_prior(Source(text)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1\nl\n2", "p:2: 'l' is not a number"),
        (b"1/0 2", "p:1: '1/0' is not a number"),
        (b"; none\n", "p: the prior has no weights"),
        ("1\n2".encode("utf-16"), "p: not UTF-8"),
    ],
)
def test_invalid_prior_error_includes_its_location(tmp_path, content, message):
    (tmp_path / "p").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_prior(tmp_path / "p")


@given(st.text('01.,;%/ \t\n"[]#e-x'))
def test_arbitrary_text_gives_weights_or_input_error(text):
    try:
        weights = read_prior(Source(text))
    except InputError:
        return
    assert weights


@pytest.fixture(scope="module")
def task():
    return load_post_task(goals=["(at ash)", "(at birch), (held letter)", "(at cedar)"])


def compute_prior(task, text):
    return start(task, "landmarks", prior=read_prior(Source(text, "p"))).posterior


@pytest.mark.parametrize(
    "text",
    [
        '(at cedar),(AT ash),"(and (held letter) (at birch))"\n0.1,0.7,0.2',
        "Pilot, 2020\n\ncedar;birch;ash\n0,1;0,2;0,7",
        "goal,cedar,birch,ash\nweight,1,2,7",
        ",cedar,birch,ash\n0,1,2,7",
        "Exported: 2020\nPilot, 2021\n7;2;1",
        "cedar birch ash\n1 2 7",
        "cedar,birch,ash\nmean,mean,mean\n1,2,7",
        "g3,g1,g2\n1,7,2",
        "1;70\n2;20\n3;10",
        "1 ; 70\n2 ; 20\n3 ; 10",
        "goal;weight\n3;10\n1;70\n2;20",
        "goal,weight\n1,70\n2,20\n3,10",
        ",weight\n0,0.7\n1,0.2\n2,0.1",
        "3 10\n1 70\n2 20",
        "goal,weight\n(at cedar),1\n(at birch), (held letter),2\n(at ash),7",
        ",goal,weight\n0,cedar,1\n1,birch,2\n2,ash,7",
        "0,1;cedar\n0,2;birch\n0,7;ash",
        "(at cedar) 10%\n(at birch) (held letter) 20%\n(at ash) 70%",
        "at cedar: 1\nbirch = 2\nash: 7",
        '{\n "(at cedar)": 0.1,\n "birch": 0.2,\n "ash": 0.7\n}',
        "7; likeliest\n2; less so\n1; unlikely",
        "ash,other,cedar\n7,2,1",
    ],
)
def test_weights_are_matched_to_goals_by_name(task, text):
    assert compute_prior(task, text) == pytest.approx([0.7, 0.2, 0.1])


def test_prior_may_be_a_mapping(task):
    observer = start(task, "landmarks", prior={"(at cedar)": 1, "ash": 7, "birch": 2})
    assert observer.posterior == pytest.approx([0.7, 0.2, 0.1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,70\n2,20\n3,10", "p:1: '1,70' may be one weight, or a goal's number"),
        ('count\n"1,000"\n"2,000"\n500', "p:2: .*thousands; write 1000 or 1.0000"),
        ("1,000;2,000;500", "thousands"),
        ("1.000\n2.000\n500", "thousands"),
        ("1,000,500", "thousands"),
        ("1,5\n1.000\n2", "different decimal marks"),
        ("cedar,other,ash\n1,2,7", "cannot tell which goal 'other' is"),
        ("(at ash),(at elm),(at cedar)\n1,2,7", r"'\(at elm\)' is not among"),
        ("ash,ash,cedar\n1,2,7", "has no heading"),
        ("(at cedar),(at ash),(at birch), (held letter)\n1,7,2", "the header has 4 cells"),
        ("ash,1\ncedar,2", "2 weights for 3 goals"),
        ("goal,before,after\nash,1,2\nbirch,2,2\ncedar,1,1", "p:2: expected a goal and its"),
        ("weight\nNaN\n1\n2", "p:2: 'NaN' is not a number"),
        ("1,,2,7", "'' is not a number"),
    ],
)
def test_ambiguous_prior_is_rejected(task, text, message):
    with pytest.raises(InputError, match=message):
        compute_prior(task, text)
