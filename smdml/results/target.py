"""What every target returns, and how targets are combined."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from smdml.design.wording import pick
from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.families.named import NamedColumns
from smdml.findings import Finding
from smdml.inference.joint import Aligned
from smdml.inference.statistic import Statistic
from smdml.results.comparison import require_same_sample, same_fit
from smdml.results.estimates import Estimates
from smdml.results.hypotheses import Array
from smdml.results.record import Model
from smdml.results.summary import Report
from smdml.targets.context import Context, Quantities
from smdml.targets.user_functions import Returned, named_rows

P = ParamSpec("P")
Kind = TypeVar("Kind", bound="TargetResults")
Function = Callable[[NamedColumns], Returned]


class Derivable(Estimates):
    """Estimates from which others follow, with their joint covariance."""

    @property
    def source(self) -> Derivable:
        """The results of the fit that these estimates come from."""
        return self

    @property
    def _blocks(self) -> Mapping[str, int]:
        """Those of `Aligned`, for estimates of several fits."""
        return {}

    def _without_data(self, *targets: Statistic) -> tuple[Derivable, list[Statistic]]:
        raise NotImplementedError

    def combine(self, *others: Derivable, **named: Derivable) -> TargetResults:
        """Put these estimates and others in one table, with a joint covariance.

        A keyword goes before its rows' names: ``a.combine(prob=b)`` has rows such as
        ``prob: educ``. The others may come from other fits on the same rows, as in Stata's
        ``suest``. Classical estimates then take sandwich errors.
        """
        keys, parts = [""] * (1 + len(others)) + [*named], [self, *others, *named.values()]
        if not all(isinstance(part, Derivable) for part in parts):
            raise SpecificationError("combine takes results of fits, and their targets.")
        found = [part.found for part in parts if isinstance(part, TargetResults)]
        notes = [x for own in found for x in (*own.notes, own.left_out) if x]
        if any(part._blocks or not same_fit(part.record, self.record) for part in parts):
            return _across_fits(keys, parts, notes)
        joined, names = Statistic.join([part._estimate for part in parts]), _prefixed(keys, parts)
        method = found[0].method if found and len({own.method for own in found}) == 1 else ""
        notes = [*dict.fromkeys(notes)]
        local = len(found) == len(parts) and all(own.local for own in found)
        own = Quantities(joined, names, "Combined Estimates", notes, local=local, method=method)
        return TargetResults(self.source, own)

    def nlcom(
        self, functions: Function | Mapping[str, Callable[[NamedColumns], Tensor]]
    ) -> TargetResults:
        """Estimate smooth functions of these estimates by the delta method, as Stata's does.

        Each function takes the estimates as a tensor that can be indexed by name:
        ``res.nlcom({"peak": lambda b: -b["age"] / (2 * b["I(age ** 2)"])})``.
        """
        given = list(functions.values()) if isinstance(functions, Mapping) else [functions]
        if not given or not all(map(callable, given)):
            raise SpecificationError(
                "nlcom takes a function of the estimates, or a dict of such functions, as in "
                '{"ratio": lambda b: b["age"] / b["educ"]}.'
            )

        def evaluate(value: Tensor) -> tuple[list[str], Tensor]:
            named = NamedColumns.of(value, self._names)
            if isinstance(functions, Mapping):
                return named_rows({name: f(named) for name, f in functions.items()}, "nlcom", ())
            return named_rows(functions(named), "nlcom", ())

        names = evaluate(self._estimate.value)[0]
        found = self._estimate.map(lambda value: evaluate(value)[1])
        method = self.found.method if isinstance(self, TargetResults) else ""
        local = isinstance(self, TargetResults) and self.found.local
        title = "Functions of the Estimates"
        own = Quantities(found, names, title, local=local, method=method, blocks=self._blocks)
        return TargetResults(self.source, own)


class TargetResults(Derivable):
    """Quantities that follow from one fit: effects, shares, group averages and the like.

    With `groups`, each of the `quantities` has a row for every group, such as ``educ | kids=0``.
    """

    def __init__(self, source: Derivable, found: Quantities) -> None:
        # A copy, so that removing the data of either leaves the other whole.
        self._source, self.record, self.found = copy.copy(source), source.record, found
        self.quantities, self.title = list(found.names), found.title
        self.notes = [f"Warning: {n}" if isinstance(n, Finding) else n for n in found.notes]
        finite = found.statistic.value.isfinite() & found.statistic.root.isfinite().all(1)
        if names := np.compress(~finite & found.statistic.sound, found.rows).tolist():
            raise DataError(f"{names} or the standard error is not finite at the estimates.")
        if not self._names:
            raise IdentificationError(found.left_out)
        if found.left_out:
            self.notes.append(f"Warning: {found.left_out}")
        if len(set(self._names)) < len(self._names):
            twice = next(name for name in self._names if self._names.count(name) > 1)
            raise SpecificationError(
                f"Two rows would be named {twice!r}. To tell targets apart, pass them by "
                "keyword: a.combine(other=b)."
            )

    @property
    def source(self) -> Derivable:
        return self._source

    @property
    def groups(self) -> list[str]:
        """The labels of the groups in ``by=``."""
        return list(self.found.groups)

    @property
    def _blocks(self) -> Mapping[str, int]:
        return self.found.blocks

    @cached_property
    def _estimate(self) -> Statistic:  # type: ignore[override]
        return self.found.statistic[self.found.statistic.sound]

    @cached_property
    def _names(self) -> list[str]:
        return np.compress(self.found.statistic.sound, self.found.rows).tolist()

    @cached_property
    def model(self) -> Model:
        """The fit's model under these rows' names, which is where table tools read them."""
        model = copy.copy(self.record.model)
        model.data = copy.copy(model.data)
        model.data._cache = dict(getattr(model.data, "_cache", {}))
        model.data.param_names = list(self._names)
        return model

    @property
    def margeff(self) -> Array:
        """`params` as an array, under statsmodels' name for marginal effects."""
        return self.params.to_numpy()

    @property
    def margeff_se(self) -> Array:
        """`bse` as an array."""
        return self.bse.to_numpy()

    @property
    def margeff_cov(self) -> Array:
        """``cov_params()`` as an array."""
        return self._covariance.copy()

    def without_data(self) -> TargetResults:
        """Return a copy that holds no row of the data; see `remove_data`."""
        source, (estimate,) = self.source._without_data(self.found.statistic)
        estimate = self.found.statistic.compressed() if self._blocks else estimate
        return TargetResults(source, replace(self.found, statistic=estimate))

    def _report(self, alpha: float, joint: bool = False) -> Report:
        method = self.found.method or (
            "Debiased. Standard errors include the sampling of W and of the regressors."
            if self.record.has_w
            else "Standard errors by the delta method, with the regressors held fixed."
        )
        if self.record.absorbed and not self.record.has_w:
            method += " So is each absorbed level's mean outcome."
        notes = [*self.notes, method, *self.record.closing_notes(joint, self.found.local)]
        return Report(self.title, self.record.sample_facts(), [self._table(alpha, joint)], notes)

    def _panels(
        self, frame: pd.DataFrame, names: str | Sequence[str] | None
    ) -> dict[str, pd.DataFrame]:
        if not (groups := list(self.found.groups)):
            return {self.title: frame.loc[pick(names, self._names)]}
        return {
            name: frame.reindex([f"{name} | {group}" for group in groups]).set_axis(groups)
            for name in pick(names, self.quantities)
        }


