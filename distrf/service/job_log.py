"""A job's log, which is bounded."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import Any

from distrf.service.records import LogLine

MOST_LINES = 200
MOST_CHARACTERS = 40_000
LINE_CHARACTERS = 10_000


class JobLog:
    """When it is full the oldest steps go first, so that a search's do not push out a warning."""

    def __init__(self, lines: Iterable[Sequence[Any]] = ()) -> None:
        self.lines = [LogLine(*line) for line in lines]

    def add(self, level: str, text: str, at: float | None = None) -> None:
        if len(text) > LINE_CHARACTERS:  # a traceback's start and its end both matter
            text = f"{text[: LINE_CHARACTERS // 2]}\n...\n{text[-LINE_CHARACTERS // 2 :]}"
        lines = self.lines
        if level == "warning" and any(line.text == text for line in lines):
            return
        lines.append(LogLine(lines[-1].number + 1 if lines else 1, at or time.time(), level, text))
        while len(lines) > MOST_LINES or sum(len(line.text) for line in lines) > MOST_CHARACTERS:
            lines.remove(next((line for line in lines[:-1] if line.level == "step"), lines[0]))
