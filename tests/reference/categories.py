"""From columns of text to the features that trees read."""

import bisect
import itertools
import math
from dataclasses import dataclass, field

from tests.reference import hashing
from tests.reference.binning import Bins
from tests.reference.levels import Levels, block

NAN = math.nan


@dataclass
class Feature:
    """A level is its place in `names`, and missing is the place after the last."""

    kind: str
    columns: tuple
    n_bins: int | None  # None for plain codes, which are binned as numbers are
    of_level: dict
    of_unseen: float
    growing: dict = field(default_factory=dict)  # by cell, where that differs
    out_of_bag: dict = field(default_factory=dict)


class Categories:
    """`text` has a list of str or None for each category, by its number among `n_columns`."""

    def __init__(self, text, n_columns, targets, n_classes, weights, n_bins, all_views):
        self.targets, self.n_classes, self.n_bins = targets, n_classes, n_bins
        self.weights = [weight / max(weights) for weight in weights]
        self.names = {at: sorted(set(own) - {None}) for at, own in text.items()}
        self.text, self.n_columns, self.features = text, n_columns, {}
        viewed = self._settle_by_sample()
        added, thin = [], []
        for at in viewed:
            found, n_levels = self._levels((at,)), len(self.names[at])
            needed = 100 if found.needs_likeliest() else 30
            if n_levels <= 255 and sum(found.rows.values()) >= n_levels * min(needed, n_levels):
                self.features[at] = self._one_code(at, found)
                continue
            thin.append(at)
            self.features[at] = self._own_view(at, found)
            added += self._added_views(at, found) if all_views else []
        added += self._pair_views(thin) if all_views else []
        self.features |= enumerate(added, n_columns)

    def values(self, feature, text, use="new"):
        """Return a feature's value in each row, for `use`: "new", "growing" or "out_of_bag"."""
        own, found = self.features[feature], []
        for row, level in enumerate(self._slots(own.columns, text)):
            if level is None and own.kind == "name" and feature >= self.n_columns:
                (at,) = own.columns
                level = max(0, bisect.bisect(self.names[at], text[at][row]) - 1)
            by_cell = {} if use == "new" else getattr(own, use)
            cell = level, block(row, own.columns)
            found.append(by_cell.get(cell, own.of_level.get(level, own.of_unseen)))
        return found

    def _slots(self, columns, text):
        """None stands for a level that the table lacks."""
        places = [{name: n for n, name in enumerate([*self.names[at], None])} for at in columns]
        by_column = [map(own.get, text[at]) for own, at in zip(places, columns, strict=True)]
        return [*(by_column[0] if len(columns) == 1 else zip(*by_column, strict=True))]

    def _levels(self, columns, rows=None):
        slots, rows = self._slots(columns, self.text), rows or range(len(self.targets))
        listed = [
            (slots[row], block(number, columns), self.targets[row], self.weights[row])
            for number, row in enumerate(rows)
        ]
        return Levels(listed, self.n_classes)

    def _settle_by_sample(self):
        """Give plain codes to the columns that the sample can settle, and return the others."""
        sample = hashing.sample(len(self.targets), self.n_columns)
        weighted = [row for row in sample if self.weights[row] > 0]
        sample = weighted if len(sample) == len(self.targets) else sample
        room, viewed = math.isqrt(sum(weight > 0 for weight in self.weights)), []
        for at, names in sorted(self.names.items(), key=lambda item: (len(item[1]), item[0])):
            n = len(names)
            if n > 2 and (n > 255 or len(weighted) < n * min(100, n)):
                viewed.append(at)
            elif n > 2 and (found := self._levels((at,), sample)).evidence() > 4:
                if (room := room - n) < 0:
                    viewed.append(at)
                else:
                    self.names[at] = [names[level] for level in self._by_means(at, found)]
            self.features[at] = Feature("code", (at,), None, {a: a for a in range(n)}, NAN)
        return sorted(viewed)

    def _by_means(self, at, found):
        means = found.means(found.component(0), 10)[0]
        return sorted(range(len(self.names[at])), key=lambda level: means.get(level, 0))

    def _one_code(self, at, found):
        if found.evidence() <= 4:
            return self._in_order("name", at, found, range(len(self.names[at])))
        order, (means, _, others) = self._by_means(at, found), found.means(found.component(0), 10)
        feature = self._in_order("order", at, found, order)
        for (level, block_), mean in others.items():
            if level in order and mean != means[level]:
                place = sum(means.get(other, 0) < mean for other in order if other != level)
                feature.out_of_bag[level, block_] = feature.of_level[order[place]]
        return feature

    def _own_view(self, at, found):
        n = len(self.names[at])
        if found.evidence() <= 3:
            kept = [level for level in range(n) if n <= 64 or found.level_rows.get(level, 0) > 1]
            return self._in_order("name", at, found, kept)
        feature = self._of_target((at,), found)
        feature.of_level = dict.fromkeys(range(n + 1), feature.of_unseen) | feature.of_level
        feature.of_unseen = feature.of_level[n]
        alone = [cell for cell in found.cells if cell[0] < n and found.level_rows[cell[0]] == 1]
        feature.out_of_bag |= dict.fromkeys(alone, feature.of_unseen)
        return feature

    def _added_views(self, at, found):
        is_name, rows = self.features[at].kind == "name", [*found.level_rows.values()]
        if not is_name or rows.count(1) / sum(rows) >= 0.02:
            yield self._in_order("name", at, found, range(len(self.names[at])))
        yield self._binned("count", (at,), found, found.counts())
        n_components = 1 if found.is_scalar else min(4, found.n_planes - found.are_classes)
        for direction in map(found.component, range(0 if is_name else n_components)):
            prior, explained = found.best_prior(direction)
            if explained >= 0.02:
                yield self._binned("mean", (at,), found, found.means(direction, prior, stride=13))

    def _pair_views(self, thin):
        largest = sorted(self.names, key=lambda at: (-len(self.names[at]), at))[:8]
        kept = []
        for pair in itertools.combinations(sorted(largest), 2):
            found, most = self._levels(pair), max(len(self.names[at]) + 1 for at in pair)
            is_small = (
                sum(map(len, found.amounts.values()) if self.n_classes else [len(found.cells)])
                <= 2**21
            )
            is_new = len(found.level_rows) >= 1.1 * most
            if set(pair) & set(thin) and is_small and is_new and found.evidence() > 3:
                kept.append((found.best_prior(found.component(0))[1], pair, found))
        for explained, pair, found in sorted(kept, key=lambda own: -own[0])[:10]:
            if explained >= 0.05:
                yield self._of_target(pair, found)
                yield self._binned("count", pair, found, found.counts())

    def _of_target(self, columns, found):
        if found.needs_likeliest():
            return self._binned("likeliest", columns, found, found.likeliest())
        first = found.component(0)
        return self._binned("mean", columns, found, found.means(first, found.best_prior(first)[0]))

    def _binned(self, kind, columns, found, values):
        bins = _bins_of([(values[1][cell], found.rows[cell]) for cell in found.cells], self.n_bins)
        of_level, growing, out_of_bag = (
            {at: bins.of(v) for at, v in own.items()} for own in values
        )
        if kind == "count":  # a row of no weight has its level's too
            growing = out_of_bag = {(at, n): v for (at, _), v in growing.items() for n in range(32)}
        of_unseen = bins.of(-1 if kind == "likeliest" else 0)
        return Feature(kind, columns, len(bins.lows), of_level, of_unseen, growing, out_of_bag)

    def _in_order(self, kind, at, found, order):
        """Levels that are left out share the first bin with missing values."""
        n_apart, places = int(len(order) < len(self.names[at])), range(len(order))
        if len(order) > self.n_bins - n_apart:
            rows = [found.level_rows.get(level, 0) for level in order]
            bins = (
                _bins_of([*enumerate(rows)], self.n_bins - n_apart)
                if self.n_bins - n_apart > 1
                else None
            )
            places = [bins.of(place) if bins else 0 for place in places]
        of_level = {level: n_apart + place for level, place in zip(order, places, strict=True)}
        n_bins = n_apart + max(places, default=-1) + 1
        return Feature(kind, (at,), n_bins, of_level, 0 if n_apart else NAN)


def _bins_of(values_and_rows, n_bins):
    """Bins come from evenly spaced rows, and the least and greatest values."""
    by_row = [value for value, n_rows in values_and_rows for _ in range(n_rows)]
    size, values = min(len(by_row), 2**15), [value for value, _ in values_and_rows]
    sample = [by_row[at * len(by_row) // size] for at in range(size)]
    return Bins([*sample, min(values), max(values)], n_bins)
