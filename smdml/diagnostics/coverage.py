"""A simulation on the user's own regressors: do the intervals cover?"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.estimators.base import Estimator, Specification
from smdml.exceptions import SmdmlError, SpecificationError
from smdml.targets.context import Context
from smdml.targets.prediction import theta_at


def simulate(
    context: Context,
    specification: Specification,
    estimator: Estimator,
    reach: float,
    n_runs: int,
    seed: int,
    n_jobs: int,
) -> tuple[pd.DataFrame, int]:
    """Refit on outcomes drawn from the fit; return a table, and how many refits gave an estimate.

    An interval reaches `reach` standard errors to each side.
    """
    from joblib import Parallel, delayed
    from tqdm.auto import tqdm

    if not isinstance(n_runs, Integral) or n_runs < 2:
        raise SpecificationError(f"n_runs must be a whole number of 2 or more, not {n_runs!r}.")
    fit, theta = context.fit, theta_at(context, context.design)
    if (fit.sampling.counts > 1).any():
        raise SpecificationError(
            "check_coverage redraws each row once, so it cannot follow freq_weights. "
            "Repeat the rows instead."
        )
    seeds = np.random.SeedSequence(seed).spawn(n_runs)
    truth = fit.mean_theta(theta)
    jobs = (delayed(_run)(specification, estimator, theta, truth, child) for child in seeds)
    finished = Parallel(n_jobs, return_as="generator")(jobs)
    shown = tqdm(finished, "Refitting", n_runs, leave=False, delay=2, disable=None)
    runs = [run for run in shown if run is not None]
    if len(runs) < 2:
        raise SmdmlError(f"{n_runs - len(runs)} of {n_runs} refits gave no estimate.")
    free = ~fit.constraints.fixed & context.shown
    errors, bse = torch.stack(runs, 1).numpy()[..., free]
    with np.errstate(divide="ignore", invalid="ignore"):  # a bound may hold every refit back
        columns = {
            "truth": truth.numpy()[free],
            "coverage": (np.abs(errors) <= reach * bse).mean(0),
            "bias": errors.mean(0),
            "bias / se": errors.mean(0) / np.median(bse, 0),
            "se / spread": np.median(bse, 0) / errors.std(0, ddof=1),
        }
    return pd.DataFrame(columns, pd.Index(context.names)[free]), len(runs)


def _run(
    specification: Specification,
    estimator: Estimator,
    theta: Tensor,
    truth: Tensor,
    seed: np.random.SeedSequence,
) -> Tensor | None:
    """Return one refit's errors and standard errors, (2, p), or None if it failed."""
    random, sampling = np.random.default_rng(seed), specification.sampling
    try:
        redrawn = replace(specification, likelihood=specification.likelihood.draw(theta, random))
    except NotImplementedError as error:
        raise SpecificationError(
            "check_coverage needs to redraw the outcome, which this model cannot do."
        ) from error
    try:
        refit = estimator.reseeded(int(random.integers(2**31)))(redrawn).fit
    except SmdmlError:
        return None
    if not (
        refit.optimum.converged and refit.coefficients.sound[specification.parameters.shown].all()
    ):
        return None
    # The standard errors allow for the sampling of W, which is not redrawn: add that noise.
    emphasis = specification.likelihood.emphasis
    shares = 1 if emphasis is None else emphasis / sampling.mean(emphasis)
    root = sampling.root(shares * (theta - truth[:, None]))
    noise = root @ torch.from_numpy(random.standard_normal(root.shape[1]))
    estimate = refit.coefficients
    return torch.stack([estimate.value + noise - truth, estimate.error])
