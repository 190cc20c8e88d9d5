"""A job as the trainer takes it, and which jobs train together."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from depthjax.config.schema import Compute
from depthjax.data import preprocess
from depthjax.data.dataset import image_hashes
from depthjax.experiment import recipe
from depthjax.experiment.job import Job
from depthjax.experiment.plan import seeds_that_fit
from depthjax.store import weights
from depthjax.store.records import InputNorms
from depthjax.store.runs import RunStore
from depthjax.training import layout
from depthjax.training.callbacks import KeepBest, StopAtError, Watch
from depthjax.training.loop import Callback, SeedState
from depthjax.training.methods.pick_to_learn import Picking, in_picking_order
from depthjax.training.model import seed_of
from depthjax.training.step import SeedArgs


def member(job: Job, store: RunStore, *, may_test: bool = True) -> tuple[SeedState, InputNorms]:
    """The job at step 0, and the norms of its inputs."""
    subset, own, prior = job.subset, job.unseen_by_prior, None
    if job.prior:
        variables, scaling = weights.from_arrays(store.arrays(store.find(job.prior.id)))
        prior = variables["params"]
        found = preprocess.input_norms(subset.device_data.stored, np.sort(subset.rows), scaling)
    else:
        steps, scale = job.settings.data.preprocess, job.settings.model.scale
        scaling, found = subset.device_data.fitted(subset.rows, steps, scale)
    norms = InputNorms(**found)
    values = recipe.values(job.settings, len(own), norms.peak, prior)
    hyper = SeedArgs(seed_of(job.seed, job.fold), scaling, values)
    return SeedState(hyper, own.examples, job.steps, _checks(job, may_test)), norms


def _checks(job: Job, may_test: bool) -> list[Callback]:
    train, subset, validation = (
        recipe.stepping(job.settings.train),
        job.subset,
        job.splits.validation,
    )
    every = train.check_every or math.ceil(job.size / train.batch_size)  # late checks bias the gap
    checks: list[Callback] = []
    if picking := train.pick_to_learn:
        contents = image_hashes(subset.device_data.stored[subset.rows])
        offered = in_picking_order(subset.examples, contents, job.seed)
        first = picking.first or picking.picks
        checks.append(Picking(train.steps, offered, first, picking.picks))
    if train.stop_at_error:
        checks.append(StopAtError(every, train.stop_at_error))
    if train.keep == "best" and validation is not None:
        checks.append(KeepBest(every, validation.examples))
    if watch_every := job.settings.train.eval_every:
        sets = {"train": subset, "validation": validation}
        sets["test"] = job.splits.test if may_test else None
        checks.append(Watch(watch_every, {n: part.examples for n, part in sets.items() if part}))
    return checks


def groups(jobs: Sequence[Job], compute: Compute) -> list[tuple[layout.Layout, list[Job]]]:
    """Jobs with one program and the same arrays go together, whatever their values."""
    alike = defaultdict(list)
    for job in jobs:
        validation = job.splits.validation
        alike[
            job.bundle.program, job.splits.pool.device_data, validation and validation.device_data
        ].append(job)
    found = []
    for together in alike.values():
        chosen = lay_out(together, compute)
        starts = range(0, len(together), chosen.width)
        found += [(chosen, together[start : start + chosen.width]) for start in starts]
    return found


def lay_out(jobs: Sequence[Job], compute: Compute) -> layout.Layout:
    fit = seeds_that_fit(jobs[0], compute)
    return layout.lay_out(jobs[0].bundle.program, len(jobs), fit, compute.seeds_per_device)


def workers(jobs: Sequence[Job], compute: Compute) -> int:
    """How many groups train at once."""
    one_of_each = {job.bundle.program: job for job in jobs}.values()
    fit = min(seeds_that_fit(job, compute) for job in one_of_each)
    return compute.workers or layout.threads(fit // (compute.seeds_per_device or 1))
