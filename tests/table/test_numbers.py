"""Inputs on which forests are known to lose accuracy or to route rows wrongly."""

import numpy as np
import pandas as pd
import pytest

import distrf
from distrf import RandomForestClassifier, RandomForestRegressor
from distrf.table.rows import rows_by_strata, sample_size
from distrf.table.targets import ENCODED_ROWS
from tests.problems import table


def test_one_useful_column_among_constant_ones_is_found(device):
    X, y = np.ones((20_000, 50)), np.arange(20_000) % 2
    model = RandomForestClassifier(5, max_features=1, device=device)
    assert model.fit(X, y).forest_.n_nodes == 5
    assert model.feature_importances_.tolist() == [0] * 50
    X[:, 31] = y
    assert model.fit(X, y).score(X, y) == 1


def test_a_cut_lies_in_the_middle_of_its_own_nodes_gap(device):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.uniform(0, 10, 500), rng.uniform(90, 100, 500), rng.uniform(0, 100, 5000)]
    )
    y = np.repeat([0, 1, 2], [500, 500, 5000])
    model = RandomForestClassifier(10, max_features=None, device=device).fit(
        np.column_stack([y == 2, x]), y
    )
    assert (
        model.predict_proba([[0, 45], [0, 30], [0, 70], [0, 55]]).tolist()
        == np.eye(3)[[0, 0, 1, 1]].tolist()
    )


def test_a_wide_gap_gets_an_edge_and_a_frequent_value_one_bin(device):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0, 1, 3001), rng.uniform(5, 6, 1234), np.full(9000, 0.5)])
    bins = (
        RandomForestClassifier(1, n_bins=32, device=device)
        .fit(x[:, None], x > 3)
        .forest_.schema.bins
    )
    assert bins.counts[0] >= 30
    assert np.isclose(bins.edges[0], 3, atol=0.01).any()
    assert ((bins.lows[0] == 0.5) & (bins.highs[0] == 0.5)).sum() == 1


def test_a_rare_indicator_is_split_on(device):
    X = np.zeros((1_000_000, 100), np.uint8)
    sampled = rows_by_strata(range(len(X)), len(X), sample_size(*X.shape))
    on = np.setdiff1d(np.arange(0, len(X), 30_000), sampled)[:20]
    X[on, 3] = 1
    assert RandomForestClassifier(3, device=device).fit(X, X[:, 3]).predict(X[on]).all()


@pytest.mark.parametrize(
    ("factor", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e9), (1e307, 0), (1e-300, 0)]
)
def test_the_scale_of_y_does_not_matter(device, factor, shift):
    X, y = table(3000, n_classes=0)
    model = RandomForestRegressor(20, min_samples_leaf=5, random_state=0, device=device)
    plain = model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
    moved = y[:2000] * factor + shift
    predicted = model.fit(X[:2000], moved).predict(X[2000:])
    assert 1 - np.mean(((predicted - shift) / factor - y[2000:]) ** 2) / y[
        2000:
    ].var() == pytest.approx(plain, abs=1e-3)
    assert moved.min() <= predicted.min() < predicted.max() <= moved.max()


def test_whole_targets_come_back_exactly(device):
    y = np.array([-7, 0, 3, 1_000_000_007])
    assert (
        RandomForestRegressor(3, bootstrap=False, device=device)
        .fit(np.c_[y], y)
        .predict(np.c_[y])
        .tolist()
        == y.tolist()
    )


def test_a_wild_target_warns_unless_it_has_no_weight():
    X, y = table(n_classes=0)
    y[5] = 1e15
    with pytest.warns(UserWarning, match="wild values"):
        RandomForestRegressor(2).fit(X, y)
    assert RandomForestRegressor(9).fit(X, y, y < 100).score(X[6:], y[6:]) > 0.8


def steps_from(value, dtype):
    values = [dtype(value)]
    for _ in range(9):
        values.append(np.nextafter(values[-1], dtype(np.inf)))
    return np.array(values)


