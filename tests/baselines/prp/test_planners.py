import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
from unified_planning.engines import PlanGenerationResult, PlanGenerationResultStatus
from unified_planning.environment import get_environment
from unified_planning.plans import SequentialPlan
from up_pyperplan.engine import EngineImpl

from sips_up import InputError, MissingExtraError, SipsError, recognize, start
from sips_up.baselines.prp import planners
from sips_up.baselines.prp.problems import solve_subproblem
from sips_up.baselines.prp.worker import Worker
from sips_up.compilation.clock import read_cpu_seconds
from tests.baselines.references import build_blocks_task, compute_optimal_cost
from tests.evaluation.toy_methods import is_running, wait_until
from tests.loading.worlds import load_post_task


class NonterminatingEngine(EngineImpl):
    def _solve(self, problem, *_):
        Path("temporary-output").touch()
        while True:
            pass


class RaisingEngine(EngineImpl):
    def _solve(self, problem, *_):
        raise RuntimeError("no\nlicence")


class InvalidPlanEngine(EngineImpl):
    def _solve(self, problem, *_):
        status = PlanGenerationResultStatus.SOLVED_OPTIMALLY
        return PlanGenerationResult(status, SequentialPlan([]), "invalid-plan")


class SatisficingEngine(EngineImpl):
    """Weighted A*, under a name for which prp has no configuration."""


@pytest.fixture
def engines(monkeypatch):
    engine_classes = dict(get_environment().factory._engines)
    engine_classes |= {"nonterminating": NonterminatingEngine, "raising": RaisingEngine}
    engine_classes |= {"invalid-plan": InvalidPlanEngine, "satisficing": SatisficingEngine}
    monkeypatch.setattr(get_environment().factory, "_engines", engine_classes)
    return engine_classes


@pytest.fixture(autouse=True, scope="module")
def running_fork_server():
    """Start multiprocessing's helper processes, which last as long as this one."""
    with run_idle_thread(), closing(Worker(solve_subproblem)) as worker, pytest.raises(SipsError):
        worker.call_function((), 30)


@contextmanager
def run_idle_thread():
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture(autouse=True)
def assert_no_leaks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    initial_children = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= initial_children
    assert not list(tmp_path.iterdir())


def test_a_timeout_is_unproven_and_not_a_dead_end(engines, caplog):
    result = recognize(load_post_task(), "(drive ash birch)", "prp", planner="nonterminating", call_limit=0.05)
    assert result.diagnostics[0]["unproven"] == {"best": [0, 1], "fitting": [0, 1]}
    assert result.posteriors[1] == pytest.approx([0.5, 0.5])
    assert "unproven" in caplog.text


def test_satisficing_search_is_the_fallback_after_a_timeout(engines):
    class OptimalTimeoutEngine(NonterminatingEngine):
        def _solve(self, *arguments):
            return (NonterminatingEngine if self._optimal else EngineImpl)._solve(self, *arguments)

    engines["pyperplan"] = OptimalTimeoutEngine
    task = build_blocks_task(goal_count=2)
    diagnostics = recognize(task, "(--)", "prp", planner="pyperplan", call_limit=0.5).diagnostics[0]
    assert diagnostics["unproven"]["best"]
    for goal, cost in zip(task.goals, diagnostics["costs"]["best"], strict=True):
        assert cost >= compute_optimal_cost(task, task.initial, goal)


def test_any_registered_engine_can_be_called(engines):
    diagnostics = recognize(load_post_task(), "(drive ash birch)", "prp", planner="satisficing").diagnostics[0]
    assert diagnostics["costs"] == {"best": [2, 1], "fitting": [2, 3]}


@pytest.mark.parametrize(
    ("planner_name", "message"), [("raising", "raising failed: no licence"), ("invalid-plan", "invalid plan")]
)
def test_a_faulty_planner_is_reported(engines, planner_name, message):
    with pytest.raises(SipsError, match=message):
        start(load_post_task(), "prp", planner=planner_name)


def test_a_missing_planner_gives_the_command_that_installs_it(engines):
    for name in ("fast-downward", "fast-downward-opt", "symk-opt"):
        engines.pop(name, None)
    hint = r'pip install "\.\[fast-downward\]"' if planners._HAS_FAST_DOWNWARD_WHEEL else "has no wheel"
    with pytest.raises(MissingExtraError, match=hint):
        start(load_post_task(), "prp", planner="fast-downward-opt")
    with pytest.raises(MissingExtraError, match=r"how to install its module up_symk$"):
        start(load_post_task(), "prp", planner="symk-opt")
    with pytest.raises(InputError, match="did you mean 'pyperplan'"):
        start(load_post_task(), "prp", planner="piperplan")
    assert recognize(load_post_task(), "(--)", "prp").diagnostics[0]["planner"] == "pyperplan"


