import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import beta
from stored import store
from support import ROOT, as_json, tiny

import depthjax
from depthjax.commands.predict import predict
from depthjax.commands.predict.selection import choose
from depthjax.data.identity import identities
from depthjax.experiment.trained import Trained
from depthjax.nn import pretrained
from depthjax.store.runs import RunStore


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
    methods = [value for name, value in found["estimates"].items() if name != "disagreement"]
    assert found["estimated_by"] == "combined" and found["spread"] == pytest.approx(np.ptp(methods))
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


def test_a_run_without_stored_validation_logits_gets_them_from_its_data(swept, monkeypatch):
    stored, arrays = predict(swept[0], "digits"), RunStore.arrays
    monkeypatch.setattr(
        RunStore,
        "arrays",
        lambda *run: {k: v for k, v in arrays(*run).items() if k != "validation_logits"},
    )
    again = predict(swept[0], "digits")
    assert again["temperature"] == pytest.approx(stored["temperature"]) != 1
    assert again["estimates"] == pytest.approx(stored["estimates"], abs=1e-4)


def test_unknown_classes_are_errors_unless_none_is_known(swept):
    test = depthjax.data.load("digits").test
    found = predict(swept[0], (test.images, np.where(test.labels < 5, test.labels, 77)))
    assert found["unknown"] == (test.labels >= 5).sum() <= found["error"] * len(test)
    assert "'77'" in found["notes"][-1]
    assert "error" not in predict(swept[0], (test.images, test.labels + 20))


def test_no_file_of_the_users_is_overwritten(swept, cli, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "copy")
    np.save("new.npy", np.zeros((3, 8, 8), np.uint8))
    (folder / "predictions").mkdir(exist_ok=True)
    (mine := folder / "predictions" / "new.csv").write_text("mine")
    assert "did not write" in cli("predict", folder, "new.npy", status=2).stderr
    assert "overwrite" in cli("predict", folder, "new.npy", "--out", "new.npy", status=2).stderr
    assert "Name a file" in cli("predict", folder, "new.npy", "--out", ".", status=2).stderr
    assert "overwrite" in cli("predict", folder, "new.npy", "--out", mine, status=2).stderr
    assert mine.read_text() == "mine"


def test_an_old_run_of_one_seed_without_validation_says_what_is_missing(cli, tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "old")
    found = as_json(cli("predict", "old", "digits", "--json"))
    assert found["estimated_error"] is found["temperature"] is None and found["unknown"]
    notes = " ".join(found["notes"])
    assert "data.validation" in notes and "two seeds" in notes and "--run" in found["chosen"]


