"""A right-hand side: patsy names and codes its terms, and they are built here, rows last."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import patsy

from smdml.design.factors import Counts, Factor, Variables
from smdml.design.wording import count, listing
from smdml.exceptions import DataError, IdentificationError, SpecificationError

MAX_COLUMNS = 2_500
MAX_NUMBERS = 2**30  # In one matrix: 8 GiB.


@dataclass(frozen=True, eq=False)
class TermColumns:
    """Columns that are the products of some factors' columns, the first factor's running fastest.

    ``contrasts`` holds a (levels, columns) matrix for each categorical factor, else None.
    """

    term: str
    names: tuple[str, ...]
    factors: tuple[int, ...]
    contrasts: tuple[np.ndarray | None, ...]

    def build(self, values: Sequence[np.ndarray], n: int) -> np.ndarray:
        """Return the columns, (len(names), n). A category may come as shares, (levels, n)."""
        product = None
        for j, contrast in zip(self.factors, self.contrasts, strict=True):
            part = values[j]
            if contrast is not None:
                part = contrast.T.take(part, axis=1) if part.ndim == 1 else contrast.T @ part
            if product is not None:
                part = (part[:, None] * product).reshape(len(part) * len(product), n)
            product = part
        return np.ones((1, n)) if product is None else product


@dataclass(frozen=True, eq=False)
class Terms:
    """One side of a formula, or the columns of an array.

    Attributes
    ----------
    factors : tuple of Factor
    products : tuple of tuple of int
        Each term's factors; the intercept has none.
    implied_intercept : bool
        Categories are coded as if there were an intercept, but it is not a column.
    from_array : bool
    blocks : tuple of TermColumns
        The columns, once fitted.
    omitted : tuple of str
        Columns of the blocks that are left out.
    """

    factors: tuple[Factor, ...]
    products: tuple[tuple[int, ...], ...]
    implied_intercept: bool = False
    from_array: bool = False
    blocks: tuple[TermColumns, ...] = ()
    omitted: tuple[str, ...] = ()

    @classmethod
    def of_columns(cls, names: Iterable[str], implied_intercept: bool = False) -> Terms:
        """Return a term for each column."""
        factors = tuple(map(Factor.of_column, names))
        return cls(factors, tuple((j,) for j in range(len(factors))), implied_intercept, True)

    @property
    def has_intercept(self) -> bool:
        """Whether the formula has one."""
        return () in self.products

    @property
    def variables(self) -> tuple[str, ...]:
        """The data's columns that the factors use."""
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.variables))

    @cached_property
    def columns(self) -> tuple[tuple[str, TermColumns], ...]:
        """Each column's name and block."""
        every = ((name, block) for block in self.blocks for name in block.names)
        return tuple((name, block) for name, block in every if name not in self.omitted)

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names."""
        return tuple(name for name, _ in self.columns)

    @property
    def names_by_term(self) -> dict[str, tuple[str, ...]]:
        """Each term's columns."""
        return group((block.term, name) for name, block in self.columns)

    def without_intercept(self) -> Terms:
        """Return the terms for a model that has its own intercept, or needs none."""
        return replace(self, products=tuple(filter(None, self.products)), implied_intercept=True)

    def bases(self) -> Iterator[tuple[str, Factor, int]]:
        """Yield each term whose dummies leave out a level, the factor, and that level's place."""
        for block in self.blocks:
            for j, contrast in zip(block.factors, block.contrasts, strict=True):
                if contrast is not None and not contrast.any(axis=1).all():
                    yield block.term, self.factors[j], int(contrast.any(axis=1).argmin())

    def fit(
        self,
        data: Variables,
        n: int,
        counts: Counts = None,
        is_shared: Callable[[np.ndarray], bool] | None = None,
    ) -> tuple[Terms, list[np.ndarray]]:
        """Learn the factors and their coding; return the fitted terms and the factors' values.

        On choice data, ``is_shared`` says whether values are the same within each case.
        """
        fits = [factor.fit(data, n, counts) for factor in self.factors]
        factors = tuple(factor for factor, _, _ in fits)
        self._check_size(factors, n)
        if self.from_array and not self.has_intercept and all(f.levels is None for f in factors):
            blocks = tuple(
                TermColumns(f.name, (f.name,), (j,), (None,)) for j, f in enumerate(factors)
            )
        else:
            shared = {
                j
                for j, (factor, value, _) in enumerate(fits)
                if is_shared and not factor.by_alt and all(map(is_shared, np.atleast_2d(value)))
            }
            blocks = tuple(self._code([_Outline(f, contrast) for f, _, contrast in fits], shared))
        fitted = replace(self, factors=factors, blocks=blocks, omitted=())
        return fitted, [value for _, value, _ in fits]

    def require_levels(self) -> None:
        """Raise for a category of one level, which would quietly have no column."""
        for factor in self.factors:
            if factor.levels is not None and len(factor.levels) == 1:
                raise IdentificationError(
                    f"{factor.name!r} is constant: it is {listing(factor.levels)} in every row "
                    "used. Leave it out."
                )

    def evaluate(self, data: Variables, n: int) -> list[np.ndarray]:
        """Return the fitted factors' values."""
        return [factor.evaluate(data, n) for factor in self.factors]

    def build(self, values: Sequence[np.ndarray], n: int) -> np.ndarray:
        """Return the columns, (k, n), from the factors' values."""
        plain = self.from_array and self.names == tuple(factor.name for factor in self.factors)
        if plain and values and (whole := _matrix_of(values)) is not None:
            return whole
        matrix, start = np.empty((len(self.columns), n)), 0
        for block in self.blocks:
            part = block.build(values, n)
            if self.omitted:
                part = part[[name not in self.omitted for name in block.names]]
            matrix[start : start + len(part)] = part
            start += len(part)
        return matrix

    def _code(self, outlines: list[_Outline], shared: set[int]) -> Iterator[TermColumns]:
        """Yield the terms' columns, coded as if the terms that the model absorbs were there too.

        Those are its own intercept and, in a choice, the ``shared`` part of each term: ``male``
        cancels from all utilities, so ``brand:male`` has a base brand.
        """
        terms, stated = [patsy.INTERCEPT] * self.implied_intercept, set()
        for product in self.products:
            term = patsy.Term([outlines[j] for j in product])
            if shared & set(product) and not any(self.factors[j].by_alt for j in product):
                terms.append(patsy.Term([outlines[j] for j in product if j in shared]))
            terms.append(term)
            stated.add(term)
        terms = list(dict.fromkeys(terms))
        if not terms:
            return
        try:
            (info,) = patsy.design_matrix_builders([terms], lambda: [{}], patsy.EvalEnvironment([]))
        except (patsy.PatsyError, ValueError) as error:
            raise SpecificationError(f"The formula's terms cannot be coded: {error}") from error
        names = iter(info.column_names)
        for term, subterms in info.term_codings.items():
            for part in subterms:
                own = tuple(next(names) for _ in range(part.num_columns))
                if term in stated:
                    coded = [part.contrast_matrices.get(outline) for outline in part.factors]
                    contrasts = tuple(None if c is None else c.matrix for c in coded)
                    yield TermColumns(
                        term.name(), own, tuple(map(outlines.index, part.factors)), contrasts
                    )

    def _check_size(self, factors: Sequence[Factor], n: int) -> None:
        sizes = [f.width if f.levels is None else len(f.levels) for f in factors]
        widths = {product: math.prod(sizes[j] for j in product) for product in self.products}
        for factor, size in zip(factors, sizes, strict=True):
            if factor.levels is not None and size > max(100, n // 2):
                raise DataError(
                    f"{factor.name!r} has {count(size, 'level')} in {count(n)}, so it looks like "
                    "an identifier or a number rather than a category. Leave it out or group it."
                )
        if widths:
            widest = max(widths, key=widths.__getitem__)
            name = ":".join(factors[j].name for j in widest)
            total = sum(widths.values())
            check_size(total, total * n, f"The largest term, {name!r}, has {widths[widest]:,}")


class _Outline:
    """A factor's name and levels, with no rows: all that patsy needs to choose its coding."""

    origin = None

    def __init__(self, factor: Factor, contrast: object) -> None:
        self.factor, self.contrast = factor, contrast

    def name(self) -> str:
        return self.factor.name

    def memorize_passes_needed(self, state: object, env: object) -> int:
        return 0

    def eval(self, state: object, data: object) -> object:
        if self.factor.levels is None:
            return np.zeros((1, self.factor.width))
        return patsy.builtins.C([], self.contrast, self.factor.levels)


def _matrix_of(rows: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return the matrix whose rows these are, each (1, n), if there is one: it needs no copy."""
    whole = rows[0].base
    if not isinstance(whole, np.ndarray) or whole.shape != (len(rows), rows[0].shape[-1]):
        return None
    same = (
        row.__array_interface__ == whole[j : j + 1].__array_interface__
        for j, row in enumerate(rows)
    )
    return whole if whole.dtype == np.float64 and whole.flags.c_contiguous and all(same) else None


def check_size(columns: int, numbers: int, culprit: str) -> None:
    """Refuse a matrix past the limits, before it is allocated."""
    if columns > MAX_COLUMNS or numbers > MAX_NUMBERS:
        raise DataError(
            f"The design would have {count(columns, 'column')} and {count(numbers, 'number')}; the "
            f"limits are {MAX_COLUMNS:,} and {MAX_NUMBERS:,}. {culprit}. If it is an identifier, "
            "leave it out; otherwise group its levels."
        )


def group(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    """Collect the names that belong to each term."""
    groups: dict[str, tuple[str, ...]] = {}
    for term, name in pairs:
        groups[term] = (*groups.get(term, ()), name)
    return groups
