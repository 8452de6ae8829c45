"""A job's log as text."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distrf.service.records import LogLine

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would act on. One user's names and data reach another's screen."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def moment(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds).isoformat(" ", "seconds")


def log_text(lines: Iterable[LogLine]) -> Iterator[str]:
    """Yield each line, and a note wherever some have been dropped."""
    last = 0
    for line in lines:
        if line.number > last + 1:
            yield f"({line.number - last - 1} dropped)"
        yield f"{moment(line.time)}  {line.level:<7}  {printable(line.text)}"
        last = line.number
