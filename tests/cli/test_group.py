import ctypes
import signal
import sys
import time
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from sips_up.cli.group import LazyGroup
from sips_up.cli.main import main


@click.command()
@click.pass_obj
def command(action):
    action()


def run_in_group(action, **options):
    group = LazyGroup({"do": (__name__, "")})
    return CliRunner(**options).invoke(group, ["do"], obj=action, catch_exceptions=False)


@ctypes.CFUNCTYPE(None)
def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("outcome", ["goes on", "fails"])
def test_ctrl_c_inside_a_callback_is_not_lost(outcome, request):
    # A shell's background jobs start with Ctrl-C ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))

    def simulate_compilation():
        raise_keyboard_interrupt()
        if outcome == "fails":
            raise RuntimeError("no compiled object yet")
        for _ in range(1000):
            time.sleep(0.01)
        click.echo("went on to the end")

    original_hook = sys.unraisablehook
    result = run_in_group(simulate_compilation)
    assert (result.exit_code, result.stdout, result.stderr.strip()) == (1, "", "Aborted!")
    assert sys.unraisablehook is original_hook


def test_out_of_memory_prints_a_one_line_error():
    result = run_in_group(lambda: bytearray(sys.maxsize // 2))
    assert (result.exit_code, result.stderr) == (1, "Error: out of memory\n")


def test_output_is_utf_8_in_any_locale():
    assert run_in_group(lambda: click.echo("(café γ)"), charset="cp1252").stdout_bytes.decode().split() == [
        "(café",
        "γ)",
    ]


def test_version_is_printed_and_a_misspelt_command_gets_a_suggestion():
    assert version("sips-up") in CliRunner().invoke(main, ["--version"]).stdout
    result = CliRunner().invoke(main, ["infre"])
    assert result.exit_code == 2
    assert "did you mean 'infer'?" in result.stderr
