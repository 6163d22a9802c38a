"""Invariants that both SIPS methods maintain for any observations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import InputError, recognize, simulate, start
from sips_up.planning.observations import StateSeen
from sips_up.recognition.result import format_json_line
from sips_up.simulation.simulator import sample_state_observation
from tests.recognition.enumeration import observe_full_state
from tests.recognition.filtering.test_exactness import SIMPLE_AGENT
from tests.recognition.worlds import load_bundled_task, load_ring_task

parametrize_methods = pytest.mark.parametrize("method", ["sips", "sips-paper"])
RING_OBSERVATIONS = [
    *(action.name for action in load_ring_task().actions),
    "(walk a pit)",
    "(--)",
    "(:state)",
    "(:seen)",
    "(:state (at pit))",
    "(:state (at a) (at c) (at d))",
    "(:seen (at e) (not (at a)))",
]
VARIANTS = [
    ("sips", {"megabytes": 1}),
    ("sips", {"megabytes": 0, "explain": True, "states": 1, "runs": 1}),
    ("sips", {"agent": SIMPLE_AGENT, "megabytes": 1, "time_limit": 1e-6}),
    ("sips", {"gaps": True, "plans": 3, "megabytes": 1}),
    ("sips", {"gaps": True, "plans": 3, "megabytes": 1, "time_limit": 1e-6, "explain": True}),
    ("sips", {"complete": True, "agent": "human", "megabytes": 1}),
    ("sips-paper", {}),
    ("sips-paper", {"particles_per_goal": 1, "goal_moves": 1, "replan_moves": 1}),
    ("sips-paper", {"resample_below": 2, "goal_moves": 1, "replan_moves": 1}),
]


def is_distribution(values):
    return bool(np.all(values >= 0)) and values.sum() == pytest.approx(1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("method", "options"), VARIANTS)
@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(RING_OBSERVATIONS), min_size=4, max_size=14),
    st.sampled_from([0, 1e-9, 0.05, 0.5]),
    st.sampled_from([None, (1, 0, 0, 1e-300), (0, 0, 0, 1)]),
)
def test_any_observations_give_a_distribution_or_an_input_error(method, options, lines, flip, prior):
    task = load_ring_task("(at a)", "(at d)", "(at pit)", "(road pit a)")
    observer = start(task, method, flip=flip, prior=prior, **options)
    for line in lines:
        try:
            step = observer.observe(line)
        except InputError:
            assert ":" not in line
            continue
        assert is_distribution(step.posterior)
        assert is_distribution(observer.finished())
        assert prior is None or not step.posterior[1:3].any()
        assert "null" not in format_json_line(step.diagnostics)
        assert np.isfinite(observer.log_marginal_likelihood)


def test_a_goal_recovers_after_thousands_of_steps_of_contrary_evidence():
    observer = start(load_ring_task("(at a)", "(at c)"), agent=SIMPLE_AGENT, complete=True)
    for _ in range(2000):
        observer.observe("(--)")
    assert 0 < observer.posterior[1] < 1e-100
    for line in ["(walk a b)", "(walk b c)", *["(--)"] * 120]:
        observer.observe(line)
    assert observer.posterior[1] > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_the_default_method_follows_a_goal_switch(seed):
    task = load_bundled_task("intrusion-detection", "campus")
    first_plan, second_plan = (simulate(task, "optimal", goal=goal, seed=seed).actions for goal in (0, 1))
    observations = first_plan + [action for action in second_plan if action not in first_plan]
    posteriors = recognize(task, observations, seed=seed).posteriors
    assert posteriors[len(first_plan) - 1].argmax() == 0
    assert posteriors[-1].argmax() == 1


@pytest.mark.parametrize("flip", [None, 0.05])
def test_a_tiny_cache_preserves_the_top_goal_and_bounds_memory(flip):
    task = load_bundled_task("block-words", "garden")
    observations = simulate(task, goal=4, slip_prob=0.5, max_steps=150, flip=flip).observations
    observer, sizes = start(task, megabytes=0.1, states=32), []
    for observation in observations:
        observer.observe(observation)
        registry = observer._tracker.filter.planning_cache.space.registry
        hypotheses = observer._observer_state.belief.hypotheses
        sizes.append((registry.usage["nodes"][0], max(len(hypothesis.plans) for hypothesis in hypotheses)))
        assert len(hypotheses) <= 32
    node_counts, plan_counts = np.transpose(sizes)
    assert (np.diff(node_counts) < 0).any()
    assert registry.states.nbytes + registry.nodes.nbytes + registry.edges.nbytes < 2**17
    assert plan_counts.max() < 5000
    assert observer.posterior.argmax() == recognize(task, observations).posteriors[-1].argmax() == 4


@parametrize_methods
@pytest.mark.parametrize("flip", [None, 0.05])
def test_an_error_leaves_the_observer_as_it_was(method, flip):
    task = load_bundled_task("doors-keys-gems", "short-cut")
    trajectory = simulate(task, goal=2, flip=flip)
    invalid_lines = ["(fly)", "(:state (at nowhere))", "(move c1-1 c9-9)", "; only a comment"]
    observer = start(task, method, complete=True)
    expected = recognize(task, trajectory.observations, method, complete=True).posteriors[1:]
    for observation, action, posterior in zip(trajectory.observations, trajectory.actions, expected, strict=True):
        assert observer.observe(observation).posterior.tolist() == posterior.tolist()
        for invalid_line in invalid_lines + ([] if flip else [action]):
            with pytest.raises(InputError):
                observer.observe(invalid_line)


@parametrize_methods
def test_an_unknown_name_in_a_state_is_an_error_with_its_line(method):
    with pytest.raises(InputError, match="observations:2: unknown predicate 'att'"):
        recognize(load_ring_task(), "(--)\n(:state (att a))", method)
    with pytest.raises(InputError, match="observations:3: unknown object 'pot'; did you mean 'pit'"):
        recognize(load_ring_task(), "(--)\n\n(:seen (not (at pot)))", method)


@parametrize_methods
@pytest.mark.parametrize("flip", [None, 0.05])
def test_the_same_seed_reproduces_the_posteriors_and_another_does_not(method, flip):
    task = load_bundled_task("block-words", "lamp")
    observations = simulate(task, goal=3, flip=flip).observations
    first, repeated, reseeded = (recognize(task, observations, method, seed=seed).posteriors for seed in (1, 1, 2))
    assert first.tolist() == repeated.tolist() != reseeded.tolist()


@pytest.mark.parametrize(("method", "flip"), [("sips", 0), ("sips", 0.02), ("sips-paper", 0)])
def test_it_recovers_from_a_state_jump_and_logs_a_warning(method, flip, caplog):
    task, rng = load_bundled_task("block-words", "garden"), np.random.default_rng(0)
    states = simulate(task, "optimal", goal=1).states
    flip_probs = np.full(len(task.facts), flip)
    observations = [sample_state_observation(task, state, flip_probs, rng) for state in states[8:]]
    observations[0] = observations[0]._replace(source="log", line=7)
    result = recognize(task, observations, method, flip=flip, finished=True, complete=True)
    assert result.diagnostics[0]["recovered"]
    assert "log:7: this contradicts every state" in caplog.text
    assert result.posteriors[-1].argmax() == 1
    assert method != "sips" or not any("recovered" in step for step in result.diagnostics[3:])


def test_one_corrupted_state_observation_loses_neither_the_state_nor_the_goal():
    task = load_bundled_task("block-words", "garden")
    observations = [observe_full_state(task, state) for state in simulate(task, "optimal", goal=3).states[1:]]
    observations[6] = StateSeen("(:state)", observations[6].false, observations[6].true)
    result = recognize(task, observations)
    assert result.diagnostics[6]["recovered"]
    assert not any("recovered" in step for step in result.diagnostics[8:])
    assert result.posteriors[-1, 3] > 0.7


@parametrize_methods
def test_an_action_after_misleading_state_observations_is_no_error(method):
    result = recognize(load_ring_task(), ["(:state (at e))", "(ride c pit)", "(--)"], method, flip=0, complete=True)
    assert result.diagnostics[1]["recovered"]
    assert method != "sips" or result.posteriors[-1, 2] > result.posteriors[-2, 2]


@parametrize_methods
def test_a_predicate_that_is_pure_noise_is_uninformative(method):
    task, flip = load_bundled_task("block-words", "lamp"), {"on": 0.5, "*": 0.02}
    observations = simulate(task, goal=2, flip=0).observations
    on_facts = {index for index, fact in enumerate(task.facts) if fact.startswith("(on ")}
    inverted_states = [set(observation.true) ^ on_facts for observation in observations]
    inverted = recognize(task, [observe_full_state(task, facts) for facts in inverted_states], method, flip=flip)
    assert inverted.posteriors == pytest.approx(recognize(task, observations, method, flip=flip).posteriors)
    with pytest.raises(InputError, match="did you mean 'on'"):
        start(task, method, flip={"onn": 0.1})
