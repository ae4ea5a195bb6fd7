"""What the results of models of a numeric outcome add: residuals, σ and censored counts."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults

from smdml.families.corners import LogitShare
from smdml.results.anderson_rubin import TwoStageResults
from smdml.results.fitted import Results
from smdml.results.predictions import Prediction
from smdml.results.residuals import Residuals


class MeanResults(Residuals):
    """Results of a model of a numeric outcome."""

    resid = Residuals.resid_response


class FractionalResults(MeanResults):
    """Results of a fractional logit, whose `llf` is the Bernoulli quasi-log-likelihood."""

    @property
    def llf(self) -> float:
        """The weighted quasi-log-likelihood; with W, out of fold."""
        return self.fit.llf * self._dispersion

    @property
    def llr_pvalue(self) -> float:
        """NaN, since a ratio of quasi-likelihoods is not χ². Use `wald_test`."""
        return math.nan

    @property
    def _dispersion(self) -> float:
        return cast(LogitShare, self.fit.likelihood.family).dispersion

    def _fit_facts(self) -> list[tuple[str, str]]:
        if not self.has_w:
            return super()._fit_facts()
        llfs = {"out of fold": self.llf, "classical": self.fit.optimum.llf * self._dispersion}
        facts = [(f"Log-Lik. {kind}", f"{llf:.3f}") for kind, llf in llfs.items()]
        return facts + self.record.estimator.facts


class OLSResults(MeanResults, TwoStageResults):
    """Least squares, with the statistics of statsmodels' OLS. With W they are out of fold."""

    _kept = {**TwoStageResults._kept, "ssr": "ssr", "rsquared": "rsquared", "constant": "_constant"}

    @cached_property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return float(self.resid.to_numpy() ** 2 @ self._weights)

    @property
    def scale(self) -> float:  # type: ignore[override]
        """The variance of the error, ssr / (n − k)."""
        return self.ssr / self.df_resid

    @property
    def resid_pearson(self) -> pd.Series:
        """The residuals over the root of `scale`."""
        return self.resid / self.scale**0.5

    def get_prediction(self, *args: Any, **keywords: Any) -> Prediction:  # type: ignore[override]
        """Return predictions with intervals for the mean, and for a new outcome."""
        found = super().get_prediction(*args, **keywords)
        return found if keywords.get("average") else replace(found, var_resid=self.scale)

    @property
    def prsquared(self) -> float:
        """Absent, since table tools print a pseudo-R² wherever they find one."""
        raise AttributeError("Least squares has no pseudo-R². Use rsquared.")

    @cached_property
    def rsquared(self) -> float:
        """1 − ssr / tss; the total is not centred if the model has no constant."""
        y = self.model.response.values
        centre = np.average(y, weights=self._weights) if self._has_constant else 0
        return 1 - self.ssr / float((y - centre) ** 2 @ self._weights)

    @property
    def rsquared_within(self) -> float:
        """The share that is explained of what the absorbed effects, or a constant, leave."""
        return -math.expm1(-self.llr / float(self.fit.sampling.weights.sum()))

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the number of coefficients."""
        return 1 - (1 - self.rsquared) * (self.nobs - self._has_constant) / self.df_resid

    @property
    def df_model(self) -> int:
        """The number of free coefficients, less one for a constant."""
        return self.record.free - bool(self._constant.any() and not self._constant_is_held)

    @property
    def fvalue(self) -> float:
        """The F statistic that the fitted mean is constant; NaN if there are no slopes."""
        return float(self._overall.fvalue) if self._overall else math.nan

    @property
    def f_pvalue(self) -> float:
        """Its p-value."""
        return float(self._overall.pvalue) if self._overall else math.nan

    @cached_property
    def _overall(self) -> ContrastResults | None:
        # The restrictions are the free directions in which the fitted mean is not constant.
        free = (~self.fit.constraints.fixed & ~self.fit.optimum.at_bound)[self.record.shown]
        directions = np.eye(len(free))
        if self._constant.any():
            k = np.abs(self._constant).argmax()
            directions[:, k] -= self._constant / self._constant[k]
            free[k] = False
        return self.f_test(directions[free]) if free.any() and self._estimate.sound.all() else None

    @cached_property
    def _constant(self) -> np.ndarray:
        """The coefficients under which the regressors add up to one; zeros if there are none."""
        if self.record.absorbed:
            return np.zeros(len(self._names))
        x = self.model.design.regressors.values[0].T
        if (own := (x[0] != 0) & (x.min(0) == x.max(0))).any():
            return own / np.where(own, x[0], 1)
        scale = np.abs(x).max(0)
        combination = np.linalg.lstsq(x / scale, np.ones(len(x)), rcond=None)[0] / scale
        return combination * np.allclose(x @ combination, 1, rtol=0, atol=1e-8)

    @property
    def _has_constant(self) -> bool:
        return bool(self.record.absorbed or self._constant.any())

    @property
    def _constant_is_held(self) -> bool:
        return bool(self.fit.constraints.fixed[np.abs(self._constant).argmax()])

    @property
    def _weights(self) -> np.ndarray:
        sampling = self.fit.sampling
        return (sampling.weights * (sampling.counts.sum() / sampling.weights.sum())).numpy()

    def _summary_rows(self) -> list[tuple[str, str]]:
        within = (
            [("R-squared (within)", f"{self.rsquared_within:.4f}")] if self.record.absorbed else []
        )
        return [
            ("R-squared", f"{self.rsquared:.4f}"),
            *within,
            ("Root MSE", f"{self.scale**0.5:.5g}"),
        ]


class IntervalResults(Results):
    """Results of a model of a normal outcome that is not always seen."""

    @property
    def sigma(self) -> float:
        """exp(``log_sigma``); with W, the geometric mean of σ(W)."""
        return math.exp(self.params["log_sigma"])

    def _summary_rows(self) -> list[tuple[str, str]]:
        label = "Sigma (geom. mean)" if self.has_w else "Sigma"
        return [*super()._summary_rows(), (label, f"{self.sigma:.7g}")]


class TobitResults(IntervalResults, MeanResults):
    """Results of a Tobit."""


class HeckmanResults(IntervalResults, MeanResults):
    """Results of a selection model. `resid` is NaN where the outcome is not seen."""

    @property
    def rho(self) -> float:
        """tanh(``atanh_rho``): the correlation between the errors of the two equations."""
        return math.tanh(self.params["atanh_rho"])

    def _summary_rows(self) -> list[tuple[str, str]]:
        return [*super()._summary_rows(), ("Rho", f"{self.rho:.4f}")]

    def _summary_notes(self) -> list[str]:
        if not self.bse["atanh_rho"]:
            return []
        return ["The test of atanh_rho is the test that selection can be ignored."]
