"""What every distribution provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from torch import Tensor


class Family(ABC):
    """The distribution of an outcome, given its indices.

    Rows come last. ``y`` is (c, n): the outcome, then whatever else the row brings, such as its
    limits or its choice set. ``eta`` is (m, n): the indices, which are linear in the parameters.

    A family's *outcomes* (a mean, probabilities) are further methods ``name(y, eta)`` that return
    (n,) or (q, n). They never read the outcome itself, so they serve for new data too.
    Every method must work in float32 and float64, on any device.
    """

    #: Indices that may run off to infinity, where the family becomes a simpler one.
    edge_indices: ClassVar[tuple[int, ...]] = ()
    #: That simpler family, in words.
    limit: ClassVar[str] = ""
    #: Whether the Hessian in `eta` is free of the outcome, and so is the expected one already.
    canonical: ClassVar[bool] = False
    #: Whether the outcome is a choice among those that `log_probabilities` lists. If the family is
    #: also canonical, it is the logit in their utilities.
    multinomial: ClassVar[bool] = False
    #: Whether the log-likelihood is minus a multiple of (y − η)², so that projections solve it.
    quadratic: ClassVar[bool] = False
    #: Where a scale is no parameter, ``profile(y, eta, weights)`` gives the family at its estimate.
    profile: ClassVar[Callable[..., Family] | None] = None

    @property
    def outcome_size(self) -> int:
        """How many leading rows of ``y`` hold the outcome."""
        return 1

    @property
    def curvature(self) -> float | None:
        """Minus the second derivative in the one index, if it is the same everywhere."""
        return None

    @abstractmethod
    def loglike(self, y: Tensor, eta: Tensor) -> Tensor:
        """Return each row's log-likelihood, shape (n,)."""

    @abstractmethod
    def start(self, y: Tensor) -> Tensor:
        """Return indices near which to begin the search, shape (m, n) or (m, 1)."""

    def quantile(self, y: Tensor, eta: Tensor, u: Tensor) -> Tensor:
        """Return `y` with the outcome at its quantile `u` (n,): a draw, where `u` is uniform."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw outcomes.")

    def quadrature(self, y: Tensor, eta: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return outcomes (c, n) and their probabilities (n,), for the expected information.

        This is optional. Without it the outcomes of other rows serve, reweighted by the density.
        """
        return []

    def log_probabilities(self, y: Tensor, eta: Tensor) -> Tensor:
        """Return the log of the probability of each choice (J, n), in a multinomial family."""
        raise NotImplementedError(f"{type(self).__name__} does not list its outcomes.")

    def with_borrowers(self, lenders: tuple[int, ...]) -> Family:
        """Return the family of a choice with further alternatives, each akin to its lender."""
        return self

    def linear(self, y: Tensor, eta: Tensor) -> Tensor:
        """The first index: xβ, with any offset."""
        return eta[0]
