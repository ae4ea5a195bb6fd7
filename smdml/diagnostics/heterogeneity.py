"""Does θ vary with W? A test that projects the influence values on a basis of W."""

from __future__ import annotations

import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from smdml.inference.sampling import Sampling
from smdml.numerics import own_threads
from smdml.targets.context import Context

_MOST_FEATURES = 100
_MOST_MOMENTS = 300
_ROWS_A_MOMENT = 20
_CLUSTERS_A_MOMENT = 4


@own_threads()
def test_heterogeneity(context: Context) -> pd.DataFrame:
    """Test, for each parameter that may vary and for all jointly, that it does not vary with W.

    Each is a χ² test that the influence values are unrelated to the ranks of W's columns and
    their squares. It has little power against a pattern that lies wholly in interactions.

    Returns
    -------
    DataFrame
        ``statistic``, ``df`` and ``pvalue``, by parameter and then ``joint``.
    """
    design, fit = context.design, context.debiased("test_heterogeneity")
    varying = fit.constraints.varying & context.shown
    tests = heterogeneity(fit.influence[varying.tolist()], torch.tensor(design.w), fit.sampling)
    table = pd.DataFrame(tests, [*pd.Index(context.names)[varying], "joint"], ["statistic", "df"])
    return table.assign(pvalue=stats.chi2.sf(table["statistic"], table["df"]))


def heterogeneity(influence: Tensor, w: Tensor, sampling: Sampling) -> list[tuple[float, int]]:
    """Return a χ² statistic and its degrees of freedom for each parameter, and then for all.

    E[ψ | W] = θ(W) − E[θ(W)] for the centred `influence` ψ (p, n), so where θ is constant,
    E[ψ b(W)] = 0 for any b. The basis is made from `w` (d, n) alone: had it seen the outcome, it
    would find its own noise.
    """
    room = sampling.effective_size / _ROWS_A_MOMENT
    if sampling.n_clusters is not None:
        room = min(room, sampling.n_clusters / _CLUSTERS_A_MOMENT)
    size = int(min(room, _MOST_FEATURES))
    joint_size = int(min(size, min(room, _MOST_MOMENTS) / len(influence)))
    basis = _basis(w, sampling, max(size, 1))
    tests = [_score_test(row * basis, sampling) for row in influence]
    joint = influence[:, None] * basis[: max(joint_size, 1)]
    return [*tests, _score_test(joint.flatten(0, 1), sampling)]


def _score_test(moments: Tensor, sampling: Sampling) -> tuple[float, int]:
    """Test that `moments` (k, n) have mean zero.

    They are not centred, so the covariance is that under the null. A few large rows or clusters
    then make the statistic smaller, never larger.
    """
    root = sampling.root(moments)
    scale = root.norm(dim=1).clamp_min(1e-300)
    values, vectors = torch.linalg.eigh(root @ root.T / scale / scale[:, None])
    kept = values > 1e-10 * values[-1]
    gap = (sampling.mean(moments) / scale) @ vectors[:, kept]
    return float((gap**2 / values[kept]).sum()), int(kept.sum())


def _basis(w: Tensor, sampling: Sampling, size: int) -> Tensor:
    """Return at most `size` centred functions of W: its ranks, then their squares.

    Ranks are bounded, whatever outliers W has. Each kind comes as principal components, so that
    the broadest patterns stay where there is no room for all.
    """
    ranks = torch.stack([_centred_ranks(column, sampling.weights) for column in w])
    linear = _components(ranks, sampling)
    squares = ranks.square() - sampling.mean(ranks.square())[:, None]
    squares = squares - (squares * sampling.weights @ linear.T / sampling.weights.sum()) @ linear
    return torch.cat([linear, _components(squares, sampling)])[:size]


def _centred_ranks(column: Tensor, weights: Tensor) -> Tensor:
    _, level = column.unique(return_inverse=True)
    shares = level.bincount(weights) / weights.sum()
    return (shares.cumsum(0) - shares / 2 - 0.5)[level]


def _components(features: Tensor, sampling: Sampling) -> Tensor:
    """Return the principal components of centred `features`, largest first, with variance one."""
    values, vectors = torch.linalg.eigh(
        features * sampling.weights @ features.T / sampling.weights.sum()
    )
    kept = values > 1e-9
    return ((vectors[:, kept] / values[kept].sqrt()).T @ features).flip(0)
