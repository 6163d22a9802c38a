import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest
from unified_planning import shortcuts as up
from unified_planning.engines import Engine
from unified_planning.exceptions import UPNoSuitableEngineAvailableException, UPUsageError
from unified_planning.io import PDDLReader
from unified_planning.model import UPState
from unified_planning.plans import ActionInstance, SequentialPlan

import sips_up
from sips_up import GoalRecognizer, InputError, Source, UnsupportedError, load_problem
from sips_up.planning.observations import ActionSeen, StateSeen, WaitSeen
from sips_up.plugin import Conversion, register
from sips_up.recognition import registry
from sips_up.recognition.observer import Observer
from tests.loading.worlds import (
    ADL_DOMAIN,
    ADL_PROBLEM,
    DOMAIN,
    PROBLEM,
    get_ground_components,
    load_post_task,
    replace_first,
    replay_plan,
)
from tests.reference import is_satisfied

PLAN = ["(drive ash birch)", "(load letter birch)"]


class RecordingObserver(Observer):
    """Records its observations, and multiplies the first goal's odds by `factor` at each step."""

    def __init__(self, task, *, factor=2.0, **settings):
        super().__init__(task, **settings)
        self.factor, self.recorded_observations, self.is_closed = factor, [], False

    def update(self, observation):
        self.recorded_observations.append(observation)
        weights = self.prior.copy()
        weights[0] *= self.factor ** len(self.recorded_observations)
        return weights / weights.sum()

    def if_stopped(self):
        return np.eye(len(self.prior))[0]

    def close(self):
        self.is_closed = True


@pytest.fixture
def engine(monkeypatch):
    """Yield the engine of a third-party method, `RecordingObserver`, registered through a mock entry point."""
    monkeypatch.setattr(registry, "_load_entry_points", lambda: {"recording": "anywhere:RecordingObserver"})
    monkeypatch.setattr(registry, "resolve_name", lambda _: RecordingObserver)
    factory = up.get_environment().factory
    for attribute in ("_engines", "_engines_info", "_preference_list"):
        monkeypatch.setattr(factory, attribute, getattr(factory, attribute).copy())
    with GoalRecognizer(name="recording", params={"factor": 3.0}) as engine:
        yield engine


@pytest.fixture(scope="module")
def problem():
    return PDDLReader().parse_problem_string(DOMAIN, PROBLEM)


def create_action_instance(problem, action_name, *object_names):
    return ActionInstance(problem.action(action_name), [problem.object(name) for name in object_names])


def test_every_method_is_an_engine_of_the_factory():
    register()
    register()
    factory = up.get_environment().factory
    for name in registry.list_method_names():
        engine = GoalRecognizer(name=name)
        assert isinstance(engine, Engine) and engine.name == name
        assert engine.is_goal_recognizer() and not engine.is_oneshot_planner()
        assert type(engine) is factory.engine(name) is pickle.loads(pickle.dumps(type(engine)))
        assert factory.preference_list.count(name) == 1
    assert up.OneshotPlanner(name="sips-agent").name == "sips-agent"


def test_a_file_name_is_not_mistaken_for_its_text(engine, problem, tmp_path):
    (path := tmp_path / "seen.txt").write_text("(--)")
    assert len(engine.recognize(problem, problem.goals, path).posteriors) == 2
    for arguments in [(problem.goals, str(path)), (str(path), [])]:
        with pytest.raises(InputError, match="pass Path"):
            engine.recognize(problem, *arguments)


def test_engine_is_selected_by_name_or_problem_kind(problem):
    assert GoalRecognizer().name == GoalRecognizer(problem_kind=problem.kind).name == "sips"
    temporal_kind = problem.kind.clone()
    temporal_kind.set_time("PROCESSES")
    with pytest.raises(UPNoSuitableEngineAvailableException, match="PROCESSES"):
        GoalRecognizer(problem_kind=temporal_kind)
    with pytest.raises(InputError, match="unknown method 'pyperplan'; choose from sips"):
        GoalRecognizer(name="pyperplan")
    assert not up.OneshotPlanner(name="pyperplan").supports(temporal_kind)


