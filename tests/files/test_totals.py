"""A last row is refused as totals for what it holds, and not just for its label."""

import pytest

from distrf.files import delimited
from distrf.files.column_requests import ColumnRequest
from distrf.files.dataset import Dataset
from distrf.files.options import TextOptions
from distrf.training.mapping import Mapper

ROWS = "firm;sales;staff;listed\n" + "".join(f"F{at};{at},5;3;yes\n" for at in range(100))


@pytest.fixture
def count_rows(monkeypatch, tmp_path):
    def count(last):
        (tmp_path / "rows.csv").write_text(ROWS + last)
        data = Dataset(str(tmp_path / "rows.csv"), TextOptions(decimal=","))
        return sum(data.select([ColumnRequest("staff")], None, Mapper()).count(Mapper()))

    monkeypatch.setattr(delimited, "SEGMENT_BYTES", 400)
    return count


@pytest.mark.parametrize(
    "last", ["Total;17,25;8;no\n", "TOTAL;;8;no", "Sum;1;3;yes\n", "Allianz;17;8;\n"]
)
def test_a_firm_called_total_whose_numbers_add_up_to_nothing_is_a_row(count_rows, last):
    assert count_rows(last) == 101


@pytest.mark.parametrize(
    "last",
    [
        "Total;5000,0;8;no\n",
        "Total;1;300;no\n",
        "Average;50;3;no\nBy me;;;\n",
        "Total;17;8;\n",
        "Total:;17;8;no\n",
        "Grand total;17;8;no\n",
        '"Total";5000;8;"n\no"\r\n',
    ],
)
def test_totals_of_all_the_segments_above_are_refused(count_rows, last):
    with pytest.raises(ValueError, match=r"at the end of .*rows\.csv holds totals"):
        count_rows(last)
