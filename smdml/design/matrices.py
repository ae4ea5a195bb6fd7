"""From factors' values to checked `Regressors`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from smdml.design.design import Recipe, Regressors
from smdml.design.inputs import check_finite
from smdml.design.layouts import Layout
from smdml.design.raw import RawData
from smdml.design.terms import TermColumns, Terms, check_size, group
from smdml.exceptions import SpecificationError

_CELLS = 2**16  # Alternatives are built together until they have about so many cells.

Values = Sequence[np.ndarray]  # One for each factor of a side.


def undefined(terms: Terms, values: Values) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the factors that have no value in some rows, with those rows; infinities raise."""
    for factor, value in zip(terms.factors, values, strict=True):
        if factor.levels is not None:
            if (value < 0).any():
                yield factor.name, value < 0
        elif not np.isfinite(value).all():
            check_finite(factor.name, value)
            yield factor.name, np.isnan(value).sum(axis=0) > 0


def right_sides(
    recipe: Recipe, raw: RawData, values: Sequence[Values]
) -> tuple[Regressors, dict[str, Regressors]]:
    """Return T and the further sides, given the values of their factors in that order."""
    if recipe.layout is not None:
        return _by_alternative(recipe.t, values[0], recipe.layout, raw), {}
    further = zip(recipe.extra.items(), values[1:], strict=True)
    extra = {key: single_index(side, own, len(raw), f"{key}_") for (key, side), own in further}
    return single_index(recipe.t, values[0], len(raw)), extra


def single_index(terms: Terms, values: Values, n: int, prefix: str = "") -> Regressors:
    """Return one index, with a parameter for each column."""
    names = tuple(prefix + name for name in terms.names)
    by_term = group((prefix + block.term, prefix + name) for name, block in terms.columns)
    return Regressors(terms.build(values, n)[None], np.arange(len(names))[None], names, by_term)


def is_by_alt(terms: Terms, block: TermColumns) -> bool:
    """Return whether a block has coefficients for each alternative."""
    return any(terms.factors[j].by_alt for j in block.factors)


def _by_alternative(terms: Terms, values: Values, layout: Layout, raw: RawData) -> Regressors:
    """Return an index for each alternative."""
    assert raw.available is not None
    positions, used, parameters = _slots(terms, layout)
    names, by_term = tuple(name for _, name in parameters), group(parameters)
    widest = max(by_term, key=lambda term: len(by_term[term]), default="")
    size = f"There are {len(used)} alternatives, and the largest term is {widest!r}"
    check_size(len(names), used.size * len(raw), size)
    if len(set(names)) < len(names):
        raise SpecificationError(f"Two parameters would have the same name, among {names}.")
    table, first = np.zeros((*used.shape, len(raw))), int(layout.constants)
    table[:, :first] = raw.available[:, None]
    starts = np.r_[0, np.count_nonzero(raw.available, axis=1).cumsum()]
    step = max(_CELLS * len(table) // max(starts[-1], 1), 1)
    for j in range(0, len(table), step):
        offered, part = raw.available[j : j + step], table[j : j + step, first:].swapaxes(0, 1)
        start, stop = starts[j], starts[j + len(offered)]
        columns = terms.build([value[..., start:stop] for value in values], stop - start)
        if stop - start == offered.size:
            part[:] = columns.reshape(part.shape)
        else:
            part[:, offered] = columns
    table[~used] = 0
    return Regressors(table, positions, names, by_term)


def _slots(terms: Terms, layout: Layout) -> tuple[np.ndarray, np.ndarray, list[tuple[str, str]]]:
    """Return each slot's position and whether it has one, (J, k); and terms and parameters."""
    every = list(range(len(layout.alternatives) - len(layout.lenders)))
    others = [j for j in every if j != layout.base]
    slots: list[tuple[str, str, list[int] | None]] = []
    if layout.constants:
        slots.append(("Intercept", "Intercept", others))
    for name, block in terms.columns:
        owners = (others if name in layout.shared else every) if is_by_alt(terms, block) else None
        for j in block.factors:
            name = name.replace(terms.factors[j].name, terms.factors[j].label)
        slots.append((block.term, name, owners))
    positions = np.full((len(every), len(slots)), -1)
    parameters: list[tuple[str, str]] = []
    for s, (term, name, owners) in enumerate(slots):
        if owners is None:
            positions[:, s] = len(parameters)
            parameters.append((term, name))
        else:
            positions[owners, s] = len(parameters) + np.arange(len(owners))
            parameters += [(term, f"{name}[{layout.alternatives[j]}]") for j in owners]
    positions = positions[layout.owners]
    return np.maximum(positions, 0), positions >= 0, parameters
