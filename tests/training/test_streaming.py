"""A table that is streamed in pieces gives the forest that it would give whole."""

import contextlib
import errno
import json
import shutil
import time
import tracemalloc
from types import SimpleNamespace

import dask
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import distrf
from distrf import MemoryLimitError, RandomForestClassifier
from distrf.engines import arena
from distrf.training import passes
from distrf.training.runner import LocalRunner
from distrf.training.streaming import store
from tests import reference
from tests.engines.test_reference import assert_equal_forests
from tests.gates import LONG_LIMIT, run_out_of_time
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, fingerprint, problems, table
from tests.processes import forked, wait_until
from tests.streaming import (
    CASES,
    LIMIT,
    N_FEATURES,
    N_ROWS,
    after_trees,
    assert_same_in_pieces,
    held,
    peak,
    streamed_at_random,
)


@pytest.mark.filterwarnings("ignore:y runs from", "ignore:max_samples=")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
@pytest.mark.parametrize("share", [0.2, pytest.param(1, marks=pytest.mark.slow)])
def test_any_mix_of_counting_and_finishing_equals_the_reference(device, criterion, share):
    @given(problems(criterion, [60, 1, 2, 3, 20, 33, 150]), st.integers(0, 2**32))
    @settings(max_examples=int(share * (300 if criterion in ("gini", "squared_error") else 100)))
    def check(problem, seed):
        with streamed_at_random(seed, len(problem.X)):
            model = problem.fit(device=device)
        assert model.fit_report_.workers[0].placement in ("host", "disk")
        expected = reference.fit(problem.X, problem.y, problem.weights, **problem.parameters)
        assert_equal_forests(model.forest_, expected)
        assert model.forest_.origin == problem.fit(device="cpu").forest_.origin

    check()


@pytest.fixture
def disk(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path / "disk")}):
        yield tmp_path / "disk"


def left_on(disk):
    return sorted(path.name for path in disk.glob("*"))


@pytest.mark.filterwarnings("ignore:.*drawn by every tree")
@pytest.mark.parametrize("case", CASES)
def test_a_table_over_the_limit_gives_all_that_it_would_give_whole(where, device, case):
    assert_same_in_pieces(CASES[case], device=device, **where)


def test_the_report_and_verbose_say_once_where_the_table_was(disk, capsys, tmp_path):
    X, y = table(N_ROWS, N_FEATURES)
    model = RandomForestClassifier(2, max_depth=3, device="cpu", verbose=1).fit(X, y)
    assert [(own.placement, own.rows) for own in model.fit_report_.workers] == [("device", N_ROWS)]
    assert "streamed" not in capsys.readouterr().err

    model.set_params(max_memory=LIMIT).fit(X, y).save(tmp_path / "model")
    assert [(own.placement, own.rows) for own in model.fit_report_.workers] == [("disk", N_ROWS)]
    assert capsys.readouterr().err.count(f"is streamed from the disk under {disk}.") == 1
    assert distrf.load(tmp_path / "model").fit_report_ == model.fit_report_


def test_a_table_that_fits_without_its_scratch_space_stays_in_memory(disk):
    X, y = table(N_ROWS, 2)
    model = RandomForestClassifier(2, max_memory=20 * N_ROWS, device="cpu").fit(X, y)
    assert held(model) == {"host"}
    assert not left_on(disk)


def test_a_table_larger_than_the_free_memory_needs_no_parameter(monkeypatch):
    X, y = table(N_ROWS, N_FEATURES)
    expected = fingerprint(RandomForestClassifier, X, y, n_estimators=2)
    monkeypatch.setattr(arena, "free_host_bytes", lambda _limit: X.size)
    for row_groups in (2, 1):
        model = RandomForestClassifier(2, random_state=0, row_groups=row_groups, device="cpu")
        assert held(model.fit(X, y)) == {"disk"}
    assert model.forest_.fingerprint() == expected


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample"])
def test_binning_and_growing_allocate_no_more_than_the_limit(class_weight, monkeypatch):
    """The table is six times as large, so an array of four bytes for each row would show."""
    X, y = table(400_000, N_FEATURES)
    model = RandomForestClassifier(
        2, max_depth=8, class_weight=class_weight, max_memory=X.size // 6, device="cpu"
    ).set_params(random_state=0)
    model.fit(X[: N_ROWS * 2], y[: N_ROWS * 2])  # loads the kernels
    bin_table = LocalRunner.bin
    monkeypatch.setattr(LocalRunner, "bin", lambda *a: tracemalloc.start() or bin_table(*a))
    try:
        model.fit(X, y)
        allocated = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak(model) <= model.max_memory
    # The records of pieces and parts take 0.3 to 0.5 MB, and other threads are traced too.
    assert allocated <= model.max_memory + 1_000_000


