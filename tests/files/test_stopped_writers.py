"""However a writer is stopped, the old output or the new is whole, and readers count no more."""

import functools
import os
import shutil
import signal
import threading

import dask.dataframe as dd
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf import locations
from distrf.cli import app
from distrf.files import parquet, writing
from distrf.files.listing import list_files
from distrf.workflows import output_columns
from tests.commands import call
from tests.problems import FEATURES, customers
from tests.processes import forked
from tests.stopping import WAYS, contents, every_step, files_of_at_most

ROWS = customers()
OLD, NEW = ([pa.table({"n": range(at, at + 500)}) for at in own] for own in ([0, 1, 2], [3, 4]))


@functools.cache
def model(n_trees):
    forest = distrf.RandomForestClassifier(n_trees, max_depth=4, device="cpu")
    return forest.fit(ROWS[FEATURES], ROWS.label)


def write_folder(tables, output):
    with writing.replacing_folder(str(output), len(tables)) as parts:
        for table, part in zip(tables, parts, strict=True):
            writing.write_part(table, part)


def write_file(tables, output):
    writing.write_file(tables, tables[0].schema, str(output))


def save_model(tables, output):
    model(len(tables)).save(output)


def write_nothing(tables, output):
    pass


# The output's name, what wrote the old one, and what writes the new one.
WRITERS = {
    "model": ("model", save_model, save_model),
    "csv": ("out.csv", write_file, write_file),
    "parquet": ("out.parquet", write_file, write_file),
    "folder": ("out", write_folder, write_folder),
    "first folder": ("out", write_nothing, write_folder),
    "folder over a file": ("out", write_file, write_folder),
}


def meaning(folder):
    """A model's bytes differ from one save to the next, as its header has no fixed order."""
    found = contents(folder)
    if "model" in found:
        found["model"] = distrf.load(folder / "model").forest_.fingerprint()
    return found


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_writer_that_is_stopped_at_any_step_leaves_one_whole_output(tmp_path, writer, way):
    name, write_old, write_new = WRITERS[writer]
    for state, write, tables in [("old", write_old, OLD), ("new", write_new, NEW)]:
        (tmp_path / state).mkdir()
        write(tables, tmp_path / state / name)
    old, new, work = meaning(tmp_path / "old"), meaning(tmp_path / "new"), tmp_path / "work"
    for stopper in every_step(work, way):
        shutil.copytree(tmp_path / "old", work)
        stopper.run(lambda: write_new(NEW, work / name))
        assert meaning(work) in (old, new)
        if way in ("error", "full disk"):
            assert meaning(work) == (old if stopper.error else new)
        shutil.rmtree(work)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_the_system_cuts_short_names_the_output_and_keeps_the_old(tmp_path, writer):
    name, write_old, write_new = WRITERS[writer]
    write_old(OLD, tmp_path / name)
    before, _ = contents(tmp_path), model(len(NEW))
    with pytest.raises(OSError, match=rf"{tmp_path}/\.?{name}"), files_of_at_most(1_000):
        write_new(NEW, tmp_path / name)
    assert contents(tmp_path) == before


def test_old_parts_that_cannot_be_put_back_are_kept_and_named(tmp_path, monkeypatch):
    write_folder(OLD, tmp_path)
    old_parts, move, moves = set(contents(tmp_path).values()), locations.move, iter(range(3))

    def failing_move(*arguments):
        if next(moves, None) is None:
            raise OSError("the disk has gone")
        move(*arguments)

    monkeypatch.setattr(locations, "move", failing_move)
    with pytest.raises(OSError, match=r"is incomplete.*the disk has gone.*\.old files in"):
        write_folder(NEW, tmp_path)
    assert old_parts <= set(contents(tmp_path).values())
    assert not (tmp_path / "_SUCCESS").exists()


def test_a_run_that_another_has_overtaken_fails_and_adds_nothing(tmp_path):
    def overtaken():
        with writing.replacing_folder(str(tmp_path), 1) as (part,):
            writing.write_part(OLD[0], part)
            write_folder(NEW, tmp_path)

    with pytest.raises(OSError, match="another command"):
        overtaken()
    assert pq.read_table(tmp_path) == pa.concat_tables(NEW)


