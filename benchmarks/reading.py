"""From files to one stump, beside pyarrow's reading of the same files."""

from __future__ import annotations

import functools
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq

from benchmarks.measuring import Figure, Options, median_seconds
from distrf.workflows import train
from distrf.workflows.specs import Problem, TrainSpec

MOST_TIMES = 5  # pyarrow's
MADE_CELLS = 1 << 22  # at a time
CITIES = np.array(["Oslo", "Lima", "Cork", "Pune", "Kobe", "Graz", "Perth", "Quito"])


class Shape(NamedTuple):
    format: str
    n_files: int
    n_rows: int  # in each file
    n_columns: int
    spare_seconds: float  # allowed beyond MOST_TIMES


SHAPES = {
    "CSV of 100 MB": Shape("csv", 1, 730_000, 20, 0),
    "CSV of 1 GB": Shape("csv", 1, 7_300_000, 20, 0),
    "CSV of 2,000 columns": Shape("csv", 1, 2_000, 2_000, 1),
    "100 small CSV files": Shape("csv", 100, 1_000, 20, 1),
    "3,000 small Parquet files": Shape("parquet", 3_000, 100, 20, 1),
}


def run(options: Options) -> Iterator[Figure]:
    for case, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = write(shape, Path(folder, "rows"), options)
            calls = {
                "pyarrow": functools.partial(_read_with_pyarrow, paths, shape.format),
                "distrf": functools.partial(_train_one_stump, Path(folder)),
            }
            median_seconds(calls, 1)  # which loads the kernels and fills the page cache
            seconds = median_seconds(calls, options.rounds)
            details = seconds | {"bytes": sum(path.stat().st_size for path in paths)}
        most = MOST_TIMES + shape.spare_seconds / seconds["pyarrow"]
        times = seconds["distrf"] / seconds["pyarrow"]
        yield Figure("one stump from files, times pyarrow's read", case, times, None, most, details)


def write(shape: Shape, folder: Path, options: Options) -> list[Path]:
    folder.mkdir()
    chance = np.random.default_rng(options.seed)
    n_rows, step = max(20, round(shape.n_rows * options.scale)), MADE_CELLS // shape.n_columns
    paths = [folder / f"{at}.{shape.format}" for at in range(shape.n_files)]
    for path in paths:
        if shape.format == "parquet":
            pq.write_table(_table(n_rows, shape.n_columns, chance), path)
            continue
        with path.open("wb") as file:
            for start in range(0, n_rows, step):
                _append(_table(min(step, n_rows - start), shape.n_columns, chance), file)
    return paths


def _append(table: pa.Table, file: io.BufferedWriter) -> None:
    """Write the rows as pandas would: with quotes only where they are needed, so with none."""
    if file.tell() == 0:
        file.write(",".join(table.column_names).encode() + b"\n")
    plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(table, file, plain)


def _table(n_rows: int, n_columns: int, chance: np.random.Generator) -> pa.Table:
    """Return a target, two columns of text, and numbers of which a fifth are whole."""
    columns = {"y": chance.integers(0, 2, n_rows)}
    columns |= {f"city{at}": CITIES[chance.integers(0, len(CITIES), n_rows)] for at in range(2)}
    for at in range(len(columns), n_columns):
        numbers = chance.normal(size=n_rows).round(4)
        columns[f"x{at}"] = numbers if at % 5 else chance.integers(0, 100_000, n_rows)
    return pa.table(columns)


def _read_with_pyarrow(paths: list[Path], format: str) -> pa.Table:
    if len(paths) == 1:
        return pyarrow.csv.read_csv(paths[0])
    return pyarrow.dataset.dataset(paths[0].parent, format=format).to_table()


def _train_one_stump(folder: Path) -> None:
    stump = {"n_estimators": 1, "max_depth": 1}
    problem = Problem(str(folder / "rows"), ["y"], "classification", parameters=stump, device="cpu")
    train.run(TrainSpec(problem, str(folder / "model"), verbose=False))
