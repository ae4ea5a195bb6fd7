"""Models of an outcome that is 0 or 1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from smdml.design import Design, Response
from smdml.design.absorption import unchanging
from smdml.design.inputs import FREQ_WEIGHTS, OFFSET, WEIGHTS
from smdml.design.raw import nests
from smdml.exceptions import DataError, SpecificationError
from smdml.families.binary import BinaryLogit, BinaryProbit
from smdml.likelihood.conditional import ConditionalLikelihood
from smdml.models.absorbing import Absorbing
from smdml.models.base import LINEAR, Model
from smdml.models.definition import Keywords
from smdml.models.instrumented import Instrumented
from smdml.results.discrete import BinaryResults
from smdml.targets.context import Outcome

_NO_EFFECTS = (
    "With absorb=, a logit never estimates the units' effects, so it has no probabilities and no "
    'effects on them. Ask for eform(), or for the log-odds with which="linear", or fit mundlak=.'
)


class BinaryModel(Model):
    """P(y = 1) = F(t′β + offset). The outcome holds 1/0, True/False or yes/no."""

    inputs = (OFFSET,)
    results_class = BinaryResults

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        probability = Outcome("mean", "the probability, P(y = 1)")
        return {"mean": probability, "prob": probability, "linear": LINEAR}

    def _read_response(self) -> Response:
        column = self.design.response
        if column.kind == "number" and 0 <= column.values.min() <= column.values.max() <= 1:
            remedy = "This model is for 1/0; for a share, use fracreg."
            self._refuse(column.values % 1 != 0, "is a fraction", remedy)
        return Response(self._varied(column.binary()))


class Logit(BinaryModel, Instrumented, Absorbing):
    """P(y = 1) = 1 / (1 + exp(−t′β − offset)). The outcome holds 1/0, True/False or yes/no.

    Parameters
    ----------
    offset : column name or array
    absorb : column name or array
        A factor whose fixed effects are conditioned out, as in Stata's ``xtlogit, fe``.
    """

    title = "Logit"
    family = BinaryLogit()
    exponentiated = "Odds ratios"
    _most_absorbed = 1
    _within = ConditionalLikelihood
    _uninformative = {"in a unit whose outcome never changes": unchanging}

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        if not self.design.recipe.absorbed:
            return super().outcomes
        unknown = replace(super().outcomes["mean"], refusal=_NO_EFFECTS)
        linear = Outcome("linear", "the log-odds, less the unit's effect")
        return {"mean": unknown, "prob": unknown, "linear": linear}

    @property
    def _whole_units(self) -> bool:
        return bool(self.design.recipe.absorbed)

    def _build(self, design: Design, keywords: Keywords) -> None:
        names = list(design.recipe.absorbed.values())
        if names and FREQ_WEIGHTS.name in design.columns:
            raise SpecificationError(
                "With absorb=, a logit's freq_weights could repeat rows or whole units. Repeat the "
                "rows instead, or weight the units with weights=."
            )
        if names and design.weights is not None and not nests(design.weights, design.factors[0]):
            raise DataError(
                f"The weights, {design.raw.keywords[WEIGHTS.name].name!r}, vary within "
                f"{names[0]!r}. The conditional likelihood has one term a unit: weight whole units."
            )
        super()._build(design, keywords)


class Probit(BinaryModel, Instrumented):
    """P(y = 1) = Φ(t′β + offset). The outcome holds 1/0, True/False or yes/no.

    Parameters
    ----------
    offset : column name or array
    """

    title = "Probit"
    family = BinaryProbit()
