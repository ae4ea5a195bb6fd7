"""Coverage, bias, width and accuracy on simulated designs, at smdml's defaults."""

from dataclasses import replace
from fnmatch import fnmatch

import numpy as np

from benchmarks import study
from benchmarks.methods import METHODS, peers
from smdml.simulate import DESIGNS


def resized(design, size):
    return replace(DESIGNS[design], n=int(size)) if size else DESIGNS[design]


def estimates(design, size, method, paired, seed):
    """Yield a row for each parameter that the method estimates."""
    sample = resized(design, size).draw(seed)
    result = METHODS[method](sample)
    # It costs up to ten times the fit, and the paired bias needs few runs.
    infeasible = sample.infeasible() if seed < paired else {}
    errors = result.theta - sample.theta[result.theta.columns]
    for name in sample.theta.columns.intersection([*result.table.index, *errors]):
        yield {
            **result.table.reindex([name]).iloc[0],
            "parameter": name,
            "infeasible": infeasible.get(name, np.nan),
            "theta_rmse": np.sqrt(np.mean(errors[name].to_numpy() ** 2)),
            "seconds": result.seconds,
        }


def summarise(rows):
    """Return the figures of one design and method; bias, RMSE and errors are in bounds."""
    design = resized(rows.design.iloc[0], rows["size"].iloc[0])
    rows = rows.assign(covered=rows.parameter.map(design.truth).between(rows.low, rows.high))
    target = rows[rows.parameter == design.target]
    others = rows[(rows.parameter != design.target) & (rows.method == "smdml")]
    bound = design.bound[design.target]
    errors = (target.estimate.to_numpy() - design.truth[design.target]) / bound
    paired = (target.estimate - target.infeasible)[target.seed < target.paired] / bound
    return {
        "runs": len(target),
        "coverage": target.covered.mean(),
        "bias": errors.mean(),
        "paired bias": paired.mean(skipna=False),
        "± s.e.": paired.sem(),
        "RMSE": np.sqrt(np.mean(errors**2)),
        "median se": target.se.median(skipna=False) / bound,
        "max se": target.se.max(skipna=False) / bound,
        "se / spread": target.se.median() / target.estimate.std(),
        "others' coverage": others.covered.mean(),
        "lowest other": others.groupby("parameter").covered.mean().min(),
        "θ RMSE": target.theta_rmse.mean(skipna=False),
        "warned": target.warned.mean(),
        "seconds": target.seconds.median(),
    }


def main():
    parser = study.parser(__doc__, runs=200)
    parser.add_argument("designs", nargs="*", default=["*"], help="names or patterns, as 'tobit*'")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["smdml"])
    parser.add_argument("--held-out", action="store_true", help="include the held-out designs")
    parser.add_argument("--paired", type=int, default=60, help="seeds that get a paired bias")
    parser.add_argument("--rows", type=int, default=0, help="instead of each design's own number")
    args = parser.parse_args()
    cases = [
        {"design": name, "size": args.rows, "method": method, "paired": args.paired}
        for name, design in DESIGNS.items()
        if name in args.designs or args.held_out or not design.held_out
        if any(fnmatch(name, pattern) for pattern in args.designs)
        for method in ["smdml", *peers(design)]
        if method in args.methods
    ]
    if not cases:
        parser.error(f"no design matches for these methods; there are {', '.join(DESIGNS)}")
    table = study.report(study.collect(estimates, cases, args), ["design", "method"], summarise)
    if len(table):
        figures = {"designs": ("coverage", "size"), "mean coverage": ("coverage", "mean")}
        figures |= {"lowest": ("coverage", "min"), "others'": ("others' coverage", "mean")}
        study.show(table.groupby("method", as_index=False).agg(**figures))


if __name__ == "__main__":
    main()
