from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from smdml import Poisson, Tobit, Weibull
from smdml.design.clusters import clusters as numbered
from smdml.design.clusters import rows_among, with_labels
from smdml.design.lookups import fetch


@pytest.fixture
def df():
    rng, n = np.random.default_rng(0), 120
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.lognormal(size=n),
            "z": rng.normal(size=n),
            "age": rng.integers(18, 90, n),
            "d": rng.integers(0, 2, n),
            "flag": rng.random(n) < 0.4,
            "g": rng.choice(["a", "b", "c"], n),
            "pw": rng.uniform(0.5, 2, n),
            "village": rng.integers(0, 12, n),
        },
        index=pd.RangeIndex(1000, 1000 + n),
    )


@pytest.fixture
def wide():
    rng, n, modes = np.random.default_rng(1), 60, ["air", "bus", "car"]
    frame = pd.DataFrame({"mode": rng.choice(modes, n), "income": rng.lognormal(size=n)})
    for mode in modes:
        frame[f"price_{mode}"] = rng.uniform(1, 5, n)
        frame[f"time_{mode}"] = rng.uniform(1, 5, n)
        frame[f"av_{mode}"] = ((rng.random(n) < 0.8) | (frame["mode"] == mode)).astype(int)
    return frame


@pytest.fixture
def long(wide):
    stubs = ["price", "time", "av"]
    frame = pd.wide_to_long(wide.reset_index(names="id"), stubs, "id", "alt", "_", r"\w+")
    frame = frame.reset_index().sort_values(["id", "alt"], ignore_index=True)
    return frame.assign(chosen=frame["mode"] == frame["alt"]).drop(columns="mode")


def declared(given):
    """Key row inputs as the models that have them do."""
    known = Tobit.row_inputs() | Poisson.row_inputs() | Weibull.row_inputs()
    return {known[name]: what for name, what in given.items()}


def clusters(design, groups):
    """Read clusters as `fit` does, on the rows that have one."""
    column = fetch(design, groups, "groups")
    kept = with_labels(design, [column])
    found = numbered([column.take(rows_among(kept, design))], None, kept)
    return SimpleNamespace(design=kept, codes=found.codes[0], ids=found.ids)
