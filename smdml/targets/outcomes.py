"""Outcomes as targets, and ways to put targets together."""

from __future__ import annotations

import torch
from torch import Tensor

from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.quantity import Target


def outcome(likelihood: Likelihood, method: str) -> Target:
    """Return the outcome `method` on the units of `likelihood`."""
    return lambda theta, rows: likelihood[rows].outcome(method, theta)


def difference(high: Target, low: Target) -> Target:
    """Return `high` − `low`."""
    return lambda theta, rows: high(theta, rows) - low(theta, rows)


def with_zeros(f: Target, count: int) -> Target:
    """Return `f`, and then `count` quantities that are zero."""
    return lambda theta, rows: torch.nn.functional.pad(f(theta, rows), (0, 0, 0, count))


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