def test_a_warm_start_goes_on_from_a_fit_in_another_place(where):
    X, y = table(N_ROWS, N_FEATURES)
    options = {"random_state": 0, "max_depth": 5, "oob_score": True, "device": "cpu"}
    whole = RandomForestClassifier(35, **options).fit(X, y)
    model = RandomForestClassifier(33, warm_start=True, **options).fit(X, y)
    model.set_params(n_estimators=35, max_memory=LIMIT, **where).fit(X, y)
    assert "device" not in held(model)
    assert model.forest_.fingerprint() == whole.forest_.fingerprint()
    assert model.oob_score_ == whole.oob_score_


def test_a_fit_that_runs_out_of_time_goes_on_from_its_checkpoint(where, tmp_path, monkeypatch):
    X, y = table(N_ROWS, N_FEATURES)
    model = RandomForestClassifier(
        9, max_depth=5, max_memory=LIMIT, checkpoint=str(tmp_path), device="cpu", **where
    )
    with monkeypatch.context() as patched:
        after_trees(3, lambda _: run_out_of_time(), patched)
        with pytest.warns(UserWarning, match="the forest has 3 of its 9 trees"):
            model.set_params(max_time=LONG_LIMIT).fit(X, y)
    seed = model.forest_.origin.seed
    model.set_params(max_time=None).fit(X, y)
    assert sum(worker.trees for worker in model.fit_report_.workers) == 6
    expected = {"n_estimators": 9, "max_depth": 5, "random_state": seed}
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y, **expected)


def test_a_search_streams_the_trials_that_need_it_and_scores_them_alike(where):
    X, y = table(N_ROWS, N_FEATURES)
    base = RandomForestClassifier(3, random_state=0, device="cpu", **where)
    space = {"max_depth": [2, 5], "max_samples": [50, None], "class_weight": [None, "balanced"]}
    limit = peak(clone(base).set_params(max_samples=50).fit(X, y))
    _, ample = distrf.tune(base, X, y, space, n_trials=8)
    _, limited = distrf.tune(base, X, y, space, n_trials=8, max_memory=limit)
    assert limited.score.tolist() == ample.score.tolist()
    assert limited.peak_bytes.max() <= limit < ample.peak_bytes.max()


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, ZeroDivisionError])
def test_the_disk_is_cleaned_however_a_fit_ends(disk, ending, monkeypatch):
    def look(_table):
        seen.extend(path for path in disk.rglob("*") if path.is_file() and path.stat().st_size)
        if ending:
            raise ending

    seen = []
    after_trees(1, look, monkeypatch)
    with pytest.raises(ending) if ending else contextlib.nullcontext():
        RandomForestClassifier(2, max_memory=LIMIT, device="cpu").fit(*table(N_ROWS, N_FEATURES))
    assert seen
    assert not left_on(disk)


def fit_until_killed(disk, has_a_tree):
    after_trees(1, lambda _: has_a_tree.touch() or time.sleep(600), pytest.MonkeyPatch())
    with dask.config.set({"temporary-directory": str(disk)}):
        RandomForestClassifier(2, max_memory=LIMIT, device="cpu").fit(*table(N_ROWS, N_FEATURES))


@pytest.mark.usefixtures("_fork_server")
def test_the_next_fit_removes_what_a_killed_one_left_and_nothing_of_a_live_one(disk, tmp_path):
    model = RandomForestClassifier(1, max_depth=2, max_memory=LIMIT, device="cpu")
    (disk / "distrf-pieces-of-mine").mkdir(parents=True)
    with forked(fit_until_killed, disk, tmp_path / "tree") as other:
        wait_until((tmp_path / "tree").exists)
        before = left_on(disk)
        model.fit(*table(N_ROWS, N_FEATURES))
        assert left_on(disk) == before != ["distrf-pieces-of-mine"]
        other.kill()
        other.join()
    model.fit(*table(N_ROWS, N_FEATURES))
    assert left_on(disk) == ["distrf-pieces-of-mine"]


def test_a_disk_with_no_room_is_refused_before_binning(disk, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1024))
    monkeypatch.setattr(passes, "_prepare_all", None)
    with pytest.raises(
        MemoryLimitError, match=f"of disk under {disk}, where only 1.00 kiB is free"
    ):
        RandomForestClassifier(max_memory=LIMIT, device="cpu").fit(*table(N_ROWS, N_FEATURES))


def test_a_disk_that_fills_up_is_named_and_cleaned(disk, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    after_trees(1, lambda _: monkeypatch.setattr(store, "_append", full), monkeypatch)
    with pytest.raises(MemoryLimitError, match=f"under {disk}: No space.*temporary-directory"):
        RandomForestClassifier(2, max_memory=LIMIT, device="cpu").fit(*table(N_ROWS, N_FEATURES))
    assert not left_on(disk)


def test_the_command_streams_files_and_says_so(run, disk):
    X, y = table(N_ROWS, N_FEATURES, 2)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet("rows.parquet", row_group_size=7_000)
    train = "train rows.parquet --target y --output model --n-estimators 2 --device cpu --json"
    whole, limited = json.loads(run(train)), json.loads(run(f"{train} --max-memory {LIMIT}"))
    assert limited["fingerprint"] == whole["fingerprint"]
    assert [(own["placement"], own["rows"]) for own in limited["workers"]] == [("disk", N_ROWS)]
