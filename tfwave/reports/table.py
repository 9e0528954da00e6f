"""Tables of scores, for the terminal and for HTML pages."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """A label followed by its values. `published` marks values that tfwave did not measure."""

    cells: Sequence[str]
    published: bool = False


@dataclass(frozen=True)
class Table:
    """A titled table of formatted values, with an optional note below it."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
