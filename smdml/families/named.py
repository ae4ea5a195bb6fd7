"""The tensor that users' functions receive: rows first, with columns that have names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from smdml.exceptions import SpecificationError


class NamedColumns(Tensor):
    """A tensor whose last axis can be indexed by name too.

    ``theta["price"]`` is one column and ``theta[["a", "b"]]`` several. Everything else, such as
    ``theta[:, 1:]`` or ``t @ b``, works as on any tensor, and gives a plain one.
    """

    columns: list[str]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, values: Tensor, columns: Sequence[str]) -> NamedColumns:
        """Name the last axis of `values`, shape (n, …, k). Gradients flow through."""
        named = values.as_subclass(cls)
        named.columns = list(columns)
        return named

    def __getitem__(self, key: Any) -> Tensor:
        if isinstance(key, str):
            key = (..., self._position(key))
        elif isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            key = (..., [self._position(name) for name in key])
        elif isinstance(key, tuple) and key and isinstance(key[-1], str):
            key = (*key[:-1], self._position(key[-1]))
        return super().__getitem__(key)

    def _position(self, name: str) -> int:
        if name not in self.columns:
            raise SpecificationError(f"There is no {name!r} among {self.columns}.")
        return self.columns.index(name)


def call(function: Callable[..., Any], label: str, **arguments: Tensor) -> Any:
    """Call the user's `function` by position; if torch objects, say what it was given."""
    try:
        return function(*arguments.values())
    except (RuntimeError, IndexError) as error:
        given = [
            f"{name} is ({', '.join(['n', *map(str, value.shape[1:])])})"
            + (f" with columns {value.columns}" if isinstance(value, NamedColumns) else "")
            for name, value in arguments.items()
        ]
        rows = len(next(iter(arguments.values())))
        raise SpecificationError(
            f"{label} failed on n = {rows} rows: {str(error).rstrip('.')}. Each row has its own "
            f"theta: {'; '.join(given)}. Use torch's functions, not NumPy's."
        ) from error
