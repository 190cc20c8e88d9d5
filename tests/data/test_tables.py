"""Tables of measurements, and their encoding."""

import io

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from support import as_json

from depthjax import InputError
from depthjax.data import load, spelling
from depthjax.data.dataset import Column
from depthjax.data.encoding import Encoding, fit_encoding
from depthjax.data.preprocessor import Preprocessor

CLEAN = "id,mass,soil,label\np1,1.5,clay,fern\np2,,sand,moss\np3,-1234.25,,fern\np4,4,clay,moss\n"
VALUES = [[1.5, 0], [np.nan, 1], [-1234.25, np.nan], [4, 0]]
COLUMNS = (Column("mass"), Column("soil", ("clay", "sand")))
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return load(tmp_path / "t.csv", **options)

    return read


def assert_clean(found):
    assert found.columns == COLUMNS and found.classes == ("fern", "moss")
    assert found.train.names.tolist() == ["p1", "p2", "p3", "p4"]
    np.testing.assert_array_equal(
        found.train.images, np.float32(VALUES)[:, None, None], strict=True
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "\ufeffsep=;\r\nPlants, as weighed;;;\r\n;;;\r\n" + SEMICOLONS.replace("1234", "1.234"),
        "Exported,2024\n\n" + CLEAN + ",,,\nSource: our garden,,,\nTotal,-1228.75,,\n",
        CLEAN + "Total,-1228.75,3,4\n",
        CLEAN.replace(",", "\t").replace("-1234", "−1 234"),
        CLEAN.replace("-1234.25", '"($1,234.25)"').replace("1.5", "150%").replace(",4,", ",4E+00,"),
        CLEAN.replace("p2,", "p2,#N/A").replace("25,", "25, ? "),
        "".join(f",{line},\n" for line in CLEAN.splitlines()),
        ",id,mass,soil,label\n" + "".join(f"{i},{r}\n" for i, r in enumerate(CLEAN.split()[1:])),
    ],
)
def test_ordinary_tables_read_alike(table, text):
    assert_clean(table(text))


def test_parquet_reads_as_csv_does(table, tmp_path):
    table(CLEAN)
    frame = pd.read_csv(tmp_path / "t.csv").astype({"soil": "category"})
    frame.set_axis([9, 3, 4, 7]).to_parquet(tmp_path / "t.parquet")
    assert_clean(load(tmp_path / "t.parquet"))
    frame.assign(soil=[[1]] * 4).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="'soil' holds list"):
        load(tmp_path / "t.parquet")


