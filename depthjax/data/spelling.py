"""Read single cells as people and spreadsheets spell them: gaps, numbers, booleans and names."""

import math
import re
import unicodedata
from collections.abc import Sequence

GAPS = {"", "na", "n/a", "n.a.", "nan", "null", "none", "<na>", "?", "-", "--", "–", "—", "."}
GAPS |= {"missing", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "t"), True),
    **dict.fromkeys(("false", "no", "n", "f"), False),
}
_SPACES = " '’\u00a0\u202f"  # these may separate thousands
_PLAIN = {mark: re.compile(rf"-?\d+([{mark}]\d+)?") for mark in ".,"}  # which need no cleaning
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{other}{_SPACES}]\d{{2,3}})*[{other}{_SPACES}]\d{{3}}|\d+)"
        rf"([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def clean(name: object) -> str:
    """Return a name as text, without outer spaces and with composed accents."""
    return unicodedata.normalize("NFC", str(name)).strip()


def header_key(name: str) -> str:
    """Return a column's name without its case and spacing."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def plainest(name: str) -> str:
    """Return a label without its case, its letters' width, and a closing "." or ".0"."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip("\0")
    return re.sub(r"^(-?\d+)\.0+$|^(.*\w)\.$", r"\1\2", folded)


def number(cell: str, mark: str = ".") -> float | None:
    """Return the cell's value with this decimal mark: NaN for a gap, and None for other text."""
    if _PLAIN[mark].fullmatch(cell):
        return float(cell.replace(",", "."))
    if cell.casefold() in GAPS:
        return math.nan
    text = re.sub(r"\s*[$€£¥%]\s*", "", cell.replace("−", "-").removeprefix("'"))
    text = re.sub(r"^\((.*)\)$", r"-\1", text)  # as accountants write it
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    if not _NUMBER[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
    return value / 100 if "%" in cell else value


def boolean(cell: str) -> bool | None:
    """Return whether a cell says yes or no, or None if it says something else."""
    value = number(cell.replace(",", "."))
    return bool(value) if value in (0, 1) else _BOOLEANS.get(cell.lower())


def positions(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Return the position of each name among `known`, or −1, allowing for another spelling.

    Case and a closing point do not matter, numbers match by value, and so do booleans if `known`
    holds nothing else.
    """
    are_booleans = all(boolean(name) is not None for name in known if name)

    def value(name: str) -> object:
        return boolean(name) if are_booleans else number(name.replace(",", "."))

    found = [-1] * len(names)
    for spell in (str, plainest, value):
        index = {spell(name): place for place, name in enumerate(known)} | {None: -1}
        pairs = zip(names, found, strict=True)
        found = [index.get(spell(name), -1) if place < 0 else place for name, place in pairs]
    return found
