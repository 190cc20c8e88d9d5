"""A job: all that is needed to train one seed of one cell on one fold."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from depthjax.config.cells import Cell
from depthjax.config.schema import Data, Settings
from depthjax.data import preprocess
from depthjax.data.splits import shuffled, with_noise
from depthjax.experiment import recipe
from depthjax.experiment.bundles import ModelBundle
from depthjax.experiment.subsets import Splits, Subset
from depthjax.store import weights
from depthjax.store.records import InputNorms, Role
from depthjax.store.runs import RunStore
from depthjax.training.callbacks import Evaluate, KeepBest, StopAtError
from depthjax.training.loop import Callback, SeedState
from depthjax.training.methods import Method, method_for
from depthjax.training.model import seed_of
from depthjax.training.step import SeedArgs


@dataclass(frozen=True, eq=False)
class Job:
    """One run that is still to be trained, or looked up in a run folder.

    Attributes:
        settings: The cell's settings, with epochs converted to steps.
        size: The number of training examples.
        digests: The hashes of the data and of the user's code, which are part of `id`.
        prior: The job that has to be trained first, if the training method needs one.
    """

    id: str
    cell: Cell
    settings: Settings
    role: Role
    seed: int
    fold: int | None
    size: int
    splits: Splits
    bundle: ModelBundle
    digests: dict[str, str]
    prior: "Job | None" = None

    @property
    def subset(self) -> Subset:
        return subset(self.splits, self.settings.data, self.seed, self.size)

    @property
    def unseen_by_prior(self) -> Subset:
        """The examples that this job's own steps draw on."""
        return self.subset[self.prior.size :] if self.prior else self.subset

    @cached_property
    def method(self) -> Method:
        return method_for(self.settings)

    @property
    def steps(self) -> int:
        """The most steps that it takes."""
        return self.method.steps

    def start(self, store: RunStore, *, may_test: bool = True) -> tuple[SeedState, InputNorms]:
        """Return the job's seed at step 0, and its inputs' norms. A prior is read from `store`."""
        subset, own, prior = self.subset, self.unseen_by_prior, None
        if self.prior:
            variables, scaling = weights.from_arrays(store.arrays(store.find(self.prior.id)))
            prior = variables["params"]
            norms = preprocess.input_norms(subset.device_data.stored, np.sort(subset.rows), scaling)
        else:
            steps, scale = self.settings.data.preprocess, self.settings.model.scale
            scaling, norms = subset.device_data.fitted(subset.rows, steps, scale)
        counts = np.bincount(own.labels, minlength=len(self.splits.classes))
        values = recipe.values(self.settings, counts, norms["peak"], prior)
        args = SeedArgs(seed_of(self.seed, self.fold), scaling, values)
        seed = SeedState(args, own.examples, self.steps)
        of_method = self.method.callbacks(seed, self.bundle.train_step)
        seed.callbacks = [*of_method, *self._callbacks(may_test)]
        return seed, InputNorms(**norms)

    def _callbacks(self, may_test: bool) -> list[Callback]:
        train, validation = self.method.train, self.splits.validation
        # Once an epoch by default, since stopping late would bias the generalization gap.
        every = train.check_every or math.ceil(self.size / train.batch_size)
        callbacks: list[Callback] = []
        if train.stop_at_error:
            callbacks.append(StopAtError(every, train.stop_at_error))
        if train.keep == "best" and validation is not None:
            callbacks.append(KeepBest(every, validation.examples))
        if eval_every := self.settings.train.eval_every:
            test = self.splits.test if may_test else None
            subsets = {"train": self.subset, "validation": validation, "test": test}
            splits = {name: subset.examples for name, subset in subsets.items() if subset}
            callbacks.append(Evaluate(eval_every, splits))
        return callbacks

    def __str__(self) -> str:
        fold = "" if self.fold is None else f"fold {self.fold}"
        return ", ".join(filter(None, [self.cell.name, f"seed {self.seed}", fold]))


def subset(splits: Splits, data: Data, seed: int, size: int | None = None) -> Subset:
    """Return the training examples: a prefix of the seed's order, so that sizes are nested."""
    pool, labels = splits.pool, splits.pool.device_data.split.labels
    rows = shuffled(labels, pool.rows, seed, data.balance, data.imbalance)[:size]
    if not data.label_noise:
        return Subset(pool.device_data, rows)
    noisy = with_noise(labels[rows], len(splits.classes), data.label_noise, seed)
    return Subset(pool.device_data, rows, noisy)
