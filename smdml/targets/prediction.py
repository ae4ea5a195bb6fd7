"""Outcomes and θ(W), on the fitted rows or on new ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design import Design, new_design, new_w
from smdml.design.absorption import largest_first
from smdml.design.arrays import with_endogenous
from smdml.design.columns import ArrayLike, ColumnLike
from smdml.design.inputs import OFFSET
from smdml.design.means import same_unit
from smdml.design.wording import count, listing
from smdml.exceptions import DataError
from smdml.likelihood.control import ControlFunction
from smdml.numerics import own_threads
from smdml.targets.context import Context, Structure, chosen_outcome


def predict(
    context: Context,
    exog: ArrayLike | None = None,
    which: str | None = None,
    w: ArrayLike | None = None,
    avail: ArrayLike | None = None,
    **inputs: ColumnLike | None,
) -> pd.Series | pd.DataFrame:
    """Predict an outcome, under the data's index; a row with a missing value gets NaN.

    Parameters
    ----------
    exog
        New data. By default the fitted rows, each with its θ(W) from out of fold.
    which
        One of ``model.outcomes``; by default the first.
    w, avail
        The new rows' W and availability, for a model built from arrays.
    **inputs
        Values in place of the columns that the model names, such as ``exposure=`` or ``left=``.
        A Weibull's survival and hazard are at ``time=``, by default each row's own.
        A model built from arrays takes the new rows' ``endogenous=`` and ``instruments=``.
    """

    def theta(new: Design | None) -> Tensor:
        return context.fit.theta if new is None else theta_at(context, new)

    return predicted(context.model, theta, exog, which, w, avail, inputs)


@own_threads()
def predicted(
    model: Structure,
    theta: Callable[[Design | None], Tensor],
    exog: ArrayLike | None,
    which: str | None,
    w: ArrayLike | None,
    avail: ArrayLike | None,
    given: Mapping[str, ColumnLike | None],
) -> pd.Series | pd.DataFrame:
    """Return `predict` for any `theta`, a function of the new design or of None for the fitted."""
    given = dict(given)
    exog = with_endogenous(exog, given.pop("endogenous", None))
    instruments = given.pop("instruments", None)
    (chosen, inputs), design = chosen_outcome(model, which, given), model.design
    if exog is None:
        design.require_data()
    # A conditional likelihood estimates no effects, and so has none to add but a first stage's.
    known_effects = model.likelihood.estimates_effects or design.first_stage
    factors = design.recipe.absorbed if known_effects else {}
    if exog is None and w is None and avail is None:
        likelihood, index = model.likelihood_of(design.with_inputs(inputs)), design.index
        likelihood = model.likelihood.with_effects(likelihood, theta(None))
        values = likelihood.outcome(chosen.method, theta(None)).numpy()
    else:
        data, inputs = design.frame if exog is None else exog, {**chosen.inputs, **inputs}
        new = new_design(
            design, data, w, avail=avail, inputs=inputs, labels=factors, instruments=instruments
        )
        index, known, rows = new.index, torch.zeros(len(chosen.labels) or 1, 0), new.design
        if len(rows):
            rows = _with_effects(model, theta, rows) if factors else rows
            known = model.likelihood_of(rows).outcome(chosen.method, theta(rows))
        values = new.expand(known.numpy())
    if chosen.labels:
        return pd.DataFrame(values.T, index, list(chosen.labels), copy=True)
    return pd.Series(values[0], index, copy=True)


def _with_effects(model: Structure, theta: Callable[[Design], Tensor], new: Design) -> Design:
    """Add to the `new` rows' offset the absorbed effects of their levels."""
    if not len(fitted := model.design):
        raise DataError("Predictions need the absorbed effects, which remove_data() has removed.")
    rows = np.stack([same_unit(fitted, new, key) for key in fitted.recipe.absorbed])
    for key, own in zip(fitted.recipe.absorbed, rows, strict=True):
        if (own < 0).any():
            column = new.raw.keywords[key].take(own < 0)
            raise DataError(
                f"{column.name!r} holds {listing(column.categories()[1])} in {count(len(column))}. "
                "The fit never saw such a level, or dropped it, so its effect is unknown. Leave "
                "those rows out. To predict for new units, fit mundlak= instead."
            )
    at = theta(fitted), torch.from_numpy(rows[largest_first(fitted.factors)])
    if stage := new.first_stage:
        first = cast(ControlFunction, model.likelihood).first
        within = stage.endogenous - np.stack([own.effects_at(*at).numpy() for own in first])
        new = replace(new, first_stage=replace(stage, endogenous=within))
    if not model.likelihood.estimates_effects:
        return new
    offset = new.columns.get(OFFSET.name, 0) + model.likelihood.effects_at(*at).numpy()
    return replace(new, columns=new.columns | {OFFSET.name: offset})


def predict_theta(context: Context, new_data: ArrayLike) -> pd.DataFrame:
    """Return θ(W) from the trained networks, for the characteristics in `new_data`."""
    new = new_w(context.model.design, new_data)
    known = theta_at(context, new.design) if len(new.design) else torch.zeros(len(context.names), 0)
    return pd.DataFrame(new.expand(known.numpy()).T, new.index, context.names).loc[:, context.shown]


def theta_at(context: Context, design: Design) -> Tensor:
    """Return θ (p, n) on the rows of any design, from all the networks."""
    w = torch.zeros(0, len(design)) if design.w is None else torch.tensor(design.w)
    return context.fit.theta_at(w)
