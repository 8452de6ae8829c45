"""A GPU takes rows down trees as the CPU does, to predict and out of bag."""

import weakref

import numpy as np
import pandas as pd
import pytest

from distrf import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from distrf.engines.handle import get_handle
from distrf.engines.opening import open_engine
from distrf.training.passes import assign_bins
from tests.problems import table

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("form", ["C", "F", "strided", "float64", "int16"])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_cupy_in_gives_the_same_forest_and_cupy_out(cupy, form, n_classes):
    X, y = table(250_000, 7, n_classes)
    X = np.round(X * 300)
    on_gpu = {
        "C": cupy.asarray(X),
        "F": cupy.asfortranarray(cupy.asarray(X)),
        "strided": cupy.asarray(np.repeat(X[::-1], 2, axis=1))[::-1, ::2],
        "float64": cupy.asarray(X, np.float64),
        "int16": cupy.asarray(X.astype(np.int16)),
    }[form]
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    model = estimator(4, max_depth=9, random_state=0).fit(on_gpu, cupy.asarray(y))
    on_cpu = estimator(4, max_depth=9, random_state=0, device="cpu").fit(X, y)
    assert model.fit_report_.workers[0].device.startswith("cuda (")
    assert model.forest_.fingerprint() == on_cpu.forest_.fingerprint()
    for method in ("predict", "apply", "predict_proba")[: 3 if n_classes else 2]:
        found = getattr(model, method)(on_gpu)
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_array_equal(found.get(), getattr(on_cpu, method)(X))
    assert model.score(on_gpu, cupy.asarray(y)) == on_cpu.score(X, y)
    assert model.predict(on_gpu[:0]).shape == (0,)


def test_host_rows_of_any_layout_predict_alike_on_the_gpu():
    X, y = table(150_000, 200, 60)
    model = RandomForestClassifier(10, max_depth=6, random_state=0).fit(X[:9_000], y[:9_000])
    layouts = [X, np.asfortranarray(X), X[::-1][::-1], pd.DataFrame(X)]
    found = [model.predict_proba(rows) for rows in layouts]
    expected = model.set_params(device="cpu").predict_proba(X)
    for shares in found:
        np.testing.assert_array_equal(shares, expected)


