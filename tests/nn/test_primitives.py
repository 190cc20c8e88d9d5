"""The kernels under JAX's transformations, and as the convolution of Flax's own layers."""

import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

from depthjax import architecture as arch
from depthjax.nn import Network, conv_general_dilated, primitives

BLOCK = arch.Conv(8, 3, padding=1, bias=False), arch.BatchNorm()
RELU = arch.Activation()
NET = arch.Architecture(
    (*BLOCK, RELU, arch.Residual(BLOCK), RELU, arch.Pool("max", 2), arch.LRN(), arch.Dense(3)),
    (8, 8, 2),
)
IMAGES = np.random.default_rng(0).standard_normal((16, 8, 8, 2), np.float32)


@pytest.fixture(autouse=True)
def small_dense_layers_use_the_kernels(monkeypatch):
    monkeypatch.setattr(primitives, "_LEAST_DENSE_WEIGHTS", 1)


def drawn(module, *inputs):
    random = np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda like: np.float32(random.normal(0, 0.3, like.shape)), shapes)


def assert_close(found, expected):
    for ours, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert ours.dtype == right.dtype and np.isfinite(right).all()
        np.testing.assert_allclose(ours, right, 0, 1e-4 * max(1, np.abs(right).max()))


def network_loss(lowering):
    module = Network(NET, lowering)
    variables = drawn(module, IMAGES)

    def loss(params, images):
        logits, _ = module.apply(variables | {"params": params}, images, train=True, mutable=True)
        return jnp.sin(logits).mean()

    return loss, variables["params"]


def flax_loss(lowering):
    convolution = conv_general_dilated if lowering == "kernels" else lax.conv_general_dilated
    first, second = (nn.Conv(8, (3, 3), s, conv_general_dilated=convolution) for s in (2, 1))
    module = nn.Sequential([first, jnp.tanh, second])
    return lambda params, x: jnp.sin(module.apply(params, x)).mean(), drawn(module, IMAGES)


def twice(tree):
    return jax.tree.map(lambda leaf: jnp.stack([leaf, -leaf], -1), tree)


def squared_slope(f):
    return lambda p, x: (jax.grad(f, 1)(p, x) ** 2).sum()


TRANSFORMATIONS = {
    "grad": lambda f, p, x: jax.value_and_grad(f, (0, 1))(p, x),
    "jvp": lambda f, p, x: jax.jvp(f, (p, x), (p, jnp.cos(x))),
    "jvp of grad": lambda f, p, x: jax.jvp(lambda p: jax.grad(f)(p, x), (p,), (p,)),
    "grad of grad": lambda f, p, x: jax.grad(squared_slope(f))(p, x),
    "grad of jvp": lambda f, p, x: jax.grad(lambda p: jax.jvp(f, (p, x), (p, x))[1])(p),
    "vmap of grad": lambda f, p, x: jax.vmap(jax.grad(f), (-1, None))(twice(p), x),
    "grad of vmap": lambda f, p, x: jax.grad(
        lambda p: jax.vmap(f, (None, -1))(p, twice(x)).sum(),
    )(p),
    "grad of checkpoint": lambda f, p, x: jax.grad(jax.checkpoint(f))(p, x),
}


@pytest.mark.parametrize("make", [network_loss, flax_loss])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_each_transformation_agrees_with_xla(name, make):
    def transformed(lowering):
        loss, params = make(lowering)
        return jax.jit(lambda p, x: TRANSFORMATIONS[name](loss, p, x)).lower(params, IMAGES), params

    (ours, params), (xla, _) = transformed("kernels"), transformed("native")
    assert "depthjax_" in ours.as_text() and "stablehlo.convolution" not in ours.as_text()
    assert_close(ours.compile()(params, IMAGES), xla.compile()(params, IMAGES))


def test_gradients_need_no_jit():
    (ours, params), (xla, _) = network_loss("kernels"), network_loss("native")
    assert_close(jax.grad(ours)(params, IMAGES), jax.jit(jax.grad(xla))(params, IMAGES))


@pytest.mark.parametrize("platforms", [["cpu"], ["cuda", "tpu"]])
def test_an_export_holds_only_xlas_own_operations(platforms):
    loss, params = network_loss("kernels")
    exported = jax.export.export(jax.jit(jax.grad(loss)), platforms=platforms)(params, IMAGES)
    assert "stablehlo.convolution" in exported.mlir_module()
    assert "custom_call @depthjax" not in exported.mlir_module()


def test_an_export_takes_any_batch_size():
    module = Network(NET)
    variables = jax.tree.map(np.abs, drawn(module, IMAGES))
    logits = jax.jit(lambda images: module.apply(variables, images))
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 8, 8, 2"), np.float32)
    assert_close(jax.export.export(logits)(batch).call(IMAGES[:5]), logits(IMAGES[:5]))


@pytest.mark.parametrize(
    ("options", "is_covered"),
    [
        ({"kernel_size": (3, 2), "strides": (2, 1), "padding": "VALID"}, True),
        ({"kernel_size": (5, 5), "padding": "CIRCULAR"}, True),
        ({"kernel_size": (3, 3), "padding": [(0, 4), (2, 1)]}, True),
        ({"kernel_size": (3, 3), "padding": [(-1, 0), (0, 0)]}, False),
        ({"kernel_size": (9, 9), "padding": "VALID"}, False),
        ({"kernel_size": (3,)}, False),
        ({"kernel_size": (3, 3), "kernel_dilation": 2}, False),
        ({"kernel_size": (3, 3), "feature_group_count": 2}, False),
        ({"kernel_size": (3, 3), "dtype": jnp.bfloat16}, False),
    ],
)
def test_linens_conv_gives_what_lax_gives(options, is_covered):
    ours = nn.Conv(4, **options, conv_general_dilated=conv_general_dilated)
    variables = drawn(ours, IMAGES)
    assert ("depthjax_" in str(jax.make_jaxpr(ours.apply)(variables, IMAGES))) == is_covered
    found, expected = (jax.jit(m.apply)(variables, IMAGES) for m in (ours, nn.Conv(4, **options)))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.float32(found), np.float32(expected), atol=1e-4)


def test_nnxs_conv_gives_what_lax_gives():
    def gradient(convolution):
        layer = nnx.Conv(2, 4, (3, 3), conv_general_dilated=convolution, rngs=nnx.Rngs(0))
        return nnx.jit(nnx.grad(lambda layer: jnp.sin(layer(IMAGES)).mean()))(layer)

    assert_close(gradient(conv_general_dilated), gradient(lax.conv_general_dilated))


DIGEST = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np
from depthjax.nn.convolution import Convolution
from depthjax.nn.primitives import compute
from depthjax.nn.stage import Operands, Stage
normal = np.random.default_rng(0).standard_normal
given = Operands(normal((64, 16, 16, 16)), *normal((3, 16)), kernel=normal((3, 3, 16, 16)))
stage = Stage(True, Convolution((1, 1), ((1, 1), (1, 1))), gives_moments=True)
def run(given):
    results, pull_back = jax.vjp(lambda given: compute(stage, given, "kernels"), given)
    return jax.tree.leaves((results, pull_back(results)))
arrays = jax.device_get(jax.jit(run)(given))
print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""


def test_the_bits_do_not_depend_on_the_number_of_cores():
    one, two = (subprocess.check_output([sys.executable, "-c", DIGEST, n]) for n in "12")
    assert one == two
