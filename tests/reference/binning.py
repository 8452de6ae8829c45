"""A feature's bins."""

import bisect
import math
from collections import Counter
from itertools import groupby, pairwise
from struct import pack, unpack

from tests.reference.hashing import mix

MISSING = 255


class Bins:
    def __init__(self, values, n_bins):
        counts = Counter(value + 0.0 for value in values if not math.isnan(value))
        distinct = sorted(counts)
        numbers = range(len(distinct)) if len(distinct) <= n_bins else _blend(counts, n_bins)
        pairs = groupby(zip(numbers, distinct, strict=True), key=lambda pair: pair[0])
        members = [[value for _, value in group] for _, group in pairs]
        self.lows, self.highs = [m[0] for m in members], [m[-1] for m in members]
        self.edges = [*map(_edge, self.highs[:-1], self.lows[1:])]

    def of(self, value):
        return MISSING if math.isnan(value) else bisect.bisect_left(self.edges, value)

    def centred_cut(self, last_left, first_right):
        """The edge nearest the midpoint of the two occupied bins; of two such, the upper."""
        if first_right == MISSING:
            return MISSING - 1
        middle = self.highs[last_left] / 2 + self.lows[first_right] / 2
        cut = last_left
        while cut + 1 < first_right and middle >= self.edges[cut] / 2 + self.edges[cut + 1] / 2:
            cut += 1
        return cut


def with_missed_values(sample, column, n_bins):
    """The bins that a sample leaves over go to the column's other values, least hashes first."""
    sampled, present = ({v + 0.0 for v in own if not math.isnan(v)} for own in (sample, column))
    missed = sorted(present - sampled, key=lambda v: mix(4, *unpack("Q", pack("d", v))))
    return sample + missed[: max(0, n_bins - len(sampled))]


def _edge(below, above):
    middle = below / 2 + above / 2
    return middle if below <= middle < above else below


def _blend(counts, n_bins):
    """Number each distinct value's bin, by even steps along a blend of rank and width."""
    values = sorted(counts)
    finite = [value for value in values if math.isfinite(value)]
    reach = finite[-1] / 2 - finite[0] / 2
    ranks = [counts[a] + counts[b] for a, b in pairwise(values)]
    halves = [b / 2 - a / 2 for a, b in pairwise(values)]
    widths = [max(1, int(half / reach * 2**60)) if half < reach else 2**60 for half in halves]
    steps = [
        sum(pair) for pair in zip(_in_caps(ranks, n_bins), _in_caps(widths, n_bins), strict=True)
    ]
    cap = _cap(steps, n_bins)
    positions = [cap // 2]
    for step in steps:
        positions.append(positions[-1] + min(step, cap))
    return [position // cap for position in positions]


def _in_caps(gaps, n_bins):
    cap = _cap(gaps, n_bins)
    return [int(min(float(gap) / float(cap), 1024) * 2**20) + 1 for gap in gaps]


def _cap(gaps, n_bins):
    """The gaps that are longer than the cap take an edge each, and the rest share the others."""
    over = []
    while True:
        cap = -(-(sum(gaps) - sum(over)) // (n_bins - 1 - len(over)))
        longer = [gap for gap in gaps if gap > cap]
        if len(longer) == len(over):
            return cap
        over = longer
