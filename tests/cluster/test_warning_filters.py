"""distrf leaves the process's warning filters alone, since other threads share them."""

import warnings

import dask
import dask.array as da
import pytest
from distributed import Client

from distrf import RandomForestClassifier
from distrf.cluster import checkup
from distrf.engines import devices
from tests.problems import table

X, Y = table(600)


def test_a_fit_and_a_score_neither_touch_the_filters_nor_warn_of_large_graphs(client, monkeypatch):
    send, seen = Client._send_to_scheduler, []

    def note_the_filters(self, message):
        if message["op"] == "update-graph":
            seen.append(list(warnings.filters))
        send(self, message)

    monkeypatch.setattr(Client, "_send_to_scheduler", note_the_filters)
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1B"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "Sending large graph")
        filters, rows = list(warnings.filters), da.from_array(X, 200)
        RandomForestClassifier(30, oob_score=True).fit(rows, Y).score(rows, Y)
        assert seen
        assert all(own == filters for own in seen)
        with pytest.raises(UserWarning, match="Sending large graph"):
            client.submit(abs, 1)


def test_a_checkup_neither_touches_the_filters_nor_warns_of_what_it_reports(monkeypatch):
    train, seen = checkup.train, []
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "gpu_problem", lambda: "CuPy cannot be imported.")
    monkeypatch.setattr(
        checkup,
        "train",
        lambda *arguments: seen.append(list(warnings.filters)) or train(*arguments),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*has a GPU")
        filters, found = list(warnings.filters), checkup.examine()
    assert found.fingerprint
    assert any("CuPy cannot be imported" in problem for problem in found.problems)
    assert seen == [filters]
