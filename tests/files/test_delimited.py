"""A delimited file gives the clean table's forest, or a message that names the cause."""

import csv
import functools
import gzip
import re
import unicodedata
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import distrf
from distrf.files import delimited, extents
from tests.problems import fingerprint

_chance = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "amount": _chance.normal(1500, 1200, 60).round(2),
        "rate": np.where(np.arange(60) % 7 == 3, np.nan, _chance.random(60).round(2)),
        "stock": _chance.integers(1, 9_000, 60),
        "day": pd.Timestamp("2024-01-03") + pd.to_timedelta(_chance.integers(0, 300, 60), "D"),
        "the city": _chance.choice(["São Paulo", "Cork, IE", 'The "Hub"', "two\nlines"], 60),
        "member": _chance.random(60) < 0.5,
        "y": _chance.choice(["no", "yes"], 60),
    }
)
TRAIN = "train {} --target y --output model --n-estimators 8"


def expected(rows=None):
    if rows is None:
        return _of_the_clean_table()
    return fingerprint(distrf.RandomForestClassifier, rows.drop(columns="y"), rows.y)


@functools.cache
def _of_the_clean_table():
    return expected(CLEAN)


def saved(rows=CLEAN, **options):
    return rows.to_csv(**{"index": False} | options)


def with_cell(column, row, text):
    rows = CLEAN.astype({column: object})
    rows.loc[row, column] = text
    return saved(rows)


def spelt(column, spell, **options):
    return saved(CLEAN.assign(**{column: CLEAN[column].map(spell)}), **options)


def spaced(text):
    return re.sub(r'("[^"]*")|,', lambda found: found[1] or ", ", text)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


ORDINARY = {
    "clean": saved(),
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "backslashes": saved(doublequote=False, escapechar="\\", quoting=csv.QUOTE_NONNUMERIC),
    "Windows": "\ufeff" + saved(lineterminator="\r\n"),
    "old Mac": saved().replace("\n", "\r"),
    "no last newline": saved().rstrip(),
    "a title": "Sales, 2024\n\n" + saved(),
    "a padded title": "Sales,,,,,,\nExported,2024-05-01,,,,,\n,,,,,,\n" + saved(),
    "Excel's hint": "sep=;\n" + saved(sep=";"),
    "empty rows": saved().replace(",no\n", ",no\n\n,,,,,,\n  \n"),
    "trailing delimiters": saved(lineterminator=",\n"),
    "two files joined": saved(CLEAN[:30]) + saved(CLEAN[30:]),
    "pandas' index": saved(index=True),
    "spaces after commas": spaced(saved()),
    "wide spaces": saved().replace(",São Paulo", ',   "São Paulo"'),
    "R's row names": saved(index=True)[1:],
    "two unnamed indexes": saved(CLEAN.set_index([CLEAN.index, CLEAN.index]), index=True),
    "an underlined header": saved().replace("\n", "\n---,--,--,--,--,--,-\n", 1),
    "decomposed accents": unicodedata.normalize("NFD", saved()),
    "no-break spaces": saved().replace(" ", "\xa0"),
    "leading zeros": spelt("stock", "{:05}".format),
    "exponents": saved(float_format="%.8E"),
    "capitals": spelt("member", lambda flag: str(flag).upper()),
    **{f"missing as {word}": saved(na_rep=word) for word in ("?", "n/a", "NULL", "#N/A", "-")},
    **{
        f"dates as {way}": saved(date_format=way)
        for way in (
            *("%d/%m/%Y", "%-m/%-d/%Y", "%-m/%-d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y"),
            *(
                "%B %d, %Y",
                "%d %b %Y",
                "%m/%d/%Y %I:%M %p",
                "%Y-%m-%dT02:00:00+02:00",
                "%Y-%m-%d %H:%M:%S UTC",
            ),
        )
    },
}


@pytest.mark.parametrize("way", ORDINARY)
def test_an_ordinary_way_of_saving_gives_the_clean_forest(run, way):
    Path("rows.csv").write_bytes(ORDINARY[way].encode())
    assert run.json(TRAIN.format("rows.csv"))["fingerprint"] == expected()


