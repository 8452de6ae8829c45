"""Score distrf and scikit-learn on real tables: `python -m benchmarks.accuracy FOLDER`.

FOLDER holds a Parquet file for each table, with its label in `target`. distrf takes a table as it
is; scikit-learn takes it with its text coded in sorted order. Exits with 1 if distrf's mean is more
than the margin below scikit-learn's, or below forest version 1's, on any table.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn.ensemble
from sklearn.metrics import roc_auc_score

import distrf

TABLES = {
    "adult": "AUC",
    "covertype": "accuracy",
    "letter": "accuracy",
    "magic": "AUC",
    "protein": "R²",
    "bike_hourly": "R²",
    "diamonds": "R²",
    "flights": "AUC",
}
SEEDS = (0, 1, 2)
MOST_TRAINING_ROWS = 150_000
MARGIN = 0.003


def coded(X: pd.DataFrame) -> pd.DataFrame:
    text = {
        name: X[name].astype("category").cat.codes
        for name in X.select_dtypes(exclude=["number", "bool"])
    }
    return X.assign(**{name: codes.where(codes >= 0) for name, codes in text.items()})


def split(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(0).permutation(n_rows)
    return np.delete(order, np.s_[::5])[:MOST_TRAINING_ROWS], order[::5]


def score(model: Any, X: pd.DataFrame, y: pd.Series, metric: str) -> float:
    return roc_auc_score(y, model.predict_proba(X)[:, 1]) if metric == "AUC" else model.score(X, y)


def mean_score(library: object, X: pd.DataFrame, y: pd.Series, metric: str, **more: Any) -> float:
    train, test = split(len(X))
    forest = getattr(
        library, "RandomForestRegressor" if metric == "R²" else "RandomForestClassifier"
    )
    scores = []
    for seed in SEEDS:
        model = forest(100, random_state=seed, n_jobs=-1, **more).fit(X.iloc[train], y.iloc[train])
        scores.append(score(model, X.iloc[test], y.iloc[test], metric))
    return float(np.mean(scores))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, worst = parser.parse_args().folder, 0.0
    print("| table | metric | distrf | `category_views` | `forest_version=1` | scikit-learn |")
    print("|---" * 6 + "|")
    for name, metric in TABLES.items():
        X = pd.read_parquet(folder / f"{name}.parquet")
        y = X.pop("target")
        ours = [mean_score(distrf, X, y, metric, **more) for more in ({}, {"category_views": True})]
        others = [
            mean_score(distrf, X, y, metric, forest_version=1),
            mean_score(sklearn.ensemble, coded(X), y, metric),
        ]
        print(f"| {name} | {metric} |", *(f"{own:.4f} |" for own in ours + others), flush=True)
        worst = min(worst, min(ours) - max(others))
    return int(worst < -MARGIN)


if __name__ == "__main__":
    sys.exit(main())
