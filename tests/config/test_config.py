import numpy as np
import optax
import pytest
from support import as_json, jobs_of, tiny, write_config

from depthjax import InputError
from depthjax.config.loading import parse_overrides, read_config

SWEPT = "train.steps", "train.batch_size", "model.units", "loss.weight"
MISTAKES = [
    (tiny(train={"learning_rte": 0.1}), "train.learning_rte.*'learning_rate'"),
    (tiny(learning_rate=0.1), "learning_rate.*'train.learning_rate'"),
    (tiny(train={"gamma": 0.1}), "train.gamma.*'train.rate_factor'"),
    (tiny(tune={"trails": 8}), r"tune.trails.*\[tune\] takes tune.trials"),
    (tiny(sweep={"learning_rate": [1]}), "'sweep.train.learning_rate'"),
    (tiny(data={"folds": 2}, sweep={"data.holdout": [0.1, 0.2]}), "holdout has no effect"),
    (tiny(trian={}), "trian.*'train'"),
    (tiny(train={"steps": "many"}), "train.steps is 'many'"),
    (tiny(train={"steps": True}), "train.steps"),
    (tiny(train={"learning_rate": float("nan")}), "train.learning_rate"),
    (tiny(loss={"penalty": "margn"}), "loss.penalty.*Did you mean 'margin'"),
    (tiny(sweep={"loss.weight": [1, 2, -1]}), "loss.weight is -1"),
    (tiny(sweep={"model.dept": [1]}), "model.dept.*'depth'"),
    (tiny(sweep={"model.depth": 3}), "must be a list"),
    (tiny(tune={"train.learning_rate": [0.1, 0]}), "train.learning_rate is 0"),
    (tiny(cases=[{"train.step": 1}]), "train.step.*'steps'"),
    (tiny(seeds=[1, 1]), "twice"),
    (tiny(model={"name": "lennet"}), "'lenet'"),
    (tiny(model={"name": "lenet", "depth": 3}), "model.depth does not apply"),
    (tiny(model={"name": "lenet"}), r"layer 3 \(conv2\) receives 2×2×20"),
    (
        tiny(model={"name": "custom", "layers": [{"type": "conv", "size": 3}]}),
        r"layers\[1\].features",
    ),
    (tiny(model={"name": "absent:make"}), "cannot import absent"),
    (
        tiny(
            model={"name": "custom", "layers": [{"type": "lcn", "window": 3}]},
            loss={"rademacher": 1},
        ),
        "loss.rademacher.*LCN",
    ),
    (tiny(data={"size": 5000}), "data.size asks for 5,000 examples, but there are 1,442"),
    (tiny(data={"size": 5, "beta": 2}), "not both"),
    (tiny(data={"source": "digts"}), "'digits'"),
    (tiny(data={"test_on": ["absent.npz"]}), "data.test_on.*absent.npz"),
    (tiny(data={"source": "$UNSET_NAME/x.npz"}), "UNSET_NAME"),
    (tiny(compute={"memory_gb": 0.0002}), "One seed needs"),
    (tiny(train={"pac_bayes": {"prior_fraction": 0.999}}), "needs 8"),
    (tiny(train={"epochs": 2}), "steps or train.epochs, not both"),
    (tiny(train={"keep": "best"}), "needs validation examples"),
    (tiny(loss={"base": "a:b", "label_smoothing": 0.1}), "applies to cross-entropy"),
    (tiny(cases=[{"tune.seeds": 3}]), "not tune.seeds"),
    (tiny(cases=[{"loss.weight": 1, "tune.loss.weight": [1]}]), "more than one"),
    (tiny(data={"preprocess": "center"}, train={"pick_to_learn": {}}), "center is fitted"),
    (tiny(train={"pick_to_learn": {}, "stop_at_error": 0.1}), "fixed in advance"),
    (tiny(model={"name": "resnet", "depth": 8}, train={"pac_bayes": {}}), "batch norm"),
    (tiny(seeds=20261226), r"seeds is 20,261,226, over the limit.*\[20261226\]"),
    (tiny(seeds=range(10**9)), "seeds.*over the limit"),
    (tiny(seeds=5000, data={"folds": 50}), "count of runs"),
    (tiny(sweep=dict.fromkeys(SWEPT, range(1, 101))), r"\[sweep\].*100,000,000"),
    (tiny(tune=dict.fromkeys(SWEPT, range(1, 101))), r"\[tune\].*100,000,000"),
    (tiny(sweep={"train.steps": range(1, 10**9)}), "train.steps.*over the limit"),
    (tiny(model={"name": "lcn", "depth": 100_000}), "model.depth is 100,000"),
    (tiny(model={"name": "lcn", "width": 1e30}), "model.width"),
    (tiny(model={"units": 2 * 10**9}), "One seed needs"),
    (tiny(compute={"seeds_per_device": 10**9}), "compute.seeds_per_device"),
    (tiny(compute={"seeds_per_device": 9999, "memory_gb": 0.1}), "compute.seeds_per_device"),
    (tiny(data={"beta": 1e308}), "data.beta"),
    (tiny(train={"learning_rate": 1e300}), "train.learning_rate"),
    (tiny(tune={"seeds": 10**9, "loss.weight": [1]}), "tune.seeds"),
    (tiny(data={"source": (np.full((9, 2), 1e300), np.arange(9) % 2)}), "too large for float32"),
    (tiny(data={"source": (np.eye(20), np.arange(20))}), "sees none of the classes"),
    ({"model": {"name": "mlp"}}, "data.source is required"),
]


