"""Adding objects to a running observer, checkpoints after such changes, and observers that share a task."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from unified_planning.io import PDDLReader
from unified_planning.model import Object
from unified_planning.plans import ActionInstance

from sips_up import GoalRecognizer, InputError, recognize, restore, start
from sips_up.planning.space import Space
from sips_up.recognition.tracking.observer_state import MAX_HISTORY_LENGTH
from tests.recognition.workshop import (
    GOALS,
    PROBLEM,
    build_domain,
    create_workshop_task,
    format_fetch_actions,
    load_workshop_task,
    observe_all,
)

STOOL_OBJECTS = "leg - part stool - thing", "(on leg yard) (needs stool bolt leg)"
MIXED_OBSERVATIONS = [
    "(walk bench ?)",
    "(cart wheel rack yard)",
    "(:any 0.6 (take bolt rack) 0.3 (take plank yard) 0.1 (--))",
    "(:event (on bulb rack) (= (glue) 5))",
    "(:seen 0.9 (at bench) 0.99 (on motor yard))",
    "(:event (not (on bulb rack)))",
    "(drop ? bench)",
    "(walk bench yard)",
]


@pytest.mark.parametrize("settings", [{"complete": True}, {"explain": True}, {"agent": "human"}])
def test_adding_objects_preserves_the_posterior(settings):
    task = load_workshop_task()
    observer = start(task, **settings)
    parsed_observation = task.language.read_observation("(walk bench yard)")
    before = observe_all(observer, format_fetch_actions("bolt", "rack"))
    observer.add_objects(*STOOL_OBJECTS)
    assert observer.observe("(:event (free))").posterior == pytest.approx(before)
    assert observer.add_goal("(built stool)")[2] == pytest.approx(1 / 3, abs=0.15)
    assert observe_all(observer, [parsed_observation, *format_fetch_actions("leg", "yard")[1:]])[2] > 0.6
    assert observer.rest_of_plan() == ["(build stool bolt leg)"]


@pytest.mark.parametrize(
    ("objects", "facts", "message"),
    [
        ("bolt - part", "", "an object already"),
        ("", "", "no object"),
        ("leg - prat", "", "did you mean 'part'"),
        ("leg - part", "(onn leg yard)", "did you mean 'on'"),
        ("leg - part", "(on bolt yard)", "no new object"),
        ({"leg": "part"}, ["(at leg)"], "has type part"),
        (["leg"], "", "PDDL text"),
    ],
)
def test_invalid_objects_are_rejected_and_change_nothing(objects, facts, message):
    observer = start(load_workshop_task())
    with pytest.raises(InputError, match=message):
        observer.add_objects(objects, facts)
    assert observer.task is load_workshop_task()


@pytest.mark.parametrize("settings", [{"explain": True}, {"gaps": True}])
def test_a_checkpoint_after_any_observation_continues_identically(settings, tmp_path):
    task, path = load_workshop_task(*GOALS, "(built lamp)", cart=True), tmp_path / "saved"
    observer = start(task, others="cart", **settings)
    for index, line in enumerate(MIXED_OBSERVATIONS):
        if index == 5:
            observer.add_objects(*STOOL_OBJECTS)
            observer.add_goal("(built stool)")
        observer.save(path)
        clones = restore(task, path), copy.deepcopy(observer)
        expected = observer.observe(line).posterior
        for clone in clones:
            assert clone.observe(line).posterior == pytest.approx(expected, abs=1e-9)
            assert clone.observation_count == index + 1


def test_all_observation_types_work_under_a_time_limit():
    result = recognize(load_workshop_task(cart=True), MIXED_OBSERVATIONS, others="cart", time_limit=1e-5)
    assert result.posteriors.sum(axis=1) == pytest.approx(1)
    assert result.diagnostics[1]["hurried"]


def test_the_engine_takes_its_own_actions_objects_and_expressions():
    problem = PDDLReader().parse_problem_string(build_domain(cart=True), PROBLEM)
    built, on, get_object = problem.fluent("built"), problem.fluent("on"), problem.object
    goals = [built(get_object("trolley")), built(get_object("shelf"))]
    with GoalRecognizer(name="sips") as engine:
        online = engine.start(problem, goals, others=problem.action("cart"))
        cart = ActionInstance(problem.action("cart"), [*map(get_object, ["bolt", "rack", "bench"])])
        assert online.observe(cart).posterior == pytest.approx([0.5, 0.5])
        leg = Object("Leg", problem.user_type("part"))
        online.add_objects([leg], [on(leg, get_object("yard"))])
        online.add_goal(on(leg, get_object("bench")))
        assert len(online.remove_goal(goals[0])) == 2
        online.observe("(walk bench yard)")
        take = ActionInstance(problem.action("take"), [leg, get_object("yard")])
        assert online.observe(take).posterior[1] > 0.8


EPISODES = [
    MIXED_OBSERVATIONS[:3],
    format_fetch_actions("wheel", "rack"),
    format_fetch_actions("plank", "yard"),
    ["(drop bolt bench)"] * 3,
]
SETTINGS = {"others": "cart", "explain": True}


@pytest.fixture(scope="module")
def isolated_posteriors():
    return [recognize(create_workshop_task(cart=True), lines, **SETTINGS).posteriors[1:4] for lines in EPISODES]


def test_observers_of_one_task_share_caches_but_not_posteriors(isolated_posteriors):
    observers = [start(load_workshop_task(cart=True), **SETTINGS) for _ in EPISODES]
    other_observer = start(load_workshop_task(cart=True), prior=[1, 9], seed=5, **SETTINGS)
    assert len({id(observer._tracker.filter.planning_cache.space) for observer in (*observers, other_observer)}) == 1
    for step in range(3):
        for observer, lines, expected in zip(observers, EPISODES, isolated_posteriors, strict=True):
            other_observer.observe(lines[step])
            assert np.array_equal(observer.observe(lines[step]).posterior, expected[step])


def test_observers_made_in_one_thread_may_run_in_others(isolated_posteriors):
    observers = [start(load_workshop_task(cart=True), **SETTINGS) for _ in EPISODES]
    main_thread_space = observers[0]._tracker.filter.planning_cache.space

    def run_episode(observer, lines):
        posteriors = [observer.observe(line).posterior for line in lines[:3]]
        assert observer._tracker.filter.planning_cache.space is not main_thread_space
        return posteriors

    with ThreadPoolExecutor(4) as executor:
        assert np.array_equal(list(executor.map(run_episode, observers, EPISODES)), isolated_posteriors)


def test_memory_use_is_constant_once_the_history_is_full():
    observer = start(load_workshop_task(cart=True), others="cart")
    cycle = ["(walk bench ?)", "(cart motor rack yard)", "(walk ? bench)", "(cart motor yard rack)"]
    observer.observe("(cart motor cage rack)")

    sizes = []
    for _ in range(2):
        observe_all(observer, cycle * (MAX_HISTORY_LENGTH // 4))
        sizes.append(len(pickle.dumps(observer)))
    assert sizes[1] < 1.02 * sizes[0]


@pytest.mark.parametrize("settings", [{}, {"explain": True, "time_limit": 1}, {"agent": "human"}, {"shortlist": 2}])
def test_caches_are_freed_without_the_garbage_collector(settings):
    """The collector is triggered by object counts, not bytes, so large arrays in cycles would accumulate."""

    def count_spaces_after_run():
        task = create_workshop_task(*GOALS, "(at yard)", "(at rack)", cart=True)  # more goals than `shortlist=2`
        observer = start(task, others="cart", **settings)
        observe_all(observer, MIXED_OBSERVATIONS)
        observer.suggest()
        del observer
        return sum(type(instance) is Space for instance in gc.get_objects())

    gc.disable()
    try:
        assert count_spaces_after_run() == count_spaces_after_run()
    finally:
        gc.enable()
