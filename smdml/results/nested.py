"""What the results of a nested logit add: tests of the nests, one by one and together."""

from __future__ import annotations

from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contrast import ContrastResults

from smdml.exceptions import SpecificationError
from smdml.results.discrete import CategoricalResults
from smdml.results.hypotheses import critical_value
from smdml.results.record import Model


class NestedModel(Model, Protocol):
    """A nested logit, as its results see it."""

    @property
    def nests(self) -> dict[str, tuple[int, ...]]:
        """Each nest's name, and the positions of its alternatives."""

    def logit_llf(self) -> float:
        """Return the maximised log-likelihood with every λ at one."""


class NestedResults(CategoricalResults):
    """Results of a nested logit."""

    model: NestedModel
    _kept = {**CategoricalResults._kept, "logit_llf": "_logit_llf"}

    def nest_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each λ and μ = 1/λ, with a test against 1, the value that gives the logit.

        μ's error is by the delta method. With W it is 1/E[λ(W)].
        """
        names = [self._names[k] for k in self._positions]
        value, error = self.params[names].to_numpy(), self.bse[names].to_numpy()
        value, error = np.r_[value, 1 / value], np.r_[error, error / value**2]
        error = np.where(error > 0, error, np.nan)
        statistic, df = (value - 1) / error, self.df_resid_inference
        reach, letter = error * critical_value(alpha, df), "t" if self.use_t else "z"
        columns = {
            "coef": value,
            "std err": error,
            letter: statistic,
            f"P>|{letter}|": 2 * stats.t.sf(np.abs(statistic), df),
            f"[{alpha / 2:g}": value - reach,
            f"{1 - alpha / 2:g}]": value + reach,
        }
        return pd.DataFrame(columns, names + [name.replace("lambda", "mu", 1) for name in names])

    def lr_test(self) -> ContrastResults:
        """Test against the conditional logit, in which every λ is 1, by the likelihood ratio."""
        if reason := self._no_ratio:
            raise SpecificationError(f"There is no likelihood-ratio test {reason}. Use wald_test.")
        statistic = max(2 * (self.llf - self._logit_llf), 0.0)
        return ContrastResults(statistic=statistic, df_denom=len(self._free), distribution="chi2")

    @cached_property
    def _logit_llf(self) -> float:
        return self.model.logit_llf()

    @property
    def _positions(self) -> list[int]:
        return self.model.parameters.terms["lambda"]

    @property
    def _free(self) -> list[int]:
        return [k for k in self._positions if not self.fit.constraints.fixed[k]]

    @property
    def _no_ratio(self) -> str | None:
        """Why twice the log-likelihood ratio is not χ², if it is not."""
        limits = self.fit.constraints
        reasons = {
            "with W": self.has_w,
            "with sampling weights": self.record.weighted,
            "with clusters": self.n_groups,
            "with instruments": self.model.design.first_stage,
            "for the sequential estimate": not self.record.estimator.maximises,
            "where fixed= or bounds= leave out the logit, or nothing else": not self._free
            or not all(limits.low[k] <= 1 <= limits.high[k] for k in self._positions),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _summary_tables(self, alpha: float) -> list[pd.DataFrame]:
        return [self.nest_table(alpha).rename_axis("Nests: tests against 1")]

    def _summary_notes(self) -> list[str]:
        levels = self.model.response.levels
        nests = [
            f"{name} = {{{', '.join(str(levels[j]) for j in members)}}}"
            for name, members in self.model.nests.items()
        ]
        notes = [f"Nests: {'; '.join(nests)}."]
        if not self._no_ratio:
            test, kind = self.lr_test(), "Likelihood-ratio"
        elif free := [k for k in self._free if 0 < self.bse.iloc[k] < np.inf]:
            rows = np.eye(len(self._names))[free]
            test, kind = self.wald_test((rows, np.ones(len(free)))), "Wald"
        else:
            return notes
        law = f"F({test.df_num:g}, {test.df_denom:g})" if self.use_t else f"chi2({test.df_denom:g})"
        result = f"{law} = {float(test.statistic):.3f}, p = {float(test.pvalue):.4f}"
        return [*notes, f"{kind} test against the logit (lambda = 1): {result}."]
