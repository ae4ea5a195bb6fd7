"""A design as plain data: dicts, lists, strings, numbers and NumPy arrays that hold no objects.

A value that is not plain becomes a dict with a ``"type"``. The records' tags and field names are
part of the saved format, so a later release must go on reading them.
"""

from __future__ import annotations

import dataclasses
import datetime
import pickle
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from smdml.design.columns import Column
from smdml.design.design import Design, Recipe, Regressors
from smdml.design.factors import Factor
from smdml.design.layouts import Long, Packed, Wide
from smdml.design.sample import Dropped, Sample
from smdml.design.source import Source
from smdml.design.terms import Block, Terms
from smdml.exceptions import DataError, SpecificationError

_RECORDS: dict[str, Any] = {
    "block": Block,
    "column": Column,
    "design": Design,
    "dropped": Dropped,
    "factor": Factor,
    "long": Long,
    "packed": Packed,
    "recipe": Recipe,
    "regressors": Regressors,
    "sample": Sample,
    "source": Source,
    "terms": Terms,
    "wide": Wide,
}
_TAGS = {record: tag for tag, record in _RECORDS.items()}


def state(design: Design) -> dict[str, Any]:
    """Return the design as plain data, with those columns of the frame that can be stored so.

    Only objects of the caller's that the formula names are pickled, each as an array of bytes.
    """
    return _encode(design)


def from_state(plain: dict[str, Any]) -> Design:
    """Return the design that `state` described."""
    return _decode(plain)


def _tagged(tag: str, *parts: Any) -> dict[str, Any]:
    return {"type": tag, "parts": [_encode(part) for part in parts]}


def _encode(value: Any) -> Any:
    if isinstance(value, (np.number, np.bool_, np.str_)):
        return float(value) if isinstance(value, np.floating) else value.item()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if type(value) in _TAGS:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Factor):
            fields["objects"] = {k: _Pickled(k, v) for k, v in value.objects.items()}
        return {"type": _TAGS[type(value)], "fields": {k: _encode(v) for k, v in fields.items()}}
    if isinstance(value, np.ndarray) and value.dtype != object:
        # patsy sums in long doubles, whose layout differs between machines.
        return value.astype(np.float64) if value.dtype == np.longdouble else value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return _tagged("tuple", *value)
    if isinstance(value, dict):
        return _tagged("dict", list(value), list(value.values()))
    if isinstance(value, _Pickled):
        return _tagged("pickle", value.name, value.dump())
    if isinstance(value, pd.DataFrame):
        columns = []
        for name, series in value.items():
            with suppress(DataError):  # A column of arbitrary objects is left behind.
                columns.append(_tagged("tuple", name, Column.read(str(name), series)))
        return {"type": "frame", "parts": [_encode(value.index), columns]}
    return _encode_index(value) if isinstance(value, pd.Index) else _encode_label(value)


def _encode_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return _tagged("range", index.start, index.stop, index.step, index.name)
    if isinstance(index, pd.MultiIndex):
        return _tagged("multi", [index.get_level_values(j) for j in range(index.nlevels)])
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        return _tagged("zoned", index.tz_convert(None), str(index.tz))
    plain = isinstance(index.dtype, np.dtype) and index.dtype != object
    return _tagged("index", index.to_numpy() if plain else index.tolist(), index.name)


def _encode_label(value: Any) -> Any:
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, pd.Interval):
        return _tagged("interval", value.left, value.right, value.closed)
    if isinstance(value, pd.Period):
        return _tagged("period", str(value), value.freqstr)
    if isinstance(value, datetime.date):
        return _tagged("time" if isinstance(value, datetime.datetime) else "day", value.isoformat())
    raise DataError(f"{value!r}, of type {type(value).__name__}, cannot be saved: make it text.")


@dataclasses.dataclass(frozen=True)
class _Pickled:
    """An object of the caller's that a formula names."""

    name: str
    value: Any

    def dump(self) -> np.ndarray:
        try:
            return np.frombuffer(pickle.dumps(self.value), dtype=np.uint8)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SpecificationError(
                f"The formula uses {self.name!r}, which cannot be saved: lambdas and local "
                "functions do not pickle. Define it at the top of a module, or make it a column."
            ) from error


def _unpickle(name: str, data: np.ndarray) -> Any:
    try:
        return pickle.loads(data.tobytes())
    except (AttributeError, ImportError) as error:
        raise SpecificationError(
            f"The saved formula uses {name!r}; define or install it before loading ({error})."
        ) from error


def _frame(index: pd.Index, columns: list[tuple[Any, Column]]) -> pd.DataFrame:
    frame = pd.DataFrame({j: column.series().array for j, (_, column) in enumerate(columns)}, index)
    return frame.set_axis([name for name, _ in columns], axis=1)


_READERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "pickle": _unpickle,
    "frame": _frame,
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi": pd.MultiIndex.from_arrays,
    "zoned": lambda index, zone: index.tz_localize("UTC").tz_convert(zone),
    "index": lambda labels, name: pd.Index(labels, name=name, tupleize_cols=False),
    "interval": pd.Interval,
    "period": pd.Period,
    "time": pd.Timestamp,
    "day": datetime.date.fromisoformat,
}


def _decode(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_decode(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if "fields" in plain:
        return _RECORDS[plain["type"]](**{k: _decode(v) for k, v in plain["fields"].items()})
    return _READERS[plain["type"]](*_decode(plain["parts"]))
