"""The choice of one among J alternatives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.numerics import LOG_ZERO


@dataclass(frozen=True)
class LogitChoice(Family):
    """Pⱼ = exp(Vⱼ) / Σₖ exp(Vₖ), over the available alternatives.

    ``y`` is (1 + J, n): the chosen alternative's number, then 1 or 0 for each one's availability.
    ``eta`` is (J, n): the utilities V.
    """

    canonical = True
    multinomial = True

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        return self.log_probabilities(y, eta).gather(0, y[:1].long()).squeeze(0)

    def start(self, y: Tensor) -> Tensor:
        return y.new_zeros(len(y) - 1, 1)

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        cumulative = self.probabilities(y, eta).cumsum(0)
        chosen = (u * cumulative[-1] >= cumulative[:-1]).sum(0, keepdim=True)
        return torch.cat([chosen.to(y.dtype), y[1:]])

    def log_probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """log Pⱼ, shape (J, n)."""
        return _offered(eta, y[1:]).log_softmax(0)

    def probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """Pⱼ, shape (J, n)."""
        return self.log_probabilities(y, eta).exp()

    def utilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """Vⱼ, shape (J, n): −inf where j is not available."""
        return eta[: len(y) - 1].masked_fill(y[1:] == 0, -torch.inf)

    def logsum(self, y: Tensor, eta: Tensor) -> Tensor:
        """The expected maximum of utility, up to a constant."""
        return _mask(eta, y[1:]).logsumexp(0)


@dataclass(frozen=True)
class NestedChoice(LogitChoice):
    """Pⱼ = P(j | g) P(g), with P(j | g) ∝ exp(Vⱼ/λ_g), P(g) ∝ exp(λ_g I_g).

    I_g = log Σₖ exp(Vₖ/λ_g) is nest g's inclusive value. `nests` lists each nest's alternatives,
    and holds every alternative once. ``eta`` is the J utilities, then a λ for each nest of
    two or more alternatives.
    """

    nests: tuple[tuple[int, ...], ...]
    canonical = False

    def start(self, y: Tensor) -> Tensor:
        lambdas = y.new_ones(sum(len(nest) > 1 for nest in self.nests), 1)
        return torch.cat([super().start(y), lambdas])

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [
            (torch.cat([torch.full_like(y[:1], j), y[1:]]), probability)
            for j, probability in enumerate(self.probabilities(y, eta))
        ]

    def with_borrowers(self, lenders: tuple[int, ...]) -> NestedChoice:
        """Each joins its lender's nest. If the lender stands alone, with no λ, so does it."""
        new = list(enumerate(lenders, sum(map(len, self.nests))))
        nests = [
            (*nest, *(j for j, lender in new if lender in nest and len(nest) > 1))
            for nest in self.nests
        ]
        return NestedChoice((*nests, *((j,) for j, lender in new if (lender,) in self.nests)))

    def levels(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return log P(j | g) (J, n), I_g (G, n) and the nests' utilities λ_g I_g (G, n)."""
        available = y[1:]
        utilities, given = eta.split([len(available), len(eta) - len(available)])
        lambdas, member = given, self._membership(eta)
        if len(given) < len(member):
            remaining, ones = iter(given), torch.ones_like(y[0])
            lambdas = torch.stack([next(remaining) if len(g) > 1 else ones for g in self.nests])
        scaled = _offered(utilities / (member.T @ lambdas), available)
        peak = torch.stack([scaled.detach()[nest].amax(0) for nest in map(list, self.nests)])
        scaled = scaled - member.T @ peak
        log_total = (member @ scaled.exp()).log()
        conditional, inclusive = scaled - member.T @ log_total, peak + log_total
        if available.all():
            return conditional, inclusive, lambdas * inclusive
        offered = member @ available
        inclusive = inclusive * (offered > 0)
        return _mask(conditional, available), inclusive, _mask(lambdas * inclusive, offered)

    def log_probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        conditional, _, upper = self.levels(y, eta)
        return conditional + self._membership(eta).T @ upper.log_softmax(0)

    def logsum(self, y: Tensor, eta: Tensor) -> Tensor:
        return self.levels(y, eta)[2].logsumexp(0)

    def nest_probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(g), shape (G, n)."""
        return self.levels(y, eta)[2].softmax(0)

    def conditional_probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """P(j | g), shape (J, n)."""
        return self.levels(y, eta)[0].exp()

    def inclusive_values(self, y: Tensor, eta: Tensor) -> Tensor:
        """I_g, shape (G, n): −inf for a nest with nothing available."""
        offered = self._membership(eta) @ y[1:]
        return self.levels(y, eta)[1].masked_fill(offered == 0, -torch.inf)

    def _membership(self, like: Tensor) -> Tensor:
        """Return (G, J), with 1 where nest g holds alternative j."""
        return like.new_tensor(_membership(self.nests))


@dataclass(frozen=True)
class NestedLevels(NestedChoice):
    """`lower` · log P(j | g) + `upper` · log P(g), for estimating one level before the other."""

    lower: float
    upper: float

    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        conditional, _, utilities = self.levels(y, eta)
        of_nest = self._membership(eta).T @ utilities.log_softmax(0)
        return (self.lower * conditional + self.upper * of_nest).gather(0, y[:1].long()).squeeze(0)


@lru_cache(16)
def _membership(nests: tuple[tuple[int, ...], ...]) -> np.ndarray:
    return np.stack([np.isin(np.arange(sum(map(len, nests))), nest) for nest in nests])


def _offered(values: Tensor, available: Tensor) -> Tensor:
    """Sink the finite `values` that are not `available`: several times faster than a mask."""
    return values.sub(available - 1, alpha=LOG_ZERO)


def _mask(values: Tensor, available: Tensor) -> Tensor:
    return values.masked_fill(available == 0, LOG_ZERO)
