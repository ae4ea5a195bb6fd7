"""The same rows, with some variables set to values of our choosing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from smdml.design.columns import Label
from smdml.design.design import Design
from smdml.design.layouts import Wide
from smdml.design.wording import listing, suggestion
from smdml.exceptions import SpecificationError


@dataclass(frozen=True)
class Variable:
    """A variable of the regressors: on choice data, that of one `alternative`, or of all."""

    name: str
    alternative: int | None = None

    @classmethod
    def named(cls, design: Design, key: str) -> Variable:
        """Read ``"price"``, or on choice data ``"price[bus]"``."""
        known = {name: cls(name) for name in design.recipe.variables}
        for j, label in enumerate(design.alternatives):
            known |= {f"{name}[{label}]": cls(name, j) for name in design.recipe.variables}
        if isinstance(key, str) and key in known:
            return known[key]
        if isinstance(key, str) and key in design.raw.w:
            hint = " It is after the bar, and W is held fixed: put it before the bar."
        else:
            hint = suggestion(str(key), known)
        raise SpecificationError(
            f"{key!r} is not a variable of the regressors, which are "
            f"{listing(design.recipe.variables, 20)}.{hint}"
        )

    def label(self, design: Design) -> str:
        j = self.alternative
        return self.name if j is None else f"{self.name}[{design.alternatives[j]}]"

    def columns(self, design: Design) -> list[str]:
        """Return the data's columns that hold it; in wide data, those of no other alternative."""
        layout, j = design.recipe.layout, self.alternative
        origins = layout.varying.get(self.name, ()) if isinstance(layout, Wide) else ()
        if j is None or not isinstance(layout, Wide):
            return [own for own in origins or [self.name] if isinstance(own, str)]
        return [
            own for own in origins[j : j + 1] if isinstance(own, str) and origins.count(own) == 1
        ]

    def cells(self, design: Design) -> np.ndarray:
        """Mark the variable's own cells."""
        if self.alternative is None or design.available is None:
            return np.ones(design.raw.n_cells, bool)
        return np.nonzero(design.available)[0] == self.alternative

    def cases(self, design: Design, marked: np.ndarray | bool = True) -> np.ndarray:
        """Mark the cases, (n,), in which it has a cell that is `marked`."""
        return design.raw.any_cell(self.cells(design) & marked)

    def observed(self, design: Design) -> np.ndarray:
        """Return the numbers in its cells."""
        return design.raw.t[self.name].numbers()[self.cells(design)]


#: The value of each variable: one for all rows, or a number for each case.
Settings = Mapping[Variable, Label | np.ndarray]
