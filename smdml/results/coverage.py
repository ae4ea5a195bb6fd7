"""A simulation on the user's own regressors: do the intervals cover?"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.exceptions import SmdmlError, SpecificationError
from smdml.inference.fit import Fit
from smdml.results.hypotheses import critical_value
from smdml.results.protocol import Model
from smdml.results.summary import Printable, Report

if TYPE_CHECKING:
    from smdml.results.fitted import Results

_SCOPE = [
    "This can detect: a sample too small for the approximation, poor overlap, rare outcomes and "
    "heavy censoring, on these regressors, characteristics and weights.",
    "It cannot detect: a wrong likelihood, endogenous regressors, unobserved tastes, dependence "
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


def check_coverage(
    self: Results, n_runs: int = 100, alpha: float = 0.05, seed: int = 0, n_jobs: int = 1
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
    from joblib import Parallel, delayed
    from tqdm.auto import tqdm

    if not isinstance(n_runs, Integral) or n_runs < 2:
        raise SpecificationError(f"n_runs must be a whole number of 2 or more, not {n_runs!r}.")
    self.model.design.require_data()
    reach = critical_value(alpha, self.df_resid_inference)
    fit, theta = self.fit, self._theta_at(self.model.design)
    if (fit.sampling.counts > 1).any():
        raise SpecificationError(
            "check_coverage redraws each row once, so it cannot follow freq_weights. "
            "Repeat the rows instead."
        )
    seeds = np.random.SeedSequence(seed).spawn(n_runs)
    jobs = (delayed(_run)(self.model, fit, self.cov_type, theta, child) for child in seeds)
    finished = Parallel(n_jobs, return_as="generator")(jobs)
    shown = tqdm(finished, "Refitting", n_runs, leave=False, delay=2, disable=None)
    runs = [run for run in shown if run is not None]
    if len(runs) < 2:
        raise SmdmlError(f"{n_runs - len(runs)} of {n_runs} refits gave no estimate.")
    free = ~fit.constraints.fixed
    errors, bse = torch.stack(runs, 1).numpy()[..., free]
    with np.errstate(divide="ignore", invalid="ignore"):  # a bound may hold every refit back
        columns = {
            "truth": fit.sampling.mean(theta).numpy()[free],
            "coverage": (np.abs(errors) <= reach * bse).mean(0),
            "bias": errors.mean(0),
            "bias / se": errors.mean(0) / np.median(bse, 0),
            "se / spread": np.median(bse, 0) / errors.std(0, ddof=1),
        }
    table = pd.DataFrame(columns, self.params.index[free])
    return Coverage(table, n_runs, n_runs - len(runs), alpha)


def _run(
    model: Model, fit: Fit, cov_type: str, theta: Tensor, seed: np.random.SeedSequence
) -> Tensor | None:
    """Return one refit's errors and standard errors, (2, p), or None if it failed."""
    random = np.random.default_rng(seed)
    likelihood = fit.likelihood.profiled(theta)
    levels = torch.from_numpy(random.random(len(likelihood)))
    try:
        y = likelihood.family.quantile(likelihood.y, likelihood.indices(theta), levels)
    except NotImplementedError as error:
        raise SpecificationError(
            f"check_coverage needs to redraw the outcome, which {model.title} cannot do."
        ) from error
    try:
        refit = model.refit(fit, y, cov_type, int(random.integers(2**31)))
    except SmdmlError:
        return None
    if not refit.optimum.converged:
        return None
    # The standard errors allow for the sampling of W, which is not redrawn: add that noise.
    truth = fit.sampling.mean(theta)
    root = fit.sampling.root(theta - truth[:, None])
    noise = root @ torch.from_numpy(random.standard_normal(root.shape[1]))
    estimate = refit.coefficients
    return torch.stack([estimate.value + noise - truth, estimate.root.norm(dim=1)])
