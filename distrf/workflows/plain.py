"""Results as values that JSON can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become None. What else it lacks becomes text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if getattr(value, "dtype", None) is not None and value.dtype.kind in "biuf":
        value = value.tolist()
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
