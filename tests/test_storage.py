"""Files, pickles and copies give the same numbers; removing the data leaves no row."""

import copy
import dataclasses
import gc
import gzip
import io
import pickle
import pickletools
import subprocess
import sys
import types
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import smdml
import smdml.formula.api as smf
from smdml.likelihood.quantity import parameters
from smdml.storage import archive, records
from smdml.tuning import Tuning
from tests.models.conftest import CASES, draw
from tests.stored import make

pytestmark = pytest.mark.filterwarnings("ignore::smdml.SmdmlWarning")
ROOT = Path(__file__).parents[1]
#: A prime, so that no other axis has this length.
ROWS = 211
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "village"}}
CACHED = {"likelihood", "_plain", "nests", "lambdas"}
QUICK = {"n_folds": 2, "n_rep": 1}


def saved(item, **options):
    file = io.BytesIO()
    item.save(file, **options)
    return file.getvalue()


def through_file(item, **options):
    return smdml.load(io.BytesIO(saved(item, **options)))


def through_pickle(item):
    return pickle.loads(pickle.dumps(item))


TRIPS = [through_file, through_pickle, copy.deepcopy]


def slope(theta, t):
    return theta[:, 1] ** 2


def lasting(results, data):
    """Return what must work with or without the rows."""
    found = [results.summary_frame(), results.cov_params(), results.predict_theta(data)]
    found.append(results.wald_test_terms().table.astype(float))
    return found + [results.predict(data, which) for which in results.model.outcomes]


def from_rows(results):
    targets = [results.estimate(slope), results.project("age")]
    targets += [results.get_margeff()] if results.model.outcomes else []
    return [results.theta, results.influence, *(target.summary_frame() for target in targets)]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert_frame_equal(pd.DataFrame(one), pd.DataFrame(other), rtol=1e-9, atol=1e-11)


def labelled(data):
    return data.set_axis([f"person-{k}" for k in range(len(data))])


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as file:
        return {name: file.read(name) for name in file.namelist()}


def arrays_in_memory(item):
    """Yield all the memory that arrays and tensors reachable from `item` keep alive."""
    seen, waiting = set(), [item]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, type | types.ModuleType | types.FunctionType):
            continue
        seen.add(id(value))
        if isinstance(value, torch.Tensor):
            whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage())
            yield from (value.detach().numpy(), whole.numpy())
        elif isinstance(value, np.ndarray):
            waiting.append(value.base)
            yield value
        else:
            waiting += gc.get_referents(value)


def leaks(item, content, data):
    """Return the traces of `data` in `item` and in its saved `content`."""
    stored = [np.load(io.BytesIO(v)) for k, v in members(content).items() if k.endswith(".npy")]
    arrays = stored + list(arrays_in_memory(item))
    found = [array.shape for array in arrays if len(data) in array.shape]
    # A covariance root has a column for each row or cluster, and one for each split.
    roots = [array for array in arrays if array.ndim == 2 and array.dtype == float]
    found += [root.shape for root in roots if root.shape[1] >= data["village"].nunique()]
    values = data.select_dtypes(float).to_numpy().ravel()
    values = values[np.isfinite(values) & (values % 1 != 0)]
    numbers = np.concatenate([array.ravel() for array in arrays if array.dtype == float])
    found += list(np.intersect1d(values, numbers))
    text = members(content)["state.json"].decode() + str(item)
    found += [value for value in values.tolist() if repr(value) in text]
    return found + ["label"] * ("person-" in text)


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.function)
def case(request):
    return request.param


@pytest.fixture(scope="module", params=["", "age"], ids=["classical", "with W"])
def fitted(request, case):
    data = labelled(case.data(ROWS))
    results = case.model(data, request.param).fit(**QUICK, disp=False)
    return results, data


@pytest.fixture(scope="module")
def tobit():
    data = labelled(draw(ROWS))
    return smf.tobit("hours ~ x | age", data).fit(**QUICK), data


