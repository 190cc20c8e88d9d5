"""Folders and tables of images in the layouts in which they are published."""

import json
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, PngImagePlugin
from support import as_json

from depthjax import InputError
from depthjax.data import load
from depthjax.data.extraction import Extractor
from depthjax.data.readers import images

PLANTS = ("fern", "moss")
PICTURE = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.fixture
def tree(tmp_path):
    """Writes images, each of a shade of its own. A `*` in a name stands for both plants."""

    def write(*names, table=None):
        paths = sorted({tmp_path / name.replace("*", plant) for name in names for plant in PLANTS})
        for shade, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), shade).save(path)
        if table:
            (tmp_path / "t.csv").write_text(table)
        return tmp_path / "t.csv" if table else tmp_path

    return write


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def noted(dataset, text):
    return any(text in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/training_set/*", "test_set/test_set/*"),
        ("archive/train/*", "archive/test/*"),
        ("a/b/Train/*", "a/b/Test/*"),
        ("train/train/*", "test/*"),
        ("train/images/*", "test/images/*"),
        ("seg_train/seg_train/*", "seg_test/seg_test/*"),
        ("TrainSet/*", "Test Data/*"),
        ("trainingset/*", "test1/*"),
        ("*/train", "*/test"),
    ],
)
def test_splits_under_other_names_and_wrappers(tree, train, test):
    found = load(tree(f"{train}/a.png", f"{test}/a.png"))
    assert found.classes == PLANTS and sizes(found) == {"train": 2, "test": 2}
    assert found.test.names[0] == f"{test}/a.png".replace("*", "fern")


@pytest.mark.parametrize(
    "classes", [("car", "train"), ("bullet_train", "test_tube"), ("contest", "restraint")]
)
def test_a_class_may_sound_like_a_split(tree, classes):
    assert load(tree(*(f"{name}/a.png" for name in classes))).classes == classes


def test_supposed_classes_that_hold_the_same_folders(tree, tmp_path):
    tree("x/learn/*/a.png", "x/exam/exam/*/a.png", "y/train/*/a.png", "y/holdout/*/a.png")
    assert noted(load(tmp_path / "x"), "each holds the folders fern, moss")
    with pytest.raises(InputError, match=r"holdout stands beside train.*Name the splits"):
        load(tmp_path / "y")
    (tmp_path / "y/holdout").rename(tmp_path / "y/test")
    assert sizes(load(tmp_path / "y")) == {"train": 2, "test": 2}


@pytest.mark.parametrize("loose", ["test", "test/test", "test/unknown", "test_images"])
def test_an_unlabelled_test_folder(tree, loose):
    root = tree("train/*/a.png", "val/*/a.png", f"{loose}/0001.png")
    assert sizes(load(root)) == {"train": 2, "validation": 2} and noted(load(root), "0001.png")
    assert load(root, labelled=False).test.labels.tolist() == [-1]


def test_nothing_in_a_folder_is_passed_over_in_silence(tree):
    root = tree("train/*/a.png", "test/fern/day1/a.png", "extra/a.png", "cover.png")
    (root / "train/ivy").mkdir()
    frames = [Image.new("L", (4, 4), shade) for shade in (50, 90)]
    frames[0].save(root / "train/moss/b.tif", save_all=True, append_images=frames[1:])
    found = load(root, image_size=2, grey=False)
    assert sizes(found) == {"train": 3, "test": 1} and found.found_shape == (4, 4, 1)
    assert all(noted(found, text) for text in ("extra", "cover.png", "train/ivy", "b.tif"))


@pytest.mark.parametrize("place", ["", "images/", "test/", "archive/test/test/"])
def test_a_folder_without_labels(tree, place):
    root = tree(f"{place}b.png", f"{place}a.png")
    found = load(root, labelled=False, label="kind", classes=["fern"])
    assert found.classes == () and found.train.labels.tolist() == [-1, -1]
    assert found.train.names.tolist() == [f"{place}a.png", f"{place}b.png"]
    assert len(load(root / f"{place}a.png", labelled=False).train) == 1


def test_labels_are_kept_where_there_are_any(tree):
    found = load(tree("*/a.png", "new.png"), labelled=False, classes=["moss", "ivy"])
    assert found.classes == ("moss",) and found.train.labels.tolist() == [0, -1]
    table = tree(table="file,label\nfern/a.png,x\nnew.png,\n")
    assert load(table, labelled=False).train.labels.tolist() == [0, -1]
    table.write_text("file\nfern/a.png\nnew.png\n")
    assert load(table, labelled=False).train.names.tolist() == ["fern/a.png", "new.png"]
    with pytest.raises(InputError, match="no column of labels"):
        load(table)


