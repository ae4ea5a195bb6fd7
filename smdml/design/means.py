"""Mundlak's device: a unit's means of its regressors and characteristics, as further columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from smdml.design.design import Design, Regressors
from smdml.design.inputs import FREQ_WEIGHTS, MUNDLAK
from smdml.exceptions import DataError

#: A mean is left out if the columns before it leave less than this share of its variance.
_COLLINEAR = 1e-10


def with_means(design: Design) -> Design:
    """Add the means of the columns that vary within a unit, unless they are collinear."""
    if MUNDLAK.name not in design.columns:
        return design
    averaged = {}
    for key, side in _sides(design).items():
        means = _means(design, side)
        averaged[key] = tuple(_informative(side, means, _offered(design, side)))
    if not any(averaged.values()):
        raise DataError(
            f"Nothing varies within the units of {design.raw.keywords[MUNDLAK.name].name!r}, or no "
            "mean differs between them, so mundlak= adds nothing. Check that it names the unit."
        )
    return with_means_of(replace(design, recipe=replace(design.recipe, averaged=averaged)), design)


def with_means_of(new: Design, fitted: Design) -> Design:
    """Add to `new` rows the means that the recipe lists. A unit that was `fitted` keeps its own."""
    if not new.recipe.averaged:
        return new
    sides, known = _sides(new), None
    if fitted.recipe.averaged and len(fitted) and len(new):
        known = same_unit(fitted, new, MUNDLAK.name)
    for key, side in sides.items():
        names = new.recipe.averaged[key]
        slots = [side.owners[name] for name in names]
        prefix = f"{key}_" if key in new.extra else ""
        labels = tuple(f"{prefix}mean[{name.removeprefix(prefix)}]" for name in names)
        values = _means(new, replace(side, values=side.values[:, slots]))
        if known is not None and names:
            own = _sides(fitted)[key].values[:, -len(names) :]
            values[: len(own)] = np.where(known >= 0, own[..., known], values[: len(own)])
            values *= _offered(new, side)[:, None]
        positions = np.tile(np.arange(len(names)), (len(values), 1))
        sides[key] = side.joined(Regressors(values, positions, labels, {x: (x,) for x in labels}))
    w = sides.pop("|").values[0] if "|" in sides else None
    return replace(new, regressors=sides.pop(""), extra=sides, w=w)


def same_unit(fitted: Design, new: Design, key: str) -> np.ndarray:
    """Return, for each `new` row, a `fitted` row with the same label in the input `key`, or −1."""
    old, given = (design.raw.keywords[key].merged().series() for design in (fitted, new))
    first = np.flatnonzero(~old.duplicated())
    found = pd.Index(old.iloc[first].astype(object)).get_indexer(given.astype(object))
    return np.where(found >= 0, first[found], -1)


def _sides(design: Design) -> dict[str, Regressors]:
    sides = {"": design.regressors, **design.extra}
    if design.w is None:
        return sides
    names = design.w_names[: len(design.w)]
    return sides | {"|": Regressors(design.w[None], np.arange(len(names))[None], names, {})}


def _offered(design: Design, side: Regressors) -> np.ndarray:
    """Return 1 where an index exists, (r, n): on choice data, for an available alternative."""
    is_choice = design.available is not None and len(side.values) > 1
    return np.ones((1, len(design))) if not is_choice else np.asarray(design.available, float)


def _means(design: Design, side: Regressors) -> np.ndarray:
    """Return each slot's mean within the row's unit, by alternative: (r, k, n)."""
    units, means = design.columns[MUNDLAK.name], np.zeros_like(side.values)
    for j, offered in enumerate(_offered(design, side)):
        counts = offered * design.columns.get(FREQ_WEIGHTS.name, 1)
        sizes = np.bincount(units, counts).clip(1)
        for s, values in enumerate(side.values[j]):
            means[j, s] = (np.bincount(units, values * counts) / sizes)[units] * offered
    return means


def _informative(side: Regressors, means: np.ndarray, offered: np.ndarray) -> Iterator[str]:
    """Yield the columns whose mean is no combination of a constant, the columns and other means."""
    cells, size = offered > 0, means.shape[1]
    both = np.concatenate([side.values, means], 1)
    both = both - (both.sum(2) / offered.sum(1, keepdims=True).clip(1))[..., None]
    columns = both.transpose(1, 0, 2)[:, cells]
    left = columns @ columns.T
    totals = np.tile(left.diagonal()[:size], 2)
    for k in range(2 * size):
        if left[k, k] > _COLLINEAR * totals[k] > 0:
            left = left - np.outer(left[k], left[k]) / left[k, k]
            # A slot with a parameter for each alternative has no one coefficient to pair with.
            if k >= size and not np.ptp(side.positions[:, k - size]):
                yield side.names[side.positions[0, k - size]]