def test_results_come_back_the_same(fitted):
    results, data = fitted
    expected = lasting(results, data) + from_rows(results)
    for trip in TRIPS:
        twin = trip(results)
        assert (type(twin), type(twin.model)) == (type(results), type(results.model))
        assert str(twin) == str(results)
        assert_same(lasting(twin, data) + from_rows(twin), expected)


def test_a_model_comes_back_and_fits_the_same(case):
    model = case.model(case.data(ROWS))
    for trip in TRIPS:
        twin = trip(model)
        assert vars(twin).keys() - CACHED == vars(model).keys() - CACHED
        assert str(twin.fit(**CLUSTERED)) == str(model.fit(**CLUSTERED))


def test_nothing_saved_names_a_class_of_ours(fitted):
    results = fitted[0]
    own = [name for name in members(saved(results)) if name.endswith(".pickle")]
    assert bool(own) == isinstance(results.model, smdml.CustomModel)
    envelope, _, archived = saved(results).partition(b"PK")
    assert envelope.count(b"smdml.") == 1 and b"restore" in envelope and b"smdml." not in archived
    texts = {text for _, text, _ in pickletools.genops(pickle.dumps(results))}
    paths = {text for text in texts if isinstance(text, str) and "." in text}
    assert paths - {"tests.models.conftest"} == {"smdml.storage"}


def test_without_data_no_row_is_left_and_the_rest_works(fitted):
    results, data = fitted
    assert len(leaks(results, saved(results), data)) > ROWS
    bare = copy.copy(results)
    bare.remove_data()
    content = saved(results, remove_data=True)
    assert leaks(bare, content, data) == []
    for twin in (bare, smdml.load(io.BytesIO(content)), through_pickle(bare).without_data()):
        assert_same(lasting(twin, data), lasting(results, data))
        assert str(twin).split("Warning")[0] == str(results).split("Warning")[0]
        assert (twin.nobs, twin.aic, twin.df_model) == (results.nobs, results.aic, results.df_model)
    assert len(results.theta) == len(results.model.design) == ROWS


def test_what_needs_the_rows_says_so(fitted):
    results, data = fitted
    calls = {
        "theta": lambda r: r.theta,
        "influence": lambda r: r.influence,
        "folds": lambda r: r.folds,
        "resid": lambda r: r.resid,
        "predict": lambda r: r.predict(),
        "other w": lambda r: r.predict(w=data[["age"]]),
        "pred_table": lambda r: r.pred_table(),
        "get_margeff": lambda r: r.get_margeff(),
        "at": lambda r: r.get_margeff(at="mean"),
        "elasticities": lambda r: r.elasticities("x"),
        "shares": lambda r: r.shares(data),
        "wtp": lambda r: r.wtp("z", "x"),
        "welfare": lambda r: r.welfare(data, "x"),
        "estimate": lambda r: r.estimate(slope),
        "by": lambda r: r.by("works"),
        "project": lambda r: r.project("age"),
        "diagnostics": lambda r: r.diagnostics(),
        "test_heterogeneity": lambda r: r.test_heterogeneity(),
        "check_coverage": lambda r: r.check_coverage(2),
        "plot_theta": lambda r: r.plot_theta(r.params.index[0]),
        "fit": lambda r: r.model.fit(),
    }
    bare = results.without_data()
    for name, call in calls.items():
        with pytest.raises((smdml.SmdmlError, AttributeError)) as caught:
            call(bare)
        if "remove_data" not in str(caught.value):
            # Then the model never offered it.
            with pytest.raises(caught.type) as also:
                call(results)
            assert str(also.value) == str(caught.value), name


