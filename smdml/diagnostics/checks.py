"""What the user should hear about a fit without asking."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design import Design
from smdml.design.clusters import in_one_cluster
from smdml.design.wording import listing
from smdml.diagnostics import evidence
from smdml.diagnostics.evidence import LITTLE
from smdml.findings import LOST, Finding
from smdml.inference.classical import ClassicalFit
from smdml.inference.debiased import DebiasedFit
from smdml.numerics import own_threads
from smdml.targets.context import Context

_FEW_CLUSTERS = 30
_POOR_ROWS = 0.02
#: Poor overlap matters once this share of a variance is not that of sampling.
_EXTRAPOLATED = 0.1
_CELLS = 20
#: The share of a variance that the top 1 … 5 rows or clusters must pass to drive it. Fewer than
#: five are looked at only among under 500, where chance alone can give one of them half.
_DRIVING_VARIANCE = (0.75, 0.7, 0.65, 0.6, 0.5)
_NEAR_ROWS = 0.05


@own_threads()
def check(context: Context, labels: pd.Index) -> list[Finding]:
    """Run every check on a new fit, whose rows or clusters have these `labels`."""
    found, fit, names = list(_clusters(context)), context.fit, pd.Index(context.names)
    shown = torch.from_numpy(context.shown)
    if isinstance(fit, DebiasedFit):
        found += [
            *_overlap(fit, names, context.design, shown),
            *_weak_constants(fit, names, shown),
            *_influence(fit, names, labels, shown),
        ]
        found += [*_long_steps(fit, names, shown), *_bounds(fit, names)]
    return found


def _clusters(context: Context) -> Iterator[Finding]:
    """Find too few clusters, and a regressor that only one has: its scores add up to zero there."""
    sampling, design = context.fit.sampling, context.design
    if (codes := sampling.clusters) is None or (groups := sampling.n_clusters) is None:
        return
    if groups < _FEW_CLUSTERS and not (sampling.jackknife and groups >= _FEW_CLUSTERS // 2):
        yield Finding(
            "clusters",
            f"There are only {groups} clusters. With so few, clustered "
            "standard errors are noisy and tend to be too small.",
        )
    side, free = design.regressors, (context.fit.coefficients.error.numpy() > 0) & context.shown
    seen = np.zeros((len(side.names), len(design)), bool)
    for values, positions in zip(side.values, side.positions, strict=True):
        for column, k in zip(values, positions, strict=True):
            seen[k] |= column != 0
    estimated = {
        name
        for term, names in side.terms.items()
        if free[list(context.model.parameters.terms.get(term, ()))].any()
        for name in names
    }
    alone = [
        name
        for name, rows in zip(side.names, seen, strict=True)
        if name in estimated and in_one_cluster(rows, codes.numpy())
    ]
    if alone:
        yield Finding(
            "clusters",
            f"Only one cluster has a nonzero value of {listing(alone)}. The clustered standard "
            "error of such a coefficient, and of an intercept beside it, can be far too small: "
            "treat it as a control, and do not test it.",
        )


def _overlap(fit: DebiasedFit, names: pd.Index, design: Design, shown: Tensor) -> Iterator[Finding]:
    """Find averages that are lost, and those that rest much on extrapolation."""
    found, poor = fit.coefficients, fit.values.overlap < LITTLE
    sampled = fit.sampling.statistic(found.value, fit.influence).variance / found.error**2
    shares = fit.sampling.mean(poor.double())
    if lost := list(names[(unsound := ~found.sound & shown).numpy()]):
        text = f"No valid interval exists for {listing(lost)}, shown before debiasing: {LOST}"
        text += _local_effects(design, lost)
        yield Finding("lost", text, where_in_w(design, poor[unsound].any(0).numpy()))
    if (weak := shown & found.sound & (shares > _POOR_ROWS) & (sampled < 1 - _EXTRAPOLATED)).any():
        yield Finding(
            "overlap",
            "Poor overlap: given W, the data say almost nothing about "
            f"{_shares(pd.Series(shares.numpy(), names)[weak.numpy()], 'rows')}, so the average "
            "rests on extrapolation and its interval is wider for it. Leave out those rows with "
            "subset=, or assume one value for all W with constant=."
            + _local_effects(design, list(names[weak.numpy()])),
            where_in_w(design, poor[shares.where(weak, 0).argmax()].numpy()),
        )


def _local_effects(design: Design, names: list[str]) -> str:
    """Name the effects that need less overlap, if one of the parameters is a treatment's."""
    if design.first_stage:
        return ""
    terms = (term for term, own in design.regressors.terms.items() if set(own) & set(names))
    for name in (name for term in terms for name in design.term_variables[term]):
        column = design.raw.t[name]
        if column.kind != "number" or np.isin(column.values, (0, 1)).all():
            return (
                f" Less overlap is needed by treatment_effect({name!r}, among='treated'), or "
                "among='overlap'."
            )
    return ""


