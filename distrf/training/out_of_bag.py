"""What the trees say of the rows that they did not draw."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distrf.engines.engine import Engine, OutOfBag
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.training.blocks import Block, BlockWork, Result

OUT_OF_BAG_CELLS = 1 << 20  # rows times columns of sums in one block


@dataclass(frozen=True, eq=False)
class ForestWork(BlockWork[Result]):
    forest: Forest

    def bag(self, table: LoadedTable, group: int, rows: slice) -> OutOfBag:
        numbers = np.arange(self.forest.n_trees)
        keys = self.rules.draw_keys(numbers, [tree.redraws for tree in self.forest.trees])
        return OutOfBag(table.rates.of(rows), keys, numbers % self.n_groups == group)


class OutOfBagSums(ForestWork[tuple[HostArray, HostArray]]):
    """Gives each row's leaf sums over the trees that did not draw it, and their number."""

    @property
    def block_rows(self) -> int:
        return max(1, OUT_OF_BAG_CELLS // max(1, self.rules.width))

    @property
    def result_bytes(self) -> int:
        return self.block_rows * 8 * (1 + max(1, self.rules.width))

    def __call__(
        self, engine: Engine, table: LoadedTable, block: Block, stop: Stop
    ) -> tuple[HostArray, HostArray]:
        rows = block.rows_in(table)
        bag = self.bag(table, block.group, rows)
        sums, votes = engine.leaf_sums(table.bins[rows], self.forest, bag)
        return engine.export(sums), engine.export(votes)
