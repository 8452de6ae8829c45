"""Score `monotonic_cst` beside scikit-learn's: `python -m benchmarks.constraints FOLDER`.

FOLDER is that of `benchmarks.accuracy`. Both libraries take a table with its text coded.
"""

import argparse
from pathlib import Path

import pandas as pd
import sklearn.ensemble

import distrf
from benchmarks.accuracy import TABLES, coded, mean_score

CONSTRAINTS = {
    "adult": {"education_num": 1, "capital_gain": 1, "hours_per_week": 1},
    "magic": {"fAlpha": 1},
    "bike_hourly": {"temp": 1, "hum": -1, "windspeed": -1},
    "diamonds": {"carat": 1, "x": 1, "y": 1, "z": 1},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| table | constraints | distrf | scikit-learn |\n|---|---|---|---|")
    for name, by_column in CONSTRAINTS.items():
        X = pd.read_parquet(folder / f"{name}.parquet")
        y, metric = X.pop("target"), TABLES[name]
        directions = pd.Series(by_column).reindex(X.columns, fill_value=0).tolist()
        assert sum(map(abs, directions)) == len(by_column), f"{name} has {list(X)}"
        scores = [
            mean_score(library, coded(X).fillna(-1), y, metric, monotonic_cst=directions)
            for library in (distrf, sklearn.ensemble)
        ]
        listed = ", ".join(f"{column} {direction:+}" for column, direction in by_column.items())
        print(f"| {name}, {metric} | {listed} |", *(f"{own:.4f} |" for own in scores), flush=True)


if __name__ == "__main__":
    main()
