import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import ROOT, as_json, tiny

import depthjax
from depthjax.analysis import calibration
from depthjax.commands.predict import predict
from depthjax.data.identity import identities
from depthjax.nn import pretrained
from depthjax.store.runs import RunStore


def logits_at(*confidences):
    return np.log([[p, *[(1 - p) / 2] * 2] for p in confidences])


def test_the_threshold_leaves_as_many_below_it_as_were_wrong():
    source, target = logits_at(0.5, 0.6, 0.7, 0.8, 0.9), logits_at(0.4, 0.55, 0.65, 0.75, 0.9)
    assert calibration.calibrate(source, np.array([0, 1, 0, 1, 0])).estimated_error(target) == 0.6
    assert calibration.calibrate(source, np.ones(5, int)).estimated_error(target) == 1
    faultless = calibration.calibrate(source, np.zeros(5, int))
    assert faultless.temperature == 1 and faultless.estimated_error(target) == 0.2
    assert faultless.estimated_error(np.array([[np.nan, 0, 0], [9, 0, 0]])) == 0.5


@given(st.integers(0, 1000), st.floats(0.2, 30))
def test_calibration_undoes_a_scale_and_recovers_its_own_error(seed, scale):
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=(2000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    fitted = calibration.calibrate(scale * logits, labels)
    assert fitted.temperature == pytest.approx(scale, 0.15) and fitted.calibration_error < 0.05
    assert fitted.estimated_error(scale * logits) == np.mean(logits.argmax(1) != labels)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two seeds each of a network that has hardly trained, and of one that has."""
    out = tmp_path_factory.mktemp("swept")
    config = tiny(data={"validation": 0.3}) | {"seeds": 2, "sweep": {"train.steps": [1, 60]}}
    return out, depthjax.run(config, out, report=False)


def test_the_best_setting_on_validation_labels_the_test_split(swept, tmp_path):
    folder, table = swept
    row = table[table.steps == 60].iloc[0]
    for path in shutil.copytree(folder, tmp_path / "moved").glob("runs/*/test-*.json"):
        path.unlink()
    found = predict(tmp_path / "moved", "digits")
    assert found["run_id"] == row.run_id and found["error"] == pytest.approx(row.test_error)
    assert all(abs(value - row.test_error) < 0.06 for value in found["estimates"].values())
    written, test = pd.read_csv(found["out"]), depthjax.data.load("digits").test
    assert list(written) == ["example", "class", "probability"]
    right = written["class"] == test.labels
    assert right.mean() == pytest.approx(1 - row.test_error)
    assert written.probability.mean() == pytest.approx(right.mean(), abs=0.04)
    assert predict(folder, "digits", run=table.run_id[1][:6], split="all")["examples"] == 1797


def test_estimates_follow_a_shift_and_never_see_the_labels(swept):
    test = depthjax.data.load("digits").test
    noise = np.random.default_rng(0).normal(0, 90, test.images.shape)
    noisy = (test.images + noise).clip(0, 255).astype(np.uint8)
    bare, labelled = predict(swept[0], noisy), predict(swept[0], (noisy, test.labels))
    assert "error" not in bare and bare["estimates"] == labelled["estimates"]
    assert min(labelled["error"], bare["estimated_error"]) > 1.5 * bare["validation_error"]


def test_a_run_without_a_stored_calibration_gets_it_from_its_data(swept, monkeypatch):
    stored, arrays = predict(swept[0], "digits"), RunStore.arrays
    monkeypatch.setattr(
        RunStore,
        "arrays",
        lambda *run: {k: v for k, v in arrays(*run).items() if k != "calibration"},
    )
    again = predict(swept[0], "digits")
    assert again["temperature"] == pytest.approx(stored["temperature"]) != 1
    assert again["estimates"] == stored["estimates"]


def test_unknown_classes_are_errors_unless_none_is_known(swept):
    test = depthjax.data.load("digits").test
    found = predict(swept[0], (test.images, np.where(test.labels < 5, test.labels, 77)))
    assert found["unknown"] == (test.labels >= 5).sum() <= found["error"] * len(test)
    assert "'77'" in found["notes"][-1]
    assert "error" not in predict(swept[0], (test.images, test.labels + 20))


def test_no_file_of_the_users_is_overwritten_unless_named(swept, cli, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "copy")
    np.save("new.npy", np.zeros((3, 8, 8), np.uint8))
    (folder / "predictions").mkdir(exist_ok=True)
    (mine := folder / "predictions" / "new.csv").write_text("mine")
    assert "did not write" in cli("predict", folder, "new.npy", status=2).stderr
    assert "overwrite" in cli("predict", folder, "new.npy", "--out", "new.npy", status=2).stderr
    assert "name a file" in cli("predict", folder, "new.npy", "--out", ".", status=2).stderr
    assert mine.read_text() == "mine"
    assert "not bounds" in cli("predict", folder, "new.npy", "--out", mine).stdout
    assert len(pd.read_csv(mine)) == 3


def test_an_old_run_of_one_seed_without_validation_says_what_is_missing(cli, tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "old")
    found = as_json(cli("predict", "old", "digits", "--json"))
    assert found["estimated_error"] is found["temperature"] is None and found["unknown"]
    notes = " ".join(found["notes"])
    assert "data.validation" in notes and "two seeds" in notes and "--run" in found["chosen"]


def patients(count, seed):
    random = np.random.default_rng(seed)
    age, ward = random.normal(50, 15, count), random.choice(["east", "west", ""], count)
    is_ill = (age - 50) / 5 + 3 * (ward == "east") + random.logistic(size=count) > 1
    names = [f"@p{seed}-{row}" for row in range(count)]
    columns = {"id": names, "age": age.round(1), "ward": ward}
    return pd.DataFrame(columns | {"outcome": np.where(is_ill, "=ill", "-1")})


def test_a_table_goes_from_advice_to_predictions_in_three_commands(cli, tmp_path):
    patients(300, 0).to_csv("old.csv", index=False)
    (new := patients(200, 1))[["ward", "id", "age"]].to_csv("new.csv", index=False, sep=";")
    asked = "--label", "outcome", "--target-error", 0.1, "--seeds", 2, "--json"
    quickly = "--depths", 1, "--set", "train.schedule=constant"
    advice = as_json(cli("advise", "old.csv", *asked, *quickly))
    assert advice["best_depth"] == 1 and advice["trainable"] < advice["available"] == 300
    cli("run", advice["config"], "--no-report")
    found = as_json(cli("predict", "runs/old", "new.csv", "--out", "labels.csv", "--json"))
    written = pd.read_csv("labels.csv", dtype=str)
    assert set(written["class"]) == {"'=ill", "-1"} and written.example[0] == "'@p1-0"
    error = (written["class"].str.lstrip("'") != new.results).mean()
    assert error < 0.2 and found["estimated_error"] == pytest.approx(error, abs=0.12)
    assert "age, ward" in cli("predict", "runs/old", "digits", status=2).stderr


def test_a_row_is_known_by_its_values_whatever_rows_and_categories_are_added(tmp_path):
    def known(*rows):
        (tmp_path / "t.csv").write_text("\n".join(["size,colour,label", *rows]))
        table = depthjax.data.load(tmp_path / "t.csv")
        return identities(table.train, table.columns, False).tolist()

    rows = "1,red,a", "1,red,b", "1,green,a", "2,,b"
    assert known("7,amber,a", *rows, "1,red,a")[1:5] == known(*rows)
    assert len(set(known(*rows))) == 4


@pytest.fixture(scope="module")
def weights():
    """Set up before a test's sockets are closed, so it may download them."""
    try:
        pretrained.load()
    except depthjax.InputError as error:
        pytest.skip(str(error))


def test_photographs_go_through_frozen_features_from_advice_to_predictions(weights, cli, tmp_path):
    random = np.random.default_rng(0)

    def save(path, is_striped):
        pixels = random.integers(90, size=(random.integers(30, 40), 44, 3), dtype=np.uint8)
        pixels[np.arange(len(pixels)) % 8 < 4] += np.uint8(160 * is_striped)
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / path)
        return pixels

    for number in range(64):
        save(f"photos/{['plain', 'striped'][number % 2]}/{number}.jpg", number % 2)
    new = [save(f"new/{number}.png", number % 2) for number in range(6)]
    asked = "--features", "resnet18", "--set", "data.image_size=32", "--target-error", 0.1
    cli("run", as_json(cli("advise", "photos", *asked, "--json"))["config"], "--no-report")
    found = as_json(cli("predict", "runs/photos", "new", "--json"))
    written = pd.read_csv(found["out"])
    assert written.example.tolist() == [f"{number}.png" for number in range(6)]
    assert written["class"].tolist() == ["plain", "striped"] * 3 and found["seeds"] == 3
    trained = depthjax.load_run("runs/photos", found["run_id"])
    assert trained.stored.settings.model.depth == 1
    np.testing.assert_allclose(
        trained.logits(new[1]), trained.logits(trained.read("new/1.png").train.images), atol=1e-4
    )
    shutil.rmtree("photos")
    assert as_json(cli("predict", "runs/photos", "new", "--json")) == found
