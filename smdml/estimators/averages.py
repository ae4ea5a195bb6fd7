"""What the debiased averages say about a fit with W, and the form in which they are reported."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from smdml.design import Design
from smdml.estimators.base import Specification
from smdml.estimators.spreads import vanishing_spreads
from smdml.exceptions import DataError, IdentificationError
from smdml.inference.debiased import DebiasedFit
from smdml.likelihood.newton import Array, Mask
from smdml.numerics import own_threads
from smdml.tuning import Tuning


def refuse_unsound(fit: DebiasedFit, specification: Specification, tuning: Tuning) -> None:
    """Raise if nothing can rest on the fit. Where only some averages are lost, the others stand."""
    found, limits, listed = fit.coefficients, fit.constraints, specification.parameters.listed
    lost = ~found.sound.numpy()
    if (lost & limits.constant).any():
        raise IdentificationError(
            f"{listed(lost & limits.constant)}: too weakly identified given W for a valid "
            "correction. Hold it with fixed=, make more parameters constant=, or use fewer "
            "characteristics."
        )
    if fit.sampling.clusters is None:
        _refuse_repeats(fit, specification.design, tuning)


def _refuse_repeats(fit: DebiasedFit, design: Design, tuning: Tuning) -> None:
    """Raise if rows that share a value of a number in W have correlated scores."""
    heterogeneity = fit.theta - fit.sampling.mean(fit.theta)[:, None]
    terms = fit.sampling.root(fit.influence - heterogeneity)[fit.coefficients.error > 0]
    powers = torch.stack([terms, terms**2, terms**4])
    for name, column in design.raw.w.items():
        if column.levels is not None:
            continue
        distinct, level, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
        # Fewer whole numbers are learnt as codes, and fewer of any kind are too large for units.
        least = tuning.most_levels
        if (distinct % 1).any():
            least = min(max(len(level) // tuning.unit_rows, tuning.unit_rows // 2), least)
        if not least < len(distinct) < 0.8 * len(level):
            continue
        totals = powers.new_zeros(3, len(terms), len(distinct))
        totals.index_add_(2, torch.from_numpy(level), powers)
        # A very common value is a heap, such as a round sum, and no unit's own.
        sums, squares, fourths = totals[..., (sizes <= 2 * len(level) / least).tolist()]
        excess, chance = (sums**2 - squares).sum(1), (2 * (squares**2 - fourths).sum(1)).sqrt()
        share, z = tuning.repeat_evidence
        if ((excess > share * powers[1].sum(1)) & (excess > z * chance)).any():
            raise DataError(
                f"Rows that share a value of {name!r} have correlated errors, so they are not "
                "independent. If they are repeated observations of a unit, cluster by it: "
                f"cov_type='cluster', cov_kwds={{'groups': {name!r}}}, or its identifier. For "
                "fixed effects, name it in absorb= or mundlak=. If the values are codes, write "
                f"C({name})."
            )


def crossed_bounds(fit: DebiasedFit, specification: Specification) -> tuple[Mask, Array]:
    """Mark the parameters to hold at a bound, and return the averages moved inside their bounds.

    A constant is held once it crosses, as in the classical fit. One that varies is held if its
    whole interval lies beyond: an average at the bound puts every θ(W) there.
    """
    limits, average = fit.constraints, fit.coefficients.value.numpy()
    # Under a user's higher bound, that bound binds instead.
    least = specification.domain.low
    if (below := ~limits.fixed & (limits.low <= least) & (average < least)).any():
        raise IdentificationError(
            f"{specification.parameters.listed(below)}: the debiased estimate is not positive. "
            "Once tastes vary with W, the data cannot tell it from 0. Hold it with fixed=, "
            "give it a lower bound in bounds=, or try another nesting."
        )
    inside = average.clip(limits.low, limits.high)
    found, reach = fit.coefficients, 1.96 * fit.coefficients.variance.sqrt().numpy()
    # An average that has run away says nothing about a bound, unless θ̂ is there already.
    telling = found.sound.numpy() | (np.abs(found.plugin.numpy() - inside) < reach)
    if (
        zero := vanishing_spreads(fit.likelihood, fit.theta, found, limits, fit.sampling.unit)
    ).any():
        return zero, np.where(zero, 0, inside)
    return (np.abs(average - inside) > reach * limits.varying) & telling & ~limits.fixed, inside


@own_threads()
def reported(fit: DebiasedFit, tuning: Tuning) -> DebiasedFit:
    """Return the fit with its averages inside their bounds, and one value for each constant."""
    found, limits = fit.coefficients, fit.constraints
    inside = found.value.clamp(torch.from_numpy(limits.low), torch.from_numpy(limits.high))
    if (inside[list(limits.ordered)].diff() <= 0).any():
        inside = limits.squash(inside[:, None], 0.1 * found.variance.sqrt() + 1e-9)[:, 0]
    anchored = not inside.equal(found.value)
    found = replace(found, value=inside.where(found.sound, found.plugin))
    if fit.working is None or not limits.shared.any():
        return replace(fit, coefficients=found, anchored=anchored)
    networks = tuple(own.holding(found.value) for own in fit.predictor.networks)
    theta, absorbed = fit.working.theta(networks), _absorbed_noise(fit, tuning)
    varying = torch.from_numpy(limits.varying)
    # A constant is one number exactly, whatever the rounding in each row.
    theta = theta.where(varying[:, None], found.value[:, None])
    plugin = fit.mean_theta(theta).where(varying, found.value)
    return replace(
        fit,
        coefficients=replace(
            found,
            value=found.value.where(found.sound, plugin),
            plugin=plugin,
            root=torch.cat([found.root, absorbed], 1),
        ),
        llf=fit.likelihood.value(theta),
        predictor=replace(fit.predictor, networks=networks),
        values=replace(fit.values, theta=theta),
        anchored=anchored or bool(absorbed.numel()),
    )


def _absorbed_noise(fit: DebiasedFit, tuning: Tuning) -> Tensor:
    """Return a root (p, ·) of the variance that the scores miss, where few rows inform a constant.

    A constant is fitted on all rows, so it absorbs the share hᵢ of row i's noise, where hᵢ is the
    row's share of the information on it. The scores then miss Σ hᵢ² of its variance.
    """
    limits, sampling, theta = fit.constraints, fit.sampling, torch.from_numpy(fit.optimum.theta)
    axes = torch.eye(len(theta), dtype=theta.dtype)
    columns = [axes[:, :0]]
    for k in np.flatnonzero(limits.shared).tolist():
        information = sampling.weights * fit.likelihood.score_and_curvature(theta, axes[k])[1][k]
        shares = information / information.sum()
        if (missed := (shares**2 / sampling.counts).sum()) > tuning.least_absorbed:
            weight = shares @ (sampling.weights / sampling.counts)
            columns.append(axes[:, k, None] * (missed * weight / information.sum()).abs().sqrt())
    return torch.cat(columns, 1)
