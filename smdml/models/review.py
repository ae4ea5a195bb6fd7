"""What the end of a search says about the model: separation, edges, flat ridges and bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import linalg

from smdml.exceptions import ConvergenceWarning, IdentificationError, SeparationError, SmdmlWarning
from smdml.inference.debiased import DebiasedFit
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array, Mask, Optimum

#: Information below this, in observations, has died away.
_DEAD = 1e-6


def review(
    optimum: Optimum, likelihood: Likelihood, constraints: Constraints, names: Sequence[str]
) -> tuple[Optimum, Constraints, list[SmdmlWarning]]:
    """Refuse an optimum that is no estimate, and hold the parameters that ran to an edge."""
    warnings: list[SmdmlWarning] = []
    for index in likelihood.family.edge_indices:
        positions = np.array(likelihood.indices.positions_of(index))
        held = _without_information(optimum, likelihood, constraints, index)
        if held.any():
            constraints = constraints.holding(held, optimum.theta)
            others = ~np.isin(np.arange(len(names)), positions)
            concave = _curvatures(optimum, _free(optimum, constraints))[0].min(initial=1) > 0
            stationary = optimum.converged or (concave and _settled(optimum, likelihood, held))
            optimum = replace(optimum, diverging=optimum.diverging & others, converged=stationary)
            warnings.append(_edge_warning(optimum, likelihood, index, listed(names, held)))
    refuse_separation(optimum, names)
    _refuse_ridge(optimum, likelihood, _free(optimum, constraints), names)
    if not optimum.converged:
        warnings.append(
            ConvergenceWarning(
                f"The search for the maximum likelihood did not converge in {optimum.iterations} "
                "iterations, so neither the estimates nor their errors can be trusted. Raise "
                "maxiter, give start_params, or simplify the model."
            )
        )
    return optimum, constraints, warnings


def refuse_separation(optimum: Optimum, names: Sequence[str]) -> None:
    """Raise if the likelihood rises for ever, naming the regressors along which it does."""
    if not optimum.diverging.any():
        return
    slopes = optimum.diverging & [not name.startswith("Intercept") for name in names]
    raise SeparationError(
        f"Separation: {listed(names, slopes if slopes.any() else optimum.diverging)} can predict "
        "some outcomes perfectly, so the likelihood keeps rising as the estimate goes to infinity. "
        "Drop the regressor or the rows that it predicts, merge rare categories, or hold the "
        "parameter with fixed= or bounds=."
    )


def refuse_runaway(fit: DebiasedFit, names: Sequence[str]) -> None:
    """Raise if the correction has gone far beyond where its expansion holds."""
    error = fit.sampling.root(fit.influence).norm(dim=1)
    correction = (fit.coefficients.value - fit.coefficients.plugin).abs()
    # With many rows, a sound correction is many standard errors, but far below one row's noise.
    reach = 10 * error + fit.splits[0].coordinates.axes.norm(dim=1)
    if (lost := ~(correction <= reach).numpy() & ~fit.constraints.fixed).any():
        raise IdentificationError(
            f"{listed(names, lost)}: too weakly identified given W for a valid correction. Look "
            "for outliers in the regressors, hold some parameters with constant= or fixed=, or use "
            "fewer characteristics."
        )


def crossed_bounds(fit: DebiasedFit) -> tuple[Mask, Array]:
    """Mark the parameters to hold at a bound, and return the averages moved inside their bounds.

    A constant is held once it crosses, as in the classical fit. One that varies is held if its
    whole interval lies beyond: an average at the bound puts every θ(W) there.
    """
    limits, average = fit.constraints, fit.coefficients.value.numpy()
    inside = average.clip(limits.low, limits.high)
    slack = np.where(limits.varying, 1.96 * fit.coefficients.root.norm(dim=1).numpy(), 0)
    return (np.abs(average - inside) > slack) & ~limits.fixed, inside


def binding_bounds(optimum: Optimum, names: Sequence[str]) -> list[SmdmlWarning]:
    """Return a warning for each bound that holds its parameter back."""
    return [
        SmdmlWarning(
            f"The bound on {names[k]} binds at {optimum.theta[k]:g}: it has no standard error, "
            "and the others' take it as fixed there."
        )
        for k in np.flatnonzero(optimum.at_bound).tolist()
    ]


def listed(names: Sequence[str], which: Mask) -> str:
    """Return the marked names, or the first few of many."""
    chosen = [names[k] for k in np.flatnonzero(which).tolist()]
    return ", ".join(chosen[:8]) + (f" and {len(chosen) - 8} more" if len(chosen) > 8 else "")


def _free(optimum: Optimum, constraints: Constraints) -> Mask:
    return ~constraints.fixed & ~optimum.at_bound


def _curvatures(optimum: Optimum, free: Mask) -> tuple[Array, Array, Array]:
    """Return the eigenvalues of the information scaled to a unit diagonal, it, and the scale."""
    information = -optimum.hessian[free][:, free]
    size = np.abs(information.diagonal())
    scale = np.where(size > 0, size, 1.0) ** -0.5
    scaled = information * scale * scale[:, None]
    return np.linalg.eigvalsh(scaled).astype(float), scaled, scale


def _without_information(
    optimum: Optimum, likelihood: Likelihood, constraints: Constraints, index: int
) -> Mask:
    """Mark one parameter of `index` for each of its directions that no longer matters."""
    held = np.zeros(len(optimum.theta), bool)
    free = _free(optimum, constraints)
    positions = [k for k in likelihood.indices.positions_of(index) if free[k]]
    if not positions:
        return held
    size = sum(len(block.values) for block in likelihood.indices.blocks)
    unit = likelihood.weights.new_zeros(size, size, 1)
    unit[index, index] = 1
    gram = likelihood.indices.total_hessian(unit * likelihood.weights).numpy() / len(likelihood)
    cells = np.ix_(positions, positions)
    values, vectors = linalg.eigh(-optimum.hessian[cells], gram[cells])
    dead = vectors[:, np.abs(values) < _DEAD].T * np.sqrt(gram[cells].diagonal())
    if len(dead):
        held[np.take(positions, linalg.qr(dead, pivoting=True)[2][: len(dead)])] = True
    return held


def _settled(optimum: Optimum, likelihood: Likelihood, held: Mask) -> bool:
    """Whether the gradient is nil, in standard errors, for all but the `held` parameters."""
    gradient = likelihood.totals(torch.from_numpy(optimum.theta))[1].numpy()
    limit = 1e-8 * float(likelihood.weights.mean()) * np.abs(optimum.hessian.diagonal())
    return bool((gradient**2 <= limit)[~held & ~optimum.at_bound].all())


def _edge_warning(optimum: Optimum, likelihood: Likelihood, index: int, held: str) -> SmdmlWarning:
    values = likelihood.indices(torch.from_numpy(optimum.theta))[index]
    if certain := int((values > 10).sum()):
        cause = f"there is separation, which makes the outcome of {certain} rows certain"
    else:
        rows = "" if (values < -10).all() else f" in {int((values < -10).sum())} rows"
        cause = f"the data call for no more than {likelihood.family.limit}{rows}"
    return SmdmlWarning(
        f"{held} ran to the edge of the parameter space: {cause}. This is the fit of that "
        f"limiting model, with {held} held at a value that stands for infinity."
    )


def _refuse_ridge(
    optimum: Optimum, likelihood: Likelihood, free: Mask, names: Sequence[str]
) -> None:
    """Raise if some direction moves no row's log-likelihood."""
    values, information, scale = _curvatures(optimum, free)
    if np.abs(values).min(initial=1) > 1e-5:
        return
    # On a curved ridge the Hessian is singular only at the exact top; the scores are everywhere.
    scores = likelihood.score_obs(torch.from_numpy(optimum.theta)).numpy()[free] * scale[:, None]
    spreads, directions = np.linalg.eigh(scores * likelihood.weights.numpy() @ scores.T)
    flat = spreads <= 1e-14 * spreads[-1]
    flat &= np.abs((directions * (information @ directions)).sum(0)) <= 1e-5
    if flat.any():
        involved = np.zeros(len(free), bool)
        involved[free] = (directions[:, flat] ** 2).sum(1) > 1e-4
        raise IdentificationError(
            f"{listed(names, involved)}: not identified, since the likelihood stays the same "
            "along a change in them. Hold one with fixed=, or add a regressor that tells them "
            "apart."
        )
