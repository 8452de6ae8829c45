"""The plan: the settings resolved against the surveyed table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrf.engines.rules import ENTROPY_UNIT, LN2, MAX_DEPTH, Criterion, Pruning, Rules, Shape
from distrf.table import sparse
from distrf.table.arrays import HostArray
from distrf.table.binned import MAX_ROWS
from distrf.table.finishing import Finished
from distrf.table.schema import Schema
from distrf.table.survey import Survey
from distrf.table.targets import Labels, Scale, TargetCodec
from distrf.table.views.choosing import unordered_levels
from distrf.table.views.view import RowBins
from distrf.table.weights import (
    MAX_TOTAL,
    UNIT_DRAW_LIMITS,
    Sampling,
    balanced_factors,
    draws_per_tree,
    most_in_bag,
    stated_factors,
)
from distrf.training.settings import Settings, count_candidates


@dataclass(frozen=True, eq=False)
class Plan:
    schema: Schema
    rules: Rules
    sampling: Sampling
    n_rows: int
    weighted: bool
    n_trees: int
    n_groups: int  # tree i grows on group i mod n_groups
    pruning: Pruning
    quantiles: bool
    row_bins: RowBins  # that the table's rows take in the schema's views
    n_stored: int | None = None  # values, if the table is to stay sparse
    longest_row: int = 0  # in those values

    def by_group(self, trees: Sequence[int]) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for tree in trees:
            groups.setdefault(tree % self.n_groups, []).append(tree)
        return groups

    def bins_like(self, other: Plan | None) -> bool:
        """Whether the pieces that were binned for `other` serve this plan too."""
        return (
            other is not None
            and self.schema is other.schema
            and self.row_bins is other.row_bins
            and self.n_groups == other.n_groups
        )

    def draws_like(self, other: Plan | None) -> bool:
        """Whether both plans give the rows of one table the same rates."""
        if other is None:
            return False
        own, others = self.sampling, other.sampling
        return (
            own.bootstrap == others.bootstrap
            and repr(own.max_samples) == repr(others.max_samples)  # 1 is a count, 1.0 a fraction
            and len(own.class_weights) == len(others.class_weights)
            and all(map(np.array_equal, own.class_weights, others.class_weights))
        )

    def shape(self, n_groups: int) -> Shape:
        """The largest that a group's table can be, if there were `n_groups`, with every cell."""
        n_rows, sampling = -(-self.n_rows // n_groups), self.sampling
        most_rows = n_rows
        if sampling.bootstrap and not (self.weighted and isinstance(sampling.max_samples, float)):
            most_rows = most_in_bag(n_rows, draws_per_tree(n_rows, n_rows, sampling.max_samples))
        plain = not self.weighted and sampling.max_samples is None
        return Shape(
            n_rows=n_rows,
            n_features=len(self.schema.bins.counts),
            most_bins=int(self.schema.bins.counts.max()),
            most_rows=most_rows,
            most_count=len(UNIT_DRAW_LIMITS) if plain else MAX_TOTAL,
            weighted=self.weighted,
        )


def make_plan(settings: Settings, finished: Finished, surveys: Sequence[Survey]) -> Plan:
    schema, n_rows = finished.schema, sum(survey.n_rows for survey in surveys)
    sampling = _sampling(settings, schema.targets, surveys)
    has_weights = any(survey.sample.weights is not None for survey in surveys)
    leaf_cost = _in_gain_units(settings.ccp_alpha, settings.criterion, schema.targets)
    return Plan(
        schema=schema,
        rules=_rules(settings, schema, n_rows // settings.n_groups),
        sampling=sampling,
        n_rows=n_rows,
        weighted=has_weights or bool(sampling.class_weights),
        n_trees=settings.n_trees,
        n_groups=settings.n_groups,
        pruning=Pruning(settings.max_leaves, leaf_cost),
        quantiles=settings.quantiles,
        row_bins=finished.growing,
        n_stored=_stored_values(schema, surveys, n_rows),
        longest_row=max(survey.longest_row for survey in surveys),
    )


def _stored_values(schema: Schema, surveys: Sequence[Survey], n_rows: int) -> int | None:
    counts = [survey.n_stored for survey in surveys if survey.n_stored is not None]
    is_sparse = len(counts) == len(surveys) and stays_sparse(schema, sum(counts), n_rows)
    return sum(counts) if is_sparse else None


def stays_sparse(schema: Schema, n_stored: int, n_rows: int) -> bool:
    """Whether to bin rows of a sparse matrix as `SparseBins`, which hold no categories."""
    return schema.layout.is_plain and sparse.is_worth_keeping(n_stored, n_rows, schema.n_features)


def check_size(n_rows: int, n_features: int, n_groups: int) -> None:
    if n_rows == 0:
        raise ValueError(
            f"X has no rows: 0 sample(s) (shape=(0, {n_features})) while a minimum of 1 is "
            "required."
        )
    if n_rows < n_groups:
        raise ValueError(f"row_groups={n_groups} is more than the {n_rows} rows of X.")
    if n_rows > MAX_ROWS * n_groups:
        raise ValueError(
            f"A tree can grow on {MAX_ROWS} rows, and X has {n_rows}; "
            f"set row_groups={-(-n_rows // MAX_ROWS)} or more."
        )


def _sampling(settings: Settings, targets: TargetCodec, surveys: Sequence[Survey]) -> Sampling:
    factors: tuple[HostArray, ...] = ()
    if isinstance(targets, Labels) and settings.balance_table:
        factors = balanced_factors(targets, surveys)
    elif isinstance(targets, Labels) and isinstance(settings.class_weight, tuple):
        factors = stated_factors(targets, settings.class_weight)
    return Sampling(settings.bootstrap, settings.max_samples, factors)


def _rules(settings: Settings, schema: Schema, n_rows: int) -> Rules:
    def in_rows(limit: int | float) -> int:
        return min(limit, MAX_ROWS) if isinstance(limit, int) else math.ceil(limit * n_rows)

    targets, min_leaf_rows = schema.targets, max(1, in_rows(settings.min_samples_leaf))
    leaves_depth = (settings.max_leaves or MAX_DEPTH) - 1
    min_gain = _in_gain_units(settings.min_impurity_decrease, settings.criterion, targets)
    rules = Rules(
        seed=settings.seed,
        criterion=settings.criterion,
        n_classes=targets.n_classes,
        n_outputs=targets.n_outputs,
        max_features=count_candidates(settings.max_features, schema.n_features),
        max_depth=min(settings.max_depth or MAX_DEPTH, leaves_depth, MAX_DEPTH),
        min_split_rows=max(in_rows(settings.min_samples_split), 2 * min_leaf_rows),
        min_leaf_rows=min_leaf_rows,
        min_leaf_fraction=settings.min_weight_fraction_leaf,
        min_gain=min_gain,
        random_cuts=settings.random_cuts,
        balance_draws=settings.class_weight == "balanced_subsample" and settings.bootstrap,
        directions=_directions(settings.directions, schema) if settings.directions else (),
    )
    return replace(rules, min_gain=min_gain / 2) if rules.two_class_gini else rules


def _directions(by_column: tuple[int, ...], schema: Schema) -> tuple[int, ...]:
    """Only unordered categories have added views, so none of those reads a constrained column."""
    layout, targets = schema.layout, schema.targets
    if targets.n_outputs > 1:
        raise ValueError(f"monotonic_cst needs y to have one column, not {targets.n_outputs}.")
    if sum(targets.n_classes) > 2:
        raise ValueError(f"monotonic_cst needs two classes, and y has {targets.n_classes[0]}.")
    for at in unordered_levels(layout):
        if by_column[at]:
            raise ValueError(
                f"monotonic_cst constrains column {layout.label(at)}, whose levels have no order. "
                "Make it an ordered categorical, or numbers."
            )
    return by_column + (0,) * len(schema.views.added)


def _in_gain_units(decrease: float, criterion: Criterion, targets: TargetCodec) -> float:
    """Convert a fall in scikit-learn's impurity, which is a mean over outputs, to the engines'."""
    decrease *= targets.n_outputs
    if isinstance(targets, Scale):
        return {
            Criterion.SQUARED_ERROR: decrease / targets.step / targets.step,
            Criterion.POISSON: decrease / targets.step,
            Criterion.GAMMA: decrease,
            Criterion.INVERSE_GAUSSIAN: decrease * 2 * targets.step,
        }[criterion]
    return decrease * LN2 * ENTROPY_UNIT if criterion == Criterion.ENTROPY else decrease