class Small(torch.nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(torch.nn.Linear(inputs, 3), torch.nn.Tanh(), torch.nn.Linear(3, outputs))


def half(values):
    return values / 2


def trips(data):
    return data.drop(columns=["x", "z"])


NESTS = {"public": {"bus", "rail"}}
SPECIAL = {
    "ridge": lambda d: smf.mnlogit("level ~ x", d).fit_regularized(2.0),
    "sequential": lambda d: smf.nlogit("mode ~ x", trips(d), nests=NESTS).fit(method="sequential"),
    "weights": lambda d: smf.ols("amount ~ x", d, weights="weight").fit(**CLUSTERED),
    "clusters": lambda d: smf.ols("amount ~ x | age", d, weights=d.weight.to_numpy()).fit(
        **CLUSTERED, **QUICK
    ),
    "repeats": lambda d: smf.tobit("hours ~ x | age", d, freq_weights="repeats").fit(
        n_rep=2, n_folds=3
    ),
    "limits": lambda d: smf.tobit(
        "hours ~ x + z | age", d, constant=["log_sigma"], fixed={"z": 0}, bounds={"x": (0, None)}
    ).fit(**QUICK),
    "module": lambda d: smf.logit("works ~ x | age", d).fit(
        **QUICK, network=smdml.Network(module=Small)
    ),
    "terms": lambda d: smf.poisson(
        "visits ~ half(x) + center(z) + C(repeats) + I(share - share.mean()) | np.log(spending)",
        d,
        exposure="weight",
    ).fit(**QUICK),
}


@pytest.mark.parametrize("kind", SPECIAL)
def test_every_kind_of_fit(kind):
    data = labelled(draw(ROWS))
    results = SPECIAL[kind](data)
    new = trips(data) if kind == "sequential" else data
    expected = lasting(results, new)
    for trip in TRIPS:
        twin = trip(results)
        assert type(twin.fit) is type(results.fit) and str(twin) == str(results)
        assert_same(lasting(twin, new) + from_rows(twin), expected + from_rows(results))
    bare = through_file(results, remove_data=True)
    assert_same(lasting(bare, new), expected)
    assert (bare.nobs, bare.n_groups) == (results.nobs, results.n_groups)
    assert leaks(bare, saved(bare), data) == []


def test_arrays_and_long_data():
    data = draw(ROWS)
    x, w = data[["x", "z"]].to_numpy(), data[["age"]].to_numpy()
    results = smdml.Probit(data["works"].to_numpy(), x, w).fit(**QUICK)
    for twin in (through_file(results), through_file(results, remove_data=True)):
        assert_same([twin.predict(x, w=w)], [results.predict(x, w=w)])
    wide = labelled(trips(data)).rename_axis("id").reset_index()
    long = pd.wide_to_long(wide, ["x", "z"], "id", "alt", "_", r"\w+").reset_index()
    long["chosen"] = long["mode"] == long["alt"]
    results = smf.clogit("chosen ~ x + z", long, case="id", alt="alt").fit()
    dearer = long.assign(x=long["x"] + (long["alt"] == "car"))
    assert str(through_file(results).shares(dearer)) == str(results.shares(dearer))
    bare = through_file(results, remove_data=True)
    assert_same([bare.predict(dearer)], [results.predict(dearer)])
    assert leaks(bare, saved(bare), data) == []


def test_labels_of_any_type_survive():
    data = draw(50).set_axis([uuid.UUID(int=k) for k in range(50)])
    assert through_file(smf.ols("amount ~ x", data).fit()).theta.index.equals(data.index)


def test_targets(tobit):
    results, data = tobit
    odds = smf.logit("works ~ x | age", data).fit(**QUICK).eform()
    for target in (results.get_margeff(by="works"), odds):
        for twin in [*(trip(target) for trip in TRIPS), through_file(target, remove_data=True)]:
            assert type(twin) is type(target)
            assert_same([twin.summary_frame(joint=True)], [target.summary_frame(joint=True)])
            assert twin.title in str(twin)
        assert leaks(target.without_data(), saved(target, remove_data=True), data) == []


def test_loaded_targets_keep_their_joint_covariance(tobit):
    results = tobit[0]
    effect, chance = results.get_margeff(), results.get_margeff(which="prob")
    joint = through_file(results).combine(effect=through_pickle(effect))
    assert_allclose(joint.cov_params(), results.combine(effect=effect).cov_params())
    both = effect.combine(prob=chance)
    assert_allclose(both.without_data().cov_params(), both.cov_params())
    with pytest.raises(smdml.DataError, match="remove_data"):
        effect.without_data().combine(prob=chance.without_data())


def test_removing_data_harms_nothing_else(tobit):
    model = tobit[0].model
    results, other = model.fit(**QUICK), model.fit(**QUICK, seed=1)
    effect, kept = results.get_margeff(), results.get_margeff(which="prob")
    before = str(effect.combine(prob=kept)), str(other.get_margeff())
    results.remove_data()
    copy.copy(kept).remove_data()
    assert (str(effect.combine(prob=kept)), str(other.get_margeff())) == before
    assert_same([model.fit(**QUICK).params], [results.params])


def test_a_warning_loses_the_labels_of_its_rows():
    data = labelled(draw(ROWS))
    data.loc["person-7", "amount"] = 500.0
    results = smf.ols("amount ~ x | age", data).fit(**QUICK)
    assert "person-7" in " ".join(results.notes)
    notes = " ".join(results.without_data().notes)
    assert "drive the standard error" in notes and "person-" not in notes


def test_a_new_process_gets_the_same_numbers(tmp_path):
    data = draw(ROWS)
    formula = "hours ~ np.log(spending) + center(z) + C(repeats) | age"
    results = smf.tobit(formula, data).fit(**QUICK)
    results.save(tmp_path / "fit")
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps((results, data)))
    answers = "[str(r), r.predict(new), r.predict_theta(new), r.theta, r.get_margeff().bse]"
    program = f"""
import pickle, smdml, sys
twin, new = pickle.load(open(sys.argv[1] + '/fit.pickle', 'rb'))
found = [{answers} for r in (twin, smdml.load(sys.argv[1] + '/fit'))]
pickle.dump(found, sys.stdout.buffer)
"""
    run = subprocess.run(
        [sys.executable, "-c", program, tmp_path], cwd=ROOT, capture_output=True, check=True
    )
    text, *frames = eval(answers, {"r": results, "new": data})
    for found in pickle.loads(run.stdout):
        assert found[0] == text
        assert_same(found[1:], frames)


