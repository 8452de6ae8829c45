"""`distrf info`."""

import pytest

import distrf
from tests.cli.tables import LABELS, ROWS
from tests.paths import FIXTURES

pytestmark = pytest.mark.usefixtures("tables")


def test_info_gives_what_the_model_was_made_of(run):
    summary = run.json(f"{LABELS} --max-depth 4")
    facts, forest = run.json("info model"), distrf.load("model").forest_
    assert (facts["fingerprint"], facts["data_checksum"]) == (
        summary["fingerprint"],
        forest.origin.checksum,
    )
    assert (facts["parameters"]["max_depth"], facts["report"]["workers"]) == (4, summary["workers"])
    assert facts["versions"] | {"read_by": 0} == {
        "written_by": distrf.__version__,
        "format": 2,
        "read_by": 0,
    }
    assert facts["targets"] == [{"name": "label", "classes": ["x", "y", "z"]}]
    assert facts["features"][0]["missing"] == ROWS.a.isna().mean()
    assert sorted(facts["features"][-1]["levels"]) == sorted(set(ROWS.city))
    assert forest.origin.checksum in run("info model")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.distrf")), ids=lambda p: p.stem)
def test_info_reads_every_kept_format(run, path):
    assert distrf.load(path).forest_.fingerprint() in run(f"info {path}")


def test_a_file_that_is_no_model_is_one_message(run):
    assert "not a distrf model" in run.refuses("info labels.parquet")
