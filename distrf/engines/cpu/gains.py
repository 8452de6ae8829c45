"""The criteria. A gain is a node's weight times the fall in weighted impurity that a split gives.

Each is a fixed sequence of float64 operations on exact integer sums, the same as in gains.cuh.
Division comes last, so that equal gains in small nodes compare equal.
"""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from distrf.engines.cpu.compiling import at, helper, i64, inline
from distrf.engines.rules import ENTROPY_UNIT, LN2, LOG_TERMS, ROOT_HALF, Criterion

GINI, ENTROPY, SQUARED_ERROR, POISSON, GAMMA, INVERSE_GAUSSIAN = map(int, Criterion)
NO_GAIN = -math.inf
CONTRARY = -1e300  # of a valid cut against `monotonic_cst`: any other beats it, and it is not made

Real: TypeAlias = float  # or lanes of them

_SERIES = tuple(1 / (2 * term + 1) for term in reversed(range(LOG_TERMS)))
_TABLED_COUNTS = 4096


@inline
def log(x: float) -> float:
    """The natural logarithm, from operations that round alike on every device."""
    fraction, exponent = math.frexp(x)
    if fraction < ROOT_HALF:
        fraction, exponent = fraction * 2.0, exponent - 1
    ratio = (fraction - 1.0) / (fraction + 1.0)
    square, series = ratio * ratio, 0.0
    for coefficient in _SERIES:
        series = series * square + coefficient
    return exponent * LN2 + 2.0 * ratio * series


def _count_log_count(count: int) -> int:
    return int(count * log(count) * ENTROPY_UNIT) if count else 0


_COUNT_LOG_COUNT = np.array([_count_log_count(count) for count in range(_TABLED_COUNTS)])


@helper
def _large_count_log_count(count: int) -> int:
    return i64(float(count) * log(float(count)) * ENTROPY_UNIT)


@inline
def concentration(criterion: int, count: int) -> int:
    """Return count² for Gini, or count * log(count) for entropy, as an exactly summable integer."""
    if criterion == GINI:
        return count * count
    return _COUNT_LOG_COUNT[at(count)] if count < _TABLED_COUNTS else _large_count_log_count(count)


@inline
def gini_gain(left: Real, right: Real, whole: float, left_weight: Real, right_weight: Real) -> Real:
    product = left_weight * right_weight
    children = left * right_weight + right * left_weight
    return (children * (left_weight + right_weight) - whole * product) / product


@inline
def squared_error_gain(left: Real, right: Real, left_weight: Real, right_weight: Real) -> Real:
    spread = left * right_weight - right * left_weight
    return spread * spread / (left_weight * right_weight)


@inline
def class_gain(
    criterion: int, left: int, right: int, whole: int, left_weight: int, right_weight: int
) -> float:
    """`left`, `right` and `whole` are sums of `concentration` over the classes."""
    if criterion == GINI:
        weights = float(left_weight), float(right_weight)
        return gini_gain(float(left), float(right), float(whole), *weights)
    weight = left_weight + right_weight
    parent = concentration(ENTROPY, weight) - whole
    left_part = concentration(ENTROPY, left_weight) - left
    right_part = concentration(ENTROPY, right_weight) - right
    return float(parent - left_part - right_part) * float(weight)


@inline
def value_gain(criterion: int, left: int, right: int, left_weight: int, right_weight: int) -> float:
    """`left` and `right` are sums of count times target."""
    if criterion > SQUARED_ERROR:
        return _deviance_gain(criterion, left, right, left_weight, right_weight)
    return squared_error_gain(float(left), float(right), float(left_weight), float(right_weight))


@helper
def _deviance_gain(
    criterion: int, left: int, right: int, left_weight: int, right_weight: int
) -> float:
    if left == 0 or right == 0:  # a child may not predict 0, unless this output's parent does
        return 0.0 if left == right else NO_GAIN
    total, weight = float(left + right), float(left_weight + right_weight)
    if criterion == INVERSE_GAUSSIAN:
        spread = float(left) * float(right_weight) - float(right) * float(left_weight)
        return spread * spread * weight / (float(left) * float(right) * total)
    left_log = log(float(left) * weight / (float(left_weight) * total))
    right_log = log(float(right) * weight / (float(right_weight) * total))
    if criterion == POISSON:
        return (float(left) * left_log + float(right) * right_log) * weight
    return -(float(left_weight) * left_log + float(right_weight) * right_log) * weight
