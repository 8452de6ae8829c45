"""What pyarrow's one typed pass accepts must be what DuckDB and the profiles make of every cell."""

import random
import warnings
from pathlib import Path

import pyarrow as pa
import pytest

from distrf.files import clean_rows, delimited, untidy_rows
from distrf.files.column_requests import CODED_TEXT, ColumnRequest
from distrf.files.dataset import Dataset
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper

USUAL = (
    ("1", "0", "12", "-7", "345"),
    ("1.5", "-0.25", "1e3", "1200.125"),
    ("1.0", "2.0", "-0.0"),
    ("1.000", "2.500", "12"),
    ("1,5", "2", "-3,25"),
    ("2024-01-03", "1969-12-31", "9999-12-31"),
    ("2024-01-03 10:11:12", "1969-12-31T23:59:59.9999999", "2024-01-03"),
    ("2024-01-03T10:11:12+02:00", "2024-01-03T10:11:12Z"),
    ("20240103", "20241231"),
    ("10:30", "23:59:59"),
    ("true", "False"),
    ("Oslo", "São Paulo", "a,b;c", 'the "hub"', "two\nlines", "two\r\nlines"),
    ("", "NA"),
)
ODD = (
    *("0x1F", "0X1", " 0x1", "+1", "007", "-0", " 7 ", "\t7", "1.000", "5.", ".5", "1e400"),
    *("nan", "NAN", "-nan", "nan(1)", "inf", "-Infinity", "-999", " -999", "\u22125", "1_0"),
    *(str(2**60 + 1), str(2**63), str(-(2**63)), "0" * 25 + "1", "true", "1", "word", "$5"),
    *("", " ", "-", ".", "None", "n/A", "?", " 2024-01-03 ", "2024-01-03T10", "2024-02-30"),
)
OPTIONS = (
    *[{}] * 4,
    {"decimal": ","},
    {"thousands": "."},
    {"missing": ["-999"]},
    {"missing": ["2024-01-03"]},
    {"date_format": "%Y%m%d"},
    {"date_format": "%Y-%d-%m"},
)
ASKED = (
    *[("value", None)] * 4,
    *[(role, None) for role in ("lenient", "category", "kept", "verbatim")],
    *[("value", kind) for kind in ("number", "date", "text")],
)


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def draw(chance):
    """Write a file of three columns, and return its options and a request for each."""
    delimiter, ending = chance.choice(",,;\t"), chance.choice(["\n", "\n", "\r\n", "\r"])
    columns = [chance.choices(chance.choice(USUAL), k=12) for _ in range(3)]
    for column in columns:
        if chance.random() < 0.5:
            column[chance.randrange(12)] = chance.choice(ODD)
    rows = [("a", "b", "c"), *zip(*columns, strict=True)]
    if chance.random() < 0.2:
        rows.insert(chance.randint(2, 13), chance.choice([rows[0], ("",) * 3, ("-",) * 3, ()]))
    quotes_all = chance.random() < 0.2

    def quoted(cell):
        is_needed = quotes_all or set(cell) & {delimiter, '"', "\n"}
        return '"' + cell.replace('"', '""') + '"' if is_needed else cell

    text = "".join(delimiter.join(map(quoted, row)) + ending for row in rows)
    Path("rows.csv").write_bytes(text.encode())
    options = TextOptions(delimiter, header=True, skip_rows=0, **chance.choice(OPTIONS))
    return options, [ColumnRequest(name, *chance.choice(ASKED)) for name in "abc"]


def outcome(request, options):
    """Return a column's type and values, with any warnings; or else the refusal."""
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            selection = Dataset("rows.csv", options).select([request], None, Mapper())
    except ValueError as error:
        return str(error)
    column = pa.concat_tables(own.read([request]) for own in selection.partitions).column(0)
    assert column.type == selection.types[request]
    values = [repr(value) if value == value else "None" for value in column.to_pylist()]
    return column.type, values, [str(warning.message) for warning in warned]


