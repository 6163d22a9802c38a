import pytest

from sips_up import pddl
from sips_up.errors import InputError
from sips_up.loading import Source, load_task, read_judgements
from tests.loading.worlds import load_post_task


@pytest.fixture(scope="module")
def task():
    return load_post_task(goals=["(at ash)", "(at birch)"])


@pytest.mark.parametrize(
    "text",
    [
        "step,a,b\n0,0.5,0.5\n3,0.25,0.75\n",
        "Ratings, pilot\n\nstep;a,1;b\r\n0;0,5;0,5\r\n;;\r\n3;0,25;0,75;\r\n",
        '"step"\t"a"\t"b"\n"3.0"\t25%\t75 %\n0\t.5\t5e-1',
        "0, 0.5, 0.5\n# a note\n3, 0.25, 0.75,\n",
        "step,(at birch),(at ash)\n0,.5,.5\n3,.75,.25",
        "t (at birch) (at ash)\n0 .5 .5\n3 .75 .25",
        "step,P(birch),P(ash)\n,mean,mean\n0,.5,.5\n3,.75,.25",
        "Birch,Ash,Step\n.5,.5,0\n.75,.25,3",
        ",step,birch,ash\n0,0,.5,.5\n1,3,.75,.25",
        '"birch","ash"\n"0",.5,.5\n"3",.75,.25',
        "step,birch,ash,note\n0,.5,.5,checked\n3,.75,.25",
        "step,2,1\n0,.5,.5\n3,.75,.25",
    ],
)
def test_judgement_table_layouts_are_parsed(task, text):
    steps, probabilities = read_judgements(Source(text), task)
    assert steps == [0, 3] and probabilities.tolist() == [[0.5, 0.5], [0.25, 0.75]]


def test_headers_match_block_words_goals_by_spelled_word():
    domain, problem, _ = pddl.problem_files("block-words", "lamp")
    goals = ["(on a m) (on l a) (on m p)", "(on p a) (on a l) (on l m)", "(on m a) (on a p)"]
    source = Source("step,map,LAMP,palm\n1,.1,.7,.2")
    assert read_judgements(source, load_task(domain, problem, goals))[1].tolist() == [[0.7, 0.2, 0.1]]


def test_headers_that_match_no_goal_log_a_warning(task, caplog):
    read_judgements(Source("step,red,blue\n0,1,0", "j"), task)
    assert caplog.messages == ["j: no heading names a goal, so they are taken in the order of the goals"]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("a,b", "1,0.5", "3: expected a step and 2 probabilities"),
        ("a,b", "1,0.5,NA", "3: 'NA' is not a probability"),
        ("a,b", "1,50,50", "3: '50' is not a probability"),
        ("a,b", "1.5,0.5,0.5", "3: '1.5' is not a step number"),
        ("a,b", "0,0.5,0.5\n1,1,0", "3: step 0 is judged twice"),
        ("birch,elm", "", "1: cannot tell which goal 'elm' is"),
        ("ash,x,y", "", "1: expected a step and 2 probabilities"),
    ],
)
def test_invalid_judgement_table_is_rejected(task, header, row, message):
    with pytest.raises(InputError, match=f"^j:{message}"):
        read_judgements(Source(f"step,{header}\n0,1,0\n{row}\n", "j"), task)
