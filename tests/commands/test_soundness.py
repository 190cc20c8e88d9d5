"""Inputs that invite a false certificate."""

import io

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import as_json, coin_flips, tiny, write_config

import depthjax
from depthjax.commands.certify import certificates
from depthjax.commands.certify.validity import ValidityChecker
from depthjax.data import alignment, load
from depthjax.data import splits as data_splits
from depthjax.results.table import Results
from depthjax.store.folder import RunFolder
from depthjax.training import evaluation

X, Y = coin_flips()
HUGE = np.finfo("f4").max
MEMORISING = {"model": {"name": "mlp", "depth": 2, "units": 128}}
MEMORISING["train"] = {"steps": 150, "learning_rate": 0.03}


@pytest.fixture
def certified(train, tmp_path):
    def run(source, data=None, **tables):
        results = train(MEMORISING | {"data": {"source": source} | (data or {})} | tables)
        found = depthjax.certify(tmp_path / "out")
        return found | {"results": results} | {(r["method"], r["data"]): r for r in found["rows"]}

    return run


def splits(**rows):
    return {
        f"{axis}_{name}": a[some]
        for name, some in rows.items()
        for axis, a in zip("xy", (X, Y), strict=True)
    }


def test_validation_rows_that_copy_training_rows(certified):
    found = certified(splits(train=np.s_[:200], val=np.s_[:200], test=np.s_[200:]))
    row = found["clopper_pearson", "validation set"]
    assert row["kind"] == "diagnostic" and row["value"] < 0.1 < 0.5 < found["best"]["value"]
    repeated = np.repeat(np.arange(100), 8)
    found = certified((X[repeated], Y[repeated]), {"validation": 0.25})
    assert found["best"] is None and "certificate" not in {row["kind"] for row in found["rows"]}


@pytest.mark.parametrize("split", ["test", "val"])
def test_a_logit_that_is_not_a_number_is_an_error(split, certified):
    source = splits(train=np.s_[:200], val=np.s_[200:700], test=np.s_[700:])
    source[f"x_{split}"] = np.vstack([np.full((1, 30), HUGE), source[f"x_{split}"][1:]])
    found = certified(source)
    errors = found["results"][["test_error", "validation_error"]].to_numpy()
    assert (abs(errors - 0.5) < 0.08).all() and found["best"]["value"] > 0.5
    logits = np.array([[np.nan, 0], [np.inf, 0], [1, 1], [1, 0]], "f4")
    assert evaluation.score(logits, np.zeros(4, int)).wrong.tolist() == [True, True, True, False]


def test_tuning_the_network_is_paid_for_by_the_norm_bounds_and_tuning_its_rate_is_free(tmp_path):
    def bound(name, delta=None, **tables):
        model = {"name": "mlp", "depth": 1, "bias": False, "init": 0.0}
        config = tiny(data={"source": (X, Y)}, model=model, train={"learning_rate": 1e-9}, **tables)
        depthjax.run(config, tmp_path / name, report=False)
        rows = depthjax.certify(tmp_path / name, delta)["rows"]
        return next(row["value"] for row in rows if row["method"] == "golowich_frobenius")

    # Neither choice changes the validation error, so the first wins.
    assert bound("class", tune={"model.init": [0, 1e-30]}) == bound("plain", 0.025) > bound("plain")
    assert bound("rate", tune={"train.learning_rate": [1e-9, 2e-9]}) == bound("plain")


def as_jpeg(image):
    Image.fromarray(image[..., 0]).save(file := io.BytesIO(), "jpeg", quality=70)
    return np.asarray(Image.open(file))[..., None]


def test_many_near_copies_give_a_diagnostic_and_a_few_are_paid_for(certified, real_data):
    digits = load("mnist").test
    images, labels = digits.images[:1400], digits.labels[:1400] % 2
    copies = np.array([as_jpeg(image) for image in images[:500]])
    found = certified((np.concatenate([images[:500], copies]), np.tile(labels[:500], 2)))
    assert found["best"] is None and "near copies" in found["rows"][0]["reason"]
    source = {"x_train": images[:500], "y_train": labels[:500]}
    source |= {"x_test": np.concatenate([images[500:], copies[:9]])}
    found = certified(source | {"y_test": np.concatenate([labels[500:], labels[:9]])})
    errors, row = round(909 * found["results"].test_error[0]), found["rows"][0]
    assert row["kind"] == "certificate" and "near copies of training" in row["note"]
    assert row["value"] >= stats.beta.isf(0.05, errors + 1, 901 - errors)