def test_paths_open_files_and_statsmodels_habits(tobit, tmp_path):
    results, path = tobit[0], tmp_path / "fit.pickle"
    results.save(str(path))
    with gzip.open(tmp_path / "fit.gz", "wb") as file:
        results.save(file)
    with gzip.open(tmp_path / "fit.gz") as file:
        twins = [type(results).load(path), smdml.Results.load(str(path)), smdml.load(file)]
    assert [str(twin) for twin in twins] == [str(results)] * 3
    with path.open() as file, pytest.raises(smdml.StorageError, match='"rb"'):
        smdml.load(file)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        results.save(tmp_path / "nowhere" / "fit")
    with pytest.raises(FileNotFoundError, match="nothing"):
        smdml.load(tmp_path / "nothing")


def test_a_failed_save_leaves_the_old_file_whole(tobit, tmp_path, monkeypatch):
    results, path = tobit[0], tmp_path / "fit"
    results.save(path)
    path.chmod(0o600)
    results.save(path)
    content, mode = path.read_bytes(), path.stat().st_mode & 0o777

    def full(*arguments, **keywords):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        results.save(path)
    assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]
    assert mode == 0o600 or sys.platform == "win32"


def test_a_bad_file_gets_a_clear_error(tobit, monkeypatch):
    content = saved(tobit[0])
    middle, foreign = len(content) // 2, io.BytesIO()
    np.savez(foreign, x=np.ones(3))
    cut = [content[:end] for end in (0, 10, middle, len(content) - 1)]
    flipped = content[:middle] + b"\xff" * 500 + content[middle + 500 :]
    for bad in [*cut, flipped, b"y,x\n1,2\n", pickle.dumps([1]), foreign.getvalue()]:
        with pytest.raises(smdml.StorageError, match="cut off or damaged, or was not written"):
            smdml.load(io.BytesIO(bad))
    with monkeypatch.context() as later:
        later.setattr(archive, "VERSION", archive.VERSION + 1)
        content, pickled = saved(tobit[0]), pickle.dumps(tobit[0])
    for load in (lambda: smdml.load(io.BytesIO(content)), lambda: pickle.loads(pickled)):
        with pytest.raises(smdml.StorageError, match="Upgrade smdml"):
            load()


