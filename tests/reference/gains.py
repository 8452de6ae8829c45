"""A split's gain: its node's weight times the fall in weighted impurity.

Python's floats round each operation to float64, and the order of operations is the definition.
"""

import math


def log(x):
    fraction, exponent = math.frexp(x)
    if fraction < math.sqrt(0.5):
        fraction, exponent = 2 * fraction, exponent - 1
    ratio, series = (fraction - 1) / (fraction + 1), 0.0
    for odd in range(21, 0, -2):
        series = series * (ratio * ratio) + 1 / odd
    return exponent * math.log(2) + 2 * ratio * series


def gini(left, right, left_weight, right_weight):
    """`left` and `right` are each class's weight."""
    a, b = float(left_weight), float(right_weight)
    whole = float(sum((x + y) ** 2 for x, y in zip(left, right, strict=True)))
    children = float(sum(x * x for x in left)) * b + float(sum(y * y for y in right)) * a
    return (children * (a + b) - whole * (a * b)) / (a * b)


def entropy(left, right, left_weight, right_weight):
    def term(count):
        return int(count * log(count) * 2**24) if count else 0

    def weighted(counts, weight):
        return term(weight) - sum(map(term, counts))

    weight = left_weight + right_weight
    both = [x + y for x, y in zip(left, right, strict=True)]
    fall = weighted(both, weight) - weighted(left, left_weight) - weighted(right, right_weight)
    return float(fall) * weight


def squared_error(left, right, left_weight, right_weight):
    """`left` and `right` are sums of count times target."""
    spread = float(left) * right_weight - float(right) * left_weight
    return spread * spread / (float(left_weight) * right_weight)


def two_class_gini(left, right, left_weight, right_weight):
    return squared_error(left[1], right[1], left_weight, right_weight)


def _deviance(formula):
    def gain(left, right, left_weight, right_weight):
        if left == 0 or right == 0:
            return 0.0 if left == right else -math.inf
        sums = map(float, (left, right, left + right))
        return formula(*sums, *map(float, (left_weight, right_weight, left_weight + right_weight)))

    return gain


@_deviance
def poisson(left, right, total, a, b, weight):
    left_part = left * log(left * weight / (a * total))
    return (left_part + right * log(right * weight / (b * total))) * weight


@_deviance
def gamma(left, right, total, a, b, weight):
    return -(a * log(left * weight / (a * total)) + b * log(right * weight / (b * total))) * weight


@_deviance
def inverse_gaussian(left, right, total, a, b, weight):
    spread = left * b - right * a
    return spread * spread * weight / (left * right * total)
