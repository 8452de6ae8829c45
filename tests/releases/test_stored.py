"""Pickles and checkpoints that a release wrote open whole."""

import json
import pickle
import shutil

import pytest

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


def test_the_pickled_forests_are_still_the_ones_grown():
    grown = {name: own.forest_.fingerprint() for name, own in stored.pickled_models().items()}
    assert grown == {name: own["fingerprint"] for name, own in RECORDED["pickle"].items()}


def test_a_pickled_estimator_that_was_never_fitted_fits(models):
    X, y = stored.rows()
    assert models["unfitted"].fit(X, y).forest_.n_trees == 7


def test_a_checkpoint_is_found_and_only_its_missing_trees_are_grown(tmp_path):
    shutil.copytree(FIXTURES / "format-1-checkpoint", tmp_path / "checkpoint")
    model, recorded = stored.checkpointed_fit(tmp_path / "checkpoint"), RECORDED["checkpoint"]
    assert model.forest_.fingerprint() == recorded["fingerprint"]
    assert model.fit_report_.workers[0].trees == model.n_estimators - recorded["trees"]
