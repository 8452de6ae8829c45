"""A value that the sample missed gets a bin, if one is left."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from distrf import RandomForestClassifier
from distrf.table import distinct, rows
from tests.reference.binning import Bins, with_missed_values

N_ROWS, N_SAMPLED = 6000, 400


@pytest.fixture
def sampled(monkeypatch):
    monkeypatch.setattr(rows, "SAMPLE_ROWS", (N_SAMPLED, N_SAMPLED))
    monkeypatch.setattr(distinct, "HOST_CELLS", 5000)
    monkeypatch.setattr(distinct, "DEVICE_CELLS", 5000)
    monkeypatch.setattr(distinct, "GLANCED_CELLS", 5000)
    return rows.rows_by_strata(range(N_ROWS), N_ROWS, rows.sample_size(N_ROWS, 1))


def columns(dtype=np.float64):
    rng = np.random.default_rng(0)

    def rarely(common, n_rare):
        found = common.astype(float)
        found[rng.choice(N_ROWS, n_rare, replace=False)] = rng.standard_normal(n_rare)
        return found

    flags, zeros = rng.integers(0, 2, N_ROWS), np.zeros(N_ROWS)
    listed = [
        rarely(flags, 3),
        flags,
        rarely(zeros, 2),
        rng.standard_normal(N_ROWS),
        rarely(flags, 0),
    ]
    listed += [
        rarely(zeros, 40),
        rarely(zeros, 300),
        rarely(zeros, 1500),
        rarely(flags * np.nan, 9),
    ]
    listed += [rarely(rng.integers(0, 30, N_ROWS), 20), rarely(np.where(flags, -0.0, np.inf), 4)]
    listed += [
        np.r_[np.arange(5) * 1e-44, zeros[5:]],
        np.where(np.arange(N_ROWS) == 9, 0, flags - 0.5),
    ]
    return np.column_stack(listed).astype(dtype)


def bounds_of(X, **parameters):
    model = RandomForestClassifier(1, max_depth=1, **parameters).fit(X, np.arange(N_ROWS) % 2)
    bins = model.forest_.schema.bins
    return [
        (bins.lows[at, :n].tolist(), bins.highs[at, :n].tolist())
        for at, n in enumerate(bins.counts)
    ]


def expected_bounds(X, sampled, n_bins=255, forest_version=2):
    found = np.vstack([X[sampled], np.nanmin(X, axis=0), np.nanmax(X, axis=0)]).T.tolist()
    if forest_version == 2:
        found = [*map(with_missed_values, found, X.T.tolist(), [n_bins] * len(found))]
    return [(own.lows, own.highs) for own in (Bins(values, n_bins) for values in found)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_bins", [255, 16])
def test_every_container_gets_the_reference_bins(sampled, dtype, n_bins, device):
    X = columns(dtype)
    frame, expected = pd.DataFrame(X), expected_bounds(X, sampled, n_bins)
    assert expected != expected_bounds(X, sampled, n_bins, forest_version=1)
    forms = [X, np.asfortranarray(X), scipy.sparse.csr_array(X), da.from_array(X, (170, -1))]
    forms += [frame.astype({1: "Int8"}), dd.from_pandas(frame, 3)]
    if device == "cuda":
        forms += map(pytest.importorskip("cupy").asarray, forms[:2])
    for form in forms:
        assert bounds_of(form, n_bins=n_bins, device=device) == expected, type(form)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float16])
def test_any_dtype_gets_them(sampled, dtype, device):
    X = np.abs(np.nan_to_num(columns(), posinf=9) * 3).astype(dtype)
    given = pytest.importorskip("cupy").asarray(X) if device == "cuda" else X
    assert bounds_of(given, device=device) == expected_bounds(X.astype(float), sampled)


def test_forest_version_1_keeps_the_samples_bins(sampled):
    assert bounds_of(columns(), forest_version=1) == expected_bounds(columns(), sampled, 255, 1)


def test_a_value_between_0_and_1_that_the_sample_missed_makes_a_column_not_boolean(sampled):
    X = pd.DataFrame({"a": np.arange(N_ROWS) % 2 * 1.0})
    X.loc[np.setdiff1d(np.arange(N_ROWS), sampled)[:3000], "a"] = np.linspace(0, 1, 3000)
    model = RandomForestClassifier(1).fit(X, X.a > 0)
    with pytest.raises(ValueError, match="holds text, but held numbers"):
        model.predict(pd.DataFrame({"a": ["True", "False"]}))


def test_each_rare_row_of_a_wide_sparse_table_is_recalled(device):
    values = np.random.default_rng(0).lognormal(size=6000)
    places = np.random.default_rng(1).permutation(60_000)[:6000], np.arange(6000) // 10
    X = scipy.sparse.csr_array((values, places), shape=(60_000, 600))
    y = X.sum(axis=1) > 0
    model = RandomForestClassifier(2, bootstrap=False, device=device, random_state=0).fit(X, y)
    assert model.forest_.schema.bins.counts.tolist() == [11] * 600
    assert model.predict(X[places[0]]).mean() >= 0.97
