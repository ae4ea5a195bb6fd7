"""Maximising the nested logit's likelihood, which is not concave: at once, or level by level."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from smdml.families.choice import LogitChoice, NestedChoice, NestedLevels
from smdml.inference.classical import ClassicalFit
from smdml.inference.estimate import Estimate
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array, Mask, Optimum, maximize
from smdml.numerics import own_threads

#: Dissimilarities to start from, beside the logit's and the sequential estimate.
_LAMBDA_STARTS = (0.5, 0.15, 2.0)
_SEARCH_ROWS = 16384
#: Growing weights on the lower level. At the last, the upper level no longer moves it.
_PRIORITIES = (30.0, 1e3, 1e6)


def as_logit(likelihood: Likelihood) -> Likelihood:
    """Return the likelihood without its nests."""
    indices = replace(likelihood.indices, blocks=likelihood.indices.blocks[:-1])
    return replace(likelihood, family=LogitChoice(), indices=indices)


def logit_optimum(
    likelihood: Likelihood, constraints: Constraints, lambdas: Mask, maxiter: int
) -> Optimum:
    """Maximise with every λ at one."""
    held = constraints.holding(lambdas, np.ones(len(lambdas)))
    return maximize(as_logit(likelihood), held, None, maxiter)


def simultaneous(
    likelihood: Likelihood, constraints: Constraints, lambdas: Mask, logit: Array, maxiter: int
) -> Optimum:
    """Search from the `logit`, from the sequential estimate and from other λ; keep the best."""
    if constraints.fixed[lambdas].all():
        return maximize(likelihood, constraints, logit, maxiter)
    sample = likelihood
    floor = float(likelihood.loglikeobs(torch.from_numpy(logit)) @ likelihood.weights)
    if len(likelihood) > 2 * _SEARCH_ROWS:
        rows = np.random.default_rng(0).choice(len(likelihood), _SEARCH_ROWS, replace=False)
        sample = likelihood[torch.from_numpy(np.sort(rows))]
    brief = min(maxiter, 30)
    starts = [maximize(_levels(sample, _PRIORITIES[0]), constraints, logit, brief).theta]
    starts += [np.where(lambdas, value, logit * min(value, 1) ** 0.5) for value in _LAMBDA_STARTS]
    found = [maximize(sample, constraints, start, brief) for start in [logit, *starts]]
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


def _climb(
    likelihood: Likelihood, constraints: Constraints, peak: Optimum, maxiter: int
) -> Optimum:
    more = maximize(likelihood, constraints, peak.theta, max(maxiter - peak.iterations, 0))
    return replace(more, iterations=peak.iterations + more.iterations)


def _unfinished(found: list[Optimum], unit: float) -> list[Optimum]:
    """Return the highest search, if it has yet to converge."""
    best = _best(found, unit)
    return [] if best.converged else [best]


def _best(found: list[Optimum], unit: float) -> Optimum:
    return max(found, key=lambda optimum: optimum.llf + 1e-6 * unit * optimum.converged)


def sequential(
    likelihood: Likelihood, constraints: Constraints, start: Array, maxiter: int
) -> Optimum:
    """Maximise the choice within nests, and then, among its maxima, the choice of nest.

    That is the limit of maximising K·ℓ_lower + ℓ_upper as K grows. Put so, it needs no list of
    the parameters that each level identifies, which differs with every nesting and constraint.
    """
    for priority in _PRIORITIES:
        optimum = maximize(_levels(likelihood, priority), constraints, start, maxiter)
        start = optimum.theta
    return optimum


@dataclass(frozen=True)
class SequentialFit(ClassicalFit):
    """The two-step estimate. Its covariance carries the first step's error into the second."""

    method: ClassVar[str] = "sequential"

    @classmethod
    @own_threads()
    def at(
        cls,
        optimum: Optimum,
        likelihood: Likelihood,
        constraints: Constraints,
        sampling: Sampling,
        robust: bool,
    ) -> SequentialFit:
        """Attach the sandwich of both steps; unless `robust`, with the model's own variance."""
        stacked = _levels(likelihood, _PRIORITIES[-1])
        estimate = ClassicalFit.at(optimum, stacked, constraints, sampling, robust).coefficients
        theta = estimate.value
        if not robust:
            root = estimate.covariance @ _score_root(likelihood, theta)
            estimate = Estimate(theta, theta, torch.linalg.qr(root.T, mode="r").R.T)
        llf = float(likelihood.loglikeobs(theta) @ likelihood.weights)
        return cls(likelihood, constraints, sampling, replace(optimum, llf=llf), estimate, llf)

    @property
    def influence(self) -> Tensor:
        stacked = _levels(self.likelihood, _PRIORITIES[-1])
        return ClassicalFit.at(
            self.optimum, stacked, self.constraints, self.sampling, False
        ).influence


def _levels(likelihood: Likelihood, lower: float, upper: float = 1.0) -> Likelihood:
    nests = cast(NestedChoice, likelihood.family).nests
    return replace(likelihood, family=NestedLevels(nests, lower, upper))


def _score_root(likelihood: Likelihood, theta: Tensor) -> Tensor:
    """Return a root of the variance of both levels' scores, which the model leaves uncorrelated."""
    family, y = cast(NestedChoice, likelihood.family), likelihood.y
    eta = likelihood.indices(theta)
    conditional = family.conditional_probabilities(y, eta)
    roots = []
    for j, (outcome, probability) in enumerate(family.quadrature(y, eta)):
        nest = y.new_tensor(next(nest for nest in family.nests if j in nest))
        within = conditional[j] * torch.isin(y[0], nest)
        for weights, share in [((_PRIORITIES[-1], 0.0), within), ((0.0, 1.0), probability)]:
            scores = _levels(replace(likelihood, y=outcome), *weights).score_obs(theta)
            roots.append(torch.linalg.qr((scores * (share * likelihood.weights).sqrt()).T, "r").R.T)
    return torch.cat(roots, 1)
