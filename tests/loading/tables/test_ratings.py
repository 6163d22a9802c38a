"""Raw ratings, and the raters' agreement with each other."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up import InputError, Source, pddl
from sips_up.cli.main import main
from sips_up.evaluation.human import compute_split_half_reliability
from sips_up.loading.tables.judgements import read_judgements, read_ratings
from sips_up.loading.tables.ratings import Ratings
from tests.loading.worlds import load_post_task


@pytest.fixture(scope="module")
def task():
    return load_post_task(goals=["(at ash)", "(at birch)"])


def create_table_source(text):
    return Source(text.replace(" / ", "\n"), "j")


@pytest.mark.parametrize(
    "text",
    [
        "participant,step,ash,birch / a,1,1,7 / b,1,4,4 / a,3,7,3",
        "Pilot study / Subject ID;Step;birch;ash;note / a;1;0,6;0;x / b;1;0,1;0,1 / a;3;0,2;0,6",
        "step,rater,g1,g2 / 1,a,0%,80% / 1,b,0,0 / 3,a,75%,25% / 3,b,NA,NA",
        "subject,age,step,g1,g2,comment / a,30,1,1,7,fine / b,41,1,4,4 / a,30,3,7,3,hard",
        "StartDate,ResponseId,step1_ash,step1_birch,step3_ash,step3_birch / "
        "Start Date,Response ID,Ash?,Birch?,Ash?,Birch? / "
        '"{""ImportId"":""startDate""}",{},{},{},{},{} / '
        "2024-01-01,R_1,1,5,4,2 / 2024-01-01,R_2,3,3",
        "step,g2,g1,note / 1,.75,.25,early / 3,.25,.75,late",
        "step,ash,birch / 1,1,7 / 3,7,3 / 1,4,4 / 3,4,2",
        "id,step,g1,g2 / 7,1,1,7 / 7,3,7,3 / 9,1,4,4 / 9,3,4,2",
        "participant,step,ash,birch / a,1,-3,3 / b,1,0,0 / a,3,3,-1",
        "worker,step,goal,rating / a,1,birch,90 / a,1,ash,0 / b,1,ash,20 / b,1,birch,20 / "
        "a,3,ash,30 / a,3,birch,10 / b,3,ash,50",
        "participant,age,step1_ash,step1_birch,step3_birch,step3_ash / a,30,1,5,2,4 / b,41,3,3,,",
        "participant,(at ash)@1,(at birch)@1,3 (at ash),3 (at birch) / a,1,5,4,2 / b,3,3",
    ],
)
def test_rating_layouts_and_scales_give_the_same_means(task, text):
    steps, means = read_judgements(create_table_source(text), task)
    assert steps == [1, 3] and means == pytest.approx(np.array([[0.25, 0.75], [0.75, 0.25]]))


def test_constant_sum_ratings_use_a_zero_baseline(task):
    text = "participant,step,ash,birch / " + " / ".join(f"{rater},1,2,8" for rater in "abcd")
    assert read_judgements(create_table_source(text), task)[1][0] == pytest.approx([0.2, 0.8])
    assert read_ratings(create_table_source("step,ash,birch / 1,.2,.8"), task) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("participant,step,ash,birch / a,1,1,high", "j:2: 'high' is not a rating"),
        ("participant,step,ash,birch / a,1,1,2 / a,1,2,1", "j:3: 'a' rates step 1 twice"),
        ("participant,step,ash,birch / a,end,1,2", "j:2: 'end' is not a step number"),
        ("participant,step,ash,birch / a,1,1,5,2,5", "j:2: this row has more cells"),
        ("participant,step,ash / a,1,1", "j:1: expected ratings of 2 goals, but found 1"),
        ("participant,ash,birch / a,1,1", "j:1: no column is headed 'step'"),
        ("step,ash,birch / 1,2,7", "raw ratings need a column headed 'participant'"),
    ],
)
def test_invalid_rating_table_is_rejected(task, text, message):
    with pytest.raises(InputError, match=message):
        read_judgements(create_table_source(text), task)


def test_split_half_correlation_matches_the_noise_variance():
    rng, raters = np.random.default_rng(0), list("abcdefghij")
    # The signal has variance 1 and each rater's noise 5, so the mean of five raters has noise variance 1.
    case_ratings = [
        Ratings([], raters, 50 + rng.normal(size=(30, 5)) + rng.normal(0, 5**0.5, (10, 30, 5))) for _ in range(20)
    ]
    assert compute_split_half_reliability(case_ratings) == pytest.approx((1 / 2, 2 / 3, 10), abs=0.04)
    assert compute_split_half_reliability([Ratings([], ["a"], case_ratings[0].fractions[:1])]) is None


def test_fit_command_reports_split_half_correlation(tmp_path):
    case_directory = shutil.copytree(pddl.case_folder("doors-keys-gems", "direct"), tmp_path / "case")
    (case_directory / "judgements.csv").write_text("participant,step,g1,g2,g3\na,2,7,2,1\nb,2,7,2,1\n")
    arguments = ["fit", str(case_directory), "--parameter", "report.lapse", "--out", str(tmp_path / "a")]
    assert "2 raters' own split-half r is 1.000" in CliRunner().invoke(main, arguments).stdout
