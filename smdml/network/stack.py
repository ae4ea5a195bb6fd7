"""Several networks of one shape, run as one batch."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import silu

from smdml.network.settings import Network
from smdml.numerics import join_chunks

#: The gradient in the outputs (K, o, b) → the gradient in each of the weights.
Backward = Callable[[Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Stack(ABC):
    """K networks. Each of the `weights` has the networks along its first axis."""

    weights: tuple[Tensor, ...]

    def __len__(self) -> int:
        return len(self.weights[0])

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Map each network's own inputs (K, d, b) to its outputs (K, o, b)."""

    def each(self, x: Tensor) -> Tensor:
        """Return every network's outputs (K, o, b) at the same inputs `x` (d, b)."""
        return self(x.expand(len(self), -1, -1))

    def together(self, x: Tensor) -> Tensor:
        """Return the mean of all the networks' outputs (o, n) at the inputs `x` (d, n)."""
        return join_chunks(lambda rows: self.each(x[:, rows]).mean(0), x.shape[1], 16 * len(self))

    def differentiated(self, x: Tensor) -> tuple[Tensor, Backward]:
        """Return the outputs, and the backward pass."""
        weights = tuple(weight.detach().requires_grad_() for weight in self.weights)
        with torch.enable_grad():
            outputs = replace(self, weights=weights)(x)
        return outputs.detach(), partial(
            torch.autograd.grad, outputs, weights, materialize_grads=True
        )

    def part(self, networks: slice | Tensor) -> Stack:
        """Return some of the networks. A slice of them shares their weights."""
        return replace(self, weights=tuple(weight[networks] for weight in self.weights))

    def viewing(self, flat: Tensor) -> Stack:
        """Return the stack whose weights share the memory of `flat`."""
        parts = flat.split([weight.numel() for weight in self.weights])
        return replace(self, weights=tuple(map(Tensor.view_as, parts, self.weights)))

    @property
    def rates(self) -> list[float]:
        """Each weight's multiple of the learning rate."""
        return [1.0] * len(self.weights)

    @property
    def entry(self) -> Tensor | None:
        """All the weights (K, ·, d) through which the inputs enter, where that is known."""
        return None

    def level(self, x: Tensor) -> None:  # noqa: B027
        """Give all the networks one mean output over the inputs `x` (d, b), if they allow it."""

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
        return self._forward(x)[0]

    def differentiated(self, x: Tensor) -> tuple[Tensor, Backward]:
        # By hand, as on tensors this small autograd's bookkeeping costs as much as the products.
        outputs, layers = self._forward(x)

        def backward(of_outputs: Tensor) -> list[Tensor]:
            found: list[Tensor] = []
            gradient = of_outputs
            # The matrices after the first, from the last back. The last has no bias.
            for matrix, (sums, units) in zip(self.weights[:1:-2], layers[::-1], strict=True):
                if found:
                    found.append(gradient.sum(2, keepdim=True))
                found.append(torch.bmm(gradient, units.mT))
                gradient = torch.ops.aten.silu_backward(torch.bmm(matrix.mT, gradient), sums)
            if layers:
                gradient = torch.cat([gradient, of_outputs], 1)
            return [torch.bmm(gradient, x.mT), gradient.sum(2, keepdim=True), *found[::-1]]

        return outputs, backward

    def _forward(self, x: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return the outputs, and each hidden layer's sums and units, (K, h, b)."""
        entry, bias, *later = self.weights
        first = torch.baddbmm(bias, entry, x)
        if not later:
            return first, []
        width = later[0].shape[2]
        sums, linear = first.split_with_sizes([width, first.shape[1] - width], 1)
        layers = [(sums, silu(sums))]
        for matrix, bias in zip(later[:-1:2], later[1::2], strict=True):
            sums = torch.baddbmm(bias, matrix, layers[-1][1])
            layers.append((sums, silu(sums)))
        return torch.baddbmm(linear, later[-1], layers[-1][1]), layers

    @property
    def rates(self) -> list[float]:
        """The first layer moves fast and the middle ones slowly.

        So a kink or a step in one input is learnt well before noise in many is.
        """
        if len(self.weights) == 2:
            return super().rates
        return [2.2, 4.5, *[0.12, 0.4] * (len(self.weights) // 2 - 1), 2.5]

    def level(self, x: Tensor) -> None:
        means = self.each(x).mean(2, keepdim=True)
        self.weights[1][:, -means.shape[1] :] += means.mean(0) - means

    @property
    def entry(self) -> Tensor:
        return self.weights[0]


@dataclass(frozen=True)
class Modules(Stack):
    """Copies of the user's module, each less what it gave before training."""

    module: torch.nn.Module
    initial: tuple[Tensor, ...]

    @property
    def rates(self) -> list[float]:
        """A frozen weight has none."""
        return [float(weight.requires_grad) for weight in self.module.parameters()]

    def part(self, networks: slice | Tensor) -> Stack:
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

    def uniform(rows: int, columns: int, bound: float) -> Tensor:
        values = torch.empty(count, rows, columns, dtype=torch.float32, device=device)
        return values.uniform_(-bound, bound, generator=generator)

    def zeros(rows: int, columns: int) -> Tensor:
        return torch.zeros(count, rows, columns, dtype=torch.float32, device=device)

    if not settings.hidden:
        return Layers((zeros(outputs, inputs), zeros(outputs, 1)))
    first = settings.hidden[0]
    weights = [
        torch.cat([uniform(first, inputs, inputs**-0.5), zeros(outputs, inputs)], 1),
        torch.cat([uniform(first, 1, 0.6), zeros(outputs, 1)], 1),
    ]
    # The middle layers start small, and so nearly linear.
    for before, width in pairwise(settings.hidden):
        weights += [uniform(width, before, 0.18 / before**0.5), uniform(width, 1, 0.06)]
    return Layers((*weights, zeros(outputs, settings.hidden[-1])))
