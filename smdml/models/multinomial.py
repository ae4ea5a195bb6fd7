"""The multinomial logit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smdml.design import Design
from smdml.design.wording import listing
from smdml.exceptions import SmdmlWarning, SpecificationError
from smdml.families.choice import LogitChoice
from smdml.inference.classical import ClassicalFit
from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.likelihood.indices import Block
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import MAXITER, Array, newton
from smdml.models import options
from smdml.models.base import Model
from smdml.models.choice import choice_outcomes
from smdml.models.restrictions import Parameters
from smdml.models.review import binding_bounds, review
from smdml.models.specification import zero_block
from smdml.numerics import own_threads
from smdml.results.discrete import MultinomialResults
from smdml.results.fitted import Results
from smdml.results.protocol import Outcome


@dataclass(frozen=True)
class RidgeFit(ClassicalFit):
    """The maximum of the log-likelihood less ½ Σ `penalty` · θ². Its `llf` has no penalty."""

    penalty: Array


class MNLogit(Model):
    """Choice by the chooser's own regressors: Pⱼ ∝ exp(t′βⱼ), with β = 0 for the base outcome.

    Parameters are named ``x[outcome]``, one outcome after another; ``x`` alone, in ``constant``,
    ``fixed`` or ``bounds``, stands for all of them.

    Parameters
    ----------
    base : label
        The outcome to compare with; by default the first.
    """

    title = "Multinomial Logit"
    family = LogitChoice()
    defaults = {"base": None}
    exponentiated = "Relative risk ratios"
    results_class = MultinomialResults
    _relative = True

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return choice_outcomes(self.levels)

    @property
    def others(self) -> list[Any]:
        """The outcomes that have coefficients."""
        return [level for level in self.levels if level != self.base]

    def fit_regularized(
        self,
        alpha: Any = 1.0,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        *,
        start_params: Any = None,
        maxiter: int = MAXITER,
        disp: bool = True,
    ) -> Results:
        """Maximise the log-likelihood less a ridge penalty, ½ Σ alpha · θ², without W.

        The estimate is finite under separation. It depends on the units of the regressors.

        Parameters
        ----------
        alpha : float or array
            One number for all but the intercepts, which are not penalised; or one a parameter.
        cov_type, cov_kwds, start_params, maxiter, disp
            As in `fit`. The penalty's curvature counts as information.
        """
        if self.design.w_names:
            raise SpecificationError("fit_regularized is for the classical model, without W.")
        model, sampling, cov_type, ids = self._sampled(cov_type, cov_kwds)
        start = None if start_params is None else model._vector(start_params, "start_params")
        maxiter = options.whole_number(maxiter, "maxiter", 0)
        penalty = model._penalty(alpha)
        fit, cautions = model._ridge(model.likelihood, sampling, cov_type, penalty, start, maxiter)
        return model._results(fit, cov_type, cautions, ids)

    def refit(self, fit: Fit, y: Tensor, cov_type: str, seed: int) -> Fit:
        if not isinstance(fit, RidgeFit):
            return super().refit(fit, y, cov_type, seed)
        return self._ridge(replace(self.likelihood, y=y), fit.sampling, cov_type, fit.penalty)[0]

    def _penalty(self, alpha: Any) -> Array:
        if np.ndim(alpha) == 0 and not isinstance(alpha, Mapping):
            slopes = np.ptp(self.design.regressors.values[0], axis=1) > 0
            alpha = np.tile(slopes, len(self.others)) * float(alpha)
        penalty = self._vector(alpha, "alpha")
        if (penalty < 0).any():
            raise SpecificationError("alpha, the weight of the penalty, cannot be negative.")
        return penalty

    @own_threads()
    def _ridge(
        self,
        likelihood: Likelihood,
        sampling: Sampling,
        cov_type: str,
        penalty: Array,
        start: Array | None = None,
        maxiter: int = MAXITER,
    ) -> tuple[Fit, list[SmdmlWarning]]:
        # Sampling weights have no scale of their own, so the penalty takes theirs.
        unit = float(sampling.weights.sum() / sampling.counts.sum())
        ridge, names = torch.from_numpy(penalty * unit), self.parameters.names

        def objective(theta: Tensor) -> tuple[Tensor, ...]:
            value, gradient, hessian = likelihood.totals(theta)
            return value - ridge @ theta**2 / 2, gradient - ridge * theta, hessian - ridge.diag()

        start = np.zeros(len(names)) if start is None else start
        optimum = newton(objective, self.constraints, start, maxiter, unit)
        optimum, constraints, cautions = review(optimum, likelihood, self.constraints, names)
        optimum = replace(optimum, llf=optimum.llf + float(ridge.numpy() @ optimum.theta**2) / 2)
        fit = ClassicalFit.at(optimum, likelihood, constraints, sampling, cov_type != "nonrobust")
        return RidgeFit(**vars(fit), penalty=penalty), cautions + binding_bounds(optimum, names)

    def _vector(self, params: Any, keyword: str) -> Array:
        table = np.shape(params) == (len(self.design.regressors.names), len(self.others))
        return super()._vector(np.ravel(params, order="F") if table else params, keyword)

    def _read_response(self) -> Array:
        codes, self.levels = self._categories(ordered=False)
        base = self.levels[0] if self.keywords["base"] is None else self.keywords["base"]
        matches = [level for level in self.levels if level == base or str(level) == str(base)]
        if not matches:
            raise SpecificationError(
                f"base={base!r} is not among the outcomes of {self.design.response_name!r}: "
                f"{listing(self.levels)}."
            )
        self.base = matches[0]
        return codes

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [response, np.ones((len(self.levels), len(design)))]

    def _parameters(self) -> Parameters:
        own = super()._parameters()
        names = [f"{name}[{level}]" for level in self.others for name in own.names]
        firsts = range(0, len(names), len(own.names))
        terms = {t: [first + k for first in firsts for k in at] for t, at in own.terms.items()}
        columns = {name: [first + k for first in firsts] for k, name in enumerate(own.names)}
        return Parameters(names, terms, columns)

    def _blocks(self, design: Design) -> list[Block]:
        values = torch.from_numpy(design.regressors.values)
        positions = torch.arange(len(self.parameters.names)).view(len(self.others), -1)
        before, after = (
            Block(values.expand(len(part), -1, -1), part)
            for part in positions.tensor_split([self.levels.index(self.base)])
        )
        return [block for block in (before, zero_block(1, len(design)), after) if len(block.values)]

    def _roles(self) -> tuple[list[str], list[str]]:
        names = np.array(self.design.regressors.names, dtype=object)
        varying, fixed = (
            marks.reshape(-1, len(names))
            for marks in (self.constraints.varying, self.constraints.fixed)
        )
        return list(names[varying.any(0)]), list(names[fixed.any(0)])
