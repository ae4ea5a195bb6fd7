"""How far the draws of a simulated likelihood leave the estimates from the exact ones."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd
import torch

from smdml.inference.fit import Fit
from smdml.likelihood.mixed import MixedLikelihood
from smdml.likelihood.newton import covariance_root
from smdml.tuning import Simulation


def simulation_error(fit: Fit, names: pd.Index) -> pd.DataFrame:
    """Give the Newton step, in standard errors, that other and more numerous draws call for."""
    if not isinstance(likelihood := fit.likelihood, MixedLikelihood):
        return pd.DataFrame()
    own, draws = replace(likelihood, dtype=torch.float32).around(fit.point), likelihood.family.draws
    finer = replace(own, seed=1).with_draws(Simulation.growth * draws)
    change = finer.slopes(fit.point)[1] - own.slopes(fit.point)[1]
    free = ~fit.constraints.fixed & ~fit.optimum.at_bound
    root = covariance_root(likelihood, fit.optimum, free)
    errors = (root @ (root.T @ change) / fit.coefficients.error).abs().numpy()
    return pd.DataFrame({"draws": draws, "error / std err": errors}, names)[free]
