"""Evaluate networks on many examples. The batches stay on the devices until the last is done."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depthjax.analysis.correctness import is_wrong
from depthjax.training import sharding
from depthjax.training.layout import Layout
from depthjax.training.model import Classifier, Variables

_EXAMPLES_BETWEEN_CHECKS = 1024  # at most, when counting may stop early
_PADDING = np.iinfo(np.int32).min  # the label of rows that only fill up a batch


class Examples(NamedTuple):
    """Some rows of an array, and a label for each of those."""

    stored: Any
    rows: np.ndarray
    labels: np.ndarray


class Scores(NamedTuple):
    """One value for each example. Where a logit is not finite, they are NaN."""

    margins: np.ndarray
    softmax_margins: np.ndarray
    losses: np.ndarray
    confidences: np.ndarray
    predictions: np.ndarray
    wrong: np.ndarray

    @property
    def error(self) -> float:
        return float(self.wrong.mean())

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=float))


class Metrics(NamedTuple):
    """The share of errors and the mean cross-entropy."""

    error: float
    loss: float


def score(logits: Any, labels: Any) -> Scores:
    """Score logits with JAX if they are on a device, and otherwise with NumPy."""
    xp: Any = jnp if isinstance(logits, jax.Array) else np
    is_true = labels[:, None] == np.arange(logits.shape[1])[None]

    def margins(values: Any) -> Any:
        return values.sum(1, where=is_true) - values.max(1, where=~is_true, initial=-np.inf)

    with np.errstate(invalid="ignore", over="ignore"):
        logits = xp.where(xp.isfinite(logits).all(1, keepdims=True), logits, np.nan)
        centred = logits - logits.max(1, keepdims=True)
        total = xp.exp(centred).sum(1)
        losses = xp.log(total) - centred.sum(1, where=is_true)
        softmax = xp.exp(centred) / total[:, None]
        predictions, wrong = logits.argmax(1), is_wrong(logits, labels)
        return Scores(margins(logits), margins(softmax), losses, 1 / total, predictions, wrong)


@dataclass(frozen=True)
class Evaluator:
    """The variables and fitted preprocessing of a batch of seeds, stacked on the devices.

    Its methods take examples for some of the batch's slots, all of them rows of one array.
    """

    model: Classifier
    layout: Layout
    variables: Variables
    fitted: Any

    @staticmethod
    def one(model: Classifier, variables: Variables, fitted: Any) -> "Evaluator":
        """Return the evaluator of a single network, which is in slot 0."""
        return Evaluator(model, Layout(), *sharding.stack([(variables, fitted)], Layout()))

    @property
    def batch_size(self) -> int:
        """The examples evaluated at once. A single network needs more to fill an accelerator."""
        is_idle = self.layout.width == 1 and jax.default_backend() != "cpu"
        return self.model.batch.shape[0] * (8 if is_idle else 1)

    def logits(self, wanted: Mapping[int, Examples]) -> dict[int, np.ndarray]:
        found = self._collect(wanted, "logits", (self.batch_size, self.model.classes))
        return {slot: np.concatenate(found[slot])[: len(e.rows)] for slot, e in wanted.items()}

    def scores(self, wanted: Mapping[int, Examples]) -> dict[int, Scores]:
        found, scores = self._collect(wanted, "scores", (len(Scores._fields), self.batch_size)), {}
        for slot, examples in wanted.items():
            *reals, predictions, wrong = np.hstack(found[slot])[:, : len(examples.rows)]
            scores[slot] = Scores._make([*reals, predictions.astype(int), wrong.astype(bool)])
        return scores

    def metrics(
        self, wanted: Mapping[int, Examples], limits: Mapping[int, float]
    ) -> dict[int, Metrics]:
        """Return each slot's error and loss.

        Counting may stop once every error has reached its limit. The results are then too low.
        """

        def means(sums: np.ndarray) -> dict[int, Metrics]:
            totals = sums.sum(1, dtype=float)
            return {
                slot: Metrics(*(totals[slot] / len(examples.rows)).tolist())
                for slot, examples in wanted.items()
            }

        def is_settled(sums: np.ndarray) -> bool:
            return all(found.error >= limits[slot] for slot, found in means(sums).items())

        may_stop = limits and not self.layout.accelerated
        return means(self._collect(wanted, "sums", (2,), is_settled if may_stop else None))

    def _collect(
        self,
        wanted: Mapping[int, Examples],
        kind: Literal["logits", "scores", "sums"],
        shape: tuple[int, ...],
        is_settled: Callable[[np.ndarray], bool] | None = None,
    ) -> np.ndarray:
        """Return results of shape (slots, batches, *shape), with one transfer each way."""
        layout, size = self.layout.placement, self.batch_size
        count = math.ceil(max(len(examples.rows) for examples in wanted.values()) / size)
        front = layout.width, 1 << (count - 1).bit_length()  # a power of 2 compiles less often
        rows = np.zeros((*front, size), np.int32)
        labels = np.full_like(rows, _PADDING)
        for slot, examples in wanted.items():
            rows[slot].ravel()[: len(examples.rows)] = examples.rows
            labels[slot].ravel()[: len(examples.rows)] = examples.labels
        empty = np.zeros((*front, *shape), np.float32), np.zeros(layout.width, np.int32)
        rows, labels, kept, at = sharding.send((rows, labels, *empty), layout)
        stored = sharding.replicate(next(iter(wanted.values())).stored, layout)
        gather, evaluate, keep = (
            _compiled_gather(layout),
            _compiled_evaluate(self.model, layout),
            _compiled_keep(layout),
        )
        next_check = 1
        for done in range(1, count + 1):
            found = evaluate(self.variables, self.fitted, *gather(stored, rows, labels, at))
            kept, at = keep(kept, at, found[kind])
            if is_settled and done == next_check:
                if is_settled(jax.device_get(kept)):
                    break
                next_check += min(done, max(1, _EXAMPLES_BETWEEN_CHECKS // size))
        return jax.device_get(kept)[:, :count]


def scores(model: Classifier, variables: Variables, fitted: Any, examples: Examples) -> Scores:
    """Return one network's scores on examples that are already on the device."""
    return Evaluator.one(model, variables, fitted).scores({0: examples})[0]


