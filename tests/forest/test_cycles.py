"""A file's nodes must form one tree, however deep."""

import numpy as np
import pytest

import distrf
from distrf.forest import file
from distrf.forest.trees import LEAF


def load_with_links(links, path):
    distrf.RandomForestRegressor(1, device="cpu").fit([[0], [1]], [0, 1]).save(path)
    document, arrays = file.read(path)
    nodes = np.array([(link >= LEAF, link) for link in links], np.uint32)
    file.write(path, document, arrays | {"nodes": nodes, "node_starts": np.array([0, len(nodes)])})
    return distrf.load(path)


@pytest.mark.parametrize(
    "links",
    [
        pytest.param([LEAF, 1, LEAF], id="its own parent, beside a root that is a leaf"),
        pytest.param([1, LEAF, LEAF, 5, LEAF, 3, LEAF], id="each the other's parent"),
        pytest.param([1, LEAF, LEAF, 5, LEAF, 7, LEAF, 3, LEAF], id="three in a ring"),
    ],
)
def test_a_cycle_that_the_root_cannot_reach_is_refused(links, tmp_path):
    with pytest.raises(distrf.ModelFileError, match="tree 0 has a cycle"):
        load_with_links(links, tmp_path / "model")


@pytest.mark.parametrize("depth", [0, 1, 2, 3, 1023, 1024, 1025])
def test_a_tree_that_is_one_long_chain_is_loaded(depth, tmp_path):
    links = [1] * (depth > 0)
    for level in range(1, depth):
        links += [LEAF, 2 * level + 1]
    links += [LEAF] * (2 if depth else 1)
    assert load_with_links(links, tmp_path / "model").apply([[1]]).tolist() == [[2 * depth]]
