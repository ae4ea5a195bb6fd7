"""What the studies share: options, parallel runs that can be resumed, and Markdown tables."""

import argparse
import json
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import joblib
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm


def parser(description, runs):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--runs", type=int, default=runs, help="seeds (default: %(default)s)")
    options.add_argument("--first-seed", type=int, default=0)
    options.add_argument("--jobs", type=int, default=1, help="worker processes")
    options.add_argument("--threads", type=int, default=1, help="threads of each worker")
    options.add_argument("--log", type=Path, help="JSON-lines file of runs: reused and extended")
    return options


@contextmanager
def threads(count):
    """Limit torch, BLAS and OpenMP; the peers read the number from torch."""
    torch.set_num_threads(count)
    with threadpool_limits(count):
        yield


def timed(function, *args, **keywords):
    """Return the function's value and the wall time that it took."""
    start = time.perf_counter()
    return function(*args, **keywords), time.perf_counter() - start


def collect(run, cases, args):
    """Return the rows that ``run(seed=…, **case)`` gives for each case and seed.

    A run that raises gives one row with a ``failure``, so that it is counted and never dropped.
    """
    seeds = range(args.first_seed, args.first_seed + args.runs)
    tasks = [case | {"seed": seed} for seed in seeds for case in cases]
    stamp = {"study": run.__name__, "threads": args.threads}
    lines = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    done = {_key(record["task"]): record["rows"] for record in map(json.loads, lines)}
    missing = [task for task in tasks if _key(task | stamp) not in done]
    pool = joblib.Parallel(args.jobs, batch_size=1, return_as="generator_unordered")
    results = pool(joblib.delayed(_attempt)(run, task, args.threads) for task in missing)
    for task, rows in tqdm(results, total=len(missing), disable=None):
        done[_key(task | stamp)] = rows
        if args.log and not rows[0]["failure"]:
            with args.log.open("a") as log:
                print(json.dumps({"task": task | stamp, "rows": rows}, default=float), file=log)
    return pd.DataFrame([task | row for task in tasks for row in done[_key(task | stamp)]])


def _key(task):
    return json.dumps(task, sort_keys=True)


def _attempt(run, task, count):
    with threads(count), warnings.catch_warnings(record=True) as caught:
        try:
            rows = list(run(**task))
        except Exception as error:
            return task, [{"failure": f"{type(error).__name__}: {error}"}]
    return task, [row | {"failure": None, "warned": bool(caught)} for row in rows]


def report(rows, by, summarise):
    """Print and return a table of ``summarise(group)``, after listing the runs that failed."""
    failed = rows[rows.failure.notna()].dropna(axis=1, how="all")
    if len(failed):
        print("Failed runs, left out of the figures below:\n")
        show(failed)
    groups = rows[rows.failure.isna()].groupby(by, sort=False) if len(failed) < len(rows) else []
    table = [dict(zip(by, key, strict=True)) | summarise(group) for key, group in groups]
    return show(pd.DataFrame(table))


def show(table):
    cells = table.astype(object).where(table.notna(), None)
    print(cells.to_markdown(index=False, floatfmt=".3f", missingval=""), end="\n\n", flush=True)
    return table
