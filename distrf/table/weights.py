"""From weights to the integers that decide how often a tree counts each row.

These functions see a whole table's weights and sum only integers, so a host and a device give the
same result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from distrf.table.arrays import Array, HostArray, namespace
from distrf.table.survey import Survey
from distrf.table.targets import Labels

MAX_TOTAL = 2**31 - 1  # of one tree's counts, which keeps every sum and square within 63 bits
MAX_DRAWS = MAX_TOTAL - 2**20  # a Poisson total stays over 20 deviations short of MAX_TOTAL
RATE_ONE = 2**32
BALANCING_BYTES = 40  # for each row, that `balance_counts` or `find_rates` holds at its peak

# A unit draw is the number of these that a 32-bit hash reaches: Poisson's distribution of mean 1.
UNIT_DRAW_LIMITS = (
    1580030168, 3160060337, 3950075421, 4213413783, 4279248373, 4292415291,
    4294609777, 4294923276, 4294962463, 4294966817, 4294967252, 4294967292,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Sampling:
    """How trees draw their rows."""

    bootstrap: bool = True
    max_samples: int | float | None = None
    class_weights: tuple[HostArray, ...] = ()  # a factor for each class of each output


@dataclass(frozen=True, eq=False)
class Rates:
    """Each row's expected count in units of RATE_ONE; without bootstrap, its exact count."""

    values: Array  # uint64: one for each row, or one for all
    poisson: bool
    most_rows: int  # no tree has more distinct rows than this

    def check_in_bag(self, n_rows: int) -> None:
        """Guard the engines' buffers against a draw twelve deviations larger than expected."""
        if n_rows > self.most_rows:
            raise OverflowError("A tree drew more distinct rows than chance allows.")


def find_rates(targets: Array, weights: Array | None, sampling: Sampling) -> Rates:
    xp, n_rows = namespace(targets), len(targets)
    for output, factors in enumerate(sampling.class_weights):
        by_row = xp.asarray(factors)[targets[:, output]]
        weights = by_row if weights is None else weights * by_row
    if weights is not None and not 0 < float(weights.max()) < math.inf:
        raise ValueError(
            "The rows' weights must be finite, and at least one must be above zero "
            "(in every group, with row_groups)."
        )
    if not sampling.bootstrap:
        counts = np.ones(1) if weights is None else as_counts(weights)
        return Rates(xp.asarray(counts.astype(np.uint64) * np.uint64(RATE_ONE)), False, n_rows)

    if weights is None:
        relative, total, weight = np.ones(1), float(n_rows), float(n_rows)
    else:
        relative, exponent = _below_one(weights)
        total = _total(relative)
        weight = total * 2.0 ** (exponent - 1) * 2
    draws = draws_per_tree(n_rows, weight, sampling.max_samples)
    own = namespace(relative)  # a lone rate is found on the host
    rates = own.maximum(own.rint(relative * (draws / total * RATE_ONE)), relative > 0)
    return Rates(xp.asarray(rates.astype(np.uint64)), True, most_in_bag(n_rows, draws))


def most_in_bag(n_rows: int, draws: int) -> int:
    expected = n_rows * -math.expm1(-(draws + 1) / n_rows)  # equal rates give the most
    return min(n_rows, int(expected + 12 * math.sqrt(expected)) + 64)


def as_counts(weights: Array) -> Array:
    """Return whole float64 counts in proportion to `weights`, with a total within MAX_TOTAL.

    Whole numbers that fit stay as they are. Others are scaled by the largest power of two that
    fits, and a positive weight never becomes 0.
    """
    xp = namespace(weights)
    relative, exponent = _below_one(weights)
    power = 31 - math.frexp(_total(relative))[1]
    if bool((weights == xp.floor(weights)).all()):
        power = min(power, exponent)
    while True:
        counts = xp.maximum(xp.rint(relative * 2.0**power), weights > 0)
        if float(counts.sum()) <= MAX_TOTAL:  # exact, as all are whole
            return counts
        power -= 1


def balance_counts(counts: Array, targets: Array) -> Array:
    """Reweigh one tree's draw so that its classes weigh the same: "balanced_subsample"."""
    xp = namespace(counts)
    weights = drawn = counts.astype(np.float64)
    for column in targets.T:
        totals = xp.maximum(xp.bincount(column, drawn), 1.0)
        weights = weights * (float(drawn.sum()) / totals)[column]
    return as_counts(weights).astype(counts.dtype)


def _below_one(weights: Array) -> tuple[Array, int]:
    """Return the weights over 2**exponent, and that exponent."""
    exponent = math.frexp(float(weights.max()))[1]
    if exponent < -1000:  # in two steps, as 2.0**-exponent may overflow
        return weights * 2.0**1000 * 2.0 ** (-exponent - 1000), exponent
    return weights * 2.0**-exponent, exponent


def _total(relative: Array) -> float:
    """Sum values below 1 as 62-bit integers, so that the order of adding does not matter."""
    unit = 2.0 ** (62 - len(relative).bit_length())
    return int(namespace(relative).rint(relative * unit).astype(np.int64).sum()) / unit


def draws_per_tree(n_rows: int, weight: float, max_samples: int | float | None) -> int:
    if max_samples is None:
        return n_rows
    draws = max_samples if isinstance(max_samples, int) else max_samples * weight
    if draws > MAX_DRAWS:
        raise ValueError(
            f"max_samples={max_samples} asks for {draws:.3g} draws for each tree, and the most is "
            f"{MAX_DRAWS}. A fraction is taken of the total weight; give a whole number instead."
        )
    return max(int(draws), 1)


def balanced_factors(labels: Labels, surveys: Sequence[Survey]) -> tuple[HostArray, ...]:
    """Return the factors that give every class the same weight over the whole table."""
    factors = []
    for output, classes in enumerate(labels.classes):
        totals = [Fraction(0)] * len(classes)
        for part in (survey.classes[output] for survey in surveys if survey.n_rows):
            for index, total in zip(
                np.searchsorted(classes, part.classes), part.totals, strict=True
            ):
                totals[index] += total
        even = sum(totals, Fraction(0)) / len(classes)
        factors.append(np.array([_as_factor(even, total) for total in totals]))
    return tuple(factors)


def _as_factor(even: Fraction, total: Fraction) -> float:
    try:
        return float(even / total) if total else 0.0
    except OverflowError:
        raise ValueError(
            "class_weight cannot balance these classes: by sample_weight, one weighs over 1e308 "
            "times as much as another."
        ) from None


def stated_factors(labels: Labels, stated: Sequence[Mapping[Any, float]]) -> tuple[HostArray, ...]:
    """Return the factors of a `class_weight` dict for each output. Classes left out weigh 1."""
    if len(stated) != labels.n_outputs:
        raise ValueError(
            f"class_weight must have a dict for each of the {labels.n_outputs} outputs, "
            f"but has {len(stated)}."
        )
    factors = []
    for classes, weights in zip(labels.classes, stated, strict=True):
        present = classes.tolist()
        unknown = [label for label in weights if label not in present]
        # A fold may lack a class, so a stray key is a mistake only if a class goes without one.
        if unknown and (left_out := [label for label in present if label not in weights]):
            raise ValueError(
                f"class_weight names {unknown}, which are not in y, and leaves out {left_out}."
            )
        factors.append(np.array([weights.get(label, 1.0) for label in present], np.float64))
    return tuple(factors)
