"""Score a saved model on files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from distrf.estimators.evaluation import warn_of_unknown_classes
from distrf.estimators.measuring import measure
from distrf.files.column_requests import ColumnRequest
from distrf.files.writing import require_writable
from distrf.workflows import plotting
from distrf.workflows.labelled_rows import ColumnRoles, LabelledRows, features_of, targets_of
from distrf.workflows.opening import open_model_and_data
from distrf.workflows.reporting import working
from distrf.workflows.specs import EvaluateSpec

if TYPE_CHECKING:
    from distributed import Client

    from distrf.cluster.tracking import Tracker


def check_outputs(spec: EvaluateSpec) -> None:
    if spec.plot:
        plotting.require_drawable(spec.plot)
        require_writable(spec.plot, spec.model, spec.data, flag="--plot")


def run(
    spec: EvaluateSpec, client: Client | None = None, tracker: Tracker | None = None
) -> dict[str, Any]:
    """Return the scores."""
    estimator, dataset = open_model_and_data(spec, client is not None, tracker)
    schema = estimator.forest_.schema
    if not (names := spec.targets or schema.target_names):
        raise ValueError("The model does not know its target's name; pass --target.")
    weights = dataset.find(filter(None, [spec.weight]))
    names = dataset.find(names, taken=schema.layout.names or ())
    features = features_of(schema, dataset, [*names, *weights])
    weight = ColumnRequest(weights[0], kind="number") if weights else None
    roles = ColumnRoles(features, targets_of(schema, names), weight)
    if len({request.name for request in roles.requests}) < len(roles.requests):
        raise ValueError("A feature of the model cannot also be the --target or the --weight.")
    with working(client, tracker) as (mapper, announce):
        rows = LabelledRows.select(dataset, roles, spec.where, mapper)
        announce(step="evaluate")
        found = measure(estimator._predictor(), rows.source(), mapper, in_full=True)
    warn_of_unknown_classes(found, names)
    if spec.plot:
        plotting.draw(spec.plot, estimator, found, is_unseen=True)
    announce(step=None, summary={"scores": (scores := found.scores())})
    return scores
