"""An exported model runs with JAX alone."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from support import CONV, tiny

import depthjax
from depthjax.data import preprocess
from depthjax.experiment import exporting

ELSEWHERE = """
import sys, pathlib, jax, numpy as np
model = jax.export.deserialize(bytearray(pathlib.Path("model.jax").read_bytes()))
images, logits = np.load("images.npy"), np.load("logits.npy")
for count in (1, 7, len(images)):
    np.testing.assert_allclose(model.call(images[:count]), logits[:count], atol=1e-4)
assert not {"depthjax", "flax"} & sys.modules.keys()
"""


def test_it_gives_the_stored_logits_in_a_process_without_depthjax(train, tmp_path):
    data = {"preprocess": ["equalize", "standardize"], "validation": 0.1}
    (run_id,) = train(tiny(model=CONV, data=data)).run_id
    run = depthjax.load_run(tmp_path / "out", run_id)
    (tmp_path / "model.jax").write_bytes(run.export().serialize())
    np.save(tmp_path / "images.npy", run.data("validation").images)
    (stored,) = (tmp_path / "out").rglob("arrays.npz")
    np.save(tmp_path / "logits.npy", np.load(stored)["validation_logits"])
    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=tmp_path, check=True)


def test_a_tables_model_takes_encoded_rows_and_needs_no_data(train, tmp_path):
    table = pd.DataFrame({"x": np.linspace(0.1, 9, 60), "soil": ["clay", "sand", "silt"] * 20})
    table.assign(label=table.x > 4).to_csv(source := tmp_path / "table.csv", index=False)
    (run_id,) = train(tiny(data={"source": str(source)})).run_id
    source.unlink()
    run = depthjax.load_run(tmp_path / "out", run_id)
    rows = run.read(table).train.images
    np.testing.assert_allclose(run.export().call(rows), run.logits(table), atol=1e-5)


@pytest.mark.parametrize("levels", [1, 3, 256])
def test_its_equalisation_is_exactly_that_of_training(levels):
    images = np.random.default_rng(0).integers(levels, size=(200, 3, 5, 1), dtype=np.uint8)
    found = jax.jit(jax.vmap(exporting._equalized))(images)
    np.testing.assert_array_equal(found, preprocess.equalize(images))
