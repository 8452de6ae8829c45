"""The flags that say how delimited files are written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from distrf.files.options import TextOptions


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="CSV and TSV files", **more)


@dataclass(frozen=True)
class TextFlags:
    delimiter: Annotated[
        str | None, _option('Between cells; "tab" for a tab. Found by default.', metavar="TEXT")
    ] = None
    quote: Annotated[
        str | None, _option('Round cells; "none" if quotes are just text.', metavar="MARK")
    ] = None
    escape: Annotated[
        str | None, _option("Before a quote inside quotes. Found by default.", metavar="MARK")
    ] = None
    header: Annotated[
        bool | None,
        _option(
            "Whether the first row names the columns. Without one they are column1, column2, ...",
            "--header/--no-header",
        ),
    ] = None
    skip_rows: Annotated[
        int | None, _option("Lines above the table. Found by default.", min=0, metavar="N")
    ] = None
    encoding: Annotated[str, _option("Such as cp1252 or utf-16.", metavar="NAME")] = "utf-8"
    decimal: Annotated[str | None, _option("The decimal mark.", metavar="MARK")] = None
    thousands: Annotated[str | None, _option("The mark between thousands.", metavar="MARK")] = None
    date_format: Annotated[
        str | None, _option("Such as %d/%m/%Y, where dates are ambiguous.", metavar="FORMAT")
    ] = None
    missing: Annotated[
        list[str] | None,
        _option("A spelling of missing, in place of the usual ones. Repeatable.", metavar="TEXT"),
    ] = None

    def options(self) -> TextOptions:
        return TextOptions(**vars(self))
