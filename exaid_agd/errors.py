"""The error that names a mistake in what the user supplied."""

from collections.abc import Iterable, Sequence
from typing import Any


class InputError(ValueError):
    """Bad input. Commands print its message without a traceback."""


class UnknownSetting(InputError):
    """`key` is the setting as a sweep names it, such as detector.top_k."""

    key = ""


class NoVerdict(InputError):
    """The question cannot be put to this detector here. A sweep records `status`, and goes on."""

    status = ""


class TooFewReferences(NoVerdict):
    status = "too few references"


class NotEvaluated(NoVerdict):
    status = "not evaluated"


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(what: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    valid = ", ".join(map(str, choices)) or "none"
    require(value in choices, f"Unknown {what} {value!r}. Valid values: {valid}.")


def require_settings(group: str, owner: str, given: Iterable[str], valid: Sequence[str]) -> None:
    for name in given:
        try:
            require_choice(f"setting of {owner}", name, valid)
        except InputError as error:
            unknown = UnknownSetting(error)
            unknown.key = f"{group}.{name}"
            raise unknown from None


def as_list(what: str, value: Any, empty: bool = False) -> list[Any]:
    """A setting that is one value or several."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    require(values or empty, f"{what} needs at least one value.")
    return values


def require_count(what: str, value: object, least: int = 1) -> None:
    whole = isinstance(value, int) and not isinstance(value, bool) and value >= least
    require(whole, f"{what} must be a whole number of at least {least}, not {value!r}.")


def require_between(what: str, value: object, low: float, high: float) -> None:
    inside = isinstance(value, int | float) and low <= value <= high
    require(inside, f"{what} must be a number from {low:g} to {high:g}, not {value!r}.")
