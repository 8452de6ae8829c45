"""Saved and pickled models come back whole, and damaged files are refused."""

import contextlib
import json
import pickle
import random
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import distrf
from distrf import (
    ExtraTreesRegressor,
    ModelFileError,
    RandomForestClassifier,
    RandomForestRegressor,
)
from distrf.forest import file
from distrf.forest.trees import LEAF, MIXED
from tests.paths import FIXTURES
from tests.problems import table


def mixed_frame():
    X, y = table(400, 3, missing=0.1)
    frame = pd.DataFrame(X, columns=["a", "b", "größe"])
    frame["day"] = np.datetime64("2024-01-01") + np.arange(400) % 9
    frame["text"] = np.array(["=x", "", "ü"])[(y + np.arange(400) % 2) % 3]
    return frame, y


@pytest.fixture
def saved(tmp_path):
    X, y = mixed_frame()
    RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, y).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("way", ["file", "pickle"])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(
            30, oob_score=True, class_weight={0: 2.5}, min_samples_leaf=np.int64(3)
        ),
        RandomForestRegressor(
            5, quantiles=True, criterion="poisson", categorical_features=["text"]
        ),
        ExtraTreesRegressor(5, max_features=1.0, max_memory="1GB"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_comes_back_whole(model, way, tmp_path):
    X, y = mixed_frame()
    y = np.column_stack([y, -y]) if isinstance(model, ExtraTreesRegressor) else y
    model.set_params(random_state=2**64 - 1, warm_start=False).fit(X, y).save(tmp_path / "model")
    loaded = distrf.load(tmp_path / "model") if way == "file" else pickle.loads(pickle.dumps(model))
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"forest_"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert loaded.forest_.fingerprint() == model.forest_.fingerprint()
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    if getattr(model, "quantiles", False):
        np.testing.assert_array_equal(
            loaded.predict_quantiles(X, 0.3), model.predict_quantiles(X, 0.3)
        )

    more = loaded.set_params(n_estimators=40, warm_start=True).fit(X, y)
    whole = type(model)(**more.get_params()).fit(X, y)
    assert more.forest_.fingerprint() == whole.forest_.fingerprint()


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_files_of_format_1_still_open(name):
    expected = json.loads((FIXTURES / "format-1.json").read_text())[name]
    model, rows = distrf.load(FIXTURES / f"format-1-{name}.distrf"), mixed_frame()[0][:6]
    assert model.forest_.fingerprint() == expected["fingerprint"]
    assert model.predict(rows).tolist() == expected["predictions"]
    assert model.oob_score_ == expected["oob_score"]


def test_bins_come_back_to_the_bit(tmp_path):
    noise, most = np.random.default_rng(0).standard_normal(600), np.finfo(float).max
    columns = [noise, noise.astype(np.float32), noise.round(), np.nan * noise, 0 * noise]
    columns += [np.resize([-np.inf, -most, -5e-324, 0, 5e-324, most, np.inf], len(noise))]
    model = RandomForestRegressor(1).fit(np.column_stack(columns), noise)
    model.save(tmp_path / "model")
    bins, loaded = model.forest_.schema.bins, distrf.load(tmp_path / "model").forest_.schema.bins
    for name in ("lows", "highs", "counts"):
        assert getattr(loaded, name).tobytes() == getattr(bins, name).tobytes()


@pytest.mark.parametrize(("n_values", "most_bytes"), [(2, 30), (200, 300), (10**6, 1200)])
def test_a_float32_feature_takes_little_room(n_values, most_bytes, tmp_path):
    X = np.random.default_rng(0).integers(n_values, size=(2000, 300)).astype(np.float32)
    RandomForestRegressor(1, max_depth=1).fit(X, X[:, 0]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < most_bytes * X.shape[1]


@pytest.mark.parametrize("stream", [b"", b"not zlib", zlib.compress(bytes(10**6))], ids=len)
def test_bounds_that_do_not_fit_the_bins_are_refused(saved, stream):
    document, arrays = file.read(saved)
    file.write(saved, document, arrays | {"bin_bounds": np.frombuffer(stream, np.uint8)})
    with pytest.raises(ModelFileError, match="bounds"):
        distrf.load(saved)


def test_a_file_is_safetensors_of_version_2(saved):
    with safetensors.safe_open(saved, "numpy") as opened:
        assert opened.metadata()["format_version"] == "2"
        assert opened.get_tensor("nodes").shape == (distrf.load(saved).forest_.n_nodes, 2)


@pytest.mark.parametrize("read_bytes", [7, 1 << 20])
def test_a_file_is_read_as_safetensors_reads_it(saved, read_bytes, monkeypatch):
    monkeypatch.setattr(file, "READ_BYTES", read_bytes)
    expected, (document, arrays) = safetensors.numpy.load_file(saved), file.read(saved)
    assert document == json.loads(expected.pop("document").tobytes())
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)


@pytest.mark.parametrize("read_bytes", [200, 1 << 20])
def test_a_change_to_any_part_of_a_file_is_noticed(saved, read_bytes, monkeypatch):
    monkeypatch.setattr(file, "READ_BYTES", read_bytes)
    whole = saved.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 37)
    ]
    for damaged in [
        b"",
        whole[:7],
        whole[:200],
        whole[:-1],
        whole + b"\0",
        pickle.dumps(1),
        *flipped,
    ]:
        saved.write_bytes(damaged)
        with pytest.raises(ModelFileError, match=saved.name):
            distrf.load(saved)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a distrf model"),
        ({"format": "distrf", "format_version": "3"}, "version 3.*Upgrade"),
    ],
)
def test_other_safetensors_files_are_refused(tmp_path, metadata, message):
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "other", metadata)
    with pytest.raises(ModelFileError, match=message):
        distrf.load(tmp_path / "other")


