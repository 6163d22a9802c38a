"""More goals than the filter can track: goal weights, active goals and sampled goal sets."""

import copy
import json
from collections import Counter
from dataclasses import replace
from itertools import combinations, pairwise, permutations

import numpy as np
import pytest
from click.testing import CliRunner
lazy from unified_planning.io import PDDLReader

from sips_up import (
    GoalRecognizer,
    GoalSpace,
    InputError,
    Source,
    Subsets,
    UnsupportedError,
    load_task,
    pddl,
    recognize,
    restore,
    simulate,
    start,
)
from sips_up.cli.main import main
from sips_up.planning.space import Space
from sips_up.plots.storyboard import storyboard
from sips_up.recognition.goal_selection import scorer

BLOCKS_FILES = pddl.problem_files("block-words", "garden")[:2]  # the initial towers are nig, ra, d and te
GRAIN_PLAN = [
    "(lift-off n i)", "(lay n)", "(lift-off i g)", "(lay-on i n)", "(lift-off r a)", "(lay r)",
    "(lift a)", "(lay-on a i)", "(lift r)", "(lay-on r a)", "(lift g)", "(lay-on g r)",
]  # fmt: skip
ON_TEMPLATE = "(:each (?a ?b - letter) (and (not (= ?a ?b)) (on ?a ?b)))"
JOBS_DOMAIN = Source("""(define (domain errands) (:requirements :typing :negative-preconditions)
  (:types job actor)
  (:predicates (ready ?j - job) (done ?j - job) (open ?j - job) (boss ?a - actor))
  (:action prepare :parameters (?a - actor ?j - job) :precondition (open ?j) :effect (ready ?j))
  (:action finish :parameters (?a - actor ?j - job) :precondition (and (boss ?a) (ready ?j))
    :effect (done ?j))
  (:action close :parameters (?a - actor ?j - job) :precondition (boss ?a)
    :effect (not (open ?j))))""")
JOBS = [f"(done j{index})" for index in range(30)]
TWO_JOBS_PLAN = ["(prepare ann j3)", "(finish ann j3)", "(prepare ann j17)", "(finish ann j17)"]


def format_word_goal(letters):
    on_atoms = " ".join(f"(on {upper} {lower})" for upper, lower in pairwise(letters))
    return f"(top {letters[0]}) {on_atoms} (base {letters[-1]})"


def load_office_task(goals, init="", open_jobs=range(30)):
    problem = f"""(define (problem day) (:domain errands)
      (:objects ann bob - actor {" ".join(f"j{index}" for index in range(30))} - job)
      (:init (boss ann) {" ".join(f"(open j{index})" for index in open_jobs)} {init}))"""
    return load_task(JOBS_DOMAIN, Source(problem), goals)


def build_pair_goals(job_count):
    return [" ".join(pair) for pair in combinations(JOBS[:job_count], 2)]


def run_observer(task, lines, **settings):
    observer = start(task, **settings)
    for line in lines:
        observer.observe(line)
    return observer


@pytest.fixture(scope="module")
def words_task():
    return load_task(*BLOCKS_FILES, map(format_word_goal, permutations("adegin" + "r", 5)))


@pytest.fixture(scope="module")
def pairs_task():
    return load_office_task(build_pair_goals(20))


@pytest.fixture(scope="module")
def subsets_task():
    return load_office_task(Source("(:subsets 1 12 (:each (?j - job) (done ?j)))"))


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
def test_a_finished_word_ranks_first_among_thousands(words_task, agent):
    result = recognize(words_task, GRAIN_PLAN, agent=agent)
    assert len(result.goals) == 2520
    assert result.posteriors[-1, words_task.goal_place("grain")] > 0.5
    assert result.posteriors.min() > 0  # no goal is excluded
    assert result.posteriors.sum(axis=1) == pytest.approx(1)


def test_gaps_and_state_observations_identify_the_word(words_task):
    assert recognize(words_task, GRAIN_PLAN[1::2], gaps=True, finished=True).posteriors[-1].argmax() == (
        words_task.goal_place("grain")
    )
    run = simulate(words_task.copy_with_goals([format_word_goal("grain")]), "optimal", flip=0.0)
    posterior = recognize(words_task, [observation.text for observation in run.observations]).posteriors[-1]
    assert posterior.argmax() == words_task.goal_place("grain")


