"""The configs, the docs' examples and the generated tables that come with the project."""

import importlib
import inspect
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import typer
from PIL import Image
from support import ROOT, as_json

import depthjax
from depthjax.cli import app
from depthjax.config.loading import read_config

CONFIGS = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("configs/**/*.toml"))
WITH_FEATURES = [name for name in CONFIGS if "\nfeatures = " in (ROOT / name).read_text()]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def toy_data(tmp_path_factory):
    """Noise in the layout of each real set."""
    root, random = tmp_path_factory.mktemp("toy"), np.random.default_rng(0)
    for name in ("mnist", "cifar10", "lfw", "utkface", "fairface"):
        (root / name).mkdir()
    labels = np.arange(100, dtype=np.uint8) % 10
    for split in ("train", "t10k"):
        header = np.array([0x803, 100, 28, 28], ">u4").tobytes()
        (root / f"mnist/{split}-images-idx3-ubyte").write_bytes(header + random.bytes(100 * 784))
        header = np.array([0x801, 100], ">u4").tobytes()
        (root / f"mnist/{split}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())
    shutil.copytree(root / "mnist", root / "fashion_mnist")
    for batch in (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"):
        rows = (bytes([label]) + random.bytes(3072) for label in labels[:20])
        (root / "cifar10" / f"{batch}.bin").write_bytes(b"".join(rows))
    for name in ("lfw", "utkface", "fairface"):
        for n in range(40):
            Image.frombytes("L", (64, 64), random.bytes(4096)).save(root / name / f"{n}.png")
        rows = (f"{n}.png,{'FM'[n % 2]},{n}\n" for n in range(40))
        (root / name / "labels.csv").write_text("file,gender,person\n" + "".join(rows))
    return root


@pytest.mark.parametrize("name", WITH_FEATURES)
def test_so_is_one_with_frozen_features(name, dinov2, optimised, cli, toy_data, monkeypatch):
    test_a_config_is_valid_and_runs_at_toy_size(name, cli, toy_data, monkeypatch)


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in WITH_FEATURES])
def test_a_config_is_valid_and_runs_at_toy_size(name, cli, toy_data, monkeypatch):
    """The paper-size configs differ from the others only in size, so they are only planned."""
    monkeypatch.setenv("DEPTHJAX_DATA", str(toy_data))
    written = read_config(ROOT / name).written
    assert (ROOT / name).read_text().startswith(f"# depthjax run {name}")
    toy = {"seeds": 1, "train.steps": 2, "train.batch_size": 4, "data.size": 30}
    smaller = {
        "data.folds": 2,
        "tune.seeds": 1,
        "tune.trials": 1,
        "train.pac_bayes.steps": 2,
        "train.pac_bayes.draws": 9,
        "train.pick_to_learn.rounds": 2,
    }
    toy |= {key: value for key, value in smaller.items() if key in written}
    toy |= {"data.size": 16} if "data.folds" in written else {}
    if "data.features" in written:
        toy["data.image_size"] = 28
    if written.get("model.name") == "lcn":
        toy["model.width"] = 0.02
    if "sweep.model.units" in written:
        toy["model.units"] = 4
    if any("model.width" in case for case in written.get("cases", ())):
        toy["cases"] = '[{model.name = "lcn", model.width = 0.02}]'  # each would be compiled
    if "sweep.model.depth" in written or written.get("model.name") == "resnet":
        toy["model.depth"] = 8 if written["model.name"] == "resnet" else 3
    arguments = [word for key, value in toy.items() for word in ("--set", f"{key}={value}")]
    if "paper" in name:
        assert as_json(cli("run", ROOT / name, *arguments, "--dry-run", "--json"))["runs"]
    else:
        found = as_json(cli("run", ROOT / name, *arguments, "--no-report", "--json"))
        assert found["rows"] and all(0 <= row["test_error"] <= 1 for row in found["rows"])


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_examples_and_links_work(name, cli, tmp_path):
    """`sh` blocks' commands are run. `console` blocks need real data, so theirs are only parsed.

    A block that begins with a file's name is saved under it.
    """
    text, names, group = (ROOT / name).read_text(encoding="utf-8"), {}, typer.main.get_command(app)
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert ((ROOT / name).parent / link).exists(), link
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if saved := re.match(r"# (\w+\.(?:py|toml))\n", block):
            (tmp_path / saved[1]).write_text(block, encoding="utf-8")
        elif kind == "python":
            exec(block, names)
        elif kind == "toml":
            assert read_config(
                {"data": {"source": "digits"}, "model": {"name": "mlp"}} | tomllib.loads(block)
            ).cells
        for line in re.findall(r"^(?:\$ )?depthjax (.*)", block, re.M):
            command, *arguments = shlex.split(line, comments=True)
            if kind == "sh":
                cli(command, *arguments)
            else:
                group.commands[command].make_context(command, arguments)
    for written in re.findall(r"`(runs/\S+\.\w+)`", text) if "tutorial" in name else ():
        assert (tmp_path / written).exists(), written


PARTS = [name for name in depthjax.__all__ if inspect.ismodule(getattr(depthjax, name))]


@pytest.mark.parametrize("part", ["", *(f".{part}" for part in PARTS)])
def test_every_public_function_describes_its_arguments_and_has_an_example(part):
    module = importlib.import_module(f"depthjax{part}")
    for name in module.__all__:
        if not (inspect.isclass(function := getattr(module, name)) or inspect.ismodule(function)):
            wanted = [f"\n    {argument}: " for argument in inspect.signature(function).parameters]
            text = inspect.getdoc(function)
            assert not [word for word in (*wanted, "Returns:", ">>> ") if word not in text], name


def test_the_claims_follow_from_the_committed_results():
    script = ROOT / "experiments" / "studies" / "claims.py"
    subprocess.run([sys.executable, script, "--check"], check=True)
