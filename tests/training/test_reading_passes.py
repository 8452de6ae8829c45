"""Lazy input is read once where there is room, on several threads, and within bounds."""

import collections
import gc
import sqlite3
import threading
import weakref
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import get_worker, wait, worker_client

import distrf
from distrf import RandomForestClassifier
from distrf.engines import devices
from distrf.engines.arena import kept_rows
from distrf.training import source, threads
from distrf.training.settings import Resources
from tests.clusters import assert_nothing_is_left
from tests.problems import FEATURES, customers, fingerprint

ROWS = customers(1_200)
EXPECTED = fingerprint(RandomForestClassifier, ROWS[FEATURES], ROWS.label)
N_PARTITIONS = 12


def logged_read(at, log):
    with open(log, "a") as file:
        file.write(f"{at}\n")
    return ROWS[100 * at : 100 * at + 100]


def logged_frame(log):
    return dd.from_map(logged_read, range(N_PARTITIONS), args=[log], meta=ROWS[:0])


def reads_in(log):
    return sorted(collections.Counter(Path(log).read_text().split()).values())


def fit(X, y, **parameters):
    model = RandomForestClassifier(8, random_state=0, **parameters).fit(X, y)
    assert model.forest_.fingerprint() == EXPECTED
    return model.fit_report_


