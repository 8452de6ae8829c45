"""Every label that `fit` takes comes back equal from a file, or is refused by name."""

import datetime as dt
import enum
import pickle
import uuid
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import distrf
from distrf.forest import file

PARIS = ZoneInfo("Europe/Paris")
REPEATED_HOUR = pd.date_range("2024-10-27 00:30:00.000000001", periods=2, freq="h", tz="UTC")
INDIA = dt.timezone(dt.timedelta(hours=5.5))


def objects(*labels):
    return pd.Series(labels, dtype=object)


LABELS = {
    "zoned timestamps": pd.Series(REPEATED_HOUR.tz_convert(PARIS)),
    "dateutil's zone": pd.Series(
        REPEATED_HOUR.tz_convert("dateutil/Europe/Paris") + pd.Timedelta("9h")
    ),
    "UTC": pd.Series(REPEATED_HOUR),
    "a fixed offset": pd.Series(REPEATED_HOUR.tz_convert(INDIA).floor("s").as_unit("s")),
    "naive timestamps": objects(*REPEATED_HOUR.tz_localize(None)),
    "datetimes": objects(dt.datetime.min, dt.datetime.max),
    "zoned datetimes": objects(
        dt.datetime(2024, 1, 1, tzinfo=INDIA),
        dt.datetime(2024, 7, 1, 2, 30, tzinfo=PARIS),
    ),
    "dates": objects(dt.date.min, dt.date.max),
    "times": objects(dt.time(1, 2, 3, 4), dt.time(23)),
    "zoned times": objects(dt.time(1, tzinfo=INDIA), dt.time(23, tzinfo=dt.UTC)),
    "timedeltas": objects(dt.timedelta(microseconds=-1), dt.timedelta.max),
    "pandas' timedeltas": objects(pd.Timedelta(1), pd.Timedelta(days=3)),
    "NumPy's dates": objects(np.datetime64(1, "ns"), np.datetime64("2024-03")),
    "NumPy's durations": objects(np.timedelta64(1, "ns"), np.timedelta64(3, "15m")),
    "periods": pd.Series(pd.period_range("2024Q1", periods=2, freq="Q-MAR")),
    "intervals": pd.Series(pd.cut([0.1, 0.9], 2)),
    "intervals of time": pd.Series(pd.interval_range(REPEATED_HOUR[0], periods=2, closed="left")),
    "decimals": objects(Decimal("0.10"), Decimal("1" * 50)),
    "fractions": objects(Fraction(1, 3), Fraction(2)),
    "long doubles": pd.Series(np.array([1, 2], np.longdouble)),
    "bytes objects": objects(b"\xff\0", b""),
    "bytes": np.array([b"\xff", b"a"]),
    "UUIDs": objects(uuid.UUID(int=1), uuid.UUID(int=2)),
    "big integers": objects(-(2**70), 2**70 + 1),
    "tuples": objects((1, "a"), (2, dt.date.min)),
}


class Colour(enum.Enum):
    RED, BLUE = 1, 2

    def __lt__(self, other):
        return self.value < other.value


class Homemade(dt.tzinfo):
    def utcoffset(self, moment):
        return moment and dt.timedelta(hours=moment.month)


def fit(y, **parameters):
    model = distrf.RandomForestClassifier(1, bootstrap=False, device="cpu", **parameters)
    return model.fit([[0], [1]], y)


def described(labels):
    return [(label, type(label), str(label)) for label in labels]


@pytest.mark.parametrize("kind", LABELS)
def test_labels_and_their_weights_come_back_equal(kind, tmp_path):
    model = fit(LABELS[kind], class_weight=dict.fromkeys(LABELS[kind].tolist(), 2))
    model.save(tmp_path / "model")
    loaded = distrf.load(tmp_path / "model")
    assert loaded.classes_.dtype == model.classes_.dtype
    assert described(loaded.predict([[0], [1]])) == described(model.predict([[0], [1]]))
    assert described(loaded.class_weight) == described(model.class_weight)


def test_each_output_keeps_its_own_kind_of_label(tmp_path):
    y = pd.DataFrame({kind: LABELS[kind] for kind in ("dates", "decimals")})
    weights = [{dt.date.min: 2}, {Decimal("0.10"): 3}]
    fit(y, class_weight=weights).save(tmp_path / "model")
    loaded = distrf.load(tmp_path / "model")
    assert loaded.predict([[0], [1]]).tolist() == y.to_numpy().tolist()
    assert loaded.class_weight == weights


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (objects(*Colour), "label <Colour.RED: 1>, of type Colour"),
        (objects(*(dt.datetime(2024, m, 1, tzinfo=Homemade()) for m in (1, 2))), "whose zone"),
    ],
    ids=["type", "zone"],
)
def test_other_labels_are_refused_by_name_and_can_be_pickled(y, message, tmp_path):
    model = fit(y)
    with pytest.raises(TypeError, match=message):
        model.save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []
    assert pickle.loads(pickle.dumps(model)).predict([[0], [1]]).tolist() == y.tolist()


@pytest.mark.parametrize(
    ("y", "written"),
    [
        (objects("a", "b"), {"dtype": "|O", "values": ["a", "b"]}),
        (objects(np.int8(1), 2**70), {"dtype": "|O", "values": [1, 2**70]}),
        (np.array([b"a", b"\xff"]), {"dtype": "|S1", "values": ["a", "ÿ"]}),
        (np.array([0, 1], "M8[D]"), {"dtype": "<M8[D]", "values": [0, 1]}),
        (
            objects(b"a", b"a"),
            {"dtype": "|O", "typed": [{"type": "bytes", "value": ["61"]}]},
        ),
    ],
    ids=["text", "integers", "bytes", "datetime64", "typed"],
)
def test_only_typed_labels_are_written_as_the_first_release_cannot_read(y, written, tmp_path):
    fit(y).save(tmp_path / "model")
    assert file.read(tmp_path / "model")[0]["classes"] == [written]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ({"type": "quaternion", "value": []}, "'quaternion', which need a later distrf"),
        ({"type": "time", "value": ["01:00", "Europe", 0]}, "time zone, Europe"),
        ({"type": "decimal", "value": ["x"]}, "not a valid model"),
    ],
)
def test_a_file_with_a_label_that_cannot_be_read_is_refused(label, message, tmp_path):
    fit(LABELS["dates"]).save(tmp_path / "model")
    document, arrays = file.read(tmp_path / "model")
    document["classes"][0]["typed"][0] = label
    file.write(tmp_path / "model", document, arrays)
    with pytest.raises(distrf.ModelFileError, match=message):
        distrf.load(tmp_path / "model")
