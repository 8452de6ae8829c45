"""Inputs that are easy to misread give the right forest, a warning or an error."""

import decimal
import types
import warnings
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from tests.problems import fingerprint, frame_and_labels, table

N = np.arange(400)


def from_parts(parts, meta):
    return dd.from_delayed([*map(dask.delayed, parts)], meta=meta, verify_meta=False)


@pytest.mark.parametrize("names", [list("abcdef"), range(6)], ids=["text", "numbers"])
def test_a_partitions_columns_are_matched_by_name_to_its_frames(names):
    X, y = frame_and_labels(400)
    X.columns = names
    model = RandomForestClassifier(8, random_state=0).fit(X, y)
    lazy = from_parts([X[:300], X[300:][X.columns[::-1]]], X[:0])
    assert model.predict(lazy).compute().tolist() == model.predict(X).tolist()
    assert model.score(lazy, y) == model.score(X, y)
    assert fingerprint(RandomForestClassifier, lazy, y) == model.forest_.fingerprint()
    other = from_parts([X[:300], X[300:].rename(columns={names[0]: names[0] * 2 or 9})], X[:0])
    for use in (lambda: model.predict(other).compute(), lambda: model.score(other, y)):
        with pytest.raises(ValueError, match="partitions of X have different columns"):
            use()


def test_the_outputs_of_a_partition_of_y_are_matched_by_name():
    X, y = frame_and_labels(400)
    Y = pd.DataFrame({"p": y, "q": X.a})
    lazy = dd.from_pandas(X, 2), from_parts([Y[:200], Y[200:][["q", "p"]]], Y[:0])
    assert fingerprint(RandomForestRegressor, *lazy) == fingerprint(RandomForestRegressor, X, Y)


def test_a_block_with_other_columns_than_its_array_declares_is_refused():
    X, y = table()
    model = RandomForestClassifier(2).fit(X, y)
    with pytest.raises(ValueError, match="has 5 features"):
        model.predict(da.from_array(X, (300, 6)).map_blocks(lambda own: own[:, 1:])).compute()


IDS = pa.array(2**60 + N % 4, mask=N == 7)


@pytest.mark.parametrize(
    "X",
    [
        pa.table({"id": IDS}),
        pa.table({"id": IDS.cast(pa.decimal128(20, 0))}),
        pd.DataFrame({"id": IDS.to_pylist()}, dtype=object),
        pd.DataFrame({"id": 2**60 + N % 4, "other": 0.5}),
    ],
    ids=["arrow", "decimal", "objects", "beside floats"],
)
def test_long_ids_stay_apart(X):
    model = ExtraTreesClassifier(3, categorical_features=["id"], max_features=None).fit(X, N % 4)
    assert model.score(X, N % 4) == 1


def test_long_ids_give_a_command_one_forest_as_one_file_or_two(run, tmp_path):
    rows = pa.table({"id": IDS, "y": N % 4})
    (tmp_path / "two").mkdir()
    for name, part in {"one": rows, "two/0": rows[:100], "two/1": rows[100:]}.items():
        pq.write_table(part, f"{name}.parquet")
    X = pd.DataFrame({"id": pd.array(IDS.to_pylist(), "Int64")})
    expected = fingerprint(RandomForestClassifier, X, N % 4, categorical_features=["id"])
    for data in ("one.parquet", "two"):
        flags = "--task classification --categorical id --n-estimators 8"
        assert (
            run.json(f"train {data} --target y {flags} --output model")["fingerprint"] == expected
        )


def test_an_index_in_an_arrow_stream_is_no_feature_and_no_target():
    X, y = frame_and_labels(200)
    X, y = X.sample(frac=1, random_state=0), y.sample(frac=1, random_state=0)
    streams = (pa.Table.from_pandas(own).to_reader() for own in (X, y.to_frame()))
    with warnings.catch_warnings(action="ignore"):  # of a y with one column
        found = fingerprint(RandomForestClassifier, *streams)
    assert found == fingerprint(RandomForestClassifier, X, y)


class Cudf:
    """As cuDF's frames and series: no pandas object, with an index of its own kind."""

    __module__ = "cudf.core"

    def __init__(self, data):
        self._data, self.shape, self.ndim = data, data.shape, data.ndim
        self.index = types.SimpleNamespace(to_pandas=lambda: data.index)

    def to_arrow(self):
        return pa.Table.from_pandas(self._data) if self.ndim == 2 else pa.array(self._data)

    @property
    def __cuda_array_interface__(self):
        raise TypeError("Text has no CUDA array.")


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_cudf_frames_and_labels_give_the_forest_of_pandas(dtype):
    X, y = frame_and_labels(200)
    X, y = X.set_axis(N[:200] * 7 % 11), pd.Series(np.array(list("pqr"))[y], dtype=dtype)
    model = RandomForestClassifier(8, random_state=0).fit(Cudf(X), Cudf(y))
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, y)
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_map(Cudf, [X[:90], X[90:]], meta=X[:0], enforce_metadata=False)
    assert fingerprint(RandomForestClassifier, lazy, Cudf(y)) == model.forest_.fingerprint()
    predicted = model.predict(lazy).compute(scheduler="synchronous")
    assert predicted.tolist() == model.predict(X).tolist()
    assert predicted.index.equals(X.index)