def test_the_partial_of_a_writer_that_still_runs_is_left_alone(tmp_path):
    with locations.replacing(tmp_path / "model") as first:
        first.write_text("first")
        model(2).save(tmp_path / "model")
    assert contents(tmp_path) == {"model": b"first"}


def predict_until_signalled(folder, output, number):
    """Run the command, which gets a signal as it begins its third partition."""
    os.chdir(folder)
    parquet.SEGMENT_CELLS = 400
    predict, calls = output_columns.OutputColumns.predict, iter(range(2))

    def signalling(*arguments):
        if next(calls, None) is None:
            signal.raise_signal(number)
        return predict(*arguments)

    output_columns.OutputColumns.predict = signalling
    call(f"predict model rows.parquet --device cpu --output {output}")


def status_of(function, *arguments):
    """Return the exit status of a call in a process of its own."""
    with forked(function, *arguments) as process:
        process.join(120)
        return process.exitcode


@pytest.fixture
def predict(_fork_server, run):
    model(2).save("model")
    ROWS.to_parquet("rows.parquet", row_group_size=50)
    return lambda output: run(f"predict model rows.parquet --output {output}")


def test_sigterm_leaves_nothing_and_is_still_the_cause_of_death(predict, tmp_path):
    predict("out/")
    before = contents(tmp_path)
    assert status_of(predict_until_signalled, tmp_path, "out/", signal.SIGTERM) == -signal.SIGTERM
    assert contents(tmp_path) == before


def test_after_sigkill_no_reader_counts_a_staged_part_and_the_next_run_cleans_up(predict, tmp_path):
    polars = pytest.importorskip("polars")
    predict("out/")
    before = contents(tmp_path)
    assert status_of(predict_until_signalled, tmp_path, "out/", signal.SIGKILL) == -signal.SIGKILL
    assert len(contents(tmp_path)) > len(before) + 2
    counts = {
        "pyarrow": len(pq.read_table("out")),
        "pandas": len(pd.read_parquet("out")),
        "dask": len(dd.read_parquet("out").compute(scheduler="sync")),
        "duckdb": len(duckdb.connect().read_parquet("out/**/*.parquet").fetchall()),
        "polars": len(polars.read_parquet("out/**/*.parquet")),
        "distrf": sum(pq.read_metadata(file.path).num_rows for file in list_files("out")[1]),
    }
    assert counts == dict.fromkeys(counts, len(ROWS))
    for everything in ("out", "out/**/*"):
        with pytest.raises(polars.exceptions.PolarsError):
            polars.read_parquet(everything)
    predict("out/")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_what_a_killed_first_run_left_beside_its_output_is_cleaned_up(predict, tmp_path, output):
    assert status_of(predict_until_signalled, tmp_path, output, signal.SIGKILL) == -signal.SIGKILL
    (left,) = set(os.listdir()) - {"model", "rows.parquet"}
    assert left.startswith(".")
    assert [path.name for path in tmp_path.rglob("*.parquet")] == ["rows.parquet"]
    predict(output)
    assert set(os.listdir()) == {"model", "rows.parquet", output.rstrip("/")}


@pytest.fixture
def deaths(monkeypatch):
    found = []
    monkeypatch.setattr(app, "_die_of", found.append)
    return found


def test_a_second_sigterm_does_not_cut_the_cleanup_short(deaths):
    cleaned = []

    def command():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned.append(True)

    app.run_until_signalled(command)
    assert (cleaned, deaths) == ([True], [signal.SIGTERM])


def test_a_sigterm_that_a_library_swallows_comes_again(deaths, monkeypatch):
    monkeypatch.setattr(app, "REPEAT_SECONDS", 0.01)
    finished = []

    def command():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            finished.append(False)
        for _ in range(6_000):
            threading.Event().wait(0.01)
        finished.append(True)

    app.run_until_signalled(command)
    assert (finished, deaths) == ([False], [signal.SIGTERM])


def test_a_hangup_that_nohup_ignores_stays_ignored(deaths):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        app.run_until_signalled(lambda: signal.raise_signal(signal.SIGHUP))
    finally:
        signal.signal(signal.SIGHUP, before)
    assert deaths == []
