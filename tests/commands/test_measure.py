"""`depthjax measure`, on a sweep that is trained once."""

import json
import shutil

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from support import ROOT, as_json, tiny

import depthjax
from depthjax import InputError, measures
from depthjax.commands.measure import builtin, measured
from depthjax.store.folder import RunFolder

SWEEP = tiny(seeds=4, sweep={"data.size": [20, 1000], "train.learning_rate": [0.003, 0.03]})


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    path = tmp_path_factory.mktemp("swept")
    depthjax.run(SWEEP, path, report=False)
    return path


@pytest.fixture
def out(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "out")


def reasons(answer):
    return {row["name"]: row["reason"] for row in answer["missing_measures"]}


def test_the_built_in_measures_are_the_plain_functions(train, tmp_path):
    run_id, other = train(tiny(seeds=2, data={"size": 100})).run_id
    answer = measured(tmp_path / "out", None)
    assert reasons(answer) == {
        "log10_vc_index": "it is for convolutional networks",
        "log10_betti": "it does not cover ReLU",
    }
    run, row = depthjax.load_run(tmp_path / "out", run_id), answer["rows"][0]
    net, initial, data = (run.module, run.variables), run.initial_variables, run.data("train")
    given, shape = (*net, np.asarray(run.inputs(data.images)), data.labels), data.images.shape[1:]
    sigma, paths = (
        measures.tolerated_noise(*given, magnitude_aware=True),
        measures.path_norm(*net, shape),
    )
    capacities = {
        "path_norm": paths,
        "path_norm_over_margin": paths / measures.margin(*given) ** 2,
        "distance": measures.squared_distance(*net, initial, shape),
        "flatness": measures.flatness(measures.tolerated_noise(*given)),
        "magnitude_pac_bayes_origin": measures.pac_bayes(
            *net, initial, shape, sigma=sigma, size=100, magnitude_aware=True, from_origin=True
        ),
    }
    images = run.data("test").images
    both = [run.predict(images), depthjax.load_run(tmp_path / "out", other).predict(images)]
    expected = {name: (value / 100) ** 0.5 for name, value in capacities.items()} | {
        "hessian_eigenvalue": measures.hessian_eigenvalue(*given),
        "hessian_trace": measures.hessian_trace(*given),
        "disagreement": measures.disagreement(both),
    }
    for name, value in expected.items():
        assert row[name] == pytest.approx(float(value), 1e-4), name
    written = pd.read_csv(tmp_path / "out/measures.csv", dtype={"run_id": str})
    pd.testing.assert_frame_equal(written, pd.DataFrame(answer["rows"]))
    assert list(written) == ["run_id", *builtin.BUILT_IN]
    assert all(f"`{name}`" in (ROOT / "docs/measure.md").read_text("utf-8") for name in written)

    train(tiny(seeds=3, data={"size": 100}))
    assert (
        depthjax.measure(tmp_path / "out", ["disagreement"]).disagreement[0] != row["disagreement"]
    )


def test_a_planted_measure_ranks_first_and_noise_is_undecided(out, cli):
    gaps, random = depthjax.load_results(out).set_index("run_id").gap, np.random.default_rng(0)

    def fussy(run):
        return 1 / run.stored.seed

    own = {
        "=<planted>": lambda run: gaps[run.record["run_id"]] + 1e-4 * random.normal(),
        "noise": lambda run: random.normal(),
        "fussy": fussy,
    }
    found = depthjax.measure(out, own)
    assert list(found) == ["run_id", *own] and list(found.run_id) == list(gaps.index)
    assert (out / "measures.csv").read_text().startswith("run_id,'=<planted>,noise,fussy\n")
    answer = as_json(cli("report", out, "--json"))
    first, *_, last = answer["complexity"]
    noise = next(row for row in answer["complexity"] if row["measure"] == "noise")
    assert first["measure"] == "=<planted>" and first["interval"][0] > 0.5
    assert first["sign_error"] == 0 and list(first["by_factor"]) == list(SWEEP["sweep"])
    assert noise["interval"][0] < 0 < noise["interval"][1] and noise["sign_error"] > 0
    assert (last["measure"], last["runs"], last["of"]) == ("fussy", 12, 16)
    page = (out / "report.html").read_text()
    assert "&lt;planted&gt;" in page and "4 of 16" in page and "ZeroDivisionError" in page
    assert (out / "figures/measures.pdf").exists() and (out / "manifest.json").exists()