def where_in_w(design: Design, marked: np.ndarray) -> str:
    """Name the cells or the range of the characteristic that best locates the `marked` rows."""
    best, text = 0.0, ""
    for name, column in design.raw.w.items() if marked.any() else ():
        values = column.series().reset_index(drop=True)
        ranged = column.levels is None and values.nunique() > _CELLS
        cells = pd.qcut(values, _CELLS, labels=False, duplicates="drop") if ranged else values
        rate = pd.Series(marked).groupby(cells, observed=True).transform("mean")
        if rate.var() > best:
            inside = rate >= rate.max() / 2
            runs = (
                values[inside].groupby(cells[inside] - cells[inside].rank(method="dense"))
                if ranged
                else ()
            )
            ranges = " or ".join(f"from {own.min():.4g} to {own.max():.4g}" for _, own in runs)
            best, text = (
                rate.var(),
                f"{name!r} is {ranges or listing(sorted({*values[inside]}, key=str))}",
            )
    return text and f"The information is scarce mostly where {text}."


def _weak_constants(fit: DebiasedFit, names: pd.Index, shown: Tensor) -> Iterator[Finding]:
    """Find the constants whose variance W inflates. Overlap speaks only of what varies."""
    if not (constant := fit.constraints.shared & shown.numpy()).any():
        return
    sampling = replace(fit.sampling, jackknife=False)
    classical = ClassicalFit.at(fit.optimum, fit.likelihood, fit.constraints, sampling, True)
    before, after = (own.coefficients.error.numpy() ** 2 for own in (classical, fit))
    if len(weak := names[constant & (before > 0) & (before < LITTLE * after)]):
        yield Finding(
            "overlap",
            f"Given W, under {LITTLE:.0%} of the information on {listing(weak)} is left, so it "
            "is barely identified. Use fewer characteristics, or make more parameters constant=.",
        )


def _influence(
    fit: DebiasedFit, names: pd.Index, labels: pd.Index, shown: Tensor
) -> Iterator[Finding]:
    table = evidence.influential(fit, names, labels, shown)
    driven = table.iloc[:, 0][
        [share > _DRIVING_VARIANCE[len(top) - 1] for share, top in table.to_numpy()]
    ]
    if len(driven):
        unit, worst = table.columns[1], table.iloc[:, 1][driven.idxmax()]
        yield Finding(
            "influence",
            f"A few {unit} drive the standard error of {_shares(driven, 'its variance')}. The "
            "interval is unreliable: see diagnostics(), and look for outliers or poor overlap.",
            f"Above all, they are the {unit} {worst}.",
        )


def _long_steps(fit: DebiasedFit, names: pd.Index, shown: Tensor) -> Iterator[Finding]:
    # One Newton step of z standard errors leaves an error of the order of z² / √n of them.
    found = fit.coefficients
    steps = (shown * (found.value - found.plugin) / found.error).nan_to_num(0, 0, 0).abs().numpy()
    if far := list(names[steps**2 > 2 * max(fit.sampling.effective_size, 400) ** 0.5]):
        yield Finding(
            "correction",
            f"The correction moves {far} by up to {steps.max():.0f} standard errors, too far "
            "for it to be accurate. The networks fit poorly: look for outliers in the data.",
        )


def _bounds(fit: DebiasedFit, names: pd.Index) -> Iterator[Finding]:
    table = evidence.bounds(fit, names)
    near = table["share of rows near"]
    if len(near := near[near > _NEAR_ROWS]):
        yield Finding(
            "bound",
            f"A bound binds, or nearly, for {_shares(near, 'rows')}. The correction is valid "
            "only where a bound does not bind.",
        )
    if outside := list(table.index[table["average outside"]]):
        yield Finding(
            "bound", f"The debiased average of {outside} is reported at the bound that it passed."
        )


def _shares(shares: pd.Series, whole: str) -> str:
    largest = shares.nlargest(5)
    text = ", ".join(f"{name!r} ({share:.1%} of {whole})" for name, share in largest.items())
    return text + (f" and {len(shares) - 5} more" if len(shares) > 5 else "")
