"""Turn a config into jobs. This loads the data and finds mistakes, but trains nothing."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthjax import host, limits
from depthjax.config import user_code
from depthjax.config.cells import Cell
from depthjax.config.loading import Config
from depthjax.config.models import is_preset
from depthjax.config.schema import Compute, Settings, Train
from depthjax.errors import InputError, TooFewExamples
from depthjax.experiment import recipe
from depthjax.experiment.bundles import Builder
from depthjax.experiment.datasets import DatasetCache
from depthjax.experiment.job import Job, subset
from depthjax.experiment.subsets import Splits
from depthjax.nn.lowering import default_lowering
from depthjax.store import run_ids
from depthjax.store.records import Role, Skipped
from depthjax.training import methods
from depthjax.training.layout import device_bytes

_FIRST_TRIAL_SEED = 1000
_LONG_TAIL = 5  # the commonest class over the rarest


@dataclass(frozen=True, eq=False)
class Candidate:
    """The trials of one setting, and the jobs that follow if it wins."""

    trials: list[Job]
    jobs: list[Job]


@dataclass(frozen=True, eq=False)
class PlannedCell:
    """A cell with its candidates. Without tuning there is one, which has no trials."""

    cell: Cell
    candidates: list[Candidate]

    @property
    def first(self) -> Job:
        return self.candidates[0].jobs[0]

    @property
    def trials(self) -> list[Job]:
        return [job for candidate in self.candidates for job in candidate.trials]


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that a config would train."""

    config: Config
    cells: list[PlannedCell]
    skipped: list[Skipped]
    code: dict[str, bytes]  # the user's modules, by their paths from the config

    @property
    def jobs(self) -> list[Job]:
        """The jobs of each cell's first candidate. Without tuning, these are all the jobs."""
        return [job for planned in self.cells for job in planned.candidates[0].jobs]


def dataset_cache_for(config: Config) -> DatasetCache:
    return DatasetCache(config.setup.datasets, config.data_folder, config.setup.compute.memory_gb)


def resolve(config: Config, cache: DatasetCache | None = None) -> Plan:
    """Plan each distinct cell, and skip those that ask for more examples than there are."""
    if config.setup.compute.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise InputError(
            "compute.tensorboard needs tensorboardX. In the depthjax checkout, run: "
            "pip install '.[tensorboard]'"
        )
    config.setup.report.style_settings(config.base)  # refuse a wrong style before training
    planner, skipped = _Planner(config, cache or dataset_cache_for(config)), []
    distinct: dict[tuple, PlannedCell] = {}
    for cell in config.cells:
        try:
            planned = PlannedCell(cell, planner.candidates(cell))
        except TooFewExamples as error:
            skipped.append(Skipped(cell=str(cell), reason=str(error)))
            continue
        except InputError as error:
            where = f" (In the cell {cell}.)" if str(cell) else ""
            raise InputError(f"{error}{where}") from error.__cause__
        ids = (candidate.jobs[0].id for candidate in planned.candidates)
        distinct.setdefault((*ids, *planned.first.splits.tests), planned)
    if not distinct:
        summary = "No cell has enough examples: " if len(skipped) > 1 else ""
        raise InputError(summary + skipped[0].reason)
    cells = list(distinct.values())
    if "data.holdout" in config.varied and all(
        planner.cache.dataset(planned.cell.settings.data).test for planned in cells
    ):
        raise InputError("data.holdout has no effect on a source with its own test split.")
    for sentence in config.unused:
        host.console.print(f"{sentence}.")
    if config.tuned and not config.setup.tune.metric and config.metric == "error":
        _warn_of_long_tail(cells)
    has_code = any(candidate.jobs[0].bundle.code for c in cells for candidate in c.candidates)
    return Plan(config, cells, skipped, user_code.sources(config.base) if has_code else {})


def _warn_of_long_tail(cells: list[PlannedCell]) -> None:
    """Say so if the validation error, which tuning scores, hardly counts the rare classes."""
    counts = (np.unique_counts(planned.first.splits.pool.labels).counts for planned in cells)
    if (ratio := max(each.max() / each.min() for each in counts)) >= _LONG_TAIL:
        host.console.print(
            f"The commonest class has {ratio:,.0f} times the examples of the rarest, so tuning by "
            'error favours it. If every class matters equally, set tune.metric = "balanced_error".'
        )


