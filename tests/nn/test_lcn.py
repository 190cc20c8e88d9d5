"""Kabkab's whole network, against one written separately in PyTorch."""

import functools

import jax
import numpy as np
import pytest

from depthjax import architecture as arch
from depthjax.losses import cross_entropy
from depthjax.nn import Network

NET, RANDOM = arch.lcn((64, 64, 1), 2, width=1 / 8), np.random.RandomState(0)
IMAGES, LABELS = RANDOM.normal(size=(16, 64, 64, 1)), np.arange(16) % 2
PARAMS = {
    placed.name: {k: RANDOM.normal(k == "gain", 0.05, s) for k, s in placed.parameters.items()}
    for placed in NET.weighted
}


@functools.cache
def ours():
    def loss(params):
        logits = Network(NET, "matmul").apply({"params": params}, IMAGES)
        return cross_entropy(logits, LABELS).mean(), logits

    with jax.enable_x64():
        return jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(PARAMS))


def pytorch():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    params = jax.tree.map(lambda leaf: torch.tensor(leaf, requires_grad=True), PARAMS)
    layers = [params[placed.name] for placed in NET.weighted]

    def local_mean(x, window):
        bell = torch.exp(-0.5 * (4 * (torch.arange(window).double() - window // 2) / window) ** 2)
        kernel = torch.outer(bell, bell).expand(1, x.shape[1], -1, -1)
        weighted, total = (functional.conv2d(y, kernel, padding="same") for y in (x, x * 0 + 1))
        return weighted / total

    x = torch.tensor(IMAGES).permute(0, 3, 1, 2)
    stages = (3, 0, (2, 0), 7), (1, 2, (2, 0), 5), (1, 1, (1, 1), 5)
    for layer, (stride, padding, pooling, window) in zip(layers, stages, strict=False):
        x = functional.conv2d(x, layer["kernel"].permute(3, 2, 0, 1), None, stride, padding)
        x = (layer["gain"][:, None, None] * x.tanh()).relu()
        x = functional.max_pool2d(x, 3, *pooling, ceil_mode=True)
        x = x - local_mean(x, window)
        spread = local_mean(x * x, window).sqrt()
        x = x / torch.maximum(spread, spread.mean((2, 3), keepdim=True))
    x = x.permute(0, 2, 3, 1).flatten(1)
    for layer in layers[3:5]:
        x = (x @ layer["kernel"] + layer["bias"]).relu()
    logits = x @ layers[5]["kernel"] + layers[5]["bias"]
    functional.cross_entropy(logits, torch.tensor(LABELS)).backward()
    return jax.tree.map(lambda leaf: leaf.grad.numpy(), params), logits.detach().numpy()


def some_of(gradients, logits):
    first, _, third, *_ = (gradients[placed.name] for placed in NET.weighted)
    return [logits[3, 1], first["kernel"][4, 9, 0, 5], third["gain"][7]]


def test_logits_and_gradients_agree_with_pytorch():
    agree = functools.partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-10)
    jax.tree.map(agree, pytorch(), ours())


def test_values_that_pytorch_gave():
    np.testing.assert_allclose(some_of(*ours()), [-0.417007373, 0.0721066392, -0.109606251], 1e-7)
