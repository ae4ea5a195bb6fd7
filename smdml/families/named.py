"""The tensor that users' functions receive: rows first, with columns that have names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from smdml.exceptions import SpecificationError


class NamedColumns(Tensor):
    """A tensor whose last axis can be indexed by name too.

    ``theta["price"]`` is one column and ``theta[["a", "b"]]`` several. Everything else, such as
    ``theta[:, 1:]`` or ``t @ b``, works as on any tensor, and gives a plain one.

    With `alternatives`, the second axis takes their labels, as text: ``t["price"]["bus"]``,
    ``t["price", "bus"]`` and ``t["price[bus]"]`` are the same column.
    """

    columns: list[str]
    alternatives: list[str]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(
        cls, values: Tensor, columns: Sequence[str], alternatives: Sequence[str] = ()
    ) -> NamedColumns:
        """Name the last axis of `values`, shape (n, …, k). Gradients flow through."""
        named = values.as_subclass(cls)
        named.columns, named.alternatives = list(columns), list(alternatives)
        return named

    def __getitem__(self, key: Any) -> Tensor:
        if self.alternatives and (found := self._by_label(key)) is not None:
            return found
        if isinstance(key, str):
            key = (..., self._position(key))
        elif isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            key = (..., [self._position(name) for name in key])
        elif isinstance(key, tuple) and key and isinstance(key[-1], str):
            key = (*key[:-1], self._position(key[-1]))
        return super().__getitem__(key)

    def _by_label(self, key: Any) -> Tensor | None:
        """Return what a `key` names that involves the alternatives; None if it does not."""
        plain, labels = self.as_subclass(Tensor), self.alternatives
        if isinstance(key, str) and key not in self.columns and key.endswith("]"):
            key = tuple(key[:-1].rsplit("[", 1))
        if isinstance(key, str):
            if key in self.columns or key not in labels:
                return NamedColumns.of(plain[..., self._position(key)], labels)
            return NamedColumns.of(plain[:, labels.index(key)], self.columns)
        if isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], str):
            return cast(NamedColumns, self[key[0]])[str(key[1])]
        if isinstance(key, tuple) and len(key) == 3 and isinstance(key[1], str):
            if key[1] not in labels:
                raise SpecificationError(f"There is no {key[1]!r} among {labels}.")
            return self[key[0], labels.index(key[1]), key[2]]
        return None

    def _position(self, name: str) -> int:
        if name not in self.columns:
            raise SpecificationError(f"There is no {name!r} among {self.columns}.")
        return self.columns.index(name)


def call(function: Callable[..., Any], label: str, **arguments: Any) -> Any:
    """Call the user's `function` by position; if torch objects, say what it was given."""
    try:
        return function(*arguments.values())
    except (RuntimeError, IndexError) as error:
        given = [
            f"{name} is ({', '.join(['n', *map(str, value.shape[1:])])})"
            + (f" with columns {value.columns}" if isinstance(value, NamedColumns) else "")
            for name, value in arguments.items()
            if isinstance(value, Tensor)
        ]
        rows = len(next(iter(arguments.values())))
        raise SpecificationError(
            f"{label} failed on n = {rows} rows: {str(error).rstrip('.')}. Each row has its own "
            f"theta: {'; '.join(given)}. Use torch's functions, not NumPy's."
        ) from error
