import json
import pickle
import sys
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from sips_up import load_task, pddl, recognize, restore, start
from sips_up.cli.main import main
from sips_up.errors import InputError, LimitError, MissingExtraError, UnsupportedError
from sips_up.loading import Source, read_observations
from sips_up.planning.trace import replay_observations
from sips_up.plots.state_estimates import find_consistent_path
from tests.reference import load_task_from_text

# A numeric fluent holds the turn. A tin's colour is a static fact, and appears in no action's name.
DOMAIN = """(define (domain studio) (:requirements :typing :fluents)
  (:types tin brush - supply supply actor hue - object)
  (:predicates (filled-with ?t - tin ?h - hue) (stored ?s - supply) (has ?a - actor ?s - supply)
               (ready ?s - supply))
  (:functions (turn) (seat ?a - actor))
  (:action lift :parameters (?a - actor ?s - supply)
    :precondition (and (= (turn) (seat ?a)) (stored ?s))
    :effect (and (not (stored ?s)) (has ?a ?s) (assign (turn) (- 1 (turn)))))
  (:action set-down :parameters (?a - actor ?s - supply)
    :precondition (and (= (turn) (seat ?a)) (has ?a ?s))
    :effect (and (not (has ?a ?s)) (ready ?s) (assign (turn) (- 1 (turn)))))
  (:action idle :parameters (?a - actor) :precondition (= (turn) (seat ?a))
    :effect (assign (turn) (- 1 (turn)))))"""
PROBLEM = """(define (problem day) (:domain studio)
  (:objects t1 t2 t3 - tin b1 b2 b3 - brush ann bot - actor green white ochre - hue)
  (:init (= (turn) 0) (= (seat ann) 0) (= (seat bot) 1)
    (filled-with t1 green) (filled-with t2 white) (filled-with t3 ochre)
    (stored t1) (stored t2) (stored t3) (stored b1) (stored b2) (stored b3))
  (:goal (and)))"""
GOALS = (
    "meadow: (and (ready t1) (ready b1))",
    "(and (ready t2) (ready b1) (ready b2))",
    "(and (ready t1) (ready t3) (ready b1) (ready b2) (ready b3))",
)


@cache
def load_studio_task(*goals):
    return load_task_from_text(DOMAIN, PROBLEM, list(goals or GOALS))


def format_utterance(words):
    return f"(:said {json.dumps(words)})"


def observe_utterances(*utterances, **settings):
    observer = start(load_studio_task(), **{"others": "bot"} | settings)
    for words in utterances:
        observer.observe(format_utterance(words))
    return observer


def parse_utterance_texts(text):
    return [
        getattr(observation, "words", observation.text)
        for observation in read_observations(load_studio_task(), Source(text))
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('(:said "Get THE tin; then (idle ann)")', "Get THE tin; then (idle ann)"),
        ('( :SAID  "a; b" ) ; a "comment")', "a; b"),
        (r'(:said "say \"hi\"); \\ \u00e9 C:\data")', 'say "hi"); \\ é C:\\data'),
        ("(:said “the “white” one; it’s there”)", "the “white” one; it’s there"),
        ('(:said "the "white" one; a 5" brush")', 'the "white" one; a 5" brush'),
        ('3: (:said "in (3) [1.0]")', "in (3) [1.0]"),
        (r'{"said": "a \"; b\n\u001b"}', 'a "; b \\x1b'),
        ('(:said "")', ""),
    ],
)
def test_utterance_text_is_preserved_by_parsing(line, words):
    assert parse_utterance_texts(f"\ufeff(idle ann)\r\n{line}\r\n") == ["(idle ann)", words]


def test_an_utterance_shares_a_line_with_steps():
    assert parse_utterance_texts('(idle ann); (:said "a; b"); (idle bot)') == ["(idle ann)", "a; b", "(idle bot)"]


@given(st.text(st.sampled_from('aB ;()"\\“”?:,[]1.é'), max_size=30))
def test_any_utterance_round_trips_and_excludes_no_goal(words):
    (observation,) = read_observations(load_studio_task(), Source(json.dumps({"said": words})))
    assert (
        [observation.words]
        == parse_utterance_texts(observation.text)
        == parse_utterance_texts(format_utterance(words) + " ; so")
        == [words]
    )
    assert start(load_studio_task(), others="bot").observe(observation).posterior.min() > 0


@pytest.mark.parametrize(
    "line",
    ["(:said)", "(:said hello)", '(:said "open)', '(:said "a") (:said "b")', '{"said": 3}',
     '(:any (:said "a"))'],
)  # fmt: skip
def test_a_malformed_utterance_is_refused_with_its_line(line):
    with pytest.raises(InputError, match=r"<text>:2: .*said"):
        parse_utterance_texts(f"(idle ann)\n{line}")