def test_statsmodels_reads_a_saved_file(tobit, tmp_path):
    from statsmodels.iolib.smpickle import load_pickle

    tobit[0].save(path := tmp_path / "fit.pickle")
    assert_same(from_rows(load_pickle(path)), from_rows(tobit[0]))


def test_load_points_a_pickle_with_functions_to_pickle():
    results = CASES[-1].model(draw(ROWS)).fit()
    with pytest.raises(smdml.StorageError, match="read by pickle.load"):
        smdml.load(io.BytesIO(pickle.dumps(results)))


def test_what_cannot_be_pickled_is_named(tmp_path):
    data, twice = draw(ROWS), lambda x: 2 * x  # noqa: F841 (the formula uses it)

    def local(y, t, theta):
        return -((y - theta[:, 0]) ** 2)

    network = smdml.Network(module=lambda inputs, outputs: torch.nn.Linear(inputs, outputs))
    fits = {
        "'twice'": smf.ols("amount ~ twice(x)", data).fit(),
        "<locals>.local'": smf.custom("amount ~ 1", data, loglike=local, param_names=["a"]).fit(),
        "<lambda>'": smf.ols("amount ~ x | age", data).fit(**QUICK, network=network),
    }
    for name, results in fits.items():
        with pytest.raises(smdml.StorageError, match=f"{name} cannot be saved"):
            results.save(tmp_path / "fit")
        assert str(copy.deepcopy(results)) == str(results)
    assert not list(tmp_path.iterdir())


def test_a_function_that_is_gone_is_named(monkeypatch):
    content = saved(smf.ols("amount ~ half(x)", draw(50)))
    monkeypatch.delattr(sys.modules[__name__], "half")
    with pytest.raises(smdml.StorageError, match="uses 'half'"):
        smdml.load(io.BytesIO(content))


def test_the_keys_cover_every_field_but_the_tuning():
    for record, keys in records.RECORDS.values():
        fields = {field.name for field in dataclasses.fields(record)}
        assert set(keys.split()) == fields - {"tuning"}, record


def test_another_correction_changes_no_saved_number(tobit):
    results, data = tobit
    twin = through_file(results)
    other = dataclasses.replace(twin.fit.working, tuning=Tuning(stiffness=40.0), prepared=[])
    assert not torch.allclose(
        other.average(parameters()).statistic.value, twin.fit.coefficients.value
    )
    fit = dataclasses.replace(twin.fit, working=other)
    later = type(twin)(dataclasses.replace(twin.record, fit=fit))
    assert_same(
        [*lasting(later, data), later.theta, later.influence],
        [*lasting(results, data), results.theta, results.influence],
    )
    again = later.estimate(lambda theta, t: theta)
    assert_allclose([again.params, again.bse], [results.params, results.bse])


@pytest.mark.parametrize("name", make.EXPECTED)
def test_stored_files_still_give_their_numbers(name):
    path = make.FOLDER / name
    results = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else smdml.load(path)
    expected = dict(make.EXPECTED[name])
    found = make.numbers(results)
    assert found.keys() == expected.keys()
    if results.has_w and "effects" in found:
        # A new target is no saved number, and may use a later correction.
        effects, errors = expected.pop("effects"), expected.pop("errors")
        assert_allclose(found["effects"], effects, atol=min(errors))
        assert_allclose(found["errors"], errors, rtol=0.25)
        assert_allclose(results.estimate(lambda theta, t: theta).params, expected["params"])
    for key, values in expected.items():
        # The networks run in float32, whose rounding differs between processors.
        assert_allclose(found[key], values, rtol=1e-4, atol=1e-5, err_msg=key)
