"""`distrf export`, run as a user runs it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrf
from tests.exported import attributes_of, fit, hide, onnx_outputs
from tests.problems import table


@pytest.fixture
def saved(tmp_path):
    X, y = table(missing=0.1)
    X = pd.DataFrame(X, columns=list("abcdef")).assign(colour=np.array(["red", "blue"])[y % 2])
    model = fit(distrf.RandomForestClassifier, X, y)
    model.save(tmp_path / "model.distrf")
    return model, X


@pytest.mark.parametrize(
    ("options", "dtype"),
    [("out.onnx", "float32"), ("out --format onnx --dtype float64", "float64")],
)
def test_it_writes_onnx_and_names_the_columns_to_encode(run, saved, options, dtype):
    model, X = saved
    said = run(f"export model.distrf --output {options}")
    assert "Wrote 5 trees" in said
    assert said.endswith("describes: 'colour'\n")
    outputs = onnx_outputs(options.split()[0], model.encode_for_export(X, dtype=dtype))
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("options", ["out.tl", "out.TREELITE", "out.bin --format treelite"])
def test_it_writes_a_treelite_checkpoint(run, saved, options):
    treelite, (model, X) = pytest.importorskip("treelite"), saved
    run(f"export model.distrf --output {options}")
    loaded = treelite.Model.deserialize(options.split()[0])
    found = treelite.gtil.predict(loaded, model.encode_for_export(X).to_numpy())
    np.testing.assert_allclose(found[:, 0], model.predict_proba(X), atol=1e-6)
    assert attributes_of(loaded)["distrf"]["columns"][-1]["levels"] == ["blue", "red"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.distrf --output out.bin", "Give --format"),
        ("model.distrf --output out.onnx --format treelite", "misnamed"),
        ("model.distrf --output model.distrf --format onnx", "would overwrite an input"),
        ("model.distrf --output nowhere/out.onnx", "folder that does not exist"),
        ("absent.distrf --output out.onnx", "absent.distrf"),
        ("model.distrf --output out.tl", "its export extra"),
    ],
)
@pytest.mark.usefixtures("saved")
def test_a_mistake_gets_a_message_and_writes_nothing(run, monkeypatch, arguments, message):
    hide(monkeypatch, "treelite")
    said = run.fails(f"export {arguments}")
    assert said.startswith("error: ")
    assert message in said
    assert [path.name for path in Path().iterdir()] == ["model.distrf"]
