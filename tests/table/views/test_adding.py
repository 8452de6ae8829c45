"""Tallies hold exact sums, whether they are dense or list their keys."""

import collections

import numpy as np
import pandas as pd
import pytest

from distrf.table.frame import converted
from distrf.table.views import view
from distrf.table.views.adding import add_up, merged
from tests.table.views.tables import estimator_for


@pytest.mark.parametrize("size", [1, 40, 400, 900, 3000, 2**40])
@pytest.mark.parametrize("lengths", [[500], [0, 0], [500, 0, 7, 120], [30] * 20])
def test_any_mix_of_tallies_merges_to_the_exact_sums(size, lengths):
    generator, parts = np.random.default_rng(0), []
    counts, totals = collections.Counter(), collections.Counter()
    for length in lengths:
        keys, values = generator.integers(size, size=length), generator.integers(2**53, size=length)
        parts.append(add_up(size, keys, [np.ones(length, np.int32), values]))
        assert len(parts[-1]) <= length
        for key, value in zip(keys.tolist(), values.tolist(), strict=True):
            counts[key] += 1
            totals[key] += value
    whole = merged(parts)
    keys, sums = whole.used()
    assert keys.tolist() == sorted(counts)
    assert sums.tolist() == [[own[key] for key in sorted(counts)] for own in (counts, totals)]
    assert whole.n_used() == len(counts)
    assert len(whole) <= sum(lengths)


def test_narrow_counts_merge_past_their_dtype():
    most = np.iinfo(np.int32).max
    for size in (1, 100):
        part = add_up(size, np.zeros(1, np.int32), [np.full(1, most, np.int32)])
        assert merged([part] * 3).used()[1].tolist() == [[3 * most]]


@pytest.mark.parametrize("n_levels", [126, 127, 128, 1022, 1023, 32766, 32767])
def test_narrow_slots_keep_the_last_level_from_missing_and_unseen_ones(n_levels):
    names = [f"n{at:05}" for at in range(n_levels)]
    X = pd.DataFrame({"name": [*names, None] * 3})
    y = np.tile(np.arange(n_levels + 1) % 7, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(view, "TAKEN_AT_ONCE", 100)
        model = estimator_for(y / 2, 1).fit(X, y / 2)
    cells = converted(pd.DataFrame({"name": [names[-1], None, "new"] * 3})).column(0)
    slots = view.column_slots(model.forest_.schema.layout, 0, cells)
    assert slots.tolist() == [n_levels - 1, n_levels, n_levels + 1] * 3
    assert (
        model.forest_.fingerprint() == estimator_for(y / 2, 1).fit(X, y / 2).forest_.fingerprint()
    )
