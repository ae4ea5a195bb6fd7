"""Points and weights for integrals over a standard normal vector.

They are a rank-1 lattice and its mirror image, with each coordinate v mapped to
u = scale · sinh(stretch · logit v) / stretch. The weights undo that map and vanish at the edges of
the cube, which makes the integrand periodic, where lattices excel. The stretch gives long tails,
for a posterior that is a narrow peak beside a plateau.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

#: The most multipliers that are tried for each dimension, times the number of points.
_SEARCH_VALUES = 2**21
#: How much more an error in one dimension counts than one in two, in choosing the lattice.
_INTERACTION = 0.1
#: Points beyond this have no weight, and could only overflow.
_FARTHEST = 100.0


def spread_points(count: int, tails: Tensor, keys: Tensor, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Return points u (b, D, R), and the log (b, R) of the volume that each stands for.

    The volumes are divided by (2π)^(D/2), so that `normal_weights` add up to one on average.
    Each whole number in `keys` (b,) gives the lattice a shift of its own. `tails` (2, D) holds the
    scales and the stretches, and R is `count`, made even.
    """
    half, size, (scales, stretches) = (count + 1) // 2, tails.shape[1], tails[:, :, None]
    base, steps, offsets = (part.to(keys.device) for part in _lattice(half, size, seed))
    shifts = (keys[:, None] * steps + offsets).frac().to(tails.dtype)
    levels = (base.to(tails.dtype) + shifts[:, :, None]).frac_().clamp_(1e-7, 1 - 1e-7)
    rest = 1 - levels
    grown = (levels / rest).log_().mul_(stretches).exp_()
    shrunk = grown.reciprocal()
    points = (grown - shrunk).mul_(scales / stretches / 2)
    slopes = grown.add_(shrunk).div_(levels.mul_(rest)).log_()
    constant = (scales / 2).log().sum() - size * math.log(2 * math.pi) / 2 - math.log(2 * half)
    volumes = slopes.sum(1).add_(constant).masked_fill_(points.abs().amax(1) > _FARTHEST, -1e4)
    points.clamp_(-_FARTHEST, _FARTHEST)
    return torch.cat([points, -points], 2), volumes.repeat(1, 2)


def normal_weights(points: Tensor, volumes: Tensor) -> Tensor:
    """Return the log (b, R) of the standard normal's mass in each of the `volumes`."""
    return volumes - 0.5 * (points * points).sum(1)


@lru_cache(32)
def _lattice(count: int, size: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the lattice (D, count), and the steps and offsets (D,) of the keys' shifts."""
    rng = np.random.default_rng(seed)
    points = np.outer(_multipliers(count, size), np.arange(count)) % count / count
    primes = [k for k in range(2, 12 * size) if all(k % j for j in range(2, math.isqrt(k) + 1))]
    # An offset of a quarter of a cell sets the mirror image midway between the points.
    offsets = rng.random(size) if seed else np.full(size, 0.25 / count)
    with torch.inference_mode(False):
        steps = torch.tensor(np.sqrt(primes[:size]) % 1)
        return torch.tensor(points), steps, torch.tensor(offsets)


@lru_cache(32)
def _multipliers(count: int, size: int) -> tuple[int, ...]:
    """Choose each dimension's in turn, for the least error on smooth periodic functions."""
    steps = np.arange(count)
    kernel = 1 + _INTERACTION * 2 * math.pi**2 * ((steps / count) ** 2 - steps / count + 1 / 6)
    tried = np.array([k for k in range(1, max(count // 2, 1) + 1) if math.gcd(k, count) == 1])
    tried = np.random.default_rng(0).permutation(tried)[: max(_SEARCH_VALUES // count, 2 * size)]
    table = kernel[np.outer(tried, steps) % count]
    chosen, product = [1], kernel
    for _ in range(size - 1):
        errors = (table @ product).round(9)
        best = int((errors + 1e3 * count * (tried[:, None] == chosen).sum(1)).argmin())
        chosen, product = [*chosen, int(tried[best])], product * table[best]
        product = product / product.mean()
    return tuple(chosen)
