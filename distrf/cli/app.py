"""Put the commands together, and turn errors and warnings into plain messages."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Annotated, Any

import typer

from distrf._version import __version__
from distrf.cli import cache, doctor, evaluate, export, hosts, info, jobs, predict, train, tune
from distrf.cli.flags import grouped
from distrf.errors import DistrfError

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
    warnings.showwarning = _show_warning
    try:
        app(prog_name="distrf")
    except Exception as error:
        if os.environ.get("DISTRF_TRACEBACK"):
            raise
        is_worded = isinstance(error, DistrfError | ImportError | OSError | TypeError | ValueError)
        kind = "" if is_worded else f"{type(error).__name__}: "
        sys.exit(_redact(f"error: {kind}{str(error).strip()}"))
