"""Tables as people have them give the plain table's forest, or an error that names the cause."""

import datetime
import decimal
import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from distrf import RandomForestClassifier, RandomForestRegressor
from tests.problems import fingerprint, table

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 6, 900)
LABELS = (CODES + RNG.integers(0, 2, 900)) % 3


def forest_of(column, **parameters):
    return fingerprint(RandomForestClassifier, pd.DataFrame({"x": column}), LABELS, **parameters)


def with_gaps(values, dtype):
    column = pd.Series(values).astype(dtype)
    return column.mask(np.arange(len(column)) % 10 == 0)


@pytest.mark.parametrize(
    "dtype",
    [
        "Int8",
        "UInt64",
        "Float32",
        "float16",
        "float32",
        "int16[pyarrow]",
        "double[pyarrow]",
        object,
    ],
)
def test_equal_numbers_give_one_forest_whatever_their_dtype(dtype):
    assert forest_of(with_gaps(CODES, dtype)) == forest_of(with_gaps(CODES, float))


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", object])
def test_booleans_are_numbers(dtype):
    assert forest_of(with_gaps(CODES > 2, dtype)) == forest_of(with_gaps(CODES > 2, float))


def test_decimals_and_python_numbers_are_numbers():
    assert forest_of([decimal.Decimal(int(code)) for code in CODES]) == forest_of(CODES)
    mixed = pd.Series([int(c) if c % 2 else float(c) for c in CODES], dtype=object)
    assert forest_of(mixed.where(mixed != 0, pd.NA)) == forest_of(np.where(CODES, CODES, np.nan))


@pytest.mark.parametrize(
    "dtype",
    [
        "string",
        "category",
        "string[pyarrow]",
        pd.ArrowDtype(pa.large_string()),
        pd.CategoricalDtype(list("zfedcbay")),
    ],
    ids=str,
)
def test_text_gives_one_forest_whatever_its_dtype(dtype):
    text = np.array(list("abcdef"))[CODES]
    assert forest_of(with_gaps(text, dtype)) == forest_of(with_gaps(text, object))


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: days.astype("M8[ns]"),
        lambda days: days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda days: days.dt.date,
        lambda days: days.astype("date32[pyarrow]"),
        lambda days: days.astype("timestamp[ms][pyarrow]"),
        lambda days: days.dt.to_period("D"),
        lambda days: days.astype("category"),
    ],
)
def test_equal_dates_give_one_forest(convert):
    days = with_gaps(np.datetime64("2024-02-27") + CODES, "M8[s]")
    assert forest_of(convert(days)) == forest_of(days)


def test_durations_and_times_of_day_are_ordered_numbers():
    hours = pd.to_timedelta(CODES, "h")
    assert forest_of(hours.astype("m8[ns]")) == forest_of(CODES * 3.6e9)
    assert forest_of(pd.Series(hours).astype("duration[s][pyarrow]")) == forest_of(hours)
    assert forest_of([datetime.time(code) for code in CODES]) == forest_of(hours)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_levels_are_ordered_so_that_one_cut_parts_them(n_classes):
    X = pd.DataFrame({"x": np.array(list("abcdef"))[CODES]})
    cls = RandomForestClassifier if n_classes else RandomForestRegressor
    y = CODES % max(n_classes, 2)
    assert cls(1, bootstrap=False, max_depth=max(n_classes - 1, 1)).fit(X, y).score(X, y) == 1


def test_ordered_categories_keep_their_order():
    sizes = ["xs", "s", "m", "l", "xl", "xxl"]
    X = pd.DataFrame({"size": pd.Categorical.from_codes(CODES, sizes, ordered=True)})
    seen = CODES != 1
    model = RandomForestRegressor(1, bootstrap=False, max_depth=1).fit(
        X[seen], (CODES > 2)[seen] + CODES[seen] % 2 / 9
    )
    assert model.forest_.schema.layout.columns[0].levels == tuple(sizes)
    assert model.predict(pd.DataFrame({"size": sizes})).round().tolist() == [0, 0, 0, 1, 1, 1]


def test_intervals_are_categories():
    X = pd.DataFrame({"band": pd.cut(CODES, 3)})
    assert RandomForestClassifier(3).fit(X, CODES // 2).score(X, CODES // 2) == 1


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, scipy.sparse.csr_array, lambda X: da.from_array(X, 200)]
)
@pytest.mark.parametrize("chosen", [[1], [False, True]])
def test_categorical_features_make_codes_levels(form, chosen):
    X, y = np.column_stack([np.ones(900), CODES * 10]), CODES % 2
    model = RandomForestClassifier(3, max_depth=1, categorical_features=chosen).fit(form(X), y)
    assert model.score(form(X), y) == 1
    assert model.predict_proba([[1, 15]]).tolist() == model.predict_proba([[1, np.nan]]).tolist()


def test_categorical_features_may_be_names():
    assert (
        forest_of(CODES, categorical_features=["x"])
        == forest_of(pd.Categorical(CODES))
        != forest_of(CODES)
    )


