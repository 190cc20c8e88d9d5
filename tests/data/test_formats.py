"""IDX and CIFAR files, downloads, and TFDS."""

import contextlib
import gzip
import hashlib
import http.server
import importlib.util
import io
import struct
import sys
import tarfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from PIL import Image
from support import tiny

from depthjax import InputError
from depthjax.data import load
from depthjax.data.readers import binary, named

NUMBERS = bytes.fromhex("00000C01 00000002 00000007 0000012C")
IMAGES = struct.pack(">4I", 0x803, 2, 2, 2) + bytes(range(8))
LABELS = struct.pack(">2I", 0x801, 2) + bytes([1, 0])


def read(folder, content):
    (folder / "file").write_bytes(content)
    return binary.read_idx(folder / "file", 2**20)


def test_idx_is_big_endian_gzipped_or_not(tmp_path):
    assert (
        read(tmp_path, NUMBERS).tolist()
        == read(tmp_path, gzip.compress(NUMBERS)).tolist()
        == [7, 300]
    )
    with pytest.raises(InputError, match="should hold 8 bytes"):
        read(tmp_path, NUMBERS[:-1])


@settings(max_examples=200)
@for_all(st.booleans(), st.integers(0, 50), st.binary(max_size=4), st.integers(0, 4))
def test_damaged_idx_gives_an_array_or_a_clear_error(tmp_path_factory, zipped, at, patch, cut):
    whole = gzip.compress(IMAGES, mtime=0) if zipped else IMAGES
    with contextlib.suppress(InputError):
        assert (
            read(tmp_path_factory.getbasetemp(), whole[:at] + patch + whole[at + cut :]).size <= 12
        )


@for_all(st.lists(st.integers(2**10, 2**32 - 1), min_size=1, max_size=4))
def test_a_huge_header_is_refused(tmp_path_factory, sides):
    with pytest.raises(InputError, match=r"over the limit|should hold"):
        read(
            tmp_path_factory.getbasetemp(),
            struct.pack(f">{len(sides) + 1}I", 0x800 + len(sides), *sides),
        )


@for_all(st.integers(0, 2 * 3073), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_cifar_gives_images_or_a_clear_error(at, patch, cut):
    whole = bytes(2 * 3073)
    with contextlib.suppress(InputError):
        images, labels = binary.parse_cifar(whole[:at] + patch + whole[at + cut :], "batch")
        assert images.shape == (2, 32, 32, 3) and labels.max() < 10


def batches(count):
    names = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]
    return dict.fromkeys(names, bytes(3073 * count))


def test_a_batch_cut_at_the_end_of_a_row_is_refused():
    cut = batches(10_000) | {"data_batch_5.bin": bytes(3073 * 9_000)}
    with pytest.raises(InputError, match=r"data_batch_5.bin has fewer images"):
        binary._cifar(cut, Path("cifar"))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Publishes a set's files on a local server, which first commits the faults given."""
    files, faults = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, fault = files[self.path.rpartition("/")[2]], faults and faults.pop()
            self.send_response(404 if fault == "absent" else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write({"checksum": body[::-1], "cut": body[:9]}.get(fault or None, body))

    def publish(name, content, first=()):
        files.update(content)
        faults.extend(first)
        checksums = {file: f"md5:{hashlib.md5(body).hexdigest()}" for file, body in files.items()}
        monkeypatch.setitem(named.DOWNLOADS, name, (address, checksums))
        return files

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("DEPTHJAX_MIRROR", address)
        monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path))
        monkeypatch.delenv("DEPTHJAX_DATA", raising=False)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        yield publish
        server.shutdown()


MNIST = {
    name: gzip.compress(IMAGES if "images" in name else LABELS)
    for name in named.DOWNLOADS["mnist"][1]
}


def test_a_download_is_tried_again_and_then_kept(serve):
    served = serve("mnist", MNIST, ["cut", "checksum"])
    assert load("mnist").test.labels.tolist() == [1, 0]
    served.clear()
    assert len(load("mnist").train) == 2


@pytest.mark.parametrize(
    ("fault", "cause"), [("checksum", "checksum"), ("cut", "Error"), ("absent", "status 404")]
)
def test_a_failed_download_names_its_cause(serve, tmp_path, fault, cause):
    serve("mnist", MNIST, [fault] * 3)
    with pytest.raises(InputError, match=rf"{cause}.*Put train-images.*DIR/mnist"):
        load("mnist")
    assert not list(tmp_path.rglob("*.gz"))