@pytest.mark.parametrize(
    "values",
    [
        steps_from(1, np.float32),
        steps_from(-1, np.float64),
        steps_from(-4e-45, np.float32),
        steps_from(-2e-323, np.float64),
        1e9 + np.arange(10.0),
        np.array([-np.inf, -1.7e308, 0, 1.7e308, np.inf]),
    ],
    ids=[
        "float32 steps",
        "float64 steps",
        "float32 denormals",
        "float64 denormals",
        "1e9",
        "infinities",
    ],
)
def test_training_and_prediction_route_neighbouring_values_alike(device, values):
    X, y = values[:, None], np.arange(len(values))
    rows = pytest.importorskip("cupy").asarray if device == "cuda" else np.asarray
    model = RandomForestClassifier(2, bootstrap=False, device=device).fit(rows(X), y)
    assert model.predict(rows(X)).tolist() == model.predict(X.astype(float)).tolist() == y.tolist()
    edges = model.forest_.schema.bins.edges[0, : len(y) - 1, None]
    assert model.predict(rows(edges)).tolist() == y[:-1].tolist()
    assert model.predict(rows(np.nextafter(edges, np.inf))).tolist() == y[1:].tolist()


def test_being_missing_can_be_the_label(device):
    X, _ = table(2000, 3, missing=0.3)
    y = np.isnan(X[:, 1])
    model = RandomForestClassifier(5, max_features=None, device=device).fit(X[:1000], y[:1000])
    assert model.score(X[1000:] * 100, y[1000:]) == 1


@pytest.mark.parametrize("larger", [0, 1])
def test_a_missing_value_first_met_in_predict_takes_the_larger_child(device, larger):
    y = np.repeat([larger, 1 - larger], [70, 30])
    assert RandomForestClassifier(5, device=device).fit(y[:, None], y).predict([[np.nan]]) == larger


@pytest.mark.parametrize("cls", [RandomForestClassifier, RandomForestRegressor])
def test_whole_weights_equal_repeated_rows(device, cls):
    X, y = table(missing=0.05)
    X, weights = np.round(X * 3), np.random.default_rng(0).integers(0, 5, len(y))
    model = cls(6, bootstrap=False, max_features=2, max_depth=6, random_state=0, device=device)
    weighted = model.fit(X, y, weights).forest_.fingerprint(), model.predict(X).tolist()
    model.fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert weighted == (model.forest_.fingerprint(), model.predict(X).tolist())


def test_weights_of_any_size_are_usable(device):
    X, y = np.arange(4.0)[:, None], np.arange(4)
    for weights in ([1e-300, 1, 1, 1e300], [3e9, 1, 1, 1], [5e-324] * 4):
        model = RandomForestClassifier(2, bootstrap=False, device=device).fit(X, y, weights)
        assert model.predict(X).tolist() == y.tolist()


def test_many_levels_do_not_leak_the_target_out_of_bag(device):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 200, (1000, 3)), columns=list("abc")).astype(str)
    model = RandomForestClassifier(oob_score=True, random_state=0, device=device)
    assert model.fit(X, rng.integers(0, 2, 1000)).oob_score_ == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array(["no", "yes"], object),
        np.array([b"no", b"yes"]),
        np.array([False, True]),
        np.array([-3, 200], np.int16),
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array(["only", "only"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_with_their_dtype(device, labels, tmp_path):

    X = np.arange(40)[:, None] % 2
    y = labels[X[:, 0]]
    RandomForestClassifier(3, device=device).fit(X, y).save(tmp_path / "model")
    model = distrf.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(X), y, strict=True)
    assert model.predict_proba(X).shape == (40, len(set(labels)))


def test_a_thousand_classes_fit(device):
    X, y = table(5000, 8, 1000)
    assert RandomForestClassifier(10, random_state=0, device=device).fit(X, y).score(X, y) > 0.95


def test_depth_has_no_cap(device):
    """Labels alternate along a diagonal of indicators, so each split peels off one row."""
    X, y = np.eye(1400, dtype=np.uint8), np.arange(1400) % 2
    model = RandomForestClassifier(1, bootstrap=False, max_features=None, device=device).fit(X, y)
    assert model.forest_.n_nodes == 1401
    assert model.score(X, y) == 1


@pytest.mark.slow
def test_the_last_cells_of_a_table_of_over_two_billion_are_learned(device):
    X = np.zeros((2**31 // 1000 + 1000, 1000), np.uint8)
    X[-500:, -1] = 1
    model = RandomForestClassifier(2, max_features=None, device=device).fit(X, X[:, -1])
    assert X.size > 2**31
    assert model.predict(X[-1000:]).tolist() == X[-1000:, -1].tolist()


def test_long_targets_that_threads_encode_each_stay_with_their_row(device):
    X = (np.arange(2 * ENCODED_ROWS + 7) % 11)[:, None]
    y = X * [1.0, -3.0, 0.5]
    model = RandomForestRegressor(1, bootstrap=False, device=device).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)
