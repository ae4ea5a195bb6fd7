"""Estimates from one fit, held so that any set of them has a joint covariance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """q numbers, their values before debiasing, and a `root` (q, r) of their covariance.

    The r columns stand for the same sources of noise in every estimate of a fit.
    """

    value: Tensor
    plugin: Tensor
    root: Tensor

    @property
    def covariance(self) -> Tensor:
        return self.root @ self.root.T

    @classmethod
    def join(cls, parts: Sequence[Estimate]) -> Estimate:
        """Stack estimates of one fit."""
        fields = zip(*((part.value, part.plugin, part.root) for part in parts), strict=True)
        return cls(*map(torch.cat, fields))

    def map(self, function: Callable[[Tensor], Tensor]) -> Estimate:
        """Return a smooth function, (q,) → (k,), of the estimates, by the delta method."""
        jacobian = torch.autograd.functional.jacobian(function, self.value)
        return Estimate(function(self.value), function(self.plugin), jacobian @ self.root)
