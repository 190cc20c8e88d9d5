"""`depthjax layers`."""

import shlex
from typing import Annotated

from typer import Option

from depthjax.cli.options import Folder, Json, TrustCode
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working

_MOST_PRINTED = 8  # cells


def layers(
    folder: Folder,
    run: Annotated[str | None, Option(metavar="ID", help="Profile only this run.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Layers by name, such as 'encoder/block*'. Repeatable."),
    ] = None,
    examples: Annotated[int, Option(help="The most examples to use of each set.")] = 2000,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Show which layers do the work: a probe's error, class separation and the margin."""
    with working(resumable=True):
        from depthjax.commands.layers import profiled
        from depthjax.store.folder import RunFolder

        answer = profiled(RunFolder(folder, trust_code=trust_code), run, only or (), examples)
    show(answer, as_json, _print_layers)


def _print_layers(answer: Answer) -> None:
    for cell in answer["cells"][:_MOST_PRINTED]:
        say(f"{cell['cell']}. Runs: {cell['runs']}.")
        rows = [
            [
                row["layer"],
                *(f"{100 * error:.1f}%" for error in row["probe_errors"].values()),
                *(f"{row[name]:.3g}" for name in ("separation", "margin")),
            ]
            for row in cell["layers"]
        ]
        probes = [f"Probe on {name}" for name in cell["best"]]
        print_table(["Layer", *probes, "Separation", "Margin"], rows)
        best = ", and ".join(f"at {layer} on {name}" for name, layer in cell["best"].items())
        say(f"The probe errs least {best}.", "")
    if (left := len(answer["cells"]) - _MOST_PRINTED) > 0:
        say(f"{left} more cells are in the file.", "")
    say(
        f"The probe is logistic regression on a layer's output, with its {answer['metric']} shown.",
        "A smaller separation means that the classes lie further apart, relative to their spread.",
        *answer["notices"],
        f"Wrote {answer['table']}",
        f"To draw the profiles: depthjax report {shlex.quote(answer['out'])}",
    )
