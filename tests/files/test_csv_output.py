"""A column that is written to CSV becomes its text, or is refused by name."""

import decimal
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrf
from distrf.files import writing

ID = uuid.UUID(int=2**128 - 2)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array(["é".encode(), None]), "é"),
        (pa.array([b"=a", None], pa.large_binary()), "'=a"),
        (pa.array([b"ab", None], pa.binary(2)), "ab"),
        (pa.array([b"ab", None], pa.binary_view()), "ab"),
        (pa.array(["ab", None], pa.string_view()), "ab"),
        (pa.DictionaryArray.from_arrays([0, None], [b"ab", b"\xff"]), "ab"),
        (pa.array([ID.bytes, None], pa.uuid()), str(ID)),
        (pa.array(["{}", None], pa.json_()), "{}"),
        (pa.array([1.5, None]).cast(pa.float16()), "1.5"),
        (pa.array([decimal.Decimal("1.5"), None], pa.decimal32(3, 1)), "1.5"),
        (pa.array([1, None], pa.time64("ns")), "00:00:00.000000001"),
        (pa.nulls(2), ""),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_what_has_a_text_is_written_as_it(tmp_path, column, text):
    table = pa.table({"kept": column, "n": [1, 2]})
    writing.write_file([table], table.schema, str(tmp_path / "out.csv"))
    found = pd.read_csv(tmp_path / "out.csv", dtype=str, na_filter=False)
    assert found.kept.tolist() == [text, ""]


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.int8()),
        pa.month_day_nano_interval(),
        pa.timestamp("s", "Mars/Olympus"),
        pa.fixed_shape_tensor(pa.int8(), [2]),
        pa.array(pd.period_range("2024-01", periods=1, freq="M")).type,
    ],
    ids=str,
)
def test_a_type_without_a_text_is_refused_before_any_row(tmp_path, kind):
    tables = map(pytest.fail, ["A partition was read"])
    with pytest.raises(ValueError, match=r"Column 'kept' .* Parquet output"):
        writing.write_file(tables, pa.schema({"kept": kind}), str(tmp_path / "out.csv"))
    assert list(tmp_path.iterdir()) == []


def test_kept_bytes_that_are_not_text_are_refused_by_name(run):
    rows = pd.DataFrame({"x": [0, 1], "blob": [b"ok", b"\xff\xfe"]})
    distrf.RandomForestRegressor(1).fit(rows[["x"]], rows.x).save("model")
    rows.to_parquet("rows.parquet")
    said = run.fails("predict model rows.parquet --keep blob --output out.csv")
    assert "'blob'" in said
    assert "UTF-8" in said
    run("predict model rows.parquet --keep blob --output out.parquet")
    assert pq.read_table("out.parquet")["blob"].to_pylist() == rows.blob.tolist()
