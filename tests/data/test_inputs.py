"""One scale and one shape."""

import contextlib

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

from depthjax import InputError
from depthjax.data import load
from depthjax.data.dataset import as_floats
from depthjax.data.inputs import conform, spec_of

RANDOM = np.random.default_rng(0)
LABELS = np.arange(20) % 2
BYTES = (RANDOM.integers(50, 70, (20, 8, 8, 1)) + 130 * LABELS[:, None, None, None]).astype("u1")
FLOATS = BYTES.astype("f4")
FLOATS[-1, 0, 0] += 0.5
FEATURES = RANDOM.normal(size=(20, 1, 1, 5)).astype("f4")


def read(array, training=BYTES):
    return as_floats(
        conform(array, spec_of(training, "vectors" if training.shape[1] == 1 else "images"), "x")[0]
    )


def test_one_example_is_a_batch_of_one():
    for one in (BYTES[0], BYTES[0, ..., 0], BYTES[0].repeat(3, 2), BYTES[:1, ..., 0]):
        np.testing.assert_array_equal(read(one), read(BYTES[:1]))
    for one in (FEATURES[0], FEATURES[0, 0], FEATURES[0, 0, 0].tolist()):
        np.testing.assert_array_equal(read(one, FEATURES), FEATURES[:1])
    for wrong, training in ((BYTES.reshape(20, -1), BYTES), (FEATURES[..., :4], FEATURES)):
        with pytest.raises(InputError, match="not a batch"):
            read(wrong, training)


def test_resizing_is_noted():
    batch, notes = conform(BYTES.repeat(2, 1).repeat(3, 3), spec_of(BYTES, "images"), "other")
    assert batch.shape == BYTES.shape and notes == ["other: converted from 16×8×3 to 8×8×1."]


@pytest.mark.parametrize(
    "array",
    [
        *(FLOATS, BYTES / 255, BYTES.astype("u2") * 257),
        *(BYTES.astype(dtype) for dtype in ("i8", ">i2", "f2", "u2", object, jnp.bfloat16)),
    ],
)
def test_every_spelling_of_pixels_reads_alike(array):
    np.testing.assert_allclose(read(array), BYTES / 255, atol=0.002)


def test_bytes_for_a_model_trained_on_floats():
    np.testing.assert_array_equal(read(BYTES, FLOATS), BYTES)
    for array, training in [
        (BYTES / 255, FLOATS),
        (BYTES, (FLOATS - 125) / 65),
        (FLOATS, (FLOATS - 125) / 65),
        (FLOATS.reshape(20, -1), BYTES.reshape(20, 1, 1, -1)),
        ((BYTES > 60).astype("u1"), (BYTES > 60).astype("f4")),
    ]:
        with pytest.raises(InputError, match="one scale"):
            read(array, training)


@for_all(st.lists(st.sampled_from([0, 1e-3, 1 / 255, 0.03, 0.999, 1, 257, 1e30]), min_size=1))
def test_no_reading_depends_on_the_batch(factors):
    batch = np.array([BYTES[1].repeat(2, 0) * float(factor) for factor in factors])
    with contextlib.suppress(InputError):
        together = read(batch)
        for example, expected in zip(batch, together, strict=True):
            with contextlib.suppress(InputError):
                np.testing.assert_array_equal(read(example)[0], expected)


def source(train, test):
    return load({"x_train": train, "y_train": LABELS, "x_test": test, "y_test": LABELS})


def test_the_splits_of_a_source_share_a_scale():
    for train, test in ((BYTES / 255, FLOATS), (BYTES / 255, BYTES), (BYTES, FLOATS)):
        found = source(train, test)
        np.testing.assert_allclose(found.test.images, as_floats(found.train.images), atol=0.002)
    assert "0 to 255" in source(BYTES / 255, FLOATS).notes[0]
    np.testing.assert_array_equal(source(BYTES.astype("f4"), FLOATS).test.images, FLOATS)
    with pytest.raises(InputError, match="the test split has values"):
        source(FLOATS, BYTES / 255)


@pytest.mark.parametrize("value", [200, np.finfo("f4").max])
@pytest.mark.parametrize("usual", [FEATURES, as_floats(BYTES)])
def test_a_wild_row_is_not_another_scale(usual, value):
    wild = usual.copy()
    wild[3] = value
    np.testing.assert_array_equal(source(usual, wild).test.images, wild)
    np.testing.assert_array_equal(source(wild, usual).test.images, usual)


def test_a_value_that_float32_cannot_hold():
    huge = FEATURES.astype(float)
    huge[7] = 1e300
    for reader in (lambda: load((huge, LABELS)), lambda: read(huge, FEATURES)):
        with pytest.raises(InputError, match="example 7 holds a value too large"):
            reader()
