"""Four published tables, each trained from a short config, beside a logistic regression.

    python experiments/benchmarks/tables.py

The tables are read from $DEPTHJAX_DATA/tables. Every config has the same model and training keys.
scikit-learn reads the file with pandas, and gets the same test rows and all the other rows.
"""

import os
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import machine
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import depthjax

FOLDER = Path(os.environ["DEPTHJAX_DATA"], "tables")
TRAINING = """
data.validation = 0.2
model = { name = "mlp", depth = 1 }
train = { steps = 2000, keep = "best", check_every = 50 }
seeds = 5
"""
TABLES = {
    "titanic": {"source": "titanic_train.csv", "label": "Survived"},
    "adult": {"source": "adult-train.csv", "label": "column 15", "test_on": ["adult-test.csv"]},
    "bank": {"source": "bank-additional.csv", "label": "y"},
    "telco": {"source": "Telco-Customer-Churn.csv", "label": "Churn"},
}


def with_pandas(file: str) -> pd.DataFrame:
    """Read a table, and index it by the names that depthjax gives its examples."""
    if file.startswith("adult"):
        names = [f"column {number + 1}" for number in range(15)]
        frame = pd.read_csv(FOLDER / file, names=names, skipinitialspace=True)
        return frame.assign(**{"column 15": frame["column 15"].str.rstrip(".")})
    if file.startswith("bank"):
        return pd.read_csv(FOLDER / file, sep=";").rename(index=lambda row: str(row + 2))
    frame = pd.read_csv(FOLDER / file, index_col=0, na_values=" ").rename(index=str)
    return frame.drop(columns="Name", errors="ignore")


def logistic_error(train: pd.DataFrame, test: pd.DataFrame, label: str) -> float:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    model = make_pipeline(columns, LogisticRegression(max_iter=1000))
    model.fit(train.drop(columns=label), train[label])
    return 1 - model.score(test.drop(columns=label), test[label])


def compare(data: dict[str, Any], out: Path) -> dict[str, float]:
    config = tomllib.loads(TRAINING) | {"data_folder": str(FOLDER)}
    config["data"] |= data
    results = depthjax.run(config, out, report=False)
    results = results[results.test_set == results.test_set.iloc[-1]]
    train, new = with_pandas(data["source"]), data.get("test_on", [data["source"]])[0]
    if "test_on" in data:
        test = with_pandas(new)
    else:
        tested = depthjax.load_run(out, results.run_id.iloc[0]).data("test").names
        train, test = train.drop(index=tested), train.loc[tested]
    return {
        "test_rows": len(test),
        "depthjax_error": round(results.test_error.mean(), 4),
        "logistic_error": round(logistic_error(train, test, data["label"]), 4),
        "predicted_rows": depthjax.predict(out, FOLDER / new)["examples"],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = {name: compare(data, Path(folder, name)) for name, data in TABLES.items()}
    machine.save("tables", {"machine": machine.describe("scikit-learn"), **found})
