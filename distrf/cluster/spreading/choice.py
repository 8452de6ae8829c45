"""Whether to spread a table that each worker could hold whole."""

from __future__ import annotations

from distrf.training import budget
from distrf.training.plan import Plan
from distrf.training.streaming.sizes import node_row_bytes
from distrf.training.streaming.table import ROUTED_ROW_COST

LEAST_BYTES = 256 << 20  # a smaller table is copied sooner than a few rounds of tasks are taken
FINISHING_COST = 3  # of a gathered row's bytes, for counting it, sending it and waiting for others


def is_faster_spread(plan: Plan, n_workers: int) -> bool:
    """A copy costs each worker every row once. A share costs it its own rows for every tree.

    So spreading wins where the trees are far fewer than the workers, or as few and very shallow.
    It never does for a sparse table, whose shares would be dense.
    """
    if plan.n_groups > 1 or plan.n_stored is not None or budget.table_bytes(plan, 1) < LEAST_BYTES:
        return False
    row_bytes = node_row_bytes(plan)
    tree_cost = min(FINISHING_COST * row_bytes, ROUTED_ROW_COST * plan.rules.max_depth)
    return plan.n_trees * tree_cost <= (n_workers - 1) * row_bytes
