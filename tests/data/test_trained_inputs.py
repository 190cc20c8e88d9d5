"""Each kind of input, from its files through training to predictions."""

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import as_json, tiny, write_config

import depthjax
from depthjax import InputError
from depthjax.data import load


def plants(rows=200, seed=0):
    """The label follows from the cost, the soil and the month."""
    random = np.random.default_rng(seed)
    cost, soil = random.integers(5, 30, rows) * 100, random.choice(["clay", "sand"], rows)
    sown = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(365, size=rows), "D")
    is_tall = (cost > 1500) * 1 + (soil == "clay") + (sown.month > 6) > 1
    return pd.DataFrame({"cost": cost, "soil": soil, "sown": sown, "kind": is_tall * 1})


def in_german(table, path):
    written = table.assign(cost=[f"{cost:,}".replace(",", ".") for cost in table.cost])
    written.to_csv(path, sep=";", index=False, date_format="%d.%m.%Y")
    return path


def test_a_run_reads_other_tables_as_it_read_its_own(train, tmp_path):
    new = plants(seed=1)
    source, alike = in_german(plants(), tmp_path / "a.csv"), in_german(new, tmp_path / "b.csv")
    respelt = new.assign(kind=new.kind * 1.0, soil=new.soil.str.upper()).iloc[:, ::-1]
    respelt.to_csv(other := tmp_path / "c.csv", index=False, date_format="%b %d, %Y")
    data = {"source": source, "label": "kind", "read": {"thousands": "."}}
    results = train(tiny(data=data | {"test_on": [alike, other]}))
    _, error, again = results.test_error
    run = depthjax.load_run(tmp_path / "out", results.run_id[0])
    assert error == again == (run.predict(new) != new.kind).mean() < 0.2
    assert depthjax.predict(tmp_path / "out", alike)["error"] == error
    notes = depthjax.predict(tmp_path / "out", new.assign(soil=new.soil.str[0]))["notes"]
    assert any("200 of 200 rows, the column 'soil'" in note for note in notes)


def test_raw_rows_are_encoded_or_refused(train, tmp_path):
    table = plants()[["cost", "kind"]].assign(kind=lambda rows: (rows.cost > 1500) * 1)
    run_id = train(tiny(data={"source": table, "label": "kind"})).run_id[0]
    run, raw = depthjax.load_run(tmp_path / "out", run_id), load(table, label="kind").train
    np.testing.assert_array_equal(
        run.predict(raw.images), run.predict(run.read(table).train.images)
    )
    assert (run.predict(raw.images) != raw.labels).mean() < 0.1
    for bare in (np.array(raw.images.tolist()), table[["cost"]].to_numpy()):
        with pytest.raises(InputError, match="have to be encoded first"):
            run.predict(bare)


def test_people_are_not_recognised_by_their_id(train, tmp_path):
    random, person = np.random.default_rng(0), np.arange(1000) // 5
    labels = random.integers(2, size=200)[person]
    table = pd.DataFrame({"Subject ID": person, "score": random.normal(size=1000), "label": labels})
    assert 0.35 < train(tiny(data={"source": table})).test_error[0] < 0.65
    assert not depthjax.certify(tmp_path / "out")["headlines"]


def test_a_leak_is_named_before_training_and_in_the_report(cli, tmp_path):
    plants().eval("tall = 7 * kind").to_csv("t.csv", index=False)
    config = write_config(tmp_path, tiny(data={"source": "t.csv", "label": "kind"}))
    said, leak = cli("run", config, "--dry-run").stderr, "the column 'tall' predicts the label"
    assert leak in said and "the label is the column 'kind'" in said
    cli("run", config, "--out", "out", "--no-report")
    assert any(leak in notice for notice in as_json(cli("report", "out", "--json"))["notices"])


class Bag(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, tokens, train):
        return nn.Embed(300, self.classes)(tokens).sum(1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_token_ids_train_once_they_are_declared(dtype, train, tmp_path):
    tokens = np.random.default_rng(0).integers(200, 210, (300, 4)).astype(dtype)
    labels = (tokens == 200).any(1) * 1
    config = tiny(data={"source": (tokens, labels)}, model={"name": Bag}, train={"steps": 200})
    with pytest.raises(InputError, match='inputs = "tokens"'):
        train(config)
    config["data"]["inputs"] = "tokens"
    run = depthjax.load_run(tmp_path / "out", train(config).run_id[0], module=Bag(2))
    assert (run.predict(tokens) != labels).mean() < 0.05


def test_dim_16_bit_images_keep_their_contrast(train, tmp_path):
    labels = np.arange(40) // 20
    counts = np.random.default_rng(0).integers(300, 700, (40, 6, 6)) + 300 * labels[:, None, None]
    for index, image in enumerate(counts := counts.astype(np.uint16)):
        (folder := tmp_path / "set" / str(labels[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:02}.tif")
    (row,) = train(tiny(data={"source": tmp_path / "set"})).itertuples()
    run, pixels = (
        depthjax.load_run(tmp_path / "out", row.run_id),
        load(tmp_path / "set").train.images,
    )
    assert row.test_error == 0 and np.ptp(pixels) > 150
    # The darker class by itself is not brightened, in files or in arrays.
    for dark in (run.read(tmp_path / "set/0").train.images, run.read(counts[:20]).train.images):
        np.testing.assert_array_equal(dark, pixels[:20])
    np.testing.assert_array_equal(run.logits(counts), run.logits(pixels))


def test_one_grey_image_as_wide_as_the_features_is_one_example(backbone, train, tmp_path):
    digits = load("digits", classes=[3, 8]).test
    data = {"source": (digits.images, digits.labels), "features": "resnet18", "image_size": 32}
    run = depthjax.load_run(tmp_path / "out", train(tiny(data=data)).run_id[0])
    image = digits.images[0, ..., 0].repeat(64, 0).repeat(64, 1)
    for one in (image, image / 255):
        np.testing.assert_array_equal(run.logits(one), run.logits(image[None, ..., None]))


def test_titanic_trains_as_it_is_published(real_data, train, tmp_path):
    source = real_data / "tables/titanic_train.csv"
    results = train(tiny(data={"source": source, "label": "Survived"}))
    found = depthjax.predict(tmp_path / "out", source.with_name("titanic_test.csv"))
    assert results.test_error[0] < 0.27 and found["examples"] == 418
    assert pd.read_csv(found["out"]).example[0] == 892


def test_adults_test_file_needs_no_keys_of_its_own(real_data, train, tmp_path):
    source, test = real_data / "tables/adult-train.csv", real_data / "tables/adult-test.csv"
    results = train(tiny(data={"source": source, "label": "column 15", "test_on": [test]}))
    assert results.test_size[1] == 16_281 and results.test_error[1] < 0.18


def test_the_prices_of_used_cars_are_not_classes(real_data):
    with pytest.raises(InputError, match="'price' holds 117 different measurements"):
        load(real_data / "tables/usedcars.csv", label="price")