def test_batch_recognition_accepts_plans_and_text(engine, problem):
    goals = [problem.fluent("held")(problem.object("letter")), "(at cedar)"]
    plan = SequentialPlan(
        [
            create_action_instance(problem, "drive", "ash", "birch"),
            create_action_instance(problem, "load", "letter", "birch"),
        ]
    )
    original_values = dict(problem.explicit_initial_values)
    result = engine.recognize(problem, goals, plan)
    assert result.goals == ("(held letter)", "(at cedar)") and result.observations == PLAN
    assert result.posteriors[:, 0] == pytest.approx([0.5, 0.75, 0.9])
    assert result.record()["method"] == "recording"
    assert problem.explicit_initial_values == original_values

    result = engine.recognize(problem, goals, "\n".join(PLAN), prior=[1, 3], finished=True)
    assert result.posteriors[:, 0] == pytest.approx([0.25, 0.5, 1])


def test_online_takes_instances_states_and_text(engine, problem):
    observer = engine.start(problem, "(held letter)\n(at cedar)", factor=4.0)
    drive = create_action_instance(problem, "drive", "ash", "birch")
    simulator = up.SequentialSimulator(problem)
    assert observer.observe(drive).posterior == pytest.approx([0.8, 0.2])
    observer.observe(simulator.apply(simulator.get_initial_state(), drive))
    observer.observe("(--)")
    action, state, wait = observer.recorded_observations
    assert isinstance(action, ActionSeen) and isinstance(wait, WaitSeen)
    assert [observer.task.actions[i].name for i in action.actions] == ["(drive ash birch)"]
    assert state == observer.task.language.read_observation("(:state (at birch) (lies letter birch))")
    observer.factor = 1.0
    assert observer.observe("(--)").posterior == pytest.approx([0.5, 0.5])
    with pytest.raises(InputError, match="not int"):
        observer.observe(3)
    engine.destroy()
    assert observer.is_closed


def test_task_is_accepted_instead_of_a_problem(engine, problem):
    task, plan = load_post_task(), [create_action_instance(problem, "drive", "ash", "birch")]
    for arguments in ([plan], [None, plan], [["(HELD letter)", "(at cedar)"], plan]):
        assert engine.recognize(task, *arguments).observations == PLAN[:1]
    assert engine.start(task).task is task
    with pytest.raises(InputError, match="goals differ from those of the Task"):
        engine.recognize(task, ["(at cedar)", "(held letter)"], plan)


def test_sips_posteriors_match_across_batch_online_and_core_apis(problem):
    with GoalRecognizer(name="sips", params={"seed": 1}) as engine:
        batch_posteriors = engine.recognize(problem, load_post_task().goal_names, PLAN).posteriors
        observer = engine.start(problem, load_post_task().goal_names)
        online_posteriors = [observer.observe(line).posterior for line in PLAN]
    assert np.array_equal(batch_posteriors, sips_up.recognize(load_post_task(), PLAN, seed=1).posteriors)
    assert np.array_equal(batch_posteriors[1:], online_posteriors) and batch_posteriors[-1, 0] > 0.5


@pytest.mark.parametrize("metric", ["(:metric minimize (total-cost))", ""])
def test_parsed_problem_grounds_to_the_same_task_as_its_files(engine, metric):
    problem_text = replace_first(ADL_PROBLEM, "(:metric minimize (total-cost))", metric)
    problem = PDDLReader().parse_problem_string(ADL_DOMAIN, problem_text)
    task = engine.start(problem, [problem.goals]).task
    assert get_ground_components(task) == get_ground_components(load_problem(Source(ADL_DOMAIN), Source(problem_text)))


def create_problem_with_unusual_names():
    location_type = up.UserType("Object")
    at = up.Fluent("Not", up.BoolType(), p=location_type)
    free = up.Fluent("is free?", up.BoolType(), p=location_type)
    entry_cost = up.Fluent("total-cost", up.RealType(0, 9), p=location_type)
    light = up.Fluent("light")
    go = up.InstantaneousAction("Go To", X=location_type, x=location_type)
    source, target = go.parameters
    go.add_precondition(up.And(at(source), free(target), up.Not(up.Equals(source, target))))
    go.add_effect(at(source), False)
    go.add_effect(at(target), True)
    flip = up.InstantaneousAction("--")
    flip.add_effect(light, up.Not(light))
    problem = up.Problem("odd")
    for fluent, default in ((at, False), (free, True), (entry_cost, 1), (light, None)):
        problem.add_fluent(fluent, default_initial_value=default)
    uppercase, lowercase, blocked = (up.Object(name, location_type) for name in ("A", "a", "room (3); -x"))
    problem.add_objects([uppercase, lowercase, blocked])
    problem.add_actions([go, flip])
    problem.set_initial_value(at(uppercase), True)
    problem.set_initial_value(free(blocked), False)
    problem.set_initial_value(entry_cost(lowercase), Fraction(5, 2))
    problem.add_quality_metric(up.MinimizeActionCosts({go: 2 * entry_cost(target)}, default=7))
    return problem


