"""Maximising the nested logit's likelihood, which is not concave: at once, or level by level."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from smdml.estimators.base import Specification
from smdml.estimators.classical import Newton
from smdml.estimators.review import refuse_separation
from smdml.exceptions import SpecificationError
from smdml.families.choice import LogitChoice, NestedChoice, NestedLevels
from smdml.inference.classical import ClassicalFit
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.newton import Array, Mask, Optimum, Terrain, covariance_root, maximize
from smdml.numerics import own_threads

#: Dissimilarities to start from, beside the logit's and the sequential estimate.
_LAMBDA_STARTS = (0.25, 0.15, 0.5, 2.0)
#: A peak is sharp where each λ is so many standard errors from zero. Rivals arise beside flat ones.
_SHARP = 3.0
_SEARCH_ROWS = 16384
#: Growing weights on the lower level. At the last, the upper level no longer moves it.
_PRIORITIES = (30.0, 1e3, 1e6)


def as_logit(likelihood: IndexLikelihood) -> IndexLikelihood:
    """Return the likelihood without its nests."""
    indices = replace(likelihood.indices, blocks=likelihood.indices.blocks[:-1])
    return replace(likelihood, family=LogitChoice(), indices=indices)


def logit_optimum(likelihood: IndexLikelihood, constraints: Constraints, lambdas: Mask) -> Optimum:
    """Maximise with every λ at one."""
    return maximize(as_logit(likelihood), constraints.holding(lambdas, np.ones(len(lambdas))))


def from_several_starts(specification: Specification, start: Array | None, maxiter: int) -> Optimum:
    """Search for the maximum in all parameters at once, from several starts unless one is given."""
    likelihood, lambdas, logit = _from_logit(specification)
    if start is None:
        optimum = _simultaneous(likelihood, specification.constraints, lambdas, logit, maxiter)
    else:
        optimum = maximize(likelihood, specification.constraints, start, maxiter)
    return _flagged(optimum, lambdas)


def _from_logit(specification: Specification) -> tuple[IndexLikelihood, Mask, Array]:
    """Return the likelihood, a mask of the λs, and the logit's estimate if it is not separated."""
    likelihood, parameters = (
        cast(IndexLikelihood, specification.likelihood),
        specification.parameters,
    )
    lambdas = np.isin(np.arange(len(parameters.names)), parameters.terms["lambda"])
    logit = logit_optimum(likelihood, specification.constraints, lambdas)
    refuse_separation(logit, specification)
    return likelihood, lambdas, logit.theta


def _flagged(optimum: Optimum, lambdas: Mask) -> Optimum:
    """The logit is not separated, so a λ that runs off is a failure to converge."""
    if not optimum.diverging[lambdas].any():
        return optimum
    return replace(optimum, converged=False, diverging=np.zeros_like(optimum.diverging))


def _simultaneous(
    likelihood: IndexLikelihood, constraints: Constraints, lambdas: Mask, logit: Array, maxiter: int
) -> Optimum:
    """Search from the `logit`, from the sequential estimate and from other λ; keep the best."""
    if constraints.fixed[lambdas].all():
        return maximize(likelihood, constraints, logit, maxiter)
    sample = likelihood
    floor = float(likelihood.loglikeobs(torch.from_numpy(logit)) @ likelihood.weights)
    if len(likelihood) > 2 * _SEARCH_ROWS:
        rows = np.random.default_rng(0).choice(len(likelihood), _SEARCH_ROWS, replace=False)
        sample = likelihood[torch.from_numpy(np.sort(rows))]
    found = _peaks(sample, constraints, lambdas, logit, min(maxiter, 30))
    # Each distinct peak is climbed to its top on all the rows.
    unit = float(sample.weights.mean())
    peaks = {round(peak.llf / unit, 3): peak for peak in reversed(found) if peak.converged}
    tops = [
        peak
        if sample is likelihood and peak.converged
        else _climb(likelihood, constraints, peak, maxiter)
        for peak in [*peaks.values(), *_unfinished(found, unit)]
    ]
    best = _best(tops, unit)
    # A sample may mislead, but the climb from the logit itself never ends below it.
    if sample is likelihood or (best.converged and best.llf >= floor):
        return best
    return _best([best, maximize(likelihood, constraints, logit, maxiter)], unit)


