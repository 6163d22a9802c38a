import math
from collections import Counter, defaultdict

import numpy as np
import pytest

from sips_up import InputError, Simulator, Source, load_task, read_case, read_observations, simulate
from sips_up.agents import Agent, Kind
from sips_up.agents.presets import AGENTS, write_agent
from sips_up.loading import find_true_goal_index
from sips_up.planning.trace import replay_observations
from tests.agents.worlds import MODELS, load_camp_task, load_ferry_task
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM
from tests.planning.references import compute_cost_to_go
from tests.recognition.enumeration import ExactFilter, ReferenceModel
from tests.recognition.worlds import DOMAIN, PROBLEM, load_bundled_task, load_ring_task
from tests.reference import apply_action, find_applicable_actions, is_satisfied, load_task_from_text


def sample_trajectory_frequencies(simulator, goal, sample_count):
    counts = Counter(tuple(simulator.run(goal).actions) for _ in range(sample_count))
    return {actions: count / sample_count for actions, count in counts.items()}


def is_within_sampling_error(frequency, probability, sample_count):
    return (
        abs(frequency - probability) < 4 * math.sqrt(probability * (1 - probability) / sample_count) + 2 / sample_count
    )


@pytest.mark.parametrize("agent", ["optimal", "boltzmann", "bounded"])
@pytest.mark.parametrize(
    "problem", [("block-words", "lamp"), ("doors-keys-gems", "short-cut"), ("taxi", "river")], ids="/".join
)
def test_a_trajectory_replays_to_its_goal_and_repeats_with_its_seed(agent, problem):
    task = load_bundled_task(*problem)
    trajectory = simulate(task, agent, goal=1, seed=3)
    assert trajectory.outcome == "reached"
    assert replay_observations(task, read_observations(task, Source(trajectory.text()))) == trajectory.states
    is_goal_satisfied = [is_satisfied(task, state, task.goals[1]) for state in trajectory.states]
    assert is_goal_satisfied.index(True) == len(trajectory.actions)
    assert simulate(task, agent, goal=task.goal_names[1], seed=3) == trajectory


@pytest.mark.parametrize("overrides", [{}, {"slip_prob": 0.2, "drop_prob": 0.5}])
def test_the_bounded_agent_is_the_one_that_observers_assume(overrides):
    policy = Kind(2, 0.5, 1.0, "goal-count", overrides.get("drop_prob", 0))
    agent = Agent((policy,), overrides.get("slip_prob", 1e-12), 0, 0, 0, respect_costs=False)
    task = load_ring_task("(at d)")
    settings = {"continue_prob": 0.5, "search_noise": 1.0, "heuristic": "goal-count", **overrides}
    simulator = Simulator(task, respect_costs=False, max_steps=2, **settings)
    model, total = ReferenceModel(task, agent), 0
    for actions, frequency in sample_trajectory_frequencies(simulator, 0, 3000).items():
        exact = ExactFilter(model)
        for action in actions:
            exact.observe(action)
        assert is_within_sampling_error(frequency, math.exp(exact.log_likelihood), 3000), actions
        total += math.exp(exact.log_likelihood)
    assert total > 0.99


@pytest.mark.parametrize("temperature", [0, 0.5, 2])
def test_boltzmann_choices_follow_exact_costs_to_go(temperature):
    task = load_ring_task("(at c)")
    costs, weights = [action.cost / 2 for action in task.actions], {}
    paths = [((), task.initial, 1.0)]
    for _ in range(2):
        extended_paths = []
        for names, state, probability in paths:
            successors = {action: apply_action(task, state, action) for action in find_applicable_actions(task, state)}
            q_values = {
                action: costs[action] + compute_cost_to_go(task, next_state, 0, costs)
                for action, next_state in successors.items()
            }
            min_q_value = min(q_values.values())
            weights = {action: math.exp((min_q_value - q) / (temperature or 1e-9)) for action, q in q_values.items()}
            for action, weight in weights.items():
                path_probability = probability * weight / sum(weights.values())
                extended_paths.append(((*names, task.actions[action].name), successors[action], path_probability))
        paths = extended_paths
    expected = defaultdict(float)
    for names, _, probability in paths:
        expected[names] += probability
    frequencies = sample_trajectory_frequencies(
        Simulator(task, "boltzmann", temperature=temperature, max_steps=2), 0, 1500
    )
    assert all(expected[names] > 0 for names in frequencies)
    assert all(
        is_within_sampling_error(frequencies.get(names, 0), probability, 1500)
        for names, probability in expected.items()
    )


