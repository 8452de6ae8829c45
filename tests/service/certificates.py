"""Dask's settings for TLS."""

import dask
import yaml


def settings(certificates, role):
    return dask.config.set(flat(yaml.safe_load((certificates / f"{role}.yaml").read_text())))


def flat(tree, path=""):
    if not isinstance(tree, dict):
        return {path[1:]: tree}
    return {k: v for key in tree for k, v in flat(tree[key], f"{path}.{key}").items()}
