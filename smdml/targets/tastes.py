"""The distribution of tastes: in the population, and for each person given their choices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design import new_design
from smdml.design.columns import ArrayLike, ColumnLike
from smdml.design.inputs import PANEL
from smdml.design.means import same_unit
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, SpecificationError
from smdml.findings import Finding
from smdml.inference.statistic import Statistic
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.quantity import Hinted
from smdml.numerics import own_threads
from smdml.targets.context import Context, Quantities, chosen_outcome
from smdml.targets.groups import Grouping, Groups
from smdml.targets.prediction import predict

#: Below this z a variance may be zero, where its root has no valid standard error.
_LEAST_Z = 1.96


def tastes(context: Context, by: Groups = None) -> Quantities:
    """Return the mean and the standard deviation of each coefficient, over people.

    Both count what W explains and what it does not. With W, ``explained[x]`` is the share of the
    variance that is between values of W. In WTP space these are of the willingness to pay.
    `by` takes groups, as in `by`.
    """
    own, grouping = _mixed(context).tastes, Grouping.of(context, by)
    size, centre = len(own.names), own.moments(context.fit.coefficients.value[None])[0]

    def moments(theta: Tensor, rows: slice | Tensor) -> Tensor:
        means, variances = own.moments(theta.T)
        return torch.cat([means - centre, (means - centre).square(), variances], 1).T

    def parts(value: Tensor) -> Tensor:
        first, second, within = value.view(3, size, -1)
        between = (second - first.square()).where(_follows_w(context)[:, None], 0)
        return torch.cat([first + centre.T, between, within]).ravel()

    found = grouping.over_people(Hinted(moments, curved=True)).map(parts)
    _, between, within = found.value.view(3, size, -1)
    unclear = (within == 0) & (between < _LEAST_Z * found.error.view(3, size, -1)[1])
    clear, spread = ~unclear.any(1), (within + between > 0).all(1)
    kept = torch.cat([torch.ones_like(clear), clear, clear & spread & context.has_w])
    names = [f"{kind}[{label}]" for kind in ("mean", "sd", "explained") for label in own.labels]
    notes = ["The distribution of each coefficient over people."]
    if context.has_w:
        notes.append("explained is the share of a variance that W accounts for, and at least 0.")
    if not clear.all():
        left = listing(np.compress(~clear, own.labels).tolist())
        notes.append(f"No spread is shown for {left}: it is not random, nor clearly moved by W.")
    shown = _spreads(found, size)[kept.repeat_interleave(grouping.size)]
    return grouping.table(shown, np.compress(kept, names).tolist(), "Tastes", notes)


def _spreads(found: Statistic, size: int) -> Statistic:
    """Turn means and variances between and within values of W into means, sds and shares."""

    def spreads(value: Tensor) -> Tensor:
        means, between, within = value.view(3, size, -1)
        # A debiased variance may be negative. It is shown as zero, and keeps its error.
        between = between - between.detach().clamp_max(0)
        total = (within + between).where(varies := within + between > 0, 1)
        explained = torch.where(within > 0, between / total, 1)
        return torch.cat([means, total.sqrt() * varies, explained]).ravel()

    return found.map(spreads)


def _follows_w(context: Context) -> Tensor:
    """Mark the tastes whose mean may vary with W."""
    own, varying = _mixed(context).tastes, context.fit.constraints.varying & context.has_w
    marked = varying[: len(own.names)].copy()
    marked[list(own.random)] |= varying[own.spreads] & (np.array(own.signs) != 0)
    return torch.from_numpy(marked)


@own_threads()
def individual_tastes(context: Context) -> pd.DataFrame:
    """Return the posterior mean of each random taste, given a person's choices and W.

    There is a row a person. These means are shrunk, so they vary less than the tastes do.
    """
    design, likelihood = context.design, _mixed(context)
    index = design.index
    if likelihood.panel:
        column = design.raw.keywords[PANEL.name].merged().factorized()
        index = pd.Index(column.levels, name=column.name)
    own, random = likelihood.tastes, list(likelihood.tastes.random)
    means = likelihood.posterior_means(context.fit.point)[:, random]
    return pd.DataFrame(means.numpy(), index, [own.labels[k] for k in random])


@own_threads()
def predict_conditional(
    context: Context,
    exog: ArrayLike | None,
    which: str | None,
    w: ArrayLike | None,
    avail: ArrayLike | None,
    given: Mapping[str, ColumnLike | None],
) -> pd.Series | pd.DataFrame:
    """Return `predict`, with the tastes of each fitted person drawn from their posterior."""
    design, likelihood = context.design, _mixed(context)
    if not likelihood.panel:
        raise SpecificationError(
            "conditional=True uses a person's earlier choices, so the model needs panel=."
        )
    found = predict(context, exog, which, w, avail, **given)
    chosen, inputs = chosen_outcome(context.model, which, given)
    rows, fitted, places = design, np.arange(len(design)), np.arange(len(design))
    if exog is not None:
        new = new_design(design, exog, w, avail=avail, inputs=inputs, labels=[PANEL.name])
        rows, places = new.design, np.flatnonzero(new.complete)
        fitted = same_unit(design, rows, PANEL.name)
        _check_strangers(fitted < 0, design.raw.keywords[PANEL.name].name)
    known = torch.from_numpy(np.flatnonzero(fitted >= 0))
    cases = cast(MixedLikelihood, context.model.likelihood_of(rows))[known].plain
    people = likelihood.owners[torch.from_numpy(fitted)[known]]
    values = np.full((len(found), len(chosen.labels) or 1), np.nan)
    values[places] = found.to_numpy().reshape(len(found), -1)[places]
    own = likelihood.posterior_outcome(chosen.method, context.fit.point, cases, people)
    values[places[known.numpy()]] = own.T.numpy()
    if chosen.labels:
        return pd.DataFrame(values, found.index, list(chosen.labels))
    return pd.Series(values[:, 0], found.index)


def _check_strangers(unknown: np.ndarray, panel: str) -> None:
    if unknown.all():
        raise DataError(
            f"The fit saw none of the new data's values of {panel!r}, so there are no earlier "
            "choices to condition on. Check the identifiers, or leave out conditional=True."
        )
    if unknown.any():
        cases = count(unknown.sum(), "case")
        text = f"The fit never saw the {panel!r} of {cases}, which get the population's tastes."
        Finding("strangers", text).warn()


def _mixed(context: Context) -> MixedLikelihood:
    return cast(MixedLikelihood, context.fit.likelihood)
