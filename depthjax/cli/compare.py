"""`depthjax compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from depthjax.cli.options import Json
from depthjax.cli.process import show, working
from depthjax.cli.report import print_report


def compare(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Tables with the columns method, seed, example, label and prediction, or .npz "
            "files with `labels` and an array for each method.",
        ),
    ],
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="The method or KEY=VALUE to compare with.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write. [default: runs/FILE]")
    ] = None,
    metric: Annotated[str, Option(help="error or balanced_error.")] = "error",
    as_json: Json = False,
) -> None:
    """Compare predictions from any framework, and write their report."""
    with working():
        from depthjax.commands.compare.importing import compare_files

        answer = compare_files(files, baseline=baseline, out=out, metric=metric)
    show(answer, as_json, print_report)
