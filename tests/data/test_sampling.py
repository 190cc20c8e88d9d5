import numpy as np
import pytest
from PIL import Image

import depthjax
from depthjax.data.extraction import Extractor


def test_a_larger_sample_begins_with_the_smaller_one():
    whole = depthjax.data.load("digits")
    small = depthjax.data.load("digits", max_examples=50)
    large = depthjax.data.load("digits", max_examples={"train": 200})
    assert [len(s) for s in (small.train, small.test, large.train)] == [50, 50, 200]
    assert large.test.digest == whole.test.digest
    assert large.train.take(slice(50)).digest == small.train.digest
    assert "max_examples kept 200 of the 1,442 train examples" in large.notes
    with pytest.raises(depthjax.InputError, match="max_examples"):
        depthjax.data.load("digits", max_examples={"training": 5})


def test_only_the_sampled_files_go_through_the_extractor(tmp_path):
    for number in range(40):
        (tmp_path / "ab"[number // 20]).mkdir(exist_ok=True)
        Image.new("L", (4, 4), number).save(tmp_path / "ab"[number // 20] / f"{number}.png")
    seen = []
    counting = Extractor(str(tmp_path), lambda x: seen.append(len(x)) or x[:, 0, 0])
    found = depthjax.data.load(tmp_path, max_examples=10, through=counting).train
    assert sum(seen) == len(found) == 10 and set(found.labels) == {0, 1}
    np.testing.assert_array_equal(found.images.ravel() // 20, found.labels)
