"""What every target returns, and how targets are combined."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.exceptions import DataError, SpecificationError
from smdml.families.named import NamedColumns
from smdml.inference.estimate import Estimate
from smdml.results.description import closing_notes, sample_facts
from smdml.results.estimates import Estimates, pick
from smdml.results.summary import Report
from smdml.results.user_functions import named_rows

if TYPE_CHECKING:
    from smdml.results.fitted import Results


class TargetResults(Estimates):
    """Quantities that follow from one fit: effects, shares, group averages and the like.

    With `groups`, `estimate` holds each of the `quantities` for every group in turn, and rows
    read ``educ | kids=0``.
    """

    def __init__(
        self,
        source: Results,
        estimate: Estimate,
        quantities: Sequence[str],
        title: str,
        notes: Sequence[str] = (),
        groups: Sequence[str] = (),
    ) -> None:
        # A copy, so that removing the data of either leaves the other whole.
        self._source, self._values = copy.copy(source), estimate
        self.fit, self.cov_type = source.fit, source.cov_type
        self.quantities, self.groups = list(quantities), list(groups)
        self.title, self.notes = title, list(notes)
        finite = estimate.value.isfinite() & estimate.root.isfinite().all(1)
        if not finite.all():
            names = np.array(self._names)[~finite.numpy()].tolist()
            raise DataError(f"{names} or the standard error is not finite at the estimates.")
        if len(set(self._names)) < len(self._names):
            twice = next(name for name in self._names if self._names.count(name) > 1)
            raise SpecificationError(
                f"Two rows would be named {twice!r}. To tell targets apart, pass them by "
                "keyword: a.combine(other=b)."
            )

    @property
    def source(self) -> Results:
        return self._source

    @property
    def _estimate(self) -> Estimate:
        return self._values

    @cached_property
    def _names(self) -> list[str]:
        if not self.groups:
            return self.quantities
        return [f"{name} | {group}" for name in self.quantities for group in self.groups]

    @cached_property
    def model(self) -> Any:
        """The fit's model under these rows' names, which is where table tools read them."""
        model = copy.copy(self.source.model)
        model.data = copy.copy(model.data)
        model.data._cache = dict(getattr(model.data, "_cache", {}))
        model.data.param_names = list(self._names)
        return model

    @property
    def df_resid_inference(self) -> float:
        return self.source.df_resid_inference

    @property
    def margeff(self) -> Any:
        """`params` as an array, under statsmodels' name for marginal effects."""
        return self.params.to_numpy()

    @property
    def margeff_se(self) -> Any:
        """`bse` as an array."""
        return self.bse.to_numpy()

    @property
    def margeff_cov(self) -> Any:
        """``cov_params()`` as an array."""
        return self._covariance.copy()

    def without_data(self) -> TargetResults:
        """Return a copy that holds no row of the data; see `remove_data`."""
        source, (estimate,) = self.source._without_data(self._estimate)
        return TargetResults(source, estimate, self.quantities, self.title, self.notes, self.groups)

    def _report(self, alpha: float, joint: bool = False) -> Report:
        method = (
            "Debiased. Standard errors include the sampling of W and of the regressors."
            if self.source.has_w
            else "Standard errors by the delta method, with the regressors held fixed."
        )
        notes = [*self.notes, method, *closing_notes(self.source, joint)]
        return Report(self.title, sample_facts(self.source), [self._table(alpha, joint)], notes)

    def _panels(self, frame: pd.DataFrame, names: Any) -> dict[str, pd.DataFrame]:
        if not self.groups:
            return {self.title: frame.loc[pick(names, self._names)]}
        return {
            name: frame.loc[[f"{name} | {group}" for group in self.groups]].set_axis(self.groups)
            for name in pick(names, self.quantities)
        }


class Exponentiated(TargetResults):
    """exp(θ). Tests and intervals are those of θ, so that a ratio is tested against one."""

    _no_effect = 1.0

    def __init__(self, logs: TargetResults) -> None:
        estimate = logs._estimate.map(torch.exp)
        super().__init__(logs.source, estimate, logs.quantities, logs.title, logs.notes)
        self._logs = logs

    @property
    def tvalues(self) -> pd.Series:
        return self._logs.tvalues

    def conf_int(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        return np.exp(self._logs.conf_int(alpha, joint))

    def without_data(self) -> TargetResults:
        return Exponentiated(self._logs.without_data())


def combine(parts: Sequence[tuple[str, Estimates]]) -> TargetResults:
    """Stack estimates of one fit, each under its prefix."""
    source = parts[0][1].source
    if not all(isinstance(part, Estimates) and _same_fit(part.source, source) for _, part in parts):
        raise SpecificationError(
            "Only estimates from one fit can be combined: those of different fits have no joint "
            "covariance. To show them side by side, use summary_col."
        )
    names = [f"{key}: {name}" if key else name for key, part in parts for name in part._names]
    notes = [note for _, part in parts if part is not part.source for note in part.notes]
    estimate = Estimate.join([part._estimate for _, part in parts])
    return TargetResults(source, estimate, names, "Combined Estimates", list(dict.fromkeys(notes)))


def _same_fit(one: Results, other: Results) -> bool:
    """Say whether the columns of both covariance roots stand for the same noise."""
    first, second = one._estimate, other._estimate
    if first is second:
        return True
    # Loaded copies of a fit are equal. Without its rows, each has columns of its own.
    for results in (one, other):
        results.model.design.require_data()
    pairs = (first.value, second.value), (first.root, second.root)
    return all(
        torch.equal(*pair) for pair in [*pairs, (one.fit.likelihood.y, other.fit.likelihood.y)]
    )


def nlcom(
    estimates: Estimates, functions: Callable[[Any], Any] | Mapping[str, Callable[[Any], Any]]
) -> TargetResults:
    """Return smooth functions of `estimates`."""

    def evaluate(value: Tensor) -> tuple[list[str], Tensor]:
        named = NamedColumns.of(value, estimates._names)
        if isinstance(functions, Mapping):
            return named_rows({name: f(named) for name, f in functions.items()}, "nlcom", ())
        return named_rows(functions(named), "nlcom", ())

    names = evaluate(estimates._estimate.value)[0]
    estimate = estimates._estimate.map(lambda value: evaluate(value)[1])
    return TargetResults(estimates.source, estimate, names, "Functions of the Estimates")
