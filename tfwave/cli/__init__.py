"""The `tfwave` command, with one thin module for each subcommand."""

import importlib
import os
import sys
from contextlib import nullcontext
from typing import Annotated

import typer

from tfwave import __version__
from tfwave.cli.help import Command, Group
from tfwave.cli.native_logs import capture_native_logs
from tfwave.errors import TfwaveError
from tfwave.text import escape_control_characters

COMMANDS = ("denoise", "models", "train", "evaluate", "export", "serve")


def _print_version(requested: bool) -> None:
    if requested:
        print(f"tfwave {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    """Return the Typer application with every subcommand. It imports no framework."""
    app = typer.Typer(
        cls=Group,
        help="Remove noise from images. Example: tfwave denoise photo.jpg",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_declare_global_options)
    for name in COMMANDS:
        app.command(name, cls=Command)(getattr(importlib.import_module(f"tfwave.cli.{name}"), name))
    return app


def main() -> None:
    """Run the command in `sys.argv`. `TF_CPP_MIN_LOG_LEVEL` below 3 lets native log messages through.

    Raises:
        SystemExit: With 0 on success, 1 on a failure, or 2 on a usage error.
    """
    with capture_native_logs() if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") == "3" else nullcontext():
        try:
            build_app()(prog_name="tfwave")
        except (TfwaveError, OSError) as error:
            message = "\n".join(map(escape_control_characters, str(error).split("\n")))
            print("tfwave:", message, file=sys.stderr)
            sys.exit(1)