def test_with_gaps_all_goals_are_active_if_the_list_is_small_enough(pairs_task, tmp_path):
    observations = TWO_JOBS_PLAN[1::2]
    observer = run_observer(pairs_task, observations, gaps=True)
    all_active = run_observer(pairs_task, observations, gaps=True, shortlist=190)
    assert observer.posterior.tolist() == all_active.posterior.tolist()
    observer.save(tmp_path / "saved")
    (resumed := start(pairs_task, gaps=True)).resume(tmp_path / "saved")
    resumed.add_goal("(done j29)")
    assert len(resumed.filter.task.goals) == 191
    for task, active_count in ((load_office_task(map(" ".join, combinations(JOBS[:20], 3))), None), (pairs_task, 16)):
        assert len(start(task, gaps=True, shortlist=active_count).filter.task.goals) == 16


@pytest.mark.parametrize("extra_goals", [[], build_pair_goals(20), [Subsets(JOBS[1:], 2, 9)]])
def test_the_most_probable_goals_are_keyed_by_label(extra_goals):
    task = load_office_task(["first: (done j0)", "(done j1)", *extra_goals])
    most_probable = run_observer(task, ["(prepare ann j0)", "(finish ann j0)"]).likeliest(10_000)
    assert {"first", "(done j1)"} <= most_probable.keys()
    assert "(done j0)" not in most_probable


def test_the_prior_is_respected_and_a_zero_prior_goal_stays_at_zero(pairs_task):
    prior = np.ones(len(pairs_task.goals))
    (prior[pairs_task.goal_place("(done j3) (done j17)")], prior[pairs_task.goal_place("(done j3) (done j5)")]) = 0, 9
    posteriors = recognize(pairs_task, TWO_JOBS_PLAN[:2], prior=prior).posteriors
    assert posteriors[0] == pytest.approx(prior / prior.sum())
    assert not posteriors[:, prior == 0].any()
    odds = posteriors[-1, prior == 9] / posteriors[-1, pairs_task.goal_place("(done j3) (done j6)")]
    assert odds == pytest.approx(9, rel=0.3)


def test_a_goal_switch_reactivates_an_inactive_goal(pairs_task):
    lines = [f"({schema} ann j{job})" for job in (1, 2, 8, 9) for schema in ("prepare", "finish")]
    posteriors = recognize(pairs_task, lines).posteriors
    assert posteriors[4].argmax() == pairs_task.goal_place("(done j1) (done j2)")
    assert posteriors[-1, pairs_task.goal_place("(done j8) (done j9)")] > 0.1


def test_finishing_and_waiting_are_evidence_for_satisfied_goals(subsets_task):
    goal = "(and (done j17) (done j3))"
    observer = run_observer(subsets_task, TWO_JOBS_PLAN)
    before = observer.likeliest(50)[goal]
    assert observer.summarize_goals(1, finished=True).top_goals[goal] > max(before, 0.7)
    observer.observe("(--)")
    assert observer.likeliest(1)[goal] > before


def test_explain_preserves_the_posterior_and_any_goal_has_a_plan(pairs_task):
    unexplained, explained = (recognize(pairs_task, TWO_JOBS_PLAN, explain=explain) for explain in (False, True))
    assert explained.posteriors == pytest.approx(unexplained.posteriors)
    assert next(iter(explained.diagnostics[2]["next_actions"])) == "(finish ann j17)"
    assert explained.diagnostics[2]["plan"] == ["(finish ann j17)"]
    assert explained.diagnostics[-1]["no_listed_goal"] < 0.3
    observer = run_observer(pairs_task, TWO_JOBS_PLAN)
    plan = observer.rest_of_plan("(done j3) (done j11)")
    assert plan.reaches_goal
    assert [step.split()[-1] for step in plan] == ["j11)", "j11)"]


