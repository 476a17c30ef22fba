"""Importing code that the user names as `package.module:attribute`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from exaid_agd.errors import InputError


def names_code(name: str) -> bool:
    return ":" in name


def import_named(name: str) -> Any:
    """The working directory is searched too, as `python -m` would."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {name!r} as package.module:name, without .py or slashes: {error}"
        ) from error
