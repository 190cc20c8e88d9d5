"""Compiling the kernels on first use: by several processes, after a kill, and with no compiler."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import CONV, tiny

import depthjax
from depthjax import host
from depthjax.nn import conv_general_dilated, kernels
from depthjax.store.folder import RunFolder

LOAD = [sys.executable, "-c", "from depthjax.nn import kernels; assert kernels.target()"]


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Give the test an empty cache, and a compiler that copies the suite's library and is counted.

    While the file `kill` exists, the compiler writes half a library and kills its caller.
    """
    (library,) = (host.compilation_cache() / "kernels" / kernels.target()).glob("*.so")
    script, log = tmp_path / "compiler.sh", tmp_path / "log"
    script.write_text(
        f"""for output; do :; done
        [ "$output" = --version ] && exit
        if [ -e "{tmp_path}/kill" ]; then
            head -c 9000 "{library}" > "$output"; kill -9 $PPID; exit
        fi
        echo compiled >> "{log}"; sleep 1; cp "{library}" "$output"
        """
    )
    log.touch()
    monkeypatch.setenv("CXX", f"sh '{script}'")
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    return lambda: log.read_text().count("compiled")


def test_after_a_kill_one_of_several_processes_compiles(compilations, tmp_path):
    (tmp_path / "kill").touch()
    assert subprocess.run(LOAD).returncode == -9
    (tmp_path / "kill").unlink()
    processes = [subprocess.Popen(LOAD) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert compilations() == 1 and not list(tmp_path.rglob("building-*"))


def test_a_damaged_library_is_compiled_again(compilations, tmp_path):
    subprocess.run(LOAD, check=True)
    (library,) = tmp_path.rglob("*.so")
    whole = library.stat().st_size
    os.truncate(library, whole // 2)
    kernels.load()
    assert compilations() == 2 and library.stat().st_size == whole


def test_a_cache_that_cannot_be_written_is_not_needed(compilations, tmp_path):
    (tmp_path / "cache").touch()
    assert kernels.load() and compilations() == 1


def test_each_jaxlib_gets_a_library_of_its_own(compilations, monkeypatch):
    first = kernels.load()
    monkeypatch.setattr("jaxlib.__version__", "0.99.0")
    assert kernels.load() != first and compilations() == 2


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "'unclosed"])
def test_without_a_compiler_it_is_said_once_and_jax_computes(compiler, monkeypatch, capsys):
    forgetful = functools.cache(kernels._load_or_explain.__wrapped__)
    monkeypatch.setattr(kernels, "_load_or_explain", forgetful)
    monkeypatch.setenv("CXX", compiler)
    how = (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    for size in (2, 3):
        x, kernel = np.ones((1, 4, 4, 2), "f4"), np.ones((size, size, 2, 1), "f4")
        found = jax.jit(lambda x, kernel: conv_general_dilated(x, kernel, *how))(x, kernel)
        np.testing.assert_array_equal(found, 2 * size**2)
    assert capsys.readouterr().err.count("Install g++ or Clang") == 1


def test_a_run_records_the_lowering_that_it_used(tmp_path, monkeypatch):
    def recorded(folder, **tables):
        config = tiny(seeds=1, train={"steps": 2}, **tables)
        (run_id,) = depthjax.run(config, tmp_path / folder, report=False).run_id
        return run_id, RunFolder(tmp_path / folder).runs.record(run_id).lowering

    run_id, lowering = recorded("default", model=CONV)
    assert lowering == "kernels"
    assert recorded("asked", model=CONV, compute={"lowering": "matmul"}) == (run_id, "matmul")
    monkeypatch.setattr(kernels, "target", lambda: None)
    assert recorded("no compiler", model=CONV) == (run_id, "matmul")
    monkeypatch.setattr(kernels, "target", lambda: pytest.fail("a perceptron needs no kernels"))
    assert recorded("dense")[1] == "native"
