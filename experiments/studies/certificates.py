"""The committed certificates, as the tables of docs/certify.md."""

import math

from evidence import Study, Table

DELTA = 0.035
TRIED = {  # for each config, how many were tried on its examples; docs/certify.md says why
    "certify_mnist_compression": 100,
    "certify_fashion_compression": 1,
    "certify_cifar_compression": 2,
    "certify_mnist": 2,
    "certify_mnist_data_free": 1,
}


def table(method: str) -> Table:
    """List the configs that `method` certifies. Each bound is rounded up."""
    return ["Config", "Tried", "Examples", "Certificate", "Test error"], [
        [
            study.name,
            str(study.report["certified"]["tried"]),
            row["data"],
            f"{math.ceil(1e4 * row['value']) / 100:.2f}%",
            f"{study.rows.test_error.iloc[0]:.2%}",
        ]
        for study in map(Study, TRIED)
        for row in study.report["certified"]["rows"]
        if (row["method"], row["kind"]) == (method, "certificate")
    ]
