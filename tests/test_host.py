"""The compiler workaround, the compilation cache and the version floors."""

import os
import subprocess
import sys
import tomllib

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from packaging.requirements import Requirement
from support import ROOT

import depthjax
from depthjax import compilation, host
from depthjax.commands.check import check_compiler

COMPILE = """
import jax
from depthjax import host
host.cache_compilations()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(lambda x: x + 1)(1), jax.config.jax_compilation_cache_dir)
"""


def compile_with_cache(folder):
    env = os.environ | {"DEPTHJAX_CACHE": str(folder)}
    return subprocess.run([sys.executable, "-c", COMPILE], env=env, capture_output=True, text=True)


def test_check_finds_the_miscompilation_unless_it_is_worked_around(monkeypatch):
    found = check_compiler()
    assert found["passed"] and (found["plain_jit_passed"] or compilation.NEEDS_WORKAROUND)
    monkeypatch.setattr(compilation, "NEEDS_WORKAROUND", False)
    assert check_compiler()["passed"] == found["plain_jit_passed"]


def test_a_users_module_with_the_miscompiled_pattern_gives_the_right_logits():
    class SquaredNorms(nn.Module):
        @nn.compact
        def __call__(self, x, *, train):
            matrix = self.param("matrix", lambda _: jax.numpy.eye(3))
            norms = jax.vmap(lambda row: ((matrix @ row) ** 2).sum())(x.reshape(-1, 3))
            return norms.reshape(len(x), -1)

    inputs = np.zeros((1, 32769, 3), np.float32)
    inputs[0, :, 0] = np.arange(32769)
    options = {"seeds": 1, "steps": 1, "optimizer": optax.set_to_zero(), "batch_size": 1}
    result = depthjax.train_seeds(SquaredNorms(), inputs, [0], **options)
    np.testing.assert_array_equal(result.logits(inputs)[0], inputs[..., 0] ** 2)
    assert result.losses[0, 0] == 32768**2


def test_our_jit_works_within_any_transformation():
    square = compilation.jit(lambda x: x * x)
    assert (square(3.0), jax.grad(square)(3.0), jax.jit(square)(3.0)) == (9, 6, 9)


def test_a_truncated_cache_entry_is_replaced_without_a_warning(tmp_path):
    compile_with_cache(tmp_path)
    (entry,) = tmp_path.rglob("jit_*")
    entry.write_bytes(entry.read_bytes()[:100])
    again = compile_with_cache(tmp_path)
    assert again.stdout.startswith("2 ") and "Warning" not in again.stderr
    assert entry.stat().st_size > 100


def test_a_cache_that_cannot_be_written_is_not_used(tmp_path):
    (tmp_path / "file").touch()
    found = compile_with_cache(tmp_path / "file")
    assert found.stdout == "2 None\n" and "Warning" not in found.stderr


def test_the_cache_is_where_the_docs_say(monkeypatch, tmp_path):
    monkeypatch.delenv("DEPTHJAX_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert host.cache() == tmp_path / ".cache" / "depthjax"


@pytest.mark.parametrize(
    ("python", "name", "version", "allowed"),
    [
        ("3.11", "flax", "0.12.8", True),  # Python 3.11 has no JAX after 0.10.2
        ("3.12", "flax", "0.12.9", False),
        ("3.12", "flax", "0.12.10", True),
        ("3.11", "typer", "0.17.5", False),
    ],
)
def test_versions_that_do_not_work_together_are_excluded(python, name, version, allowed):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    rules = [
        rule.specifier
        for rule in map(Requirement, project["dependencies"])
        if rule.name == name
        and (not rule.marker or rule.marker.evaluate({"python_version": python}))
    ]
    assert all(version in rule for rule in rules) == allowed
