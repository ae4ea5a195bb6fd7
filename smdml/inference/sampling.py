"""How the rows were drawn, and the covariance that follows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.inference.statistic import Statistic
from smdml.likelihood.factors import Segments


@dataclass(frozen=True)
class Sampling:
    """Weights, repeats and clusters, each of shape (n,).

    Attributes
    ----------
    weights
        Each row's whole weight: its sampling weight times its count.
    counts
        How many observations each row stands for.
    clusters, crossed, strata
        Codes 0 … G−1 of the clusters, of a second dimension of clusters, and of the strata that the
        clusters were drawn in. Each may be None.
    inflation
        The small-sample factor of every variance, beside G/(G − 1).
    jackknife
        Whether each cluster's term is adjusted for its leverage.
    """

    weights: Tensor
    counts: Tensor
    clusters: Tensor | None = None
    crossed: Tensor | None = None
    strata: Tensor | None = None
    inflation: float = 1.0
    jackknife: bool = False

    def __getitem__(self, rows: slice | Tensor) -> Sampling:
        clusters = None if self.clusters is None else self.clusters[rows]
        return Sampling(self.weights[rows], self.counts[rows], clusters)

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters; in two dimensions, the smaller number."""
        return min(
            (_size(own) for own in (self.clusters, self.crossed) if own is not None), default=None
        )

    @property
    def degrees_of_freedom(self) -> int | None:
        """Those of a clustered variance: the clusters less the strata."""
        return self.n_clusters and self.n_clusters - (
            1 if self.strata is None else _size(self.strata)
        )

    @property
    def unit(self) -> float:
        """The mean weight of an observation. Sampling weights have no scale of their own."""
        return float(self.weights.sum() / self.counts.sum())

    @property
    def effective_size(self) -> float:
        """Kish's number of equally weighted observations that would be as precise."""
        return float(self.weights.sum() ** 2 / (self.weights**2 / self.counts.clamp_min(1)).sum())

    def totals(self) -> Sampling:
        """Return one row that stands for all, and has the last code of each kind."""
        kinds = self.clusters, self.crossed, self.strata
        clusters, crossed, strata = (None if own is None else own.max()[None] for own in kinds)
        sums = self.weights.sum()[None], self.counts.sum()[None]
        return Sampling(*sums, clusters, crossed, strata, self.inflation, self.jackknife)

    def mean(self, values: Tensor) -> Tensor:
        """Return the weighted mean of `values` (..., n)."""
        return values @ self.weights / self.weights.sum()

    def dispersion(self, values: Tensor, x: Tensor) -> float:
        """Return how many times noisier `values` (k, n) are than independent standard ones.

        It is measured along some of the inputs `x` (d, n), and is at least 1.
        """
        ratios, squares = [], self.root(values).square() if self.clusters is None else None
        for column in x[:: 1 + len(x) // 8].double():
            along = (column - column.mean()) / column.std().clamp_min(1e-6)
            if squares is None:
                ratios.append(self.root(values * along).square().sum(1))
            else:
                ratios.append(squares @ along.square())
        return max(float(torch.cat(ratios).quantile(0.5)) * self.effective_size, 1.0)

    def noise(self, values: Tensor, x: Tensor) -> Tensor:
        """Return the multiple (n,) of its square that each row of `values` adds to a variance.

        It is less than one where a row stands for many observations, and more in a cluster.
        """
        return (self.dispersion(values, x) / self.counts.clamp_min(1)).float()

    def root(self, influence: Tensor) -> Tensor:
        """Return R, with RR′ the covariance of the weighted mean of centred `influence` (q, n).

        That is Σ (wψ)(wψ)′ / (Σ w)², summed over observations, or over the first dimension of
        clusters and then scaled by G / (G − 1). Within strata, each has its own mean and its own G.
        """
        if self.clusters is None:
            return self._terms(influence) / self.counts.clamp_min(1).sqrt()
        if self.strata is None:
            return self._clustered(influence, self.clusters)
        sums = Segments.of(self.clusters).sums(self._terms(influence))
        layer = self.strata.new_zeros(sums.shape[1]).scatter_(0, self.clusters, self.strata)
        strata, ones = Segments.of(layer), torch.ones_like(sums[0])
        sizes = strata.spread(strata.sums(ones))
        return (sums - strata.means(sums, ones)) * (sizes / (sizes - 1)).sqrt()

    def statistic(self, value: Tensor, influence: Tensor) -> Statistic:
        """Return estimates with their `influence`'s covariance: V₁ + V₂ − V₁₂ in two dimensions."""
        if self.clusters is None or self.crossed is None:
            return Statistic(value, value, self.root(influence))
        pairs = self.clusters * _size(self.crossed) + self.crossed
        kinds = pairs.unique(return_inverse=True)[1], self.clusters, self.crossed
        roots = [self._clustered(influence, codes) for codes in kinds]
        return Statistic(value, value, torch.cat(roots, 1), subtracted=roots[0].shape[1])

    def left_out(self, values: Tensor, information: Tensor, most: float) -> Tensor:
        """Centre `values` (q, n) as a jackknife over the clusters would.

        A cluster with the share h of the `information` (q, n) has pulled the mean towards itself.
        So it gives up that share of the total, and what is left is divided by 1 − h.
        """
        assert self.clusters is not None
        clusters, information = Segments.of(self.clusters), information + 1e-300
        shares = information / self.mean(information)[:, None]
        leverage = clusters.sums(shares * self.weights / self.weights.sum()).clamp_max(most)
        centred = values - shares * self.mean(values)[:, None]
        return centred * clusters.spread((1 - 1 / clusters.count) / (1 - leverage))

    def _terms(self, influence: Tensor) -> Tensor:
        return influence * (self.weights * (math.sqrt(self.inflation) / self.weights.sum()))

    def _clustered(self, influence: Tensor, codes: Tensor) -> Tensor:
        groups = self.n_clusters or 2
        return Segments.of(codes).sums(self._terms(influence)) * math.sqrt(groups / (groups - 1))


def _size(codes: Tensor) -> int:
    return int(codes.max()) + 1
