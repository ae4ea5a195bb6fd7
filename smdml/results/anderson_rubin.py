"""The Anderson-Rubin test, and the results of least squares that show it where F is low."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy import linalg, stats

from smdml.diagnostics.instruments import has_anderson_rubin, shows_anderson_rubin
from smdml.exceptions import SpecificationError
from smdml.inference.reduced_form import reduced_form
from smdml.inference.relevance import is_measurable, staged, wald
from smdml.results.fitted import Results
from smdml.results.hypotheses import Array, critical_value
from smdml.results.summary import Report

Intervals = list[tuple[float, float]]


@dataclass(frozen=True)
class AndersonRubin:
    """The test that γ − bπ is zero, for the instruments' effects γ on y and π on the regressor.

    `value` (2k,) holds γ and then π, and `df` is the degrees of freedom of their `covariance`.
    """

    value: Array
    covariance: Array
    df: float

    def pvalue(self, b: float) -> float:
        """Return the p-value of the hypothesis that the coefficient is `b`."""
        contrast = np.kron([1, -b], np.eye(self._size))
        parts = contrast @ self.value, contrast @ self.covariance @ contrast.T
        return float(self._law.sf(wald(*map(torch.from_numpy, parts)) / self._size))

    def accepted(self, alpha: float) -> Intervals:
        """Return the values that are not rejected. There may be none, and ends may be infinite."""
        roots = self._roots(self._size * self._law.isf(alpha))
        reach = 1 + 2 * np.abs(roots).max(initial=0)
        ends, found = [-math.inf, *roots.tolist(), math.inf], Intervals()
        for low, high in pairwise(ends):
            if self.pvalue(np.clip([low, high], -reach, reach).mean()) >= alpha:
                start = found.pop()[0] if found and found[-1][1] == low else low
                found.append((start, high))
        return found

    def _roots(self, critical: float) -> Array:
        """Return points among which are all those where the statistic equals `critical`.

        There critical · V(b) − m(b)m(b)′ is singular, and that matrix is quadratic in b.
        """
        size, spread = self._size, np.sqrt(self.covariance.diagonal()).reshape(2, -1)
        unit = float(np.linalg.norm(spread[0] / spread[1])) or 1.0
        scale = 1 / np.r_[unit * spread[1], spread[1]]
        form = (critical * self.covariance - np.outer(self.value, self.value)) * scale
        (a, b), (c, d) = (np.hsplit(half, 2) for half in np.vsplit(form * scale[:, None], 2))
        zero, one = np.zeros((size, size)), np.eye(size)
        roots = linalg.eigvals(np.block([[zero, one], [-a, b + c]]), linalg.block_diag(one, d))
        return np.unique(unit * roots[np.isfinite(roots)].real)

    @property
    def _size(self) -> int:
        return len(self.value) // 2

    @property
    def _law(self) -> stats.rv_continuous:
        return stats.f(self._size, self.df)


class TwoStageResults(Results):
    """What least squares adds where it has instruments."""

    _kept = {**Results._kept, "reduced_form": "_reduced_form"}

    def anderson_rubin(self, alpha: float = 0.05) -> Intervals:
        """Return the endogenous coefficient's 1 − `alpha` set, valid however weak the instruments.

        It is a list of (low, high). An end may be infinite, and the list is empty where the
        instruments contradict one another. With W, it is for the average of β(W) weighted by the
        first stage: the compliers' effect, or the one value of a coefficient that is constant.
        """
        if not has_anderson_rubin(self.record):
            raise SpecificationError(
                "anderson_rubin needs exactly one endogenous regressor, as in 'y ~ x + [d ~ z]'."
            )
        critical_value(alpha, math.inf)
        return self._test.accepted(alpha) if self._test else [(-math.inf, math.inf)]

    @cached_property
    def _reduced_form(self) -> Array:
        """γ and π in the first row, and then their covariance."""
        if not has_anderson_rubin(self.record):
            return np.zeros((0, 0))
        found = reduced_form(self.fit)
        return torch.cat([found.value[None], found.covariance]).numpy()

    @property
    def _test(self) -> AndersonRubin | None:
        value, covariance = self._reduced_form[0], self._reduced_form[1:]
        if not is_measurable(sampling := self.fit.sampling, size := len(value) // 2):
            return None
        if (groups := sampling.degrees_of_freedom) is None:
            df = self.df_resid - size + 1
            return AndersonRubin(value, covariance * self.nobs / df / sampling.inflation, df)
        # Hotelling's law: with few clusters, each further instrument costs a degree of freedom.
        return AndersonRubin(value, covariance * groups / (groups - size + 1), groups - size + 1)

    @cached_property
    def _robust_row(self) -> str | None:
        """The coefficient whose interval is the Anderson-Rubin set, if there is one."""
        if not shows_anderson_rubin(self.record):
            return None
        return self.record.names[int(staged(self.fit).endogenous)]

    @property
    def bse(self) -> pd.Series:
        """Standard errors. Without W they are the usual ones, however weak the instruments."""
        return super().bse if self.has_w else self._series(self._estimate.variance.sqrt())

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values. Under weak instruments, only Anderson and Rubin's is given."""
        found = super().pvalues.where(self._estimate.sound.numpy())
        if self._robust_row is not None:
            found[self._robust_row] = self._test.pvalue(0.0) if self._test else math.nan
        return found

    def conf_int(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        """Return 1 − `alpha` intervals, in columns 0 and 1. If `joint`, they hold all at once.

        Where the first stage's F is low, the endogenous regressor's spans `anderson_rubin`.
        """
        found = super().conf_int(alpha, joint)
        found[~self._estimate.sound.numpy()] = [-math.inf, math.inf]
        if self._robust_row is not None:
            accepted = self.anderson_rubin(self._level(alpha, joint)) or [(-math.inf, math.inf)]
            found.loc[self._robust_row] = [accepted[0][0], accepted[-1][1]]
        return found

    def _level(self, alpha: float, joint: bool) -> float:
        """Return the level of one interval."""
        df = self.df_resid_inference
        return 2 * stats.t.sf(critical_value(alpha, df, self._covariance), df) if joint else alpha

    def _report(self, alpha: float, joint: bool = False, eform: bool = False) -> Report:
        report = super()._report(alpha, joint, eform)
        if self._robust_row is None:
            return report
        pieces = self.anderson_rubin(self._level(alpha, joint))
        shown = " and ".join(f"[{low:.4g}, {high:.4g}]" for low, high in pieces)
        shown = shown or "empty: the instruments contradict one another"
        note = f"The Anderson-Rubin set, which gives {self._robust_row} its interval, is {shown}."
        spare = len(self._stage.excluded) - 1
        if pieces and spare and self._overidentification > stats.chi2.isf(alpha, spare):
            note += " The instruments disagree, which makes it shorter but not more precise."
        return Report(report.title, report.facts, report.tables, [note, *report.notes])

    def _fit_facts(self) -> list[tuple[str, str]]:
        if self.model.design.first_stage is None:
            return super()._fit_facts()
        return self.record.estimator.facts  # No likelihood is maximised.
