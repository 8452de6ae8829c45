"""`distrf predict`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import typer
from distributed import Client

from distrf.cli.cluster import Device, DeviceOption, SchedulerOption, WorkersOption, connect
from distrf.cli.reading import read_table, require_columns
from distrf.cli.writing import require_writable, write_parquet
from distrf.cluster.session import Session
from distrf.cluster.source import compute_here
from distrf.engines import devices
from distrf.engines.stop import Stop
from distrf.estimators.loading import load


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="A Parquet file, folder or glob.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The Parquet file to write.")],
    device: DeviceOption = Device.AUTO,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write a `prediction` for each row of DATA, in order. Columns are matched by name."""
    require_writable(output, model, data)
    if output.suffix.lower() in (".csv", ".tsv"):
        raise ValueError(f"Predictions are written as Parquet, so {output} would be misnamed.")
    estimator, frame = load(model).set_params(device=device.value), read_table(data)
    if hasattr(estimator, "feature_names_in_"):
        require_columns(frame, estimator.feature_names_in_, data)
        frame = frame[list(estimator.feature_names_in_)]
    schema = _schema(estimator)
    with connect(workers, scheduler, device) as client:
        if client is None:
            devices.choose(device)
        parts = _in_order(estimator.predict(frame).to_delayed(), client)
        named = (pd.DataFrame(part).set_axis(schema.names, axis=1) for part in parts)
        n_rows = write_parquet(named, schema, output)
    print(f"Wrote {n_rows} predictions to {output}")


def _schema(estimator: Any) -> pa.Schema:
    """One column or, for a model of several outputs, `prediction_0` and so on."""
    targets = estimator.forest_.schema.targets
    examples = getattr(targets, "classes", np.zeros((targets.n_outputs, 1)))
    names = [f"prediction_{output}" for output in range(targets.n_outputs)]
    types = [pa.array(example).type for example in examples]
    return pa.schema(zip(names if len(names) > 1 else ["prediction"], types, strict=True))


def _in_order(parts: list[Any], client: Client | None) -> Iterator[Any]:
    if client is None:
        for part in parts:
            yield compute_here([part])[0]
        return
    with Session(client, None, Stop()) as session:
        for future in session.compute(parts):
            yield session.gather([future])[0]
