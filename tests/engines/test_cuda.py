"""The CUDA engine equals the CPU engine on tables that reach every tier and layout."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import distrf
from distrf import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from distrf.engines import devices
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, fingerprint, make_problem, table

pytestmark = pytest.mark.gpu


def assert_devices_agree(estimator, X, y, sample_weight=None, **parameters):
    on_cpu = fingerprint(estimator, X, y, sample_weight, **parameters)
    assert fingerprint(estimator, X, y, sample_weight, **parameters, device="cuda") == on_cpu


@pytest.mark.filterwarnings("ignore:y runs from")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
def test_random_problems_give_one_forest(criterion):
    for seed in range(80 if criterion in ("gini", "squared_error") else 30):
        problem = make_problem(seed, (3_000, 40_000)[seed % 2], criterion)
        forests = [problem.fit(device=device).forest_ for device in ("cpu", "cuda")]
        assert forests[0].fingerprint() == forests[1].fingerprint(), (seed, problem.parameters)
        assert forests[0].origin == forests[1].origin


@pytest.mark.filterwarnings("ignore:y runs from")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
def test_subtracting_a_siblings_histograms_gives_one_forest(criterion, monkeypatch):
    from distrf.engines.cuda import geometry, launching

    monkeypatch.setattr(geometry, "_subtracting_pays", lambda *_: True)
    sizes = {"BLOCK_ROWS": 500, "ORDERED_CHUNK_ROWS": 200, "LARGE_BYTES_PER_ROW": 1000}
    for name, size in sizes.items():
        monkeypatch.setattr(geometry, name, size)
    for seed in range(40 if criterion in ("gini", "squared_error") else 12):
        monkeypatch.setattr(launching, "l2_bytes", lambda seed=seed: 1 << 30 * (seed % 2))
        problem = make_problem(seed, 8_000, criterion)
        forests = [problem.fit(device=device).forest_ for device in ("cpu", "cuda")]
        assert forests[0].fingerprint() == forests[1].fingerprint(), (seed, problem.parameters)


@pytest.mark.parametrize("subtracts", [False, True])
def test_later_rounds_sort_their_chunks_only_if_there_are_many(subtracts, monkeypatch):
    from distrf.engines.cuda import batch, geometry, launching

    def spy(self, name, *arguments, **options):
        launched.append(name)
        launch(self, name, *arguments, **options)

    launched, launch = [], launching.Kernels.launch
    monkeypatch.setattr(launching.Kernels, "launch", spy)
    monkeypatch.setattr(launching, "l2_bytes", lambda: 1)
    monkeypatch.setattr(geometry, "_subtracting_pays", lambda *_: subtracts)
    monkeypatch.setattr(batch, "ROUND_STEPS", 2)
    monkeypatch.setattr(batch, "ORDERED_CHUNKS", 40)
    assert_devices_agree(RandomForestClassifier, *table(200_000), n_estimators=5)
    sorted_steps = launched.count("order_chunks") // (1 + subtracts)
    assert 2 < sorted_steps < launched.count("sum_chunks")


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_classes", "parameters"),
    [
        pytest.param(2_000_000, 20, 2, {"max_depth": 12}, id="stashed and ordered"),
        pytest.param(
            1_000_000, 17, 0, {"max_features": 3, "min_samples_leaf": 9}, id="stashed sums"
        ),
        pytest.param(20_000, 2_500, 2, {}, id="wide"),
        pytest.param(30_000, 300, 0, {"max_depth": 6}, id="many candidates"),
        pytest.param(60_000, 8, 50, {"n_bins": 128}, id="swept by warps"),
        pytest.param(20_000, 400, 30, {}, id="swept and wide"),
        pytest.param(20_000, 8, 15, {"n_bins": 128}, id="one histogram to a warp"),
        pytest.param(60_000, 8, 150, {"max_depth": 9}, id="one histogram to a block"),
        pytest.param(5_000, 8, 1_000, {}, id="spilled histograms"),
        pytest.param(6_000, 8, 2_500, {"max_depth": 9}, id="too many classes to sweep"),
        pytest.param(300_000, 3, 3, {"max_depth": 2}, id="large leaves"),
    ],
)
def test_every_layout_gives_one_forest(n_rows, n_features, n_classes, parameters):
    X, y = table(n_rows, n_features, n_classes, missing=0.02)
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    assert_devices_agree(estimator, X, y, n_estimators=5, **parameters)


@pytest.mark.parametrize("estimator", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("criterion", CLASS_CRITERIA)
def test_indicator_columns_give_one_forest(estimator, criterion):
    X, y = table(40_000, 20, 7, missing=0.02)
    X[:, 2:] = X[:, 2:] > 0.8
    X[::50, 3], X[:, 4] = np.nan, 1
    assert_devices_agree(estimator, X, y, criterion=criterion, min_samples_leaf=2)


@pytest.mark.parametrize("estimator", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("criterion", CLASS_CRITERIA)
@pytest.mark.parametrize(("n_bins", "min_samples_leaf"), [(100, 3), (255, 1)])
def test_many_classes_give_one_forest(estimator, criterion, n_bins, min_samples_leaf):
    X, y = table(12_000, 9, 45, missing=0.1)
    X[:, 1], X[:, 2] = np.round(X[:, 1]), np.nan
    settings = {"criterion": criterion, "n_bins": n_bins, "min_samples_leaf": min_samples_leaf}
    assert_devices_agree(estimator, X, y, **settings)


@pytest.mark.parametrize("has_room", [True, False])
def test_a_wide_table_is_read_by_column_only_if_a_copy_has_room(monkeypatch, has_room):
    from distrf.engines.cuda import growing

    copies, transposed = [], growing.transposed
    monkeypatch.setattr(growing, "transposed", lambda own: copies.append(1) or transposed(own))
    X, y = table(400_001, 301, missing=0.02)
    limit = None if has_room else "230MB"
    on_gpu = fingerprint(RandomForestClassifier, X, y, device="cuda", max_memory=limit, max_depth=8)
    assert on_gpu == fingerprint(RandomForestClassifier, X, y, max_depth=8)
    assert len(copies) == has_room


def test_entries_too_long_for_their_targets_give_one_forest():
    X, y = table(50_000, 5, 0)
    assert_devices_agree(ExtraTreesRegressor, X, y, np.exp(3 * np.nan_to_num(X[:, 1])))


@pytest.mark.parametrize(("n_rows", "n_outputs"), [(3_000, 130), (60_000, 3), (60_000, 9)])
def test_many_outputs_give_one_forest(n_rows, n_outputs):
    X, y = table(n_rows, 5, 0, missing=0.02)
    y = y[:, None] * np.sin(np.arange(n_outputs))
    assert_devices_agree(RandomForestRegressor, X, y, n_estimators=2)


@pytest.mark.filterwarnings("ignore:y runs from")
@pytest.mark.parametrize("targets", ["smooth", "heavy tails", "ties", "unlike scales"])
@pytest.mark.parametrize(
    ("n_outputs", "is_weighted", "parameters"),
    [
        (2, False, {"n_bins": 100, "max_features": 3}),
        (2, False, {"max_features": 20}),
        (4, True, {"max_features": 35}),
        (7, False, {"min_samples_leaf": 5, "max_features": 7}),
        (8, True, {"min_weight_fraction_leaf": 0.002, "max_features": 12}),
        (11, False, {"max_features": 3}),
        (16, False, {"max_depth": 12}),
        (17, False, {"n_bins": 60, "max_features": 5}),
        (33, False, {"max_depth": 9, "max_features": 9}),
    ],
)
def test_bounding_the_gains_of_outputs_gives_one_forest(
    targets, n_outputs, is_weighted, parameters
):
    X, y = table(15_000, 40, 0, missing=0.02)
    X[:, 20:30], X[:, 30:36] = X[:, :10], 1  # which tie, and have no cut
    noise = np.random.default_rng(0).normal(size=(len(y), n_outputs))
    smooth = y[:, None] * np.cos(np.arange(n_outputs)) + noise
    y = {
        "smooth": smooth,
        "heavy tails": np.exp(3 * smooth),
        "ties": np.round(smooth / 3),
        "unlike scales": smooth * 100.0 ** np.arange(n_outputs),
    }[targets]
    weights = np.exp(2 * noise[:, 0]) if is_weighted else None
    assert_devices_agree(RandomForestRegressor, X, y, weights, n_estimators=2, **parameters)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 0.3, 2: 11}])
def test_class_weights_give_one_forest(class_weight):
    X, y = table(20_000, 6, 10)
    for estimator in (RandomForestClassifier, ExtraTreesClassifier):
        assert_devices_agree(estimator, X, np.minimum(y, 2), class_weight=class_weight)


def test_sparse_and_categorical_matrices_give_one_forest(cupy):
    X, y = table(20_000, 6)
    X[:, 1] = np.round(3 * X[:, 1])
    assert_devices_agree(RandomForestClassifier, scipy.sparse.csr_array(X * (X > 0.5)), y)
    assert_devices_agree(RandomForestClassifier, cupy.asarray(X), y, categorical_features=[1])


@pytest.mark.parametrize("n_streams", [1, 2, 4, 7])
def test_streams_do_not_change_the_forest(n_streams, monkeypatch):
    monkeypatch.setattr("distrf.engines.cuda.growing.LEAST_POSITIONS", 1)
    assert_devices_agree(
        RandomForestClassifier, *table(20_000), n_estimators=23, n_streams=n_streams
    )


@pytest.mark.parametrize("failing", range(3))
def test_a_batch_that_fails_leaves_none_waiting_for_its_turn(failing, monkeypatch):
    from distrf.engines.cuda import growing

    grow, first_tree = growing.Grower.grow, (0, 10, 20)[failing]

    def grow_or_fail(self, trees, *arguments):
        if trees[0] == first_tree:
            raise ZeroDivisionError
        return grow(self, trees, *arguments)

    monkeypatch.setattr(growing, "LEAST_POSITIONS", 1)
    monkeypatch.setattr(growing.Grower, "grow", grow_or_fail)
    with pytest.raises(ZeroDivisionError):
        RandomForestClassifier(25, device="cuda", n_streams=3).fit(*table(2_000))


def test_batches_run_on_every_stream_of_the_handle(cupy, monkeypatch):
    from distrf.engines.cuda.launching import Kernels

    used, launch = set(), Kernels.launch

    def spy(self, name, *arguments, **options):
        if name == "grow_tiny":
            used.add(cupy.cuda.get_current_stream().ptr)
        launch(self, name, *arguments, **options)

    monkeypatch.setattr(Kernels, "launch", spy)
    RandomForestClassifier(90, device="cuda", n_streams=3).fit(*table(500_000))
    assert used == {stream.ptr for stream in distrf.get_handle("cuda", 3).streams}


def test_float32_denormals_on_the_gpu_are_not_flushed(cupy):
    X = (np.arange(300_000) % 9 * 1e-45).astype(np.float32)[:, None]
    model = RandomForestRegressor(2, random_state=0).fit(cupy.asarray(X), cupy.asarray(X[:, 0]))
    assert model.predict(cupy.asarray(X[:9])).tolist() == X[:9, 0].tolist()


def test_batches_shrink_when_memory_runs_out_after_planning(monkeypatch):
    from distrf.engines.cuda.arena import DeviceArena

    X, y = table(200_000)
    monkeypatch.setattr(DeviceArena, "room", lambda self: 1 << 40)
    assert_devices_agree(RandomForestClassifier, X, y, n_estimators=30, max_memory="60MB")


def test_a_wide_sample_is_sorted_within_the_limit():
    X, y = table(9_000, 2_000)  # whose sample takes 330 MB to sort at once
    assert_devices_agree(RandomForestClassifier, X, y, n_estimators=2, max_memory="120MB")


ON_GPU_1 = """
import ctypes, gc, cupy, distrf
from tests.problems import table

cupy.cuda.Device(1).use()
X, y = table(600_000)
for rows in (X, cupy.asarray(X)):
    distrf.RandomForestClassifier(30, oob_score=True, device="cuda").fit(rows, y).predict(rows)
gc.collect()
flags, active = ctypes.c_uint(), ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
print(active.value)
"""


@pytest.mark.skipif(devices.count_gpus() < 2, reason="needs two GPUs")
def test_a_fit_on_gpu_1_opens_no_context_on_gpu_0():
    done = subprocess.run([sys.executable, "-c", ON_GPU_1], capture_output=True, text=True)
    assert done.stdout == "0\n", done.stderr


@pytest.mark.skipif(devices.count_gpus() < 2, reason="needs two GPUs")
def test_rows_on_another_gpu_give_the_same_forest(cupy):
    X, y = table(600_000)
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    on_gpu = fingerprint(RandomForestClassifier, rows, y, device="cuda", max_depth=6)
    assert on_gpu == fingerprint(RandomForestClassifier, X, y, max_depth=6)
