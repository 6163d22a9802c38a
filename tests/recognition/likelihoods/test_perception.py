"""Uncertain observations: unobserved arguments, alternative actions and confidences."""

import json
import math

import numpy as np
import pytest

from sips_up import InputError, UnsupportedError, load_task, read_observations, recognize, start
from sips_up.agents import Agent, Kind
from sips_up.planning.observations import StateSeen
from sips_up.planning.trace import replay_observations
from sips_up.plots.episode import Episode
from tests.recognition.enumeration import ExactFilter, ReferenceModel
from tests.recognition.workshop import format_fetch_actions, load_workshop_task, observe_all
from tests.recognition.worlds import load_ring_task

AGENT = Agent((Kind(2, 0.6, 0.7, "add", 0.2),), slip_prob=0.05, fickle_prior=0.3, goal_change_prob=0.1)
PRECISE_SETTINGS = {"runs": 4000, "negligible": 0, "budget_tail": 1e-6, "megabytes": 1, "complete": True}


class UncertainObservationModel(ReferenceModel):
    """A reference model whose observations are likelihoods by action name, or (atom, confidence) pairs."""

    def compute_likelihood(self, observation, action, state):
        if isinstance(observation, dict):
            return observation.get(self.get_action_name(action), 0.0)
        true_atoms = {self.task.facts[fact] for fact in state}
        return math.prod(confidence if atom in true_atoms else 1 - confidence for atom, confidence in observation)

    def contradicts_state(self, observation, state):
        true_atoms = {self.task.facts[fact] for fact in state}
        return any((atom in true_atoms) != (confidence > 0.5) for atom, confidence in observation)


@pytest.mark.parametrize(
    "steps",
    [
        {
            "(walk a ?)": {"(walk a b)": 1, "(walk a e)": 1},
            "(:any 0.2 (walk b c) 0.7 (walk e d) 0.1 (--))": {
                "(walk b c)": 0.2, "(walk e d)": 0.7, "(--)": 0.1,
            },
            "(walk ?x d)": {"(walk c d)": 1, "(walk e d)": 1},
        },
        {
            "(:any 3 (walk a ?) 1 (walk a b))": {"(walk a b)": 4, "(walk a e)": 3},
            "(:seen 0.8 (at c) 0.3 (at d))": [("(at c)", 0.8), ("(at d)", 0.3)],
            "(:seen 0.9 (not (at c)))": [("(at c)", 0.1)],
            "(:any (ride c pit) (walk d e))": {"(ride c pit)": 1, "(walk d e)": 1},
        },
    ],
)  # fmt: skip
def test_uncertain_observations_match_enumeration(steps):
    exact = ExactFilter(UncertainObservationModel(load_ring_task(), AGENT))
    observer = start(load_ring_task(), agent=AGENT, **PRECISE_SETTINGS)
    for line, likelihoods in steps.items():
        assert observer.observe(line).posterior == pytest.approx(exact.observe(likelihoods), abs=0.01)


@pytest.mark.parametrize("settings", [{"complete": True}, {}, {"explain": True}])
@pytest.mark.parametrize("ambiguous_line", ["(take ? rack)", "(:any 0.99 (take bolt rack) 0.01 (take wheel rack))"])
def test_a_later_step_resolves_an_ambiguous_action(settings, ambiguous_line, caplog):
    plan = format_fetch_actions("wheel", "rack")
    result = recognize(load_workshop_task(), [plan[0], ambiguous_line, *plan[2:]], **settings)
    expected = recognize(load_workshop_task(), plan, **settings).posteriors[-1]
    assert result.posteriors[-1] == pytest.approx(expected, abs=0.03)
    assert expected[0] > 0.8 > result.posteriors[2, 0]
    assert not caplog.records


def test_the_more_likely_candidate_action_counts_even_if_it_needs_a_missed_step():
    line = "(:any 1 (take plank yard) 0.0001 (walk bench rack))"
    assert start(load_workshop_task()).observe(line).posterior[1] > 0.7
    assert start(load_workshop_task(), complete=True).observe(line).posterior[1] < 0.6


