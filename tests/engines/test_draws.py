"""The reference's hashes, which both engines equal, draw fairly."""

import numpy as np
import pytest

from tests.reference import hashing


@pytest.mark.parametrize("n_features", [2, 3, 5, 8, 9, 16])
def test_every_pair_of_features_is_about_as_likely_to_be_drawn(n_features):
    pairs = np.zeros((n_features, n_features))
    for node in range(400 * n_features * (n_features - 1) // 2):
        order = hashing.permutation(hashing.mix(7, node), n_features)
        pairs[min(order[:2]), max(order[:2])] += 1
    assert sorted(order) == list(range(n_features))
    assert np.abs(pairs[np.triu_indices(n_features, 1)] / 400 - 1).max() < 0.3


@pytest.mark.parametrize("rate", [0.1, 1.0, 2.75])
def test_counts_have_the_mean_and_variance_of_poisson(rate):
    counts = np.array([hashing.poisson(5, row, round(rate * 2**32)) for row in range(40_000)])
    np.testing.assert_allclose([counts.mean(), counts.var()], rate, rtol=0.05)
    assert (counts == 0).mean() == pytest.approx(np.exp(-rate), abs=0.01)
