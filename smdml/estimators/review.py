"""What the end of a search says about the model: separation, edges, flat ridges and bounds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy import linalg

from smdml.design import Parameters
from smdml.design.wording import listing
from smdml.estimators.base import Specification
from smdml.exceptions import IdentificationError, SeparationError
from smdml.findings import Finding
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Edge, Likelihood
from smdml.likelihood.newton import Array, Mask, Optimum, covariance_root

#: Information below this, in observations, has died away.
_DEAD = 1e-6


def review(
    optimum: Optimum, specification: Specification
) -> tuple[Optimum, Constraints, list[Finding]]:
    """Refuse an optimum that is no estimate, and hold the parameters that ran to an edge."""
    likelihood, constraints = specification.likelihood, specification.constraints
    findings = []
    for edge in likelihood.edges(torch.from_numpy(optimum.theta)):
        held = _without_information(optimum, _free(optimum, constraints), edge)
        if held.any():
            constraints = constraints.holding(held, optimum.theta)
            others = ~np.isin(np.arange(len(held)), edge.positions)
            concave = optimum.curvatures(_free(optimum, constraints))[0].min(initial=1) > 0
            stationary = optimum.converged or (concave and _settled(optimum, likelihood, held))
            optimum = replace(optimum, diverging=optimum.diverging & others, converged=stationary)
            findings.append(_at_edge(edge, specification.parameters.listed(held)))
    refuse_separation(optimum, specification)
    free = _free(optimum, constraints)
    # The networks work in float32, which cannot follow an ill-conditioned fit.
    if specification.design.w is not None or not _is_resolved(optimum, likelihood, free):
        _refuse_ridge(optimum, likelihood, free, specification.parameters)
    if not optimum.converged:
        text = (
            f"The search for the maximum likelihood did not converge in {optimum.iterations} "
            "iterations, so neither the estimates nor their errors can be trusted. Raise "
            "maxiter, give start_params, or simplify the model."
        )
        findings.append(Finding("convergence", text))
    return optimum, constraints, findings


def refuse_separation(optimum: Optimum, specification: Specification) -> None:
    """Raise if the likelihood rises for ever, naming the regressors along which it does."""
    if not optimum.diverging.any():
        return
    design, parameters = specification.design, specification.parameters
    slopes = np.zeros_like(optimum.diverging)
    for term, variables in design.term_variables.items():
        slopes[parameters.terms.get(term, [])] = bool(variables)
    constants, slopes = optimum.diverging & ~slopes, optimum.diverging & slopes
    bases = []
    for term, factor, j in design.recipe.t.bases():
        # A base level has no dummy: it moves with the intercept, or against all other levels.
        dummies = slopes[parameters.terms.get(term, [])]
        if dummies.any() and (constants.any() or (design.alternatives and dummies.all())):
            bases.append(f"{listing((factor.levels or ())[j : j + 1])} of {factor.label}")
    text = (
        f"Separation: {parameters.listed(slopes if slopes.any() else constants)} can "
        "predict some outcomes perfectly, so the likelihood keeps rising as the estimate goes to "
        "infinity. Drop the regressor or the rows that it predicts, merge rare categories, or hold "
        "the parameter with fixed= or bounds=."
    )
    if bases:
        text += f" Look first at the rows of the base level: {', '.join(dict.fromkeys(bases))}."
    if design.alternatives and constants[parameters.terms.get("Intercept", [])].any():
        never = np.delete(np.array(design.alternatives, dtype=object), design.chosen)
        removal = "- 1 in the formula" if design.formula else "constants=False"
        text += f" Never chosen: {listing(never)}." * bool(len(never))
        text += f" To fit without the alternatives' constants, write {removal}."
    raise SeparationError(text)


def binding_bounds(which: Mask, theta: Array, parameters: Parameters) -> list[Finding]:
    """Return a finding for each parameter that a bound holds back at `theta`."""
    return [
        Finding(
            "bound",
            f"The bound on {parameters.names[k]} binds at {theta[k]:g}: it has no standard error, "
            "and the others' take it as fixed there.",
        )
        for k in np.flatnonzero(which).tolist()
    ]


def _free(optimum: Optimum, constraints: Constraints) -> Mask:
    return ~constraints.fixed & ~optimum.at_bound


def _without_information(optimum: Optimum, free: Mask, edge: Edge) -> Mask:
    """Mark one parameter of the `edge` for each of its directions that no longer matters."""
    held = np.zeros(len(free), bool)
    positions = [k for k in edge.positions if free[k]]
    if not positions:
        return held
    cells = np.ix_(positions, positions)
    values, vectors = linalg.eigh(-optimum.hessian[cells], edge.gram[cells])
    dead = vectors[:, np.abs(values) < _DEAD].T * np.sqrt(edge.gram[cells].diagonal())
    if len(dead):
        held[np.take(positions, linalg.qr(dead, pivoting=True)[2][: len(dead)])] = True
    return held


def _settled(optimum: Optimum, likelihood: Likelihood, held: Mask) -> bool:
    """Whether the gradient is nil, in standard errors, for all but the `held` parameters."""
    gradient = likelihood.totals(torch.from_numpy(optimum.theta))[1].numpy()
    limit = 1e-8 * float(likelihood.weights.mean()) * np.abs(optimum.hessian.diagonal())
    return bool((gradient**2 <= limit)[~held & ~optimum.at_bound].all())


def _at_edge(edge: Edge, held: str) -> Finding:
    values = edge.values
    if certain := int((values > 10).sum()):
        cause = f"there is separation, which makes the outcome of {certain} rows certain"
    else:
        rows = "" if (values < -10).all() else f" in {int((values < -10).sum())} rows"
        cause = f"the data call for no more than {edge.limit}{rows}"
    return Finding(
        "edge",
        f"{held} ran to the edge of the parameter space: {cause}. This is the fit of that "
        f"limiting model, with {held} held at a value that stands for infinity.",
    )


def _is_resolved(optimum: Optimum, likelihood: Likelihood, free: Mask) -> bool:
    """Whether an ill-conditioned optimum is a proper maximum in better coordinates."""
    if not optimum.ill_conditioned(free):
        return False
    axes = covariance_root(likelihood, optimum, free)
    scores = (axes.T @ likelihood.score_obs(torch.from_numpy(optimum.theta))).numpy()
    scores = scores * likelihood.weights.numpy()
    spreads, directions = np.linalg.eigh(scores @ scores.T)
    gradient = scores.sum(1) @ directions
    return bool(spreads[0] > 1e-6 * spreads[-1] and gradient**2 @ (1 / spreads) < 1e-6)


def _refuse_ridge(
    optimum: Optimum, likelihood: Likelihood, free: Mask, parameters: Parameters
) -> None:
    """Raise if some direction moves no row's log-likelihood."""
    values, information, scale = optimum.curvatures(free)
    if np.abs(values).min(initial=1) > 1e-5:
        return
    # On a curved ridge the Hessian is singular only at the exact top; the scores are everywhere.
    scores = likelihood.score_obs(torch.from_numpy(optimum.theta)).numpy()[free] * scale[:, None]
    spreads, directions = np.linalg.eigh(scores * likelihood.weights.numpy() @ scores.T)
    flat = spreads <= (1e-11 if optimum.ill_conditioned(free) else 1e-14) * spreads[-1]
    flat &= np.abs((directions * (information @ directions)).sum(0)) <= 1e-5
    if flat.any():
        involved = np.zeros(len(free), bool)
        involved[free] = (directions[:, flat] ** 2).sum(1) > 1e-4
        raise IdentificationError(
            f"{parameters.listed(involved)}: not identified, since the likelihood stays the same "
            "along a change in them. Hold one with fixed=, or add a regressor that tells them "
            "apart. In powers of a large number, such as the year, use center(year)."
        )