@pytest.mark.parametrize("respect_costs", [True, False])
def test_the_optimal_agent_is_optimal_with_conditional_effects_and_free_actions(respect_costs):
    goals = ["(has wax)", "(and (lit wax) (in cellar))", "(and (alarm) (at brass study))"]
    task = load_task_from_text(ADL_DOMAIN, ADL_PROBLEM, goals)
    costs = [action.cost if respect_costs else 1 for action in task.actions]
    simulator = Simulator(task, "optimal", respect_costs=respect_costs)
    for goal in range(3):
        plan_cost = sum(costs[observation.actions[0]] for observation in simulator.run(goal).observations)
        assert plan_cost == compute_cost_to_go(task, task.initial, goal, costs)


@pytest.mark.parametrize("domain", ["block-words", "intrusion-detection", "taxi"])
def test_optimal_plans_are_as_long_as_the_papers(shared_directory, domain):
    for path in sorted((shared_directory / "data/paper" / domain / "optimal").iterdir())[::4]:
        case = read_case(path)
        task = load_task(case.domain, case.problem, case.goals)
        trajectory = simulate(task, "optimal", goal=find_true_goal_index(task, case))
        assert len(trajectory.actions) == len(read_observations(task, case.observations))


@pytest.mark.parametrize("agent", ["optimal", "boltzmann", "bounded"])
def test_every_termination_reason_is_reported_as_an_outcome(agent):
    task = load_ring_task("(at a)", "(road pit a)", "(at pit)")
    runs = [simulate(task, agent, goal=goal, max_steps=2) for goal in range(3)]
    outcomes = [(run.outcome, len(run.actions)) for run in runs]
    assert outcomes == [("reached", 0), ("stuck", 0), ("out of steps", 2)]
    assert Simulator(task, agent).run(2, timeout=-1).outcome == "out of time"


def test_an_agent_with_no_possible_action_is_stuck():
    task = load_task_from_text(DOMAIN, PROBLEM.replace("(at a)", "(at pit)"), ["(at c)"])
    assert {simulate(task, agent).outcome for agent in ("optimal", "boltzmann", "bounded")} == {"stuck"}


def test_noisy_states_flip_at_their_rate_and_do_not_change_the_actions():
    task = load_bundled_task("block-words", "garden")
    noisy = simulate(task, goal=0, flip={"on": 0.2, "*": 0})
    assert noisy.actions == simulate(task, goal=0).actions
    parsed = read_observations(task, Source(noisy.text()))
    assert [observation[1:3] for observation in parsed] == [observation[1:3] for observation in noisy.observations]
    pairs = zip(parsed, noisy.states[1:], strict=True)
    flipped_facts = [task.facts[fact] for observation, state in pairs for fact in state ^ set(observation.true)]
    assert all(fact.startswith("(on ") for fact in flipped_facts)
    trial_count = len(parsed) * sum(fact.startswith("(on ") for fact in task.facts)
    assert is_within_sampling_error(len(flipped_facts) / trial_count, 0.2, trial_count)


@pytest.mark.parametrize("agent", [*AGENTS, *MODELS.values()], ids=[*AGENTS, *MODELS])
def test_any_agent_ends_with_the_goal_that_it_reached(agent):
    task = load_ring_task("(at c)", "(at d)", "(at e)")
    simulator = Simulator(task, agent, fickle_prior=1, goal_change_prob=0.4)
    runs = [simulator.run(1) for _ in range(30)]
    assert {run.goals[0] for run in runs} == {1} < {run.goal for run in runs}
    assert sum(run.outcome == "reached" for run in runs) > 15
    for run in runs:
        assert run.goal == run.goals[-1] and len(run.goals) == len(run.actions)
        assert is_satisfied(task, run.states[-1], task.goals[run.goal]) == (run.outcome == "reached")
        assert [observation.text for observation in read_observations(task, Source(run.text()))] == run.actions
        assert ("changed its goal" in run.text()) == (len(set(run.goals)) > 1)


def test_an_agent_file_gives_the_agent_in_it(tmp_path):
    write_agent(AGENTS["human"], tmp_path / "agent.json")
    task = load_bundled_task("block-words", "lamp")
    by_file, by_name = (simulate(task, agent, max_steps=30) for agent in (tmp_path / "agent.json", "human"))
    assert by_file == by_name


