"""The schema: everything that turns raw rows into the table, merged from the surveys."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.bins import Bins
from distrf.table.columns import NUMBERS
from distrf.table.layout import Layout
from distrf.table.survey import Survey
from distrf.table.targets import MAX_CLASSES, Labels, Scale, TargetCodec, as_numbers, sort_classes
from distrf.table.views.view import Views

FLAT_STEPS = 256  # a middle half of y that is narrower than this has lost its detail


@dataclass(frozen=True, eq=False)
class Schema:
    layout: Layout
    bins: Bins
    targets: TargetCodec
    # For people and for checks on later data; the trees do not depend on these.
    missing_shares: tuple[float, ...] | None = None  # of each feature, in the sample
    target_names: tuple[str, ...] | None = None
    views: Views = field(default_factory=Views)
    forest_version: int = 1  # whose rules made it, and grow its trees

    @property
    def n_features(self) -> int:
        """What trees read: the columns, and then the added views."""
        return len(self.layout.columns) + len(self.views.added)

    @cached_property
    def players(self) -> HostArray:
        """By feature, whom explanations credit: its column or, after those, its pair of columns."""
        n_columns, pairs = len(self.layout.columns), list(self.views.pairs)
        groups = (view.group for view in self.views.added)
        added = [n_columns + pairs.index(own) if len(own) > 1 else own[0] for own in groups]
        return np.array([*range(n_columns), *added], np.uint32)

    @property
    def n_players(self) -> int:
        return len(self.layout.columns) + len(self.views.pairs)

    @cached_property
    def feature_layout(self) -> Layout:
        """The layout of rows whose views have been looked up."""
        layout, viewed = self.layout, self.views.by_feature(len(self.layout.columns))
        columns = (NUMBERS if at in viewed else layout.columns[at] for at in range(self.n_features))
        names = layout.names and (*layout.names, *self.views.added_names(layout))
        return Layout(names, tuple(columns))


def infer_labels(surveys: Sequence[Survey]) -> Labels:
    by_output = zip(*(survey.classes for survey in surveys), strict=True)
    labels = Labels(
        tuple(
            sort_classes(np.concatenate([part.classes for part in parts if len(part.classes)]))
            for parts in by_output
        )
    )
    if sum(labels.n_classes) > MAX_CLASSES:
        raise ValueError(f"y has {sum(labels.n_classes)} classes, and the most is {MAX_CLASSES}.")
    return labels


def infer_scale(surveys: Sequence[Survey], from_zero: bool) -> Scale:
    lows = np.min([survey.target_range[0] for survey in surveys], axis=0)
    highs = np.max([survey.target_range[1] for survey in surveys], axis=0)
    scale = Scale.covering(lows.tolist(), highs.tolist(), from_zero)
    for parts in zip(*(survey.sample.targets for survey in surveys), strict=True):
        values = np.sort(np.concatenate([as_numbers(part) for part in parts]))
        lower, upper = (values.item(round(share * (len(values) - 1))) for share in (0.25, 0.75))
        if 0 < upper - lower < FLAT_STEPS * scale.step:
            warnings.warn(
                f"y runs from {lows.min():g} to {highs.max():g}, so it is rounded to steps of "
                f"{scale.step:g}, but half of its values lie between {lower:g} and {upper:g}. "
                "Remove the wild values, or transform or standardise y.",
                stacklevel=2,
            )
    return scale
