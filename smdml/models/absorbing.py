"""``absorb=``: what the models that have a consistent estimator with fixed effects share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from smdml import design as designs
from smdml.design import Design, Parameters
from smdml.design.absorption import Rule, informative, largest_first
from smdml.design.inputs import MUNDLAK, Inputs, absorbed_inputs
from smdml.design.wording import count, listing
from smdml.exceptions import IdentificationError, SpecificationError
from smdml.likelihood.absorbed import AbsorbedLikelihood
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.likelihood import Likelihood
from smdml.models.base import Model
from smdml.models.definition import Keywords

#: A regressor is absorbed if less than this share of its sum of squares is left.
_ABSORBED = 1e-13


class Absorbing(Model):
    """A model whose index may hold an additive effect for each level of some factors."""

    _most_absorbed: ClassVar[int | None] = None
    _within: ClassVar[type[AbsorbedLikelihood]] = AbsorbedLikelihood
    #: Beside singletons, the rows that say nothing once the effects are absorbed, by the reason.
    _uninformative: ClassVar[Mapping[str, Rule]] = {}

    @classmethod
    def _given_inputs(cls, keywords: Keywords) -> Inputs:
        factors = absorbed_inputs(keywords.pop("absorb", None))
        if factors and keywords.get(MUNDLAK.name) is not None:
            raise SpecificationError("Give absorb= or mundlak=, not both: they are rival models.")
        if cls._most_absorbed and len(factors) > cls._most_absorbed:
            raise SpecificationError(
                f"{cls.title} can absorb only {count(cls._most_absorbed, 'factor')}, but absorb= "
                f"names {len(factors)}. Keep the one with most levels, and write the others as "
                "C(name) in the formula."
            )
        return {**super()._given_inputs(keywords), **factors}

    @classmethod
    def _known(cls, formula: bool) -> list[str]:
        return [*super()._known(formula), "absorb"]

    def _build(self, design: Design, keywords: Keywords) -> None:
        if design.recipe.absorbed:
            self.design = design
            design = informative(design, self._read_response().values, self._uninformative)
        super()._build(design, keywords)

    def _parameters(self) -> Parameters:
        own = super()._parameters()
        return replace(own, hidden=(0, *own.hidden)) if self._has_level else own

    @property
    def _has_level(self) -> bool:
        """Whether θ begins with g(W), whose level the effects leave unknown."""
        return bool(self.design.recipe.absorbed) and self.design.recipe.t.has_intercept

    def _as_fitted(self, plain: IndexLikelihood) -> Likelihood:
        if not self.design.recipe.absorbed:
            return super()._as_fitted(plain)
        return self._absorbed if plain is self._plain else self._absorbing(plain)

    @cached_property
    def _absorbed(self) -> AbsorbedLikelihood:
        """The checks and the search share it, so that its first solution serves both."""
        return self._absorbing(self._plain)

    def _absorbing(self, plain: IndexLikelihood) -> AbsorbedLikelihood:
        codes = self.design.factors
        return self._within(plain, torch.from_numpy(codes[largest_first(codes)]), self._has_level)

    def null_llf(self) -> float:
        """Return the maximised log-likelihood without regressors, but with any fixed effects."""
        if not self.design.recipe.absorbed:
            return super().null_llf()
        return self.likelihood.value(torch.zeros(len(self.parameters.names), dtype=torch.float64))

    def _check_identification(self) -> None:
        if self.design.recipe.absorbed:
            self._check_within()
        super()._check_identification()

    def _explains_outcome(self, fitted: Tensor) -> bool:
        y = self.response.values
        return bool(np.square(y - fitted[0].numpy()).sum() <= _ABSORBED * np.square(y).sum())

    def _check_within(self) -> None:
        """Refuse an outcome or regressors of which the effects leave nothing, alone or together."""
        side, fixed = self.design.regressors, self._roles()[1]
        start = torch.zeros(len(self.parameters.names), dtype=torch.float64)
        near = self._absorbed.around(start)
        assert isinstance(near, IndexLikelihood)
        within = near.indices.blocks[0].values.numpy()[:, : len(side.names)]
        within = within - within.mean(2, keepdims=True) * self._has_level
        left, whole = (np.einsum("kn,kn->k", own[0], own[0]) for own in (within, side.values))
        gone = [
            name
            for k, name in enumerate(side.names)
            if 0 < whole[k] >= left[k] / _ABSORBED
            and name not in fixed
            and self.parameters.shown[k]
        ]
        factors = listing(self.design.recipe.absorbed.values())
        if self._within.estimates_effects and self._explains_outcome(near.outcome("mean", start)):
            gone = [self.design.response_name]
        if gone:
            raise IdentificationError(
                f"{listing(gone)} is absorbed by {factors}: it does not vary once the effects "
                "are taken out, so it says nothing. Leave it out, or use mundlak= instead."
            )
        level = side.names[: self._has_level]
        try:
            demeaned = replace(self.design, regressors=replace(side, values=within))
            designs.check_collinearity(demeaned, [*fixed, *level])
        except IdentificationError as error:
            raise IdentificationError(f"Once {factors} is absorbed, {error}") from None