def seeds_that_fit(job: Job, compute: Compute) -> int:
    """Return how many seeds of a job fit on one device, or refuse the job if too few do."""
    limit = compute.memory_gb * 2**30 if compute.memory_gb else device_bytes()
    fit = int((limit - job.splits.pool.device_data.stored.nbytes) // job.bundle.memory)
    if fit < (compute.seeds_per_device or 1):
        remedy = "compute.seeds_per_device" if fit > 0 else "train.batch_size or the model's size"
        raise InputError(
            f"One seed needs about {host.in_bytes(job.bundle.memory)} beside its data, and the "
            f"limit is {host.in_bytes(limit)}. Lower {remedy}, or raise compute.memory_gb."
        )
    return fit


class _Planner:
    def __init__(self, config: Config, cache: DatasetCache) -> None:
        self.config, self.cache = config, cache
        self.builder = Builder(config.base, config.setup.compute.lowering or default_lowering())

    def candidates(self, cell: Cell) -> list[Candidate]:
        """Return a cell's distinct candidates. If any cell is tuned, a lone one has trials too."""
        seeds, tune, data = self.config.setup.seeds, self.config.setup.tune, cell.settings.data
        if not self.config.tuned:
            return [Candidate([], self._jobs(cell, seeds, "run"))]
        unused = (seed for seed in range(_FIRST_TRIAL_SEED, 2**31) if seed not in seeds)
        trial_seeds = [next(unused) for _ in range(tune.seeds)]
        has_own = self.cache.dataset(data).validation is not None
        held = {"validation": data.validation or (0.0 if has_own else tune.validation)}
        found = {}
        for tried in self.config.candidates[cell]:
            validates = tried.settings.train.keep == "best"
            final = tried.changed(data=held if validates else {"validation": 0.0})
            jobs = self._jobs(final, seeds, "run")
            try:
                trials = self._jobs(final.changed(data=held), trial_seeds, "trial")
            except TooFewExamples:  # the trials then take all that the validation part leaves
                smaller = final.changed(data=held | {"size": None, "beta": None})
                trials = self._jobs(smaller, trial_seeds, "trial")
            found[jobs[0].id] = Candidate(trials, jobs)
        return list(found.values())

    def _jobs(self, cell: Cell, seeds: Sequence[int], role: Role) -> list[Job]:
        methods.method_for(cell.settings).check()
        folds = cell.settings.data.folds
        each = range(folds) if folds else [None]
        return [job for fold in each for job in self._on_fold(cell, seeds, fold, role)]

    def _on_fold(self, cell: Cell, seeds: Sequence[int], fold: int | None, role: Role) -> list[Job]:
        splits = self.cache.splits(cell.settings.data, fold)
        size = _size(cell.settings, splits)
        settings = _resolve_settings(cell.settings, splits, size)
        bundle = self.builder.build(settings, splits.spec, len(splits.classes))
        digests = {"data": splits.digest} | bundle.code
        priors = self._priors(cell, seeds, fold, size)
        jobs = [
            Job(
                run_ids.run_id(settings, digests, size, seed, fold),
                *(cell, settings, role, seed, fold, size, splits, bundle, digests),
                priors.get(seed),
            )
            for seed in seeds
        ]
        limits.at_most("The count of steps", jobs[0].steps, 2**31 - 1)
        seeds_that_fit(jobs[0], self.config.setup.compute)
        return jobs

    def _priors(
        self, cell: Cell, seeds: Sequence[int], fold: int | None, size: int
    ) -> dict[int, Job]:
        """Return each seed's prior, which is an ordinary job on the first part of its examples."""
        if not (own := methods.method_for(cell.settings).prior_size(size)):
            return {}
        train = {key: getattr(Train(), key) for key in methods.KEYS}
        settings = cell.settings.changed(data={"size": own, "beta": None}, train=train)
        plain = Cell({"case": "prior"}, settings)
        return {job.seed: job for job in self._on_fold(plain, seeds, fold, "prior")}


def _resolve_settings(settings: Settings, splits: Splits, size: int) -> Settings:
    """Check and resolve the settings that depend on the data, such as epochs to steps."""
    train = settings.train
    changes: dict[str, int | None] = {}
    if (spatial := set(settings.data.augment) - {"mixup"}) and not splits.spec.is_image:
        raise InputError(f"data.augment: {min(spatial)} needs images, not feature vectors.")
    if splits.spec.kind == "tokens" and (
        is_preset(settings.model) or settings.data.preprocess or settings.data.augment
    ):
        raise InputError(
            'data.inputs = "tokens" needs a model of your own that embeds them, and no '
            "data.preprocess or data.augment."
        )
    if train.epochs:
        changes["steps"] = recipe.steps_for(train.epochs, size, train.batch_size)
    if train.keep == "best":
        if splits.validation is None:
            raise InputError('train.keep = "best" needs validation examples: set data.validation.')
        changes["check_every"] = train.check_every or train.eval_every  # it affects the run id
    return settings.changed(train=changes)


def _size(settings: Settings, splits: Splits) -> int:
    """Return the number of examples to train on."""
    data = settings.data
    available = len(subset(splits, data, seed=0))
    if data.beta is not None:
        key, size = "data.beta", max(1, round(data.beta * (settings.model.depth or 1) ** 4))
    else:
        key, size = "data.size", data.size or available
    if size > available:
        kind = "long-tailed " if data.imbalance > 1 else "balanced " if data.balance else ""
        raise TooFewExamples(
            f"{key} asks for {size:,} examples, but there are {available:,} {kind}to train on."
        )
    return size
