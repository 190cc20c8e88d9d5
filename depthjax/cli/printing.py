"""Print lines, tables and numbers in the terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def say(*lines: str) -> None:
    for line in lines:
        _console().print(line, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)


def magnitude(row: dict[str, Any]) -> str:
    """Format a bound's value, as a power of ten if it is too large for a float."""
    if row["value"] is None:
        return f"10^{row['log10']:,.0f}"
    return f"{row['value']:,.0f}" if 1e3 <= row["value"] < 1e7 else f"{row['value']:.3g}"


def confidence(row: dict[str, Any]) -> str:
    return f"{100 * row['confidence']:.10g}%"


def _console() -> Console:
    width = None if sys.stdout.isatty() else 400
    return Console(markup=False, highlight=False, emoji=False, width=width)
