"""Put the commands together, and turn errors and warnings into plain messages."""

from __future__ import annotations

import sys
import warnings
from typing import Annotated, Any

import pyarrow
import typer

from distrf._version import __version__
from distrf.cli import cache, doctor, predict, train
from distrf.errors import DistrfError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(train.train)
app.command()(predict.predict)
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


def _show_warning(message: Warning | str, *_where: Any, **_more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="distrf")
    except (DistrfError, OSError, TypeError, ValueError, pyarrow.ArrowException) as error:
        sys.exit(f"error: {str(error).strip()}")
