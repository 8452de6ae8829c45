"""Check an estimator's parameters, and turn them into settings."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from sklearn.utils import check_random_state

from distrf.engines.devices import DEVICES
from distrf.engines.rules import FOREST_VERSION, Criterion
from distrf.forest.forest import Forest
from distrf.forest.trees import MAX_FEATURES
from distrf.table.adapters import Features, feature_names
from distrf.table.bins import MAX_BINS
from distrf.training.settings import ClassWeight, Resources, Settings, count_candidates

if TYPE_CHECKING:
    from distributed import Client

CLASS_CRITERIA = {
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "log_loss": Criterion.ENTROPY,
}
VALUE_CRITERIA = {
    "squared_error": Criterion.SQUARED_ERROR,
    "poisson": Criterion.POISSON,
    "gamma": Criterion.GAMMA,
    "inverse_gaussian": Criterion.INVERSE_GAUSSIAN,
}


class Parameters:
    """Reads one parameter at a time, and names it in any error."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def refuse(self, name: str, expected: str) -> NoReturn:
        raise ValueError(f"The parameter {name} must be {expected}, not {self.values[name]!r}.")

    def whole(self, name: str, least: int, most: float = math.inf, expected: str = "") -> int:
        value = self.values[name]
        if not (_is_whole(value) and least <= value <= most):
            bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
            self.refuse(name, expected or f"a whole number {bounds}")
        return int(value)

    def optional_whole(self, name: str, least: int) -> int | None:
        expected = f"None or a whole number of at least {least}"
        return None if self.values[name] is None else self.whole(name, least, expected=expected)

    def real(self, name: str, allows: Callable[[float], bool], expected: str) -> float:
        value = self.values[name]
        if not (_is_real(value) and allows(value)):
            self.refuse(name, expected)
        return math.inf if _is_whole(value) and value > sys.float_info.max else float(value)

    def count_or_fraction(self, name: str, least: int, most_fraction: float = 1.0) -> int | float:
        bounds = "above 0" if most_fraction == math.inf else f"in (0, {most_fraction:g}]"
        expected = f"a whole number of at least {least}, or a fraction {bounds}"
        if _is_whole(self.values[name]):
            return self.whole(name, least, expected=expected)
        return self.real(
            name, lambda value: 0 < value <= most_fraction and value < math.inf, expected
        )

    def flag(self, name: str) -> bool:
        if not isinstance(self.values.get(name, False), bool | np.bool_):
            self.refuse(name, "True or False")
        return bool(self.values.get(name, False))

    def choice(self, name: str, options: Sequence[str]) -> str:
        if not (isinstance(self.values[name], str) and self.values[name] in options):
            self.refuse(name, "one of " + ", ".join(map(repr, options)))
        return str(self.values[name])


def read_resources(values: Mapping[str, Any]) -> Resources:
    given = Parameters(values)
    n_jobs = values["n_jobs"]
    if n_jobs is not None and not (_is_whole(n_jobs) and n_jobs != 0):
        given.refuse("n_jobs", "None or a whole number other than 0")
    return Resources(
        device=given.choice("device", DEVICES),
        n_streams=given.whole("n_streams", 1, 64),
        n_jobs=n_jobs and int(n_jobs),
        max_memory=_max_memory(given),
    )


def read_cluster(values: Mapping[str, Any]) -> tuple[Client | None, list[Any] | None]:
    given, client, workers = Parameters(values), values["client"], values["workers"]
    if client is not None:
        from distributed import Client

        if not isinstance(client, Client):
            given.refuse("client", "None or a distributed.Client")
    if isinstance(workers, str):
        workers = [workers]
    if workers is not None and not (hasattr(workers, "__iter__") and (workers := list(workers))):
        given.refuse("workers", "None or a list of workers' addresses or names")
    return client, workers


