"""The random choices."""

import math
from fractions import Fraction
from itertools import accumulate

_INVERSE_E = sum(Fraction((-1) ** n, math.factorial(n)) for n in range(40))
_POISSON = [int(p * 2**32) for p in accumulate(_INVERSE_E / math.factorial(n) for n in range(12))]


def mix(key, value):
    z = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def below(hashed, limit):
    return (hashed >> 32) * limit >> 32


def poisson(key, row, rate):
    """`rate` is in units of 2**-32."""

    def unit(hashed):
        return sum(hashed >> 32 >= limit for limit in _POISSON)

    whole, fraction = divmod(rate, 2**32)
    hashed, count = mix(key, row), 0
    for _ in range(whole):
        count += unit(hashed)
        hashed = mix(hashed, 0)
    return count + sum(mix(hashed, 1 + point) >> 32 < fraction for point in range(unit(hashed)))


def permutation(key, n):
    bits = max(3, (n - 1).bit_length())

    def scramble(value):
        for salt in (key, key >> 8, key >> 16, key >> 24):
            value = (value + salt) * (salt >> 4 | 1) % 2**bits
            value ^= value >> bits // 2
        return value if value < n else scramble(value)

    return [(scramble(index) + below(key, n)) % n for index in range(n)]


def sample(n_rows, n_features):
    return by_strata(n_rows, min(n_rows, max(8192, min(200_000, 2**22 // n_features))))


def by_strata(n_rows, size):
    strata = [(s * n_rows // size, (s + 1) * n_rows // size) for s in range(size)]
    return [start + mix(1, s) % (stop - start) for s, (start, stop) in enumerate(strata)]


def group(row, n_groups):
    return (row + mix(2, row // n_groups)) % n_groups
