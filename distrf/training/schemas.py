"""The schema of a fit: a new one from the surveys or, on a warm start, the first fit's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distrf.engines.rules import Criterion
from distrf.forest.forest import Forest
from distrf.table.drafting import Binning, Draft
from distrf.table.finishing import Finished
from distrf.table.schema import Schema, infer_labels, infer_scale
from distrf.table.schema_warnings import warn_of_identifiers, warn_of_levels, warn_of_values_outside
from distrf.table.survey import Survey
from distrf.table.targets import Labels, Scale, TargetCodec
from distrf.training.passes import Expected
from distrf.training.runner import Runner
from distrf.training.settings import Settings


def new_schema(
    runner: Runner, surveys: Sequence[Survey], expected: Sequence[Expected], settings: Settings
) -> Finished:
    targets = _infer_targets(surveys, settings)
    binning = Binning(targets, settings.n_bins, settings.forest_version, settings.all_views)
    draft = runner.draft_schema(surveys, binning)
    found = Finished(draft.schema) if draft.is_whole else runner.finish_schema(draft, expected)
    warn_of_levels(found.schema.layout)
    warn_of_identifiers(found.schema, sum(survey.n_rows for survey in surveys))
    return replace(found, schema=replace(found.schema, target_names=runner.source.target_names))


def key_of(settings: Settings) -> tuple[object, ...]:
    """All the settings that a new schema depends on."""
    binning = settings.n_bins, settings.forest_version, settings.all_views
    return settings.categorical, settings.criterion.is_deviance, *binning


def kept_schema(
    runner: Runner, surveys: Sequence[Survey], expected: Sequence[Expected], schema: Schema
) -> Finished:
    """A table that gives the same views again is the first fit's. Another's rows are new ones."""
    viewed = [view.group[0] for view in schema.views.own]
    draft = Draft.of(schema, viewed, surveys, np.empty(0, np.int64))
    if draft.is_whole:
        return Finished(schema)
    again = runner.finish_schema(draft, expected)
    return (
        replace(again, schema=schema)
        if again.schema.views.equals(schema.views)
        else Finished(schema)
    )


def fitted_to(forest: Forest, surveys: Sequence[Survey], settings: Settings) -> Forest:
    """Return the forest to add trees to: itself, or rescaled if the new targets reach further."""
    warn_of_values_outside(forest.schema.layout, surveys)
    old, new = forest.schema.targets, _infer_targets(surveys, settings)
    if isinstance(old, Labels) and isinstance(new, Labels):
        for known, found in zip(old.classes, new.classes, strict=True):
            if unknown := sorted(set(found.tolist()) - set(known.tolist())):
                raise ValueError(
                    f"warm_start keeps the classes of the first fit, and y has new ones: {unknown}."
                )
        return forest
    assert isinstance(old, Scale)
    assert isinstance(new, Scale)
    lows, highs = np.minimum(old.lows, new.lows), np.maximum(old.highs, new.highs)
    scale = Scale.covering(lows.tolist(), highs.tolist(), old.from_zero)
    return forest if scale == old else forest.rescaled(scale)


def _infer_targets(surveys: Sequence[Survey], settings: Settings) -> TargetCodec:
    if not any(survey.n_weighted for survey in surveys):
        raise ValueError("sample_weight is zero for every row; at least one must be above zero.")
    if settings.classify:
        return infer_labels(surveys)
    scale = infer_scale(surveys, settings.criterion.is_deviance)
    check_domain(scale, settings.criterion)
    return scale


def check_domain(scale: Scale, criterion: Criterion) -> None:
    name, least = f'criterion="{criterion.name.lower()}"', min(scale.lows)
    if criterion == Criterion.POISSON and least < 0:
        raise ValueError(f"{name} needs y that is not negative, but y has the value {least:g}.")
    if criterion == Criterion.POISSON and min(scale.highs) == 0:
        raise ValueError(f"{name} needs some positive y, but every value is 0.")
    if criterion > Criterion.POISSON and least <= 0:
        raise ValueError(f"{name} needs y that is positive, but y has the value {least:g}.")
