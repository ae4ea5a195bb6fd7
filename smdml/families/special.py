"""Functions that several families share, with two derivatives that hold far into the tails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from smdml.numerics import LOG_SQRT_2PI, log_ndtr, with_derivatives

#: Stands for an open end, in standard units: a true infinity makes derivatives NaN.
FAR = 1e6
_MANY_ROWS = 4096

# Stirling's series in 1/z, then those of its first and second derivatives in log z.
_STIRLING = [
    [(-1 - 2 * k) ** order / divisor for k, divisor in enumerate((12, -360, 1260, -1680))]
    for order in range(3)
]


def log1p_exp(x: Tensor) -> Tensor:
    """Return log(1 + eˣ) with derivatives that keep their digits near zero."""
    return softplus(x, threshold=40)


def log_normal_between(a: Tensor, b: Tensor) -> Tensor:
    """Return log(Φ(b) − Φ(a)), working in the lower tail, where Φ keeps its digits."""
    flip = a + b > 0
    low, high = log_ndtr(torch.where(flip, -b, a)), log_ndtr(torch.where(flip, -a, b))
    return high + torch.log(-torch.expm1(low - high))


def stirling_error(log_z: Tensor) -> Tensor:
    """Return log Γ(z) − (z − ½) log z + z − log √(2π), from log z.

    Written with this, the large terms of a difference of log-gammas cancel on paper, not in
    floating point.
    """
    at = log_z.detach()
    at = at[:1] if is_constant(at) else at
    large = at > 3
    u = torch.exp(-at.clamp_min(3))
    v = u * u
    at = at.clamp_max(3)
    z = at.exp()
    direct = torch.lgamma(z + 1) - (z + 0.5) * at + z - LOG_SQRT_2PI
    value = torch.where(large, u * _polynomial(_STIRLING[0], v), direct)
    if not log_z.requires_grad:
        return value.expand_as(log_z)
    first = z * (torch.digamma(z + 1) - at)
    second = first + z * (z * torch.polygamma(1, z + 1) - 1)
    first = torch.where(large, u * _polynomial(_STIRLING[1], v), first - 0.5)
    second = torch.where(large, u * _polynomial(_STIRLING[2], v), second)
    return with_derivatives(log_z, value, first, second)


def is_constant(index: Tensor) -> bool:
    """Return whether an `index` (n,) is one number in many rows, as a classical scale is."""
    if index.ndim != 1 or len(index) < _MANY_ROWS or index[0] != index[-1]:
        return False
    return bool(index.min() == index.max())


def by_count(term: Callable[[Tensor, Tensor], Tensor], count: Tensor, index: Tensor) -> Tensor:
    """Return ``term(count, index)``; where the index is constant, from a table of the counts."""
    if not is_constant(index.detach()) or not 0 <= count.min() <= count.max() < len(count) / 2:
        return term(count, index)
    if not (places := count.long()).to(count).equal(count):
        return term(count, index)
    counts = torch.arange(int(count.max()) + 1).to(count)
    with torch.enable_grad():
        at = index.detach()[0].repeat(len(counts)).requires_grad_()
        value = term(counts, at)
        (first,) = torch.autograd.grad(value.sum(), at, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), at)
    table = (part.detach().index_select(0, places) for part in (value, first, second))
    return with_derivatives(index, *table)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total.add_(coefficient).mul_(x)
    return total.add_(coefficients[0])


def through_scipy(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    """Apply a function that torch lacks, without gradients."""
    values = function(*(argument.detach().cpu().double().numpy() for argument in arguments))
    return arguments[0].new_tensor(values)
