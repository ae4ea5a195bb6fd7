"""Write the stored fits, and the numbers that every later release must get from them.

Files of a released format are never rewritten: a new format adds files of its own.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import smdml
import smdml.formula.api as smf
from smdml.storage.archive import VERSION

FOLDER = Path(__file__).parent
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
MODES = ["bus", "car", "rail"]
NEW = pd.DataFrame(
    {"wage": [0.5, 1.0, 3.0], "age": [-1.0, 0.2, 1.5], "region": ["east", "west", "east"]}
    | {f"cost_{mode}": [0.1 * j, 1.0, -j] for j, mode in enumerate(MODES)}
)


def simulated(n=150):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"wage": rng.lognormal(size=n), "age": rng.normal(size=n)})
    data["region"] = rng.choice(["east", "west"], n)
    data["hours"] = (0.5 + (1 + 0.7 * data.age) * np.log(data.wage) + rng.normal(size=n)).clip(0)
    cost = rng.normal(size=(n, 3))
    data["mode"] = np.take(MODES, (rng.gumbel(size=(n, 3)) - cost).argmax(1))
    return data.assign(**{f"cost_{mode}": cost[:, j] for j, mode in enumerate(MODES)})


def numbers(results):
    found = {"params": results.params, "bse": results.bse, "llf": results.llf}
    found |= {"predict": results.predict(NEW), "predict_theta": results.predict_theta(NEW)}
    if len(results.model.design):
        effects = results.get_margeff()
        found |= {"theta": results.theta[:3], "effects": effects.params, "errors": effects.bse}
    return {key: np.ravel(values).tolist() for key, values in found.items()}


def main():
    data, small = simulated(), smdml.Network(hidden=(8, 8))
    nested = smf.nlogit("mode ~ cost", data, nests={"public": ["bus", "rail"]}).fit()
    tobit = smf.tobit("hours ~ center(np.log(wage)) | age + region", data)
    tobit = tobit.fit(n_folds=2, n_rep=1, network=small)
    names = [f"nlogit-{VERSION}.smdml", f"tobit-{VERSION}.smdml", f"tobit-{VERSION}.pickle"]
    nested.save(FOLDER / names[0])
    tobit.save(FOLDER / names[1])
    (FOLDER / names[2]).write_bytes(pickle.dumps(bare := tobit.without_data()))
    expected = EXPECTED | dict(zip(names, map(numbers, (nested, tobit, bare)), strict=True))
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
