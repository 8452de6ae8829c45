"""From weights to the integers that decide how often a tree counts each row.

A row's integer depends on its own weight and on a few totals of the whole table. Those are exact,
so they are the same on a host and on a device, and for a table that comes in any pieces.

Each total depends on those before it. So a *settling* is a generator: it yields a function of some
rows' weights, and is sent that function's result for each piece. The function may also be told how
many rows each weight stands for.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from distrf.table.arrays import Array, HostArray, namespace, on_device, to_host
from distrf.table.weights import MAX_TOTAL, RATE_ONE, Sampling, draws_per_tree, most_in_bag

LARGEST_POWER = 1000  # of two, that is multiplied by in one step
KINDS_AT_ONCE = 1 << 17  # rows on a host: in cache, yet enough that threads seldom wait for the GIL
ROWS_TO_A_KIND = 8  # the fewest, for which weighing each kind of row once is less work

Measure: TypeAlias = Callable[..., Any]
Settling: TypeAlias = Generator[Measure, list[Any], Any]


@dataclass(frozen=True, eq=False)
class Rates:
    """Each row's expected count in units of RATE_ONE; without bootstrap, its exact count."""

    values: Array  # uint64: one for each row, or one for all
    poisson: bool
    most_rows: int  # no tree has more distinct rows than this
    first_row: int = 0  # the number of the first of these rows, which its draws depend on

    def of(self, rows: slice) -> Rates:
        values = self.values[rows] if len(self.values) > 1 else self.values
        return Rates(values, self.poisson, self.most_rows, self.first_row + rows.start)

    def check_in_bag(self, n_rows: int) -> None:
        """Guard the engines' buffers against a draw twelve deviations larger than expected."""
        if n_rows > self.most_rows:
            raise OverflowError("A tree drew more distinct rows than chance allows.")


@dataclass(frozen=True, eq=False)
class Scaling:
    """A `Sampling` with the totals of its table, by which any run of rows gets its rates."""

    sampling: Sampling
    power: int  # weights are multiplied by 2**power
    rate: float  # and then, with bootstrap, by this
    most_rows: int

    def rates(self, weights: Array | None) -> Array:
        """Take the weights from `row_weights`. With none, the result is one rate, on the host."""
        weights = np.ones(1) if weights is None else weights
        if not self.sampling.bootstrap:
            return _as_counts(weights, self.power).astype(np.uint64) * np.uint64(RATE_ONE)
        xp, relative = namespace(weights), _times(weights, self.power)
        return xp.maximum(xp.rint(relative * self.rate), relative > 0).astype(np.uint64)


def find_rates(
    targets: Array, weights: Array | None, drawing: Sampling | Scaling, first_row: int
) -> Rates:
    """With a Sampling these rows are the whole table, and otherwise those from `first_row`."""
    if isinstance(drawing, Scaling):
        weights, scaling = row_weights(targets, weights, drawing.sampling), drawing
    else:
        weights, first_row = row_weights(targets, weights, drawing), 0
        scaling = _settle(settle_rates(len(targets), weights is not None, drawing), weights)
    values = namespace(targets).asarray(scaling.rates(weights))
    return Rates(values, scaling.sampling.bootstrap, scaling.most_rows, first_row)


def row_weights(targets: Array, weights: Array | None, sampling: Sampling) -> Array | None:
    """Return the rows' own weights times those of their classes."""
    return weigh_classes(targets, weights, sampling.class_weights)


def weigh_classes(targets: Array, weights: Array | None, factors: Sequence[Array]) -> Array | None:
    for output, own in enumerate(factors):
        by_row = namespace(targets).asarray(own)[targets[:, output]]
        weights = by_row if weights is None else weights * by_row
    return weights


def settle_rates(n_rows: int, is_weighted: bool, sampling: Sampling) -> Settling:
    """Return the table's Scaling."""
    if not sampling.bootstrap:
        power = (yield from settle_counts(n_rows)) if is_weighted else 0
        return Scaling(sampling, power, 1.0, n_rows)
    exponent, total = 0, float(n_rows)
    if is_weighted:
        exponent = _exponent((yield _greatest))
        total = yield from _settle_total(n_rows, exponent)
    draws = draws_per_tree(n_rows, total * 2.0 ** (exponent - 1) * 2, sampling.max_samples)
    return Scaling(sampling, -exponent, draws / total * RATE_ONE, most_in_bag(n_rows, draws))


def settle_counts(n_rows: int) -> Settling:
    """Return the power of two that turns weights into counts whose total is within MAX_TOTAL.

    It is 0 for whole numbers that fit, and otherwise the largest that fits.
    """
    greatest, are_whole = zip(*(yield _greatest_and_wholeness), strict=True)
    exponent = _exponent(greatest)
    total = yield from _settle_total(n_rows, exponent)
    power = 31 - math.frexp(total)[1]
    if all(are_whole):
        power = min(power, exponent)
    while total * 2.0**power + 2 * n_rows > MAX_TOTAL:  # else no rounding can pass it
        if sum((yield functools.partial(_total_count, power - exponent))) <= MAX_TOTAL:
            break
        power -= 1
    return power - exponent


@dataclass(frozen=True, eq=False)
class Balance:
    """Reweighs one tree's draw so that its classes weigh the same: "balanced_subsample"."""

    factors: tuple[HostArray, ...]  # for each class of each output
    power: int = 0  # from `settle_counts`

    @classmethod
    def of(cls, class_totals: Sequence[Array]) -> Balance:
        """Take what `drawn_totals` gives, added up over the table."""
        return cls(tuple(own.sum() / namespace(own).maximum(own, 1.0) for own in class_totals))

    def weights(self, counts: Array, targets: Array) -> Array:
        return weigh_classes(targets, counts.astype(np.float64), self.factors)

    def counts(self, counts: Array, targets: Array) -> Array:
        return _as_counts(self.weights(counts, targets), self.power).astype(counts.dtype)


