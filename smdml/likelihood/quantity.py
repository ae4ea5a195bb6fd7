"""A quantity that depends on θ and on the row, and its gradient."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from smdml.numerics import row_jacobian

#: f(theta, rows) → (q, b): a quantity at θ (p, b), on b of the fitted rows (a slice, or their
#: numbers). Column i may depend on θ[:, i] alone. It runs in float64, and on several threads.
Target = Callable[[Tensor, slice | Tensor], Tensor]


class Differentiated(ABC):
    """A target that has a quicker way to its gradient than autograd."""

    @abstractmethod
    def __call__(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        """Return the quantities, shape (q, b)."""

    @abstractmethod
    def gradient(self, theta: Tensor, rows: slice | Tensor, axes: Tensor) -> Tensor:
        """Return their derivatives along the `axes` (p, r), shape (b, r, q)."""


@dataclass(frozen=True)
class Table:
    """`parts`, each of as many quantities, as one target.

    A backward pass through the whole would visit every part for each quantity, so each part is
    differentiated alone.
    """

    parts: Sequence[Target]

    def __call__(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        return torch.cat([part(theta, rows) for part in self.parts])


@dataclass(frozen=True)
class Hinted:
    """A `target`, with what its correction must allow for.

    That is above all a decision that is a known function of W, however jagged. The correction
    follows it as it is, and does not smooth it.

    Attributes
    ----------
    times
        (t, n): the quantities are the target's times each of these rows in turn.
    follows
        (k, n): standardised functions of W on which the target depends, such as a price.
    curved
        Whether it may bend so much in θ that the square of θ̂'s noise adds to its variance.
    """

    target: Target
    times: Tensor | None = None
    follows: Tensor | None = None
    curved: bool = False

    def __call__(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        value = self.target(theta, rows)
        return value if self.times is None else (self.times[:, None, rows] * value).flatten(0, 1)


def parameters(positions: slice | list[int] = slice(None)) -> Target:
    """Return the target θ[positions]."""
    return lambda theta, rows: theta[positions]


def gradient_along(f: Target, theta: Tensor, rows: slice | Tensor, axes: Tensor) -> Tensor:
    """Return each row's derivatives of f along the `axes` (p, r), shape (b, r, q)."""
    if isinstance(f, Table):
        parts = [gradient_along(part, theta, rows, axes) for part in f.parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)
    if isinstance(f, Differentiated):
        return f.gradient(theta, rows, axes)
    return (axes.T @ target_gradient(f, theta, rows)[1]).permute(2, 1, 0)


def target_gradient(f: Target, theta: Tensor, rows: slice | Tensor) -> tuple[Tensor, Tensor]:
    """Return f (q, b) and each row's ∂f/∂θ (q, p, b), in as few backward passes as can be."""
    if isinstance(f, Table):
        found = (target_gradient(part, theta, rows) for part in f.parts)
        values, slopes = zip(*found, strict=True)
        return torch.cat(values), torch.cat(slopes)
    if isinstance(f, Differentiated):
        axes = torch.eye(len(theta), dtype=theta.dtype, device=theta.device)
        return f(theta, rows), f.gradient(theta, rows, axes).permute(2, 1, 0)
    with torch.enable_grad():
        theta = theta.detach().requires_grad_()
        value = f(theta, rows)
        if not value.requires_grad:
            return value, value.new_zeros(len(value), *theta.shape)
        if len(value) <= 2 * len(theta):
            return value.detach(), row_jacobian(value, theta)
        # The pullback is linear in its seed, so differentiating it again gives the transpose.
        seed = torch.zeros_like(value, requires_grad=True)
        (pulled,) = torch.autograd.grad((value * seed).sum(), theta, create_graph=True)
        return value.detach(), row_jacobian(pulled, seed).transpose(0, 1)
