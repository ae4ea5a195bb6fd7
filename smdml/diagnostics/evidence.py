"""Tables that bear on a fit: overlap, influential rows, the fit out of fold, and bounds."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.inference.debiased import DebiasedFit
from smdml.inference.fit import Fit

#: A row has little information where it has less than this share of the average.
LITTLE = 0.05
#: The most rows or clusters that are named as influential.
_TOP = 5


def overlap(fit: DebiasedFit, names: pd.Index, shown: Tensor) -> pd.DataFrame:
    """Summarise the information on each varying parameter given W, as a share of its average."""
    varying = fit.constraints.varying & shown.numpy()
    information = fit.values.overlap[varying.tolist()].double()
    columns = {
        "least": information.amin(1),
        "median": information.median(1).values,
        f"share of rows below {LITTLE:.0%}": fit.sampling.mean((information < LITTLE).double()),
    }
    return _frame(columns, names[varying])


def influential(fit: Fit, names: pd.Index, labels: pd.Index, shown: Tensor) -> pd.DataFrame:
    """List the rows or clusters, which have these `labels`, that add most to each variance."""
    sampling, free = fit.sampling, (fit.coefficients.error > 0) & fit.coefficients.sound & shown
    terms = sampling.root(fit.influence[free]).square()
    shares, unit, units = terms / terms.sum(1, keepdim=True), "clusters", terms.shape[1]
    if sampling.clusters is None:
        # A row that stands for many observations is not a few.
        shares, unit, units = (
            shares / sampling.counts.clamp_min(1),
            "rows",
            int(sampling.counts.sum()),
        )
    count = min(int(np.clip(units // 100, 1, _TOP)), shares.shape[1])
    top = shares.topk(count)
    columns = {
        f"variance share of the top {count}": top.values.sum(1).numpy(),
        unit: [labels[row].tolist() for row in top.indices.numpy()],
    }
    return pd.DataFrame(columns, names[free.numpy()])


def out_of_fold(fit: DebiasedFit) -> pd.DataFrame:
    """Compare the log-likelihood of θ(W), out of fold, with that of the classical estimate."""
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


def bounds(fit: DebiasedFit, names: pd.Index) -> pd.DataFrame:
    """Give, for each bounded parameter that varies, the share of rows near a bound."""
    limits = fit.constraints
    bounded = ((np.isfinite(limits.low) | np.isfinite(limits.high)) & limits.varying).tolist()
    softness = fit.predictor.networks[0].coordinates.softness
    low, high = (torch.from_numpy(side[bounded]) for side in (limits.low, limits.high))
    theta, average = fit.theta[bounded], fit.coefficients.value[bounded]
    # Within this distance, the map that keeps θ inside has lost over a third of its slope.
    near = torch.minimum(theta - low[:, None], high[:, None] - theta) < softness[bounded, None]
    columns = {
        "low": low,
        "high": high,
        "share of rows near": fit.sampling.mean(near.double()),
        "average outside": (average <= low) | (average >= high),
    }
    return _frame(columns, names[bounded])


def _frame(columns: dict[str, Tensor], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({name: values.numpy() for name, values in columns.items()}, index)
