"""Models of a normal outcome: seen in full, censored, or in brackets."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from smdml.design import Design, Response
from smdml.design.columns import ArrayLike
from smdml.design.inputs import RowInput
from smdml.design.wording import count, listing
from smdml.estimators.classical import LeastSquares
from smdml.exceptions import DataError
from smdml.families.normal import CensoredNormal, IntervalNormal, Normal
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.likelihood.newton import Array
from smdml.models.absorbing import Absorbing
from smdml.models.base import Model
from smdml.models.definition import Keywords
from smdml.models.instrumented import Instrumented
from smdml.results.continuous import IntervalResults, OLSResults, TobitResults
from smdml.targets.context import Outcome

_KINDS = ("Left-censored", "Uncensored", "Right-censored", "In an interval")
_UNCENSORED_ROWS = 0.1


class OLS(Instrumented, Absorbing):
    """Least squares: y = t′β + e.

    The likelihood is the normal one, with σ profiled out. Classical errors divide by n − k, with
    t(n − k) tests; clustered ones are scaled by G/(G − 1) · (n − 1)/(n − k), with t(G − 1).

    Parameters
    ----------
    absorb : column name, array, or a list of them
        Factors with a fixed effect for each level, in place of the intercept.
    """

    title = "OLS"
    results_class = OLSResults
    methods = {"newton": LeastSquares}
    _structural = True

    def _family(self) -> Normal:
        return Normal(float(self.response.values.std()))

    def hessian(self, params: ArrayLike) -> Array:
        """Return the Hessian of `loglike`, in which σ moves with the parameters."""
        score = self.score(params)
        total = float(self.likelihood.weights.sum())
        return super().hessian(params) + 2 * np.outer(score, score) / total


class Tobit(Instrumented):
    """Censored regression: y* = t′β + σe with e normal, and y is y* held within its limits.

    Parameters
    ----------
    left, right : number, column name, array or None
        The limits. By default ``left=0`` and there is no right one.
    """

    title = "Tobit"
    family = CensoredNormal()
    inputs = (RowInput("left", "limit", default=0), RowInput("right", "limit"))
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

    def _read_response(self) -> Response:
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
        seen = (left < value) & (value < right)
        if not seen.any():
            raise DataError(
                f"{self.design.response_name!r} is censored in every row (all {len(value):,}), so "
                "its scale is unknown. Check left= and right=, or fit a probit."
            )
        kinds = zip(_KINDS[:3], (value <= left, seen, value >= right), strict=True)
        return Response(self._varied(value), counts=self._tally(dict(kinds)))

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [response, design.limit("left"), design.limit("right")]

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        name, dropped = self.design.response_name, self.design.dropped
        seen, total = self.response.counts["Uncensored"], sum(self.response.counts.values())
        if seen < _UNCENSORED_ROWS * total:
            text = (
                f"Heavy censoring: only {seen} rows of {name!r} ({seen / total:.1%}) are "
                "uncensored, so the estimates rest mostly on the normal distribution's tail."
            )
        elif seen < total or not self._plain.y[1:].isfinite().any():
            return []
        elif dropped.total:
            text = (
                f"Dropping {count(dropped.total)} with missing {listing(dropped.by_variable)} left "
                f"nothing censored in {name!r}, so this is a linear regression on the rest."
            )
        else:
            text = (
                f"Nothing is censored: {name!r} is at its limit in no row, so this is a linear "
                "regression. Check left= and right=; None says that there is no limit."
            )
        return [Finding("censoring", text)]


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
    def _reading(cls, keywords: Keywords, formula: bool) -> Keywords:
        return {"interval": True}

    def _read_response(self) -> Response:
        lower, upper = ends = self.design.interval()
        self._refuse(lower > upper, "has a lower limit above the upper", "Write lower + upper.")
        if lower.max() <= upper.min():
            raise DataError(
                f"All {len(lower):,} intervals of {self.design.response_name!r} share a point, so "
                "they cannot tell the scale. With one threshold for all rows, fit a probit."
            )
        below, above, exact = np.isinf(lower), np.isinf(upper), lower == upper
        kinds = zip(_KINDS, (below, exact, above, ~(below | above | exact)), strict=True)
        return Response(ends, counts=self._tally(dict(kinds)))
