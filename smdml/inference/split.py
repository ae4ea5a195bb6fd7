"""One cross-fitting: its folds, its networks, and the corrected value of any target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from smdml.inference.balance import Balance, Matrices
from smdml.inference.coordinates import Coordinates
from smdml.inference.features import LEADING, balancing_features
from smdml.inference.fit import Target, target_gradient
from smdml.inference.inverse import InverseNetworks
from smdml.inference.partition import Partition
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.information import expected_information, observed_information
from smdml.likelihood.likelihood import Likelihood
from smdml.network.settings import Network
from smdml.network.training import Trainer, X
from smdml.numerics import cached_rows, join_chunks, own_threads, sum_chunks

#: The most unknowns in the balancing system.
_UNKNOWNS = 1800


@dataclass(frozen=True)
class Split:
    """Networks trained across one `partition`, whose pieces are the rows of all that follows.

    For a target f with gradient G and the score g, ψ = f(θ̂) + α′g, where α(W) = Λ(W)⁻¹ E[G | W].
    """

    partition: Partition
    likelihood: Likelihood
    x: Tensor
    networks: ThetaNetworks
    inverse: InverseNetworks

    @classmethod
    @own_threads()
    def train(
        cls,
        partition: Partition,
        likelihood: Likelihood,
        x: Tensor,
        coordinates: Coordinates,
        settings: Network,
        tick: Callable[[], object],
    ) -> Split:
        """Train θ(W), then Λ(W)⁻¹ at its out-of-fold values."""
        likelihood, x = partition.spread(likelihood, x)
        weights = (partition.weights / partition.weights.mean()).float()
        generator = torch.Generator(x.device).manual_seed(partition.seed)
        size = float(partition.weights.sum())
        trainer = Trainer(x, weights, size, partition.folds, generator, tick)
        networks = ThetaNetworks.train(trainer, likelihood, coordinates, settings)
        eta = likelihood.indices(networks.out_of_fold(x, partition.folds))
        information = expected_information(likelihood, eta)
        inverse = InverseNetworks.train(
            trainer, likelihood, coordinates, lambda rows: information(rows).permute(2, 0, 1)
        )
        return cls(partition, likelihood, x, networks, inverse)

    @cached_property
    def theta(self) -> Tensor:
        """Out-of-fold θ, shape (p, n)."""
        return self.networks.out_of_fold(self.x, self.partition.folds)

    def corrected(self, f: Target, dual: Tensor, of_w: bool) -> tuple[Tensor, Tensor]:
        """Return f (q, n), and the correction α′g (k·q, n) of `dual` (k, n) times f."""
        n, source = len(self.likelihood), self.partition.source
        dual = self.partition.take(dual).T
        width = len(f(self.theta[:, :1], source(slice(0, 1)))) * (self._coordinates.size + 1)

        def evaluate(rows: slice) -> Tensor:
            value, gradient = target_gradient(f, self.theta[:, rows], source(rows))
            return torch.cat([value[:, None], self._coordinates.axes.T @ gradient], 1).permute(
                2, 1, 0
            )

        evaluated = cached_rows(evaluate, n, width)

        def own(rows: slice) -> Tensor:
            return evaluated(rows)[:, 1:]

        def times_dual(matrices: Matrices) -> Matrices:
            return lambda rows: (matrices(rows)[:, :, None] * dual[rows, None, :, None]).flatten(2)

        gradient = times_dual(own)
        if not of_w:
            given_w = self._regress(gradient)
        else:
            given_w = times_dual(self._regress(own) if self._reads_rows(f) else own)

        def alpha(rows: slice) -> Tensor:
            root = self._root(rows)[:, :, : self._coordinates.varying]
            return root @ (root.mT @ given_w(rows))

        balanced = cached_rows(alpha, n, width * dual.shape[1])
        for balance in self._balances:
            balanced = balance(balanced, gradient)
        value = join_chunks(lambda rows: evaluated(rows)[:, 0].T, n, width)
        weighted = join_chunks(
            lambda rows: (self._scores[rows, :, None] * balanced(rows)).sum(1).T,
            n,
            width * dual.shape[1],
        )
        return value, weighted

    def overlap(self) -> Tensor:
        """Return the information on each parameter at Wᵢ, as a share of its average: (p, n)."""
        axes = self._coordinates.axes[:, : self._coordinates.varying]

        def share(rows: slice) -> Tensor:
            root = self._root(rows)[:, : axes.shape[1], : axes.shape[1]]
            return (axes.square().sum(1) / (axes @ root).square().sum(2)).nan_to_num(1.0).T

        return join_chunks(share, len(self.likelihood), axes.numel())

    @property
    def _coordinates(self) -> Coordinates:
        return self.networks.coordinates

    def _reads_rows(self, f: Target) -> bool:
        """Say whether f's gradient depends on the row, and not only on its θ."""
        n, source = len(self.likelihood), self.partition.source
        rows = torch.arange(0, n, 1 + n // 500, device=self.x.device)
        own, other = (
            target_gradient(f, self.theta[:, rows], source(these))[1]
            for these in (rows, rows.roll(len(rows) // 2))
        )
        return not torch.allclose(own, other, rtol=1e-4, atol=1e-6 * float(own.abs().max()))

    def _regress(self, matrices: Matrices) -> Matrices:
        """Return the ridge regression of `matrices` on the features: their mean given W."""
        weights, shape = self.partition.weights, matrices(slice(0, 1)).shape[1:]

        def moments(rows: slice) -> tuple[Tensor, ...]:
            phi = self._features[rows].double()
            weighted = phi.T * weights[rows]
            return weighted @ phi, weighted @ matrices(rows).flatten(1)

        gram, cross = sum_chunks(moments, len(weights), shape.numel() + self._features.shape[1])
        gram.diagonal().add_(X.get("ridge", 10.0))
        slopes = torch.linalg.solve(gram, cross)
        return lambda rows: (self._features[rows].double() @ slopes).view(-1, *shape)

    @cached_property
    def _scores(self) -> Tensor:
        return self.likelihood.score_obs(self.theta).T @ self._coordinates.axes

    @cached_property
    def _features(self) -> Tensor:
        most = max(_UNKNOWNS // self._coordinates.varying, 20)
        stacks = self.networks.stack, self.inverse.stack
        return balancing_features(self.x, self.partition.folds, *stacks, most)

    @cached_property
    def _root(self) -> Matrices:
        def root(rows: slice) -> Tensor:
            outputs = self.partition.folds.unseen(self.x, rows)(self.inverse.stack)
            return self.inverse.root(outputs, self._coordinates)

        return cached_rows(root, len(self.likelihood), self._coordinates.size**2 + 16)

    @cached_property
    def _balances(self) -> list[Balance]:
        """Balance on the expected Hessians; then, on few features, on the observed ones.

        The first are smooth and free of the outcome. The second keep the correction right when
        the likelihood is wrong.
        """
        family, y, varying = self.likelihood.family, self.likelihood.y, self._coordinates.varying
        eta = self.likelihood.indices(self.theta)

        def balance(features: Tensor, information: Matrices, penalty: float) -> Balance:
            def hessians(rows: slice) -> Tensor:
                pullback, axes = self.likelihood[rows].indices.pullback, self._coordinates.axes
                half = axes.T @ pullback(information(rows))
                return (axes.T @ pullback(half.transpose(0, 1))).permute(2, 0, 1).contiguous()

            cached = cached_rows(hessians, len(features), self._coordinates.axes.numel() + 16)
            weights = self.partition.weights
            return Balance(features, cached, directions, weights, varying, penalty)

        def directions(rows: slice) -> Tensor:
            return self._root(rows)[:, :, varying:]

        def observed(rows: slice) -> Tensor:
            return observed_information(family, y[:, rows], eta[:, rows])

        first = balance(
            self._features, expected_information(self.likelihood, eta), X.get("lam", 1.0)
        )
        if family.canonical:
            return [first]
        return [first, balance(self._features[:, :LEADING], observed, 100.0)]
