"""What the strength of the instruments says about a new fit."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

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
