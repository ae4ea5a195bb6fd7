"""Learn θ(W) again, on one-way folds, from each row's influence value.

That value is θ(W) plus noise, whatever the error in the networks that it starts from. So the
learner can attend to the parameters that a decision needs, and need not learn the confounding once
more. This is Kennedy's (2023) doubly robust learner, for any likelihood.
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
from smdml.numerics import by_row, inverse_root, join_chunks, own_threads, take_rows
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
        axes, y, precision = _outcomes(fit, needed, partition)
        x, seen = partition.take(scaling(w)), torch.stack([*folds.trains_on(slice(None))])[:, None]
        pooled = (y * seen).sum(0) / seen.sum(0) * precision.sqrt()
        stride = 1 + x.shape[1] // screened_rows(len(x), len(pooled), tuning.partners)
        signals = Signals.tamed((pooled * precision.sqrt())[:, ::stride].double(), stride)
        whole = replace(partition, rows=None, shares=None)
        irrelevance = signals.irrelevance(x, whole, sampling, tuning)
        stack = _networks(x, irrelevance, y, precision, partition, settings, tuning)

        shapes = Shapes.of(x)
        width = len(shapes.inputs) + y[..., 0].numel() * tuning.single_effects[0] ** 2
        some = slice(None, None, 1 + x.shape[1] * width // _SHAPE_VALUES)
        x, y, weights = x[:, some], y[..., some], (seen * precision * sampling.weights)[..., some]
        weights = (weights / weights.sum(2, keepdim=True).clamp_min(1e-300)).float()
        noise = sampling[some].noise(pooled[:, some].double(), x)
        sums = Sums.fit(shapes, x, y.flatten(0, 1), weights.flatten(0, 1), noise, tuning)
        rivals = tuning.output_scale * stack.each(x), sums(x).view_as(y)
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


def _outcomes(fit: DebiasedFit, needed: Tensor, partition: Partition) -> tuple[Tensor, ...]:
    """Return axes (p, q), each fold's influence values (K, q, m) along them, and their precision.

    The axes make the noise uncorrelated and of size one. Where overlap is poor, precision is low.
    There, and in short panels, a value keeps part of the θ̂ that it starts from. So a fold's values
    start from the networks that did not see that fold.
    """
    assert fit.working is not None
    correction, emphasis = fit.working.corrections[0], fit.likelihood.emphasis
    held_out, coordinates = correction.held_out, correction.held_out.coordinates
    own = coordinates.axes[needed, : coordinates.varying]
    axes = own.new_zeros(len(needed), len(own))
    axes[needed] = inverse_root(torch.cholesky_inverse(torch.linalg.cholesky(own @ own.T)))
    along = axes.new_zeros(axes.T.shape)
    along[:, needed] = torch.linalg.inv(axes[needed])
    alpha = correction.alpha(lambda theta, rows: along @ theta, emphasis)
    people = 1.0 if emphasis is None else partition.take(emphasis)
    likelihood, networks = fit.working.units.pieces(partition).likelihood, held_out.networks

    def values(fold: int) -> Tensor:
        theta = networks.leaving_out(fold, held_out.partition.folds).predict(held_out.units.x)
        scores = (likelihood.score_obs(theta).T @ coordinates.axes) * correction.shares[:, None]
        steps = join_chunks(
            lambda r: by_row(scores[r, None], alpha(r))[:, 0].T, len(scores), axes.numel()
        )
        return (along @ (theta - fit.coefficients.value[:, None]) + steps / people).float()

    y = torch.stack([values(fold) for fold in range(partition.folds.count)])
    precision, mean = correction.overlap(along) * people, held_out.units.sampling.mean
    precision = precision / mean(precision)[:, None]
    spread = mean(precision * y.square().mean(0)).sqrt().clamp_min(1e-12)[:, None]
    return axes * spread.T, y / spread.float(), precision.float()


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
    """Train each fold's network on its own `y` (K, q, m), for a time that is fixed in advance."""
    weights, folds, size = partition.weights, partition.folds, float(partition.weights.sum())
    # The lasso is set for networks that train on the share of the rows that the fit's own do.
    seen = size / 2 * (1 - 1 / folds.count) / (1 - 2 / tuning.folds)
    generator = torch.Generator().manual_seed(partition.seed)
    given = x, irrelevance, (weights / weights.mean()).float(), seen, folds, generator
    trainer = Trainer(*given, lambda: None, tuning, offsets=-y / tuning.output_scale)

    def loss(errors: Tensor, rows: Tensor) -> Tensor:
        return (take_rows(precision, rows) * errors.square()).sum(0) * (tuning.output_scale**2 / 2)

    checks, power = tuning.decision_checks
    course = trainer.course(loss, len(precision), settings)
    return next(islice(course, round(checks * (size / 4000) ** power), None))