def test_pixels_as_columns(table):
    rows = [["label", *(f"pixel{i}" for i in range(36))], [0, *range(36)], [1, *range(1, 37)]]
    found = table("\n".join(",".join(map(str, row)) for row in rows))
    assert found.train.images.shape == (2, 1, 1, 36) and found.train.names.tolist() == ["2", "3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'mass,label\n"1,234",a\n5,b\n',
            r"row 2: '1,234' in 'mass' may have decimals or thousands",
        ),
        ("mass,label\n" + "".join(f"{i}.5,a\n" for i in range(15)) + "<5,b\n", "row 17: '<5'"),
        ("mass,label\n1e300,a\n2,b\n", "row 2: '1e300' in 'mass' is too large"),
        ("mass,kind\n1,a\n2,b\n", r"set `label`.*mass, kind"),
        ("mass,Mass,label\n1,2,a\n", "two columns named"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "no header row"),
        ("id,label\n0a1f,0\n77c2,1\n", "no column of measurements, and none that names image"),
        ("mass,label\n", "no rows"),
        ("a,target\n" + "".join(f"1,{i}.5\n" for i in range(30)), "measurements, not classes"),
    ],
)
def test_a_faulty_table_is_refused(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


def test_other_columns_settle_a_decimal_mark(table):
    assert table("a;b;label\n1,234;0,5;x\n").train.images.ravel() == pytest.approx([1.234, 0.5])
    assert table("a;b;label\n1.234;0,5;x\n").train.images.ravel() == pytest.approx([1234, 0.5])
    assert table("a;b;label\n1,234;0.5;x\n").train.images.ravel() == pytest.approx([1234, 0.5])


@for_all(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_number_in_any_locale(value, marks):
    text = f"{value:,.2f}".translate(str.maketrans(",.", marks))
    assert spelling.number(text, marks[1]) == float(f"{value:.2f}")


def test_the_data_command_says_how_each_column_was_read(cli, tmp_path):
    random = np.random.default_rng(0)
    columns = {
        "PassengerId": random.choice(10**6, 40),
        "Nr": random.permutation(40) + 1,
        "Name": [f"Plant {i}" for i in range(40)],
        "store_id": random.choice(["a", "A", "b"], 40),
        "group": random.choice(["treated", "control"], 40),
        "subject": np.arange(40) // 2,
        "age": [None, *random.integers(90, size=39)],
        "Alive": np.arange(40) % 2,
    }
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    assert as_json(cli("data", "t.csv", "--label", "alive", "--json"))["columns"] == {
        "PassengerId": "an id, not used",
        "Nr": "an id, not used",
        "Name": "text that differs in nearly every row, not used",
        "store_id": "2 categories (A, b)",
        "group": "2 categories (control, treated)",
        "subject": "the group",
        "age": "numbers, with 1 gaps",
        "Alive": "the label",
    }
    assert "an id, not used" in cli("data", "t.csv", "--unlabelled").stdout


def test_an_encoding_knows_only_the_training_rows(table):
    found = table("mass,soil,label\n1,clay,a\n,sand,b\n3,clay,a\n900,peat,b\n,,b\n")
    encoding = fit_encoding(found.columns, found.train.images[:3])
    stored = encoding.model_dump_json()
    assert "peat" not in stored
    features = Encoding.model_validate_json(stored).apply(found.columns, found.train.images)[:]
    unit = 1.5**0.5
    expected = [
        [-unit, 0, 1, 0],
        [0, 1, 0, 1],
        [unit, 0, 1, 0],
        [898 * unit, 0, 0, 0],
        [0, 1, 0, 0],
    ]
    assert features.dtype == np.float32
    np.testing.assert_allclose(features[:, 0, 0], expected, 1e-6)


def fitted(dataset):
    return Preprocessor.fit(dataset, np.arange(len(dataset.train)), {})


@pytest.fixture
def like(table):
    """Reads a second table like a first. Gives the features of both, and the second's notices."""

    def read(first, second, **options):
        preprocessor = fitted(training := table(first, **options))
        stored = Preprocessor.model_validate_json(preprocessor.model_dump_json())
        other = stored.apply(table(second, labelled=False, **stored.load_options), "new")
        return stored.encode(training).train.images[:], other.train.images[:], other.notices

    return read


ROOMS = "mass,rooms,soil,label\n1,1,clay,a\n2,2,sand,b\n3,3+,,a\n"
HEADLESS = {"read": {"names": ["mass", "soil", "kind"]}, "label": "kind"}


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (ROOMS, "SOIL;extra;Rooms;mass\nSand;7;2.0;2\n", {}),
        ("wet,label\nTrue,a\nFalse,b\n", "wet\n0\n", {}),
        ("wet,label\nyes,a\nno,b\n", "wet\nFALSE\n", {}),
        ("wet,label\n1,a\n0,b\n", "wet\nFalse\n", {}),
        ("zip,label\n10001,a\n02139,b\n", "zip\n2139\n", {"columns": {"zip": "category"}}),
        ("day,label\n2024-01-31,a\n2024-03-02,b\n", 'day\n"March 2, 2024"\n', {}),
        ("day,label\n2024-01-31,a\n2024-03-02,b\n", "day\n02.03.2024\n", {}),
        ("day,label\n2024-01-31,a\n2024-03-02,b\n", "day\n2024-03-02T01:00+01:00\n", {}),
        ("day,label\n31/01/2024,a\n02/03/2024,b\n", "day\n2/3/2024\n", {}),
        ("day,label\n01/31/2024,a\n03/02/2024,b\n", "day\n2-Mar-24\n", {}),
        ("cost;label\n950;a\n1.200;b\n", "cost;x\n1.200;1\n", {"read": {"thousands": "."}}),
        ("cost;label\n9,5;a\n1,200;b\n", "cost,x\n1.200,1\n", {}),
        ("1,clay,a\n2,sand,b\n", "2,sand\n", HEADLESS),
        ("1,clay,a\n2,sand,b\n", "soil,mass\nsand,2\n", HEADLESS),
    ],
)
def test_another_table_gives_the_same_features_however_it_is_spelt(like, first, second, options):
    training, other, notices = like(first, second, **options)
    np.testing.assert_array_equal(other, training[1:2])
    assert not notices


