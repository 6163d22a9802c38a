"""Loading valid domains, problems and goals, and the errors for invalid ones."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sips_up.errors import InputError, UnsupportedError
from sips_up.loading import Source, load_problem, load_task
from sips_up.planning.tasks.task import Action, Condition, Effect
from tests.loading.worlds import (
    ADL_DOMAIN,
    ADL_PROBLEM,
    DOMAIN,
    GOALS,
    PROBLEM,
    get_ground_components,
    load_post_task,
    replace_first,
    replay_plan,
)
from tests.reference import find_applicable_actions, is_satisfied, load_task_from_text

FILES = {"domain": DOMAIN, "problem": PROBLEM, "goals": GOALS}


def load_edited_task(file_key, old, new):
    return load_post_task(**{file_key: replace_first(FILES[file_key], old, new)})


def load_task_with_action(action_text):
    return load_edited_task("domain", "(:action load", f"{action_text} (:action load")


def test_ground_task_has_expected_facts_actions_and_goals():
    task = load_post_task()
    assert task.facts == ("(at ash)", "(at birch)", "(at cedar)", "(held letter)", "(lies letter birch)")
    assert task.initial == {0, 4}
    assert {"(lies crate isle)", "(road ash birch)"} < task.static
    expected_action = Action("(load letter birch)", Condition((1, 4), (3,)), (Effect(Condition(), (3,), (4,)),))
    assert len(task.actions) == 5 and task.actions[-1][:4] == expected_action[:4]
    assert (task.actions[-1].schema, task.actions[-1].arguments) == ("load", ("letter", "birch"))
    assert task.atoms[-1] == ("lies", "letter", "birch")
    assert task.goals == (Condition((3,)), Condition((2,)))


def test_goal_irrelevant_actions_are_not_pruned():
    assert load_post_task(goals=["(at ash)"]).actions == load_post_task().actions
    task = load_task_with_action("(:action idle)")
    assert Action("(idle)", Condition(), (), schema="idle") in task.actions


@pytest.mark.parametrize(
    "transform",
    [
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " ; a (comment\x0c\u2028 ) \ufffd\n\n"),
        lambda text: text.replace(" ", "\t\xa0"),
        lambda text: text.replace(" ?", "?").replace("- ", "-"),
    ],
)
def test_case_whitespace_and_comments_do_not_change_the_task(transform):
    assert get_ground_components(load_post_task(*map(transform, FILES.values()))) == get_ground_components(
        load_post_task()
    )


@pytest.mark.parametrize(
    ("file_key", "old", "new"),
    [
        ("problem", "(:goal (held letter))", "(:goal (and <HYPOTHESIS>))"),
        ("problem", "(:goal (held letter))", "(:goal (>= (hled lettre) 2))"),
        ("problem", "(:goal (held letter))", ""),
        ("problem", "(:domain post)", "(:domain mail)"),
        ("problem", "(at ash)", "(and (at ash) (not (at birch)) (at ash))"),
        ("problem", "ash birch cedar isle", "isle, cedar, birch, ash, ash"),
        ("problem", "(:goal", "(:metric minimize (total-time)) (:goal"),
        ("problem", "(define", DOMAIN + "(define"),
        ("domain", "(:types town parcel)", "(:constants ash) (:types town) (:types parcel - x)"),
        ("domain", "(:types town parcel)", "(:types town object parcel - object)"),
        ("domain", ":strips", ":fluents :durative-actions"),
        ("domain", "(held ?p - parcel))", "(held ?p - (either parcel town)))"),
        ("domain", "(at ?to)))", "(at ?to) (when (= ?to ash) (increase total-cost 3))))"),
        ("goals", "(held letter)", "(:goal (and\n (held letter)))"),
    ],
)
def test_nonstandard_syntax_gives_the_same_task(file_key, old, new):
    assert get_ground_components(load_edited_task(file_key, old, new)) == get_ground_components(load_post_task())


def test_sections_may_come_in_any_order():
    types_section = "(:types town parcel)"
    domain = replace_first(DOMAIN, types_section, "").rstrip()[:-1] + types_section + ")"
    assert get_ground_components(load_post_task(domain)) == get_ground_components(load_post_task())


def test_atoms_of_an_undeclared_predicate_are_dropped_with_a_warning(caplog):
    task = load_edited_task("problem", "(at ash)", "(at ash) (raod ash isle) (raod isle ash)")
    assert get_ground_components(task) == get_ground_components(load_post_task())
    (message,) = caplog.messages
    assert message.startswith("problem.pddl:4:") and "'raod'; did you mean 'road'?" in message


def test_keywords_and_unusual_tokens_are_valid_names():
    replacements = {"town": "number", "ash": "number", "birch": "a-b", "cedar": "a__b", "letter": "7"}
    replacements |= {"held": "max", "lies": "increase", "drive": "domain", "isle": "île", "?to": "?not"}
    files = dict(FILES)
    for old, new in replacements.items():
        files = {key: text.replace(old, new) for key, text in files.items()}
    task = load_post_task(**files)
    assert is_satisfied(task, replay_plan(task, ["(domain number a-b)", "(load 7 a-b)"]), task.goals[0])
    assert len(task.actions) == 5


def test_either_types_and_duplicate_action_names():
    task = load_task_with_action(
        "(:action tag :parameters (?x - (either town parcel)) :precondition (at cedar))"
        "(:action tag :parameters (?x - parcel) :precondition (at ash))"
    )
    tag_actions = task.language.read_observation("(tag crate)").actions
    assert len(tag_actions) == 2 and set(tag_actions) & set(find_applicable_actions(task, task.initial)) == {
        tag_actions[1]
    }
    assert len(task.language.read_observation("(tag isle)").actions) == 1


def test_derived_predicates_may_depend_on_each_other():
    domain = replace_first(
        DOMAIN,
        "(:action load",
        """(:derived (idle) (not (busy)))
           (:derived (busy) (exists (?p - parcel) (held ?p))) (:derived (busy) (at cedar))
           (:action load""",
    )
    task = load_post_task(domain, goals=["(idle)"])
    plans = [], ["(drive ash cedar)"], ["(drive ash birch)", "(load letter birch)"]
    assert [is_satisfied(task, replay_plan(task, plan), task.goals[0]) for plan in plans] == [True, False, False]


def test_disjunctions_compile_to_linearly_many_rules():
    facts = " ".join(f"(p{i}) (q{i})" for i in range(40))
    disjunctions = " ".join(f"(or (p{i}) (q{i}))" for i in range(40))
    domain = f"""(define (domain d) (:predicates {facts})
        (:action set :effect (and {facts})) (:action test :precondition (and {disjunctions})))"""
    task = load_task_from_text(domain, "(define (problem p))", [disjunctions])
    assert (len(task.actions), task.derived_count, len(task.rules)) == (2, 40, 80)


def test_equivalent_goals_have_the_same_id():
    lines = [
        "(held letter), (at ash) ; first",
        "(AND (at ash) (and (held letter) (at ash)))",
        "(exists (?a - town) (at ?a))",
        "(exists (?b - town) (AT ?b))",
        "(held crate)",
        "(at isle)",
        "(road ash birch)",
    ]
    task = load_post_task(goals="\n\n".join(lines))
    assert task.goal_names == ("(held letter), (at ash)", *lines[1:])
    assert task.goal_ids == (0, 0, 1, 1, 2, 3, 4) == load_post_task(goals=lines).goal_ids
    (unreachable_fact,) = task.goals[2].positive
    assert unreachable_fact >= len(task.facts) and all(rule.head != unreachable_fact for rule in task.rules)
    assert task.goals[4] == Condition()
    assert task.language.find_goal_index("(exists (?c - town) (at ?c))") == 2


def test_unreachable_goal_keeps_its_reachable_conjuncts():
    task = load_post_task(goals=["(held crate)", "(held crate) (at cedar)", "(at ash) (not (at ash))"])
    (unreachable_fact,) = task.goals[0].positive
    assert task.goals[1:] == (Condition((2, unreachable_fact)), Condition((unreachable_fact,)))


@pytest.mark.parametrize(
    ("template", "expected_format"),
    [
        ("(and (at ash) <HYPOTHESIS>)", "(at ash) {}"),
        ("(and (<hypothesis>) (at ash))", "(at ash) {}"),
        ("(or (at birch) <HYPOTHESIS>)", "(or (at birch) (and {}))"),
    ],
)
def test_each_goal_replaces_the_hypothesis_placeholder(template, expected_format):
    goals = ["(held letter)", "(at cedar) (held letter)"]
    task = load_post_task(problem=replace_first(PROBLEM, "(held letter)", template), goals=goals)
    assert get_ground_components(task) == get_ground_components(
        load_post_task(goals=map(expected_format.format, goals))
    )
    assert task.goal_names == tuple(goals) and task.goal_place(goals[1]) == 1
    assert get_ground_components(task.copy_with_goals(task.goal_names)) == get_ground_components(task)


def test_load_problem_uses_the_goal_in_the_problem_file():
    assert load_problem(Source(DOMAIN), Source(PROBLEM)).goal_names == ("(held letter)",)
    template = Source(replace_first(PROBLEM, "(held letter)", "<HYPOTHESIS>"), "p")
    with pytest.raises(InputError, match="p:6: the goal is the placeholder"):
        load_problem(Source(DOMAIN), template)


def load_manor_costs(domain=ADL_DOMAIN, problem=ADL_PROBLEM):
    return {action.name: action.cost for action in load_task_from_text(domain, problem, ["(alarm)"]).actions}


def test_action_costs_follow_the_metric():
    costs = load_manor_costs()
    assert [costs[name] for name in ("(walk hall study)", "(take oil hall)", "(ring)")] == [3, 2, 0]
    problem_without_metric = replace_first(ADL_PROBLEM, "(:metric minimize (total-cost))", "")
    assert set(load_manor_costs(problem=problem_without_metric).values()) == {1}
    cost_effects = "(increase (total-cost) (/ 1 4)) (when (damp ?r) (increase (total-cost) 10))"
    costs = load_manor_costs(replace_first(ADL_DOMAIN, "(has ?t) (not (at", f"{cost_effects} (has ?t) (not (at"))
    assert (costs["(take oil hall)"], costs["(take brass cellar)"]) == (2.25, 12.25)


@pytest.mark.parametrize("metric", ["(:metric minimize (total-cost))", ""])
def test_an_action_whose_cost_has_no_value_is_inapplicable(metric):
    problem = replace_first(ADL_PROBLEM, "(:metric minimize (total-cost))", metric)
    task = load_post_task(ADL_DOMAIN, replace_first(problem, "(= (length study) 3)", ""), ["(alarm)"])
    walk_actions = {action.name for action in task.actions if action.schema == "walk"}
    assert walk_actions == {"(walk hall cellar)", "(walk cellar hall)"}
    unmet_precondition = task.language.find_unmet_precondition("(walk hall study)", task.initial)
    assert unmet_precondition == "(defined (length study))"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(length attic) 5", "(length attic) -5", "(walk study attic) costs -5"),
        ("(length attic) 5", "(length hall) 5", "(length hall) is given two values"),
        ("minimize", "minimise", "expected minimize or maximize"),
        ("minimize (total-cost)", "minimize (* (total-cost) (total-time))", "non-linear metrics"),
    ],
)
def test_invalid_costs_and_metrics_are_rejected(old, new, message):
    with pytest.raises(InputError) as raised:
        load_manor_costs(ADL_DOMAIN.replace(old, new), ADL_PROBLEM.replace(old, new))
    assert message in raised.value.cause and raised.value.line


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("(:process leak)", "processes"),
        ("(:event crash)", "events"),
        ("(:constraints (sometime (at ash)))", "trajectory constraints"),
        ("(:constraints (at end (at ash)))", "trajectory constraints"),
        ("(:constraints (preference p (always (at ash))))", "preferences"),
        ("(:durative-action a :duration (= ?duration 1) :effect (increase (total-cost) #t))", "continuous effects"),
        (
            "(:durative-action a :duration (<= ?duration 1) :effect (at end (increase (total-cost) ?duration)))",
            "effects that depend on a duration that the agent chooses",
        ),
        ("(:action a :precondition (preference p (at ash)))", "preferences"),
        ("(:action a :effect (probabilistic (total-cost) (at ash)))", "probabilities that are not"),
        ("(:action a :observe (at ash))", "sensing actions"),
    ],
)
def test_unsupported_feature_is_named_in_the_error(text, feature):
    with pytest.raises(UnsupportedError, match=rf"^domain\.pddl:10: {feature}.* not supported$"):
        load_task_with_action(text)


@pytest.mark.parametrize(
    ("file_key", "old", "new", "line", "message"),
    [
        ("domain", "(at ?to)))", "(at ?to))", 6, "'(:action' is never closed"),
        ("domain", "(road ?from ?to))", "(road ?from ?to)", 6, "'(:action' is never closed"),
        ("domain", "(at ?to)))", "(at ?to))))", 13, "')' closes nothing"),
        ("domain", "(road ?from", "(raod ?from", 8, "predicate 'raod'; did you mean 'road'?"),
        ("domain", "(at ?to)", "(at ?too)", 9, "variable '?too'; did you mean '?to'?"),
        ("domain", "(at ?to)", "(at ?to ?from)", 9, "'at' takes 1 argument, not 2"),
        ("domain", "(at ?to)", "(or (at ?to))", 9, "expected an atom"),
        ("domain", "?to - town", "?to - twon", 7, "type 'twon'; did you mean 'town'?"),
        ("domain", ":effect", ":effects", 9, "did you mean ':effect'?"),
        ("domain", DOMAIN, PROBLEM, 1, "expected a domain but found '(problem round)'"),
        ("domain", DOMAIN, "; nothing", None, "the file is empty"),
        ("domain", "post", "p\0o\0", None, "not UTF-8 text"),
        ("problem", "(road ash cedar)", "(road ash cedra)", 5, "did you mean 'cedar'?"),
        ("problem", "letter birch", "birch letter", 4, "'birch' has type town, not parcel"),
        ("problem", "crate -", "crate Ash -", 2, "'ash' is declared as both town and parcel"),
        ("problem", "(at ash)", "(at ash) (not (at ash))", 4, "both true and false"),
        ("problem", "(at ash)", "(at noon (at ash))", 4, "expected a time but found 'noon'"),
        ("problem", "(held letter))", "(helt letter) <HYPOTHESIS>)", 6, "predicate 'helt'"),
        ("domain", "(:action load", "(:derived (not (a)) (at ash)) (:action load", 10, "derived"),
        ("domain", "(:action load", "(:derived (a) (not (a))) (:action load", 10, "own negation"),
        ("domain", "(at ?to)", "(probabilistic .7 (at ?to) 0.4 ())", 9, "add up to 1.1"),
        ("domain", "(at ?to)", "(increase (totl-cost) 1)", 9, "did you mean 'total-cost'?"),
        ("domain", "(road ?from ?to)", "(> ash 1)", 8, "expected a number but found the object"),
        ("goals", "cedar", "ceder", 2, "object 'ceder'; did you mean 'cedar'?"),
        ("goals", "(held letter)", "(held letter", 1, "'(held' is never closed"),
        ("goals", "(at cedar)", "at cedar", 2, "expected '(' but found 'at'"),
        ("goals", GOALS, "; none\n", None, "the list of goals is empty"),
    ],
)
def test_invalid_input_error_has_file_line_and_message(file_key, old, new, line, message):
    with pytest.raises(InputError) as raised:
        load_edited_task(file_key, old, new)
    error = raised.value
    assert message in error.cause and error.source.startswith(file_key) and error.line == line


def test_files_are_loaded_from_paths_and_missing_file_is_reported(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf; caf\xe9\n" + text.encode())
    assert get_ground_components(load_task(*(tmp_path / name for name in FILES))) == get_ground_components(
        load_post_task()
    )
    with pytest.raises(InputError, match="absent: cannot be read: No such file"):
        load_task(tmp_path / "domain", tmp_path / "problem", str(tmp_path / "absent"))


def load_manor_task():
    return load_problem(Source(ADL_DOMAIN), Source(ADL_PROBLEM))


def test_order_does_not_depend_on_the_hash_seed():
    script = (
        "import sys, pickle, sips_up; files = map(sips_up.Source, sys.argv[1:]);"
        "sys.stdout.buffer.write(pickle.dumps(sips_up.load_problem(*files)))"
    )
    for seed in "12":
        command = [sys.executable, "-c", script, ADL_DOMAIN, ADL_PROBLEM]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed})
        assert get_ground_components(pickle.loads(output)) == get_ground_components(load_manor_task())


def test_loading_on_several_threads():
    loaders = [load_manor_task, load_post_task] * 6
    with ThreadPoolExecutor(6) as executor:
        results = list(executor.map(lambda loader: get_ground_components(loader()), loaders))
    assert results == [get_ground_components(load_manor_task()), get_ground_components(load_post_task())] * 6


def test_importing_the_package_imports_no_library():
    script = (
        "import sys, sips_up; assert 'numpy' not in sys.modules; sips_up.load_task;"
        "assert not {'numba', 'tarski', 'unified_planning'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pddl_text_passed_as_a_path_is_rejected():
    with pytest.raises(InputError, match=r"^a string is taken as a path; pass text as Source"):
        load_task(DOMAIN, PROBLEM, GOALS)
