"""PAC-Bayes training: a Gaussian over the weights, trained on its own bound.

The parameters are the network's means with a `log_std` tree beside them, so they also run as an
ordinary network. The prior's means are the untrained collection `prior`.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from depthjax import bounds, compilation, losses
from depthjax.architecture.layers import Dense
from depthjax.architecture.shapes import Placed
from depthjax.nn.network import apply_layer
from depthjax.training.evaluation import score
from depthjax.training.loop import SeedState
from depthjax.training.model import Classifier, Variables, seed_key
from depthjax.training.step import Batch, Forward

_PAIRS_AT_ONCE = 100


class HasPrior(Protocol):
    """The values that a seed needs. A prior of None stands for its initial weights."""

    @property
    def prior(self) -> Any: ...
    @property
    def size(self) -> ArrayLike: ...


@dataclass(frozen=True, eq=False)
class Posterior:
    """A program's `start` and `objective`, for a model whose module is a `Network`."""

    model: Classifier
    prior_std: float
    min_probability: float
    delta: float
    form: Literal["quad", "classic"]

    def start(self, variables: Variables, values: HasPrior) -> Variables:
        prior = values.prior or variables["params"]
        log_std = jax.tree.map(lambda leaf: jnp.full_like(leaf, math.log(self.prior_std)), prior)
        return {"params": prior | {"log_std": log_std}, "prior": prior}

    def objective(
        self, _: Forward, variables: Variables, batch: Batch, values: HasPrior
    ) -> tuple[Array, tuple[Array, Variables]]:
        logits = self.sample(variables["params"], batch.inputs, jax.random.fold_in(batch.key, 1))
        ceiling = -math.log(self.min_probability)
        loss = jnp.minimum(losses.cross_entropy(logits, batch.labels), ceiling).mean() / ceiling
        bound = bounds.pac_bayes_objective(
            loss, self.kl(variables), size=values.size, delta=self.delta, form=self.form
        )
        return bound, (logits, {})

    def kl(self, variables: Variables) -> Array:
        params = variables["params"]
        terms = [
            bounds.gaussian_kl(
                params[layer][name], _std(params["log_std"][layer][name]), prior, self.prior_std
            )
            for layer, arrays in variables["prior"].items()
            for name, prior in arrays.items()
        ]
        return jnp.maximum(sum(terms), 0)

    def sample(self, params: Any, inputs: Array, key: PRNGKeyArray) -> Any:
        """Logits under drawn weights. The batch shares one draw of each convolution.

        A dense layer draws its outputs, which is exactly a draw of its weights for each example.
        """
        module = self.model.module

        def drawn(placed: Placed, means: Mapping[str, Array], x: Array, lowering: Any) -> Array:
            place = module.architecture.placed.index(placed)
            noise = functools.partial(_noise, jax.random.fold_in(key, place))
            stds = jax.tree.map(jnp.exp, params["log_std"][placed.name])
            if isinstance(placed.layer, Dense):
                variance = apply_layer(placed, jax.tree.map(jnp.square, stds), x * x, lowering)
                x = apply_layer(placed, means, x, lowering)
                return x + jnp.sqrt(variance + 1e-30) * noise(0, x)
            weights = {
                n: means[n] + stds[n] * noise(i, means[n]) for i, n in enumerate(sorted(means))
            }
            return apply_layer(placed, weights, x, lowering)

        return module.apply({"params": params}, inputs, through=drawn)

    def count_errors(self, member: SeedState, draws: int) -> Iterator[None]:
        """Among pairs of a draw of all the weights and a draw of one of the member's examples.

        It yields often. The count is in the member's notes, so a checkpoint lets it go on.
        """
        seed, (stored, rows, labels) = np.asarray(member.hyper.seed), member.examples
        chosen = np.random.RandomState([*seed, 3]).choice(len(rows), draws)
        fixed = jax.device_put((member.variables["params"], member.hyper.fitted, stored))
        done, errors = member.notes.get("sampled", (0, 0))
        for start in range(done, draws, _PAIRS_AT_ONCE):
            some = chosen[start : start + _PAIRS_AT_ONCE]
            padded = rows[np.resize(some, _PAIRS_AT_ONCE)]
            logits = self._one_each(*fixed, padded, seed, start // _PAIRS_AT_ONCE)
            errors += score(np.asarray(logits)[: len(some)], labels[some]).wrong.sum()
            member.notes["sampled"] = np.array([start + len(some), errors])
            yield

    @staticmethod
    def errors(member: SeedState) -> int:
        return int(member.notes["sampled"][1])

    @functools.partial(compilation.jit, static_argnums=0)
    def _one_each(
        self, params: Any, fitted: Any, stored: Array, rows: Array, seed: Array, part: int
    ) -> Array:
        keys = jax.random.split(jax.random.fold_in(seed_key(seed, 2), part), len(rows))
        with jax.default_matmul_precision("float32"):
            one_each = jax.vmap(lambda x, key: self.sample(params, x[None], key)[0])
            return one_each(self.model.prepare(stored[rows], fitted), keys)


def _std(log_std: Any) -> Array:
    return jnp.exp(jnp.asarray(log_std, float))


def _noise(key: PRNGKeyArray, stream: int, like: Array) -> Array:
    return jax.random.normal(jax.random.fold_in(key, stream), like.shape, like.dtype)
