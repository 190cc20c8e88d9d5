import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.spatial.distance import cdist
from support import as_json

from depthjax.commands import divergence
from depthjax.divergence import knn_kl
from depthjax.nn.pretrained import resnet18

KS = (1, 2, 10)


def by_brute_force(x, y):
    x, y = (points.reshape(len(points), -1).astype(float) for points in (x, y))
    within, across = np.sort(cdist(x, x))[:, KS], np.sort(cdist(x, y))[:, np.array(KS) - 1]
    return x.shape[1] * np.log(across / within).mean(0) + np.log(len(y) / (len(x) - 1))


def test_two_gaussians():
    x, y = np.random.default_rng(0).normal(size=(2, 5000, 2))
    exact = 2 * np.log(1.5) + (2 + 2) / (2 * 1.5**2) - 1
    np.testing.assert_allclose(knn_kl(x, 1.5 * y + 1, (1, 5)), exact, 0.1)


@pytest.mark.parametrize("place", ["origin", "far", "two far clusters", "far apart"])
def test_float32_matches_brute_force_across_tiles(place):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(1301, 12)), random.normal(0.5, size=(1027, 12))
    for points in (x, y)[place == "far apart" :]:
        points[:: 2 if place == "two far clusters" else 1] += 1e4 * (place != "origin")
    x, y = x.astype(np.float32), y.astype(np.float32)
    np.testing.assert_allclose(knn_kl(x, y, KS), by_brute_force(x, y), 1e-5, 1e-4)


def test_bytes_do_not_wrap_round():
    x, y = np.random.default_rng(2).integers(0, 256, (2, 60, 8, 8, 3), np.uint8)
    np.testing.assert_allclose(knn_kl(x, y, KS), by_brute_force(x, y), atol=1e-3)


def test_duplicates_give_nan_and_negative_values_stay():
    np.testing.assert_allclose(knn_kl([0, 0, 3], [1, 5], (1, 2)), [np.nan, 0.205395], 1e-5)
    assert np.isnan(knn_kl([0, 4], [0, 4])) and np.isnan(knn_kl([0.0, 4], [1, np.nan]))
    assert knn_kl([0, 4], [1, 3]) == pytest.approx(-0.693147)


@pytest.mark.parametrize(
    ("shape", "k"), [((4, 2), 0), ((4, 2), 4), ((4, 2), 1.5), ((4, 2), ()), ((4, 3), 1)]
)
def test_wrong_arguments(shape, k):
    with pytest.raises(ValueError, match=r"k is|k must|one shape"):
        knn_kl(np.ones((4, 2)), np.ones(shape), k)


def test_vmap_and_gradients_in_both_samples(x64):
    x, y = np.random.default_rng(3).normal(size=(2, 2, 14, 6))
    batched = jax.jit(jax.vmap(lambda x, y: knn_kl(x, y, KS)))
    np.testing.assert_allclose(batched(x, y)[1], by_brute_force(x[1], y[1]), 1e-9)
    check_grads(batched, (x, y), order=1, modes=["rev"], eps=1e-6)


def test_the_command_counts_duplicates_and_tells_sets_apart(cli, tmp_path):
    images = np.random.default_rng(0).integers(0, 200, (130, 6, 6), np.uint8)
    images[1], images[70] = images[0], images[5]
    images[71:] += 50
    for name, part in (("a", images[:70]), ("b", images[70:])):
        np.savez(tmp_path / name, images=part, labels=np.arange(len(part)) % 2)
    found = as_json(cli("divergence", "a.npz", "b.npz", "--json"))
    assert found["duplicates"] == {"a": 1, "b": 0, "shared": 1} and found["k"] == [*range(1, 11)]
    assert min(found["kl"]["a_to_b"]["mean"]) > max(found["kl"]["a_to_a"]["mean"])
    assert 1 < found["tau"]["lower"] < 2
    assert "--match" in cli("divergence", "a.npz", "digits", status=2).stderr
    assert "τ ≥ 0.000" in cli("divergence", "digits", "digits", "--size", 29).stdout


def test_the_tree_agrees_with_brute_force():
    x, y = np.random.default_rng(0).normal(size=(2, 200, 1, 1, 3))
    np.testing.assert_allclose(divergence._kl_by_tree(x, y[:150], KS), by_brute_force(x, y[:150]))


@pytest.mark.parametrize("order", [("a.npy", "b.npy"), ("b.npy", "a.npy")])
def test_two_scales_of_one_distribution_are_not_apart(cli, tmp_path, order):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 600, 3, 2))
    np.save(tmp_path / "a.npy", a.astype(np.uint8))
    np.save(tmp_path / "b.npy", b + 0.5 * (np.arange(b.size) == 0).reshape(b.shape))
    found = as_json(cli("divergence", *order, "--json"))
    assert abs(found["kl"]["a_to_b"]["mean"][0]) < 0.3 and found["tau"]["lower"] == 0


def test_data_options_apply_to_both_sets(cli):
    sets = "divergence", "digits", "digits", "--json", "--set"
    found = as_json(
        cli(*sets, "data.crop=[2,2,6,4]", "--set", "data.classes=[1]", "--set", "data.folds=2")
    )
    assert found["shape"] == [2, 4, 1] and found["size"] < 40 and "data.folds" in found["notes"][0]
    assert "'crop'" in cli(*sets, "data.corp=1", status=2).stderr
    assert "train.steps" in cli(*sets, "train.steps=1", status=2).stderr


def test_features_stand_in_for_pixels(cli, monkeypatch):
    class Rows:
        name, network = "the means of rows", resnet18.PUBLICATION

        def __call__(self, images):
            return images.mean((2, 3))

    monkeypatch.setattr("depthjax.nn.pretrained.load", lambda name, weights: Rows())
    options = "--set", "data.features=resnet18", "--image-size", 5, "--size", 50, "--json"
    assert as_json(cli("divergence", "digits", "digits", *options))["shape"] == [1, 1, 5]


def test_unlabelled_tables_and_copies(cli, tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 300, 2))
    (tmp_path / "a.csv").write_text("u,v,label\n" + "".join(f"{u},{v},0\n" for u, v in a))
    rows = "".join(f"{v};{u + 3}\n" for u, v in b)
    for count, kind in ((1, "bound"), (3, "diagnostic")):
        (tmp_path / "b.csv").write_text("V;U\n" + rows * count)
        tau = as_json(cli("divergence", "a.csv", "b.csv", "--json"))["tau"]
        assert 1 < tau["lower"] < 1.74 and tau["kind"] == kind


def test_mnist_against_usps(cli, real_data):
    usps = real_data / "usps" / "usps.npz"
    found = as_json(cli("divergence", usps, "mnist", "--match", "--size", 200, "--json"))
    assert found["kl"]["a_to_b"]["mean"][0] > 50 > abs(found["kl"]["a_to_a"]["mean"][0])
