"""Argument checks whose errors name the parameter, the expected values and the received value."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def validate_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float if it is finite and in `[low, high]`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"`{name}` must be a finite number. Received: {name}={value!r}")
    if not low <= float(value) <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"`{name}` must be {bounds}. Received: {name}={value!r}")
    return float(value)


def validate_positive(name: str, value: Any, high: float = math.inf) -> float:
    """Return `value` as a float if it is finite and in `(0, high]`."""
    if validate_number(name, value) <= 0:
        raise ValueError(f"`{name}` must be above 0. Received: {name}={value!r}")
    return validate_number(name, value, 0, high)


def validate_integer(name: str, value: Any, low: int = 1) -> int:
    """Return `value` as an int if it is an integer of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"`{name}` must be an integer of at least {low}. Received: {name}={value!r}")
    return int(value)


def validate_range(name: str, value: Any, high: float = math.inf) -> tuple[float, float]:
    """Return a positive `(low, high)` range. A single number sets both bounds."""
    bounds = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(bounds) != 2 or validate_positive(name, bounds[0], high) > validate_positive(
        name, bounds[1], high
    ):
        raise ValueError(
            f"`{name}` must be a number or a pair (low, high) with low <= high. Received: {name}={value!r}"
        )
    return float(bounds[0]), float(bounds[1])


def validate_choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value` if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(options)}. Received: {name}={value!r}")
    return value
