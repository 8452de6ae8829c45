"""A model of a wide sparse table takes memory for the bins that it has, whatever is done to it."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import distrf
from distrf.table import bins as binning
from tests.sparse_tables import documents

N_ROWS, N_COLUMNS = 600, 20_000
MOST_BYTES = 2048 * N_COLUMNS // 4  # a quarter of one padded array

USES = {
    "fingerprint": lambda model, X, y, path: model.forest_.fingerprint(),
    "pickle": lambda model, X, y, path: pickle.loads(pickle.dumps(model)).predict(X),
    "file": lambda model, X, y, path: saved_and_loaded(model, path).predict(X),
    "export": lambda model, X, y, path: model.to_sklearn(),
    "checkpoint": lambda model, X, y, path: model.set_params(checkpoint=str(path)).fit(X, y),
    "warm start": lambda model, X, y, path: (
        saved_and_loaded(model, path).set_params(warm_start=True, n_estimators=3).fit(X, y)
    ),
}


def saved_and_loaded(model, folder):
    model.save(folder / "model.distrf")
    return distrf.load(folder / "model.distrf")


def fitted(n_columns):
    """One column has all 255 bins, and most have two."""
    rare = scipy.sparse.random_array((N_ROWS, n_columns - 1), density=1 / N_ROWS, rng=0)
    X = scipy.sparse.hstack([np.arange(N_ROWS)[:, None], rare], "csr", np.float32)
    y = np.arange(N_ROWS) % 2
    return distrf.RandomForestClassifier(2, max_depth=4, device="cpu").fit(X, y), X, y


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_bins_are_never_padded(use, tmp_path):
    use(*fitted(100), tmp_path)  # which loads modules and kernels
    model, X, y = fitted(N_COLUMNS)
    tracemalloc.start()
    try:
        use(model, X, y, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < MOST_BYTES


def test_a_checkpoint_has_one_name_for_both_forms_of_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(binning, "PADDED_AT_ONCE", 7)
    monkeypatch.setattr("distrf.training.checkpoint.Checkpoint.remove", lambda self: None)
    X, y = documents()
    model = distrf.RandomForestClassifier(2, random_state=0, checkpoint=str(tmp_path), device="cpu")
    assert model.fit(X, y).forest_.fingerprint() == model.fit(X.toarray(), y).forest_.fingerprint()
    assert len(list(tmp_path.iterdir())) == 1
