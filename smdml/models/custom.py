"""A model that is the user's own log-likelihood."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from smdml import design as designs
from smdml.design import Design
from smdml.design.wording import count
from smdml.exceptions import SpecificationError
from smdml.families.custom import UserLikelihood
from smdml.likelihood.indices import Block
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array, Optimum, maximize
from smdml.models.base import Model
from smdml.models.restrictions import Parameters
from smdml.results.protocol import Outcome

_TRIAL_ROWS = 2000


class CustomModel(Model):
    """Any model whose log-likelihood a row can be written in torch.

    Parameters
    ----------
    loglike : callable
        ``loglike(y, t, theta)`` returns one value a row, shape (n,), in float64. `y` is (n,), or
        (n, c) for a left side ``a + b``; `t` is (n, k), the columns of the right side, with its
        intercept; `theta` is (n, p), since each row has its own. All can be indexed by position,
        ``theta[:, 0]``, or by name, ``theta["alpha"]``.
    param_names : list of str
        The names of θ.

    Examples
    --------
    ::

        def logit(y, t, theta):
            return torch.nn.functional.logsigmoid((2 * y - 1) * (t * theta).sum(1))

        smf.custom("works ~ kids | age", df, loglike=logit, param_names=["a", "b"]).fit()
    """

    title = "Custom Model"
    family: UserLikelihood
    defaults = {"loglike": None, "param_names": None}

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {}

    def null_llf(self) -> float:
        return math.nan

    @classmethod
    def _reading(cls, keywords: dict[str, Any], formula: bool) -> dict[str, Any]:
        names = keywords["param_names"]
        if not callable(keywords["loglike"]):
            raise SpecificationError("custom needs loglike=, a torch function of (y, t, theta).")
        listed = list(names) if np.iterable(names) and not isinstance(names, str) else []
        if not listed or not all(isinstance(name, str) for name in listed):
            raise SpecificationError("custom needs param_names=, a list of the parameters' names.")
        keywords["param_names"] = listed
        return {"several": True}

    def _read_response(self) -> Array:
        outcomes, names = self.design.outcomes, self.keywords["param_names"]
        self.family = UserLikelihood(
            self.keywords["loglike"],
            tuple(outcome.name for outcome in outcomes),
            self.design.regressors.names,
            tuple(names),
        )
        values = [outcome.numbers() for outcome in outcomes]
        return np.stack(values) if len(values) > 1 else values[0]

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [response, design.regressors.values[0]]

    def _parameters(self) -> Parameters:
        names = list(self.family.param_names)
        return Parameters(names, {name: [k] for k, name in enumerate(names)})

    def _blocks(self, design: Design) -> list[Block]:
        return [Block.of_parameters(list(range(len(self.parameters.names))), len(design))]

    def _check_identification(self) -> None:
        # Only a column with a parameter of its own name is known to have a coefficient.
        varying, fixed = self._roles()
        others = set(self.design.regressors.names) - set(self.parameters.names)
        own = [name for name in varying if name in self.design.regressors.names]
        designs.check_against_w(self.design, own, [*fixed, *others])

    def _maximize(
        self, likelihood: Likelihood, start: Array | None, maxiter: int, method: str
    ) -> Optimum:
        """Try a few starts in turn, until one leads to a maximum."""
        trial = likelihood[:: 1 + len(likelihood) // _TRIAL_ROWS]
        if start is not None:
            self._check_function(likelihood, start)
            return maximize(likelihood, self.constraints, start, maxiter)
        found, failure = [], None
        # The uneven starts break the symmetry of models such as mixtures.
        size = len(self.parameters.names)
        for first in (np.zeros(size), np.linspace(0.1, 0.6, size), np.linspace(1, -0.5, size)):
            start = self._improved(
                trial, np.clip(first, self.constraints.low, self.constraints.high)
            )
            try:
                self._check_function(likelihood, start)
                found.append(maximize(likelihood, self.constraints, start, maxiter))
            except SpecificationError as error:
                failure = failure or error
            else:
                if found[-1].converged:
                    break
        if not found and failure:
            raise failure
        return max(found, key=lambda optimum: optimum.llf + 1e-6 * optimum.converged)

    def _improved(self, likelihood: Likelihood, theta: Array) -> Array:
        """Move one parameter at a time to a value of the outcome's own scale, if that is better."""

        def merit(theta: Array) -> tuple[int, float]:
            values = likelihood.loglikeobs(torch.from_numpy(theta))
            finite = values.isfinite()
            return int(finite.sum()), float(values[finite].sum())

        spread = float(likelihood.y[0].std().nan_to_num()) or 1.0
        values = [math.log(spread), spread, 1.0, 0.5, -1.0]
        best = merit(theta)
        for _ in range(2):
            # Scales tend to come last, and to matter most.
            for k in reversed(range(len(theta))):
                for value in values:
                    moved = theta.copy()
                    moved[k] = np.clip(value, self.constraints.low[k], self.constraints.high[k])
                    if (reached := merit(moved)) > best:
                        theta, best = moved, reached
        return theta

    def _check_function(self, likelihood: Likelihood, start: Array) -> None:
        """Refuse a function that is not finite at `start`, has no gradient, or mixes rows."""
        start = np.clip(start, self.constraints.low, self.constraints.high)
        if broken := int((~likelihood.loglikeobs(torch.from_numpy(start)).isfinite()).sum()):
            at = dict(zip(self.parameters.names, start.round(3).tolist(), strict=True))
            raise SpecificationError(
                f"loglike is not finite in {count(broken)} at the start, {at}. Check that "
                f"{self.endog_names!r} is within its support, or give start_params or bounds."
            )
        with torch.enable_grad():
            eta = likelihood.indices(torch.from_numpy(start)).requires_grad_()
            values = self.family.evaluate(likelihood.y, eta)
            if not values.requires_grad:
                raise SpecificationError("loglike must be computed from theta, with torch alone.")
            (gradient,) = torch.autograd.grad(values[1:-1:2].sum(), eta)
        if gradient[:, ::2].nan_to_num().any() or gradient[:, -1].nan_to_num().any():
            raise SpecificationError(
                "loglike uses one row's theta in another row. theta is (rows, parameters): write "
                "theta[:, 0] or theta['name'], not theta[0]."
            )
