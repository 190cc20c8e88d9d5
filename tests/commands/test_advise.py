import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import as_json, jobs_of

import depthjax
from depthjax.commands.advise.answer import Measured, Supply, Target, answer, interval
from depthjax.data import sources
from depthjax.experiment import datasets

SIZES = 100 * 2 ** np.arange(6)


def measured(curve, seed=0):
    random = np.random.default_rng(seed)
    errors = curve(SIZES)[:, None] * np.exp(random.normal(0, 0.04, (6, 3)))
    return Measured(SIZES, errors, 0 * errors, 10_000)


def power_law(size):
    return 3 * size**-0.5


def test_a_known_curve_is_recovered_and_the_intervals_cover():
    found = answer(
        {2: measured(power_law), 3: measured(lambda m: 0.1 + power_law(m))},
        Target("error", 0.03),
        3200,
        0.9,
    )
    assert found["best_depth"] == 2 and found["size_needed"] == pytest.approx(10_000, 0.35)
    assert found["size_interval"][0] < 10_000 < found["size_interval"][1]
    assert found["depths"][1]["size_needed"] is None
    bands = [interval(measured(power_law, seed).predict("error", 12_800)) for seed in range(40)]
    assert np.mean([band["low"] < power_law(12_800) < band["high"] for band in bands]) >= 0.85


def test_a_floor_is_not_extrapolated_away():
    runs = [measured(lambda m: 0.2 + power_law(m), seed) for seed in range(10)]
    assert all(found.size_for(Target("error", 0.15))["value"] > 32_000 for found in runs)
    assert np.mean([found.predict("error", 1e6).high > 0.18 for found in runs]) >= 0.8


@pytest.mark.parametrize(
    ("curve", "target", "reason"),
    [
        (power_law, 0.005, "beyond 10 times"),
        (lambda m: np.where(m < 3200, power_law(m), 0.2), 0.1, "do not predict"),
        (lambda m: 0 * m + 0.95, 0.1, "guessing"),
        (lambda m: np.nan * m, 0.1, "diverged"),
    ],
)
def test_no_answer_comes_with_its_reason(curve, target, reason):
    found = answer({2: measured(curve)}, Target("error", target), 3200, 0.9)
    assert found["size_needed"] is None and reason in found["reason"]


def test_the_command_answers_resumes_and_touches_no_test_set(cli, tmp_path):
    arguments = "advise", "digits", "--target-gap", 0.08, "--depths", "1,2", "--seeds", 2
    arguments += "--max-size", 400, "--set", "train.schedule=constant"  # which compiles once
    stopped = as_json(cli(*arguments, "--budget", 1e-6, "--json"))
    assert stopped["size_needed"] is None and "budget" in stopped["reason"]
    found = as_json(cli(*arguments, "--json"))
    assert found["best_depth"] in (1, 2) and 50 < found["size_needed"] < 1500
    assert (tmp_path / found["figure"]).exists() and not list(tmp_path.rglob("test-*.json"))
    again = cli(*arguments)
    assert f"needs about {found['size_needed']:,}" in again.stdout and "runs," not in again.stderr
    assert again.stdout.splitlines()[-1].startswith("You have 1,442, of which 1,154")


@pytest.mark.parametrize("count", [4, 90])
def test_too_little_data_is_an_answer_and_not_an_error(count, cli, tmp_path):
    np.savez(
        tmp_path / "few.npz",
        images=np.random.default_rng(0).random((count, 3)),
        labels=np.arange(count) % 2,
    )
    found = as_json(cli("advise", "few.npz", "--target-error", 0.1, "--json"))
    assert (
        found["size_needed"] is None
        and found["best_depth"] is None
        and "too few" in found["reason"]
    )
    assert "--target-gap" in cli("advise", "few.npz", status=2).stderr


def test_the_examples_to_collect_include_those_that_will_be_held_out():
    supply = Supply(available=2000, trainable=1280, share=0.64, chance=0.9)
    found = supply.to_collect(1920, [1000, np.inf])
    assert found["more_needed"] == 1000 and found["more_interval"] == [0, np.inf]
    assert supply.to_collect(900, [800, 1000])["more_needed"] == 0
    assert supply.to_collect(None, None)["more_needed"] is None


def add_photographs(folder, numbers):
    for number in numbers:
        pixels = np.random.default_rng(number).integers(256, size=(48, 64, 3), dtype=np.uint8)
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "ab"[number % 2] / f"{number}.png")


def test_photographs_load_once_and_keep_their_test_examples_as_more_come(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_photographs(tmp_path / "photos", range(100, 160))
    sizes = []
    monkeypatch.setattr(
        datasets, "load", lambda **how: sizes.append(how["image_size"]) or sources.load(**how)
    )
    config = depthjax.advise("photos", target_error=0.1)["config"]
    assert sizes == [[24, 32]]

    def tested():
        return set(jobs_of(config)[0].splits.test.copied().names)

    monkeypatch.chdir(tmp_path / "photos")
    before = tested()
    add_photographs(tmp_path / "photos", range(10))
    assert before and before == {name for name in tested() if len(name) == len("a/100.png")}


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        (["--model", "ResNet"], {"depth": 8, "width": 0.25}),
        (["--set", "model.name=lenet"], {"name": "lenet"}),
        (["--model", "Mine:net", "--depths", "4,2"], {"name": "Mine:net", "args": {"depth": 2}}),
    ],
)
def test_any_model_gets_a_config_that_resolves(arguments, model, cli, tmp_path):
    (tmp_path / "Mine.py").write_text(OWN)
    asked = "digits", "--target-error", 0.1, "--max-size", 30, "--json"
    found = as_json(cli("advise", *asked, *arguments))
    assert "--max-size" in found["reason"]
    assert tomllib.loads(Path(found["config"]).read_text())["model"].items() >= model.items()
    assert jobs_of(found["config"])[0].splits.validation


OWN = """
import flax.linen as nn

class Net(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, *, train):
        return nn.Dense(self.classes)(x.reshape(len(x), -1))

def net(classes, depth=1):
    return Net(classes)
"""


def test_a_model_without_a_depth_gets_a_size(cli, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    asked = "digits", "--target-error", 0.1, "--max-size", 500, "--seeds", 2, "--json"
    recipe = "--set", "train.learning_rate=.01", "--set", "train.schedule=constant"
    found = as_json(cli("advise", *asked, "--model", "mine:net", *recipe))
    assert [entry["depth"] for entry in found["depths"]] == [None]
    assert found["size_needed"] > 50 and found["more_needed"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "Model.Depth=2"], "advise sets that itself"),
        (["--set", "tune.train.learning_rate=[0.1]"], "advise sets that itself"),
        (["--set", "data.validation=0"], "needs a validation part"),
        (["--model", "lenet", "--depths", "2"], "does not apply to lenet"),
        (["--features", "resnet50"], "resnet18"),
        (["--out", "."], "digits.toml that depthjax did not write"),
    ],
)
def test_mistakes_are_refused_before_training(arguments, message, cli, tmp_path):
    (tmp_path / "digits.toml").write_text("mine")
    assert message in cli("advise", "digits", "--target-error", 0.1, *arguments, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["digits.toml"]