def test_an_old_run_keeps_its_calibration_when_its_data_has_gone(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests" / "format_2", tmp_path / "old")
    test = depthjax.data.load("digits", classes=[3, 8]).test
    before = predict(folder, test.images)

    def gone(*_):
        raise depthjax.InputError("It has moved.")

    monkeypatch.setattr(Trained, "data", gone)
    after = predict(folder, test.images)
    assert (before["estimated_by"], after["estimated_by"]) == ("combined", "thresholded_confidence")
    assert after["temperature"] == pytest.approx(before["temperature"], 1e-3)
    assert after["estimated_error"] == pytest.approx(before["estimates"]["thresholded_confidence"])


def answers(count, seed, noise=0.22):
    """Two yes/no columns. The first gives the label, but for `noise`."""
    random = np.random.default_rng(seed)
    a, b = random.integers(2, size=(2, count))
    labels = a ^ (random.random(count) < noise)
    words = np.array(["no", "yes"])
    return pd.DataFrame({"a": words[a], "b": words[b], "label": words[labels]})


@pytest.mark.parametrize("validation", [0.3, 0])
def test_tied_confidences_and_seeds_that_agree_never_give_an_estimate_of_zero(validation, tmp_path):
    answers(3000, 0).to_csv(tmp_path / "old.csv", index=False)
    answers(1000, 1).to_csv(tmp_path / "new.csv", index=False)
    data = {"source": tmp_path / "old.csv", "validation": validation}
    depthjax.run(tiny(data=data) | {"seeds": 2}, tmp_path / "out", report=False)
    found = predict(tmp_path / "out", tmp_path / "new.csv")
    given = [value for value in found["estimates"].values() if value is not None]
    assert given == pytest.approx([0.22] * (3 if validation else 0), abs=0.04)
    assert found["estimated_error"] == (pytest.approx(0.22, abs=0.04) if validation else None)


def test_a_collapsed_run_is_flagged_and_has_no_estimate_by_disagreement(cli, tmp_path):
    labels = (np.random.default_rng(0).random(1500) < 0.3).astype(int)
    answers(1500, 1).assign(label=labels).to_csv("noise.csv", index=False)
    depthjax.run(tiny(data={"source": "noise.csv"}) | {"seeds": 3}, "out", report=False)
    said = cli("predict", "out", "noise.csv").stdout
    assert "1,500 as 0" in said and "not clearly better than guessing" in said
    assert "no estimate by disagreement" in said and " 0.0%" not in said


def test_without_validation_the_disagreement_is_scaled_by_the_test_error(tmp_path):
    table = depthjax.run(tiny() | {"seeds": 2}, tmp_path, report=False)
    found = predict(tmp_path, "digits")
    assert found["estimated_by"] == "scaled_disagreement"
    assert found["estimated_error"] == pytest.approx(table.test_error[0], abs=0.005)


@pytest.mark.parametrize("validated", [True, False])
def test_a_setting_is_never_chosen_for_its_survivors(validated, tmp_path):
    def error(settings, seed, _):
        return None if settings.model.depth == 2 and seed >= 3 else 0.1

    config = {"seeds": 8, "sweep": {"model.depth": [2, 3]}}
    folder, _ = store(tmp_path / "both", config, error, sets=[] if validated else None, size=30)
    assert choose(folder, None).run.settings.model.depth == 3
    folder, _ = store(tmp_path / "one", {"seeds": 8, "model.depth": 2}, error, size=30)
    assert "5 of the setting's 8 seeds diverged" in choose(folder, None).reason


def test_each_source_and_request_keeps_its_own_file(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "copy")
    paths = [tmp_path / site / "2024" / "new.npy" for site in ("siteA", "siteB")]
    for count, path in enumerate(paths, 3):
        path.parent.mkdir(parents=True)
        np.save(path, np.zeros((count, 8, 8), np.uint8))
    sources = [*paths, *(np.zeros((count, 8, 8), np.uint8) for count in (5, 6))]
    written = [predict(folder, source)["out"] for source in sources]
    assert [len(pd.read_csv(path)) for path in written] == [3, 4, 5, 6]
    assert written[0].endswith("2024-new.csv") and predict(folder, paths[1])["out"] == written[1]
    assert predict(folder, paths[0], run=swept[1].run_id[0])["out"] not in written


def test_every_class_can_get_its_probability(swept, cli):
    cli("predict", swept[0], "digits", "--probabilities", "--out", "all.csv")
    written = pd.read_csv("all.csv")
    each = written[[f"probability_{digit}" for digit in range(10)]].to_numpy()
    np.testing.assert_allclose(each.sum(1), 1, atol=1e-5)
    assert (each.argmax(1) == written["class"]).all() and (each.max(1) == written.probability).all()


def test_a_labelled_sample_gives_an_exact_interval(swept, cli):
    test = depthjax.data.load("digits").test
    np.save("new.npy", test.images)

    def sample(size):
        asked = "new.npy", "--out", "new.csv", "--sample", size, "--json"
        return as_json(cli("predict", swept[0], *asked))["sample"]

    def fill(path, count):
        sheet = pd.read_csv(path)
        sheet["label"] = pd.Series(test.labels[sheet.example][:count], dtype="Int64")
        sheet[::-1].to_csv(path, index=False)
        return sheet.example

    first = sample(60)
    assert (first["labelled"], first["error"], first["low"], first["high"]) == (0, None, 0, 1)
    fill(first["sheet"], 50)
    part = sample(60)
    rows = fill(first["sheet"], 60)
    whole, wrong = sample(60), (pd.read_csv("new.csv")["class"] != test.labels)[rows].sum()
    assert rows.is_unique and whole["error"] == wrong / 60 > 0 and whole["sheet"] is None
    exact = beta.ppf([0.025, 0.975], [wrong, wrong + 1], [61 - wrong, 60 - wrong])
    assert [whole["low"], whole["high"]] == pytest.approx(exact)
    assert part["labelled"] == 50 and part["low"] <= whole["low"] < whole["high"] < part["high"]
    assert len(pd.read_csv(sample(100)["sheet"])) == 40
    assert predict(swept[0], "digits", sample=60)["sample"] == whole  # by the source's own labels
    np.save("new.npy", test.images[::-1])
    assert sample(60)["labelled"] == 0
    assert "at least 1" in cli("predict", swept[0], "new.npy", "--sample", 0, status=2).stderr


@pytest.mark.parametrize("saved_as", ["semicolons", "utf-16", "xlsx"])
def test_a_sheet_is_read_as_a_spreadsheet_saves_it(saved_as, swept, tmp_path):
    test = depthjax.data.load("digits").test
    asked = {"source": test.images, "out": tmp_path / "new.csv", "sample": 40}
    path = Path(predict(swept[0], **asked)["sample"]["sheet"])
    sheet = pd.read_csv(path, dtype={"draw": float})
    sheet = sheet.assign(label=test.labels[sheet.example], remark="é").rename(columns=str.title)
    if saved_as == "xlsx":
        sheet.to_excel(path.with_suffix(".xlsx"), index=False, startrow=2)
    elif saved_as == "utf-16":
        sheet.to_csv(path, sep="\t", encoding="utf-16")
    else:
        sheet.to_csv(path, sep=";", encoding="cp1252", index=False, lineterminator="\r\n\r\n")
    assert predict(swept[0], **asked)["sample"] == predict(swept[0], "digits", sample=40)["sample"]
    sheet.assign(Label=["?", "N/A", *sheet.Label[2:]]).to_csv(path, index=False)
    assert predict(swept[0], **asked)["sample"]["labelled"] == 38
    sheet.assign(Draw=1).to_csv(path, index=False)
    with pytest.raises(depthjax.InputError, match="its own number"):
        predict(swept[0], **asked)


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
    error = (written["class"].str.lstrip("'") != new.outcome).mean()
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
        pretrained.load("resnet18")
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
