"""Class labels to and from JSON. docs/model-file.md describes the format.

Text, numbers and booleans are themselves, and a tuple is a list. Any other label is an object that
names its type.
"""

from __future__ import annotations

import datetime as dt
import decimal
import fractions
import re
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distrf.table.arrays import HostArray

_NUMPY_KINDS = "biufmMOSU"


def encode_classes(classes: HostArray) -> dict[str, Any]:
    """Return one output's dtype and labels. A pickle holds this; a file needs `classes_as_json`."""
    if classes.dtype.kind in "mM":
        values = classes.view(np.int64).tolist()
    elif classes.dtype.kind == "S":
        values = [label.decode("latin-1") for label in classes.tolist()]
    else:
        values = classes.tolist()
    return {"dtype": classes.dtype.str, "values": values}


def classes_as_json(encoded: dict[str, Any]) -> dict[str, Any]:
    """Typed labels get a key of their own, so that a release that lacks them refuses the file."""
    if np.dtype(encoded["dtype"]).kind not in _NUMPY_KINDS:
        raise _refusal(encoded["values"][0], f"of dtype {encoded['dtype']}")
    values = [*map(encode_label, encoded["values"])]
    return {"dtype": encoded["dtype"], "typed" if _has_types(values) else "values": values}


def decode_classes(encoded: dict[str, Any]) -> HostArray:
    """Take the result of `encode_classes` or of `classes_as_json`."""
    dtype, values = np.dtype(encoded["dtype"]), encoded.get("typed") or encoded["values"]
    if dtype.kind not in _NUMPY_KINDS:
        raise ValueError(f"labels cannot be of dtype {dtype}")
    if dtype.kind == "S":
        values = [label.encode("latin-1") for label in values]
    return np.fromiter(map(decode_label, values), dtype, len(values))


def encode_label(label: Any) -> Any:
    """Return JSON that `decode_label` turns into an equal label, or raise TypeError."""
    for name, codec in _CODECS.items():
        if type(label) is codec.type:  # a subclass would come back as something else
            return {"type": name, "value": codec.encode(label)}
    if isinstance(label, np.generic) and label.dtype.kind in "biufS":
        return encode_label(label.item())
    if isinstance(label, tuple):
        return [*map(encode_label, label)]
    if label is None or isinstance(label, str | int | float):
        return label
    raise _refusal(label, f"of type {type(label).__name__}")


def decode_label(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return tuple(map(decode_label, encoded))
    if not isinstance(encoded, dict):
        return encoded
    if encoded["type"] not in _CODECS:
        raise ValueError(f"it has labels of type {encoded['type']!r}, which need a later distrf")
    return _CODECS[encoded["type"]].decode(*encoded["value"])


def _has_types(encoded: Any) -> bool:
    return any(map(_has_types, encoded)) if isinstance(encoded, list) else isinstance(encoded, dict)


def _refusal(label: object, fault: str) -> TypeError:
    return TypeError(
        f"A model file cannot hold the label {label!r}, {fault}. Use text, numbers or dates for "
        "labels, or pickle the model."
    )


def _encode_zone(label: dt.datetime | dt.time) -> str | float | None:
    """Return a zone's IANA name, or a fixed offset in seconds, or None for no zone."""
    zone = label.tzinfo
    if zone is None:
        return None
    if (offset := zone.utcoffset(None)) is not None and not isinstance(zone, zoneinfo.ZoneInfo):
        return offset.total_seconds()
    # zoneinfo, pytz and dateutil each keep the name in their own way.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or re.sub(r".*zoneinfo[/\\]", "", getattr(zone, "_filename", ""))
    try:
        return zoneinfo.ZoneInfo(name).key
    except (KeyError, OSError, ValueError):
        raise _refusal(label, "whose zone has no IANA name or fixed offset") from None


def _decode_zone(encoded: str | float | None) -> dt.tzinfo | None:
    if isinstance(encoded, str):
        try:
            return zoneinfo.ZoneInfo(encoded)
        except (KeyError, OSError):
            raise ValueError(f"this host does not know its labels' time zone, {encoded}") from None
    return None if encoded is None else dt.timezone(dt.timedelta(seconds=encoded))


def _encode_clock(label: dt.datetime | dt.time) -> list[Any]:
    """The wall clock's reading, its zone, and which of a repeated hour's two readings it is."""
    fold = label.fold
    if isinstance(label, dt.datetime) and label.tzinfo:  # pytz marks that in the zone instead
        first = label.replace(tzinfo=_decode_zone(_encode_zone(label)), fold=0)
        fold = int(first.utcoffset() != label.utcoffset())
    return [label.replace(tzinfo=None).isoformat(), _encode_zone(label), fold]


def _clock_decoder(kind: type[dt.datetime | dt.time]) -> Callable[..., Any]:
    def decode(text: str, zone: str | float | None, fold: int) -> Any:
        return kind.fromisoformat(text).replace(tzinfo=_decode_zone(zone), fold=fold)

    return decode


def _ticks(label: np.datetime64 | np.timedelta64) -> list[Any]:
    return [int(label.astype(np.int64)), *np.datetime_data(label.dtype)]


def _decode_timestamp(ticks: int, unit: Any, step: int, zone: str | float | None) -> Any:
    instant = pd.Timestamp(np.datetime64(ticks, (unit, step)))
    return instant if zone is None else instant.tz_localize("UTC").tz_convert(_decode_zone(zone))


class _Codec(NamedTuple):
    type: type
    encode: Callable[[Any], list[Any]]
    decode: Callable[..., Any]  # takes the items of that list


_CODECS = {
    "bytes": _Codec(bytes, lambda own: [own.hex()], bytes.fromhex),
    "decimal": _Codec(decimal.Decimal, lambda own: [str(own)], decimal.Decimal),
    "fraction": _Codec(
        fractions.Fraction,
        lambda own: [own.numerator, own.denominator],
        lambda top, bottom: fractions.Fraction(top, bottom),
    ),
    "uuid": _Codec(uuid.UUID, lambda own: [str(own)], uuid.UUID),
    "date": _Codec(dt.date, lambda own: [own.isoformat()], dt.date.fromisoformat),
    "time": _Codec(dt.time, _encode_clock, _clock_decoder(dt.time)),
    "datetime": _Codec(dt.datetime, _encode_clock, _clock_decoder(dt.datetime)),
    "timedelta": _Codec(
        dt.timedelta, lambda own: [own.days, own.seconds, own.microseconds], dt.timedelta
    ),
    "numpy.longdouble": _Codec(np.longdouble, lambda own: [str(own)], np.longdouble),
    "numpy.datetime64": _Codec(np.datetime64, _ticks, lambda n, *unit: np.datetime64(n, unit)),
    "numpy.timedelta64": _Codec(np.timedelta64, _ticks, lambda n, *unit: np.timedelta64(n, unit)),
    "pandas.Timestamp": _Codec(
        pd.Timestamp, lambda own: [*_ticks(own.asm8), _encode_zone(own)], _decode_timestamp
    ),
    "pandas.Timedelta": _Codec(
        pd.Timedelta,
        lambda own: _ticks(own.asm8),
        lambda n, *unit: pd.Timedelta(np.timedelta64(n, unit)),
    ),
    "pandas.Period": _Codec(
        pd.Period,
        lambda own: [own.ordinal, own.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    "pandas.Interval": _Codec(
        pd.Interval,
        lambda own: [encode_label(own.left), encode_label(own.right), own.closed],
        lambda left, right, closed: pd.Interval(decode_label(left), decode_label(right), closed),
    ),
}
