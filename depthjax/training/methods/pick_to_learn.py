"""Pick-to-Learn: training, round by round, only on examples that were picked for being wrong.

Its bound needs a rerun on any subset that holds the picks to end with the same weights. So the
order of picking follows from an example's content and the seed, never from its position, and
batches follow the order of the picks.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from depthjax.config import keys, schema
from depthjax.data.dataset import image_hashes
from depthjax.errors import InputError
from depthjax.training.evaluation import Examples
from depthjax.training.loop import Callback, SeedBatch, SeedState
from depthjax.training.methods import Method
from depthjax.training.step import TrainStep

# Settings that would let examples that were not picked shape the network, each with the reason.
_FORBIDDEN = {
    "train.epochs": "the length of a round would follow from the number of examples",
    "train.stop_at_error": "stopping has to be fixed in advance",
    "loss.rademacher": "that regulariser uses the largest input among all the examples",
}


class PickToLearn(Method):
    certifies = True

    @property
    def options(self) -> schema.PickToLearn:
        assert self.train.pick_to_learn
        return self.train.pick_to_learn

    @property
    def steps(self) -> int:
        return self.train.steps * self.options.rounds

    def check(self) -> None:
        reasons = {key: why for key, why in _FORBIDDEN.items() if keys.lookup(self.settings, key)}
        if self.train.keep == "best":
            reasons["train.keep"] = _FORBIDDEN["train.stop_at_error"]
        if self.settings.loss.base == "adjusted":
            reasons["loss.base"] = "its class shares are counted on examples that were not picked"
        if fitted := set(self.settings.data.preprocess) - {"equalize"}:
            reasons["data.preprocess"] = f"{min(fitted)} is fitted on examples that were not picked"
        for key, why in reasons.items():
            raise InputError(f"{key} cannot be used with [train.pick_to_learn]: {why}.")

    def callbacks(self, seed: SeedState, train_step: TrainStep) -> list[Callback]:
        candidates = _in_picking_order(seed.examples, int(np.asarray(seed.args.seed)[0]))
        picking = Picking(self.train.steps, candidates, self.options.picks)
        first = min(self.options.first or self.options.picks, len(candidates.rows))
        picking.state = Picks(np.arange(first), [], [])
        return [picking]

    def finalise(self, seed: SeedState, train_step: TrainStep) -> dict[str, Any]:
        picking = seed.callback(Picking)
        assert picking
        rounds = {"picks": picking.state.picks, "errors": picking.state.errors}
        return {"pick_to_learn": {"rows": seed.examples.rows.tolist()} | rounds}


METHOD = PickToLearn


class Picks(NamedTuple):
    picked: np.ndarray  # positions among the candidates
    picks: list[int]  # their number in each round
    errors: list[int]  # among the other examples, after each round


@dataclass(eq=False)
class Picking(Callback):
    """After each round, picks the first candidates that are wrong, and restarts the optimiser."""

    every: int
    candidates: Examples
    picks: int

    def on_start(self, seed: SeedState) -> None:
        seed.examples = _take(self.candidates, self.state.picked)

    @classmethod
    def on_step(cls, batch: SeedBatch, due: Mapping[SeedState, Self]) -> None:
        scores = batch.scores({seed: callback.candidates for seed, callback in due.items()})
        for seed, callback in due.items():
            picked, picks, errors = callback.state
            wrong = np.setdiff1d(np.flatnonzero(scores[seed].wrong), picked)
            if not len(wrong):
                seed.status = "ok"
            following = picked if seed.status else np.append(picked, wrong[: callback.picks])
            callback.state = Picks(following, [*picks, len(picked)], [*errors, len(wrong)])
            callback.on_start(seed)
        batch.restart([seed for seed in due if not seed.status])


def _in_picking_order(examples: Examples, seed: int) -> Examples:
    contents = image_hashes(jax.device_get(examples.stored)[examples.rows])
    digests = [
        hashlib.sha256(f"{seed} {content} {label}".encode()).digest()
        for content, label in zip(contents.tolist(), examples.labels.tolist(), strict=True)
    ]
    return _take(examples, np.array(sorted(range(len(digests)), key=digests.__getitem__)))


def _take(examples: Examples, positions: np.ndarray) -> Examples:
    return Examples(examples.stored, examples.rows[positions], examples.labels[positions])