def test_an_agent_achieves_the_reachable_part_of_a_goal_and_then_is_stuck():
    task = load_ring_task("(and (at d) (road pit a))")
    run = simulate(task, hopeless_discount=0.9, patience=3)
    assert run.outcome == "stuck" and run.actions[-3:] == ["(--)"] * 3
    assert run.states[-1] == {task.facts.index("(at d)")}


def test_state_observations_include_numeric_values_with_gaussian_noise():
    task = load_camp_task()
    exact = simulate(task, "optimal", goal=0, reading_sd=0)
    assert exact.numbers[-1] == {"(wood)": 6, "(water)": 0}
    assert "(= (wood) 6)" in exact.observations[-1].text
    run = simulate(task, goal=0, slip_prob=1, max_steps=400, patience=400, reading_sd={"wood": 30})
    parsed = read_observations(task, Source(run.text()))
    assert [observation.numbers for observation in parsed] == [observation.numbers for observation in run.observations]
    simulator, errors = Simulator(task, reading_sd={"wood": 2, "water": 0.01}), defaultdict(list)
    for run in (simulator.run(0) for _ in range(100)):
        for observation, true_values in zip(run.observations, run.numbers[1:], strict=True):
            for (name, value), (_, measurement) in zip(true_values.items(), observation.numbers, strict=True):
                errors[name].append(measurement - value)
    rms_errors = {name: np.sqrt(np.mean(np.square(fluent_errors))) for name, fluent_errors in errors.items()}
    assert rms_errors == pytest.approx({"(wood)": 2, "(water)": 0.01}, rel=0.15)


@pytest.mark.parametrize("agent", ["optimal", "boltzmann", "bounded"])
def test_stochastic_outcomes_are_sampled_and_the_agent_retries(agent):
    task = load_ferry_task(arrival_prob=0.25)
    simulator, attempt_count, arrival_count = Simulator(task, agent), 0, 0
    for run in (simulator.run(1) for _ in range(60)):
        assert run.outcome == "reached"
        for action, before, after in zip(run.actions, run.states, run.states[1:], strict=False):
            attempt_count += action.startswith("(row")
            arrival_count += action.startswith("(row") and before != after
    assert is_within_sampling_error(arrival_count / attempt_count, 0.25, attempt_count)


@pytest.mark.parametrize("agent", ["optimal", "bounded"])
def test_a_durative_action_costs_its_duration(agent):
    domain = """(define (domain trip) (:requirements :durative-actions) (:predicates (home) (away))
      (:durative-action sail :parameters () :duration (= ?duration 9)
        :condition (at start (home)) :effect (and (at start (not (home))) (at end (away))))
      (:durative-action fly :parameters () :duration (= ?duration 2)
        :condition (at start (home)) :effect (and (at start (not (home))) (at end (away)))))"""
    problem = """(define (problem p) (:domain trip) (:init (home)) (:goal (away))
      (:metric minimize (total-time)))"""
    simulator = Simulator(load_task_from_text(domain, problem, ["(away)"]), agent)
    assert sample_trajectory_frequencies(simulator, 0, 20) == {("(fly)",): 1}


def test_without_a_goal_distinct_goals_are_sampled_uniformly():
    simulator = Simulator(load_ring_task("(at b)", "(at b)", "(at b)", "(at e)"), max_steps=0)
    goal_counts = Counter(simulator.run().goal for _ in range(400))
    assert set(goal_counts) == {0, 3}
    assert is_within_sampling_error(goal_counts[3] / 400, 0.5, 400)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "perfect"}, "choose from bounded, optimal, boltzmann, default, paper, human"),
        ({"agent": "human", "temperature": 1}, "belongs to the boltzmann agent"),
        ({"slip_prob": -0.1}, "slip_prob must be a number from 0 to 1"),
        ({"temperature": 1}, "the bounded agent has no setting 'temperature'"),
        ({"agent": "boltzmann", "temperature": np.nan}, "temperature must be a number"),
        ({"continue_prob": 1}, "continue_prob must be a number"),
        ({"goal": 3}, r"an index in \[0, 2\]"),
        ({"goal": "(at e)"}, "not among the candidate goals"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        simulate(load_ring_task(), **settings)
