"""Λ(W)⁻¹, learnt directly, so that no estimate of Λ is ever inverted."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from smdml.inference.coordinates import Coordinates
from smdml.likelihood.factors import Factors, Segments
from smdml.likelihood.information import Information
from smdml.network.settings import Network
from smdml.network.stack import Stack
from smdml.network.training import Trainer
from smdml.numerics import for_batches, take_rows


@dataclass(frozen=True)
class InverseNetworks:
    """Networks for an upper triangular L(W), with LL′ = Λ(W)⁻¹ in whitened coordinates.

    L = U · diag(d), where U has a unit diagonal, minimises E[tr(L′HL) − log det LL′ | W]. Column j
    of U takes out of coordinate j what earlier ones explain: with the intercept first, it is the
    regression of T on W. The columns of constant parameters take out only the varying ones, and
    have d = 1. `entries` (2, e) lists the row and column of each entry of U that is learnt.
    The outputs times `scale` are log d, which is held within ±`limit`, and then those entries.
    """

    stack: Stack
    entries: Tensor
    scale: float
    limit: float

    @classmethod
    def train(
        cls,
        trainer: Trainer,
        information: Information,
        coordinates: Coordinates,
        absorbed: Tensor | None = None,
    ) -> InverseNetworks:
        """Learn from each unit's expected `information`, less what `absorbed` factors explain."""
        factors = information.factors(coordinates.axes, trainer.generator)
        stages = information.members(coordinates.axes)
        # With absorbed effects, each stage has one factor, and its first coordinate is g(W).
        levels = torch.stack([own[0] for own in stages])
        is_level = (torch.arange(coordinates.size).to(levels) == levels[:, None])[..., None]
        if absorbed is not None:
            factors = _less_further_effects(factors, levels, absorbed, trainer)
        factors = for_batches(factors)
        tuning = trainer.tuning
        scale, limit = tuning.output_scale, tuning.log_scale_limit
        varying = coordinates.varying
        entries = torch.cat(
            [own[_entries(int((own < varying).sum()), len(own))] for own in stages], 1
        )
        above, column = entries

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            factor = take_rows(factors, rows)
            log_scale, upper = _parts(scale * outputs, varying, limit)
            left = factor.index_add(1, column, factor.index_select(1, above) * upper)
            if varying < coordinates.size:
                log_scale = pad(log_scale, (0, 0, 0, coordinates.size - varying))
            left = left * log_scale.exp()
            if absorbed is not None:
                runs, weights = Segments.runs(absorbed[0, rows]), trainer.weights[rows]
                intercept = (factor * is_level).sum(1, keepdim=True)
                left = left.where(is_level, _within(left, intercept, runs, weights))
            return (0.5 * left.square().sum(0) - log_scale).sum(0)

        settings, stop = (
            Network(tuning.inverse_hidden),
            (tuning.inverse_gain, tuning.inverse_patience),
        )
        return cls(
            trainer.train(loss, varying + len(column), settings, *stop), entries, scale, limit
        )

    def root(self, outputs: Tensor, coordinates: Coordinates) -> Tensor:
        """Return L (b, r, r) from the networks' `outputs` (o, b)."""
        log_scale, upper = _parts(self.scale * outputs.double(), coordinates.varying, self.limit)
        root = torch.diag_embed(upper.new_ones(outputs.shape[1], coordinates.size))
        root[:, self.entries[0], self.entries[1]] = upper.T
        root[:, :, : coordinates.varying] *= log_scale.exp().T[:, None]
        return root


def _within(columns: Tensor, intercept: Tensor, groups: Segments, weights: Tensor) -> Tensor:
    """Take each group's effect out of the `columns` (s, r, b) of each stage.

    An effect acts as the `intercept` (s, 1, b) does, whose own column is left with nothing.
    """
    pulled = weights * intercept
    effects = groups.sums(pulled * columns) / groups.sums(pulled * intercept).add(1e-12)
    return columns - intercept * groups.spread(effects)


def _less_further_effects(
    factors: Tensor, levels: Tensor, absorbed: Tensor, trainer: Trainer
) -> Tensor:
    """Take the factors after the first out of the regressors, since no batch could learn them."""
    for own, level in zip(factors, levels.tolist(), strict=True):
        intercept = own[level].double().clamp_min(1e-10)
        others = own.any(1).index_fill_(0, levels, False)
        within = Factors(absorbed, trainer.weights * intercept**2)
        own[others] -= (
            intercept * within.further_effects(own[others] / intercept, trainer.x)
        ).float()
    return factors


def _parts(outputs: Tensor, varying: int, limit: float) -> tuple[Tensor, Tensor]:
    log_scale, upper = outputs.split_with_sizes([varying, len(outputs) - varying])
    return log_scale.clamp(-limit, limit), upper


def _entries(varying: int, size: int) -> Tensor:
    """List U's entries; of too many, those nearest the first row or the last column.

    The first row holds the regressions on the intercept, and the last columns those of a choice
    model's attributes on its constants.
    """
    entries = torch.triu_indices(varying, size, 1)
    distance = torch.minimum(entries[0], size - 1 - entries[1])
    return entries[:, distance.argsort(stable=True)[: max(3 * size, 66)]]
