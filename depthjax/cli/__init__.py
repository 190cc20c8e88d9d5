"""The command line: a file for each command. JAX loads only once a command has work to do."""

import atexit
import gc
import importlib
import sys
from typing import Annotated

import typer
from typer import Option

import depthjax

__all__ = ["main"]

_COMMANDS = (
    "run",
    "report",
    "compare",
    "data",
    "bounds",
    "divergence",
    "certify",
    "measure",
    "layers",
    "advise",
    "predict",
    "check",
)

app = typer.Typer(
    help="Network depth, margins and generalization: experiments, bounds and certificates.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in _COMMANDS:
    app.command()(getattr(importlib.import_module(f"{__name__}.{name}"), name))


def _version(asked: bool) -> None:
    if asked:
        print(f"depthjax {depthjax.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # not every encoding has − and δ
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # or Python spends a second collecting all that was imported
    app(prog_name="depthjax")
