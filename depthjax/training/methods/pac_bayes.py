"""PAC-Bayes training: a Gaussian over the weights, trained on its own bound.

The parameters are the network's means with a `log_std` tree beside them, so they also run as an
ordinary network. The prior's means are the untrained collection `prior`.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from depthjax import bounds, compilation, host, losses
from depthjax.analysis.correctness import is_wrong
from depthjax.architecture.layers import BatchNorm, Dense
from depthjax.architecture.shapes import Placed
from depthjax.config import models, schema
from depthjax.errors import InputError, TooFewExamples
from depthjax.nn.network import apply_layer
from depthjax.training import evaluation
from depthjax.training.loop import Callback, SeedState
from depthjax.training.methods import Method
from depthjax.training.model import Classifier, Variables, seed_key
from depthjax.training.step import Batch, Forward, TrainStep

_DRAWS_AT_ONCE = 100


class PacBayes(Method):
    certifies = True

    @property
    def options(self) -> schema.PacBayes:
        assert self.settings.train.pac_bayes
        return self.settings.train.pac_bayes

    @property
    def train(self) -> schema.Train:
        """The posterior has a recipe of its own. The rest of [train] is for the prior."""
        own = self.options.model_dump(include={"steps", "learning_rate"})
        return schema.Train(batch_size=self.settings.train.batch_size, schedule="cosine", **own)

    @property
    def compiled_options(self) -> Any:
        return self.options.model_dump()

    def check(self) -> None:
        if not models.has_layers(self.settings.model):
            raise InputError("train.pac_bayes covers neither vit nor your own module.")
        if self.options.delta + self.options.delta_mc >= 1:
            raise InputError("train.pac_bayes.delta and delta_mc must sum to less than 1.")
        if not self.options.prior_fraction and set(self.settings.data.preprocess) - {"equalize"}:
            raise InputError(
                "data.preprocess: a data-free prior (train.pac_bayes.prior_fraction = 0) leaves no "
                "examples on which to fit center or standardize."
            )

    def prior_size(self, size: int) -> int:
        own = math.ceil(round(self.options.prior_fraction * size, 6))
        if size - own < 8:
            raise TooFewExamples(
                f"train.pac_bayes.prior_fraction leaves {size - own} examples; the bound needs 8."
            )
        return own

    def prepare(self, prior: Any) -> Any:
        """Pass on the prior's means. None stands for the seed's initial weights."""
        return prior

    def objective(self, plain: TrainStep) -> TrainStep:
        if any(isinstance(p.layer, BatchNorm) for p in plain.model.module.architecture.placed):
            raise InputError(
                "train.pac_bayes does not cover batch norm, whose statistics are no part of the "
                "KL. [train.pick_to_learn] certifies any model."
            )
        posterior = Posterior(plain.model, self.options)
        return replace(plain, objective=posterior.objective, start=posterior.start)

    def callbacks(self, seed: SeedState, train_step: TrainStep) -> list[Callback]:
        return [Sampling(seed.steps, Posterior(train_step.model, self.options))]

    def finalise(self, seed: SeedState, train_step: TrainStep) -> dict[str, Any]:
        sampling, prior = seed.callback(Sampling), {"params": seed.variables["prior"]}
        assert sampling
        prior_scores = evaluation.scores(train_step.model, prior, seed.args.fitted, seed.examples)
        with host.in_float64():
            kl = float(sampling.posterior.kl(seed.variables))
        found = {
            "kl": kl,
            "size": len(seed.examples.rows),
            "prior_errors": prior_scores.wrong.sum(),
        }
        return {"pac_bayes": found | sampling.state._asdict()}


METHOD = PacBayes


@dataclass(frozen=True)
class Posterior:
    """A Gaussian over the weights of a model whose module is a `Network`."""

    model: Classifier
    options: schema.PacBayes

    def start(self, variables: Variables, values: Any) -> Variables:
        """Return the variables of a posterior that equals the prior."""
        prior = values.method or variables["params"]
        log_prior_std = math.log(self.options.prior_std)
        log_std = jax.tree.map(lambda leaf: jnp.full_like(leaf, log_prior_std), prior)
        return {"params": prior | {"log_std": log_std}, "prior": prior}

    def objective(
        self, _: Forward, variables: Variables, batch: Batch, values: Any
    ) -> tuple[Array, tuple[Array, Variables]]:
        """Return the PAC-Bayes bound on the cross-entropy, clipped and scaled to [0, 1]."""
        logits = self.sample(variables["params"], batch.inputs, jax.random.fold_in(batch.key, 1))
        ceiling = -math.log(self.options.min_probability)
        loss = jnp.minimum(losses.cross_entropy(logits, batch.labels), ceiling).mean() / ceiling
        delta, form = self.options.delta, self.options.objective
        bound = bounds.pac_bayes_objective(
            loss, self.kl(variables), size=values.size, delta=delta, form=form
        )
        return bound, (logits, {})

    def kl(self, variables: Variables) -> Array:
        """Return the KL divergence of the posterior from the prior."""
        params, prior_std = variables["params"], self.options.prior_std
        terms = [
            bounds.gaussian_kl(
                params[layer][name], _std(params["log_std"][layer][name]), prior, prior_std
            )
            for layer, arrays in variables["prior"].items()
            for name, prior in arrays.items()
        ]
        return jnp.maximum(sum(terms), 0)

    def sample(self, params: Any, inputs: Array, key: PRNGKeyArray) -> Any:
        """Return logits under drawn weights. The batch shares one draw of each convolution.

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

    @functools.partial(compilation.jit, static_argnums=0)
    def sample_each(
        self, params: Any, fitted: Any, stored: Array, rows: Array, seed: Array, part: int
    ) -> Array:
        """Return the logits of these rows, each under its own draw of all the weights."""
        keys = jax.random.split(jax.random.fold_in(seed_key(seed, 2), part), len(rows))
        with jax.default_matmul_precision("float32"):
            one_each = jax.vmap(lambda x, key: self.sample(params, x[None], key)[0])
            return one_each(self.model.prepare(stored[rows], fitted), keys)


class Counts(NamedTuple):
    draws: int = 0
    errors: int = 0


@dataclass(eq=False)
class Sampling(Callback):
    """Counts the trained posterior's errors on pairs of drawn weights and a drawn example."""

    every: int
    posterior: Posterior
    state = Counts()

    def on_finish(self, seed: SeedState) -> Iterator[None]:
        if seed.status == "diverged":
            return
        number, (stored, rows, labels) = np.asarray(seed.args.seed), seed.examples
        chosen = np.random.RandomState([*number, 3]).choice(len(rows), self.posterior.options.draws)
        fixed = jax.device_put((seed.variables["params"], seed.args.fitted, stored))
        for start in range(self.state.draws, len(chosen), _DRAWS_AT_ONCE):
            some = chosen[start : start + _DRAWS_AT_ONCE]
            padded = rows[np.resize(some, _DRAWS_AT_ONCE)]
            logits = self.posterior.sample_each(*fixed, padded, number, start // _DRAWS_AT_ONCE)
            errors = is_wrong(np.asarray(logits)[: len(some)], labels[some]).sum()
            self.state = Counts(start + len(some), self.state.errors + int(errors))
            yield


def _std(log_std: Any) -> Array:
    return jnp.exp(jnp.asarray(log_std, float))


def _noise(key: PRNGKeyArray, stream: int, like: Array) -> Array:
    return jax.random.normal(jax.random.fold_in(key, stream), like.shape, like.dtype)
