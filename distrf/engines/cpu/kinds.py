"""The kinds of task. Each has a builder of its own, so that a fit compiles only what it needs.

A kind is a class of `Limits`, whose `FIXED` fields are constants in compiled code. None may follow
from a table's shape. Each adds some seconds to warming the cache, so the rare tasks share two.
"""

from __future__ import annotations

from typing import ClassVar

from distrf.engines.cpu.gains import GINI, SQUARED_ERROR
from distrf.engines.cpu.records import Limits

_USUAL = {"quadratic": True, "constrained": False}
_PLAIN = _USUAL | {"plain": True, "several": False, "in_lanes": False}
_IN_LANES = _USUAL | {"plain": False, "several": True, "in_lanes": True}
_OTHER = {"plain": False, "in_lanes": False}


class PlainValues(Limits):
    FIXED: ClassVar = _PLAIN | {"criterion": SQUARED_ERROR, "classes": False, "one_value": True}


class PlainClasses(Limits):
    FIXED: ClassVar = _PLAIN | {"criterion": GINI, "classes": True, "one_value": False}


class OutputsInLanes(Limits):
    FIXED: ClassVar = _IN_LANES | {"one_value": False}


class OtherValues(Limits):
    FIXED: ClassVar = _OTHER | {"classes": False}


class OtherClasses(Limits):
    FIXED: ClassVar = _OTHER | {"classes": True, "one_value": False}


KINDS = PlainValues, PlainClasses, OutputsInLanes, OtherValues, OtherClasses


def narrowed(limits: Limits) -> Limits:
    """Return the limits as the kind that they are."""
    fields = limits._asdict().items()
    return next(kind(*limits) for kind in KINDS if kind.FIXED.items() <= fields)
