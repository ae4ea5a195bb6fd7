"""One cross-fitting: its folds, its networks, and what they give on each row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from smdml.inference.balance import Balance, Matrices
from smdml.inference.coordinates import Coordinates
from smdml.inference.damping import damping
from smdml.inference.features import LEADING, balancing_features
from smdml.inference.inverse import InverseNetworks
from smdml.inference.partition import Partition
from smdml.inference.remainder import Remainder
from smdml.inference.sampling import Sampling
from smdml.inference.signals import doubt_inputs
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.information import expected_information, observed_information
from smdml.likelihood.likelihood import Likelihood
from smdml.network.settings import Network
from smdml.network.training import Trainer
from smdml.numerics import COSTLY_VALUES, cached_rows, join_chunks, own_threads

#: The most unknowns in the balancing system.
_UNKNOWNS = 1800
_OBSERVED_PENALTY = 100.0


@dataclass(frozen=True)
class Split:
    """Networks trained across one `partition`, whose pieces are the rows of all that follows.

    `x` (d, n) holds the networks' inputs; `features` (n, F) and `penalty` are for balancing.
    The observed Hessians are taken `hindsight` of the way from the out-of-fold θ̂ to the mean of
    all networks: out of fold, θ̂'s noise looks like a wrong likelihood, and narrows the intervals.
    """

    partition: Partition
    likelihood: Likelihood
    x: Tensor
    networks: ThetaNetworks
    inverse: InverseNetworks
    features: Tensor
    penalty: float
    hindsight: float = 1.0

    @classmethod
    @own_threads()
    def train(
        cls,
        partition: Partition,
        likelihood: Likelihood,
        sampling: Sampling,
        x: Tensor,
        coordinates: Coordinates,
        settings: Network,
        tick: Callable[[], object],
    ) -> Split:
        """Train θ(W), then Λ(W)⁻¹ at its out-of-fold values."""
        likelihood, x = partition.spread(likelihood, x)
        folds, weights, sampling = partition.folds, partition.weights, partition.sampling(sampling)
        generator = torch.Generator(x.device).manual_seed(partition.seed)
        relative = (weights / weights.mean()).float()
        doubts = doubt_inputs(x, likelihood, coordinates, folds, sampling)
        trainer = Trainer(x, doubts, relative, float(weights.sum()), folds, generator, tick)
        networks = ThetaNetworks.train(trainer, likelihood, coordinates, settings)
        u = networks.out_of_fold(x, folds)
        theta = coordinates.theta(u)
        information = _information(likelihood, theta)
        inverse = InverseNetworks.train(trainer, likelihood, coordinates, information)
        most = max(_UNKNOWNS // coordinates.varying, 20)
        features = balancing_features(x, folds, networks.stack, inverse.stack, most)
        # Balance costs variance, and the bias that it removes is a product of errors in θ and Λ.
        # So it is worth more where both vary with W, and less where the scores are noisy.
        signal = float(u.var(1).sum().sqrt()) * inverse.variation(trainer)
        scores = coordinates.axes.T @ likelihood.score_obs(theta)
        penalty = sampling.dispersion(scores, x) / (min(signal, 0.4) + 0.03)
        split = cls(partition, likelihood, x, networks, inverse, features, penalty)
        vars(split).update(u=u, theta=theta, information=information)
        return split

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def coordinates(self) -> Coordinates:
        return self.networks.coordinates

    @cached_property
    def u(self) -> Tensor:
        """Out-of-fold coordinates, shape (r, n)."""
        return self.networks.out_of_fold(self.x, self.partition.folds)

    @cached_property
    def theta(self) -> Tensor:
        """Out-of-fold θ, shape (p, n)."""
        return self.coordinates.theta(self.u)

    @cached_property
    def information(self) -> Callable[[slice], Tensor]:
        """The expected information in the indices at `theta`, (m, m, b)."""
        return _information(self.likelihood, self.theta)

    @cached_property
    def scores(self) -> Tensor:
        """Whitened scores at `theta`, shape (n, r), damped where a step would overshoot."""
        scores = self.likelihood.score_obs(self.theta).T @ self.coordinates.axes
        at = self.likelihood, self.coordinates, self.u, scores
        return scores * damping(*at, self.partition.folds, self.balances[0])[:, None]

    @cached_property
    def root(self) -> Matrices:
        """L (b, r, r), with LL′ = Λ(W)⁻¹."""

        def root(rows: slice) -> Tensor:
            outputs = self.partition.folds.unseen(self.x, rows)(self.inverse.stack)
            return self.inverse.root(outputs, self.coordinates)

        return cached_rows(root, len(self.likelihood), self.coordinates.size**2)

    @cached_property
    def balances(self) -> list[Balance]:
        """Balance on the expected Hessians; then, on a few features, on the observed ones.

        The first are smooth and free of the outcome. The second keep the correction right when
        the likelihood is wrong.
        """
        balances = [self._balance(self.features, self.information, self.penalty)]
        if not self.likelihood.family.canonical:
            leading = self.features[:, :LEADING]
            balances.append(self._balance(leading, self._observed(), _OBSERVED_PENALTY))
        return balances

    @cached_property
    def remainder(self) -> Remainder:
        """What measures the second-order bias."""
        return Remainder.of(
            self.networks,
            self.x,
            self.partition.folds,
            self.likelihood,
            self.u,
            self.scores,
            self.balances[0],
        )

    def overlap(self) -> Tensor:
        """Return the information on each parameter at Wᵢ, as a share of its average: (p, n)."""
        varying = self.coordinates.varying
        axes = self.coordinates.axes[:, :varying]

        def share(rows: slice) -> Tensor:
            variances = (axes @ self.root(rows)[:, :varying, :varying]).square().sum(2)
            return (axes.square().sum(1) / variances).nan_to_num(1.0).T

        return join_chunks(share, len(self.likelihood), axes.numel())

    def _observed(self) -> Callable[[slice], Tensor]:
        """Return the observed information in the indices, (m, m, b), with `hindsight`."""
        u = self.u.lerp(self.networks.together(self.x), self.hindsight)
        likelihood, eta = self.likelihood, self.likelihood.indices(self.coordinates.theta(u))
        return lambda rows: observed_information(
            likelihood.family, likelihood.y[:, rows], eta[:, rows]
        )

    def _balance(
        self, features: Tensor, information: Callable[[slice], Tensor], penalty: float
    ) -> Balance:
        # The closures must not hold `self`, or a fit's memory would wait for the cycle collector.
        likelihood, axes, root = self.likelihood, self.coordinates.axes, self.root
        varying = self.coordinates.varying

        def hessians(rows: slice) -> Tensor:
            pullback = likelihood[rows].indices.pullback
            half = axes.T @ pullback(information(rows))
            return (axes.T @ pullback(half.transpose(0, 1))).permute(2, 0, 1).contiguous()

        def directions(rows: slice) -> Tensor:
            if varying == axes.shape[1]:
                return axes.new_empty(len(features[rows]), varying, 0)
            return root(rows)[:, :, varying:]

        cached = cached_rows(hessians, len(features), axes.numel(), COSTLY_VALUES)
        return Balance(features, cached, directions, self.partition.weights, varying, penalty)


def _information(likelihood: Likelihood, theta: Tensor) -> Callable[[slice], Tensor]:
    eta = likelihood.indices(theta)
    information = expected_information(likelihood, eta)
    return cached_rows(information, len(likelihood), len(eta) ** 2, dim=-1)
