"""Columns of rare types are read alike in every container, and by few rows or many."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from distrf import RandomForestClassifier, RandomForestRegressor
from tests.problems import fingerprint

K = np.arange(300) % 3


def fitted(X, y=K, **parameters):
    return RandomForestClassifier(3, random_state=0, **parameters).fit(X, y)


def levels_of(model):
    return model.forest_.schema.layout.columns[0].levels


def test_categories_that_no_row_of_y_has_are_ignored():
    X, text = K[:, None], pd.Categorical(K.astype(str), ["0", "1", "2", "n/a"])
    assert fingerprint(RandomForestRegressor, X, text) == fingerprint(RandomForestRegressor, X, K)
    y = pd.Series(pd.Categorical(K, ["x", 0, 1, 2]))
    assert fitted(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "y",
    [K.astype("f2"), np.array(["a", "\udc80", "b"], object)[K], K.astype("M8[D]")],
    ids=["float16", "surrogate", "days"],
)
def test_labels_that_pandas_does_not_index_are_scored(y):
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(K[:, None], y)
    assert model.oob_score_ == model.score(K[:, None], y) == 1


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2020, month, 1) for month in (1, 5, 3)],
        [dt.time(hour) for hour in (1, 5, 3)],
        [Decimal("10.50"), Decimal("2.00"), Decimal("3.10")],
        [b"a", b"\xff", b"b"],
    ],
    ids=lambda own: type(own[0]).__name__,
)
def test_a_dictionary_has_the_levels_of_its_categorical(values):
    cells = pa.array([values[at] for at in K])
    rows = pa.table({"c": cells.dictionary_encode()})
    chunks = pa.chunked_array([cells[:2].dictionary_encode(), cells[2:].dictionary_encode()])
    model = fitted(rows.to_pandas())
    assert set(levels_of(model)) == set(map(str, values))
    for X in (rows, pa.table({"c": chunks})):
        assert fitted(X).forest_.fingerprint() == model.forest_.fingerprint()
        assert model.score(X, K) == 1


def test_dictionaries_of_intervals_and_periods_are_categories():
    bands = pd.DataFrame({"c": pd.cut(K, 3)})
    assert fitted(bands).score(pa.Table.from_pandas(bands), K) == 1
    months = pd.Categorical.from_codes(K, pd.period_range("2020-01", periods=3, freq="M"))
    rows = pa.Table.from_pandas(pd.DataFrame({"c": months}))
    assert fitted(rows.to_pandas()).score(rows, K) == 1


def test_an_arrow_dtype_of_coded_dates_is_dates():
    days = pa.array(K.astype("M8[D]"))
    X = pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(days.dictionary_encode())})
    assert fitted(X).forest_.fingerprint() == fitted(pa.table({"c": days})).forest_.fingerprint()


@pytest.mark.parametrize(
    ("second", "expected"), [(["lo", "mid", "hi"], "lo mid hi"), (["p", "q"], "lo hi p q")]
)
def test_ordered_chunks_take_the_order_that_they_settle(second, expected):
    chunks = [
        pa.DictionaryArray.from_arrays(K % len(own), own, ordered=True)
        for own in (["lo", "hi"], second)
    ]
    X = pa.table({"c": pa.chunked_array(chunks)})
    y = X["c"].to_pylist()
    model = fitted(X, y)
    assert levels_of(model) == tuple(expected.split())
    assert model.score(pd.DataFrame({"c": y}), y) == 1


DAY_AND_TIMES = [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5), dt.datetime(2020, 1, 1, 9)]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical.from_codes(K - 1, [2**60, 2**60 + 1]),
        pd.arrays.ArrowExtensionArray(pa.array(["a", None, "b"] * 100, pa.string_view())),
        pd.Series(DAY_AND_TIMES * 100, dtype=object),
        pd.Series(DAY_AND_TIMES[::-1] * 100, dtype=object),
    ],
    ids=["long ids", "string_view", "a date first", "a datetime first"],
)
def test_a_few_rows_are_read_as_many_are(column):
    X = pd.DataFrame({"c": column})
    model = fitted(X)
    assert model.predict(X).tolist() == K.tolist()
    assert model.predict(X[:6]).tolist() == K[:6].tolist()
