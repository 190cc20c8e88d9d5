import json
import re

import numpy as np
import pytest
from PIL import Image
from support import as_json, tiny, write_config

from depthjax.data import load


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


def test_examples_are_shown_only_on_request_with_mistakes_by_file_name(cli, tmp_path):
    digits = load("digits", classes=[3, 8]).train
    for at, (image, label) in enumerate(zip(digits.images[:12], digits.labels[:12], strict=True)):
        home = tmp_path / "scans" / "38"[label if at else 1 - label]  # the first is mislabelled
        home.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(home / f"scan{at}.png")
    config = tiny(data={"classes": [3, 8], "test_on": ["scans"]}, report={"examples": True})
    found = as_json(cli("run", write_config(tmp_path, config), "--out", "out", "--json"))
    (row,), error = found["certificates"], found["cells"][0]["mean"]
    assert (
        row["kind"] == "certificate" and row["data"] == "test set digits" and row["value"] > error
    )
    mistakes = (tmp_path / "out/tables/mistakes.md").read_text().splitlines()
    assert "scan0.png" in next(line for line in mistakes if "Mistakes on scans" in line)
    assert "figures/examples.png" in found["files"]
    cli("report", "out", "--no-examples")
    assert not list(tmp_path.glob("out/*/examples.*")) + list(tmp_path.glob("out/*/mistakes.*"))
    assert "scan0" not in (tmp_path / "out/report.html").read_text()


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
    assert "--slack" in cli("bounds", path, "--slack", 1.5, status=2).stderr
