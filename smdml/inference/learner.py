"""Learn θ(W) again, on one-way folds, from each row's influence value.

That value is θ(W) plus noise, whatever the error in the fit's own networks. So the learner can
attend to the parameters that a decision needs, and need not learn the confounding once more. This
is Kennedy's (2023) doubly robust learner, for any likelihood.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from smdml.inference.debiased import DebiasedFit
from smdml.inference.partition import Partition
from smdml.inference.signals import Signals
from smdml.network.scaling import Scaling, Step
from smdml.network.screening import screened_rows
from smdml.network.settings import Network
from smdml.network.shapes import Shapes, Sums
from smdml.network.stack import Stack
from smdml.network.training import Trainer
from smdml.numerics import inverse_root, join_chunks, own_threads, take_rows
from smdml.tuning import Tuning

#: The shapes are fitted on as many rows as give so many values. The networks see all the rows.
_SHAPE_VALUES = 2**24


@dataclass(frozen=True)
class Learner:
    """Each fold's `sums` of shapes and its network in the `stack`, whose outputs have a `scale`.

    Mixed in the `shares` (K, q, 1) that the sums get, they give q outputs. Those move θ from the
    fit's coefficients along the `axes` (p, q).
    """

    scaling: Scaling
    sums: Sums
    stack: Stack
    scale: float
    shares: Tensor
    axes: Tensor

    @classmethod
    def train(
        cls, fit: DebiasedFit, w: Tensor, needed: Tensor, partition: Partition, settings: Network
    ) -> Learner:
        """Learn the parameters that are `needed` (p,), on the `partition`'s one-way folds."""
        assert fit.working is not None
        tuning, folds, scaling = fit.working.tuning, partition.folds, fit.predictor.scaling
        # The fit chose its steps with all the outcomes, so a false one would pass for a finding.
        kept = tuple(own for own in scaling.expansions if not isinstance(own, Step))
        scaling, sampling = replace(scaling, expansions=kept), partition.sampling(fit.sampling)
        axes, y, precision = _outcomes(fit, needed)
        stride = 1 + len(fit.likelihood) // screened_rows(len(w), len(y), tuning.partners)
        signals = Signals.tamed((y * precision)[:, ::stride], stride)
        x, y, precision = (partition.take(own).float() for own in (scaling(w), y, precision))
        irrelevance = signals.irrelevance(x, partition, sampling, tuning)
        stack = _networks(x, irrelevance, y, precision, partition, settings, tuning)

        shapes = Shapes.of(x)
        width = len(shapes.inputs) + folds.count * len(y) * tuning.single_effects[0] ** 2
        some = slice(None, None, 1 + x.shape[1] * width // _SHAPE_VALUES)
        x, y, precision, sampling = x[:, some], y[:, some], precision[:, some], sampling[some]
        weights = torch.stack([*folds.trains_on(some)])[:, None] * precision * sampling.weights
        weights = (weights / weights.sum(2, keepdim=True).clamp_min(1e-300)).float()
        noise = sampling.noise((y * precision.sqrt()).double(), x)
        sums = Sums.fit(shapes, x, y.repeat(folds.count, 1), weights.flatten(0, 1), noise, tuning)
        rivals = tuning.output_scale * stack.each(x), sums(x).view_as(weights)
        shares = _shares(*rivals, y, weights, noise, tuning)
        return cls(scaling, sums, stack, tuning.output_scale, shares, axes)

    @own_threads()
    def __call__(self, w: Tensor, folds: Tensor | None = None) -> Tensor:
        """Return the move (p, n) at `w` (d, n): that of each row's fold, or the mean of all."""
        x = self.scaling(w)

        def outputs(rows: slice) -> Tensor:
            networks = self.scale * self.stack.each(x[:, rows])
            each = networks.lerp(self.sums(x[:, rows]).view_as(networks), self.shares)
            return (
                each.mean(0)
                if folds is None
                else each.take_along_dim(folds[None, None, rows], 0)[0]
            )

        width = len(self.sums.shapes.inputs) + self.sums.products.numel()
        return self.axes @ join_chunks(outputs, x.shape[1], width // 2).double()


def _outcomes(fit: DebiasedFit, needed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the axes (p, q), the influence values (q, n) along them, and each one's precision.

    The axes make the noise uncorrelated and of size one. Where overlap is poor, precision is low.
    """
    assert fit.working is not None
    emphasis = fit.likelihood.emphasis
    shares = 1.0 if emphasis is None else emphasis / fit.sampling.mean(emphasis)
    coordinates = fit.predictor.networks[0].coordinates
    own = coordinates.axes[needed, : coordinates.varying]
    axes = own.new_zeros(len(needed), len(own))
    axes[needed] = inverse_root(torch.cholesky_inverse(torch.linalg.cholesky(own @ own.T)))
    whiten = axes.new_zeros(axes.T.shape)
    whiten[:, needed] = torch.linalg.inv(axes[needed])
    y = whiten[:, needed] @ fit.influence[needed] / shares
    precision = fit.working.overlap(whiten) * shares
    precision = precision / fit.sampling.mean(precision)[:, None]
    spread = fit.sampling.mean(precision * y.square()).sqrt().clamp_min(1e-12)[:, None]
    return axes * spread.T, y / spread, precision


def _shares(
    networks: Tensor, sums: Tensor, y: Tensor, weights: Tensor, noise: Tensor, tuning: Tuning
) -> Tensor:
    """Return the share (K, q, 1) of the `sums` in the mix that fits best, drawn towards a half."""
    gap, left = sums - networks, y - (sums + networks) / 2
    prior = ((weights * left).square() @ noise) / tuning.mixing_spread**2
    lean = (weights * gap * left).sum(2) / ((weights * gap.square()).sum(2) + prior + 1e-30)
    return (0.5 + lean).clamp(0, 1)[..., None]


def _networks(
    x: Tensor,
    irrelevance: Tensor,
    y: Tensor,
    precision: Tensor,
    partition: Partition,
    settings: Network,
    tuning: Tuning,
) -> Stack:
    """Train each fold's network on `y` (q, m), for a time that is fixed in advance."""
    weights, folds, size = partition.weights, partition.folds, float(partition.weights.sum())
    # The lasso is set for networks that train on the share of the rows that the fit's own do.
    seen = size * (folds.count // 2 / folds.count) / (1 - 2 / tuning.folds)
    generator = torch.Generator().manual_seed(partition.seed)
    given = x, irrelevance, (weights / weights.mean()).float(), seen, folds, generator
    trainer = Trainer(*given, lambda: None, tuning)

    def loss(outputs: Tensor, rows: Tensor) -> Tensor:
        errors = tuning.output_scale * outputs - take_rows(y, rows)
        return (take_rows(precision, rows) * errors.square()).sum(0) / 2

    checks, power = tuning.decision_checks
    course = trainer.course(loss, len(precision), settings)
    return next(islice(course, round(checks * (size / 4000) ** power), None))
