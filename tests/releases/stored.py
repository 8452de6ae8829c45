"""The fits whose pickles and checkpoint are kept in tests/fixtures. These must not change."""

import numpy as np
import pandas as pd

import distrf

N_ROWS = 300


def rows():
    """Made by arithmetic, so that no library's random numbers can change them."""
    at = np.arange(N_ROWS)
    X = pd.DataFrame(
        {
            "size": np.where(at % 11 == 0, np.nan, at * 37 % 101 / 4),
            "shop": np.array(["north", "south", "east"])[at * at % 7 % 3],
            "day": np.datetime64("2024-01-01") + at * 5 % 9,
        }
    )
    return X, at * 37 % 101 // 20 + at * at % 7 % 3


def pickled_models(**more):
    """`more` is for distrf's own estimators."""
    X, y = rows()
    labels = np.array(list("abc"))[y % 3]
    small = {"n_estimators": 12, "max_depth": 3, "random_state": 1}
    own = small | more
    return {
        "classifier": distrf.RandomForestClassifier(**own, oob_score=True).fit(X, labels),
        "regressor": distrf.RandomForestRegressor(**own, quantiles=True).fit(X, y / 2),
        "extra classifier": distrf.ExtraTreesClassifier(**own).fit(X, np.c_[y % 2, y % 3]),
        "extra regressor": distrf.ExtraTreesRegressor(**own).fit(X, np.c_[y, -y]),
        "compat classifier": distrf.compat.RandomForestClassifier(**small).fit(X, labels),
        "compat regressor": distrf.compat.RandomForestRegressor(**small).fit(X, y / 2),
    }


def checkpointed_fit(folder, **more):
    X, y = rows()
    model = distrf.RandomForestClassifier(6, max_depth=3, random_state=2, checkpoint=folder)
    return model.set_params(**more).fit(X, y % 3)


def rows_of_many_levels():
    at = np.arange(2 * N_ROWS)
    shop, item = at * at % 151, at * 7 % 5
    X = pd.DataFrame(
        {"shop": [f"s{n}" for n in shop], "item": [f"i{n}" for n in item], "x": at % 3}
    )
    return X.where((at % 50 > 0)[:, None].repeat(3, axis=1)), shop % 7 * item + at % 3


def model_with_views(**more):
    model = distrf.RandomForestRegressor(4, max_depth=4, random_state=3, category_views=True)
    return model.set_params(**more).fit(*rows_of_many_levels())
