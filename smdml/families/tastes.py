"""How the parameters give the coefficients of utility: random, or as willingness to pay."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.families.choice import LogitChoice

#: A matrix of correlations is drawn towards the identity until no eigenvalue is below this.
LEAST_EIGENVALUE = 1e-6
#: The logarithm of a lognormal taste stops here, short of overflow in float32.
_MOST_LOG = 30.0


@dataclass(frozen=True)
class Tastes:
    """The K coefficients that have these `names`, as functions of θ and of standard normal ξ.

    θ holds K means, a spread for each of the D `random` positions and, if they are `correlated`,
    the correlation of each pair. The *latent* tastes are z = mean + Lξ. A *taste* is z where its
    entry in `signs` is 0, and otherwise that sign times exp(z). The tastes are the *coefficients*,
    unless a `price` is given: each other coefficient is then −taste[price] · taste.

    If `triangular`, the spreads and correlations in θ give way to L's diagonal and its other
    entries, which have no limits. People come first here: θ is (b, p), and draws are (b, K, R).
    """

    names: tuple[str, ...]
    random: tuple[int, ...] = ()
    signs: tuple[int, ...] = ()
    correlated: bool = False
    price: int | None = None
    triangular: bool = False

    @property
    def spreads(self) -> slice:
        """The positions of the spreads in θ. The correlations follow them."""
        return slice(len(self.names), len(self.names) + len(self.random))

    @property
    def pairs(self) -> Tensor:
        """The two random tastes (2, c) of each correlation, counted from 0 to D − 1."""
        size = len(self.random) if self.correlated else 0
        return torch.triu_indices(size, size, 1)

    @property
    def labels(self) -> list[str]:
        """The name of each taste."""
        own = enumerate(self.names)
        return [name if self.price in (None, k) else f"wtp[{name}]" for k, name in own]

    def sign(self, k: int) -> int:
        """Return the sign of taste k if it is lognormal, and otherwise 0."""
        return self.signs[self.random.index(k)] if k in self.random else 0

    def correlations(self, theta: Tensor) -> Tensor:
        """Return the matrices (b, D, D) that θ states, which may not be positive definite."""
        lower = self._lower(theta)
        return lower + lower.mT + torch.eye(len(self.random)).to(theta)

    def factor(self, theta: Tensor) -> Tensor:
        """Return L (b, D, D), with LL′ the covariance of the random latent tastes."""
        spreads = theta[:, self.spreads]
        if not self.correlated:
            return spreads.diag_embed()
        if self.triangular:
            return spreads.diag_embed() + self._lower(theta)
        matrices, identity = self.correlations(theta), torch.eye(len(self.random)).to(theta)
        if torch.linalg.cholesky_ex(matrices.detach() - LEAST_EIGENVALUE * identity)[1].any():
            least = torch.linalg.eigvalsh(matrices.detach().nan_to_num())[:, :1, None]
            lift = (LEAST_EIGENVALUE - least).clamp_min(0)
            matrices = (matrices + lift * identity) / (1 + lift)
        return spreads[:, :, None] * torch.linalg.cholesky_ex(matrices)[0]

    def loadings(self, theta: Tensor) -> Tensor:
        """Return L with a row for every taste, (b, K, D)."""
        return self._placement.to(theta) @ self.factor(theta)

    def means(self, theta: Tensor) -> Tensor:
        """Return the means of the latent tastes, (b, K, 1)."""
        return theta[:, : len(self.names), None]

    def values(self, latent: Tensor) -> Tensor:
        """Return the tastes, given the `latent` ones."""
        if not any(self.signs):
            return latent
        rows = zip(map(self.sign, range(len(self.names))), latent.unbind(1), strict=True)
        return torch.stack([s * z.clamp_max(_MOST_LOG).exp() if s else z for s, z in rows], 1)

    def coefficients(self, latent: Tensor) -> Tensor:
        """Return the coefficients of utility, given the `latent` tastes."""
        values = self.values(latent)
        if self.price is None:
            return values
        return values[:, self.price, None] * torch.where(
            self._is_price.to(values.device), 1, -values
        )

    def slopes(self, latent: Tensor) -> Tensor:
        """Return the coefficients' derivatives (b, K, D) in the random `latent` (b, K, 1)."""
        values, signs = self.values(latent), [*map(self.sign, range(len(self.names)))]
        own = values.where(latent.new_tensor(signs)[:, None] != 0, 1) * self._placement.to(latent)
        if self.price is None:
            return own
        product = values[:, self.price, None] * own + values * own[:, self.price, None]
        return torch.where(self._is_price.to(own.device), own, -product)

    def moments(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return each taste's mean and variance, (b, K)."""
        variances = self.loadings(theta).square().sum(2, keepdim=True)
        logged = theta.new_tensor([*map(self.sign, range(len(self.names)))])[:, None] != 0
        of_logs = variances * logged
        means = self.values(self.means(theta) + of_logs / 2)
        return means[..., 0], torch.where(logged, means.square() * of_logs.expm1(), variances)[
            ..., 0
        ]

    def mean_product(self, theta: Tensor, k: int, power: int) -> Tensor:
        """Return the mean (b, K) of each taste times taste k to the `power`, which is 1 or −1.

        A lognormal factor shifts the other tastes' latent means by their covariance with its
        logarithm. A normal one, whose power must be 1, adds that covariance (Stein's lemma).
        """
        loadings, size = self.loadings(theta), len(self.names)
        covariances = (loadings * loadings[:, k, None]).sum(2)
        if sign := self.sign(k):
            shifted = torch.cat([theta[:, :size] + power * covariances, theta[:, size:]], 1)
            scale = sign * (power * theta[:, k] + covariances[:, k] / 2).exp()
            return scale[:, None] * self.moments(shifted)[0]
        means = self.moments(theta)[0]
        logged = theta.new_tensor([*map(self.sign, range(size))]) != 0
        return means * theta[:, k, None] ** power + covariances * means.where(logged, 1)

    def mean_coefficients(self, theta: Tensor) -> Tensor:
        """Return the mean of each coefficient of utility, (b, K)."""
        means = self.moments(theta)[0]
        if self.price is None:
            return means
        return torch.where(self._is_price[:, 0], means, -self.mean_product(theta, self.price, 1))

    @property
    def _placement(self) -> Tensor:
        return torch.arange(len(self.names))[:, None] == torch.tensor(self.random)

    @property
    def _is_price(self) -> Tensor:
        return torch.tensor([[k == self.price] for k in range(len(self.names))])

    def _lower(self, theta: Tensor) -> Tensor:
        size, (first, second) = len(self.random), self.pairs.to(theta.device)
        flat = theta.new_zeros(len(theta), size * size)
        entries = theta[:, self.spreads.stop : self.spreads.stop + len(first)]
        return flat.index_add(1, second * size + first, entries).view(-1, size, size)


@dataclass(frozen=True)
class MixedChoice(LogitChoice):
    """The logit given a person's `tastes`, which are integrated out by so many `draws`.

    If the number is not `settled`, an estimator raises it until the estimates no longer move.
    Where the sum over the draws is `rough`, its second derivatives are mostly noise.
    """

    tastes: Tastes
    draws: int
    settled: bool = False
    rough: bool = False
