"""Which inputs show signs of mattering, before any training.

A lasso alone drops an input that acts only through an interaction, or one of many that each act a
little: its gradient is no larger than noise until the network has learnt the rest.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from smdml.network.folds import Folds

_MOST_PRODUCTS, _MOST_VALUES = 2**33, 2**23


def screened_rows(inputs: int, signals: int, partners: int) -> int:
    """Return how many rows can be screened in a small share of the time and memory of a fit."""
    products, values = inputs * min(inputs, partners) * signals, 2 * (inputs + signals)
    return max(min(_MOST_PRODUCTS // products, _MOST_VALUES // values), 2000)


def screen(x: Tensor, signals: Tensor, noise: Tensor, folds: Folds, most: int) -> Tensor:
    """Return how irrelevant each input seems to each network, (K, 1, d), from 0 to 1.

    An input of `x` (d, n) is relevant, 0, if on the network's own training rows one of the centred
    `signals` (k, n) is correlated with it, with a wave in it, or with its product with one of
    the `most` likeliest others, by more than chance would give in so many tests. The other inputs
    get 1, or less where together they explain more than noise would.

    A row adds `noise` (n,) times its square to a variance.
    """
    count, tests = len(x), len(signals) * len(x)
    spread, centre = torch.std_mean(x, 1, keepdim=True)
    z = ((x - centre) / spread.clamp_min(1e-6)).clamp(-2, 2)
    shapes = torch.cat([z, torch.sin(2.5 * z), torch.cos(2.5 * z)])
    shapes = shapes - shapes.mean(1, keepdim=True)
    shapes, signals, noise = (folds.laid_out(v)[0] for v in (shapes, signals, noise[None]))

    def squared_z(left: Tensor, right: Tensor) -> Tensor:
        variance = folds.training_sums(left.square() * noise @ right.square().mT)
        return folds.training_sums(left @ right.mT).square() / variance.clamp_min(1e-20)

    alone = squared_z(signals, shapes).unflatten(2, (3, count))
    clear = alone.amax((1, 2)) > 2 * math.log(3 * tests)
    partners = alone.mean(0).amax((0, 1)).argsort(descending=True, stable=True)[:most]
    z, chance = shapes[:, :count], 2 * math.log(tests * len(partners))
    for signal in signals.unbind(1):
        paired = squared_z(z[:, partners] * signal[:, None], z) > chance
        clear |= paired.any(1)
        clear[:, partners] |= paired.any(2)
    rest = (~clear).float().sum(1, keepdim=True).clamp_min(1)
    total = (alone[:, :, 0] * ~clear[:, None]).sum(2).amax(1, keepdim=True)
    excess = (total - 2 * (2 * rest).sqrt()) / rest
    return (~clear / excess.clamp_min(1))[:, None]
