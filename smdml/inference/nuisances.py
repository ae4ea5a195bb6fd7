"""The networks of one split into folds, and what they give on the units that they did not see."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import Tensor

from smdml.inference.coordinates import Coordinates
from smdml.inference.inverse import InverseNetworks
from smdml.inference.partition import Partition
from smdml.inference.sampling import Sampling
from smdml.inference.theta import ThetaNetworks
from smdml.likelihood.information import Information
from smdml.likelihood.likelihood import Likelihood


@dataclass(frozen=True)
class Units:
    """What is fitted: the units' `likelihood`, the networks' inputs `x` (d, n), and `sampling`."""

    likelihood: Likelihood
    x: Tensor
    sampling: Sampling

    def pieces(self, partition: Partition) -> Units:
        """Return the partition's pieces, which are the units of everything within one split."""
        take = partition.take
        return Units(self.likelihood.map(take), take(self.x), partition.sampling(self.sampling))


@dataclass(frozen=True)
class Nuisances:
    """All that one split has learnt: its folds, and the networks for θ(W) and for Λ(W)⁻¹."""

    partition: Partition
    theta: ThetaNetworks
    inverse: InverseNetworks


@dataclass(frozen=True)
class HeldOut:
    """The out-of-fold θ̂ on a split's `units`, and the likelihood's derivatives there.

    `u` (r, n) is `theta` (p, n) in whitened coordinates, and the `scores` (n, r) are in them too.
    The `information` is the expected one. The units' likelihood is that around θ̂, in which the
    effects of any `absorbed` factors (F, n) are held at their best values.
    """

    units: Units
    partition: Partition
    networks: ThetaNetworks
    u: Tensor
    theta: Tensor
    scores: Tensor
    information: Information
    absorbed: Tensor | None

    @classmethod
    def of(cls, pieces: Units, partition: Partition, networks: ThetaNetworks) -> HeldOut:
        """Evaluate the `networks` on the `pieces` of the partition that they were trained on."""
        u = networks.u(partition.folds.out_of_fold(networks.stack, pieces.x))
        theta = networks.coordinates.theta(u)
        likelihood, absorbed = pieces.likelihood.around(theta), pieces.likelihood.absorbed
        scores = likelihood.score_obs(theta).T @ networks.coordinates.axes
        information = likelihood.expected_information(theta)
        pieces = replace(pieces, likelihood=likelihood)
        return cls(pieces, partition, networks, u, theta, scores, information, absorbed)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def coordinates(self) -> Coordinates:
        return self.networks.coordinates