@pytest.mark.parametrize(
    ("header", "marks", "held"),
    [
        ("is_valid", ("False", "True"), "validation"),
        ("Is Test", ("0", "1"), "test"),
        ("is_training_image", ("1", "0"), "test"),
        ("Usage", ("Training", "PublicTest"), "test"),
        ("data set", ("train", "valid"), "validation"),
    ],
)
def test_a_column_that_marks_the_split(tree, header, marks, held):
    rows = "".join(f"{i}.png,{PLANTS[i % 2]},{marks[i > 3]},x\n" for i in range(6))
    found = load(tree(*(f"{i}.png" for i in range(6)), table=f"path,label,{header},by\n{rows}"))
    assert sizes(found) == {"train": 4, held: 2} and noted(found, "did not use the columns by")


@pytest.mark.parametrize("header", ["id,label", "image_id,has_fern", "Image,Class"])
@pytest.mark.parametrize("suffix", ["", ".png"])
def test_bare_ids(tree, header, suffix):
    files = "train/0a1f.png", "train/77c2.png", "test/77c2.png"
    table = tree(*files, table=f"{header}\n0a1f{suffix},0\n77c2{suffix},1\n")
    assert load(table).train.images[:, 0, 0, 0].tolist() == [1, 2]
    with pytest.raises(InputError, match=r"Did you mean .*t\.csv"):
        load(table.parent)
    tree("train/0a1f.jpg")
    with pytest.raises(InputError, match=r"row 2.*may be"):
        load(table) if not suffix else load(tree("train/b/0a1f.png") / "t.csv")


def test_a_column_for_each_class(tree):
    text = "filename, fern, ivy, moss\na.png, 0, 0, 1\nb.png, 1, 0, 0\nc.png, 0, 1, 0\n"
    found = load(tree("a.png", "b.png", "c.png", "d.png", table=text + "d.png, 0, 0, 0\n"))
    assert found.classes == ("fern", "ivy", "moss") and found.train.labels.tolist() == [2, 0, 1]
    assert noted(found, "without a label: 5")
    assert len(load(tree(table=text.replace("1", "1E+00") + "Total, 2, 3, 4\n")).classes) == 3
    with pytest.raises(InputError, match="row 5: write 0 or 1 for 'fern'"):
        load(tree(table=text + "d.png, one, 0, 0\n"))
    with pytest.raises(InputError, match="row 5 marks several classes"):
        load(tree(table=text + "d.png, 1, 1, 0\n"))


def test_emnist_is_set_upright(tmp_path):
    content = struct.pack(">4I", 0x803, 1, 6, 4) + PICTURE.T.tobytes()
    (tmp_path / "emnist-letters-train-images-idx3-ubyte").write_bytes(content)
    (tmp_path / "emnist-letters-train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2IB", 0x801, 1, 1)
    )
    found = load(tmp_path)
    assert (found.train.images[0, ..., 0] == PICTURE).all() and noted(found, "upright")


def test_the_label_minus_one():
    x = np.eye(4)
    assert noted(load((x, [0, 1, -1, 2])), "read as a class") and not load((x, [1, -1] * 2)).notes
    assert load((x, [0, 1, -1, 2]), classes=[0, 1, 2]).train.labels.tolist() == [0, 1, 2]
    assert load((x, [0, 1, -1, 2]), labelled=False).train.labels.tolist() == [0, 1, -1, 2]
    for secret in ({"y_test": [-1] * 4}, {}):
        arrays = {"x_train": x, "y_train": [0, 1] * 2, "x_test": x} | secret
        assert load(arrays).test is None and noted(load(arrays), "Left out 4 examples")
        assert load(arrays, labelled=False).test.labels.tolist() == [-1] * 4


def test_arrays_without_labels(tmp_path):
    np.save(tmp_path / "a.npy", PICTURE)
    np.savez(tmp_path / "a.npz", PICTURE)
    for source in (PICTURE, {"x_test": PICTURE}, tmp_path / "a.npy", tmp_path / "a.npz"):
        assert (load(source, labelled=False).train.images[:, 0, 0] == PICTURE).all()
        with pytest.raises(InputError, match="labels"):
            load(source)


def awkward_images():
    turned, exif = Image.fromarray(np.rot90(PICTURE)), Image.Exif()
    exif[274] = 6
    xmp = '<rdf:Description tiff:Orientation="6"/>'
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp)
    # The orientation 6, and the resolution "72" as text.
    tags = struct.pack("<H HHII HHI4s I", 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)
    odd = b"Exif\0\0II*\0\x08\0\0\0" + tags
    return [
        ("int32.tif", Image.fromarray(PICTURE.astype("i4")), {}),
        ("plain.tif", turned, {"exif": exif}),
        ("packed.tif", turned, {"exif": exif, "compression": "tiff_lzw"}),
        ("xmp.tif", turned, {"tiffinfo": {700: xmp.encode()}}),
        ("xmp.png", turned, {"pnginfo": text}),
        ("xmp.jpg", turned, {"xmp": xmp.encode(), "quality": 100}),
        ("xmp.webp", turned, {"xmp": xmp.encode(), "lossless": True}),
        ("text.jpg", turned, {"exif": odd, "quality": 100}),
        ("text.png", turned, {"exif": odd}),
    ]


