"""Train the networks of all folds at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from smdml.network.folds import Folds
from smdml.network.settings import Network
from smdml.network.stack import Stack, untrained
from smdml.numerics import even_slices, map_threads, take_rows

#: loss(outputs (o, b), rows (b,)) → (b,), unweighted, with curvature near one in each output.
Loss = Callable[[Tensor, Tensor], Tensor]

_LEAST_BATCH, _LARGEST_BATCH = 192, 2048
_BATCH_VALUES = 2**15
_HELD_OUT_ROWS, _HELD_OUT_VALUES = 50_000, 400_000
#: More work than this is cut into tasks, which fit the cache and share the threads.
_TASK_ROWS, _TASK_VALUES = 10_240, 220_000
_PATIENCE, _MOST_CHECKS = 12, 400
#: The group lasso's strength, times √n.
_LASSO = 25.0


@dataclass(frozen=True)
class Trainer:
    """What training needs beside a loss.

    `x` (d, n) holds the inputs, `weights` (n,) have mean one, and `size` is the effective number
    of observations. `tick` is called at each check of the held-out loss.
    """

    x: Tensor
    weights: Tensor
    size: float
    folds: Folds
    generator: torch.Generator
    tick: Callable[[], object]

    def checked_rows(self, outputs: int) -> slice:
        """Return the rows whose held-out loss decides when to stop: all, or a fixed budget."""
        most = min(_HELD_OUT_ROWS, _HELD_OUT_VALUES // max(outputs, 1))
        return slice(None, None, 1 + len(self.weights) // most)

    def train(self, loss: Loss, outputs: int, settings: Network, gain: float = 1.0) -> Stack:
        """Return the networks from the time when their pooled held-out loss was least.

        What is checked and returned is a moving average of the weights over about one pass through
        the rows, which takes out the noise of large steps. Training stops once the total loss has
        not fallen by `gain` for a while.
        """
        n = len(self.weights)
        batch = min(max(n // 40, _LEAST_BATCH), math.isqrt(13 * n) + _LEAST_BATCH, _LARGEST_BATCH)
        horizon = max(n // batch, 20)
        batch = min(batch, max(_BATCH_VALUES // outputs, _LEAST_BATCH))
        task_rows = min(_TASK_ROWS, _TASK_VALUES // outputs)
        start = untrained(settings, self.folds.count, len(self.x), outputs, self.generator)
        adam, batches = _Adam(start, settings), self._batches(batch)
        average = adam.flat.clone()
        averaged, held_out = _viewing(start, average), self._held_out_loss(loss, outputs, task_rows)
        best, least = average.clone(), held_out(averaged)
        milestone, last_gain = least, 0
        # What is left to gain biases an average by its size over √n.
        gain *= max(math.sqrt(self.size / 8000), 1) / self.size
        base = settings.learning_rate * _LASSO / math.sqrt(self.size)
        shrinkage = average.new_tensor(base)
        for check in range(1, _MOST_CHECKS):
            for rows in islice(batches, min(horizon // 2, 20 + horizon // 10)):
                adam.step(self._gradient(adam.stack, loss, rows, task_rows))
                _shrink_inputs(adam.stack, shrinkage)
                average.lerp_(adam.flat, 1 / horizon)
            self.tick()
            if check >= 4:
                shrinkage = base * _adaptive_factor(averaged)
            if (current := held_out(averaged)) < least:
                best, least = average.clone(), current
            if current < milestone - gain:
                milestone, last_gain = current, check
            if check - last_gain >= _PATIENCE:
                break
        return _viewing(start, best)

    def _gradient(self, stack: Stack, loss: Loss, rows: Tensor, task_rows: int) -> Tensor:
        """Return the flat gradient of each network's mean loss on its own `rows` (K, b)."""

        @torch.enable_grad()
        def gradients(networks: slice) -> tuple[Tensor, ...]:
            some, own = stack.part(networks), rows[networks].ravel()
            x = take_rows(self.x, own).view(len(self.x), len(some), -1).transpose(0, 1)
            losses = loss(some(x.contiguous()).transpose(0, 1).flatten(1), own)
            mean = losses @ take_rows(self.weights, own) / rows.shape[1]
            return torch.autograd.grad(mean, some.weights, materialize_grads=True)

        parts = map_threads(gradients, even_slices(len(rows), max(task_rows // rows.shape[1], 1)))
        return torch.cat([part.ravel() for same in zip(*parts, strict=True) for part in same])

    def _batches(self, size: int) -> Iterator[Tensor]:
        """Yield rows (K, size) for ever, each network passing through its own in turn."""
        own = self.folds.training_rows()
        length = max(max(map(len, own)), 16 * size) // size * size
        while True:
            epochs = [
                torch.cat([self._shuffled(rows) for _ in range(-(-length // len(rows)))])[:length]
                for rows in own
            ]
            yield from torch.stack(epochs).view(len(own), -1, size).transpose(0, 1).contiguous()

    def _shuffled(self, rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=self.generator, device=rows.device)]

    def _held_out_loss(self, loss: Loss, outputs: int, task_rows: int) -> Callable[[Stack], float]:
        """Return a function that gives any networks' mean loss out of fold."""
        checked = torch.arange(len(self.weights), device=self.x.device)[self.checked_rows(outputs)]
        tasks = [checked[part] for part in even_slices(len(checked), task_rows)]
        laid_out = [(rows, self.folds.unseen(self.x, rows)) for rows in tasks]

        def total(stack: Stack, task: tuple[Tensor, Callable[[Stack], Tensor]]) -> float:
            rows, predict = task
            return float(loss(predict(stack), rows).double() @ self.weights[rows].double())

        return lambda stack: sum(map_threads(partial(total, stack), laid_out)) / len(checked)


class _Adam:
    """AdamW on one flat vector, so that a step is a handful of operations.

    torch's own takes a second to import, which is longer than a small fit.
    """

    def __init__(self, start: Stack, settings: Network) -> None:
        self.flat = torch.cat([weight.ravel() for weight in start.weights])
        self.stack = _viewing(start, self.flat)
        self.rate, self.decay = settings.learning_rate, settings.weight_decay
        self.mean, self.square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self.steps = 0

    def step(self, gradient: Tensor) -> None:
        gradient = gradient.nan_to_num_(0, 0, 0)
        self.steps += 1
        self.mean.lerp_(gradient, 0.1)
        self.square.lerp_(gradient.square_(), 0.001)
        rate = self.rate * math.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        self.flat.mul_(1 - self.rate * self.decay)
        self.flat.addcdiv_(self.mean, (self.square + 1e-18).sqrt_(), value=-rate)


def _viewing(stack: Stack, flat: Tensor) -> Stack:
    """Return the stack whose weights share the memory of `flat`."""
    parts = flat.split([weight.numel() for weight in stack.weights])
    views = (part.view_as(like).detach() for part, like in zip(parts, stack.weights, strict=True))
    return replace(stack, weights=tuple(views))


def _shrink_inputs(stack: Stack, amount: Tensor) -> None:
    """Take a group-lasso step: move each input's weights, as one, toward zero."""
    if stack.entry is not None:
        stack.entry.mul_((1 - amount / _norms(stack.entry)).clamp_min_(0))


def _adaptive_factor(stack: Stack) -> Tensor:
    """Press harder on inputs that have stayed small, and ease off those that matter."""
    if stack.entry is None:
        return torch.ones(())
    norms = _norms(stack.entry)
    return ((0.5 * norms.amax(2, True) / norms) ** 1.5).clamp_max(8)


def _norms(entry: Tensor) -> Tensor:
    return entry.square().sum(1, keepdim=True).add_(1e-24).sqrt_()
