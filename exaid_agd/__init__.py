"""Detect adversarial images, and measure how well a detector works."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exaid_agd.classifier import Classifier
    from exaid_agd.errors import InputError
    from exaid_agd.guard import Guard, Verdict

__all__ = ["Classifier", "Guard", "InputError", "Verdict"]
_HOMES = {"Classifier": "classifier", "Guard": "guard", "InputError": "errors", "Verdict": "guard"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `exaid-agd --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
