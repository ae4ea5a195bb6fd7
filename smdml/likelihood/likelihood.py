"""What an estimator may ask of a likelihood, whatever its kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from smdml.families.base import Family
from smdml.families.tastes import Tastes
from smdml.likelihood.indices import Indices
from smdml.likelihood.information import Information
from smdml.numerics import for_batches, take_rows

Self = TypeVar("Self", bound="Likelihood")
#: loglike(theta (p, b), rows (b,)) → (b,), in float32: what the networks are trained on.
Batches = Callable[[Tensor, Tensor], Tensor]
_MANY_UNITS = 30_000


@dataclass(frozen=True)
class Edge:
    """An index that may run off to infinity, where the model becomes the simpler `limit`.

    `values` (n,) is the index, `positions` lists its parameters, and `gram` holds the mean
    products of their regressors.
    """

    values: Tensor
    positions: list[int]
    gram: np.ndarray
    limit: str


class Likelihood(ABC):
    """A weighted sum of the log-likelihoods of n units, which are rows or choices.

    Units are independent, unless `groups` ties them: each then takes a share of its group's term.
    Wherever a method takes `theta`, it is one vector (p,) or a column for each unit (p, n).
    """

    #: Each unit's weight, shape (n,).
    weights: Tensor
    #: The distribution of the outcome.
    family: Family
    #: Whether it has fixed effects that are estimated, and not conditioned out.
    estimates_effects: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self: Self, units: slice | Tensor) -> Self:
        if isinstance(units, slice) and units == slice(0, len(self)):
            return self
        return self.map(lambda tensor: take_rows(tensor, units))

    @abstractmethod
    def map(self: Self, change: Callable[[Tensor], Tensor]) -> Self:
        """Return the likelihood with `change` applied to each tensor whose last axis is units."""

    @abstractmethod
    def loglikeobs(self, theta: Tensor) -> Tensor:
        """Return each unit's unweighted log-likelihood, shape (n,)."""

    @abstractmethod
    def score_obs(self, theta: Tensor) -> Tensor:
        """Return each unit's unweighted score, shape (p, n)."""

    @abstractmethod
    def totals(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Return the weighted log-likelihood, its gradient and its Hessian, at one θ (p,)."""

    @abstractmethod
    def expected_information(self, theta: Tensor) -> Information:
        """Return each unit's information, averaged over the outcomes that it might have had."""

    @abstractmethod
    def observed_information(self, theta: Tensor) -> Information:
        """Return minus each unit's Hessian."""

    @abstractmethod
    def starting_equations(self, theta: Tensor) -> tuple[Tensor, ...]:
        """Return b (p,) and A (p, p), such that `theta` + A⁻¹b is a first guess at the maximum."""

    @abstractmethod
    def draw(self: Self, theta: Tensor, rng: np.random.Generator) -> Self:
        """Return the likelihood of the same units, with outcomes drawn from the model."""

    @abstractmethod
    def outcome(self, method: str, theta: Tensor, shift: Indices | None = None) -> Tensor:
        """Return a prediction (q, n), with the regressors moved by a `shift` from `shift_to`."""

    @abstractmethod
    def shift_to(self: Self, other: Self) -> Indices:
        """Return what must be added to these units' regressors to give those of `other`."""

    @property
    def canonical(self) -> bool:
        """Whether the observed information is the expected one."""
        return False

    @property
    def curvature(self) -> float | None:
        """If the log-likelihood is −½ c times a sum of squares that are linear in θ, that c."""
        return None

    @property
    def groups(self) -> Tensor | None:
        """The codes (n,) of units that share a term, such as one person's rows."""
        return None

    @property
    def sharing(self) -> float:
        """How many units, on average over them, have one θ and take equal shares of one term."""
        return 1.0

    @property
    def emphasis(self) -> Tensor | None:
        """Each unit's weight (n,) in an average of θ, where θ belongs to groups of unequal size."""
        return None

    @property
    def tastes(self) -> Tastes | None:
        """How θ gives the coefficients of utility, where it is not those themselves."""
        return None

    @property
    def absorbed(self) -> Tensor | None:
        """The codes (F, n) of the factors whose fixed effects are taken out."""
        return None

    def around(self, theta: Tensor) -> Likelihood:
        """Return a likelihood with the same scores near `theta`, and no nuisance left to solve for.

        Fixed effects are held at their best values there.
        """
        return self

    def with_effects(self, other: Likelihood, theta: Tensor) -> Likelihood:
        """Return `other`, which has these units with any regressors, plus their fixed effects."""
        return other

    def effects_at(self, theta: Tensor, rows: Tensor) -> Tensor:
        """Return the sum of the effects of the levels that `rows` (F, m) have in each factor."""
        raise NotImplementedError

    def batches(self, theta: Tensor, x: Tensor) -> Batches:
        """Return the log-likelihood of a batch, for networks of `x` (d, n) that start at `theta`.

        A group's rows come side by side in a batch, but it may hold only some of them.
        """
        if len(self) < _MANY_UNITS:
            single = self.map(for_batches)
            return lambda theta, rows: single[rows].loglikeobs(theta)
        # With all that a unit holds side by side, a batch takes one trip to memory for each.
        held: list[Tensor] = []

        def flattened(tensor: Tensor) -> Tensor:
            held.append(tensor.float().reshape(-1, len(self)).T)
            return tensor

        self.map(flattened)
        table, sizes = torch.cat(held, 1), [own.shape[1] for own in held]
        held.clear()

        def loglike(theta: Tensor, rows: Tensor) -> Tensor:
            parts = iter(table.index_select(0, rows).T.contiguous().split_with_sizes(sizes))
            return self.map(lambda own: next(parts).view(*own.shape[:-1], len(rows))).loglikeobs(
                theta
            )

        return loglike

    def carried(self, theta: Tensor, bread: Tensor, steps: Tensor) -> Tensor:
        """Add to `steps` (p, ·) in θ what those of a first stage do to the stage after it.

        `bread` is a root of the inverse information.
        """
        return steps

    def model_root(self, theta: Tensor, bread: Tensor) -> Tensor:
        """Return a root of the estimate's covariance if the model is right, given the `bread`."""
        return bread

    def with_family(self: Self, family: Family) -> Self:
        """Return the likelihood with its family at another scale."""
        return replace(self, family=family)  # type: ignore[type-var]

    @property
    def compact(self) -> Likelihood:
        """The same function of θ, in the form that costs least. It predicts no outcomes."""
        return self

    def profiled(self: Self, theta: Tensor) -> Self:
        """Return the likelihood with any scale that is no parameter estimated at `theta`."""
        return self

    def rescaling(self: Self, before: Self) -> float | np.ndarray | None:
        """Return what `profiled` has multiplied the Hessian of `before` by, if that is known."""
        return self.curvature / before.curvature if self.curvature and before.curvature else None

    def edges(self, theta: Tensor) -> list[Edge]:
        """Return the indices that may run off to infinity without the model losing its meaning."""
        return []

    def value(self, theta: Tensor) -> float:
        """Return the weighted log-likelihood, with any scale profiled out."""
        return float(self.profiled(theta).loglikeobs(theta) @ self.weights)

    def score_and_curvature(self, theta: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        """Return each unit's score at one θ (p,), and its information times `direction` (p,)."""
        with torch.enable_grad():
            each = theta[:, None].expand(-1, len(self)).clone().requires_grad_()
            (score,) = torch.autograd.grad(self.loglikeobs(each).sum(), each, create_graph=True)
            return score.detach(), torch.autograd.grad(-(direction @ score).sum(), each)[0]