def drawn_totals(counts: Array, targets: Array, n_classes: Sequence[int]) -> list[Array]:
    """Return, for each output, how often each class is drawn."""
    xp, drawn = namespace(counts), counts.astype(np.float64)
    return [xp.bincount(own, drawn, n) for own, n in zip(targets.T, n_classes, strict=True)]


def balance_counts(counts: Array, targets: Array, n_classes: Sequence[int]) -> Array:
    """Apply a Balance to one tree's draw of a whole table. An empty draw stays empty.

    Rows of one count and the same classes are of one *kind*. There are seldom many kinds, so each
    is weighed once, on the host.
    """
    if not (most := int(counts.max())):
        return counts
    shape, xp = (most + 1, *n_classes), namespace(counts)
    if (n_kinds := math.prod(shape)) * ROWS_TO_A_KIND > len(counts):
        return _balanced(counts, targets, n_classes, None)
    step = len(counts) if on_device(counts) else max(KINDS_AT_ONCE, ROWS_TO_A_KIND * n_kinds)
    parts = [slice(start, start + step) for start in range(0, len(counts), step)]
    kinds, repeats = xp.empty(len(counts), np.uint32), np.zeros(n_kinds, np.int64)
    for rows in parts:
        own = counts[rows].astype(np.int64)
        for output, n in enumerate(n_classes):
            own *= n
            own += targets[rows, output]
        repeats += to_host(xp.bincount(own, minlength=n_kinds))
        kinds[rows] = own
    by_kind = xp.asarray(balance_kinds(repeats, shape))
    for rows in parts:
        kinds[rows] = by_kind.take(kinds[rows])
    return kinds.astype(counts.dtype, copy=False)


def balance_kinds(repeats: HostArray, shape: Sequence[int]) -> HostArray:
    """Turn each kind's number of rows into its new count. `shape` is (counts, *n_classes)."""
    present, by_kind = np.flatnonzero(repeats), np.zeros(repeats.size, np.uint32)
    drawn, *classes = _digits(present, shape)
    if drawn.any():
        how = np.column_stack(classes), shape[1:], repeats[present]
        by_kind[present] = _balanced(drawn, *how)
    return by_kind


def _digits(numbers: HostArray, bases: Sequence[int]) -> list[HostArray]:
    """As `np.unravel_index`, for any number of bases."""
    return [numbers // math.prod(bases[at + 1 :]) % base for at, base in enumerate(bases)]


def _balanced(
    counts: Array, targets: Array, n_classes: Sequence[int], repeats: HostArray | None
) -> Array:
    """`repeats` is how many of the table's rows each of these stands for."""
    n_rows = len(counts) if repeats is None else int(repeats.sum())
    totals = drawn_totals(counts if repeats is None else counts * repeats, targets, n_classes)
    weights = Balance.of(totals).weights(counts, targets)
    power = _settle(settle_counts(n_rows), weights, repeats)
    return _as_counts(weights, power).astype(counts.dtype)


def _settle(settling: Settling, weights: Array | None, repeats: HostArray | None = None) -> Any:
    """Run a settling on a whole table."""
    try:
        measure = next(settling)
        while True:
            measure = settling.send([measure(weights, repeats)])
    except StopIteration as ended:
        return ended.value


def _greatest(weights: Array, _repeats: HostArray | None = None) -> float:
    return float(weights.max())


def _greatest_and_wholeness(
    weights: Array, _repeats: HostArray | None = None
) -> tuple[float, bool]:
    return _greatest(weights), bool((weights == namespace(weights).floor(weights)).all())


def _exponent(greatest: Sequence[float]) -> int:
    """Return the least exponent such that every weight is below 2**exponent."""
    if not 0 < np.max(greatest) < math.inf:
        raise ValueError(
            "The rows' weights must be finite, and at least one must be above zero "
            "(in every group, with row_groups)."
        )
    return math.frexp(max(greatest))[1]


def _settle_total(n_rows: int, exponent: int) -> Settling:
    """Return the sum of the weights over 2**exponent. They are added as 62-bit integers."""
    bits = 62 - n_rows.bit_length()
    return sum((yield functools.partial(_total_units, bits - exponent))) / 2.0**bits


def _total_units(power: int, weights: Array, repeats: HostArray | None = None) -> int:
    return int(_total(namespace(weights).rint(_times(weights, power)).astype(np.int64), repeats))


def _total_count(power: int, weights: Array, repeats: HostArray | None = None) -> float:
    return float(_total(_as_counts(weights, power), repeats))  # exact, as all are whole


def _total(amounts: Array, repeats: HostArray | None) -> Array:
    return (amounts if repeats is None else amounts * repeats).sum()


def _as_counts(weights: Array, power: int) -> Array:
    """Return whole float64 counts. A positive weight never becomes 0."""
    xp = namespace(weights)
    return xp.maximum(xp.rint(_times(weights, power)), weights > 0)


def _times(weights: Array, power: int) -> Array:
    if power > LARGEST_POWER:  # 2.0**power may overflow
        return weights * 2.0**LARGEST_POWER * 2.0 ** (power - LARGEST_POWER)
    return weights * 2.0**power
