"""The design that every model is built on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from smdml.design.columns import Column, Label
from smdml.design.factors import Factor
from smdml.design.inputs import Inputs, RowInput
from smdml.design.layouts import Layout
from smdml.design.raw import Dropped, RawData
from smdml.design.source import Source
from smdml.design.terms import Terms
from smdml.exceptions import DataError


@dataclass(frozen=True, eq=False)
class Regressors:
    """r linear indices of k slots each: ``index[j] = sum_s values[j, s] * theta[positions[j, s]]``.

    An ordinary model has r = 1. A choice model has an index for each alternative, with a slot for
    its constant and one for each column. A slot with no parameter holds zeros and position 0;
    so do all the values of an unavailable alternative.

    Attributes
    ----------
    values : ndarray, (r, k, n)
        float64, C-contiguous.
    positions : ndarray of int, (r, k)
    names : tuple of str
        The parameters that the positions refer to.
    terms : dict
        Each term's name, such as ``C(state)``, and the names of its parameters.
    """

    values: np.ndarray
    positions: np.ndarray
    names: tuple[str, ...]
    terms: dict[str, tuple[str, ...]]

    def slots(self, kept: np.ndarray) -> Regressors:
        """Return the slots that a mask (k,) marks, with their parameters numbered afresh."""
        owners = self.owners
        names = tuple(name for name in self.names if kept[owners[name]])
        number = {name: k for k, name in enumerate(names)}
        renumbered = np.array([number.get(name, 0) for name in self.names], dtype=int)
        terms = {term: own for term, own in self.terms.items() if own[0] in number}
        leading = kept[: kept.sum()].all()  # These need no copy, unless there are several indices.
        values = self.values[:, : kept.sum()] if leading else self.values.compress(kept, 1)
        values = np.ascontiguousarray(values)
        return Regressors(values, renumbered[self.positions[:, kept]], names, terms)

    @property
    def owners(self) -> dict[str, int]:
        """The slot of each parameter."""
        slots = reversed(list(enumerate(self.positions.T)))
        return {self.names[k]: s for s, own in slots for k in own}

    def joined(self, other: Regressors) -> Regressors:
        """Return these slots, and then those of `other`."""
        return Regressors(
            np.concatenate([self.values, other.values], 1),
            np.concatenate([self.positions, other.positions + len(self.names)], 1),
            self.names + other.names,
            self.terms | other.terms,
        )

    def holding(self, fitted: Regressors) -> Regressors:
        """Return these slots, and then the further ones of `fitted`, such as a unit's means."""
        if fitted.names == self.names:
            return self
        held = fitted.values[:, self.values.shape[1] :]
        return replace(fitted, values=np.concatenate([self.values, held], 1))


