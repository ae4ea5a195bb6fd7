"""The conditional logit, and what all models of choice among alternatives share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from smdml import design as designs
from smdml.design import Design
from smdml.families.choice import LogitChoice
from smdml.likelihood.newton import Array
from smdml.models.base import Model
from smdml.results.discrete import CategoricalResults
from smdml.results.protocol import Outcome

_FORMULA_KEYWORDS = ("case", "alt", "avail", "varying", "alternatives", "base")
_PACKED_KEYWORDS = ("n_alternatives", "avail", "alternatives", "base", "names", "constants")


class ConditionalLogit(Model):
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
    n_alternatives, names, constants
        With arrays: J, the K attributes' names, and whether there are constants.
    """

    title = "Conditional Logit"
    family = LogitChoice()
    exponentiated: ClassVar[str | None] = "Odds ratios"
    results_class = CategoricalResults
    _from_arrays = staticmethod(designs.from_packed)
    _from_formula = staticmethod(designs.from_choice_formula)
    _relative = True

    @property
    def levels(self) -> list[Any]:
        """The alternatives."""
        return list(self.design.alternatives)

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return choice_outcomes(self.levels)

    @classmethod
    def _reading(cls, keywords: dict[str, Any], formula: bool) -> dict[str, Any]:
        own = _FORMULA_KEYWORDS if formula else _PACKED_KEYWORDS
        return {key: keywords.pop(key) for key in own if key in keywords}

    @classmethod
    def _known(cls, formula: bool) -> list[str]:
        return [*(_FORMULA_KEYWORDS if formula else _PACKED_KEYWORDS), *super()._known(formula)]

    def _read_response(self) -> Array:
        return self.design.chosen

    def _rows(self, design: Design, response: Array) -> list[Any]:
        return [response, design.available]


def choice_outcomes(levels: list[Any]) -> dict[str, Outcome]:
    """Return what a model of choice among `levels` predicts."""
    labels = tuple(map(str, levels))
    return {
        "prob": Outcome("probabilities", "the probability of each alternative", labels),
        "linear": Outcome("utilities", "the utility of each alternative", labels),
        "logsum": Outcome("logsum", "the log-sum, or expected maximum of utility"),
    }
