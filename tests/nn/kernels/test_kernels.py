"""The C++ kernels against `lax`, on random stages, at each vector width and under a sanitizer."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from depthjax import architecture as arch
from depthjax.nn import kernels, primitives
from depthjax.nn.convolution import Convolution
from depthjax.nn.primitives import compute
from depthjax.nn.stage import Operands, Stage

IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
# Without optimisation a build takes half as long. The usual build has this CPU's own width.
FLAGS = ("-O0", "-Wall", "-Wextra", "-Werror", *(["-fsanitize=address"] if IS_SANITIZED else []))


@functools.cache
def targets():
    built = {lanes: kernels.load(*FLAGS, f"-DDEPTHJAX_LANES={lanes}") for lanes in (4, 8, 16)}
    return built if IS_SANITIZED else built | {"usual": kernels.load()}


def pools(mode):
    def pool(size, stride, padding, overhang):
        return arch.Pool(mode, size, stride, padding % size, overhang=overhang)

    return st.builds(pool, st.integers(1, 3), st.integers(1, 4), st.integers(0, 2), st.booleans())


def pairs(values):
    return st.tuples(values, values)


CHANNELS = st.sampled_from([1, 2, 3, 5, 8, 12, 16, 17, 24, 33, 50, 70])
PADDINGS = pairs(pairs(st.integers(0, 3)))
SIDES = st.integers(3, 13)
SAME = Convolution((1, 1), ((1, 1), (1, 1)))


def draw_operands(random, shape, kernel=None, affine=False, shortcut=False, bias=False):
    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    channels = shape[-1]
    return Operands(
        normal(*shape),
        *(normal(3, channels) if affine else [None] * 3),
        normal(*shape) if shortcut else None,
        kernel
        and normal(*kernel[:2], channels, kernel[2]) / (np.prod(kernel[:2]) * channels) ** 0.5,
        normal(kernel[2]) if bias else None,
    )


def values_and_gradients(stage, lowering, fixed, operands):
    def function(operands):
        results = compute(stage, operands._replace(**fixed), lowering)
        return results._replace(
            winners=None, activation=results[1] if stage.keeps_activation else None
        )

    results, pull_back = jax.vjp(function, operands)
    random = np.random.default_rng(1)
    weights = jax.tree.map(lambda r: random.standard_normal(r.shape).astype(r.dtype), results)
    return results, pull_back(weights)


def assert_agrees_with_lax(stage, operands, constant=()):
    """`constant` names the operands whose gradient is not asked for."""

    def run(lowering, operands):
        def function(operands):
            fixed = {name: getattr(operands, name) for name in constant}
            return values_and_gradients(stage, lowering, fixed, operands)

        return jax.tree.leaves(jax.device_get(jax.jit(function)(operands)))

    with jax.enable_x64():
        expected = run("native", jax.tree.map(np.float64, operands))
    for lanes, target in targets().items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernels, "target", lambda target=target: target)
            found = run("kernels", jax.tree.map(np.float32, operands))
        for ours, right in zip(found, expected, strict=True):
            tolerance = 3e-5 * max(1, np.abs(right).max())
            np.testing.assert_allclose(ours, right, 0, tolerance, False, f"with {lanes} lanes")


@settings(max_examples=20)
@given(
    st.tuples(st.integers(1, 4), SIDES, SIDES, CHANNELS),
    st.tuples(st.integers(1, 6), st.integers(1, 6), CHANNELS),
    pairs(st.integers(1, 3)),
    PADDINGS,
    st.sampled_from([(), ("input",), ("kernel",)]),
)
@example((70, 9, 9, 1), (5, 5, 20), (1, 1), ((0, 0), (0, 0)), ())  # several shards
@example((2, 1, 1, 1), (1, 1, 1), (1, 1), ((0, 0), (0, 0)), ())
def test_random_direct_convolutions(shape, kernel, strides, padding, constant):
    kernel = (min(kernel[0], shape[1]), min(kernel[1], shape[2]), kernel[2])
    operands = draw_operands(np.random.default_rng(0), shape, kernel)
    assert_agrees_with_lax(Stage(layer=Convolution(strides, padding)), operands, constant)


@settings(max_examples=16)
@given(
    st.tuples(st.integers(9, 20), st.integers(7, 14), st.integers(7, 14), st.integers(9, 40)),
    st.sampled_from([3, 5]),
    st.integers(9, 70),
    PADDINGS,
    st.sampled_from([(), ("input",), ("kernel",)]),
)
@example((9, 24, 45, 16), 3, 16, ((1, 1), (1, 1)), ())  # several blocks and shards
@example((20, 4, 4, 130), 3, 140, ((1, 1), (1, 1)), ())
@example((9, 16, 16, 3), 5, 32, ((2, 2), (2, 2)), ())
@example((9, 16, 16, 32), 5, 1, ((6, 0), (0, 6)), ())
def test_random_winograd_convolutions(shape, size, features, padding, constant):
    operands = draw_operands(np.random.default_rng(0), shape, (size, size, features))
    assert_agrees_with_lax(Stage(layer=Convolution((1, 1), padding)), operands, constant)


@settings(max_examples=6)
@given(
    st.tuples(st.integers(1, 4), st.integers(7, 14), st.integers(7, 14), st.just(3)),
    CHANNELS,
    PADDINGS,
    pools("max").filter(lambda pool: pool.step > 1),
)
# Several bands and shards. Among many more windows, rounding would decide some near tie.
@example((5, 32, 32, 3), 8, ((2, 2), (2, 2)), arch.Pool("max", 3, 2))
@example((2, 8, 9, 3), 5, ((6, 0), (0, 6)), arch.Pool("max", 2))
def test_random_first_layers_with_max_pooling(shape, features, padding, pool):
    operands = draw_operands(np.random.default_rng(0), shape, (5, 5, features), bias=True)
    stage = Stage(layer=Convolution((1, 1), padding), max_pool=pool)
    assert_agrees_with_lax(stage, operands, constant=("input",))


@settings(max_examples=24)
@given(
    st.tuples(st.sampled_from([1, 3, 21]), st.integers(7, 12), st.integers(7, 12), CHANNELS),
    st.builds(
        Stage,
        has_relu=st.booleans(),
        layer=st.one_of(
            st.just(SAME),
            pools("average").filter(lambda pool: pool.step < 3),
            st.builds(arch.LRN, st.sampled_from([1, 3, 5]), st.just(0.7)),
            st.none(),
        ),
        max_pool=st.none() | pools("max"),
        gives_moments=st.booleans(),
    ),
    st.booleans(),
    st.booleans(),
)
@example((21, 8, 8, 16), Stage(True, SAME, None, True, True), True, False)
@example((21, 8, 8, 16), Stage(True, SAME, None, True, True), True, True)
def test_random_whole_stages(shape, stage, affine, shortcut):
    kernel = (3, 3, 12) if stage.layer is SAME else None
    random = np.random.default_rng(0)
    operands = draw_operands(random, shape, kernel, affine, shortcut, bias=bool(kernel))
    assert_agrees_with_lax(stage, operands)


@settings(max_examples=8)
@given(st.tuples(st.integers(1, 3), SIDES, SIDES, CHANNELS), pools("max"))
def test_random_ties_give_the_gradient_to_the_first_maximum(shape, pool):
    x = np.random.default_rng(0).integers(-2, 2, shape).astype(np.float32)
    assert_agrees_with_lax(Stage(max_pool=pool), Operands(x))


@settings(max_examples=12)
@given(st.integers(1, 70), st.integers(1, 100), st.integers(1, 100))
@example(1, 1, 1)
@example(300, 65, 16)  # several blocks of examples
@example(5, 33, 1030)  # and of columns
def test_random_dense_layers(examples, inputs, features):
    shapes = (examples, inputs), (inputs, features), (examples, features)
    x, kernel, gradient = (np.random.default_rng(0).standard_normal(s, np.float32) for s in shapes)
    expected = np.float64(x) @ kernel, np.float64(gradient) @ kernel.T, np.float64(x.T) @ gradient

    def run(x, kernel):
        output, pull_back = jax.vjp(lambda *two: primitives.dense(*two, "kernels"), x, kernel)
        return output, *pull_back(gradient)

    for target in targets().values():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernels, "target", lambda target=target: target)
            patch.setattr(primitives, "_LEAST_DENSE_WEIGHTS", 1)
            lowered = jax.jit(lambda *two: run(*two)).lower(x, kernel)
        assert lowered.as_text().count(f"{target}_RunDense") == 3
        for ours, right in zip(lowered.compile()(x, kernel), expected, strict=True):
            np.testing.assert_allclose(ours, right, 0, 1e-5 * max(1, np.abs(right).max()))


@pytest.mark.parametrize("layer", [SAME, arch.Pool("average", 2), arch.LRN(), None])
def test_nan_reaches_the_output_of_its_own_image_only(layer):
    kernel = (3, 3, 12) if layer is SAME else None
    operands = draw_operands(np.random.default_rng(0), (16, 8, 8, 17), kernel)
    operands.input[5, 0, 0, 0] = np.nan
    output = compute(Stage(True, layer, arch.Pool("max", 2)), operands, "kernels").output
    assert np.flatnonzero(np.isnan(output).any((1, 2, 3))).tolist() == [5]


def test_the_variance_survives_a_large_mean():
    x = 1e4 + np.random.default_rng(0).standard_normal((40, 8, 8, 3), np.float32)
    results = compute(Stage(gives_moments=True), Operands(x), "kernels")
    np.testing.assert_allclose(results.variance, x.astype(float).var((0, 1, 2)), 1e-5)


@pytest.mark.skipif(IS_SANITIZED, reason="this is the sanitized run")
def test_the_same_tests_pass_under_address_sanitizer():
    def runtime(name):
        return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()

    if not os.path.isabs(sanitizer := runtime("libasan.so")):  # noqa: PTH117
        pytest.skip("the compiler has no libasan")
    # The sanitizer must find the C++ runtime at its start, to intercept exceptions.
    preloaded = {"LD_PRELOAD": f"{sanitizer} {runtime('libstdc++.so')}"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-qxs", __file__, "-k", "test_random"],
        env=os.environ | preloaded | {"ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
