"""Score and time tables of many levels beside peers: `python -m benchmarks.categories FOLDER`.

FOLDER is as for `benchmarks.accuracy`. A time runs from opening the file to the end of the fit.
CatBoost is left out unless it is installed. Exits with 1 if distrf misses a floor.
"""

import argparse
import importlib.util
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import sklearn.ensemble
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import distrf
from benchmarks.accuracy import SEEDS, score, split

# The metric, and the floors by default and with category_views.
TABLES = {
    "salaries": ("R²", 0.875, 0.895),
    "open_payments": ("AUC", 0.910, 0.930),
    "lectures": ("R²", 0.095, 0.150),
}

Make = Callable[[str, list[str], int], Any]  # from the role, the columns of text and a seed


def ours(role: str, _text: list[str], seed: int, **more: Any) -> Any:
    return getattr(distrf, f"RandomForest{role}")(random_state=seed, **more)


def filled(text: list[str]) -> FunctionTransformer:
    """Neither peer takes missing text."""
    return FunctionTransformer(lambda X: X.fillna(dict.fromkeys(text, "")))


def target_encoded(role: str, text: list[str], seed: int) -> Any:
    folds = (KFold if role == "Regressor" else StratifiedKFold)(shuffle=True, random_state=seed)
    encoder = TargetEncoder(target_type="continuous" if role == "Regressor" else "auto", cv=folds)
    forest = getattr(sklearn.ensemble, f"RandomForest{role}")(random_state=seed, n_jobs=-1)
    return make_pipeline(
        filled(text), make_column_transformer((encoder, text), remainder="passthrough"), forest
    )


def boosted(role: str, text: list[str], seed: int) -> Any:
    import catboost

    quiet = {"verbose": False, "allow_writing_files": False}
    model = getattr(catboost, f"CatBoost{role}")(cat_features=text, random_seed=seed, **quiet)
    return make_pipeline(filled(text), model)


def measure(
    path: Path, metric: str, make: Make, seed: int, out_of_bag: bool = False
) -> tuple[float, float]:
    """Return the score, of new rows or out of bag, and the seconds."""
    started = time.perf_counter()
    X = pd.read_parquet(path)
    y, (train, test) = X.pop("target"), split(len(X))
    text = [*X.select_dtypes(exclude=["number", "bool"])]
    model = make("Regressor" if metric == "R²" else "Classifier", text, seed)
    model.fit(X.iloc[train], y.iloc[train])
    seconds = time.perf_counter() - started
    if not out_of_bag:
        return score(model, X.iloc[test], y.iloc[test], metric), seconds
    if metric == "AUC":
        return roc_auc_score(y.iloc[train], model.oob_decision_function_[:, 1]), seconds
    return model.oob_score_, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    arguments, has_missed = parser.parse_args(), False
    warnings.filterwarnings("ignore", "Column .* has levels that differ only")
    makers: dict[str, Make] = {
        "distrf": ours,
        "`category_views`": partial(ours, category_views=True),
        "`forest_version=1`": partial(ours, forest_version=1),
        "scikit-learn": target_encoded,
    }
    makers |= {"CatBoost": boosted} if importlib.util.find_spec("catboost") else {}
    print("| table | model | score | out of bag | seconds |\n" + "|---" * 5 + "|")
    for name in arguments.tables:
        path, (metric, *floors) = arguments.folder / f"{name}.parquet", TABLES[name]
        for at, (label, make) in enumerate(makers.items()):
            seeds, shown = SEEDS[:1] if make is boosted else SEEDS, ""
            if getattr(make, "func", make) is ours:  # first, which also loads the kernels
                scoring = partial(make, oob_score=True)
                found = [measure(path, metric, scoring, seed, True)[0] for seed in seeds]
                shown = f"{statistics.mean(found):.3f}"
            scores, seconds = zip(
                *(measure(path, metric, make, seed) for seed in seeds), strict=True
            )
            mean, median = statistics.mean(scores), statistics.median(seconds)
            print(
                f"| {name}, {metric} | {label} | {mean:.3f} | {shown} | {median:.2f} |", flush=True
            )
            has_missed |= at < len(floors) and mean < floors[at]
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
