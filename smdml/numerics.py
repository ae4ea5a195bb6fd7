"""Stable special functions, linear algebra, and work in chunks of rows."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from itertools import chain
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
#: Stands for the logarithm of zero: a true −inf makes derivatives NaN.
LOG_ZERO = -1e30

#: A larger budget for `cached_rows`, for what costs most to make again.
COSTLY_VALUES = 2**26

_CHUNK_VALUES, _CHUNK_ROWS = 2**19, 2**15
_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


def with_derivatives(x: Tensor, value: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return `value` with these two derivatives in `x`, and no third.

    Autograd through a special function's series and branches takes several times as long.
    """
    step = x - x.detach()
    return torch.addcmul(value, step, torch.addcmul(first, step, second, value=0.5))


def log_ndtr(z: Tensor) -> Tensor:
    """Return log Φ(z), with two derivatives that hold far into both tails."""
    at = z.detach()
    negative, half_square = at < 0, 0.5 * at * at
    size, kernel = at.abs() * math.sqrt(0.5), torch.exp(-half_square)
    # Short of the far tails, erfc is as exact and several times faster.
    moderate = bool((size < 5).all())
    scaled = 0.5 * (torch.erfc(size) / kernel if moderate else torch.special.erfcx(size))
    tail = scaled * kernel
    value = torch.where(negative, scaled.log() - half_square, torch.log1p(-tail))
    if not z.requires_grad:
        return value
    ratio = torch.where(negative, 1.0, tail / (1 - tail)) / scaled
    ratio = ratio * math.exp(-LOG_SQRT_2PI)
    # Far to the left the ratio and z cancel, so their sum comes from a continued fraction.
    gap = ratio + at
    if not moderate:
        gap = torch.where(at < -30, -1 / (at + 2 / (at + 3 / (at + 4 / (at + 5 / at)))), gap)
    return with_derivatives(z, value, ratio, -ratio * gap)


def inverse_root(matrix: Tensor) -> Tensor:
    """Return the upper triangular A with AA′ = matrix⁻¹, in any units.

    Curvature that is not positive counts by its size.
    """
    scale = matrix.diagonal().abs().clamp_min(1e-300).rsqrt()
    matrix = matrix * scale * scale[:, None]
    lower, failed = torch.linalg.cholesky_ex(matrix)
    if failed:
        values, vectors = torch.linalg.eigh(matrix)
        lower = torch.linalg.cholesky(vectors * values.abs().clamp_min(1e-13) @ vectors.T)
    identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    return scale[:, None] * torch.linalg.solve_triangular(lower.T, identity, upper=True)


def row_jacobian(outputs: Tensor, inputs: Tensor) -> Tensor:
    """Return each row's ∂outputs/∂inputs, shape (q, p, n), from (q, n) and (p, n).

    Rows are independent, so one backward pass gives an output's gradient in all of them.
    """
    # Scalars: given a seed, torch imports sympy, which takes longer than a small fit.
    totals = [outputs[j].sum() for j in range(len(outputs))]
    return torch.stack(
        [torch.autograd.grad(total, inputs, retain_graph=True)[0] for total in totals]
    )


def by_row(left: Tensor, right: Tensor) -> Tensor:
    """Return each row's product of two matrices, (b, i, k) from (b, i, j) and (b, j, k).

    Where they are small, NumPy takes a third of torch's time. No gradient passes through.
    """
    if not left.is_cpu or not 1 < left.shape[1] * left.shape[2] * right.shape[2] <= 2**15:
        return left @ right
    with np.errstate(all="ignore"):
        return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())


def with_autograd(function: Callable[P, T]) -> Callable[P, T]:
    """Return `function`, run outside any ``torch.inference_mode()`` or ``no_grad()``.

    Enabling gradients where they are taken is not enough: a tensor that was made in inference mode
    can never enter one.
    """

    # torch's own decorator would take the caller's place as the source of warnings.
    @wraps(function)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        with torch.inference_mode(False):
            return function(*args, **keywords)

    return run


@contextmanager
def own_threads() -> Iterator[None]:
    """Take torch's threads for `map_chunks`, and hand them back afterwards.

    torch splits each operation among threads that wait for one another, which gains nothing on
    small tensors and crawls when another process holds a core. Whole chunks have neither fault,
    and give the same numbers on any number of threads.
    """
    if (threads := torch.get_num_threads()) == 1:
        yield
        return
    pool = ThreadPoolExecutor(threads)
    token = _pool.set((pool, threads))
    torch.set_num_threads(1)
    try:
        yield
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
        _pool.reset(token)