def run_in_new_session(command):
    return subprocess.run(command, check=False, start_new_session=True).returncode


def test_planner_subprocesses_are_killed_and_their_cpu_time_is_counted():
    start_time = read_cpu_seconds()
    with closing(Worker(run_in_new_session)) as worker:
        marker = f"while True: {os.getpid()}"
        assert worker.call_function(([sys.executable, "-S", "-c", marker],), 0.2) is None
        assert not [
            process for process in psutil.process_iter(["cmdline"]) if marker in (process.info["cmdline"] or ())
        ]
        assert read_cpu_seconds() + worker.cpu_seconds - start_time >= 0.15
        assert worker.call_function(([sys.executable, "-S", "-c", "pass"],), 30) == 0
        assert worker.cpu_seconds > 0


def test_a_sleeping_call_times_out_and_a_crash_is_reported():
    assert Worker(time.sleep).call_function((60,), 0.02) is None
    with pytest.raises(SipsError, match="without a result"):
        Worker(os._exit).call_function((1,), 30)


def test_an_unclosed_observer_stops_its_worker_when_garbage_collected():
    start(load_post_task(), "prp", planner="pyperplan")


def test_a_parent_with_threads_does_not_fork():
    with run_idle_thread(), closing(Worker(os.getppid)) as worker:
        assert worker.call_function((), 30) != os.getpid()


def write_script(directory, text):
    """Return the command and the environment that run `text` as a script with no main guard."""
    (script := directory / "unguarded.py").write_text(text)
    return [sys.executable, "-W", "error:This process", script], os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[3])
    }


NATIVE_THREAD_SCRIPT = """
import ctypes, numpy
from sips_up.baselines.prp import worker

print(worker._choose_start_method())
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None)
print(worker._choose_start_method())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always spawn")
def test_a_native_thread_prevents_a_fork_unless_it_is_openblas(tmp_path_factory):
    command, environment = write_script(tmp_path_factory.mktemp("script"), NATIVE_THREAD_SCRIPT)
    output = subprocess.check_output(command, env=environment | {"OPENBLAS_NUM_THREADS": "2"}, text=True)
    assert output.split() == ["fork", "forkserver"]


HOST_SCRIPT = """
import multiprocessing, os, time
from sips_up.baselines.prp import worker

worker._choose_start_method = lambda: {start_method!r}
multiprocessing.current_process().daemon = True  # as Dask's workers are
child = worker.Worker(lambda: (os.getpid(), os.getcwd()))
print(*child.call_function((), 30), flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_the_worker_ends_when_its_parent_is_killed(tmp_path_factory, start_method):
    script_directory = tmp_path_factory.mktemp("script")
    script = HOST_SCRIPT.format(start_method=start_method)
    command, environment = write_script(script_directory, script)
    environment["TMPDIR"] = str(script_directory)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as parent:
        pid, directory = parent.stdout.readline().split()
        assert Path(directory).is_dir()
        parent.kill()
    wait_until(lambda: not is_running(int(pid)) and not Path(directory).exists(), 30)


ENGINE_SCRIPT = """
from unified_planning.environment import get_environment
from up_pyperplan.engine import OptEngineImpl
from sips_up import recognize
from sips_up.baselines.prp import worker
from tests.loading import worlds

class UserEngine(OptEngineImpl):
    pass

if {start_method!r} != "fork":
    worker._choose_start_method = lambda: {start_method!r}
assert worker._choose_start_method() == {start_method!r}
get_environment().factory.add_engine("user", __name__, "UserEngine")
print(recognize(worlds.load_post_task(), "(drive ash birch)", "prp", planner="user").diagnostics[0]["costs"])
"""


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_a_worker_has_the_scripts_engine_and_does_not_rerun_it(tmp_path_factory, start_method):
    script = ENGINE_SCRIPT.format(start_method=start_method)
    command, environment = write_script(tmp_path_factory.mktemp("script"), script)
    process = subprocess.run(command, env=environment, text=True, capture_output=True, check=True)
    assert process.stdout == "{'best': [2.0, 1.0], 'fitting': [2.0, 3.0]}\n"
    assert "deadlock" not in process.stderr
