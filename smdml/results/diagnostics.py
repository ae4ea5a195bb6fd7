"""How far a fit can be trusted: overlap, influential rows, fit out of fold, and bounds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from scipy import stats

from smdml.design.wording import listing
from smdml.families.normal import CensoredNormal
from smdml.inference.classical import ClassicalFit
from smdml.inference.debiased import DebiasedFit
from smdml.inference.heterogeneity import heterogeneity
from smdml.numerics import own_threads
from smdml.results.description import sample_facts
from smdml.results.summary import Printable, Report

if TYPE_CHECKING:
    from smdml.results.fitted import Results

#: A row has little information where it has less than this share of the average.
_LITTLE = 0.05
_POOR_ROWS = 0.02
#: The share of a variance that the top 1 … 5 rows or clusters must pass to drive it. Fewer than
#: five are looked at only among under 500, where chance alone can give one of them half.
_DRIVING_VARIANCE = (0.75, 0.7, 0.65, 0.6, 0.5)
_NEAR_ROWS = 0.05
_UNCENSORED_ROWS = 0.1


@dataclass(frozen=True, repr=False)
class Diagnostics(Printable):
    """What `diagnostics` found. Without W, only `influential` has rows.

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
    warnings
        What `summary` repeats.
    """

    overlap: pd.DataFrame
    influential: pd.DataFrame
    fit: pd.DataFrame
    bounds: pd.DataFrame
    warnings: list[str]
    facts: list[tuple[str, str]]

    def _report(self) -> Report:
        titled = {
            "Information given W": self.overlap,
            "Influence": self.influential,
            "Out of fold": self.fit,
            "Bounds": self.bounds,
        }
        tables = [table.rename_axis(title) for title, table in titled.items() if len(table)]
        notes = [f"Warning: {note}" for note in self.warnings] or ["No check raised a warning."]
        return Report("Diagnostics", self.facts, tables, notes)


@own_threads()
def diagnostics(self: Results) -> Diagnostics:
    """Report overlap, rows that drive a standard error, the fit out of fold, and bounds."""
    self.model.design.require_data()
    fit, empty = self.fit, pd.DataFrame()
    rest = list(self.notes), sample_facts(self)
    if not isinstance(fit, DebiasedFit):
        return Diagnostics(empty, _influential(self), empty, empty, *rest)
    tables = _overlap(self, fit), _influential(self), _out_of_fold(fit), _bounds(self, fit)
    return Diagnostics(*tables, *rest)


@own_threads()
def test_heterogeneity(self: Results) -> pd.DataFrame:
    """Test, for each parameter that may vary and for all jointly, that it does not vary with W.

    Each is a χ² test that the influence values are unrelated to the ranks of W's columns and
    their squares. It has little power against a pattern that lies wholly in interactions.

    Returns
    -------
    DataFrame
        ``statistic``, ``df`` and ``pvalue``, by parameter and then ``joint``.
    """
    self.model.design.require_data()
    fit = self._debiased("test_heterogeneity")
    varying = fit.constraints.varying
    tests = heterogeneity(
        fit.influence[varying.tolist()], torch.tensor(self.model.design.w), fit.sampling
    )
    table = pd.DataFrame(tests, [*self.params.index[varying], "joint"], ["statistic", "df"])
    return table.assign(pvalue=stats.chi2.sf(table["statistic"], table["df"]))


@own_threads()
def doubts(results: Results) -> list[str]:
    """Return what the user should hear about a fit without asking."""
    notes, fit = _censoring(results) + _single_clusters(results), results.fit
    if not isinstance(fit, DebiasedFit):
        return notes
    poor = _overlap(results, fit).iloc[:, -1]
    if len(poor := poor[poor > _POOR_ROWS]):
        notes.append(
            f"Poor overlap: given W, the data say almost nothing about {_shares(poor, 'rows')}. "
            "There the regressor hardly varies given W, or the outcome is nearly certain, so the "
            "coefficient is not identified and its average rests on extrapolation. Use subset= "
            "to keep the range of W in which both vary, or assume one coefficient for all W with "
            "constant=."
        )
    if weak := _weak_constants(results, fit):
        notes.append(
            f"Given W, under {_LITTLE:.0%} of the information on {listing(weak)} is left: W nearly "
            "determines the regressor, so its coefficient is barely or not identified. Keep it "
            "on one side of the bar only."
        )
    influential = _influential(results)
    driven, top = influential.iloc[:, 0], len(influential.iloc[0, 1])
    if len(driven := driven[driven > _DRIVING_VARIANCE[top - 1]]):
        unit, worst = influential.columns[1], influential.iloc[:, 1][driven.idxmax()]
        notes.append(
            f"A few {unit} drive the standard error of {_shares(driven, 'its variance')}, above "
            f"all the {unit} {worst}. The interval is unreliable: see diagnostics(), and look for "
            "outliers or poor overlap."
        )
    # One Newton step of z standard errors leaves an error of the order of z² / √n of them.
    steps = (results.params - results.plugin) / results.bse.where(results.bse > 0)
    if far := list(steps.index[steps**2 > 2 * max(fit.sampling.effective_size, 400) ** 0.5]):
        notes.append(
            f"The correction moves {far} by up to {steps.abs().max():.0f} standard errors, too far "
            "for it to be accurate. The networks fit poorly: look for outliers in the data."
        )
    bounds = _bounds(results, fit)
    near = bounds["share of rows near"]
    if len(near := near[near > _NEAR_ROWS]):
        notes.append(
            f"A bound binds, or nearly, for {_shares(near, 'rows')}. The correction is valid "
            "only where a bound does not bind."
        )
    if outside := list(bounds.index[bounds["average outside"]]):
        notes.append(f"The debiased average of {outside} lies outside its bounds.")
    return notes


def without_labels(note: str) -> str:
    """Return a note of `doubts` without the labels of the rows that it points to."""
    return re.sub(r", above all the .*(?=\. The interval is unreliable)", "", note, flags=re.DOTALL)


def _shares(shares: pd.Series, whole: str) -> str:
    largest = shares.nlargest(5)
    text = ", ".join(f"{name!r} ({share:.1%} of {whole})" for name, share in largest.items())
    return text + (f" and {len(shares) - 5} more" if len(shares) > 5 else "")


def _censoring(results: Results) -> list[str]:
    likelihood, sampling = results.fit.likelihood, results.fit.sampling
    if not isinstance(likelihood.family, CensoredNormal):
        return []
    value, left, right = likelihood.y
    seen = float(sampling.counts @ ((left < value) & (value < right)).double())
    if seen >= _UNCENSORED_ROWS * results.nobs:
        return []
    return [
        f"Heavy censoring: only {seen:.0f} rows of {results.model.endog_names!r} "
        f"({seen / results.nobs:.1%}) are uncensored, so the estimates rest mostly on the normal "
        "distribution's tail."
    ]


def _single_clusters(results: Results) -> list[str]:
    """Warn of a regressor that only one cluster has: its scores add up to zero there."""
    codes, design = results.fit.sampling.clusters, results.model.design
    if codes is None:
        return []
    side, free = design.regressors, results.bse.to_numpy() > 0
    seen = np.zeros((len(side.names), len(design)), bool)
    for values, positions in zip(side.values, side.positions, strict=True):
        for column, k in zip(values, positions, strict=True):
            seen[k] |= column != 0
    estimated = {
        name
        for term, names in side.terms.items()
        if free[list(results.model.terms.get(term, ()))].any()
        for name in names
    }
    alone = [
        name
        for name, rows in zip(side.names, seen, strict=True)
        if name in estimated and rows.any() and np.ptp(codes.numpy()[rows]) == 0
    ]
    if not alone:
        return []
    return [
        f"Only one cluster has a nonzero value of {listing(alone)}. The clustered standard error "
        "of such a coefficient, and of an intercept beside it, can be far too small: treat it as a "
        "control, and do not test it."
    ]


def _overlap(results: Results, fit: DebiasedFit) -> pd.DataFrame:
    varying = fit.constraints.varying
    information = fit.overlap()[varying.tolist()].double()
    columns = {
        "least": information.amin(1),
        "median": information.median(1).values,
        f"share of rows below {_LITTLE:.0%}": fit.sampling.mean((information < _LITTLE).double()),
    }
    return pd.DataFrame({k: v.numpy() for k, v in columns.items()}, results.params.index[varying])


def _weak_constants(results: Results, fit: DebiasedFit) -> list[str]:
    """Return the constants whose variance W inflates. `overlap` speaks only of what varies."""
    if not (constant := fit.constraints.constant & ~fit.constraints.fixed).any():
        return []
    classical = ClassicalFit.at(fit.optimum, fit.likelihood, fit.constraints, fit.sampling, True)
    before = classical.coefficients.covariance.diagonal().numpy()
    weak = constant & (before > 0) & (before < _LITTLE * results.bse.to_numpy() ** 2)
    return results.params.index[weak].tolist()


def _influential(results: Results) -> pd.DataFrame:
    sampling, free = results.fit.sampling, results.bse.to_numpy() > 0
    terms = sampling.root(results.fit.influence[free.tolist()]).square()
    shares = terms / terms.sum(1, keepdim=True)
    if sampling.clusters is None:
        # A row that stands for many observations is not a few.
        shares, units = shares / sampling.counts.clamp_min(1), int(results.nobs)
        unit, labels = "rows", results._rows
    else:
        unit, labels, units = "clusters", pd.Index(results.clusters), shares.shape[1]
    count = min(int(np.clip(units // 100, 1, len(_DRIVING_VARIANCE))), shares.shape[1])
    top = shares.topk(count)
    columns = {
        f"variance share of the top {count}": top.values.sum(1).numpy(),
        unit: [labels[row].tolist() for row in top.indices.numpy()],
    }
    return pd.DataFrame(columns, results.params.index[free])


def _out_of_fold(fit: DebiasedFit) -> pd.DataFrame:
    likelihood, sampling = fit.likelihood, fit.sampling
    # The networks start from the classical estimate of all the rows. Against one that is refitted
    # on each fold, they would gain even where they learn nothing.
    classical = torch.from_numpy(fit.optimum.theta)
    both = [likelihood.profiled(theta).loglikeobs(theta) for theta in (fit.theta, classical)]
    rows = torch.stack([*both, both[0] - both[1]])
    mean, total = sampling.mean(rows), sampling.weights.sum()
    error = sampling.root(rows - mean[:, None]).norm(dim=1)
    columns = {"log-likelihood": (total * mean).numpy(), "std err": (total * error).numpy()}
    return pd.DataFrame(columns, ["theta(W)", "classical", "gain"])


def _bounds(results: Results, fit: DebiasedFit) -> pd.DataFrame:
    limits = fit.constraints
    bounded = ((np.isfinite(limits.low) | np.isfinite(limits.high)) & limits.varying).tolist()
    softness = fit.splits[0].coordinates.softness
    low, high = (torch.from_numpy(side[bounded]) for side in (limits.low, limits.high))
    theta, average = fit.theta[bounded], fit.coefficients.value[bounded]
    # Within this distance, the map that keeps θ inside has lost over a third of its slope.
    near = torch.minimum(theta - low[:, None], high[:, None] - theta) < softness[bounded, None]
    columns = {
        "low": low,
        "high": high,
        "share of rows near": fit.sampling.mean(near.double()),
        "average outside": (average < low) | (average > high),
    }
    return pd.DataFrame({k: v.numpy() for k, v in columns.items()}, results.params.index[bounded])
