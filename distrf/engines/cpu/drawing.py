"""Random draws, made by hashing a key: bootstrap counts and nodes' features. Also the checksum."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from distrf.engines.cpu.compiling import at, i64, inline, kernel, reads, u64, writes
from distrf.engines.cpu.records import DRAWN
from distrf.engines.cpu.vectors import as_bits, load, store, where
from distrf.engines.rules import SHUFFLE_ROUNDS
from distrf.table.arrays import HostArray
from distrf.table.rates import Rates
from distrf.table.rows import MIX_FIRST, MIX_SECOND, MIX_STEP
from distrf.table.weights import RATE_ONE, UNIT_DRAW_LIMITS

_STEP, _FIRST, _SECOND = u64(MIX_STEP), u64(MIX_FIRST), u64(MIX_SECOND)
_LIMITS = np.array(UNIT_DRAW_LIMITS, np.uint32)
_INDICES = np.arange(DRAWN, dtype=np.int32)


@inline
def mix(key: int, value: int) -> int:
    z = u64(key) + (u64(value) + u64(1)) * _STEP
    z = (z ^ z >> u64(30)) * _FIRST
    z = (z ^ z >> u64(27)) * _SECOND
    return z ^ z >> u64(31)


@inline
def upper_half(hashed: int) -> int:
    return i64(u64(hashed) >> u64(32))


@inline
def below(hashed: int, limit: int) -> int:
    """Return a number in [0, limit)."""
    return upper_half(hashed) * limit >> 32


@inline
def _unit_draw(hashed: int) -> int:
    count = 0
    for limit in UNIT_DRAW_LIMITS:
        count += upper_half(hashed) >= limit
    return count


@inline
def poisson_count(key: int, row: int, rate: int) -> int:
    """Return how often a row is drawn: a Poisson count whose mean is `rate / RATE_ONE`.

    It adds a Poisson(1) draw for each whole unit of the rate, and a thinned one for its fraction.
    """
    hashed, count = mix(key, row), 0
    for _ in range(upper_half(rate)):
        count += _unit_draw(hashed)
        hashed = mix(hashed, 0)
    fraction = i64(rate) & (RATE_ONE - 1)
    if fraction:
        for point in range(_unit_draw(hashed)):
            count += upper_half(mix(hashed, 1 + point)) < fraction
    return count


@inline
def rate_of(rates: HostArray, row: int) -> int:
    return rates[at(row if len(rates) > 1 else 0)]


@inline
def candidate(key: int, index: int, n_features: int, bits: int) -> int:
    """Return element `index` of the key's permutation of the features.

    Each round is a bijection of `bits`-bit numbers. Repeating them until the result is a feature
    gives a bijection of the features, and the final turn makes every one equally likely.
    """
    value = _shuffle(key, index, bits)
    while value >= n_features:
        value = _shuffle(key, value, bits)
    value += below(key, n_features)
    return value - n_features if value >= n_features else value


@inline
def draw_candidates(key: int, first: int, n_features: int, bits: int, features: HostArray) -> None:
    """Write `candidate` of DRAWN indices from `first` on, which takes no branch for each."""
    values = load(_INDICES, 0, DRAWN) + first
    values = _shuffle(key, where(values < n_features, values, 0), bits)
    while as_bits(values >= n_features):
        values = where(values >= n_features, _shuffle(key, values, bits), values)
    values = values + below(key, n_features)
    store(features, 0, where(values >= n_features, values - n_features, values))


@inline
def _shuffle(key: int, value: Any, bits: int) -> Any:
    """`value` is a number, or lanes of them."""
    salts = i64(key)
    for _ in range(SHUFFLE_ROUNDS):
        value = (value + salts) * (salts >> 4 | 1) & (1 << bits) - 1
        value, salts = value ^ value >> (bits >> 1), salts >> 8
    return value


@inline
def inverse_factors(key: int) -> tuple[int, int, int, int]:
    """Return what undoes each multiplication in `candidate`, from its last round to its first."""
    salts = i64(key)
    return _inverse(salts >> 28), _inverse(salts >> 20), _inverse(salts >> 12), _inverse(salts >> 4)


@inline
def _inverse(factor: int) -> int:
    """Modulo 2**24, of the factor made odd. Each of Newton's steps doubles the right bits."""
    inverse = odd = (factor | 1) & 0xFFFFFF
    for _ in range(3):
        inverse = inverse * (2 - odd * inverse & 0xFFFFFF) & 0xFFFFFF
    return inverse


@inline
def candidate_rank(
    key: int, factors: tuple[int, int, int, int], feature: int, n_features: int, bits: int
) -> int:
    """Return the index at which `candidate` gives this feature."""
    mask, shift, value = (1 << bits) - 1, bits >> 1, feature - below(key, n_features)
    value += n_features if value < 0 else 0
    while True:
        for step in range(SHUFFLE_ROUNDS):
            value ^= value >> shift ^ value >> 2 * shift
            value = value * factors[step] - (i64(key) >> 8 * (SHUFFLE_ROUNDS - 1 - step)) & mask
        if value < n_features:
            return value


@kernel((types.uint64, reads(types.uint64), types.boolean, types.int64, writes(types.uint32)))
def draw_counts(key: int, rates: HostArray, poisson: bool, first: int, counts: HostArray) -> None:
    """Fill `counts` for the rows that have these rates, and are numbered from `first`."""
    if poisson and len(rates) == 1 and rates[0] == RATE_ONE:  # the usual case, which vectorises
        for index in range(len(counts)):
            counts[index] = upper_half(mix(key, first + index))
        for index in range(len(counts)):  # apart, so that its lanes have 32 bits
            hashed, count = counts[index], np.uint32(0)
            for place in range(len(_LIMITS)):
                count = np.uint32(count + (hashed >= _LIMITS[place]))
            counts[index] = count
        return
    for index in range(len(counts)):
        rate = rate_of(rates, index)
        counts[index] = poisson_count(key, first + index, rate) if poisson else upper_half(rate)


def draw(rates: Rates, key: int, n_rows: int) -> HostArray:
    """Return how often the draw with this key counts each of the rows that have these rates."""
    counts = np.empty(n_rows, np.uint32)
    draw_counts(np.uint64(key), rates.values, rates.poisson, rates.first_row, counts)
    return counts


@kernel(
    (
        reads(types.uint8, 2),
        reads(types.int32, 2),
        reads(types.uint64),
        types.int64,
        types.int64,
        writes(types.uint64),
    )
)
def hash_rows(
    columns: HostArray,
    targets: HostArray,
    rates: HostArray,
    first_row: int,
    first: int,
    hashes: HostArray,
) -> None:
    """Hash the rows from `first` on. `columns` is (n_features, n_rows); row 0 is `first_row`."""
    for index in range(len(hashes)):
        hashes[index] = rate_of(rates, first + index)
        for output in range(targets.shape[1]):
            hashes[index] = mix(hashes[index], targets[first + index, output])
    for feature in range(len(columns)):
        factor, column = mix(0, feature), columns[feature, first:]
        for index in range(len(hashes)):
            hashes[index] += factor * u64(column[index])
    for index in range(len(hashes)):
        hashes[index] = mix(hashes[index], first_row + first + index)
