"""Estimates of several fits on the same rows, with their joint covariance."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from smdml.inference.classical import ClassicalFit
from smdml.inference.fit import Fit
from smdml.inference.statistic import Statistic


@dataclass(frozen=True)
class Aligned:
    """A `statistic` whose root begins with a column for each row or cluster, whatever its fit.

    The other columns stand for noise that is one fit's own, such as its split into folds. `blocks`
    says how many belong to each fit, under that fit's mark.
    """

    statistic: Statistic
    blocks: Mapping[str, int]

    @classmethod
    def of(cls, statistic: Statistic, fit: Fit) -> Aligned:
        """Align estimates of one `fit`. Classical ones take the sandwich covariance."""
        mark = hashlib.sha256(fit.coefficients.value.numpy().tobytes()).hexdigest()[:16]
        if not isinstance(fit, ClassicalFit):
            nothing = torch.zeros_like(fit.sampling.weights)[None]
            shared = fit.sampling.statistic(nothing[:, 0], nothing).root.shape[1]
            return cls(statistic, {mark: statistic.root.shape[1] - shared})
        # A classical root is the gradient times the coefficients' root, which gives it back.
        scale = fit.coefficients.root.norm(dim=1, keepdim=True).clamp_min(1e-300)
        # Any further columns are the noise of a decision's folds.
        pooled, further = statistic.root.tensor_split([fit.coefficients.root.shape[1]], 1)
        gradient = pooled @ torch.linalg.pinv(fit.coefficients.root / scale, rtol=1e-12)
        sandwich = fit.sandwich
        root = gradient @ (sandwich.root / scale).where(scale > 1e-300, 0)
        found = replace(
            statistic, root=torch.cat([root, further], 1), subtracted=sandwich.subtracted
        )
        return cls(found, {mark: further.shape[1]})

    @classmethod
    def join(cls, parts: Sequence[Aligned]) -> Aligned:
        """Stack estimates. The noise that is one fit's own is independent of another's."""
        marks = dict.fromkeys(mark for part in parts for mark in part.blocks)
        blocks = {mark: max(part.blocks.get(mark, 0) for part in parts) for mark in marks}
        laid = [replace(part.statistic, root=part._root(blocks)) for part in parts]
        return cls(Statistic.join(laid), blocks)

    def _root(self, blocks: Mapping[str, int]) -> Tensor:
        """Return the root with room for all these `blocks`."""
        root, sizes = self.statistic.root, list(self.blocks.values())
        shared, *rest = root.split([root.shape[1] - sum(sizes), *sizes], 1)
        own = dict.fromkeys(blocks, root[:, :0]) | dict(zip(self.blocks, rest, strict=True))
        wide = [pad(own[mark], (0, size - own[mark].shape[1])) for mark, size in blocks.items()]
        return torch.cat([shared, *wide], 1)
