"""What the diagnostics found, in forms that print and export."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from smdml.diagnostics import coverage, evidence
from smdml.diagnostics.simulation import simulation_error
from smdml.inference.debiased import DebiasedFit
from smdml.numerics import own_threads
from smdml.results.hypotheses import critical_value
from smdml.results.record import Record
from smdml.results.summary import Printable, Report

_SCOPE = [
    "This can detect: a sample too small for the approximation, poor overlap, rare outcomes and "
    "heavy censoring, on these regressors, characteristics and weights.",
    "It cannot detect: a wrong likelihood, endogenous regressors, tastes that it omits, dependence "
    "within clusters (each row is redrawn alone), or heterogeneity that the fit missed. The "
    "simulated truth is the fitted one, so it is smoother and easier than the real one.",
]


@dataclass(frozen=True, repr=False)
class Coverage(Printable):
    """What `check_coverage` found.

    Attributes
    ----------
    table
        For each free parameter: the truth, the coverage, the bias, the bias in standard errors,
        and the median standard error over the estimates' spread.
    n_runs, n_failed
        How many refits were tried, and how many of them gave no estimate.
    """

    table: pd.DataFrame
    n_runs: int
    n_failed: int
    alpha: float

    def _report(self) -> Report:
        noise = np.sqrt(self.alpha * (1 - self.alpha) / (self.n_runs - self.n_failed))
        facts = [
            ("Runs", str(self.n_runs)),
            ("Failed refits", str(self.n_failed)),
            ("Nominal coverage", f"{1 - self.alpha:g}"),
            ("Simulation error", f"{noise:.3f}"),
        ]
        return Report("Coverage on Redrawn Outcomes", facts, [self.table], _SCOPE)


@dataclass(frozen=True, repr=False)
class Diagnostics(Printable):
    """What `diagnostics` found. Without W, only `influential` and `simulation` have rows.

    Attributes
    ----------
    overlap
        For each varying parameter, the information on it given W as a share of its average: the
        least, the median, and the share of rows below 5%.
    influential
        For each parameter, the few rows (or clusters) that add most to its variance, and their
        share of it.
    fit
        The log-likelihood out of fold, of θ(W), beside that of the classical estimate that it
        starts from, and the gain with its standard error.
    bounds
        For each bounded parameter that varies, the share of rows near a bound, and whether the
        debiased average lies outside.
    simulation
        In a mixed logit, how many standard errors each estimate would move under other draws, and
        four times as many.
    warnings
        What `summary` repeats.
    """

    overlap: pd.DataFrame
    influential: pd.DataFrame
    fit: pd.DataFrame
    bounds: pd.DataFrame
    simulation: pd.DataFrame
    warnings: list[str]
    facts: list[tuple[str, str]]

    def _report(self) -> Report:
        titled = {
            "Information given W": self.overlap,
            "Influence": self.influential,
            "Out of fold": self.fit,
            "Bounds": self.bounds,
            "Simulation": self.simulation,
        }
        tables = [table.rename_axis(title) for title, table in titled.items() if len(table)]
        notes = [f"Warning: {note}" for note in self.warnings] or ["No check raised a warning."]
        return Report("Diagnostics", self.facts, tables, notes)


@own_threads()
def diagnostics(record: Record) -> Diagnostics:
    """Report overlap, rows that drive a standard error, the fit out of fold, and bounds."""
    labels, fit, names, empty = record.labels, record.fit, pd.Index(record.names), pd.DataFrame()
    influential = evidence.influential(fit, names, labels, shown := torch.from_numpy(record.shown))
    rest = simulation_error(fit, names), list(map(str, record.findings)), record.sample_facts()
    if not isinstance(fit, DebiasedFit):
        return Diagnostics(empty, influential, empty, empty, *rest)
    tables = evidence.overlap(fit, names, shown), influential, evidence.out_of_fold(fit)
    return Diagnostics(*tables, evidence.bounds(fit, names), *rest)


def check_coverage(
    record: Record, n_runs: int = 100, alpha: float = 0.05, seed: int = 0, n_jobs: int = 1
) -> Coverage:
    """Redraw the outcome from the fitted θ(W), refit, and report coverage and bias.

    The regressors and characteristics stay as they are. This finds a sample too small or too
    poorly spread for the intervals. It cannot find a wrong model, or heterogeneity that the fit
    missed, since the fit is the truth here.

    Parameters
    ----------
    n_runs
        Refits; each takes as long as the fit did.
    n_jobs
        Processes, as in joblib. The numbers are the same for any.
    """
    reach = critical_value(alpha, record.degrees_of_freedom)
    specification = record.model.specification(record.fit.sampling, record.cov_type)
    table, finished = coverage.simulate(
        record, specification, record.estimator, reach, n_runs, seed, n_jobs
    )
    return Coverage(table, n_runs, n_runs - finished, alpha)
