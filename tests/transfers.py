"""Counts what goes to and from the host in the accelerators' layout. It needs eight devices."""

import collections
import json
from dataclasses import replace

import jax
import numpy as np
from support import jobs_of, tiny

from depthjax.training.callbacks import Evaluate, StopAtError
from depthjax.training.evaluation import Examples
from depthjax.training.layout import Layout, for_accelerators
from depthjax.training.loop import SeedBatch

fetched, counts = [], collections.Counter()
Array, put = type(jax.numpy.zeros(1)), jax.device_put
read = Array.__array__


def counted_read(self, *args, **kwargs):
    counts["to host"] += 1
    fetched.append(self)
    return read(self, *args, **kwargs)


def counted_put(tree, *args, **kwargs):
    counts["from host"] += sum(not isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))
    return put(tree, *args, **kwargs)


Array.__array__, jax.device_put = counted_read, counted_put


def counting(work):
    """Whatever goes to a device unasked is an error."""
    counts.clear()
    with jax.transfer_guard_host_to_device("disallow"):
        work()
    return dict(counts)


def bytes_of_states():
    """Of all that was fetched since last asked, save the stretches' losses and errors."""
    arrays = [a for a in fetched if a.shape[1:] != (layout.chunk, 2)]
    fetched.clear()
    return sum(a.nbytes for a in arrays)


def fresh():
    return [job.start(None)[0] for job in jobs]


def one_call(steps):
    batch._batches_left = 0
    batch._send(steps)
    batch._receive()


def checks(count):
    stored, rows, labels = batch.active[0].examples
    size = count * train_step.model.batch.shape[0]
    some = Examples(stored, np.resize(rows, size), np.resize(labels, size))
    for seed in batch.active:
        seed.examples = some
    StopAtError.on_step(batch, dict.fromkeys(batch.active, StopAtError(1, 1e-9)))
    Evaluate.on_step(batch, dict.fromkeys(batch.active, Evaluate(1, {"train": some})))


jobs = jobs_of(tiny(seeds=21, train={"steps": 1000, "batch_size": 8}))
train_step, found = jobs[0].bundle.train_step, {}
layout = for_accelerators(train_step, len(jobs), fit=100)
batch = SeedBatch(train_step, layout, fresh())
for _ in range(2):  # the first round compiles
    found["2 steps"] = counting(lambda: one_call(2))
    found["200 steps"] = counting(lambda: one_call(200))
for _ in range(2):
    found["1 batch"] = counting(lambda: checks(1))
    found["20 batches"] = counting(lambda: checks(20))

lengths = [*[4] * 12, *[8] * 8, 2]
seeds = [replace(seed, steps=steps) for seed, steps in zip(fresh(), lengths, strict=True)]
batch, alone = SeedBatch(train_step, layout, seeds), replace(seeds[-2])
bytes_of_states()
list(batch.train(3))
found["one finishes"] = bytes_of_states()
list(batch.train(7))
found["twelve more finish"] = bytes_of_states()
found["bytes of a state"] = sum(leaf.nbytes for leaf in jax.tree.leaves(seeds[0].state))
found["widths"] = [layout.width, batch.layout.width]
list(batch.train())
list(SeedBatch(train_step, Layout(), [alone]).train())
gaps = jax.tree.map(lambda a, b: float(abs(a - b).max()), alone.variables, seeds[-2].variables)
print(json.dumps(found | {"difference from alone": max(jax.tree.leaves(gaps))}))