def map_threads(work: Callable[[S], T], tasks: Sequence[S]) -> Iterator[T]:
    """Yield ``work(task)`` in order, from the threads that `own_threads` took."""
    if (taken := _pool.get()) is None or len(tasks) < 2:
        yield from map(work, tasks)
        return
    pool, workers = taken
    # A few at a time, so that finished tasks do not pile up in memory.
    for first in range(0, len(tasks), 8 * workers):
        yield from pool.map(work, tasks[first : first + 8 * workers])


def even_slices(count: int, most: int) -> list[slice]:
    """Cut `count` items into the fewest slices of at most `most`, of nearly equal length."""
    size = math.ceil(count / math.ceil(count / most)) if count else 1
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def map_chunks(work: Callable[[slice], T], rows: int, width: int) -> Iterator[T]:
    """Yield ``work(chunk)`` in order, for chunks of rows that take `width` values a row."""
    most = min(max(_CHUNK_VALUES // max(width, 1), 128), _CHUNK_ROWS)
    return map_threads(work, even_slices(rows, most))


def sum_chunks(
    work: Callable[[slice], tuple[Tensor, ...]], rows: int, width: int
) -> tuple[Tensor, ...]:
    """Add up, term by term, what `work` returns for each chunk."""
    parts = map_chunks(work, rows, width)
    totals = next(parts)
    for part in parts:
        totals = tuple(total + term for total, term in zip(totals, part, strict=True))
    return totals


def join_chunks(work: Callable[[slice], Tensor], rows: int, width: int, dim: int = -1) -> Tensor:
    """Join what `work` returns for each chunk along the rows."""
    parts = map_chunks(work, rows, width)
    first, start = next(parts), 0
    if first.shape[dim] == rows:
        return first.contiguous()
    shape = list(first.shape)
    shape[dim] = rows
    # Filled as the parts come, so that they are never all in memory beside the whole.
    whole = first.new_empty(shape)
    for part in chain([first], parts):
        whole.narrow(dim, start, part.shape[dim]).copy_(part)
        start += part.shape[dim]
    return whole


def take_rows(tensor: Tensor, rows: slice | Tensor) -> Tensor:
    """Return ``tensor[..., rows]``, several times faster than indexing does."""
    if isinstance(rows, slice):
        return tensor[..., rows]
    if tensor.stride(-1) > 1:
        return tensor.movedim(-1, 0).index_select(0, rows).movedim(0, -1).contiguous()
    return tensor.gather(-1, rows.expand(*tensor.shape[:-1], -1))


def no_rows(tensor: Tensor) -> Tensor:
    """Return `tensor` with no rows. A slice would keep them all alive in the memory it shares."""
    return tensor.new_empty(*tensor.shape[:-1], 0)


def mean_of(tensors: Sequence[Tensor]) -> Tensor:
    """Return the mean of tensors of one shape."""
    return tensors[0] if len(tensors) == 1 else torch.stack(list(tensors)).mean(0)


def for_batches(tensor: Tensor) -> Tensor:
    """Return `tensor` in float32, laid out so that `take_rows` draws random rows from it fastest.

    Beyond the processor's cache, that is with each row's values side by side.
    """
    if tensor.numel() < _CHUNK_VALUES // 4:
        return tensor.float()
    return tensor.movedim(-1, 0).float().contiguous().movedim(0, -1)


def cached_rows(
    work: Callable[[slice], Tensor], rows: int, width: int, budget: int = 2**24, dim: int = 0
) -> Callable[[slice], Tensor]:
    """Return `work`, whose results have rows along `dim`, done once if they fit a `budget`."""
    if rows * width > budget:
        return work
    whole = join_chunks(work, rows, width, dim).movedim(dim, 0)
    return lambda chunk: whole[chunk].movedim(0, dim)


def to_device(value: T, device: str) -> T:
    """Return `value` with its tensors and modules on `device`: itself, if they are there."""
    held: Any = value
    if isinstance(held, Tensor | torch.nn.Module):
        return cast(T, held.to(device))
    if isinstance(held, tuple):
        parts = tuple(to_device(part, device) for part in held)
        return value if all(map(operator.is_, parts, held)) else cast(T, parts)
    if dataclasses.is_dataclass(held):
        # A field that takes no part in comparisons is a cache, and is left behind.
        before = tuple(getattr(held, f.name) for f in dataclasses.fields(held) if f.compare)
        after = to_device(before, device)
        return value if after is before else type(value)(*after)
    return value
