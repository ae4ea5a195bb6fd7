"""Time and peak memory beside the fastest peers, each in a fresh process with the same threads."""

import compileall
import multiprocessing
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import torch

import smdml
import smdml.formula.api as smf
from benchmarks import classical, study
from benchmarks.methods import METHODS
from smdml.simulate import DESIGNS, parts

REPEAT_SECONDS = 1.0
RSS_UNITS_IN_A_GIB = 2**30 if sys.platform == "darwin" else 2**20


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_IN_A_GIB


def heterogeneous(method, sample):
    result = METHODS[method](sample)
    target = result.table.loc[sample.design.target]
    z = (target.estimate - sample.design.truth[target.name]) / target.se
    memory = {"peak GiB": peak_memory()} if method == "smdml" else {}
    return {"seconds": result.seconds, "error / se": z, **memory}


def importing(modules, sample):
    compileall.compile_dir(Path(smdml.__file__).parent, quiet=1)  # as pip does
    command = [sys.executable, "-c", f"import {modules}"]
    return {"seconds": min(study.timed(subprocess.run, command, check=True)[1] for _ in range(3))}


def beside_a_busy_process(sample):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return heterogeneous("smdml", sample)
        finally:
            busy.kill()


def on_one_thread(sample):
    with study.threads(1):
        return heterogeneous("smdml", sample)


def table_of_effects(sample):
    result = smf.clogit(sample.formula, sample.data).fit(disp=False)
    return {"seconds": study.timed(result.get_margeff)[1]}


def products(threads, sample):
    """Time the same matrix products on so many threads: the most that these cores can gain."""
    matrix = torch.ones(400, 400)
    with study.threads(1), ThreadPoolExecutor(threads) as pool:
        sums = pool.map(lambda _: (matrix @ matrix).sum(), range(400))
        return {"seconds": study.timed(list, sums)[1]}


@dataclass(frozen=True)
class Races:
    """Long data on n cases, each offering a `field` out of all the `runners`."""

    n: int
    runners: int
    field: int

    def draw(self, seed, n=None):
        rng, n = np.random.default_rng(seed), n or self.n
        x = rng.normal(size=(n, self.field))
        utility = rng.gumbel(size=x.shape) - x
        columns = {
            "case": np.arange(n)[:, None],
            "lane": np.arange(self.field),
            "runner": rng.random((n, self.runners)).argsort(1)[:, : self.field],
            "x": x,
            "y": utility == utility.max(1, keepdims=True),
        }
        return pd.DataFrame({k: np.broadcast_to(v, x.shape).ravel() for k, v in columns.items()})


def conditional_logit(formula, alt, data):
    result, seconds = study.timed(lambda: smf.clogit(formula, data, case="case", alt=alt).fit())
    return {"seconds": seconds, "peak GiB": peak_memory(), "llf": result.llf}


def shapes():
    """Return the rows on choices among many alternatives."""
    one, constants = (partial(conditional_logit, f"y ~ x {end}") for end in ("- 1", ""))
    contenders = {"one parameter": partial(one, "lane")}
    rows = {
        f"alternatives/{size}": (Races(2000, size, size), contenders) for size in (20, 200, 1000)
    }
    effects = {"the fit": partial(heterogeneous, "smdml"), "marginal effects": table_of_effects}
    return rows | {
        "constants": (Races(4000, 200, 200), {"200 parameters": partial(constants, "lane")}),
        "races": (Races(300, 400, 5), {alt: partial(one, alt) for alt in ("lane", "runner")}),
        "effects": (choice(20, 5000), effects),
    }


def classical_contenders(model):
    contenders = {
        "smdml, formula": classical.smdml_formula,
        "smdml, arrays": classical.smdml_arrays,
    }
    if model in classical.SHARED:
        contenders["statsmodels, formula"] = classical.statsmodels_formula
        contenders["statsmodels, arrays"] = classical.statsmodels_arrays
    if model in ("clogit", "mnlogit"):
        contenders["xlogit"] = classical.xlogit
    if model in ("tobit", "nlogit"):
        contenders["R, AER" if model == "tobit" else "R, mlogit"] = classical.r_package
    return contenders


