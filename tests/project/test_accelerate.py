"""Where the studies' AVX-512 kernel is used. Its script checks the numbers at every start."""

import importlib

import jax
import jax.numpy as jnp
import pytest
from support import ROOT

from depthjax.architecture import cifar10_full, cifar10_quick
from depthjax.nn import Network
from depthjax.training.model import Classifier


@pytest.mark.parametrize(
    ("preset", "batch", "precision", "is_replaced"),
    [
        (cifar10_full, 100, "float32", True),
        (cifar10_full, 50, "float32", False),
        (cifar10_full, 100, "bfloat16", False),
        (cifar10_quick, 100, "float32", False),
    ],
)
def test_it_replaces_only_what_it_was_written_for(
    preset, batch, precision, is_replaced, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "experiments" / "studies" / "avx512")
    monkeypatch.setattr(Classifier, "forward", Classifier.forward)  # so that it is put back
    importlib.import_module("accelerate").install()
    images = jax.ShapeDtypeStruct((batch, 32, 32, 3), jnp.float32)
    model = Classifier(Network(preset(images.shape[1:], 10)), images, precision=precision)
    variables = jax.eval_shape(model.init, jnp.array([0, 0]))
    traced = jax.make_jaxpr(model.forward)(jax.random.key(0), variables, images)
    assert ("target_name=Forward" in str(traced)) == is_replaced
    assert traced.out_avals[0].shape == (batch, 10)
