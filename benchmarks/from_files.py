"""From Parquet to a forest and to predictions on a GPU, against reading the files and growing.

`R` is `pyarrow.parquet.read_table` of the files plus the time of the trees alone. The table
"flights" needs flights.parquet in the folder DISTRF_TEST_DATA.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, wait

import distrf
from benchmarks import workloads
from benchmarks.clusters import LOCAL
from benchmarks.measuring import Figure, Options, median_seconds

N_FILES, FLIGHTS_COPIES = 20, 30
FOREST = {"n_estimators": 100, "max_depth": 16, "random_state": 0}
START_UP = "import cupy, pyarrow.parquet, sklearn.base; cupy.zeros(1).sum()"


def from_files(options: Options) -> Iterator[Figure]:
    from dask_cuda import LocalCUDACluster

    with tempfile.TemporaryDirectory() as scratch:
        tables = [Files(name, rows, Path(scratch), options) for name, rows in _tables(options)]
        for files in tables:
            yield from files.in_this_process()
        with LocalCUDACluster(n_workers=1, **LOCAL) as cluster, Client(cluster):
            for files in tables:
                yield from files.on_a_cluster()
        for files in tables:
            yield from files.by_command()


def _tables(options: Options) -> Iterator[tuple[str, pa.Table]]:
    X, y, _, _ = workloads.make("tall", options.scale, options.seed)
    yield "tall", pa.table([*X.T, y], [*(f"x{at}" for at in range(X.shape[1])), "target"])
    if (path := Path(os.environ.get("DISTRF_TEST_DATA", ""), "flights.parquet")).exists():
        copies = max(1, round(FLIGHTS_COPIES * options.scale))
        yield "flights", pa.concat_tables([pq.read_table(path)] * copies)


class Files:
    """One table as Parquet files, in the page cache."""

    def __init__(self, name: str, rows: pa.Table, scratch: Path, options: Options) -> None:
        self.name, self.folder, self.rounds = name, scratch / name, options.rounds
        self.folder.mkdir()
        bounds = np.linspace(0, len(rows), N_FILES + 1).astype(int)
        for at in range(N_FILES):
            pq.write_table(rows[bounds[at] : bounds[at + 1]], self.folder / f"{at:02}.parquet")
        self.model = distrf.RandomForestClassifier(**FOREST, device="cuda")
        X, y = rows.drop_columns("target"), rows["target"]
        growing = [self.model.fit(X, y).fit_report_.seconds["grow"] for _ in range(1 + self.rounds)]
        self.grow_seconds = float(np.median(growing[1:]))
        self.fingerprint, self.predicted = self.model.forest_.fingerprint(), self.model.predict(X)

    def in_this_process(self) -> Iterator[Figure]:
        yield self._fit("a Dask frame, no client", self._fit_files, 3)
        rows = pq.read_table(self.folder)
        rows = rows.append_column("text", pa.array(["no", "yes"]).take(rows["target"].cast("int8")))
        frame, labels = rows.to_pandas(), ["target", "text"]
        for kind, X, data in (
            ("an Arrow table", rows.drop_columns(labels), rows),
            ("a pandas frame", frame.drop(columns=labels), frame),
        ):
            for label in labels:
                fit = functools.partial(self.model.fit, X, data[label])
                yield self._fit(kind + ", with text labels" * (label == "text"), fit, 1.5)

    def on_a_cluster(self) -> Iterator[Figure]:
        yield self._fit("a Dask frame, dask-cuda", self._fit_files, 4)

        def predict() -> Any:
            lazy = self.model.predict(dd.read_parquet(self.folder).drop(columns="target"))
            wait(kept := lazy.persist())
            return kept

        self._require_predicted(predict().compute())
        yield self._figure("lazy predict, dask-cuda", predict, 4)
        wait(frame := dd.read_parquet(self.folder).persist())
        fit = functools.partial(self.model.fit, frame.drop(columns="target"), frame.target)
        yield self._fit("a persisted frame, dask-cuda", fit, 3)

    def by_command(self) -> Iterator[Figure]:
        """Less a process that only imports CuPy, pyarrow and scikit-learn and opens the GPU."""
        model, output = f"{self.folder}.distrf", f"{self.folder}-predicted.parquet"
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in FOREST.items()]
        command = functools.partial(functools.partial, _python, "-m", "distrf")
        calls = {
            "train": command("train", self.folder, "--target=target", f"--output={model}", *flags),
            "predict": command("predict", model, self.folder, f"--output={output}"),
            "start_up": functools.partial(_python, "-c", START_UP),
        }
        seconds = self._time(calls)
        for name in ("train", "predict"):
            times = (seconds[name] - seconds["start_up"]) / seconds["R"]
            allowed = 4 + 1 / seconds["R"]  # a command has a second more
            yield Figure("times R", f"{self.name}, distrf {name}", times, None, allowed, seconds)
        self._require_same(distrf.load(model))
        self._require_predicted(pq.read_table(output, columns=["prediction"])["prediction"])

    def _fit_files(self) -> None:
        frame = dd.read_parquet(self.folder)
        self.model.fit(frame.drop(columns="target"), frame.target)

    def _fit(self, case: str, fit: Callable[[], object], most: float) -> Figure:
        figure = self._figure(case, fit, most)
        self._require_same(self.model)
        report = self.model.fit_report_
        figure.details.update(report.seconds | {"passes": report.passes})
        return figure

    def _figure(self, case: str, call: Callable[[], object], most: float) -> Figure:
        call()
        seconds = self._time({"seconds": call})
        times = seconds["seconds"] / seconds["R"]
        return Figure("times R", f"{self.name}, {case}", times, None, most, seconds)

    def _time(self, calls: dict[str, Callable[[], object]]) -> dict[str, float]:
        read = functools.partial(pq.read_table, self.folder)
        seconds = median_seconds(calls | {"read": read}, self.rounds)
        return seconds | {"R": seconds["read"] + self.grow_seconds}

    def _require_same(self, model: Any) -> None:
        if model.forest_.fingerprint() != self.fingerprint:
            raise RuntimeError(f"Another way to read {self.name} gave another forest.")

    def _require_predicted(self, found: Any) -> None:
        if not np.array_equal(found, self.predicted):
            raise RuntimeError(f"Another way to read {self.name} gave other predictions.")


def _python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
