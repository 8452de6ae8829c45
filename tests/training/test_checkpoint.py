"""An interrupted fit goes on from its checkpoint, and gives the forest that it would have."""

import dask.array as da
import fsspec
import pytest
from distributed import Client

from distrf import RandomForestClassifier
from distrf.training import checkpoint
from distrf.training.progress import Progress
from tests.clusters import wait_until
from tests.gates import LONG_LIMIT, give_a_task_one_tree
from tests.problems import fingerprint, table
from tests.processes import forked
from tests.sparse_tables import documents, never_dense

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


def fit_in_shards(gate, folder, address):
    checkpoint.WRITE_SECONDS, client = 0, address and Client(address)
    give_a_task_one_tree()
    with gate.installed():
        RandomForestClassifier(12, checkpoint=folder, client=client, device="cpu").fit(X, Y)


def test_after_kill_9_only_what_is_missing_is_grown(tmp_path, where, gate):
    address = where["client"] and where["client"].scheduler.address
    gate.close(at=11)
    with forked(fit_in_shards, gate, tmp_path, address):
        wait_until(lambda: len(list(tmp_path.glob("*/*.shard"))) >= 2)
    gate.open()
    model = RandomForestClassifier(12, checkpoint=tmp_path, device="cpu", **where).fit(X, Y)
    assert 0 < grown(model) < 12
    seed = model.forest_.origin.seed
    assert model.forest_.fingerprint() == fingerprint(
        RandomForestClassifier, X, Y, n_estimators=12, random_state=seed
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
def test_a_fit_that_stops_early_keeps_its_checkpoint(tmp_path, gate):
    model = RandomForestClassifier(30, max_time=LONG_LIMIT, checkpoint=tmp_path, device="cpu")
    for n_trees, n_new in [(10, 10), (25, 15)]:
        with gate.ending_the_time(at=n_trees):
            model.fit(X, Y)
        assert (model.forest_.n_trees, grown(model)) == (n_trees, n_new)


def test_a_checkpoint_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    for location in (tmp_path / "file" / "folder", "nosuchscheme://bucket"):
        with pytest.raises(ValueError, match="checkpoint"):
            RandomForestClassifier(checkpoint=location).fit(X, Y + 0.5)


def test_a_sparse_fit_goes_on_from_a_dense_one(tmp_path, interrupt):
    X, y = documents()
    model = RandomForestClassifier(14, checkpoint=tmp_path, random_state=0, n_jobs=1, device="cpu")
    interrupt(model, X.toarray(), y)
    with never_dense():
        model.fit(X, y)
    assert 0 < grown(model) < 14
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y, n_estimators=14)
