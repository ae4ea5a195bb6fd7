"""The keywords ``constant``, ``fixed`` and ``bounds``, read into constraints on θ."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import TypeVar

import numpy as np

from smdml.design import Parameters
from smdml.exceptions import SpecificationError
from smdml.likelihood.constraints import Constraints

T = TypeVar("T")
Bounds = Mapping[str, tuple[float | None, float | None]]


def restrict(
    parameters: Parameters,
    own: Constraints,
    constant: str | Iterable[str] | None,
    fixed: Mapping[str, float] | None,
    bounds: Bounds | None,
) -> Constraints:
    """Return the model's `own` constraints, narrowed by the user's keywords."""
    low, high, is_constant = own.low.copy(), own.high.copy(), own.constant.copy()
    if constant is not None:
        is_constant[:] = False
        for name in [constant] if isinstance(constant, str) else constant:
            is_constant[parameters.find(name, "constant")] = True
    is_constant[list(parameters.hidden)] = own.constant[list(parameters.hidden)]
    limits = [(name, "bounds", _interval(name, pair)) for name, pair in _items(bounds, "bounds")]
    limits += [(name, "fixed", _point(name, value)) for name, value in _items(fixed, "fixed")]
    for name, keyword, (lower, upper) in limits:
        for k in parameters.find(name, keyword):
            if lower > high[k] or upper < low[k]:
                raise SpecificationError(
                    f"{keyword} puts {parameters.names[k]!r} outside its range, from {low[k]:g} "
                    f"to {high[k]:g}."
                )
            low[k], high[k] = max(low[k], lower), min(high[k], upper)
    _check_order(parameters.names, own.ordered, low, high)
    return Constraints(low, high, is_constant, own.ordered)


def _items(given: Mapping[str, T] | None, keyword: str) -> list[tuple[str, T]]:
    if given is None:
        return []
    if not hasattr(given, "items"):
        raise SpecificationError(f"{keyword} must be a dict by parameter name, not {given!r}.")
    return list(given.items())


def _point(name: str, value: float) -> tuple[float, float]:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise SpecificationError(f"fixed[{name!r}] must be a finite number, not {value!r}.")
    return float(value), float(value)


def _interval(name: str, pair: tuple[float | None, float | None]) -> tuple[float, float]:
    try:
        low, high = pair
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high and low < np.inf and high > -np.inf):
        raise SpecificationError(
            f"bounds[{name!r}] must be (low, high), with low not above high and None for an open "
            f"end, not {pair!r}."
        )
    return low, high


def _check_order(
    names: list[str], ordered: Sequence[int], low: np.ndarray, high: np.ndarray
) -> None:
    for at, first in enumerate(ordered):
        for later in ordered[at + 1 :]:
            if low[first] >= high[later]:
                raise SpecificationError(
                    f"{names[first]} must lie below {names[later]}, which fixed= or bounds= "
                    "rules out."
                )
