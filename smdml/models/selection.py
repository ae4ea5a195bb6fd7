"""Heckman's model of an outcome that is seen only in a selected sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smdml.design import Design, Response
from smdml.design.columns import ColumnLike
from smdml.design.equations import check_equations, from_selection_formula, has_exclusion
from smdml.design.selection import SELECT, SELECTED, UNKNOWN
from smdml.design.wording import count
from smdml.estimators.base import Estimator
from smdml.estimators.selection import climb_from, from_several_correlations
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.families.selection import SelectedNormal
from smdml.findings import Finding
from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array
from smdml.models.base import Model
from smdml.models.definition import Keywords
from smdml.results.continuous import HeckmanResults
from smdml.results.fitted import Results
from smdml.results.record import Record
from smdml.targets.context import Outcome
from smdml.tuning import Tuning

_EXCLUSION = "Add to select= a regressor that moves selection but not the outcome"
_ONE_SIGMA = Finding(
    "selection",
    "The data cannot tell rho beside a sigma that varies with W, so log_sigma is constant in this "
    "fit. The estimates then assume errors of one variance. To ask for this at once, pass "
    "constant=['log_sigma', 'atanh_rho'].",
)


class Heckman(Model):
    """y = t′β + σe is seen only where z′γ + u > 0. e and u are normal, with correlation ρ.

    Both equations are fitted at once, by maximum likelihood. ``atanh_rho`` is constant in W,
    unless ``constant=`` is given and leaves it out. By default ``log_sigma`` is constant too, with
    a warning, if the data cannot tell ρ beside a σ(W).

    Parameters
    ----------
    select : str or array
        The selection equation, as ``"inlf ~ educ + kids"``. With arrays it is the columns z, and
        new rows hold the columns of exog followed by those of z that exog lacks.
    selected : column name or array
        1 where the outcome is seen, if `select` has no left side. By default a row is selected
        where its outcome is not missing.
    """

    title = "Heckman Selection"
    family = SelectedNormal()
    inputs = (SELECTED,)
    defaults = {SELECT: None}
    ancillary = ("log_sigma", "atanh_rho")
    results_class = HeckmanResults
    _from_formula = staticmethod(from_selection_formula)
    _search = staticmethod(from_several_correlations)

    @property
    def outcomes(self) -> Mapping[str, Outcome]:
        return {
            "observed": Outcome("observed", "the observed outcome, E[y | selected]"),
            "latent": Outcome("latent", "the latent outcome, E[y*]"),
            "prob": Outcome("prob", "the probability of being selected"),
            "expected": Outcome("expected", "the outcome with zero where not selected"),
            "mills": Outcome("mills", "the inverse Mills ratio"),
        }

    def fit_by(
        self,
        estimator: Estimator,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, ColumnLike] | None = None,
        disp: bool = False,
    ) -> Results:
        try:
            return super().fit_by(estimator, cov_type, cov_kwds, disp)
        except IdentificationError:
            k = self.parameters.names.index("log_sigma")
            chosen = self.keywords["constant"] is not None
            if chosen or not (self.design.w_names and self.constraints.varying[k]):
                raise
        model = self._from_design(self.design, self.keywords | {"constant": list(self.ancillary)})
        record = model.fit_by(estimator, cov_type, cov_kwds, disp).record
        _ONE_SIGMA.warn()
        return self.results_class(replace(record, findings=(_ONE_SIGMA, *record.findings)))

    def _reviewed(self, record: Record) -> Record:
        fit, k = record.fit, self.parameters.names.index("atanh_rho")
        if not isinstance(fit, DebiasedFit) or fit.working is None or not fit.constraints.shared[k]:
            return record
        step = abs(float(fit.coefficients.value[k] - fit.working.theta()[k, 0]))
        if step > Tuning.longest_rho_step:
            raise IdentificationError(
                "atanh_rho is too weakly identified given W: the correction moves it by "
                f"{step:.2f}, which is too far to be valid. {_EXCLUSION}, use fewer "
                "characteristics, or hold it with fixed=."
            )
        return record

    def null_llf(self) -> float:
        """Return NaN: without regressors, nothing but the outcome's skew would identify ρ."""
        return math.nan

    def likelihood_of(self, design: Design) -> Likelihood:
        if design is not self.design and UNKNOWN.name in design.columns:
            raise DataError(
                f"{self._unknown_regressors()}, so no average over all rows is known. The "
                "coefficients are the effects on the latent outcome. For others, fill in the "
                "values that those rows would have."
            )
        return super().likelihood_of(design)

    @classmethod
    def _reading(cls, keywords: Keywords, formula: bool) -> Keywords:
        select = keywords.pop(SELECT)
        if select is None or isinstance(select, str) != formula:
            example = '"inlf ~ educ + kids"' if formula else "its regressors, with their constant"
            raise SpecificationError(f"heckman needs the selection equation in select=: {example}.")
        return super()._reading(keywords, formula) | {"extra": {SELECT: select}}

    def _read_response(self) -> Response:
        design, name = self.design, self.design.response_name
        selected, values = design.columns[SELECTED.name] == 1, design.response.numbers()
        if not design.extra[SELECT].names:
            raise SpecificationError("select= has no terms. Name what selection depends on.")
        if selected.all():
            lost = f" Rows were dropped for missing values: {design.dropped.by_variable}."
            raise DataError(
                f"All {count(len(values))} are selected, so selection cannot be modelled. Keep the "
                f"rows in which {name!r} is not seen, or use ols."
                + lost
                * bool(design.dropped.total)
            )
        if not selected.any():
            raise DataError(f"No complete row is selected, so {name!r} is never seen.")
        self._varied(values[selected])
        counts = self._tally({"Selected": selected, "Not selected": ~selected})
        return Response(np.where(selected, values, np.nan), counts=counts)

    def _rows(self, design: Design, response: Array) -> list[Array]:
        unknown = design.columns.get(UNKNOWN.name, np.zeros(len(design)))
        return [~np.isnan(response), np.nan_to_num(response), unknown]

    def _own_constraints(self) -> Constraints:
        is_rho = np.array(self.parameters.names) == "atanh_rho"
        return replace(super()._own_constraints(), constant=is_rho)

    def _check_identification(self) -> None:
        design = self.design
        if UNKNOWN.name in design.columns and (design.w_names or "mundlak" in design.columns):
            raise DataError(
                f"{self._unknown_regressors()}. With W or mundlak=, every row needs every "
                "regressor, and dropping those rows would itself select the sample. Leave the "
                "variable out, or fill in the values that they would have."
            )
        selected = design.columns[SELECTED.name] == 1
        check_equations(design, selected, "that are selected", *self._roles())
        if design.w_names and self._rests_on_normality():
            raise IdentificationError(
                "Every variable in select= is also a regressor of the outcome or in W, so a "
                f"flexible θ(W) cannot be told from selection. {_EXCLUSION}, and keep it out of W."
            )

    def _cautions(self, fit: Fit, cov_type: str) -> list[Finding]:
        texts, dropped = self._other_peak(fit), self.design.dropped.by_variable
        if self._rests_on_normality():
            texts.append(
                "Every variable in select= is also a regressor of the outcome, so only the normal "
                f"distribution's shape identifies the model. {_EXCLUSION}."
            )
        own = set(self.design.recipe.t.variables) - {*self.design.recipe.extra[SELECT].variables}
        if UNKNOWN.name in self.design.columns and own & dropped.keys():
            texts.append(
                f"{self._unknown_regressors()}. They are kept, as in Stata, but selected rows with "
                "such a gap are dropped, which lowers the share selected. If the gaps are by "
                "chance, leave out both kinds with subset=."
            )
        return [Finding("selection", text) for text in texts]

    def _other_peak(self, fit: Fit) -> list[str]:
        """Name a rival peak: where a search from ρ = 0 stops, or one that is nearly as high."""
        k, best, limits = self.parameters.names.index("atanh_rho"), fit.optimum, fit.constraints
        if limits.fixed[k] or not best.converged:
            return []
        vague = fit.coefficients.error[k] > Tuning.vague_atanh_rho
        least = best.llf - Tuning.edge_gain * float(fit.likelihood.weights.mean())
        use = "where the networks start" if isinstance(fit, DebiasedFit) else "which is used"
        for start in Tuning.correlation_starts if vague else (0.0,):
            value = np.clip(start, limits.low[k], limits.high[k])
            other = climb_from(value, k, fit.likelihood, limits)
            there, here = np.tanh([other.theta[k], best.theta[k]])
            if other.converged and abs(there - here) > 0.01 and (not start or other.llf > least):
                return [
                    f"The classical likelihood has two peaks: {best.llf:.2f} at rho = {here:.3f}, "
                    f"{use}, and {other.llf:.2f} at rho = {there:.3f}, where other "
                    "programs may stop. The intervals allow for only one. A skewed outcome "
                    "often passes for selection in this way: try another scale, such as its log."
                ]
        return []

    def _rests_on_normality(self) -> bool:
        limits = self.constraints
        every = zip(self.parameters.names, limits.low, limits.fixed, strict=True)
        fixed = {name: value for name, value, held in every if held}
        return "atanh_rho" not in fixed and not has_exclusion(self.design, fixed)

    def _unknown_regressors(self) -> str:
        column = self.design.raw.keywords[UNKNOWN.name]
        return f"{column.name} is missing in {count(column.values.sum(), 'unselected row')}"