def test_cifar_is_read_from_its_archive(serve, tmp_path):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, body in batches(2).items():
            (member := tarfile.TarInfo(f"cifar-10-batches-bin/{name}")).size = len(body)
            archive.addfile(member, io.BytesIO(body))
    serve("cifar10", {binary.CIFAR_ARCHIVE: content.getvalue()})
    (unpacked := tmp_path / "downloads/cifar10/cifar-10-batches-bin").mkdir(parents=True)
    (unpacked / "data_batch_1.bin").write_bytes(bytes(3073))
    assert len(load("cifar10").train) == 10


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Prepares tfds:specks from its features and the examples of each split."""
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    def build(features, splits, keys=None, file_format="parquet"):
        class Specks(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                described = tfds.features.FeaturesDict(features)
                return tfds.core.DatasetInfo(builder=self, features=described, supervised_keys=keys)

            def _split_generators(self, manager):
                return {name: self._generate_examples(rows) for name, rows in splits.items()}

            def _generate_examples(self, rows):
                yield from enumerate(rows)

        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        Specks(data_dir=tmp_path, file_format=file_format).download_and_prepare(
            download_config=offline
        )

    return build


def png(image):
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_tfds_without_tensorflow_or_a_network(prepare, train, monkeypatch):
    from tensorflow_datasets.core.features import ClassLabel
    from tensorflow_datasets.core.features import Image as Picture

    pytest.importorskip("array_record")
    digits = load("digits", classes=[0, 1])
    splits = {
        name: [
            {"image": png(Image.fromarray(image[..., 0])), "label": int(label)}
            for image, label in zip(split.images, split.labels, strict=True)
        ]
        for name, split in digits.splits.items()
    }
    features = {"image": Picture(shape=(8, 8, 1)), "label": ClassLabel(names=["zero", "one"])}
    prepare(features, splits, file_format="array_record")
    found = load("tfds:specks")
    assert found.classes == ("one", "zero") and found.test.images.sum() == digits.test.images.sum()
    assert train(tiny(data={"source": "tfds:specks"})).test_error[0] < 0.05
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        load("tfds:mnistt")
    if not importlib.util.find_spec("tensorflow"):
        with pytest.raises(InputError, match=r"\[tensorflow\]"):
            load("tfds:mnist")
    monkeypatch.setitem(sys.modules, "array_record", None)
    with pytest.raises(InputError, match="array_record, and that package is not installed"):
        load("tfds:specks")


def test_a_missing_tfds_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match="tfds:mnist needs tensorflow-datasets"):
        load("tfds:mnist")


def test_tfds_features_of_every_kind(prepare, monkeypatch):
    from tensorflow_datasets.core import features as kinds

    monkeypatch.setitem(sys.modules, "array_record", None)  # as on macOS and Windows
    palette = Image.new("P", (3, 2), 56)
    palette.putpalette([0, 0, 0] * 56 + [200, 60, 30])
    features = {
        "label": kinds.Text(),
        "image": kinds.Image(shape=(2, 3, 3)),
        "attributes": {"Male": np.bool_, "Young": np.bool_},
        "tags": kinds.Sequence(kinds.ClassLabel(names=["a", "b"])),
        "objects": kinds.Sequence({"kind": kinds.ClassLabel(names=["a", "b"])}),
    }
    rows = [
        {"label": name, "image": png(palette), "attributes": {"Male": bool(i), "Young": True}}
        | {"tags": [0, 1][i:], "objects": [{"kind": 0}] * i}
        for i, name in enumerate(["fern", "moss"])
    ]
    prepare(features, {"train": rows}, keys=("label", "image"))
    found = load("tfds:specks")
    assert found.classes == ("fern", "moss") and (found.train.images == [200, 60, 30]).all()
    assert load("tfds:specks", label="attributes/Male").classes == ("False", "True")
    for label, message in [
        ("attributes", "Choose from: attributes/Male, attributes/Young"),
        ("Male", "attributes/Male"),
        ("tags", "not one value for each example"),
        ("objects", "not one value for each example"),
    ]:
        with pytest.raises(InputError, match=message):
            load("tfds:specks", label=label)


def test_tfds_vectors(prepare):
    from tensorflow_datasets.core import features as kinds

    features = {
        "x": kinds.Tensor(shape=(2,), dtype=np.float32),
        "y": kinds.ClassLabel(num_classes=2),
    }
    rows = [{"x": [0.5, i], "y": i} for i in (0, 1, -1)]
    prepare(features, {"train": rows[:2], "test": rows[2:]}, keys=("x", "y"))
    found = load("tfds:specks", labelled=False)
    assert found.test.images.tolist() == [[[[0.5, -1]]]] and found.test.labels.tolist() == [-1]
    assert load("tfds:specks").test is None
