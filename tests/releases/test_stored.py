"""Pickles and checkpoints that a release wrote open whole."""

import json
import pickle
import shutil

import numpy as np
import pytest
from sklearn.base import clone

import distrf
from tests.paths import FIXTURES
from tests.releases import stored

RECORDED = json.loads((FIXTURES / "format-1-stored.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def models():
    return pickle.loads((FIXTURES / "format-1.pickle").read_bytes())


@pytest.mark.parametrize("name", RECORDED["pickle"])
def test_a_pickled_model_predicts_as_it_did(models, name):
    model, recorded = models[name], RECORDED["pickle"][name]
    assert model.forest_.fingerprint() == recorded["fingerprint"]
    assert model.predict(stored.rows()[0][:4]).tolist() == recorded["predictions"]
    assert [worker.trees for worker in model.fit_report_.workers] == [12]
    assert repr(model.fit_report_).startswith("FitReport(seconds={")


def test_forest_version_1_still_grows_the_pickled_forests(models):
    grown = stored.pickled_models(forest_version=1)
    for name in ("compat classifier", "compat regressor"):
        X, y = stored.rows()
        y = y / 2 if "regressor" in name else np.array(list("abc"))[y % 3]
        grown[name] = models[name].get_combined_model().set_params(forest_version=1).fit(X, y)
    found = {name: own.forest_.fingerprint() for name, own in grown.items()}
    assert found == {name: own["fingerprint"] for name, own in RECORDED["pickle"].items()}


def test_a_warm_start_keeps_the_version_of_a_pickled_model(models):
    X, y = stored.rows()
    model = models["regressor"].set_params(n_estimators=15, warm_start=True)
    with pytest.raises(ValueError, match="cannot change the forest_version, from 1 to 2"):
        model.set_params(forest_version=2).fit(X, y / 2)
    whole = clone(model).set_params(forest_version=1).fit(X, y / 2)
    model.set_params(forest_version=None).fit(X, y / 2)
    assert model.forest_.fingerprint() == whole.forest_.fingerprint()
    assert pickle.loads(pickle.dumps(model)).forest_.schema.forest_version == 1


def test_a_pickled_estimator_that_was_never_fitted_fits(models):
    X, y = stored.rows()
    assert models["unfitted"].fit(X, y).forest_.n_trees == 7


def test_a_checkpoint_is_found_and_only_its_missing_trees_are_grown(tmp_path):
    shutil.copytree(FIXTURES / "format-1-checkpoint", tmp_path / "checkpoint")
    before, recorded = sorted(tmp_path.rglob("*")), RECORDED["checkpoint"]
    with pytest.warns(UserWarning, match="of forest version 1.*set forest_version=1"):
        newer = stored.checkpointed_fit(tmp_path / "checkpoint")
    assert newer.fit_report_.workers[0].trees == newer.n_estimators
    assert sorted(tmp_path.rglob("*")) == before

    model = stored.checkpointed_fit(tmp_path / "checkpoint", forest_version=1)
    assert model.forest_.fingerprint() == recorded["fingerprint"]
    assert model.fit_report_.workers[0].trees == model.n_estimators - recorded["trees"]


def test_format_2_opens_and_its_forest_is_still_the_one_grown(tmp_path):
    recorded, X = (
        json.loads((FIXTURES / "format-2.json").read_text()),
        stored.rows_of_many_levels()[0],
    )
    shutil.copytree(FIXTURES / "format-2-checkpoint", tmp_path / "checkpoint")
    resumed = stored.model_with_views(checkpoint=tmp_path / "checkpoint")
    assert resumed.fit_report_.workers[0].trees == resumed.n_estimators - recorded["trees"]
    pickled = pickle.loads((FIXTURES / "format-2.pickle").read_bytes())
    for model in (distrf.load(FIXTURES / "format-2.distrf"), pickled, resumed):
        assert model.forest_.fingerprint() == recorded["fingerprint"]
        assert model.predict(X[:4]).tolist() == recorded["predictions"]
