"""Errors that are the user's to mend. The command prints them without a traceback."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the place and the remedy, and a setting as `keyword=` or `keyword=value`."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module of an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which is part of the '{extra}' extra. "
            f'In your clone of bci-mtml, run: pip install ".[{extra}]"'
        ) from error