@pytest.mark.parametrize("categorical", [None, ["flag"]])
def test_booleans_with_gaps_are_the_same_to_dask_and_to_pandas(tmp_path, categorical):
    flags = np.array(["True", "False", "", "True"])[np.where(N < 200, N % 4, 0)]
    pd.DataFrame({"flag": flags, "y": N % 4}).to_csv(tmp_path / "rows.csv", index=False)
    lazy, plain = dd.read_csv(tmp_path / "rows.csv"), pd.read_csv(tmp_path / "rows.csv")
    lazy = lazy.repartition(npartitions=4)
    models = [
        RandomForestClassifier(8, random_state=0, categorical_features=categorical).fit(
            rows[["flag"]], rows.y
        )
        for rows in (lazy, plain)
    ]
    assert models[0].forest_.fingerprint() == models[1].forest_.fingerprint()
    expected = models[1].predict_proba(plain[["flag"]])
    for rows in (lazy, plain):
        np.testing.assert_array_equal(models[0].predict_proba(rows[["flag"]]), expected)


def answers(*values):
    return pd.DataFrame({"answer": pd.Series(values * (400 // len(values)), dtype=object)})


@pytest.mark.parametrize("categorical", [None, ["answer"]])
@pytest.mark.parametrize(
    ("seen", "unseen"), [(("True", None, "False", "True"), "Unknown"), (("True", None), "False")]
)
def test_other_text_is_missing_where_fit_had_true_and_false(tmp_path, categorical, seen, unseen):
    X, later = answers(*seen), answers("True", unseen)
    y = X.answer.isna()
    model = RandomForestClassifier(3, warm_start=True, categorical_features=categorical).fit(X, y)
    model.save(tmp_path / "model")
    for own in (model, distrf.load(tmp_path / "model")):
        assert own.predict(later).tolist() == [False, True] * 200
        assert own.predict(later[:2]).tolist() == [False, True]
    with pytest.warns(UserWarning, match="many new values lie outside"):
        model.set_params(n_estimators=6).fit(later, N % 2 == 1)
    assert model.score(X, y) == 1


@pytest.mark.parametrize("categorical", [None, ["answer"]])
def test_true_and_false_are_numbers_only_where_fit_had_booleans(tmp_path, categorical):
    model, text = RandomForestClassifier(3, categorical_features=categorical), ("False", "True")
    model.fit(answers(False, True), N % 2).save(tmp_path / "model")
    assert distrf.load(tmp_path / "model").score(answers(*text), N % 2) == 1
    for fitted, given in (((False, True), ("no", "True")), ((0, 100), text), ((0, 0.5), text)):
        with pytest.raises(ValueError, match="holds text, but held numbers"):
            model.fit(answers(*fitted), N % 2).predict(answers(*given))


@pytest.mark.parametrize("categorical", [None, ["answer"]])
def test_partitions_of_true_and_false_join_booleans_and_no_other_numbers(categorical):
    def forest(*parts):
        lazy = from_parts(parts, parts[0][:0])
        return fingerprint(
            RandomForestClassifier, lazy, np.r_[N, N] % 2, categorical_features=categorical
        )

    flags = answers(False, True).astype(bool)
    assert forest(answers("False", "True"), flags) == forest(flags, flags)
    with pytest.raises(TypeError, match="mixes numbers and text"):
        forest(answers("True"), answers(0.5, 1).astype(float))


def test_a_partition_of_true_and_false_in_a_column_of_other_words_is_text():
    X = pd.DataFrame({"answer": ["True", "False"] * 100 + ["Maybe", "True"] * 100})
    lazy = dd.from_pandas(X, 2)
    assert fingerprint(RandomForestClassifier, lazy, N % 2) == fingerprint(
        RandomForestClassifier, X, N % 2
    )


@pytest.mark.parametrize(
    ("spelt", "given"),
    [(("False", "True"), [False, True]), (("1.50", "2"), [decimal.Decimal("1.5"), 2])],
)
def test_a_model_that_holds_booleans_or_decimals_as_text_still_reads_them(spelt, given):
    """As models of format 1 may."""
    model = RandomForestClassifier(3).fit(pd.DataFrame({"x": ["a", "b"] * 9}), [0, 1] * 9)
    schema = model.forest_.schema
    column = replace(schema.layout.columns[0], levels=spelt)
    column = column if spelt[0] == "False" else replace(column, kind="number")
    model.forest_.schema = replace(schema, layout=replace(schema.layout, columns=(column,)))
    assert model.predict(pd.DataFrame({"x": given * 50})).tolist() == [0, 1] * 50


@pytest.mark.parametrize(
    "pair", [("Paris", "paris"), ("U.S", "U.S."), ("New York", "New-York"), ("Oslo", "Oslo ")]
)
def test_levels_that_look_alike_stay_apart_with_one_warning(pair, client):
    X = pd.DataFrame({"city": np.array([*pair, "Rome", "ROME"])[N // 100]})
    for rows in (X, dd.from_pandas(X, 4)):
        with pytest.warns(UserWarning, match="'city' has levels that differ") as caught:
            model = RandomForestClassifier(3).fit(rows, N // 100)
        assert len(caught) == 1
        assert model.score(X, N // 100) == 1
    with pytest.warns(UserWarning, match=f"{pair[0]!r} and {pair[1]!r}"):
        RandomForestClassifier(1).fit(X[:200], N[:200] % 2)


@pytest.mark.filterwarnings("error")
def test_levels_whose_marks_matter_raise_no_alarm():
    levels = ["A", "A+", "A-", "C#", "1.5", "15", "1-5", "-1", "1", "<=50K", ">50K", "v1.1", "v11"]
    assert RandomForestClassifier(1).fit(pd.DataFrame({"x": levels}), N[:13]).n_classes_ == 13


@pytest.mark.parametrize("lazy", [False, True])
def test_a_warm_start_warns_of_columns_beyond_its_bins(client, lazy):
    def fit(seed, shift=0, shops="ab"):
        x, same = np.random.default_rng(seed).random((2, 400))
        X = pd.DataFrame({"x": x + shift, "same": same, "shop": np.array(list(shops))[N % 2]})
        model.n_estimators += 2
        model.fit(dd.from_pandas(X, 3) if lazy else X, x)

    model = RandomForestRegressor(0, warm_start=True)
    with warnings.catch_warnings(action="error"):
        fit(0), fit(1)
    with pytest.warns(UserWarning, match=r"in column 'x' \(100%\), 'shop' \(50%\)\. "):
        fit(2, shift=5, shops="ac")


@pytest.mark.parametrize(
    ("column", "microseconds"),
    [
        (pa.array(N % 9 * 1500).cast(pa.time64("ns")), N % 9 * 1.5),
        (pa.array(N % 9 * 10**17).cast(pa.timestamp("s")), N % 9 * 10**17 * 1e6),
        (pa.array(N % 9 * 10**6, pa.int32()).cast(pa.date32()), N % 9 * 86_400e12),
    ],
    ids=["time64[ns]", "seconds beyond 9999", "days beyond 9999"],
)
def test_times_that_python_cannot_hold_are_read(column, microseconds):
    expected = fingerprint(RandomForestClassifier, microseconds[:, None], N % 3)
    rows = pa.table({"when": column})
    for X in (rows, rows.to_pandas(types_mapper=pd.ArrowDtype)):
        assert fingerprint(RandomForestClassifier, X, N % 3) == expected


@pytest.mark.parametrize(
    "target",
    [
        pa.array([[1], [2]]),
        pa.array([1, 2]).cast(pa.time64("ns")),
        pa.array([0, 10**15]).cast(pa.timestamp("ms", "Asia/Tokyo")),
    ],
    ids=lambda own: str(own.type),
)
def test_a_target_that_cannot_be_labels_is_refused_by_name(run, target):
    pq.write_table(pa.table({"x": [1, 2], "odd": target}), "rows.parquet")
    line = "train rows.parquet --target odd --task classification --output model"
    assert "The target 'odd' holds" in run.fails(line)


def test_bytes_are_text_if_they_are_utf8():
    text = pd.DataFrame({"x": np.array(["é", "b", "c"])[N % 3]})
    expected = fingerprint(RandomForestClassifier, text, N % 2)
    encoded = pd.DataFrame({"x": text.x.str.encode("utf-8")})
    for X in (encoded, pa.Table.from_pandas(encoded)):
        assert fingerprint(RandomForestClassifier, X, N % 2) == expected
    with pytest.raises(TypeError, match="'x' holds bytes that are not UTF-8"):
        RandomForestClassifier().fit(pd.DataFrame({"x": text.x.str.encode("cp1252")}), N % 2)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_denormal_weights_give_the_forest_of_their_ratios(bootstrap, device):
    (X, y), ratios = table(400), N % 5 + 0.5
    tiny = ratios * 2.0**-1073
    found = fingerprint(RandomForestClassifier, X, y, tiny, device=device, bootstrap=bootstrap)
    assert found == fingerprint(RandomForestClassifier, X, y, ratios, bootstrap=bootstrap)


def test_weights_too_far_apart_to_balance_are_refused():
    X, y = table(400)
    with pytest.raises(ValueError, match="class_weight cannot balance"):
        RandomForestClassifier(class_weight="balanced").fit(X, y, np.where(y, 1, 5e-324))


def test_a_dict_that_lacks_a_feature_or_has_another_kind_is_refused():
    X = pd.DataFrame({"a": N, "b": np.array(["p", "q"])[N % 2]})
    model = RandomForestClassifier(2).fit(X, N % 2)
    for rows, message in (
        ([{"a": 1, "b": "p"}, {"a": 1, "B": "p"}], r"Row 1 of X lacks \['b'\]"),
        ({"a": "1", "b": "p"}, "'a' holds text, but held numbers"),
        ({"a": 1, "b": 2}, "'b' holds numbers, but held text"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(rows)
    with pytest.raises(ValueError, match="fitted with feature names"):
        RandomForestClassifier(1).fit(N[:, None], N % 2).predict({"a": 1})
