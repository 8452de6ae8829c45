"""What the rows of a category's levels say of the target.

Sums are exact integers until they are divided by the mean weight. After that, floats are added from
first to last: by level, then by block, then by class or output.
"""

import math
from collections import defaultdict
from functools import reduce

from tests.reference.hashing import mix

BLOCKS = 32


def add(values):
    return reduce(lambda total, value: total + value, values, 0.0)


def dot(first, second):
    return add(a * b for a, b in zip(first, second, strict=True))


def block(row, columns):
    return mix(reduce(mix, columns, 5), row) % BLOCKS


def hashed_direction(number, n):
    return [(mix(mix(6, number), at) >> 11) / 2**52 - 1 for at in range(n)]


class Levels:
    """`rows` has a (level, block, targets, weight) for each row, with the greatest weight as 1.

    A *cell* is a level and a block. A *plane* is a class or an output.
    """

    def __init__(self, rows, n_classes):
        n_outputs, self.are_classes = len(rows[0][2]), bool(n_classes)
        self.n_planes = sum(n_classes) or n_outputs
        self.is_scalar = n_outputs == 1 and self.n_planes <= 2
        counts, weights, sums = defaultdict(int), defaultdict(int), defaultdict(int)
        for *cell, targets, weight in (row for row in rows if row[3] > 0):
            cell, units = tuple(cell), max(1, round(weight * 2**31))
            counts[cell] += 1
            weights[cell] += units
            for output, target in enumerate(targets):
                if n_classes:
                    sums[cell, sum(n_classes[:output]) + target] += units
                else:
                    sums[cell, output] += (units * target + 2**30) // 2**31 * 2**31
        self.cells, self.rows, sums = sorted(counts), counts, dict(sorted(sums.items()))
        added = sums.values() if n_classes else [weights[cell] for cell in self.cells]
        unit = add(map(float, added)) / (sum(counts.values()) * (len(n_classes) or 1))
        self.amounts = {cell: {} for cell in self.cells}
        for (cell, plane), total in sums.items():
            self.amounts[cell][plane] = total / unit
        self.weight = {
            cell: add(own.values()) / n_outputs if n_classes else weights[cell] / unit
            for cell, own in self.amounts.items()
        }
        self.level_rows, self.level_weight = self.by_level(counts), self.by_level(self.weight)
        whole = add(self.level_weight.values())
        self.overall = [total / whole for total in self.by_plane(dict.fromkeys(self.level_rows, 1))]

    def by_level(self, by_cell):
        totals = {}
        for cell in self.cells:
            totals[cell[0]] = totals.get(cell[0], 0) + by_cell[cell]
        return totals

    def by_plane(self, factors):
        totals = [0.0] * self.n_planes
        for cell, amounts in self.amounts.items():
            for plane, amount in amounts.items():
                totals[plane] += amount * factors[cell[0]]
        return totals

    def scores(self, direction):
        """Each cell's sum along a direction, less what the table's mean would give it."""
        mean = dot(self.overall, direction)
        return {
            cell: add(n * direction[plane] for plane, n in own.items()) - self.weight[cell] * mean
            for cell, own in self.amounts.items()
        }

    def component(self, number):
        """The direction in which levels differ most, apart from the earlier ones."""
        if self.is_scalar:
            return [0.0, 1.0][-self.n_planes :]
        earlier = self.__dict__.setdefault("components", [])
        while len(earlier) <= number:
            direction = hashed_direction(len(earlier), self.n_planes)
            for _ in range(16):
                totals = self.by_level(self.scores(direction))
                means = {level: totals[level] / (self.level_weight[level] + 1) for level in totals}
                drift = dot(self.level_weight.values(), means.values())
                found = [
                    a - p * drift for a, p in zip(self.by_plane(means), self.overall, strict=True)
                ]
                for other in earlier:
                    shared = dot(found, other)
                    found = [a - b * shared for a, b in zip(found, other, strict=True)]
                direction = [a / (math.sqrt(dot(found, found)) or 1) for a in found]
            earlier.append(direction)
        return earlier[number]

    def agreement(self, direction):
        """The sum of the products of a level's different blocks, and its deviation by chance."""
        scores, weight = self.scores(direction), self.level_weight
        first = self.by_level(scores)
        second = self.by_level({cell: s * s for cell, s in scores.items()})
        fourth = self.by_level({cell: (s * s) * (s * s) for cell, s in scores.items()})
        products = add((first[at] * first[at] - second[at]) / weight[at] for at in first)
        variance = add(
            (second[at] * second[at] - fourth[at]) / (weight[at] * weight[at]) for at in first
        )
        return products, math.sqrt(max(2 * variance, 0))

    def evidence(self):
        hashed = [hashed_direction(number, self.n_planes) for number in range(4)]
        found = [*map(self.agreement, [self.component(0)] if self.is_scalar else hashed)]
        products, deviation = (add(own) for own in zip(*found, strict=True))
        return products / deviation if deviation else 0

    def needs_likeliest(self):
        if self.is_scalar or not self.are_classes:
            return False
        first, second = (self.agreement(self.component(number))[0] for number in (0, 1))
        return second > 1 / 3 * first

    def best_prior(self, direction):
        """Return it, and the share of the variance that the other blocks' means then explain."""
        scores, weight = self.scores(direction), self.weight

        def gain(prior):
            others = self.means(direction, prior)[2]
            return add(others[at] * (2 * scores[at] - weight[at] * others[at]) for at in self.cells)

        prior = max((0.25, 1, 4, 16, 64), key=gain)
        within = add(
            s * s / (w + w * w / prior)
            for s, w in zip(scores.values(), weight.values(), strict=True)
        )
        variance = within / len(scores) * (1 + 1 / prior)
        return prior, gain(prior) / (variance * add(self.level_weight.values())) if variance else 0

    # Each kind of view gives its values: by level, and by cell from earlier and from other blocks.

    def means(self, direction, prior, stride=1):
        scores, earlier = self.scores(direction), {}
        turns = [(turn * stride + stride // 2) % BLOCKS for turn in range(BLOCKS)]
        total, weight = defaultdict(float), defaultdict(float)
        for cell in sorted(self.cells, key=lambda cell: turns.index(cell[1])):
            earlier[cell] = total[cell[0]] / (weight[cell[0]] + prior)
            total[cell[0]] += scores[cell]
            weight[cell[0]] += self.weight[cell]
        total, weight = self.by_level(scores), self.level_weight
        others = {
            cell: (total[cell[0]] - scores[cell]) / (weight[cell[0]] - self.weight[cell] + prior)
            for cell in self.cells
        }
        return {level: total[level] / (weight[level] + prior) for level in total}, earlier, others

    def counts(self):
        others = {cell: self.level_rows[cell[0]] - 1 for cell in self.cells}
        return self.level_rows, others, others

    def likeliest(self):
        ranked = sorted(range(self.n_planes), key=self.component(0).__getitem__)

        def value(amounts, weight):
            def excess(plane):
                chance = self.overall[plane]
                return (amounts[plane] - weight * chance) / math.sqrt(chance)

            best = max((at for at in sorted(amounts) if amounts[at] > 0), key=excess, default=None)
            return -1 if best is None else ranked.index(best) + amounts[best] / (weight + 2) / 2

        held, weight = defaultdict(lambda: defaultdict(float)), defaultdict(float)
        earlier, others = {}, {}
        for cell in self.cells:
            earlier[cell] = value(held[cell[0]], weight[cell[0]])
            weight[cell[0]] += self.weight[cell]
            for plane, amount in self.amounts[cell].items():
                held[cell[0]][plane] += amount
        for cell, own in self.amounts.items():
            rest = {plane: n - own.get(plane, 0) for plane, n in held[cell[0]].items()}
            others[cell] = value(rest, weight[cell[0]] - self.weight[cell])
        return {level: value(held[level], weight[level]) for level in weight}, earlier, others
