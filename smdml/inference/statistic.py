"""Estimates from one fit, held so that any set of them has a joint covariance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class Statistic:
    """q numbers, their values before debiasing, and a `root` (q, r) of their covariance.

    The r columns stand for the same sources of noise in every estimate of a fit. `lost` (q,) marks
    the numbers that have no valid interval, if there are any. The first columns are
    `subtracted` where clusters overlap, so that no pair of rows counts twice.
    """

    value: Tensor
    plugin: Tensor
    root: Tensor
    lost: Tensor | None = None
    subtracted: int = 0

    @property
    def sound(self) -> Tensor:
        """The numbers that are not lost."""
        return torch.ones_like(self.value, dtype=torch.bool) if self.lost is None else ~self.lost

    @property
    def covariance(self) -> Tensor:
        if not self.subtracted:
            return self.root @ self.root.T
        less, root = self.root.tensor_split([self.subtracted], 1)
        return _positive(root @ root.T - less @ less.T, self.variance)

    @property
    def variance(self) -> Tensor:
        """Where overlapping clusters leave a negative variance, nothing is subtracted from it."""
        less, total = (
            part.square().sum(1) for part in self.root.tensor_split([self.subtracted], 1)
        )
        return torch.where(total > less, total - less, total)

    @property
    def error(self) -> Tensor:
        """The standard errors; infinite for a number that is lost."""
        return self.variance.sqrt().where(self.sound, torch.inf)

    @classmethod
    def join(cls, parts: Sequence[Statistic]) -> Statistic:
        """Stack estimates of one fit."""
        # Estimates that different releases made from one saved fit differ in their last columns.
        width = max(part.root.shape[1] for part in parts)
        roots = (pad(part.root, (0, width - part.root.shape[1])) for part in parts)
        fields = ((p.value, p.plugin, root, ~p.sound) for p, root in zip(parts, roots, strict=True))
        value, plugin, root, lost = map(torch.cat, zip(*fields, strict=True))
        return cls(value, plugin, root, lost, parts[0].subtracted)

    def __getitem__(self, which: slice | Tensor | list[int]) -> Statistic:
        parts = self.value[which], self.plugin[which], self.root[which], ~self.sound[which]
        return Statistic(*parts, self.subtracted)

    def compressed(self) -> Statistic:
        """Return the estimates with a root of the same covariance, and few columns."""
        parts = self.root.tensor_split([self.subtracted], 1)
        less, root = (torch.linalg.qr(part.T, mode="r").R.T for part in parts)
        return replace(self, root=torch.cat([less, root], 1), subtracted=less.shape[1])

    def map(self, function: Callable[[Tensor], Tensor]) -> Statistic:
        """Return a smooth function, (q,) → (k,), of the estimates, by the delta method."""
        jacobian = torch.autograd.functional.jacobian(function, self.value)
        lost = (jacobian[:, ~self.sound] != 0).any(1)
        parts = function(self.value), function(self.plugin), jacobian @ self.root
        return Statistic(*parts, lost, self.subtracted)


def _positive(covariance: Tensor, variances: Tensor) -> Tensor:
    """Return the matrix with these `variances`, and its negative eigenvalues taken out."""
    scale = variances.sqrt().clamp_min(1e-150)
    values, vectors = torch.linalg.eigh((covariance / scale / scale[:, None]).fill_diagonal_(1))
    root = vectors * values.clamp_min(0).sqrt()
    root = root * (variances.sqrt() / root.norm(dim=1))[:, None]
    return root @ root.T