def test_an_unseen_level_is_missing():
    X = pd.DataFrame({"x": ["a", "b", None] * 30})
    model = RandomForestClassifier(5).fit(X, [0, 1, 2] * 30)
    assert model.predict(pd.DataFrame({"x": ["new", None, "b"]})).tolist() == [2, 2, 1]
    assert model.predict(pd.DataFrame({"x": [np.nan]})).tolist() == [2]


class ArrowStream:
    """Offers only the interface through which cuDF's frames are read."""

    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


@pytest.mark.parametrize("library", ["arrow", "batch", "polars", "stream"])
def test_other_frames_give_the_forest_of_pandas(library):
    frame = pd.DataFrame(
        {
            "number": with_gaps(CODES, "Int32"),
            "text": with_gaps(np.array(list("abcdef"))[CODES[::-1]], "string"),
            "kind": pd.Categorical(np.array(list("uvw"))[np.roll(CODES, 1) % 3]),
            "day": np.datetime64("2024-01-01", "us") + np.roll(CODES, 2) * np.timedelta64(1, "D"),
        }
    )
    arrow, labels = pa.Table.from_pandas(frame), np.array(["p", "q", "r"])[LABELS]
    if library == "polars":
        polars = pytest.importorskip("polars")
        X, y = polars.from_arrow(arrow), polars.Series(labels)
    else:
        X, y = (
            {"arrow": arrow, "batch": arrow.to_batches()[0], "stream": ArrowStream(arrow)}[library],
            pa.array(labels),
        )
    model, plain = (
        RandomForestClassifier(5, random_state=0).fit(*data) for data in ((X, y), (frame, labels))
    )
    assert model.forest_.fingerprint() == plain.forest_.fingerprint()
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.predict(X).tolist() == plain.predict(frame).tolist()


def test_lists_of_mixed_rows_and_masked_arrays_are_read():
    rows = [[code, "abc"[code % 3]] for code in CODES.tolist()]
    assert fingerprint(RandomForestClassifier, rows, LABELS) == fingerprint(
        RandomForestClassifier, pd.DataFrame(rows), LABELS
    )
    masked = np.ma.masked_equal(CODES, 2)[:, None]
    assert fingerprint(RandomForestClassifier, masked, LABELS) == forest_of(
        np.where(CODES == 2, np.nan, CODES)
    )


@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array]
)
def test_sparse_input_gives_the_dense_forest(form):
    X, y = table(missing=0.02)
    X[np.abs(X) < 1] = 0
    model = RandomForestClassifier(8, random_state=0, device="cpu").fit(form(X), y)
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y)
    np.testing.assert_array_equal(model.predict_proba(form(X)), model.predict_proba(X))


def test_sparse_input_is_never_dense_as_floats():
    X = scipy.sparse.random_array((120_000, 1_000), density=0.001, format="csr", rng=0)
    model = RandomForestClassifier(1, max_depth=3, device="cpu").fit(X[:99], np.arange(99) % 2)
    tracemalloc.start()
    model.fit(X, np.arange(120_000) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 120_000 * 1_000  # a quarter of its float64s


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X[["b", "a", "c"]], "same order(.|\n)*b stands where a"),
        (lambda X: X[["a", "c"]], "missing:\n- b"),
        (lambda X: X.assign(d=1), "unseen at fit time:\n- d"),
        (lambda X: X.assign(a=X.a.astype(str)), "'a' holds text, but held numbers"),
        (lambda X: X.assign(c=1), "'c' holds numbers, but held text"),
        (lambda X: X.assign(b=pd.Timestamp(0)), "'b' holds dates, but held numbers"),
    ],
)
def test_predict_names_the_columns_that_do_not_match(change, message):
    X = pd.DataFrame({"a": CODES, "b": CODES / 2, "c": CODES.astype(str)})
    model = RandomForestClassifier(2).fit(X, LABELS)
    with pytest.raises(ValueError, match=message):
        model.predict(change(X))


def test_numbers_are_refused_where_a_frame_had_text():
    model = RandomForestClassifier(2).fit(pd.DataFrame({"c": CODES.astype(str)}), LABELS)
    with (
        pytest.warns(UserWarning, match="valid feature names"),
        pytest.raises(ValueError, match="held text"),
    ):
        model.predict(CODES[:, None])


