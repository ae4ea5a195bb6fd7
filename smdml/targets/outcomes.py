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