@pytest.mark.parametrize("seed", range(40))
def test_the_quick_path_and_the_careful_one_agree(monkeypatch, seed):
    options, requests = draw(random.Random(seed))
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 120 if seed % 2 else 10_000)
    quick = [outcome(request, options) for request in requests]
    monkeypatch.setattr(clean_rows.Prover, "prove", lambda *_: None)
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 10_000)
    assert quick == [outcome(request, options) for request in requests]


@pytest.mark.parametrize(
    ("cells", "delimiter", "role", "expected"),
    [
        (["1", "2", "3", "0x1F"], ",", "value", "holds numbers, but not '0x1F', in row 4"),
        (["1", "2", "3", "-nan"], ",", "value", "holds numbers, but not '-nan', in row 4"),
        (["1.000", "12"], ";", "value", "could mark decimals or thousands"),
        (["+1", "2"], ",", "value", [1, 2]),
        ([str(2**60 + 1), " 2"], ",", "value", [2**60 + 1, 2]),
        ([str(2**60 + 1), "-"], ",", "value", [2**60 + 1, None]),
        (["007", "7"], ",", "category", ["007", "7"]),
        (["007", "7"], ",", "kept", ["007", "7"]),
        (["true", "1"], ",", "value", ["true", "1"]),
    ],
    ids=str,
)
def test_what_only_pyarrow_takes_for_a_number_is_none(cells, delimiter, role, expected):
    Path("rows.csv").write_text("".join(f"{cell}{delimiter}x\n" for cell in ["a", *cells]))
    found = outcome(ColumnRequest("a", role), TextOptions(header=True))
    if isinstance(expected, str):
        assert expected in found
    else:
        assert found[1] == [repr(value) for value in expected]


def test_a_clean_file_needs_no_duckdb_and_its_text_is_coded(monkeypatch):
    lines = [
        f'{at},{at / 8},2024-01-{1 + at % 9:02},"Cork, {at % 2 * "IE"}"\r\n' for at in range(99)
    ]
    Path("rows.csv").write_text("n,x,day,city\r\n" + "".join(lines), newline="")
    monkeypatch.setattr(untidy_rows.database, "connect", None)
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 500)
    data = Dataset("rows.csv", TextOptions())
    requests = [ColumnRequest(name) for name in data.names]
    selection = data.select(requests, None, Mapper())
    table = pa.concat_tables(own.read(requests) for own in selection.partitions)
    assert len(selection.partitions) > 5
    assert table.schema.types == [pa.int64(), pa.float64(), pa.timestamp("us"), CODED_TEXT]
    assert table.schema == selection.empty(requests).schema
    assert table["n"].to_pylist() == list(range(99))
    assert table["city"].to_pylist()[:2] == ["Cork,", "Cork, IE"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("1,2,3\n", "Line 152 of .* has more cells"), ("soon,x\n", "not 'soon', in row 151 of")],
)
def test_a_fault_in_a_late_segment_is_placed_in_the_whole_file(monkeypatch, line, message):
    rows = [f"{at},x\n" for at in range(200)]
    Path("rows.csv").write_text("".join(["a,b\n", *rows[:150], line, *rows[150:]]))
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 300)
    with pytest.raises(ValueError, match=message):
        Dataset("rows.csv", TextOptions()).select([ColumnRequest("a")], None, Mapper())


def test_a_file_whose_every_row_has_line_breaks_is_still_cut_small(monkeypatch):
    notes = [f'{"long " * 20}\n"{at}"\nend' for at in range(100)]
    rows = "".join('"{}",1\n'.format(note.replace('"', '""')) for note in notes)
    Path("rows.csv").write_text("note,n\n" + rows)
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 1000)
    requests = [ColumnRequest("note", "verbatim")]
    selection = Dataset("rows.csv", TextOptions()).select(requests, None, Mapper())
    assert max(selection.count(Mapper())) <= 10
    table = pa.concat_tables(own.read(requests) for own in selection.partitions)
    assert table["note"].to_pylist() == notes
