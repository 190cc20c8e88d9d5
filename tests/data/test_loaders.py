"""Image folders, tables and arrays, as people really have them."""

import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import as_json

from depthjax import InputError
from depthjax.data import load
from depthjax.data.readers import images


def save(path, image=40, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.new("L", (4, 4), image) if isinstance(image, int) else image).save(path, **options)


@pytest.fixture
def table(tmp_path):
    for shade, name in enumerate(["a.png", "sub/b c.PNG", "é.png"]):
        save(tmp_path / name, 10 * shade)

    def read(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return load(tmp_path / "t.csv", **options)

    return read


CLEAN = "file,label\na.png,NA\nsub/b c.PNG,007\né.png,None\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\nMy images;\n;\n" + CLEAN.replace(",", ";") + ";\n\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("file", "File Name").replace("label", "LABEL"),
        CLEAN.replace("sub/b c.PNG", '"SUB\\b c.png"'),
        unicodedata.normalize("NFD", CLEAN),
        ",label,file\n0,NA,a.png\n1,007,sub/b c.PNG\n\n2,None,é.png",
    ],
)
def test_ordinary_tables_read_alike(table, text):
    found = table(text)
    assert [found.classes[label] for label in found.train.labels] == ["NA", "007", "None"]
    assert found.train.images[:, 0, 0, 0].tolist() == [0, 10, 20]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "gone.png,NA\n", r"t.csv, row 5.*gone.png"),
        (CLEAN + "t.csv,NA\n", r"row 5.*cannot read the image"),
        (CLEAN.replace("None", "na"), r"'NA'.*row 2.*'na'.*row 4"),
        (CLEAN.replace("None", "ＮＡ."), "differ only in case or spelling"),
        (CLEAN + "a.png,007\n", r"row 5.*repeats"),
        ("file,label,split\na.png,x,train\né.png,y,test\n", r"row 3.*'y' has no training example"),
        ("file,age,sex\na.png,1,2\n", r"set `label`.*age, sex"),
    ],
)
def test_a_faulty_table_is_refused_with_its_row(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(table, encoding):
    assert table(CLEAN, encoding).train.names[2] == "é.png"


def test_unlabelled_rows_groups_folds_and_boxes(table):
    text = "file,label,person,fold,x,y,width,height\n"
    text += "a.png,2,p,1,0,0,2E+00,3.0\né.png,10,q,2,1,1,2,3\nsub/b c.PNG,,q,2\n"
    found = table(text)
    assert found.classes == ("2", "10") and found.train.images.shape == (2, 3, 2, 1)
    assert (found.train.groups.tolist(), found.train.folds.tolist()) == (["p", "q"], [0, 1])
    assert "1 rows without a label: 4" in found.notes[0]


def test_every_kind_of_image_in_one_folder(tmp_path):
    palette = Image.new("P", (4, 1), 1)
    palette.putpalette([0, 0, 0, 255, 0, 0])
    turned = Image.Exif()
    turned[274] = 6
    save(tmp_path / "a/0.png", Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)))
    save(tmp_path / "a/1.png", Image.new("RGBA", (4, 1), (255, 0, 0, 0)))
    save(tmp_path / "a/2.png", Image.new("RGBA", (4, 1), (0, 255, 0, 0)))
    save(tmp_path / "猫 b/3.JPG", Image.new("CMYK", (4, 1), (0, 255, 255, 0)), quality=100)
    save(tmp_path / "猫 b/4.png", palette)
    save(
        tmp_path / "猫 b/5.png",
        Image.fromarray(np.array([[1], [2], [3], [4]], np.uint8)),
        exif=turned,
    )
    save(tmp_path / "__MACOSX/a/0.png")
    for litter in ("a/.DS_Store", "a/._0.png", "a/Thumbs.db", "a/notes.txt"):
        (tmp_path / litter).write_text("litter")
    found = load(tmp_path)
    pixels = found.train.images[:, 0]
    assert (
        found.classes == ("a", "猫 b") and len(found.notes) == 1 and "notes.txt" in found.notes[0]
    )
    assert pixels[0, :, 0].tolist() == [0, 1, 128, 255] and (pixels[1:3] == 255).all()
    assert (pixels[3:5] == [255, 0, 0]).all() and pixels[5, :, 0].tolist() == [4, 3, 2, 1]


def test_the_cache_goes_by_content(tmp_path, monkeypatch):
    save(tmp_path / "a/0.png", 1)
    save(tmp_path / "b/0.png", 2)
    load(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(images, "_pixels", None)
        assert load(tmp_path).train.images.max() == 2
    save(tmp_path / "b/0.png", 3)
    assert load(tmp_path).train.images.max() == 3
    with pytest.raises(
        InputError, match=r"need 0?[\d.]+ GiB, over the limit of 1.0 GiB.*image_size"
    ):
        load(tmp_path, image_size=30_000, memory_gb=1)


def test_the_data_command(cli, tmp_path):
    for shade, name in enumerate(["Train/$x$", "Train/[b]", "valid/[b]", "TEST/$x$"]):
        save(tmp_path / "set" / name / "0.png", shade % 3)
    found = as_json(cli("data", "set", "--json", "--sheet", "sheet.png"))
    assert found["splits"]["test"]["counts"] == {"$x$": 1, "[b]": 0} and found["shape"] == [4, 4, 1]
    assert found["overlaps"] == [{"split": "test", "also_in": "train", "count": 1, "examples": [0]}]
    assert Image.open(tmp_path / "sheet.png").width > 100
    assert "[b]" in cli("data", "set", "--image-size", "2x3").stdout


def test_arrays(tmp_path):
    features = np.random.default_rng(0).normal(size=(4, 3))
    found = load(
        {
            "X_train": features,
            "y_train": [[7], [-1], [7], [10]],
            "X_test": features[:1],
            "y_test": [10],
        }
    )
    assert found.classes == ("-1", "7", "10") and found.test.labels.tolist() == [2]
    assert found.train.images.shape == (4, 1, 1, 3) and found.train.images.dtype == np.float32
    np.savez(tmp_path / "pickled.npz", images=features, labels=np.array([{}, 1, 2, 3], object))
    for source, message in [
        (tmp_path / "pickled.npz", "pickled"),
        ((features, [0, 1]), "one label"),
        ((features, [0, 1, 0.5, 1]), "whole numbers"),
        ((features * np.nan, [0, 1, 0, 1]), "NaN"),
        ((np.zeros((2, 3, 9, 9)), [0, 1]), "channels first"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source)


def test_the_real_sets(real_data):
    assert np.bincount(load("mnist").test.labels)[:2].tolist() == [980, 1135]
    cifar = load("cifar10")
    assert cifar.classes[cifar.test.labels[0]] == "cat" and cifar.train.images.shape == (
        50000,
        32,
        32,
        3,
    )
    lfw = load(real_data / "lfw" / "labels.csv")
    assert len(lfw.train) == 13224 and "9 rows without a label" in lfw.notes[0]
