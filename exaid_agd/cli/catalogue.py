"""Where the configuration files are, and what each is for."""

from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package, and a checkout beside it.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = ("experiment", "detector", "attack", "model", "dataset")


def choices(group: str) -> Iterator[tuple[str, str]]:
    """Each name, with the first comment in its file."""
    for path in sorted((CONF / group).glob("*.yaml")):
        lines = path.read_text(encoding="utf-8").splitlines()
        yield path.stem, next(line for line in lines if "@package" not in line).removeprefix("# ")