def test_a_helper_is_advised_and_its_steps_are_no_evidence(pairs_task):
    observer = run_observer(pairs_task, TWO_JOBS_PLAN[:2], others="bob")
    before, suggestions = observer.posterior, observer.suggest()
    assert observer.suggest("(done j3) (done j11)")[0].action == "(prepare bob j11)"
    assert len(suggestions.question.likelihoods(True)) == len(before)
    assert observer.observe("(prepare bob j25)").posterior == pytest.approx(before, rel=1e-6)
    yes_goals = list(suggestions.question.goals)
    assert observer.weigh(suggestions.question.likelihoods(True))[yes_goals].sum() > 2 * before[yes_goals].sum()


def test_weigh_applies_bayes_rule_to_inactive_goals_too(pairs_task):
    observer = run_observer(pairs_task, TWO_JOBS_PLAN[:2])
    likelihoods = np.random.default_rng(0).random(len(pairs_task.goals))
    expected = observer.posterior * likelihoods
    assert observer.weigh(likelihoods) == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize("goal_count", [100, 150])
def test_an_added_goal_gets_the_same_posterior_as_if_listed_from_the_start(goal_count):
    goals, added_goal = build_pair_goals(17)[:goal_count], "(done j3) (done j17)"
    observer = run_observer(load_office_task(goals), TWO_JOBS_PLAN)
    before = observer.posterior
    expected = run_observer(load_office_task([*goals, added_goal]), TWO_JOBS_PLAN).posterior
    # Rounding in the prior decides which of several equally probable goals are active.
    assert observer.add_goal(added_goal) == pytest.approx(expected, abs=2e-3)
    assert observer.remove_goal(added_goal) == pytest.approx(before, abs=2e-3)


@pytest.mark.parametrize("fixture_name", ["pairs_task", "subsets_task"])
def test_checkpoints_copies_and_restarts_give_the_same_answers(fixture_name, request, tmp_path):
    task = request.getfixturevalue(fixture_name)
    observer = run_observer(task, TWO_JOBS_PLAN[:2], explain=True)
    observer.weigh(np.arange(len(task.goal_names)) + 20.0)
    observer.save(tmp_path / "saved")
    clones = [restore(task, tmp_path / "saved"), copy.deepcopy(observer)]
    for line in TWO_JOBS_PLAN[2:]:
        expected = observer.observe(line)
        for clone in clones:
            assert clone.observe(line).posterior == pytest.approx(expected.posterior)
            assert clone.marginals == pytest.approx(observer.marginals)
    observer.restart()
    assert observer.observe(TWO_JOBS_PLAN[0]).posterior == pytest.approx(
        run_observer(task, TWO_JOBS_PLAN[:1]).posterior
    )


def test_resume_rejects_a_checkpoint_with_a_different_shortlist(pairs_task, tmp_path):
    start(pairs_task, shortlist=8).save(path := tmp_path / "checkpoint")
    with pytest.raises(InputError, match=r"other options: shortlist$"):
        start(pairs_task).resume(path)


def test_events_and_new_objects_preserve_the_marginals(subsets_task):
    observer = run_observer(subsets_task, TWO_JOBS_PLAN[:2])
    before = observer.marginals["(done j3)"]
    observer.observe("(:event (done j9))")
    observer.add_objects("j30 - job", "(open j30)")
    assert observer.marginals["(done j3)"] == pytest.approx(before, abs=0.05)
    observer.add_goal("(done j30)", 0.1)
    observer.remove_goal("(done j5)")
    for line in ("(prepare ann j30)", "(finish ann j30)"):
        observer.observe(line)
    assert observer.marginals["(done j5)"] == 0
    assert next(iter(observer.likeliest())) == "(done j30)"


def test_unreachable_goals_are_reported_and_not_favoured(caplog):
    task = load_office_task(build_pair_goals(20), open_jobs=range(1, 30))
    observer = run_observer(task, TWO_JOBS_PLAN[:2])
    assert len(observer.unreachable) == 19
    assert "and 14 more" in caplog.text
    unreachable_goal, reachable_goal = (task.goal_place(f"(done j3) (done j{job})") for job in (0, 1))
    assert observer.posterior[unreachable_goal] < 1.5 * observer.posterior[reachable_goal]


