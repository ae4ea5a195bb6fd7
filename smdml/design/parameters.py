"""What a model has read from its design: the outcome, and the names of the parameters."""

from __future__ import annotations

from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np

from smdml.design.columns import Label
from smdml.exceptions import SpecificationError


@dataclass(frozen=True, eq=False)
class Response:
    """The outcome's `values`, (n,) or (c, n).

    If it is a category, they are positions in its `levels`, of which one may be the `base`.
    `counts` says how many observations
    are of each kind that the summary lists, such as censored ones.
    """

    values: np.ndarray
    levels: tuple[Label, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    base: Label | None = None

    @property
    def others(self) -> list[Label]:
        """The levels other than the base."""
        return [level for level in self.levels if level != self.base]


@dataclass(frozen=True)
class Parameters:
    """The names of θ, and the positions in it of each term's parameters.

    `groups` holds further names that stand for several parameters. `hidden` lists the positions
    of nuisances that are estimated but not reported, such as a first stage's coefficients.
    """

    names: list[str]
    terms: dict[str, list[int]]
    groups: dict[str, list[int]] = field(default_factory=dict)
    hidden: tuple[int, ...] = ()

    @property
    def shown(self) -> np.ndarray:
        """A mask of the parameters that are reported."""
        return ~np.isin(np.arange(len(self.names)), self.hidden)

    @property
    def reported(self) -> list[str]:
        """Their names."""
        return [name for k, name in enumerate(self.names) if k not in self.hidden]

    def __post_init__(self) -> None:
        if not self.reported:
            raise SpecificationError("The model has no parameters. Add a regressor or a constant.")
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise SpecificationError(f"Two parameters are named {twice!r}. Rename the column.")

    def find(self, name: str, keyword: str) -> list[int]:
        """Return the positions of a parameter or of a whole term, however it is spaced."""
        known = self.groups | self.terms | {label: [k] for k, label in enumerate(self.names)}
        if name in known:
            return known[name]
        for label, positions in known.items():
            if "".join(label.split()) == "".join(str(name).split()):
                return positions
        close = get_close_matches(str(name), known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The terms are {list(self.terms)}."
        raise SpecificationError(f"{keyword} names {name!r}, which is no parameter or term. {hint}")

    def listed(self, which: np.ndarray) -> str:
        """Return the names that a mask marks, or the first few of many."""
        chosen = [self.names[k] for k in np.flatnonzero(which).tolist()]
        return ", ".join(chosen[:8]) + (f" and {len(chosen) - 8} more" if len(chosen) > 8 else "")