@pytest.mark.parametrize(
    ("array", "index", "value", "message"),
    [
        ("nodes", (0, 1), 0, "child index"),
        ("nodes", (0, 1), 10_001, "child index"),
        ("nodes", (0, 0), 5 << 9, "unknown feature"),
        ("nodes", (1, 1), LEAF | 3, "points nowhere"),
        ("nodes", (1, 1), LEAF | MIXED | 999, "points nowhere"),
        ("node_starts", 1, -4, "offsets"),
        ("value_starts", 3, 10**9, "offsets"),
    ],
)
def test_a_file_with_a_right_checksum_and_wrong_indexes_is_refused(
    saved, array, index, value, message
):
    document, arrays = file.read(saved)
    arrays[array][index] = value
    file.write(saved, document, arrays)
    with pytest.raises(ModelFileError, match=message):
        distrf.load(saved)


def test_a_failed_save_leaves_the_old_file_and_no_other(saved, monkeypatch):
    before, model = saved.read_bytes(), distrf.load(saved)

    def fill_the_disk(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_missing_paths_raise_file_not_found(saved):
    with pytest.raises(FileNotFoundError):
        distrf.load(saved.with_name("absent"))
    with pytest.raises(FileNotFoundError, match="no folder"):
        distrf.load(saved).save(saved.parent / "absent" / "model")


def test_the_fixtures_forests_are_still_the_ones_grown():
    """If this fails on purpose, raise FOREST_VERSION and record the new fingerprints apart."""
    (X, y), recorded = mixed_frame(), json.loads((FIXTURES / "format-1.json").read_text())
    for name, targets in (("classifier", np.array(list("abc"))[y]), ("regressor", y * 1.5)):
        model = distrf.load(FIXTURES / f"format-1-{name}.distrf").fit(X, targets)
        assert model.forest_.fingerprint() == recorded[name]["fingerprint"]


def damage(document, arrays, chance):
    odd = [None, -1, 0, 2**31, 2**70, 1e999, "x", [], {}, [[]], True]
    if chance.random() < 0.4:
        holder, key = document, chance.choice(list(document))
        while isinstance(holder[key], dict | list) and holder[key] and chance.random() < 0.85:
            holder = holder[key]
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = chance.choice(odd)
        return
    name = chance.choice([*arrays, *["nodes"] * 8, "steps", "target_starts"])
    array = arrays[name]
    if array.size and chance.random() < 0.7:
        bits = [0, 1, 2, 9, 11, 12, 29, 30, 31] if array.itemsize > 1 else range(8)
        words = array.reshape(-1).view(f"u{min(array.itemsize, 4)}")
        words[chance.randrange(len(words))] ^= 1 << chance.choice(bits)
    else:
        changes = [
            array[1:],
            array[:0],
            array[::-1],
            array.ravel(),
            array[None],
            array.astype("f4"),
        ]
        arrays[name] = chance.choice(changes)


def walk_every_path(tree, n_features, width):
    """Python's own indexing raises where a kernel would read out of bounds."""
    nodes, pending, n_visits = tree.nodes.tolist(), [0], 0
    while pending:
        (test, link), n_visits = nodes[pending.pop()], n_visits + 1
        assert n_visits <= len(nodes)
        if link < LEAF:
            assert test >> 9 < n_features
            pending += [link, link + 1]
        elif width:
            assert (
                len(tree.values[link - LEAF - MIXED]) == width
                if link & MIXED
                else link - LEAF < width
            )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["classifier", "regressor"])
@pytest.mark.parametrize("n_files", [160, pytest.param(800, marks=pytest.mark.slow)])
def test_a_fuzzed_file_with_a_right_checksum_is_refused_or_safe(name, n_files, tmp_path):
    rows, n_refused = mixed_frame()[0][:30], 0
    for seed in range(n_files):
        document, arrays = file.read(FIXTURES / f"format-1-{name}.distrf")
        damage(document, arrays, random.Random(seed))
        (tmp_path / "model").write_bytes(file.to_bytes(document, arrays))
        try:
            model = distrf.load(tmp_path / "model")
        except ModelFileError:
            n_refused += 1
            continue
        for tree in model.forest_.trees:
            walk_every_path(tree, model.n_features_in_, model.forest_.width)
        with contextlib.suppress(ValueError):  # a damaged name or parameter is reported on use
            assert len(model.predict(rows)) == len(rows)
            assert len(model.feature_importances_) == rows.shape[1]
            assert name == "classifier" or len(model.predict_quantiles(rows, 0.5)) == len(rows)
    assert 1 / 4 < n_refused / n_files < 7 / 8
