"""The command group, which imports commands lazily and converts errors to messages and exit codes."""

import io
import logging
import os
import sys
from _thread import interrupt_main
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from threading import Timer
from typing import Any, override

import click

from sips_up.cli.outputs import OutputFile, check_distinct_paths
from sips_up.errors import InputError, SipsError, escape_unprintable, format_suggestion

_INTERRUPT_RETRY_SECONDS = 0.05  # long enough to leave the code that suppressed the KeyboardInterrupt


class _CommandError(click.ClickException):
    """An error that click prints as one line, with unprintable characters escaped, before exiting with `exit_code`."""

    def __init__(self, message: str, exit_code: int) -> None:
        """Store `message` as one line with unprintable characters escaped, and the process's `exit_code`."""
        super().__init__(escape_unprintable(" ".join(message.splitlines())))
        self.exit_code = exit_code  # type: ignore[misc]


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Convert expected exceptions to click errors: exit code 2 for invalid input, and 1 for other failures."""
    try:
        yield
    except SipsError as error:
        raise _CommandError(str(error), 2 if isinstance(error, InputError) else 1) from None
    except click.UsageError as error:
        error.message = escape_unprintable(error.message, keep_spaces=True)  # type: ignore[misc]
        raise
    except BrokenPipeError:
        raise  # click exits without a message
    except OSError as error:
        raise _CommandError(str(error), 1) from None
    except MemoryError:
        raise _CommandError("out of memory", 1) from None


@contextmanager
def _configure_utf8_output() -> Iterator[None]:
    """Set standard output to UTF-8, and flush it on exit so that a write error is reported exactly once."""
    if sys.stdout is None:
        raise SipsError("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):  # our output may be read back as input
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            # Python flushes again at exit, and would print the same error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


class _PrintableFormatter(logging.Formatter):
    """A log formatter that escapes unprintable characters."""

    @override
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Return the formatted `record` with unprintable characters escaped."""
        return escape_unprintable(super().formatMessage(record))


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Write the `sips_up` logger's messages of level INFO and above to standard error within the context."""
    logger, handler = logging.getLogger("sips_up"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _propagate_interrupts() -> Iterator[None]:
    """Make sure that Ctrl-C stops the command.

    Python ignores an exception raised in a finaliser or in a callback from numba's compiler. A
    KeyboardInterrupt that is ignored in this way is raised again a moment later.
    """
    original_hook = sys.unraisablehook
    retry_timers: list[Timer] = []

    def handle_unraisable(unraisable: Any) -> None:
        """Schedule an ignored KeyboardInterrupt to be raised again; pass any other `unraisable` to the old hook."""
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            retry_timers.append(Timer(_INTERRUPT_RETRY_SECONDS, interrupt_main))
            retry_timers[-1].start()
        else:
            original_hook(unraisable)

    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = original_hook
        for timer in retry_timers:
            timer.cancel()
        if retry_timers:  # replaces any error that interrupting the callback caused
            raise KeyboardInterrupt


def _check_arguments(command: click.Command, parent: click.Context, args: list[str]) -> None:
    """Raise `InputError` if `args` repeats a single-valued option of `command`, or has conflicting output paths.

    An output path conflicts if it is the same file as another output or an input. `parent` is the group's context.
    """
    ctx = click.Context(command, parent)
    try:
        values, _, parsed_params = command.make_parser(ctx).parse_args(list(args))
    except click.UsageError:
        return  # click reports it, with the command's usage
    outputs, inputs = {}, []
    for param, count in Counter(parsed_params).items():
        value = values.get(param.name or "")
        is_single_valued = isinstance(param, click.Option) and not (param.multiple or param.is_flag)
        if is_single_valued and count > 1:
            message = f"{param.opts[-1]} takes one value, but is given {count} times"
            raise InputError(f"{message}; run the command once for each")
        if isinstance(param.type, OutputFile) and isinstance(value, str):
            outputs[param.opts[-1]] = value
        else:
            items = value if isinstance(value, list | tuple) else [value]
            inputs += [item for item in items if isinstance(item, str)]
    check_distinct_paths(outputs, inputs)


class LazyGroup(click.Group):
    """A group that imports each command on first use.

    `command_table` maps a command's name to the name of the module that defines `command`, and to its summary.
    """

    def __init__(self, command_table: Mapping[str, tuple[str, str]], **options: Any) -> None:
        """Create a click group from `command_table`, which maps a command's name to (module name, one-line summary)."""
        super().__init__(context_settings={"help_option_names": ["-h", "--help"]}, **options)
        self._command_table = command_table

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._command_table)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`. If it is unknown, fail with a similar name or else return None."""
        if cmd_name in self._command_table:
            return import_module(self._command_table[cmd_name][0]).command
        if not ctx.resilient_parsing and (hint := format_suggestion(cmd_name, self._command_table)):
            ctx.fail(f"no such command '{cmd_name}'{hint}")
        return None

    @override
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Return (name, command, its arguments) for `args`, rejecting repeated options and conflicting output paths."""
        name, command, command_args = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _check_arguments(command, ctx, command_args)
        return name, command, command_args

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands' names and summaries to `formatter`, without importing their modules."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._command_table.items()])

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the group's own `args`, with UTF-8 output and with expected exceptions converted to click errors."""
        with _convert_errors(), _configure_utf8_output():  # --help and --version print from here
            return super().parse_args(ctx, args)

    @override
    def invoke(self, ctx: click.Context) -> Any:
        """Run the command with UTF-8 output and logging to standard error, converting expected errors to exit codes."""
        with _convert_errors(), _configure_utf8_output(), _log_to_stderr(), _propagate_interrupts():
            return super().invoke(ctx)