def test_with_gaps_candidate_actions_are_weighted_by_their_likelihoods():
    def compute_trolley_probability(wheel_likelihood):
        line = f"(:any {wheel_likelihood} (drop wheel bench) {1 - wheel_likelihood} (drop plank bench))"
        return start(load_workshop_task(), gaps=True).observe(line).posterior[0]

    assert (
        compute_trolley_probability(0.9)
        > 0.7
        > compute_trolley_probability(0.5)
        > 0.3
        > compute_trolley_probability(0.1)
    )


def test_a_repeated_variable_binds_one_object():
    parse = load_ring_task().language.read_observation
    assert parse("(walk ? ?)").actions == parse("(walk ?x ?y)").actions != ()
    assert parse("(walk ?x ?x)").actions == ()


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("literals", ["0.99 (on plank bench) 0.99 (not (on plank yard))", "0.999 (on plank bench)"])
def test_a_confident_state_observation_that_no_step_explains_is_an_event(literals, complete, caplog):
    observer = start(load_workshop_task(), complete=complete)
    diagnostics = observer.observe(f"(:seen 0.99 (at bench) {literals})").diagnostics
    if complete:
        assert diagnostics["outside"] > 0.9
        assert not caplog.records
    else:  # the agent may instead have fetched the plank during a gap
        assert 0.2 < diagnostics["outside"] < 0.6
    observe_all(observer, format_fetch_actions("bolt", "rack"))
    assert observer.rest_of_plan("(built shelf)") == ["(build shelf bolt plank)"]


def test_confident_state_observations_identify_the_goal_although_each_could_be_an_event(tmp_path):
    roads = [(f"{arm}{i}" if i else "hub", f"{arm}{i + 1}") for arm in "abc" for i in range(5)]
    texts = {
        "domain.pddl": """(define (domain star) (:predicates (at ?a) (road ?a ?b))
            (:action go :parameters (?a ?b) :precondition (and (at ?a) (road ?a ?b))
             :effect (and (not (at ?a)) (at ?b))))""",
        "problem.pddl": f"""(define (problem arms) (:domain star)
            (:objects hub {" ".join(b for _, b in roads)}) (:goal (and))
            (:init (at hub) {" ".join(f"(road {a} {b}) (road {b} {a})" for a, b in roads)}))""",
        "goals.dat": "(at a5)\n(at b5)\n(at c5)",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    observer = start(load_task(*(tmp_path / name for name in texts)))
    observer.observe("(:seen 0.99 (at a3))")
    assert observer.observe("(:seen 0.99 (at a5))").posterior[0] > 0.8


def test_a_state_observation_is_no_event_if_it_is_uncertain_or_a_step_explains_it():
    for state_observation in "(:seen 0.7 (on plank bench))", "(:seen 0.99 (at rack))":
        assert "outside" not in start(load_workshop_task()).observe(state_observation).diagnostics


def test_a_confident_observation_of_a_static_atom_updates_the_state():
    observer = start(load_workshop_task("(built trolley)", "(built lamp)"))
    observer.observe("(:seen 0.999 (on bulb rack) 0.999 (at bench))")
    assert observer.unreachable == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("(take ? rak)", "unknown object 'rak'"),
        ("(take ?)", "takes 2 arguments"),
        ("(take ? cage)", "no action that fits .* in any state"),
        ("(take ? rack)", "no action that fits .* here"),
        ("(:any)", "lists no action"),
        ("(:any 0.5 (--) (walk bench rack))", "for each action"),
        ("(:any -1 (--) 2 (walk bench rack))", "negative"),
        ("(:any 0 (--))", "all zero"),
        ("(:any (--) 0.5)", "stands before nothing"),
        ("(:any (:seen (free)))", "lists actions"),
        ("(:seen 90 (free))", "from 0 to 1"),
        ("(:seen 0.9 0.8 (free))", "expected '\\('"),
        ("(:seen 0.9 (free) 0.8 (free))", "two confidences"),
        ("(:seen 0.9 (= (glue) 1))", "reading_sd"),
        ("(:event)", "no change"),
        ("(:event 0.9 (free))", "is certain"),
        ("(:event (= bolt wheel))", "cannot set"),
        ("(:event (free) (not (free)))", "both true and false"),
        ('{"action": 3}', "expected text"),
        ('{"acton": "(--)"}', "did you mean 'action'"),
        ('{"seen": {"(free)": 0.9, "(free)": 0.2}}', "given twice"),
        ('{"action": "(--)"', "not JSON"),
    ],
)
def test_an_invalid_line_is_rejected_with_a_message_and_source_location(line, message):
    with pytest.raises(InputError, match=f"^observations:2: .*{message}"):
        recognize(load_workshop_task(), ["(--)", line], complete=True)


