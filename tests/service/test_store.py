"""The job store: one scheduler's, with a version, and losing nothing when full or damaged."""

import contextlib
import functools
import random
import sqlite3
import time
from pathlib import Path

import pytest

import distrf
from distrf.service import store
from distrf.service.store import Row, Store, StoreError
from tests.clusters import in_background, wait_until
from tests.service.rows import expected, submit

PAGE = 4096
ROWS = [Row(number, f'"{number:0900}"', "[]") for number in range(50_001, 50_101)]


@pytest.fixture
def filled(tmp_path):
    with contextlib.closing(Store(str(tmp_path))) as own:
        own.write({row.number: row for row in ROWS})
    return own.path


def test_two_schedulers_cannot_share_a_folder_until_one_is_killed(run, service, monkeypatch):
    service.start()
    monkeypatch.setattr("os.execve", lambda *_: None)
    line = f"scheduler --state-dir {service.folder}"
    assert f"Another scheduler keeps its jobs in {service.folder}" in run.fails(line)
    service.kill()
    run(line)
    assert "Jobs cannot be kept in" in run.fails("scheduler --state-dir rows.parquet")
    assert "kept on a disk" in run.fails("scheduler --state-dir memory://jobs")


def test_a_store_of_a_later_version_is_refused_and_left_as_it_is(run, filled, monkeypatch):
    monkeypatch.setattr("os.execve", None)
    with contextlib.closing(sqlite3.connect(filled)) as database:
        database.execute(f"PRAGMA user_version = {store.SCHEMA_VERSION + 1}")
    before = filled.read_bytes()
    assert "Upgrade distrf" in run.fails(f"scheduler --state-dir {filled.parent}")
    assert filled.read_bytes() == before


def overwrite(start, new):
    return lambda data: data[:start] + new + data[start + len(new) :]


@pytest.mark.parametrize(
    ("harm", "least_kept"),
    [
        (overwrite(2 * PAGE, bytes(PAGE)), 95),
        (overwrite(10 * PAGE, random.Random(0).randbytes(2 * PAGE)), 90),
        (lambda data: data.replace(b"050042", b"050043"), 99),
        (lambda data: data[: 14 * PAGE], 45),
        (overwrite(0, b"not a database"), 0),
    ],
    ids=["first rows", "middle rows", "one digit", "cut short", "header"],
)
def test_a_damaged_store_gives_its_whole_rows_and_is_never_written(filled, harm, least_kept):
    filled.write_bytes(harmed := harm(filled.read_bytes()))
    with contextlib.closing(Store(str(filled.parent))) as own:
        kept = own.read()
        with pytest.raises(StoreError, match="is damaged"):
            own.write({1: Row(1, "{}", "[]")})
    assert set(kept) < set(ROWS)
    assert len(kept) >= least_kept
    assert filled.read_bytes() == harmed
    filled.rename(filled.with_name(store.DAMAGED_FILE))
    with contextlib.closing(Store(str(filled.parent))) as own:
        assert (own.read(), own.damage) == (kept, None)


def test_a_store_that_is_damaged_in_use_refuses_new_jobs_and_lists_the_old(run, service):
    service.start()
    old, path = submit(), service.folder / store.FILE
    whole = path.read_bytes()
    path.write_bytes(b"?" * len(whole))
    with pytest.raises(distrf.ClusterError, match=r"refuses the job.*is damaged: file is not a"):
        submit()
    assert [job["id"] for job in run.json("jobs list")] == [old.id]
    assert "is damaged" in run.err
    service.kill()
    path.write_bytes(whole)
    service.start()
    assert old.status().state == "queued"


def fill_up_while(path):
    """Run in the scheduler: while a file exists, SQLite finds no room for another page."""
    write = Store.write

    def within_its_size(self, rows):
        self._database.execute(f"PRAGMA max_page_count = {1 if path.exists() else 10**6}")
        write(self, rows)

    Store.write = within_its_size


def test_a_full_store_refuses_new_jobs_and_takes_them_again_once_it_has_room(service):
    full = Path("full").absolute()
    service.start(functools.partial(fill_up_while, full))
    old, bulky = submit(), {"where": "TRUE" + " " * 3 * PAGE, "output": "bulky"}
    full.touch()
    with pytest.raises(distrf.ClusterError, match="cannot be written: database or disk is full"):
        submit(**bulky)
    service.add_worker()
    assert old.result().forest_.fingerprint() == expected(2)
    full.unlink()
    (new := submit(**bulky)).result()
    service.kill()
    service.start()
    assert [(job.id, job.state) for job in service.jobs.all()] == [
        (job.id, "finished") for job in (old, new)
    ]


def stall_while(path):
    """Run in the scheduler: a write waits while a file exists, and says so in it."""
    write = Store.write

    def stall(self, rows):
        if path.exists():
            path.write_text("stalled")
        while path.exists():
            time.sleep(0.01)
        write(self, rows)

    Store.write = stall


def test_a_slow_write_holds_up_only_its_own_acknowledgement(service):
    slow = Path("slow").absolute()
    service.start(functools.partial(stall_while, slow))
    old = submit()
    slow.touch()
    with in_background(submit) as new, in_background(old.cancel) as cancelled:
        wait_until(slow.read_text)
        assert [(job.id, job.state) for job in service.jobs.all()] == [(old.id, "queued")]
        assert [new.done(), cancelled.done()] == [False, False]
        slow.unlink()
    assert (new.result().status().state, old.status().state) == ("queued", "cancelled")


def test_the_stored_history_is_bounded_and_keeps_every_job_that_has_not_ended(service):
    service.start(**{"job-history": 2})
    jobs = [submit() for _ in range(5)]
    for job in jobs[1:]:
        job.cancel()
    service.stop()
    with contextlib.closing(Store(str(service.folder))) as own:
        assert [row.number for row in own.read()] == [1, 4, 5]
    service.start(**{"job-history": 1})
    assert [job.id for job in distrf.list_jobs()] == [jobs[0].id, jobs[4].id]
