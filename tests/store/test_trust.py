"""Nothing that a run folder names is imported, unless this user has run it or says so."""

import importlib.util
import py_compile
import shutil

import pytest
from support import tiny, write_config

import depthjax
from depthjax.store import files

MODEL = """
import pathlib
import flax.linen as nn

pathlib.Path("imported").touch()

class Net(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, *, train):
        return nn.Dense(self.classes)(images.reshape(len(images), -1))
"""


@pytest.fixture
def project(cli, tmp_path):
    """The id of a run of the user's own model, in the folder `out`."""
    (folder := tmp_path / "project").mkdir()
    (folder / "trusted_net.py").write_text(MODEL)
    config = tiny(model={"name": "trusted_net:Net"}, data={"validation": 0.1})
    cli("run", write_config(folder, config), "--out", "out", "--no-report")
    (tmp_path / "imported").unlink()
    return depthjax.load_results("out").run_id[0]


def be_a_colleague(monkeypatch, tmp_path):
    monkeypatch.setenv("DEPTHJAX_STATE", str(tmp_path / "another user"))


def edit_record(tmp_path, **model):
    (path,) = tmp_path.glob("out/runs/*/record.json")
    record = files.read_json(path)
    record["settings"]["model"] |= model
    path.write_text(files.sealed(record))


def test_a_colleague_needs_the_flag_for_every_command(project, cli, tmp_path, monkeypatch):
    be_a_colleague(monkeypatch, tmp_path)
    commands = [("predict", "out", "digits"), ("measure", "out", "--only", "distance")]
    for command in commands:
        assert "--trust-code" in cli(*command, status=2).stderr
    calls = [(depthjax.load_run, project), (depthjax.predict, "digits"), (depthjax.measure, None)]
    for function, argument in calls:
        with pytest.raises(depthjax.InputError, match="trust_code=True"):
            function("out", argument)
    cli("certify", "out")
    cli("report", "out", "--examples")
    assert not (tmp_path / "imported").exists()
    for command in commands:
        cli(*command, "--trust-code")
    assert (tmp_path / "imported").exists()
    assert depthjax.load_run("out", project, trust_code=True).classes[3] == "3"


def test_ones_own_folder_needs_no_flag_after_it_has_moved(project, tmp_path):
    shutil.rmtree(tmp_path / "project")
    trained = depthjax.load_run(shutil.move("out", "elsewhere"), project)
    test = trained.data("test")
    assert (trained.predict(test.images) == test.labels).mean() > 0.8


@pytest.mark.parametrize("change", ["edited", "added", "function", "arguments"])
def test_a_folder_that_comes_back_changed_is_refused(project, tmp_path, change):
    (copy,) = tmp_path.glob("out/configs/*")
    if change == "edited":
        (copy / "trusted_net.py").write_text(MODEL + "# edited")
    elif change == "added":
        (copy / "flax.py").write_text(MODEL)
    elif change == "function":
        edit_record(tmp_path, name="os:mkdir")
    else:
        edit_record(tmp_path, args={"name": "other"})
    with pytest.raises(depthjax.InputError, match="--trust-code"):
        depthjax.load_run("out", project)
    assert not (tmp_path / "imported").exists()


def test_bytecode_in_a_folder_is_never_run(project, tmp_path):
    (source,) = tmp_path.glob("out/configs/*/trusted_net.py")
    (other := tmp_path / "other.py").write_text("raise SystemExit('bytecode ran')")
    cached = source.parent / "__pycache__" / importlib.util.cache_from_source(source).split("/")[-1]
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    for place in (cached, importlib.util.cache_from_source(source)):
        py_compile.compile(other, place, invalidation_mode=unchecked)
    assert depthjax.load_run("out", project).classes[3] == "3"


def test_a_colleagues_style_file_is_not_read_unasked(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.mplstyle").write_text("font.size: 9")
    config = write_config(tmp_path, tiny(report={"style": "mine.mplstyle"}))
    assert "--trust-code" not in cli("run", config, "--out", "out").stdout
    be_a_colleague(monkeypatch, tmp_path)
    assert "--trust-code" in cli("report", "out").stdout
    assert "--trust-code" not in cli("report", "out", "--trust-code").stdout
