import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from support import jobs_of, tiny

from depthjax import InputError
from depthjax.data import load, preprocess, splits
from depthjax.data.dataset import Split


def people(seed):
    random = np.random.default_rng(seed)
    groups = random.zipf(1.3, 400) % 90
    return {"images": random.random((400, 3)), "labels": groups % 3 == 0, "groups": groups}


def runs(source, **data):
    return jobs_of(tiny(data={"source": source} | data))


@settings(max_examples=10)
@for_all(st.integers(0, 999), st.sampled_from([None, 2, 5]))
def test_no_group_or_example_crosses(seed, folds):
    source, tested = people(seed), []
    for run in runs(source, folds=folds, validation=0.2):
        parts = run.subset, run.splits.validation, run.splits.tests["arrays"]
        assert sorted(np.concatenate([part.rows for part in parts])) == list(range(400))
        groups = [set(source["groups"][part.rows]) for part in parts]
        assert sum(map(len, groups)) == len(set.union(*groups))
        tested += list(parts[2].rows)
    assert len(set(tested)) == len(tested) and (not folds or len(tested) == 400)


def test_a_group_in_two_given_folds_is_refused():
    with pytest.raises(InputError, match="lies in two"):
        runs(people(0) | {"folds": np.arange(400) % 2}, folds=2)


def test_subsets_are_nested_balanced_and_capped():
    small, large = (runs(people(0), size=size, balance=True)[0].subset for size in (20, 60))
    assert set(small.rows) < set(large.rows) and np.bincount(large.labels).tolist() == [30, 30]
    assert np.unique_counts(load(people(0), max_per_group=2).train.groups).counts.max() == 2


@for_all(st.integers(1, 30), st.integers(1, 20), st.integers(1, 9))
def test_batches_do_not_depend_on_where_training_paused(size, batch, pause):
    def batches(start, stop):
        return splits.batch_indices(np.arange(size), 0, batch, start, stop).ravel()

    whole = batches(0, 30)
    assert sorted(whole[:size]) == list(range(size))
    assert [*batches(0, pause), *batches(pause, 30)] == list(whole)


def test_preprocessing_is_fitted_on_the_subset_in_two_passes():
    values = np.array([4096, 4097, 4098, -9], np.float32).reshape(4, 1, 1, 1)
    scaling = preprocess.fit(values, np.arange(3), ["standardize"], 1.0)
    found = ((values - scaling.offset) * scaling.factor).ravel()[:3]
    np.testing.assert_allclose(found, [-1.2247, 0, 1.2247], atol=1e-4)
    dim = np.array([10, 11, 12, 40], np.uint8).reshape(1, 2, 2, 1)
    assert preprocess.equalize(dim).ravel().tolist() == [0, 85, 170, 255]


def test_label_noise_moves_its_share_of_each_seeds_training_labels_and_no_others():
    data = {"label_noise": 0.2, "validation": 0.1, "size": 1000}
    moved = []
    for job in jobs_of(tiny(seeds=2, data=data)):
        true = job.subset.device_data.split.labels
        moved.append(set(job.subset.rows[job.subset.labels != true[job.subset.rows]]))
        assert (job.splits.validation.labels == true[job.splits.validation.rows]).all()
    assert list(map(len, moved)) == [200, 200] and len(moved[0] & moved[1]) < 60


def test_examples_held_out_by_content_stay_so_when_data_is_added():
    source = people(0)

    def held(rows):
        (job,) = runs((source["images"][rows], source["labels"][rows]), hold_by="content")
        return set(rows[job.splits.test.rows])

    before, after = held(np.arange(300)), held(np.arange(400)[::-1])
    assert 40 < len(before) < 80 and before == {row for row in after if row < 300}


def held_out(labels, groups=None, fraction=0.2, **options):
    split = Split(np.zeros((len(labels), 1, 1, 1)), labels, groups)
    return splits.hold_out(split, np.arange(len(labels)), fraction, **options)[1]


@pytest.mark.parametrize("counts", [[1, 99], [2, 2, 96], [1] * 9 + [2, 3, 7, 8, 80], [2] * 40])
def test_every_example_has_the_same_chance_of_being_held_out(counts):
    random, labels = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    orders = [random.permutation(labels) for _ in range(400)]
    held = np.concatenate([order[held_out(order)] for order in orders])
    np.testing.assert_allclose(np.bincount(held) / counts / 400, 0.2, atol=0.06)


def test_a_large_group_has_the_same_chance_as_a_small_one():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(21), [100] + [5] * 20)
    draws = (random.integers(2, size=21)[groups] for _ in range(300))
    assert 0.13 < np.mean([0 in held_out(labels, groups) for labels in draws]) < 0.27


def test_common_classes_keep_their_rounded_shares():
    labels = load("digits").train.labels
    assert held_out(labels).tolist() == held_out(labels, equal_chance=False).tolist()
    assert np.bincount(labels[held_out(labels)]).min() == 28
