"""Trees as the lists of edges from which engines find path-dependent SHAP values.

A *player* is a column, with all its views. Along a path it has a *share*, the part of the weight
that passes its splits, and a row *follows* it (1) or not (0). For t in [0, 1] its factor is
`share + t * (follows - share)`. A leaf gives a player its value, times `follows - share`, times the
integral of the product of the other players' factors. That product is a polynomial, so a few
Gauss-Legendre points give the integral exactly, at any depth.

An edge changes one factor, from `old` to `new`. So one walk serves all leaves. Going down, it keeps
the product of all the factors. Coming up, it adds the leaves' values times their products, and
credits the edge's player with the integral of that sum times::

    (follows * old_share - old_follows * share) / (new * old)
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distrf.table.arrays import HostArray

# A tree's edges are listed with parents first and left before right, after one for its root.
# `parent` and `previous` are places in that list.
EDGE = np.dtype(
    [
        ("share", "f8"),
        ("test", "u4"),  # of the split above it
        ("player", "u4"),
        ("level", "u4"),
        ("parent", "u4"),
        ("previous", "u4"),  # the player's last edge above it, or the root's
        ("node", "u4"),
        ("is_right", "u4"),
        ("is_leaf", "u4"),
    ],
    align=True,
)


class Edges(NamedTuple):
    """Of some trees, end to end."""

    edges: HostArray
    starts: HostArray  # (n_trees + 1,) int64
    values: HostArray  # (width or 1, n_edges) float64: what a leaf adds to a prediction
    points: HostArray  # (2, n_points): each point in (0, 1), and its weight
    n_levels: int  # with the root's


def quadrature(most_players: int) -> HostArray:
    """Return the points that are exact for paths with this many distinct players."""
    points, weights = np.polynomial.legendre.leggauss(max(1, (most_players + 1) // 2))
    return np.stack([points + 1, weights]) / 2
