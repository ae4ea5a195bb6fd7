"""Models of an outcome that piles up at a corner: amounts with zeros, and shares with 0 and 1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from smdml.design import Design, Response
from smdml.design.equations import check_equations
from smdml.design.inputs import OFFSET
from smdml.design.wording import count
from smdml.estimators.base import Specification
from smdml.exceptions import DataError, SpecificationError
from smdml.families.corners import HurdleGamma, LogitShare
from smdml.inference.sampling import Sampling
from smdml.likelihood.newton import Array, maximize
from smdml.models.base import Model
from smdml.models.definition import Keywords
from smdml.results.continuous import FractionalResults, MeanResults
from smdml.targets.context import Outcome


class TwoPart(Model):
    """An amount that is often zero: P(y > 0) = 1 / (1 + exp(−z′γ)), and E[y | y > 0] = exp(t′β).

    The positive amounts are fitted as gamma. Errors are the sandwich, so only their mean must hold.

    Parameters
    ----------
    any : str or array
        The right side of a formula for z, or with arrays its columns. By default z is t.
    """

    title = "Two-Part"
    family = HurdleGamma()
    defaults = {"any": None}
    ancillary = ("log_shape",)
    default_cov_type = "HC0"
    results_class = MeanResults

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {
            "mean": Outcome("mean", "the mean of the outcome, E[y]"),
            "prob": Outcome("prob", "the probability of a positive outcome"),
            "truncated": Outcome("truncated", "the positive outcome, E[y | y > 0]"),
        }

    @classmethod
    def _reading(cls, keywords: Keywords, formula: bool) -> Keywords:
        side = keywords.pop("any")
        if formula and not isinstance(side, str | None):
            raise SpecificationError('any must be the right side of a formula, as "age + kids".')
        return super()._reading(keywords, formula) | {"extra": {"any": side}}

    def _read_response(self) -> Response:
        values, name = self.design.response.numbers(), self.design.response_name
        self._refuse(values < 0, "is negative", "An amount cannot be: recode or drop those rows.")
        if not self.design.extra["any"].names:
            raise SpecificationError('any= has no terms. For a constant alone, write any="1".')
        if (positive := self._varied(values) > 0).all():
            raise DataError(f"{name!r} is never zero in {count(len(values))}. Use gamma.")
        if not np.ptp(values[positive]):
            raise DataError(f"{name!r} has only one positive value, so it is binary. Use logit.")
        return Response(values, counts=self._tally({"Zero": ~positive, "Positive": positive}))

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [response > 0, np.log(np.where(response > 0, response, 1))]

    def _check_identification(self) -> None:
        where = f"where {self.design.response_name!r} is positive"
        check_equations(self.design, self.response.values > 0, where, *self._roles())


class FractionalLogit(Model):
    """A share from 0 to 1, both included, with mean 1 / (1 + exp(−t′β − offset)).

    It maximises the Bernoulli quasi-likelihood. Errors are the sandwich: only the mean must hold.

    Parameters
    ----------
    offset : column name or array
    """

    title = "Fractional Logit"
    family = LogitShare()
    inputs = (OFFSET,)
    exponentiated = "Odds ratios"
    default_cov_type = "HC0"
    results_class = FractionalResults

    def specification(self, sampling: Sampling, cov_type: str) -> Specification:
        """With W, divide by the dispersion: the penalties expect scores of a likelihood's size."""
        found = super().specification(sampling, cov_type)
        if not self.design.w_names:
            return found
        theta = torch.from_numpy(maximize(self.likelihood, self.constraints).theta)
        mean = self.likelihood.outcome("mean", theta)[0]
        squares = torch.stack([(self._plain.y[0] - mean) ** 2, mean * (1 - mean)])
        seen, bernoulli = sampling.mean(squares).clamp_min(1e-12).tolist()
        return replace(found, likelihood=found.likelihood.with_family(LogitShare(seen / bernoulli)))

    def _read_response(self) -> Response:
        values = self.design.response.numbers()
        remedy = "Divide percentages by 100, and counts by their totals."
        self._refuse((values < 0) | (values > 1), "is not a share from 0 to 1", remedy)
        return super()._read_response()
