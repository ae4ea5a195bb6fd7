"""Saving, pickling and copying, for models, results and targets alike."""

from __future__ import annotations

import copy
import os
from functools import cached_property
from types import FunctionType
from typing import IO, Any, ClassVar, Protocol, TypeVar

from smdml.numerics import with_autograd

File = str | os.PathLike | IO[bytes]
Self = TypeVar("Self", bound="Storable")


class Format(Protocol):
    """The saved format. It must know every model, so it lies above them, in `smdml.storage`."""

    def save(self, item: Storable, fname: File) -> None:
        """Write `item`."""

    def load(self, fname: File) -> Any:
        """Read what `save` wrote."""

    def reduce(self, item: Storable) -> tuple[object, ...]:
        """Return a function and its arguments, for pickle."""


class Storable:
    """Files and pickles go through the versioned format; copies in memory need none."""

    #: Set by `smdml.storage`, which importing smdml always runs.
    _format: ClassVar[Format]

    def __init_subclass__(cls) -> None:
        """Make every method and property independent of the caller's mode of torch."""
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if isinstance(member, FunctionType):
                setattr(cls, name, with_autograd(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(with_autograd(member.fget)))
            elif isinstance(member, cached_property):
                member.func = with_autograd(member.func)

    def without_data(self: Self) -> Self:
        """Return a copy that holds no row of the data."""
        raise NotImplementedError

    def save(self, fname: File, remove_data: bool = False) -> None:
        """Write this to a path or an open binary file, for `smdml.load` to read.

        The file holds every column of the fitted rows, so that targets can be computed later.
        With `remove_data` it holds no row; this object keeps its own.
        """
        self._format.save(self.without_data() if remove_data else self, fname)

    @classmethod
    def load(cls, fname: File) -> Any:
        """Return what `save` wrote; the same as `smdml.load`."""
        return cls._format.load(fname)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return self._format.reduce(self)

    def __copy__(self: Self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @with_autograd
    def __deepcopy__(self: Self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin
