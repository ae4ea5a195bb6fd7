"""Results that hold a decision for each row, and apply it to new ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar, cast

import numpy as np
import pandas as pd

from smdml.design.columns import ArrayLike, ColumnLike
from smdml.results import plots
from smdml.results.hypotheses import critical_value
from smdml.results.target import Derivable, TargetResults
from smdml.targets.context import Quantities
from smdml.targets.decisions import People
from smdml.targets.prices import PriceList, price_grid
from smdml.targets.rules import Rule
from smdml.targets.sorting import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Kind = TypeVar("Kind", Ranking, Rule, PriceList)


class DecisionResults(TargetResults, Generic[Kind]):
    """The value of a decision."""

    _column: ClassVar[str]

    def assign(
        self,
        new_data: ArrayLike,
        w: ArrayLike | None = None,
        avail: ArrayLike | None = None,
        cost: ColumnLike | None = None,
        **inputs: ColumnLike,
    ) -> pd.Series:
        """Decide for new rows, under their index; a row with a missing value gets NaN.

        This uses what was learnt from all the rows, so on the fitted ones it may differ a little
        from the decisions that were judged. A formula's data need not hold what is to be decided.

        Parameters
        ----------
        new_data, w, avail, **inputs
            As in `predict`.
        cost
            In place of the number or the column that was given.
        """
        found = self._decision.assign(self.record, People(new_data, w, avail, cost, inputs))
        whole = self._column != "price" and found.notna().all()
        return (found.astype(int) if whole else found).rename(self._column)

    def without_data(self) -> TargetResults:
        bare = super().without_data()
        decision = replace(self._decision, values=None)
        return type(self)(bare.source, replace(bare.found, decision=decision))

    @property
    def _decision(self) -> Kind:
        return cast(Kind, self.found.decision)

    @property
    def _of_rows(self) -> pd.Series:
        index = self.record.design.index
        return pd.Series(self._decision.values, index, name=self._column, copy=True)

    def _by_group(self, frame: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.DataFrame]:
        """Return the rows in `names` for each group of ``by=``; one that is lost has NaN."""
        return {
            group: frame.reindex([f"{name} | {group}" if group else name for name in names])
            for group in self.found.groups or [""]
        }


class SortedEffects(DecisionResults[Ranking]):
    """What `sorted_effects` found."""

    _column = "group"

    @property
    def groups(self) -> pd.Series:  # type: ignore[override]
        """Each row's group, from 1."""
        return self._of_rows

    def plot(
        self,
        names: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        joint: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw each group's effect and its interval, or only the rows in `names`."""
        if names is not None:
            return super().plot(names, alpha, joint, ax)
        panels = self._by_group(self.summary_frame(alpha, joint), self.quantities[:-1])
        label = plots.interval_label(alpha, joint)
        return plots.ranked(panels, label, self._decision.treatment.label, ax)


class PolicyValue(DecisionResults[Rule]):
    """What `policy_value` found."""

    _column = "rule"

    @property
    def rule(self) -> pd.Series:
        """Each row's decision: 1 to treat, and 0 not to."""
        return self._of_rows


class OptimalPrice(DecisionResults[PriceList]):
    """What `optimal_price` found."""

    _column = "price"

    @property
    def prices(self) -> pd.Series:
        """Each row's personalised price; NaN where the alternative is not on offer."""
        return self._of_rows

    def plot(
        self,
        names: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        joint: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw profit against a uniform price, with a pointwise band.

        With `names` or `joint`, draw those estimates and their intervals instead.
        """
        if names is not None or joint:
            return super().plot(names, alpha, joint, ax)
        decision, reach = self._decision, critical_value(alpha, self.df_resid_inference)
        value, error = decision.curve.where(decision.curve[1].isfinite(), np.nan).numpy()
        limits = np.stack([value, value - reach * error, value + reach * error])
        grid = price_grid(decision.within)
        best = self._by_group(self.params.to_frame(), self.quantities[:3])
        bands = {name: pd.DataFrame(limits[..., k].T, grid) for k, name in enumerate(best)}
        marks = pd.DataFrame([own.to_numpy()[:, 0] for own in best.values()])
        price = decision.variable.label(self.record.model.design)
        return plots.profits(bands, marks, price, plots.interval_label(alpha, False), ax)


def results_of(source: Derivable, found: Quantities) -> TargetResults:
    """Return saved quantities as the kind of results that they were."""
    kinds: dict[type, type[TargetResults]] = {
        Ranking: SortedEffects,
        Rule: PolicyValue,
        PriceList: OptimalPrice,
    }
    return kinds.get(type(found.decision), TargetResults)(source, found)
