"""Helpers for tests on real worker processes."""

import itertools
import time

import dask
import dask.dataframe as dd


def in_pieces(data, sizes):
    """Return a pandas object as a Dask one with partitions of exactly these sizes."""
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    pieces = [dask.delayed(data.iloc[start:stop]) for start, stop in bounds]
    return dd.from_delayed(pieces, meta=data.iloc[:0], verify_meta=False)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition.__name__} never held"
        time.sleep(0.02)
    return found


def _held_on_worker(dask_worker):
    from distrf.cluster import plugin

    state = dask_worker.state
    return len(plugin.sites) + len(plugin.stops) + len(state.tasks) + len(state.executing)


def assert_nothing_is_left(client):
    def no_keys():
        return not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def no_tables_or_tasks():
        return not any(client.run(_held_on_worker).values())

    wait_until(no_keys)
    wait_until(no_tables_or_tasks)
