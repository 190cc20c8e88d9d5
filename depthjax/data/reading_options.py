"""The arguments of `load` that the readers need."""

from typing import Any, Literal

from pydantic import BaseModel, NonNegativeInt, ValidationError
from typing_extensions import TypedDict

from depthjax.data.dataset import ColumnSchema, InputKind
from depthjax.data.geometry import Window
from depthjax.errors import InputError, suggest


class _Read(TypedDict, total=False):
    sep: str
    decimal: Literal[".", ","]
    thousands: Literal[".", ",", " ", "'"]
    dayfirst: bool
    encoding: str
    names: list[str]
    skiprows: NonNegativeInt
    sheet_name: str | int


class ReadingOptions(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """`limit` is the most bytes to use. The other fields are described in `load`."""

    limit: int
    label: str | None = None
    group: str | None = None
    labelled: bool = True
    drop: list[str] = []
    columns: dict[str, Literal["number", "category", "date"]] = {}
    read: _Read = {}
    inputs: InputKind | None = None
    window: Window | None = None
    like: ColumnSchema = ColumnSchema()

    @staticmethod
    def checked(**options: Any) -> "ReadingOptions":
        """Return the options, or raise an `InputError` that names the wrong one."""
        try:
            return ReadingOptions(**options)
        except ValidationError as failure:
            error = failure.errors()[0]
        key = ".".join(map(str, error["loc"][:2]))
        if error["type"] == "extra_forbidden":
            raise InputError(f"{key} is not an option. {suggest(key[5:], _Read.__annotations__)}")
        raise InputError(f"{key} is {error['input']!r}, but {error['msg'].replace('Input', 'it')}.")
