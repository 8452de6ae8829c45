"""Seeded tables with categories of many levels."""

import numpy as np
import pandas as pd

import distrf


def named(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


def shops(n_rows, n_shops, n_new=4000, seed=0):
    """Return X and y for training, and for new rows. The best R² is about .92."""
    rng, n = np.random.default_rng(seed), n_rows + n_new
    effects, shop, x = (
        rng.standard_normal(n_shops),
        rng.integers(0, n_shops, n),
        rng.standard_normal((2, n)),
    )
    X = pd.DataFrame({"shop": named("s", shop), "x0": x[0], "x1": x[1]})
    y = (effects / effects.std())[shop] + x.sum(axis=0) + 0.5 * rng.standard_normal(n)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def sales(n_rows=1500, n_classes=0, n_outputs=1, seed=0):
    """A table that gets every kind of view, with gaps. `order` is nearly an identifier."""
    rng = np.random.default_rng(seed)
    n_shops, n_planes = max(n_rows // 12, 8), max(n_classes, 1)
    shop, item = (rng.random(n_rows) ** 2 * n_shops).astype(int), rng.integers(0, 4, n_rows)
    clerk, x = rng.integers(0, int(n_rows**0.5 * 0.97), n_rows), rng.standard_normal(n_rows)
    text = {
        "shop": shop,
        "item": item,
        "clerk": clerk,
        "order": rng.integers(0, 2 * n_rows, n_rows),
    }
    X = pd.DataFrame({name: named(name[0], own) for name, own in text.items()})
    X = X.mask(rng.random(X.shape) < [0.05, 0.02, 0.03, 0])
    X.insert(1, "x", x)
    signal = 0.5 * rng.standard_normal((n_rows, n_outputs, n_planes)) + 0.3 * x[:, None, None]
    for own, size in ((shop, 1.5), (item, 1), (clerk, 1.5), (shop * 4 + item, 1)):
        signal += size * rng.standard_normal((own.max() + 1, n_outputs, n_planes))[own]
    y = signal.argmax(axis=2) if n_classes else signal[:, :, 0]
    return X, y[:, 0] if n_outputs == 1 else y


def with_unseen(X, n_rows=200):
    """Return the first rows, with new levels in some."""
    rows = X[:n_rows].copy()
    rows.loc[rows.index[::3], "shop"] = np.resize(["a", "s1_", "s5_", "zz"], len(rows[::3]))
    rows.loc[rows.index[::5], ["clerk", "order"]] = ["c2_", "o3_"]
    return rows


def estimator_for(y, n_trees=4, **parameters):
    kind = distrf.RandomForestRegressor if y.dtype.kind == "f" else distrf.RandomForestClassifier
    return kind(n_trees, **{"random_state": 0, "device": "cpu"} | parameters)


def kinds_of(model):
    views = model.forest_.schema.views
    return [view.kind for view in views.own], [view.kind for view in views.added]
