"""What a fit reads of a lazy, filtered Parquet table, of which it uses 20 columns in 200."""

from __future__ import annotations

import bisect
import collections
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

import distrf
from benchmarks.measuring import Figure, Options

N_FILES, FILE_ROWS = 4, 100_000
COLUMNS = [f"c{at}" for at in range(200)]
USED = COLUMNS[::10]


class Watched(LocalFileSystem):
    """Notes where each read starts and ends. Under another protocol, Arrow cannot go round it."""

    protocol = "watched"
    reads: ClassVar[list[tuple[str, int, int]]] = []

    def _open(self, path: str, *arguments: Any, **options: Any) -> Any:
        file = super()._open(path, *arguments, **options)

        def read(size: int = -1) -> bytes:
            start, data = file.f.tell(), file.f.read(size)
            self.reads.append((Path(path).name, start, start + len(data)))
            return data

        file.read = read
        return file


def parquet(options: Options) -> Iterator[Figure]:
    chance, n_rows = np.random.default_rng(options.seed), round(FILE_ROWS * options.scale)
    with tempfile.TemporaryDirectory() as folder:
        for part in range(N_FILES):
            values = chance.random((n_rows, len(COLUMNS)), np.float32)
            pd.DataFrame(values, columns=COLUMNS).to_parquet(Path(folder, f"{part}.parquet"))
        frame = dd.read_parquet(folder, filesystem=Watched())
        frame = frame[frame[USED[1]] > 0.5]
        Watched.reads.clear()
        model = distrf.RandomForestRegressor(2, max_depth=4, device="cpu")
        model.fit(frame[USED[1:]], frame[USED[0]])
        read, stored = _bytes_by_use(Path(folder))
    details = {"stored_bytes": stored["used"], "read_bytes": read["used"]}
    passes = read["used"] / stored["used"]
    yield Figure("passes over the columns in use", "20 of 200", passes, details=details)
    details = {"stored_bytes": stored["unused"], "footer_bytes_read": read["footer"]}
    yield Figure("bytes read of unused columns", "180 of 200", read["unused"], None, 0, details)


def _bytes_by_use(folder: Path) -> tuple[dict[str, int], dict[str, int]]:
    """A read that reaches the end of its file is for the footer, whatever else it covers."""
    read, stored = collections.Counter(), collections.Counter()
    for path in folder.iterdir():
        group = pq.read_metadata(path).row_group(0)
        chunks = [group.column(at) for at in range(group.num_columns)]
        uses = ["used" if chunk.path_in_schema in USED else "unused" for chunk in chunks]
        sizes = [chunk.total_compressed_size for chunk in chunks]
        bounds = list(itertools.accumulate(sizes, initial=len(b"PAR1")))
        for use, size in zip(uses, sizes, strict=True):
            stored[use] += size
        for _, start, stop in (own for own in Watched.reads if own[0] == path.name):
            if stop > bounds[-1]:
                read["footer"] += stop - start
                continue
            for at in range(bisect.bisect(bounds, start) - 1, bisect.bisect_left(bounds, stop)):
                read[uses[at]] += min(stop, bounds[at + 1]) - max(start, bounds[at])
    return read, stored
