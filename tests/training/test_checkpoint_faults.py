"""A checkpoint outlives whatever fails before delivery, and its own faults never end a fit."""

import errno
import functools
import shutil
import warnings

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from distrf import RandomForestClassifier
from distrf.forest import file
from distrf.training import checkpoint
from tests.problems import table
from tests.stopping import WAYS, every_step, files_of_at_most

X, Y = table(300)
pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every tree")


def forest(folder, **options):
    options = {"random_state": 0, "device": "cpu", "n_jobs": 1} | options
    return RandomForestClassifier(3, checkpoint=folder, **options)


def n_grown(model):
    return sum(worker.trees for worker in model.fit(X, Y).fit_report_.workers)


@functools.cache
def expected():
    return forest(None).fit(X, Y).forest_.fingerprint()


def fail(*_, **__):
    raise OSError(errno.EIO, "It broke")


def leave_a_checkpoint(folder):
    with pytest.raises(OSError, match="It broke"):
        forest(folder, oob_score=fail).fit(X, Y)


def test_an_oob_score_that_raises_costs_no_tree(tmp_path):
    leave_a_checkpoint(tmp_path)
    assert n_grown(forest(tmp_path, oob_score=True)) == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options", [{"oob_score": True}, {"max_samples": 0.01}])
def test_a_warning_that_is_an_error_costs_no_tree(tmp_path, options):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        forest(tmp_path, **options).fit(X, Y)
    with warnings.catch_warnings(action="ignore"):
        assert n_grown(forest(tmp_path, **options)) == 0


def test_only_the_outermost_held_block_removes(tmp_path):
    with checkpoint.held():
        with checkpoint.held():
            forest(tmp_path).fit(X, Y)
        assert n_grown(forest(tmp_path)) == 0
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_one_warning_with_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "WRITE_SECONDS", 0)
    model, fingerprint = forest(tmp_path), expected()
    with checkpoint.held():
        with pytest.warns(UserWarning, match=f"{tmp_path}/distrf-.* cannot be written") as said:  # noqa: SIM117
            with files_of_at_most(100):
                model.fit(X, Y)
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert (len(said), model.forest_.fingerprint()) == (1, fingerprint)


def test_a_disk_that_is_full_from_the_start_is_still_resumed_from(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    leave_a_checkpoint(tmp_path)
    monkeypatch.setattr(LocalFileSystem, "pipe_file", refuse)
    assert n_grown(forest(tmp_path)) == 0


@pytest.mark.parametrize("call", ["ls", "cat_file"])
def test_a_checkpoint_that_cannot_be_read_is_grown_again(tmp_path, monkeypatch, call):
    leave_a_checkpoint(tmp_path)
    monkeypatch.setattr(LocalFileSystem, call, fail)
    with pytest.warns(UserWarning, match=f"{tmp_path}/distrf-") as said:
        assert n_grown(forest(tmp_path)) == 3
    assert "cannot be read: It broke" in str(said[0].message)


def test_a_checkpoint_that_cannot_be_removed_is_a_warning(tmp_path, monkeypatch):
    model = forest(tmp_path)

    def fit():
        with checkpoint.held():
            model.fit(X, Y)
            monkeypatch.setattr(LocalFileSystem, "rm_file", fail)

    with pytest.warns(UserWarning, match=f"{tmp_path}/distrf-.* cannot be removed: It broke"):
        fit()
    assert model.forest_.fingerprint() == expected()


def test_brackets_in_a_url_are_no_pattern(tmp_path):
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    leave_a_checkpoint(f"{root}/run1")
    others = memory.find(root)
    forest(f"{root}/run[1]").fit(X, Y)
    assert memory.find(root) == others
    memory.rm(root, recursive=True)


@pytest.mark.filterwarnings("ignore:The checkpoint")
@pytest.mark.parametrize("way", WAYS)
def test_a_checkpoint_that_is_stopped_at_any_step_holds_only_whole_shards(
    tmp_path, monkeypatch, way
):
    monkeypatch.setattr(checkpoint, "WRITE_SECONDS", 0)
    folder, fingerprint = tmp_path / "kept", expected()
    for stopper in every_step(folder, way):
        model = forest(folder)
        stopper.run(functools.partial(model.fit, X, Y))
        if way == "full disk" or (way == "error" and "folder" not in str(stopper.error)):
            assert model.forest_.fingerprint() == fingerprint
        for path in (path for path in folder.rglob("*") if path.is_file()):
            assert path.suffix == ".shard"
            file.from_bytes(path.read_bytes(), path.name)
        assert forest(folder).fit(X, Y).forest_.fingerprint() == fingerprint
        assert list(folder.iterdir()) == []
        shutil.rmtree(folder)
