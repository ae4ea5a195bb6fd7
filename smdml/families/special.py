"""Functions that several families share, with two derivatives that hold far into the tails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from smdml.numerics import LOG_SQRT_2PI, log_ndtr

#: Stands for an open end, in standard units: a true infinity makes derivatives NaN.
FAR = 1e6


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
    large = log_z > 3
    u = torch.exp(-torch.where(large, log_z, 3))
    v = u * u
    series = u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v / 1680)))
    log_z = torch.where(large, 3, log_z)
    z = log_z.exp()
    direct = torch.lgamma(z + 1) - (z + 0.5) * log_z + z - LOG_SQRT_2PI
    return torch.where(large, series, direct)


def through_scipy(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    """Apply a function that torch lacks, without gradients."""
    values = function(*(argument.detach().cpu().double().numpy() for argument in arguments))
    return arguments[0].new_tensor(values)
