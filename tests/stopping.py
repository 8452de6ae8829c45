"""Stop a writer before and after each of its calls to the file system."""

import builtins
import contextlib
import errno
import functools
import gc
import io
import os
import signal

import pytest

from distrf.cli import app

WAYS = ["error", "full disk", "ctrl-c", "sigterm"]
_OF_OS = ["open", "mkdir", "fsync", "chmod", "replace", "rename", "remove", "unlink", "rmdir"]
_CALLS = [(builtins, "open"), (io, "open"), *((os, name) for name in _OF_OS)]


class Stopper:
    """Stops the `step`th step under `folder`. A disk that has filled stays full."""

    def __init__(self, folder, way, step):
        self._folder, self._way, self._steps_left = str(folder), way, step
        self.error = None

    @property
    def has_struck(self):
        return self._steps_left < 0

    def run(self, write):
        """Call `write` as a command is called, and check that a signal ends it."""
        deaths = []
        with pytest.MonkeyPatch.context() as patch, _default_ctrl_c():
            patch.setattr(app, "_die_of", deaths.append)
            for module, name in _CALLS:
                patch.setattr(module, name, self._watched(name, getattr(module, name)))
            patch.setattr(gc, "collect", functools.partial(gc.collect, 1))  # all takes long
            try:
                app.run_until_signalled(write)
            except (OSError, ValueError, KeyboardInterrupt) as error:
                self.error = error
        assert deaths == [signal.SIGTERM] * (self.has_struck and self._way == "sigterm")
        was_interrupted = isinstance(self.error, KeyboardInterrupt)
        assert was_interrupted == (self.has_struck and self._way == "ctrl-c")

    def _watched(self, name, call):
        def watched(target, *arguments, **options):
            if name != "fsync" and not str(target).startswith(self._folder):
                return call(target, *arguments, **options)
            mode = arguments[0] if name == "open" and arguments else options.get("mode", "r")
            needs_room = name in ("mkdir", "fsync") or (name == "open" and mode not in ("r", "rb"))
            if self._way == "full disk" and self.has_struck and needs_room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._step()
            result = call(target, *arguments, **options)
            if self._way in ("ctrl-c", "sigterm") and name != "open":
                self._step()
            return result

        return watched

    def _step(self):
        self._steps_left -= 1
        if self._steps_left != -1:
            return
        if self._way in ("ctrl-c", "sigterm"):
            signal.raise_signal(signal.SIGINT if self._way == "ctrl-c" else signal.SIGTERM)
        else:
            number = errno.EIO if self._way == "error" else errno.ENOSPC
            raise OSError(number, os.strerror(number))


def every_step(folder, way):
    """Yield a Stopper for each step, until one has found no step to stop."""
    step = 0
    while True:
        yield (stopper := Stopper(folder, way, step))
        if not stopper.has_struck:
            assert step > 3
            assert stopper.error is None
            return
        step += 1


@contextlib.contextmanager
def _default_ctrl_c():
    """A process that is started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def files_of_at_most(n_bytes):
    """Have the system refuse every write past this size, also those of compiled libraries."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    """Return everything under a folder, hidden or not: files' bytes, and None for folders."""
    return {
        path.relative_to(folder).as_posix(): None if path.is_dir() else path.read_bytes()
        for path in folder.rglob("*")
    }
