"""Curves during training, TensorBoard, and keeping the best step."""

import struct

import pandas as pd
import pytest
from support import tiny
from tensorboardX.proto.event_pb2 import Event

import depthjax
from depthjax.experiment import progress, recording

DATA = {"validation": 0.2}


def test_watching_changes_no_bit_and_ends_at_the_results(train, tmp_path, monkeypatch, capsys):
    def record(*given):
        early.append(pd.read_csv(tmp_path / "out" / "curves.csv"))
        return whole(*given)

    plain, early, whole = (
        depthjax.run(tiny(data=DATA), tmp_path / "plain", report=False),
        [],
        recording.record,
    )
    monkeypatch.setattr(recording, "record", record)
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    rows = train(tiny(data=DATA, train={"eval_every": 25}, compute={"tensorboard": True}))
    pd.testing.assert_frame_equal(rows, plain)
    runs = [depthjax.load_run(tmp_path / name, rows.run_id[0]) for name in ("plain", "out")]
    assert runs[0].record["sha256"] == runs[1].record["sha256"]
    curves = pd.read_csv(tmp_path / "out" / "curves.csv")
    assert list(curves) == ["run_id", "step", "split", "error", "loss"] and len(early[0]) >= 3
    assert curves.step.tolist() == [25] * 3 + [50] * 3 + [60] * 3
    last = curves[curves.step == 60].set_index("split")
    assert last.error.to_dict() == pytest.approx({s: rows[f"{s}_error"][0] for s in last.index})
    assert last.loss.test == pytest.approx(rows.test_loss[0])
    assert "step 25, loss " in (said := capsys.readouterr().err) and "validation error" in said

    (events,) = tmp_path.glob("out/tensorboard/*/events.*")
    content, points = events.read_bytes(), {}
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        points |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert points["error/test", 60] == pytest.approx(rows.test_error[0])


def test_tuning_trials_are_not_watched_on_the_test_set(train, tmp_path):
    rows = train(
        tiny(train={"eval_every": 30}, tune={"train.learning_rate": [0.01, 0.1], "seeds": 1})
    )
    curves = pd.read_csv(tmp_path / "out" / "curves.csv", dtype={"run_id": str})
    assert set(curves.run_id[curves.split == "test"]) == set(rows.run_id) < set(curves.run_id)


def test_the_best_step_is_kept_and_its_validation_set_is_then_used(train, tmp_path):
    data = DATA | {"size": 100, "label_noise": 0.4}
    rule = {"steps": 300, "learning_rate": 0.03, "eval_every": 20}
    (last,) = train(tiny(data=data, train=rule)).itertuples()
    (best,) = train(tiny(data=data, train=rule | {"keep": "best"})).itertuples()
    curve = pd.read_csv(tmp_path / "out" / "curves.csv").query("split == 'validation'")
    assert best.validation_error == pytest.approx(curve.error.min())
    assert best.validation_error < last.validation_error and best.run_id != last.run_id
    run = depthjax.load_run(tmp_path / "out", best.run_id)
    assert run.record["kept_step"] == curve.step[curve.error.idxmin()] < 300
    (row,) = (r for r in depthjax.certify(tmp_path / "out")["rows"] if "validation" in r["data"])
    assert row["kind"] == "diagnostic" and "best step" in row["reason"]