@pytest.mark.parametrize(
    ("n_features", "n_rows", "is_short"),
    [
        (1, 900, True),
        (32, 30_000, True),
        (128, 32_767, True),
        (128, 32_768, False),
        (129, 900, False),
    ],
)
def test_nodes_are_shortened_only_if_they_fit_a_word(cupy, n_features, n_rows, is_short):
    from distrf.engines.cuda import predicting

    rng = np.random.default_rng(0)
    X, y = rng.random((n_rows, n_features), np.float32), rng.permutation(n_rows)
    X[: n_rows // 2 : 9, -1] = np.nan  # so that some blocks of rows have none
    model = ExtraTreesRegressor(2, max_features=1, random_state=0, device="cpu").fit(X, y)
    expected = model.predict(X), model.apply(X)
    model.set_params(device="cuda")
    found = model.predict(cupy.asarray(X)).get(), model.apply(cupy.asarray(X)).get()
    np.testing.assert_equal(found, expected)
    assert (predicting.cached_trees(model.forest_, None).short_nodes is not None) == is_short


def test_models_that_take_turns_each_predict_by_their_own_bins(cupy):
    X, y = table(3_000, 4, 0)
    for turn in range(12):  # a dropped model's arrays leave their addresses to the next
        rows = X * (1 + turn)
        models = [RandomForestRegressor(2, n_bins=9 + n).fit(rows, y) for n in range(3)]
        for model in models * 2:
            np.testing.assert_array_equal(
                model.predict(cupy.asarray(rows)).get(), model.predict(rows)
            )


def test_trees_that_leave_the_cache_last_until_their_kernels_have_ended(cupy):
    from distrf.engines.cuda import predicting

    X, y = table(300, 4, 0)
    first, *others = (RandomForestRegressor(2).fit(X, y) for _ in range(3))
    with open_engine(get_handle("cuda", 1)) as engine:
        engine.leaf_sums(assign_bins(engine, X, first.forest_.schema), first.forest_)
        nodes = weakref.ref(predicting.cached_trees(first.forest_, None).nodes)
        for model in others:
            model.predict(cupy.asarray(X))
        assert nodes() is not None
    assert nodes() is None


@pytest.mark.parametrize("row_groups", [1, 3])
def test_out_of_bag_results_and_quantiles_are_equal(row_groups):
    X, y = table(30_000, 6, 0)
    shared = {
        "n_estimators": 30,
        "random_state": 0,
        "oob_score": True,
        "row_groups": row_groups,
        "max_samples": 0.7,
    }
    weights = 1 + (X[:, 2] > 0) / 2
    cpu, gpu = (
        RandomForestRegressor(**shared, quantiles=True, min_samples_leaf=4, device=device).fit(
            X, y, weights
        )
        for device in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(gpu.oob_prediction_, cpu.oob_prediction_)
    np.testing.assert_array_equal(gpu.forest_.packed.steps, cpu.forest_.packed.steps)
    np.testing.assert_array_equal(*(m.predict_quantiles(X[:500], [0.1, 0.5]) for m in (gpu, cpu)))
    np.testing.assert_array_equal(gpu.feature_importances_, cpu.feature_importances_)
    labels = np.digitize(y, [-1, 0, 1])
    cpu, gpu = (
        RandomForestClassifier(**shared, max_depth=7, device=d).fit(X, labels)
        for d in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(gpu.oob_decision_function_, cpu.oob_decision_function_)


@pytest.mark.parametrize(("n_classes", "row_groups"), [(0, 1), (3, 2)])
def test_out_of_bag_trees_stay_within_the_limit(n_classes, row_groups, monkeypatch):
    from distrf.engines.cuda.predicting import DeviceTrees

    uploaded, upload, limit = [], DeviceTrees.of, 24 << 20

    def spy(trees, join):
        uploaded.append(sum(tree.nbytes for tree in trees))
        return upload(trees, join)

    monkeypatch.setattr(DeviceTrees, "of", spy)
    X, y = table(40_000, 4, n_classes)
    y = np.random.default_rng(0).permutation(y)  # noise makes large trees
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    shared = {"n_estimators": 300, "random_state": 0, "oob_score": True, "row_groups": row_groups}
    gpu = estimator(**shared, device="cuda", n_streams=1, max_memory=limit).fit(X, y)
    cpu = estimator(**shared, device="cpu").fit(X, y)
    assert sum(tree.nbytes for tree in gpu.forest_.trees) > limit
    assert max(uploaded) <= gpu.fit_report_.workers[0].peak_bytes <= limit
    name = gpu._out_of_bag_attribute
    np.testing.assert_array_equal(getattr(gpu, name), getattr(cpu, name))


def test_out_of_bag_trees_that_have_room_are_counted_and_uploaded_once(monkeypatch):
    from distrf.engines.cuda import predicting

    uploads, upload = [], predicting.DeviceTrees.of
    monkeypatch.setattr(
        predicting.DeviceTrees, "of", lambda *own: uploads.append(1) or upload(*own)
    )
    monkeypatch.setattr("distrf.training.out_of_bag.OUT_OF_BAG_CELLS", 1_000)
    X, y = table(5_000, 4, 0)
    gpu, cpu = (
        RandomForestRegressor(40, oob_score=True, random_state=0, device=device).fit(X, y)
        for device in ("cuda", "cpu")
    )
    assert len(uploads) == 1
    assert all(forest != id(gpu.forest_) for forest, _ in predicting._trees._by_key)
    np.testing.assert_array_equal(gpu.oob_prediction_, cpu.oob_prediction_)
