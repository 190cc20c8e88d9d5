"""The depthjax command, with cifar10_full's convolutions trained by a kernel for AVX-512.

    taskset -c 0 python experiments/studies/avx512/accelerate.py run CONFIG [--shard 1/2]

It needs Linux and g++, and trains one seed at a time, so give each process one core. Only the
rounding differs: the initial weights, batches, loss, optimiser and all testing are the package's,
and so is any other network. `check` compares the logits and gradients before anything is trained.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from depthjax import cli, host
from depthjax.architecture import cifar10_full
from depthjax.nn import Network
from depthjax.training.model import Classifier, Variables

BATCH = (100, 32, 32, 3)
ARCHITECTURE = cifar10_full(BATCH[1:], 10)

# `of_kernel` of winograd.h as a matrix, for the first layer.
_POINTS = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2])
_FACTORS = np.array([1, -2 / 9, -2 / 9, 1 / 90, 1 / 90, 32 / 45, 32 / 45])
_OF_KERNEL = np.vstack([_FACTORS[:, None] * _POINTS[:, None] ** np.arange(5), np.eye(5)[4]])


def build() -> None:
    flags = ["-O2", "-march=native", "-std=c++17", "-fno-strict-aliasing", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        source, bundle = Path(__file__).with_name("network.cc"), Path(folder, "network.so")
        command = ["g++", *flags, "-isystem", jax.ffi.include_dir(), source, "-o", bundle]
        subprocess.run(command, check=True)
        library = ctypes.CDLL(str(bundle))
    for name in ("Forward", "Backward"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="cpu")


def _call(name: str, shapes: list[tuple[int, ...]], *arrays: Array) -> Any:
    return jax.ffi.ffi_call(name, [jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes])(*arrays)


@jax.custom_vjp
def features(images: Array, first: Array, kernels: Array, biases: Array) -> Array:
    first = _OF_KERNEL.astype(np.float32) @ first.reshape(5, -1)
    return _call("Forward", [(len(images), 1024)], images, first, kernels, biases)[0]


def _forward(images: Array, first: Array, kernels: Array, biases: Array) -> tuple[Array, Any]:
    return features(images, first, kernels, biases), (images, kernels)


def _backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array | None, ...]:
    images, kernels = kept
    shapes = [(32, 5, 16), kernels.shape, (128,)]
    first, *others = _call("Backward", shapes, images, kernels.swapaxes(-1, -2), cotangent)
    return None, first[..., :15].transpose(1, 2, 0).reshape(5, 5, 3, 32), *others


features.defvjp(_forward, _backward)


def logits(variables: Variables, images: Array) -> Array:
    *convolutions, dense = (variables["params"][n] for n in ("conv1", "conv2", "conv3", "dense1"))
    first, second, third = (layer["kernel"] for layer in convolutions)
    kernels = jnp.stack([second, *jnp.split(third, 2, axis=-1)])
    biases = jnp.concatenate([layer["bias"] for layer in convolutions])
    return features(images, first, kernels, biases) @ dense["kernel"] + dense["bias"][None]


def check() -> np.ndarray:
    """For each fifth of a batch, the largest relative error of the logits or of a gradient."""
    random, network = np.random.default_rng(0), Network(ARCHITECTURE)

    def normal(shape: tuple[int, ...], deviation: float) -> np.ndarray:
        return (deviation * random.normal(size=shape)).astype(np.float32)

    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros(BATCH))
    variables = jax.tree.map(lambda s: normal(s.shape, 0.05 if s.ndim > 1 else 1), shapes)
    images, cotangent = normal(BATCH, 60), normal((BATCH[0], 10), 1)

    @jax.jit
    def both(variables: Variables, images: Array, cotangent: Array) -> list[list[Array]]:
        pairs = (jax.vjp(lambda v, f=f: f(v, images), variables) for f in (logits, network.apply))
        return [jax.tree.leaves((value, pull(cotangent))) for value, pull in pairs]

    def error(chosen: np.ndarray) -> float:
        pairs = zip(*jax.device_get(both(variables, images, chosen * cotangent)), strict=True)
        return np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])

    return np.array([error(np.arange(BATCH[0])[:, None] // 20 == fifth) for fifth in range(5)])


def install() -> None:
    usual = Classifier.forward

    def forward(self: Classifier, key: Array, variables: Variables, inputs: Array) -> Any:
        found = getattr(self.module, "architecture", None), inputs.shape, self.precision
        if found == (ARCHITECTURE, BATCH, "float32"):
            return logits(variables, inputs), {}
        return usual(self, key, variables, inputs)

    Classifier.forward = forward


if __name__ == "__main__":
    if host.cores() > 1:
        sys.exit("This trains one seed at a time. Give it one core, as `taskset -c 0` does.")
    host.cache_compilations()
    build()
    # Rounding may tip a ReLU or a maximum the other way, and the gradient then jumps a little.
    if not (np.median(errors := check()) < 1e-5 and errors.max() < 1e-2):
        sys.exit(f"The kernel differs from the package by more than rounding: {errors}.")
    print(f"The kernel agrees with the package, to {np.median(errors):.0e}.", file=sys.stderr)
    install()
    cli.main()