def test_what_another_table_lacks_is_named(like):
    (notice,) = like(ROOMS, "mass,rooms,soil\n1,1,C\n1,1,S\n1,1,clay\n")[2]
    assert "2 of 3 rows, the column 'soil'" in notice and "(C, S)" in notice
    assert "'mass' is empty" in like(ROOMS, "mass,rooms,soil\n,1,clay\nNA,2,sand\n")[2][0]
    for text, message in (("mass,rooms\n1,1\n", "soil"), ("mass,rooms,soil\nx,1,a\n", "'x' in")):
        with pytest.raises(InputError, match=message):
            like(ROOMS, text)
    with pytest.raises(InputError, match=r"'02/03/2024' in 'day'.*dayfirst"):
        like("day,label\n2024-01-31,a\n2024-03-02,b\n", "day\n02/03/2024\n")


def frame(rows=200, **columns):
    """A column of noise, the given columns, and a label."""
    random = np.random.default_rng(0)
    return pd.DataFrame({"score": random.normal(size=rows), "label": np.arange(rows) % 2} | columns)


def features(dataset):
    return [column.name for column in dataset.columns]


@pytest.mark.parametrize(
    "name",
    ["Subject ID", "patient", "PatientNo", "userid", "store_id", "ID", "USUBJID", "patient_nbr"],
)
@pytest.mark.parametrize("values", [np.arange(200) % 40, [f"s{i % 40}" for i in range(200)]])
def test_an_id_that_repeats_is_the_group(name, values):
    found = load(frame(**{name: values}))
    assert features(found) == ["score"] and len(set(found.train.groups)) == 40
    assert any(f"{name!r} holds the groups" in note for note in found.notes)
    kept = load(frame(**{name: values}), columns={name: "category"})
    assert name in features(kept) and kept.train.groups is None
    assert repr(name) in kept.notices[0]


def test_an_index_is_never_a_feature(tmp_path):
    joined = pd.concat([frame(50, label=k) for k in range(3)], keys=range(3))
    joined.to_parquet(tmp_path / "t.parquet")
    joined.to_csv(tmp_path / "t.csv")
    pd.read_csv(tmp_path / "t.csv").to_csv(tmp_path / "again.csv")
    named = joined.rename_axis(["part", "at"])
    for source in (joined, named, joined.reset_index(), *tmp_path.iterdir()):
        found = load(source)
        assert features(found) == ["score"] and found.train.groups is None


@pytest.mark.parametrize(
    "leak", [["no", "yes"] * 100, np.arange(200) % 2 + np.linspace(0, 0.9, 200), [None, 1.5] * 100]
)
def test_a_column_that_predicts_the_label_is_named(leak):
    (notice,) = load(frame(alive=leak)).notices
    assert "the column 'alive' predicts" in notice and "`drop`" in notice
    dropped = load(frame(alive=leak), drop="Alive")
    assert features(dropped) == ["score"] and not dropped.notices


def test_a_column_that_numbers_the_rows_can_be_kept():
    found = load(frame(day=np.arange(1, 201)))
    assert features(found) == ["score"] and "day (an id). To keep one" in found.notes[0]
    assert features(load(frame(day=np.arange(1, 201)), columns={"day": "number"}))[1] == "day"


def test_one_odd_postcode_makes_categories(table):
    zips = [f"{10000 + 37 * (i % 50)}" for i in range(199)] + ["10001-1234"]
    found = table(frame(zip=zips).to_csv(index=False))
    assert len(found.columns[1].categories) == 51 and "'zip' as categories" in found.notes[1]


def test_stored_types_hold(tmp_path):
    typed = frame(4, zip=pd.Categorical(["02139", "10001"] * 2), code=["007", "8"] * 2)
    typed = typed.assign(land=["NA", None, "DE", "DE"], day=pd.to_datetime(["1970-01-03"] * 4))
    typed.to_parquet(tmp_path / "t.parquet")
    for found in (load(typed), load(tmp_path / "t.parquet")):
        categories = [("02139", "10001"), ("007", "8"), ("DE", "NA"), None]
        assert [column.categories for column in found.columns[1:]] == categories
        np.testing.assert_array_equal(found.train.images[:2, 0, 0, 3:], [[1, 2], [np.nan, 2]])


@pytest.mark.parametrize("sep", ";\t,")
def test_points_between_thousands(table, sep):
    text = "cost;label\n950;a\n1.200;b\n2.500;a\n".replace(";", sep)
    with pytest.raises(InputError, match=r"row 3: '1.200' in 'cost'.*read = . thousands"):
        table(text)
    assert table(text, read={"thousands": "."}).train.images.ravel().tolist() == [950, 1200, 2500]
    assert table(text, read={"decimal": "."}).train.images.ravel()[2] == 2.5


