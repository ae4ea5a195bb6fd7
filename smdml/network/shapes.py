"""A sum of a few simple shapes, each in one input, and of their products.

On a few thousand noisy rows a network blurs a step or a kink, which this finds. It is the sum of
single effects of Wang, Sarkar, Carbonetto and Stephens (2020). Each effect is a posterior mean over
all the shapes, so an uncertain threshold becomes a slope, and where nothing is clear it is flat.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.tuning import Tuning

#: Each kind as a function of the distance from a knot, its number of knots, and its prior weight.
#: Files hold a kind's place in this list.
_KINDS: list[tuple[Callable[[Tensor], Tensor], int, float]] = [
    (lambda u: u, 1, 0.3),
    (lambda u: (u > 0).float(), 23, 0.25),
    (lambda u: u.tanh(), 5, 0.2),
    (lambda u: u.clamp_min(0), 5, 0.08),
    (lambda u: u.clamp_max(0), 5, 0.08),
    (lambda u: u.abs(), 5, 0.08),
]
_KNOT_GRID = 64


@dataclass(frozen=True)
class Shapes:
    """F functions. Each has one of the `inputs`, `knots` and `kinds` (F,), and a `prior` chance."""

    inputs: Tensor
    knots: Tensor
    kinds: Tensor
    prior: Tensor

    @classmethod
    def of(cls, x: Tensor) -> Shapes:
        """Put knots at the quantiles of `x` (d, n). A dummy needs only its straight line."""
        ordered, found = x[:, :: 1 + x.shape[1] // 10_000].sort(1).values, []
        dummy = (ordered.diff() > 0).sum(1, keepdim=True) < 2
        for kind, (_, count, weight) in enumerate(_KINDS):
            knots = ordered[:, torch.arange(1, count + 1) * ordered.shape[1] // (count + 1)]
            # Rounded, so that a saved rule holds no one's own value.
            knots = (knots * _KNOT_GRID).ceil() / _KNOT_GRID
            new = (knots.diff(prepend=knots[:, :1] - 1) > 0) & (~dummy | (kind == 0))
            inputs = new.nonzero()[:, 0]
            prior = weight / new.sum(1)[inputs]
            found.append((inputs, knots[new], torch.full_like(inputs, kind), prior))
        inputs, knots, kinds, prior = map(torch.cat, zip(*found, strict=True))
        return cls(inputs, knots, kinds, prior / inputs.bincount(prior)[inputs].float() / len(x))

    def __call__(self, x: Tensor) -> Tensor:
        """Return their values (F, n)."""
        sizes = self.kinds.bincount(minlength=len(_KINDS)).tolist()
        parts = (x[self.inputs] - self.knots[:, None]).split(sizes)
        return torch.cat([kind[0](part) for kind, part in zip(_KINDS, parts, strict=True)])


@dataclass(frozen=True)
class Sums:
    """B fitted functions, each a `level` (B,), its L effects, and their `products` (B, ·).

    An effect is its `slopes` (B, L, F) on the `shapes`, less its mean in `centres` (B, L).
    """

    shapes: Shapes
    slopes: Tensor
    centres: Tensor
    products: Tensor
    level: Tensor

    @classmethod
    def fit(
        cls, shapes: Shapes, x: Tensor, y: Tensor, weights: Tensor, noise: Tensor, tuning: Tuning
    ) -> Sums:
        """Regress each row of `y` (B, n) on the inputs `x` (d, n), with its own `weights` (B, n).

        Those sum to one. A row adds `noise` (n,) times its square to a variance.
        """
        values, level, counts = shapes(x), (weights * y).sum(1), tuning.single_effects
        given = weights, noise, tuning
        slopes = _single_effects(values, shapes.prior, y - level[:, None], counts[0], *given)
        centres = (slopes * (weights @ values.T)[:, None]).sum(2)
        effects = slopes @ values - centres[..., None]
        pairs, left = _pairs(effects), y - level[:, None] - effects.sum(1)
        prior = torch.full((pairs.shape[1],), 1 / pairs.shape[1])
        products = _single_effects(pairs, prior, left, counts[1], *given).sum(1)
        level = level - (weights * (products[:, None] @ pairs)[:, 0]).sum(1)
        return cls(shapes, slopes, centres, products, level)

    def __call__(self, x: Tensor) -> Tensor:
        """Return the functions (B, n) at the inputs `x` (d, n)."""
        effects = self.slopes @ self.shapes(x) - self.centres[..., None]
        together = (self.products[:, None] @ _pairs(effects))[:, 0]
        return self.level[:, None] + effects.sum(1) + together


def _pairs(effects: Tensor) -> Tensor:
    """Return the products (B, ·, n) of every two `effects` (B, L, n), and their squares."""
    first, second = torch.triu_indices(effects.shape[1], effects.shape[1])
    return effects[:, first] * effects[:, second]


def _single_effects(
    values: Tensor,
    prior: Tensor,
    y: Tensor,
    count: int,
    weights: Tensor,
    noise: Tensor,
    tuning: Tuning,
) -> Tensor:
    """Return the slopes (B, count, F) of so many effects, each fitted to what the others leave.

    The candidates' `values` are (F, n), or (B, F, n). `y` (B, n) is centred.
    """
    weights, left = weights[:, None], y[:, None]
    means, squares = weights @ values.mT, weights @ values.square().mT
    variances = (squares - means.square()).maximum(1e-4 * squares).clamp_min(1e-30)
    sizes = torch.tensor(tuning.effect_sizes)[:, None]
    odds = (prior * tuning.effect_odds / len(sizes)).log() - sizes.log1p() / 2
    kept = sizes / (1 + sizes)
    slopes, fitted = [torch.zeros_like(means)] * count, [torch.zeros_like(left)] * count
    for _ in range(tuning.effect_sweeps):
        variance = ((weights * left).square() @ noise)[..., None].clamp_min(1e-30)
        for k in range(count):
            left = left + fitted[k]
            alone = (weights * left) @ values.mT / variances
            evidence = odds + kept * (alone.square() * variances / variance / 2)
            total = evidence.logsumexp((1, 2), keepdim=True).logaddexp(torch.zeros(()))
            # The floor keeps out numbers so small that they slow every product.
            chances = (evidence - total).clamp_min(-25).exp()
            slopes[k] = (chances * kept).sum(1, keepdim=True) * alone
            fitted[k] = slopes[k] @ values - (slopes[k] * means).sum(2, keepdim=True)
            left = left - fitted[k]
    return torch.cat(slopes, 1)
