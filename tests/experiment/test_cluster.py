"""Local jobs as real processes, Slurm's as real processes under stand-ins for its commands."""

import contextlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import pytest

from depthjax import host
from depthjax.config.schema import Cluster
from depthjax.errors import InputError
from depthjax.experiment import launchers
from depthjax.experiment.launchers import slurm

pytestmark = pytest.mark.skipif(os.name != "posix", reason="jobs need bash and POSIX signals")

SLURM = {
    "sbatch": """
        cp "$1" script
        count=$(sed -n 's/.*--array=0-\\([0-9]*\\).*/\\1/p' script)
        for task in $(seq 0 "${count:-0}"); do
            [ -n "$count" ] && export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task
            start "7${count:+_$task}"
        done
        echo "Submitted batch job 7"
    """,
    "start": """
        touch "queue/$1"
        (while NAME=$1 SLURM_JOB_ID=7 bash script; rm "again-$1"; do :; done
         rm "queue/$1") >> output 2>&1 &
    """,
    "srun": 'shift 5; echo $$ > "pid-$NAME"; exec "$@"',
    "squeue": "echo JOBID; ls queue",
    "sacct": "echo 'Slurm accounting storage is disabled' >&2; exit 1",
    "scancel": 'for name; do kill -TERM "$(cat "pid-$name")"; done',
    "scontrol": 'touch "again-$2"; kill -TERM "$(cat "pid-$2")"',
}


@pytest.fixture(autouse=True)
def commands(tmp_path, monkeypatch):
    """Works in the test's folder, and gives a function that puts shell scripts on the path."""

    def install(scripts):
        for name, text in scripts.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)

    for name in ("bin", "queue"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(slurm, "_FIRST_PAUSE", 0.2)
    install(SLURM | {"nvidia-smi": "exit 9"})
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield install
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def submit(*shares, **options):
    launchers.submit(shares, Cluster(**options), Path("the logs"))


def note(text):
    with Path("notes").open("a") as file:
        file.write(f"{text}\n")


def notes():
    return Path("notes").read_text().splitlines() if Path("notes").exists() else []


def hold_the_cards():
    """Fails if another job holds one of them."""
    cards = os.environ["CUDA_VISIBLE_DEVICES"]
    for card in cards.split(","):
        Path(card).mkdir()
    time.sleep(0.3)
    for card in cards.split(","):
        Path(card).rmdir()
    note(cards)


def work_until_stopped(*sent):
    try:
        note("started")
        for number in sent[:1]:
            os.kill(os.getpid(), number)
        time.sleep(60)
    except KeyboardInterrupt:
        for number in sent[1:]:
            os.kill(os.getpid(), number)
        time.sleep(0.2)
        note("saved")
        raise


@contextlib.contextmanager
def interrupted_once_started():
    def watch():
        deadline = time.monotonic() + 60
        while "started" not in notes() and time.monotonic() < deadline:
            time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        yield
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(
    ("visible", "gpus", "seen"),
    [
        ("2,3", 1, {"2", "3"}),
        ("GPU-8f6e, MIG-51c2", 1, {"GPU-8f6e", "MIG-51c2"}),
        ("4,5,6,7,8", 2, {"4,5", "6,7"}),
        ("2,3", 0, {"2,3"}),
        (None, 1, {"GPU-aa", "GPU-bb"}),
    ],
)
def test_local_jobs_never_share_a_card(visible, gpus, seen, monkeypatch, commands):
    commands({"nvidia-smi": "echo GPU-aa; echo GPU-bb"})
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    submit(*[hold_the_cards] * 3, executor="local", gpus=gpus)
    assert len(notes()) == 3 and set(notes()) == seen


@pytest.mark.parametrize("visible", ["3", "", "-1", "3,3"])
def test_too_few_cards_are_refused(visible, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match=r"cluster\.gpus is 2"):
        submit(hold_the_cards, executor="local", gpus=2)


def test_setup_runs_in_bash_and_no_card_is_hidden():
    Path("site.sh").write_text("[[ 1 ]] && export SITE=here")
    setup = ["# the site's modules", "source site.sh  # and a remark"]
    shown = ("SITE", "CUDA_VISIBLE_DEVICES")
    submit(lambda: note([os.environ.get(name) for name in shown]), executor="local", setup=setup)
    assert notes() == ["['here', None]"]


def test_a_failed_line_of_setup_fails_the_job(capsys):
    submit(lambda: note("ran"), executor="local", setup=["source absent.sh", "true"])
    assert not notes() and "failed; see" in capsys.readouterr().err
    assert "absent.sh" in next(Path("the logs").glob("*.log")).read_text()


@pytest.mark.parametrize("executor", ["local", "slurm"])
def test_a_cancelled_job_has_saved_by_the_time_we_return(executor):
    with interrupted_once_started():
        submit(work_until_stopped, executor=executor, setup=["true"])
    assert notes() == ["started", "saved"]


@pytest.mark.parametrize(
    ("executor", "sent", "times"),
    [
        ("local", ["SIGUSR2"], 7),
        ("slurm", ["SIGUSR2"], 1),
        ("slurm", ["SIGTERM", "SIGUSR2"], 1),
    ],
)
def test_a_preempted_job_saves_and_is_requeued(executor, sent, times, capsys):
    def work():
        if notes().count("saved") < times:
            work_until_stopped(*(getattr(signal, name) for name in sent))

    submit(work, executor=executor)
    assert notes() == ["started", "saved"] * times and "finished" in capsys.readouterr().err


def test_a_job_that_dies_is_noticed_without_accounting(capsys):
    submit(lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: 1 / 0, lambda: None)
    said = capsys.readouterr().err
    assert "7_0 failed" in said and "7_1 failed" in said and "7_2 finished" in said


def test_a_controller_that_does_not_answer_is_not_a_dead_job(commands, capsys):
    commands({"squeue": "exit 1"})
    submit(lambda: time.sleep(1))
    assert "Job 7 finished" in capsys.readouterr().err


def test_options_are_written_as_sbatch_takes_them(commands):
    commands({"sbatch": 'cp "$1" script; echo "Invalid qos" >&2; exit 1'})
    extra = {"requeue": False, "exclusive": True, "hold": False, "nice": 0, "--job-name": "mine"}
    with pytest.raises(InputError, match="Invalid qos"):
        submit(print, sbatch=extra)
    flags = {line.removeprefix("#SBATCH ") for line in Path("script").read_text().splitlines()}
    assert {"--no-requeue", "--exclusive", "--nice=0", "--job-name=mine"} <= flags
    assert not any("False" in flag or flag in ("--hold", "--job-name=depthjax") for flag in flags)


@pytest.mark.parametrize(
    ("groups", "limits", "environment"),
    [
        ("0::/", {"memory.max": 2**26}, {}),
        ("0::/job/step", {"job/memory.max": 2**26, "job/step/memory.max": "max"}, {}),
        ("0::/job/step", {"job/memory.max": 2**27, "job/step/memory.max": 2**26}, {}),
        ("3:cpu:/\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 2**26}, {}),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 2**26}, {}),
        ("", {}, {"MEM_PER_NODE": "64"}),
        ("", {}, {"MEM_PER_CPU": "16", "CPUS_ON_NODE": "4"}),
        ("0::/", {"memory.max": 2**26}, {"MEM_PER_NODE": "0"}),
    ],
)
def test_the_lowest_memory_limit_is_seen(groups, limits, environment, tmp_path, monkeypatch):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(host, "_ROOT", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.setenv(f"SLURM_{name}", environment.get(name, ""))
    assert host.memory() == 2**26