def read_settings(
    values: Mapping[str, Any], template: Features, random_cuts: bool, earlier: Forest | None
) -> Settings:
    given = Parameters(values)
    if isinstance(values["criterion"], str) and values["criterion"] == "absolute_error":
        raise ValueError('criterion="absolute_error" is unsupported.')
    criteria = CLASS_CRITERIA if "class_weight" in values else VALUE_CRITERIA
    n_trees, bootstrap = given.whole("n_estimators", 1), given.flag("bootstrap")
    out_of_bag = callable(values["oob_score"]) or given.flag("oob_score")
    for name, is_set in (
        ("max_samples", values["max_samples"] is not None),
        ("oob_score", out_of_bag),
        ("oob_importance", given.flag("oob_importance")),
    ):
        if is_set and not bootstrap:
            raise ValueError(f"The parameter {name} needs bootstrap=True.")
    if not isinstance(values["verbose"], numbers.Integral | np.bool_):
        given.refuse("verbose", "a whole number, True or False")
    seed, seed_is_given = read_seed(given, earlier)
    return Settings(
        n_trees=n_trees,
        criterion=criteria[given.choice("criterion", list(criteria))],
        random_cuts=random_cuts,
        seed=seed,
        seed_is_given=seed_is_given,
        n_bins=given.whole("n_bins", 2, MAX_BINS),
        categorical=_categorical(given, template),
        max_features=_max_features(given, template.shape[1]),
        max_depth=given.optional_whole("max_depth", 1),
        max_leaves=given.optional_whole("max_leaf_nodes", 2),
        min_samples_split=given.count_or_fraction("min_samples_split", 2),
        min_samples_leaf=given.count_or_fraction("min_samples_leaf", 1),
        min_weight_fraction_leaf=given.real(
            "min_weight_fraction_leaf", lambda value: 0 <= value <= 0.5, "from 0 to 0.5"
        ),
        min_impurity_decrease=given.real(
            "min_impurity_decrease", lambda value: value >= 0, "a number of at least 0"
        ),
        bootstrap=bootstrap,
        max_samples=None
        if values["max_samples"] is None
        else given.count_or_fraction("max_samples", 1, math.inf),
        class_weight=_class_weight(given),
        n_groups=given.whole(
            "row_groups", 1, n_trees, f"from 1 to n_estimators, which is {n_trees}"
        ),
        quantiles=given.flag("quantiles"),
        out_of_bag=out_of_bag,
        max_time=read_max_time(given),
        checkpoint=_checkpoint(given),
        verbose=bool(values["verbose"]),
        forest_version=_forest_version(given, earlier),
        all_views=given.flag("category_views"),
        directions=read_directions(given, template),
        importance=given.flag("oob_importance"),
        ccp_alpha=given.real("ccp_alpha", lambda value: value >= 0, "a number of at least 0"),
    )


def read_max_time(given: Parameters) -> float | None:
    if given.values["max_time"] is None:
        return None
    return given.real("max_time", lambda value: value > 0, "None or seconds above 0")


def read_seed(given: Parameters, earlier: Forest | None) -> tuple[int, bool]:
    state = given.values["random_state"]
    expected = "None, a RandomState, a Generator or a whole number from 0 to 2**64 - 1"
    if isinstance(state, numbers.Integral):
        return given.whole("random_state", 0, 2**64 - 1, expected), True
    if not (state is None or isinstance(state, np.random.RandomState | np.random.Generator)):
        given.refuse("random_state", expected)
    if earlier is not None:
        return earlier.origin.seed, True
    source = check_random_state(None) if state is None else state
    return int.from_bytes(source.bytes(8), "little"), state is not None


def _max_features(given: Parameters, n_features: int) -> int | float | str:
    if n_features > MAX_FEATURES:
        raise ValueError(f"X has {n_features} columns, and the most is {MAX_FEATURES}.")
    value = given.values["max_features"]
    expected = '"sqrt", "log2", None, a whole number of at least 1, or a fraction in (0, 1]'
    if value is None:
        value = 1.0
    elif _is_whole(value):
        value = given.whole("max_features", 1, expected=expected)
    elif not (isinstance(value, str) and value in ("sqrt", "log2")):
        value = given.real("max_features", lambda part: 0 < part <= 1, expected)
    return value if given.flag("category_views") else count_candidates(value, n_features)


