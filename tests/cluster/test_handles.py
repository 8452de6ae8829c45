"""Tasks carry settings, from which workers build their own handles."""

import io

import cloudpickle
import dask.array as da
from distributed import SchedulerPlugin

from distrf import Handle, RandomForestClassifier, get_handle
from distrf.engines import handle
from distrf.training.settings import Resources
from tests.problems import table


def contents(task):
    """Return the objects that a pickle of `task` holds."""
    found = []

    class Finder(cloudpickle.Pickler):
        def reducer_override(self, thing):
            found.append(thing)
            return super().reducer_override(thing)

    Finder(io.BytesIO()).dump(task)
    return found


def test_tasks_carry_settings_and_no_handle(processes, monkeypatch):
    """Handles can be pickled here, so that one in a task would get as far as the scheduler."""

    class Recorder(SchedulerPlugin):
        def transition(self, key, start, finish, *arguments, **options):
            if finish == "processing":
                sent[key] = contents(processes.scheduler.tasks[key].run_spec)

    monkeypatch.setattr(Handle, "__reduce__", lambda own: (get_handle, (own.device, own.width)))
    (X, y), sent = table(), {}
    processes.grow_to(1)
    processes.scheduler.add_plugin(Recorder())
    RandomForestClassifier(6, n_streams=3).fit(da.from_array(X, 200), da.from_array(y, 200))
    growing = [task for key, task in sent.items() if "distrf-grow" in str(key)]
    assert growing
    for task in growing:
        assert [thing.n_streams for thing in task if isinstance(thing, Resources)] == [3]
    assert [thing for task in sent.values() for thing in task if isinstance(thing, Handle)] == []


def count_new_handles():
    """Run on a worker. Handles are marked, since a new one may get the id of one that has gone."""
    new = [cached for cached in handle._cache.values() if not hasattr(cached, "counted")]
    for cached in new:
        cached.counted = True
    return len(new)


def test_workers_build_their_handles_and_a_second_fit_builds_none(client):
    X, y = table()
    client.run(lambda: handle._cache.clear())
    model, lazy = RandomForestClassifier(6, device="cpu"), da.from_array(X, 200)
    for n_built in (1, 0):
        model.fit(lazy, y)
        assert list(client.run(count_new_handles).values()) == [n_built] * 3