@pytest.fixture(params=["here", "cluster"])
def place(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.mark.parametrize(
    ("labels", "n_reads"),
    [
        (lambda frame: frame.label, 1),
        (lambda frame: frame.label.str.lower(), 1),
        (lambda _: ROWS.label, 2),  # X's lengths are needed first, to cut it
    ],
    ids=["a column", "derived", "in memory"],
)
def test_rows_that_fit_are_read_once_and_the_report_says_so(
    tmp_path, place, device, labels, n_reads
):
    frame = logged_frame(str(tmp_path / "log"))
    report = fit(frame[FEATURES], labels(frame), device=device, n_jobs=2)
    assert reads_in(tmp_path / "log") == [n_reads] * N_PARTITIONS
    assert report.passes == n_reads
    assert 26 < report.bytes_read / n_reads / len(ROWS) < 30  # six float32 and two codes
    if place:
        assert_nothing_is_left(place)


def test_rows_beyond_the_cache_are_read_again_and_give_the_same_forest(tmp_path, monkeypatch):
    monkeypatch.setattr("distrf.training.bundle.MOST_CACHE_BYTES", 12_000)
    frame = logged_frame(str(tmp_path / "log"))
    report = fit(frame[FEATURES], frame.label)
    assert reads_in(tmp_path / "log") == [1] * 4 + [3] * 8
    assert report.passes == pytest.approx(28 / 12)


def unsteady_read(at, log):
    logged_read(at, log)
    return ROWS.assign(a=float(len(Path(log).read_text()) > 2))


def test_rows_that_differ_when_they_are_read_again_after_a_loss_are_refused(tmp_path, processes):
    processes.grow_to(2)
    killed = processes.kill_the_first_given("distrf-bin")
    frame = dd.from_map(unsteady_read, [0], args=[str(tmp_path / "log")], meta=ROWS[:0])
    with pytest.raises(ValueError, match="differs each time it is read"):
        RandomForestClassifier(1).fit(frame[FEATURES], frame.label)
    assert killed


def test_the_report_of_passes_is_saved(tmp_path):
    model = RandomForestClassifier(1).fit(ROWS[FEATURES], ROWS.label)
    model.save(tmp_path / "model")
    assert distrf.load(tmp_path / "model").fit_report_ == model.fit_report_
    assert model.fit_report_.passes == 1


@pytest.mark.parametrize("fails", [False, True])
def test_no_row_is_kept_after_a_fit(fails):
    frame = dd.from_pandas(ROWS.assign(w=float(not fails)), 4)
    try:
        RandomForestClassifier(1).fit(frame[FEATURES], frame.label, frame.w)
    except ValueError as error:
        fails = "zero for every row" not in str(error)
    gc.collect()
    assert (fails, kept_rows.n_bytes) == (False, 0)


def test_without_room_only_the_partitions_in_flight_are_held(monkeypatch):
    monkeypatch.setattr(threads, "free_host_bytes", lambda: 0)
    monkeypatch.setattr("distrf.training.bundle.free_host_bytes", lambda: 0)
    blocks, n_held = [], []

    def make(block_id=None):
        n_held.append(sum(own() is not None for own in blocks))
        blocks.append(weakref.ref(block := np.random.default_rng(block_id).random((50_000, 2))))
        return block

    X = da.map_blocks(make, chunks=((50_000,) * 8, (2,)), meta=np.empty((0, 2)))
    RandomForestClassifier(1, max_depth=1, n_jobs=4).fit(X, np.arange(400_000) % 2)
    assert len(n_held) == 16
    assert max(n_held) <= 1


MEETING = threading.Barrier(2)


def read_beside_another(at):
    """Returns only if another partition is read at the same time, as part of a worker's task."""
    MEETING.wait(60)
    assert get_worker().address
    return ROWS[300 * at : 300 * at + 300]


def test_one_task_thread_reads_several_partitions_at_once(processes):
    processes.grow_to(1)
    frame = dd.from_map(read_beside_another, range(4), meta=ROWS[:0])
    assert fit(frame[FEATURES], frame.label, n_jobs=2).passes == 1


def test_each_gpu_worker_of_a_host_takes_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(devices, "on_worker", lambda: True)
    monkeypatch.setattr(devices, "cpu_count", lambda: 32)  # those near its GPU
    monkeypatch.setattr("dask.system.CPU_COUNT", 64)
    resources = Resources("auto", n_streams=2, n_jobs=None)
    for n_gpus, share, expected in ((8, 64, 8), (1, 8, 8), (1, 64, 16), (0, 64, 1)):
        monkeypatch.setattr(devices, "count_gpus", lambda n=n_gpus: n)
        assert resources.reading_threads(share) == expected
        assert Resources("auto", n_streams=2, n_jobs=1).reading_threads(share) == 1


def test_readers_may_share_what_only_one_thread_can_use():
    connection = sqlite3.connect(":memory:")

    def read(at):
        (start,) = connection.execute("select 100 * ?", [at]).fetchone()
        return ROWS[start : start + 100]

    parts = [dask.delayed(read)(at) for at in range(N_PARTITIONS)]
    frame = dd.from_delayed(parts, meta=ROWS[:0])
    fit(frame[FEATURES], frame.label, n_jobs=2)
    connection.close()


@pytest.mark.parametrize(("scheduler", "n_jobs"), [("synchronous", 2), (None, 1)])
def test_a_user_can_keep_reading_to_the_calling_thread(scheduler, n_jobs):
    seen = set()

    def read(at):
        seen.add(threading.current_thread())
        return ROWS[100 * at : 100 * at + 100]

    frame = dd.from_delayed([dask.delayed(read)(at) for at in range(N_PARTITIONS)], meta=ROWS[:0])
    with dask.config.set(scheduler=scheduler):
        model = RandomForestClassifier(1, n_jobs=n_jobs).fit(frame[FEATURES], frame.label)
        model.score(frame[FEATURES], frame.label)
    assert seen == {threading.current_thread()}


def read_by_another_task(at):
    with worker_client() as client:
        return client.submit(lambda: ROWS[300 * at : 300 * at + 300], pure=False).result()


def test_a_reader_may_submit_tasks(processes):
    processes.grow_to(1)
    frame = dd.from_map(read_by_another_task, range(4), meta=ROWS[:0])
    fit(frame[FEATURES], frame.label, n_jobs=2)


def read_on(address, at):
    assert get_worker().address == address
    return np.random.default_rng(at).random((50, 2))


def test_a_task_that_is_annotated_with_a_worker_runs_there(client):
    blocks = []
    for at, address in enumerate([*sorted(client.nthreads())] * 3):
        with dask.annotate(workers=[address], allow_other_workers=False):
            blocks.append(dask.delayed(read_on)(address, at))
    X = da.concatenate([da.from_delayed(own, (50, 2), float) for own in blocks])
    model = RandomForestClassifier(1).fit(X, np.arange(len(X)) % 2)
    assert model.fit_report_.passes == 2


@pytest.mark.parametrize("as_frame", [False, True])
def test_rows_that_come_back_in_another_memory_order_have_not_changed(monkeypatch, as_frame):
    monkeypatch.setattr("distrf.training.bundle.MOST_CACHE_BYTES", 1)
    X, y = np.random.default_rng(0).random((60, 3)), np.arange(60) % 2
    forms = iter([np.asfortranarray(X), np.asfortranarray(np.vstack([X, X]))[:60], X][::-1] * 2)
    if as_frame:
        read = dask.delayed(lambda: pd.DataFrame(next(forms), copy=False))
        lazy = dd.from_delayed([read()], meta=pd.DataFrame(X[:0]))
    else:
        lazy = da.from_delayed(dask.delayed(lambda: next(forms))(), X.shape, float)
    assert fingerprint(RandomForestClassifier, lazy, y) == fingerprint(RandomForestClassifier, X, y)


def test_persisted_partitions_are_read_where_they_lie(client):
    wait(frame := dd.from_pandas(ROWS, N_PARTITIONS).persist())
    before = client.who_has(frame)
    assert fit(frame[FEATURES], frame.label).passes == 1
    moved = client.run(lambda dask_worker: [*dask_worker.transfer_incoming_log])
    assert not {key for own in moved.values() for log in own for key in log["keys"]} & before.keys()


def test_partitions_that_share_tasks_are_left_to_dask(tmp_path, client):
    def load(log=str(tmp_path / "log")):
        return logged_read(0, log), ROWS

    whole = dask.delayed(load)()
    parts = [whole[1].iloc[at : at + 100] for at in range(0, len(ROWS), 100)]
    frame = dd.from_delayed(parts, meta=ROWS[:0])
    assert fit(frame[FEATURES], frame.label).passes == 3
    assert reads_in(tmp_path / "log") == [3]  # once for each pass, not for each partition


def test_a_shuffle_into_one_partition_is_left_to_dask(client):
    frame = dd.from_pandas(ROWS.assign(at=np.arange(len(ROWS))), 4)
    frame = frame.shuffle("city", npartitions=1, shuffle_method="p2p")
    frame = frame.map_partitions(lambda rows: rows.sort_values("at"))
    assert fit(frame[FEATURES], frame.label).passes == 3


@pytest.mark.parametrize("library", ["pandas", "arrow", "arrow in chunks"])
def test_a_long_frame_that_threads_convert_in_runs_gives_the_same_forest(
    monkeypatch, device, library
):
    monkeypatch.setattr(source, "RUN_ROWS", 100)
    for name, value in {"LONG_ROWS": 50, "LISTED_ROWS": 120, "LISTED_COLUMNS": 3}.items():
        monkeypatch.setattr(f"distrf.table.tiles.{name}", value)
    monkeypatch.setattr("distrf.table.views.reading.LONG_ROWS", 50)
    X, y = ROWS[FEATURES], ROWS.label
    if library != "pandas":
        X, y = pa.Table.from_pandas(X), pa.array(y)
    if library == "arrow in chunks":
        X = pa.concat_tables([X[:130], X[130:130], X[130:]])
        y = pa.chunked_array([y[:7], y[7:]])
    model = RandomForestClassifier(8, random_state=0, n_jobs=3, device=device).fit(X, y)
    assert model.forest_.fingerprint() == EXPECTED
    assert model.predict(X).tolist() == [model.predict(own)[0] for own in ROWS.to_dict("records")]


@pytest.mark.parametrize("read", [dd.read_parquet, distrf.read_table])
def test_files_that_are_predicted_in_bundles_still_line_up_with_their_frame(tmp_path, client, read):
    for at in range(N_PARTITIONS):
        ROWS[100 * at : 100 * at + 100].to_parquet(tmp_path / f"{at}.parquet", index=False)
    model = RandomForestClassifier(8, n_jobs=2).fit(ROWS[FEATURES], ROWS.label)
    frame, rows = read(tmp_path), ROWS[ROWS.a > 0]
    frame = frame[frame.a > 0]
    predicted = model.predict(frame[FEATURES])
    keys = predicted.optimize().__dask_graph__()
    assert sum("read" in str(key) for key in keys) == 0
    both = frame.assign(predicted=predicted).compute()
    pd.testing.assert_series_equal(both.amount, rows.amount, check_index=False)
    assert both.predicted.tolist() == model.predict(rows[FEATURES]).tolist()
    assert predicted.head(3).tolist() == both.predicted[:3].tolist()
    shares = model.predict_proba(frame[FEATURES]).x.compute(scheduler="synchronous")
    assert shares.tolist() == model.predict_proba(rows[FEATURES])[:, 0].tolist()


def test_bundles_serve_a_long_filter_and_the_rows_for_an_export(tmp_path, client):
    rows = customers(40_000)[FEATURES]
    for at in range(2):
        rows[20_000 * at : 20_000 * (at + 1)].to_parquet(tmp_path / f"{at}.parquet", index=False)
    model = RandomForestClassifier(2, n_jobs=2).fit(ROWS[FEATURES], ROWS.label)
    frame = dd.read_parquet(tmp_path)
    encoded = model.encode_for_export(frame).compute()
    np.testing.assert_array_equal(encoded, model.encode_for_export(rows))
    mask = frame.a > 0
    for at in range(110):
        mask &= frame.a != -at
    assert model.predict(frame[mask]).compute().tolist() == model.predict(rows[rows.a > 0]).tolist()
