"""The conditional logit, and what all models of choice among alternatives share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from smdml import design as designs
from smdml.design import Design, Parameters, Response
from smdml.families.choice import LogitChoice
from smdml.families.tastes import Tastes
from smdml.findings import Finding
from smdml.inference.fit import Fit
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.newton import Array
from smdml.likelihood.valued import WtpLikelihood
from smdml.models.definition import Keywords
from smdml.models.instrumented import Instrumented
from smdml.models.tastes import price_cautions, read_price
from smdml.results.discrete import CategoricalResults
from smdml.targets.context import Outcome

_FORMULA_KEYWORDS = ("case", "alt", "avail", "varying", "alternatives", "base")
_PACKED_KEYWORDS = ("n_alternatives", "avail", "alternatives", "base", "names", "constants")


class ConditionalLogit(Instrumented):
    """Choice among alternatives: Pⱼ ∝ exp(Vⱼ), with Vⱼ = αⱼ + xⱼ′β.

    A formula reads long or wide data. ``ConditionalLogit(y, T, w)`` takes choices 0 … J−1 and
    attributes of shape (n, J, K) or (n, J·K), and adds the constants.

    Parameters
    ----------
    case, alt : str
        The columns that identify a row of long data. Without them the data are wide.
    varying : dict
        On wide data, an attribute's column or number for each alternative.
    avail : str, dict or array
        The availability column; on wide data its stub; with arrays, (n, J).
    alternatives : list
        Their order, and those never chosen.
    base : label
        The alternative that has no constant; by default the first.
    wtp_space : str
        The price, for V = β · (price − Σ wtpₖ xₖ). The other parameters become ``wtp[x]``.
    n_alternatives, names, constants
        With arrays: J, the K attributes' names, and whether there are constants.
    """

    title = "Conditional Logit"
    family = LogitChoice()
    defaults: ClassVar[Mapping[str, object]] = {"wtp_space": None}
    results_class = CategoricalResults
    _from_arrays = staticmethod(designs.from_packed)
    _from_formula = staticmethod(designs.from_choice_formula)
    _relative = True

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return choice_outcomes(self.response)

    @property
    def exponentiated(self) -> str | None:  # type: ignore[override]
        return "Odds ratios" if self._tastes.price is None else None

    @property
    def _tastes(self) -> Tastes:
        names = self.design.regressors.names
        return Tastes(names, price=read_price(self.keywords.get("wtp_space"), self.design))

    @classmethod
    def _reading(cls, keywords: Keywords, formula: bool) -> Keywords:
        own = _FORMULA_KEYWORDS if formula else _PACKED_KEYWORDS
        return {key: keywords.pop(key) for key in own if key in keywords}

    @classmethod
    def _known(cls, formula: bool) -> list[str]:
        return [*(_FORMULA_KEYWORDS if formula else _PACKED_KEYWORDS), *super()._known(formula)]

    def _read_response(self) -> Response:
        return Response(self.design.chosen, self.design.alternatives, base=self.design.base)

    def _rows(self, design: Design, response: Array) -> list[Array]:
        return [response, np.asarray(design.available)]

    def _parameters(self) -> Parameters:
        own, labels = super()._parameters(), self._tastes.labels
        if self._tastes.price is None:
            return own
        attributes = {name: [k] for k, name in enumerate(self._tastes.names)}
        return replace(own, names=[*labels, *own.names[len(labels) :]], groups=attributes)

    def _likelihood(self, design: Design, response: Array) -> IndexLikelihood:
        plain = super()._likelihood(design, response)
        if self._tastes.price is None:
            return plain
        return WtpLikelihood(plain.family, plain.y, plain.indices, plain.weights, self._tastes)

    def _roles(self) -> tuple[list[str], list[str]]:
        own = self._tastes.names
        names = np.array([*own, *self.parameters.names[len(own) :]], dtype=object)
        return list(names[self.constraints.varying]), list(names[self.constraints.fixed])

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        return price_cautions(self._tastes, fit)


def choice_outcomes(response: Response) -> dict[str, Outcome]:
    """Return what a model of choice among the response's levels predicts."""
    labels = tuple(map(str, response.levels))
    return {
        "prob": Outcome("probabilities", "the probability of each alternative", labels),
        "linear": Outcome("utilities", "the utility of each alternative", labels),
        "logsum": Outcome("logsum", "the log-sum, or expected maximum of utility"),
    }
