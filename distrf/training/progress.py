"""The progress bar and the clock of a fit."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress


def new_bar() -> rich.progress.Progress:
    return rich.progress.Progress(
        "{task.description:<10}",
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        "trees",
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
    )


class Progress:
    """Times each step, tells `listener`, and if `visible` shows it on standard error."""

    def __init__(self, n_trees: int, visible: bool, listener: Callable[..., None]) -> None:
        self._listener = listener
        listener(n_trees=n_trees)
        self.seconds: dict[str, float] = {}
        self._bar = new_bar() if visible else None
        if self._bar:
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
        self._listener(step=name)
        if self._bar:
            self._bar.update(self._task, description=name)
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started

    def show(self, n_trees: int) -> None:
        self._listener(trees=n_trees)
        if self._bar:
            self._bar.update(self._task, completed=n_trees)

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.out(text, highlight=False)
