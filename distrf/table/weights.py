"""How trees draw their rows: the number of draws, and the classes' weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from distrf.table.arrays import HostArray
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


def most_in_bag(n_rows: int, draws: int) -> int:
    expected = n_rows * -math.expm1(-(draws + 1) / n_rows)  # equal rates give the most
    return min(n_rows, int(expected + 12 * math.sqrt(expected)) + 64)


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
