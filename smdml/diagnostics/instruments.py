"""What the strength of the instruments says about a new fit."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import torch

from smdml.design.design import FirstStage
from smdml.design.wording import listing
from smdml.diagnostics.checks import where_in_w
from smdml.exceptions import IdentificationError
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.inference.relevance import staged
from smdml.targets import instruments
from smdml.targets.context import Context
from smdml.tuning import Tuning


def review(context: Context) -> tuple[Fit, Finding | None]:
    """Return the fit with what weak instruments cannot tell marked as lost, and what to say."""
    fit, text, detail = context.fit, instruments.weak_on_average(context), ""
    if not text and (strength := instruments.local_strength(context)):
        part = strength.weak_part(torch.ones_like(strength.predicted, dtype=torch.bool))
        if part is not None:
            text = instruments.weak_in_part(context, part)
            detail = where_in_w(context.design, part.numpy())
    if text:
        lost = instruments.at_stake(context) | ~fit.coefficients.sound
        fit = replace(fit, coefficients=replace(fit.coefficients, lost=lost))
        return fit, Finding("weak instruments", text, detail)
    value, clause = instruments.least_f(context)
    if value >= Tuning.doubtful_f or not instruments.at_stake(context).any():
        return fit, None
    text = f"The instruments may be weak: {clause}, under {Tuning.doubtful_f:g}. "
    if shows_anderson_rubin(context):
        return fit, Finding("instruments", text + "Its interval is the Anderson-Rubin set.")
    return fit, Finding("instruments", text + "The intervals may cover too seldom.")


def rare_instruments(context: Context) -> list[Finding]:
    """Find instruments that few rows or clusters have. A robust variance misses their noise."""
    stage, sampling = cast(FirstStage, context.design.first_stage), context.fit.sampling
    unit, least = "rows" if sampling.clusters is None else "clusters", Tuning.rare_instrument
    sizes, owners = {}, stage.regressors.owners
    for name in stage.excluded:
        values = torch.from_numpy(stage.regressors.values[:, owners[name]])
        off = [(values != common).any(0) for common in (0, 1)]
        if sampling.clusters is None:
            sizes[name] = min(int(sampling.counts @ rows.double()) for rows in off)
        elif min(rows.sum() for rows in off) < len(sampling.clusters):
            sizes[name] = min(len(sampling.clusters[rows].unique()) for rows in off)
    if alone := [name for name, size in sizes.items() if size == 1]:
        raise IdentificationError(
            f"The instrument {listing(alone)} singles out one {unit[:-1]}, so no robust standard "
            "error or F exists. Leave it out, or merge rare levels."
        )
    if not (few := [name for name, size in sizes.items() if size < least]):
        return []
    text = (
        f"The instrument {listing(few)} singles out fewer than {least} {unit}, so the "
        "first-stage F may be much too high, and the intervals too narrow. Merge rare levels."
    )
    return [Finding("instruments", text)]


def set_by_group(context: Context) -> list[Finding]:
    """Find an endogenous regressor that is set for whole markets, if errors take no account of it.

    Everyone in a market then has the same shock, so the first stage has one draw for each market.
    """
    design, sampling = context.design, context.fit.sampling
    stage = cast(FirstStage, design.first_stage)
    offered = np.ones((1, len(design)), bool) if design.available is None else design.available
    values = stage.endogenous[:, 0][offered]
    if 2 * len(np.unique(values)) > len(values):
        return []
    owners = stage.regressors.owners
    z = np.stack([stage.regressors.values[:, owners[name]][offered] for name in stage.excluded])
    clusters = [own.numpy() for own in (sampling.clusters, sampling.crossed) if own is not None]
    units = [own[offered.nonzero()[1]] for own in clusters or [np.arange(len(design))]]
    # Later instruments may be products with what varies within a market.
    keys = z[0], np.sqrt(np.arange(2, len(z) + 2) * np.pi) @ z
    if not any(_in_markets(values, key, units) for key in keys[: len(z)]):
        return []
    text = (
        f"{stage.names[0]!r} and its instruments take the same values in whole groups of the data, "
        "as a price does in a market. The errors treat the members of a group as independent, so "
        "the first-stage F is too high and the intervals are too narrow. Cluster by that group: "
        "fit(cov_type='cluster', cov_kwds={'groups': 'market'})."
    )
    return [Finding("clusters", text)]


def _in_markets(values: np.ndarray, key: np.ndarray, units: list[np.ndarray]) -> bool:
    """Return whether `values` and `key` change together, in groups that span several `units`."""
    (first, own), (second, other) = (pd.factorize(column) for column in (values, key))
    groups = pd.factorize(first * len(other) + second)[0]
    sizes, (ratio, share) = np.bincount(groups), Tuning.market_evidence
    if len(sizes) > ratio * max(len(own), len(other)) or sizes.max() > share * len(groups):
        return False
    spans = (np.bincount(np.unique(unit * len(sizes) + groups) % len(sizes)) for unit in units)
    return all(np.median(span) > 1 for span in spans)


def has_anderson_rubin(context: Context) -> bool:
    """Return whether this is two-stage least squares with one endogenous column."""
    if context.model.design.first_stage is None:
        return False
    return staged(context.fit).structural and len(staged(context.fit).first) == 1


def shows_anderson_rubin(context: Context) -> bool:
    """Return whether that set is the interval of the endogenous coefficient.

    It is not for one that varies with W, since it weights each W by the first stage there.
    """
    if not has_anderson_rubin(context) or instruments.least_f(context)[0] >= Tuning.doubtful_f:
        return False
    k, limits = int(staged(context.fit).endogenous), context.fit.constraints
    return not limits.fixed[k] and not (context.has_w and limits.varying[k])
