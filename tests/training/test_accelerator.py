"""The layout for GPUs and TPUs, on CPUs that stand in for them."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from support import CONV, ROOT, as_json, in_process, jobs_of, tiny, write_config

import depthjax
from depthjax import host
from depthjax.architecture import mlp
from depthjax.nn import Network
from depthjax.store import checkpoints
from depthjax.training import layout, sharding
from depthjax.training.layout import Layout
from depthjax.training.loop import SeedBatch


def batch(config, layout, chosen=slice(None)):
    jobs = jobs_of(config)[chosen]
    return SeedBatch(jobs[0].bundle.train_step, layout, [job.start(None)[0] for job in jobs])


def trained(batch):
    ended = (seed for done in batch.train() for seed in done)
    return sorted(ended, key=lambda seed: (seed.args.values.rate, seed.args.seed[0]))


def assert_alike(one, other):
    assert (one.status, len(one.history)) == (other.status, len(other.history))
    for a, b in zip(*(jax.tree.leaves(m.state.variables) for m in (one, other)), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5)


def test_the_accelerators_form_matches_seeds_trained_alone_and_lowers_for_cuda_and_tpu():
    config = tiny(
        seeds=3, model=CONV, train={"steps": 4, "optimizer": "sgd"}, loss={"penalty": "margin"}
    )
    together = batch(config | {"compute": {"lowering": "native"}}, Layout(4, chunk=4))
    batches = sharding.Batches(np.zeros(4, np.int32), *np.zeros((2, 4, 4, 64), np.int32))
    stored = together.active[0].examples.stored
    arguments = together.state, together.args, stored, batches, np.int32(4)
    exported = jax.export.export(
        jax.jit(sharding.compiled_steps(together.train_step, together.layout).jitted),
        platforms=["cuda", "tpu"],
    )(*arguments)
    assert "stablehlo.convolution" in exported.mlir_module() and "while" in exported.mlir_module()
    for index, seed in enumerate(trained(together)):
        assert_alike(seed, trained(batch(config, Layout(), slice(index, index + 1)))[0])


def test_each_seed_stops_by_itself_and_divergence_stays_with_its_own():
    train = {"stop_at_error": 0.3, "check_every": 2, "optimizer": "sgd"}
    config = tiny(seeds=2, train=train, sweep={"train.learning_rate": [1e-9, 0.1, 1e30]})
    layout = Layout(6, accelerated=True)
    ended = trained(shrinking := batch(config, layout))
    assert [seed.status for seed in ended[::2]] == ["not_converged", "ok", "diverged"]
    assert shrinking.layout.per_device < 6 and len(ended[2].history) < 60
    for index in (2, 3):
        alone = batch(config, replace(layout, per_device=1), slice(index, index + 1))
        assert_alike(ended[index], trained(alone)[0])


def test_seeds_shard_over_devices(tmp_path, train):
    config = tiny(seeds=5, train={"steps": 10}, compute={"seeds_per_device": 2})
    devices = {"JAX_NUM_CPU_DEVICES": "3"}
    path = write_config(tmp_path, config)
    plan = in_process("run", path, "--dry-run", "--json", env=devices)
    assert json.loads(plan.stdout)["cells"][0]["seeds_per_group"] == 6
    in_process("run", path, "--out", tmp_path / "three", "--no-report", env=devices, check=True)
    for run_id in train(config).run_id:
        one, other = (
            depthjax.load_run(tmp_path / name, run_id).variables for name in ("out", "three")
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one, other)


@pytest.fixture(scope="module")
def transfers():
    script = [sys.executable, ROOT / "tests" / "transfers.py"]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    found = subprocess.run(script, env=env, capture_output=True, text=True)
    assert found.returncode == 0, found.stderr
    return json.loads(found.stdout)


def test_transfers_grow_with_neither_steps_nor_evaluation_batches(transfers):
    for few, many in (("2 steps", "200 steps"), ("1 batch", "20 batches")):
        assert transfers[few]["to host"] == transfers[many]["to host"] > 0
        assert transfers[few]["from host"] == transfers[many]["from host"] > 0


def test_a_finished_seed_moves_only_its_own_bytes_and_narrowing_moves_none(transfers):
    assert transfers["one finishes"] == transfers["bytes of a state"]
    assert transfers["twelve more finish"] == 12 * transfers["bytes of a state"]
    assert transfers["widths"] == [24, 8] and transfers["difference from alone"] < 1e-5


@pytest.fixture
def accelerated(monkeypatch):
    monkeypatch.setattr(layout, "choose", layout.for_accelerators)


@pytest.fixture
def short_of_memory(accelerated, monkeypatch):
    """A batch of more than two seeds fails after its first steps. Gives the widths tried."""
    receive, tried = SeedBatch._receive, {}

    def or_fail(self):
        tried[self] = tried.get(self) or self.layout.per_device
        if self.layout.per_device > 2 and self.active[0].taken:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return receive(self)

    monkeypatch.setattr(SeedBatch, "_receive", or_fail)
    return tried.values()


def test_running_out_of_memory_halves_the_width_for_good(short_of_memory, train, tmp_path, capsys):
    config = tiny(seeds=14, train={"steps": 10}, compute={"seeds_per_device": 7, "workers": 1})
    rows = train(config)
    assert list(rows.status) == ["ok"] * 14 and list(rows.steps) == [10] * 14
    assert list(short_of_memory) == [7, 4, *[2] * 8]
    assert "Memory ran out with 7 seeds on a device. Going on with 4." in capsys.readouterr().err
    narrow = depthjax.run(config | {"compute": {"seeds_per_device": 2}}, tmp_path, report=False)
    assert rows.equals(narrow)


def test_so_it_does_in_train_seeds(short_of_memory):
    inputs, labels = np.eye(4, dtype="f4").reshape(4, 1, 1, 4), np.arange(4)
    given = Network(mlp((1, 1, 4), 4, depth=1)), inputs, labels
    wide, narrow = (
        depthjax.train_seeds(*given, seeds=seeds, steps=6, optimizer=optax.sgd(1.0), batch_size=2)
        for seeds in (4, [2, 3])
    )
    assert list(short_of_memory) == [4, 2, 2, 2]
    np.testing.assert_array_equal(wide.losses[2:], narrow.losses)


def test_a_checkpoint_does_not_hold_training_up_and_resumes_exactly(
    accelerated, train, tmp_path, monkeypatch
):
    config = tiny(seeds=2, train={"steps": 600}, compute={"checkpoint_seconds": 0})
    save, receive, went_on = checkpoints.save, SeedBatch._receive, threading.Event()

    def slow(*arguments):
        assert went_on.wait(60)
        save(*arguments)

    def or_stop(self):
        if self.active[0].taken > 300:
            went_on.set()
            raise KeyboardInterrupt
        return receive(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", slow)
        patch.setattr(SeedBatch, "_receive", or_stop)
        train(config)
    assert len(list(tmp_path.glob("out/runs/*/checkpoint-*"))) == 2
    depthjax.run(config | {"compute": {}}, tmp_path / "whole", report=False)
    for run_id in train(config).run_id:
        runs = (depthjax.load_run(tmp_path / name, run_id) for name in ("out", "whole"))
        assert len({run.record["sha256"] for run in runs}) == 1


def test_the_host_is_a_call_ahead_except_at_a_pause():
    config = tiny(seeds=2, train={"steps": 600, "eval_every": 300})
    together = batch(config, Layout(2, chunk=50, accelerated=True))
    seed = together.active[0]
    rests = [(seed.taken, together.is_in_sync) for _ in together.train()]
    assert [step for step, rested in rests if rested] == [300, 600] and len(rests) > 10


def test_float64_goes_to_the_cpu():
    with host.in_float64():
        assert jax.numpy.ones(1).dtype == float and jax.config.jax_default_device.platform == "cpu"


def test_check_passes_here_and_fails_on_a_wrong_lowering(cli, monkeypatch):
    found = as_json(cli("check", "--seconds", 0, "--json"))
    assert found["devices"] == ["cpu"] and found["passed"] and not found["speeds"]
    assert found["lowering"] == "kernels" and found["compiler"]["passed"]
    compared = [row["lowering"] for row in found["comparisons"]]
    assert compared == 3 * ["kernels"] + 3 * ["matmul"] + 4 * ["native"]
    assert min(row["difference"] for row in found["comparisons"]) > 0
    monkeypatch.setattr("depthjax.nn.pooling._first_maximum", jax.numpy.minimum)  # in "matmul"
    monkeypatch.setattr("depthjax.commands.check.TOLERANCES", {"float32": 1e-4})
    monkeypatch.setattr("depthjax.commands.check.TIMED", mlp)
    said = cli("check", "--seconds", 1, status=1).stdout
    assert said.count("FAILED") == 1 and "Seed-steps a second" in said
