"""Put the commands together, word their errors and warnings, and clean up on signals."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from distrf import host
from distrf._version import __version__
from distrf.cli import cache, doctor, evaluate, export, hosts, info, jobs, predict, train, tune
from distrf.cli.flags import grouped
from distrf.errors import DistrfError

REPEAT_SECONDS = 1.0  # between two deliveries of a signal that the command has not acted on

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (
    train.train,
    tune.tune,
    evaluate.evaluate,
    predict.predict,
    info.info,
    export.export,
):
    app.command()(grouped(_command))
app.add_typer(jobs.app, name="jobs")
for _starter in (hosts.scheduler, hosts.worker):
    app.command(context_settings=hosts.PASSES_ON)(_starter)
app.command()(doctor.doctor)
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"distrf {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train random forests on GPUs, CPUs and Dask clusters, and predict with them."""


def _redact(text: str) -> str:
    from distrf.locations import redact

    return redact(text)


def _show_warning(message: Warning | str, *_where: Any, **_more: Any) -> None:
    print(f"warning: {_redact(str(message))}", file=sys.stderr)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    warnings.showwarning = _show_warning
    atexit.register(gc.freeze)  # or Python spends half a second on its modules' cycles as it ends
    run_until_signalled(_run_command)


def run_until_signalled(command: Callable[[], object]) -> None:
    """Call `command`. SIGTERM and its like interrupt it as Ctrl-C does, so that it cleans up.

    The process then dies of that signal, as it would have at once.
    """
    received: list[int] = []
    ended = threading.Event()

    def interrupt(number: int, _frame: object) -> None:
        if not received:
            received.append(number)
            threading.Thread(target=repeat, daemon=True).start()
        if not (ended.is_set() or _is_cleaning_up()):
            raise KeyboardInterrupt

    def repeat() -> None:  # Python drops an interrupt that lands in a finalizer or a C callback
        while not ended.wait(REPEAT_SECONDS):
            signal.raise_signal(received[0])

    with host.handling(host.ENDING_SIGNALS, interrupt):
        try:
            command()
        except BaseException:
            if not received:
                raise
        finally:
            ended.set()
        if received:
            gc.collect()  # closes the context managers that were interrupted as they began or ended
            _die_of(received[0])


def _is_cleaning_up() -> bool:
    """Whether this thread is handling an interrupt, or an error that arose while it did."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _die_of(number: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)  # a container's first process outlives the signal


def _run_command() -> None:
    try:
        app(prog_name="distrf")
    except Exception as error:
        if os.environ.get("DISTRF_TRACEBACK"):
            raise
        is_worded = isinstance(error, DistrfError | ImportError | OSError | TypeError | ValueError)
        kind = "" if is_worded else f"{type(error).__name__}: "
        sys.exit(_redact(f"error: {kind}{str(error).strip()}"))
