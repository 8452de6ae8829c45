"""Read users' tables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow


def read_table(location: str) -> Any:
    """Return a Parquet file, folder or glob as a Dask frame. Only its metadata is read."""
    if "://" not in location:
        location = os.path.abspath(location)  # workers have working directories of their own
    try:
        frame = dd.read_parquet(location)
        has_columns = len(frame.columns) > 0
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no file or folder {location}.") from None
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise ValueError(f"{location} cannot be read as Parquet: {error}") from error
    if not has_columns:
        raise ValueError(f"{location} holds no Parquet table.")
    return _with_numeric_keys(
        frame.rename(columns=str) if frame.columns.inferred_type != "string" else frame
    )


def _with_numeric_keys(frame: Any) -> Any:
    """`key=value` folders arrive as the only categories whose levels are known. Numbers stay so."""
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and frame[name].cat.known:
            numbers = pd.to_numeric(dtype.categories, errors="coerce")
            if len(numbers) and numbers.notna().all():
                frame = frame.astype({name: numbers.dtype})
    return frame


def require_columns(frame: Any, names: Sequence[str], location: str) -> None:
    if missing := [name for name in names if name not in frame.columns]:
        raise ValueError(
            f"{location} has no column {', '.join(map(repr, missing))}. "
            f"Its columns are {', '.join(map(repr, frame.columns))}."
        )
