"""An interrupted fit goes on from its checkpoint, and gives the forest that it would have."""

import subprocess
import sys

import dask.array as da
import fsspec
import pytest

from distrf import RandomForestClassifier
from distrf.training import checkpoint
from distrf.training.progress import Progress
from tests.clusters import wait_until
from tests.paths import ROOT
from tests.problems import fingerprint, table

X, Y = table(3_000)


def grown(model):
    return sum(worker.trees for worker in model.fit_report_.workers)


@pytest.fixture
def interrupt(monkeypatch):
    """Fit, with a shard for each tree, and press Ctrl-C after ten trees."""
    monkeypatch.setattr(checkpoint, "WRITE_SECONDS", 0)

    def show(self, n_trees):
        if n_trees >= 10:
            raise KeyboardInterrupt

    def interrupt(model, X=X, y=Y):
        with monkeypatch.context() as patch:
            patch.setattr(Progress, "show", show)
            with pytest.raises(KeyboardInterrupt):
                model.fit(X, y)
        return model

    return interrupt


KILLED = """
import glob, sys, time, distributed, distrf
from distrf.training import checkpoint, progress
from tests.problems import table

def wait_to_be_killed(*arguments):
    if len(glob.glob(f"{sys.argv[1]}/*/*.shard")) >= 2:
        time.sleep(120)

checkpoint.WRITE_SECONDS, progress.Progress.show = 0, wait_to_be_killed
client = distributed.Client(sys.argv[2]) if sys.argv[2:] else None
model = distrf.RandomForestClassifier(300, checkpoint=sys.argv[1], client=client, device="cpu")
model.fit(*table(40_000))
"""


@pytest.mark.parametrize("on_cluster", [False, True])
def test_after_kill_9_only_what_is_missing_is_grown(tmp_path, request, on_cluster):
    client = request.getfixturevalue("client") if on_cluster else None
    command = [
        sys.executable,
        "-c",
        KILLED,
        tmp_path,
        *([client.scheduler.address] if client else []),
    ]
    with subprocess.Popen(command, cwd=ROOT) as process:
        wait_until(lambda: len(list(tmp_path.glob("*/*.shard"))) >= 2, seconds=120)
        process.kill()
    X, y = table(40_000)
    model = RandomForestClassifier(300, checkpoint=tmp_path, client=client, device="cpu").fit(X, y)
    assert 0 < grown(model) < 300
    seed = model.forest_.origin.seed
    assert model.forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, y, n_estimators=300, random_state=seed
    )
    assert list(tmp_path.iterdir()) == []


def test_a_checkpoint_at_a_url_serves_any_device_and_partitioning(interrupt, client, device):

    options = {"random_state": 0, "checkpoint": f"memory://{device}", "max_leaf_nodes": 50}
    interrupt(RandomForestClassifier(30, device="cpu", **options))
    model = RandomForestClassifier(30, device=device, **options).fit(da.from_array(X, 700), Y)
    assert grown(model) == 20
    assert model.forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, Y, n_estimators=30, max_leaf_nodes=50
    )
    assert fsspec.filesystem("memory").find(f"/{device}") == []


@pytest.mark.parametrize("change", ["a row", "a label", "a weight", "the seed", "a rule"])
def test_other_data_or_parameters_start_afresh_and_leave_the_old_checkpoint(
    interrupt, tmp_path, change
):
    model = interrupt(RandomForestClassifier(30, random_state=0, checkpoint=tmp_path, device="cpu"))
    X2, y2, weights = X.copy(), Y.copy(), None
    if change == "a row":
        X2[[5, 6]] = X2[[6, 5]]
    y2[7] = (y2[7] + (change == "a label")) % 3
    if change == "a weight":
        weights = 1.0 + (X[:, 0] == X[9, 0])
    other = {"the seed": {"random_state": 1}, "a rule": {"min_samples_leaf": 2}}.get(change, {})
    assert grown(RandomForestClassifier(**model.get_params() | other).fit(X2, y2, weights)) == 30
    assert grown(model.fit(X, Y)) == 20


def test_torn_shards_are_regrown(interrupt, tmp_path):
    (tmp_path / "notes.txt").write_text("not ours")
    model = interrupt(RandomForestClassifier(30, random_state=0, checkpoint=tmp_path, device="cpu"))
    first, second, third = sorted(tmp_path.glob("*/*.shard"))[:3]
    first.write_bytes(first.read_bytes()[:-100])
    second.write_bytes(second.read_bytes()[:-100] + bytes([255] * 100))
    third.rename(third.with_suffix(".partial"))
    assert grown(model.fit(X, Y)) == 23
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, Y, n_estimators=30)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.filterwarnings("ignore:max_time")
def test_a_fit_that_stops_early_keeps_its_checkpoint(tmp_path):
    RandomForestClassifier(1, device="cpu").fit(X, Y)  # compiles
    model = RandomForestClassifier(100_000, max_time=0.5, checkpoint=tmp_path, device="cpu")
    first = model.fit(X, Y).forest_.n_trees
    assert model.set_params(max_time=3).fit(X, Y).forest_.n_trees == first + grown(model)


def test_a_checkpoint_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    for location in (tmp_path / "file" / "folder", "nosuchscheme://bucket"):
        with pytest.raises(ValueError, match="checkpoint"):
            RandomForestClassifier(checkpoint=location).fit(X, Y + 0.5)
