"""Several JAX processes on one run folder, and what a process that submits jobs does to JAX."""

import json
import os
import shutil
import socket
import subprocess
import sys

import jax
import pytest
from support import ROOT, tiny

import depthjax
from depthjax.experiment import launchers

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
PROCESS = """
import json, sys
from pathlib import Path
import jax
port, index, config, out, old = sys.argv[1:]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)

import depthjax
from depthjax.experiment.runner import Executor
from depthjax.store import checkpoints

def save_and_read(home, step, content, save=checkpoints.save):
    save(home, step, content)
    assert len(checkpoints.load(home)["history"]) == step
    print("saved", home.name)

def start_together(*arguments, train=Executor._train):
    from jax.experimental.multihost_utils import sync_global_devices
    Executor._train = train
    sync_global_devices("planned")
    return train(*arguments)

checkpoints.save, Executor._train = save_and_read, start_together
if index == "1":
    assert checkpoints.load(Path(old))["state"]
print("statuses", *depthjax.run(json.loads(config), out, report=False).status)
"""


def test_two_jax_processes_share_the_runs_and_save_alone(tmp_path, train):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    config = tiny(seeds=4, compute={"checkpoint_seconds": 0, "workers": 1})
    zipped = next((ROOT / "tests" / "format_2_unfinished").rglob("checkpoint-*"))
    old = shutil.copytree(zipped.parent, tmp_path / "old")
    arguments = json.dumps(config), tmp_path / "both", old
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", PROCESS, str(port), index, *arguments],
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in "01"
    ]
    try:
        said = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    alone = train(config)
    saved = [{run_id for run_id in alone.run_id if f"saved {run_id}" in text} for text in said]
    assert alone.run_id[0] in saved[0] and alone.run_id[1] in saved[1]
    assert not saved[0] & saved[1] and all("statuses ok ok ok ok" in text for text in said)
    assert depthjax.load_results(tmp_path / "both").equals(alone)


@pytest.mark.parametrize("given", [None, "true"])
def test_only_the_planner_starts_without_preallocating(given, train, monkeypatch):
    def backend():
        seen.setdefault("planner", os.environ.get(PREALLOCATE))
        return "cpu"

    seen = {}
    monkeypatch.delenv(PREALLOCATE, raising=False)
    if given:
        monkeypatch.setenv(PREALLOCATE, given)
    monkeypatch.setattr(jax, "default_backend", backend)
    monkeypatch.setattr(launchers, "submit", lambda *_: seen.update(job=os.getenv(PREALLOCATE)))
    train(tiny(cluster={"executor": "local"}))
    assert seen == {"planner": given or "false", "job": given} and os.getenv(PREALLOCATE) == given


def test_on_a_tpu_the_planner_trains_in_place_of_local_jobs(train, monkeypatch, capsys):
    backends = iter(["tpu"])
    monkeypatch.setattr(jax, "default_backend", lambda: next(backends, "cpu"))
    monkeypatch.setattr(launchers, "submit", lambda *_: pytest.fail("A job could not open the TPU"))
    assert train(tiny(cluster={"executor": "local"})).status.tolist() == ["ok"]
    assert "Only one process can open a TPU" in capsys.readouterr().err
