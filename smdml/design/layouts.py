"""Long, wide and packed choice data, each read into the same `RawData`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
import pandas as pd

from smdml.design.columns import ArrayLike, Column, Label
from smdml.design.raw import RawData
from smdml.design.source import Source
from smdml.design.terms import MAX_NUMBERS
from smdml.design.wording import count, listing, suggestion
from smdml.exceptions import DataError, SpecificationError

MAX_ALTERNATIVES = 1_000
SPELLINGS = ("{name}_{alt}", "{name}.{alt}", "{name}{alt}", "{alt}_{name}")

Origins = tuple[str | float, ...]  # For each alternative, a column or a number.
Availability = str | Mapping[Label, str | float] | None  # A column or stub, or each one's origin.


@dataclass(frozen=True, eq=False)
class Layout:
    """The alternatives of a choice, and which parameters they have.

    Attributes
    ----------
    alternatives : tuple
    base : int
        The position of the alternative that has no constant.
    constants : bool
    shared : tuple of str
        The ``by_alt`` columns that are the same within each case, so that the base has none.
    lenders : tuple of int
        For each of the last alternatives, which were not fitted, the position of the one whose
        parameters it borrows.
    """

    alternatives: tuple[Label, ...]
    base: int
    constants: bool = True
    shared: tuple[str, ...] = ()
    lenders: tuple[int, ...] = ()

    @property
    def owners(self) -> list[int]:
        """For each alternative, the position of the fitted one whose parameters it has."""
        return [*range(len(self.alternatives) - len(self.lenders)), *self.lenders]

    def finder(self, source: Source) -> Callable[[str], bool]:
        """Return a test of whether a name stands for several columns, as in wide data."""
        return lambda name: False

    def resolved(self, source: Source, variables: Sequence[str]) -> Layout:
        """Return the layout, knowing where each variable is found."""
        return self

    def read(self, source: Source, variables: Sequence[str], response: Column | None) -> RawData:
        """Return the cases of a frame, with their attributes and, if given, their choices."""
        raise NotImplementedError

    def _raw(
        self,
        source: Source,
        t: dict[str, Column],
        available: np.ndarray,
        gaps: dict[str, np.ndarray],
        chosen: Column | None,
    ) -> RawData:
        """Check that each choice, a position in the alternatives, was available."""
        if chosen is None:
            gaps = gaps | {"an available alternative": available.sum(axis=0) == 0}
            return RawData(source, t, {}, {}, {}, available, gaps)
        closed = ~available[chosen.values, np.arange(len(chosen))]
        for lacking in (chosen.missing, *gaps.values()):
            if lacking is not None:
                closed &= ~lacking
        if closed.any():
            raise DataError(
                f"The chosen alternative is unavailable in {count(closed.sum(), 'case')} "
                f"({listing(source.index[closed])}): the first chose "
                f"{self.alternatives[chosen.values[closed][0]]!r}. Correct avail=, or drop them."
            )
        labels = pd.Index(self.alternatives, tupleize_cols=False)
        y = {chosen.name: replace(chosen, kind="category", levels=labels)}
        return RawData(source, t, {}, y, {}, available, gaps)

    def _availability(
        self, source: Source, origins: Origins | np.ndarray | None
    ) -> tuple[np.ndarray, dict]:
        """Return (J, n) availability from a column an alternative, and the cases that lack it."""
        if origins is None:
            return np.ones((len(self.alternatives), len(source.rows)), dtype=bool), {}
        columns = [source.read(origin, "avail") for origin in origins]
        gaps = {column.name: column.missing for column in columns if column.missing is not None}
        return np.stack([column.binary() == 1 for column in columns]), gaps


@dataclass(frozen=True, eq=False)
class Long(Layout):
    """A row for each alternative of each case; ``case``, ``alt`` and ``avail`` name columns."""

    case: str = ""
    alt: str = ""
    avail: str | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        case: str,
        alt: str,
        avail: Availability,
        alternatives: Sequence[Label] | None,
        base: Label,
    ) -> Layout:
        """Find the alternatives: unless stated, those that some case has."""
        if not (isinstance(case, str) and isinstance(alt, str) and isinstance(avail, str | None)):
            raise SpecificationError("On long data, case=, alt= and avail= are names of columns.")
        if alternatives is None:
            labels = source.read(alt, alt)
            if avail is not None:
                labels = labels.take(source.read(avail, avail).binary() != 0)
            alternatives = labels.checked_labels().categories()[1]
        return cls(*_alternatives(alternatives, base, alt), case=case, alt=alt, avail=avail)

    def cases(self, source: Source) -> Source:
        """Return the source with its rows grouped into cases, in sorted order."""
        column = source.read(self.case, self.case)
        if column.missing is not None:
            raise DataError(
                f"{self.case!r} is missing in {count(column.missing.sum())}, which belong to no "
                "case. Fill it in, or drop the cases that they came from."
            )
        column = column.factorized()
        assert column.levels is not None
        cases = column.levels.rename(self.case)
        return replace(source, owner=column.values, cases=cases, given_cases=cases)

    def read(self, source: Source, variables: Sequence[str], response: Column | None) -> RawData:
        source = self.cases(source)
        assert source.owner is not None
        owner, n, labels = source.owner, len(source.index), source.read(self.alt, self.alt)
        flags = source.read(1 if self.avail is None else self.avail, "avail")
        offered, gaps = flags.binary() == 1, {}
        for column in (flags, labels):
            if column.missing is not None:
                gaps[column.name] = np.bincount(owner[column.missing], minlength=n) > 0
                offered &= ~column.missing
        rows = np.flatnonzero(offered)
        among = "the alternatives" + " (shares and welfare add one with like=)" * (response is None)
        alt = labels.take(rows).positions(self.alternatives, among)
        row_of = self._table(source, rows, alt)
        available = row_of >= 0
        cells = row_of[available]
        t = {name: source.read(name, name).take(cells) for name in variables}
        if self.lenders and self.alt in t:  # As a regressor, a new label stands for its lender's.
            owners = np.take(self.owners, np.nonzero(available)[0])
            t[self.alt] = Column.read(self.alt, list(self.alternatives)).take(owners)
        chosen = None
        if response is not None:
            chosen = self._chosen(source, response, labels, offered, gaps)
        return self._raw(source.take_rows(offered), t, available, gaps, chosen)

    def _table(self, source: Source, rows: np.ndarray, alt: np.ndarray) -> np.ndarray:
        """Return the row of each alternative and case, (J, n); -1 where there is none."""
        assert source.owner is not None
        shape, owner = (len(self.alternatives), len(source.index)), source.owner[rows]
        if shape[0] * shape[1] > MAX_NUMBERS:
            raise DataError(f"{self.alt!r} and {self.case!r} span too large a table: {shape}.")
        row_of = np.full(shape, -1)
        row_of[alt, owner] = rows
        if (repeated := row_of[alt, owner] != rows).any():
            cases = source.index[np.unique(owner[repeated])]
            raise DataError(
                f"An alternative, such as {self.alternatives[alt[repeated][0]]!r}, has several "
                f"rows in {count(len(cases), 'case')} ({listing(cases)}). {self.case!r} must "
                "identify one choice; a person's repeated choices are a cluster, not a case."
            )
        return row_of

    def _chosen(
        self, source: Source, response: Column, labels: Column, offered: np.ndarray, gaps: dict
    ) -> Column:
        assert source.owner is not None
        owner, n, marks = source.owner, len(source.index), response.binary()
        missing = np.bincount(owner[np.isnan(marks) & offered], minlength=n) > 0
        complete = ~np.any([missing, *gaps.values()], axis=0)
        rows = np.flatnonzero((marks == 1) & complete[owner])
        choices = np.bincount(owner[rows], minlength=n)
        for wrong, problem in ((choices > 1, "more than one"), (complete & (choices == 0), "no")):
            if wrong.any():
                cases = source.index[wrong]
                raise DataError(
                    f"{response.name!r} marks {problem} chosen row in case {listing(cases[:1])}; "
                    f"in all, in {count(len(cases), 'case')} ({listing(cases)}). Each case needs "
                    "exactly one: correct or drop them."
                )
        codes = np.zeros(n, dtype=np.int64)
        codes[owner[rows]] = labels.take(rows).positions(self.alternatives, "those available")
        return Column(response.name, codes, missing=missing if missing.any() else None)


@dataclass(frozen=True, eq=False)
class Wide(Layout):
    """A row for each case; ``varying`` and ``avail`` say where each alternative's values are.

    ``unused`` lists the fitted data's columns that are spelled like those of a further alternative.
    """

    varying: dict[str, Origins] = field(default_factory=dict)
    avail: Origins | None = None
    unused: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        response: Column,
        avail: Availability,
        varying: Mapping[str, Mapping[Label, str | float]],
        alternatives: Sequence[Label] | None,
        base: Label,
    ) -> Layout:
        """Find the alternatives: unless stated, those chosen or named in ``varying``."""
        for name, origins in varying.items():
            if not isinstance(origins, Mapping):
                raise SpecificationError(f"varying[{name!r}] must map alternatives to columns.")
        if alternatives is None:
            alternatives = response.checked_labels().categories()[1]
            seen = set(map(str, alternatives))
            named = dict.fromkeys(alt for origins in varying.values() for alt in origins)
            if others := [alt for alt in named if str(alt) not in seen]:
                alternatives += others
                if response.kind not in ("category", "ordered"):
                    alternatives.sort(key=lambda alt: (isinstance(alt, str), alt))
        layout = cls(*_alternatives(alternatives, base, response.name))
        stated = {name: layout._stated(f"varying[{name!r}]", o) for name, o in varying.items()}
        offered = None
        if isinstance(avail, str):
            offered = stated.get(avail) or layout._spelled(source, avail)
        elif isinstance(avail, Mapping):
            offered = layout._stated("avail", avail)
        elif avail is not None:
            raise SpecificationError("On wide data, avail= is a stub or {alternative: column}.")
        return replace(layout, varying=stated, avail=offered)

    def finder(self, source: Source) -> Callable[[str], bool]:
        return lambda name: name in self.varying or any(self._candidates(source, name))

    def resolved(self, source: Source, variables: Sequence[str]) -> Layout:
        stubs = [name for name in variables if name not in (*self.varying, *source.names)]
        return replace(self, varying=self.varying | {s: self._spelled(source, s) for s in stubs})

    def read(self, source: Source, variables: Sequence[str], response: Column | None) -> RawData:
        available, gaps = self._availability(source, self.avail)
        t = {name: self._attribute(source, name, available) for name in variables}
        if response is not None:
            codes = response.positions(self.alternatives, "the alternatives")
            response = Column(response.name, codes, missing=response.missing)
        return self._raw(source, t, available, gaps, response)

    def _attribute(self, source: Source, name: str, available: np.ndarray) -> Column:
        if name not in self.varying:
            return source.read(name, name).take(np.nonzero(available)[1])
        parts = [
            source.series(o) if isinstance(o, str) else pd.Series(np.full(len(source.rows), o))
            for o in self.varying[name]
        ]
        stacked = pd.concat(parts, ignore_index=True)
        return Column.read(name, stacked if available.all() else stacked[available.ravel()])

    def _stated(self, keyword: str, origins: Mapping[Label, str | float]) -> Origins:
        given = {str(alt): origin for alt, origin in origins.items()}
        if set(given) != set(map(str, self.alternatives)):
            raise SpecificationError(
                f"{keyword} names {listing(origins, 20)}, but the alternatives are "
                f"{listing(self.alternatives, 20)}. Give each a column or a number."
            )
        if not all(isinstance(origin, (str, Real)) for origin in given.values()):
            raise SpecificationError(f"{keyword} must hold names of columns, or numbers.")
        return tuple(given[str(alt)] for alt in self.alternatives)

    def _candidates(self, source: Source, name: str) -> list[list[str]]:
        """Return, for each alternative, the columns that are spelled like its attribute."""
        columns = set(source.names)
        spelled = [[s.format(name=name, alt=alt) for s in SPELLINGS] for alt in self.alternatives]
        return [[column for column in options if column in columns] for options in spelled]

    def _spelled(self, source: Source, name: str) -> Origins:
        found = self._candidates(source, name)
        for alt, columns in zip(self.alternatives, found, strict=True):
            if len(columns) != 1:
                problem = f"both {listing(columns)}" if columns else f"no column '{name}_{alt}'"
                raise DataError(
                    f"For {name!r} of alternative {alt!r} the data have {problem}. Say where it "
                    f"is: varying={{{name!r}: {{{alt!r}: column or number, ...}}}}. If the data "
                    "are long, pass case= and alt=."
                )
        return tuple(column for (column,) in found)


@dataclass(frozen=True, eq=False)
class Packed(Layout):
    """An array whose row holds the first alternative's attributes, then the second's, and so on."""

    attributes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        size: int | None,
        alternatives: Sequence[Label] | None,
        base: Label,
        names: Sequence[str] | None,
    ) -> Packed:
        """Find J and K from the array's shape and the keywords."""
        if size is None and alternatives is None and len(shape) != 3:
            raise SpecificationError("Pass n_alternatives=, or attributes of shape (n, J, K).")
        if size is None:
            size = shape[1] if alternatives is None else len(alternatives)
        labels = range(size) if alternatives is None else alternatives
        layout = cls(*_alternatives(labels, base, "n_alternatives"))
        if len(labels) != size:
            raise SpecificationError(f"n_alternatives is {size}, but {len(labels)} are named.")
        width = int(np.prod(shape[1:]))
        if width % size:
            raise DataError(
                f"exog has {count(width, 'column')}, which {size} alternatives do not divide. Each "
                "alternative needs the same K attributes; do not add a constant."
            )
        names = [f"x{k + 1}" for k in range(width // size)] if names is None else names
        if not len(set(names)) == len(names) == width // size:
            raise SpecificationError(f"names= must hold {width // size} different names.")
        return replace(layout, attributes=tuple(names))

    def unpack(
        self, source: Source, exog: ArrayLike, avail: ArrayLike | None, response: Column | None
    ) -> RawData:
        """Return the cases of an array, with their attributes and, if given, their choices."""
        size, width = len(self.alternatives), len(self.attributes)
        if np.shape(exog)[1:] not in ((size * width,), (size, width)):
            raise DataError(
                f"exog has shape {np.shape(exog)}; {size} alternatives with {width} attributes "
                f"need (n, {size * width}) or (n, {size}, {width})."
            )
        table = np.asarray(exog).reshape(len(exog), size, width)
        table = table if len(source.rows) == len(table) else table[source.rows]
        if avail is not None and np.shape(avail)[1:] != (size,):
            raise DataError(f"avail has shape {np.shape(avail)}, but needs (n, {size}).")
        flags = None if avail is None else np.asarray(avail).T
        available, gaps = self._availability(source, flags)
        t = {}
        for k, name in enumerate(self.attributes):
            column = Column.read(name, table[:, :, k].T[available])
            t[name] = Column(name, column.numbers(), missing=column.missing)
        if response is not None:
            labels = self.alternatives if response.levels is not None else range(size)
            codes = response.positions(labels, f"the alternatives 0 ... {size - 1}")
            response = Column(response.name, codes, missing=response.missing)
        return self._raw(source, t, available, gaps, response)


def _alternatives(
    labels: Sequence[Label], base: Label, origin: str
) -> tuple[tuple[Label, ...], int]:
    """Check the alternatives; return them and the base's position."""
    if len(labels) > MAX_ALTERNATIVES:
        raise DataError(
            f"{origin!r} gives {count(len(labels), 'alternative')}; the limit is "
            f"{MAX_ALTERNATIVES:,}. Is it an identifier or an amount?"
        )
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    texts = list(map(str, labels))
    if len(set(texts)) < max(2, len(texts)):
        raise DataError(
            f"A choice needs two or more different alternatives, but {origin!r} has "
            f"{listing(labels) or 'none'}."
        )
    if base is None:
        return labels, 0
    if base not in labels and str(base) not in texts:
        raise SpecificationError(
            f"base={base!r} is not among the alternatives: {listing(labels, 20)}."
            + suggestion(str(base), labels)
        )
    return labels, labels.index(base) if base in labels else texts.index(str(base))
