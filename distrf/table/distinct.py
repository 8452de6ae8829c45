"""Each column's distinct values, so that those which the sample missed can get bins."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from distrf.table.adapters import Features
from distrf.table.arrays import Array, Each, HostArray, in_turn, namespace, on_device, to_host
from distrf.table.bins import MAX_BINS, BinList, Bins
from distrf.table.frame import LONG_ROWS, Frame
from distrf.table.pile import Pile
from distrf.table.rows import VALUE_KEY, mix
from distrf.table.sparse import even_runs, places_of, starts_from
from distrf.table.stored import STORED_AT_ONCE, column_values
from distrf.table.tiles import runs

GLANCES = (320, 4096)  # rows; the first settles a column of floats, at a few sorted cells
GLANCED_CELLS = 1 << 18  # up to which the host sorts a GPU's, and so no kernel is compiled
HOST_CELLS = 1 << 20  # that are compared or sorted at once
DEVICE_CELLS = 1 << 23  # that a GPU compares at once
JOBS_AT_ONCE = 64

_none = functools.partial(np.empty, 0, np.int32)


@dataclass(frozen=True, eq=False)
class Distinct:
    """For each column, the MAX_BINS values of least hash, ascending. It merges exactly."""

    columns: HostArray = field(default_factory=_none)
    values: HostArray = field(default_factory=lambda: np.empty(0))
    skipped: HostArray = field(default_factory=_none)  # columns whose list may lack some

    def __len__(self) -> int:
        return len(self.values) + len(self.skipped)

    @classmethod
    def of(cls, columns: HostArray, values: HostArray) -> Distinct:
        """Take a column's number for each value. Values may repeat, and NaN is left out."""
        values = values.astype(np.float64) + 0.0  # adding 0 drops a zero's sign
        known = ~np.isnan(values)
        keys = _as_keys(columns[known], values[known])
        keys.sort(kind="stable")  # which only has to merge parts that are in order
        is_new = np.ones(len(keys), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        return cls.of_sorted(keys.real[is_new].astype(np.int32), keys.imag[is_new])

    @classmethod
    def of_sorted(cls, columns: HostArray, values: HostArray) -> Distinct:
        """Take distinct values, in order of column and then of value."""
        crowded = np.unique(columns[MAX_BINS:][columns[MAX_BINS:] == columns[:-MAX_BINS]])
        if not len(crowded):
            return cls(columns, values)
        kept = _of_least_hash(columns, values, crowded, np.full(len(crowded), MAX_BINS))
        return cls(columns[kept], values[kept])

    @classmethod
    def join(cls, parts: Sequence[Distinct]) -> Distinct:
        """Lay parts end to end. The result is in order if their columns are."""
        by_field = zip(*(vars(part).values() for part in (cls(), *parts)), strict=True)
        return cls(*map(np.concatenate, by_field))

    @classmethod
    def merge(cls, parts: Sequence[Distinct]) -> Distinct:
        if len(parts) == 1:
            return parts[0]
        whole = cls.join(parts)
        return replace(cls.of(whole.columns, whole.values), skipped=np.unique(whole.skipped))

    def without(self, columns: HostArray) -> Distinct:
        kept = ~np.isin(self.columns, columns) if len(columns) else slice(None)
        return Distinct(self.columns[kept], self.values[kept])


def find_distinct(features: Features, columns: HostArray, each: Each, may_skip: bool) -> Distinct:
    """List some columns of converted features.

    With `may_skip`, a column is skipped if a glance shows more values than bins: the sample will
    nearly always fill those.
    """
    data: Any = features.data if isinstance(features, Frame) else features
    if not (len(columns) and features.shape[0]):
        return Distinct()
    if scipy.sparse.issparse(data):
        return _of_sparse(data, columns, each)
    if not isinstance(data, tuple):
        return _of_matrix(data, columns, in_turn if on_device(data) else each, may_skip)

    def of_column(at: int) -> Distinct:
        found = _of_matrix(data[at].numbers()[:, None], np.zeros(1, np.int64), in_turn, may_skip)
        return Distinct(found.columns + at, found.values, found.skipped + at)

    each = each if features.shape[0] >= LONG_ROWS else in_turn
    return Distinct.merge(each(of_column, columns.tolist()))


def has_room(bins: Bins, n_bins: int) -> HostArray:
    """Return the features in which each sampled value has a bin, and some bins are left."""
    short = np.flatnonzero(bins.counts < n_bins)
    listed = bins.of(short)
    return short[listed.count(listed.lows != listed.highs) == 0]


def with_missed_values(bins: Bins, distinct: Distinct, n_bins: int, each: Each) -> Bins:
    """Give the bins that are left to the values that have none, in the order of their hashes."""
    features = has_room(bins, n_bins)
    firsts, stops = _bounds_in(distinct.columns, features)
    if not (has_more := stops - firsts > bins.counts[features]).any():
        return bins
    features, firsts, lengths = features[has_more], firsts[has_more], (stops - firsts)[has_more]

    def fill(own: slice) -> BinList:
        return _filled(bins.of(features[own]), distinct.values, firsts[own], lengths[own], n_bins)

    filled = BinList.join(each(fill, even_runs(starts_from(lengths), STORED_AT_ONCE)))
    return bins.replaced(features, filled)


def _filled(
    sampled: BinList, values: HostArray, firsts: HostArray, lengths: HostArray, n_bins: int
) -> BinList:
    """Add to each feature's bins what there is room for, of its run of `values`."""
    features = np.arange(len(lengths), dtype=np.int32)
    columns, listed = np.repeat(features, lengths), values.take(places_of(firsts, lengths))
    keys = _as_keys(columns, listed)
    binned = _as_keys(np.repeat(features, sampled.counts), sampled.lows)
    places = np.searchsorted(keys, binned)
    is_listed = keys.take(places, mode="clip") == binned
    n_missed, room = lengths - sampled.count(is_listed), n_bins - sampled.counts
    is_kept = np.ones(len(listed), bool)
    if len(crowded := np.flatnonzero(n_missed > room)):
        missed = np.repeat(n_missed > room, lengths)
        missed[places[is_listed]] = False
        is_kept[missed] = _of_least_hash(columns[missed], listed[missed], crowded, room[crowded])
    unlisted = places[~is_listed]
    bounds = np.insert(listed, unlisted, sampled.lows[~is_listed])
    bounds = bounds[np.insert(is_kept, unlisted, True)]
    return BinList(bounds, bounds, (sampled.counts + np.minimum(n_missed, room)).astype(np.int32))


def _as_keys(columns: HostArray, values: HostArray) -> HostArray:
    """Return complex numbers, which NumPy sorts and searches by column and then by value."""
    keys = np.empty(len(values), np.complex128)
    keys.real, keys.imag = columns, values
    return keys


def _bounds_in(columns: HostArray, wanted: HostArray) -> tuple[HostArray, HostArray]:
    """Return where the run of each wanted column starts in ascending `columns`, and stops."""
    wanted = wanted.astype(columns.dtype)
    return np.searchsorted(columns, wanted, "left"), np.searchsorted(columns, wanted, "right")


def _of_least_hash(
    columns: HostArray, values: HostArray, crowded: HostArray, rooms: HostArray
) -> HostArray:
    """Flag the values to keep, when each crowded column has room for fewer than it has."""
    hashes, kept = mix(VALUE_KEY, values.view(np.uint64)), np.ones(len(values), bool)
    for first, stop, room in np.column_stack([*_bounds_in(columns, crowded), rooms]).tolist():
        own = hashes[first:stop]  # no two are equal, as the hash is a bijection
        kept[first:stop] = own < np.partition(own, room)[room]
    return kept


def _of_sparse(matrix: Any, columns: HostArray, each: Each) -> Distinct:
    distinct = Distinct.join(
        column_values(matrix.tocsc(), lambda own: Distinct.of_sorted(own.columns, own.values), each)
    )
    return distinct.without(np.setdiff1d(np.arange(matrix.shape[1]), columns, assume_unique=True))


def _of_matrix(matrix: Array, columns: HostArray, each: Each, may_skip: bool) -> Distinct:
    """Values are compared as bits, since a GPU takes float32 denormals for zero."""
    if matrix.dtype.itemsize > 8:
        matrix = matrix.astype(np.float64)
    n_rows, dtype = len(matrix), matrix.dtype
    bits, listed = matrix.view(f"u{dtype.itemsize}"), columns
    for n_glanced in GLANCES:
        step = 1 if on_device(bits) else max(1, n_rows // n_glanced)  # a stride needs a kernel
        glance = bits[::step][:n_glanced]
        seen = _sorted_columns(to_host(glance) if glance.size <= GLANCED_CELLS else glance, listed)
        n_seen = 1 + to_host((seen[:, 1:] != seen[:, :-1]).sum(axis=1))
        is_kept = (n_seen <= MAX_BINS) | (not may_skip)
        if not is_kept.any():
            return Distinct(skipped=columns)
        listed, n_seen = listed[is_kept], n_seen[is_kept]
    ends = np.stack([to_host(seen[:, 0]), to_host(seen[:, -1])])[:, is_kept]

    # Indicators are many and cheap to check, if they lie close together.
    is_pair = n_seen <= 2
    if is_pair.any() and np.ptp(listed[is_pair]) > 4 * is_pair.sum():
        is_pair[:] = False
    pairs, ends, others = listed[is_pair], ends[:, is_pair], listed[~is_pair]
    jobs = _comparing(bits, pairs, ends) + [
        functools.partial(_sorted_out, bits[rows], others[chosen])
        for chosen in runs(len(others), 64)
        for rows in runs(n_rows, HOST_CELLS // (chosen.stop - chosen.start))
    ]

    def do(job: Callable[[], tuple[HostArray, HostArray]]) -> Distinct:
        places, found = job()
        return Distinct.of(places, found.view(dtype)) if len(found) else Distinct()

    pile = Pile(Distinct.merge).add([Distinct.of(np.tile(pairs, 2), ends.ravel().view(dtype))])
    for some in runs(len(jobs), JOBS_AT_ONCE):
        pile.add([Distinct.merge(each(do, jobs[some]))])
    return replace(pile.merged(), skipped=np.setdiff1d(columns, listed, assume_unique=True))


def _sorted_columns(bits: Array, columns: HostArray) -> Array:
    """Return (n_columns, n_rows), with each row in order."""
    xp = namespace(bits)
    chosen = bits if len(columns) == bits.shape[1] else bits[:, xp.asarray(columns)]
    turned = chosen.T.astype(np.promote_types(bits.dtype, np.uint32), order="C")  # a copy
    turned.sort(axis=1)
    return turned.astype(bits.dtype, copy=False)


def _sorted_out(bits: Array, columns: HostArray) -> tuple[HostArray, HostArray]:
    """Return the distinct cells of some columns: each one's column, and its bits."""
    if bits.shape[1] == 1 and not on_device(bits):  # Arrow hashes a few values in half the time
        found = pa.array(bits[:, 0]).unique().to_numpy()
        return np.repeat(columns, len(found)), found
    xp, ordered = namespace(bits), _sorted_columns(bits, columns)
    is_new = xp.ones(ordered.shape, bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    places = xp.flatnonzero(is_new)
    return columns[to_host(places) // len(bits)], to_host(ordered.ravel()[places])


def _comparing(bits: Array, columns: HostArray, ends: HostArray) -> list[Any]:
    """Return jobs that find the cells of `columns` which equal neither of their two `ends`."""
    if not len(columns):
        return []
    xp, first, width = namespace(bits), int(columns[0]), int(columns[-1] - columns[0]) + 1
    known, is_wanted = np.zeros((2, width), bits.dtype), np.zeros(width, bool)
    known[:, columns - first], is_wanted[columns - first] = ends, True
    lows, highs, wanted = map(xp.asarray, (known[0], known[1], is_wanted))

    def find_others(rows: slice) -> tuple[HostArray, HostArray]:
        block = bits[rows, first : first + width]
        places = xp.flatnonzero((block != lows) & (block != highs) & wanted)
        if not len(places):
            return _none(), _none()
        return first + to_host(places) % width, to_host(block[places // width, places % width])

    step = (DEVICE_CELLS if on_device(bits) else HOST_CELLS) // width
    return [functools.partial(find_others, rows) for rows in runs(len(bits), step)]
