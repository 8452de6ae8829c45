"""`distrf train`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from distrf.cli.cluster import Device, DeviceOption, SchedulerOption, WorkersOption, connect
from distrf.cli.reading import read_table, require_columns
from distrf.cli.writing import require_writable
from distrf.estimators.classifiers import RandomForestClassifier
from distrf.estimators.regressors import RandomForestRegressor


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


def _forest_option(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, help=text, rich_help_panel="The forest")


def train(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A Parquet file, folder or glob.")],
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    task: Annotated[
        Task | None, typer.Option(help="Needed if the target holds whole numbers.")
    ] = None,
    n_estimators: Annotated[int, _forest_option("The number of trees.")] = 100,
    max_depth: Annotated[int | None, _forest_option("By default there is no limit.")] = None,
    min_samples_leaf: Annotated[int, _forest_option("The fewest rows in a leaf.")] = 1,
    random_state: Annotated[int, _forest_option("The seed.", least=0)] = 0,
    device: DeviceOption = Device.AUTO,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Train a random forest on every column of DATA but the target."""
    require_writable(output, data)
    frame = read_table(data)
    require_columns(frame, [target], data)
    classify = (task or _infer_task(frame[target].dtype, target)) == Task.CLASSIFICATION
    model = (RandomForestClassifier if classify else RandomForestRegressor)(
        n_estimators,
        max_depth=max_depth,
        min_samples_leaf=min_samples_leaf,
        random_state=random_state,
        device=device.value,
        verbose=1,
    )
    with connect(workers, scheduler, device) as client:
        model.set_params(client=client).fit(frame.drop(columns=[target]), frame[target])
        model.set_params(verbose=0).save(output)
    report, forest = model.fit_report_, model.forest_
    print(f"Grew {forest.n_trees} trees in {sum(report.seconds.values()):.1f} s and wrote {output}")
    for worker in report.workers:
        print(f"  {worker.address}: {worker.trees} trees on {worker.device}")
    print(f"Fingerprint: {forest.fingerprint()}")


def _infer_task(dtype: Any, target: str) -> Task:
    if dtype.kind in "mM":
        raise ValueError(f"The target {target!r} holds dates or durations; convert it to numbers.")
    if dtype.kind == "f" or str(dtype).startswith("decimal"):
        return Task.REGRESSION
    if dtype.kind in "iu":
        raise ValueError(
            f"The target {target!r} holds whole numbers, which could be classes or amounts. "
            "Say which with --task classification or --task regression."
        )
    return Task.CLASSIFICATION
