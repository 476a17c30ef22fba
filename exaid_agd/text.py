"""Text for terminals and spreadsheets, in which users' text stays text."""

import math

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def printable(text: str) -> str:
    """Control characters and undecodable bytes become escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def percent_interval(low: float, high: float) -> str:
    """In whole percent, rounded outward, so that it never leaves out its own estimate."""
    if math.isnan(low + high):
        return "[n/a]"
    return f"[{math.floor(100 * low + 1e-6)}, {math.ceil(100 * high - 1e-6)}]"


def spreadsheet_cell(value: object) -> object:
    """An apostrophe stops a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = value.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text
