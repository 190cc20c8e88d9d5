import socket
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import depthjax
from depthjax.config.schema import Data
from depthjax.errors import InputError
from depthjax.experiment.features import feature_options, feature_settings
from depthjax.nn import pretrained
from depthjax.nn.pretrained import checkpoint, resnet18

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.fixture
def tensors(backbone):
    return safetensors.numpy.load_file(checkpoint.locate(resnet18.PUBLICATION))


def test_the_description_has_the_published_size():
    assert (
        sum(placed.parameter_count for placed in resnet18.describe(224, 224).placed) == 11_689_512
    )


def pattern():
    i, j, c = np.indices((224, 224, 3))
    return ((i * (c + 1) + 2 * j + i * j // 37) % 256).astype(np.uint8)


def test_dinov2_matches_transformers_and_crops_a_wide_image_at_its_centre(dinov2):
    """The values are the `pooler_output` of transformers for the pattern."""
    wide = np.pad(pattern(), ((0, 0), (50, 50), (0, 0)), constant_values=255)
    options = feature_options(Data(source="digits", features="dinov2"), Path())
    found = depthjax.data.load(wide[None], labelled=False, **options).train.images.ravel()
    np.testing.assert_allclose(
        [len(found), found.sum(), np.linalg.norm(found), *found[:5]],
        [384, -9.3774, 49.4792, 2.0136, 1.1539, -1.4500, -1.9792, -1.0175],
        rtol=0,
        atol=1e-3,
    )
    with pytest.raises(InputError, match="multiple of 14, such as 126, not 128"):
        dinov2(np.zeros((1, 128, 128, 3), np.uint8))


def test_a_file_of_weights_says_which_network_it_is(dinov2):
    path = checkpoint.locate(dinov2.network)
    assert feature_settings(path)["data.features"] == "dinov2"
    with pytest.raises(InputError, match="not a ResNet-18"):
        pretrained.load("resnet18", path)


def test_features_match_pytorchs(backbone):
    features = backbone(pattern()[None])
    assert features.shape == (1, 1, 1, 512) and features.dtype == np.float32
    largest = np.argsort(-features.ravel())[:5]
    assert largest.tolist() == [203, 473, 73, 88, 390]
    np.testing.assert_allclose(
        [features.sum(), np.linalg.norm(features), *features.ravel()[largest]],
        [78.42206, 7.4074326, 2.8962572, 2.313291, 2.0006351, 1.3602706, 1.3518263],
        rtol=0,
        atol=1e-3,
    )


def test_an_images_features_depend_on_neither_its_batch_nor_its_form(backbone):
    grey = np.random.default_rng(0).integers(256, size=(19, 33, 40, 1), dtype=np.uint8)
    features = backbone(grey)
    assert np.ptp(features, axis=0).max() > 0.1 and backbone(grey[:0]).shape == (0, 1, 1, 512)
    np.testing.assert_array_equal(backbone(grey[5:6]), features[5:6])
    np.testing.assert_array_equal(backbone(grey.repeat(3, -1)[::-1]), features[::-1])
    np.testing.assert_allclose(backbone(grey / 255), features, atol=1e-4)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((32, 32, 3), np.uint8), "batch of grey or RGB"),
        (np.zeros((2, 1, 1, 3)), "batch of grey or RGB"),
        (np.full((1, 32, 32, 3), 255.0), "from 255 to 255"),
        (np.full((1, 32, 32, 3), np.nan), "from nan"),
    ],
)
def test_what_is_no_image_is_refused(images, message):
    with pytest.raises(InputError, match=message):
        pretrained.Backbone(resnet18.PUBLICATION, "empty", {})(images)


def test_a_folders_weights_are_named_by_their_content(backbone, tensors, tmp_path, monkeypatch):
    folder = tmp_path / "resnet18"
    folder.mkdir()
    safetensors.numpy.save_file(
        tensors | {"bn1.bias": -tensors["bn1.bias"]}, folder / "model.safetensors"
    )
    monkeypatch.setenv("DEPTHJAX_DATA", str(tmp_path))
    assert (
        pretrained.load("resnet18", folder).name
        == pretrained.load("resnet18").name
        != backbone.name
    )


def test_a_deeper_network_is_not_taken_for_this_one(tensors, tmp_path):
    safetensors.numpy.save_file(tensors | {"layer1.2.bn1.bias": np.zeros(64)}, tmp_path / "deep")
    with pytest.raises(InputError, match=r"also has layer1\.2"):
        pretrained.load("resnet18", tmp_path / "deep")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Put model.safetensors"),
        (b"version https://git-lfs", "Cannot read the weights"),
        (safetensors.numpy.save({"conv1.weight": np.zeros(3)}), "not a ResNet-18"),
    ],
    ids=["absent", "damaged", "another network"],
)
def test_wrong_weights_are_named(content, message, tmp_path):
    if content:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=message):
        pretrained.load("resnet18", tmp_path)


@pytest.mark.parametrize("is_silent", [False, True], ids=["refused", "silent"])
def test_without_a_network_the_message_says_what_to_fetch(is_silent, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_DATA", str(tmp_path))
    monkeypatch.setattr(checkpoint, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_silent:
            server.listen()
        address = "http://{}:{}/file".format(*server.getsockname())
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_: address)
        with pytest.raises(InputError, match=r"Cannot download.*timm/resnet18\.a1_in1k") as caught:
            pretrained.load("resnet18")
    assert str(tmp_path / "resnet18") in str(caught.value)
