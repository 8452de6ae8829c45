"""Write results, whole or not at all."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distrf.forest.file import replacing


def require_writable(output: Path, *inputs: str | Path) -> None:
    """Refuse, before any work, an output that could not be written or that would lose an input."""
    if output.is_dir():
        raise IsADirectoryError(f"--output {output} is a folder; name a file.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"--output {output} is in a folder that does not exist.")
    if not os.access(output.parent, os.W_OK):
        raise PermissionError(f"--output {output} is in a folder that cannot be written.")
    matches = (Path(match).resolve() for path in inputs for match in [path, *glob.glob(str(path))])
    if any(output.resolve().is_relative_to(match) for match in matches):
        raise ValueError(f"--output {output} would overwrite an input, or become part of one.")


def write_parquet(parts: Iterable[pd.DataFrame], schema: pa.Schema, output: Path) -> int:
    """Write frames as one file, holding one at a time. Returns the number of rows."""
    n_rows = 0
    with replacing(output) as partial, pq.ParquetWriter(partial, schema) as writer:
        for part in parts:
            writer.write_table(pa.Table.from_pandas(part, schema, preserve_index=False))
            n_rows += len(part)
    return n_rows
