"""Seeded tables of every kind of column, and every container that can hold one."""

import decimal
import importlib.util
import itertools
from dataclasses import dataclass

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import distrf

ODD_NAMES = [
    "a b",
    "größe",
    "=sum",
    "it's",
    '"q"',
    "1",
    "select",
    "x.y",
    "日本",
    "a,b",
    "%s",
    "Index",
]
WORDS = ["", " ", "a", "ü", "null", "NaN", "=1", "b c", "日本", "-", "1", "1.0"]
DAY = 86_400


def _times(rng, n, arrow, low, high):
    ticks = rng.choice(rng.integers(low, high, 9), n)
    return pa.array(ticks, pa.int32() if arrow.bit_width == 32 else pa.int64()).cast(arrow)


def _dictionary(values, ordered=False):
    coded = pa.array(values).dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary, ordered=ordered)


COLUMNS = {
    "int8": lambda rng, n: pa.array(rng.integers(-128, 128, n), pa.int8()),
    "long ids": lambda rng, n: pa.array(2**60 + rng.integers(0, 5, n)),
    "extreme ints": lambda rng, n: pa.array(rng.choice([-(2**63) + 1, -1, 0, 2**63 - 1], n)),
    "uint64": lambda rng, n: pa.array(np.uint64(2**64 - 1) - rng.integers(0, 4, n, np.uint64)),
    "float32": lambda rng, n: pa.array(rng.standard_normal(n).astype("f4")),
    "extreme floats": lambda rng, n: pa.array(
        rng.choice([-np.inf, -1e308, -0.0, 0.0, 5e-324, np.nan, np.inf], n)
    ),
    "bool": lambda rng, n: pa.array(rng.random(n) < 0.5),
    "decimal": lambda rng, n: pa.array(
        [decimal.Decimal(int(own)) / 100 for own in rng.integers(-999, 999, n)], pa.decimal128(9, 2)
    ),
    "decimal ids": lambda rng, n: pa.array(
        [decimal.Decimal(10**20 + int(own)) for own in rng.integers(0, 4, n)], pa.decimal128(24, 0)
    ),
    "text": lambda rng, n: pa.array(rng.choice(WORDS, n).tolist()),
    "large text": lambda rng, n: pa.array(
        [f"w{own}" for own in rng.integers(0, 40, n)], "large_string"
    ),
    "category": lambda rng, n: _dictionary(rng.choice(list("pqrs"), n).tolist()),
    "date": lambda rng, n: _times(rng, n, pa.date32(), -719_162, 2_932_897),  # years 1 to 9999
    "timestamp": lambda rng, n: _times(rng, n, pa.timestamp("ms"), -(10**13), 25 * 10**13),
    "nanoseconds": lambda rng, n: _times(rng, n, pa.timestamp("ns"), -(2**62), 2**62),
    "zoned": lambda rng, n: _times(rng, n, pa.timestamp("us", "Asia/Tokyo"), 0, 2 * 10**15),
    "duration": lambda rng, n: _times(rng, n, pa.duration("us"), -(10**15), 10**15),
    "time": lambda rng, n: _times(rng, n, pa.time64("us"), 0, DAY * 10**6),
    "lists": lambda rng, n: pa.array([[1]] * n),  # which every container must refuse
}
MAY_BE_LEVELS = "int8", "long ids", "extreme ints", "uint64", "bool", "decimal", "decimal ids"
LABELS = [np.array([3, 5, 8]), np.array(["no", "=yes", "ü"]), np.array([False, True, True])]


@dataclass
class Drawn:
    X: pa.Table
    y: pa.Array
    categorical: list[str]
    refused: str | None  # the name of a column that cannot be read
    bounds: list[int]  # of the partitions

    def cut(self, data):
        rows = data.iloc if isinstance(data, pd.DataFrame) else data
        return [rows[start:stop] for start, stop in itertools.pairwise(self.bounds)]


def draw(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = int(rng.integers(20, 400)), int(rng.integers(1, 7))
    kinds = rng.choice(list(COLUMNS)[:-1], n_columns).tolist()
    if rng.random() < 0.1:
        kinds[-1] = "lists"
    names, columns = rng.permutation(ODD_NAMES)[:n_columns].tolist(), []
    for kind in kinds:
        gaps = [0, 0, 0.1, 0.9, 1][rng.integers(5)] * (kind != "lists")
        is_gap = rng.random(n_rows) < gaps
        is_gap[: n_rows // 2] |= gaps > 0 and rng.random() < 0.3  # whole partitions of gaps
        columns.append(COLUMNS[kind](rng, n_rows).take(pa.array(np.arange(n_rows), mask=is_gap)))
    pairs = list(zip(names, kinds, strict=True))
    return Drawn(
        pa.table(columns, names),
        pa.array(LABELS[rng.integers(3)][rng.integers(0, 3, n_rows)]),
        [name for name, kind in pairs if kind in MAY_BE_LEVELS and rng.random() < 0.5],
        next((name for name, kind in pairs if kind == "lists"), None),
        [0, *sorted(rng.integers(0, n_rows + 1, rng.integers(0, 5)).tolist()), n_rows],
    )


def nullable(table):
    """With pandas' own dtypes for integers that have gaps, which would otherwise be rounded."""
    types = {pa.int8(): pd.Int8Dtype(), pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=types.get)


def _objects(table):
    columns = {
        name: pd.Series(table[name].to_pylist(), dtype=object) for name in table.column_names
    }
    return pd.DataFrame(columns)


def _stream_with_index(drawn):
    frame = drawn.X.to_pandas(types_mapper=pd.ArrowDtype)
    return pa.Table.from_pandas(frame.set_axis(np.arange(len(frame)) * 7 % 11)).to_reader()


def _polars(table):
    import polars

    return polars.from_arrow(table)


def _dask(drawn, frame):
    parts = [dask.delayed(own) for own in drawn.cut(frame)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, meta=frame.iloc[:0], verify_meta=False)


def write_files(drawn, folder):
    folder.mkdir(exist_ok=True)
    for at, rows in enumerate(drawn.cut(drawn.X.append_column("target", drawn.y))):
        pq.write_table(rows, folder / f"{at}.parquet", row_group_size=50)
    return folder


def _from_files(drawn, folder):
    frame = distrf.read_table(write_files(drawn, folder))
    return frame.drop(columns="target"), frame.target


# Each gives X and y, anew at each call.
CONTAINERS = {
    "arrow": lambda own, _: (own.X, own.y),
    "arrow in chunks": lambda own, _: (
        pa.concat_tables(own.cut(own.X)),
        pa.chunked_array(own.cut(own.y)),
    ),
    "arrow stream": lambda own, _: (_stream_with_index(own), own.y),
    "pandas": lambda own, _: (nullable(own.X), own.y.to_pandas()),
    "pandas of arrow": lambda own, _: (
        own.X.to_pandas(types_mapper=pd.ArrowDtype),
        own.y.to_pylist(),
    ),
    "pandas of objects": lambda own, _: (_objects(own.X), own.y.to_numpy(zero_copy_only=False)),
    "dicts": lambda own, _: (own.X.to_pylist(), own.y.to_pylist()),
    "dask": lambda own, _: (_dask(own, nullable(own.X)), own.y.to_pandas()),
    "files": _from_files,
}
if importlib.util.find_spec("polars"):
    CONTAINERS["polars"] = lambda own, _: (_polars(own.X), _polars(own.y))
