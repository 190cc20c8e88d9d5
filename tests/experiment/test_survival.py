"""Kills, signals, damage, full disks, and several processes on one folder."""

import errno
import json
import os
import random
import signal
import subprocess
import time

import jax
import numpy as np
import pytest
from support import command, in_process, tiny, write_config

import depthjax
from depthjax.errors import StorageError
from depthjax.experiment.runner import JobGroup
from depthjax.store import checkpoints
from depthjax.training.loop import SeedBatch

SWEEP = tiny(
    seeds=2,
    model={"dropout": 0.2},
    train={"steps": 2000, "eval_every": 300},
    sweep={"loss.penalty": ["none", "margin", "pairwise"]},
)


def content(folder):
    records = [json.loads(path.read_bytes()) for path in sorted(folder.glob("runs/*/record.json"))]
    tables = [(folder / name).read_text() for name in ("results.csv", "curves.csv")]
    return tables, [record["sha256"] for record in records]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    depthjax.run(SWEEP, folder, report=False)
    return content(folder)


def start(config, out, *more):
    arguments = command("run", config, "--out", out, "--no-report", *more)
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for_a_new_checkpoint(process, out):
    before = set(out.glob("runs/*/checkpoint-*"))
    while not set(out.glob("runs/*/checkpoint-*")) - before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture
def interruptible():
    """A shell's background job ignores SIGINT, and the processes that it starts inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_kills_and_signals_change_no_result(tmp_path, undisturbed, interruptible):
    config, out = (
        write_config(tmp_path, SWEEP | {"compute": {"checkpoint_seconds": 0}}),
        tmp_path / "a [4] b",
    )
    moments = random.Random(0)
    for sent, status in [
        (signal.SIGINT, 130),
        (signal.SIGKILL, -9),
        (signal.SIGTERM, 143),
        (signal.SIGKILL, -9),
    ]:
        with start(config, out) as process:
            wait_for_a_new_checkpoint(process, out)
            time.sleep(moments.uniform(0, 0.2))
            process.send_signal(sent)
            said = process.communicate()[1]
        assert process.returncode == status, said
        assert status < 0 or ("run the same command" in said and "Traceback" not in said)
    depthjax.run(SWEEP, out, report=False)
    assert content(out) == undisturbed and not list(out.glob("runs/*/checkpoint-*"))


def test_shards_and_a_second_process_share_a_folder(tmp_path, undisturbed):
    config, out = write_config(tmp_path, SWEEP), tmp_path / "out"
    processes = [start(config, out, *more) for more in (["--shard", "1/2"], ["--shard", "2/2"], [])]
    said = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], said
    assert content(out) == undisturbed
    assert "".join(said).count("ok after") == 6


def test_a_cluster_gives_the_same_results(tmp_path, undisturbed):
    config = write_config(tmp_path, SWEEP | {"cluster": {"executor": "local", "max_jobs": 2}})
    first = in_process("run", config, "--out", tmp_path / "a b", "--no-report")
    assert first.returncode == 0 and "Submitted 2 jobs" in first.stderr, first.stderr
    assert content(tmp_path / "a b") == undisturbed


@pytest.fixture
def interrupted(train, monkeypatch, tmp_path):
    """A folder in which the first run was stopped, with two checkpoints."""

    def train_a_little(self, *arguments):
        for count, finished in enumerate(whole(self, *arguments)):
            if count == 3:
                raise KeyboardInterrupt
            yield finished

    whole = SeedBatch.train
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SeedBatch, "train", train_a_little)
        patch.setattr(JobGroup, "_write", lambda _, task, *arguments: task(*arguments))
        train(SWEEP | {"seeds": 1, "sweep": {}, "compute": {"checkpoint_seconds": 0}})
    return sorted(tmp_path.glob("out/runs/*/checkpoint-*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:999], lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]]
)
def test_a_damaged_checkpoint_falls_back(damage, interrupted, train, tmp_path, undisturbed, capsys):
    older, newest = interrupted
    newest.write_bytes(damage(newest.read_bytes()))
    train(SWEEP)
    said = capsys.readouterr().err
    assert said.count("is damaged") == 1 and f"from step {int(older.name.split('-')[1]):,}" in said
    assert content(tmp_path / "out") == undisturbed


def test_a_full_disk_loses_nothing(interrupted, train, tmp_path, undisturbed, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        for write in (
            lambda: train(SWEEP),
            lambda: checkpoints.save(interrupted[0].parent, 999, {"state": [1]}),
        ):
            with pytest.raises(StorageError, match=r"No space left.*same command"):
                write()
    assert all(path.exists() for path in interrupted) and not list(tmp_path.rglob("*.partial"))
    train(SWEEP)
    assert content(tmp_path / "out") == undisturbed


def test_checkpoints_work_under_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = type(tmp_path)("runs/a")
    checkpoints.save(home, 1, {"state": [np.array([1, 2], jax.numpy.bfloat16)]})
    (leaf,) = checkpoints.load(home)["state"]
    assert leaf.tolist() == [1, 2] and leaf.dtype == jax.numpy.bfloat16
