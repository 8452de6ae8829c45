"""The progress bar and the clock of a fit."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

import rich.console
import rich.progress


class Progress:
    """Times each step and, if `visible`, shows it on standard error with the trees done."""

    def __init__(self, n_trees: int, visible: bool) -> None:
        self.seconds: dict[str, float] = {}
        self._bar = None
        if visible:
            self._bar = rich.progress.Progress(
                "{task.description:<10}",
                rich.progress.BarColumn(),
                rich.progress.MofNCompleteColumn(),
                "trees",
                rich.progress.TimeElapsedColumn(),
                console=rich.console.Console(stderr=True),
            )
            self._task = self._bar.add_task("", total=n_trees)

    def __enter__(self) -> Progress:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        if self._bar:
            self._bar.update(self._task, description=name)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = time.perf_counter() - started

    def show(self, n_trees: int) -> None:
        if self._bar:
            self._bar.update(self._task, completed=n_trees)
