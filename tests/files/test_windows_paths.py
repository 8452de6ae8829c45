"""Writing under the rules of Windows, as nearly as another host can apply them."""

import errno
import ntpath
import os
import signal
import types

import pytest

import distrf
from distrf import locations
from distrf.files import writing
from tests.problems import FEATURES, customers


@pytest.fixture
def windows_paths(monkeypatch):
    r"""Spell paths as a process on Windows does whose working directory is C:\work."""

    def in_full(path):
        return ntpath.normpath(ntpath.join(r"C:\work", path))

    path = types.SimpleNamespace(**vars(ntpath) | {"abspath": in_full, "realpath": in_full})
    windows = types.SimpleNamespace(**vars(os) | {"path": path, "sep": "\\"})
    monkeypatch.setattr(locations, "os", windows)
    monkeypatch.setattr(writing, "os", windows)


@pytest.mark.parametrize(
    ("location", "path"),
    [
        (r"models\a", "C:/work/models/a"),
        ("D:\\lake\\out\\", "D:/lake/out"),
        ("D:\\", "D:/"),
        ("D://lake", "D:/lake"),
        (r"\\server\share\out", "//server/share/out"),
        ("/data/on/the/workers", "/data/on/the/workers"),
    ],
)
def test_a_path_resolves_with_forward_slashes(windows_paths, location, path):
    files, found = locations.resolve(location)
    assert (locations.is_on_disk(files), found) == (True, path)


def test_a_last_backslash_asks_for_a_folder(windows_paths):
    assert writing.is_folder("out\\")
    assert not writing.is_folder("out")


@pytest.mark.parametrize(
    ("output", "data"),
    [(r"lake\out.csv", "lake"), ("ROWS.CSV", r"c:\work\rows.csv"), (r"a\b\out.csv", r"a\*")],
)
def test_an_output_within_an_input_is_refused_however_it_is_spelt(windows_paths, output, data):
    with pytest.raises(ValueError, match="overwrite an input"):
        writing.require_apart(output, data, flag="--output")
    writing.require_apart(f"D:\\{output}", data, flag="--output")


def test_commands_work_with_a_strict_fsync_and_no_hangup_signal(run, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def strict_fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")

    monkeypatch.setattr(os, "fsync", strict_fsync)
    for name in ("SIGHUP", "SIGKILL", "pthread_sigmask"):
        monkeypatch.delattr(signal, name)
    customers()[[*FEATURES, "label"]].to_parquet("rows.parquet")
    run("train rows.parquet --target label --n-estimators 2 --checkpoint kept --output model")
    assert distrf.load("model").forest_.n_trees == 2
    assert "600 predictions" in run("predict model rows.parquet --output out/")
