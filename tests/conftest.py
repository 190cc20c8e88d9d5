import gc
import os
import socket
from pathlib import Path

import hypothesis
import jax
import pytest
from typer.testing import CliRunner

import depthjax
from depthjax.cli import app
from depthjax.host import compilation_cache
from depthjax.nn import pretrained

collect_ignore_glob = ["format_*"]
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("quick")
gc.set_threshold(100_000)  # tracing makes many objects, and each full collection is slow
jax.config.update("jax_numpy_rank_promotion", "raise")

# Most of a test's time is compiling, so here, and in the commands that tests start, XLA is hasty.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer knows
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.fixture
def optimised():
    """For tests that compute much, and for those of bits, which depend on what is fused."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests and the commands that they start share one cache, which is not the user's."""
    cache = tmp_path_factory.getbasetemp().parent / "depthjax-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEPTHJAX_CACHE", str(cache))
        patch.setenv("DEPTHJAX_STATE", str(tmp_path_factory.mktemp("state")))
        patch.setenv("DEPTHJAX_MIRROR", "http://127.0.0.1:9")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        jax.config.update("jax_compilation_cache_dir", str(compilation_cache()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        yield


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def check(host):
        assert host in ("127.0.0.1", "localhost", "::1"), f"a test reached for {host}"

    def guarded_resolve(host, *args, **kwargs):
        check(host)
        return resolve(host, *args, **kwargs)

    def guarded_connect(self, address):
        if isinstance(address, tuple):
            check(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", guarded_resolve)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def real_data():
    if not os.environ.get("DEPTHJAX_DATA"):
        pytest.skip("DEPTHJAX_DATA is not set")
    return Path(os.environ["DEPTHJAX_DATA"])


def _downloaded(name):
    """Session fixtures are set up before a test's sockets are closed, so they may download."""
    try:
        return pretrained.load(name)
    except depthjax.InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def backbone():
    return _downloaded("resnet18")


@pytest.fixture(scope="session")
def dinov2():
    return _downloaded("dinov2")


@pytest.fixture
def train(tmp_path):
    """Runs a config into the test's folder `out`."""
    return lambda config: depthjax.run(config, tmp_path / "out", report=False)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in the test's folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