def _forest_version(given: Parameters, earlier: Forest | None) -> int:
    version = earlier.schema.forest_version if earlier else FOREST_VERSION
    if given.values["forest_version"] is not None:
        expected = f"None or a whole number from 1 to {FOREST_VERSION}"
        version = given.whole("forest_version", 1, FOREST_VERSION, expected)
    if version == 1 and given.flag("category_views"):
        raise ValueError("The parameter category_views needs forest_version 2 or later.")
    return version


def _categorical(given: Parameters, template: Features) -> frozenset[int]:
    value, n_features = given.values["categorical_features"], template.shape[1]
    if value is None:
        return frozenset()
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        given.refuse("categorical_features", "None, or a list of names, of indexes or of booleans")
    chosen = list(value)
    if chosen and all(isinstance(item, bool | np.bool_) for item in chosen):
        if len(chosen) != n_features:
            given.refuse("categorical_features", f"a mask of X's {n_features} columns")
        return frozenset(np.flatnonzero(chosen).tolist())
    places: dict[Any, int] = {index: index for index in range(n_features)}
    places |= {name: index for index, name in enumerate(feature_names(template) or ())}
    if unknown := [item for item in chosen if item not in places]:
        raise ValueError(f"categorical_features names {unknown}, which X does not have.")
    return frozenset(places[item] for item in chosen)


def directions_by_name(value: Any) -> dict[str, Any] | None:
    """Return a `monotonic_cst` that is a dict, or a Series of names, as a dict."""
    is_named = hasattr(value, "items") and all(isinstance(name, str) for name, _ in value.items())
    return dict(value.items()) if is_named else None


def read_directions(given: Parameters, template: Features) -> tuple[int, ...]:
    value, n_features = given.values["monotonic_cst"], template.shape[1]
    expected = f"None, a list of -1, 0 or 1 for X's {n_features} columns, or a dict by their names"
    if value is None:
        return ()
    if (by_name := directions_by_name(value)) is not None:
        names = feature_names(template) or ()
        if unknown := sorted(by_name.keys() - set(names)):
            raise ValueError(f"monotonic_cst names {unknown}, which X does not have.")
        value = [by_name.get(name, 0) for name in names]
    elif isinstance(value, Mapping) or np.array(value, object).shape != (n_features,):
        given.refuse("monotonic_cst", expected)
    if not all(_is_real(own) and own in (-1, 0, 1) for own in value):
        given.refuse("monotonic_cst", expected)
    return tuple(map(int, value)) if any(value) else ()


def _class_weight(given: Parameters) -> ClassWeight | None:
    value = given.values.get("class_weight")
    if value is None or (isinstance(value, str) and value in ("balanced", "balanced_subsample")):
        return value  # type: ignore[return-value]
    stated = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(weights, Mapping) for weights in stated):
        expected = 'None, "balanced", "balanced_subsample", a dict, or a dict for each output'
        given.refuse("class_weight", expected)
    if not all(_is_real(w) and 0 <= w < math.inf for weights in stated for w in weights.values()):
        given.refuse("class_weight", "made of finite weights that are not negative")
    return stated


def _max_memory(given: Parameters) -> int | None:
    value, expected = given.values["max_memory"], 'None, bytes above 0, or a size such as "8GB"'
    if value is None:
        return None
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(value) if isinstance(value, str) and value.strip() else value
    except (ValueError, OverflowError):
        given.refuse("max_memory", expected)
    if not (_is_real(size) and size >= 1):
        given.refuse("max_memory", expected)
    return None if size >= 2**63 else int(size)


def _checkpoint(given: Parameters) -> str | None:
    value = given.values["checkpoint"]
    if value is not None and not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        given.refuse("checkpoint", "None, a folder or an fsspec URL")
    return None if value is None else str(os.fspath(value))


def _is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