@pytest.mark.parametrize(
    ("data", "message", "flags"),
    [
        (saved(sep=";", decimal=",").encode(), "pass --decimal ,", "--decimal ,"),
        (spelt("amount", "{:,}".format).encode(), "--thousands ','", "--thousands ,"),
        (spelt("stock", "{:,}".format).encode(), "if thousands, --thousands ,", "--thousands ,"),
        (
            spelt("amount", german, sep=";", decimal=",").encode(),
            "--decimal , and --thousands '.'",
            "--decimal , --thousands .",
        ),
        (saved().encode("cp1252"), "Name its encoding with --encoding", "--encoding cp1252"),
        (
            saved(sep="\t").encode("utf-16"),
            "Name its encoding with --encoding",
            "--encoding utf-16",
        ),
        (saved(na_rep="unknown").encode(), "not 'unknown', in row 4 of", "--missing unknown"),
        (
            saved(date_format="%y/%m/%d").encode(),
            "can be read in several ways",
            "--date-format %y/%m/%d",
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_an_ambiguous_file_names_the_flag_that_gives_the_clean_forest(run, data, message, flags):
    Path("rows.csv").write_bytes(data)
    assert message in run.fails(TRAIN.format("rows.csv"))
    assert run.json(TRAIN.format(f"rows.csv {flags}"))["fingerprint"] == expected()


@pytest.mark.parametrize("columns", [list(CLEAN), ["amount", "y"], ["the city", "y"]], ids=str)
def test_a_file_without_a_header_names_its_flag(run, columns):
    Path("rows.csv").write_text(saved(CLEAN[columns], header=False))
    assert "Pass --no-header" in run.fails(TRAIN.format("rows.csv"))
    line = TRAIN.replace(" y ", f" column{len(columns)} ").format("rows.csv --no-header")
    assert run.json(line)["fingerprint"] == expected(CLEAN[columns])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell("amount", 41, "12..5"), "'amount' holds numbers, but not '12..5', in row 42 of"),
        (with_cell("amount", 3, "#DIV/0!"), "pass --missing '#DIV/0!'"),
        (spelt("amount", "${:.2f}".format), "without units, currencies"),
        (spelt("stock", lambda n: n if n % 2 else "sold out"), "not 'sold out'"),
        (
            spelt("stock", german, sep=";").replace("amount;rate", "a;b"),
            "--decimal . or --thousands .",
        ),
        (with_cell("day", 9, "2024-02-30"), "see '2024-02-30', in row 10"),
        (with_cell("day", 9, "soon"), "see 'soon', in row 10"),
        (saved(CLEAN[CLEAN.day.dt.day <= 12], date_format="%d/%m/%Y"), "%d/%m/%Y or %m/%d/%Y"),
        (saved()[:-12], f"Line {saved().count(chr(10))} of .* has fewer cells"),
        (saved() + "1,2,3,2024-01-01,x,True,no,surplus\n", "has more cells"),
        (saved() + '1,2,3,2024-01-01,"open,True,no\n', "quote that is not closed"),
        (saved(CLEAN[["the city", "stock", "y"]]) + "Total,99,\n", "holds totals"),
        (
            saved(CLEAN[["the city", "stock", "y"]]) + f"All,{CLEAN.stock.sum()},no\nBy me,,\n",
            "holds totals",
        ),
        (spelt("amount", "{} kg".format), "without units"),
        (
            spelt("stock", lambda n: n if n % 3 else ["<5", ">9", "#REF!"][n % 9 // 3]),
            "'stock' holds numbers",
        ),
        (saved(CLEAN[:9].drop(columns="rate")) + saved(), "the lines above it may be rows"),
        (saved().replace("rate", "amount", 1), "more than one column called 'amount'"),
        (saved(CLEAN[:0]), "has no rows"),
        ("", "is empty"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_faulty_file_is_refused_with_its_cause(run, text, message):
    Path("rows.csv").write_text(text)
    said = run.fails(TRAIN.format("rows.csv"))
    assert message in said or re.search(message, said), said


def test_numbers_among_labels_are_taken_once_the_user_says_so(run):
    rows = CLEAN.assign(stock=[str(n % 9) if n % 20 else "3+" for n in range(60)])
    Path("rows.csv").write_text(saved(rows))
    assert "--categorical 'stock'" in run.fails(TRAIN.format("rows.csv"))
    assert run.json(TRAIN.format("rows.csv --categorical stock"))["fingerprint"] == expected(rows)
    assert run.json(TRAIN.format("rows.csv --drop stock"))["features"] == 5


def test_stray_quotes_swallow_no_rows(run):
    rows = CLEAN.assign(**{"the city": ['"big', "a", "b", '12"', "c"] * 12})
    Path("rows.tsv").write_text(saved(rows, sep="\t", quoting=csv.QUOTE_NONE))
    assert "pass --quote none" in run.fails(TRAIN.format("rows.tsv"))
    assert run.json(TRAIN.format("rows.tsv --quote none"))["fingerprint"] == expected(rows)


def test_a_column_without_a_name_is_a_feature_unless_it_comes_first(run):
    Path("rows.csv").write_text(saved().replace("rate", "", 1))
    assert run.json(TRAIN.format("rows.csv"))["fingerprint"] == expected()


def test_codes_that_are_equal_as_numbers_stay_apart_as_labels(run):
    Path("rows.csv").write_text("code,y\n" + "250.1,1.1\n250.10,1.10\n0389,01\n389,1\n" * 5)
    run(TRAIN.format("rows.csv --categorical code --task classification"))
    assert len(distrf.load("model").classes_) == 4
    assert run.json("evaluate model rows.csv")["accuracy"] == 1


def test_a_model_remembers_its_spelling_of_missing(run):
    Path("rows.csv").write_text("x,y\n" + "-999,gap\n-5,low\n5,high\n,gap\n" * 9)
    run(TRAIN.format("rows.csv --missing=-999"))
    assert run.json("evaluate model rows.csv")["accuracy"] == 1
    assert run.json("evaluate model rows.csv --missing n/a")["accuracy"] == 0.75


def test_rows_of_empty_cells_are_not_left_out_silently(run):
    Path("rows.csv").write_text(saved(CLEAN[:30]) + ",,,,,,\n" + saved(CLEAN[30:], header=False))
    run(TRAIN.format("rows.csv"))
    assert "60 predictions" in run("predict model rows.csv --output out.csv")
    assert "Left out 1 row(s) of empty cells" in run.err


def test_an_archive_of_several_files_is_refused(run):
    with zipfile.ZipFile("rows.zip", "w") as archive:
        for month in ("jan", "feb"):
            archive.writestr(f"{month}.csv", saved())
    assert "holds 2 entries" in run.fails(TRAIN.format("rows.zip"))


def test_odd_column_names_stay_text(run):
    names = {"amount": 'a"); DROP TABLE t; --', "rate": "Rate", "stock": "it's"}
    Path("rows.csv").write_text(saved(CLEAN.rename(columns=names)))
    summary = run.json(TRAIN.format("""rows.csv --where "\\"it's\\" > 4000" """))
    assert summary["fingerprint"] == expected(CLEAN[CLEAN.stock > 4000])
    assert list(distrf.load("model").feature_names_in_[:3]) == list(names.values())


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst", ".zip"])
def test_a_file_is_read_in_pieces_that_never_end_inside_quotes(run, monkeypatch, suffix):
    rows = CLEAN.assign(stock=CLEAN.stock.astype(object), size=['5" nail', "nut"] * 30)
    rows.loc[59, "stock"] = 0.5  # so that no single piece knows the column's type
    with fsspec.open(f"rows.csv{suffix}", "wb", compression="infer") as file:
        file.write(saved(rows).replace('"5"" nail"', '5" nail').encode("utf-16"))
    digest, sizes = extents.digest, []
    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 97 if suffix == "" else 200)
    monkeypatch.setattr(extents, "digest", lambda block: sizes.append(len(block)) or digest(block))
    unread = ["amount", "rate", "member"]  # as each column of each piece takes time
    line = TRAIN.format(f"rows.csv{suffix} --encoding utf-16 --drop {' --drop '.join(unread)}")
    clean = rows.astype({"stock": float}).drop(columns=unread)
    assert run.json(line)["fingerprint"] == expected(clean)
    assert max(sizes) < len(saved(rows)) * 0.6


def test_files_of_a_folder_may_each_have_their_own_dialect_and_column_order(run, client):
    Path("rows").mkdir()
    Path("rows/1.csv").write_text(saved(CLEAN[:20]))
    Path("rows/2.tsv").write_text("Title\n" + saved(CLEAN[20:].iloc[:, ::-1], sep="\t"))
    Path("rows/3.csv").touch()
    Path("rows/4.csv.gz").write_bytes(gzip.compress(b""))
    line = TRAIN.format(f"rows --scheduler {client.scheduler.address}")
    assert run.json(line)["fingerprint"] == expected()


def test_published_files_train_as_they_are(run, raw_file):
    bank = pd.read_csv(raw_file("bank.csv"), sep=";")
    assert run.json(TRAIN.format(raw_file("bank.csv")))["fingerprint"] == expected(bank)
    path = raw_file("adult-no-header.csv")
    assert "--no-header" in run.fails(TRAIN.format(path))
    adult = pd.read_csv(path, names=[*"abcdefghijklmn", "y"], skipinitialspace=True, na_values="?")
    line = TRAIN.replace(" y ", " column15 ").format(f"{path} --no-header")
    assert run.json(line)["fingerprint"] == expected(adult)