def test_a_long_utterance_and_another_method_are_refused():
    with pytest.raises(LimitError, match="2,000"):
        parse_utterance_texts(format_utterance("tin " * 501))
    with pytest.raises(UnsupportedError, match="utterances"):
        recognize(load_studio_task(), [format_utterance("tin")], "sips-paper")


@pytest.mark.parametrize(
    "settings",
    [{}, {"others": ()}, {"agent": "paper"}, {"agent": "human"}, {"gaps": True},
     {"explain": True}, {"time_limit": 1e-6}],
    ids=str,
)  # fmt: skip
def test_an_utterance_favours_the_goal_with_a_step_that_it_describes(settings):
    observer = observe_utterances(**settings)
    step = observer.observe(format_utterance("Could you bring the WHITE paint?"))
    assert step.posterior[1] > 0.85 and step.posterior.min() > 0
    assert "t2" in step.diagnostics["described"][0] and observer.observation_count == 1


@pytest.mark.parametrize(
    ("words", "goal"),
    [
        ("A brush, please", 0),
        ("I need three brushes", 2),
        ("Get 2 brushes", 1),
        ("The green and the ochre", 2),
        ("Fetch the green tin", 0),  # an agent that also needed the ochre tin would have mentioned it
        ("No green today", 1),
        ("I'm painting the meadow", 0),
    ],
)
def test_counts_lists_refusals_and_names(words, goal):
    assert observe_utterances(words).posterior[goal] > 0.55


def test_a_request_is_not_for_what_the_speaker_holds():
    observer = observe_utterances()
    before = observer.observe("(lift ann b1)").posterior
    ratios = observer.observe(format_utterance("And a brush?")).posterior / before
    assert ratios[1] > 2 * ratios[0]


def test_irrelevant_and_repeated_utterances_change_nothing():
    steps = ["(lift ann b1)", "(idle bot)", format_utterance("The white one"), "(set-down ann b1)"]
    verbose_steps = [
        format_utterance("Nice weather; thank you!"),
        *steps[:3],
        *[steps[2]] * 3,
        format_utterance(""),
        steps[3],
    ]
    expected, posteriors = (
        recognize(load_studio_task(), lines, others="bot").posteriors for lines in (steps, verbose_steps)
    )
    assert np.array_equal(posteriors, expected[[0, 0, 1, 2, 3, 3, 3, 3, 3, 4]])
    observations = read_observations(load_studio_task(), Source("\n".join(verbose_steps)))
    assert (
        len(replay_observations(load_studio_task(), observations))
        == len(find_consistent_path(load_studio_task(), observations))
        == len(posteriors)
    )


def test_utterance_evidence_persists_but_actions_outweigh_it():
    observer = observe_utterances("The white tin, please")
    for line in ["(idle ann)", "(idle bot)"] * 8:
        observer.observe(line)
    assert observer.posterior[1] > 0.9
    for item in "t3", "t1", "b3":
        for line in f"(lift ann {item})", "(idle bot)", f"(set-down ann {item})", "(idle bot)":
            observer.observe(line)
    assert observer.posterior.argmax() == 2


def test_many_utterances_never_exclude_a_goal():
    assert observe_utterances(*(f"white x{n}x" for n in range(180))).posterior.min() > 1e-13


def test_a_numeric_turn_counter_is_ignored():
    observer = observe_utterances(complete=True)
    for line in "(lift ann t2)", "(lift ann b2)", "(idle bot)":  # out of turn, then in turn
        observer.observe(line)
    assert observer.posterior.argmax() == 1
    assert observer.suggest(1).plan == ["(lift bot b1)", "(set-down bot b1)"]


@pytest.mark.parametrize(
    ("utterances", "item"),
    [
        (["Get the ochre tin"], "t3"),
        (["Get the green tin"], "t1"),
        (["Get the green tin", "No, not the green tin", "I'll get the brushes"], "t3"),
    ],
)
def test_suggestions_follow_utterances(utterances, item):
    observer = observe_utterances(*utterances)
    observer.observe("(idle ann)")
    assert observer.suggest(2)[0].action == f"(lift bot {item})"


def test_a_request_expires_once_it_is_satisfied():
    observer = observe_utterances("Get the ochre tin")
    for line in "(idle ann)", "(lift bot t3)", "(idle ann)", "(set-down bot t3)", "(idle ann)":
        observer.observe(line)
    assert observer.suggest(2)[0].saving == 2


