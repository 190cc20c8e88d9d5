import json
import re

import numpy as np
import pytest
from scipy import stats
from support import as_json, tiny, write_config

from depthjax.data import load
from depthjax.report.charts import first_panels
from depthjax.report.statistics import estimate
from depthjax.report.tables import Table


def test_independent_runs_get_students_interval_and_folds_a_wider_one():
    values = np.array([0.1, 0.3, 0.2, 0.5, 0.4])
    plain = estimate(values)
    assert plain.interval() == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert plain.interval(5) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(0.99)
    )
    folded = estimate(np.tile(values, 3), np.tile(np.arange(5), 3))
    assert folded.between == pytest.approx(values.std(ddof=1) * (1 / 5 + 1 / 4) ** 0.5)
    assert np.isnan(estimate(values[:1]).interval()).all()


def test_intervals_cover_when_seeds_share_a_test_set():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        hardness = random.beta(0.1, 0.9, 300)
        wrong = (random.random((10, 300)) < hardness).astype(float)
        found = estimate(wrong.mean(1), examples=wrong), estimate(wrong.mean(1))
        covered.append([low < 0.1 < high for low, high in (one.interval() for one in found)])
    with_examples, seeds_alone = np.mean(covered, 0)
    assert 0.92 < with_examples < 0.98 and seeds_alone < 0.7


def test_doubt_about_the_test_set_never_narrows_an_interval():
    random = np.random.default_rng(0)
    for runs in (2, 3, 5):
        wrong = random.random((runs, 500)) < random.beta(0.1, 0.9, 500)
        both, alone = estimate(wrong.mean(1), examples=1.0 * wrong), estimate(wrong.mean(1))
        assert both.interval(10)[1] > alone.interval(10)[1]


def test_users_text_stays_text_in_tables():
    table = Table("t", "", "", ["a"], [[r"<b>|*x* \input{y} 5% $_"]])
    assert r"\<b\>\|\*x\* \\input{y} 5% \$\_" in table.markdown()
    assert r"\textbackslash{}input\{y\} 5\% \$\_" in table.latex()


@pytest.mark.parametrize(("count", "notice"), [(16, ""), (20, "The first 16 of 20 panels")])
def test_a_figure_says_when_it_leaves_out_panels(count, notice):
    figure, grid = first_panels(list(map(str, range(count))), "x", "y")
    assert (len(grid), figure.get_suptitle()) == (16, notice)


def test_a_sweep_of_depth_size_and_source(cli, tmp_path):
    digits, name = load("digits").train, "=<i>$x^{$"
    np.savez(tmp_path / "dim.npz", images=digits.images[:400] // 2, labels=digits.labels[:400])
    config = tiny(
        data={"folds": 2, "test_on": [name]},
        datasets={name: {"source": "dim.npz"}},
        sweep={"data.source": ["digits", name], "model.depth": [1, 2], "data.size": [30, 150]},
    )
    cli("run", write_config(tmp_path, config), "--no-report")
    found, out = as_json(cli("report", "runs/config", "--json")), tmp_path / "runs" / "config"
    page = (out / "report.html").read_text()
    views = {
        "error_by_depth",
        "gap_by_size",
        "gap_by_beta",
        "transfer",
        "margins",
        "learning",
        "bounds",
    }
    assert views <= {path.stem for path in out.glob("figures/*.pdf")}
    assert (
        "<i>" not in page
        and "&lt;i&gt;" in page
        and not re.search(r'(src|href)="(?!data:|#)', page)
    )
    assert "\n'=<i>" in (out / "results.csv").read_text() and "nearest-neighbour" in page
    by_size = [
        c for c in found["comparisons"] if "size = 150" in c["cell"] and "size = 30" in c["against"]
    ]
    assert by_size and all(
        c["pairs"] == 2 and c["interval"][0] < c["difference"] < 0 for c in by_size
    )
    ranks = {row["measure"]: row["by_factor"] for row in found["complexity"]}
    assert (
        ranks["parameters"]["data.size"] == 0 and ranks["parameters per example"]["data.size"] == 1
    )


def test_an_unfinished_tuned_sweep_with_divergence(cli, tmp_path):
    sweep = {"loss.penalty": ["none", "margin"], "train.learning_rate": [0.01, 1e30]}
    config = tiny(seeds=2, sweep=sweep, tune={"loss.weight": [0.1, 10], "seeds": 1})
    cli("run", write_config(tmp_path, config), "--shard", "0/3", "--out", "out", "--no-report")
    found = as_json(cli("report", "out", "--json"))
    page = (tmp_path / "out" / "report.html").read_text()
    assert (
        found["unfinished"] == 4 and "4 of 8 runs are unfinished" in page and "2 diverged" in page
    )
    cli("run", "config.toml", "--out", "out")
    assert (tmp_path / "out/figures/tuning_test_by_weight.png").exists()
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    (tmp_path / "out" / "runs").rename(tmp_path / "elsewhere")
    assert as_json(cli("report", "out", "--json"))["unfinished"] == len(manifest["runs"]) == 8
    assert not list(tmp_path.glob("out/figures/*"))


def test_the_bounds_command(cli, tmp_path):
    data = {"classes": [3, 8], "image_size": 64, "grey": False}
    path = write_config(
        tmp_path, tiny(data=data, model={"name": "lcn"}, sweep={"model.depth": [3, 4]})
    )
    found = as_json(cli("bounds", path, "--tau", 0.07, "--json"))
    rows = {row["quantity"]: row for row in found["networks"][0]["rows"]}
    assert rows["parameters"]["value"] == 43_524_098 and len(found["networks"]) == 2
    assert (rows["sample_size"]["kind"], rows["sample_size"]["value"]) == (
        "index",
        pytest.approx(2.158479e22),
    )
    assert rows["supported_epsilon"]["vacuous"] and rows["shift_sample_size"]["value"] > 2.2e22
    for name, reason in {
        "shift_sample_size_printed": "τ < γε",
        "betti": "ReLU",
        "rademacher": "LCN",
    }.items():
        assert rows[name]["kind"] == "not_applicable" and reason in rows[name]["reason"]
    assert (tmp_path / found["figure"]).exists()
    write_config(tmp_path, tiny(model={"activation": "tanh", "units": 300, "depth": 301}))
    assert re.search(r"margin_bound +10\^\d+ bound, vacuous", cli("bounds", path).stdout)
    assert "--gamma" in cli("bounds", path, "--gamma", 1.5, status=2).stderr