def test_it_resumes_and_needs_no_weights_for_what_it_has(out, monkeypatch):
    seen = []

    def counted(run):
        seen.append(run.record.run_id)
        if len(seen) == 6:
            raise KeyboardInterrupt
        return run.margins[0]

    monkeypatch.setitem(builtin.BUILT_IN, "flatness", builtin.Measure("flatness", counted))
    with pytest.raises(KeyboardInterrupt):
        depthjax.measure(out, ["flatness"])
    (out / "runs" / seen[0] / "measures.json").write_text("{")
    found = depthjax.measure(out, ["Flatness"])
    assert len(seen) == 16 + 2 and found.flatness.notna().all()
    for path in out.glob("runs/*/arrays.npz"):
        path.unlink()
    pd.testing.assert_frame_equal(depthjax.measure(out, "flatness"), found)
    assert reasons(measured(out, ["path norm"])) == {"path_norm": "the run has no arrays.npz"}


def test_an_edited_measure_never_mixes_with_its_old_values(out, cli, tmp_path):
    def write(result):
        (tmp_path / "my_measure.py").write_text(f"def size(run):\n    {result}\n")

    write("return run.stored.train_size")
    shown = cli("measure", out, "--only", "my_measure:size").stdout
    assert "95% interval" in shown and "ψ learning_rate" in shown and "Sign error" in shown
    assert pd.read_csv(out / "measures.csv")["my_measure:size"].max() == 1000
    write("if run.stored.seed: raise KeyboardInterrupt\n    return -1")
    cli("measure", out, "--only", "my_measure:size", status=130)
    answer = as_json(cli("measure", out, "--only", "parameters", "--json"))
    assert {row["my_measure:size"] for row in answer["rows"]} == {-1, None}
    assert "depthjax measure" in reasons(answer)["my_measure:size"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (["pathnrom"], "Did you mean 'path_norm'"),
        (["absent_module:f"], "cannot import absent_module"),
        ({"path_norm": len}, "built in"),
        ({"mine": 3}, "a function of a loaded run"),
        ([lambda run: 1], "needs a name"),
    ],
)
def test_a_wrong_measure_is_refused(swept, asked, message):
    with pytest.raises(InputError, match=message):
        depthjax.measure(swept, asked)
    assert not (swept / "measures.csv").exists()


def test_what_is_not_a_number_is_missing_with_its_reason(out, capsys):
    results = {"array": np.ones(3), "none": None, "text": "3", "nan": np.nan}
    found = depthjax.measure(out, {k: lambda run, v=v: v for k, v in results.items()})
    said = capsys.readouterr().err
    assert found[list(results)].isna().all(axis=None)
    assert all(word in said for word in ("shape (3,)", "NoneType", "gave str", "gave nan"))


def test_a_users_own_file_is_not_overwritten(out):
    (out / "measures.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        depthjax.measure(out, ["parameters"])


def test_runs_of_format_1_are_measured_and_pac_bayes_by_its_means(tmp_path):
    folder = shutil.copytree(ROOT / "tests/format_1", tmp_path / "old")
    found = depthjax.measure(folder, ["distance", "log10_vc_index", "flatness"])
    assert len(found) == 2 and found.notna().all(axis=None)
    run = depthjax.load_run(folder, found.run_id[1])
    params, start = run.variables["params"], run.initial_variables["params"]
    moved = sum(np.square(params[name]["kernel"] - start[name]["kernel"]).sum() for name in start)
    assert "log_std" in params
    assert found.distance[1] == pytest.approx((moved / run.stored.train_size) ** 0.5, 1e-4)


def test_disagreement_is_the_same_where_no_predictions_were_stored(out):
    expected, store = depthjax.measure(out, ["disagreement"]), RunFolder(out).runs
    for run_id in store.ids()[::2]:
        for key, tested in store.tests(run_id).items():
            store.write(run_id, f"test-{key}", tested.model_copy(update={"predictions": None}))
    for path in out.glob("runs/*/measures.json"):
        path.unlink()
    pd.testing.assert_frame_equal(depthjax.measure(out, ["disagreement"]), expected)


class Linear(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, *, train):
        return nn.Dense(self.classes)(images.reshape(len(images), -1))


def test_a_callable_on_arrays_is_measured_once_both_are_given(train, tmp_path):
    digits = depthjax.data.load("digits").train
    source, out = (digits.images[:200], digits.labels[:200]), tmp_path / "out"
    rates = {"train.learning_rate": [0.01, 1e38]}
    train(tiny(data={"source": source}, model={"name": Linear}, sweep=rates))
    asked = ["log10_frobenius", "path_norm", "flatness"]

    def lacking(**given):
        missing = measured(out, asked, **given)["missing_measures"]
        assert sum(row["reason"] == "the run diverged" for row in missing) == 3
        return {row["name"]: row["reason"] for row in missing if "diverged" not in row["reason"]}

    assert "pass it as `module`" in lacking()["path_norm"]
    assert "came as arrays" in json.dumps(only := lacking(module=Linear(10)))
    assert list(only) == ["flatness"] and not lacking(module=Linear(10), source=source)
