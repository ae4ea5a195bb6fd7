"""The regressors and the data's columns, as the user's own function receives them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from smdml.design import Design, attributes, lookup
from smdml.exceptions import SpecificationError
from smdml.families.named import NamedColumns
from smdml.likelihood.quantity import Target, target_gradient

#: The most functions of W that the correction follows as they are.
_MOST_FOLLOWED = 50


@dataclass
class UserData:
    """The `regressors`, (n, k) or (n, J, k), under their `names`.

    `columns` holds those of the data that have been asked for, and `of_w` names the ones among them
    that W determines.
    """

    design: Design
    regressors: Tensor
    names: list[str]
    columns: dict[str, Tensor] = field(default_factory=dict)
    of_w: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, design: Design) -> UserData:
        """Put the regressors' columns first, and then their other variables."""
        found = attributes(design)
        names = sorted(found, key=lambda name: (*design.regressors.names, name).index(name))
        shape = (len(design), *([len(design.alternatives)] if design.alternatives else []), 0)
        values = np.stack([found[name] for name in names]).T if names else np.empty(shape)
        return cls(design, torch.tensor(values), names)

    def t(self, rows: slice | Tensor) -> NamedColumns:
        """Return a copy of the regressors on these rows."""
        labels = list(map(str, self.design.alternatives))
        return NamedColumns.of(self.regressors[rows].clone(), self.names, labels)

    def w(self, rows: slice | Tensor) -> DataColumns:
        """Return the data on these rows."""
        return DataColumns(self, rows)

    def column(self, name: str) -> Tensor:
        """Return one of the data's columns as numbers, (n,)."""
        if not isinstance(name, str):
            raise SpecificationError(f'The data take a column\'s name, as w["age"], not {name!r}.')
        if name not in self.columns:
            found = lookup(self.design, name, name)
            self.columns[name] = torch.tensor(found.column.numbers())
            self.of_w |= {name} if found.of_w else set()
        return self.columns[name]

    def part_due_to_w(self, f: Target, theta: Tensor) -> Tensor | None:
        """Return how the gradient of `f` moves with W alone: standardised functions of W, (·, n).

        They may be as jagged as the user likes, so the correction must follow them as they are.
        """
        if not self.of_w:
            return None
        seen = self.regressors, self.columns
        self.regressors = seen[0].mean(0).expand_as(seen[0])
        self.columns = {
            k: x if k in self.of_w else x.mean().expand_as(x) for k, x in seen[1].items()
        }
        try:
            centre = theta.mean(1, keepdim=True).expand_as(theta)
            slopes = target_gradient(f, centre, slice(None))[1].flatten(0, 1)
        finally:
            self.regressors, self.columns = seen
        spread, mean = torch.std_mean(slopes, 1, keepdim=True)
        return ((slopes - mean) / spread)[(spread > 1e-9 * mean.abs())[:, 0]][:_MOST_FOLLOWED]


@dataclass(frozen=True)
class DataColumns:
    """``w["age"]`` is a column of the data, (n,), and ``w[["age", "kids"]]`` several, (n, 2)."""

    data: UserData
    rows: slice | Tensor

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(f"The data are indexed by name: write w[{name!r}].")

    def __getitem__(self, key: str | list[str]) -> Tensor:
        if isinstance(key, list):
            return torch.stack([self[name] for name in key], 1)
        return self.data.column(key)[self.rows].clone()
