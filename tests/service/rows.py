"""The rows that the jobs of these tests learn from."""

import functools

import distrf
from tests.problems import FEATURES, customers, fingerprint

ROWS = customers()[[*FEATURES, "label"]]
X, Y = ROWS[FEATURES], ROWS.label


@functools.cache
def expected(n_trees, **parameters):
    return fingerprint(distrf.RandomForestClassifier, X, Y, n_estimators=n_trees, **parameters)


def submit(n_trees=2, output="model", parameters=None, **more):
    model = distrf.RandomForestClassifier(n_trees, random_state=0, device="cpu")
    model.set_params(**parameters or {})
    return distrf.submit(model, "rows.parquet", target="label", output=output, **more)
