"""Estimators of one θ for everyone: maximum likelihood, least squares and the ridge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from smdml.estimators.base import Estimation, Estimator, Specification, Tick
from smdml.estimators.instruments import in_two_steps
from smdml.estimators.review import binding_bounds, review
from smdml.findings import Finding
from smdml.inference.classical import ClassicalFit
from smdml.likelihood.control import ControlFunction
from smdml.likelihood.newton import MAXITER, Array, Optimum, maximize, newton
from smdml.numerics import own_threads


def from_one_start(specification: Specification, start: Array | None, maxiter: int) -> Optimum:
    """Search by Newton's method, which is enough where the likelihood has one peak."""
    return maximize(specification.likelihood, specification.constraints, start, maxiter)


@dataclass(frozen=True, kw_only=True)
class Newton(Estimator):
    """Maximum likelihood. A subclass changes how the `search` goes, or the `covariance`."""

    start: Array | None = None
    maxiter: int = MAXITER
    label: ClassVar[str] = "MLE"
    maximises: ClassVar[bool] = True

    def __call__(self, specification: Specification, tick: Tick = lambda: None) -> Estimation:
        return self.finish(*self.maximum(specification))

    def maximum(self, specification: Specification) -> tuple[Specification, Optimum, list[Finding]]:
        """Search, and review the result. Parameters that ran to an edge come back fixed."""
        optimum, constraints, findings = review(self.search(specification), specification)
        theta = torch.from_numpy(optimum.theta)
        likelihood = specification.likelihood.profiled(theta)
        if (factor := likelihood.rescaling(specification.likelihood)) is not None:
            llf = likelihood.loglikeobs(theta) @ likelihood.weights
            optimum = replace(optimum, llf=float(llf), hessian=optimum.hessian * factor)
        elif likelihood is not specification.likelihood:
            llf, _, hessian = likelihood.totals(theta)
            optimum = replace(optimum, llf=float(llf), hessian=hessian.numpy())
        specification = replace(specification, likelihood=likelihood, constraints=constraints)
        return specification, optimum, findings

    def finish(
        self, specification: Specification, optimum: Optimum, findings: list[Finding]
    ) -> Estimation:
        """Turn what `maximum` returned into a fit."""
        bounds = binding_bounds(optimum.at_bound, optimum.theta, specification.parameters)
        return Estimation(self, self.covariance(specification, optimum), (*findings, *bounds))

    def search(self, specification: Specification) -> Optimum:
        """Return the point estimate."""
        staged = isinstance(specification.likelihood, ControlFunction)
        search = in_two_steps if staged else specification.search
        return search(specification, self.start, self.maxiter)

    def covariance(self, specification: Specification, optimum: Optimum) -> ClassicalFit:
        """Attach the covariance to the point estimate."""
        parts = specification.likelihood, specification.constraints, specification.sampling
        return ClassicalFit.at(optimum, *parts, specification.robust)


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Newton):
    """Maximum likelihood, with the small-sample factors and tests of linear regression."""

    label = "Least Squares"
    small_sample = True


@dataclass(frozen=True, kw_only=True)
class Ridge(Newton):
    """The maximum of the log-likelihood less ½ Σ `penalty` · θ². The fit's `llf` has no penalty."""

    penalty: Array
    label = "Ridge"
    maximises = False

    @own_threads()
    def search(self, specification: Specification) -> Optimum:
        unit = specification.sampling.unit
        ridge = torch.from_numpy(self.penalty * unit)

        def objective(theta: Tensor) -> tuple[Tensor, ...]:
            value, gradient, hessian = specification.likelihood.totals(theta)
            return value - ridge @ theta**2 / 2, gradient - ridge * theta, hessian - ridge.diag()

        start = np.zeros(len(ridge)) if self.start is None else self.start
        optimum = newton(objective, specification.constraints, start, self.maxiter, unit)
        return replace(optimum, llf=optimum.llf + float(ridge.numpy() @ optimum.theta**2) / 2)

    @property
    def notes(self) -> list[str]:
        return [
            f"Ridge penalty with alpha up to {self.penalty.max():g}: the estimates are shrunk "
            "towards zero, and the intervals do not allow for that bias."
        ]
