"""What a fit offers, with W or without."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.inference.estimate import Estimate
from smdml.inference.sampling import Sampling
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Optimum
from smdml.likelihood.quantity import Target
from smdml.numerics import inverse_root


@dataclass(frozen=True)
class Fit(ABC):
    """A fitted likelihood.

    Attributes
    ----------
    optimum
        The classical estimate, which a fit with W starts from.
    coefficients
        θ, or with W the debiased E[θ(W)].
    llf
        The weighted log-likelihood; with W, out of fold.
    """

    likelihood: Likelihood
    constraints: Constraints
    sampling: Sampling
    optimum: Optimum
    coefficients: Estimate
    llf: float

    @property
    @abstractmethod
    def theta(self) -> Tensor:
        """Each row's θ, shape (p, n); with W, out of fold."""

    @property
    @abstractmethod
    def influence(self) -> Tensor:
        """Each row's influence on the coefficients, shape (p, n), with weighted mean zero."""

    @abstractmethod
    def average(self, f: Target, basis: Tensor | None = None, of_w: bool = False) -> Estimate:
        """Estimate E[f], or project f on a `basis` b (k, n).

        The projection E[bb′]⁻¹ E[b f′] has k·q numbers, all of f for each row of the basis in
        turn; indicators give group means. `of_w` says that the basis is a function of W.
        """


def dual_basis(basis: Tensor | None, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Return b and E[bb′]⁻¹ b, each (k, n): the mean of the second times f projects f on b."""
    if basis is None:
        ones = torch.ones_like(sampling.weights)[None]
        return ones, ones
    gram = basis * sampling.weights @ basis.T / sampling.weights.sum()
    root = inverse_root(gram)
    return basis, root @ (root.T @ basis)
