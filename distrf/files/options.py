"""What a user can say about how delimited files are written."""

from __future__ import annotations

import codecs
import warnings
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class TextOptions:
    """The fields are the flags that docs/files.md explains."""

    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing: list[str] | None = None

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

    def __hash__(self) -> int:
        return hash((self.decimal, self.thousands, self.date_format, *(self.missing or ())))

    @property
    def decimal_mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")

    def lasting(self) -> dict[str, Any]:
        """Return the flags that a model remembers: those whose absence raises no error."""
        kept = {"missing": self.missing, "thousands": self.thousands}
        return {name: value for name, value in kept.items() if value is not None}

    def for_model(self, lasting: dict[str, Any]) -> TextOptions:
        """Return these options, with the `missing` of a model's `lasting` flags as a default."""
        if lasting.get("thousands") == "." and not (self.thousands or self.decimal):
            warnings.warn(
                "The model was trained with --thousands . so pass that, or --decimal . for files "
                "whose points mark decimals.",
                stacklevel=2,
            )
        return replace(self, missing=self.missing or lasting.get("missing"))
