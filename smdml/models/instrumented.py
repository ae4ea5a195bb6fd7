"""Instruments: what the models that take a control function share."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import torch

from smdml.design import Design, Parameters, exclusion
from smdml.design.columns import ArrayLike
from smdml.design.design import FirstStage
from smdml.design.stages import slots_of
from smdml.design.wording import listing
from smdml.diagnostics.instruments import rare_instruments, review, set_by_group
from smdml.estimators.instruments import first_stages
from smdml.exceptions import IdentificationError
from smdml.families.normal import Normal, PooledNormal
from smdml.inference.weak_noise import with_weak_noise
from smdml.likelihood.absorbed import AbsorbedLikelihood
from smdml.likelihood.control import ControlFunction
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import Indices
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array
from smdml.likelihood.rows import plain
from smdml.models.base import Model
from smdml.models.definition import Keywords, block_of
from smdml.results.record import Record

#: A column is explained by others if they leave less than this share of its sum of squares.
_EXPLAINED = 1e-12


class Instrumented(Model):
    """A model whose regressors may be endogenous: ``x + [d ~ z]``.

    θ then ends with a control for each endogenous column, and with their first stages.
    """

    takes_instruments = True
    #: Whether this is least squares, where the control is a device that no outcome includes.
    _structural: ClassVar[bool] = False

    def _build(self, design: Design, keywords: Keywords) -> None:
        if instruments := design.recipe.instruments:
            exclusion.check_order(design)
            if not self._structural:
                exclusion.check_continuous(design, self.title)
            elif not design.recipe.averaged:
                recipe = replace(design.recipe, instruments=replace(instruments, predicts=False))
                design = replace(design, recipe=recipe)
        super()._build(design, keywords)

    def _parameters(self) -> Parameters:
        own = super()._parameters()
        if (stage := self.design.first_stage) is None:
            return own
        controls = {f"control[{name}]": [len(own.names) + e] for e, name in enumerate(stage.names)}
        first = [f"{name} ~ {column}" for name in stage.names for column in stage.regressors.names]
        names = [*own.names, *controls, *first]
        hidden = range(len(own.names) + len(controls) * (not self._structural), len(names))
        terms = own.terms if self._structural else own.terms | controls
        return replace(own, names=names, terms=terms, hidden=(*own.hidden, *hidden))

    def _check_identification(self) -> None:
        super()._check_identification()
        if (stage := self.design.first_stage) is None:
            return
        first = np.arange(len(self.parameters.names)) >= self._controls[0]
        if not self.constraints.varying[self.parameters.shown | ~first].any():
            self.constraints = replace(self.constraints, constant=self.constraints.constant | first)
        exclusion.check_instruments(self.design, bool(self.constraints.varying.any()))
        if self.design.recipe.absorbed:
            self._check_absorbed_instruments(stage)
        if len(stage.names) > 1:
            self._hold_redundant_controls()

    def _check_absorbed_instruments(self, stage: FirstStage) -> None:
        """Refuse an instrument, or a residual, of which the effects leave nothing."""
        likelihood, zeros = self._staged, torch.zeros(len(self.parameters.names)).double()
        within = plain(likelihood.first[0].around(zeros)).indices.blocks[0].values[0].numpy()
        whole, names = stage.regressors.values[0], stage.regressors.names
        level = int(self.design.recipe.t.has_intercept)
        factors = listing(self.design.recipe.absorbed.values())
        for e, name in enumerate(stage.names):
            left = np.vstack([within, likelihood.residuals(zeros)[0, e]])
            gone = _explained(left, np.vstack([whole, stage.endogenous[0, e]]))[level:]
            if gone[:-1].any():
                raise IdentificationError(
                    f"Once {factors} is absorbed, the first stage has nothing left of "
                    f"{names[level + gone.argmax()]!r}. An instrument must vary within the levels."
                )
            if gone[-1]:
                raise exclusion.determined(name)

    def _hold_redundant_controls(self) -> None:
        """Hold at zero a control that others add up to, as with schooling, experience and age."""
        found = self._staged.residuals(torch.from_numpy(self._first_estimates))
        residuals = found.transpose(0, 1).flatten(1).numpy()
        held = np.zeros(len(self.parameters.names), bool)
        held[list(self._controls)] = _explained(residuals, residuals)
        self.constraints = self.constraints.holding(held, np.zeros(len(held)))

    @property
    def _controls(self) -> range:
        stage = cast(FirstStage, self.design.first_stage)
        end = len(self.parameters.names) - len(stage.names) * len(stage.regressors.names)
        return range(end - len(stage.names), end)

    @property
    def _staged(self) -> ControlFunction:
        return cast(ControlFunction, self.likelihood)

    @cached_property
    def _first_estimates(self) -> Array:
        return first_stages(self._staged)[0]

    def _as_fitted(self, rows: IndexLikelihood) -> Likelihood:
        second = super()._as_fitted(rows)
        if self.design.first_stage is None:
            return second
        both = self._with_first_stages(second, self.design)
        if not isinstance(second, AbsorbedLikelihood):
            return both
        first = (
            AbsorbedLikelihood(plain(own), second.codes, second.intercept) for own in both.first
        )
        return replace(both, first=tuple(first))

    def likelihood_of(self, design: Design) -> Likelihood:
        rows = super().likelihood_of(design)
        return rows if design.first_stage is None else self._with_first_stages(rows, design)

    def _with_first_stages(self, second: Likelihood, design: Design) -> ControlFunction:
        stage, instruments = cast(FirstStage, design.first_stage), self.design.recipe.instruments
        assert instruments is not None
        size, names, first = len(self.parameters.names), stage.regressors.names, []
        for e, y in enumerate(torch.from_numpy(stage.endogenous).unbind(1)):
            block = block_of(stage.regressors, self._controls.stop + e * len(names))
            scale = float(y.std()) if y.numel() > 1 and y.std() > 0 else 1.0
            family = Normal(scale) if design.available is None else _pooled(design, scale)
            first.append(IndexLikelihood(family, y, Indices((block,), size), second.weights))
        slots = np.flatnonzero(slots_of(design.regressors, instruments.endogenous)).tolist()
        places = self._controls, slots, [names.index(name) for name in stage.excluded]
        controls, own, excluded = map(tuple, places)
        return ControlFunction(second, tuple(first), controls, own, excluded, self._structural)

    def _default_cov_type(self) -> str:
        kind = super()._default_cov_type()
        return "HC0" if kind == "nonrobust" and self.design.first_stage else kind

    def _vector(self, params: ArrayLike, keyword: str) -> Array:
        """The first stages take their classical estimates."""
        theta = super()._vector(params, keyword)
        if self.design.first_stage is None or self._structural:
            return theta
        self.design.require_data()
        return theta + self._first_estimates

    def _reviewed(self, record: Record) -> Record:
        if self.design.first_stage is None:
            return super()._reviewed(record)
        fit, finding = review(replace(record, fit=with_weak_noise(record.fit)))
        if self._structural:  # Measures of fit are those of the structural residuals.
            fit = replace(fit, llf=self._staged.second.value(fit.point))
        findings = (*rare_instruments(record), *set_by_group(record), *record.findings)
        if finding is not None and finding.kind == "weak instruments":
            symptoms = ("lost", "overlap", "influence", "correction")
            findings = tuple(own for own in findings if own.kind not in symptoms)
        findings = (finding, *findings) if finding else findings
        return super()._reviewed(replace(record, fit=fit, findings=findings))


def _pooled(design: Design, scale: float) -> PooledNormal:
    offered = np.asarray(design.available).sum(0)
    return PooledNormal(
        scale, float(np.average(offered, weights=design.weights)) if len(offered) else 1.0
    )


def _explained(left: Array, whole: Array) -> Array:
    """Mark the rows of `left` (k, n) that earlier ones explain, beside the size of `whole`."""
    gram, sizes = left @ left.T, np.einsum("kn,kn->k", whole, whole)
    marked = np.zeros(len(gram), bool)
    for k in range(len(gram)):
        marked[k] = gram[k, k] <= _EXPLAINED * sizes[k]
        gram = gram if marked[k] else gram - np.outer(gram[k], gram[k]) / gram[k, k]
    return marked
