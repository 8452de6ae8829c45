"""Large models are checked and exported on threads, which changes no result and no message."""

import pickle

import numpy as np
import pytest

import distrf
from distrf.forest import file, threads
from distrf.forest.exports import to_sklearn
from tests.problems import table


@pytest.fixture
def threaded(monkeypatch):
    def start():
        monkeypatch.setattr(threads, "THREAD_NODES", 1)
        monkeypatch.setattr(threads, "cpu_count", lambda: 4)
        monkeypatch.setattr(to_sklearn, "FILLED_NODES", 7)

    return start


@pytest.mark.parametrize("kind", [distrf.RandomForestClassifier, distrf.RandomForestRegressor])
def test_threads_export_the_same_trees_in_the_same_order(kind, threaded):
    model = kind(16, random_state=0, device="cpu").fit(*table(300, 3, missing=0.1))

    def exported():
        return [pickle.dumps(tree.tree_) for tree in model.to_sklearn().estimators_]

    expected = exported()
    threaded()
    assert exported() == expected
    assert len(set(expected)) == 16


@pytest.mark.parametrize("link", [0, 2, 3, 2**31 - 1])
def test_threads_name_the_first_tree_that_is_damaged(link, threaded, tmp_path):
    model = distrf.RandomForestRegressor(16, max_depth=2, random_state=0, device="cpu")
    model.fit(*table(300, 3)).save(path := tmp_path / "model")
    threaded()
    assert distrf.load(path).forest_.fingerprint() == model.forest_.fingerprint()
    document, arrays = file.read(path)
    roots = arrays["node_starts"][[9, 15]]
    arrays["nodes"][roots, 1] = np.where(arrays["nodes"][roots, 1] == link, 1, link)
    file.write(path, document, arrays)
    with pytest.raises(distrf.ModelFileError, match="tree 9 has a bad child index"):
        distrf.load(path)
