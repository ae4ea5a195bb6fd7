"""Models of a normal outcome: seen in full, censored, or in brackets."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from smdml.design import Design
from smdml.design.wording import count, listing
from smdml.exceptions import DataError
from smdml.families.normal import CensoredNormal, IntervalNormal, Normal
from smdml.inference.classical import ClassicalFit
from smdml.inference.fit import Fit
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array, Optimum
from smdml.models.base import Model
from smdml.results.continuous import IntervalResults, OLSResults, TobitResults
from smdml.results.protocol import Outcome


class OLS(Model):
    """Least squares: y = t′β + e.

    The likelihood is the normal one, with σ profiled out. Classical errors divide by n − k, and
    their tests use t.
    """

    title = "OLS"
    results_class = OLSResults

    def _read_response(self) -> Array:
        values = super()._read_response()
        self.family = Normal(float(values.std()))
        return values

    def hessian(self, params: Any) -> Array:
        """Return the Hessian of `loglike`, in which σ moves with the parameters."""
        score = self.score(params)
        total = float(self.likelihood.weights.sum())
        return super().hessian(params) + 2 * np.outer(score, score) / total

    def _classical(self, method: str) -> Callable[..., Fit]:
        return _least_squares


def _least_squares(
    optimum: Optimum,
    likelihood: Likelihood,
    constraints: Constraints,
    sampling: Sampling,
    robust: bool,
) -> Fit:
    n, k = float(sampling.counts.sum()), int((~constraints.fixed).sum())
    if n <= k:
        raise DataError(f"{count(n)} are too few for {count(k, 'coefficient')} and their errors.")
    fit = ClassicalFit.at(optimum, likelihood, constraints, sampling, robust)
    root = fit.coefficients.root * (1 if robust else math.sqrt(n / (n - k)))
    return replace(fit, coefficients=replace(fit.coefficients, root=root))


class Tobit(Model):
    """Censored regression: y* = t′β + σe with e normal, and y is y* held within its limits.

    Parameters
    ----------
    left, right : number, column name, array or None
        The limits. By default ``left=0`` and there is no right one.
    """

    title = "Tobit"
    family = CensoredNormal()
    defaults = {"left": 0, "right": None}
    ancillary = ("log_sigma",)
    results_class = TobitResults

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {
            "observed": Outcome("observed", "the observed outcome, E[y]"),
            "latent": Outcome("latent", "the latent outcome, E[y*]"),
            "truncated": Outcome("truncated", "the truncated outcome, E[y | uncensored]"),
            "prob": Outcome("prob", "the probability of being uncensored"),
        }

    def _read_response(self) -> Array:
        value, left, right = self._rows(self.design, self.design.response.numbers())
        self._refuse(left >= right, "has a left limit that is not below its right", "Check both.")
        for beyond, side, key in [
            (value < left, "below", "left"),
            (value > right, "above", "right"),
        ]:
            limit = self.design.recipe.keywords.get(key)
            shown = f"{limit:g}" if isinstance(limit, float) else repr(limit) if limit else "..."
            remedy = f"Record those rows at the limit, or give the true one; {key}=None is none."
            self._refuse(beyond, f"is {side} its {key} limit ({key}={shown})", remedy)
        self.censored = self._tally(value <= left, (left < value) & (value < right), value >= right)
        if not self.censored[1]:
            raise DataError(
                f"{self.design.response_name!r} is censored in every row (all {len(value):,}), so "
                "its scale is unknown. Check left= and right=, or fit a probit."
            )
        return super()._read_response()

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [response, design.limit("left"), design.limit("right")]

    def _cautions(self, fit: Fit, cov_type: str) -> list[str]:
        if self.censored[0] or self.censored[2] or not fit.likelihood.y[1:].isfinite().any():
            return []
        name, dropped = self.design.response_name, self.design.dropped
        if dropped.total:
            return [
                f"Dropping {count(dropped.total)} with missing {listing(dropped.by_variable)} left "
                f"nothing censored in {name!r}, so this is a linear regression on the rest."
            ]
        return [
            f"Nothing is censored: {name!r} is at its limit in no row, so this is a linear "
            "regression. Check left= and right=; None says that there is no limit."
        ]


class IntervalRegression(Model):
    """y* = t′β + σe with e normal, where y* is known only to lie between two limits.

    The left side is ``lower + upper`` (with arrays, two columns). NaN or ±inf is an open end, and
    equal limits are a value seen exactly.
    """

    title = "Interval Regression"
    family = IntervalNormal()
    ancillary = ("log_sigma",)
    results_class = IntervalResults

    @classmethod
    def _reading(cls, keywords: dict[str, Any], formula: bool) -> dict[str, Any]:
        return {"interval": True}

    def _read_response(self) -> Array:
        lower, upper = ends = self.design.interval()
        self._refuse(lower > upper, "has a lower limit above the upper", "Write lower + upper.")
        if lower.max() <= upper.min():
            raise DataError(
                f"All {len(lower):,} intervals of {self.design.response_name!r} share a point, so "
                "they cannot tell the scale. With one threshold for all rows, fit a probit."
            )
        below, above, exact = np.isinf(lower), np.isinf(upper), lower == upper
        self.censored = self._tally(below, exact, above, ~(below | above | exact))
        return ends
