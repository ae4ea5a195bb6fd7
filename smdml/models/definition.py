"""From a formula or arrays, and keywords, to a likelihood."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
import torch
from patsy import EvalEnvironment
from statsmodels.base.model import LikelihoodModel

from smdml import design as designs
from smdml.design import Design, Parameters, Regressors, Response
from smdml.design.columns import ArrayLike
from smdml.design.inputs import (
    FREQ_WEIGHTS,
    MUNDLAK,
    OFFSET,
    WEIGHTS,
    Inputs,
    RowInput,
    one_or_several,
)
from smdml.design.wording import count, suggestion
from smdml.exceptions import DataError, SpecificationError
from smdml.families.base import Family
from smdml.likelihood.constraints import Constraints
from smdml.likelihood.indexed import IndexLikelihood
from smdml.likelihood.indices import IndexBlock, Indices
from smdml.likelihood.likelihood import Likelihood
from smdml.likelihood.newton import Array, Mask
from smdml.models.restrictions import restrict
from smdml.results.storable import Storable

Self = TypeVar("Self", bound="Definition")
#: Keywords as the user typed them.
Keywords = dict[str, Any]

_RESTRICTIONS = dict.fromkeys(["constant", "fixed", "bounds"])
_MOST_LEVELS = 100


class Definition(Storable, LikelihoodModel):
    """A family, on a design, with named and constrained parameters.

    A model states its `family`, and overrides what it does differently: how the outcome is read
    and checked (`_read_response`), a family that depends on it (`_family`), what the family sees
    of a row (`_rows`), and the indices (`_blocks`).
    """

    family: Family
    #: The model's own keywords that give a value for each row.
    inputs: ClassVar[tuple[RowInput, ...]] = ()
    #: Its other keywords, and their defaults.
    defaults: ClassVar[Mapping[str, object]] = {}
    #: Whether regressors may be endogenous.
    takes_instruments: ClassVar[bool] = False
    _from_arrays: ClassVar[Callable[..., Design]] = staticmethod(designs.from_arrays)
    _from_formula: ClassVar[Callable[..., Design]] = staticmethod(designs.from_formula)

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike,
        w: ArrayLike | None = None,
        *,
        subset: ArrayLike | None = None,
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
        data: pd.DataFrame,
        subset: ArrayLike | None = None,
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
            Endogenous regressors stand in brackets with their instruments: ``x + [d ~ z1 + z2]``.
        data : DataFrame
        subset : mask or row labels
        missing : {"drop", "raise"}
        weights, freq_weights : column name or array
            Sampling weights, which imply a sandwich covariance; and counts of repeated rows.
        mundlak : column name or array
            A panel's unit, for correlated random effects. Each regressor that varies within it
            gains its unit's mean, ``mean[x]``, and W gains the means of its own columns.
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
    def _from_design(cls: type[Self], design: Design, keywords: Keywords) -> Self:
        model = cls.__new__(cls)
        model._build(design, keywords)
        return model

    @classmethod
    def restored(
        cls: type[Self],
        design: Design,
        keywords: Keywords,
        response: Response,
        family: Family,
        parameters: Parameters,
        constraints: Constraints,
    ) -> Self:
        """Return the model that was built of these parts, without reading or checking the data."""
        model = cls.__new__(cls)
        model.design, model.keywords, model.response = design, keywords, response
        model.family, model.parameters, model.constraints = family, parameters, constraints
        model._tell_statsmodels()
        return model

    @classmethod
    def row_inputs(cls) -> dict[str, RowInput]:
        """Return every keyword that gives a value for each row, by name."""
        return {own.name: own for own in (*cls.inputs, WEIGHTS, FREQ_WEIGHTS, MUNDLAK)}

    @classmethod
    def _sort(cls, given: Keywords, formula: bool) -> tuple[Keywords, Keywords]:
        """Split keywords into those that read the data and those that the model keeps."""
        own = {**_RESTRICTIONS, **cls.defaults, **given}
        reading = cls._reading(own, formula)
        reading["inputs"] = cls._given_inputs(own)
        staged: Keywords = {
            key: own.pop(key) for key in ("endogenous", "instruments") if key in own
        }
        if staged and formula:
            raise SpecificationError("A formula names its instruments in brackets: 'y ~ [d ~ z]'.")
        reading |= staged
        for name in own.keys() - {*_RESTRICTIONS, *cls.defaults}:
            known = cls._known(formula)
            hint = suggestion(name, known) or f" It takes {', '.join(known)}."
            raise SpecificationError(f"{cls.__name__} has no keyword {name!r}.{hint}")
        if not isinstance(own["constant"], str | None):
            if not np.iterable(own["constant"]):
                raise SpecificationError("constant must list names of parameters or of terms.")
            own["constant"] = list(own["constant"])
        return reading, copy.deepcopy(own)

    @classmethod
    def _given_inputs(cls, keywords: Keywords) -> Inputs:
        """Take the row inputs out of `keywords`."""
        if keywords.pop("absorb", None) is not None:
            raise SpecificationError(
                f"{cls.__name__} has no consistent estimator with fixed effects: only ols, poisson "
                "and logit take absorb=. For correlated random effects, name the unit in mundlak=."
            )
        if len(units := one_or_several(keywords.pop(MUNDLAK.name, None))) > 1:
            raise SpecificationError("mundlak= names one unit. For time effects, add C(year).")
        keywords[MUNDLAK.name] = units[0] if units else None
        return {row: keywords.pop(key, row.default) for key, row in cls.row_inputs().items()}

    @classmethod
    def _reading(cls, keywords: Keywords, formula: bool) -> Keywords:
        """Return what the design's builder needs to know, taking it out of `keywords`."""
        return {}

    @classmethod
    def _known(cls, formula: bool) -> list[str]:
        return [*cls.defaults, *cls.row_inputs(), *_RESTRICTIONS, "subset", "missing"]

    def _build(self, design: Design, keywords: Keywords) -> None:
        if design.first_stage and not self.takes_instruments:
            raise SpecificationError(
                f"{type(self).__name__} takes no instruments. The models that do are ols, logit, "
                "probit, tobit, poisson, clogit and nlogit."
            )
        self.design, self.keywords = design, keywords
        self.response = self._read_response()
        self.family, self.parameters = self._family(), self._parameters()
        limits = (keywords[key] for key in _RESTRICTIONS)
        self.constraints = restrict(self.parameters, self._own_constraints(), *limits)
        self._check_identification()
        self._tell_statsmodels()

    def _tell_statsmodels(self) -> None:
        """Give statsmodels its record of the data."""
        design, response, values = self.design, self.response.values, self.design.regressors.values
        columns = values.reshape(values.shape[0] * values.shape[1], len(design)).T
        names = design.regressors.names if len(values) == 1 and design.regressors.names else None
        index = design.index
        endog = (pd.Series if response.ndim == 1 else pd.DataFrame)(response.T, index, copy=False)
        super().__init__(endog, pd.DataFrame(columns, index, names, copy=False), hasconst=False)
        self.formula, self.data.ynames, self.data.frame = (
            design.formula,
            design.response_name,
            design.frame,
        )
        self.data.xnames = self.data.param_names = self.parameters.reported

    def without_data(self: Self) -> Self:
        """Return a copy that holds no row, but can still put new data on the fitted terms."""
        response = replace(self.response, values=np.array(self.response.values[..., :0]))
        parts = self.family, self.parameters, self.constraints
        return self.restored(self.design.without_data(), self.keywords, response, *parts)

    @property
    def ancillary(self) -> tuple[str, ...]:
        """Parameters beside the regressors', each an index of its own."""
        return ()

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood of the fitted rows."""
        return self._as_fitted(self._plain)

    def _as_fitted(self, plain: IndexLikelihood) -> Likelihood:
        """Return the likelihood that is maximised, if that is not the `plain` one of the rows."""
        return plain

    @cached_property
    def _plain(self) -> IndexLikelihood:
        return self._likelihood(self.design, self.response.values)

    def likelihood_of(self, design: Design) -> Likelihood:
        """Return the likelihood on the fitted rows, or on others with a stand-in outcome.

        It holds no absorbed effect.
        """
        if design is self.design:
            return self._plain
        return self._likelihood(
            design, np.full((*self.response.values.shape[:-1], len(design)), 0.5)
        )

    def _likelihood(self, design: Design, response: Array) -> IndexLikelihood:
        y = torch.from_numpy(np.vstack(self._rows(design, response), dtype=float))
        shift = None if (offset := self._offset(design)) is None else torch.tensor(offset)
        indices = Indices(tuple(self._blocks(design)), len(self.parameters.names), shift)
        weights = np.ones(len(design)) if (given := design.weights) is None else given
        lenders = design.recipe.layout.lenders if design.recipe.layout else ()
        family = self.family.with_borrowers(lenders) if lenders else self.family
        return IndexLikelihood(family, y, indices, torch.from_numpy(weights))

    def _offset(self, design: Design) -> Array | None:
        """Return what is added to the first index."""
        return design.columns.get(OFFSET.name)

    def _read_response(self) -> Response:
        """Return the outcome, checked against the family's support."""
        return Response(self._varied(self.design.response.numbers()))

    def _family(self) -> Family:
        return self.family

    def _categories(self, ordered: bool) -> Response:
        """Read the outcome as codes 0 … J−1 of J levels."""
        codes, levels = self.design.response.checked_labels().categories(ordered)
        if len(levels) > _MOST_LEVELS:
            raise DataError(
                f"{self.design.response_name!r} has {len(levels):,} distinct values, but this "
                f"model takes at most {_MOST_LEVELS} categories. Group them, or use another model."
            )
        return Response(self._varied(codes), tuple(levels))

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

    def _tally(self, kinds: Mapping[str, Mask]) -> dict[str, int]:
        """Count the observations of each kind."""
        counts = self.design.columns.get(FREQ_WEIGHTS.name, 1)
        return {kind: int((rows * counts).sum()) for kind, rows in kinds.items()}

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

    def _blocks(self, design: Design) -> list[IndexBlock]:
        blocks, first = [], 0
        for side in [design.regressors, *design.extra.values()]:
            blocks.append(block_of(side, first))
            first += len(side.names)
        if own := self._ancillary_indices(first):
            blocks.append(IndexBlock.of_parameters(own, len(design)))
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


def block_of(side: Regressors, first: int = 0) -> IndexBlock:
    """Return the indices of one right-hand side, whose parameters begin at `first`."""
    count, slots, rows = side.values.shape
    return (
        IndexBlock(torch.from_numpy(side.values), torch.from_numpy(side.positions + first).long())
        if slots
        else zero_block(count, rows)
    )


def zero_block(count: int, rows: int) -> IndexBlock:
    """Return `count` indices that are zero whatever θ is."""
    zeros = torch.zeros(1, 1, 1, dtype=torch.float64).expand(count, 1, rows)
    return IndexBlock(zeros, torch.zeros(count, 1, dtype=torch.long))
