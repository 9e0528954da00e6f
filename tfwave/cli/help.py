"""`--help` pages that show value placeholders instead of Typer's Python type names."""

import re
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

_PLACEHOLDERS = {
    "bool": None,
    "int": "N",
    "float": "NUMBER",
    "str": "TEXT",
    "path": "PATH",
    "file": "FILE",
    "directory": "DIRECTORY",
}


def _get_placeholder(parameter: Any, ctx: Any) -> str | None:
    """Return the placeholder for a label such as `<list[Path]>`. Choices are listed as they are."""
    if not isinstance(parameter, TyperOption):
        return None
    label = re.sub(r"^<(list\[)?|( range)?\]?>$", "", parameter.display_type(ctx))
    return parameter.metavar or _PLACEHOLDERS.get(label.lower(), label)


def _use_placeholders(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        parameter.display_type_rich = partial(_get_placeholder, parameter)
    return parameters


class Command(TyperCommand):
    """A subcommand whose help shows placeholders."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _use_placeholders(super().get_params(ctx))


class Group(TyperGroup):
    """The top-level command, whose help shows placeholders."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _use_placeholders(super().get_params(ctx))
