"""The one settings object."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from smdml.exceptions import SpecificationError


@dataclass(frozen=True)
class Network:
    """The architecture and training of θ(W). The defaults are the ones that are validated.

    Parameters
    ----------
    hidden
        The widths of the SiLU layers, which sit beside a linear term. ``()`` makes θ linear in W.
    learning_rate, weight_decay
        For AdamW. The first and last layers take a multiple of the rate, the others a fraction.
    module
        ``module(n_inputs, n_outputs)`` returns your own ``torch.nn.Module``, in place of the
        layers. It maps standardised W (rows × inputs) to θ's distance from the classical
        estimate, in standardised units. It runs in evaluation mode.
    """

    hidden: tuple[int, ...] = (32, 16)
    learning_rate: float = 0.02
    weight_decay: float = 0.05
    module: Callable[[int, int], torch.nn.Module] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        if not all(isinstance(width, int) and width > 0 for width in self.hidden):
            raise SpecificationError(f"hidden={self.hidden} must list positive whole numbers.")
        if not (self.learning_rate > 0 and self.weight_decay >= 0):
            raise SpecificationError(
                "learning_rate must be positive, and weight_decay not negative."
            )