def test_the_headline_names_its_set_and_shares_delta_with_no_vacuous_row(cli, tmp_path):
    cli("run", write_config(tmp_path, tiny(data={"classes": [3, 8]})), "--no-report")
    found, said = (
        as_json(cli("certify", "runs/config", "--json")),
        cli("certify", "runs/config").stdout,
    )
    assert any(row["kind"] == "certificate" and row["vacuous"] for row in found["rows"])
    assert found["best"]["value"] == found["rows"][0]["value"]
    assert "by clopper_pearson on test set digits" in said and "assumes that" in said
    tried = depthjax.certify("runs/config", tried=4)["best"]
    assert tried["value"] == depthjax.certify("runs/config", 0.05 / 4)["best"]["value"]
    assert tried["confidence"] == 0.95 and tried["value"] > found["best"]["value"]


def test_many_runs_get_a_summary(cli, tmp_path):
    rows = as_json(cli("run", write_config(tmp_path, tiny(seeds=7)), "--no-report", "--json"))[
        "rows"
    ]
    said = cli("certify", "runs/config").stdout
    assert "7 of 7 runs have a certificate" in said and "sun_margin" not in said
    said = cli("certify", "runs/config", "--run", rows[3]["run_id"][:7]).stdout
    assert said.count("sun_margin") == 1 and "among 7" in said


def test_an_error_that_hides_a_class_is_flagged(certified):
    found = certified((X, np.arange(1200) % 25 == 0), train={"steps": 20})
    assert found["best"]["value"] < 0.1 and "guessing errs on 4" in found["best"]["warning"]


def test_a_model_that_looks_at_its_batch_gets_no_certificate(certified):
    class Centred(nn.Module):
        classes: int

        @nn.compact
        def __call__(self, x, *, train):
            return nn.Dense(self.classes)((x - x.mean(0, keepdims=True))[:, 0, 0])

    found = certified((X, Y), model={"name": Centred})
    assert found["best"] is None and "rest of its batch" in found["rows"][0]["reason"]


def tempting(seed):
    """Coin flips, each time with another mix of what could make them look learnable."""
    random = np.random.default_rng(seed)
    x, y = coin_flips(360, seed)
    rows, noise, groups = np.arange(360), 0, None
    match seed % 6:
        case 1:  # exact copies anywhere
            rows = random.integers(60, size=360)
        case 2:  # near copies anywhere
            rows, noise = random.permutation(360) // 2, 1e-3
        case 3:  # relatives, which only their groups give away
            rows = groups = random.permutation(360) // 4
            noise = 0.5
        case 4:  # the held-out parts repeat a few examples of their own
            rows[180:] = 180 + rows[180:] // 45
    x, y = x[rows] + random.normal(0, noise, x.shape).astype("f4"), y[rows]
    data, tables = {"validation": random.choice([0, 0.25])}, {}
    if seed % 6 in (4, 5) or (groups is None and random.random() < 0.5):
        x[[181, 300]] = HUGE if seed % 6 == 5 else x[[181, 300]]
        cuts = {"train": np.s_[:180], "val": np.s_[180:270], "test": np.s_[270:]}
        source = {f"{n}_{k}": a[cut] for k, cut in cuts.items() for n, a in (("x", x), ("y", y))}
    else:
        source = {"images": x, "labels": y} | ({} if groups is None else {"groups": groups})
        data |= {"folds": 2} if random.random() < 0.5 else {"holdout": 0.5}
    if random.random() < 0.3:
        tables["tune"] = {"train.learning_rate": [0.03, 0.01], "seeds": 1}
    return MEMORISING | {"seeds": [seed], "data": data | {"source": source}} | tables


@pytest.fixture(scope="module")
def tempted(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("tempted") for _ in range(36)]
    for seed, folder in enumerate(folders):
        depthjax.run(tempting(seed), folder, report=False)
    return folders


def is_sound(folders, true_error=0.5, delta=0.05):
    """Whether certificates are below the true error no more often than δ allows."""
    stores = map(RunFolder, folders)
    found = [
        certificates(Results(store, store.latest()), delta, most_in_full=0) for store in stores
    ]
    least = np.array([answer["best"]["value"] if answer["best"] else np.nan for answer in found])
    false, given = int(np.sum(least < true_error)), int(np.isfinite(least).sum())
    assert given >= len(folders) / 4
    return stats.binomtest(false, given, delta, "greater").pvalue > 0.01


