"""Several networks of one shape, run as one batch."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import silu

from smdml.network.settings import Network


@dataclass(frozen=True)
class Stack(ABC):
    """K networks. Each of the `weights` has the networks along its first axis."""

    weights: tuple[Tensor, ...]

    def __len__(self) -> int:
        return len(self.weights[0])

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Map each network's own inputs (K, d, b) to its outputs (K, o, b)."""

    def part(self, networks: slice) -> Stack:
        """Return some of the networks, sharing their weights, ready to be differentiated."""
        weights = tuple(weight[networks].detach().requires_grad_() for weight in self.weights)
        return replace(self, weights=weights)

    @property
    def entry(self) -> Tensor | None:
        """All the weights (K, ·, d) through which the inputs enter, where that is known."""
        return None

    def units(self, x: Tensor) -> Tensor:
        """Return the richest functions (K, ·, b) of the inputs that the networks have learnt."""
        return self(x)

    def sensitivity(self, x: Tensor) -> Tensor:
        """Return how far the outputs move, (d,), as each input of `x` (d, b) moves by one."""
        with torch.enable_grad():
            inputs = x.expand(len(self), -1, -1).clone().requires_grad_()
            outputs = self(inputs)
            # Random signs make one backward pass serve for all outputs.
            coins = torch.randint(2, outputs.shape, generator=torch.Generator().manual_seed(0))
            (gradient,) = torch.autograd.grad((outputs * (2 * coins - 1).to(outputs)).sum(), inputs)
        return gradient.square().mean((0, 2)).sqrt()


@dataclass(frozen=True)
class Layers(Stack):
    """SiLU layers beside a linear term.

    `weights` holds a matrix and a bias for each layer. The first matrix also carries the linear
    term, in its last rows, so that an input is selected or dropped as a whole.
    """

    def __call__(self, x: Tensor) -> Tensor:
        if len(self.weights) == 2:
            return torch.baddbmm(self.weights[1], self.weights[0], x)
        hidden, linear = self._last_layer(x)
        return torch.baddbmm(linear, self.weights[-1], hidden)

    def units(self, x: Tensor) -> Tensor:
        return self._last_layer(x)[0] if len(self.weights) > 2 else self(x)

    def _last_layer(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last hidden units (K, h, b) and the linear term (K, o, b)."""
        outputs = self.weights[-1].shape[1]
        sizes = [self.weights[0].shape[1] - outputs, outputs]
        matrices, biases = (weight.split_with_sizes(sizes, 1) for weight in self.weights[:2])
        hidden, linear = (torch.baddbmm(b, m, x) for m, b in zip(matrices, biases, strict=True))
        for matrix, bias in zip(self.weights[2:-1:2], self.weights[3::2], strict=True):
            hidden = torch.baddbmm(bias, matrix, silu(hidden))
        return silu(hidden), linear

    @property
    def entry(self) -> Tensor:
        return self.weights[0]


@dataclass(frozen=True)
class Modules(Stack):
    """Copies of the user's module, each less what it gave before training."""

    module: torch.nn.Module
    initial: tuple[Tensor, ...]

    def part(self, networks: slice) -> Stack:
        initial = tuple(weight[networks] for weight in self.initial)
        return Modules(super().part(networks).weights, self.module, initial)

    def __call__(self, x: Tensor) -> Tensor:
        names = [name for name, _ in self.module.named_parameters()]

        def run(weights: tuple[Tensor, ...], rows: Tensor) -> Tensor:
            return torch.func.functional_call(
                self.module, dict(zip(names, weights, strict=True)), rows
            )

        with _MODULE_LOCK:
            return (torch.vmap(run)(self.weights, x.mT) - torch.vmap(run)(self.initial, x.mT)).mT


#: A functional call swaps the module's parameters while it runs.
_MODULE_LOCK = threading.Lock()


def untrained(
    settings: Network, count: int, inputs: int, outputs: int, generator: torch.Generator
) -> Stack:
    """Return `count` networks whose outputs are all zero."""
    device = generator.device
    if settings.module is not None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(generator.initial_seed())
            modules = [settings.module(inputs, outputs).float().eval() for _ in range(count)]
        copies = zip(*(module.to(device).parameters() for module in modules), strict=True)
        stacked = tuple(torch.stack(same).detach() for same in copies)
        return Modules(stacked, modules[0], stacked)

    def uniform(rows: int, columns: int, fan_in: int) -> Tensor:
        values = torch.empty(count, rows, columns, dtype=torch.float32, device=device)
        return values.uniform_(-1, 1, generator=generator) / math.sqrt(fan_in)

    def zeros(rows: int, columns: int) -> Tensor:
        return torch.zeros(count, rows, columns, dtype=torch.float32, device=device)

    if not settings.hidden:
        return Layers((zeros(outputs, inputs), zeros(outputs, 1)))
    weights = []
    for before, width in pairwise((inputs, *settings.hidden)):
        weights += [uniform(width, before, before), uniform(width, 1, before)]
    # Halved, so that inputs which do not matter are soon dropped.
    weights[0] = torch.cat([weights[0] / 2, zeros(outputs, inputs)], 1)
    weights[1] = torch.cat([weights[1], zeros(outputs, 1)], 1)
    return Layers((*weights, zeros(outputs, settings.hidden[-1])))
