"""From a formula or arrays, and keywords, to a likelihood."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
import torch
from patsy import EvalEnvironment
from statsmodels.base.model import LikelihoodModel

from smdml import design as designs
from smdml.design import Design, Regressors
from smdml.design.wording import count, suggestion
from smdml.exceptions import DataError, SpecificationError
from smdml.families.base import Family
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indices import Block, Indices
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array, Mask
from smdml.models.restrictions import Parameters, restrict
from smdml.results.storable import Storable

Self = TypeVar("Self", bound="Specification")

_SHARED = dict.fromkeys(["weights", "freq_weights", "constant", "fixed", "bounds"])
_MOST_LEVELS = 100
_ROW_KEYWORDS = ("weights", "freq_weights", "left", "right", "offset", "exposure", "event")


class Specification(Storable, LikelihoodModel):
    """A family, on a design, with named and constrained parameters.

    A model states its `family`, and overrides what it does differently: how the outcome is read
    and checked (`_read_response`), what the family sees of a row (`_rows`), and the indices.
    """

    family: Family
    #: The model's own keywords, and their defaults.
    defaults: ClassVar[Mapping[str, Any]] = {}
    #: Parameters beside the regressors', each an index of its own.
    ancillary: tuple[str, ...] = ()
    _from_arrays: ClassVar[Callable[..., Design]] = staticmethod(designs.from_arrays)
    _from_formula: ClassVar[Callable[..., Design]] = staticmethod(designs.from_formula)

    def __init__(
        self,
        endog: Any,
        exog: Any,
        w: Any = None,
        *,
        subset: Any = None,
        missing: str = "none",
        **keywords: Any,
    ) -> None:
        reading, own = self._sort(keywords, formula=False)
        self._build(
            self._from_arrays(endog, exog, w, subset=subset, missing=missing, **reading), own
        )

    @classmethod
    def from_formula(
        cls: type[Self],
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        missing: str = "drop",
        eval_env: int | EvalEnvironment = 0,
        **keywords: Any,
    ) -> Self:
        """Build the model of ``Y ~ T | W``; without ``| W``, the classical one.

        Parameters
        ----------
        formula : str
            T holds the regressors, and W the characteristics that every parameter may depend on.
        data : DataFrame
        subset : mask or row labels
        missing : {"drop", "raise"}
        weights, freq_weights : column name or array
            Sampling weights, which imply a sandwich covariance; and counts of repeated rows.
        constant : list of str
            Parameters, or whole terms, that do not vary with W.
        fixed : dict
            Values to hold parameters at.
        bounds : dict
            ``(low, high)`` for a parameter, at every W. None leaves an end open.
        **keywords
            The model's own, which its class describes.
        """
        reading, own = cls._sort(keywords, formula=True)
        env = EvalEnvironment.capture(eval_env, reference=1)
        design = cls._from_formula(formula, data, env, subset=subset, missing=missing, **reading)
        return cls._from_design(design, own)

    @classmethod
    def _from_design(cls: type[Self], design: Design, keywords: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        model._build(design, keywords)
        return model

    @classmethod
    def _sort(cls, given: dict[str, Any], formula: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split keywords into those that read the data and those that the model keeps."""
        own = {**_SHARED, **cls.defaults, **given}
        reading = cls._reading(own, formula)
        for name in own.keys() - {*_SHARED, *cls.defaults}:
            known = cls._known(formula)
            hint = suggestion(name, known) or f" It takes {', '.join(known)}."
            raise SpecificationError(f"{cls.__name__} has no keyword {name!r}.{hint}")
        reading["columns"] = {key: own.pop(key) for key in _ROW_KEYWORDS if key in own}
        if not isinstance(own["constant"], str | None):
            if not np.iterable(own["constant"]):
                raise SpecificationError("constant must list names of parameters or of terms.")
            own["constant"] = list(own["constant"])
        return reading, copy.deepcopy(own)

    @classmethod
    def _reading(cls, keywords: dict[str, Any], formula: bool) -> dict[str, Any]:
        """Return what the design's builder needs to know, taking it out of `keywords`."""
        return {}

    @classmethod
    def _known(cls, formula: bool) -> list[str]:
        return [*cls.defaults, *_SHARED, "subset", "missing"]

    def _build(self, design: Design, keywords: dict[str, Any]) -> None:
        self.design, self.keywords = design, keywords
        response = self._read_response()
        self.parameters = self._parameters()
        limits = (keywords[key] for key in ("constant", "fixed", "bounds"))
        self.constraints = restrict(self.parameters, self._own_constraints(), *limits)
        self._check_identification()
        self._attach(design, response)

    def _attach(self, design: Design, response: Array) -> None:
        """Give statsmodels its record of the data."""
        values = design.regressors.values
        columns = values.reshape(values.shape[0] * values.shape[1], len(design)).T
        names = design.regressors.names if len(values) == 1 and design.regressors.names else None
        index = design.index
        endog = (pd.Series if response.ndim == 1 else pd.DataFrame)(response.T, index, copy=False)
        super().__init__(endog, pd.DataFrame(columns, index, names, copy=False), hasconst=False)
        self.design, self.formula = design, design.formula
        self.data.ynames = design.response_name
        self.data.xnames = self.data.param_names = list(self.parameters.names)
        self.data.frame = design.frame

    def without_data(self: Self) -> Self:
        """Return a copy that holds no row, but can still put new data on the fitted terms."""
        model = copy.copy(self)
        model.__dict__ = {k: v for k, v in vars(self).items() if k != "likelihood"}
        model._attach(self.design.without_data(), np.array(self.endog.T[..., :0]))
        return model

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions in θ of each term's parameters."""
        return self.parameters.terms

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood of the fitted rows."""
        return self._likelihood(self.design, self.endog.T)

    def likelihood_of(self, design: Design) -> Likelihood:
        """Return the likelihood on the fitted rows, or on others with a stand-in outcome."""
        if design is self.design:
            return self.likelihood
        return self._likelihood(design, np.full((*self.endog.shape[1:], len(design)), 0.5))

    def _likelihood(self, design: Design, response: Array) -> Likelihood:
        y = torch.from_numpy(np.vstack(self._rows(design, response), dtype=float))
        offset = design.columns.get("offset")
        if "exposure" in design.columns:
            offset = np.log(design.columns["exposure"]) + (0 if offset is None else offset)
        shift = None if offset is None else torch.tensor(offset)
        indices = Indices(tuple(self._blocks(design)), len(self.parameters.names), shift)
        weights = design.weights
        weights = np.ones(len(design)) if weights is None else weights
        return Likelihood(self.family, y, indices, torch.from_numpy(weights))

    def _read_response(self) -> Array:
        """Return the outcome, (n,) or (c, n), checked against the family's support."""
        return self._varied(self.design.response.numbers())

    def _categories(self, ordered: bool) -> tuple[Array, list[Any]]:
        """Return the outcome's codes 0 … J−1, and its J labels."""
        codes, levels = self.design.response.categories(ordered)
        if len(levels) > _MOST_LEVELS:
            raise DataError(
                f"{self.design.response_name!r} has {len(levels):,} distinct values, but this "
                f"model takes at most {_MOST_LEVELS} categories. Group them, or use another model."
            )
        return self._varied(codes), levels

    def _varied(self, values: Array) -> Array:
        if values.min() == values.max():
            raise DataError(
                f"{self.design.response_name!r} is constant: it is the same in all "
                f"{count(len(values))} used, so there is nothing to explain."
            )
        return values

    def _refuse(self, rows: Mask, problem: str, remedy: str) -> None:
        """Raise if any of the outcome's `rows` has the `problem`."""
        if rows.any():
            name = self.design.response_name
            raise DataError(f"{name!r} {problem} in {count(rows.sum())}. {remedy}")

    def _tally(self, *kinds: Mask) -> tuple[int, ...]:
        """Count the observations of each kind."""
        counts = self.design.columns.get("freq_weights", 1)
        return tuple(int((rows * counts).sum()) for rows in kinds)

    def _rows(self, design: Design, response: Array) -> list[Array]:
        """Return the parts of the family's ``y``, each (n,) or (c, n)."""
        return [response]

    def _parameters(self) -> Parameters:
        sides = [self.design.regressors, *self.design.extra.values()]
        names = [name for side in sides for name in side.names] + list(self.ancillary)
        position = {name: k for k, name in enumerate(names)}
        terms = {term: members for side in sides for term, members in side.terms.items()}
        terms |= {name: (name,) for name in self.ancillary}
        return Parameters(names, {t: [position[name] for name in own] for t, own in terms.items()})

    def _blocks(self, design: Design) -> list[Block]:
        blocks, first = [], 0
        for side in [design.regressors, *design.extra.values()]:
            blocks.append(block_of(side, first))
            first += len(side.names)
        if own := self._ancillary_indices(first):
            blocks.append(Block.of_parameters(own, len(design)))
        return blocks

    def _ancillary_indices(self, first: int) -> list[int]:
        return list(range(first, first + len(self.ancillary)))

    def _own_constraints(self) -> Constraints:
        return Constraints.none(len(self.parameters.names))

    def _roles(self) -> tuple[list[str], list[str]]:
        """Return the design's columns whose coefficients vary, and those that have none free."""
        names = np.array(self.parameters.names, dtype=object)
        return list(names[self.constraints.varying]), list(names[self.constraints.fixed])

    def _check_identification(self) -> None:
        varying, fixed = self._roles()
        designs.check_collinearity(self.design, fixed)
        designs.check_against_w(self.design, varying, fixed)


def block_of(side: Regressors, first: int = 0) -> Block:
    """Return the indices of one right-hand side, whose parameters begin at `first`."""
    count, slots, rows = side.values.shape
    return (
        Block(torch.from_numpy(side.values), torch.from_numpy(side.positions + first).long())
        if slots
        else zero_block(count, rows)
    )


def zero_block(count: int, rows: int) -> Block:
    """Return `count` indices that are zero whatever θ is."""
    zeros = torch.zeros(1, 1, 1, dtype=torch.float64).expand(count, 1, rows)
    return Block(zeros, torch.zeros(count, 1, dtype=torch.long))