def logits(model: Classifier, variables: Variables, fitted: Any, stored: np.ndarray) -> np.ndarray:
    """Return the logits of an array on the host, which goes to the device a batch at a time."""
    network, found = Evaluator.one(model, variables, fitted), []
    evaluate, size = _compiled_evaluate(model, network.layout), network.batch_size
    for start in range(0, len(stored), size):
        batch = stored[np.minimum(np.arange(start, start + size), len(stored) - 1)]
        sent = sharding.send((batch[None], np.zeros((1, size), np.int32)), network.layout)
        found.append(evaluate(network.variables, network.fitted, *sent)["logits"])
        jax.block_until_ready(found[-2:-1])  # keeps at most two batches on the device
    return np.concatenate(jax.device_get(found), axis=1)[0, : len(stored)]


# Gathering, evaluating and keeping are compiled apart, so that the network itself is compiled once
# for sets of every size.


@sharding.cached
def _compiled_gather(layout: Layout) -> sharding.Compiled:
    def gather(stored: Array, rows: Array, labels: Array, at: Array) -> tuple[Array, Array]:
        return stored[rows[at]], labels[at]

    return sharding.Compiled(gather, (None, 0, 0, 0), layout)


@sharding.cached
def _compiled_evaluate(model: Classifier, layout: Layout) -> sharding.Compiled:
    def evaluate(variables: Any, fitted: Any, stored: Array, labels: Array) -> dict[str, Array]:
        found = score(logits := model.logits(variables, fitted, stored), labels)
        summed = jnp.stack([found.wrong, found.losses], dtype=jnp.float32)
        sums = summed.sum(1, where=labels[None] != _PADDING)
        return {"logits": logits, "scores": jnp.stack(found, dtype=jnp.float32), "sums": sums}

    return sharding.Compiled(evaluate, (0, 0, 0, 0), layout)


@sharding.cached
def _compiled_keep(layout: Layout) -> sharding.Compiled:
    def keep(kept: Array, at: Array, found: Array) -> tuple[Array, Array]:
        return kept.at[at].set(found), at + 1

    return sharding.Compiled(keep, (0, 0, 0), layout, donate=(0,))