def test_a_hidden_initial_state_is_inferred_with_many_goals():
    task = load_office_task(build_pair_goals(20), "(oneof (open j3) (open j4))", set(range(30)) - {3, 4})
    observer = run_observer(task, TWO_JOBS_PLAN)
    assert observer.query("(open j4)") < 0.05
    assert observer.posterior.argmax() == task.goal_place("(done j3) (done j17)")


@pytest.mark.parametrize("gaps", [False, True])
def test_temporal_goals_are_scored_for_selection_too(gaps):
    template = "(sometime (and (done j{}) (sometime (ready j{}))))"
    goals = [
        f"(sometime-before (done j{second}) (done j{first})) (done j{second})"
        for first, second in permutations(range(12), 2)
    ]
    task = load_office_task([*goals, template.format(20, 21)])
    lines = [f"({schema} ann j{job})" for job in (7, 2) for schema in ("prepare", "finish")]
    posterior = recognize(task, lines, gaps=gaps, finished=True).posteriors[-1]
    assert task.goal_names[posterior.argmax()] == "(sometime-before (done j2) (done j7)) (done j2)"


def test_utterances_update_inactive_goals(pairs_task, subsets_task):
    utterance = '(:said "I have to finish j13")'
    posterior = run_observer(pairs_task, [utterance], explain=True).posterior
    is_mentioned = np.array(["j13)" in name for name in pairs_task.goal_names])
    assert posterior[is_mentioned].min() > 1.5 * posterior[~is_mentioned].max()
    marginals = run_observer(subsets_task, [utterance, "(--)"]).marginals
    assert max(marginals, key=marginals.get) == "(done j13)"


def test_under_a_time_limit_the_goal_scorer_alone_identifies_the_goal(pairs_task):
    result = recognize(pairs_task, TWO_JOBS_PLAN, time_limit=1e-6)
    assert result.posteriors[-1].argmax() == pairs_task.goal_place("(done j3) (done j17)")


def test_sampled_subsets_give_the_same_marginals_as_the_full_list():
    space = Subsets(JOBS, 1, 3)
    subsets = [subset for size in (1, 2, 3) for subset in combinations(JOBS, size)]
    size_counts = Counter(map(len, subsets))
    listed_result = recognize(
        load_office_task([(" ".join(subset), 1 / size_counts[len(subset)]) for subset in subsets]), TWO_JOBS_PLAN
    )
    expected = listed_result.posteriors @ np.array([[job in subset for job in JOBS] for subset in subsets])
    sampled_result = recognize(load_office_task(space), TWO_JOBS_PLAN)
    assert np.transpose(list(sampled_result.marginals.values())) == pytest.approx(expected, abs=0.05)
    assert sampled_result.goals[0] == "(and (done j3) (done j17))"
    top_probability = sampled_result.posteriors[-1, 0] * sampled_result.coverage[-1]
    assert top_probability == pytest.approx(listed_result.posteriors[-1].max(), abs=0.1)
    parsed_result = recognize(load_office_task(Source(f"(:subsets 1 3 {' '.join(JOBS)})")), TWO_JOBS_PLAN)
    assert np.transpose(list(parsed_result.marginals.values())) == pytest.approx(expected, abs=1e-6)


def test_among_a_billion_subsets_achieved_atoms_are_probable_and_initial_ones_are_not():
    task = load_task(*BLOCKS_FILES, Source(f"(:subsets 1 8 {ON_TEMPLATE})"))
    assert task.sets.spaces[0].count > 1e9
    marginals = recognize(task, GRAIN_PLAN[:10]).marginals
    assert np.mean([probabilities[0] for probabilities in marginals.values()]) == pytest.approx(4.5 / 56, rel=0.1)
    assert min(marginals[atom][-1] for atom in ("(on i n)", "(on a i)")) > 0.5
    assert max(marginals[atom][-1] for atom in ("(on t e)", "(on d t)", "(on n i)")) < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_subsets_are_sampled_with_their_proposal_probabilities(seed):
    rng = np.random.default_rng(seed)
    space = Subsets(list("abcdef"), 1 + seed, 4)
    members, priors, proposals = space.sample_goals(60_000, rng.uniform(0.05, 0.9, 6), rng)
    subsets, first_indices, counts = np.unique(members, axis=0, return_index=True, return_counts=True)
    assert len(subsets) == space.count
    assert counts / len(members) == pytest.approx(proposals[first_indices], abs=0.006)
    assert (priors[first_indices].sum(), proposals[first_indices].sum()) == pytest.approx((1, 1))


