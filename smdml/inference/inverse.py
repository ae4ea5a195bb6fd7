"""Λ(W)⁻¹, learnt directly, so that no estimate of Λ is ever inverted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from smdml.inference.coordinates import Coordinates
from smdml.likelihood.likelihood import Likelihood
from smdml.network.settings import Network
from smdml.network.stack import Stack
from smdml.network.training import Trainer
from smdml.numerics import for_batches, join_chunks, take_rows

_STEP = 0.35
_NETWORK = Network(hidden=(20, 10))
#: Balancing takes up the last, small errors in Λ, so training need not wait for them.
_GAIN, _PATIENCE = 6.0, 5
#: The information of more indices than the first is sketched to the rank of the second.
_MOST_INDICES, _RANK = 6, 3
_LOG_SCALE_LIMIT = 4.0


@dataclass(frozen=True)
class InverseNetworks:
    """Networks for an upper triangular L(W), with LL′ = Λ(W)⁻¹ in whitened coordinates.

    L = U · diag(d), where U has a unit diagonal, minimises E[tr(L′HL) − log det LL′ | W]. Column j
    of U takes out of coordinate j what earlier ones explain: with the intercept first, it is the
    regression of T on W. The columns of constant parameters take out only the varying ones, and
    have d = 1. `entries` (2, e) lists the row and column of each entry of U that is learnt.
    """

    stack: Stack
    entries: Tensor

    @classmethod
    def train(
        cls,
        trainer: Trainer,
        likelihood: Likelihood,
        coordinates: Coordinates,
        information: Callable[[slice], Tensor],
    ) -> InverseNetworks:
        """Learn from each row's `information` in the indices, (m, m, b)."""
        factors = _factors(likelihood, coordinates, information, trainer.generator)
        varying = coordinates.varying
        entries = _entries(varying, coordinates.size).to(factors.device)
        above, column = entries

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            factor = take_rows(factors, rows)
            log_scale, upper = _parts(outputs, varying)
            left = factor.index_add(1, column, factor.index_select(1, above) * upper)
            if varying < coordinates.size:
                log_scale = pad(log_scale, (0, 0, 0, coordinates.size - varying))
            return (0.5 * (left * log_scale.exp()).square().sum(0) - log_scale).sum(0)

        return cls(trainer.train(loss, varying + len(column), _NETWORK, _GAIN, _PATIENCE), entries)

    def variation(self, trainer: Trainer) -> float:
        """Return how far L moves with W: the root of its entries' summed variances."""
        outputs = trainer.folds.unseen(trainer.x, trainer.checked_rows(self.entries.shape[1]))(
            self.stack
        )
        return _STEP * float(outputs.var(1).sum().sqrt())

    def root(self, outputs: Tensor, coordinates: Coordinates) -> Tensor:
        """Return L (b, r, r) from the networks' `outputs` (o, b)."""
        log_scale, upper = _parts(outputs.double(), coordinates.varying)
        root = torch.diag_embed(upper.new_ones(outputs.shape[1], coordinates.size))
        root[:, self.entries[0], self.entries[1]] = upper.T
        root[:, :, : coordinates.varying] *= log_scale.exp().T[:, None]
        return root


def _parts(outputs: Tensor, varying: int) -> tuple[Tensor, Tensor]:
    log_scale, upper = (_STEP * outputs).split_with_sizes([varying, len(outputs) - varying])
    return log_scale.clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT), upper


def _entries(varying: int, size: int) -> Tensor:
    """List U's entries; of too many, those nearest the first row or the last column.

    The first row holds the regressions on the intercept, and the last columns those of a choice
    model's attributes on its constants.
    """
    entries = torch.triu_indices(varying, size, 1)
    distance = torch.minimum(entries[0], size - 1 - entries[1])
    return entries[:, distance.argsort(stable=True)[: max(3 * size, 66)]]


def _factors(
    likelihood: Likelihood,
    coordinates: Coordinates,
    information: Callable[[slice], Tensor],
    generator: torch.Generator,
) -> Tensor:
    """Return R (rank, r, n) in float32, with R′R each row's whitened information, or a sketch."""
    indices = len(information(slice(0, 1)))
    shape = (len(likelihood), indices if indices > _MOST_INDICES else 0, _RANK)
    coins = torch.randint(2, shape, generator=generator, device=generator.device, dtype=torch.int8)

    def factors(rows: slice) -> Tensor:
        h = information(rows).permute(2, 0, 1)
        diagonal = h.diagonal(0, 1, 2)
        jitter = 1e-9 * diagonal + 1e-13 * diagonal.abs().mean(0) + 1e-200
        lower = torch.linalg.cholesky_ex(h + torch.diag_embed(jitter))[0].nan_to_num(0, 0, 0)
        if indices > _MOST_INDICES:
            lower = lower @ (2.0 * coins[rows] - 1).to(lower) / _RANK**0.5
        pulled = likelihood[rows].indices.pullback(lower.permute(2, 1, 0))
        return (coordinates.axes.T @ pulled).float()

    found = join_chunks(factors, len(likelihood), indices * likelihood.indices.width)
    # Only differences in utility matter, so a choice's last factor is nil.
    return for_batches(found[found.square().mean((1, 2)) > 1e-6])