@pytest.mark.parametrize(
    ("X", "y", "weights", "error", "message"),
    [
        (np.empty((0, 2)), [], None, ValueError, "no rows"),
        ([1, 2], [0, 1], None, ValueError, "Reshape"),
        (iter([]), [0, 1], None, TypeError, "list_iterator"),
        ([[1], [2]], np.array([0.5, 1], object), None, ValueError, "continuous"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", 0]), [0, 1], None, TypeError, "names are text"),
        ([[1], [2]], [0], None, ValueError, "2 and 1 rows"),
        ([[1], [2]], ["a", None], None, ValueError, "missing value.*row 1"),
        ([[1], [2]], ["a", np.nan], None, ValueError, "missing value.*row 1"),
        ([[1], [2]], pd.Series([None, 1], dtype="Int64"), None, ValueError, "missing value.*row 0"),
        ([[1], [2]], [0.5, 1], None, ValueError, "continuous"),
        ([[1], [2]], ["a", 1], None, TypeError, "mixes int and str"),
        ([[1], [2]], [0, 1], [1, -1], ValueError, "sample_weight"),
        ([[1], [2]], [0, 1], [1, np.nan], ValueError, "sample_weight"),
        ([[1], [2]], [0, 1], [0, 0], ValueError, "zero for every row"),
        ([[1], [2]], [0, 1], [1], ValueError, "sample_weight has shape"),
        (
            pd.DataFrame({"a": [1, "n/a"]}),
            [0, 1],
            None,
            TypeError,
            "'a' holds values of type int and str",
        ),
        (pd.DataFrame({"a": [[1], [2]]}), [0, 1], None, TypeError, "'a' holds values of type list"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), [0, 1], None, ValueError, "same name"),
    ],
)
def test_bad_data_is_refused_with_its_cause(X, y, weights, error, message):
    with pytest.raises(error, match=message):
        RandomForestClassifier().fit(X, y, weights)


@pytest.mark.parametrize(
    ("y", "message"), [([1, np.inf], "infinity, in row 1"), (["1", "x"], "needs numbers")]
)
def test_a_regressor_refuses_what_is_not_a_finite_number(y, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor().fit([[1], [2]], y)


def test_the_input_is_left_as_it_was():
    X, y = table(missing=0.1)
    X, kept = np.asfortranarray(X, float), X.copy()
    RandomForestClassifier(2).fit(X, y).predict(X)
    np.testing.assert_array_equal(X, kept)


def test_numbers_spelt_as_text_are_read_in_an_array_and_warned_of_in_a_frame():
    X, y = table()
    spelt = X.astype(float).astype(str)
    assert fingerprint(RandomForestClassifier, spelt, y) == fingerprint(
        RandomForestClassifier, X, y
    )
    with pytest.warns(UserWarning, match="'price' is text"):
        RandomForestClassifier(1).fit(pd.DataFrame({"price": spelt[:, 0]}), y)


def test_a_pandas_index_in_an_arrow_table_is_no_feature():
    frame = pd.DataFrame({"x": CODES}).sample(frac=1, random_state=0)
    assert RandomForestClassifier(1).fit(pa.Table.from_pandas(frame), LABELS).n_features_in_ == 1


@pytest.mark.parametrize(
    "y", [CODES.astype(object), pd.cut(CODES, 3), CODES.astype(np.dtypes.StringDType())]
)
def test_unusual_labels_are_pickled_and_scored(y):
    model = pickle.loads(pickle.dumps(RandomForestClassifier(5).fit(CODES[:, None], y)))
    assert model.score(CODES[:, None], y) == 1


def test_a_fraction_of_a_small_total_weight_warns():
    with pytest.warns(UserWarning, match="fewer than ten draws"):
        RandomForestClassifier(2, max_samples=0.5).fit(CODES[:, None], LABELS, 1 / 900)


@pytest.mark.parametrize(
    ("shape", "n_classes", "message"),
    [
        ((2**30 + 1, 1), 1, "row_groups=2"),
        ((2, 2**23 + 1), 1, "8388608"),
        ((70_000, 1), 70_000, "65536"),
    ],
)
def test_input_past_the_limits_is_refused(shape, n_classes, message):
    y = np.arange(n_classes) if n_classes > 1 else np.broadcast_to(0, shape[:1])
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier().fit(np.broadcast_to(0.0, shape), y)


def test_big_endian_arrays_give_the_same_forest():
    X, y = table()
    swapped = fingerprint(RandomForestClassifier, X.astype(">f4"), y.astype(">i4"))
    assert swapped == fingerprint(RandomForestClassifier, X.astype(np.float32), y)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_frame_that_threads_convert_in_parts_gives_the_same_forest(monkeypatch, n_jobs):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((1_000, 3), "f4"), columns=[*"abc"]).assign(
        whole=rng.integers(2**40, size=1_000),
        flag=rng.random(1_000) > 0.5,
        text=rng.choice([*"pqr"], 1_000),
        late=np.where(np.arange(1_000) < 700, None, "x"),
        day=pd.Timestamp(0) + pd.to_timedelta(rng.integers(99, size=1_000), "D"),
    )
    y = rng.integers(3, size=1_000)
    expected = [fingerprint(RandomForestClassifier, frame.iloc[:, :n], y) for n in (3, 5, 8)]
    for tile_cells, thread_rows in ((500, 300), (3_000, 2_000)):
        monkeypatch.setattr("distrf.table.tiles.TILE_CELLS", tile_cells)
        for module in ("frame", "tiles"):
            monkeypatch.setattr(f"distrf.table.{module}.LONG_ROWS", thread_rows)
        parts = [frame.iloc[:, :n] for n in (3, 5, 8)]
        assert [fingerprint(RandomForestClassifier, X, y, n_jobs=n_jobs) for X in parts] == expected