@pytest.mark.parametrize(("config", "message"), MISTAKES)
def test_a_mistake_is_named_before_anything_is_written(config, message, train, tmp_path):
    with pytest.raises(InputError, match=message):
        train(config)
    assert not (tmp_path / "out").exists()


def test_the_command_exits_2_with_one_line(cli, tmp_path):
    path = write_config(tmp_path, tiny())
    (tmp_path / "broken.toml").write_text("[data]\nsource = digits\n")
    for arguments, words in [
        (["absent.toml"], "absent.toml"),
        (["broken.toml"], "line 2"),
        ([path, "--set", "train.stepz=1"], "'steps'"),
        ([path, "--set", "train.steps"], "KEY=VALUE"),
        ([path, "--shard", "3/2"], "--shard"),
        ([path, "--out", path], "is a file"),
    ]:
        result = cli("run", *arguments, "--json", status=2)
        assert words in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_a_config_as_people_type_it(tmp_path):
    path = tmp_path / "typed.toml"
    text = '[Data]\r\nSource = "digits"\r\n[model]\r\nname = "MLP"\r\n'
    text += "[train]\r\nlearning-rate = 1\r\nsteps = 1e3\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    clean = {
        "data.source": "digits",
        "model.name": "mlp",
        "train": {"learning_rate": 1.0, "steps": 1000},
    }
    assert read_config(path).cells[0].settings == read_config(clean).cells[0].settings


def test_set_replaces_a_swept_key():
    overrides = parse_overrides(["loss.penalty=margin", "data.augment=[flip, shift]", "seeds=[4]"])
    config = read_config(tiny(sweep={"loss.penalty": ["none", "pairwise"]}), overrides)
    (cell,) = config.cells
    assert (cell.settings.loss.penalty, cell.settings.data.augment) == ("margin", ["flip", "shift"])
    assert config.setup.seeds == [4]


def test_a_dry_run_merges_equivalent_cells_and_lists_skipped_ones(cli, tmp_path):
    sweep = {"loss.penalty": ["none", "margin"], "loss.weight": [1, 2, 3]}
    config = tiny(seeds=2, sweep=sweep, cases=[{"data.beta": 10}, {"data.beta": 100}])
    plan = as_json(cli("run", write_config(tmp_path, config), "--dry-run", "--json"))
    assert (len(plan["cells"]), plan["runs"], len(plan["skipped"])) == (4, 8, 4)
    assert (plan["cells"][0]["parameters"], plan["cells"][0]["train_size"]) == (1210, 160)
    assert "Runs: 8" in cli("run", "config.toml", "--dry-run").stdout
    assert not (tmp_path / "runs").exists()


def test_only_what_determines_a_run_is_in_its_address():
    def address(**tables):
        return jobs_of(tiny(**tables))[0].id

    assert address() == "c8a3007213259234"  # if this changes, users' folders train again
    assert address(data={"test_on": ["digits"], "size": 1442}, compute={"workers": 1}) == address()
    assert address(train={"batch_size": 64}, loss={"weight": 5}) == address()
    others = [
        {"seeds": [1]},
        {"data": {"size": 99}},
        {"train": {"steps": 61}},
        {"data": {"classes": [1, 2]}},
    ]
    assert len({address(), *(address(**tables) for tables in others)}) == 5


def test_set_takes_a_key_quoted_as_in_the_file():
    overrides = parse_overrides(['sweep."model.depth"=[2, 3]'])
    config = read_config({"data": {"source": "digits"}, "model": {"name": "mlp"}}, overrides)
    assert [cell.settings.model.depth for cell in config.cells] == [2, 3]


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("data.source=2024-01-01", "2024-01-01"),
        ("data.source=2024", "2024"),
        ("data.source='a b'", "a b"),
        ("data.label=1.50", "1.50"),
        ("data.label=true", "true"),
        ("data.test_on=[2024-02-01, 007]", ["2024-02-01", "007"]),
        ("data.test_on=[]", []),
        ("sweep.data.source=[2023,2024]", ["2023", "2024"]),
        ("datasets.old.source=12:30:00", "12:30:00"),
        ("model.args.day=2024-01-01", "2024-01-01"),
        ("data.classes=[3, 8]", [3, 8]),
        ("train.learning_rate=.5", 0.5),
        ("data.grey=True", True),
    ],
)
def test_set_keeps_names_that_look_like_numbers_or_dates(assignment, value):
    assert list(parse_overrides([assignment]).values()) == [value]


