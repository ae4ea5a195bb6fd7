"""Models of counts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from smdml.design import Design, Response
from smdml.design.absorption import all_zero, separated
from smdml.design.inputs import OFFSET, RowInput
from smdml.design.wording import count
from smdml.exceptions import DataError, SpecificationError
from smdml.families.count import InflatedPoissonCount, NegativeBinomialCount, PoissonCount
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.likelihood.newton import Array
from smdml.models.absorbing import Absorbing
from smdml.models.base import Model
from smdml.models.definition import Keywords
from smdml.models.instrumented import Instrumented
from smdml.results.continuous import MeanResults
from smdml.targets.context import Outcome

_MOST_LISTED = 500
_NOISY_EFFECTS = (
    "With absorb=, each level's effect rests on a few rows. Its noise averages out of the mean, "
    'which="mean", but not out of the probability of a count. For that, use mundlak= instead.'
)


class CountModel(Model):
    """A count whose mean is exposure · exp(t′β + offset)."""

    family: PoissonCount
    _family_class: ClassVar[type[PoissonCount]]
    inputs = (OFFSET, RowInput("exposure", "positive"))
    exponentiated = "Incidence rate ratios"
    results_class = MeanResults

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        counts = tuple(map(str, range(self.family.largest + 1)))
        return {
            **super().outcomes,
            "prob": Outcome("probabilities", "the probability of each count", counts),
            "prob-zero": Outcome("prob_zero", "the probability of a zero"),
        }

    def _read_response(self) -> Response:
        values = self.design.response.numbers()
        self._refuse(values < 0, "is negative", "A count cannot be: recode or drop those rows.")
        if not values.any():
            raise DataError(f"{self.design.response_name!r} is zero in all {count(len(values))}.")
        return Response(values)

    def _family(self) -> PoissonCount:
        return self._family_class(int(min(self.response.values.max(), _MOST_LISTED)))

    def _offset(self, design: Design) -> Array | None:
        offset, exposure = super()._offset(design), design.columns.get("exposure")
        return offset if exposure is None else np.log(exposure) + (0 if offset is None else offset)


class Poisson(CountModel, Instrumented, Absorbing):
    """Poisson regression: E[y] = exposure · exp(t′β + offset).

    The outcome need not be whole, as in the Poisson pseudo-likelihood, whose errors are "HC0".

    Parameters
    ----------
    offset, exposure : column name or array
    absorb : column name, array, or a list of them
        Factors with a fixed effect for each level, in place of the intercept.
    """

    title = "Poisson"
    _family_class = PoissonCount
    _uninformative = {"in a level whose outcome is always zero": all_zero, "separated": separated}

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        own = dict(super().outcomes)
        for key in ("prob", "prob-zero") if self.design.recipe.absorbed else ():
            own[key] = replace(own[key], refusal=_NOISY_EFFECTS)
        return own

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        if cov_type != "nonrobust" or not (broken := (self.endog % 1 != 0).sum()):
            return []
        text = (
            f"{self.endog_names!r} is not a whole number in {count(broken)}, so it is not Poisson "
            'and these standard errors do not hold. Use cov_type="HC0".'
        )
        return [Finding("distribution", text)]


class WholeCountModel(CountModel):
    """A count model that, unlike the Poisson, has no meaning for fractions."""

    def _read_response(self) -> Response:
        response = super()._read_response()
        remedy = 'This model is for counts; for other amounts use poisson with cov_type="HC0".'
        self._refuse(response.values % 1 != 0, "is not a whole number", remedy)
        return response


class NegativeBinomial(WholeCountModel):
    """NB2: the Poisson's mean μ, with variance μ + αμ².

    Parameters
    ----------
    offset, exposure : column name or array
    """

    title = "Negative Binomial"
    _family_class = NegativeBinomialCount
    ancillary = ("log_alpha",)


class ZeroInflatedPoisson(WholeCountModel):
    """Zero with probability π = 1 / (1 + exp(−z′γ)), and otherwise Poisson.

    Parameters
    ----------
    inflate : str
        The right side of a formula for z; by default ``"1"``. With arrays it names columns of exog.
    offset, exposure : column name or array
    """

    title = "Zero-Inflated Poisson"
    _family_class = InflatedPoissonCount
    defaults = {"inflate": "1"}

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {
            **super().outcomes,
            "mean-main": Outcome("mean_main", "the mean of the Poisson part"),
            "prob-main": Outcome("prob_main", "the probability of the Poisson part"),
        }

    @classmethod
    def _reading(cls, keywords: Keywords, formula: bool) -> Keywords:
        if not isinstance(inflate := keywords.pop("inflate"), str):
            raise SpecificationError(
                'inflate must be the right side of a formula, as "age + kids".'
            )
        return {"extra": {"inflate": inflate}}

    def _read_response(self) -> Response:
        if not self.design.extra["inflate"].names:
            raise SpecificationError("inflate has no terms. For no inflation, use poisson.")
        return super()._read_response()
