"""Predictions of a classical fit with their standard errors, as statsmodels' ``get_prediction``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from smdml.design import NewData, new_design
from smdml.design.arrays import with_endogenous
from smdml.design.columns import ArrayLike, ColumnLike
from smdml.design.inputs import WEIGHTS, Inputs
from smdml.exceptions import DataError, SpecificationError
from smdml.likelihood.quantity import Target, target_gradient
from smdml.numerics import join_chunks, own_threads
from smdml.results.hypotheses import Array, critical_value
from smdml.results.record import Record
from smdml.targets.context import chosen_outcome
from smdml.targets.instruments import require_strength
from smdml.targets.outcomes import outcome


@dataclass(frozen=True)
class Prediction:
    """Predictions and their standard errors: (n,), or (n, q) for an outcome with q `labels`.

    Attributes
    ----------
    predicted, se
        Also under statsmodels' other names, `predicted_mean` and `se_mean`.
    row_labels, labels
    df
        The degrees of freedom of intervals; infinite for the normal.
    var_resid
        In least squares, the variance of a new outcome around its mean.
    link
        Where the mean rises with one index: the mean at so many standard errors of that index.
    """

    predicted: Array
    se: Array
    row_labels: pd.Index
    labels: Sequence[str]
    df: float
    var_resid: float | None = None
    link: _Link | None = field(default=None, repr=False)

    @property
    def predicted_mean(self) -> Array:
        return self.predicted

    @property
    def se_mean(self) -> Array:
        return self.se

    @property
    def var_pred(self) -> Array:
        """The variance of each prediction."""
        return self.se**2

    @property
    def se_obs(self) -> Array:
        """The standard error of a new outcome, in least squares."""
        if self.var_resid is None:
            raise SpecificationError("Only ols has an interval for a new outcome.")
        return np.sqrt(self.se**2 + self.var_resid)

    @property
    def tvalues(self) -> Array:
        return self.predicted / np.where(self.se > 0, self.se, np.nan)

    @property
    def pvalues(self) -> Array:
        return 2 * stats.t.sf(np.abs(self.tvalues), self.df)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return the intervals, with their two ends last; if `obs`, for a new outcome."""
        if not isinstance(obs, bool | np.bool_):
            raise SpecificationError("Write conf_int(alpha=...): its first argument is obs.")
        reach = critical_value(alpha, self.df, None)
        if self.link is not None and not obs:
            return np.stack([self.link(-reach), self.link(reach)], -1)
        half = reach * (self.se_obs if obs else self.se)
        return np.stack([self.predicted - half, self.predicted + half], -1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predictions and their intervals, under statsmodels' names for the columns."""
        parts = [self.predicted, self.se, *np.moveaxis(self.conf_int(alpha=alpha), -1, 0)]
        names = ["predicted", "se", "ci_lower", "ci_upper"]
        if self.var_resid is not None:
            parts += [*self.conf_int(True, alpha).T]
            names = [
                "mean",
                "mean_se",
                "mean_ci_lower",
                "mean_ci_upper",
                "obs_ci_lower",
                "obs_ci_upper",
            ]
        rows = self.row_labels
        if self.labels:
            rows = pd.MultiIndex.from_product([rows.to_flat_index(), self.labels])
        return pd.DataFrame(np.stack([part.ravel() for part in parts], 1), rows, names)


@dataclass(frozen=True)
class _Link:
    """A mean `f` of one index, whose interval stays within the mean's range.

    `step` (p, m) is the change in `theta` that raises each row's index by its standard error.
    """

    f: Target
    theta: Tensor
    step: Tensor
    new: NewData

    def __call__(self, reach: float) -> Array:
        moved = self.theta[:, None] + reach * self.step
        return self.new.expand(self.f(moved, slice(None)).numpy())[0]


@own_threads()
def get_prediction(
    record: Record,
    exog: ArrayLike | None = None,
    which: str | None = None,
    *,
    average: bool = False,
    agg_weights: ColumnLike | None = None,
    **inputs: Any,
) -> Prediction:
    """Return `predict` with standard errors and intervals, by the delta method.

    The interval of a mean that rises with one index is that of the index, transformed. With
    `average`, the one prediction is the mean over the rows, weighted by any `agg_weights`. The
    other arguments are those of `predict`.
    """
    if record.has_w or record.model.design.recipe.absorbed:
        cause = "theta(W)" if record.has_w else "fixed effect"
        raise SpecificationError(
            f"One row's {cause} has no valid interval, and so neither has its prediction. Use "
            "margins() for the average of a group, or predict() for the values alone."
        )
    if agg_weights is not None and not average:
        raise SpecificationError("agg_weights= needs average=True.")
    if record.model.design.first_stage:
        record.model.design.require_data()
        require_strength(record)
    exog = with_endogenous(exog, inputs.pop("endogenous", None))
    arrays: dict[str, Any] = {
        key: inputs.pop(key) for key in ("w", "avail", "instruments") if key in inputs
    }
    chosen, given = chosen_outcome(record.model, which, inputs)
    new = _rows(record, exog, arrays, given if exog is None else {**chosen.inputs, **given})
    likelihood, found = record.model.likelihood_of(new.design), record.fit.coefficients
    f, size, covariance = outcome(likelihood, chosen.method), len(new.design), found.covariance

    def evaluate(rows: slice) -> Tensor:
        theta = found.value[:, None].expand(-1, size)[:, rows]
        value, gradient = target_gradient(f, theta, rows)
        return torch.cat([value[:, None], gradient], 1)

    both = join_chunks(evaluate, size, len(covariance) * (len(chosen.labels) or 1))
    if average:
        both = both @ _shares(new, agg_weights)[:, None]
    value, pulled = both[:, 0], covariance @ both[:, 1:]
    error = (pulled * both[:, 1:]).sum(1).clamp_min(0).sqrt()
    parts = [x.numpy() if average else new.expand(x.numpy()) for x in (value, error)]
    predicted, se = (x.T if chosen.labels else x[0] for x in parts)
    link = None
    if chosen.method == "mean" and not average and not both[:, 1 + _main(record) :].any():
        link = _Link(f, found.value, pulled[0] / error.clamp_min(1e-300), new)
    rows = pd.Index(["average"]) if average else new.index
    return Prediction(predicted, se, rows, chosen.labels, record.degrees_of_freedom, None, link)


def _main(record: Record) -> int:
    """Return how many parameters the first index has."""
    return len(record.model.design.regressors.names)


def _rows(
    record: Record, exog: ArrayLike | None, arrays: Mapping[str, Any], given: Inputs
) -> NewData:
    if exog is None and not arrays:
        design = record.design.with_inputs(given)
        return NewData(design, design.index, np.ones(len(design), bool))
    if exog is None:
        raise SpecificationError(f"{next(iter(arrays))}= needs the new rows in exog.")
    new = new_design(record.model.design, exog, inputs=given, **arrays)
    if not len(new.design):
        raise DataError("No row of the new data is complete.")
    return new


def _shares(new: NewData, weights: ColumnLike | None) -> Tensor:
    """Return each complete row's share in the average."""
    source = new.design.raw.source
    values = WEIGHTS.values(
        source.fetch(1 if weights is None else weights, "agg_weights").complete()
    )
    if not values.any():
        raise DataError("agg_weights are all zero.")
    return torch.from_numpy(values / values.sum())
