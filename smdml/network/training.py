"""Train the networks of all folds at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count as counting
from itertools import islice

import torch
from torch import Tensor

from smdml.network.folds import Folds
from smdml.network.optimizer import Optimizer
from smdml.network.settings import Network
from smdml.network.stack import Stack, untrained
from smdml.numerics import even_slices, map_threads
from smdml.tuning import Tuning

#: loss(outputs (o, b), rows (b,)) → (b,), unweighted, with curvature near one in each output.
Loss = Callable[[Tensor, Tensor], Tensor]

_LEAST_BATCH, _LARGEST_BATCH = 192, 2048
_BATCH_VALUES = 2**15
_HELD_OUT_ROWS, _HELD_OUT_VALUES = 50_000, 400_000
#: More work than this is cut into tasks, which fit the cache and share the threads.
_TASK_ROWS, _TASK_VALUES = 10_240, 220_000
#: From so many rows in a step, two threads gain more than they lose in waiting for Python.
_SHARED_ROWS = 6000
_MOST_CHECKS = 400
#: In a large sample, a step of all networks has at least so many rows, which keeps two threads
#: busy, and each network sees so many between checks.
_LARGE_STEP_ROWS, _CHECKED_AFTER = 12_288, 2**16


@dataclass(frozen=True)
class Trainer:
    """What training needs beside a loss.

    `x` (d, n) holds the inputs and `irrelevance` (K, 1, d) their screening. `weights` (n,) have
    mean one, and `size` is the effective number of observations. `tick` is called at each check of
    the held-out loss. Rows with the same code in `groups` come side by side in every batch.
    A `large` sample has a schedule of its own. In training, each network's outputs are added to its
    own `offsets` (K, o, n).
    """

    x: Tensor
    irrelevance: Tensor
    weights: Tensor
    size: float
    folds: Folds
    generator: torch.Generator
    tick: Callable[[], object]
    tuning: Tuning
    groups: Tensor | None = None
    large: bool = False
    offsets: Tensor | None = None

    def checked_rows(self, outputs: int) -> Tensor:
        """Return the rows whose held-out loss decides when to stop: all, or a fixed budget."""
        most = min(_HELD_OUT_ROWS, _HELD_OUT_VALUES // max(outputs, 1))
        if self.groups is not None:
            return self._in_runs()[:most]
        return torch.arange(0, n := len(self.weights), 1 + n // most, device=self.x.device)

    def batch_size(self, outputs: int) -> int:
        """Return how many rows each network sees in a step."""
        return min(self._full_batch, max(_BATCH_VALUES // outputs, _LEAST_BATCH))

    def train(
        self, loss: Loss, outputs: int, settings: Network, gain: float, patience: int
    ) -> Stack:
        """Return the networks from the time when their pooled held-out loss was least.

        Training stops once the total loss has not fallen by `gain` in `patience` checks.
        """
        held_out = self._held_out_loss(loss, outputs, self._task_rows(outputs))
        # What is left to gain biases an average by its size over √n.
        gain *= max(math.sqrt(self.size / 8000), 1) / self.size
        gain *= self.tuning.large_gain if self.large and settings.module is None else 1
        course = self.course(loss, outputs, settings)
        best = next(course)
        milestone = least = held_out(best)
        last_gain = 0
        for check, stack in zip(range(1, _MOST_CHECKS), course, strict=False):
            if (current := held_out(stack)) < least:
                best, least = stack, current
            if current < milestone - gain:
                milestone, last_gain = current, check
            if check - last_gain >= patience:
                break
        return best

    def course(self, loss: Loss, outputs: int, settings: Network) -> Iterator[Stack]:
        """Train for ever, and yield the networks before training and then at each check.

        They are a moving average of the weights, over half a pass through the rows and later over
        more, which takes out the noise of large steps.
        """
        epoch, task_rows = max(len(self.weights) // self._full_batch, 20), self._task_rows(outputs)
        start = untrained(settings, self.folds.count, len(self.x), outputs, self.generator)
        batches, tuning = self._batches(self.batch_size(outputs)), self.tuning
        shares = even_slices(len(start), max(task_rows // self.batch_size(outputs), 1))
        tasks = [
            (own, Optimizer(start.part(own), settings, self.irrelevance[own], self.size, tuning))
            for own in shares
        ]
        steps, window = min(epoch // 2, 20 + epoch // 10), epoch / 2
        if annealed := self.large and settings.module is None:
            steps = window = _CHECKED_AFTER // self._full_batch

        # The networks share nothing, so threads need to meet only at the checks.
        def run(task: tuple[slice, Optimizer], check: int, rows: list[Tensor]) -> None:
            networks, optimizer = task
            if annealed:
                rate = tuning.large_rate / (1 + optimizer.steps / tuning.halving_steps)
                optimizer.pace(
                    rate * settings.learning_rate, tuning.large_decay * settings.weight_decay
                )
            for batch in rows:
                optimizer.step(self._gradient(optimizer.stack, networks, loss, batch[networks]))
                optimizer.average.lerp_(optimizer.flat, 1 / max(window, optimizer.steps / 5.5))
            if check >= tuning.first_adaptation:
                optimizer.adapt()

        for check in counting(1):
            parts = (own.stack.viewing(own.average).weights for _, own in tasks)
            yield replace(start, weights=tuple(map(torch.cat, zip(*parts, strict=True))))
            list(map_threads(partial(run, check=check, rows=list(islice(batches, steps))), tasks))
            self.tick()

    @property
    def _full_batch(self) -> int:
        n = len(self.weights)
        if self.large:
            return max(_LARGE_STEP_ROWS // self.folds.count, _LARGEST_BATCH)
        return min(max(n // 40, _LEAST_BATCH), math.isqrt(13 * n) + _LEAST_BATCH, _LARGEST_BATCH)

    def _task_rows(self, outputs: int) -> int:
        batch, most = self.batch_size(outputs), min(_TASK_ROWS, _TASK_VALUES // outputs)
        if self.folds.count * batch >= _SHARED_ROWS:
            return min(most, math.ceil(self.folds.count / 2) * batch)
        return most

    def _gradient(self, stack: Stack, networks: slice, loss: Loss, rows: Tensor) -> Tensor:
        """Return the flat gradient of some `networks`' total loss on their own `rows` (k, b)."""
        count, own = len(rows), rows.ravel()
        x = self._by_row.index_select(0, own).view(count, -1, len(self.x)).mT
        outputs, backward = stack.differentiated(x)
        if self.offsets is not None:
            outputs = outputs + self.offsets[networks].gather(2, rows[:, None].expand_as(outputs))
        with torch.enable_grad():
            outputs = outputs.transpose(0, 1).flatten(1).requires_grad_()
            total = loss(outputs, own) @ self.weights.index_select(0, own)
        (gradient,) = torch.autograd.grad(total, outputs)
        parts = backward(gradient.view(len(gradient), count, -1).transpose(0, 1).contiguous())
        return torch.cat([part.ravel() for part in parts])

    @cached_property
    def _by_row(self) -> Tensor:
        """The inputs (n, d), from which a batch is gathered fastest."""
        return self.x.T.contiguous()

    def _batches(self, size: int) -> Iterator[Tensor]:
        """Yield rows (K, size) for ever, each network passing through its own in turn."""
        own = self.folds.training_rows()
        length = max(max(map(len, own)), 16 * size) // size * size
        # Rows beyond the cache are fetched once, if all networks take them in one order.
        while self.groups is not None or self.large:
            rows = torch.cat([self._in_runs() for _ in range(-(-length // min(map(len, own))))])
            epochs = [rows[seen][:length] for seen in self.folds.trains_on(rows)]
            yield from torch.stack(epochs).view(len(own), -1, size).transpose(0, 1).contiguous()
        while True:
            epochs = [
                torch.cat([self._shuffled(rows) for _ in range(-(-length // len(rows)))])[:length]
                for rows in own
            ]
            table = torch.stack(epochs, 1)
            # Shuffling all networks' rows as one is several times faster.
            for _ in range(8):
                yield from self._shuffled(table).view(-1, size, len(own)).mT.contiguous()

    def _in_runs(self) -> Tensor:
        """Return all the rows, in runs of one group each that come in a random order."""
        if self.groups is None:
            return self._shuffled(torch.arange(len(self.weights), device=self.x.device))
        order, starts, sizes = self._runs
        picked = self._shuffled(torch.arange(len(starts), device=order.device))
        starts, sizes = starts[picked], sizes[picked]
        shifts = (starts - sizes.cumsum(0) + sizes).repeat_interleave(sizes)
        return order[shifts + torch.arange(len(order), device=order.device)]

    @cached_property
    def _runs(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows by group, and where each run starts among them and how long it is."""
        assert self.groups is not None
        places = torch.arange(len(self.groups), device=self.groups.device)
        mixed = self._shuffled(places)
        codes, order = self.groups[mixed].sort(stable=True)
        rank = places - torch.searchsorted(codes, codes)
        starts = (rank % self.tuning.longest_run == 0).nonzero()[:, 0]
        return mixed[order], starts, starts.diff(append=places[-1:] + 1)

    def _shuffled(self, rows: Tensor) -> Tensor:
        order = torch.randperm(len(rows), generator=self.generator, device=rows.device)
        return rows.index_select(0, order)

    def _held_out_loss(self, loss: Loss, outputs: int, task_rows: int) -> Callable[[Stack], float]:
        """Return a function that gives any networks' mean loss out of fold."""
        checked = self.checked_rows(outputs)
        tasks = [checked[part] for part in even_slices(len(checked), task_rows)]
        laid_out = [(rows, self.folds.unseen(self.x, rows)) for rows in tasks]

        def total(stack: Stack, task: tuple[Tensor, Callable[[Stack], Tensor]]) -> float:
            rows, predict = task
            return float(loss(predict(stack), rows).double() @ self.weights[rows].double())

        return lambda stack: sum(map_threads(partial(total, stack), laid_out)) / len(checked)