@dataclass(frozen=True, eq=False)
class Instruments:
    """The names of the `endogenous` terms, and of the `excluded` ones that are their instruments.

    Once fitted, `terms` builds the excluded columns alone. `predicts` says whether predictions
    depend on them, so that new data must supply them.
    """

    terms: Terms
    endogenous: tuple[str, ...]
    excluded: tuple[str, ...]
    predicts: bool = True


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The regressions of the `endogenous` columns (r, e, n), which have these `names`.

    Their `regressors` are the exogenous ones and the instruments, which `excluded` names.
    """

    regressors: Regressors
    endogenous: np.ndarray
    names: tuple[str, ...]
    excluded: tuple[str, ...]

    def take(self, rows: np.ndarray) -> FirstStage:
        """Return the same on some of the rows."""
        regressors = replace(self.regressors, values=self.regressors.values[..., rows])
        return replace(self, regressors=regressors, endogenous=self.endogenous[..., rows])


@dataclass(frozen=True, eq=False)
class Recipe:
    """How data become a design. It holds no row of them.

    Attributes
    ----------
    formula : str or None
        None if the model was given arrays.
    outcomes : tuple of Factor
        The response.
    t, w, extra : Terms
        The right-hand sides.
    inputs : dict
        The row inputs that the model has, by name.
    keywords : dict
        For each of them that was given, its column's name, its number, or None for an array.
    missing : {"drop", "raise", "none"}
    layout : Layout or None
        How choice data are arranged.
    named : tuple of str
        Which of "exog" and "w" came as frames, so that new frames must have the same columns.
    interval : bool
        Whether the two outcomes are the ends of an interval, so that their NaN is data.
    averaged : dict
        The columns whose means within a unit are added, by side: "" for T, and "|" for W.
    instruments : Instruments or None
    """

    formula: str | None
    outcomes: tuple[Factor, ...]
    t: Terms
    w: Terms | None
    extra: dict[str, Terms]
    inputs: dict[str, RowInput]
    keywords: dict[str, str | float | None]
    missing: str
    layout: Layout | None = None
    named: tuple[str, ...] = ()
    interval: bool = False
    averaged: dict[str, tuple[str, ...]] = field(default_factory=dict)
    instruments: Instruments | None = None

    @property
    def sides(self) -> list[Terms]:
        """T, the further right-hand sides, and last any instruments."""
        last = [self.instruments.terms] if self.instruments else []
        return [self.t, *self.extra.values(), *last]

    @property
    def read(self) -> tuple[str, ...]:
        """The variables of all the `sides`."""
        return tuple(dict.fromkeys(name for side in self.sides for name in side.variables))

    @property
    def absorbed(self) -> dict[str, str]:
        """The row input of each absorbed factor, and what to call the factor."""
        found = {key: name for key, name in self.keywords.items() if key.startswith("absorb")}
        return {key: name if isinstance(name, str) else key for key, name in found.items()}

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables of T and of the further right-hand sides."""
        sides = (self.t, *self.extra.values())
        return tuple(dict.fromkeys(name for side in sides for name in side.variables))


