"""Parameters and outcomes as targets, and ways to put targets together."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import Target


def parameters(positions: Sequence[int]) -> Target:
    """Return the target θ[positions]."""
    return lambda theta, rows: theta[list(positions)]


def outcome_at(likelihood: Likelihood, method: str, eta: Tensor) -> Tensor:
    """Return the family's outcome `method` at the indices `eta`, shape (q, n)."""
    return torch.atleast_2d(getattr(likelihood.family, method)(likelihood.y, eta))


def outcome(likelihood: Likelihood, method: str) -> Target:
    """Return the family's outcome `method` on the rows of `likelihood`."""

    def f(theta: Tensor, rows: slice | Tensor) -> Tensor:
        part = likelihood[rows]
        return outcome_at(part, method, part.indices(theta))

    return f


def difference(high: Target, low: Target) -> Target:
    """Return `high` − `low`."""
    return lambda theta, rows: high(theta, rows) - low(theta, rows)


def in_money(utility: Target, price: int, least: float) -> Target:
    """Return `utility` over the marginal utility of money, −θ[price].

    Between `least` and zero, the ratio continues smoothly as its own reflection through `least`.
    """

    def ratio(theta: Tensor, rows: slice | Tensor) -> Tensor:
        return -utility(theta, rows) / theta[price]

    def f(theta: Tensor, rows: slice | Tensor) -> Tensor:
        is_price = (torch.arange(len(theta)) == price)[:, None]
        edge = theta.masked_fill(is_price & (theta * least < least**2), least)
        return 2 * ratio(edge, rows) - ratio(2 * edge - theta, rows)

    return f


def stack(parts: Sequence[Target], size: int) -> Target:
    """Return `parts`, of `size` quantities each, as one target.

    A backward pass through the whole stack would visit every part for each of its quantities. So
    each part is differentiated alone, and the stack carries only its tangent at θ.
    """

    def f(theta: Tensor, rows: slice | Tensor) -> Tensor:
        if not theta.requires_grad:
            return torch.cat([part(theta, rows) for part in parts])
        values, slopes = zip(*(_tangent(part, size, theta, rows) for part in parts), strict=True)
        return torch.cat(values) + (torch.cat(slopes) * (theta - theta.detach())).sum(1)

    return parts[0] if len(parts) == 1 else f


def _tangent(f: Target, size: int, theta: Tensor, rows: slice | Tensor) -> tuple[Tensor, Tensor]:
    """Return f (q, b) and ∂f/∂θ (q, p, b) in one pass, on a copy of the rows for each quantity."""
    if size > 1:
        if isinstance(rows, slice):
            rows = (rows.start or 0) + torch.arange(theta.shape[1])
        rows = rows.repeat(size)
    copies = theta.detach().repeat(1, size).requires_grad_()
    value = f(copies, rows).view(size, size, -1).diagonal().T
    (slope,) = torch.autograd.grad(value.sum(), copies)
    return value.detach(), slope.view(len(theta), size, -1).transpose(0, 1)
