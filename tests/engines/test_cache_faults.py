"""No fault in the kernel cache fails a kernel, and a damaged entry is mended."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys

import filelock
import pytest
from numba import types

from distrf.engines import cache
from distrf.engines.cpu.compiling import Kernel

DAMAGES = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: b"garbage" * 99,
    "one bit": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this host cannot fork")


def double(number):
    return 2 * number


def use_kernel():
    """Use a tiny kernel as a new process would, and say where its code came from."""
    kernel = Kernel(double, ((types.int64,), (types.float64,)))
    assert (kernel(4), kernel(1.25)) == (8, 2.5)
    return "compiled" if kernel.compile().stats.cache_misses else "loaded"


def exit_code(work, *arguments):
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    child.join()
    return child.exitcode


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTRF_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, damage):
    use_kernel()
    for path in folder.rglob("*.nb?"):
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    for path in folder.rglob("*.lock"):
        path.write_bytes(b"garbage")
    assert [use_kernel(), use_kernel()] == ["compiled", "loaded"]


def test_an_entry_in_anothers_place_is_not_used(folder):
    use_kernel()
    first, second = folder.rglob("*.nbc")
    second.write_bytes(first.read_bytes())
    assert [use_kernel(), use_kernel()] == ["compiled", "loaded"]


@pytest.mark.parametrize("lock", ["a folder", "held for ever"])
def test_a_kernel_is_compiled_and_kept_without_a_lock_that_cannot_be_had(folder, monkeypatch, lock):
    use_kernel()
    (own,) = folder.iterdir()
    for path in list(own.iterdir()):
        path.unlink()
    monkeypatch.setattr(cache, "LOCK_SECONDS", 0)
    if lock == "a folder":
        (own / "double.lock").mkdir()
    with filelock.FileLock(own / ("double.lock" if lock == "held for ever" else "other")):
        assert [use_kernel(), use_kernel()] == ["compiled", "loaded"]


@needs_fork
def test_on_a_full_disk_a_process_compiles_for_itself(folder):
    import resource

    def use_with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        assert [use_kernel(), use_kernel()] == ["compiled", "compiled"]

    assert exit_code(use_with_no_room) == 0
    assert [path.name for path in folder.glob("*/*") if path.suffix != ".lock"] == []
    assert [use_kernel(), use_kernel()] == ["compiled", "loaded"]


def write_until(path, step, fault):
    """Exit with 0 if the writer ends before its call number `step` to the system, else with 1."""
    calls, reached = itertools.count(), []

    def stop(frame, event, function):
        owner = getattr(function, "__module__", None) or type(getattr(function, "__self__", 0))
        is_system = event == "c_call" and ("posix" in str(owner) or "io" in str(owner)[:12])
        if is_system and function.__name__ != "fspath" and next(calls) == step:
            reached.append(step)
            if fault == "SIGTERM":
                signal.raise_signal(signal.SIGTERM)
            raise OSError(errno.ENOSPC, "full") if fault == "full disk" else KeyboardInterrupt

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.setprofile(stop)
    try:
        cache.write(path, b"new" * 9999)
    except KeyboardInterrupt:
        pass
    except OSError:
        os._exit(2)
    os._exit(len(reached))


@needs_fork
@pytest.mark.parametrize("fault", ["exception", "SIGTERM", "full disk"])
def test_a_writer_stopped_at_any_step_leaves_the_old_entry_or_the_new(folder, fault):
    """Both engines keep their kernels through `cache.write`."""
    path, seen = folder / "cuda-kernels" / "entry", set()
    for step in itertools.count():
        cache.clear()
        cache.write(path, b"old")
        if (code := exit_code(write_until, path, step, fault)) == 0:
            break
        assert code != 2, "a full disk was reported as an error"
        seen.add(cache.read(path))
        others = [other for other in path.parent.iterdir() if other != path]
        assert not any(map(cache.read, others))
        assert all(other.name.startswith(".") for other in others)
    assert step > 5
    assert seen | {cache.read(path)} == {b"old", b"new" * 9999}
