"""Progress bars and tables for the commands. Rich is imported lazily, to keep startup fast."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfwave.text import escape_control_characters

if TYPE_CHECKING:
    from tfwave.reports.table import Table


@contextmanager
def progress_bar(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a progress bar on stderr, if that is a terminal.

    Args:
        title: The label of the bar.
        total: The amount of work, if known. With 0 no bar is shown.

    Yields:
        An update function that takes `advance`, or `completed` and `total`.
    """
    if total == 0 or not sys.stderr.isatty():
        yield lambda **fields: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True, highlight=False)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda **fields: bar.update(task, **fields)


def print_table(table: Table) -> None:
    """Print a table to stdout, with control characters escaped.

    Args:
        table: The title, columns, rows and note to print.
    """
    import rich.box
    import rich.console
    import rich.table

    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        grid.add_column(
            escape_control_characters(column), justify="right" if index else "left", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*map(escape_control_characters, row.cells), style="dim" if row.published else None)
    console.print(escape_control_characters(table.title), style="bold", soft_wrap=True)
    # A pipe has no width, and programs that read it expect one line for each row.
    if not console.is_terminal:
        console.width = 10_000
    console.print(grid)
    console.print(table.note, end="\n\n", soft_wrap=True)
