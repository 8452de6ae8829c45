"""A script for cuml.dask.ensemble, in which only the import of the forest has changed."""

import pickle

import dask.array as da
from distributed import Client, LocalCluster
from sklearn.datasets import make_classification

from distrf.compat import RandomForestClassifier  # was: from cuml.dask.ensemble import ...


def main() -> None:
    X, y = make_classification(12_000, n_features=20, n_informative=8, random_state=0)
    X_train, y_train = da.from_array(X[:10_000], 5_000), da.from_array(y[:10_000], 5_000)
    X_test, y_test = X[10_000:], y[10_000:]

    # On a host with GPUs, dask_cuda.LocalCUDACluster() gives each a worker.
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        forest = RandomForestClassifier(
            n_estimators=40,
            split_criterion=1,
            max_depth=16,
            max_leaves=-1,
            n_bins=128,
            n_streams=4,
            random_state=0,
            client=client,
            ignore_empty_partitions=True,
        )
        forest.fit(X_train, y_train, broadcast_data=False)
        predicted = forest.predict(da.from_array(X_test, 1_000), delayed=False).compute()
        saved = pickle.dumps(forest.get_combined_model())
    print(f"Accuracy on held-out rows: {(predicted == y_test).mean():.3f}")

    same = (pickle.loads(saved).predict(X_test) == predicted).all()
    print(f"The combined model predicts the same with no cluster: {same}")


if __name__ == "__main__":
    main()
