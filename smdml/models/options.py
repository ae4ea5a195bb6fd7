"""The keywords of ``fit``, checked before any work is done."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
import torch

from smdml.design.columns import ArrayLike
from smdml.estimators.classical import Newton
from smdml.estimators.debiased import Debiased
from smdml.exceptions import SpecificationError
from smdml.likelihood.newton import Array
from smdml.network.settings import Network


def cross_fitting(
    classical: Newton,
    seed: int,
    n_folds: int | None,
    n_rep: int | None,
    network: Network | None,
    device: str | torch.device,
    n_jobs: int | None,
) -> Debiased:
    """Return the estimator of a fit with W."""
    if not isinstance(network, Network | None):
        raise SpecificationError(f"network must be a smdml.Network, not {network!r}.")
    return Debiased(
        classical=classical,
        seed=whole_number(seed, "seed", 0),
        n_folds=None if n_folds is None else whole_number(n_folds, "n_folds", 2),
        n_rep=None if n_rep is None else whole_number(n_rep, "n_rep", 1),
        network=network or Network(),
        device=_present(device),
        n_jobs=n_jobs if n_jobs in (None, -1) else whole_number(n_jobs, "n_jobs", 1),
    )


def whole_number(value: object, keyword: str, least: int) -> int:
    """Return `value` as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SpecificationError(
            f"{keyword} must be a whole number, at least {least}, not {value!r}."
        )
    return int(value)


def parameter_vector(values: ArrayLike, names: Sequence[str], keyword: str) -> Array:
    """Return one finite number a parameter. A dict, or a Series with text labels, goes by name."""
    if isinstance(values, Mapping):
        values = pd.Series(values)
    if isinstance(values, pd.Series) and values.index.inferred_type == "string":
        if odd := sorted({*values.index} ^ {*names}):
            raise SpecificationError(f"{keyword} and the parameters differ in the names {odd}.")
        values = values[list(names)]
    vector = np.array(values, dtype=float)
    if vector.shape != (len(names),) or not np.isfinite(vector).all():
        raise SpecificationError(
            f"{keyword} must hold {len(names)} finite numbers, one for each of {list(names)}; "
            f"it has shape {vector.shape}."
        )
    return vector


def _present(device: str | torch.device) -> str:
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise SpecificationError(
            f"device={device!r} is not available to this build of torch, or lacks the float64 "
            'that standard errors need, as "mps" does. Use device="cpu".'
        ) from error
    return str(device)
