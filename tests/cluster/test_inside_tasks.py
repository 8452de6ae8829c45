"""Fits, scores and searches that a task starts, on a cluster whose one thread that task has."""

import dask
import dask.array as da
import joblib
import pytest
from distributed import get_client, worker_client
from sklearn.model_selection import GridSearchCV

from distrf import RandomForestClassifier, tune
from tests.clusters import assert_nothing_is_left
from tests.problems import table

X, Y = table(600)
SPACE = {"max_depth": [2, 4]}
SECONDS = 60  # after which a task is taken to wait for itself


def forest(**parameters):
    return RandomForestClassifier(6, random_state=0, device="cpu", **parameters)


def lazy():
    return da.from_array(X, 200)


def fit_twice(client):
    return [forest(client=client, max_depth=n).fit(X, Y).forest_.fingerprint() for n in (2, 4)]


def fit_and_score_lazily(client):
    model = forest().fit(lazy(), Y)
    assert (model.fit_report_.workers[0].address == "local") == (client is None)
    return (
        model.forest_.fingerprint(),
        model.score(lazy(), Y),
        list(model.predict(lazy()).compute()),
    )


def search(client):
    _, trials = tune(forest(client=client), lazy(), Y, SPACE, n_trials=2, validation=(lazy(), Y))
    return trials.score.tolist()


def with_the_workers_client(function):
    return function(get_client())


def after_leaving_the_pool(function):
    with worker_client() as client:
        return function(client)


def test_a_task_may_use_its_own_cluster(processes):
    processes.grow_to(1)
    client = processes.client
    for function in (fit_twice, fit_and_score_lazily, search):
        found = client.submit(with_the_workers_client, function).result(SECONDS)
        assert found == without_a_cluster(function)
    found = client.submit(after_leaving_the_pool, fit_twice).result(SECONDS)
    assert found == fit_twice(None)
    assert_nothing_is_left(client)


def without_a_cluster(function):
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr("distributed.default_client", lambda: None)
        return function(None)


class OnItsCluster(RandomForestClassifier):
    """A pickle drops `client`, so an estimator that joblib sends has to find it again."""

    def fit(self, X, y):
        self.client = get_client()
        return super().fit(X, y)


def test_a_grid_search_under_joblibs_dask_backend_finishes(processes):
    processes.grow_to(2)  # with one thread, joblib would run everything in this process
    options = {"cv": 2, "refit": False, "error_score": "raise"}
    expected = GridSearchCV(forest(), SPACE, **options).fit(X, Y)
    with joblib.parallel_config(backend="dask"):
        model = OnItsCluster(6, random_state=0, device="cpu")
        found = GridSearchCV(model, SPACE, n_jobs=2, **options).fit(X, Y)
    assert [*found.cv_results_["mean_test_score"]] == [*expected.cv_results_["mean_test_score"]]


def test_a_tasks_fit_does_not_go_before_what_other_clients_submitted_earlier(processes, gate):
    processes.grow_to(1)
    gate.close()
    fit = processes.client.submit(with_the_workers_client, fit_twice)
    gate.wait()
    ranks = {task.prefix.name: task.priority for task in processes.scheduler.tasks.copy().values()}
    gate.open()
    fit.result(SECONDS)
    assert ranks["distrf-grow"] > ranks["with_the_workers_client"]  # the least runs first
