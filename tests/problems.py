"""Seeded tables, and Hypothesis strategies for small forests of every kind."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import distrf

CLASS_CRITERIA = ["gini", "entropy"]
VALUE_CRITERIA = ["squared_error", "poisson", "gamma", "inverse_gaussian"]


def table(n_rows=600, n_features=6, n_classes=3, seed=0, missing=0.0):
    """Return X and y, which is a number if `n_classes` is 0."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features)).astype(np.float32)
    signal = X[:, 0] + X[:, -1] * X[:, n_features // 2] + 0.5 * rng.standard_normal(n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    if n_classes == 0:
        return X, signal
    return X, np.searchsorted(np.quantile(signal, np.linspace(0, 1, n_classes + 1)[1:-1]), signal)


def endless_table(n_rows=40_000):
    """One tree takes many minutes: alternating targets make each split peel off a few rows."""
    rng = np.random.default_rng(0)
    X = np.zeros((n_rows, 2_000), np.uint8)
    X[np.arange(n_rows), rng.integers(0, 2_000, n_rows)] = 1
    return X, rng.random(n_rows)


def split(frame):
    """Return the training and test rows on which the real tables' scores are quoted."""
    order = np.random.default_rng(0).permutation(len(frame))
    return frame.iloc[np.delete(order, np.s_[::5])], frame.iloc[order[::5]]


def fingerprint(estimator, X, y, sample_weight=None, **parameters):
    parameters = {"n_estimators": 8, "random_state": 0, "device": "cpu"} | parameters
    return estimator(**parameters).fit(X, y, sample_weight).forest_.fingerprint()


@dataclass
class Problem:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    parameters: dict

    def fit(self, **more):
        parameters = dict(self.parameters)
        family = "ExtraTrees" if parameters.pop("random_cuts") else "RandomForest"
        role = "Classifier" if parameters["criterion"] in CLASS_CRITERIA else "Regressor"
        return getattr(distrf, family + role)(**parameters, **more).fit(
            self.X, self.y, self.weights
        )


def _column(rng, kind, n_rows):
    column = {
        "normal": lambda: rng.standard_normal(n_rows),
        "skewed": lambda: np.exp(3 * rng.standard_normal(n_rows)),
        "few": lambda: rng.integers(0, 5, n_rows),
        "mostly zero": lambda: rng.standard_normal(n_rows) * (rng.random(n_rows) < 0.4),
        "constant": lambda: np.ones(n_rows),
        "extreme": lambda: rng.choice([-np.inf, -1e308, -0.0, 0, 5e-324, 1, 1e308, np.inf], n_rows),
    }[kind.removesuffix(" with gaps")]().astype(float)
    if kind.endswith("with gaps"):
        column[rng.random(n_rows) < rng.choice([0.05, 0.5, 1.0], p=[0.6, 0.3, 0.1])] = np.nan
    return column


_KINDS = ["normal", "skewed", "few", "mostly zero", "constant", "extreme"]
_KINDS += [f"{kind} with gaps" for kind in _KINDS]


def make_problem(seed, n_rows, criterion):
    """Each option is usually at its default, so that it is also tried with few others."""
    rng = np.random.default_rng(seed)

    def sometimes(default, *others):
        return others[rng.integers(len(others))] if rng.random() < 0.3 else default

    n_features, n_outputs = int(rng.integers(1, 10)), sometimes(1, 2, 3)
    X = np.column_stack([_column(rng, kind, n_rows) for kind in rng.choice(_KINDS, n_features)])
    ranks = np.argsort(np.argsort(X[:, 0], kind="stable")) / n_rows
    signal = ranks[:, None] + rng.choice([0.02, 0.5]) * rng.random((n_rows, n_outputs))
    if criterion in CLASS_CRITERIA:
        y = (signal / signal.max() * rng.choice([0.9, 1.9, 1.9, 2.9, 11.9])).astype(int)
    else:
        y = sometimes(np.exp(3 * signal), np.ceil(4 * signal), signal * 1e-7)
        y = y * (signal > signal.mean()) + (n_rows == 1) if criterion == "poisson" else y
        y[0] = y.max() if criterion == "poisson" else y[0]

    bootstrap, n_groups = sometimes(True, False), sometimes(1, min(2, n_rows))
    weights = sometimes(
        None, rng.integers(0, 4, n_rows) * 1.0, np.exp(2 * rng.standard_normal(n_rows))
    )
    if weights is not None:
        weights[:2] += 1  # one for each group
    parameters = {
        "n_estimators": 2,
        "random_state": int(rng.integers(2**63)),
        "criterion": criterion,
        "random_cuts": sometimes(False, True),
        "max_features": int(rng.integers(1, n_features + 1)),
        "max_depth": sometimes(None, 1, 3, 6),
        "min_samples_split": sometimes(2, 5, 0.2),
        "min_samples_leaf": sometimes(1, 2, 7, 0.05),
        "min_weight_fraction_leaf": sometimes(0.0, 0.02, 0.3),
        "min_impurity_decrease": sometimes(0.0, 1e-4, 0.01),
        "max_leaf_nodes": sometimes(None, 2, 5, 20),
        "n_bins": sometimes(255, 2, 9, 128),
        "bootstrap": bootstrap,
        "max_samples": sometimes(None, 1, 0.4, 2.5) if bootstrap else None,
        "row_groups": n_groups,
    }
    if criterion in CLASS_CRITERIA and bootstrap:
        parameters["class_weight"] = sometimes(None, "balanced_subsample")
    parameters["forest_version"] = sometimes(2, 1)
    parameters["ccp_alpha"] = sometimes(0.0, 1e-3, 0.02)
    if n_outputs == 1 and (criterion in VALUE_CRITERIA or len(np.unique(y)) <= 2):
        parameters["monotonic_cst"] = sometimes(None, rng.integers(-1, 2, n_features).tolist())
    return Problem(X, y[:, 0] if n_outputs == 1 else y, weights, parameters)


def problems(criterion, rows):
    seeds = st.integers(0, 2**32)
    return st.builds(make_problem, seeds, st.sampled_from(rows), st.just(criterion))


def customers(n_rows=600):
    """A table with text and gaps, whose targets are `label`, `count` and `amount`."""
    X, y = table(n_rows, missing=0.05)
    return pd.DataFrame(X, columns=list("abcdef")).assign(
        city=np.array(["Oslo", "Lima", "Pune", "Kyiv"])[(y + np.arange(n_rows) % 2) % 4],
        label=np.array(["x", "y", "z"])[y],
        count=y,
        amount=y + np.nan_to_num(X[:, 0]).astype(float),
    )


FEATURES = [*"abcdef", "city"]


def frame_and_labels(n_rows=900):
    X, y = table(n_rows)
    return pd.DataFrame(X, columns=list("abcdef")), pd.Series(y, name="y")
