"""Time and accuracy of smdml and deep-inference on the two tutorials: same data, same threads."""

from benchmarks import coverage, study

TUTORIALS = ["tobit_tutorial", "choice_tutorial"]
METHODS = ["smdml", "deep-inference"]


def summarise(rows):
    figures = coverage.summarise(rows)
    by_parameter = rows.groupby("parameter", sort=False).theta_rmse.mean()
    return {
        **{name: figures[name] for name in ["runs", "seconds", "coverage", "RMSE", "median se"]},
        "θ RMSE": ", ".join(f"{name} {rmse:.3f}" for name, rmse in by_parameter.items()),
    }


def main():
    args = study.parser(__doc__, runs=3).parse_args()
    cases = [
        {"design": design, "size": 0, "method": method, "paired": 0}
        for design in TUTORIALS
        for method in METHODS
    ]
    rows = study.collect(coverage.estimates, cases, args)
    table = study.report(rows, ["design", "method"], summarise)
    seconds = table.pivot(index="design", columns="method", values="seconds").reindex(
        columns=METHODS
    )
    ratio = seconds["deep-inference"] / seconds["smdml"]
    study.show(ratio.reset_index(name="deep-inference's time over smdml's"))


if __name__ == "__main__":
    main()
