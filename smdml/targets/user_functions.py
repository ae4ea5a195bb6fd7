"""The user's own function of θ and the regressors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from smdml.exceptions import DataError, IdentificationError, SpecificationError
from smdml.families.named import NamedColumns, call
from smdml.likelihood.quantity import Target, target_gradient
from smdml.targets.user_data import UserData

#: What the user's functions return: a tensor, or a dict of them whose keys name the rows.
Returned = Tensor | Mapping[str, Tensor]
UserFunction = Callable[..., Returned]

_PROBE_ROWS = 61
#: A kink within so many standard errors cannot be told from a row's θ.
_KINK_ERRORS = 3


def user_target(
    f: UserFunction, theta: Tensor, noise: Tensor, names: Sequence[str], data: UserData
) -> tuple[list[str], Target]:
    """Check ``f(theta, t)`` at the fitted `theta` (p, n); return its rows' names and the target.

    `noise` (p,) holds the coefficients' standard errors.
    """
    label = getattr(f, "__name__", "f").replace("<lambda>", "f")
    wanted = _arguments(f)

    def evaluate(theta: Tensor, rows: slice | Tensor) -> tuple[list[str], Tensor]:
        # Copies, since a function that works in place must not reach the fit.
        given = NamedColumns.of(theta.T.clone(), names), data.t(rows), data.w(rows)
        arguments = dict(zip(("theta", "t", "w")[:wanted], given, strict=False))
        return named_rows(call(f, repr(label), **arguments), label, (theta.shape[1],))

    def target(theta: Tensor, rows: slice | Tensor) -> Tensor:
        return evaluate(theta, rows)[1]

    # On a few rows first: a slip in broadcasting makes n × n numbers.
    if len({len(evaluate(theta[:, :size], slice(size))[0]) for size in (11, 13)}) > 1:
        raise SpecificationError(
            f"{label!r} must return shape (n,) or (n, q), but returns (n, n). Look for a column "
            "(n, 1) times a vector (n,)."
        )
    labels, value = evaluate(theta, slice(None))
    for name, count in zip(labels, (~value.isfinite()).sum(1).tolist(), strict=True):
        if count:
            raise DataError(
                f"{name!r} is not finite in {count} of {value.shape[1]} rows. Look for a division "
                "by zero or the logarithm of a negative number; bounds= can keep θ(W) in range."
            )
    _check_rows(target, label, theta, value)
    _check_kinks(target, label, theta, noise)
    return labels, target


def _arguments(f: UserFunction) -> int:
    """Return how many of theta, t and w `f` takes. A third with a default is the user's own."""
    if callable(f):
        try:
            signature = inspect.signature(f)
        except (TypeError, ValueError):
            return 2
        for count in (2, 3, 1):
            with suppress(TypeError):
                signature.bind(*[None] * count)
                return count
    raise SpecificationError(
        "estimate takes a function of (theta), (theta, t) or (theta, t, w), such as "
        'lambda theta, t: theta["educ"] * t["educ"].'
    )


def named_rows(value: Returned, label: str, rows: tuple[int, ...]) -> tuple[list[str], Tensor]:
    """Return names and values (q, *rows) of a tensor `rows` or (*rows, q), or of a dict of them."""
    if isinstance(value, Mapping) and value:
        parts = [named_rows(part, str(name), rows) for name, part in value.items()]
        return [name for part in parts for name in part[0]], torch.cat([part[1] for part in parts])
    if not isinstance(value, Tensor):
        raise SpecificationError(
            f"{label!r} must return a torch tensor, or a dict of them, not {type(value).__name__}. "
            "Write it with torch's functions, so that it can be differentiated."
        )
    if not value.is_floating_point():
        raise SpecificationError(
            f"{label!r} returns {value.dtype}. A comparison such as theta > 0 is not smooth, and "
            "has no valid standard error."
        )
    value = value.as_subclass(Tensor).double()
    if value.shape == rows:
        return [label], value[None]
    if value.ndim != len(rows) + 1 or value.shape[:-1] != rows or not value.shape[-1]:
        wanted = "a value for each row, shape (n,) or (n, q)" if rows else "a vector"
        raise SpecificationError(f"{label!r} must return {wanted}, not {tuple(value.shape)}.")
    return [f"{label}[{k}]" for k in range(value.shape[-1])], value.movedim(-1, 0)


def _check_rows(target: Target, label: str, theta: Tensor, value: Tensor) -> None:
    """Refuse a function that mixes rows, or whose dependence on θ autograd cannot see."""
    rows = torch.linspace(0, theta.shape[1] - 1, min(_PROBE_ROWS, theta.shape[1] - 1)).long()
    probe, gradient = target_gradient(target, theta[:, rows], rows)
    tolerance = 1e-6 * value.abs().amax(1, keepdim=True)
    moved = theta[:, rows].clone()
    moved[:, 1:] = moved[:, 1:] * 1.01 + 1e-3
    others_moved = target(moved, rows)[:, :1] - probe[:, :1]
    if ((probe - value[:, rows]).abs() > tolerance).any() or (others_moved.abs() > tolerance).any():
        raise SpecificationError(
            f"{label!r} mixes rows: its value for one depends on the others, as with mean(). "
            "Estimate each average, and combine them with nlcom."
        )
    flat = (gradient == 0).flatten(1).all(1)
    for shift in (-1.0, 1.0):
        far = theta[:, rows] + shift * 10 * theta.abs().amax(1, keepdim=True)
        # A kink such as relu(θ) may be flat here and not there; a step is flat everywhere.
        there, slope = target_gradient(target, far, rows)
        if (
            flat & (slope == 0).flatten(1).all(1) & ((there - probe).abs() > tolerance).any(1)
        ).any():
            raise SpecificationError(
                f"{label!r} changes with theta but has no derivative in it, as with theta > 0 or "
                "detach(). Only a smooth function has a valid standard error."
            )


def _check_kinks(target: Target, label: str, theta: Tensor, noise: Tensor) -> None:
    """Refuse a function whose slope jumps within the noise of most rows' θ, as max(θ, 0) may.

    Each row's range of θ is halved towards the greater change in slope. A smooth change vanishes.
    """
    rows = torch.linspace(0, theta.shape[1] - 1, _PROBE_ROWS).long()
    signs = torch.randint(2, (len(theta), len(rows)), generator=torch.Generator().manual_seed(0))
    width = 2 * _KINK_ERRORS * noise[:, None] * (2 * signs - 1)
    low, changes = theta[:, rows] - width / 2, []
    for _ in range(12):
        width = width / 2
        slopes = torch.stack([target_gradient(target, low + k * width, rows)[1] for k in range(3)])
        change = (slopes.diff(dim=0).abs() * noise[:, None]).sum((1, 2)).max(0)
        low = low + change.indices * width
        changes.append(change.values)
    rounding = 1e-6 * (changes[0] + (slopes[0].abs() * noise[:, None]).sum((0, 1)))
    if (changes[-1] > 0.5 * changes[-3] + rounding).float().mean() > 0.5:
        raise IdentificationError(
            f"{label!r} has a kink, as max(theta, 0) has, and most rows' theta cannot be told from "
            "it. No standard error is valid there. Use a smooth function, or by= for groups of W."
        )
