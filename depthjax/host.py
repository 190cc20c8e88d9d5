"""What this machine offers: cores, GPUs, memory, a cache folder and a place for messages."""

import contextlib
import ctypes
import hashlib
import itertools
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil
from rich.console import Console

# Standard output is kept for results. Markup is off because messages quote users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_ROOT = Path("/")


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus() -> list[str]:
    """The NVIDIA cards that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True)
        listed = "" if found.returncode else found.stdout
    names = (listed or "").replace(",", " ").split()
    # CUDA stops at the first name that is no card's, such as -1 or Slurm's NoDevFiles.
    valid = itertools.takewhile(lambda n: n.isdigit() or n.startswith(("GPU-", "MIG-")), names)
    return list(dict.fromkeys(valid))


def memory() -> int:
    """Bytes of memory: the machine's, or the limit of a container or a Slurm job if lower."""
    return min(filter(None, [psutil.virtual_memory().total, _slurm_limit(), *_cgroup_limits()]))


def _cgroup_limits() -> Iterator[int]:
    """The limit of this process's group and of each group above it, in versions 1 and 2."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                text = _read(_ROOT / "sys/fs/cgroup" / controllers / folder / name).strip()
                if text.isdigit():
                    yield int(text)


def _slurm_limit() -> int:
    """0 where there is none. Some sites enforce it by polling, with no cgroup."""
    per_node, per_core, count = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return 2**20 * (per_node or per_core * count)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def keep_freed_memory() -> None:
    """Tell glibc to reuse large blocks, or each compiled call maps its scratch memory anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def cache() -> Path:
    """The folder for downloads, decoded images and compiled programs. It is safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "depthjax"
    return Path(os.environ.get("DEPTHJAX_CACHE") or default).expanduser()


def compilation_cache() -> Path:
    """A folder for each kind of CPU, since a home folder may be shared by unlike machines."""
    lines = _read(_ROOT / "proc/cpuinfo").splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return cache() / "compiled" / hashlib.sha256(features.encode()).hexdigest()[:8]


def cache_compilations() -> None:
    """Turn on JAX's cache of compiled programs, unless the user has."""
    import jax

    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(compilation_cache()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """JAX computes in float64, and on the CPU: a TPU only imitates it, and most GPUs crawl."""
    import jax

    allowed = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    cpu = jax.local_devices(backend="cpu")[0] if "cpu" in allowed else None
    with jax.enable_x64(), jax.default_device(cpu):
        yield


def in_bytes(count: float) -> str:
    """A size for people to read."""
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
