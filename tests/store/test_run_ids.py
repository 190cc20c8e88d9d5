"""Run ids must never change, or users' folders are trained again."""

import json
from pathlib import Path

import pytest

from depthjax.config.loading import read_config
from depthjax.store.run_ids import digest, run_id

# Every config that version 0.2.0 shipped, with a digest of the ids that it gave on stand-in data.
RELEASED = json.loads(Path(__file__).with_name("released_configs.json").read_bytes())


@pytest.mark.parametrize("released", RELEASED, ids=[each["name"] for each in RELEASED])
def test_a_released_config_keeps_its_run_ids(released):
    cells = (
        cell for tried in read_config(released["config"]).candidates.values() for cell in tried
    )
    ids = sorted({run_id(cell.settings, {"data": ""}, 100, 0, None) for cell in cells})
    assert (len(ids), digest(ids)) == (released["count"], released["digest"])
