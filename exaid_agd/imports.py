"""Importing code that the user names as `package.module:attribute`."""

import ast
import hashlib
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from exaid_agd.errors import InputError, require, require_choice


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


def class_named(what: str, name: str, ours: Mapping[str, Any], base: type) -> Any:
    """One of `ours`, or the user's subclass of `base`."""
    if not names_code(name):
        require_choice(what, name, ours)
        return ours[name]
    found = import_named(name)
    package = base.__module__.rpartition(".")[0]
    suits = isinstance(found, type) and issubclass(found, base)
    require(suits, f"{name} is not a subclass of {package}.{base.__name__}.")
    return found


@cache
def source_digest(module_name: str) -> str:
    """Changes with a plug-in's source file, and with those of the user's modules that it imports.

    Installed libraries are not followed, and this package has the cache's version instead.
    """
    if module_name.partition(".")[0] == __package__:
        return ""
    libraries = [
        str(Path(__file__).parent),
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    ]
    sources: dict[str, bytes] = {}
    waiting: list[Any] = [sys.modules[module_name]]
    while waiting:
        module = waiting.pop()
        if module.__name__ in sources or not (file := vars(module).get("__file__")):
            continue
        if sources and any(Path(file).is_relative_to(folder) for folder in libraries):
            continue
        if Path(file).is_file():
            sources[module.__name__] = Path(file).read_bytes()
            names = (
                _imports(sources[module.__name__], module.__package__)
                if file.endswith(".py")
                else ()
            )
            waiting += filter(None, map(sys.modules.get, names))
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    """What may name a module, in the imports outside functions and classes."""
    top = (s for s in ast.parse(source).body if not isinstance(s, ast.FunctionDef | ast.ClassDef))
    for node in (inner for statement in top for inner in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def code_digest(name: str) -> str:
    """`source_digest` for `package.module:attribute`, and nothing for a plain name."""
    if not names_code(name):
        return ""
    import_named(name)
    return source_digest(name.partition(":")[0])
