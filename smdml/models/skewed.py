"""Models of amounts, shares, durations and maxima."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.special import logit

from smdml.design import Design, Response
from smdml.design.inputs import RowInput
from smdml.design.wording import count
from smdml.exceptions import DataError
from smdml.families.extreme import GumbelMaximum, WeibullTime
from smdml.families.positive import BetaShare, GammaAmount
from smdml.likelihood.newton import Array
from smdml.models.base import Model
from smdml.results.continuous import MeanResults
from smdml.targets.context import Outcome

_MEDIAN = Outcome("median", "the median of the outcome")


class Gamma(Model):
    """A positive amount with mean μ = exp(t′β) and variance μ² / shape."""

    title = "Gamma"
    family = GammaAmount()
    ancillary = ("log_shape",)
    exponentiated = "Ratios of means"
    # Amounts are seldom gamma in the tail. The mean is still estimated, but the information is not.
    default_cov_type = "HC0"
    results_class = MeanResults

    def _read_response(self) -> Response:
        remedy = (
            "A gamma outcome is positive: drop those rows, or for zeros use twopart or poisson."
        )
        self._refuse(self.design.response.numbers() <= 0, "is zero or negative", remedy)
        return super()._read_response()

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [np.log(response)]


class Beta(Model):
    """A share with mean μ = 1 / (1 + exp(−t′β)) and variance μ(1 − μ) / (1 + precision)."""

    title = "Beta Regression"
    family = BetaShare()
    ancillary = ("log_precision",)
    exponentiated = "Odds ratios"
    results_class = MeanResults

    def _read_response(self) -> Response:
        values = self.design.response.numbers()
        remedy = "Divide percentages by 100; for shares of 0 or 1, use fracreg."
        self._refuse((values <= 0) | (values >= 1), "is not strictly between 0 and 1", remedy)
        return super()._read_response()

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [logit(response)]


class Gumbel(Model):
    """A maximum with location t′β and scale σ: P(Y ≤ y) = exp(−exp(−(y − t′β)/σ))."""

    title = "Gumbel"
    family = GumbelMaximum()
    ancillary = ("log_sigma",)
    results_class = MeanResults

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {**super().outcomes, "median": _MEDIAN}


class Weibull(Model):
    """Accelerated failure time: log T = t′β + σe, where exp(e) is a standard exponential.

    Parameters
    ----------
    event : column name or array
        1 where the event was seen, 0 where the time is censored. By default all were seen.

    Notes
    -----
    ``which="survival"`` and ``which="hazard"`` take ``time=``: a number, a column name or an
    array. `predict` takes each row's own time by default.
    """

    title = "Weibull"
    family = WeibullTime()
    inputs = (RowInput("event", "binary", predicts=False),)
    ancillary = ("log_sigma",)
    exponentiated = "Time ratios"

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        time = {RowInput("time", "positive"): self.design.response_name}
        return {
            **super().outcomes,
            "median": _MEDIAN,
            "sigma": Outcome("sigma", "the scale of the log time"),
            "survival": Outcome(
                "survival", "the probability of lasting beyond the given time", inputs=time
            ),
            "hazard": Outcome("hazard", "the hazard at the given time", inputs=time),
        }

    def _read_response(self) -> Response:
        remedy = "A duration is positive: drop those rows, or give them a small time."
        self._refuse(self.design.response.numbers() <= 0, "is zero or negative", remedy)
        seen = self._events(self.design) == 1
        if not seen.any():
            name = self.design.raw.keywords["event"].name
            raise DataError(f"{name!r} is 0 in all {count(len(seen))}: every time is censored.")
        counts = self._tally({"Events": seen, "Censored": ~seen})
        return Response(super()._read_response().values, counts=counts)

    def _events(self, design: Design) -> Array:
        return design.columns.get("event", np.ones(len(design)))

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [np.log(design.columns.get("time", response)), self._events(design)]
