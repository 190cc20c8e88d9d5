"""The scripts that turn the face sets' own files into tables."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import ROOT

from depthjax.data import load


@pytest.fixture
def convert(tmp_path):
    def run(script, *arguments):
        path = ROOT / "experiments" / "faces" / f"{script}.py"
        subprocess.run([sys.executable, path, *arguments], check=True, cwd=tmp_path)
        return tmp_path / "tables" / "out.csv"

    return run


def photograph(path, face=(0, 0, 1, 1)):
    path.parent.mkdir(exist_ok=True, parents=True)
    image = Image.new("L", (200, 200))
    image.paste(255, face)
    image.save(path)


def test_lfw_with_befit_folds(convert, tmp_path):
    for name in ("A_B/A_B_0001.jpg", "C_D/C_D_0001.jpg"):
        photograph(tmp_path / "lfw" / name)
    (tmp_path / "folds.txt").write_text("A_B_0001.jpg\t0\tM\r\n\r\nC_D_0001\t1\tF\r\n")
    found = load(
        convert("lfw", "lfw", "tables/out.csv", "--befit", "folds.txt"), label="gender"
    ).train
    assert (found.labels.tolist(), found.folds.tolist(), found.groups.tolist()) == (
        [1, 0],
        [0, 1],
        ["A_B", "C_D"],
    )


def test_groups_crops_from_the_eyes(convert, tmp_path):
    photograph(tmp_path / "Fam2a" / "one.png", (74, 62, 126, 114))
    (tmp_path / "Fam2a" / "PersonData.txt").write_text(
        "one.png\n90\t80\t110\t80\t28\t1\ngone.jpg\n1\t1\t9\t1\t5\t2\n"
    )
    found = load(convert("groups", ".", "tables/out.csv"), label="gender")
    assert (
        found.classes == ("F",)
        and found.train.images.shape == (1, 52, 52, 1)
        and found.train.images.all()
    )


def test_the_real_annotations(convert, tmp_path, real_data):
    lfw, notes = real_data / "lfw", real_data / "annotations"
    lists = "--male", lfw / "male_names.txt", "--female", lfw / "female_names.txt"
    rows = convert("lfw", lfw / "lfw", "tables/out.csv", *lists).read_text().splitlines()
    given = (lfw / "labels.csv").read_text().splitlines()
    assert sorted(row.split(",")[1:] for row in rows) == sorted(row.split(",")[1:] for row in given)

    for line in (notes / "facelabels.txt").read_text().splitlines():
        if "\tgender\t" in line:
            (tmp_path / f"{line.split()[0]}.jpg").touch()
    rows = convert("facetracer", notes, ".", "tables/out.csv").read_text().splitlines()[1:]
    assert np.unique_counts([row.split(",")[1] for row in rows]).counts.tolist() == [200, 200]

    lines = (notes / "PersonData.txt").read_text().splitlines()
    (tmp_path / "PersonData.txt").write_text("\n".join(lines))
    names = [(tmp_path / line.strip()).touch() for line in lines if "jpg" in line]
    assert len(convert("groups", ".", "tables/out.csv").read_text().splitlines()) == 1 + len(
        lines
    ) - len(names)
