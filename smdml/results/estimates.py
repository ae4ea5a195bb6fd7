"""Named estimates with a joint covariance: what fits and their targets have in common."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.base.model import LikelihoodModelResults, LikelihoodResultsWrapper
from statsmodels.stats.contrast import ContrastResults
from torch import Tensor

from smdml.design.wording import pick
from smdml.exceptions import IdentificationError, SpecificationError
from smdml.inference.fit import Fit
from smdml.inference.statistic import Statistic
from smdml.results import hypotheses, plots
from smdml.results.hypotheses import Array, Hypothesis
from smdml.results.record import Record
from smdml.results.storable import Storable
from smdml.results.summary import Report, Summary, Summary2

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Estimates(Storable, LikelihoodModelResults, LikelihoodResultsWrapper):
    """Estimates from one fit, with statsmodels' tests and summaries.

    statsmodels keeps arrays in its results and labels them in a wrapper, and table tools look for
    either class. These are both, and label their own output.
    """

    __getattribute__ = object.__getattribute__
    __dir__ = object.__dir__

    record: Record
    scale = 1.0

    @property
    def fit(self) -> Fit:
        return self.record.fit

    @property
    def cov_type(self) -> str:
        """The kind of covariance: "nonrobust", "HC0", "HC1" or "cluster"."""
        return self.record.cov_type

    @property
    def _estimate(self) -> Statistic:
        raise NotImplementedError

    @property
    def _names(self) -> list[str]:
        raise NotImplementedError

    def _report(self, alpha: float, joint: bool = False) -> Report:
        raise NotImplementedError

    @property
    def _results(self) -> Estimates:
        return self

    @cached_property
    def _covariance(self) -> Array:
        return self._estimate.covariance.numpy()

    def _series(self, values: Array | Tensor) -> pd.Series:
        return pd.Series(np.asarray(values), index=self._names, copy=True)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @property
    def params(self) -> pd.Series:
        """The estimates; with W, debiased."""
        return self._series(self._estimate.value)

    @property
    def plugin(self) -> pd.Series:
        """The estimates before debiasing. They have no valid standard error."""
        return self._series(self._estimate.plugin)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; zero for a fixed value, and infinite where none is valid."""
        return self._series(self._estimate.error)

    @property
    def tvalues(self) -> pd.Series:
        """Estimates over their standard errors; NaN where that is zero or infinite."""
        return self.params / self.bse.replace([0, np.inf], np.nan)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of `tvalues`."""
        return self._series(2 * stats.t.sf(self.tvalues.abs(), self.df_resid_inference))

    @property
    def nobs(self) -> float:
        """The number of observations (in choice data, cases), with frequency weights."""
        return self.record.nobs

    @property
    def llf(self) -> float:
        """The fit's weighted log-likelihood; with W, out of fold."""
        return self.fit.llf

    @property
    def n_groups(self) -> int | None:
        """The number of clusters, if there are any."""
        return self.fit.sampling.n_clusters

    @property
    def df_resid(self) -> float:
        """Observations less free parameters."""
        return self.record.df_resid

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of tests and intervals; infinite for the normal."""
        return self.record.degrees_of_freedom

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t."""
        return not math.isinf(self.df_resid_inference)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The same as ``cov_params()``."""
        return self.cov_params()

    def cov_params(
        self,
        r_matrix: Array | None = None,
        column: str | int | Sequence[str | int] | None = None,
        scale: float | None = None,
        cov_p: Array | None = None,
        other: Array | None = None,
    ) -> pd.DataFrame | Array:
        """Return the covariance V; or that of some `column`, by name or position; or RV·other′."""
        covariance = self._given(cov_p) * (1.0 if scale is None else scale)
        if r_matrix is not None:
            other = r_matrix if other is None else other
            self._restrictions(np.vstack([r_matrix, other]))
            return np.asarray(r_matrix) @ covariance @ np.asarray(other).T
        covariance[np.diag(~self._estimate.sound.numpy())] = np.inf
        frame = pd.DataFrame(covariance, index=self._names, columns=self._names)
        if column is None:
            return frame
        return (frame.loc if np.asarray(column).dtype.kind in "UO" else frame.iloc)[column, column]

    def _given(self, cov_p: Array | None) -> Array:
        return self._covariance if cov_p is None else np.asarray(cov_p, float)

    def conf_int(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        """Return 1 − `alpha` intervals, in columns 0 and 1. If `joint`, they hold all at once."""
        covariance = self._covariance if joint else None
        reach = self.bse * hypotheses.critical_value(alpha, self.df_resid_inference, covariance)
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    def t_test(
        self, r_matrix: Hypothesis, cov_p: Array | None = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one by one: ``"price = -1, time = cost"``, R, or (R, q)."""
        matrix, null = self._restrictions(r_matrix)
        value = self._estimate.value.numpy()
        return hypotheses.t_test(value, self._given(cov_p), matrix, null, self._df(use_t))

    def wald_test(
        self,
        r_matrix: Hypothesis,
        cov_p: Array | None = None,
        use_f: bool | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly, by χ², or by F where intervals use t."""
        matrix, null = self._restrictions(r_matrix)
        value = self._estimate.value.numpy()
        most = self.fit.sampling.degrees_of_freedom if cov_p is None else None
        number, rank = hypotheses.wald_statistic(value, self._given(cov_p), matrix, null, most)
        statistic = number if scalar else np.array([[number]])
        if math.isinf(df := self._df(use_f)):
            return ContrastResults(statistic=statistic, df_denom=rank, distribution="chi2")
        return ContrastResults(F=statistic / rank, df_num=rank, df_denom=df)

    def f_test(self, r_matrix: Hypothesis, cov_p: Array | None = None) -> ContrastResults:
        """Test linear hypotheses jointly, by F."""
        return self.wald_test(r_matrix, cov_p, use_f=True)

    def _restrictions(self, hypothesis: Hypothesis) -> tuple[Array, Array]:
        matrix, null = hypotheses.restrictions(hypothesis, self._names)
        if lost := self.bse.index[matrix.any(0) & ~self._estimate.sound.numpy()].tolist():
            raise IdentificationError(
                f"{lost} has no valid standard error, so it cannot be tested."
            )
        return matrix, null

    def _df(self, use_t: bool | None) -> float:
        if use_t is None or use_t == self.use_t:
            return self.df_resid_inference
        return self.df_resid if use_t else math.inf

    def remove_data(self) -> None:
        """Drop every row of the data from these estimates; other results keep theirs.

        Tests, summaries and predictions on new data still work. New targets need the rows.
        """
        self.__dict__ = self.without_data().__dict__

    def summary_frame(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        """Return the estimates, standard errors, tests and intervals, as `conf_int` gives them."""
        letter = "t" if self.use_t else "z"
        columns = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        parts = [self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha, joint)]
        return pd.concat(parts, axis=1).set_axis(columns, axis=1)

    def _table(self, alpha: float, joint: bool = False) -> pd.DataFrame:
        """Return `summary_frame` as it is printed."""
        frame = self.summary_frame(alpha, joint)
        frame.loc[frame["std err"] == 0, frame.columns[1:]] = np.nan
        limits = [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        return frame.set_axis([*frame.columns[:4], *limits], axis=1)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        slim: bool = False,
        **options: bool,
    ) -> Summary:
        """Return the table to read, with `as_latex`, `as_html` and `as_csv`.

        `yname`, `xname` and `title` replace the names of the outcome, the rows and the table.
        ``joint=True`` gives intervals that hold all at once, and on a fit ``eform=True`` gives
        odds or rate ratios. `slim` leaves the measures of fit out of the head.
        """
        report = self._report(alpha, **options)
        facts = self.record.sample_facts() if slim else report.facts
        return Summary(_renamed(replace(report, facts=facts), yname, xname, title))

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str | None = None,
        **options: bool,
    ) -> Summary2:
        """Return `summary` in statsmodels' second form, whose tables are DataFrames."""
        report = _renamed(self._report(alpha, **options), yname, xname, title)
        table = report.tables[0].rename(columns={"coef": "Coef.", "std err": "Std.Err."})
        return Summary2.of(replace(report, tables=[table, *report.tables[1:]]), float_format)

    def plot(
        self,
        names: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        joint: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the estimates in `names` (all, by default) and their intervals; return the axes.

        A table by groups gets a panel for each quantity, and `names` picks quantities. The first
        panel is returned, and ``ax.figure.axes`` holds them all.
        """
        panels = self._panels(self.summary_frame(alpha, joint), names)
        return plots.intervals(panels, plots.interval_label(alpha, joint), self._no_effect, ax)

    #: Where `plot` draws its line of reference.
    _no_effect: float | None = 0.0

    def _panels(
        self, frame: pd.DataFrame, names: str | Sequence[str] | None
    ) -> dict[str, pd.DataFrame]:
        return {"": frame.loc[pick(names, self._names)]}


def _renamed(
    report: Report, yname: str | None, xname: Sequence[str] | None, title: str | None
) -> Report:
    (label, outcome), *facts = report.facts
    table, *tables = report.tables
    if xname is not None:
        if len(xname) != len(table):
            raise SpecificationError(f"xname has {len(xname)} names for {len(table)} rows.")
        table = table.set_axis(list(xname))
    facts = [(label, yname or outcome), *facts]
    return Report(title or report.title, facts, [table, *tables], report.notes)
