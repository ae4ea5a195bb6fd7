"""Outcomes and θ(W), on the fitted rows or on new ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from smdml.design import new_design, new_w
from smdml.numerics import own_threads
from smdml.targets.outcomes import outcome_at

if TYPE_CHECKING:
    from smdml.results.fitted import Results


@own_threads()
def predict(
    self: Results,
    exog: Any = None,
    which: str | None = None,
    w: Any = None,
    avail: Any = None,
    offset: Any = None,
    exposure: Any = None,
    left: Any = None,
    right: Any = None,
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
    offset, exposure, left, right
        Values for the new rows, in place of the columns that the model names.
    """
    chosen, design = self._outcome(which), self.model.design
    columns = {"offset": offset, "exposure": exposure, "left": left, "right": right}
    if exog is None:
        design.require_data()
    if exog is None and all(given is None for given in (w, avail, *columns.values())):
        likelihood, index = self.fit.likelihood, design.index
        values = outcome_at(likelihood, chosen.method, likelihood.indices(self.fit.theta)).numpy()
    else:
        data = design.frame if exog is None else exog
        new = new_design(design, data, w, avail=avail, columns=columns)
        index, known = new.index, torch.zeros(len(chosen.labels) or 1, 0)
        if len(new.design):
            likelihood = self._likelihood_of(new.design)
            eta = likelihood.indices(self._theta_at(new.design))
            known = outcome_at(likelihood, chosen.method, eta)
        values = new.expand(known.numpy())
    if chosen.labels:
        return pd.DataFrame(values.T, index, list(chosen.labels), copy=True)
    return pd.Series(values[0], index, copy=True)


def predict_theta(self: Results, new_data: Any) -> pd.DataFrame:
    """Return θ(W) from the trained networks, for the characteristics in `new_data`."""
    new = new_w(self.model.design, new_data)
    known = self._theta_at(new.design) if len(new.design) else torch.zeros(len(self._names), 0)
    return pd.DataFrame(new.expand(known.numpy()).T, new.index, self._names)
