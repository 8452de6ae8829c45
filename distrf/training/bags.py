"""Draw again the rows that each tree of a fitted forest drew."""

from __future__ import annotations

from typing import TypedDict

import numpy as np

from distrf.engines.handle import get_handle
from distrf.engines.opening import open_engine
from distrf.engines.rules import Criterion, LoadedTable, Rules
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.rates import find_rates
from distrf.table.rows import group_of_rows
from distrf.table.weights import Sampling
from distrf.training.plan import Plan


class Bags(TypedDict):
    """What decides the draws, beside the forest's origin. Model files and pickles hold it."""

    rows: int
    row_groups: int
    max_samples: int | float | None


def bags_of(plan: Plan, forest: Forest) -> Bags | None:
    """None if the draws depend on each row's weight, or the trees drew from different tables."""
    if (plan.weighted and plan.sampling.bootstrap) or not forest.origin.checksum:
        return None
    return Bags(rows=plan.n_rows, row_groups=plan.n_groups, max_samples=plan.sampling.max_samples)


def drawn_rows(forest: Forest, bags: Bags) -> list[HostArray]:
    """Return each tree's rows, ascending, each as often as it was drawn."""
    groups, found = group_of_rows(range(bags["rows"]), bags["row_groups"]), {}
    sampling = Sampling(forest.origin.bootstrap, bags["max_samples"])
    rules = Rules(forest.origin.seed, Criterion.GINI, (), 1, 1)  # only the seed matters
    with open_engine(get_handle("cpu", 1)) as engine:
        for group in range(bags["row_groups"]):
            rows = np.flatnonzero(groups == group).astype("i4" if len(groups) < 2**31 else "i8")
            blank = np.empty((len(rows), 0))
            rates = find_rates(blank, None, sampling, 0)
            table = LoadedTable(blank, blank, rates, forest.schema.bins)
            for number in range(group, forest.n_trees, bags["row_groups"]):
                (key,) = rules.draw_keys(number, forest.trees[number].redraws)
                found[number] = np.repeat(rows, engine.draw_counts(table, key))
    return [found[number] for number in range(forest.n_trees)]