class ConsecutiveJobs(GoalSpace):
    """Sets of three consecutive jobs, with a prior that increases with the first job's index."""

    formulas = JOBS
    draws = 60

    def prior(self, goal):
        return 1 + min(map(JOBS.index, goal))

    def propose(self, promise, rng):
        weights = np.array([sum(promise[job] for job in JOBS[i : i + 3]) for i in range(28)]) + 0.1
        first_index = rng.choice(28, p=weights / weights.sum())
        return JOBS[first_index : first_index + 3], weights[first_index] / weights.sum()


def test_a_custom_goal_space_is_importance_weighted_to_its_prior():
    lines = ["(prepare ann j4)", "(finish ann j4)", "(prepare ann j5)"]
    listed_task = load_office_task([(" ".join(JOBS[i : i + 3]), 1 + i) for i in range(28)])
    final_posteriors = [recognize(listed_task, lines, shortlist=16, seed=seed).posteriors[-1] for seed in range(6)]
    observer = run_observer(load_office_task(ConsecutiveJobs()), lines)
    expected = np.mean(final_posteriors, axis=0)[4:7].sum()
    assert observer.marginals["(done j6)"] == pytest.approx(expected, abs=0.04)


def test_an_invalid_goal_space_is_named_in_the_error():
    class Faulty(ConsecutiveJobs):
        def propose(self, promise, rng):
            return ["(done j99)"], 1.0

    with pytest.raises(InputError, match=r"Faulty.propose gave \(done j99\)"):
        start(load_office_task(Faulty()))
    Faulty.propose = lambda *_: JOBS[:2]
    with pytest.raises(InputError, match="and its probability"):
        start(load_office_task(Faulty()))
    with pytest.raises(InputError, match="an instance"):
        load_office_task(Faulty)


def test_methods_that_need_a_goal_list_reject_a_goal_space(subsets_task):
    with pytest.raises(UnsupportedError, match="too many to list"):
        start(subsets_task, "sips-paper")
    with pytest.raises(UnsupportedError, match="too many"):
        simulate(subsets_task)


def test_scorer_features_match_a_hand_computed_step():
    """The step (lay-on i n) is correct for "din", premature for "ind", and irrelevant to "dra"."""
    task = load_task(*BLOCKS_FILES, [format_word_goal("din"), format_word_goal("ind"), format_word_goal("dra")])
    literal_goals, goals = scorer.decompose_into_literals(task.goals)
    space = Space(replace(task, goals=literal_goals))
    states = [space.initial]
    for name in GRAIN_PLAN[:4]:
        states.append(space.find_successor(states[-1], task.language.read_observation(name).actions))
    features = scorer.compute_features(scorer.StepAnalyzer(space, goals, 0)(*states[-2:]), goals)
    features_by_name = dict(zip(scorer.FEATURE_WEIGHTS, features.T.tolist(), strict=True))
    assert features_by_name["unplanned"][:2] == [0, 0]
    assert features_by_name["secured"] == [1, 0, 0]
    assert features_by_name["threats"] == [0, 2, 0]  # (on i n) and (top i)
    assert features_by_name["head_start"] == [0, 1, 2]  # lifting d undoes (top d)
    assert features_by_name["unmet"] == pytest.approx(np.log([3, 4, 2]))


