import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from support import assert_golden, golden

from depthjax import architecture as arch
from depthjax.architecture.shapes import Placed
from depthjax.nn import Network, local_contrast_norm
from depthjax.nn.convolution import Convolution, convolve
from depthjax.nn.network import apply_layer


def apply(layer, x, lowering):
    return apply_layer(Placed("layer", layer, x.shape[1:], ()), {}, x, lowering)


def as_maps(channels_first):
    return jnp.array(channels_first, float).transpose(1, 2, 0)[None]


def from_maps(maps):
    return maps[0].transpose(2, 0, 1)


def with_gradients(function, *args):
    def run(*args):
        out, pull = jax.vjp(function, *args)
        return out, pull(jnp.sin(jnp.arange(out.size, dtype=out.dtype)).reshape(out.shape))

    return jax.jit(run)(*args)


def assert_same(one, other, tolerance=1e-9):
    for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        assert np.isfinite(b).all()  # NaN would equal NaN
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * max(1e-30, np.abs(b).max()))


@golden("lcn")
def test_lcn_golden(given, expected, x64):
    x = as_maps(given["x"])[0]
    options = {"std": given["std"], "form": "printed" if given["printed"] else "root"}
    if expected is None:
        with pytest.raises(ValueError, match="odd"):
            local_contrast_norm(x, given["g"], **options)
    else:
        assert_golden(local_contrast_norm(x, given["g"], **options).transpose(2, 0, 1), expected)


@pytest.mark.parametrize("level", [0.0, 0.5, 0.7, 255.0])
def test_lcn_of_a_flat_map_is_zero_with_finite_gradients(level):
    out, (gradient,) = with_gradients(
        lambda x: local_contrast_norm(x, 3), jnp.full((4, 4, 2), level)
    )
    assert not out.any()
    assert np.isfinite(gradient).all()


def test_lcn_ignores_scale_offset_and_its_neighbours_in_the_batch():
    x = np.random.default_rng(0).integers(0, 9, (2, 3, 5, 6, 2)).astype(np.float32)
    alone = local_contrast_norm(x[1, 2], 3)
    np.testing.assert_allclose(local_contrast_norm(4096 + 2 * x, 3)[1, 2], alone, atol=1e-5)
    printed = [local_contrast_norm(scale * x, 3, form="printed") for scale in (1, 2)]
    np.testing.assert_allclose(printed[0], 2 * printed[1], atol=1e-5)


@golden("caffe_pool")
@pytest.mark.parametrize("lowering", ["native", "matmul"])
def test_pool_golden(given, expected, lowering, x64):
    mode = "max" if given["mode"] == "max" else "average"
    layer = arch.Pool(mode, given["k"], given["stride"], given["pad"])
    assert_golden(from_maps(apply(layer, as_maps(given["x"]), lowering)), expected)


@golden("caffe_lrn")
def test_lrn_golden(given, expected, x64):
    layer = arch.LRN(given["size"], given["alpha"], given["beta"])
    assert_golden(from_maps(apply(layer, as_maps(given["x"]), "native")), expected)


@settings(max_examples=12)
@for_all(
    st.integers(4, 9), st.integers(4, 9), st.integers(1, 4), st.integers(1, 4), st.integers(0, 3)
)
def test_max_pool_matches_xla_even_with_ties(height, width, size, stride, padding):
    layer = arch.Pool("max", size, stride, padding % size)
    x = np.random.default_rng(0).integers(-2, 2, (2, height, width, 3)).astype(np.float32)
    ours, xla = (
        with_gradients(lambda x, to=to: apply(layer, x, to), x) for to in ("matmul", "native")
    )
    assert_same(ours, xla, 1e-6)


@settings(max_examples=12)
@for_all(
    st.integers(6, 11), st.integers(6, 11), st.integers(1, 6), st.integers(1, 4), st.integers(0, 3)
)
def test_the_matrix_product_matches_lax_conv(height, width, size, stride, padding):
    random = np.random.default_rng(0)
    args = random.normal(size=(2, height, width, 2)), random.normal(size=(size, size, 2, 3))
    how = Convolution((stride, stride), ((padding, padding),) * 2)
    ours, xla = (
        with_gradients(lambda x, k, to=to: convolve(x, k, how, to), *args)
        for to in ("matmul", "native")
    )
    assert_same(ours, xla, 1e-5)


@pytest.mark.parametrize(
    "architecture",
    [
        arch.lenet((28, 28, 1), 10),
        arch.cifar10_quick((16, 16, 3), 10),
        arch.cifar10_full((16, 20, 3), 4),
        arch.lcn((64, 64, 1), 2, depth=4, width=1 / 8),
    ],
    ids=["lenet", "quick", "full", "lcn"],
)
def test_lowerings_share_weights_values_and_gradients(architecture, x64):
    images = np.random.default_rng(0).normal(size=(16, *architecture.input_shape))
    variables = jax.jit(Network(architecture).init)(jax.random.key(0), images[:1])
    variables = jax.tree.map(lambda leaf: leaf.astype(float), variables)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == arch.parameter_count(
        architecture
    )
    ours, xla = (
        with_gradients(lambda v, to=to: Network(architecture, to).apply(v, images), variables)
        for to in ("matmul", "native")
    )
    assert_same(ours, xla, 1e-8)
    with jax.enable_x64(False):
        narrow, network = jax.tree.map(np.float32, variables), Network(architecture, "kernels")
        assert_same(
            with_gradients(lambda v: network.apply(v, np.float32(images)), narrow), xla, 1e-4
        )


def test_caffes_initialisers():
    def kernels(net):
        params = jax.jit(Network(net).init)(jax.random.key(0), jnp.zeros((1, *net.input_shape)))
        assert not any(layer["bias"].any() for layer in params["params"].values())
        return [params["params"][placed.name]["kernel"] for placed in net.weighted]

    for kernel in kernels(arch.lenet((28, 28, 1), 10)):
        assert np.abs(kernel).max() == pytest.approx(
            (3 * kernel.shape[-1] / kernel.size) ** 0.5, 0.02
        )
    deviations = [kernel.std() for kernel in kernels(arch.cifar10_quick((32, 32, 3), 10))]
    np.testing.assert_allclose(deviations, [1e-4, 0.01, 0.01, 0.1, 0.1], rtol=0.1)