def test_utterances_persist_across_added_goals_new_objects_and_checkpoints(tmp_path):
    lines = [format_utterance('The "ochre"; please'), "(lift ann b1)", format_utterance("and two brushes")]
    expected = recognize(load_studio_task(), lines, others="bot").posteriors[-1]
    observer = start(load_studio_task(*GOALS[:2]), others="bot")
    observer.observe(lines[0])
    observer.save(tmp_path / "saved")
    observer = pickle.loads(pickle.dumps(restore(observer.task, tmp_path / "saved")))
    for line in lines[1:]:
        observer.observe(line)
    assert observer.add_goal(GOALS[2]) == pytest.approx(expected)
    observer.add_objects("t4 - tin pink - hue", "(stored t4) (filled-with t4 pink)")
    before = observer.add_goal("(ready t4)", weight=0.9)[3]
    assert observer.observe(format_utterance("The pink one")).posterior[3] > 10 * before


def test_a_scorer_in_python(tmp_path):
    def score_german(phrase, descriptions):
        return ["weiß" in phrase and "white" in description for description in descriptions]

    observer = observe_utterances("Die weiße Dose", scorer=score_german)
    assert observer.posterior[1] > 0.9
    observer.save(tmp_path / "saved")
    with pytest.raises(InputError, match="give it again as scorer"):
        restore(load_studio_task(), tmp_path / "saved")
    assert restore(load_studio_task(), tmp_path / "saved", scorer=score_german).suggest() == observer.suggest()
    for invalid_scorer in (lambda *_: [1]), (lambda _, texts: [np.nan] * len(texts)):
        with pytest.raises(InputError, match="scorer"):
            observe_utterances("tin", scorer=invalid_scorer)


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[embeddings\]"'):
        observe_utterances(scorer="some/model")


def test_embeddings_know_synonyms(tmp_path):
    pytest.importorskip("sentence_transformers")
    task = load_task(*pddl.problem_files("kitchen", "breakfast"))
    observer = start(task, others="robot", scorer="embeddings")
    assert np.array_equal(observer.observe(format_utterance("Lovely weather today")).posterior, observer.prior)
    posterior = observer.observe(format_utterance("Can you get the oatmeal?")).posterior
    assert task.goal_names[posterior.argmax()] == "(served porridge)"
    with pytest.raises(InputError, match="cannot be loaded"):
        start(task, scorer=str(tmp_path))


def test_the_stream_answers_an_utterance(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in ("d", DOMAIN), ("p", PROBLEM), ("g", "\n".join(GOALS)):
        (tmp_path / name).write_text(text)
    lines = '(idle ann)\n(:said oops)\n{"said": "The White; (one)", "id": 7}\n'
    command = ["infer", "d", "p", "g", "-", "--others", "bot", "--json", "--scorer", "words"]
    _, error, response = map(json.loads, CliRunner().invoke(main, command, lines).stdout.splitlines())
    assert error["line"] == 2 and response["id"] == 7 and response["step"] == 2
    assert response["observation"] == '(:said "The White; (one)")'
    assert response["diagnostics"]["errand"][0] == "(lift bot t2)"


def test_utterances_are_interpreted_in_the_agents_believed_state():
    domain = """(define (domain hall) (:predicates (key-in ?x) (has-key) (out))
      (:action open :parameters (?x) :precondition (key-in ?x) :effect (has-key))
      (:action leave :precondition (has-key) :effect (out)))"""
    problem = "(define (problem p) (:domain hall) (:objects drawer chest) (:init {}) (:goal (and)))"
    uncertain_problem = problem.format("(oneof (key-in drawer) (key-in chest))")
    task = load_task_from_text(domain, uncertain_problem, ["(out)"])
    observer = start(task, queries="(key-in chest)")
    observer.observe(format_utterance("I'll try the chest"))
    assert 0.9 < observer.queries["(key-in chest)"] < 1
    false_belief_observer = start(task, believes=Source(problem.format("(key-in drawer)")))
    assert false_belief_observer.observe(format_utterance("Open it")).diagnostics["described"] == ["(open drawer)"]


def test_an_article_before_an_actions_name_counts_no_steps():
    task = load_task(*pddl.problem_files("doors-keys-gems", "crossroads"))
    posterior = start(task).observe(format_utterance("That was a good move")).posterior
    assert posterior == pytest.approx(np.full(len(posterior), 1 / len(posterior)))


def test_later_utterances_override_earlier_ones_only_if_they_conflict():
    task = load_studio_task("(ready t1)", "(ready t2)", "(and (ready t3) (ready b1))", "(ready t3)")

    def compute_posterior(*utterances):
        return recognize(task, [format_utterance(utterance) for utterance in utterances], others="bot").posteriors[-1]

    assert compute_posterior("Get the green tin", "Actually, get the white tin")[1] > 0.6
    assert compute_posterior("Get the white tin", "Actually, get the green tin")[0] > 0.6
    assert compute_posterior("Get a brush", "Get the ochre tin")[2] > 0.8
    assert compute_posterior("Get the green tin", "Lovely day") == pytest.approx(compute_posterior("Get the green tin"))
