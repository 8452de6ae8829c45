"""Search for a forest's parameters on a local cluster, with a limit on each trial's memory."""

import dask.array as da
from distributed import Client, LocalCluster
from sklearn.datasets import make_classification

import distrf


def main() -> None:
    X, y = make_classification(10_000, n_features=20, n_informative=8, random_state=0)
    space = {
        "n_estimators": [30, 20_000],  # the larger forests are over max_memory
        "max_features": (0.1, 0.6),
        "min_samples_leaf": (1, 20, "log"),
    }
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster):
        best, trials = distrf.tune(
            distrf.RandomForestClassifier(random_state=0),
            da.from_array(X, chunks=2_500),
            da.from_array(y, chunks=2_500),
            space,
            n_trials=6,
            max_time=600,
            max_memory="8MB",
            scoring="roc_auc",
        )
    print(trials.drop(columns="error").to_string())
    print(
        f"The best forest has {best.forest_.n_trees} trees and an AUC of {trials.score.max():.3f}"
    )


if __name__ == "__main__":
    main()
