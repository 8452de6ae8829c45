"""Bins are written as docs/model-file.md says, however the work is cut up."""

import struct
import zlib

import numpy as np
import pytest

from distrf.forest import bounds, compressing, file
from distrf.table.bins import BIN_SLOTS, Bins
from tests.paths import FIXTURES


def make_bins(counts):
    random = np.random.default_rng(0)
    lows, highs = np.full((2, len(counts), BIN_SLOTS), np.inf)
    for feature, count in enumerate(counts):
        values = np.sort(random.standard_normal(2 * count)).astype(("f4", "f8")[feature % 2])
        lows[feature, :count], highs[feature, :count] = values[::2], values[1::2]
    return Bins(lows, highs, np.array(counts, np.int32))


def as_documented(bins, shifts):
    by_feature = []
    for lows, highs, count, shift in zip(bins.lows, bins.highs, bins.counts, shifts, strict=True):
        words = np.column_stack([lows, highs])[:count].ravel().view(np.int64).tolist()
        keys = [(word % 2**63 >> int(shift)) ^ -(word < 0) for word in words]
        steps = [(key - last) % 2**64 for key, last in zip(keys, [0, *keys], strict=False)]
        by_feature.append(
            [struct.pack("<QQ", *steps[at : at + 2]) for at in range(0, 2 * count, 2)]
        )
    ordered = [own[slot] for slot in range(BIN_SLOTS) for own in by_feature if slot < len(own)]
    return bytes(own[byte] for byte in range(16) for own in ordered)


def as_bytes(arrays):
    return {name: own.tobytes() for name, own in arrays.items()}


@pytest.mark.parametrize(
    "counts",
    [[0], [255] * 9, [0, 1, 2, 7, 8, 9, 16, 17, 254, 255, 3] * 3, [2, 255, 2, 2, 0], [0, 9]],
    ids=len,
)
@pytest.mark.parametrize("band_bins", [1, 1000, 1 << 16])
def test_bins_are_written_as_documented_and_read_back(counts, band_bins, monkeypatch):
    monkeypatch.setattr(bounds, "BAND_BINS", band_bins)
    bins = make_bins(counts)
    arrays = bounds.encode_bins(bins)
    assert zlib.decompress(arrays["bin_bounds"]) == as_documented(bins, arrays["bin_shifts"])
    decoded = bounds.decode_bins(arrays)
    assert decoded.nbytes == 16 * sum(counts)
    assert as_bytes(bounds.encode_bins(decoded)) == as_bytes(arrays)
    for name in ("lows", "highs", "counts", "edges"):
        assert getattr(decoded, name).tobytes() == getattr(make_bins(counts), name).tobytes()


@pytest.mark.parametrize("counts", [[3, 0, 3, 3], [0, 1, 200, 2, 0]], ids=len)
def test_bins_of_one_value_each_are_read_into_one_array(counts):
    padded = make_bins(counts)
    padded.highs[:] = padded.lows
    arrays = bounds.encode_bins(padded)
    assert zlib.decompress(arrays["bin_bounds"]) == as_documented(padded, arrays["bin_shifts"])
    decoded = bounds.decode_bins(arrays)
    assert decoded.listed.highs is decoded.listed.lows
    assert decoded.highs.tobytes() == padded.highs.tobytes()
    assert as_bytes(bounds.encode_bins(decoded)) == as_bytes(arrays)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_the_first_releases_bins_are_written_again_as_they_were(name):
    arrays = file.read(FIXTURES / f"format-1-{name}.distrf")[1]
    again = bounds.encode_bins(bounds.decode_bins(arrays))
    assert again["bin_shifts"].tolist() == arrays["bin_shifts"].tolist()
    assert zlib.decompress(again["bin_bounds"]) == zlib.decompress(arrays["bin_bounds"])


def test_chunks_of_zeros_noise_and_runs_make_one_small_zlib_stream(monkeypatch):
    size = 1 << 17
    monkeypatch.setattr(compressing, "CHUNK_BYTES", size)
    monkeypatch.setattr(compressing, "OUTPUT_BYTES", 1000)
    noise = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    data = np.concatenate([0 * noise, noise, noise[:512].repeat(size // 512), 0 * noise, noise[:9]])
    stream, starts = compressing.compress(data)
    assert zlib.decompress(stream) == data.tobytes()
    assert len(stream) < 1.05 * size
    packed = np.frombuffer(stream, np.uint8)
    for chunks in (starts, None):
        np.testing.assert_array_equal(compressing.decompress(packed, len(data), chunks), data)
        for own, n_bytes in (
            (packed, len(data) - 1),
            (packed, len(data) + 1),
            (packed[:-1], len(data)),
            (np.where(np.arange(len(packed)) == size // 2, ~packed, packed), len(data)),
        ):
            with pytest.raises(zlib.error):
                compressing.decompress(own, n_bytes, chunks)


@pytest.fixture
def in_chunks(monkeypatch):
    monkeypatch.setattr(compressing, "CHUNK_BYTES", 1 << 12)
    monkeypatch.setattr(bounds, "BAND_BINS", 600)
    bins = make_bins([255, 255, 0, 0, 3, 200, 255, 255, 40])
    return bins, bounds.encode_bins(bins)


def test_bins_are_read_alike_with_and_without_their_chunks(in_chunks):
    bins, arrays = in_chunks
    assert zlib.decompress(arrays["bin_bounds"]) == as_documented(bins, arrays["bin_shifts"])
    assert len(arrays["bin_chunks"]) == 4
    for own in (arrays, {name: arrays[name] for name in arrays.keys() - {"bin_chunks"}}):
        decoded = bounds.decode_bins(own)
        assert decoded.lows.tobytes() + decoded.highs.tobytes() == (
            bins.lows.tobytes() + bins.highs.tobytes()
        )


@pytest.mark.parametrize(
    "change",
    [
        lambda starts: starts[1:],
        lambda starts: starts[::-1],
        lambda starts: starts[None],
        lambda starts: starts + 1,
        lambda starts: -starts,
        lambda starts: starts + 2**62,
        lambda starts: starts.astype(np.float64),
    ],
)
def test_chunks_that_do_not_fit_the_stream_are_refused(in_chunks, change):
    arrays = in_chunks[1]
    with pytest.raises(ValueError, match="bounds are damaged"):
        bounds.decode_bins(arrays | {"bin_chunks": change(arrays["bin_chunks"])})
