"""The time of every target: on classical fits beside statsmodels, and on fits with W."""

import smdml.formula.api as smf
from benchmarks import classical, study
from benchmarks.speed import choice
from benchmarks.targets import CHOICE, KEYWORDS, TARGETS
from smdml.simulate import DESIGNS

SIZES = [1000, 50_000]
MANY = "20 alternatives"
PEERS = ["logit", "probit", "poisson", "negativebinomial", "mnlogit"]


def fastest(call, *args):
    """Return the least milliseconds of the calls, at most ten, that fill half a second."""
    seconds = []
    while sum(seconds) < 0.5 and len(seconds) < 10:
        seconds.append(study.timed(call, *args)[1])
    return 1000 * min(seconds)


def margins(model, n, seed):
    """Time the marginal effects of all regressors, after a classical fit."""
    sample = DESIGNS[f"{model}_confounded"].draw(seed, n)
    formula, keywords = classical.formula_of(sample), sample.design.law.keywords
    ours = getattr(smf, model)(formula, sample.data, **keywords).fit()
    row = {"smdml, ms": fastest(lambda: ours.get_margeff().bse)}
    if model in PEERS:
        peer, keywords, fit = classical.SHARED[model]
        theirs = peer(sample.y, classical.exog_of(sample), **keywords).fit(**fit)
        row["statsmodels, ms"] = fastest(theirs.get_margeff)
    return [row]


def targets(design, n, seed):
    """Time each kind of target, after a classical fit and after one with W."""
    design, drawn = (CHOICE, choice(20, n)) if design == MANY else (design, DESIGNS[design])
    sample = drawn.draw(seed, n)
    formulas = {"classical, ms": sample.formula.split("|")[0], "with W, ms": sample.formula}
    rows = {name: {"target": name} for name in ["the fit", *TARGETS[design]]}
    for column, formula in formulas.items():
        model = getattr(smf, drawn.model)(formula, sample.data, **KEYWORDS[design])
        result, seconds = study.timed(model.fit, disp=False)
        rows["the fit"][column] = 1000 * seconds
        for name, (call, _) in TARGETS[design].items():
            rows[name][column] = fastest(call, result, sample.data)
    return rows.values()


def medians(rows):
    return rows.filter(like="ms").median().to_dict()


def main():
    args = study.parser(__doc__, runs=1).parse_args()
    models = [name.removesuffix("_confounded") for name in DESIGNS if name.endswith("_confounded")]
    cases = [{"model": model, "n": n} for model in models if model != "custom" for n in SIZES]
    study.report(study.collect(margins, cases, args), ["model", "n"], medians)
    cases = [{"design": design, "n": n} for design in TARGETS for n in SIZES]
    cases.append({"design": MANY, "n": 5000})
    study.report(study.collect(targets, cases, args), ["design", "n", "target"], medians)


if __name__ == "__main__":
    main()