@pytest.mark.parametrize(("name", "image", "options"), awkward_images())
def test_awkward_files_give_the_picture(tmp_path, name, image, options):
    image.save(tmp_path / name, **options)
    found = load(tmp_path, labelled=False).train.images[0, ..., 0]
    np.testing.assert_allclose(found.astype(int), PICTURE, atol=2)


def test_integers_without_a_range_are_refused_by_name(tmp_path):
    Image.fromarray(PICTURE.astype("i4") * 1000).save(tmp_path / "deep.tif")
    with pytest.raises(InputError, match=r"deep\.tif: its integers run from 0 to 230000"):
        load(tmp_path, labelled=False)


def test_images_stream_through_a_function_once(tree, monkeypatch, tmp_path):
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / ".cache"))
    batches = []

    def means(batch):
        batches.append((len(batch), batch.dtype, batch.shape[1:]))
        return batch.mean((1, 2))

    root = tree(*(f"*/{i}.png" for i in range(70)))
    pixels = load(root).train
    options = {"image_size": 64, "grey": False, "memory_gb": 2**-10}  # which holds 85 images
    for source in (root, (pixels.images, pixels.labels), (pixels.images / 255, pixels.labels)):
        found = load(source, through=Extractor("means", means), **options).train.images
        assert found.dtype == np.float32 and (found == pixels.images[:, :1, :1].repeat(3, 3)).all()
    assert len(batches) == 9 and batches[0] == (64, np.uint8, (64, 64, 3))
    with monkeypatch.context() as patch:
        patch.setattr(images, "_pixels", None)
        assert load(root, through=Extractor("means", None), **options).train.images.max() == 139
    halves = Extractor("halves", lambda batch: means(batch) / 2)
    assert load(root, through=halves, **options).train.images.max() == 69.5


def test_the_data_command_notes_copies(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 12))
    x[1], x[3], x[150], x[151] = x[0], x[2] + 1e-4, x[5], x[6] + 1e-4
    y = np.arange(200) % 2
    np.savez(tmp_path / "a", x_train=x[:150], y_train=y[:150], x_test=x[150:], y_test=y[150:])
    found = as_json(cli("data", "a.npz", "--json"))
    kinds = "repeats", "near_repeats", "overlaps", "near_overlaps"
    assert [found[kind][0]["examples"] for kind in kinds] == [[1], [3], [0], [1]]
    assert "1 test examples are near copies of examples in train: 1" in cli("data", "a.npz").stdout


def test_hugging_faces_image_folder(tree):
    root = tree("train/a.png", "train/b.png", "test/a.png")
    for split, labels in {"train": {"a": "fern", "b": "moss"}, "test": {"a": "moss"}}.items():
        rows = [{"file_name": f"{name}.png", "label": label} for name, label in labels.items()]
        pd.DataFrame(rows).to_json(root / split / "metadata.jsonl", orient="records", lines=True)
    found = load(root)
    assert found.classes == PLANTS and found.train.images[:, 0, 0, 0].tolist() == [1, 2]
    assert found.test.labels.tolist() == [1] and found.test.images.max() == 0
    assert len(load(root / "train/metadata.jsonl").train) == 2


def test_hugging_faces_parquet_shards(tree):
    root = tree(".a.png", ".b.png")
    files = [{"bytes": (root / name).read_bytes(), "path": None} for name in (".a.png", ".b.png")]
    about = {"info": {"features": {"label": {"names": ["moss", "fern"], "_type": "ClassLabel"}}}}
    (root / "data").mkdir()
    for split, labels in {"train": [0, 1], "test": [1, -1]}.items():
        table = pa.table(
            {"image": files, "label": labels}, metadata={"huggingface": json.dumps(about)}
        )
        pq.write_table(table, root / f"data/{split}-00000-of-00001.parquet")
    found = load(root)
    assert found.classes == PLANTS and sizes(found) == {"train": 2, "test": 1}
    assert found.train.labels.tolist() == found.train.images[::-1, 0, 0, 0].tolist() == [1, 0]
    assert len(load(root / "data/train-00000-of-00001.parquet").train) == 2


@pytest.mark.parametrize("suffix", ["tif", "png", "npz"])
def test_dim_16_bit_counts_stay_apart(tmp_path, suffix):
    counts, path = PICTURE.astype("u2") // 2 + 5, tmp_path / f"a.{suffix}"
    np.savez(path, counts[None]) if suffix == "npz" else Image.fromarray(counts).save(path)
    found = load(path, labelled=False)
    assert (found.train.images[0, ..., 0] == counts).all() and noted(found, "from 5 to 120")


def test_a_photograph_of_200_megapixels(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "a.jpg", quality=10)
    assert np.ptp(load(tmp_path, labelled=False, image_size=8).train.images) == 0
    with pytest.raises(InputError, match=r"a\.jpg: its 200 megapixels need .* raise memory_gb"):
        load(tmp_path, labelled=False, image_size=8, crop=[0, 0, 9, 9], memory_gb=1)
