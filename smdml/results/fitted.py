"""The results of ``fit``."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from smdml.design import Design
from smdml.exceptions import SpecificationError
from smdml.inference.debiased import DebiasedFit
from smdml.inference.estimate import Estimate
from smdml.inference.fit import Fit
from smdml.likelihood.likelihood import Likelihood
from smdml.results import choices, description, effects, groups, prediction, terms
from smdml.results.cautions import warn
from smdml.results.coverage import check_coverage
from smdml.results.diagnostics import diagnostics, doubts, test_heterogeneity, without_labels
from smdml.results.estimates import Estimates, pick
from smdml.results.protocol import Model, Outcome
from smdml.results.removal import without_rows
from smdml.results.summary import Report
from smdml.results.target import Exponentiated, TargetResults
from smdml.results.theta_plot import plot_theta


def make_results(
    model: Model, fit: Fit, cov_type: str, notes: Sequence[str] = (), clusters: Any = None
) -> Results:
    """Return the results of a new fit, and warn of whatever bears on trusting it.

    `notes` are the warnings that the model has given already. Every summary repeats both.
    """
    results = model.results_class(model, fit, cov_type, notes, clusters)
    for note in doubts(results):
        warn(note)
        results.notes.append(note)
    return results


class Results(Estimates):
    """A fitted model. With W, `params` holds the debiased averages E[θ(W)].

    Everything follows from the arguments; `clusters` holds their ids. A model adds to the summary
    by overriding `_method`, `_summary_rows`, `_summary_tables` and `_summary_notes`.
    """

    #: Cached statistics that need the rows and outlive them, under their keys in a saved file.
    _kept: ClassVar[Mapping[str, str]] = {"llnull": "llnull"}

    def __init__(
        self, model: Model, fit: Fit, cov_type: str, notes: Sequence[str] = (), clusters: Any = None
    ) -> None:
        self.model, self.fit, self.cov_type, self.notes = model, fit, cov_type, list(notes)
        self.clusters = clusters

    predict = prediction.predict
    predict_theta = prediction.predict_theta
    wald_test_terms = terms.wald_test_terms
    t_test_pairwise = terms.t_test_pairwise

    get_margeff = effects.get_margeff
    elasticities = effects.elasticities
    shares = choices.shares
    wtp = choices.wtp
    welfare = choices.welfare
    estimate = groups.estimate
    by = groups.by
    project = groups.project

    diagnostics = diagnostics
    test_heterogeneity = test_heterogeneity
    check_coverage = check_coverage
    plot_theta = plot_theta

    @property
    def source(self) -> Results:
        return self

    @property
    def has_w(self) -> bool:
        """Whether any parameter varies with W."""
        return isinstance(self.fit, DebiasedFit)

    @property
    def theta(self) -> pd.DataFrame:
        """Each row's θ(W), fitted out of fold: the data's index, and a column a parameter."""
        rows = self._rows
        return pd.DataFrame(self.fit.theta.numpy().T, rows, self._names, copy=True)

    @property
    def influence(self) -> pd.DataFrame:
        """Each row's influence on `params`, with weighted mean zero."""
        rows = self._rows
        return pd.DataFrame(self.fit.influence.numpy().T, rows, self._names, copy=True)

    @property
    def folds(self) -> pd.Series:
        """Each row's fold; −1 where frequency weights spread its repeats over several."""
        return pd.Series(self._debiased("folds").folds.numpy(), self._rows, name="fold", copy=True)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The same as ``predict()``."""
        return self.predict()

    @property
    def converged(self) -> bool:
        """Whether the search for the classical estimate reached its maximum."""
        return self.fit.optimum.converged

    @property
    def mle_retvals(self) -> dict[str, Any]:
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
        """Its p-value; NaN with W, clusters or sampling weights, under which it is not χ²."""
        if self.has_w or self.n_groups or "weights" in self.model.design.recipe.keywords:
            return math.nan
        return float(stats.chi2.sf(self.llr, self.df_model))

    @property
    def aic(self) -> float:
        """−2 llf + 2k, for k free parameters."""
        return -2 * self.llf + 2 * (self.nobs - self.df_resid)

    @property
    def bic(self) -> float:
        """−2 llf + k log n."""
        return -2 * self.llf + math.log(self.nobs) * (self.nobs - self.df_resid)

    @property
    def df_model(self) -> int:
        """The number of free slopes; as in statsmodels, a constant is assumed among the rest."""
        design, positions, total = self.model.design, self.model.terms, 0
        has_own = design.alternatives or design.recipe.t.implied_intercept
        for side in (design.regressors, *design.extra.values()):
            terms = [term for term in side.terms if not term.endswith("Intercept")]
            slopes = [k for term in terms for k in positions.get(term, ())]
            total += int((~self.fit.constraints.fixed[slopes]).sum())
            if slopes and len(terms) == len(side.terms) and not has_own:
                total -= len(slopes) // len(side.names)
        return max(total, 0)

    @property
    def df_resid_inference(self) -> float:
        """G − 1 with W and G clusters; otherwise infinite, for the normal."""
        return self.n_groups - 1 if self.has_w and self.n_groups else math.inf

    def eform(self) -> TargetResults:
        """Return the coefficients exponentiated, as odds ratios or rate ratios."""
        if (title := self.model.exponentiated) is None:
            raise SpecificationError(
                f"exp(coefficient) has no customary meaning in {self.model.title}: use nlcom."
            )
        own = self.model.design.regressors.terms
        positions = sorted(k for term in own for k in self.model.terms[term])
        notes = ["Tests are of a ratio of one, and intervals are exponentiated."]
        if self.has_w:
            notes.append("Each is exp(E[theta(W)]), the geometric mean over W.")
        logs = self._estimate.map(lambda value: value[positions])
        names = [self._names[k] for k in positions]
        return Exponentiated(TargetResults(self, logs, names, f"{self.model.title} {title}", notes))

    def without_data(self) -> Results:
        """Return a copy that holds no row of the data; see `remove_data`."""
        return self._without_data()[0]

    def _without_data(self, *targets: Estimate) -> tuple[Results, list[Estimate]]:
        fit, estimates = without_rows(self.fit, *targets)
        notes = [without_labels(note) for note in self.notes]
        bare = type(self)(self.model.without_data(), fit, self.cov_type, notes)
        bare.__dict__.update({name: getattr(self, name) for name in self._kept.values()})
        return bare, estimates

    @property
    def _method(self) -> str:
        """What the head of the summary calls the estimator."""
        return "Debiased ML" if self.has_w else "MLE"

    def _summary_rows(self) -> list[tuple[str, str]]:
        """Return the model's own facts for the head of the summary."""
        return []

    def _summary_tables(self, alpha: float) -> list[pd.DataFrame]:
        """Return the model's own tables, each with its title as the name of its index."""
        return []

    def _summary_notes(self) -> list[str]:
        """Return the model's own notes."""
        return []

    def _report(self, alpha: float, joint: bool = False, eform: bool = False) -> Report:
        if eform:
            return self.eform()._report(alpha, joint)
        facts = description.sample_facts(self) + self._summary_rows() + description.fit_facts(self)
        tables = [self._table(alpha, joint), *self._summary_tables(alpha)]
        notes = description.parameter_notes(self) + self._summary_notes()
        notes += description.closing_notes(self, joint)
        return Report(f"{self.model.title} Results", facts, tables, notes)

    @property
    def _estimate(self) -> Estimate:
        return self.fit.coefficients

    @property
    def _names(self) -> list[str]:
        return self.model.data.param_names

    @property
    def _rows(self) -> pd.Index:
        self.model.design.require_data()
        return self.model.design.index

    def _debiased(self, what: str) -> DebiasedFit:
        if not isinstance(self.fit, DebiasedFit):
            raise SpecificationError(f"{what} needs a fit whose parameters vary with W: Y ~ T | W.")
        return self.fit

    def _outcome(self, which: str | None) -> Outcome:
        if not (outcomes := self.model.outcomes):
            raise SpecificationError(f"{self.model.title} names no outcome: use estimate(f).")
        return outcomes[pick(None if which is None else [which], list(outcomes))[0]]

    def _likelihood_of(self, design: Design) -> Likelihood:
        """Return the likelihood of other rows, in the family as it was fitted."""
        return replace(self.model.likelihood_of(design), family=self.fit.likelihood.family)

    def _theta_at(self, design: Design) -> Tensor:
        if isinstance(self.fit, DebiasedFit):
            return self.fit.predict_theta(torch.tensor(design.w))
        return self.fit.coefficients.value[:, None].expand(-1, len(design))