def _peaks(
    likelihood: IndexLikelihood, constraints: Constraints, lambdas: Mask, logit: Array, maxiter: int
) -> list[Optimum]:
    """Return where each start leads. Two are enough if they meet at one sharp peak."""
    found: list[Optimum] = []

    def climb(start: Array) -> None:
        known = tuple(peak for peak in found if _is_interior(peak))
        found.append(maximize(likelihood, constraints, start, maxiter, Terrain(lambdas, known)))

    low, *others = (np.where(lambdas, x, logit * min(x, 1) ** 0.5) for x in _LAMBDA_STARTS)
    climb(logit)
    climb(low)
    if found[0] is found[1]:
        root = covariance_root(likelihood, found[0], ~constraints.fixed)
        errors = (root * likelihood.weights.mean().sqrt()).norm(dim=1).numpy()
        if (found[0].theta > _SHARP * errors)[lambdas].all():
            return found
    levels = _levels(likelihood, _PRIORITIES[0])
    for start in [maximize(levels, constraints, logit, maxiter, Terrain(lambdas)).theta, *others]:
        climb(start)
    return found


def _is_interior(peak: Optimum) -> bool:
    return peak.converged and not (peak.diverging | peak.at_bound).any()


def _climb(
    likelihood: IndexLikelihood, constraints: Constraints, peak: Optimum, maxiter: int
) -> Optimum:
    more = maximize(likelihood, constraints, peak.theta, max(maxiter - peak.iterations, 0))
    return replace(more, iterations=peak.iterations + more.iterations)


def _unfinished(found: list[Optimum], unit: float) -> list[Optimum]:
    """Return the highest search, if it has yet to converge."""
    best = _best(found, unit)
    return [] if best.converged else [best]


def _best(found: list[Optimum], unit: float) -> Optimum:
    return max(found, key=lambda optimum: optimum.llf + 1e-6 * unit * optimum.converged)


@dataclass(frozen=True, kw_only=True)
class TwoStep(Newton):
    """Maximise the choice within nests, and then, among its maxima, the choice of nest.

    That is the limit of maximising K·ℓ_lower + ℓ_upper as K grows. Put so, it needs no list of
    the parameters that each level identifies, which differs with every nesting and constraint.
    """

    label = "Sequential ML"
    maximises = False

    def search(self, specification: Specification) -> Optimum:
        if specification.design.first_stage:
            raise SpecificationError('method="sequential" takes no instruments. Leave it out.')
        likelihood, lambdas, logit = _from_logit(specification)
        start = logit if self.start is None else self.start
        for priority in _PRIORITIES:
            levels = _levels(likelihood, priority)
            optimum = maximize(levels, specification.constraints, start, self.maxiter)
            start = optimum.theta
        return _flagged(optimum, lambdas)

    @own_threads()
    def covariance(self, specification: Specification, optimum: Optimum) -> ClassicalFit:
        """Attach the sandwich of both steps; unless it is robust, with the model's own variance."""
        likelihood = cast(IndexLikelihood, specification.likelihood)
        stacked = _levels(likelihood, _PRIORITIES[-1])
        fit = super().covariance(replace(specification, likelihood=stacked), optimum)
        found = fit.coefficients
        if not specification.robust:
            root = found.covariance @ _score_root(likelihood, found.value)
            found = replace(found, root=torch.linalg.qr(root.T, mode="r").R.T)
        optimum = replace(optimum, llf=likelihood.value(found.value))
        return ClassicalFit(
            likelihood, fit.constraints, fit.sampling, optimum, found, optimum.llf, stacked
        )

    @property
    def notes(self) -> list[str]:
        return ["Sequential estimate: the errors allow for the first step."]


def _levels(likelihood: IndexLikelihood, lower: float, upper: float = 1.0) -> IndexLikelihood:
    nests = cast(NestedChoice, likelihood.family).nests
    return replace(likelihood, family=NestedLevels(nests, lower, upper))


def _score_root(likelihood: IndexLikelihood, theta: Tensor) -> Tensor:
    """Return a root of the variance of both levels' scores, which the model leaves uncorrelated."""
    family, y = cast(NestedChoice, likelihood.family), likelihood.y
    conditional = likelihood.outcome("conditional_probabilities", theta)
    roots = []
    for j, probability in enumerate(likelihood.outcome("probabilities", theta)):
        outcome = torch.cat([torch.full_like(y[:1], j), y[1:]])
        nest = y.new_tensor(next(nest for nest in family.nests if j in nest))
        within = conditional[j] * torch.isin(y[0], nest)
        for weights, share in [((_PRIORITIES[-1], 0.0), within), ((0.0, 1.0), probability)]:
            scores = _levels(replace(likelihood, y=outcome), *weights).score_obs(theta)
            roots.append(torch.linalg.qr((scores * (share * likelihood.weights).sqrt()).T, "r").R.T)
    return torch.cat(roots, 1)