def test_a_long_run_shows_its_progress(monkeypatch, tmp_path):
    monkeypatch.setattr("sips_up.cli.commands.infer._PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setattr("sips_up.cli.progress._LOG_INTERVAL_SECONDS", -1)
    (observations_path := tmp_path / "seen").write_text("\n".join(GRAIN_PLAN[:3]))
    files = *pddl.problem_files("block-words", "garden"), observations_path
    assert "2 of 3 done" in CliRunner().invoke(main, ["infer", *map(str, files)]).stderr


def test_the_engine_takes_a_space():
    problem = PDDLReader().parse_problem(*map(str, BLOCKS_FILES))
    expression = problem.fluent("on")(problem.object("i"), problem.object("n"))
    space = Subsets([expression, "(on n i)", "(on a d)", "(top g)"], 1, 2)
    with GoalRecognizer() as engine:
        online = engine.start(problem, space)
        for line in GRAIN_PLAN[:4]:
            online.observe(line)
        assert online.marginals["(on i n)"] > 0.6 > online.marginals["(on n i)"]


@pytest.mark.parametrize(("true_goal", "min_probability"), [("(on i n)", 0.01), ("(on d t) (on g e)", 0)])
def test_a_case_may_name_a_set_that_is_not_listed(true_goal, min_probability, tmp_path):
    texts = (
        *(path.read_text() for path in BLOCKS_FILES),
        f"(:subsets 1 3 {ON_TEMPLATE})",
        "\n".join(GRAIN_PLAN[:4]),
        true_goal,
    )
    for name, text in zip(["domain.pddl", "template.pddl", "hyps.dat", "obs.dat", "real_hyp.dat"], texts, strict=True):
        (tmp_path / name).write_text(text)
    record = json.loads(CliRunner().invoke(main, ["infer", str(tmp_path), "--json"]).stdout)
    assert record["goals"][record["true_goal"]] == true_goal
    assert min_probability <= record["posteriors"][-1][record["true_goal"]] <= 100 * min_probability
    draw_result = CliRunner().invoke(main, ["draw", str(tmp_path), "--out", str(tmp_path / "sets.svg")])
    assert draw_result.exit_code == 0


@pytest.mark.parametrize("max_size", [2, 8])
def test_a_storyboard_of_sets_shows_their_marginals(max_size):
    task = load_office_task([f"(:subsets 1 {max_size} {' '.join(JOBS)})"])
    result = recognize(task, TWO_JOBS_PLAN)
    panel = storyboard(task, result).axes[-1]
    assert result.marginals["(done j17)"][-1] in [line.get_ydata()[-1] for line in panel.lines]
    assert "part of the goal" in panel.get_ylabel()


def test_cases_are_simulated_for_a_set_that_is_not_listed(tmp_path):
    (goals_path := tmp_path / "goals").write_text(f"mine: (on g i)\n(:subsets 1 8 {ON_TEMPLATE})")
    command = ["simulate", *map(str, BLOCKS_FILES), "--goals", str(goals_path), "--out", str(tmp_path)]

    def run_simulate(goal, seed):
        return CliRunner().invoke(main, [*command, "--goal", goal, "--seed", seed])

    case = run_simulate("(and (on i n) (on a d))", "0").stdout.strip()
    record = json.loads(CliRunner().invoke(main, ["infer", case, "--json", "--finished"]).stdout)
    assert record["marginals"]["(on i n)"][-1] > 0.5 < record["marginals"]["(on a d)"][-1]
    case = run_simulate("mine", "1").stdout.strip()
    record = json.loads(CliRunner().invoke(main, ["infer", case, "--json"]).stdout)
    assert record["labels"][record["true_goal"]] == "mine"
    assert "  mine\n" in CliRunner().invoke(main, ["infer", case, "--finished"]).stdout
    assert "not among the candidate goals" in run_simulate("(top g)", "2").stderr


def test_the_command_line_shows_marginals(tmp_path):
    (goals_path := tmp_path / "goals").write_text(f"(:subsets 1 8 {ON_TEMPLATE})")
    (observations_path := tmp_path / "seen").write_text("\n".join(GRAIN_PLAN[:8]))
    arguments = ["infer", *map(str, (*BLOCKS_FILES, goals_path))]
    outputs = [
        CliRunner().invoke(main, [*arguments, *options], input=observations_path.read_text()).stdout
        for options in ([str(observations_path)], ["-"], [str(observations_path), "--json"], ["-", "--json"])
    ]
    assert outputs[0] == outputs[1]
    assert "The likeliest of 56 formulas" in outputs[0]
    record, last_record = json.loads(outputs[2]), json.loads(outputs[3].splitlines()[-1])
    assert last_record["marginals"] == {
        formula: probabilities[-1] for formula, probabilities in record["marginals"].items()
    }
    assert last_record["goals"] == record["goals"][: len(last_record["goals"])]
    assert np.sum(record["posteriors"], axis=1) == pytest.approx(1)
