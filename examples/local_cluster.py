"""Train on a local cluster, predict lazily, and check the forest against a fit in one process."""

import tempfile
from pathlib import Path

import dask.array as da
from distributed import Client, LocalCluster
from sklearn.datasets import make_classification

import distrf


def main() -> None:
    X, y = make_classification(50_000, n_features=20, n_informative=8, random_state=0)
    X_train, y_train, X_test, y_test = X[:40_000], y[:40_000], X[40_000:], y[40_000:]
    model = distrf.RandomForestClassifier(n_estimators=100, random_state=0, verbose=1)

    print("Training on two workers. The first run also compiles the kernels.", flush=True)
    # On a host with several GPUs, dask_cuda.LocalCUDACluster() gives each a worker.
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster):
        model.fit(da.from_array(X_train, chunks=10_000), da.from_array(y_train, chunks=10_000))
        predicted = model.predict(da.from_array(X_test, chunks=2_500)).compute()
    for worker in model.fit_report_.workers:
        print(f"{worker.address} grew {worker.trees} trees on {worker.device}")
    print(f"Accuracy on held-out rows: {(predicted == y_test).mean():.3f}")

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.distrf"))
        loaded = distrf.load(Path(folder, "model.distrf"))
    alone = distrf.RandomForestClassifier(n_estimators=100, random_state=0).fit(X_train, y_train)
    same = alone.forest_.fingerprint() == loaded.forest_.fingerprint()
    print(f"The same forest as in one process: {same}")


if __name__ == "__main__":
    main()