def test_prices_are_not_classes_but_a_long_tail_is():
    random = np.random.default_rng(0)
    for rows in (150, 3000):
        prices = frame(rows, label=random.normal(9000, 2000, rows).round(-1).astype(int))
        with pytest.raises(InputError, match="measurements, not classes"):
            load(prices)
    assert len(load(prices, columns={"label": "category"}).classes) == prices.label.nunique()
    assert len(load(frame(2000, label=random.zipf(1.3, 2000))).classes) > 300


@pytest.mark.parametrize(
    "name", ["t.csv.gz", "t.CSV.zip", "t.tsv.xz", "t.data", "t.xlsx", "t.jsonl", "utf-16", "cp1252"]
)
def test_every_wrapping_reads_alike(tmp_path, name):
    given = pd.read_csv(io.StringIO(CLEAN))
    given["née"], path = None, tmp_path / (name if "." in name else "t.csv")
    if name == "t.xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["Plants"]}).to_excel(book, sheet_name="About")
            given.to_excel(book, startrow=2, startcol=1, index=False)
    elif name == "t.jsonl":
        given.to_json(path, orient="records", lines=True)
    else:
        given.to_csv(path, index=False, encoding="utf-8" if "." in name else name)
    assert_clean(found := load(path))
    assert "née" in found.roles
    path.write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"t\."):
        load(path)


def test_a_table_without_a_header(table):
    text = "|a remark\n" + "p,x,1\ne,x,2\np,b,3\n"
    assert table(text, label="column 1").classes == ("e", "p")
    assert features(table(text, read={"names": ["label", "cap", "n"]})) == ["cap", "n"]
    assert len(table("1  2.5 a\n3  4.5 b\n", label="column 3").columns) == 2
    for read, message in [({"names": ["a"]}, "1 names"), ({"sepp": ";"}, "Did you mean 'sep'")]:
        with pytest.raises(InputError, match=message):
            table(text, read=read)


def test_limits_are_checked_before_reading(table):
    with pytest.raises(InputError, match="over the limit of 1,000,000"):
        table("a,label\n" + "1,a\n" * 1_000_300)
    with pytest.raises(InputError, match="raise memory_gb"):
        table("a,label\n" + "1,a\n" * 100_000, memory_gb=0.001)


def test_categories_stay_as_codes_until_the_batch():
    random = np.random.default_rng(0)
    columns = {f"c{n}": random.integers(100, size=2000).astype(str) for n in range(5)}
    found = load(frame(2000, **columns))
    stored = fitted(found).encode(found).train.images
    assert stored.shape == (2000, 1, 1, 501) and stored.nbytes == 2000 * 6 * 4
    batch = jax.jit(lambda stored, rows: stored[rows])(stored, np.array([3, 1]))
    np.testing.assert_array_equal(batch, stored[:][[3, 1]])
    assert (batch[..., 1:].sum(-1) == 5).all()


def test_numbered_subjects_are_people_however_few():
    assert len(set(load(frame(subject=np.arange(200) % 5)).train.groups)) == 5
    assert "subject" in features(load(frame(subject=["maths", "art", "law", "maths"] * 50)))


def test_dates_far_from_today_and_addresses_that_look_like_dates(table):
    found = table("day,host,label\n1900-01-01,10.1.10.5,a\n2200-01-01,10.2.11.7,b\n")
    assert [column.kind for column in found.columns] == ["date", "category"]
    assert found.train.images[:, 0, 0, 0].tolist() == [-25_567, 84_006]


def test_pandas_own_types():
    given = frame(
        bins=pd.cut(np.arange(200), 3), month=pd.period_range("2020", periods=200, freq="M")
    )
    found = load(given.rename(columns={"label": 7}), label=7)
    assert [column.kind for column in found.columns] == ["number", "category", "date"]


def test_what_a_model_cannot_see_of_a_column_is_noted():
    found = load(frame(town=[f"t{n % 150}" for n in range(200)], at=1.7e9 + np.arange(200) % 60))
    assert "'town' has 150 categories" in found.notes[0] and "'at' varies only" in found.notes[1]


def test_numbers_with_another_decimal_mark_are_not_categories(table):
    with pytest.raises(InputError, match=r"row 2: '1.5' in 'a' is not a number with the decimal"):
        table("a;label\n1.5;x\n2.25;y\n", read={"thousands": "."})


def test_many_rare_classes_are_no_leak():
    assert not load(frame(label=[f"kind {n}" for n in range(200)])).notices
