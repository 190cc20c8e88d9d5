"""`depthjax measure`."""

import shlex
from typing import Annotated

from typer import Option

from depthjax.cli.options import Folder, Json, TrustCode
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working


def measure(
    folder: Folder,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A built-in measure, or your own module:function. Repeatable."),
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Cover every run, not only the latest config's.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Compute complexity measures, and rank them by how they predict the gap."""
    with working(resumable=True):
        from depthjax.commands.measure import measured

        answer = measured(folder, only or None, everything=everything, trust_code=trust_code)
    show(answer, as_json, lambda answer: _print_measures(answer, everything))


def _print_measures(answer: Answer, everything: bool) -> None:
    from depthjax.report import complexity

    ranking = complexity.ranking_table(answer["complexity"])
    if ranking.rows:
        print_table(ranking.header, ranking.aligned(" "))
        say(ranking.caption, "")
    else:
        print_table(["Measure", "Least", "Greatest"], _ranges(answer))
        say("There is no ranking: it needs two or more cells, and a measure that varies.", "")
    if (missing := complexity.missing_table(answer["missing_measures"])).rows:
        print_table(missing.header, missing.rows)
        say("")
    command = f"depthjax report {shlex.quote(answer['out'])}" + (" --all" if everything else "")
    say(*answer["notices"], f"Wrote {answer['table']}", f"To plot each against the gap: {command}")


def _ranges(answer: Answer) -> list[list[str]]:
    import pandas as pd

    table = pd.DataFrame(answer["rows"])[answer["asked"]].dropna(axis=1, how="all")
    return [[str(name), f"{one.min():.4g}", f"{one.max():.4g}"] for name, one in table.items()]
