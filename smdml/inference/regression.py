"""The mean of anything given W, by ridge regression on the features."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.inference.balance import Matrices
from smdml.numerics import sum_chunks
from smdml.tuning import Tuning


@dataclass(frozen=True)
class Regression:
    """`features` (n, F) and `weights` (n,), with the Cholesky `factor` of their penalised Gram."""

    features: Tensor
    weights: Tensor
    penalty: float
    factor: Tensor

    @classmethod
    def on(cls, features: Tensor, weights: Tensor, penalty: float) -> Regression:
        """Factor the Gram matrix, once for all targets."""
        gram = _cross(features, weights, lambda rows: features[rows].double())
        gram.diagonal().add_(penalty)
        return cls(features, weights, penalty, torch.linalg.cholesky(gram))

    def __call__(self, values: Matrices) -> Matrices:
        """Return the fitted values of each entry of `values`."""
        return self.matching(self.features, self.weights, values)

    def matching(self, features: Tensor, weights: Tensor, values: Matrices) -> Matrices:
        """Return the fit whose sums along the features are those that `values` have on any rows."""
        shape = values(slice(0, 1)).shape[1:]
        slopes = torch.cholesky_solve(_cross(features, weights, values), self.factor)
        return lambda rows: (self.features[rows].double() @ slopes).view(-1, *shape)


def rank_steps(theta: Tensor, tuning: Tuning) -> Tensor:
    """Return ±1, in float32, for lying above each of some quantiles of each row of `theta`."""
    each, total = tuning.quantiles
    count, ordered = max(min(each, total // max(len(theta), 1)), 2), theta.sort(1).values
    cuts = ordered[:, torch.arange(1, count) * (theta.shape[1] - 1) // count]
    return 2 * (theta[:, None] > cuts[..., None]).flatten(0, 1).float() - 1


def _cross(features: Tensor, weights: Tensor, values: Matrices) -> Tensor:
    def moments(rows: slice) -> tuple[Tensor]:
        return (features[rows].double().T @ (values(rows).flatten(1) * weights[rows, None]),)

    return sum_chunks(moments, len(weights), values(slice(0, 1)).numel() + features.shape[1])[0]
