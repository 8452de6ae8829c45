"""The flags that settle what a delimited file leaves open."""

from __future__ import annotations

import codecs
import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="CSV and TSV files", **more)


@dataclass(frozen=True)
class TextOptions:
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

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is not a known encoding.") from None
        if self.quote not in (None, "none", '"', "'") or self.escape not in (None, "\\", '"', "'"):
            raise ValueError(
                "--quote must be a quote or 'none', and --escape a quote or a backslash."
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, ".", ",", " ", "'") or self.thousands == self.decimal_mark:
            raise ValueError(
                "--thousands must be a point, a comma, a space or an apostrophe, and not the "
                "decimal mark."
            )

    @property
    def decimal_mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")

    def lasting(self) -> dict[str, Any]:
        """Return what a model should remember: the flags whose absence would raise no error."""
        kept = {"missing": self.missing, "thousands": self.thousands}
        return {name: value for name, value in kept.items() if value is not None}

    def for_model(self, lasting: dict[str, Any]) -> TextOptions:
        if lasting.get("thousands") == "." and not (self.thousands or self.decimal):
            warnings.warn(
                "The model was trained with --thousands . so pass that, or --decimal . for files "
                "whose points mark decimals.",
                stacklevel=2,
            )
        return replace(self, missing=self.missing or lasting.get("missing"))
