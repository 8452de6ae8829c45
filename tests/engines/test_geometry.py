"""The GPU's layouts fit GPUs of every size. This needs no GPU."""

import random

import pytest

from distrf.engines.cuda import geometry, sources
from distrf.engines.rules import Criterion, Rules, Shape

SHARED_LIMITS = 63 << 10, 98 << 10, 226 << 10  # of a T4, an RTX 4090 and an H100
L2_BYTES = 50 << 20


def configure(n_rows, n_features, max_features, shared_limit, n_classes=(), n_outputs=1, **rules):
    shape = Shape(n_rows, n_features, rules.pop("most_bins", 128), n_rows * 2 // 3, 12, False)
    criterion = Criterion.GINI if n_classes else Criterion.SQUARED_ERROR
    rules = Rules(0, criterion, n_classes, n_outputs, max_features, **rules)
    return geometry.configure(shape, rules, True, shared_limit, L2_BYTES)


def drawn_configs(shared_limit):
    rng = random.Random(0)
    for _ in range(3_000):
        n_features, n_outputs = int(2 ** rng.uniform(0, 12)), rng.choice([1, 1, 2, 5, 8, 13, 70])
        n_classes = (int(2 ** rng.uniform(1, 9)),) * n_outputs * rng.randint(0, 1)
        sizes = int(2 ** rng.uniform(4, 27)), n_features, rng.randint(1, n_features)
        more = {"most_bins": rng.randint(2, 255), "min_leaf_rows": rng.randint(1, 2)}
        yield n_outputs, configure(*sizes, shared_limit, n_classes, n_outputs, **more)


@pytest.mark.parametrize("shared_limit", SHARED_LIMITS)
def test_every_kernel_has_room_for_its_histograms(shared_limit):
    for n_outputs, config in drawn_configs(shared_limit):
        layout = config.geometry
        block_bytes = layout.block_group * config.histogram_bytes
        assert layout.rough_group * (1 + n_outputs) * layout.plane_bytes <= block_bytes
        assert config.warp_bytes <= shared_limit or layout.warp_rows == sources.TINY_ROWS
        if not config.spilled:
            assert max(block_bytes, layout.chunk_group * config.histogram_bytes) <= shared_limit


@pytest.mark.parametrize("shared_limit", SHARED_LIMITS)
def test_a_layout_keeps_the_kernels_contracts(shared_limit):
    layouts = [config.geometry for _, config in drawn_configs(shared_limit)]
    assert all(max(own.warp_rows, own.subtree_rows) < own.block_rows for own in layouts)
    assert {own.chunk_group % sources.WORD_BINS for own in layouts if own.subtracts} == {0}
    assert max(own.tiny_rows for own in layouts) == sources.TINY_ROWS


@pytest.mark.parametrize("n_outputs", [2, 9, sources.SWEPT_OUTPUTS, sources.SWEPT_OUTPUTS + 1])
def test_lanes_sweep_only_the_outputs_and_rows_that_they_have_room_for(n_outputs):
    config = configure(100_000, 40, 12, SHARED_LIMITS[0], n_outputs=n_outputs)
    rows, sweeps = config.geometry.warp_rows, config.geometry.sweeps
    assert sweeps == (n_outputs <= sources.SWEPT_OUTPUTS)
    assert rows < 256
    assert rows % sources.SORTED_AT_ONCE == 0
    assert not sweeps or config.warp_bytes >= rows * (2 * 32 + 4 + 4 * n_outputs)


@pytest.mark.parametrize(
    ("sizes", "n_classes", "subtracts"),
    [
        pytest.param((10_000_000, 28, 5), (2,), True, id="larger than the cache"),
        pytest.param((500_000, 90, 30), (), True, id="many candidates"),
        pytest.param((20_000, 20, 4), (2,), False, id="few large nodes"),
        pytest.param((200_000, 64, 8), (50,), False, id="large histograms"),
        pytest.param((200_000, 2_000, 44), (2,), False, id="wide"),
    ],
)
def test_siblings_are_subtracted_where_that_was_measured_to_pay(sizes, n_classes, subtracts):
    assert configure(*sizes, SHARED_LIMITS[-1], n_classes).geometry.subtracts == subtracts
