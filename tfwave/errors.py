"""The errors that tfwave raises for causes that a user can fix."""

import importlib
from types import ModuleType


class TfwaveError(Exception):
    """A failure whose message names its cause. The command line prints it without a traceback."""


class InputError(TfwaveError, ValueError):
    """An image, model, recipe or argument that cannot be used."""


class MissingExtraError(TfwaveError, ImportError):
    """An optional package that the job needs is not installed."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module: The module to import.
        extra: The name of the tfwave extra that provides it.
        purpose: What needs it, as the subject of the error message.

    Returns:
        The imported module.

    Raises:
        MissingExtraError: If `module` cannot be imported.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error}). Install tfwave again with it: "
            f"pip install '.[{extra}]' in its source directory, or put [{extra}] after its wheel's name"
        ) from error