def test_the_rate_factor_keeps_its_released_id_and_can_be_overridden():
    config = tiny(train={"schedule": "step", "rate_factor": 0.5})
    assert jobs_of(config)[0].id == "7661c1adcd1c4977"
    assert (
        read_config(config, {"train.rate_factor": 0.2}).cells[0].settings.train.rate_factor == 0.2
    )


@pytest.mark.parametrize("table", ["sweep", "tune", "cases", "case's tune"])
@pytest.mark.parametrize(
    ("key", "values", "others"),
    [
        ("train.learning_rate", [0.1, 0.2], {"train": {"optimizer": optax.sgd(0.1)}}),
        ("train.weight_decay", [0.1, 0.2], {"train": {"optimizer": optax.sgd(0.1)}}),
        ("train.schedule", ["cosine", "step"], {"train": {"optimizer": optax.sgd(0.1)}}),
        ("train.rate_factor", [0.1, 0.2], {}),
        ("train.power", [0.5, 1], {"train": {"schedule": "step"}}),
        ("train.milestones", [[0.2], [0.5]], {"train": {"schedule": "cosine"}}),
        ("train.decay", ["all", "kernels"], {}),
        ("train.check_every", [5, 10], {}),
        ("loss.weight", [1, 2], {}),
        ("loss.penalty", ["margin", "pairwise"], {"loss": {"weight": 0}}),
        ("model.units", [8, 32], {"model": {"depth": 1}}),
        ("loss.label_smoothing", [0, 0.1], {"train": {"pac_bayes": {"prior_fraction": 0}}}),
    ],
)
def test_a_varied_key_without_effect_is_refused(table, key, values, others):
    varied = {
        "cases": {"cases": [{key: value} for value in values]},
        "case's tune": {"cases": [{f"tune.{key}": values}]},
    }.get(table, {table: {key: values}})
    with pytest.raises(InputError, match=f"{key} has no effect while"):
        read_config(tiny(**others, **varied))


def test_a_case_cannot_tune_a_key_that_only_another_case_uses():
    cases = [{"loss.penalty": "margin"}, {"tune.loss.weight": [1, 2]}]
    with pytest.raises(
        InputError, match=r"loss\.weight has no effect while loss\.penalty is 'none'"
    ):
        read_config(tiny(cases=cases))


def test_a_key_without_effect_in_some_cells_is_not_reported_for_them():
    sweep = {"train.schedule": ["constant", "step"], "train.rate_factor": [0.1, 0.5]}
    labels = [tuple(cell.labels.values()) for cell in read_config(tiny(sweep=sweep)).cells]
    assert labels == [("constant", None), ("step", 0.1), ("step", 0.5)]


def test_a_cell_that_does_not_use_a_key_is_compared_with_each_of_its_values(cli, tmp_path):
    sweep = {"train.schedule": ["constant", "step"], "train.rate_factor": [0.1, 0.5]}
    config = write_config(tmp_path, tiny(seeds=2, sweep=sweep))
    rows = as_json(cli("run", config, "--no-report", "--json"))["comparisons"]
    assert [(row["cell"][-3:], row["against"][-3:]) for row in rows] == [
        ("0.1", "ant"),
        ("0.5", "ant"),
        ("0.5", "0.1"),
    ]


def test_a_key_that_is_fixed_or_that_set_makes_idle_gets_a_note(cli, tmp_path):
    config = tiny(loss={"penalty": "margin"}, train={"power": 2}, sweep={"loss.weight": [1, 2]})
    path = write_config(tmp_path, config)
    done = cli("run", path, "--set", "loss.penalty=none", "--dry-run", "--json")
    assert as_json(done)["runs"] == 1
    assert "loss.weight has no effect" in done.stderr and "train.power has no effect" in done.stderr
    assert "sweep.loss.weight" not in read_config(path, {"loss.penalty": "none"}).written


def test_python_objects_in_a_list_get_labels_of_their_own():
    tune = {"train.optimizer": [optax.sgd(0.1), "adam", optax.sgd(0.2)]}
    (tried,) = read_config(tiny(tune=tune)).candidates.values()
    assert [c.labels["train.optimizer"] for c in tried] == ["optimizer 1", "adam", "optimizer 2"]


def test_epochs_are_steps_by_another_name():
    def job(**train):
        return jobs_of(tiny() | {"train": train})[0]

    assert job(epochs=2).steps == 46 and job(epochs=2).id == job(steps=46).id
    config = read_config(tiny(cases=[{"train.epochs": 3}, {}]), {"train.batch_size": 10})
    assert [cell.settings.train.epochs for cell in config.cells] == [3, None]
    assert read_config(tiny(), {"train.epochs": 1}).cells[0].settings.train.epochs == 1


def test_a_cases_name_stands_for_its_keys_unless_another_has_it_too():
    cases = [{"name": name, "model.depth": d} for d, name in enumerate(("a", "b", "b"), 1)]
    config = {"data.source": "digits", "model.name": "mlp", "sweep.data.size": [50], "cases": cases}
    assert [cell.name for cell in read_config(config).cells] == [
        "case = a, data.size = 50",
        "case = b, model.depth = 2, data.size = 50",
        "case = b, model.depth = 3, data.size = 50",
    ]
