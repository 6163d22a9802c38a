"""Dask clusters of real processes, all on the loopback interface."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from io import StringIO

import psutil
import pytest
lazy from distributed.comm.core import FatalCommClosedError, connect

from sips_up.errors import InputError, SipsError
from sips_up.evaluation.results_file import read_records
from sips_up.evaluation.suite import run_suite
from tests.evaluation.toy_methods import is_running, strip_timings, wait_until, write_case
lazy from sips_up.parallel.local_cluster import start_local_cluster

distributed = pytest.importorskip("distributed")
pytestmark = [
    pytest.mark.usefixtures("toy_methods"),
    pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals"),
]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start_python_module(stack, arguments, **popen_options):
    process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **popen_options))
    stack.callback(process.kill)
    return process


def test_remote_workers_need_no_access_to_the_case_files(tmp_path, monkeypatch):
    remote_directory, local_directory = tmp_path / "far", tmp_path / "here"
    remote_directory.mkdir()
    for name in [*"abcdefgh", "bug", "once"]:
        write_case(local_directory / "cases" / name, domain=name)
    monkeypatch.chdir(local_directory)
    options = {"noisy": True, "seed": 3, "marker_directory": str(remote_directory)}
    with ExitStack() as stack:
        connection_arguments = ["--scheduler-file", remote_directory / "address.json", *LOOPBACK_OPTIONS]
        popen_options = {"cwd": remote_directory, "stderr": subprocess.DEVNULL}
        scheduler = start_python_module(
            stack, ["distributed.cli.dask_scheduler", "--port", 0, *connection_arguments], **popen_options
        )
        worker_arguments = [
            "distributed.cli.dask_worker",
            "--no-nanny",
            "--nthreads",
            2,
            "--local-directory",
            remote_directory,
        ]
        workers = [
            start_python_module(stack, [*worker_arguments, *connection_arguments], **popen_options) for _ in range(2)
        ]
        with distributed.Client(scheduler_file=str(remote_directory / "address.json"), timeout=180) as client:
            client.wait_for_workers(2, timeout=180)
            address = client.scheduler.address
        remote_records = run_suite("cases", "faulty", scheduler=address, **options)
        assert sorted(process.poll() or 0 for process in workers) == [-signal.SIGKILL, 0]
        assert strip_timings(remote_records) == strip_timings(run_suite("cases", "faulty", **options))
        assert sum("error" in record for record in remote_records) == 1

        with pytest.raises(SipsError, match="lost the connection"):
            run_suite("cases", "counter", scheduler=address, out="out", progress=lambda *_: scheduler.kill())
        assert read_records("out")


def test_a_case_that_kills_local_workers_does_not_affect_other_cases(tmp_path):
    for name in ["a", "b", "fatal", "g"]:
        write_case(tmp_path / "cases" / name)
    records = run_suite(tmp_path / "cases", "faulty", workers=2, noisy=True, marker_directory=str(tmp_path))
    assert "worker died" in records.pop(2)["error"]
    remaining_cases = [record["case"] for record in records]
    assert strip_timings(records) == strip_timings(
        run_suite(remaining_cases, "faulty", noisy=True, marker_directory=str(tmp_path))
    )


def test_ctrl_c_keeps_results_and_leaves_no_process(tmp_path):
    for name in ["a", "b", "stuck"]:
        write_case(tmp_path / "cases" / name)
    results_path = tmp_path / "out"
    planner_pid_path = tmp_path / "planner"
    temp_directory = tmp_path / "scratch"
    temp_directory.mkdir()
    command = ["sips_up", "evaluate", tmp_path / "cases", "--method", "faulty", "--workers", 2]
    with ExitStack() as stack:
        process = start_python_module(
            stack,
            [*command, "--out", results_path, "--set", f"marker_directory={tmp_path}"],
            env={**os.environ, "TMPDIR": str(temp_directory)},
            start_new_session=True,
            # A shell's background job, which a test run may be, ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_until(
            lambda: planner_pid_path.exists() and planner_pid_path.read_text() and len(read_records(results_path)) == 2
        )
        process_tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        hosts = {connection.laddr.ip for member in process_tree for connection in member.net_connections()}
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    assert hosts == {"127.0.0.1"}
    assert process.returncode == 1
    assert "stopped early, with 2" in stderr
    assert "Traceback" not in stderr
    assert "corridor" in stdout
    assert int(planner_pid_path.read_text()) in [member.pid for member in process_tree]
    wait_until(lambda: not any(is_running(member.pid) for member in process_tree), 20)
    assert not list(temp_directory.glob("sips-up-*"))
    partial_records = read_records(results_path)
    resumed_records = run_suite(tmp_path / "cases", "faulty", out=results_path, marker_directory=str(tmp_path))
    assert all(record in resumed_records for record in partial_records)
    assert "error" not in resumed_records[2]


def test_an_address_without_a_scheduler_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr("sips_up.parallel.cluster._CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler at"):
            run_suite(write_case(tmp_path), "counter", scheduler=f"127.0.0.1:{bound_socket.getsockname()[1]}")


def test_local_workers_reject_connections_without_the_cluster_tls_key():
    async def open_connection(port, protocol, security):
        options = security.get_connection_args("client")
        (await connect(f"{protocol}://127.0.0.1:{port}", timeout=0.3, **options)).abort()

    foreign_tls_config = distributed.Security.temporary().get_tls_config_for_role("client")
    original_environment = dict(os.environ)
    with start_local_cluster(1) as client:
        cluster_security, (nanny,) = client.security, client.cluster.workers.values()
        # This client trusts the cluster's certificate, so any rejection comes from the cluster.
        foreign_security = distributed.Security(
            tls_ca_file=cluster_security.tls_ca_file,
            tls_client_cert=foreign_tls_config["cert"],
            tls_client_key=foreign_tls_config["key"],
        )
        for address in (client.scheduler.address, nanny.address, nanny.worker_address):
            port = address.rpartition(":")[2]
            asyncio.run(open_connection(port, "tls", cluster_security))
            for protocol, security in (("tcp", distributed.Security()), ("tls", foreign_security)):
                with pytest.raises((OSError, FatalCommClosedError)):
                    asyncio.run(open_connection(port, protocol, security))
        (worker,) = client.scheduler_info()["workers"].values()
        for port in (client.cluster.scheduler.http_server.port, worker["services"]["dashboard"]):
            with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
                connection.request("GET", "/health")
                assert connection.getresponse().status == 404
    assert dict(os.environ) == original_environment


def test_a_script_needs_no_main_guard_and_is_cleaned_up_after_sigkill(tmp_path):
    for name in ["a", "stuck"]:
        write_case(tmp_path / "cases" / name)
    (temp_directory := tmp_path / "scratch").mkdir()
    (tmp_path / "script.py").write_text(
        "from sips_up.evaluation.suite import run_suite\n"
        "open('starts', 'a').write('x')\n"
        f"run_suite('cases', 'faulty', workers=2, marker_directory={str(tmp_path)!r})"
    )
    planner_pid_path = tmp_path / "planner"
    with ExitStack() as stack:
        options = {"cwd": tmp_path, "env": {**os.environ, "TMPDIR": str(temp_directory)}}
        process = start_python_module(stack, ["script"], stderr=subprocess.DEVNULL, **options)
        wait_until(lambda: planner_pid_path.exists() and planner_pid_path.read_text())
        process_tree = psutil.Process(process.pid).children(recursive=True)
        assert list(temp_directory.iterdir())
        process.kill()
        psutil.Process(int(planner_pid_path.read_text())).kill()  # a method must clean up its own children
    wait_until(lambda: not any(is_running(descendant.pid) for descendant in process_tree), 20)
    assert not list(temp_directory.iterdir())
    assert (tmp_path / "starts").read_text() == "x"


def test_dask_logs_stay_silent_until_the_local_cluster_has_closed(monkeypatch):
    close_cluster, log, logger = distributed.deploy.Cluster._close, StringIO(), logging.getLogger("distributed")

    async def close_and_log(cluster):
        await close_cluster(cluster)
        logger.error("during shutdown")

    monkeypatch.setattr(distributed.deploy.Cluster, "_close", close_and_log)
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(log)])
    with start_local_cluster(1):
        pass
    logger.error("after shutdown")
    assert log.getvalue() == "after shutdown\n"