def choice(alternatives, n):
    """Return the confounded choice design, with so many alternatives and cases."""
    theta = partial(parts.tastes, n_alternatives=alternatives)
    regressors = parts.attributes(alternatives)
    return replace(DESIGNS["clogit_confounded"], theta=theta, regressors=regressors, n=n)


def all_rows():
    """Return, by name, each row's design and contenders."""

    def methods(*peers):
        return {method: partial(heterogeneous, method) for method in ["smdml", *peers]}

    logit = replace(DESIGNS["logit_confounded"], n=20_000)
    thirty = {"theta": parts.regression(-0.7, regressors=30), "regressors": parts.correlated(30)}
    scaling = {
        "tutorial": DESIGNS["choice_tutorial"],
        "100000_choices": choice(4, 100_000),
        "1000000_choices": choice(4, 1_000_000),
        "30_regressors": replace(logit, **thirty),
        "200_characteristics": replace(logit, characteristics=parts.Characteristics(200)),
        "50_alternatives": choice(50, 20_000),
    }
    imports = {"smdml": "smdml.formula.api", "torch, statsmodels": "torch, statsmodels.base.model"}
    treatment = replace(DESIGNS["binary_t"], characteristics=parts.Characteristics(10), n=4000)
    sharing = {"on one thread": on_one_thread, "beside a busy process": beside_a_busy_process}
    rows = {
        "import": (logit, {name: partial(importing, imports[name]) for name in imports}),
        "treatment": (treatment, methods("doubleml", "grf")),
        "cores": (choice(4, 50_000), methods() | sharing),
        "threads/ceiling": (logit, {f"on {k}": partial(products, k) for k in (2, 1)}),
        "threads/500000": (choice(4, 500_000), methods() | {"on one thread": on_one_thread}),
        **shapes(),
        **{f"scale/{name}": (design, methods()) for name, design in scaling.items()},
    }
    for design in (DESIGNS[name] for name in DESIGNS if name.endswith("_confounded")):
        large = 100_000 if design.model in ("tobit", "nlogit") else 300_000
        for size, n in {"small": 1000, "large": large}.items():
            contenders = classical_contenders(design.model)
            rows[f"{size}/{design.model}"] = (replace(design, n=n), contenders)
        rows[f"theta/{design.model}"] = (design, methods())
    return rows


def measure(pickled, threads):
    """Warm up on a small sample, then return the fastest of the calls that fill a second."""
    contender, small, sample = cloudpickle.loads(pickled)
    with study.threads(threads):
        contender(small)
        calls = [contender(sample)]
        while sum(call["seconds"] for call in calls) < REPEAT_SECONDS and len(calls) < 20:
            calls.append(contender(sample))
    return min(calls, key=lambda call: call["seconds"])


def timings(row, seed, threads):
    design, contenders = all_rows()[row]
    small, sample = design.draw(seed, n=min(design.n, 2000)), design.draw(seed)
    for name, contender in contenders.items():
        # A child of the fork server starts with its own peak memory, not with ours.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            call = pool.submit(measure, cloudpickle.dumps((contender, small, sample)), threads)
            yield {"contender": name, "n": design.n, **call.result()}


def summarise(rows, group):
    """Times are compared with the row's first contender; those of scale/ with its first row."""
    name, seconds = group.row.iloc[0], group.seconds.median()
    rivals = rows[rows.row.str.startswith("scale/") if "scale/" in name else rows.row == name]
    first = rivals.groupby(["row", "contender"], sort=False).seconds.median().iloc[0]
    figures = group.filter(["peak GiB", "llf", "error / se"]).iloc[0].to_dict()
    n = int(group.n.iloc[0])
    return {"n": n, "ms": 1000 * seconds, "over the first": seconds / first, **figures}


def main():
    parser = study.parser(__doc__, runs=1)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns, as 'large/*'")
    args = parser.parse_args()
    if args.jobs != 1:
        parser.error("timings run one at a time; use --threads")
    names = [name for name in all_rows() if any(fnmatch(name, pattern) for pattern in args.rows)]
    if not names:
        parser.error(f"no row matches; there are {', '.join(all_rows())}")
    multiprocessing.set_forkserver_preload(["benchmarks.classical"])
    rows = study.collect(timings, [{"row": name, "threads": args.threads} for name in names], args)

    study.report(rows, ["row", "contender"], partial(summarise, rows[rows.failure.isna()]))


if __name__ == "__main__":
    main()