def test_python_problem_with_unusual_names_is_converted(engine):
    problem = create_problem_with_unusual_names()
    at, light = problem.fluent("Not"), problem.fluent("light")
    goals = [at(problem.object("a")), at(problem.object("A")), light, light().Iff(False)]
    assert engine.start(problem, goals).posterior == pytest.approx([0.25] * 4)
    conversion = Conversion(problem, goals)
    task = conversion.task
    instances = [conversion.action_instance(i) for i in range(len(task.actions))]
    assert [conversion.action_name(action) for action in instances] == [action.name for action in task.actions]
    costs = {str(instance): action.cost for instance, action in zip(instances, task.actions, strict=True)}
    assert costs == {"Go To(A, a)": 5, "Go To(a, A)": 2, "--": 7}

    go, flip = (
        conversion.action_name(create_action_instance(problem, *tokens)) for tokens in (["Go To", "A", "a"], ["--"])
    )
    for plan, expected in (([go, flip], [1, 0, 1, 0]), ([flip, flip], [0, 1, 0, 1])):
        assert [is_satisfied(task, replay_plan(task, plan), goal) for goal in task.goals] == expected
    with pytest.raises(InputError, match="unknown object 'a'"):  # ambiguous between the objects "A" and "a"
        Conversion(problem, ["(not_1 A)"])

    observation = conversion.observation(UPState(problem.explicit_initial_values, problem))
    assert isinstance(observation, StateSeen) and set(observation.true) == task.initial
    assert task.facts.index("(light)") not in observation.false  # the state gives it no value


def test_problem_kind_checks(engine, problem):
    unsupported_problem = problem.clone()
    unsupported_problem.add_fluent("spare", up.BoolType(), on=up.BoolType(), default_initial_value=False)
    with pytest.raises(UPUsageError, match=r"recording does not support BOOL_FLUENT_PARAMETERS"):
        engine.start(unsupported_problem, ["(at ash)"])
    engine.error_on_failed_checks = False
    with pytest.warns(UserWarning, match="BOOL_FLUENT"), pytest.raises(UnsupportedError):
        engine.start(unsupported_problem, ["(at ash)"])
    engine.skip_checks = True
    with pytest.raises(UnsupportedError, match="parameters of type bool"):
        engine.start(unsupported_problem, ["(at ash)"])


def test_the_online_observer_is_copied_and_pickled_with_its_method(engine, problem):
    observer = engine.start(problem, ["(held letter)", "(at cedar)"])
    observer.observe(create_action_instance(problem, "drive", "ash", "birch"))
    for clone in (copy.deepcopy(observer), pickle.loads(pickle.dumps(observer))):
        step = clone.observe(create_action_instance(problem, "load", "letter", "birch"))
        assert step.posterior == pytest.approx([0.9, 0.1]) and len(observer.recorded_observations) == 1


@pytest.mark.parametrize(
    ("goals", "observations", "message"),
    [
        ([], PLAN, "goals: the list of goals is empty"),
        (["(at ash)", "(at asj)"], PLAN, "goals:2: unknown object 'asj'; did you mean 'ash'?"),
        ([7], PLAN, "a goal must be an expression or PDDL text, not int"),
        (["(at ash)"], [PLAN[0], "(lod)"], "observations:2: unknown action 'lod'"),
    ],
)
def test_invalid_goals_or_observations_are_rejected(engine, problem, goals, observations, message):
    with pytest.raises(InputError) as raised:
        engine.recognize(problem, goals, observations)
    assert str(raised.value).startswith(message)
