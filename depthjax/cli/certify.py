"""`depthjax certify`."""

import math
from collections import Counter
from typing import Annotated, Any

from typer import Option

from depthjax.cli.options import Folder, Json
from depthjax.cli.printing import confidence, magnitude, print_table, say
from depthjax.cli.process import Answer, show, working

_MOST_TABLES, _MOST_LINES = 6, 20


def certify(
    folder: Folder,
    delta: Annotated[
        float | None, Option(help="The probability of failure. [default: 0.05, or PAC-Bayes's own]")
    ] = None,
    run: Annotated[str | None, Option(metavar="ID", help="Show this run, in full.")] = None,
    tried: Annotated[int, Option(help="How many configs you tried on these examples.")] = 1,
    as_json: Json = False,
) -> None:
    """Bound the true error of each trained run."""
    with working():
        from depthjax.commands.certify import certificates
        from depthjax.results.table import Results
        from depthjax.store.folder import RunFolder

        store, most = RunFolder(folder), None if as_json else _MOST_TABLES
        results = Results(store, store.latest())
        answer = certificates(results, delta, run=run, tried=tried, most_in_full=most)
    show(answer, as_json, _print_certificates)


def _print_certificates(answer: Answer) -> None:
    (_print_each if answer["in_full"] else _print_summary)(answer)
    best, shown = answer["best"], answer["headlines"]
    if best and [best] != shown:
        say(
            f"Least of all runs, {best['run_id']}: {_least(best)}", *filter(None, [best["warning"]])
        )
    say("A certificate assumes that:", *(f"- {line}" for line in answer["assumptions"]))
    say(*answer["notices"])


def _print_each(answer: Answer) -> None:
    headlines = {row["run_id"]: row for row in answer["headlines"]}
    for run in answer["runs"]:
        rows = [row for row in answer["rows"] if row["run_id"] == run["run_id"]]
        say(f"Run {run['run_id']}: {run['name']}")
        print_table(["Method", "Kind", "Error at most", "Confidence", "Note"], map(_line, rows))
        if headline := headlines.get(run["run_id"]):
            say(f"Least certificate: {_least(headline)}")
        else:
            say("It has no certificate, other than a vacuous one, for its own distribution.")
        say(*(f"On the {row['data']}: {row['warning']}" for row in rows if row["warning"]), "")


def _print_summary(answer: Answer) -> None:
    names = {run["run_id"]: run["name"] for run in answer["runs"]}
    ranked = sorted(answer["headlines"], key=lambda row: row["log10"])
    print_table(
        ["Run", "", "Least certificate", "Confidence", "Method", "On", ""],
        (
            [
                *(row["run_id"], names[row["run_id"]], _error(row), confidence(row)),
                *(row["method"], row["data"], row["warning"] or ""),
            ]
            for row in ranked[:_MOST_LINES]
        ),
    )
    span = f", from {_error(ranked[0])} to {_error(ranked[-1])}" if ranked else ""
    say(f"{len(ranked):,} of {len(names):,} runs have a certificate{span}. Each holds by itself.")
    flaws = Counter(row["reason"] for row in answer["rows"] if row["kind"] == "diagnostic")
    say(*(f"{count:,} rows are only diagnostics: {why}." for why, count in flaws.most_common(3)))
    say("--run ID shows every method for one run.")


def _line(row: dict[str, Any]) -> list[str]:
    if row["kind"] == "not_applicable":
        return [row["method"], "not applicable", "", "", row["reason"]]
    about = f"{row['classifier']}, on {row['data']}"
    size = f"the formula gives {magnitude(row)}" if row["vacuous"] else None
    note = "; ".join(filter(None, [about, size, row["reason"], row["note"]]))
    return [row["method"], row["kind"], _error(row), confidence(row), note]


def _least(row: dict[str, Any]) -> str:
    split = f" after splitting δ among {row['chosen_from']:,}" if row["chosen_from"] > 1 else ""
    return (
        f"{_error(row)} for the {row['classifier']}, by {row['method']} on {row['data']}, with "
        f"{confidence(row)} confidence{split}."
    )


def _error(row: dict[str, Any]) -> str:
    """Format a bound, rounded up so that it stays one."""
    return "vacuous" if row["vacuous"] else f"{math.ceil(1e5 * row['value']) / 1e3:.3f}%"
