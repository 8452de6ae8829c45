"""Handles are cached for each thread, deal work to their lanes, and cannot be sent anywhere."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from distrf import get_handle
from distrf.engines import handle
from distrf.engines.stop import Stop


def test_a_thread_has_one_handle_for_a_device_and_width(device):
    assert get_handle(device, 2) is get_handle(device, 2) is not get_handle(device, 3)
    assert len(get_handle(device, 3).streams) == (3 if device == "cuda" else 0)


def test_two_threads_get_two_handles(device):
    with ThreadPoolExecutor(1) as other:
        theirs = other.submit(get_handle, device, 2).result()
        assert other.submit(get_handle, device, 2).result() is theirs is not get_handle(device, 2)


@pytest.mark.parametrize("send", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_handle_refuses_to_be_pickled(device, send):
    with pytest.raises(TypeError, match="Send n_streams"):
        send(get_handle(device, 1))


def test_the_least_recently_used_is_evicted_and_still_works(monkeypatch, device):
    monkeypatch.setattr(handle, "CACHED_HANDLES", 2)
    first, second = get_handle(device, 1), get_handle(device, 2)
    assert get_handle(device, 1) is first
    get_handle(device, 3)
    assert get_handle(device, 1) is first
    assert get_handle(device, 2) is not second
    assert second.map(lambda lane, item: item * 2, range(5)) == [0, 2, 4, 6, 8]
    gone = weakref.ref(second)
    del second
    gc.collect()
    assert gone() is None


def test_the_handle_of_an_ended_thread_is_dropped():
    with ThreadPoolExecutor(1) as other:
        theirs = weakref.ref(other.submit(get_handle, "cpu", 1).result())
    get_handle("cpu", 1)
    assert theirs() is None


def test_work_runs_on_all_lanes_at_once_and_comes_back_in_order(device):
    meeting = threading.Barrier(3, timeout=30)

    def meet(lane, item, stop):
        meeting.wait()
        return item, lane

    items, lanes = zip(*get_handle(device, 3).deal(meet, range(3), Stop()), strict=True)
    assert (items, sorted(lanes)) == ((0, 1, 2), [0, 1, 2])
