"""One step of training: Adam, then a lasso on the weights through which the inputs enter."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from smdml.network.settings import Network
from smdml.network.stack import Stack
from smdml.tuning import Tuning


class Optimizer:
    """AdamW with Nesterov's momentum on one flat vector, so that a step is a few operations.

    torch's own takes a second to import, which is longer than a small fit. `irrelevance`
    (K, 1, d) comes from screening, and `size` is the effective number of observations. The trainer
    keeps a moving `average` of the weights here.
    """

    def __init__(
        self, start: Stack, settings: Network, irrelevance: Tensor, size: float, tuning: Tuning
    ) -> None:
        self.flat = torch.cat([weight.ravel() for weight in start.weights])
        self.stack, self.average = start.viewing(self.flat), self.flat.clone()
        pairs = zip(start.weights, start.rates, strict=True)
        self.rates = torch.cat([torch.full_like(weight.ravel(), rate) for weight, rate in pairs])
        self.pace(settings.learning_rate, settings.weight_decay)
        self.mean, self.square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self.entry_squares = start.viewing(self.square).entry
        self.steps, (self.pivot, self.power) = 0, tuning.adaptation
        unit, (relevant, irrelevant) = (
            start.rates[0] * self.rate / math.sqrt(size),
            tuning.lasso_ceilings,
        )
        self.lasso, self.group_lasso = tuning.lasso * unit, unit * tuning.group_lasso
        self.ceiling = (irrelevant * irrelevance).clamp_min(relevant)
        self.penalty = self.group_lasso * (tuning.irrelevant_multiple * irrelevance).clamp_min(1)

    def step(self, gradient: Tensor) -> None:
        """Move the weights against the flat `gradient`, which is used up."""
        self.steps += 1
        self.mean.lerp_(gradient.nan_to_num_(0, 0, 0), 0.1)
        ahead = self.mean.lerp(gradient, 0.1).mul_(self.rates)
        self.square.lerp_(gradient.square_(), 0.001)
        if (squares := self.entry_squares) is not None:
            # One scale for all inputs, or the noise in an idle one would be blown up.
            squares.copy_(squares.mean(2, keepdim=True))
        rate = self.rate * math.sqrt(1 - 0.999**self.steps) / (1 - 0.9 ** (self.steps + 1))
        self.flat.mul_(self.shrinkage)
        self.flat.addcdiv_(ahead, self.square.clamp_min(1e-18).sqrt_(), value=-rate)
        if (entry := self.stack.entry) is not None:
            kept = (1 - self.penalty / _norms(entry)).clamp_min_(0)
            entry.mul_(kept).sub_(entry.clamp(-self.lasso, self.lasso))

    def pace(self, rate: float, decay: float) -> None:
        """Set the learning rate and the weight decay of the steps to come."""
        self.rate, self.shrinkage = rate, 1 - rate * decay * self.rates.sign()

    def adapt(self) -> None:
        """Raise the penalty on inputs whose weights have stayed small: an adaptive lasso."""
        if (entry := self.stack.viewing(self.average).entry) is not None:
            norms = _norms(entry)
            factor = (self.pivot * norms.amax(2, True) / norms) ** self.power
            self.penalty = self.group_lasso * factor.minimum(self.ceiling)


def _norms(entry: Tensor) -> Tensor:
    return (entry * entry).sum(1, keepdim=True).sqrt_().clamp_min_(1e-12)
