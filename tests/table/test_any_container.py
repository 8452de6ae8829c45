"""A drawn table gives one forest and one set of predictions, or one refusal, however it is held."""

import os
import re
import shlex

import numpy as np
import pyarrow.parquet as pq
import pytest

import distrf
from tests.table.drawn_tables import CONTAINERS, draw, nullable, write_files

SEEDS = range(int(os.environ.get("DISTRF_TEST_TABLES", 25)))
TRAIN = "train {} --target target --task classification --output model --n-estimators 3"

pytestmark = pytest.mark.filterwarnings("ignore:Column .* has levels")


def outcome(make, drawn, **parameters):
    model = distrf.RandomForestClassifier(
        3, random_state=0, categorical_features=drawn.categorical, **parameters
    )
    try:
        model.fit(*make())
    except TypeError as error:
        return re.match(r"Column (.*) holds values of type", str(error))[1]
    shares, labels = (np.asarray(own(make()[0])) for own in (model.predict_proba, model.predict))
    return model.forest_.fingerprint(), shares.tolist(), labels.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_every_container_and_cut_gives_the_same(seed, tmp_path, device):
    drawn = draw(seed)
    expected = outcome(lambda: CONTAINERS["arrow"](drawn, tmp_path), drawn, device="cpu")
    assert (expected == repr(drawn.refused)) == (drawn.refused is not None)
    for name, make in CONTAINERS.items():
        found = outcome(lambda make=make: make(drawn, tmp_path / "rows"), drawn, device=device)
        assert found == expected, (name, drawn.X.schema)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_cluster_and_the_commands_give_the_same(seed, tmp_path, run, client):
    drawn = draw(seed)
    expected = outcome(lambda: CONTAINERS["arrow"](drawn, tmp_path), drawn)
    for name in ("dask", "files"):
        assert outcome(lambda n=name: CONTAINERS[n](drawn, tmp_path / "rows"), drawn) == expected
    flags = "".join(f" --categorical {shlex.quote(name)}" for name in drawn.categorical)
    line = TRAIN.format(write_files(drawn, tmp_path / "rows")) + flags
    if drawn.refused:
        assert f"Column {drawn.refused!r} holds values of type" in run.fails(line)
        return
    assert run.json(line)["fingerprint"] == expected[0]
    run("predict model rows --output out.parquet --proba")
    labels, *shares = pq.read_table("out.parquet").to_pydict().values()
    assert (np.transpose(shares).tolist(), labels) == expected[1:]


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if not draw(seed).refused])
def test_a_few_rows_are_predicted_as_they_are_among_many(seed):
    drawn = draw(seed)
    model = distrf.RandomForestClassifier(3, categorical_features=drawn.categorical)
    expected = model.fit(drawn.X, drawn.y).predict_proba(drawn.X)[-12:]
    frame, records = nullable(drawn.X)[-12:], drawn.X[-12:].to_pylist()
    for at, record in enumerate(records):
        reordered = dict(reversed(record.items())) | {"other": object()}
        for row in (frame[at : at + 1], reordered, [record]):
            assert model.predict_proba(row).tolist() == [expected[at].tolist()], record