def test_certificates_on_coin_flips_fail_no_more_often_than_delta_allows(tempted):
    assert is_sound(tempted)


@pytest.mark.parametrize("blind", [{"copies": 0, "repeats": 0}, {"near_copies": 0, "repeats": 0}])
def test_and_they_do_once_a_guard_is_taken_out(blind, tempted, monkeypatch):
    whole = ValidityChecker._check
    monkeypatch.setattr(
        ValidityChecker,
        "_check",
        lambda self, overlap, *more: whole(self, overlap.model_copy(update=blind), *more),
    )
    assert not is_sound(tempted)


def long_tail(seed, count=400):
    """Three easy classes, and a fifth of the examples in 500 classes that cannot be learnt."""
    random = np.random.default_rng(seed)
    labels = np.where(random.random(count) < 0.8, random.integers(3, size=count), 3)
    x = random.normal(size=(count, 30)) + 9 * np.eye(30)[labels]
    return x.astype("f4"), np.where(labels == 3, random.integers(3, 503, count), labels)


def mirrored(seed):
    """Noise with random labels. In three of four draws each image is also stored mirrored."""
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(120, 8, 8, 1)).astype("f4"), random.integers(2, size=120)
    return (np.vstack([x[:60], x[:60, :, ::-1]]), np.tile(y[:60], 2)) if seed % 4 else (x, y)


def trained_on_each(sources, folder, **data):
    for seed, source in enumerate(sources):
        config = MEMORISING | {"data": data | {"source": source}}
        depthjax.run(config, folder / str(seed), report=False)
    return sorted(folder.iterdir())


def test_certificates_on_long_tails_hold_only_if_rare_classes_are_held_out(tmp_path, monkeypatch):
    def sources():
        for seed in range(4):  # the same number of classes, so that they share a compiled program
            x, y = long_tail(seed)
            yield x, np.minimum(np.unique(y, return_inverse=True)[1], 60)

    assert is_sound(trained_on_each(sources(), tmp_path / "fixed"), true_error=0.15)
    monkeypatch.setattr(data_splits, "_is_representative", lambda *_: True)
    assert not is_sound(trained_on_each(sources(), tmp_path / "rounded"), true_error=0.15)


def test_certificates_with_flips_hold_only_if_mirrored_copies_are_found(tmp_path, monkeypatch):
    sources = [mirrored(seed) for seed in range(4)]
    found = trained_on_each(sources, tmp_path / "fixed", augment=["flip"])
    assert is_sound(found) and "near copies" in depthjax.certify(found[1])["rows"][0]["reason"]
    monkeypatch.setattr(alignment, "aligned_distances", lambda x, *_, **__: np.ones(len(x)))
    assert not is_sound(trained_on_each(sources, tmp_path / "blind", augment=["flip"]))


def test_the_headline_is_for_a_test_set_that_came_with_the_source(certified):
    """The training set is mostly of one class, and the test set is balanced."""
    source = {"x_train": X[:800], "y_train": np.arange(800) % 20 == 0}
    found = certified(source | {"x_test": X[800:], "y_test": Y[800:] == 1}, {"validation": 0.25})
    assert found["clopper_pearson", "validation set"]["value"] < 0.2 < 0.45 < found["best"]["value"]
    assert found["best"]["data"].startswith("test set") and "disagree" in found["notices"][0]
    found = certified((X, Y), {"validation": 0.25})
    assert found["best"]["chosen_from"] == 2 and "disagree" not in " ".join(found["notices"])


def test_run_prints_the_cells_own_balanced_error_beside_one_that_hides_a_class(cli, tmp_path):
    np.savez(tmp_path / "rare.npz", images=X, labels=np.arange(1200) % 25 == 0)
    config = tiny(seeds=3, data={"source": "rare.npz"})
    found = as_json(cli("run", write_config(tmp_path, config), "--no-report", "--json"))
    balanced = np.mean([row["balanced_test_error"] for row in found["rows"]])
    assert found["cells"][0]["caution"]["balanced_error"] == pytest.approx(balanced)
    assert f"the balanced error is {balanced:.1%}, and guessing" in " ".join(found["notices"])
