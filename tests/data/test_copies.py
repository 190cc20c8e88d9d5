"""Exact and near copies."""

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from depthjax.data import load, neighbours
from depthjax.data.copies import find_copies


def points(count, dimensions, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 1, 1, dimensions)).astype("f4")


def saved_again(image):
    image.save(file := io.BytesIO(), "jpeg", quality=70)
    return Image.open(file)


def noisy(image):
    noise = np.random.default_rng(0).normal(0, 4, np.shape(image))
    return np.clip(image + noise, 0, 255).astype(np.uint8)


CHANGES = {
    "jpeg": saved_again,
    "resized": lambda image: image.resize((43, 43)).resize(image.size),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    "noisy": noisy,
}


def changed(images, change):
    pictures = (Image.fromarray(image.squeeze()) for image in images)
    return np.array([np.atleast_3d(CHANGES[change](picture)) for picture in pictures])


def test_exact_copies_whatever_their_type_or_the_sign_of_zero():
    images = load("digits").train.images[:200]
    floats = np.where(images == 0, -0.0, images / 255).astype("f4")
    found = find_copies(floats[50:], images[:100])
    assert found.exact.tolist() == [True] * 50 + [False] * 100 and not found.near.any()
    assert np.flatnonzero(find_copies(images[[0, 1, 0, 2, 1, 0]]).exact).tolist() == [2, 4, 5]


@pytest.mark.parametrize("dimensions", [1, 2, 30, 300])
def test_independent_points_are_not_copies(dimensions):
    x = points(3000, dimensions)
    assert find_copies(x).near.mean() < 0.004 > find_copies(x[:1000], x[1000:]).near.mean()


@pytest.mark.parametrize("dimensions", [3, 30, 300])
def test_jittered_and_rounded_vectors_are_near_copies(dimensions):
    x = points(100, dimensions)
    repeats = np.tile(x, (8, 1, 1, 1)) + 1e-3 * points(800, dimensions, 1)
    near = find_copies(repeats).near
    assert not near[:100].any() and near[100:].mean() > 0.95
    assert find_copies(x.round(2), x).near.mean() > 0.95


def test_tight_classes_and_rows_that_share_categories_are_not_copies():
    random = np.random.default_rng(0)
    blobs = points(600, 30) + 3 * points(20, 30, 1)[np.arange(600) // 30]
    table = np.concatenate([random.integers(3, size=(600, 1, 1, 5)), points(600, 1)], axis=3)
    assert find_copies(blobs).near.mean() < 0.01 > find_copies(table.astype("f4")).near.mean()


@pytest.mark.parametrize("shape", [(1, 1, 36), (6, 6, 1)])
def test_the_largest_floats_hide_no_copy(shape):
    x = points(300, 36).reshape(-1, *shape)
    x[200:250] = x[:50] + 1e-4
    x[70], x[270], x[71, 0, 0, 0] = np.finfo("f4").max, np.finfo("f4").min, np.finfo("f4").max
    with np.errstate(all="raise", under="ignore"):
        assert np.flatnonzero(find_copies(x[200:], x[:200]).near).tolist() == [*range(50)]


@pytest.mark.parametrize("count", range(6))
def test_tiny_sets(count):
    x = points(count, 4)
    assert not np.any([*find_copies(x), *find_copies(x, points(5 - count, 4, 1))])


@pytest.mark.parametrize("change", CHANGES)
def test_faces_saved_again_are_near_copies(real_data, change):
    files = sorted((real_data / "lfw").rglob("*.jpg"))[::20]
    faces = np.array([np.atleast_3d(Image.open(file)) for file in files])
    near = find_copies(np.concatenate([faces, changed(faces, change)])).near
    assert near[: len(faces)].mean() < 0.01 and near[len(faces) :].mean() > 0.95


def test_real_test_sets_have_few_near_copies(real_data):
    for source in ("digits", "mnist", real_data / "usps" / "usps.npz"):
        dataset = load(source)
        assert find_copies(dataset.test.images[:2000], dataset.train.images).near.mean() < 0.005


@pytest.mark.parametrize(("flip", "shift"), [(True, 0), (False, 2), (True, 1)])
def test_mirrored_and_shifted_images_are_copies_if_training_makes_them(flip, shift):
    images = np.random.default_rng(0).integers(256, size=(400, 24, 24, 3), dtype=np.uint8)
    moved = np.pad(images[:100, :, :: -1 if flip else 1], [(0, 0), (shift, 0), (0, shift), (0, 0)])
    moved, augment = moved[:, :24, shift:], ["flip"] * flip + ["shift"] * bool(shift)
    assert not np.any(find_copies(moved, images))
    assert find_copies(moved, images, augment=augment).near.mean() > 0.95
    near = find_copies(np.concatenate([images, moved]), augment=augment).near
    assert not near[:400].any() and near[400:].mean() > 0.95


def test_a_large_set_is_searched_in_parts_and_still_shows_its_copies(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXHAUSTIVE", 1000)
    monkeypatch.setattr(neighbours, "_LEAF", 500)
    x = points(4000, 20)
    copies = x[:200] + 0.02 * points(200, 20, 1)
    assert find_copies(copies, x).near.mean() > 0.97 and not find_copies(x[:99], x[99:]).near.any()
    near = find_copies(np.concatenate([x, copies])).near
    assert not near[:4000].any() and near[4000:].mean() > 0.97
