"""Check that this machine computes correctly, and how fast. It needs no download."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from depthjax import architecture as arch
from depthjax import compilation, data, host, losses
from depthjax.nn.lowering import Lowering, available_lowerings
from depthjax.nn.network import Network
from depthjax.training import layout
from depthjax.training.evaluation import Examples
from depthjax.training.loop import SeedState
from depthjax.training.model import Classifier, Variables, seed_of
from depthjax.training.optimizers import OptimizerState
from depthjax.training.step import SeedArgs, State, TrainStep
from depthjax.training.trainer import SeedGroup, Trainer, groups_in_memory

# For the gradient's error, as a share of its length. Each is far above its format's rounding.
TOLERANCES = {"float32": 1e-4, "tensorfloat32": 5e-2, "bfloat16": 0.25}
TIMED = arch.lenet
WIDTHS = (1, 2, 4, 16, 64, 256)
BATCH = 64

# Every form of convolution. It has no ReLU and pools last, since rounding can cross such a kink.
_COMPARED = arch.Architecture(
    (
        arch.FilterBank(8, 3, padding=1),
        arch.Conv(8, 3, padding=1, bias=False),
        arch.BatchNorm(),
        arch.Conv(8, 5, padding=1),
        arch.LRN(alpha=0.5),
        arch.Pool("average", 2, stride=1, padding=1),
        arch.Conv(8, 3, stride=2),
        arch.LCN(3),
        arch.Pool("max", 2),
        *[arch.Dense(512)] * 2,  # the second is large enough for the dense kernel
        arch.Dense(10),
    ),
    (8, 8, 1),
)


def check(seconds: float) -> dict[str, Any]:
    """Run every check. After `seconds` of timing, no further number of seeds is timed."""
    compared, compiler = list(comparisons()), check_compiler()
    return {
        "jax": jax.__version__,
        "devices": [device.device_kind for device in jax.local_devices()],
        "cores": host.cores(),
        "lowering": available_lowerings()[0],
        "comparisons": compared,
        "compiler": compiler,
        "passed": compiler["passed"] and all(row["passed"] for row in compared),
        "speeds": list(speeds(seconds)),
    }


def check_compiler() -> dict[str, bool]:
    """Run the program that jaxlib 0.10.2 miscompiles, as we compile it and as `jax.jit` does."""
    rows = np.zeros((32769, 3), np.float32)
    rows[:, 0] = np.arange(len(rows))

    def is_right(jit: Callable[..., Any]) -> bool:
        squared_norms = jit(jax.vmap(lambda row, matrix: ((matrix @ row) ** 2).sum(), (0, None)))
        with jax.default_matmul_precision("float32"):
            found = squared_norms(rows, np.eye(3, dtype=np.float32))
        return np.allclose(found, rows[:, 0] ** 2, rtol=1e-5)

    return {"passed": is_right(compilation.jit), "plain_jit_passed": is_right(jax.jit)}  # noqa: TID251


def comparisons() -> Iterator[dict[str, Any]]:
    """Compare one step of the real trainer with the gradient that a CPU gives in float64."""
    inputs, labels = digits(8, 16)
    inputs += np.random.RandomState(0).normal(0, 0.1, inputs.shape)  # so that no maxima tie
    examples = Examples(jax.device_put(inputs), np.arange(len(labels)), labels)
    batch = jax.ShapeDtypeStruct(inputs.shape, inputs.dtype)
    reference = Network(_COMPARED, "native")
    shapes, most = Classifier(reference, batch).shapes, 2 * jax.local_device_count() + 1
    starts = [_drawn(shapes, seed) for seed in range(most)]

    def loss(params: Any, start: Variables) -> jax.Array:
        variables = start | {"params": params}
        logits, _ = reference.apply(variables, inputs.astype(float), train=True, mutable=True)
        return losses.cross_entropy(logits, labels).mean()

    with host.in_float64():
        gradient = compilation.jit(jax.grad(loss))
        wide = jax.tree.map(lambda leaf: leaf.astype(float), starts)
        wanted = [_flat(gradient(start["params"], start)) for start in wide]

    zero: Any = np.int32(0)

    def compare(lowering: Lowering, precision: str, count: int) -> dict[str, Any]:
        model = Classifier(Network(_COMPARED, lowering), batch, precision=precision)
        train_step = TrainStep.plain(model, losses.cross_entropy, rule := optax.sgd(1.0))
        opt_state = OptimizerState(rule.init(shapes["params"]), None)
        states = (State(start, opt_state, zero) for start in starts[:count])
        seeds = [SeedState(SeedArgs(seed_of(0)), examples, 1, state=state) for state in states]
        chosen = (layout.for_accelerators if count > 1 else layout.choose)(train_step, count, count)
        Trainer().train([SeedGroup(train_step, chosen, seeds)])
        differences = []
        for start, seed, exact in zip(starts, seeds, wanted, strict=False):
            found = _flat(start["params"]) - _flat(seed.variables["params"])  # the rate is 1
            differences.append(math.dist(found, exact) / math.hypot(*exact))
        worst = np.max(differences)
        return {
            "lowering": lowering,
            "precision": precision,
            "seeds": count,
            "devices": chosen.devices,
            "difference": float(worst),
            "tolerance": TOLERANCES[precision],
            "passed": bool(worst < TOLERANCES[precision]),
        }

    for lowering, precision in itertools.product(available_lowerings(), TOLERANCES):
        yield compare(lowering, precision, 1)
    yield compare("native", "float32", most)


def speeds(seconds: float) -> Iterator[dict[str, Any]]:
    """Measure LeNet's steps a second, summed over seeds, after compiling."""
    (inputs, labels), deadline = digits(28), time.monotonic() + seconds
    examples = Examples(jax.device_put(inputs), np.arange(len(labels)), labels)
    batch = jax.ShapeDtypeStruct((BATCH, *inputs.shape[1:]), inputs.dtype)
    model = Classifier(Network(TIMED(inputs.shape[1:], 10)), batch)
    rule = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(1e-3, 0.9))
    train_step = TrainStep.plain(model, losses.cross_entropy, rule)
    is_cpu = jax.default_backend() == "cpu"
    widths = sorted({1, host.cores(), 2 * host.cores()}) if is_cpu else WIDTHS
    for width in itertools.takewhile(lambda _: time.monotonic() < deadline, widths):
        seeds = [SeedState(SeedArgs(seed_of(seed)), examples, 2**31 - 1) for seed in range(width)]
        groups = groups_in_memory(train_step, seeds)
        _timed(groups, 1)  # compiles
        setting_up, steps = _timed(groups, 1), 4
        while (took := _timed(groups, 1 + steps) - setting_up) < seconds / 30:
            steps *= 4 if took < seconds / 120 else 2
        yield {"seeds": width, "seed_steps_a_second": width * steps / took}


def _timed(groups: list[SeedGroup], steps: int) -> float:
    started = time.perf_counter()
    Trainer().train(groups, until=groups[0].seeds[0].taken + steps)
    return time.perf_counter() - started


def digits(side: int, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the built-in digits in [0, 1], enlarged to that side, and their labels."""
    split, at = data.load("digits").train, np.arange(side) * 8 // side
    return split.images[:count, at][:, :, at] / np.float32(255), split.labels[:count]


def _drawn(shapes: Variables, seed: int) -> Variables:
    """Draw random variables with NumPy, since JAX's draws are slow to compile."""
    random = np.random.RandomState(seed)

    def draw(like: Any) -> np.ndarray:
        return random.normal(0, math.prod(like.shape[:-1]) ** -0.5, like.shape).astype(like.dtype)

    return jax.tree.map(draw, shapes)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)
