"""Divide the columns between the outcome's equation and the first stage."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from smdml.design.design import Design, FirstStage, Regressors
from smdml.design.matrices import Values, right_sides


def staged(design: Design, values: Values, with_means: Callable[[Design], Design]) -> Design:
    """Add the first stage, given the `values` of the instruments' factors.

    Both stages hold the unit's means of all columns, so `with_means` sees them side by side.
    """
    recipe = design.recipe
    assert recipe.instruments is not None
    layout = recipe.layout and replace(recipe.layout, constants=False)
    alone = replace(recipe, t=recipe.instruments.terms, extra={}, layout=layout)
    excluded = right_sides(alone, design.raw, [values])[0]
    design = with_means(replace(design, regressors=design.regressors.joined(excluded)))
    every = design.regressors
    is_endogenous = slots_of(every, recipe.instruments.endogenous)
    first = every.slots(~is_endogenous)
    if design.available is not None:
        first = _constants(design).joined(first.slots(~slots_of(first, ["Intercept"])))
    names = _slot_names(design, is_endogenous)
    stage = FirstStage(first, every.values[:, is_endogenous], names, excluded.names)
    regressors = every.slots(~slots_of(every, excluded.terms))
    return replace(design, regressors=regressors, first_stage=stage)


def slots_of(side: Regressors, terms: Collection[str]) -> np.ndarray:
    """Return a mask (k,) of the slots that belong to some `terms`."""
    owners = side.owners
    slots = [owners[name] for term in terms for name in side.terms.get(term, ())]
    return np.isin(np.arange(side.values.shape[1]), slots)


def _slot_names(design: Design, marked: np.ndarray) -> tuple[str, ...]:
    """Name some slots; one with a coefficient for each alternative goes by its column."""
    side, names = design.regressors, []
    for positions in side.positions.T[marked]:
        name = side.names[positions.max()]
        suffix = f"[{design.alternatives[positions.argmax()]}]" if np.ptp(positions) else ""
        names.append(name.removesuffix(suffix))
    return tuple(names)


def _constants(design: Design) -> Regressors:
    """Return a constant for each alternative. A first stage is in levels, so none is the base."""
    names = tuple(f"Intercept[{label}]" for label in design.alternatives)
    values = np.asarray(design.available, float)[:, None]
    return Regressors(values, np.arange(len(names))[:, None], names, {"Intercept": names})
