"""All that results rest on, and what every table of them says about it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from statsmodels.base.data import ModelData

from smdml.design import Response
from smdml.design.inputs import MUNDLAK
from smdml.estimators.base import Estimator, Specification
from smdml.estimators.debiased import Debiased
from smdml.findings import OF_AVERAGES, Finding
from smdml.inference.sampling import Sampling
from smdml.inference.statistic import Statistic
from smdml.network.settings import Network
from smdml.targets.context import Context, Structure


class Model(Structure, Protocol):
    """A model, as its results see it."""

    #: statsmodels' record of the data, from which table tools read the names.
    data: ModelData
    response: Response

    @property
    def exponentiated(self) -> str | None:
        """What exp(θ) is called, such as ``"Odds ratios"``; None where it is not the custom."""

    def specification(self, sampling: Sampling, cov_type: str) -> Specification:
        """Return what an estimator needs."""

    def without_data(self) -> Model:
        """Return a copy that holds no row, but can still put new data on the fitted terms."""

    def null_llf(self) -> float:
        """Return the maximised log-likelihood without regressors; NaN where there is none."""


@dataclass(frozen=True)
class Record(Context):
    """A model and its fit, with how it was made and what the checks found.

    `clusters` holds the identifiers of the clusters, in the order of their codes.
    `degrees_of_freedom` are those of tests and intervals, and infinite for the normal.
    `absorbed` counts the fixed effects that were estimated.
    """

    model: Model
    estimator: Estimator
    cov_type: str
    findings: tuple[Finding, ...]
    clusters: np.ndarray | None
    degrees_of_freedom: float = math.inf
    absorbed: int = 0

    @property
    def labels(self) -> pd.Index:
        """The labels of the independent draws: clusters, or else rows."""
        rows = self.design.index
        return rows if self.clusters is None else pd.Index(self.clusters)

    @property
    def training(self) -> tuple[Network, int]:
        own = self.estimator
        return (own.network, own.seed) if isinstance(own, Debiased) else super().training

    @property
    def weighted(self) -> bool:
        """Whether there are sampling weights."""
        return "weights" in self.model.design.recipe.keywords

    @property
    def nobs(self) -> float:
        count = float(self.fit.sampling.counts.sum())
        return int(count) if count.is_integer() else count

    @property
    def df_resid(self) -> float:
        return self.nobs - self.free - self.absorbed

    @property
    def free(self) -> int:
        """The number of reported parameters that are estimated."""
        return int((~self.fit.constraints.fixed & self.shown).sum())

    def with_degrees_of_freedom(self) -> Record:
        """Return the record of a new fit, with Student's t wherever its tests use that."""
        sampling, small = self.fit.sampling, self.estimator.small_sample
        survey = sampling.crossed is not None or sampling.strata is not None
        if sampling.degrees_of_freedom and (small or self.has_w or survey or sampling.jackknife):
            return replace(self, degrees_of_freedom=sampling.degrees_of_freedom)
        exact = small and self.cov_type == "nonrobust"
        return replace(self, degrees_of_freedom=self.df_resid if exact else math.inf)

    def without_data(self, *targets: Statistic) -> tuple[Record, list[Statistic]]:
        """Return the record, and `targets` of it, with no row of the data and no label of one."""
        fit, statistics = self.fit.without_rows(*targets)
        findings = tuple(replace(finding, detail="") for finding in self.findings)
        model = self.model.without_data()
        return replace(self, model=model, fit=fit, findings=findings, clusters=None), statistics

    def sample_facts(self) -> list[tuple[str, str]]:
        """Return the facts that head every table."""
        design = self.model.design
        facts = [
            ("Dep. Variable", design.response_name),
            ("Method", self._method),
            ("No. Cases" if design.alternatives else "No. Observations", f"{self.nobs:.12g}"),
            ("Covariance Type", self.cov_type + ", jackknife" * self.fit.sampling.jackknife),
        ]
        kinds = self.fit.sampling.clusters, self.fit.sampling.crossed, self.fit.sampling.strata
        *groups, strata = ("" if own is None else str(int(own.max()) + 1) for own in kinds)
        counted = {"No. Clusters": " x ".join(filter(None, groups)), "No. Strata": strata}
        facts += [(label, fact) for label, fact in (counted | self.panel_facts()).items() if fact]
        for key, label in (("weights", "Sampling weights"), ("freq_weights", "Frequency weights")):
            if key in design.recipe.keywords:
                name = design.recipe.keywords[key]
                facts.append((label, name if isinstance(name, str) else "yes"))
        return facts

    @property
    def _method(self) -> str:
        if self.model.design.first_stage is None or self.has_w:
            return self.estimator.label
        return "2SLS" if self.estimator.small_sample else "Control function"

    def panel_facts(self) -> dict[str, str]:
        """Return the absorbed factors and Mundlak's unit; empty text where there is none."""
        recipe = self.model.design.recipe
        unit = recipe.keywords.get(MUNDLAK.name, "")
        means = unit if isinstance(unit, str) else "yes"
        return {"Absorbed": ", ".join(recipe.absorbed.values()), "Mundlak means": means}

    def parameter_notes(self) -> list[str]:
        """Return what the rows of a fit's own table are."""
        limits, names, notes = self.fit.constraints, pd.Index(self.names), []
        if self.has_w:
            w = ", ".join(terms := self.model.design.w_terms)
            notes.append(
                "Coefficients are debiased averages E[theta(W)], where W is "
                f"{w if len(terms) <= 12 else f'{len(terms)} characteristics'}."
            )
            if (constant := limits.shared & self.shown).any():
                notes.append(f"Constant in W: {', '.join(names[constant])}.")
        if (fixed := limits.fixed & self.shown).any():
            notes.append(f"Held fixed: {', '.join(names[fixed])}.")
        return notes

    def closing_notes(self, joint: bool, local: bool = False) -> list[str]:
        """Return the notes that end every table of a fit; see `Quantities` for `local`."""
        dropped, notes = self.model.design.dropped, []
        unit = "Cases" if self.model.design.alternatives else "Rows"
        if joint:
            notes.append("The intervals hold all at once (sup-t); the tests are one by one.")
        if dropped.total:
            causes = ", ".join(f"{name}: {count}" for name, count in dropped.by_variable.items())
            notes.append(f"{unit} dropped for missing values: {dropped.total} ({causes}).")
        if dropped.zero_weight:
            notes.append(f"{unit} dropped for a weight of zero: {dropped.zero_weight}.")
        notes += [f"{unit} dropped, {reason}: {n}." for reason, n in dropped.uninformative.items()]
        kept = (note for note in self.findings if not (local and note.kind in OF_AVERAGES))
        return notes + [f"Warning: {note}" for note in kept]
