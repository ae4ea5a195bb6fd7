"""The results of ``fit``."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import ClassVar, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import stats

from smdml.diagnostics.heterogeneity import test_heterogeneity
from smdml.exceptions import SpecificationError
from smdml.inference.statistic import Statistic
from smdml.results import terms
from smdml.results.decisions import OptimalPrice, PolicyValue, SortedEffects
from smdml.results.diagnostics import check_coverage, diagnostics
from smdml.results.hypotheses import Array
from smdml.results.instruments import InstrumentedResults
from smdml.results.predictions import get_prediction
from smdml.results.record import Record
from smdml.results.summary import Report
from smdml.results.target import Derivable, Exponentiated, TargetResults, labelled, labelled_as
from smdml.results.theta_plot import plot_theta
from smdml.targets import (
    choices,
    effects,
    groups,
    margins,
    prediction,
    prices,
    rules,
    sorting,
    treatments,
)
from smdml.targets.context import Quantities

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    function: Callable[Concatenate[Record, P], T],
) -> Callable[Concatenate[Derivable, P], T]:
    """Return a function of the record as a method of results."""

    @wraps(function)
    def method(self: Derivable, /, *args: P.args, **keywords: P.kwargs) -> T:
        return function(self.record, *args, **keywords)

    return method


class Results(InstrumentedResults):
    """A fitted model. With W, `params` holds the debiased averages E[θ(W)].

    Everything follows from the `record`, but for any `statistics` that have outlived the rows.
    A model adds to the summary by overriding `_summary_rows`, `_summary_tables` and
    `_summary_notes`.
    """

    #: Cached statistics that need the rows and outlive them, under their keys in a saved file.
    _kept: ClassVar[Mapping[str, str]] = {
        "llnull": "llnull",
        "overidentification": "_overidentification",
    }

    def __init__(
        self, record: Record, statistics: Mapping[str, float | Array] | None = None
    ) -> None:
        self.record, self.model = record, record.model
        for key, value in (statistics or {}).items():
            setattr(self, self._kept[key], value)

    predict = _method(prediction.predict)
    predict_theta = _method(prediction.predict_theta)
    get_prediction = _method(get_prediction)
    wald_test_terms = terms.wald_test_terms
    t_test_pairwise = terms.t_test_pairwise

    get_margeff = labelled(effects.get_margeff)
    elasticities = labelled(effects.elasticities)
    margins = labelled(margins.margins)
    treatment_effect = labelled(treatments.treatment_effect)
    sorted_effects = labelled_as(SortedEffects, sorting.sorted_effects)
    policy_value = labelled_as(PolicyValue, rules.policy_value)
    optimal_price = labelled_as(OptimalPrice, prices.optimal_price)
    shares = labelled(choices.shares)
    wtp = labelled(choices.wtp)
    welfare = labelled(choices.welfare)
    estimate = labelled(groups.estimate)
    by = labelled(groups.by)
    project = labelled(groups.project)

    diagnostics = _method(diagnostics)
    test_heterogeneity = _method(test_heterogeneity)
    check_coverage = _method(check_coverage)
    plot_theta = plot_theta

    @property
    def has_w(self) -> bool:
        """Whether any parameter varies with W."""
        return self.record.has_w

    @property
    def notes(self) -> list[str]:
        """The warnings that the fit gave, which every summary repeats."""
        return list(map(str, self.record.findings))

    @property
    def theta(self) -> pd.DataFrame:
        """Each row's θ(W), fitted out of fold: the data's index, and a column a parameter."""
        rows = self.record.design.index
        return pd.DataFrame(
            self.fit.theta.numpy()[self.record.shown].T, rows, self._names, copy=True
        )

    @property
    def influence(self) -> pd.DataFrame:
        """Each row's influence on `params`, with weighted mean zero."""
        rows = self.record.design.index
        return pd.DataFrame(
            self.fit.influence.numpy()[self.record.shown].T, rows, self._names, copy=True
        )

    @property
    def folds(self) -> pd.Series:
        """Each row's fold; −1 where frequency weights spread its repeats over several."""
        folds = self.record.debiased("folds").values.folds
        return pd.Series(folds.numpy(), self.record.design.index, name="fold", copy=True)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The same as ``predict()``."""
        return self.predict()

    @property
    def converged(self) -> bool:
        """Whether the search for the classical estimate reached its maximum."""
        return self.fit.optimum.converged

    @property
    def mle_retvals(self) -> dict[str, bool | int]:
        """How that search ended, under statsmodels' names."""
        return {"converged": self.converged, "iterations": self.fit.optimum.iterations}

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood without regressors."""
        return self.model.null_llf()

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo-R², 1 − llf / llnull."""
        return 1 - self.llf / self.llnull

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic against the model without regressors."""
        return 2 * (self.llf - self.llnull)

    @property
    def llr_pvalue(self) -> float:
        """Its p-value; NaN with W, clusters, sampling weights or instruments: it is not χ²."""
        if self.has_w or self.n_groups or self.record.weighted or self.model.design.first_stage:
            return math.nan
        return float(stats.chi2.sf(self.llr, self.df_model))

    @property
    def aic(self) -> float:
        """−2 llf + 2k, for k free parameters, with any sampling weights scaled to mean one."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """−2 llf + k log n, with the weights of `aic`."""
        return self._criterion(math.log(self.nobs))

    def _criterion(self, penalty: float) -> float:
        mean_weight = float(self.fit.sampling.weights.sum()) / self.nobs
        return -2 * self.llf / mean_weight + penalty * (self.nobs - self.df_resid)

    @property
    def df_model(self) -> int:
        """The number of free slopes; as in statsmodels, a constant is assumed among the rest."""
        design, positions, total = self.model.design, self.model.parameters.terms, 0
        variables = design.term_variables
        has_own = design.alternatives or design.recipe.absorbed or design.recipe.t.implied_intercept
        for side in (design.regressors, *design.extra.values()):
            terms = [term for term in side.terms if variables[term] or "Intercept" not in term]
            slopes = [k for term in terms for k in positions.get(term, ())]
            total += int((~self.fit.constraints.fixed[slopes]).sum())
            if slopes and len(terms) == len(side.terms) and not has_own:
                total -= len(slopes) // len(side.names)
        return max(total, 0)

    def eform(self) -> TargetResults:
        """Return the coefficients exponentiated, as odds ratios or rate ratios."""
        if (title := self.model.exponentiated) is None:
            raise SpecificationError(
                f"exp(coefficient) has no customary meaning in {self.model.title}: use nlcom."
            )
        own = self.model.design.regressors.terms
        positions = sorted(
            k for term in own for k in self.model.parameters.terms[term] if self.record.shown[k]
        )
        notes = ["Tests are of a ratio of one, and intervals are exponentiated."]
        if self.has_w:
            notes.append("Each is exp(E[theta(W)]), the geometric mean over W.")
        names = [self.record.names[k] for k in positions]
        logs = Quantities(
            self.fit.coefficients[positions], names, f"{self.model.title} {title}", notes
        )
        return Exponentiated(TargetResults(self, logs))

    def without_data(self) -> Results:
        """Return a copy that holds no row of the data; see `remove_data`."""
        return self._without_data()[0]

    def _without_data(self, *targets: Statistic) -> tuple[Results, list[Statistic]]:
        statistics = {key: getattr(self, name) for key, name in self._kept.items()}
        record, found = self.record.without_data(*targets)
        return type(self)(record, statistics), found

    def _summary_rows(self) -> list[tuple[str, str]]:
        """Return the model's own facts for the head of the summary."""
        return [(kind, f"{count:d}") for kind, count in self.model.response.counts.items()]

    def _summary_tables(self, alpha: float) -> list[pd.DataFrame]:
        """Return the model's own tables, each with its title as the name of its index."""
        return []

    def _summary_notes(self) -> list[str]:
        """Return the model's own notes."""
        return []

    def _report(self, alpha: float, joint: bool = False, eform: bool = False) -> Report:
        if eform:
            return self.eform()._report(alpha, joint)
        record = self.record
        facts = record.sample_facts() + self._summary_rows() + self._fit_facts()
        facts += self._instrument_facts()
        tables = [self._table(alpha, joint), *self._summary_tables(alpha)]
        notes = record.parameter_notes() + record.estimator.notes + self._summary_notes()
        notes += self._instrument_notes()
        return Report(
            f"{self.model.title} Results", facts, tables, notes + record.closing_notes(joint)
        )

    def _fit_facts(self) -> list[tuple[str, str]]:
        """Return the facts about how well, and how, the model was fitted."""
        if self.has_w:
            llfs = {"out of fold": self.llf, "classical": self.fit.optimum.llf}
            facts = [(f"Log-Lik. {kind}", f"{llf:.3f}") for kind, llf in llfs.items()]
            return facts + self.record.estimator.facts
        numbers = [
            ("Log-Likelihood", self.llf, ".3f"),
            ("LL-Null", self.llnull, ".3f"),
            ("Pseudo R-squ.", getattr(self, "prsquared", math.nan), ".4f"),
            ("AIC", self.aic, ".3f"),
        ]
        facts = [(label, format(x, style)) for label, x, style in numbers if np.isfinite(x)]
        return [("Converged", str(self.converged)), *facts]

    @cached_property
    def _estimate(self) -> Statistic:  # type: ignore[override]
        return self.fit.coefficients[torch.from_numpy(self.record.shown)]

    @property
    def _names(self) -> list[str]:
        return self.model.parameters.reported
