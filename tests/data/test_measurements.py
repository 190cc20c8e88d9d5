"""Tables of measurements, and their encoding."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from support import as_json

from depthjax import InputError
from depthjax.data import load, numerals
from depthjax.data.dataset import Column
from depthjax.data.encoding import Encoding, fit_encoding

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
    assert numerals.number(text, marks[1]) == float(f"{value:.2f}")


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
    features = Encoding.model_validate_json(stored).apply(found.columns, found.train.images)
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


@pytest.mark.parametrize("hinted", [False, True])
def test_another_table_is_matched_by_name(table, hinted):
    first = table("mass,rooms,soil,label\n1,1,clay,a\n2,2,sand,b\n3,3+,,a\n")
    encoding = fit_encoding(first.columns, first.train.images)
    options = {"labelled": False, "like": encoding.columns if hinted else None}
    other = table("SOIL;extra;Rooms;mass\nSand;7;2;2\n", **options)
    np.testing.assert_array_equal(
        encoding.apply(other.columns, other.train.images),
        encoding.apply(first.columns, first.train.images[1:2]),
    )
    for text, message in (("mass,rooms\n1,1\n", "soil"), ("mass,rooms,soil\nx,1,a\n", "'x' in")):
        with pytest.raises(InputError, match=message):
            other = table(text, **options)
            encoding.apply(other.columns, other.train.images)