@dataclass(frozen=True, eq=False)
class Design:
    """A model's data on n rows (cases, on choice data), complete and finite.

    Attributes
    ----------
    regressors : Regressors
    extra : dict of Regressors
        Further right-hand sides. Their parameters are prefixed with the key: ``inflate_age``.
    w : ndarray, (d, n), or None
        The characteristics, in the user's units, with no intercept or other constant column.
    outcomes : tuple of Column
        The response as evaluated: usually one column, and none in new data.
    columns : dict of ndarray, (n,)
        The row inputs that were given, as float64, each checked against its kind.
    dropped : Dropped
    recipe, raw
        What is needed to build it again, on other rows or at other values.
    first_stage : FirstStage or None
        It stays as it was observed while a contrast or a counterfactual moves the regressors.
    """

    regressors: Regressors
    extra: dict[str, Regressors]
    w: np.ndarray | None
    outcomes: tuple[Column, ...]
    columns: dict[str, np.ndarray]
    recipe: Recipe
    raw: RawData
    dropped: Dropped = field(default_factory=Dropped)
    first_stage: FirstStage | None = None

    def __len__(self) -> int:
        return len(self.raw)

    @property
    def index(self) -> pd.Index:
        """The rows' labels; on long data, the cases' identifiers, sorted."""
        return self.raw.source.index

    @property
    def formula(self) -> str | None:
        """The formula as it was typed; None for arrays."""
        return self.recipe.formula

    @property
    def frame(self) -> pd.DataFrame | None:
        """The rows of the user's frame that are in use; None for arrays."""
        return self.raw.source.frame

    @property
    def response(self) -> Column:
        """The outcome. Read it with ``numbers()``, ``binary()`` or ``categories()``."""
        return self.outcomes[0]

    @property
    def response_name(self) -> str:
        """The left side, as one string."""
        return " + ".join(factor.name for factor in self.recipe.outcomes)

    @property
    def w_names(self) -> tuple[str, ...]:
        """The names of the d rows of ``w``."""
        return tuple(name for names in self.w_terms.values() for name in names)

    @property
    def w_terms(self) -> dict[str, tuple[str, ...]]:
        """Each term after the bar, and the names of its rows of ``w``."""
        means = [f"mean[{name}]" for name in self.recipe.averaged.get("|", ())]
        own = {} if self.recipe.w is None else self.recipe.w.names_by_term
        return own | {name: (name,) for name in means}

    @property
    def factors(self) -> np.ndarray:
        """Each row's level of each absorbed factor, (F, n), as codes 0, 1, …."""
        return np.stack([self.columns[key] for key in self.recipe.absorbed])

    @property
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        """The variables in each term of the regressors. An intercept has none."""
        sides = {"": self.recipe.t} | {f"{key}_": side for key, side in self.recipe.extra.items()}
        found = {
            prefix + block.term: tuple(v for j in block.factors for v in side.factors[j].variables)
            for prefix, side in sides.items()
            for block in side.blocks
        }
        return dict.fromkeys(self.regressors.terms, ()) | found

    @property
    def weights(self) -> np.ndarray | None:
        """The product of sampling and frequency weights, or None if there are neither."""
        given = [self.columns[key] for key in ("weights", "freq_weights") if key in self.columns]
        return np.prod(given, axis=0) if given else None

    @property
    def alternatives(self) -> tuple[Label, ...]:
        """The J labels of choice data; otherwise empty."""
        return () if self.recipe.layout is None else self.recipe.layout.alternatives

    @property
    def base(self) -> Label:
        """The label of the alternative that has no constant."""
        layout = self.recipe.layout
        return None if layout is None else layout.alternatives[layout.base]

    @property
    def available(self) -> np.ndarray | None:
        """Which alternatives each case has: bool, (J, n). None unless these are choice data."""
        return self.raw.available

    @property
    def chosen(self) -> np.ndarray:
        """The position of each case's choice in ``alternatives``: int, (n,)."""
        return self.response.values

    def interval(self) -> np.ndarray:
        """Return the two ends of an interval response, (2, n); open ends are -inf and +inf."""
        ends = np.stack([column.numbers() for column in self.outcomes])
        return np.where(np.isfinite(ends), ends, [[-np.inf], [np.inf]])

    def limit(self, key: str) -> np.ndarray:
        """Return the censoring limit "left" or "right", (n,); infinite where there is none.

        Where the response is at the limit but for float32 rounding, as a top code of 99.9 from
        Stata is, the limit returned is the response itself, so that the two compare equal.
        """
        if key not in self.columns:
            return np.full(len(self), -np.inf if key == "left" else np.inf)
        limit = self.columns[key]
        if not self.outcomes or not len(self):
            return limit
        y = self.response.numbers()
        rounding = np.minimum(np.finfo(np.float32).eps * np.abs(limit), 1e-4 * y.std())
        return np.where(np.abs(y - limit) <= rounding, y, limit)

    def with_inputs(self, given: Inputs) -> Design:
        """Return the same rows with other values of some row inputs."""
        columns = {
            own.name: own.values(self.raw.source.fetch(what, own.name).complete())
            for own, what in given.items()
            if what is not None
        }
        return replace(self, columns=self.columns | columns) if columns else self

    def require_data(self) -> None:
        """Raise if this is the result of `without_data`."""
        if not len(self):
            raise DataError("This needs the model's data, which remove_data() has removed.")

    def without_data(self) -> Design:
        """Return a design of no rows, which can still put new data on the fitted terms."""
        none = np.zeros(0, dtype=np.intp)

        def emptied(column: Column) -> Column:
            return column.take(none).trimmed() if column.kind == "date" else column.take(none)

        def hollow(regressors: Regressors) -> Regressors:
            return replace(regressors, values=regressors.values[..., none])

        raw = RawData(
            Source(None, pd.RangeIndex(0), none),
            t={name: emptied(column) for name, column in self.raw.t.items()},
            w={name: emptied(column) for name, column in self.raw.w.items()},
            y={},
            keywords={},
            available=None if self.available is None else self.available[:, none],
        )
        return replace(
            self,
            regressors=hollow(self.regressors),
            extra={key: hollow(side) for key, side in self.extra.items()},
            w=None if self.w is None else self.w[:, none],
            outcomes=tuple(map(emptied, self.outcomes)),
            columns={key: values[none] for key, values in self.columns.items()},
            raw=raw,
            first_stage=self.first_stage and self.first_stage.take(none),
        )
