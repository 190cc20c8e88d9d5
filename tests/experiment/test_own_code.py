"""Users' own models and losses: edited code never gets old results, nor old weights new code."""

import importlib
import os
import py_compile
import shutil

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from support import as_json, jobs_of, tiny, write_config

import depthjax
from depthjax.config import user_code
from depthjax.config.loading import read_config
from depthjax.data import load
from depthjax.experiment.plan import resolve

MODEL = """
import flax.linen as nn
import numpy as np

WIDTHS = [[4, 2], [4]]
STEPS = [nn.relu]
TABLE = np.zeros(5000, "f4")

class Net(nn.Module):
    classes: int

    def _width(self):
        return 12

    @property
    def _gain(self):
        return 1.5

    @nn.compact
    def __call__(self, images, *, train):
        from neighbour import OFFSET

        x = nn.Dropout(0.1, deterministic=not train)(images.reshape(len(images), -1))
        for step in STEPS:
            x = step(nn.Dense(self._width() + sum(WIDTHS[0]))(x))
        return self._gain * nn.Dense(self.classes)(x) + OFFSET + (x.mean() * 0 * TABLE).sum()

def make(classes):
    print("a user's print")
    return Net(classes)
"""


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "own_net.py").write_text(MODEL)
    (folder / "neighbour.py").write_text("OFFSET = 1\n")
    return write_config(folder, tiny(model={"name": "own_net:make"}))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_every_edit_that_matters_gives_a_new_id_and_no_other_does(project):
    def address():
        return resolve(read_config(project)).jobs[0].id

    code, ids = project.with_name("own_net.py"), [address()]
    for old, new in [
        ("return 12", "return 64"),
        ("return 1.5", "return 2.5"),
        ("[[4, 2], [4]]", "[[4], [2, 4]]"),
        ("[nn.relu]", "[nn.relu] * 2"),
        ("Dropout(0.1", "Dropout(0.2"),
        ('"f4")\n', '"f4")\nTABLE[2500] = 1\n'),
    ]:
        edit(code, old, new)
        ids.append(address())
    edit(project.with_name("neighbour.py"), "1", "2")
    ids.append(address())
    edit(code, "class Net", "# A comment.\nclass Net")
    assert address() == ids[-1] and len(set(ids)) == len(ids)


def test_a_module_that_the_user_imported_before_editing_it_is_read_again(tmp_path, monkeypatch):
    (code := tmp_path / "own_loss.py").write_text("def loss(z, y):\n    return 1 * z[:, 0]\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("own_loss").loss(np.ones((1, 1)), 0) == 1
    edit(code, "1 *", "20 *")
    assert user_code.resolve("own_loss:loss", tmp_path, "")(np.ones((1, 1)), 0) == 20


def test_a_module_edited_with_its_size_and_time_kept_is_not_read_from_bytecode(project):
    code, before = project.with_name("own_net.py"), jobs_of(project)[0].id
    stat = code.stat()
    py_compile.compile(code)
    edit(code, "return 12", "return 21")
    os.utime(code, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert jobs_of(project)[0].id != before


def test_a_loss_and_an_optimiser_are_addressed_by_what_they_do():
    def address(power=1.0, slope=1.0, rate=0.1):
        @jax.custom_jvp
        def bent(x):
            return x

        bent.defjvp(lambda x, dx: (x[0], slope * dx[0]))

        def loss(logits, labels, weights):
            return bent(depthjax.losses.cross_entropy(logits, labels)) * weights[labels]

        tables = {"loss": {"base": loss, "args": {"weights": jax.numpy.arange(10.0) ** power}}}
        return jobs_of(tiny(**tables, train={"optimizer": optax.sgd(rate)}))[0].id

    assert address() == address()
    assert len({address(), address(power=2.0), address(slope=2.0), address(rate=0.2)}) == 4


def test_a_moved_folder_predicts_as_it_did_whatever_became_of_the_code(project, cli, tmp_path):
    (row,) = as_json(cli("run", project, "--json", "--no-report"))["rows"]
    assert "your own module" in cli("certify", "runs/config").stdout
    edit(project.with_name("own_net.py"), "nn.relu", "nn.sigmoid")
    moved, test = shutil.move(tmp_path / "runs" / "config", tmp_path / "moved"), load("digits").test
    run = depthjax.load_run(moved, row["run_id"])
    assert (run.predict(test.images) != test.labels).mean() == row["test_error"] < 0.2
    (kept,) = moved.glob("configs/*/config.toml")
    assert as_json(cli("run", kept, "--out", moved, "--dry-run", "--json"))["done"] == 1
    shutil.rmtree(moved / "configs")
    with pytest.raises(depthjax.InputError, match="has changed since"):
        depthjax.load_run(moved, row["run_id"])


class Dropping(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, *, train):
        drop = nn.Dropout(0.1, rng_collection="drop_path", deterministic=not train)
        return nn.Dense(self.classes)(drop(images.reshape(len(images), -1)))


def test_a_module_gets_the_random_streams_that_it_asks_for(train):
    assert train(tiny(model={"name": Dropping})).test_error[0] < 0.15


class Stateful(nnx.Module):
    def __init__(self, classes, *, rngs, width=16):
        self.layers = nnx.List(
            [nnx.Linear(64, width, rngs=rngs), nnx.Linear(width, classes, rngs=rngs)]
        )
        self.norm = nnx.BatchNorm(width, momentum=0.8, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rng_collection="mine", rngs=rngs)

    def __call__(self, images, *, train):
        x = self.norm(
            self.layers[0](images.reshape(len(images), -1)), use_running_average=not train
        )
        return self.layers[1](self.drop(nnx.relu(x), deterministic=not train))


def test_an_nnx_module_trains_from_a_config_and_loads_again(train, tmp_path):
    (row,) = train(tiny(model={"name": Stateful, "args": {"width": 32}})).itertuples()
    run = depthjax.load_run(
        tmp_path / "out", row.run_id, module=lambda rngs: Stateful(10, rngs=rngs, width=32)
    )
    test = run.data("test")
    assert (run.predict(test.images) != test.labels).mean() == row.test_error < 0.1
    assert row.parameters == 65 * 32 + 2 * 32 + 33 * 10
    assert run.variables["batch_stats"]["norm"]["mean"].any()
    assert not run.initial_variables["batch_stats"]["norm"]["mean"].any()
    inputs = run.inputs(test.images[:2])
    np.testing.assert_allclose(
        run.module.apply(run.variables, inputs, train=False), run.logits(test.images[:2]), atol=1e-5
    )