@pytest.mark.parametrize(
    ("value", "line"),
    [
        ("(walk bench rack)", "(walk bench rack)"),
        ({"action": ["take", None, "rack"], "id": 7}, "(take ? rack)"),
        ({"any": {"(--)": 0.25, "(walk ? ?)": 1}}, "(:any 0.25 (--) 1 (walk ? ?))"),
        ({"seen": {"(free)": 0.9, "(at rack)": False}}, "(:seen 0.9 (free) (not (at rack)))"),
        ({"event": [["on", "bolt", "yard"], "(free)"]}, "(:event (on bolt yard) (free))"),
    ],
)
def test_json_and_text_observations_parse_identically(value, line):
    parse = load_workshop_task().language.read_observation
    assert parse(json.dumps(value)) == parse(line)


def test_a_confidence_below_one_half_negates_the_literal():
    task = load_workshop_task()
    free_fact = task.facts.index("(free)")
    observation = task.language.read_observation("(:seen 0.25 (free))")
    assert observation == StateSeen(observation.text, (), (free_fact,), flips=((free_fact, 0.25),), partial=True)


@pytest.mark.parametrize("method", ["sips-paper", "prp", "birl", "birl-oracle", "landmarks"])
@pytest.mark.parametrize(
    ("line", "message"), [("(walk a ?)", "unseen arg"), ("(:event (at b))", "events"), ("(:seen .9 (at b))", "confid")]
)
def test_other_methods_reject_uncertain_observations_and_events(method, line, message):
    with pytest.raises(UnsupportedError, match=f"observations:1: .*{message}"):
        recognize(load_ring_task(), [line], method)


def test_replay_and_plots_support_uncertain_observations_and_events():
    task = load_workshop_task()
    lines = ["(:any 0.2 (--) 0.8 (walk ? yard))", "(:event (on bolt yard))"]
    lines += ["(take ? yard)", "(:seen 0.9 (at yard))"]
    states = replay_observations(task, map(task.language.read_observation, lines))
    assert {task.facts[fact] for fact in states[2] - states[0]} == {"(at yard)", "(on bolt yard)"}
    assert Episode(task, recognize(task, lines)).last_step == 4
    lines += ["(:event (on bulb yard))", "(:any (--) (drop bolt rack))", "(take ? rack)"]
    assert Episode(task, recognize(task, lines)).last_step == 7


def test_the_shared_cases(shared_directory):
    directories = sorted((shared_directory / "cases" / "live").iterdir())
    assert directories
    for directory in directories:
        expected = json.loads((directory / "expect.json").read_text())
        options = expected.get("options", [])
        others = options[1:] if "--others" in options else []
        task = load_task(*(directory / name for name in ("domain.pddl", "problem.pddl", "goals.txt")))
        observations = read_observations(task, directory / "observations.txt")
        posteriors = recognize(task, observations, complete="--complete" in options, others=others).posteriors
        assert "top" not in expected or posteriors[-1, expected["top"]] > 0.5, directory.name
        for bound in expected.get("bounds", []):
            values = posteriors[bound["rows"], bound["goal"]]
            assert np.all((bound["least"] <= values) & (values <= bound["most"])), directory.name


def test_an_unreported_event_depends_on_the_partial_flag_and_not_on_the_text():
    task = load_workshop_task()
    observation = task.language.read_observation("(:seen (at bench) (built trolley))")
    assert observation.partial and not task.language.read_observation("(:state (at rack))").partial
    original, renamed = (
        start(task).observe(variant) for variant in (observation, observation._replace(text="from a camera"))
    )
    assert original.diagnostics == renamed.diagnostics and original.diagnostics["outside"] > 0
