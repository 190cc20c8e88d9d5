"""Run folders: the user's own files, damage, and what a folder keeps."""

import errno
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from support import as_json, in_process, tiny, write_config

import depthjax
from depthjax.commands import run_divergences
from depthjax.data import load
from depthjax.store import files
from depthjax.store.folder import RunFolder
from depthjax.store.records import Failure


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "names",
    [
        ["results.csv"],
        ["figures/errors.png", "tables/results.tex"],
        ["manifest.json", "runs/first/log.txt", "results.csv"],
    ],
)
def test_another_programs_files_are_not_overwritten(names, cli, tmp_path):
    for name in names:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text('{"format": 1}')
    before = contents(tmp_path / "out")
    said = cli("run", write_config(tmp_path, tiny()), "--out", "out", status=2).stderr
    assert "did not write" in said and contents(tmp_path / "out") == before


def test_an_edited_table_is_kept_under_another_name(train, tmp_path):
    train(tiny())
    edited = (path := tmp_path / "out" / "results.csv").read_text() + "my own notes\n"
    path.write_text(edited)
    train(tiny())
    (kept,) = tmp_path.glob("out/results.changed-*.csv")
    assert kept.read_text() == edited and "notes" not in path.read_text()


def test_a_folder_copied_without_its_hidden_files_is_still_ours(tmp_path):
    depthjax.run(tiny(), tmp_path / "first", report=False)
    RunFolder(tmp_path / "first").outputs.write({"figures/errors.png": "old"}, "report")
    copy = shutil.copytree(
        tmp_path / "first", tmp_path / "copy", ignore=shutil.ignore_patterns(".*")
    )
    depthjax.run(tiny(), copy, report=False)
    assert not list(copy.rglob("*.changed-*"))
    RunFolder(copy).outputs.write({"figures/errors.png": "new"}, "report")
    assert sorted(path.read_text() for path in copy.glob("figures/*")) == ["new", "old"]


def test_a_newer_format_is_refused_by_name(cli, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "manifest.json").write_text(json.dumps({"format": 99}))
    for arguments in (["report"], ["certify"], ["run", write_config(tmp_path, tiny()), "--out"]):
        assert "format 99" in cli(*arguments, "new", status=2).stderr
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["manifest.json"]


def test_two_configs_on_one_folder_each_get_their_own_rows(tmp_path, monkeypatch):
    def measure(*given):
        whole(*given)
        together.wait(60)

    def run(steps):
        found[steps] = depthjax.run(tiny(train={"steps": steps}), tmp_path, report=False)

    found, together, whole = {}, threading.Barrier(2), run_divergences.measure
    monkeypatch.setattr(run_divergences, "measure", measure)
    (other := threading.Thread(target=run, args=[10])).start()
    run(100)
    other.join()
    assert {steps: list(rows.steps) for steps, rows in found.items()} == {10: [10], 100: [100]}


@for_all(st.integers(0, 999), st.integers(0, 7))
def test_no_flipped_bit_changes_a_stored_value_unnoticed(tmp_path_factory, place, bit):
    value, path = Failure(message="355", traceback=""), tmp_path_factory.getbasetemp() / "a.json"
    content = bytearray(files.sealed(value).encode())
    content[place % len(content)] ^= 1 << bit
    path.write_bytes(content)
    try:
        assert files.read(path, Failure) == value
    except files.DamagedError as error:
        assert "a.json is damaged" in str(error)


@pytest.mark.parametrize(
    "name",
    [
        "runs/*/record.json",
        "runs/*/test-*",
        "runs/*/arrays.npz",
        "runs/*/curves.json",
        "runs/*/audit.json",
        "manifest.json",
    ],
)
def test_damage_is_named_spares_the_other_runs_and_is_repaired(name, cli, train, tmp_path, capsys):
    config = tiny(seeds=2, train={"eval_every": 30})
    before, curves = train(config), (tmp_path / "out" / "curves.csv").read_text()
    path = min(tmp_path.glob(f"out/{name}"))
    path.write_bytes(path.read_bytes()[:-20])
    if name != "manifest.json":
        found = depthjax.certify(tmp_path / "out")
        assert found["best"] and (path.name in json.dumps(found) or "curves" in name)
    capsys.readouterr()
    pd.testing.assert_frame_equal(train(config), before)
    assert f"{path} " in capsys.readouterr().err
    assert (tmp_path / "out" / "curves.csv").read_text() == curves
    assert not depthjax.certify(tmp_path / "out")["notices"]


def test_a_lock_that_cannot_be_deleted_fails_no_run(train, monkeypatch):
    def unlink(path, missing_ok=False):
        if path.name == "lock":
            raise PermissionError(13, "The file is in use", os.fspath(path))
        whole(path, missing_ok)

    whole = Path.unlink
    monkeypatch.setattr(Path, "unlink", unlink)
    assert list(train(tiny()).status) == ["ok"]


def test_a_file_system_without_locks_is_an_error_and_not_an_endless_wait(train, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with pytest.raises(OSError, match="No locks available"):
        train(tiny())


def test_a_terminal_without_greek_letters_crashes_nothing(train, tmp_path):
    train(tiny(seeds=2))
    done = in_process("certify", tmp_path / "out", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and "after splitting" in done.stdout, done.stderr


def test_the_folder_keeps_each_config_as_a_file_that_run_accepts(cli, tmp_path):
    digits = load("digits").train
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data" / "some.npz", images=digits.images, labels=digits.labels)
    cases = [{"name": "a b", "loss": {"penalty": "margin"}}, {"train.steps": 30}]
    path = write_config(tmp_path, tiny(data={"source": "data/some.npz"}, cases=cases))
    for seeds in (1, 2):
        cli("run", path, "--out", "out", "--no-report", "--set", f"seeds={seeds}")
    plans = [
        as_json(cli("run", kept, "--out", "out", "--dry-run", "--json"))
        for kept in tmp_path.glob("out/configs/*/config.toml")
    ]
    assert sorted((plan["runs"], plan["done"]) for plan in plans) == [(2, 2), (4, 4)]
