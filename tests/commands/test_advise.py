import dataclasses
import itertools
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import ROOT, as_json, jobs_of

import depthjax
from depthjax.analysis.intervals import observe
from depthjax.commands.advise.answer import LearningCurve, Target, advice, interval
from depthjax.commands.advise.curve_plan import Supply
from depthjax.data import sources
from depthjax.experiment import datasets

SIZES = 100 * 2 ** np.arange(6)


def measured(curve, seed=0, training=0.0, noise=0.04):
    random = np.random.default_rng(seed)
    errors = np.minimum(curve(SIZES)[:, None] * np.exp(random.normal(0, noise, (6, 3))), 1)
    mistakes = observe(np.arange(10_000) < 10_000 * errors[-1, :, None])
    return LearningCurve(SIZES, errors, 0 * errors + training, 10_000, mistakes)


def power_law(size):
    return 3 * size**-0.5


def test_a_known_curve_is_recovered_and_the_intervals_cover():
    found = advice(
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


def test_each_depth_is_given_its_worth_in_data():
    curves = {
        2: measured(power_law, noise=1e-3),
        4: measured(lambda m: power_law(m / 2), 1, 0, 1e-3),
    }
    factor, exponent = advice(curves, Target("error", 0.03), 3200, 0.9)["data_needed"]
    assert "depth = 4 needs 2.00 (" in factor and "depth^1.00 (" in exponent


def test_a_size_whose_error_was_measured_far_above_the_target_is_outside_the_interval():
    curve = dataclasses.replace(measured(lambda m: 30 / m), validation_size=300, mistakes=None)
    assert curve.size_for(Target("error", 0.02))["low"] > 400  # the error there is 7.5%


def test_a_floor_is_not_extrapolated_away():
    runs = [measured(lambda m: 0.2 + power_law(m), seed) for seed in range(10)]
    assert all(found.size_for(Target("error", 0.15))["value"] > 32_000 for found in runs)
    assert np.mean([found.predict("error", 1e6).high > 0.18 for found in runs]) >= 0.8


@pytest.mark.parametrize(
    ("curve", "target", "reason"),
    [
        (power_law, 0.005, "not reached"),
        (lambda m: np.where(m < 3200, power_law(m), 0.2), 0.1, "do not predict"),
        (lambda m: 0 * m + 0.95, 0.1, "guessing"),
        (lambda m: np.nan * m, 0.1, "diverged"),
    ],
)
def test_no_answer_comes_with_its_reason(curve, target, reason):
    found = advice({2: measured(curve)}, Target("error", target), 3200, 0.9)
    assert found["size_needed"] is None and reason in found["reason"]


def test_depths_are_told_apart_by_a_paired_test():
    def curve(error, hardness, random):
        wrong = hardness + random.normal(0, 0.02, (3, 400)) < error
        errors = (SIZES[:, None] / SIZES[-1]) ** -0.2 * wrong.mean(1)
        return LearningCurve(SIZES, errors, 0 * errors, 400, observe(wrong))

    def share_as_good(error):
        random, listed = np.random.default_rng(0), []
        for hardness in random.random((40, 400)):
            curves = {2: curve(0.16, hardness, random), 3: curve(error, hardness, random)}
            listed.append(bool(advice(curves, Target("error", 0.1), 3200, 0.9)["as_good"]))
        return np.mean(listed)

    assert share_as_good(0.21) <= 0.2 and share_as_good(0.16) >= 0.9


@pytest.mark.parametrize(
    ("end", "needed"), [((19, 19), None), ((14, 13), pytest.approx(1250, 0.1))]
)
def test_the_last_crossing_of_the_target_counts(end, needed):
    curve = measured(lambda _: np.array([30, 20, 12, 17, *end]) / 100, noise=0)
    found = advice({2: curve}, Target("error", 0.15), 3200, 0.9)
    assert found["size_needed"] == needed
    assert ("not reached" in (found["reason"] or "")) == (needed is None)


def test_a_target_gap_is_answered_by_a_depth_that_meets_it():
    curves = {
        1: measured(lambda m: 0 * m + 0.9, training=0.9),  # it has no gap, but only guesses
        2: measured(lambda m: 0.2 + power_law(m), training=0.2),
        3: measured(lambda m: 0.15 + power_law(m)),
    }
    found = advice(curves, Target("gap", 0.1), 3200, 0.9)
    assert (found["best_depth"], found["as_good"]) == (2, [])
    assert found["size_needed"] == pytest.approx(900, 0.3)


def test_other_depths_that_reach_the_target_or_diverge_are_named():
    curves = {2: measured(lambda m: 0 * m + 0.048, noise=0), 3: measured(power_law, noise=0)}
    curves[5] = measured(power_law)
    curves[5].validation[-1, 0] = np.nan
    found = advice(curves, Target("error", 0.04), 3200, 0.9)
    assert found["best_depth"] == 2 and "Depth 3 needs about" in found["reason"]
    assert found["diverged"] == [5]


@pytest.mark.parametrize("study", ["cifar", "dropout", "baseline", "faces"])
def test_the_gaps_intervals_hold_on_measured_curves(study):
    runs, held = pd.read_csv(ROOT / f"experiments/studies/kabkab_{study}/results.csv"), []
    factors = runs.columns.intersection(["data.source", "model.depth", "model.dropout", "test_set"])
    for _, rows in runs.groupby(list(factors)):
        unit = "fold" if rows.fold.notna().any() else "seed"
        table = rows.pivot_table(["test_error", "train_error"], "train_size", unit)
        sizes, test, train = map(np.array, (table.index, table.test_error, table.train_error))
        for known, asked in itertools.combinations_with_replacement(range(3, len(sizes)), 2):
            curve = LearningCurve(sizes[:known], test[:known], train[:known], rows.test_size.mean())
            _, low, high = curve.predict("gap", sizes[asked])
            held.append(low <= np.mean(test[asked] - train[asked]) <= high)
    assert sum(held) >= int(0.9 * len(held)) >= 5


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