class Exponentiated(TargetResults):
    """exp(θ). Tests and intervals are those of θ, so that a ratio is tested against one."""

    _no_effect = 1.0

    def __init__(self, logs: TargetResults) -> None:
        estimate = logs.found.statistic.map(torch.exp)
        super().__init__(logs.source, replace(logs.found, statistic=estimate))
        self._logs = logs

    @property
    def tvalues(self) -> pd.Series:
        return self._logs.tvalues

    def conf_int(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        return np.exp(self._logs.conf_int(alpha, joint))

    def without_data(self) -> TargetResults:
        return Exponentiated(self._logs.without_data())


def labelled(
    target: Callable[Concatenate[Context, P], Quantities],
) -> Callable[Concatenate[Derivable, P], TargetResults]:
    """Return a function of `smdml.targets` as a method of results, which warns of its findings."""
    return labelled_as(TargetResults, target)


def labelled_as(
    kind: type[Kind], target: Callable[Concatenate[Context, P], Quantities]
) -> Callable[Concatenate[Derivable, P], Kind]:
    """Return `labelled`, for a method that gives its own `kind` of results."""

    @wraps(target)
    def method(self: Derivable, /, *args: P.args, **keywords: P.kwargs) -> Kind:
        found = target(self.record, *args, **keywords)
        results = kind(self, found)
        for note in (*found.notes, found.left_out):
            if isinstance(note, Finding):
                note.warn()
        return results

    target.__annotations__["return"] = kind.__name__  # as help() and the manual show it
    return method


def _prefixed(keys: Sequence[str], parts: Sequence[Derivable]) -> list[str]:
    pairs = zip(keys, parts, strict=True)
    return [f"{key}: {name}" if key else name for key, part in pairs for name in part._names]


def _across_fits(
    keys: Sequence[str], parts: Sequence[Derivable], notes: Sequence[str | Finding]
) -> TargetResults:
    """Combine estimates of several fits. Rows of one name are told apart by their models."""
    records, source = [part.record for part in parts], copy.copy(parts[0].source)
    for record in records:
        require_same_sample(records[0], record)
    joined = Aligned.join(
        [
            Aligned(own._estimate, own._blocks)
            if own._blocks
            else Aligned.of(own._estimate, own.fit)
            for own in parts
        ]
    )
    if len(set(names := _prefixed(keys, parts))) < len(names):
        titles = [record.model.title for record in records]
        titles = [f"{x} {k}" if titles.count(x) > 1 else x for k, x in enumerate(titles, 1)]
        names = _prefixed([key or title for key, title in zip(keys, titles, strict=True)], parts)
    theirs = [x for record in records for x in record.findings if x not in records[0].findings]
    source.record = replace(
        records[0],
        cov_type=records[0].cov_type.replace("nonrobust", "HC0"),
        degrees_of_freedom=min(record.degrees_of_freedom for record in records),
    )
    method = "The estimates come from several fits on the same rows, with one sandwich covariance."
    notes = [*dict.fromkeys([*notes, *theirs])]
    found = Quantities(joined.statistic, names, "Combined Estimates", notes)
    return TargetResults(source, replace(found, method=method, blocks=joined.blocks))
