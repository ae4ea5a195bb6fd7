"""The correction of any target: ψ = f(θ̂) + α′g, with α(W) = Λ(W)⁻¹ E[∂f/∂θ | W]."""

from __future__ import annotations

import torch
from torch import Tensor

from smdml.inference.balance import Matrices
from smdml.inference.split import Split
from smdml.likelihood.quantity import Target, target_gradient
from smdml.numerics import COSTLY_VALUES, cached_rows, join_chunks, sum_chunks

_REGRESSION_PENALTY = 10.0


def corrected(split: Split, f: Target, dual: Tensor, of_w: bool) -> tuple[Tensor, Tensor]:
    """Return three terms (3, k·q, n) for `dual` (k, n) times f: itself, α′g and the remainder.

    With them comes the root of the doubt that `Balance` leaves. `of_w` says that `dual` is a
    function of W.
    """
    n, source, coordinates = len(split.likelihood), split.partition.source, split.coordinates
    dual = split.partition.take(dual).T
    width = len(f(split.theta[:, :1], source(slice(0, 1)))) * coordinates.size

    def whitened(rows: slice) -> Tensor:
        gradient = target_gradient(f, split.theta[:, rows], source(rows))[1]
        return (coordinates.axes.T @ gradient).permute(2, 1, 0)

    def times_dual(matrices: Matrices) -> Matrices:
        return lambda rows: (matrices(rows)[:, :, None] * dual[rows, None, :, None]).flatten(2)

    own = cached_rows(whitened, n, width, COSTLY_VALUES)
    # Smoothed even where it is a function of θ̂ alone: it would carry θ̂'s noise into α.
    given_w = times_dual(_given_w(split, own)) if of_w else _given_w(split, times_dual(own))

    def first_alpha(rows: slice) -> Tensor:
        root = split.root(rows)[:, :, : coordinates.varying]
        return root @ (root.mT @ given_w(rows))

    width *= dual.shape[1]
    alpha = cached_rows(first_alpha, n, width)
    expected, *observed = split.balances
    alpha, doubt = expected(alpha, times_dual(own))
    for balance in observed:
        alpha, _ = balance(alpha, times_dual(own))
    remainder, scores = split.remainder, split.scores

    def terms(rows: slice) -> Tensor:
        def value(theta: Tensor) -> Tensor:
            return (dual[rows].T[:, None] * f(theta, source(rows))).flatten(0, 1)

        both = torch.stack([scores[rows], remainder.scores[rows]], 1)
        first, second = (both @ alpha(rows)).permute(1, 2, 0)
        return torch.stack([value(split.theta[:, rows]), first, second + remainder(value, rows)])

    return join_chunks(terms, n, width), doubt


def _given_w(split: Split, matrices: Matrices) -> Matrices:
    """Return the mean of `matrices` given W, by ridge regression on the features."""
    features, weights = split.features, split.partition.weights
    shape = matrices(slice(0, 1)).shape[1:]

    def moments(rows: slice) -> tuple[Tensor, ...]:
        phi = features[rows].double()
        weighted = phi.T * weights[rows]
        return weighted @ phi, weighted @ matrices(rows).flatten(1)

    gram, cross = sum_chunks(moments, len(weights), shape.numel() + features.shape[1])
    gram.diagonal().add_(_REGRESSION_PENALTY)
    slopes = torch.linalg.solve(gram, cross)
    return lambda rows: (features[rows].double() @ slopes).view(-1, *shape)
