"""Events, and the actions of other agents."""

import pytest

from sips_up import InputError, recognize, start
from tests.recognition.enumeration import ExactFilter, ReferenceModel
from tests.recognition.likelihoods.test_perception import AGENT, PRECISE_SETTINGS
from tests.recognition.workshop import GOALS, format_fetch_actions, load_workshop_task, observe_all
from tests.recognition.worlds import load_ring_task
from tests.reference import load_task_from_text

FAN, LAMP = "(built fan)", "(built lamp)"
RELAY_DOMAIN = """(define (domain relay) (:requirements :typing) (:types runner spot)
  (:predicates (at ?r - runner ?s - spot) (lane ?s ?t - spot) (turn ?r - runner)
    (next ?r ?q - runner))
  (:action run :parameters (?r ?q - runner ?s ?t - spot)
    :precondition (and (turn ?r) (next ?r ?q) (at ?r ?s) (lane ?s ?t))
    :effect (and (not (turn ?r)) (turn ?q) (not (at ?r ?s)) (at ?r ?t))))"""
LANES = " ".join(f"(lane s{i} s{i + 1}) (lane s{i + 1} s{i})" for i in range(6))
RELAY_PROBLEM = f"""(define (problem race) (:domain relay)
  (:objects red blue - runner s0 s1 s2 s3 s4 s5 s6 - spot)
  (:init (at red s3) (at blue s3) (turn red) (next red blue) (next blue red) {LANES})
  (:goal (and)))"""


def test_an_event_matches_enumeration():
    task = load_ring_task()
    exact = ExactFilter(ReferenceModel(task, AGENT))
    observer = start(task, agent=AGENT, **PRECISE_SETTINGS)
    before = observer.observe("(walk a b)").posterior
    exact.observe("(walk a b)")
    after = observer.observe("(:event (at e) (not (at b)))").posterior
    assert after == pytest.approx(before, abs=1e-12)
    state, old_weights, exact.weights = frozenset({task.facts.index("(at e)")}), exact.weights, {}
    for (_, *latent_variables, _), weight in old_weights.items():  # the event discards the agent's plan
        exact.weights[state, *latent_variables, ()] = exact.weights.get((state, *latent_variables, ()), 0) + weight
    for line in "(walk e d)", "(walk d c)":
        assert observer.observe(line).posterior == pytest.approx(exact.observe(line), abs=0.01)


@pytest.mark.parametrize("settings", [{}, {"gaps": True}, {"explain": True}, {"agent": "human"}])
def test_an_action_of_another_agent_equals_an_event_with_its_effects(settings):
    task = load_workshop_task(cart=True)
    event = "(:event (on wheel bench) (not (on wheel rack)))"
    action_result, event_result = (
        recognize(task, ["(walk bench yard)", line, "(take plank yard)"], others="cart", **settings)
        for line in ("(cart wheel rack bench)", event)
    )
    assert action_result.posteriors == pytest.approx(event_result.posteriors)
    assert action_result.posteriors[2] == pytest.approx(action_result.posteriors[1])
    assert action_result.posteriors[-1, 1] > 0.7
    assert action_result.diagnostics[1]["outside"] == 1


def test_the_agents_plan_excludes_the_actions_of_other_agents():
    observer = start(load_workshop_task(cart=True), others=["Cart"], explain=True)
    diagnostics = observer.observe("(walk bench rack)").diagnostics
    assert len(diagnostics["plan"]) == 8 and diagnostics["plan_reaches_goal"]
    assert not any("cart" in action for action in [*diagnostics["plan"], *diagnostics["next_actions"]])


def test_parts_delivered_by_other_agents_need_not_be_fetched():
    observations = ["(cart bolt rack bench)", "(cart wheel rack bench)", "(walk bench yard)"]
    assert observe_all(start(load_workshop_task(cart=True), others="cart"), observations)[1] > 0.8


def test_an_inapplicable_action_of_another_agent_implies_missed_steps(caplog):
    lines = ["(cart plank rack bench)", *format_fetch_actions("bolt", "rack")]
    observer = start(load_workshop_task(cart=True), others="cart")
    assert observer.observe(lines[0]).posterior == pytest.approx([0.5, 0.5])
    assert "seem to be missing" in caplog.text
    observe_all(observer, lines[1:])
    assert observer.rest_of_plan(1) == ["(build shelf bolt plank)"]
    with pytest.raises(InputError, match=r"\(on plank rack\) does not hold"):
        recognize(load_workshop_task(cart=True), lines, others="cart", complete=True)


