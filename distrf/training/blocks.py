"""Work on a fitted table's rows, a block at a time, wherever those rows are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from distrf.engines.engine import Engine
from distrf.engines.rules import LoadedTable, Rules
from distrf.engines.stop import Stop

Result = TypeVar("Result")


class Block(NamedTuple):
    """A run of one row group's rows."""

    group: int
    start: int
    stop: int

    def rows_in(self, table: LoadedTable) -> slice:
        """Return its place in a group's table, or in a piece of one that holds it."""
        return slice(self.start - table.rates.first_row, self.stop - table.rates.first_row)


@dataclass(frozen=True, eq=False)
class BlockWork(ABC, Generic[Result]):
    """It travels to the workers. A table in pieces does it to the parts of a block."""

    rules: Rules
    n_rows: int  # of all groups
    n_groups: int

    adds_up: ClassVar[bool] = False  # the results of a block's parts, with `+`

    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @property
    @abstractmethod
    def result_bytes(self) -> int:
        """For a whole block."""

    @abstractmethod
    def __call__(self, engine: Engine, table: LoadedTable, block: Block, stop: Stop) -> Result: ...

    def blocks(self) -> dict[int, list[Block]]:
        """Cover each group's rows. The last block may reach past the end of a smaller group."""
        n_rows, step = -(-self.n_rows // self.n_groups), self.block_rows
        return {
            group: [Block(group, start, start + step) for start in range(0, n_rows, step)]
            for group in range(self.n_groups)
        }


Work = BlockWork[Any]