def test_candidate_actions_may_belong_to_the_agent_or_to_other_agents():
    ambiguous_line = "(:any (cart plank yard bench) (walk bench yard))"
    for next_line in "(walk bench rack)", "(take plank yard)":
        observer = start(load_workshop_task(cart=True), others="cart", complete=True)
        assert 0 < observer.observe(ambiguous_line).diagnostics["outside"] < 1
        assert "recovered" not in observer.observe(next_line).diagnostics


def test_a_goal_that_needs_other_agents_is_scored_by_the_agents_own_part(caplog):
    task = load_workshop_task("(built shelf)", FAN, cart=True)
    assert observe_all(start(task, others="cart"), format_fetch_actions("plank", "yard"))[1] < 0.15
    observer = start(task, others="cart")
    assert observe_all(observer, format_fetch_actions("wheel", "rack"))[1] > 0.85
    assert not observer.rest_of_plan(FAN).reaches_goal
    observer.observe("(cart motor cage bench)")
    assert observer.rest_of_plan(FAN) == ["(build fan wheel motor)"]
    assert not caplog.records


def test_actors_may_take_turns():
    task = load_task_from_text(RELAY_DOMAIN, RELAY_PROBLEM, ["(at red s0)", "(at red s6)"])
    observer = start(task, others="blue", complete=True)
    lines = ["(run red blue s3 s4)", "(run blue red s3 s2)", "(run red blue s4 s5)"]
    assert observe_all(observer, lines)[1] > 0.9
    assert observer.rest_of_plan() == ["(run red blue s5 s6)"]


@pytest.mark.parametrize(
    ("others", "message"),
    [("crat", "did you mean 'cart'"), (3, "names of"), (["walk", "take", "drop", "build", "cart"], "none")],
)
def test_invalid_values_of_others_are_rejected(others, message):
    with pytest.raises(InputError, match=message):
        start(load_workshop_task(cart=True), others=others)


@pytest.mark.parametrize("explain", [False, True])
def test_events_make_a_goal_unreachable_and_reachable_again(explain, caplog):
    observer = start(load_workshop_task(), explain=explain, complete=True)
    assert observer.observe("(:event (not (on plank yard)))").posterior == pytest.approx([0.5, 0.5])
    assert observer.unreachable == ["(built shelf)"] and "no plan can reach" in caplog.text
    observer.observe("(:event (on plank rack))")
    assert observer.unreachable == []
    assert observe_all(observer, format_fetch_actions("plank", "rack"))[1] > 0.85
    observer.add_goal("(has wheel)")
    assert observer.unreachable == [] and observer.posterior[1] > 0.8


def test_an_event_sets_a_number():
    observer = start(load_workshop_task(), complete=True)
    observe_all(
        observer,
        [*format_fetch_actions("bolt", "rack"), *format_fetch_actions("wheel", "rack"), "(:event (= (glue) 0))"],
    )
    assert observer.unreachable == list(GOALS)
    with pytest.raises(InputError, match="glue"):
        observer.observe("(build trolley bolt wheel)")
    assert observe_all(observer, ["(:event (= (glue) 1))", "(build trolley bolt wheel)"])[0] > 0.9


@pytest.mark.parametrize("settings", [{}, {"explain": True}, {"agent": "human"}])
def test_an_event_adds_an_atom_that_no_action_can_add(settings):
    lines = ["(walk bench yard)", "(:event (on bulb yard))", *format_fetch_actions("bulb", "yard")[1:]]
    posteriors = recognize(load_workshop_task(*GOALS, LAMP), lines, complete=True, **settings).posteriors
    assert posteriors[2] == pytest.approx(posteriors[1])
    assert posteriors[-1, 2] > 0.6


def test_an_event_changes_a_static_atom():
    observer = start(load_workshop_task(), complete=True)
    observer.observe("(:event (not (aisle bench yard)) (aisle rack yard))")
    with pytest.raises(InputError, match=r"\(aisle bench yard\) does not hold"):
        observer.observe("(walk bench yard)")
    assert observe_all(observer, ["(walk bench rack)", "(walk rack yard)"])[1] > 0.8
    full_state = "(:state (at bench) (free) (on bolt rack) (on wheel rack) (on plank yard))"
    assert "recovered" not in observer.observe(full_state).diagnostics


def test_an_event_changes_a_constant_cost():
    observer = start(load_ring_task("(at c)", "(at e)"))
    observer.observe("(:event (= (length a e) 50))")
    decision_context = observer._tracker.filter.create_decision_context(observer._observer_state.belief.hypotheses[0])
    costs = dict(zip(decision_context.actions, decision_context.costs, strict=True))
    assert costs["(walk a e)"] == pytest.approx(25 * costs["(walk a b)"])
